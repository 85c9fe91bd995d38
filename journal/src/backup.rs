//! Copying a store, whether or not it is open.

use std::collections::BTreeMap;
use std::io;

use jms_core::{Error, ErrorKind, Progress, Result};

use super::create::{finish, sync_dir};
use super::directory::{
    Contents, Listing, STORE_FILE, SYNCED_FILE, archive_name, segment_name, unfinished,
};
use super::format::{Identity, SyncedTo};
use super::scan::{Mode, Scan};
use super::snapshot::with_snapshot;
use super::{ChunkLocation, Options, errors, synced};
use crate::disk::{Access, Disk, DiskFile};

const COPY_BYTES: u64 = 1 << 20;

/// Copies a store into a new or empty directory, verifies the copy, and gives its size. The copy
/// gets its `store` file last, so one that is cut short does not open.
///
/// # Errors
///
/// `StoreDamaged` if the copy does not verify. After any error its files are removed.
pub fn back_up(store: &dyn Disk, target: &dyn Disk, progress: &Progress) -> Result<u64> {
    back_up_with(store, target, progress, &mut |_| Ok(Vec::new()))
}

/// As [`back_up`]. `named` is given the log that is being copied if the store has an archive, and
/// gives the chunks that the copy must have.
pub fn back_up_with(
    store: &dyn Disk,
    target: &dyn Disk,
    progress: &Progress,
    named: &mut dyn FnMut(&dyn Disk) -> Result<Vec<ChunkLocation>>,
) -> Result<u64> {
    let identity = match Listing::read(store)?.contents(store)? {
        Contents::Store(identity) => identity,
        Contents::Unidentified(damage) => return Err(errors::damaged(store, &damage)),
        Contents::Nothing | Contents::AlmostCreated(_) => return Err(errors::no_store(store)),
    };
    check_empty(target)?;
    target.create_dir().map_err(|error| errors::on_directory(target, "create", error))?;
    let _lock = target
        .lock(Access::Write)
        .map_err(|error| errors::on_directory(target, "write to", error))?;
    check_empty(target)?;
    let mut archives = BTreeMap::new();
    // Most of the archive goes first, so that little is left to copy once the instant is fixed.
    let copied = copy_archive(store, target, &mut archives, progress).and_then(|()| {
        with_snapshot(store, |snapshot| {
            copy_archive(store, target, &mut archives, progress)?;
            let segments = Listing::read(snapshot)?.segments;
            let copied = copy_segments(snapshot, target, &segments, progress).and_then(|bytes| {
                let bytes = bytes + verify(snapshot, target, identity, &segments)?;
                if !archives.is_empty() {
                    for chunk in named(snapshot)? {
                        chunk.read(target)?.map_err(|damage| errors::damaged(store, &damage))?;
                    }
                }
                let bytes = bytes
                    + copy(snapshot, STORE_FILE, target, &unfinished(STORE_FILE), |_| Ok(()))?;
                sync_dir(target)?;
                finish(target, STORE_FILE)?;
                sync_dir(target).map(|()| bytes + archives.values().sum::<u64>())
            });
            if copied.is_err() {
                [STORE_FILE.to_owned(), unfinished(STORE_FILE), SYNCED_FILE.to_owned()]
                    .into_iter()
                    .chain(segments.into_iter().map(segment_name))
                    .for_each(|name| drop(target.remove(&name)));
            }
            copied
        })
    });
    if copied.is_err() {
        archives.into_keys().for_each(|number| drop(target.remove(&archive_name(number))));
    }
    copied
}

/// Copies the archive's files that are new or have grown since they were `copied`. One that the
/// owner has deleted is no longer needed.
fn copy_archive(
    store: &dyn Disk,
    target: &dyn Disk,
    copied: &mut BTreeMap<u32, u64>,
    progress: &Progress,
) -> Result<()> {
    for number in Listing::read(store)?.archives() {
        let name = archive_name(number);
        let unread = |error| errors::on_file(store, "read", &name, error);
        let original = match store.open(&name, Access::Read) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            opened => opened.map_err(unread)?,
        };
        let len = original.len().map_err(unread)?;
        if copied.insert(number, len) != Some(len) {
            copy_open(store, &name, &*original, target, &name, |_| check_not_stopped(progress))?;
        }
    }
    Ok(())
}

fn check_not_stopped(progress: &Progress) -> Result<()> {
    if progress.is_stopped() {
        return Err(Error::new(ErrorKind::IllegalState, "the backup was stopped, and is removed"));
    }
    Ok(())
}

/// Holds the copied segments to the store's `synced` file. Then gives the copy one that vouches for
/// all of them, and returns its size.
fn verify(
    store: &dyn Disk,
    target: &dyn Disk,
    identity: Identity,
    segments: &[u32],
) -> Result<u64> {
    if synced::read_bytes(store, identity)?.is_some() {
        copy(store, SYNCED_FILE, target, SYNCED_FILE, |_| Ok(()))?;
    }
    let mut scan = Scan::new(target, identity, Mode::Check, None);
    let live = scan.log(segments)?;
    if let Some(damage) = scan.report.damage.first() {
        return Err(errors::damaged(store, damage));
    }
    let (first, last) = live.first().zip(live.last()).ok_or_else(|| errors::no_store(store))?;
    let synced_to = SyncedTo { segment: last.number, offset: last.end as u32, floor: first.number };
    synced::create(target, identity, synced_to)
        .and_then(|file| file.len())
        .map_err(|error| errors::on_file(target, "write", SYNCED_FILE, error))
}

fn check_empty(target: &dyn Disk) -> Result<()> {
    if Listing::read(target)?.is_empty() {
        return Ok(());
    }
    let description =
        format!("{} is not empty; back up into a new or empty directory", target.display_name());
    Err(Error::new(ErrorKind::InvalidArgument, description))
}

fn copy_segments(
    store: &dyn Disk,
    target: &dyn Disk,
    segments: &[u32],
    progress: &Progress,
) -> Result<u64> {
    let mut bytes = 0;
    for (index, name) in segments.iter().copied().map(segment_name).enumerate() {
        let left = (segments.len() - index) as u64 * Options::default().segment_bytes;
        bytes += copy(store, &name, target, &name, |copied| {
            progress.report(bytes + copied, bytes + left);
            check_not_stopped(progress)
        })?;
    }
    progress.report(bytes, bytes);
    Ok(bytes)
}

fn copy(
    store: &dyn Disk,
    name: &str,
    target: &dyn Disk,
    copy_name: &str,
    go_on: impl Fn(u64) -> Result<()>,
) -> Result<u64> {
    let original = store.open(name, Access::Read);
    let original = original.map_err(|error| errors::on_file(store, "read", name, error))?;
    copy_open(store, name, &*original, target, copy_name, go_on)
}

fn copy_open(
    store: &dyn Disk,
    name: &str,
    original: &dyn DiskFile,
    target: &dyn Disk,
    copy_name: &str,
    go_on: impl Fn(u64) -> Result<()>,
) -> Result<u64> {
    let unread = |error: io::Error| errors::on_file(store, "read", name, error);
    let unwritten = |error: io::Error| errors::on_file(target, "write", copy_name, error);
    let (len, copy) =
        (original.len().map_err(unread)?, target.create(copy_name).map_err(unwritten)?);
    let mut buffer = vec![0; len.min(COPY_BYTES) as usize];
    for offset in (0..len).step_by(COPY_BYTES as usize) {
        go_on(offset)?;
        let chunk = &mut buffer[..(len - offset).min(COPY_BYTES) as usize];
        original.read_at(offset, chunk).map_err(unread)?;
        copy.write_at(offset, chunk).map_err(unwritten)?;
    }
    copy.sync().map_err(unwritten)?;
    Ok(len)
}
