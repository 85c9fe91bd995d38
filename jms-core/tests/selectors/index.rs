//! `SelectorIndex`, against plain evaluation.

use std::collections::BTreeMap;

use jms_core::backend::SelectorIndex;
use jms_core::{Envelope, Message, PropertyValue, Selector};
use proptest::prelude::*;
use proptest::sample::select;

use crate::{headers, seeded, with_a};

/// Clustered where promotion rounds: 2^24 for floats, 2^53 for doubles, and the ends of long.
const LITERALS: &str = "0 -0.0 0f 5 5L 5.0 5f -5 0.1 0.1f 0.5 16777215 16777216 16777217 16777215f \
    16777216f 16777216.0 16777217.0 -16777217 9007199254740991.0 9007199254740992 \
    9007199254740993 9007199254740992.0 9223372036854775807 -9223372036854775808 \
    9223372036854775807.0 1e30f 1e300 TRUE FALSE '5' 'x' ''";

fn values() -> Vec<PropertyValue> {
    let mut values: Vec<PropertyValue> = vec![true.into(), false.into(), 5i8.into(), 5i16.into()];
    values.extend(["5", "x", ""].map(PropertyValue::from));
    for centre in [0, 5, -5, 1 << 24, -(1 << 24), 1 << 53, i64::MAX - 1, i64::MIN + 1] {
        for long in [centre - 1, centre, centre + 1] {
            values.extend([long.into(), (long as i32).into()]);
            values.extend([(long as f32).into(), (long as f64).into()]);
        }
    }
    for double in [-0.0, 0.1, 0.1f32.into(), 0.5, 1e30, 1e300, f64::INFINITY, f64::NAN] {
        values.extend([double.into(), (double as f32).into()]);
    }
    values
}

fn visited(index: &SelectorIndex<u32>, envelope: &Envelope) -> Vec<u32> {
    let mut members = Vec::new();
    index.for_each_match(envelope, |member| members.push(member));
    members
}

#[test]
fn every_pair_of_literals_finds_the_values_that_equal_either_once() {
    let literals = || LITERALS.split(' ');
    let selectors: Vec<Selector> = literals()
        .flat_map(|left| literals().map(move |right| format!("a = {left} OR {right} = a")))
        .map(|text| text.parse().unwrap())
        .collect();
    let mut index = SelectorIndex::default();
    (0..).zip(&selectors).for_each(|(member, selector)| index.insert(member, Some(selector)));
    for envelope in values().into_iter().map(with_a) {
        let matching = (0..).zip(&selectors).filter(|(_, selector)| selector.matches(&envelope));
        let mut found = visited(&index, &envelope);
        found.sort_unstable();
        assert_eq!(found, Vec::from_iter(matching.map(|(member, _)| member)), "{envelope:?}");
    }
}

#[test]
fn one_of_many_members_is_found() {
    let (mut by_value, mut by_name) = (SelectorIndex::default(), SelectorIndex::default());
    for n in 0..10_000 {
        by_value.insert(n, Some(&format!("a = {n}").parse().unwrap()));
        by_name.insert(n, Some(&format!("a{n} = 1").parse().unwrap()));
    }
    assert_eq!(visited(&by_value, &with_a(77.0)), [77]);
    let envelope = Envelope::new(headers(), Message::empty().with_property("a77", 1).unwrap());
    assert_eq!(visited(&by_name, &envelope), [77]);
}

fn selector() -> impl Strategy<Value = Option<Selector>> {
    let field = || select(&["a", "a", "a", "b", "c", "JMSType", "JMSPriority", "JMSMessageID"][..]);
    let literal = || {
        let id = format!("'{}'", headers().message_id);
        prop_oneof![
            select(Vec::from_iter(LITERALS.split(' ').map(str::to_owned))),
            select(vec!["4".to_owned(), "5".to_owned(), "'x'".to_owned(), id]),
        ]
    };
    let tail = select(&["", "IN ('x', '5', 'x')", "NOT IN ('x')", "> 0", "<> 5", "IS NULL"][..]);
    let term = prop_oneof![
        (field(), literal()).prop_map(|(field, literal)| format!("{field} = {literal}")),
        (field(), literal()).prop_map(|(field, literal)| format!("{literal} = {field}")),
        (field(), tail).prop_map(|(field, tail)| format!("{field} {tail}")),
    ];
    let condition = term.prop_recursive(3, 8, 2, |inner| {
        (inner.clone(), select(&["AND", "OR", "OR", "AND NOT"][..]), inner)
            .prop_map(|(left, joint, right)| format!("({left} {joint} {right})"))
    });
    let text = prop_oneof![15 => condition, 1 => Just(String::new())];
    prop::option::weighted(0.9, text.prop_map(|text| text.parse().unwrap()))
}

fn envelope() -> impl Strategy<Value = Envelope> {
    let value = prop_oneof![select(values()), select(vec![5.into(), "x".into(), true.into()])];
    let properties = prop::collection::vec((select(&["a", "b", "c", "d"][..]), value), 0..6);
    (properties, any::<bool>()).prop_map(|(properties, has_type)| {
        let mut message = if has_type { Message::empty().with_type("x") } else { Message::empty() };
        for (name, value) in properties {
            message.set_property(name, value).unwrap();
        }
        Envelope::new(headers(), message)
    })
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn agrees_with_plain_evaluation_through_inserts_and_removals(
        changes in prop::collection::vec((0..24u32, prop::option::weighted(0.7, selector())), 0..80),
        envelopes in prop::collection::vec(envelope(), 6),
    ) {
        let mut twins = [SelectorIndex::default(), SelectorIndex::default()];
        let mut model = BTreeMap::new();
        for (member, change) in changes {
            if let Some(selector) = change {
                twins.iter_mut().for_each(|index| index.insert(member, selector.as_ref()));
                model.insert(member, selector);
            } else {
                twins.iter_mut().for_each(|index| index.remove(member));
                model.remove(&member);
            }
            prop_assert_eq!(twins[0].is_empty(), model.is_empty());
            for envelope in &envelopes {
                let mut found = visited(&twins[0], envelope);
                prop_assert_eq!(&found, &visited(&twins[1], envelope), "the order differs");
                found.sort_unstable();
                let expected = model.iter().filter(|(_, selector)| {
                    selector.as_ref().is_none_or(|selector| selector.matches(envelope))
                });
                prop_assert_eq!(found, Vec::from_iter(expected.map(|(member, _)| *member)));
            }
        }
    }
}
