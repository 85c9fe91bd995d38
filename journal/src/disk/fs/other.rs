//! A directory that is reached by its path. Windows neither moves nor deletes one while its lock
//! file is open.

use std::fs::{self, File, Metadata, OpenOptions};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::Opening;
use crate::disk::FileStatus;

#[derive(Debug)]
pub(super) struct Directory(PathBuf);

impl Directory {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        fs::read_dir(path).map(|_| Self(path.to_owned()))
    }

    /// The standard library cannot open a directory here.
    pub(super) fn reopen(&self) -> io::Result<File> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(super) fn list(&self) -> io::Result<Vec<String>> {
        fs::read_dir(&self.0)?
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
            .collect()
    }

    pub(super) fn open_file(&self, name: &str, opening: Opening) -> io::Result<File> {
        let mut options = OpenOptions::new();
        options.read(true).write(opening != Opening::Read).truncate(opening == Opening::Empty);
        options.create(matches!(opening, Opening::Empty | Opening::Lock));
        #[cfg(windows)]
        if opening == Opening::Lock {
            const SHARE_ALL_BUT_DELETION: u32 = 0x1 | 0x2;
            std::os::windows::fs::OpenOptionsExt::share_mode(&mut options, SHARE_ALL_BUT_DELETION);
        }
        options.open(self.0.join(name))
    }

    pub(super) fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.0.join(name))
    }

    pub(super) fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.0.join(from), self.0.join(to))
    }

    pub(super) fn sync(&self) -> io::Result<()> {
        Ok(())
    }

    pub(super) fn status_of(&self, name: &str) -> io::Result<FileStatus> {
        self.status_at(&self.0.join(name))
    }

    pub(super) fn status_at(&self, path: &Path) -> io::Result<FileStatus> {
        fs::metadata(path).map(status)
    }
}

pub(super) fn file_status(file: &File) -> io::Result<FileStatus> {
    file.metadata().map(status)
}

/// The standard library gives no file's number here, so the time of its creation stands in.
fn status(metadata: Metadata) -> FileStatus {
    let since_1970 = |time: io::Result<SystemTime>| -> Duration {
        time.ok()
            .and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok())
            .unwrap_or_default()
    };
    let created = since_1970(metadata.created());
    FileStatus {
        id: (created.as_secs(), created.subsec_nanos().into()),
        len: metadata.len(),
        changed: since_1970(metadata.modified()),
    }
}
