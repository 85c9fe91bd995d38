use bytes::Bytes;
use jms_core::{
    Body, Envelope, Headers, MapBody, Message, MessageId, ObjectBody, Priority, StreamBody,
};
use proptest::prelude::*;
use serde_amqp::Value;

use super::*;
use crate::transport::brokers::Broker;

fn queue() -> Destination {
    Destination::queue("orders").unwrap()
}

fn read_back(bytes: Vec<u8>) -> Envelope {
    read(&Bytes::from(bytes), &queue(), 500, &Broker::Artemis).envelope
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
        Body::Text(Some("\u{feff}é\0".into())),
        Body::Bytes(Bytes::new()),
        Body::Map(MapBody::new().with("c", 'x').unwrap().with("b", Bytes::from("b")).unwrap()),
        Body::Stream(StreamBody::new()),
        Body::Stream((0..70_000).collect()),
        Body::Object(ObjectBody::json(&[1]).unwrap()),
        Body::Object(ObjectBody::new(OPAQUE, "not sections")),
        // Java's object message of a string, as an AMQP value.
        Body::Object(ObjectBody::new(OPAQUE, &b"\0Sw\xa1\x05hello"[..])),
    ]
}

#[test]
fn every_body_and_header_comes_back() {
    for body in bodies() {
        let (envelope, bytes) = written(full_message(body));
        assert_eq!(read_back(bytes), envelope);
        let bytes = write(&envelope, Extras::default(), &Broker::RabbitMq).unwrap();
        assert_eq!(read(&bytes.into(), &queue(), 500, &Broker::RabbitMq).envelope, envelope);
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
        .filter(|(name, _)| !name.starts_with("JMS_"))
        .map(|(name, value)| format!("{name}={}", value.read::<String>().unwrap()))
        .collect();
    assert_eq!(properties, ["_NULL=x", "_content_id=1", "content_id=2"]);
    assert!(written(message).1.ends_with(&bytes[body_start..]));
}

fn entries_of(bytes: &[u8], code: u8) -> Vec<(Value, Value)> {
    let (_, map, _) = shape_of(bytes).unwrap().into_iter().find(|one| one.0 == code).unwrap();
    let Ok(Value::Map(entries)) = serde_amqp::from_slice(map) else { panic!("not a map") };
    entries.into_iter().collect()
}

#[test]
fn properties_go_on_as_they_came_unless_they_are_changed() {
    let kept = [("unsigned", Value::Uint(2)), ("a-b", Value::Int(1)), ("none", Value::Null)];
    let others = [("changed", Value::Uint(3)), ("re-moved", Value::Int(4)), ("set", Value::Null)];
    let all = kept.iter().chain(&others).map(|(name, value)| (Value::from(*name), value.clone()));
    let mut bytes = Vec::new();
    section(&mut bytes, sections::APPLICATION_PROPERTIES, &Value::Map(all.collect())).unwrap();

    let mut message = read_back(bytes).message().clone();
    message.remove_property("re_moved").unwrap();
    let message = message.with_property("changed", 5).unwrap().with_property("set", 6).unwrap();
    let expected = kept.into_iter().chain([("changed", Value::Int(5)), ("set", Value::Int(6))]);
    assert_eq!(
        entries_of(&written(message).1, sections::APPLICATION_PROPERTIES),
        Vec::from_iter(expected.map(|(name, value)| (name.into(), value)))
    );
}

#[test]
fn text_is_read_in_its_charset_or_left_as_bytes() {
    let cases: [(&str, &[u8], _); 6] = [
        ("text/plain; charset=UTF-16", b"\0t\0\xe9", Some("té")),
        ("text/plain; charset=utf-16", b"\xff\xfet\0", Some("t")),
        ("Application/XML;Charset=\"ISO-8859-1\"", b"t\xe9", Some("té")),
        ("application/problem+json", b"{}", Some("{}")),
        ("text/plain", b"t\xe9", None),
        ("text/plain; charset=unheard-of", b"t", None),
    ];
    for (content_type, data, text) in cases {
        let (mut bytes, mut fields) = (Vec::new(), vec![Value::Null; 6]);
        fields.push(Value::Symbol(content_type.into()));
        section(&mut bytes, sections::PROPERTIES, &Value::List(fields)).unwrap();
        section(&mut bytes, sections::DATA, &Value::Binary(data.to_vec().into())).unwrap();
        let body = text.map_or(Body::Bytes(data.into()), |text| Body::Text(Some(text.into())));
        let message = read_back(bytes).message().clone();
        assert_eq!(*message.body(), body, "{content_type}");
        assert_eq!(*read_back(written(message).1).message().body(), body, "{content_type}");
    }
}

#[test]
fn a_time_to_live_with_no_end_counts_from_the_arrival() {
    let (mut bytes, header) = (Vec::new(), vec![Value::Null, Value::Null, Value::Uint(40)]);
    section(&mut bytes, sections::HEADER, &Value::List(header)).unwrap();
    assert_eq!(read_back(bytes).headers().expiration, 540);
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
