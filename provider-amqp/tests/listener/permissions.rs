//! Users and what they may do, for other makers' clients and for our own.

use std::fs;

use fe2o3_amqp_types::messaging::{
    DeliveryState, DistributionMode, Rejected, Source, Target, TerminusDurability,
};
use jms_core::{AckMode, Destination, ErrorKind, Message, Recurrence, Result, Schedule, Selection};
use jms_net::admission::set_user;
use jms_net::files::NamedFile;
use jms_provider_amqp::{Admission, Listener, ServerOptions};
use serde_amqp::Value;
use tempfile::TempDir;

use crate::Rig;
use crate::client::*;
use crate::messages::map;

const PERMISSIONS: &str = r#"
[shop]
send = ["queue:orders.*", "topic:news.>"]
receive = ["topic:news.*"]

[billing]
receive = ["queue:orders.*", "topic:news.*"]
view = ["queue:orders.eu"]

[anywhere]
send = ["queue:>"]

[operator]
send = ["queue:orders.eu", "queue:*.in.>"]
manage = ["queue:DLQ.>"]
"#;

async fn guarded() -> (Rig, Admission, TempDir) {
    let home = TempDir::new().unwrap();
    let (users, permissions) = (home.path().join("users"), home.path().join("permissions"));
    fs::write(
        &users,
        "billing:billing-word\noperator:operator-word\nnobody:nobody-word\nanywhere:anywhere-word",
    )
    .unwrap();
    set_user(&NamedFile::new("users", &users), "shop", Some("shop-word")).unwrap();
    fs::write(&permissions, PERMISSIONS).unwrap();
    let admission = Admission::from_files(users, Some(&permissions)).await.unwrap();
    (Rig::with("mem://", ServerOptions::new().admission(admission.clone())).await, admission, home)
}

#[track_caller]
fn assert_denied(refusal: &str) {
    assert!(refusal.starts_with("amqp:unauthorized-access"), "{refusal}");
}

#[track_caller]
fn assert_insecure<T>(outcome: Result<T>) {
    assert_eq!(outcome.err().map(|error| error.kind()), Some(ErrorKind::Security));
}

fn queue(name: &str) -> Destination {
    Destination::queue(name).unwrap()
}

fn with_fields(fields: &[(usize, Value)]) -> Vec<u8> {
    let mut all = vec![Value::Null; 5];
    fields.iter().for_each(|(place, value)| all[*place] = value.clone());
    [section(0x73, &all), section(0x77, &"body")].concat()
}

#[tokio::test(flavor = "multi_thread")]
async fn only_users_get_in_and_without_users_only_loopback_is_served() {
    let (rig, _, _home) = guarded().await;
    for login in [("shop", "wrong"), ("billing", "wrong"), ("stranger", "shop-word")] {
        assert_eq!(Client::open(rig.address, Some(login), &open_as("x")).err().unwrap(), "SASL");
    }
    assert_denied(&Client::open(rig.address, None, &open_as("x")).err().unwrap());
    assert_insecure(rig.connect_as("stranger").await);
    Client::log_in(rig.address, "shop");

    let loopback = Listener::bind("127.0.0.1:0").await.unwrap();
    assert!(ServerOptions::new().check(&loopback).is_ok());
    assert!(Admission::default().check_listener(([192, 0, 2, 1], 5672).into()).is_err());
}

#[tokio::test(flavor = "multi_thread")]
async fn what_is_not_granted_is_denied_by_every_way() {
    let (rig, _, _home) = guarded().await;
    let [mut shop, mut billing] = ["shop", "billing"].map(|user| Client::log_in(rig.address, user));
    for address in ["payments", "orders", "orders.eu.x", "topic:orders.eu"] {
        assert_denied(
            &shop
                .try_sender(Target { address: Some(address.into()), ..Target::default() })
                .unwrap_err(),
        );
    }
    for address in ["orders.eu", "topic:>", "topic:news.>", "topic:*.eu", "DLQ.orders.eu"] {
        assert_denied(&shop.try_receiver("in", source(address)).unwrap_err());
    }
    let browser =
        |address| Source { distribution_mode: Some(DistributionMode::Copy), ..source(address) };
    assert_denied(&billing.try_receiver("in", browser("orders.us")).unwrap_err());
    billing.try_receiver("in", browser("orders.eu")).unwrap();

    let anywhere = shop.try_sender(Target::default()).unwrap();
    let (to, reply_to) = (|address: &str| (2, address.into()), |address: &str| (4, address.into()));
    assert_denied(&refusal(shop.try_send(anywhere, &with_fields(&[to("payments")]))));
    assert_denied(&refusal(
        shop.try_send(anywhere, &with_fields(&[to("orders.eu"), reply_to("payments")])),
    ));
    let transaction = shop.declare();
    shop.send_in(&transaction, anywhere, &with_fields(&[to("orders.eu")]));
    shop.send_in(&transaction, anywhere, &with_fields(&[to("payments")]));
    assert!(refusal(shop.discharge(transaction, false)).contains("may not send to queue:payments"));
    let orders = billing.receiver("orders.eu");
    assert!(billing.texts(orders).is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn the_server_says_who_sent_a_message_whatever_it_claims() {
    let (rig, _, _home) = guarded().await;
    let [mut shop, mut billing] = ["shop", "billing"].map(|user| Client::log_in(rig.address, user));
    let out = shop.sender("orders.eu");
    let by_property =
        [section(0x74, &map([("JMSXUserID".into(), "director".into())])), section(0x77, &"body")]
            .concat();
    let by_annotation = [
        section(0x72, &map([(Value::Symbol("x-opt-JMSXUserID".into()), "director".into())])),
        section(0x77, &"body"),
    ]
    .concat();
    for claim in [
        with_fields(&[(1, Value::Binary(b"director".to_vec().into()))]),
        by_property,
        by_annotation,
    ] {
        shop.send(out, &claim);
    }
    let selected = jms_core::Source::from(queue("orders.eu")).selector("JMSXUserID <> 'shop'");
    assert!(
        rig.session
            .create_consumer(selected)
            .await
            .unwrap()
            .try_receive()
            .await
            .unwrap()
            .into_delivery()
            .is_none()
    );
    let orders = billing.receiver("orders.eu");
    let all = billing.drain(orders, 10);
    assert_eq!(all.len(), 3);
    assert!(all.iter().all(|got| got.has("shop") && !got.has("director") && got.text() == "body"));
}

#[tokio::test(flavor = "multi_thread")]
async fn no_user_reaches_anothers_subscription_records_or_schedules() {
    let (rig, _, _home) = guarded().await;
    let [mut shop, mut billing] = ["shop", "billing"].map(|user| Client::log_in(rig.address, user));
    let shared = || Source {
        durable: TerminusDurability::Configuration,
        capabilities: symbols(&["shared", "global"]),
        ..source("topic:news.eu")
    };
    let (billings, out) =
        (billing.try_receiver("audit", shared()).unwrap(), shop.sender("topic:news.eu"));
    shop.send(out, &text("for billing"));
    let shops = shop.try_receiver("audit", shared()).unwrap();
    assert!(shop.texts(shops).is_empty());
    shop.detach(shops, true);
    assert_eq!(billing.texts(billings), ["for billing"]);

    let (shop, billing) =
        (rig.connect_as("shop").await.unwrap(), rig.connect_as("billing").await.unwrap());
    let (own, other) = (
        shop.create_session(AckMode::Auto).await.unwrap(),
        billing.create_session(AckMode::Auto).await.unwrap(),
    );
    let daily = |to| {
        Schedule::new(
            "daily",
            Recurrence::cron("0 2 * * *", "UTC").unwrap(),
            &queue(to),
            Message::text("x"),
        )
    };
    assert_insecure(own.put_schedule(daily("payments")).await);
    own.put_schedule(daily("orders.eu")).await.unwrap();
    assert!(
        other.schedules().await.unwrap().is_empty()
            && !other.remove_schedule("daily").await.unwrap()
    );
    assert_eq!(own.schedules().await.unwrap()[0].schedule.name, "daily");

    let mut writer = shop.create_session(AckMode::Transacted).await.unwrap();
    writer.put_record("position", "7".into()).unwrap();
    writer.commit().await.unwrap();
    assert!(other.records("").await.unwrap().is_empty());
    assert_eq!(own.records("").await.unwrap().len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_operator_sees_and_redrives_only_what_is_granted() {
    let (rig, _, _home) = guarded().await;
    let [mut shop, mut billing] = ["shop", "billing"].map(|user| Client::log_in(rig.address, user));
    for address in ["orders.eu", "orders.us"] {
        let (out, receiver) = (shop.sender(address), billing.receiver(address));
        shop.send(out, &text(address));
        let id = billing.drain(receiver, 1)[0].id;
        billing.settle(id, DeliveryState::Rejected(Rejected { error: None }));
    }
    let operator = rig.connect_as("operator").await.unwrap();
    let admin = operator.admin();
    assert!(admin.stats().await.unwrap().is_empty());
    assert_insecure(admin.purge(&queue("orders.eu"), Selection::new()).await);
    assert_insecure(
        admin.move_messages(&queue("DLQ.orders.us"), &queue("orders.eu"), Selection::new()).await,
    );
    for (letters, count) in [("DLQ.orders.eu", 1), ("DLQ.orders.us", 0)] {
        assert_eq!(admin.redrive(&queue(letters), Selection::new()).await.unwrap().messages, count);
    }
    let viewer = rig.connect_as("billing").await.unwrap();
    let seen = viewer.admin().stats().await.unwrap();
    assert_eq!(Vec::from_iter(seen.iter().map(|one| one.destination.name())), ["orders.eu"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_user_with_no_rights_has_its_temporary_queue_and_others_can_reply_to_it() {
    let (rig, _, _home) = guarded().await;
    let (asker, answerer) =
        (rig.connect_as("nobody").await.unwrap(), rig.connect_as("billing").await.unwrap());
    let (own, other) = (
        asker.create_session(AckMode::Auto).await.unwrap(),
        answerer.create_session(AckMode::Auto).await.unwrap(),
    );
    let replies = own.create_temporary_queue().await.unwrap();
    other.create_producer(&replies).await.unwrap().send(Message::text("reply")).await.unwrap();
    assert_insecure(other.create_consumer((&replies).into()).await);
    let reply =
        own.create_consumer(replies.into()).await.unwrap().receive().await.unwrap().unwrap();
    assert_eq!(reply.property::<String>("JMSXUserID").unwrap().as_deref(), Some("billing"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reply_to_means_to_every_client_what_its_sender_was_allowed() {
    let (rig, _, _home) = guarded().await;
    let [mut shop, mut billing] = ["shop", "billing"].map(|user| Client::log_in(rig.address, user));
    let (out, orders) = (shop.sender("orders.eu"), billing.receiver("orders.eu"));
    for (kind, address, meant) in
        [(2, "payments", "temp-queue:payments"), (1, "news.eu", "topic://news.eu")]
    {
        let kind = map([(Value::Symbol("x-opt-jms-reply-to".into()), Value::Byte(kind))]);
        shop.send(out, &[section(0x72, &kind), with_fields(&[(4, address.into())])].concat());
        assert!(billing.drain(orders, 1)[0].has(meant), "{meant}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_temporary_queue_is_no_way_into_its_dead_letter_queue() {
    let (rig, _, _home) = guarded().await;
    for user in ["nobody", "operator", "anywhere"] {
        let connection = rig.connect_as(user).await.unwrap();
        let session = connection.create_session(AckMode::Individual).await.unwrap();
        let own = session.create_temporary_queue().await.unwrap();
        session.create_producer(&own).await.unwrap().send(Message::text(user)).await.unwrap();
        let mut consumer = session.create_consumer(own.into()).await.unwrap();
        consumer.receive().await.unwrap().unwrap().dead_letter("any text").await.unwrap();
    }
    let (admin, letters) = (rig.connection.admin(), queue("DLQ.temporary"));
    let page = admin.browse(&letters, Default::default(), 0, 9).await.unwrap();
    assert_eq!(Vec::from_iter(page.messages.iter().map(|one| one.text().unwrap())), ["anywhere"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_redrive_heeds_a_name_between_wildcards() {
    let (rig, _, _home) = guarded().await;
    let (operator, session) = (
        rig.connect_as("operator").await.unwrap(),
        rig.connection.create_session(AckMode::Individual).await.unwrap(),
    );
    for (name, count) in [("eu.in.a", 1), ("eu.in.a.b.c", 1), ("eu.x.in.a", 0), ("eu.in", 0)] {
        let origin = queue(name);
        session.create_producer(&origin).await.unwrap().send(Message::empty()).await.unwrap();
        let mut consumer = session.create_consumer((&origin).into()).await.unwrap();
        consumer.receive().await.unwrap().unwrap().dead_letter("no use").await.unwrap();
        let redriven =
            operator.admin().redrive(&origin.dead_letter_queue(), Selection::new()).await;
        assert_eq!(redriven.unwrap().messages, count, "{name}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reload_ends_the_use_of_a_removed_right_and_a_bad_file_changes_nothing() {
    let (rig, admission, home) = guarded().await;
    let [mut shop, mut billing, mut nobody] =
        ["shop", "billing", "nobody"].map(|user| Client::log_in(rig.address, user));
    let (out, _orders) = (shop.sender("orders.eu"), billing.receiver("orders.eu"));
    fs::write(home.path().join("permissions"), "[shop]\nsned = []").unwrap();
    assert!(admission.reload().await.unwrap_err().to_string().contains("line 2"));
    shop.send(out, &text("still allowed"));

    fs::write(
        home.path().join("permissions"),
        PERMISSIONS.replace("queue:orders.*", "queue:other"),
    )
    .unwrap();
    set_user(&NamedFile::new("users", home.path().join("users")), "nobody", None).unwrap();
    admission.reload().await.unwrap();
    assert_denied(&refusal(shop.try_send(out, &text("no longer"))));
    assert_denied(&billing.closed());
    assert_denied(&nobody.closed());
}
