//! Messages that have, between them, every kind of header, property, body and value.

use jms_core::{
    Body, Envelope, Headers, MapBody, Message, MessageId, ObjectBody, Priority, PropertyValue,
    Value,
};

use crate::support::{FAR_FUTURE, variants};

pub(crate) const SENT_AT: u64 = 1_000_000_000_000;

fn values() -> [Value; 11] {
    [
        Value::Null,
        true.into(),
        i8::MIN.into(),
        i16::MIN.into(),
        i32::MIN.into(),
        i64::MIN.into(),
        0.1f32.into(),
        0.1f64.into(),
        "thé".into(),
        '€'.into(),
        vec![0, 255].into(),
    ]
}

/// For `queue:bodies`, in the order of delivery.
pub(crate) fn bodies() -> Vec<Envelope> {
    let named = || values().map(|value| (format!("a_{}", value.type_name()), value));
    let mut full = Message::text("everything")
        .with_correlation_id("order-17")
        .with_reply_to("temp-topic:replies".parse().unwrap())
        .with_type("order")
        .with_group("customer-3");
    for (name, value) in named() {
        if let Ok(value) = PropertyValue::try_from(value) {
            full.set_property(name, value).unwrap();
        }
    }
    let messages = [
        full,
        Message::empty(),
        Body::Text(None).into(),
        Message::bytes(vec![0, 1, 255]),
        Message::map(MapBody::try_from(std::collections::BTreeMap::from(named())).unwrap()),
        Message::stream(values().into_iter().collect()),
        Body::Object(ObjectBody::new(ObjectBody::JSON, "[1,2]")).into(),
    ];
    let envelope = |(message, number): (Message, u8)| {
        let id = MessageId::from_parts(*b"format version 1", number.into());
        let mut headers = Headers::new(id, "bodies".parse().unwrap(), SENT_AT);
        headers.priority = Priority::new(9 - number).unwrap();
        if number == 0 {
            headers.message_id = "ID:from other software".parse().unwrap();
            (headers.expiration, headers.delivery_time) = (FAR_FUTURE + 1, SENT_AT + 5);
        }
        Envelope::new(headers, message)
    };
    messages.into_iter().zip(0..).map(envelope).collect()
}

#[test]
fn no_kind_of_body_or_value_is_left_out() {
    let all = serde_json::to_string(&bodies()).unwrap();
    for kind in variants::<Body>().union(&variants::<Value>()) {
        assert!(all.contains(&format!("\"{kind}\"")), "no fixture has a {kind}");
    }
}
