//! Whose settings hold.

use std::time::Duration;

use jms_api::prelude::*;
use jms_api::{DestinationPolicy, ErrorKind, FactoryOptions, Policies, file_url};
use tempfile::TempDir;

use super::process::Process;
use super::{assert_mentions, connect, producer, queue, restored, send};

const ONE_MESSAGE: &str = "max-messages=1&send-timeout=0s";

async fn assert_full(connection: &dyn Connection) {
    let refusal = producer(connection).await.1.send(Message::text("more")).await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::ResourceAllocation);
}

#[tokio::test]
async fn a_guest_with_no_settings_takes_the_owners_and_keeps_them() {
    let directory = TempDir::new().unwrap();
    let url = file_url(&directory);
    let service = Process::open(&format!("{url}?{ONE_MESSAGE}"));
    let tool = connect(&url).await;
    let mut events = tool.events();
    send(&*tool, "a").await;
    assert_full(&*tool).await;
    drop(service);
    restored(&mut events).await;
    assert_full(&*tool).await;
    let mut restarted = Process::open(&format!("{url}?{ONE_MESSAGE}"));
    assert!(restarted.ask("send q b").starts_with("ResourceAllocation"));
}

#[tokio::test]
async fn policies_by_pattern_reach_an_owner_and_then_its_heir() {
    let directory = TempDir::new().unwrap();
    let url = file_url(&directory);
    let (mut owner, mut heir) = (Process::open(&url), Process::open(&url));
    assert_eq!(owner.ask("send q a"), "sent");
    let one = DestinationPolicy::new().max_messages(1).send_timeout(Duration::ZERO);
    let options = FactoryOptions::new().policies(Policies::new().with("queue:*", one).unwrap());
    let service = jms_api::factory_with(&url, options).await.unwrap();
    let connection = service.create_connection().await.unwrap();
    assert_full(&*connection).await;
    connection.close().await.and(service.close().await).unwrap();
    assert!(heir.ask("send q b").starts_with("ResourceAllocation"));
    drop(owner);
    assert!(heir.ask("send q b").starts_with("ResourceAllocation"));
    assert_eq!(heir.ask("send queue:not.matched b"), "sent");
}

#[tokio::test]
async fn a_service_gets_its_settings_from_an_owner_that_gave_none() {
    let directory = TempDir::new().unwrap();
    let url = file_url(&directory);
    let tool = connect(&url).await;
    let session = tool.create_session(AckMode::Individual).await.unwrap();
    let mut consumer = session.create_consumer(queue().into()).await.unwrap();
    let in_memory = SendOptions::new().non_persistent();
    producer(&*tool).await.1.send_with(Message::text("a"), in_memory).await.unwrap();

    let service = Process::open(&format!("{url}?{ONE_MESSAGE}&max-deliveries=1"));
    assert_full(&*tool).await;
    consumer.receive().await.unwrap().unwrap().retry().await.unwrap();
    let mut dead = session.create_consumer(queue().dead_letter_queue().into()).await.unwrap();
    assert!(dead.try_receive().await.unwrap().into_delivery().is_some());

    let upgraded = || {
        Process::start(&mut Process::command(&format!("{url}?max-messages=2"))).unwrap().report()
    };
    assert!(upgraded().starts_with("InvalidConfiguration"));
    service.close();
    // The owner may see the new one before it sees that the old one has gone.
    assert!((0..100).any(|_| upgraded() == "open"));
    send(&*tool, "b").await;
    send(&*tool, "c").await;
}

#[tokio::test]
async fn conflicting_settings_are_named() {
    let directory = TempDir::new().unwrap();
    let url = file_url(&directory);
    let _service =
        Process::open(&format!("{url}?max-messages=5&max-total-stored-size=1GB&backoff=1s"));
    let error = jms_api::connect(&format!("{url}?max-messages=6&backoff=1s")).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidConfiguration);
    assert_mentions(&error, &["open in process", "(max-total-stored-size, max-messages)"]);
    connect(&format!("{url}?max-messages=5&max-total-stored-size=1GB&backoff=1s")).await;
}

#[tokio::test]
async fn weaker_syncing_has_to_be_accepted() {
    let directory = TempDir::new().unwrap();
    let url = file_url(&directory);
    let _service = Process::open(&format!("{url}?sync=interval&sync-interval=2s&max-messages=5"));
    let remedy = "sync=interval&sync-interval=2000ms";
    for safer in [url.clone(), format!("{url}?max-messages=5"), format!("{url}?sync=interval")] {
        let error = jms_api::connect(&safer).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidConfiguration);
        assert_mentions(&error, &["power cut", &format!("add {remedy}")]);
    }
    for accepting in [remedy, "sync=never"] {
        connect(&format!("{url}?{accepting}")).await.close().await.unwrap();
    }
}

#[tokio::test]
async fn a_new_owner_syncs_well_enough_for_every_guest() {
    let directory = TempDir::new().unwrap();
    let url = file_url(&directory);
    let owner = Process::open(&url);
    let careless = connect(&format!("{url}?sync=never")).await;
    let mut events = careless.events();
    let mut careful = Process::open(&url);
    careful.stop();
    // Its answer comes behind the news of the other guest.
    send(&*careless, "a").await;
    drop(owner);
    restored(&mut events).await;
    careful.signal("CONT");
    assert_eq!(careful.ask("send q b"), "sent");
}

#[tokio::test]
async fn a_guest_gets_its_own_syncing_when_it_takes_over_alone() {
    let directory = TempDir::new().unwrap();
    let url = file_url(&directory);
    let tool = Process::open(&url);
    let service = connect(&format!("{url}?sync=never")).await;
    let mut events = service.events();
    tool.close();
    restored(&mut events).await;
    let refusal = Process::start(&mut Process::command(&url)).unwrap().report();
    assert!(refusal.contains("add sync=never"), "{refusal}");
}
