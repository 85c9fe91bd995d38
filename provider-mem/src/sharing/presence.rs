//! Files by which clients show that they are alive while no socket can, between two owners.
//!
//! A client has one for itself and one for each connection, and keeps each locked. The system frees
//! the locks of a process that dies, and keeps those of one that is only slow or stopped.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

// The journal ignores dot files.
const PREFIX: &str = ".attached-";

/// Removes its file when it is dropped.
pub(super) struct Presence {
    path: PathBuf,
    _locked: File,
}

fn path_of(directory: &Path, key: u128) -> PathBuf {
    directory.join(format!("{PREFIX}{key:032x}"))
}

impl Presence {
    pub(super) fn show(directory: &Path, key: u128) -> io::Result<Self> {
        let path = path_of(directory, key);
        loop {
            let file = OpenOptions::new().append(true).create(true).mode(0o600).open(&path)?;
            file.lock()?;
            // Until it was locked, an owner could take it for a dead process's and remove it.
            if file.metadata()?.nlink() > 0 {
                return Ok(Self { path, _locked: file });
            }
        }
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        // One that stays is only stale.
        let _ = fs::remove_file(&self.path);
    }
}

/// Gives the file, which nobody else can then lock, if its client has died.
fn abandoned(path: &Path) -> io::Result<Option<File>> {
    let file = File::open(path)?;
    match file.try_lock_shared() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// In doubt, as for want of descriptors, a client counts as alive.
pub(super) fn is_shown(directory: &Path, key: u128) -> bool {
    match abandoned(&path_of(directory, key)) {
        Ok(file) => file.is_none(),
        Err(error) => error.kind() != io::ErrorKind::NotFound,
    }
}

/// The keys of those who are alive. It removes the files of the others, so only an owner calls it.
pub(super) fn take_roll(directory: &Path) -> Vec<u128> {
    let key_of = |entry: fs::DirEntry| {
        u128::from_str_radix(entry.file_name().to_str()?.strip_prefix(PREFIX)?, 16).ok()
    };
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut keys: Vec<_> = entries.filter_map(key_of).collect();
    keys.retain(|key| {
        let path = path_of(directory, *key);
        if let Ok(Some(_held)) = abandoned(&path) {
            let _ = fs::remove_file(&path);
        }
        is_shown(directory, *key)
    });
    keys
}
