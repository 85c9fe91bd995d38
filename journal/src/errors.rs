//! The journal's errors. Each names the path, the cause and the remedy.

use std::io;

use jms_core::{Error, ErrorKind};

use super::format::VERSION;
use super::report::Damage;
use crate::disk::Disk;

pub(crate) fn is_full(error: &io::Error) -> bool {
    use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge)
}

/// A failure to `action` a file of the store.
pub fn on_file(disk: &dyn Disk, action: &str, name: &str, error: io::Error) -> Error {
    describe(format!("cannot {action} {}", disk.display_file(name)), error)
}

/// A failure to `action` the store's directory.
pub fn on_directory(disk: &dyn Disk, action: &str, error: io::Error) -> Error {
    let path = disk.display_name();
    match error.kind() {
        io::ErrorKind::WouldBlock => Error::new(
            ErrorKind::StoreLocked,
            format!(
                "the store {path} is locked, because it is already open in this or another \
                 process; close it there, or use another directory"
            ),
        ),
        io::ErrorKind::NotADirectory | io::ErrorKind::AlreadyExists => Error::new(
            ErrorKind::Storage,
            format!(
                "{path} is not a directory: it, or a part of its path, is a file; give the store \
                 a directory of its own"
            ),
        )
        .with_source(error),
        _ => describe(format!("cannot {action} the store's directory {path}"), error),
    }
}

fn describe(failure: String, error: io::Error) -> Error {
    let remedy = match error.kind() {
        _ if is_full(&error) => "free some space on the disk",
        io::ErrorKind::PermissionDenied => {
            "let this user read and write the directory and its files, or use another directory"
        }
        io::ErrorKind::ReadOnlyFilesystem => {
            "mount the file system for writing, or use another directory"
        }
        io::ErrorKind::NotFound => "check the path",
        _ => "check the disk and the process's limits, then try again",
    };
    let kind = if is_full(&error) { ErrorKind::ResourceAllocation } else { ErrorKind::Storage };
    Error::new(kind, format!("{failure}: {error}; {remedy}")).with_source(error)
}

/// A failure after which nobody knows what `path` holds. It is never worth a retry.
pub(crate) fn poisoned(action: &str, path: &str, error: io::Error) -> Error {
    let description = format!(
        "cannot {action} {path}: {error}; the store takes no more changes, so check the disk and \
         open the store again to recover what was confirmed"
    );
    Error::new(ErrorKind::Storage, description).with_source(error)
}

/// The directory cannot be found at its path.
pub(crate) fn displaced(disk: &dyn Disk, error: io::Error) -> Error {
    if !matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) {
        return on_directory(disk, "reach", error);
    }
    let description = format!(
        "the store {} was moved or deleted while it was open; put it back, or open it where it is",
        disk.display_name()
    );
    Error::new(ErrorKind::Storage, description)
}

pub(crate) fn full(disk: &dyn Disk) -> Error {
    Error::new(
        ErrorKind::ResourceAllocation,
        format!(
            "the disk that holds the store {} is full, and the store's reserve is not enough; \
             free some space on the disk",
            disk.display_name()
        ),
    )
}

pub(crate) fn damaged(disk: &dyn Disk, damage: &Damage) -> Error {
    Error::new(
        ErrorKind::StoreDamaged,
        format!(
            "the store is damaged in {} at offset {}: {}; restore it from a backup, or run `jms \
             repair` to salvage what is intact",
            disk.display_file(&damage.file),
            damage.offset,
            damage.problem
        ),
    )
}

pub(crate) fn not_ours(disk: &dyn Disk, example: &str) -> Error {
    Error::new(
        ErrorKind::Storage,
        format!(
            "{} is not a message store and is not empty (it holds {example:?}); use a new or \
             empty directory",
            disk.display_name()
        ),
    )
}

pub(crate) fn no_store(disk: &dyn Disk) -> Error {
    let description = format!("there is no store in {}; check the path", disk.display_name());
    Error::new(ErrorKind::Storage, description)
}

pub(crate) fn newer(disk: &dyn Disk, version: u32) -> Error {
    Error::new(
        ErrorKind::Storage,
        format!(
            "the store {} has format version {version}, and this release reads none later than \
             {VERSION}; open it with a newer release",
            disk.display_name()
        ),
    )
}
