//! Plain messages bypass the engine at one end and are prefetched at the other. Whatever interrupts
//! that must lose nothing.

use std::time::Duration;

use jms_core::{AckMode, Destination, Message, Priority, SendOptions, Source};

use crate::support::{Group, PATIENCE, expect};

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_keeps_its_order_through_every_kind_of_send_and_receive() {
    const MESSAGES: u32 = 30_000;
    let (group, topic) = (Group::new(), Destination::topic("t").unwrap());
    // A small bound makes the credit run out.
    let reader = group.join("reader", "max-memory-size=256KiB").await;
    let sender = group.join("sender", "require=reader").await;
    let mut consumer = reader.consumer((&topic).into()).await;
    let session = sender.connection.create_session(AckMode::Auto).await.unwrap();
    let producer =
        session.create_producer_with(SendOptions::new().to(&topic).non_persistent()).await.unwrap();
    let sending = tokio::spawn(async move {
        let mut random = fastrand::Rng::with_seed(1);
        for number in 0..MESSAGES {
            let (message, options) = (Message::text(number.to_string()), SendOptions::new());
            match random.u16(..600) {
                0 => drop(
                    producer.send_with(message, options.time_to_live(PATIENCE * 10)).await.unwrap(),
                ),
                1 => drop(
                    producer
                        .send_with(message, options.dedup_sequence("s", number.into()))
                        .await
                        .unwrap(),
                ),
                2..50 => drop(producer.start_send(message).await.unwrap()),
                _ => drop(producer.send(message).await.unwrap()),
            }
        }
        producer.flush().await.unwrap();
    });

    let (mut random, mut expected) = (fastrand::Rng::with_seed(2), 0..MESSAGES);
    while !expected.is_empty() {
        let received = match random.u16(..800) {
            0 => consumer.receive_batch(7, PATIENCE).await.unwrap().unwrap(),
            1 => Vec::from_iter(consumer.try_receive().await.unwrap().into_delivery()),
            2 => {
                reader.connection.stop().await.unwrap();
                tokio::time::sleep(Duration::from_millis(2)).await;
                reader.connection.start().await.map(|()| Vec::new()).unwrap()
            }
            _ => vec![consumer.receive_timeout(PATIENCE).await.unwrap().into_delivery().unwrap()],
        };
        received
            .iter()
            .for_each(|one| assert_eq!(one.text().unwrap().parse().ok(), expected.next()));
    }
    sending.await.unwrap();
    expect(&mut *consumer, "").await;
}

#[tokio::test]
async fn a_later_high_priority_overtakes_what_has_come_the_short_way() {
    let (group, topic) = (Group::new(), Destination::topic("t").unwrap());
    let reader = group.join("reader", "").await;
    let sender = group.join("sender", "require=reader").await;
    let mut consumer = reader.consumer(Source::from(&topic)).await;
    let session = sender.connection.create_session(AckMode::Auto).await.unwrap();
    let producer =
        session.create_producer_with(SendOptions::new().to(&topic).non_persistent()).await.unwrap();

    let (first, sent) = tokio::join!(consumer.receive(), producer.send(Message::text("first")));
    assert_eq!(first.unwrap().unwrap().message_id(), &sent.unwrap().message_id);
    for (text, priority) in
        [("a", Priority::DEFAULT), ("b", Priority::DEFAULT), ("urgent", Priority::HIGHEST)]
    {
        producer
            .send_with(Message::text(text), SendOptions::new().priority(priority))
            .await
            .unwrap();
        reader.peer.catch_up().await.unwrap();
    }
    expect(&mut *consumer, "urgent a b").await;
}
