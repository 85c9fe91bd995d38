//! An owner that closes hands everything over, and its clients notice nothing.

use std::fs;
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use jms_api::prelude::*;
use jms_api::{ErrorKind, Events, file_url};
use tempfile::TempDir;

use super::process::Process;
use super::{connect, drain, producer, queue, restored, send};

const AN_HOUR: Duration = Duration::from_secs(3600);

#[track_caller]
pub(super) fn assert_quiet(events: &mut Events) {
    let event = events.next().now_or_never();
    assert!(event.is_none(), "{event:?}");
}

async fn next(consumer: &mut dyn Consumer) -> Delivery {
    consumer.receive().await.unwrap().unwrap()
}

fn seen(delivery: &Delivery) -> (&str, u32) {
    (delivery.text().unwrap(), delivery.delivery_count())
}

async fn is_empty(consumer: &mut dyn Consumer) -> bool {
    consumer.try_receive().await.unwrap().into_delivery().is_none()
}

fn hidden_files(directory: &TempDir) -> Vec<String> {
    let entries = fs::read_dir(directory).unwrap();
    let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    names.filter(|name| name.starts_with('.')).collect()
}

#[tokio::test]
async fn what_only_memory_holds_is_kept_in_its_order() {
    let directory = TempDir::new().unwrap();
    let mut owner = Process::open(&file_url(&directory));
    let client = connect(&file_url(&directory)).await;
    let ((session, producer), mut events) = (producer(&*client).await, client.events());
    let replies = session.create_temporary_queue().await.unwrap();
    let mut consumers = Vec::new();
    for source in [Source::topic("t"), Source::shared("t", "pool"), Ok(replies.clone().into())] {
        consumers.push(session.create_consumer(source.unwrap()).await.unwrap());
    }
    for destination in ["topic:t".to_owned(), replies.to_string()] {
        assert_eq!(owner.ask(&format!("send {destination} before")), "sent");
    }
    let in_memory = SendOptions::new().non_persistent();
    for (text, options) in [
        ("b", in_memory.clone()),
        ("c", SendOptions::new()),
        ("d", in_memory.clone().time_to_live(AN_HOUR)),
        ("late", in_memory.clone().delivery_delay(AN_HOUR)),
        ("a", in_memory.clone().priority(Priority::HIGHEST)),
    ] {
        producer.send_with(Message::text(text), options).await.unwrap();
    }
    owner.close();

    let mut newcomer = Process::open(&file_url(&directory));
    for destination in ["topic:t".to_owned(), replies.to_string(), "q".into()] {
        assert_eq!(newcomer.ask(&format!("send {destination} after")), "sent");
    }
    for consumer in &mut consumers {
        assert_eq!(seen(&next(consumer).await), ("before", 1));
        assert_eq!(seen(&next(consumer).await), ("after", 1));
    }
    assert_eq!(drain(&*client).await, ["a", "b", "c", "d", "after"]);
    let stats = client.admin().stats().await.unwrap();
    assert_eq!((stats[0].depth, stats[0].delayed), (1, 1), "{stats:?}");
    assert_quiet(&mut events);
    newcomer.close();
    client.close().await.unwrap();
    assert_eq!(hidden_files(&directory), [""; 0]);
}

#[tokio::test]
async fn work_in_progress_outlasts_any_number_of_owners() {
    let directory = TempDir::new().unwrap();
    let url = file_url(&directory);
    let owner = Process::open(&url);
    let (mut worker, mut idle) =
        (Process::open(&format!("{url}?client-id=w")), Process::open(&url));
    for text in ["first", "second"] {
        assert_eq!(worker.ask(&format!("send q {text}")), "sent");
    }
    assert_eq!(worker.ask("hold"), "first");
    // Stopped, it can neither resume nor take over, and must be waited for.
    worker.stop();
    owner.close();
    assert_eq!(idle.ask("send q third"), "sent");
    idle.close();

    let last = connect(&url).await;
    let rival = jms_api::connect(&format!("{url}?client-id=w")).await.unwrap_err();
    assert_eq!(rival.kind(), ErrorKind::InvalidClientId);
    assert_eq!(drain(&*last).await, ["second", "third"]);
    worker.signal("CONT");
    assert_eq!(worker.ask("acknowledge"), "acknowledged");
    worker.close();
    last.close().await.unwrap();
    assert_eq!(drain(&*connect(&url).await).await, [""; 0]);
}

#[tokio::test]
async fn an_open_transaction_commits_and_a_release_spends_no_attempt() {
    let directory = TempDir::new().unwrap();
    let owner = Process::open(&file_url(&directory));
    let client = connect(&file_url(&directory)).await;
    for text in ["order", "unseen"] {
        send(&*client, text).await;
    }
    let mut session = client.create_session(AckMode::Transacted).await.unwrap();
    let mut orders = session.create_consumer(queue().into()).await.unwrap();
    assert_eq!(seen(&next(&mut orders).await), ("order", 1));
    session.create_producer(&queue()).await.unwrap().send(Message::text("bill")).await.unwrap();
    let other = client.create_session(AckMode::Individual).await.unwrap();
    let mut consumer = other.create_consumer(queue().into()).await.unwrap();
    let unseen = next(&mut consumer).await;
    owner.close();

    session.commit().await.unwrap();
    unseen.release().await.unwrap();
    client.close().await.unwrap();
    let (session, _) = producer(&*connect(&file_url(&directory)).await).await;
    let mut consumer = session.create_consumer(queue().into()).await.unwrap();
    for expected in ["unseen", "bill"] {
        assert_eq!(seen(&next(&mut consumer).await), (expected, 1));
    }
    assert!(is_empty(&mut consumer).await);
}

#[tokio::test]
async fn backoffs_counts_groups_and_deadlines_are_kept() {
    let directory = TempDir::new().unwrap();
    let owner = Process::open(&file_url(&directory));
    let client = connect(&file_url(&directory)).await;
    let (_session, producer) = producer(&*client).await;
    for text in ["a1", "a2", "b1", "b2", "c1"] {
        let message = Message::text(text).with_group(&text[..1]);
        producer.send_with(message, SendOptions::new().non_persistent()).await.unwrap();
    }
    let session = client.create_session(AckMode::Individual).await.unwrap();
    let source = Source::from(queue()).processing_deadline(AN_HOUR);
    let mut first = session.create_consumer(source.clone()).await.unwrap();
    let mut second = session.create_consumer(source).await.unwrap();
    next(&mut first).await.retry_after(AN_HOUR).await.unwrap();
    next(&mut first).await.fail("once").await.unwrap();
    let held = next(&mut first).await;
    assert_eq!(seen(&held), ("b1", 2));
    owner.close();

    assert_eq!(seen(&next(&mut second).await).0, "c1");
    held.extend_deadline(Duration::from_millis(1)).await.unwrap();
    let mut texts = Vec::new();
    while !texts.contains(&("b1".to_owned(), 3)) || texts.len() < 2 {
        let delivery = next(&mut first).await;
        texts.push((delivery.text().unwrap().to_owned(), delivery.delivery_count()));
        delivery.ack().await.unwrap();
    }
    assert!(texts.contains(&("b2".to_owned(), 1)) && texts.len() == 2, "{texts:?}");
    assert!(is_empty(&mut first).await);
    assert_eq!(client.admin().stats().await.unwrap()[0].backing_off, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn calls_across_hand_overs_each_take_effect_once() {
    const OWNERS: usize = 4;
    let directory = TempDir::new().unwrap();
    let url = format!("{}?max-messages=20&send-timeout=1h", file_url(&directory));
    let mut owners: Vec<_> = (0..OWNERS).map(|_| Process::open(&url)).collect();
    let client = connect(&url).await;
    let ((session, plain), mut events) = (producer(&*client).await, client.events());
    let mut transacted = client.create_session(AckMode::Transacted).await.unwrap();
    let other = Destination::queue("other").unwrap();
    let committing = transacted.create_producer(&other).await.unwrap();
    let closing = tokio::task::spawn_blocking(move || owners.drain(..).for_each(Process::close));

    // Neither a commit nor a non-persistent send can be repeated blindly, and some wait for room.
    let sending = async {
        let mut count = 0;
        while !closing.is_finished() || count < 200 {
            let message = Message::text(count.to_string());
            let in_memory = SendOptions::new().non_persistent();
            drop(plain.start_send_with(message.clone(), in_memory).await.unwrap());
            committing.send(message).await.unwrap();
            transacted.commit().await.unwrap();
            count += 1;
        }
        plain.flush().await.unwrap();
        for destination in [queue(), other.clone()] {
            let last = session.create_producer(&destination).await.unwrap();
            last.send(Message::text("end")).await.unwrap();
        }
        count
    };
    let receiving = async |source: Destination| {
        let (mut consumer, mut count) = (session.create_consumer(source.into()).await.unwrap(), 0);
        loop {
            let delivery = next(&mut consumer).await;
            if delivery.text().unwrap() == "end" {
                return count;
            }
            assert_eq!(seen(&delivery), (&*count.to_string(), 1));
            count += 1;
        }
    };
    let (sent, first, second) = tokio::join!(sending, receiving(queue()), receiving(other.clone()));
    assert_eq!((first, second), (sent, sent));
    closing.await.unwrap();
    assert_quiet(&mut events);
}

#[tokio::test]
async fn a_client_that_dies_before_it_resumes_lets_go_of_its_message() {
    let directory = TempDir::new().unwrap();
    let url = file_url(&directory);
    let (owner, mut doomed) = (Process::open(&url), Process::open(&url));
    let client = connect(&url).await;
    send(&*client, "held").await;
    assert_eq!(doomed.ask("hold"), "held");
    doomed.stop();
    owner.close();
    let (session, _) = producer(&*client).await;
    let mut consumer = session.create_consumer(queue().into()).await.unwrap();
    assert!(is_empty(&mut consumer).await);
    drop(doomed);
    assert_eq!(seen(&next(&mut consumer).await), ("held", 2));
}

#[tokio::test]
async fn a_factory_with_no_connection_keeps_the_store_open() {
    let directory = TempDir::new().unwrap();
    let url = file_url(&directory);
    let owner = Process::open(&url);
    let factory = jms_api::factory(&url).await.unwrap();
    let early = factory.connect().await.unwrap();
    let in_memory = SendOptions::new().non_persistent();
    producer(&*early).await.1.send_with(Message::text("kept"), in_memory).await.unwrap();
    early.close().await.unwrap();
    owner.close();
    let reader = connect(&format!("{url}?read-only=true")).await;
    assert_eq!(reader.admin().stats().await.unwrap()[0].depth, 1);
    assert_eq!(drain(&*factory.connect().await.unwrap()).await, ["kept"]);
}

#[tokio::test]
async fn the_journal_is_right_without_the_handover() {
    let directory = TempDir::new().unwrap();
    let url = file_url(&directory);
    let owner = connect(&url).await;
    let in_memory = SendOptions::new().non_persistent();
    for (text, options) in [("held", SendOptions::new()), ("lost", in_memory)] {
        producer(&*owner).await.1.send_with(Message::text(text), options).await.unwrap();
    }
    send(&*owner, "fresh").await;
    let mut client = Process::open(&url);
    assert_eq!(client.ask("hold"), "held");
    client.stop();
    owner.close().await.unwrap();
    drop(client);

    let next_run = connect(&url).await;
    let (session, _) = producer(&*next_run).await;
    let mut consumer = session.create_consumer(queue().into()).await.unwrap();
    assert_eq!(seen(&next(&mut consumer).await), ("held", 2));
    assert_eq!(seen(&next(&mut consumer).await).0, "fresh");
    assert_eq!(hidden_files(&directory), [".socket"]);
}

#[tokio::test]
async fn a_handover_that_cannot_be_written_is_an_interruption() {
    let directory = TempDir::new().unwrap();
    let owner = Process::open(&file_url(&directory));
    let client = connect(&file_url(&directory)).await;
    send(&*client, "held").await;
    let session = client.create_session(AckMode::Individual).await.unwrap();
    let mut consumer = session.create_consumer(queue().into()).await.unwrap();
    let (held, mut events) = (next(&mut consumer).await, client.events());
    std::os::unix::fs::symlink("missing/file", directory.path().join(".handover")).unwrap();
    owner.close();
    restored(&mut events).await;
    assert_eq!(held.ack().await.unwrap_err().kind(), ErrorKind::Interrupted);
    assert_eq!(seen(&next(&mut consumer).await), ("held", 2));
}

#[tokio::test]
async fn keys_snoozes_and_a_replay_are_kept() {
    let directory = TempDir::new().unwrap();
    let url = format!("{}?retain=7d", file_url(&directory));
    let owner = Process::open(&url);
    let (client, topic) = (connect(&url).await, Destination::topic("t").unwrap());
    let session = client.create_session(AckMode::Individual).await.unwrap();
    let producer = session.create_producer_with(SendOptions::new()).await.unwrap();
    for number in 0..20_000 {
        let message = Message::text(number.to_string());
        drop(producer.start_send_with(message, SendOptions::new().to(&topic)).await.unwrap());
    }
    let keyed = SendOptions::new().non_persistent().delivery_delay(AN_HOUR).delay_key("k");
    for to in [queue(), topic.clone()] {
        producer.send_with(Message::empty(), keyed.clone().to(&to)).await.unwrap();
    }
    send(&*client, "snoozed").await;
    let mut consumer = session.consumer(queue()).await.unwrap();
    next(&mut *consumer).await.snooze(AN_HOUR).await.unwrap();
    let reading = client.create_session(AckMode::DupsOk).await.unwrap();
    let mut replay =
        reading.consumer(Source::from(&topic).start(jms_api::Start::Beginning)).await.unwrap();
    assert_eq!(seen(&next(&mut *replay).await), ("0", 1));

    owner.close();
    producer.send_to(&topic, Message::text("20000")).await.unwrap();
    for number in 1..=20_000 {
        assert_eq!(seen(&next(&mut *replay).await), (&*number.to_string(), 1));
    }
    assert!(is_empty(&mut *replay).await && is_empty(&mut *consumer).await);
    for to in [queue(), topic] {
        assert!(session.cancel_delayed(&to, "k").await.unwrap());
    }
}
