//! A store that format version 1 wrote opens whole, in every later release.
//!
//! `format_v1/store` is never written again: a failure here means that real stores would not open.
//! `JMS_WRITE_STORE=DIRECTORY` makes these tests keep what the generator writes today, as a start
//! for the fixture of a later version.

#![allow(clippy::unwrap_used, clippy::expect_used, reason = "test helpers")]

#[path = "format_v1/generator.rs"]
mod generator;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jms_api::prelude::*;
use jms_api::{BrowseOptions, ConnectionOptions, ErrorKind, Subscription, file_url};
use jms_engine::disk::FsDisk;
use jms_engine::{journal, maintenance};

fn fixture() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/format_v1/store")
}

fn copy_files(from: &Path, to: &Path) {
    for file in fs::read_dir(from).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), to.join(file.file_name())).unwrap();
    }
}

async fn drain(session: &dyn Session, source: Source) -> Vec<Delivery> {
    let (mut consumer, mut all) = (session.create_consumer(source).await.unwrap(), Vec::new());
    while let Some(delivery) = consumer.try_receive().await.unwrap().into_delivery() {
        all.push(delivery);
    }
    consumer.close().await.unwrap();
    all
}

/// Each text, with its delivery count.
async fn texts(session: &dyn Session, source: Source) -> Vec<String> {
    let counted = |one: &Delivery| format!("{} {}", one.text().unwrap(), one.delivery_count());
    drain(session, source).await.iter().map(counted).collect()
}

async fn assert_opens_whole(directory: &Path) -> jms_api::Result<()> {
    let checked = maintenance::check(&FsDisk::new(directory))?;
    assert!(checked.is_healthy() && checked.journal.sealed, "{checked}");
    assert!(checked.to_string().contains("total: 14 messages"), "{checked}");

    let factory = jms_api::factory(&file_url(directory)).await?;
    let anonymous = factory.create_connection().await?;
    let reader =
        factory.create_connection_with(ConnectionOptions::new().client_id("reader")).await?;
    anonymous.start().await?;
    reader.start().await?;
    let session = anonymous.create_session(AckMode::Auto).await?;

    let bodies = drain(&*session, Source::queue("bodies")?).await;
    let envelopes: Vec<_> = bodies.iter().map(|one| one.envelope().clone()).collect();
    assert_eq!(envelopes, generator::bodies());
    assert!(bodies.iter().all(|one| !one.is_redelivered()));
    assert_eq!(texts(&*session, Source::queue("counts")?).await, ["failed 2", "fresh 1"]);
    assert_eq!(texts(&*session, Source::queue("crashed")?).await, ["in doubt 2"]);
    assert!(drain(&*session, Source::queue("churn")?).await.is_empty());

    let later = Destination::queue("later")?;
    assert!(drain(&*session, (&later).into()).await.is_empty());
    let mut browser =
        session.create_browser_with(&later, BrowseOptions::new().operator_view()).await?;
    assert_eq!(browser.next().await?.unwrap().envelope(), &generator::delayed());

    assert_eq!(session.records("").await?, [("a".to_owned(), "3".into())]);

    let producer = session.create_producer(&Destination::topic("unheard")?).await?;
    let key = |key| SendOptions::new().dedup_key(key, Duration::from_secs(60));
    let number = |number| SendOptions::new().dedup_sequence("feed", number);
    for (options, is_repeat) in [
        (key("order-17"), true),
        (key("order-18"), false),
        (number(1), true),
        (number(3), true),
        (number(2), false),
    ] {
        let receipt = producer.send_with(Message::empty(), options.clone()).await?;
        assert_eq!(receipt.is_duplicate(), is_repeat, "{options:?}");
    }

    // A subscription that is opened with any other topic, selector or flag loses its backlog.
    let audit = Source::shared_durable("news.eu", "audit")?;
    assert_eq!(texts(&*session, audit).await, ["before 1", "to both 1"]);
    let own = Subscription::Durable { name: "own".into(), no_local: true };
    let own = Source::subscription(&Destination::topic("news.>")?, own).selector("JMSPriority = 4");
    assert_eq!(texts(&*reader.create_session(AckMode::Auto).await?, own).await, ["to both 1"]);
    assert_eq!(
        session.unsubscribe("gone").await.unwrap_err().kind(),
        ErrorKind::InvalidDestination
    );

    reader.close().await?;
    anonymous.close().await?;
    factory.close().await
}

#[tokio::test]
async fn the_fixture_opens_whole() -> jms_api::Result<()> {
    let copy = tempfile::tempdir().unwrap();
    copy_files(&fixture(), copy.path());
    assert_opens_whole(copy.path()).await
}

#[test]
fn the_fixture_has_every_kind_of_record() {
    let mut kinds = BTreeSet::new();
    let report = journal::check(&FsDisk::new(fixture()), &mut |_, payload| {
        kinds.insert(payload[0]);
        Ok(())
    });
    assert!(report.unwrap().segments > 1);
    assert_eq!(kinds, (0..10).collect());
}

#[tokio::test]
async fn a_store_that_is_written_today_holds_the_same() -> jms_api::Result<()> {
    let directory = tempfile::tempdir().unwrap();
    generator::write_store(directory.path());
    if let Some(kept) = std::env::var_os("JMS_WRITE_STORE") {
        fs::create_dir(&kept).expect("a directory that does not exist yet");
        copy_files(directory.path(), kept.as_ref());
    }
    assert_opens_whole(directory.path()).await
}
