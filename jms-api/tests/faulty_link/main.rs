//! The session layer over a backend that delays, drops and disconnects.
//!
//! The runtime's clock is paused, so a sleep lasts exactly until nothing else can run, and a
//! heartbeat or a timeout takes no real time.
#![allow(clippy::unwrap_used, clippy::panic, reason = "a test stops at its first failure")]

mod network;

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use jms_api::backend::{Command, Reply};
use jms_api::prelude::*;
use jms_api::{ConnectionEvent, ErrorKind, Result};
use network::{Fate, Network};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

const MOMENT: Duration = Duration::from_millis(100);

fn queue(name: &str) -> Destination {
    Destination::queue(name).unwrap()
}

async fn fill(network: &Network, name: &str, texts: impl IntoIterator<Item: ToString>) {
    let session = network.local().await.create_session(AckMode::Auto).await.unwrap();
    let producer = session.create_producer(&queue(name)).await.unwrap();
    for text in texts {
        producer.send(Message::text(text.to_string())).await.unwrap();
    }
}

/// What a queue holds once the network is quiet, with delivery counts.
async fn drain(network: &Network, name: &str) -> Vec<(String, u32)> {
    sleep(Duration::from_secs(60)).await;
    let session = network.local().await.create_session(AckMode::Auto).await.unwrap();
    let mut consumer = session.create_consumer(queue(name).into()).await.unwrap();
    let mut found = Vec::new();
    while let Received::Message(delivery) = consumer.try_receive().await.unwrap() {
        found.push(seen(&delivery));
    }
    found
}

fn seen(delivery: &Delivery) -> (String, u32) {
    (delivery.text().unwrap().to_owned(), delivery.delivery_count())
}

fn one(text: &str, count: u32) -> (String, u32) {
    (text.to_owned(), count)
}

fn has_messages(reply: &Reply) -> bool {
    matches!(reply, Reply::Fetched(offers) if !offers.is_empty())
}

async fn open(
    network: &Network,
    mode: AckMode,
) -> Result<(Box<dyn Session>, Box<dyn Consumer>, Box<dyn Producer>)> {
    let session = network.remote().await?.create_session(mode).await?;
    let consumer = session.create_consumer(queue("in").into()).await?;
    let producer = session.create_producer(&queue("out")).await?;
    Ok((session, consumer, producer))
}

#[tokio::test(start_paused = true)]
async fn delayed_and_repeated_frames_change_nothing() {
    let network = Network::new().await;
    let mut frames = 0;
    network.on_every_frame(move || {
        frames += 1;
        if frames % 3 == 0 { Fate::Repeat } else { Fate::Delay(Duration::from_millis(frames % 7)) }
    });
    let (session, _consumer, producer) = open(&network, AckMode::Auto).await.unwrap();
    for n in 0..2000 {
        drop(producer.start_send(Message::text(n.to_string())).await.unwrap());
    }
    session.close().await.unwrap();
    let expected: Vec<_> = (0..2000).map(|n| (n.to_string(), 1)).collect();
    assert_eq!(drain(&network, "out").await, expected);
}

#[tokio::test(start_paused = true)]
async fn a_receive_cancelled_with_its_message_on_the_way_counts_nothing_and_keeps_order() {
    for mode in [AckMode::Auto, AckMode::DupsOk, AckMode::Client, AckMode::Transacted] {
        let network = Network::new().await;
        fill(&network, "in", ["a", "b"]).await;
        let (_session, mut consumer, _) = open(&network, mode).await.unwrap();
        // Longer than a timed receive waits for a silent provider's last word.
        network.on_next_reply(has_messages, Fate::Delay(50 * MOMENT));
        assert!(timeout(MOMENT, consumer.receive()).await.is_err());
        assert!(matches!(consumer.receive_timeout(MOMENT).await.unwrap(), Received::TimedOut));
        for text in ["a", "b"] {
            assert_eq!(seen(&consumer.receive().await.unwrap().unwrap()), one(text, 1), "{mode:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn closing_with_a_message_on_the_way_does_not_count_it() {
    let network = Network::new().await;
    fill(&network, "in", ["a"]).await;
    let (session, mut consumer, _) = open(&network, AckMode::Auto).await.unwrap();
    network.on_next_reply(has_messages, Fate::Delay(5 * MOMENT));
    let (received, closed) = tokio::join!(consumer.receive(), async {
        sleep(MOMENT).await;
        session.close().await
    });
    assert!(received.unwrap().is_none() && closed.is_ok());
    assert_eq!(drain(&network, "in").await, [one("a", 1)]);
}

#[tokio::test(start_paused = true)]
async fn a_message_on_the_way_does_not_overtake_what_recover_returns() {
    let network = Network::new().await;
    fill(&network, "in", ["a", "b"]).await;
    let (mut session, mut consumer, _) = open(&network, AckMode::Client).await.unwrap();
    consumer.receive().await.unwrap();
    network.on_next_reply(has_messages, Fate::Delay(5 * MOMENT));
    let (received, recovered) = tokio::join!(consumer.receive(), async {
        sleep(MOMENT).await;
        session.recover().await
    });
    recovered.unwrap();
    assert_eq!(seen(&received.unwrap().unwrap()), one("a", 2));
    assert_eq!(seen(&consumer.receive().await.unwrap().unwrap()), one("b", 1));
}

#[tokio::test(start_paused = true)]
async fn automatic_acknowledgement_never_runs_ahead_of_a_lost_reply() {
    for mode in [AckMode::Auto, AckMode::DupsOk] {
        let network = Network::new().await;
        fill(&network, "in", ["a"]).await;
        let (_session, mut consumer, _) = open(&network, mode).await.unwrap();
        network.on_next_reply(has_messages, Fate::Drop);
        assert_eq!(consumer.receive().await.unwrap_err().kind(), ErrorKind::ConnectionLost);
        assert_eq!(drain(&network, "in").await, [one("a", 2)]);
    }
}

#[tokio::test(start_paused = true)]
async fn auto_mode_hands_over_nothing_until_the_last_acknowledgement_is_confirmed() {
    let network = Network::new().await;
    fill(&network, "in", ["a", "b"]).await;
    let (_session, mut consumer, _) = open(&network, AckMode::Auto).await.unwrap();
    network.on_next_command(|command| matches!(command, Command::Settle { .. }), Fate::Drop);
    consumer.receive().await.unwrap();
    assert_eq!(consumer.receive().await.unwrap_err().kind(), ErrorKind::OutcomeUnknown);
    assert_eq!(drain(&network, "in").await, [one("a", 2), one("b", 1)]);
}

#[tokio::test(start_paused = true)]
async fn a_send_whose_reply_is_lost_is_unknown_and_safe_to_repeat_with_a_key() {
    let network = Network::new().await;
    let keyed = || SendOptions::new().dedup_key("order-1", Duration::from_secs(3600));
    let (_session, _consumer, producer) = open(&network, AckMode::Auto).await.unwrap();
    network.on_next_reply(|_| true, Fate::Drop);
    let error = producer.send_with(Message::text("a"), keyed()).await.unwrap_err();
    assert_eq!((error.kind(), error.is_retryable()), (ErrorKind::OutcomeUnknown, false));
    let error = producer.send(Message::text("b")).await.unwrap_err();
    assert_eq!((error.kind(), error.is_retryable()), (ErrorKind::ConnectionLost, true));

    let (_session, _consumer, producer) = open(&network, AckMode::Auto).await.unwrap();
    assert!(producer.send_with(Message::text("a"), keyed()).await.unwrap().is_duplicate());
    assert_eq!(drain(&network, "out").await, [one("a", 1)]);
}

#[tokio::test(start_paused = true)]
async fn no_send_lands_after_one_that_was_dropped_and_flush_reports_it() {
    let network = Network::new().await;
    let (_session, _consumer, producer) = open(&network, AckMode::Auto).await.unwrap();
    producer.send(Message::text("a")).await.unwrap();
    network.on_next_command(|command| matches!(command, Command::Send { .. }), Fate::Drop);
    drop(producer.start_send(Message::text("b")).await.unwrap());
    sleep(MOMENT).await;
    drop(producer.start_send(Message::text("c")).await.unwrap());
    assert_eq!(producer.flush().await.unwrap_err().kind(), ErrorKind::OutcomeUnknown);
    assert_eq!(drain(&network, "out").await, [one("a", 1)]);
}

#[tokio::test(start_paused = true)]
async fn unconfirmed_sends_stop_at_the_window() {
    let network = Network::new().await;
    let (_session, _consumer, producer) = open(&network, AckMode::Auto).await.unwrap();
    let gate = Arc::new(Semaphore::new(0));
    network.on_next_reply(|_| true, Fate::Hold(gate.clone()));
    let megabyte = || Message::text("x".repeat(1 << 20));
    for _ in 0..4 {
        drop(producer.start_send(megabyte()).await.unwrap());
    }
    assert!(timeout(MOMENT, producer.start_send(megabyte())).await.is_err());
    gate.add_permits(1);
    producer.send(megabyte()).await.unwrap();
    assert_eq!(drain(&network, "out").await.len(), 5);
}

#[tokio::test(start_paused = true)]
async fn a_failed_commit_says_rolled_back_only_when_that_is_certain() {
    for lost in ["the connection", "the request", "the reply"] {
        let network = Network::new().await;
        fill(&network, "in", ["order"]).await;
        let (mut session, mut consumer, producer) =
            open(&network, AckMode::Transacted).await.unwrap();
        let mut tx = session.transaction();
        tx.receive(&mut consumer).await.unwrap();
        tx.send(&producer, Message::text("invoice")).await.unwrap();
        match lost {
            "the connection" => {
                network.on_every_frame(|| Fate::Cut);
                sleep(Duration::from_secs(60)).await;
            }
            "the request" => network.on_next_command(|_| true, Fate::Drop),
            _ => network.on_next_reply(|_| true, Fate::Drop),
        }
        let kind = tx.commit().await.unwrap_err().kind();
        let outcome = (kind, drain(&network, "in").await, drain(&network, "out").await);
        let expected = match lost {
            "the connection" => (ErrorKind::TransactionRolledBack, vec![one("order", 2)], vec![]),
            "the request" => (ErrorKind::OutcomeUnknown, vec![one("order", 2)], vec![]),
            _ => (ErrorKind::OutcomeUnknown, vec![], vec![one("invoice", 1)]),
        };
        assert_eq!(outcome, expected, "{lost} was lost");
    }
}

#[tokio::test(start_paused = true)]
async fn a_silent_link_fails_whoever_waits_and_is_published_once() {
    let network = Network::new().await;
    let connection = network.remote().await.unwrap();
    let events = connection.events();
    let session = connection.create_session(AckMode::Auto).await.unwrap();
    let mut consumer = session.create_consumer(queue("in").into()).await.unwrap();
    let listened = session.create_consumer(queue("other").into()).await.unwrap();
    let mut listening = listened.listen(|_, _| async { Ok(()) }).unwrap();

    let idle = consumer.receive_timeout(Duration::from_secs(600)).await.unwrap();
    assert!(matches!(idle, Received::TimedOut), "heartbeats keep an idle link up");
    network.on_every_frame(|| Fate::Drop);
    assert_eq!(consumer.receive().await.unwrap_err().kind(), ErrorKind::ConnectionLost);
    assert_eq!(listening.finished().await.unwrap_err().kind(), ErrorKind::ConnectionLost);
    assert!(matches!(events.collect::<Vec<_>>().await[..], [ConnectionEvent::Lost(_)]));
    connection.close().await.unwrap();
}

/// Moves messages in transactions until the queue is empty or the link fails.
async fn move_messages(network: &Network) -> Result<()> {
    let (mut session, mut consumer, producer) = open(network, AckMode::Transacted).await?;
    loop {
        let mut tx = session.transaction();
        let batch = tx.receive_batch(&mut consumer, 3, Duration::from_secs(120)).await?.unwrap();
        if batch.is_empty() {
            return Ok(());
        }
        for delivery in batch {
            tx.send(&producer, delivery.to_message()).await?;
        }
        tx.commit().await?;
    }
}

#[tokio::test(start_paused = true)]
async fn transactions_move_each_message_once_whatever_the_network_does() {
    for seed in 1..=20u64 {
        let network = Network::new().await;
        fill(&network, "in", 0..200).await;
        let mut state = seed;
        network.on_every_frame(move || {
            state = state
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1_442_695_040_888_963_407);
            match (state >> 33) % 100 {
                0 => Fate::Cut,
                1 => Fate::Drop,
                2..=10 => Fate::Repeat,
                n => Fate::Delay(Duration::from_millis(n)),
            }
        });
        let mut failures = 0;
        while move_messages(&network).await.is_err() {
            failures += 1;
        }
        let mut moved: Vec<u32> =
            drain(&network, "out").await.iter().map(|(text, _)| text.parse().unwrap()).collect();
        moved.sort_unstable();
        assert!(failures > 0, "seed {seed} met no fault");
        assert_eq!(moved, (0..200).collect::<Vec<_>>(), "seed {seed}");
    }
}
