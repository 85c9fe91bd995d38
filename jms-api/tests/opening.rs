//! URLs, and how stores and named brokers are opened, shared and released.
#![allow(clippy::unwrap_used, reason = "a test stops at its first failure")]

use std::sync::Arc;

use jms_api::backend::{Backend, Provider, ProviderUrl};
use jms_api::prelude::*;
use jms_api::{ConnectionOptions, ErrorKind, Policies, Registry, Result, async_trait, file_url};

async fn send(connection: &dyn Connection, text: &str) {
    let session = connection.create_session(AckMode::Auto).await.unwrap();
    let producer = session.create_producer(&Destination::queue("q").unwrap()).await.unwrap();
    producer.send(Message::text(text)).await.unwrap();
}

async fn next(connection: &dyn Connection) -> Option<String> {
    let session = connection.create_session(AckMode::Auto).await.unwrap();
    let mut consumer = session.create_consumer(Source::queue("q").unwrap()).await.unwrap();
    let delivery = consumer.try_receive().await.unwrap().into_delivery()?;
    Some(delivery.text().unwrap().to_owned())
}

fn is_locked(directory: &std::path::Path) -> bool {
    std::fs::File::open(directory.join("lock")).unwrap().try_lock().is_err()
}

#[tokio::test]
async fn a_malformed_url_names_its_cause_and_creates_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let store = file_url(directory.path().join("store"));
    let cases = [
        (String::new(), "file:PATH"),
        ("./data".into(), "scheme"),
        ("kafka://user:secret@host".into(), "file:, mem:"),
        ("http://host:8080".into(), "soap://HOST:PORT"),
        ("tcp://host:61616".into(), "amqp://HOST:PORT"),
        ("mem://?maxDeliveries=3".into(), "write max-deliveries"),
        ("file:".into(), "no directory"),
        ("file://data".into(), "file:./PATH"),
        ("file:~/data".into(), "shell"),
        ("file:a%00b".into(), "zero byte"),
        ("mem:data".into(), "mem://NAME"),
        ("mem://./data".into(), "file:PATH"),
        ("mem://?sync=never".into(), "no parameter \"sync\""),
        (format!("{store}?snyc=never"), "sync-interval"),
        (format!("{store}?sync=sometimes"), "always, interval or never"),
        (format!("{store}?sync"), "NAME=VALUE"),
        (format!("{store}?sync=never&sync=always"), "twice"),
        (format!("{store}?sync-interval=1s"), "sync=interval"),
        (format!("{store}?max-total-stored-size=lots"), "64MiB"),
        (format!("{store}?max-total-stored-size=0"), "raise it"),
        (format!("{store}?backoff=5"), "500ms"),
        (format!("{store}?max-deliveries=0"), "at least 1"),
        (format!("{store}?max-message-size=1TB"), "from 1 to"),
        (format!("{store}?dead-letter-queue=topic:t"), "lasting queue"),
        (format!("{store}?client-id=%FF"), "UTF-8"),
    ];
    for (url, expected) in cases {
        let error = jms_api::connect(&url).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidConfiguration, "{url}: {error}");
        assert!(error.to_string().contains(expected), "{url}: {error}");
        assert!(!format!("{error:?}").contains("secret"));
    }
    assert_eq!(directory.path().read_dir().unwrap().count(), 0);
}

#[tokio::test]
async fn any_directory_name_works_through_file_url() {
    let directory = tempfile::tempdir().unwrap();
    let store = directory.path().join("50% off? é #1 & more").join("~");
    let connection = jms_api::connect(&file_url(&store)).await.unwrap();
    assert!(is_locked(&store));
    connection.close().await.unwrap();
}

#[tokio::test]
async fn two_spellings_of_a_directory_share_its_store_until_the_last_close() {
    let directory = tempfile::tempdir().unwrap();
    let store = directory.path().join("store");
    let first = jms_api::connect(&file_url(&store)).await.unwrap();
    let second = jms_api::connect(&file_url(store.join("../store/."))).await.unwrap();
    let _outlives_the_close = second.create_session(AckMode::Auto).await.unwrap();
    send(&*first, "a").await;
    first.close().await.unwrap();
    assert!(is_locked(&store));
    assert_eq!(next(&*second).await.as_deref(), Some("a"));
    second.close().await.unwrap();
    assert!(!is_locked(&store));
}

#[tokio::test]
async fn a_factory_keeps_its_store_open_until_it_is_closed() {
    let directory = tempfile::tempdir().unwrap();
    let factory = jms_api::factory(&file_url(directory.path())).await.unwrap();
    factory.create_connection().await.unwrap().close().await.unwrap();
    assert!(is_locked(directory.path()));
    factory.close().await.unwrap();
    assert!(!is_locked(directory.path()));
    assert_eq!(factory.create_connection().await.unwrap_err().kind(), ErrorKind::IllegalState);
}

#[tokio::test]
async fn a_store_that_was_only_dropped_reopens_at_once() {
    let directory = tempfile::tempdir().unwrap();
    let url = file_url(directory.path());
    for round in 0..20 {
        send(&*jms_api::connect(&url).await.unwrap(), &round.to_string()).await;
        assert_eq!(next(&*jms_api::connect(&url).await.unwrap()).await, Some(round.to_string()));
    }
}

#[tokio::test]
async fn settings_that_are_given_replace_those_of_an_open_store() {
    let directory = tempfile::tempdir().unwrap();
    for url in [file_url(directory.path()), "mem://replaced".to_owned()] {
        let first = jms_api::connect(&format!("{url}?max-total-memory-size=5000")).await.unwrap();
        let bound = async || first.admin().settings().await.unwrap().max_memory_bytes;
        jms_api::connect(&format!("{url}?client-id=other")).await.unwrap();
        assert_eq!(bound().await, 5000);
        jms_api::connect(&format!("{url}?max-total-memory-size=6000")).await.unwrap();
        assert_eq!(bound().await, 6000);
    }
}

#[tokio::test]
async fn a_named_broker_outlives_its_connections_and_a_bare_one_is_private() {
    for (url, expected) in [("mem://opening", Some("a")), ("mem://", None)] {
        let first = jms_api::connect(url).await.unwrap();
        send(&*first, "a").await;
        first.close().await.unwrap();
        assert_eq!(next(&*jms_api::connect(url).await.unwrap()).await.as_deref(), expected);
    }
}

#[tokio::test]
async fn a_configured_client_id_cannot_be_replaced() {
    let factory = jms_api::factory("mem://?client-id=billing%20eu").await.unwrap();
    let other = ConnectionOptions::new().client_id("other");
    assert_eq!(
        factory.create_connection_with(other).await.unwrap_err().kind(),
        ErrorKind::IllegalState
    );
    assert_eq!(factory.create_connection().await.unwrap().client_id(), Some("billing eu"));
}

struct Outsider;

#[async_trait]
impl Provider for Outsider {
    fn schemes(&self) -> &[&str] {
        &["outside"]
    }

    async fn open(&self, url: ProviderUrl, policies: Policies) -> Result<Arc<dyn Backend>> {
        url.finish()?;
        jms_provider_mem::MemProvider::new().open("mem://".parse()?, policies).await
    }
}

#[tokio::test]
async fn a_registry_admits_an_outside_provider_for_itself_alone() {
    let connection =
        Registry::new().with(Outsider).connect("outside://?client-id=a").await.unwrap();
    assert_eq!(connection.client_id(), Some("a"));
    assert!(jms_api::connect("outside://").await.is_err());
}
