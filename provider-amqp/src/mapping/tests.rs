use bytes::Bytes;
use jms_core::{
    Body, Envelope, Headers, MapBody, Message, MessageId, ObjectBody, Priority, StreamBody,
};
use proptest::prelude::*;
use serde_amqp::Value;

use super::*;
use crate::brokers::Broker;

fn queue() -> Destination {
    Destination::queue("orders").unwrap()
}

fn read_back(bytes: Vec<u8>) -> Envelope {
    read(&Bytes::from(bytes), &queue(), &Broker::Artemis).envelope
}

fn written(message: Message) -> (Envelope, Vec<u8>) {
    let mut headers = Headers::new(MessageId::from_parts([7; 16], 1), queue(), 1000);
    (headers.priority, headers.expiration, headers.delivery_time) = (Priority::HIGHEST, 9000, 2000);
    let envelope = Envelope::new(headers, message);
    let bytes = write(&envelope, Extras::default(), &Broker::Artemis).unwrap();
    (envelope, bytes)
}

fn full_message(body: Body) -> Message {
    let message = Message::new(body).with_type("t").with_correlation_id("c").with_group("g");
    let message = message.with_reply_to("temp-topic:r".parse().unwrap());
    message.with_property("JMSXGroupSeq", -1).unwrap().with_property("f", 1.5f32).unwrap()
}

fn bodies() -> Vec<Body> {
    vec![
        Body::Empty,
        Body::Text(None),
        Body::Text(Some("é\0".into())),
        Body::Bytes(Bytes::new()),
        Body::Map(MapBody::new().with("c", 'x').unwrap().with("b", Bytes::from("b")).unwrap()),
        Body::Stream(StreamBody::new()),
        Body::Stream((0..70_000).collect()),
        Body::Object(ObjectBody::json(&[1]).unwrap()),
        Body::Object(ObjectBody::new(OPAQUE, "not sections")),
    ]
}

#[test]
fn every_body_and_header_comes_back() {
    for body in bodies() {
        let (envelope, bytes) = written(full_message(body));
        assert_eq!(read_back(bytes), envelope);
    }
}

#[test]
fn ids_of_every_type_keep_their_type() {
    let texts = ["ID:AMQP_ULONG:7", "ID:AMQP_ULONG:x", "ID:plain", "no prefix"].map(Value::from);
    for id in [Value::Ulong(7), Value::Binary(vec![0, 255].into()), Value::Uuid([0xab; 16].into())]
        .into_iter()
        .chain(texts)
    {
        for is_message_id in [false, true] {
            assert_eq!(ids::from_text(&ids::to_text(id.clone(), is_message_id).unwrap()), id);
        }
    }
}

#[test]
fn what_jms_lacks_is_kept() {
    let mut bytes = Vec::new();
    let properties = [
        ("content-id", Value::Ulong(1)),
        ("content_id", Value::Ubyte(2)),
        ("NULL", Value::Char('x')),
    ];
    section(
        &mut bytes,
        sections::APPLICATION_PROPERTIES,
        &Value::Map(properties.map(|(name, value)| (name.into(), value)).into_iter().collect()),
    )
    .unwrap();
    let body_start = bytes.len();
    section(&mut bytes, sections::VALUE, &Value::List(vec![Value::List(vec![])])).unwrap();

    let message = read_back(bytes.clone()).message().clone();
    let properties: Vec<_> = message
        .properties()
        .map(|(name, value)| format!("{name}={}", value.read::<String>().unwrap()))
        .collect();
    assert_eq!(properties, ["_NULL=x", "_content_id=1", "content_id=2"]);
    assert!(written(message).1.ends_with(&bytes[body_start..]));
}

proptest! {
    #[test]
    fn no_damage_makes_reading_fail(body in 0..6usize, changes in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..6)) {
        let mut bytes = written(full_message(bodies().swap_remove(body))).1;
        for (index, byte) in changes {
            *index.get_mut(&mut bytes) = byte;
        }
        prop_assert_eq!(read_back(bytes).headers().destination.clone(), queue());
    }
}

#[test]
fn a_message_with_no_id_is_known_again_by_its_contents() {
    let unnamed = |text: &str| {
        let mut bytes = Vec::new();
        section(&mut bytes, sections::VALUE, &text).unwrap();
        read_back(bytes)
    };
    let [one, again, other] = ["a", "a", "b"].map(unnamed);
    assert_ne!(one.headers().message_id, again.headers().message_id);
    assert_eq!(lasting_id(&one), lasting_id(&again));
    assert_ne!(lasting_id(&one), lasting_id(&other));
    let (named, _) = written(Message::empty());
    assert_eq!(lasting_id(&named), named.headers().message_id.to_string());
}
