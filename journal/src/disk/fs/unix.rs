//! A directory that is reached through a descriptor, whatever becomes of its path.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Duration;

use rustix::fs::{self, AtFlags, Dir, Mode, OFlags, Stat};

use super::Opening;
use crate::disk::FileStatus;

const DIRECTORY: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

#[derive(Debug)]
pub(super) struct Directory(File);

impl Directory {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(fs::open(path, DIRECTORY, Mode::empty())?.into()))
    }

    /// The directory itself as a file, with a lock of its own.
    pub(super) fn reopen(&self) -> io::Result<File> {
        Ok(fs::openat(&self.0, ".", DIRECTORY, Mode::empty())?.into())
    }

    pub(super) fn list(&self) -> io::Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in Dir::new(self.reopen()?)? {
            names.push(entry?.file_name().to_string_lossy().into_owned());
        }
        names.retain(|name| name != "." && name != "..");
        Ok(names)
    }

    pub(super) fn open_file(&self, name: &str, opening: Opening) -> io::Result<File> {
        let flags = match opening {
            Opening::Read => OFlags::RDONLY,
            Opening::Write => OFlags::RDWR,
            Opening::Empty => OFlags::RDWR | OFlags::CREATE | OFlags::TRUNC,
            Opening::Lock => OFlags::RDWR | OFlags::CREATE,
        };
        Ok(fs::openat(&self.0, name, flags | OFlags::CLOEXEC, Mode::RUSR | Mode::WUSR)?.into())
    }

    pub(super) fn remove(&self, name: &str) -> io::Result<()> {
        Ok(fs::unlinkat(&self.0, name, AtFlags::empty())?)
    }

    pub(super) fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        Ok(fs::renameat(&self.0, from, &self.0, to)?)
    }

    pub(super) fn sync(&self) -> io::Result<()> {
        self.0.sync_all()
    }

    pub(super) fn status_of(&self, name: &str) -> io::Result<FileStatus> {
        Ok(status(&fs::statat(&self.0, name, AtFlags::empty())?))
    }

    /// Fails with `NotFound` unless `path` leads to this directory.
    pub(super) fn status_at(&self, path: &Path) -> io::Result<FileStatus> {
        let there = status(&fs::stat(path)?);
        if there.id == file_status(&self.0)?.id {
            Ok(there)
        } else {
            Err(io::ErrorKind::NotFound.into())
        }
    }
}

pub(super) fn file_status(file: &File) -> io::Result<FileStatus> {
    Ok(status(&fs::fstat(file.as_fd())?))
}

#[allow(clippy::unnecessary_cast, reason = "the fields' types differ between systems")]
fn status(stat: &Stat) -> FileStatus {
    let nanoseconds = Duration::from_nanos(stat.st_ctime_nsec as u64);
    FileStatus {
        id: (stat.st_dev as u64, stat.st_ino as u64),
        len: stat.st_size as u64,
        changed: Duration::from_secs(stat.st_ctime as u64).saturating_add(nanoseconds),
    }
}
