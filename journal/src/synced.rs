//! The `synced` file, which says how far the log is known to be durable.
//!
//! Nothing in the log vouches for its last batches, so without this a log that has lost its end
//! would only look shorter. It is written after the sync that it tells of, so no crash can leave it
//! ahead of the log. It has two slots, each in a sector of its own, and one is always durable while
//! the other is written.

use std::io;

use jms_core::Result;

use super::directory::{SYNCED_FILE, unfinished};
use super::format::{Identity, SyncedTo};
use super::{Journal, errors};
use crate::disk::{Access, Disk, DiskFile};

/// What a `synced` file holds. A slot that does not verify is `None`.
#[derive(Clone, Copy)]
pub(crate) struct Slots([Option<SyncedTo>; 2]);

impl Slots {
    /// `None` if there is no such file, which a store does not need.
    pub(crate) fn read(disk: &dyn Disk, identity: Identity) -> Result<Option<Self>> {
        let Some(bytes) = read_bytes(disk, identity)? else { return Ok(None) };
        let slot = |offset: u64| SyncedTo::decode(bytes.get(offset as usize..)?, identity);
        Ok(Some(Self([0, identity.sector()].map(slot))))
    }

    pub(crate) fn latest(self) -> Option<SyncedTo> {
        self.0[0].max(self.0[1])
    }

    /// The slot that a crash may have left in the cache alone. The other is durable.
    fn doubtful(self) -> u64 {
        match self.0 {
            [Some(first), Some(second)] => u64::from(second > first),
            [first, _] => u64::from(first.is_some()),
        }
    }
}

pub(crate) fn read_bytes(disk: &dyn Disk, identity: Identity) -> Result<Option<Vec<u8>>> {
    let read = disk.open(SYNCED_FILE, Access::Read).and_then(|file| {
        let mut bytes = vec![0; file.len()?.min(2 * identity.sector()) as usize];
        file.read_at(0, &mut bytes).map(|()| bytes)
    });
    match read {
        Ok(bytes) => Ok(Some(bytes)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(errors::on_file(disk, "read", SYNCED_FILE, error)),
    }
}

/// Makes the file, whole or not at all. The caller syncs the directory.
pub(crate) fn create(
    disk: &dyn Disk,
    identity: Identity,
    synced_to: SyncedTo,
) -> io::Result<Box<dyn DiskFile>> {
    let (name, mut slot) = (unfinished(SYNCED_FILE), synced_to.encode(identity));
    slot.resize(identity.sector() as usize, 0);
    let created = disk.create(&name).and_then(|file| {
        file.write_at(0, &slot.repeat(2))?;
        file.sync()?;
        disk.rename(&name, SYNCED_FILE).map(|()| file)
    });
    created.inspect_err(|_| drop(disk.remove(&name)))
}

pub(crate) struct SyncedFile {
    /// Absent until there has been room to create it.
    pub(crate) file: Option<Box<dyn DiskFile>>,
    noted: SyncedTo,
    next_slot: u64,
}

impl SyncedFile {
    pub(crate) fn open(disk: &dyn Disk, slots: Option<Slots>) -> Result<Self> {
        let file = slots.map(|_| disk.open(SYNCED_FILE, Access::Write)).transpose();
        Ok(Self {
            file: file.map_err(|error| errors::on_file(disk, "write", SYNCED_FILE, error))?,
            noted: slots.and_then(Slots::latest).unwrap_or(SyncedTo::NOTHING),
            next_slot: slots.map_or(0, Slots::doubtful),
        })
    }
}

impl Journal {
    /// Whether more of the log is durable than [`note_synced`](Journal::note_synced) has recorded.
    pub fn has_unnoted_syncs(&self) -> bool {
        self.synced_to() > self.synced_file.noted
    }

    /// Records how far the log is durable, so that the loss of any of it is damage and cannot pass
    /// for a crash. That takes one sync, if there is anything new. A full disk puts it off.
    pub fn note_synced(&mut self) -> Result<()> {
        self.ensure_healthy()?;
        if !self.has_unnoted_syncs() {
            return Ok(());
        }
        let (identity, synced_to) = (self.identity, self.synced_to());
        let written = match &self.synced_file.file {
            Some(file) => {
                let offset = self.synced_file.next_slot * identity.sector();
                file.write_at(offset, &synced_to.encode(identity)).and_then(|()| file.sync())
            }
            None => self
                .with_reserve(2 * identity.sector(), |this| {
                    create(&*this.disk, identity, synced_to)
                })?
                .and_then(|file| self.disk.sync_dir().map(|()| self.synced_file.file = Some(file))),
        };
        match written {
            Ok(()) => {
                self.synced_file.noted = synced_to;
                self.synced_file.next_slot ^= 1;
                Ok(())
            }
            Err(error) if errors::is_full(&error) => Ok(()),
            Err(error) => Err(self.poison("write", &self.disk.display_file(SYNCED_FILE), error)),
        }
    }

    fn synced_to(&self) -> SyncedTo {
        let (segment, offset) = (self.active.number, self.active.synced as u32);
        SyncedTo { segment, offset, floor: self.oldest_segment() }
    }
}
