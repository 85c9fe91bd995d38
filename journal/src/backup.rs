//! Copying a store, whether or not it is open.

use std::io;

use jms_core::{Error, ErrorKind, Progress, Result};

use super::create::{finish, sync_dir};
use super::directory::{Contents, Listing, STORE_FILE, SYNCED_FILE, segment_name, unfinished};
use super::format::{Identity, SyncedTo};
use super::scan::{Mode, Scan};
use super::snapshot::with_snapshot;
use super::{Options, errors, synced};
use crate::disk::{Access, Disk};

const COPY_BYTES: u64 = 1 << 20;

/// Copies a store into a new or empty directory, verifies the copy, and gives its size. The copy
/// gets its `store` file last, so one that is cut short does not open.
///
/// # Errors
///
/// `StoreDamaged` if the copy does not verify. After any error its files are removed.
pub fn back_up(store: &dyn Disk, target: &dyn Disk, progress: &Progress) -> Result<u64> {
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
    with_snapshot(store, |snapshot| {
        let segments = Listing::read(snapshot)?.segments;
        let copied = copy_segments(snapshot, target, &segments, progress).and_then(|bytes| {
            let bytes = bytes + verify(snapshot, target, identity, &segments)?;
            let bytes =
                bytes + copy(snapshot, STORE_FILE, target, &unfinished(STORE_FILE), |_| Ok(()))?;
            sync_dir(target)?;
            finish(target, STORE_FILE)?;
            sync_dir(target).map(|()| bytes)
        });
        if copied.is_err() {
            [STORE_FILE.to_owned(), unfinished(STORE_FILE), SYNCED_FILE.to_owned()]
                .into_iter()
                .chain(segments.into_iter().map(segment_name))
                .for_each(|name| drop(target.remove(&name)));
        }
        copied
    })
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
            if progress.is_stopped() {
                return Err(Error::new(
                    ErrorKind::IllegalState,
                    "the backup was stopped, and is removed",
                ));
            }
            Ok(())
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
    let unread = |error: io::Error| errors::on_file(store, "read", name, error);
    let unwritten = |error: io::Error| errors::on_file(target, "write", copy_name, error);
    let original = store.open(name, Access::Read).map_err(unread)?;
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
