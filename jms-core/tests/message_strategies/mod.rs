//! Arbitrary messages, for the codec tests of this crate and of the engine.

use jms_core::{
    Body, Bytes, DeliveryMode, Destination, DestinationKind, Envelope, Headers, MapBody, Message,
    MessageId, ObjectBody, Priority, PropertyValue, Value,
};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};
use proptest::{num, option};

pub(crate) fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(914), failure_persistence: None, ..Config::default() }
}

/// Every width of a variable-length integer is as likely as any other.
pub(crate) fn number() -> impl Strategy<Value = u64> {
    (any::<u64>(), 0..64u32).prop_map(|(number, shift)| number >> shift)
}

pub(crate) fn text() -> impl Strategy<Value = String> {
    vec(any::<char>(), 0..12).prop_map(String::from_iter)
}

pub(crate) fn bytes() -> impl Strategy<Value = Bytes> {
    vec(any::<u8>(), 0..300).prop_map(Bytes::from)
}

pub(crate) fn destination() -> BoxedStrategy<Destination> {
    use DestinationKind::*;
    let kind = select(vec![Queue, Topic, TemporaryQueue, TemporaryTopic]);
    // The text form has to tell these apart from its own prefix.
    let parts = select(vec!["a", "é", "a b", "/", "//", ":", "queue:", "topic://", "DLQ.x", "*"]);
    (kind, vec(parts, 1..4))
        .prop_map(|(kind, parts)| Destination::new(kind, parts.concat()).unwrap())
        .boxed()
}

pub(crate) fn message_id() -> BoxedStrategy<MessageId> {
    prop_oneof![
        (any::<[u8; 16]>(), number()).prop_map(|(origin, n)| MessageId::from_parts(origin, n)),
        // Some are nearly of the counted form, and must not be normalised into it.
        "ID:([0-9a-fA-F]{32}-[+0]?[0-9]{1,3}|[ -~é]{0,20})".prop_map(|id| id.parse().unwrap()),
    ]
    .boxed()
}

fn property_value() -> impl Strategy<Value = PropertyValue> {
    prop_oneof![
        any::<bool>().prop_map_into(),
        any::<i8>().prop_map_into(),
        any::<i16>().prop_map_into(),
        any::<i32>().prop_map_into(),
        any::<i64>().prop_map_into(),
        num::f32::ANY.prop_map_into(),
        num::f64::ANY.prop_map_into(),
        text().prop_map_into(),
    ]
}

fn value() -> impl Strategy<Value = Value> {
    prop_oneof![
        1 => Just(Value::Null),
        8 => property_value().prop_map_into(),
        1 => any::<char>().prop_map_into(),
        1 => bytes().prop_map_into(),
    ]
}

fn body() -> impl Strategy<Value = Body> {
    let entries = btree_map(text().prop_map(|name| name + "k"), value(), 0..5);
    prop_oneof![
        Just(Body::Empty),
        option::of(text()).prop_map(Body::Text),
        bytes().prop_map(Body::Bytes),
        entries.prop_map(|entries| Body::Map(MapBody::try_from(entries).unwrap())),
        vec(value(), 0..5).prop_map(|values| Body::Stream(values.into_iter().collect())),
        (text(), bytes()).prop_map(|(kind, data)| Body::Object(ObjectBody::new(kind, data))),
    ]
}

fn message() -> impl Strategy<Value = Message> {
    let properties = vec(("[_$é][a-c0-9]{0,2}", property_value()), 0..4);
    let optional = (option::of(text()), option::of(destination()), option::of(text()));
    (body(), properties, optional).prop_map(|(body, properties, (id, reply_to, kind))| {
        let mut message = Message::new(body);
        for (name, value) in properties {
            message.set_property(name, value).unwrap();
        }
        message = id.into_iter().fold(message, Message::with_correlation_id);
        message = reply_to.into_iter().fold(message, Message::with_reply_to);
        kind.into_iter().fold(message, Message::with_type)
    })
}

pub(crate) fn envelope() -> BoxedStrategy<Envelope> {
    let mode = select(vec![DeliveryMode::Persistent, DeliveryMode::NonPersistent]);
    (message_id(), destination(), mode, 0..=9u8, [number(), number(), number()], message())
        .prop_map(|(id, destination, mode, priority, [sent, expiration, due], message)| {
            let mut headers = Headers::new(id, destination, sent);
            (headers.delivery_mode, headers.priority) = (mode, Priority::new(priority).unwrap());
            (headers.expiration, headers.delivery_time) = (expiration, due);
            Envelope::new(headers, message)
        })
        .boxed()
}

/// Changes to a valid encoding, which reach further into a decoder than noise does.
pub(crate) fn edits() -> impl Strategy<Value = Vec<(Index, u8)>> {
    vec((any::<Index>(), prop_oneof![any::<u8>(), 0..12u8, 251..=255u8]), 1..4)
}

pub(crate) fn edited(mut bytes: Vec<u8>, edits: &[(Index, u8)]) -> Vec<u8> {
    edits.iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = *byte);
    bytes
}
