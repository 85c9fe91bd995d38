//! The directory that a store lives in, behind a trait so that tests can make it fail.

mod fs;
#[cfg(feature = "simulation")]
mod sim;

use std::fmt::Debug;
use std::io;
use std::time::Duration;

pub use fs::FsDisk;
#[cfg(feature = "simulation")]
pub use sim::{SimDisk, SyncFailure};

/// The one file that [`Disk::lock`] may add to the directory.
pub(crate) const LOCK_FILE: &str = "lock";

/// What a file is opened for, or a directory locked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Reading only. Readers share a directory with each other.
    Read,
    /// Reading and writing. A writer has the directory to itself.
    Write,
}

/// Holds a directory's lock until it is dropped.
pub type DirectoryLock = Box<dyn Debug + Send>;

/// What the file system says about a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileStatus {
    /// Tells it from any other file, for as long as it is open.
    pub id: (u64, u64),
    /// Its length in bytes.
    pub len: u64,
    /// When it last changed, as the time since 1970.
    pub changed: Duration,
}

/// One flat directory.
///
/// Creating, removing and renaming are durable only after [`sync_dir`](Disk::sync_dir). Until
/// then a power loss may undo any of them, in any order.
pub trait Disk: Send + Sync {
    /// What errors call the directory.
    fn display_name(&self) -> String;

    /// What errors call a file in the directory.
    fn display_file(&self, name: &str) -> String {
        format!("{}/{name}", self.display_name())
    }

    /// Makes sure that the directory exists, durably.
    fn create_dir(&self) -> io::Result<()>;

    /// The names in the directory, in any order. Fails with `NotFound` if there is no directory.
    fn list(&self) -> io::Result<Vec<String>>;

    /// Opens an empty file for writing, in place of any that has this name.
    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>>;

    /// Opens a file that exists.
    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn DiskFile>>;

    /// Deletes a file.
    fn remove(&self, name: &str) -> io::Result<()>;

    /// Renames a file atomically, in place of any that has the new name.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;

    /// Makes the directory's names durable.
    fn sync_dir(&self) -> io::Result<()>;

    /// Locks the directory, or fails with `WouldBlock`. Locking to read changes nothing on disk.
    fn lock(&self, access: Access) -> io::Result<DirectoryLock>;

    /// The status of the file that has this name. Only a store's owner asks.
    fn status_of(&self, name: &str) -> io::Result<FileStatus> {
        self.open(name, Access::Read)?.status()
    }

    /// A value that is different after any later change to the directory's names, or `None` if
    /// there is none at present. Fails with `NotFound` once the directory has been moved or deleted.
    fn names_version(&self) -> io::Result<Option<Duration>> {
        Ok(None)
    }
}

/// An open file. Its contents and length are durable only after [`sync`](DiskFile::sync).
#[allow(clippy::len_without_is_empty, reason = "nobody asks whether a file is empty")]
pub trait DiskFile: Send {
    /// Fills `buffer` from `offset`, or fails with `UnexpectedEof`.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()>;

    /// Writes all of `bytes` at `offset`. After a failure, any part may have been written.
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;

    /// The length in bytes.
    fn len(&self) -> io::Result<u64>;

    /// Its status. Only a store's owner asks.
    fn status(&self) -> io::Result<FileStatus> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Cuts the file short, or extends it with zeros.
    fn set_len(&self, len: u64) -> io::Result<()>;

    /// Makes the contents and length durable. After a failure, a later success says nothing about
    /// what had been written before.
    fn sync(&self) -> io::Result<()>;
}
