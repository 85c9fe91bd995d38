//! Limits on length and nesting, and the stack that they protect.

use jms_core::backend::SelectorIndex;
use jms_core::{ErrorKind, Selector};

use crate::{refusal, with_a};

fn nested(open: &str, inside: &str, close: &str, depth: usize) -> String {
    [open.repeat(depth), inside.to_owned(), close.repeat(depth)].concat()
}

fn padded(bytes: usize) -> String {
    "a".to_owned() + &" ".repeat(bytes - 1)
}

fn parse_unlimited(text: &str) -> jms_core::Result<Selector> {
    Selector::parse_within(text, usize::MAX, usize::MAX)
}

/// Parses, evaluates, indexes and drops, leaving the caller a quarter of a 2 MiB stack.
fn matches_on_small_stack(text: String) -> jms_core::Result<bool> {
    let work = move || {
        let selector = parse_unlimited(&text)?;
        let mut index = SelectorIndex::default();
        index.insert(1, Some(&selector));
        let mut visited = false;
        index.for_each_match(&with_a(1), |_| visited = true);
        assert_eq!(visited, selector.matches(&with_a(1)));
        Ok(visited)
    };
    std::thread::Builder::new().stack_size(1536 * 1024).spawn(work).unwrap().join().unwrap()
}

#[test]
fn the_default_limits_are_exact() {
    assert!(Selector::parse(&padded(65_536)).is_ok());
    assert!(refusal(&padded(65_537)).contains("the limit is 65536"));
    assert!(Selector::parse(&nested("(", "a", ")", 128)).is_ok());
    assert!(refusal(&nested("(", "a", ")", 129)).contains("column 129: expected at most 128"));
}

#[test]
fn limits_can_be_lowered() {
    assert!(Selector::parse_within("a IN ('x')", 10, 0).is_ok());
    assert!(Selector::parse_within("a IN ('x')", 9, 0).is_err());
    assert!(Selector::parse_within("(a) OR (b)", 10, 1).is_ok());
    assert!(Selector::parse_within("(a)", 10, 0).is_err());
}

#[test]
fn parsing_and_deserialising_stop_at_the_ceilings() {
    for (text, allowed) in [
        (padded(Selector::MAX_BYTES), true),
        (padded(Selector::MAX_BYTES + 1), false),
        (nested("(", "a", ")", Selector::MAX_DEPTH), true),
        (nested("(", "a", ")", Selector::MAX_DEPTH + 1), false),
    ] {
        assert_eq!(parse_unlimited(&text).is_ok(), allowed);
        assert_eq!(serde_json::from_value::<Selector>(text.into()).is_ok(), allowed);
    }
}

#[test]
fn the_deepest_selectors_fit_the_stack() {
    let depth = Selector::MAX_DEPTH;
    for text in [
        nested("b OR a = 1 AND NOT NOT TRUE = (", "a = 1", ")", depth),
        nested("a = 1 AND (", "a = 1", ")", depth),
        nested("a = 2 OR (", "a = 1", ")", depth),
        nested("0 + a * - -(", "a", ")", depth) + " = 1",
    ] {
        assert!(matches_on_small_stack(text).unwrap());
    }
    // The longest path through the parser, whose wrong types show only on the way back.
    for open in ["b OR b AND NOT a NOT BETWEEN 1 AND 1 + 1 * -(", "b OR b AND NOT a = 1 + 1 * -("] {
        let error = matches_on_small_stack(nested(open, "a", ")", depth)).unwrap_err();
        assert!(error.to_string().contains("expected a number"), "{error}");
    }
    let error = matches_on_small_stack("(".repeat(Selector::MAX_BYTES)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidSelector);
}

#[test]
fn flat_chains_are_not_nesting() {
    let strings: String = (0..50_000).map(|n| format!("'{n}',")).collect();
    for text in [
        "a=2 OR ".repeat(50_000) + "a=1",
        "(a=1) AND ".repeat(50_000) + "a=1",
        "1+".repeat(50_000) + "a = 50001",
        "1*".repeat(50_000) + "a = 1",
        "NOT ".repeat(50_000) + "a = 1",
        "-".repeat(50_000) + "a = 1",
        format!("JMSDeliveryMode IN ({strings}'PERSISTENT')"),
    ] {
        assert!(matches_on_small_stack(text).unwrap());
    }
}
