//! Which selectors are the same terms.

use jms_core::Selector;

fn parsed(text: &str) -> Selector {
    text.parse().unwrap()
}

#[test]
fn spelling_does_not_matter() {
    for spellings in [
        &["k=1", "k = 1", "\n( (k) =\t+1 )", "k = 0x1", "k = 01", "k = 1L", "k = 1.0", "k = 1f"][..],
        &["k > 0", "k > -0", "k > -0.0"],
        &["k < 1.5", "k < 15e-1", "k < 1.5f"],
        &["k BETWEEN 1 AND 2", "k between 1.0 and 2L"],
        &["a AND b AND c", "(a and b) And c", "a AND (b AND c)", "((a) AND ((b) AND c))"],
        &["a OR b AND c OR d", "(a OR (b AND c)) OR d"],
        &["a * 2 + b - 1 = 0", "((a * 0x2) + b) - 1 = 0"],
        &["NOT a = 1", "not (a = 1)", "NOT NOT NOT a = 1", "NOT (NOT (NOT a = 1))"],
        &["- -a = 1", "-(-a) = 1", "+a = 1"],
        &["a IN ('x', 'y')", "a in('y','x','y')"],
        &["a LIKE '5!%%' ESCAPE '!'", "a like '5#%%%' escape '#'"],
        &["a IS NOT NULL AND TRUE", "(a) is not null and true"],
        &["", " \t\n"],
    ] {
        for spelling in spellings {
            assert_eq!(parsed(spelling), parsed(spellings[0]));
            assert_eq!(parsed(spelling).as_str(), *spelling);
        }
    }
}

#[test]
fn whatever_can_select_differently_matters() {
    let distinct = [
        "",
        "k",
        "K",
        "NOT k",
        "NOT NOT k",
        "k = 1",
        "k = '1'",
        "k = 2",
        "k <> 1",
        "k = TRUE",
        "k = 'a b'",
        "k = 'a  b'",
        "k = 'A b'",
        "k = 0.1",
        "k = 0.1f",
        "k = 16777217",
        "k = 16777217.0",
        "k = 16777217f",
        "k / 2 = 0",
        "k / 2L = 0",
        "k / 2.0 = 0",
        "k / 2f = 0",
        "k / 0.0 > 0",
        "k / -0.0 > 0",
        "a - b - c = 0",
        "a - (b - c) = 0",
        "a + b * c = 0",
        "(a + b) * c = 0",
        "a AND b OR c",
        "a AND (b OR c)",
        "k LIKE 'a_'",
        "k LIKE 'a%'",
        "k NOT LIKE 'a%'",
        "k LIKE 'a!_' ESCAPE '!'",
        "k LIKE '%a_b%'",
        "k LIKE '%a__b%'",
        "k LIKE '%_a%'",
        "k LIKE '%a_%'",
        "k IN ('a')",
        "k NOT IN ('a')",
        "-k = 1",
        "+k = 1",
    ];
    for (index, one) in distinct.iter().enumerate() {
        distinct[..index].iter().for_each(|other| assert_ne!(parsed(one), parsed(other)));
    }
}
