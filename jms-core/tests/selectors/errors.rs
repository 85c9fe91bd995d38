//! What a faulty selector is told.

use jms_core::Selector;
use proptest::prelude::*;

use crate::{refusal, seeded, with_a};

#[test]
fn an_error_reads_as_one_sentence() {
    assert_eq!(
        refusal("a == 1"),
        "the selector \"a == 1\" is invalid at column 3: expected an operator or the end, \
         found \"==\"; write `=`"
    );
}

#[test]
fn errors_give_the_place_and_what_was_expected() {
    for (selector, wanted) in [
        ("a =", "at column 4: expected a name, a literal or `(`, found the end"),
        ("größe = '🍵' b", "at column 13: expected an operator or the end"),
        ("a = 1\nAND b >", "at line 2, column 8:"),
        ("a = 1\r\nAND\r\n  )", "at line 3, column 3:"),
        ("a = 1\rAND )", "at line 2, column 5:"),
        ("= 1\nAND b", "at line 1, column 1:"),
        ("(a = 1", "at column 7: expected an operator or `)`"),
        ("a = 'it''s", "at column 5: expected a closing quote"),
        ("a IN ('x' 'y')", "at column 11: expected `,` or `)`"),
        ("a NOT = 1", "at column 7: expected BETWEEN, IN or LIKE"),
        ("a BETWEEN 1 OR 2", "at column 13: expected AND"),
        ("a > 'x'", "at column 5: expected a number, found a string"),
        ("b OR (a + 1)", "at column 6: expected a condition, found a number"),
        ("a + 'x' = 1", "at column 5: expected a number, found a string"),
        ("1 = 'x'", "at column 5: expected a number, found a string"),
        ("a + 1 IS NULL", "at column 1: expected the name of a property or header"),
        ("a LIKE 'x' ESCAPE 'ab'", "at column 19: expected exactly one escape character"),
        ("a LIKE 'x!' ESCAPE '!'", "at column 8: expected `%`, `_` or the escape character"),
        ("a LIKE '!x' ESCAPE '!'", "at column 8: expected `%`, `_` or the escape character"),
        ("a = 9223372036854775808", "at column 5: expected an integer that fits 64 bits"),
        ("a = 0x10000000000000000", "at column 5: expected an integer that fits 64 bits"),
        ("a = 1e39f", "at column 5: expected a number in the range of a float"),
        ("a = 1e-999", "at column 5: expected a number in the range of a double"),
        ("a = 09", "at column 5: expected octal digits"),
        ("a = 1_000", "at column 5: expected a number such as"),
        ("b OR JMSRedelivered", "at column 6: expected a property or one of the headers"),
    ] {
        let description = refusal(selector);
        assert!(description.contains(wanted), "{description}");
    }
}

#[test]
fn common_slips_get_a_hint() {
    for (selector, hint) in [
        ("a != 1", "write `<>`"),
        ("a => 1", "write `>=`"),
        ("a && b", "write AND"),
        ("(a || b)", "write OR"),
        ("!a", "write NOT"),
        ("a = \"x\"", "single quotes"),
        ("a = null", "IS NULL"),
        ("a <> NULL", "IS NOT NULL"),
        ("a = ‘x’", "curly quotes"),
        ("a LIKE “x”", "curly quotes"),
        ("a\u{A0}= 1", "ordinary space"),
        ("a IN (1, 2)", "only strings"),
        ("1 < a < 5", "do not chain"),
        ("upper(a) = 'X'", "no functions"),
    ] {
        let description = refusal(selector);
        assert!(description.contains(hint), "{description}");
    }
}

#[test]
fn a_long_selector_gets_a_short_error() {
    assert!(refusal(&format!("a {}", "b".repeat(60_000))).len() < 300);
}

fn parse_and_evaluate(text: &str) {
    match Selector::parse(text) {
        Ok(selector) => {
            for envelope in [with_a(i32::MIN), with_a(f32::NAN), with_a("é"), with_a(true)] {
                selector.matches(&envelope);
            }
        }
        Err(error) => assert!(error.to_string().contains("column "), "{error}"),
    }
}

const TOKENS: &str = "a a a b JMSMessageID JMSPriority ( ( ) ) , + - * / = = <> < >= NOT AND OR IN IS \
    NULL LIKE ESCAPE BETWEEN TRUE 0 1 -1 2147483648 9223372036854775808 0x 0xF 1e . .5 3f L 'é' \
    '%_' '' ' \" é ’ \n \r";

proptest! {
    #![proptest_config(seeded(10_000))]

    #[test]
    fn arbitrary_text_never_panics(text in r"(?s).{0,30}|a ?= ?[-0-9.xXeEfFdDlLé'+]{0,12}") {
        parse_and_evaluate(&text);
    }

    #[test]
    fn token_soup_never_panics(
        tokens in prop::collection::vec(prop::sample::select(Vec::from_iter(TOKENS.split(' '))), 0..9),
        separator in prop::sample::select(&[" ", ""][..]),
    ) {
        parse_and_evaluate(&tokens.join(separator));
    }
}
