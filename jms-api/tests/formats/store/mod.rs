//! An embedded store.

#[path = "../../../../engine/tests/repair_support/store.rs"]
mod by_hand;
pub(crate) mod generator;
mod version_2;

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use jms_api::prelude::*;
use jms_api::{
    BrowseOptions, ConnectionOptions, ErrorKind, Progress, Selection, Subscription, file_url,
};
use jms_engine::disk::FsDisk;
use jms_engine::maintenance;

use crate::support::{copy_of, drain, fixture, offer, payloads};
use crate::{messages, peers};

/// In version 1 of the format.
const KINDS_OF_RECORD: u8 = 14;

/// Each text, with its delivery count.
async fn texts(session: &dyn Session, source: Source) -> Vec<String> {
    let counted = |one: &Delivery| format!("{} {}", one.text().unwrap(), one.delivery_count());
    drain(session, source).await.iter().map(counted).collect()
}

async fn assert_opens_whole(directory: &Path) -> jms_api::Result<()> {
    let checked = maintenance::check(&FsDisk::new(directory))?;
    assert!(checked.is_healthy(), "{checked}");
    assert!(checked.to_string().contains("total: 17 messages"), "{checked}");

    let factory = jms_api::factory(&file_url(directory)).await?;
    let anonymous = factory.create_connection().await?;
    let reader =
        factory.create_connection_with(ConnectionOptions::new().client_id("reader")).await?;
    anonymous.start().await?;
    reader.start().await?;
    let session = anonymous.create_session(AckMode::Auto).await?;

    let bodies = drain(&*session, Source::queue("bodies")?).await;
    let envelopes: Vec<_> = bodies.iter().map(|one| one.envelope().clone()).collect();
    assert_eq!(envelopes, messages::bodies());
    assert!(bodies.iter().all(|one| !one.is_redelivered()));
    assert_eq!(texts(&*session, Source::queue("counts")?).await, ["failed 2", "fresh 1"]);
    assert_eq!(texts(&*session, Source::queue("crashed")?).await, ["in doubt 2"]);
    assert!(drain(&*session, Source::queue("churn")?).await.is_empty());

    let (admin, held) = (anonymous.admin(), Destination::queue("held")?);
    assert!(drain(&*session, (&held).into()).await.is_empty());
    admin.resume(&held).await?;
    assert_eq!(texts(&*session, held.into()).await, ["paused 1"]);

    // A dead letter's properties say where it goes back to.
    for origin in ["queue:picky", "topic:news.eu"] {
        let dead_letters = origin.parse::<Destination>()?.dead_letter_queue();
        assert_eq!(admin.redrive(&dead_letters, Selection::new()).await?.messages, 1, "{origin}");
    }
    assert_eq!(texts(&*session, Source::queue("picky")?).await, ["refused 1"]);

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

    // A subscription that is opened with any other topic, selector or flag starts empty.
    let audit = Source::shared_durable("news.eu", "audit")?;
    assert_eq!(texts(&*session, audit).await, ["before 1", "to both 1", "given up 1"]);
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
    assert_opens_whole(copy_of("store").path()).await?;
    assert_opens_whole(copy_of("version-2/store").path()).await
}

#[tokio::test]
async fn a_backup_of_it_is_a_store_that_holds_the_same() -> jms_api::Result<()> {
    let (original, backup) = (copy_of("store"), tempfile::tempdir().unwrap());
    let connection = jms_api::connect(&file_url(original.path())).await?;
    connection.admin().backup(backup.path(), Progress::default()).await?;
    connection.close().await?;
    assert_opens_whole(backup.path()).await
}

#[test]
fn with_the_peers_it_has_every_kind_of_record() {
    let checked = maintenance::check(&FsDisk::new(fixture("store"))).unwrap();
    assert!(checked.journal.segments > 1 && checked.journal.sealed, "{checked}");

    let kinds = |store: &Path| payloads(store).iter().map(|one| one[0]).collect::<BTreeSet<_>>();
    let (hosted, note, numbered) = (10, 11, 12);
    let (of_peers, embedded): (BTreeSet<_>, _) =
        (0..KINDS_OF_RECORD).partition(|kind| [hosted, note, numbered].contains(kind));
    assert_eq!(kinds(&fixture("store")), embedded);
    assert!(kinds(&fixture("peers").join(peers::HOLDER.name)).is_superset(&of_peers));
}

#[tokio::test]
async fn a_store_that_is_written_today_holds_the_same() -> jms_api::Result<()> {
    let directory = tempfile::tempdir().unwrap();
    generator::write_store(directory.path());
    offer("store", directory.path());
    assert_opens_whole(directory.path()).await
}
