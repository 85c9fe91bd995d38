//! Connections with `read-only=true`.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use jms_api::prelude::*;
use jms_api::{ErrorKind, Selection, file_url};
use tempfile::TempDir;

use super::hand_over::assert_quiet;
use super::process::Process;
use super::{connect, drain, producer, queue, send};

fn contents(directory: &Path) -> BTreeMap<String, u32> {
    let entries = fs::read_dir(directory).unwrap().map(Result::unwrap);
    let sum =
        |bytes: Vec<u8>| bytes.iter().fold(0u32, |sum, byte| sum.rotate_left(1) ^ u32::from(*byte));
    let summed = |entry: fs::DirEntry| {
        (entry.file_name().into_string().unwrap(), fs::read(entry.path()).map_or(0, sum))
    };
    entries.filter(|entry| entry.file_name() != "reserve").map(summed).collect()
}

async fn browse(connection: &dyn Connection) -> Vec<String> {
    let session = connection.create_session(AckMode::Auto).await.unwrap();
    let (mut browser, mut texts) = (session.create_browser(&queue()).await.unwrap(), Vec::new());
    while let Some(message) = browser.next().await.unwrap() {
        texts.push(message.text().unwrap().to_owned());
    }
    texts
}

async fn closed_store_of(texts: &[&str]) -> TempDir {
    let directory = TempDir::new().unwrap();
    let writer = connect(&file_url(&directory)).await;
    for text in texts {
        send(&*writer, text).await;
    }
    writer.close().await.unwrap();
    directory
}

#[tokio::test]
async fn a_reader_changes_no_file_and_no_setting() {
    let directory = closed_store_of(&["a", "b"]).await;
    let before = contents(directory.path());
    let reader = connect(&format!("{}?read-only=true&max-messages=1", file_url(&directory))).await;
    assert_eq!(browse(&*reader).await, ["a", "b"]);
    let admin = reader.admin();
    assert_eq!(admin.settings().await.unwrap(), Default::default());
    assert_eq!(admin.purge(&queue(), Selection::new().dry_run()).await.unwrap().messages, 2);

    let (session, producer) = producer(&*reader).await;
    let refusals = [
        admin.purge(&queue(), Selection::new()).await.map(drop),
        admin.pause(&queue()).await,
        producer.send(Message::empty()).await.map(drop),
        session.create_consumer(queue().into()).await.map(drop),
    ];
    for refusal in refusals {
        assert_eq!(refusal.unwrap_err().kind(), ErrorKind::IllegalState);
    }
    reader.close().await.unwrap();
    assert_eq!(contents(directory.path()), before);
}

#[tokio::test]
async fn a_reader_makes_no_store() {
    let parent = TempDir::new().unwrap();
    let url = format!("{}?read-only=true", file_url(parent.path().join("typo")));
    assert_eq!(jms_api::connect(&url).await.unwrap_err().kind(), ErrorKind::Storage);
    assert!(contents(parent.path()).is_empty());
}

#[tokio::test]
async fn a_stopped_reader_keeps_neither_the_store_nor_a_client_id_from_a_service() {
    let directory = closed_store_of(&["a"]).await;
    let url = format!("{}?client-id=service", file_url(&directory));
    let early = Process::open(&format!("{url}&read-only=true"));
    early.stop();
    let service = connect(&url).await;
    let late = Process::open(&format!("{url}&read-only=true"));
    late.stop();
    service.close().await.unwrap();
    assert!(!directory.path().join(".handover").exists());
    assert_eq!(drain(&*connect(&url).await).await, ["a"]);
}

#[tokio::test]
async fn a_reader_sees_what_an_owner_has_in_memory_and_outlives_it() {
    let directory = TempDir::new().unwrap();
    let url = file_url(&directory);
    let owner = connect(&format!("{url}?sync=never")).await;
    send(&*owner, "stored").await;
    let in_memory = SendOptions::new().non_persistent();
    producer(&*owner).await.1.send_with(Message::text("in memory"), in_memory).await.unwrap();
    let reader = connect(&format!("{url}?read-only=true")).await;
    assert_eq!(browse(&*reader).await, ["stored", "in memory"]);
    let mut events = reader.events();
    owner.close().await.unwrap();
    assert_eq!(browse(&*reader).await, ["stored"]);
    assert_quiet(&mut events);
}

#[tokio::test]
async fn a_view_whose_files_have_gone_is_replaced_by_the_store_as_it_is() {
    let directory = closed_store_of(&["old"]).await;
    let reader = connect(&format!("{}?read-only=true", file_url(&directory))).await;
    let mut owner = Process::open(&file_url(&directory));
    assert_eq!(owner.ask("hold"), "old");
    assert_eq!(owner.ask("acknowledge"), "acknowledged");
    let writer = connect(&file_url(&directory)).await;
    let filler = "x".repeat(4 << 20);
    while directory.path().join("0000000001.journal").exists() {
        send(&*writer, &filler).await;
        drain(&*writer).await;
    }
    send(&*writer, "new").await;
    assert_eq!(browse(&*reader).await, ["new"]);
}
