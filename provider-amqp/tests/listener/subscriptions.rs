//! Addresses, filters, subscriptions and temporary destinations.

use fe2o3_amqp_types::definitions::Role;
use fe2o3_amqp_types::messaging::{Source, Target, TerminusDurability};
use fe2o3_amqp_types::performatives::{Attach, Open};
use jms_provider_amqp::ServerOptions;
use serde_amqp::Value;
use serde_amqp::described::Described;
use serde_amqp::descriptor::Descriptor;

use crate::Rig;
use crate::client::*;

fn filtered(address: &str, descriptor: Descriptor, value: impl Into<Value>) -> Source {
    let filter = Value::Described(Box::new(Described { descriptor, value: value.into() }));
    Source { filter: Some([("any key".into(), filter)].into_iter().collect()), ..source(address) }
}

fn durable(capabilities: &[&str]) -> Source {
    Source {
        durable: TerminusDurability::UnsettledState,
        capabilities: symbols(capabilities),
        ..source("news")
    }
}

fn sole(container: &str) -> Open {
    Open { desired_capabilities: symbols(&["sole-connection-for-container"]), ..open_as(container) }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_address_is_a_queue_unless_a_prefix_or_a_capability_says_otherwise() {
    let rig = Rig::new().await;
    let mut client = rig.client();
    let (queue, topic) = (client.receiver("x"), client.receiver("topic:>"));
    for (address, capability) in [
        ("x", "none"),
        ("topic:x", "none"),
        ("topic://x", "queue"),
        ("x", "topic"),
        ("queue://x", "none"),
    ] {
        let target = Target {
            address: Some(address.into()),
            capabilities: symbols(&[capability]),
            ..Target::default()
        };
        let out = client.try_sender(target).unwrap();
        client.send(out, &text(address));
    }
    assert_eq!(client.texts(queue), ["x", "queue://x"]);
    assert_eq!(client.texts(topic), ["topic:x", "topic://x", "x"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn filters_are_known_by_their_descriptors_and_an_unknown_one_is_refused() {
    let rig = Rig::with("mem://?retain=1h", ServerOptions::new()).await;
    let (mut client, mut other) = (rig.client(), rig.client());
    let named = |name: &str| Descriptor::Name(name.into());
    let mut subscribe =
        |descriptor, value: &str| client.try_receiver("in", filtered("topic:t", descriptor, value));
    let urgent = subscribe(named("apache.org:selector-filter:string"), "JMSPriority > 4").unwrap();
    let usual = subscribe(Descriptor::Code(0x468C_0000_0004), "JMSPriority = 4").unwrap();
    let others = subscribe(Descriptor::Code(0x468C_0000_0003), "").unwrap();
    assert!(
        subscribe(Descriptor::Code(0x468C_0000_0004), "a = ")
            .unwrap_err()
            .starts_with("amqp:invalid-field")
    );
    assert!(subscribe(named("some:filter"), "").unwrap_err().starts_with("amqp:not-implemented"));
    for (sender, said) in [(&mut client, "own"), (&mut other, "other's")] {
        let out = sender.sender("topic:t");
        sender.send(out, &text(said));
    }
    assert!(client.texts(urgent).is_empty());
    assert_eq!(client.texts(usual), ["own", "other's"]);
    assert_eq!(client.texts(others), ["other's"]);
    for (start, expected) in
        [("first", &["own", "other's"][..]), ("last", &["other's"]), ("next", &[])]
    {
        let late = other
            .try_receiver("late", filtered("topic:t", named("rabbitmq:stream-offset-spec"), start))
            .unwrap();
        assert_eq!(other.texts(late), expected);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_durable_subscription_outlasts_a_detach_and_ends_with_a_close() {
    let rig = Rig::new().await;
    let made_up = "ID:0a1b2c3d-0000-4000-8000-0123456789ab:1";
    for (open, name, capabilities) in [
        (sole("billing"), "s", &["topic"][..]),
        (open_as("python"), "s", &["topic"]),
        (sole(made_up), "s|global", &["topic", "shared", "global"]),
    ] {
        let mut client = Client::open(rig.address, None, &open).unwrap();
        let (out, first) = (
            client.sender("topic:news"),
            client.try_receiver(name, durable(capabilities)).unwrap(),
        );
        client.detach(first, false);
        client.send(out, &text("kept"));
        let second = client.try_receiver(name, durable(capabilities)).unwrap();
        assert_eq!(client.texts(second), ["kept"]);
        client.detach(second, false);
        for expected in ["", "amqp:not-found"] {
            let (lookup, _) = client.attach(link(name, Role::Receiver)).unwrap();
            assert_eq!(client.detach(lookup, true).split(": ").next(), Some(expected));
        }
        let third = client.try_receiver(name, durable(capabilities)).unwrap();
        client.send(out, &text("lost"));
        client.detach(third, true);
        let fourth = client.try_receiver(name, durable(capabilities)).unwrap();
        assert!(client.texts(fourth).is_empty());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn only_a_client_id_is_kept_to_one_connection() {
    let rig = Rig::new().await;
    let _first =
        (Client::open(rig.address, None, &sole("billing")).unwrap(), rig.client(), rig.client());
    let refused = Client::open(rig.address, None, &sole("billing")).err().unwrap();
    assert!(refused.starts_with("amqp:invalid-field") && refused.contains("billing"), "{refused}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dynamic_source_is_a_temporary_queue_that_ends_with_its_link() {
    let rig = Rig::new().await;
    let (mut asker, mut answerer) = (rig.client(), rig.client());
    let dynamic = Some(Box::new(Source { dynamic: true, ..Source::default() }));
    let (replies, answer) =
        asker.attach(Attach { source: dynamic, ..link("replies", Role::Receiver) }).unwrap();
    let address = answer.source.unwrap().address.unwrap();
    let out = answerer.sender(&address);
    answerer.send(out, &text("reply"));
    assert!(answerer.try_receiver("in", source(&address)).is_err());
    assert_eq!(asker.texts(replies), ["reply"]);
    assert_eq!(asker.detach(replies, true), "");
    assert!(refusal(answerer.try_send(out, &text("late"))).starts_with("amqp:not-found"));
}
