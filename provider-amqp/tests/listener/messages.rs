//! Messages pass through whole, and Rust sees their JMS view.

use std::time::Duration;

use fe2o3_amqp_types::messaging::{DeliveryState, Rejected};
use jms_core::{Destination, Message, Selection, SendOptions};
use jms_provider_amqp::ServerOptions;
use jms_provider_mem::file_url;
use serde_amqp::Value;
use serde_amqp::primitives::Timestamp;

use crate::Rig;
use crate::client::*;

pub(crate) fn map<const N: usize>(entries: [(Value, Value); N]) -> Value {
    Value::Map(entries.into_iter().collect())
}

fn annotated(name: &str, value: Value) -> Vec<u8> {
    section(0x72, &map([(Value::Symbol(name.into()), value)]))
}

/// Bare messages, with footers, that JMS cannot hold as they are.
fn awkward() -> Vec<Vec<u8>> {
    let fields = vec![
        Value::Ulong(7),
        Value::Null,
        "elsewhere".into(),
        "subject".into(),
        "topic://replies".into(),
        Value::Uuid([3; 16].into()),
    ];
    let nested = Value::List(vec![map([("k".into(), Value::Ubyte(1))])]);
    let properties = map([
        ("my-key".into(), Value::Uint(1)),
        ("nested".into(), nested.clone()),
        ("JMSXOdd".into(), Value::Null),
    ]);
    let head = [section(0x73, &fields), section(0x74, &properties)].concat();
    let footer = section(0x78, &map([(Value::Symbol("x-sum".into()), Value::Long(9))]));
    let data = |bytes: Vec<u8>| section(0x75, &Value::Binary(bytes.into()));
    // A text in the long form, which an encoder would shorten.
    let long_form = b"\0Sw\xb1\0\0\0\x02hi".to_vec();
    let bodies = [
        long_form,
        data(vec![1; 300_000]),
        [data(vec![1]), data(vec![2])].concat(),
        section(0x77, &nested),
        section(0x77, &map([("a".into(), Value::Ushort(1))])),
        Vec::new(),
    ];
    bodies.into_iter().map(|body| [&head[..], &body, &footer].concat()).collect()
}

fn send_awkward(rig: &Rig) {
    let mut client = rig.client();
    let (out, header) = (client.sender("q"), section(0x70, &vec![Value::Bool(true)]));
    awkward().iter().for_each(|bare| {
        client.send(out, &[&header[..], &annotated("x-trace", "abc123".into()), bare].concat())
    });
}

fn expect_awkward(client: &mut Client, address: &str) -> Vec<Got> {
    let receiver = client.receiver(address);
    let all = client.drain(receiver, 100);
    assert_eq!(all.len(), awkward().len());
    for (got, bare) in all.iter().zip(awkward()) {
        assert!(
            got.payload.ends_with(&bare) && got.has("x-trace") && got.has("abc123"),
            "{:?}",
            &got.payload[..200]
        );
    }
    all
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bare_message_outlasts_a_restart_dead_lettering_a_move_and_forwarding() {
    let directory = tempfile::tempdir().unwrap();
    let rig = Rig::with(&file_url(&directory), ServerOptions::new()).await;
    send_awkward(&rig);
    rig.close().await;

    let rig = Rig::with(&file_url(&directory), ServerOptions::new()).await;
    let mut client = rig.client();
    for got in expect_awkward(&mut client, "q") {
        client.settle(got.id, DeliveryState::Rejected(Rejected { error: None }));
    }
    let [letters, moved, forwarded] =
        ["DLQ.q", "moved", "forwarded"].map(|name| Destination::queue(name).unwrap());
    rig.connection.admin().move_messages(&letters, &moved, Selection::new()).await.unwrap();
    let mut consumer = rig.session.create_consumer(moved.into()).await.unwrap();
    let producer = rig.session.create_producer(&forwarded).await.unwrap();
    while let jms_core::Received::Message(message) = consumer.try_receive().await.unwrap() {
        producer
            .send_with(message.to_message(), SendOptions::new().forward(message.headers()))
            .await
            .unwrap();
    }
    expect_awkward(&mut client, "forwarded");
}

#[tokio::test(flavor = "multi_thread")]
async fn rust_sees_the_jms_view_and_what_it_changes_is_not_hidden_by_the_original() {
    let rig = Rig::new().await;
    send_awkward(&rig);
    let mut consumer =
        rig.session.create_consumer(Destination::queue("q").unwrap().into()).await.unwrap();
    let first = consumer.receive().await.unwrap().unwrap();
    assert_eq!((first.text().unwrap(), first.message_type()), ("hi", Some("subject")));
    assert_eq!(first.message_id().to_string(), "ID:AMQP_ULONG:7");
    assert_eq!(first.reply_to().unwrap().to_string(), "topic:replies");
    assert_eq!(
        Vec::from_iter(first.to_message().properties().map(|(name, _)| name.to_owned())),
        ["my-key"]
    );

    let producer =
        rig.session.create_producer(&Destination::queue("changed").unwrap()).await.unwrap();
    let changed = first.to_message().with_property("checked", true).unwrap();
    producer.send_with(changed, SendOptions::new().forward(first.headers())).await.unwrap();
    producer.send(Message::text("from Rust")).await.unwrap();
    let mut client = rig.client();
    let receiver = client.receiver("changed");
    let got = client.drain(receiver, 2);
    assert!(got[0].has("checked") && got[0].has("my-key"));
    assert_eq!((got[0].text(), got[1].text()), ("hi".into(), "from Rust".into()));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dead_letter_does_not_show_an_expiry_that_has_passed() {
    let rig = Rig::new().await;
    let mut client = rig.client();
    let (out, receiver, letters) =
        (client.sender("q"), client.receiver("q"), client.receiver("DLQ.q"));
    let expiry = jms_core::internal::epoch_millis() + 3000;
    let mut fields = vec![Value::Null; 8];
    fields.push(Value::Timestamp(Timestamp::from_milliseconds(expiry as i64)));
    client.send(out, &[section(0x73, &fields), section(0x77, &"late")].concat());
    let got = client.drain(receiver, 1).remove(0);
    assert!(got.has(expiry.to_be_bytes()));
    client.settle(got.id, DeliveryState::Rejected(Rejected { error: None }));
    tokio::time::sleep(Duration::from_millis(3001)).await;
    let letter = client.drain(letters, 1).remove(0);
    assert!(letter.text() == "late" && !letter.has(expiry.to_be_bytes()));
}

#[tokio::test(flavor = "multi_thread")]
async fn annotations_delay_replace_and_cancel() {
    let rig = Rig::new().await;
    let mut client = rig.client();
    let (out, receiver) = (client.sender("q"), client.receiver("q"));
    let delayed = |key: &str, millis: i64, said: &str| {
        let entries = [
            (Value::Symbol("x-opt-delay-key".into()), key.into()),
            (Value::Symbol("x-opt-delivery-delay".into()), Value::Long(millis)),
        ];
        [section(0x72, &map(entries)), section(0x77, &said)].concat()
    };
    let cancel = |key: &str| {
        [annotated("x-opt-delay-cancel", key.into()), section(0x77, &Value::Null)].concat()
    };
    for message in
        [delayed("a", 3_600_000, "cancelled"), delayed("b", 3_600_000, "replaced"), cancel("a")]
    {
        client.send(out, &message);
    }
    assert!(client.texts(receiver).is_empty());
    client.send(out, &delayed("b", 20, "due"));
    client.grant(receiver, 1, false);
    assert_eq!(client.next().text(), "due");
    for key in ["a", "b"] {
        assert!(refusal(client.try_send(out, &cancel(key))).starts_with("amqp:not-found"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_time_can_be_a_float_and_an_annotation_of_another_type_is_refused() {
    let rig = Rig::new().await;
    let mut client = rig.client();
    let (out, receiver) = (client.sender("q"), client.receiver("q"));
    let with = |name, value| [annotated(name, value), section(0x77, &"early")].concat();
    for (name, millis) in [("x-opt-delivery-time", 9e12 + 0.5), ("x-opt-delivery-delay", 3.6e6)] {
        client.send(out, &with(name, Value::Double(millis.into())));
    }
    for (name, value) in [
        ("x-opt-delivery-time", "tomorrow".into()),
        ("x-opt-delivery-delay", Value::Bool(true)),
        ("x-opt-delay-key", Value::Int(17)),
        ("x-opt-delay-cancel", Value::Int(17)),
    ] {
        let said = refusal(client.try_send(out, &with(name, value)));
        assert!(said.starts_with("amqp:invalid-field") && said.contains(name), "{said}");
    }
    assert!(client.texts(receiver).is_empty());
}
