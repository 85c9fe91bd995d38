//! Owners and clients that close, are killed, or fail.

use std::fs;

use futures::{FutureExt, StreamExt};
use jms_api::prelude::*;
use jms_api::{ConnectionEvent, DeliveryMode, ErrorKind, SendOptions, file_url};
use tempfile::TempDir;

use super::process::Process;
use super::{assert_mentions, connect, drain, producer, queue, restored, send};

#[tokio::test]
async fn a_client_takes_over_from_a_killed_owner_with_its_consumers() {
    let directory = TempDir::new().unwrap();
    let url = file_url(&directory);
    let mut owner = Process::open(&url);
    let client = connect(&format!("{url}?client-id=guest")).await;
    let session = client.create_session(AckMode::Individual).await.unwrap();
    let mut consumer = session.create_consumer(queue().into()).await.unwrap();
    assert_eq!(owner.ask("send q held"), "sent");
    let (held, mut events) = (consumer.receive().await.unwrap().unwrap(), client.events());
    drop(owner);
    restored(&mut events).await;

    assert_eq!(held.ack().await.unwrap_err().kind(), ErrorKind::Interrupted);
    let again = consumer.receive().await.unwrap().unwrap();
    assert_eq!((again.text().unwrap(), again.delivery_count()), ("held", 2));
    again.ack().await.unwrap();
    assert_eq!(Process::open(&url).ask("send q later"), "sent");
    assert_eq!(consumer.receive().await.unwrap().unwrap().text().unwrap(), "later");
    let mut rival =
        Process::start(&mut Process::command(&format!("{url}?client-id=guest"))).unwrap();
    assert!(rival.report().starts_with("InvalidClientId"));
}

#[tokio::test]
async fn a_client_that_has_taken_over_passes_messages_with_no_other_thread() {
    let directory = TempDir::new().unwrap();
    let owner = Process::open(&file_url(&directory));
    let client = connect(&file_url(&directory)).await;
    let ((session, producer), mut events) = (producer(&*client).await, client.events());
    let mut consumer = session.create_consumer(queue().into()).await.unwrap();
    drop(owner);
    restored(&mut events).await;
    let options = SendOptions::new().delivery_mode(DeliveryMode::NonPersistent);
    producer.send_with(Message::text("a"), options).now_or_never().unwrap().unwrap();
    let received = consumer.receive().now_or_never().unwrap().unwrap().unwrap();
    assert_eq!(received.text().unwrap(), "a");
}

#[tokio::test]
async fn one_of_several_clients_takes_over_and_the_rest_follow() {
    let directory = TempDir::new().unwrap();
    let url = file_url(&directory);
    let mut processes: Vec<_> = (0..5).map(|_| Process::open(&url)).collect();
    let mut expected = Vec::new();
    while !processes.is_empty() {
        // The first is the owner at the start. Later, any may be.
        let first = processes.remove(0);
        if processes.len() % 2 == 0 {
            drop(first)
        } else {
            first.close()
        }
        for process in &mut processes {
            expected.push(expected.len().to_string());
            assert_eq!(process.ask(&format!("send q {}", expected.len() - 1)), "sent");
        }
    }
    assert_eq!(drain(&*connect(&url).await).await, expected);
}

#[tokio::test]
async fn factories_in_one_client_share_its_take_over() {
    let directory = TempDir::new().unwrap();
    let url = file_url(&directory);
    let owner = Process::open(&url);
    let (first, second) =
        (jms_api::factory(&url).await.unwrap(), jms_api::factory(&url).await.unwrap());
    let early = first.create_connection().await.unwrap();
    send(&*early, "a").await;
    first.close().await.unwrap();
    drop(owner);
    let late = second.create_connection().await.unwrap();
    send(&*late, "b").await;
    send(&*early, "c").await;
    second.close().await.unwrap();
    late.close().await.unwrap();
    assert!(directory.path().join(".socket").exists());
    early.close().await.unwrap();
    assert!(!directory.path().join(".socket").exists());
    assert_eq!(drain(&*connect(&url).await).await, ["a", "b", "c"]);
}

#[tokio::test]
async fn a_send_that_waits_for_room_goes_on_waiting_at_the_next_owner() {
    let directory = TempDir::new().unwrap();
    let owner = Process::open(&format!("{}?max-messages=1&send-timeout=1h", file_url(&directory)));
    let client = connect(&file_url(&directory)).await;
    let (session, producer) = producer(&*client).await;
    producer.send(Message::text("a")).await.unwrap();
    let waiting = producer.start_send(Message::text("b")).await.unwrap();
    owner.close();
    let mut consumer = session.create_consumer(queue().into()).await.unwrap();
    for expected in ["a", "b"] {
        assert_eq!(consumer.receive().await.unwrap().unwrap().text().unwrap(), expected);
    }
    waiting.await.unwrap();
}

#[tokio::test]
async fn a_stopped_owner_is_named_and_calls_fail_until_it_continues() {
    let directory = TempDir::new().unwrap();
    let mut owner = Process::open(&file_url(&directory));
    let url = format!("{}?owner-timeout=4s", file_url(&directory));
    let client = connect(&url).await;
    let ((session, producer), mut events) = (producer(&*client).await, client.events());
    let mut consumer = session.create_consumer(queue().into()).await.unwrap();
    let elsewhere = session.create_producer(&Destination::queue("other").unwrap()).await.unwrap();
    owner.stop();

    let (process, sending) = (owner.to_string(), elsewhere.send(Message::text("in doubt")));
    let mut newcomer = Process::start(&mut Process::command(&url)).unwrap();
    let (in_doubt, refused) = (sending.await.unwrap_err(), producer.send(Message::empty()).await);
    assert_eq!(in_doubt.kind(), ErrorKind::OutcomeUnknown);
    assert_mentions(&in_doubt, &[&process, "stopped"]);
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::PeerUnavailable);
    let refusal = newcomer.report();
    assert!(refusal.starts_with("StoreLocked") && refusal.contains(&process), "{refusal}");

    let waiting = consumer.receive();
    owner.signal("CONT");
    restored(&mut events).await;
    assert_eq!(owner.ask("send q later"), "sent");
    assert_eq!(waiting.await.unwrap().unwrap().text().unwrap(), "later");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn an_owner_that_has_no_descriptor_left_says_so() {
    let directory = TempDir::new().unwrap();
    let url = file_url(&directory);
    let mut owner = Process::open(&url);
    assert_eq!(owner.ask("use-up-descriptors"), "used up");
    let refusal = jms_api::connect(&url).await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::ResourceAllocation);
    assert_mentions(&refusal, &[&owner.to_string(), "open files"]);
}

#[tokio::test]
async fn a_killed_client_lets_go_of_all_that_it_had() {
    let directory = TempDir::new().unwrap();
    let url = format!("{}?client-id=one", file_url(&directory));
    let owner = connect(&file_url(&directory)).await;
    send(&*owner, "held").await;
    let mut client = Process::open(&url);
    assert_eq!(client.ask("hold"), "held");
    let session = owner.create_session(AckMode::Auto).await.unwrap();
    let replies = session.create_producer(&client.ask("temporary").parse().unwrap()).await.unwrap();
    replies.send(Message::text("reply")).await.unwrap();
    assert_eq!(jms_api::connect(&url).await.unwrap_err().kind(), ErrorKind::InvalidClientId);

    drop(client);
    let mut consumer = session.create_consumer(queue().into()).await.unwrap();
    assert_eq!(consumer.receive().await.unwrap().unwrap().delivery_count(), 2);
    let refusal = replies.send(Message::text("reply")).await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::InvalidDestination);
    connect(&url).await;
}

#[tokio::test]
async fn the_next_connection_recovers_a_store_that_has_failed() {
    let directory = TempDir::new().unwrap();
    let url = file_url(&directory);
    let first = connect(&url).await;
    send(&*first, "kept").await;
    first.close().await.unwrap();

    let factory = jms_api::factory(&url).await.unwrap();
    let failing = factory.create_connection().await.unwrap();
    let segment = directory.path().join("0000000001.journal");
    let whole = fs::read(&segment).unwrap();
    let session = failing.create_session(AckMode::Auto).await.unwrap();
    let mut browser = session.create_browser(&queue()).await.unwrap();
    fs::write(&segment, "").unwrap();
    assert_mentions(&browser.next().await.unwrap_err(), &["the store has stopped"]);
    assert!(factory.create_connection().await.is_err());

    fs::write(&segment, whole).unwrap();
    let recovered = factory.create_connection().await.unwrap();
    recovered.start().await.unwrap();
    assert_eq!(Process::open(&url).ask("send q shared"), "sent");
    assert_eq!(drain(&*recovered).await, ["kept", "shared"]);
}

#[tokio::test]
async fn a_client_makes_no_empty_store_where_one_was_moved_away() {
    let parent = TempDir::new().unwrap();
    let store = parent.path().join("store");
    let owner = Process::open(&file_url(&store));
    let client = connect(&file_url(&store)).await;
    let events = client.events();
    fs::rename(&store, parent.path().join("moved")).unwrap();
    drop(owner);
    let events: Vec<_> = events.collect().await;
    let Some(ConnectionEvent::Lost(error)) = events.last() else { panic!("{events:?}") };
    assert_mentions(error, &["moved or deleted"]);
    assert!(!store.exists());
}

#[tokio::test]
async fn an_idle_owner_whose_directory_is_deleted_stops_and_leaves_the_next_store_alone() {
    let parent = TempDir::new().unwrap();
    let store = parent.path().join("store");
    let old = connect(&file_url(&store)).await;
    let mut events = old.events();
    fs::remove_dir_all(&store).unwrap();
    let mut next = Process::open(&file_url(&store));
    assert_eq!(next.ask("send q first"), "sent");

    let Some(ConnectionEvent::Lost(error)) = events.next().await else { panic!("no loss") };
    assert_mentions(&error, &["moved or deleted"]);
    old.close().await.unwrap_err();
    // This reaches the next owner through the socket, which the old one must not have removed.
    assert_eq!(drain(&*connect(&file_url(&store)).await).await, ["first"]);
}

#[tokio::test]
async fn no_empty_store_is_made_in_a_directory_that_was_emptied() {
    let directory = TempDir::new().unwrap();
    let factory = jms_api::factory(&file_url(&directory)).await.unwrap();
    let connection = factory.create_connection().await.unwrap();
    let mut events = connection.events();
    for entry in fs::read_dir(&directory).unwrap() {
        fs::remove_file(entry.unwrap().path()).unwrap();
    }
    assert!(matches!(events.next().await, Some(ConnectionEvent::Lost(_))));
    assert_mentions(&factory.create_connection().await.unwrap_err(), &["moved or deleted"]);
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 0);
}
