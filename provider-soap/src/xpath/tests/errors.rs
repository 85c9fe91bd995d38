//! What is refused, and in which words.

use super::{XPath, parse};

#[test]
fn an_error_names_its_cause_and_column() {
    for (text, expected) in [
        ("", "expected a value or a path at column 1, but found the end"),
        ("a +", "expected a value or a path at column 4, but found the end"),
        ("a[]", r#"expected a value or a path at column 3, but found "]""#),
        ("é é", r#"expected an operator at column 3, but found "é""#),
        ("1e3", r#"expected an operator at column 2, but found "e3""#),
        (".[1]", r#"expected an operator at column 2, but found "[""#),
        ("/ /a", r#"expected an operator at column 3, but found "/""#),
        ("a/", "expected a name or a node test at column 3, but found the end"),
        ("//", "expected a name or a node test at column 3, but found the end"),
        ("a/name()", r#"expected a name or a node test at column 3, but found "name(""#),
        ("(a", r#"expected ")" at column 3, but found the end"#),
        ("a[1", r#"expected "]" at column 4, but found the end"#),
        ("text('a')", r#"expected ")" at column 6, but found "'a'""#),
        ("not(a b)", r#"expected "," or ")" at column 7, but found "b""#),
        ("not(a,)", r#"expected a value or a path at column 7, but found ")""#),
        ("a = 'b", "the string at column 5 has no closing '"),
        ("a ! b", "the character '!' at column 3 is not expected"),
        ("*:a", "the character ':' at column 2 is not expected"),
        ("m: a", "the character ':' at column 2 is not expected"),
        ("a = $b", "there is a variable at column 5, but a filter has none"),
        ("a/up::b", r#""up" at column 3 is no axis"#),
        ("//p:a", r#"the prefix "p" at column 3 is not declared"#),
        ("id(p:*)", r#"the prefix "p" at column 4 is not declared"#),
        ("ends-with(a, b)", r#"the function "ends-with" at column 1 is not in XPath 1.0"#),
        ("m:count(a)", r#"the function "m:count" at column 1 is not in XPath 1.0"#),
        ("true(1)", "true() at column 1 takes 0 arguments, not 1"),
        ("count()", "count() at column 1 takes 1 argument, not 0"),
        ("substring(a)", "substring() at column 1 takes 2 or 3 arguments, not 1"),
        ("concat(a)", "concat() at column 1 takes 2 or more arguments, not 1"),
        ("sum(1)", "sum() needs a node-set, and the value at column 5 is not one"),
        ("a | 'b'", "a union needs a node-set, and the value at column 5 is not one"),
        ("1 | a", "a union needs a node-set, and the value at column 1 is not one"),
        ("name()/a", "a path needs a node-set, and the value at column 1 is not one"),
        ("(--a)[1]", "a predicate needs a node-set, and the value at column 1 is not one"),
    ] {
        assert_eq!(parse(text).unwrap_err(), expected, "{text}");
    }
}

#[test]
fn an_error_quotes_little() {
    let long = "é".repeat(2000);
    for shape in ["1 #", "#()", "#::a", "#:a", "1 '#'", "'#"] {
        let error = parse(&shape.replace('#', &long)).unwrap_err();
        assert!(error.matches('é').count() <= 40, "{error}");
    }
}

#[test]
fn a_prefix_cannot_be_bound_to_nothing() {
    let error = XPath::parse("p:a", &[("p".into(), String::new())]).unwrap_err();
    assert_eq!(error, r#"the prefix "p" at column 1 is not declared"#);
}
