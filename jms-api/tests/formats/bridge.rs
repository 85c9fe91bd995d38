//! The store of a bridge that was killed with a batch under way, and its ledger in that store.

use std::path::Path;
use std::time::Duration;

use jms_api::bridge::Bridge;
use jms_api::prelude::*;
use jms_api::{Progress, Result, file_url};
use tempfile::TempDir;

use crate::messages::bodies;
use crate::support::{
    FAR_FUTURE, copy_of, create_store, drain, edit_journal, edit_records, offer, soon, until,
};

/// A backup, taken while the target has no room, is what a kill would have left.
async fn write_source(directory: &Path) -> Result<()> {
    let original = TempDir::new().unwrap();
    create_store(original.path(), 6);
    let source = jms_api::factory(&file_url(original.path())).await?;
    let target = jms_api::factory("mem://?max-messages=1&send-timeout=1h").await?;
    let (here, there) = (source.create_connection().await?, target.create_connection().await?);
    let out = Destination::queue("out")?;
    let filler = there.create_session(AckMode::Auto).await?;
    filler.create_producer(&out).await?.send(Message::empty()).await?;

    let session = here.create_session(AckMode::Auto).await?;
    let producer = session.create_producer(&Destination::queue("bodies")?).await?;
    for one in bodies() {
        // Messages of one priority travel in one batch.
        let mut headers = one.headers().clone();
        headers.priority = Priority::HIGHEST;
        producer.send_with(one.message().clone(), SendOptions::new().forward(&headers)).await?;
    }
    let _running = Bridge::new(source, Source::queue("bodies")?, target, out).start()?;
    until(async || session.records("").await.unwrap().len() == bodies().len()).await;
    here.admin().backup(directory, Progress::default()).await?;

    let never_grow_old = |_: &str, value: &mut String| {
        *value = format!("{FAR_FUTURE} {}", value.split_once(' ').unwrap().1);
    };
    edit_records(directory, never_grow_old).await?;
    edit_journal(directory, |_| {});
    Ok(())
}

/// The target has had the odd numbers. Only a bridge that finds each message's number in the ledger
/// gives it just the even ones.
async fn assert_goes_on(directory: &Path) -> Result<()> {
    let ledger = edit_records(directory, |_, _| {}).await?;
    assert_eq!(ledger.len(), bodies().len());
    let stream = ledger[0].0.split('/').nth(2).unwrap();

    let target = jms_api::factory("mem://").await?;
    let (there, out) = (target.create_connection().await?, Destination::queue("out")?);
    there.start().await?;
    let session = there.create_session(AckMode::Auto).await?;
    let producer = session.create_producer(&out).await?;
    for number in [1, 3, 5, 7] {
        let options = SendOptions::new().dedup_sequence(stream, number);
        producer.send_with(Message::empty(), options).await?;
    }
    assert_eq!(drain(&*session, (&out).into()).await.len(), 4);

    let source = jms_api::factory(&file_url(directory)).await?;
    let bridge = Bridge::new(source.clone(), Source::queue("bodies")?, target, out.clone());
    soon(bridge.stop_when_idle(Duration::ZERO).start()?.finished()).await?;
    source.close().await?;

    let arrived = drain(&*session, (&out).into()).await;
    let arrived: Vec<_> = arrived.iter().map(|one| one.envelope().message()).collect();
    let all = bodies();
    assert_eq!(arrived, [1, 3, 5].map(|index| all[index].message()));
    assert_eq!(edit_records(directory, |_, _| {}).await?, []);
    Ok(())
}

#[tokio::test]
async fn the_fixture_repeats_nothing_and_loses_nothing() -> Result<()> {
    assert_goes_on(copy_of("bridge").path()).await
}

#[tokio::test]
async fn a_ledger_that_is_written_today_does_the_same() -> Result<()> {
    let directory = TempDir::new().unwrap();
    write_source(directory.path()).await?;
    offer("bridge", directory.path());
    assert_goes_on(directory.path()).await
}
