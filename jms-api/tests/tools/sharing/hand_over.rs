//! What a guest can finish while an owner closes.
//!
//! An owner waits only so long, so a guest that a busy machine starves is cut off, and rightly. A
//! round that took that long is void if it fails. One that fails any sooner fails the test.

use std::time::{Duration, Instant};

use futures::{FutureExt, StreamExt};
use jms_api::prelude::*;
use jms_api::{ConnectionEvent, ErrorKind, file_url};
use tempfile::TempDir;

use super::process::Process;
use super::{connect, drain, producer, queue};

const TIME_TO_SETTLE: Duration = Duration::from_millis(250);
const TIME_TO_CLOSE: Duration = Duration::from_millis(750);
/// Only a test that fails uses them all.
const MOST_ROUNDS: usize = 200;

/// When the owner was told to close, and what went wrong after that.
type Round = Result<(), (Instant, Box<dyn std::error::Error>)>;

async fn holds_unless_starved(allowance: Duration, round: impl AsyncFn() -> Round) {
    for _ in 0..MOST_ROUNDS {
        let Err((told, fault)) = round().await else { return };
        assert!(told.elapsed() >= allowance, "{fault}");
        eprintln!("a round is void: {fault}");
    }
    panic!("no round succeeded");
}

#[tokio::test]
async fn calls_across_a_hand_over_are_all_answered() {
    holds_unless_starved(TIME_TO_CLOSE, keep_calling).await;
}

async fn keep_calling() -> Round {
    let directory = TempDir::new().unwrap();
    let mut owner = Process::open(&file_url(&directory));
    let guest = connect(&file_url(&directory)).await;
    let mut events = guest.events();
    let mut session = guest.create_session(AckMode::Transacted).await.unwrap();
    let transacted = session.create_producer(&queue()).await.unwrap();
    let mut open = guest.create_session(AckMode::Transacted).await.unwrap();
    open.create_producer(&queue()).await.unwrap().send(Message::text("open")).await.unwrap();
    let (plain, elsewhere) = (producer(&*guest).await, Destination::queue("other").unwrap());
    let unnumbered = plain.0.create_producer(&elsewhere).await.unwrap();

    // Neither a commit nor a non-persistent send can be repeated, so each needs its answer.
    let (mut expected, mut told, mut has_moved) = (Vec::new(), None, false);
    while !has_moved {
        if expected.len() == 20 && told.is_none() {
            told = Some(Instant::now());
            owner.tell("close");
        }
        expected.push(expected.len().to_string());
        transacted.send(Message::text(&expected[expected.len() - 1])).await.unwrap();
        let sending = unnumbered.send_with(Message::text("x"), SendOptions::new().non_persistent());
        let (committed, sent) = tokio::join!(session.commit(), sending);
        if committed.is_err() {
            expected.pop();
        }
        // Only a very slow disk keeps one waiting for the journal to grow.
        let mut refusals = committed.err().into_iter().chain(sent.err());
        if let Some(fault) = refusals.find(|one| !one.to_string().contains("nothing was sent")) {
            return Err((told.unwrap(), fault.into()));
        }
        has_moved = matches!(events.next().now_or_never(), Some(Some(ConnectionEvent::Restored)));
    }
    assert_eq!(owner.report(), "closed");
    if let Err(fault) = open.commit().await {
        assert_eq!(fault.kind(), ErrorKind::TransactionRolledBack);
        return Err((told.unwrap(), fault.into()));
    }
    expected.push("open".into());
    assert_eq!(drain(&*guest).await, expected);
    Ok(())
}

#[tokio::test]
async fn a_guest_has_a_moment_to_settle_and_to_take_what_would_be_lost() {
    holds_unless_starved(TIME_TO_SETTLE, dawdle).await;
}

/// The guest finishes its work only once it gets no more from the queue.
async fn dawdle() -> Round {
    let directory = TempDir::new().unwrap();
    let mut owner = Process::open(&file_url(&directory));
    let guest = connect(&file_url(&directory)).await;
    let session = guest.create_session(AckMode::Individual).await.unwrap();
    let mut consumer = session.create_consumer(queue().into()).await.unwrap();
    let mut subscriber = session.create_consumer(Source::topic("t").unwrap()).await.unwrap();
    for order in ["send q held", "send q withheld", "send topic:t fleeting"] {
        assert_eq!(owner.ask(order), "sent");
    }
    let held = consumer.receive().await.unwrap().unwrap();
    let ((prober, refill), mut events) = (producer(&*guest).await, guest.events());
    let mut probe = prober.create_consumer(queue().into()).await.unwrap();

    let told = Instant::now();
    owner.tell("close");
    let finishing = async {
        while let Ok(taken) = tokio::time::timeout(Duration::from_millis(30), probe.receive()).await
        {
            drop(taken?);
            refill.send(Message::text("withheld")).await?;
            if events.next().now_or_never().is_some() {
                return Err("the owner did not wait".into());
            }
        }
        held.ack().await?;
        subscriber.try_receive().await?.into_delivery().ok_or("the topic's message is lost")?;
        Ok(())
    };
    finishing.await.map_err(|fault| (told, fault))
}
