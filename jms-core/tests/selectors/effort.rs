//! Evaluating a slice at a time gives the same verdict, for a bounded amount of work each time.

use jms_core::backend::SelectorIndex;
use jms_core::internal::{Budget, Findings};
use jms_core::{Envelope, Message, Selector};
use proptest::prelude::*;

use crate::{headers, seeded, with_a};

/// The verdict, and how many slices of this size it took.
fn in_slices(selector: &str, envelope: &Envelope, slice: usize) -> (bool, usize) {
    let (selector, mut findings) = (Selector::parse(selector).unwrap(), Findings::default());
    let mut attempt = |work| selector.matches_within(envelope, &mut Budget(work), &mut findings);
    // An attempt with nothing to spend must not spoil what has been found.
    (1..).find_map(|slices| Some((attempt(0).or_else(|| attempt(slice))?, slices))).unwrap()
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn any_slicing_gives_the_same_verdict(
        patterns in prop::array::uniform3("(%_?[aé][aé_]{1,9}){1,4}%"),
        text in "[aé]{100,400}",
        slice in 1..600_usize,
    ) {
        let [one, two, three] = patterns;
        let selector = format!("a LIKE '{one}' AND a = a AND (a NOT LIKE '{two}') = (a LIKE '{three}')");
        let envelope = with_a(text);
        prop_assert_eq!(in_slices(&selector, &envelope, slice).0, crate::selects(&selector, &envelope));
    }
}

#[test]
fn an_ordinary_selector_needs_no_budget_and_keeps_nothing() {
    let listed: Vec<_> = (0..2000).map(|n| format!("'customer-{n}'")).collect();
    for text in
        ["a LIKE '%tea%' AND a <> 'x' OR a > 5".into(), format!("a IN ({})", listed.join(","))]
    {
        let (selector, mut findings) = (Selector::parse(&text).unwrap(), Findings::default());
        assert!(
            selector.matches_within(&with_a("green tea"), &mut Budget(0), &mut findings).is_some()
        );
        assert!(findings.is_empty());
    }
}

#[test]
fn a_pattern_with_gaps_costs_a_step_for_64_of_its_places() {
    const BYTES: usize = 20_000;
    let selector = format!("a LIKE '%{}b%'", "a_".repeat(1000));
    let (verdict, slices) = in_slices(&selector, &with_a("a".repeat(BYTES)), BYTES);
    assert!(!verdict && (2000 / 64..2000 / 32).contains(&slices), "{slices}");
}

#[test]
fn many_tests_of_a_long_value_are_spread_over_slices() {
    let long = "a".repeat(1 << 16);
    let message = Message::empty().with_property("a", &long).unwrap().with_property("b", &long);
    let envelope = Envelope::new(headers(), message.unwrap());
    for (term, slice) in [("a LIKE '%b%'", 1 << 16), ("a <> b", 1 << 12)] {
        let (verdict, slices) = in_slices(&[term; 100].join(" OR "), &envelope, slice);
        assert_eq!((verdict, slices), (false, 100), "{term}");
    }
}

#[test]
fn an_index_spreads_its_members_over_slices() {
    let mut index = SelectorIndex::default();
    for member in 0..50 {
        let text = format!("a LIKE '%{}%' OR x = {member}", ["b", "c"][member % 2]);
        index.insert(member, Some(&text.parse().unwrap()));
    }
    let (envelope, mut findings) = (with_a("a".repeat(10_000) + "b"), Findings::default());
    let mut attempt = || {
        let (mut found, mut budget) = (Vec::new(), Budget(10_000));
        let visit = |member| found.push(member);
        index.for_each_match_within(&envelope, &mut budget, &mut findings, visit).then_some(found)
    };
    let (slices, found) = (1..).find_map(|slices| Some((slices, attempt()?))).unwrap();
    assert!(found.into_iter().eq((0..50).step_by(2)) && (25..=50).contains(&slices), "{slices}");
}
