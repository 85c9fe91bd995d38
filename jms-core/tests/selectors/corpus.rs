//! Generated cases with known answers.
//!
//! In `agreed.jsonl`, ActiveMQ Classic 5.17.2 and an evaluator written from Jakarta Messaging 3.1
//! gave the same answer. In `spec-only.jsonl` they differ, and the answer is that evaluator's.

use jms_core::backend::SelectorIndex;
use jms_core::{DeliveryMode, Envelope, ErrorKind, Message, Priority, PropertyValue, Selector};
use serde::de::DeserializeOwned;
use serde_json::Value as Json;

fn read<T: DeserializeOwned>(value: &Json) -> T {
    T::deserialize(value).unwrap()
}

fn property(typed: &Json) -> PropertyValue {
    let value = &typed["value"];
    match typed["type"].as_str().unwrap() {
        "boolean" => PropertyValue::Boolean(read(value)),
        "byte" => PropertyValue::Byte(read(value)),
        "short" => PropertyValue::Short(read(value)),
        "int" => PropertyValue::Int(read(value)),
        "long" => PropertyValue::Long(read(value)),
        "float" => PropertyValue::Float(read(value)),
        "double" => PropertyValue::Double(read(value)),
        "string" => PropertyValue::String(read(value)),
        other => panic!("unknown type {other}"),
    }
}

fn envelope(case: &Json) -> Envelope {
    let (mut headers, mut message) = (crate::headers(), Message::empty());
    for (name, value) in case["headers"].as_object().unwrap() {
        match name.as_str() {
            "JMSPriority" => headers.priority = read::<Priority>(value),
            "JMSDeliveryMode" if value == "PERSISTENT" => {}
            "JMSDeliveryMode" => headers.delivery_mode = DeliveryMode::NonPersistent,
            "JMSMessageID" => headers.message_id = read(value),
            "JMSTimestamp" => headers.timestamp = read(value),
            "JMSType" => message = message.with_type(read::<String>(value)),
            "JMSCorrelationID" => message = message.with_correlation_id(read::<String>(value)),
            other => panic!("unknown header {other}"),
        }
    }
    for (name, typed) in case["properties"].as_object().unwrap() {
        message.set_property(name, property(typed)).unwrap();
    }
    Envelope::new(headers, message)
}

fn answer(case: &Json) -> &'static str {
    let selector = match Selector::parse(case["selector"].as_str().unwrap()) {
        Ok(selector) => selector,
        Err(error) => {
            assert_eq!(error.kind(), ErrorKind::InvalidSelector);
            let description = error.to_string();
            assert!(description.contains("column ") && description.contains(": expected "));
            return "invalid";
        }
    };
    let envelope = envelope(case);
    let mut index = SelectorIndex::default();
    index.insert((), Some(&selector));
    let mut visits = 0;
    index.for_each_match(&envelope, |()| visits += 1);
    match (selector.matches(&envelope), visits) {
        (true, 1) => "match",
        (false, 0) => "no-match",
        _ => "another answer from the index",
    }
}

fn check(corpus: &str) {
    assert!(!corpus.is_empty());
    let failures = corpus.lines().filter_map(|line| {
        let case: Json = serde_json::from_str(line).unwrap();
        let answer = answer(&case);
        (case["expect"] != answer).then(|| format!("got {answer} for {line}"))
    });
    let failures: Vec<_> = failures.collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn cases_that_activemq_agrees_with() {
    check(include_str!("agreed.jsonl"));
}

#[test]
fn cases_where_activemq_departs_from_the_specification() {
    check(include_str!("spec-only.jsonl"));
}
