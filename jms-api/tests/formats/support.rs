//! Copying and keeping fixtures, and looking into stores.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jms_api::file_url;
use jms_api::prelude::*;
use jms_engine::disk::FsDisk;
use jms_engine::journal::{self, Options};
use serde::de::DeserializeOwned;
use tempfile::TempDir;

/// The year 3000, in milliseconds. What is stamped with it never grows old.
pub(crate) const FAR_FUTURE: u64 = 32_503_680_000_000;
pub(crate) const SECTOR_BYTES: usize = 512;

pub(crate) fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats/fixtures").join(name)
}

/// Leaves out the files that hold no data, and that a store makes again.
pub(crate) fn copy_tree(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let (name, path) = (entry.file_name(), entry.path());
        if path.is_dir() {
            copy_tree(&path, &to.join(name));
        } else if path.is_file() && !["reserve", "lock", "synced"].iter().any(|own| name == *own) {
            fs::copy(path, to.join(name)).unwrap();
        }
    }
}

pub(crate) fn copy_of(name: &str) -> TempDir {
    let copy = TempDir::new().unwrap();
    copy_tree(&fixture(name), copy.path());
    copy
}

fn place_to_keep(name: &str) -> Option<PathBuf> {
    let place = Path::new(&std::env::var_os("JMS_WRITE_FIXTURES")?).join(name);
    assert!(!place.exists(), "{} exists; a fixture is never written again", place.display());
    fs::create_dir_all(place.parent().unwrap()).unwrap();
    Some(place)
}

/// Keeps what a generator has written, if `JMS_WRITE_FIXTURES` asks for that.
pub(crate) fn offer(name: &str, written: &Path) {
    place_to_keep(name).inspect(|place| copy_tree(written, place));
}

/// A store keeps the sector size that it was made with, so these make a small fixture.
pub(crate) fn small_sectors(segment_bytes: u64) -> Options {
    Options {
        segment_bytes,
        first_allocation: 512,
        largest_allocation: 512,
        sector_bytes: SECTOR_BYTES as _,
        reserve_slack: 4096,
    }
}

/// Every byte of the id is `id`.
pub(crate) fn create_store(directory: &Path, id: u8) {
    let disk = Box::new(FsDisk::new(directory));
    let opened = journal::Journal::open(disk, small_sectors(1 << 20), [id; 16], &mut |_, _| Ok(()));
    opened.unwrap().close().unwrap();
}

/// Edits the bytes of a store's last segment, and drops the zeros that are allocated ahead.
pub(crate) fn edit_journal(directory: &Path, edit: impl FnOnce(&mut Vec<u8>)) {
    let files = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let path = files.filter(|path| path.extension() == Some("journal".as_ref())).max().unwrap();
    let mut bytes = fs::read(&path).unwrap();
    edit(&mut bytes);
    let used = bytes.iter().rposition(|byte| *byte != 0).unwrap() + 1;
    // A batch can end in zeros, and a free sector must follow it.
    bytes.resize(used.next_multiple_of(SECTOR_BYTES) + 2 * SECTOR_BYTES, 0);
    fs::write(path, bytes).unwrap();
    forget_what_was_synced(directory);
}

/// Lets a journal that has been shortened pass for one that a crash left.
pub(crate) fn forget_what_was_synced(directory: &Path) {
    fs::remove_file(directory.join("synced")).unwrap();
}

/// The payload of each record in a store, in the order written.
pub(crate) fn payloads(directory: &Path) -> Vec<Vec<u8>> {
    let mut all = Vec::new();
    let checked = journal::check(&FsDisk::new(directory), &mut |_, payload| {
        all.push(payload.to_vec());
        Ok(())
    });
    checked.map(|_| all).unwrap()
}

/// Shows `edit` each keyed record of a closed store, and gives them as it has left them.
pub(crate) async fn edit_records(
    directory: &Path,
    mut edit: impl FnMut(&str, &mut String),
) -> jms_api::Result<Vec<(String, String)>> {
    let factory = jms_api::factory(&file_url(directory)).await?;
    let connection = factory.create_connection().await?;
    let mut session = connection.create_session(AckMode::Transacted).await?;
    let mut records = Vec::new();
    for (key, stored) in session.records("").await? {
        let mut value = String::from_utf8(stored.to_vec()).unwrap();
        edit(&key, &mut value);
        if value != stored {
            session.put_record(&key, value.clone().into())?;
        }
        records.push((key, value));
    }
    session.commit().await?;
    connection.close().await?;
    factory.close().await.map(|()| records)
}

pub(crate) async fn drain(session: &dyn Session, source: Source) -> Vec<Delivery> {
    let (mut consumer, mut all) = (session.create_consumer(source).await.unwrap(), Vec::new());
    while let Some(delivery) = consumer.try_receive().await.unwrap().into_delivery() {
        all.push(delivery);
    }
    consumer.close().await.unwrap();
    all
}

pub(crate) async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(120), work).await.expect("it did not happen")
}

pub(crate) async fn until(mut is_so: impl AsyncFnMut() -> bool) {
    soon(async {
        while !is_so().await {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    })
    .await;
}

/// The variants that serde lists when it meets one that it does not know.
pub(crate) fn variants_in(complaint: &str) -> BTreeSet<String> {
    let (_, expected) = complaint.split_once(", expected ").expect(complaint);
    expected.split('`').skip(1).step_by(2).map(str::to_owned).collect()
}

pub(crate) fn variants<T: DeserializeOwned>() -> BTreeSet<String> {
    variants_in(&serde_json::from_str::<T>(r#""?""#).err().unwrap().to_string())
}
