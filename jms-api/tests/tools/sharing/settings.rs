//! Whose settings hold.

use jms_api::prelude::*;
use jms_api::{ErrorKind, file_url};
use tempfile::TempDir;

use super::process::Process;
use super::{assert_mentions, connect, producer, restored, send};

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
async fn conflicting_settings_are_named() {
    let directory = TempDir::new().unwrap();
    let url = file_url(&directory);
    let _service = Process::open(&format!("{url}?max-messages=5&quota=1GB&backoff=1s"));
    let error = jms_api::connect(&format!("{url}?max-messages=6&backoff=1s")).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidConfiguration);
    assert_mentions(&error, &["open in process", "(quota, max-messages)"]);
    connect(&format!("{url}?max-messages=5&quota=1GB&backoff=1s")).await;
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
