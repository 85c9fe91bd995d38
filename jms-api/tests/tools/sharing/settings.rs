//! A store keeps its policies and bounds, whoever has it open.

use std::time::Duration;

use jms_api::prelude::*;
use jms_api::{DestinationPolicy, ErrorKind, FactoryOptions, Policies, StoreSettings, file_url};
use tempfile::TempDir;

use super::process::Process;
use super::{connect, drain, producer, queue, restored, send};

const ONE_MESSAGE: &str = "max-messages=1&send-timeout=0s";

async fn assert_full(connection: &dyn Connection) {
    let refusal = producer(connection).await.1.send(Message::text("more")).await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::ResourceAllocation);
}

async fn settings_of(url: &str) -> StoreSettings {
    let connection = connect(url).await;
    let settings = connection.admin().settings().await.unwrap();
    connection.close().await.map(|()| settings).unwrap()
}

#[tokio::test]
async fn settings_outlast_the_program_that_gave_them_even_if_it_is_killed() {
    let directory = TempDir::new().unwrap();
    let url = file_url(&directory);
    drop(Process::open(&format!("{url}?{ONE_MESSAGE}")));
    let tool = connect(&url).await;
    send(&*tool, "a").await;
    assert_full(&*tool).await;
}

#[tokio::test]
async fn settings_outlast_compaction_a_repair_and_a_backup() {
    let (directory, copy) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let url = file_url(&directory);
    let service = connect(&format!("{url}?max-messages=7&cache-size=1MiB")).await;
    let given = service.admin().settings().await.unwrap();
    assert_eq!((given.policies.fallback().max_messages, given.cache_bytes), (Some(7), 1 << 20));
    let filler = "x".repeat(4 << 20);
    while directory.path().join("0000000001.journal").exists() {
        send(&*service, &filler).await;
        drain(&*service).await;
    }
    service.admin().backup(copy.path(), Default::default()).await.unwrap();
    service.close().await.unwrap();
    assert_eq!(settings_of(&url).await, given);

    std::fs::write(copy.path().join("store"), "damaged").unwrap();
    jms_engine::maintenance::repair(copy.path()).unwrap();
    assert_eq!(settings_of(&file_url(&copy)).await, given);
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
async fn new_settings_reach_the_consumers_that_are_running() {
    let directory = TempDir::new().unwrap();
    let url = file_url(&directory);
    let old = connect(&format!("{url}?max-deliveries=5")).await;
    let session = old.create_session(AckMode::Individual).await.unwrap();
    let mut consumer = session.create_consumer(queue().into()).await.unwrap();
    let in_memory = SendOptions::new().non_persistent();
    producer(&*old).await.1.send_with(Message::text("a"), in_memory).await.unwrap();

    let _new = Process::open(&format!("{url}?{ONE_MESSAGE}&max-deliveries=1"));
    assert_full(&*old).await;
    consumer.receive().await.unwrap().unwrap().retry().await.unwrap();
    let mut dead = session.create_consumer(queue().dead_letter_queue().into()).await.unwrap();
    assert!(dead.try_receive().await.unwrap().into_delivery().is_some());
}

#[tokio::test]
async fn an_older_program_that_takes_over_does_not_undo_a_deploy() {
    let directory = TempDir::new().unwrap();
    let url = file_url(&directory);
    let owner = Process::open(&url);
    let old = connect(&format!("{url}?max-messages=5&backoff=1s")).await;
    Process::open(&format!("{url}?{ONE_MESSAGE}")).close();
    let mut events = old.events();
    drop(owner);
    restored(&mut events).await;
    let settings = old.admin().settings().await.unwrap();
    let expected = DestinationPolicy::new().max_messages(1).send_timeout(Duration::ZERO);
    assert_eq!(settings.policies.fallback(), &expected);
}

#[tokio::test]
async fn a_default_that_is_spelt_out_replaces_the_settings_too() {
    let directory = TempDir::new().unwrap();
    let url = file_url(&directory);
    let bounded = settings_of(&format!("{url}?{ONE_MESSAGE}")).await;
    assert_eq!(settings_of(&format!("{url}?client-id=c&sync=never")).await, bounded);
    assert_eq!(settings_of(&format!("{url}?max-deliveries=10")).await, StoreSettings::default());
    assert_eq!(settings_of(&url).await, StoreSettings::default());
}
