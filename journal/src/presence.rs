//! Noticing that someone has deleted, moved or replaced the files of an open store.
//!
//! Writes and syncs succeed on a file that has lost its name, so they prove nothing about what the
//! next opening will find.

use std::io;
use std::time::Duration;

use jms_core::{Error, Result};

use super::directory::{STORE_FILE, SYNCED_FILE, segment_name};
use super::format::STORE_FILE_BYTES;
use super::report::Damage;
use super::{Journal, errors};
use crate::disk::{Access, Disk, DiskFile, FileStatus};

/// A patrol looks at this many segments on average, which keeps a large store quiet too.
const SEGMENTS_PER_PATROL: usize = 64;

const REPLACED: &str = "the file was replaced or overwritten while the store was open";

/// Four bytes of a segment that no other file, and no earlier copy of it, has in that place.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Witness {
    pub(crate) offset: u64,
    pub(crate) value: u32,
}

impl Witness {
    fn is_in(self, file: &dyn DiskFile) -> io::Result<bool> {
        has_bytes(file, self.offset, &self.value.to_le_bytes())
    }
}

/// What the last look at the files found.
#[derive(Default)]
pub(crate) struct Presence {
    names_version: Option<Duration>,
    store_file: Option<FileStatus>,
    patrols: usize,
}

impl Journal {
    /// Fails, and poisons the journal, if a file has been deleted or replaced or the directory is no
    /// longer at its path. Unless its names have changed, only the directory is looked at.
    pub fn ensure_present(&mut self) -> Result<()> {
        self.look(false)
    }

    /// As [`ensure_present`](Journal::ensure_present), and also finds files that were overwritten
    /// in place. It is for calling at intervals.
    pub fn patrol(&mut self) -> Result<()> {
        self.presence.patrols += 1;
        let is_turn = self.presence.patrols * SEGMENTS_PER_PATROL > self.closed.oldest_first.len();
        self.ensure_active_is_intact()?;
        self.look(is_turn)
    }

    /// Fails, and poisons the journal, if the last thing written to the active segment is gone.
    pub(crate) fn ensure_active_is_intact(&mut self) -> Result<()> {
        let found = self.active.witness.is_in(&*self.active.file);
        if matches!(found, Ok(true)) {
            return Ok(());
        }
        let judged = judge(&*self.disk, &segment_name(self.active.number), found);
        judged.map_err(|error| self.poison.insert(error).clone())
    }

    fn look(&mut self, at_every_file: bool) -> Result<()> {
        self.ensure_healthy()?;
        let looked = match self.disk.names_version() {
            Ok(Some(version)) if self.presence.names_version == Some(version) && !at_every_file => {
                return Ok(());
            }
            Ok(version) => self.look_at_every_file().map(|()| version),
            Err(error) => Err(errors::displaced(&*self.disk, error)),
        };
        let version = looked.map_err(|error| self.poison.insert(error).clone())?;
        (self.presence.names_version, self.presence.patrols) = (version, 0);
        Ok(())
    }

    fn look_at_every_file(&mut self) -> Result<()> {
        let (disk, active) = (&*self.disk, &self.active);
        let name = segment_name(active.number);
        judge(disk, &name, is_named(disk, &name, &*active.file, active.allocated))?;
        if let Some(file) = &self.synced_file.file {
            judge(disk, SYNCED_FILE, is_named(disk, SYNCED_FILE, &**file, 0))?;
        }
        let is_unchanged = is_unchanged(disk, STORE_FILE, &mut self.presence.store_file, |file| {
            Ok(file.len()? == STORE_FILE_BYTES as u64
                && has_bytes(file, 0, &self.identity.encode())?)
        });
        judge(disk, STORE_FILE, is_unchanged)?;
        self.closed.oldest_first.iter_mut().try_for_each(|segment| {
            let (name, witness) = (segment_name(segment.info.number), segment.witness);
            let is_right = |file: &dyn DiskFile| witness.is_in(file);
            judge(disk, &name, self::is_unchanged(disk, &name, &mut segment.status, is_right))
        })
    }
}

fn has_bytes(file: &dyn DiskFile, offset: u64, expected: &[u8]) -> io::Result<bool> {
    let found = &mut [0; STORE_FILE_BYTES][..expected.len()];
    match file.read_at(offset, found) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(false),
        read => read.map(|()| found == expected),
    }
}

/// Whether the name still leads to a file that we hold open.
fn is_named(disk: &dyn Disk, name: &str, file: &dyn DiskFile, least_len: u64) -> io::Result<bool> {
    let named = disk.status_of(name)?;
    Ok(named.id == file.status()?.id && named.len >= least_len)
}

/// For a file that we do not hold open. Its status can change harmlessly, as with `chmod`, so a new
/// status is only a reason to ask `is_right` about the contents.
fn is_unchanged(
    disk: &dyn Disk,
    name: &str,
    known: &mut Option<FileStatus>,
    is_right: impl FnOnce(&dyn DiskFile) -> io::Result<bool>,
) -> io::Result<bool> {
    let status = Some(disk.status_of(name)?);
    // A process that is out of descriptors has lost no file. The next look tries again.
    if status != *known
        && let Ok(file) = disk.open(name, Access::Read)
    {
        *known = status;
        return is_right(&*file);
    }
    Ok(true)
}

fn judge(disk: &dyn Disk, name: &str, is_ours: io::Result<bool>) -> Result<(), Error> {
    let problem = match is_ours {
        Ok(true) => return Ok(()),
        Ok(false) => REPLACED,
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            "the file was moved or deleted while the store was open"
        }
        Err(error) => return Err(errors::on_file(disk, "read", name, error)),
    };
    Err(errors::damaged(disk, &Damage::new(name, 0, problem)))
}
