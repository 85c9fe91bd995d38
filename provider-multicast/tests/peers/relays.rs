//! Sending by way of a relay.

use jms_core::{AckMode, Destination, ErrorKind, Message, Source, Subscription};

use crate::support::{Group, PATIENCE, expect};

#[tokio::test]
async fn a_relay_delivers_after_the_sender_has_gone_and_adds_nothing() {
    let group = Group::new();
    let _relay = group.join("relay", "via=relay").await;
    let subscriber = group.join("reader", "require=relay").await;
    subscriber.consumer(Source::durable("news", "audit").unwrap()).await;
    subscriber.leave().await;

    let sender = group.join("sender", "via=relay&require=relay").await;
    sender.send("topic:news", "a b").await;
    sender.send("work", "c d").await;
    assert_eq!(sender.leave().await.1, 0);

    let reader = group.join("reader", "require=relay").await;
    expect(&mut *reader.consumer(Source::durable("news", "audit").unwrap()).await, "a b").await;
    let mut consumer = reader.consumer(Source::queue("work").unwrap()).await;
    let first = consumer.receive_timeout(PATIENCE).await.unwrap().into_delivery().unwrap();
    assert_eq!((first.text().unwrap(), first.to_message().properties().len()), ("c", 0));
    expect(&mut *consumer, "d").await;
}

#[tokio::test]
async fn sends_wait_for_a_relay_that_is_away_whatever_the_next_url_says() {
    let group = Group::new();
    let sender = group.join("sender", "via=relay").await;
    sender.send("work", "a b").await;
    let (sender, left) = sender.leave().await;
    assert_eq!((left, sender.holdings()[0].name.as_deref()), (2, Some("relay")));
    let error = group.try_join("sender", "via=another").await.err().unwrap();
    assert!(
        error.kind() == ErrorKind::InvalidConfiguration && error.to_string().contains("via=relay")
    );

    let relay = group.join("relay", "").await;
    assert_eq!(group.join("sender", "require=relay").await.leave().await.1, 0);
    expect(&mut *relay.consumer(Source::queue("work").unwrap()).await, "a b").await;
}

#[tokio::test]
async fn no_local_holds_through_a_relay() {
    let (group, topic) = (Group::new(), Destination::topic("news").unwrap());
    let relay = group.join("relay", "").await;
    let sender = group.join("sender", "via=relay&require=relay").await;
    let kinds = [
        Subscription::Plain { no_local: true },
        Subscription::Durable { name: "s".into(), no_local: true },
    ];
    let mut choosy = Vec::new();
    for kind in kinds {
        choosy.push(sender.consumer(Source::subscription(&topic, kind)).await);
    }
    let mut plain = sender.consumer((&topic).into()).await;
    sender.send("topic:news", "own").await;
    expect(&mut *plain, "own").await;
    relay.send("topic:news", "foreign").await;
    for consumer in &mut choosy {
        expect(&mut **consumer, "foreign").await;
    }
}

#[tokio::test]
async fn a_reply_does_not_wait_for_the_relay() {
    let group = Group::new();
    let asker = group.join("asker", "").await;
    let session = asker.connection.create_session(AckMode::Auto).await.unwrap();
    let replies = session.create_temporary_queue().await.unwrap();
    group
        .join("replier", "via=relay&require=asker")
        .await
        .send(&replies.to_string(), "answer")
        .await;
    expect(&mut *session.create_consumer(replies.into()).await.unwrap(), "answer").await;
}

#[tokio::test]
async fn what_waits_for_a_relay_is_never_dropped_to_make_room() {
    let group = Group::new();
    let sender = group
        .join("sender", "via=relay&max-messages=2&overflow=drop-oldest&send-timeout=1ms")
        .await;
    sender.send("work", "a b").await;
    let session = sender.connection.create_session(AckMode::Auto).await.unwrap();
    let producer = session.create_producer(&Destination::queue("other").unwrap()).await.unwrap();
    assert_eq!(
        producer.send(Message::empty()).await.unwrap_err().kind(),
        ErrorKind::ResourceAllocation
    );
    let relay = group.join("relay", "require=sender").await;
    expect(&mut *relay.consumer(Source::queue("work").unwrap()).await, "a b").await;
}
