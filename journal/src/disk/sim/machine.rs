//! The simulated directory, and the faults that are waiting to happen to it.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::time::Duration;

use super::SyncFailure;
use super::inode::Inode;
use super::random::Random;
use crate::disk::FileStatus;

pub(super) type InodeId = u64;

/// An unsynced change to the directory. A rename has both names, which makes it atomic.
#[derive(Clone, Debug)]
struct NameChange {
    inode: InodeId,
    removed: Option<String>,
    added: Option<String>,
}

impl NameChange {
    fn apply(&self, names: &mut BTreeMap<String, InodeId>) {
        if self.removed.is_some() {
            names.retain(|_, inode| *inode != self.inode);
        }
        if let Some(name) = &self.added {
            names.insert(name.clone(), self.inode);
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Machine {
    pub(super) random: Random,
    pub(super) names: BTreeMap<String, InodeId>,
    durable_names: BTreeMap<String, InodeId>,
    unsynced_changes: Vec<NameChange>,
    inodes: BTreeMap<InodeId, Inode>,
    next_inode: InodeId,
    /// Counts changes of name, and files that were replaced from outside.
    pub(super) version: u64,
    /// Counts restarts, so that a dead process's files and locks do nothing.
    pub(super) process: u64,
    pub(super) readers: usize,
    pub(super) has_writer: bool,
    pub(super) operations: u64,
    pub(super) syncs: u64,
    pub(super) crash_at: Option<u64>,
    pub(super) crashed: bool,
    pub(super) failing_sync: Option<(u64, SyncFailure)>,
    pub(super) capacity: Option<u64>,
    pub(super) read_only: bool,
}

impl Machine {
    pub(super) fn new(seed: u64) -> Self {
        Self {
            random: Random(seed),
            names: BTreeMap::new(),
            durable_names: BTreeMap::new(),
            unsynced_changes: Vec::new(),
            inodes: BTreeMap::new(),
            next_inode: 0,
            version: 0,
            process: 0,
            readers: 0,
            has_writer: false,
            operations: 0,
            syncs: 0,
            crash_at: None,
            crashed: false,
            failing_sync: None,
            capacity: None,
            read_only: false,
        }
    }

    pub(super) fn ensure_alive(&self) -> io::Result<()> {
        if self.crashed { Err(crash()) } else { Ok(()) }
    }

    /// Counts a mutating operation, and fails if it is not to happen.
    pub(super) fn begin_operation(&mut self) -> io::Result<()> {
        self.ensure_alive()?;
        if self.read_only {
            return Err(ErrorKind::ReadOnlyFilesystem.into());
        }
        self.crashed = self.crash_at.is_some_and(|operation| self.operations >= operation);
        self.operations += 1;
        self.ensure_alive()
    }

    pub(super) fn find(&self, name: &str) -> io::Result<InodeId> {
        self.names.get(name).copied().ok_or_else(|| ErrorKind::NotFound.into())
    }

    pub(super) fn inode(&mut self, id: InodeId) -> io::Result<&mut Inode> {
        self.inodes.get_mut(&id).ok_or_else(|| ErrorKind::NotFound.into())
    }

    pub(super) fn named(&mut self, name: &str) -> Option<&mut Inode> {
        self.inodes.get_mut(self.names.get(name)?)
    }

    pub(super) fn status(&mut self, id: InodeId) -> io::Result<FileStatus> {
        let len = self.inode(id)?.contents().len() as u64;
        Ok(FileStatus { id: (0, id), len, changed: Duration::from_secs(self.version) })
    }

    pub(super) fn used_bytes(&self) -> u64 {
        let files = self.names.values().filter_map(|id| self.inodes.get(id));
        files.map(|inode| inode.contents().len() as u64).sum()
    }

    /// How long the file can be before the disk is full.
    fn longest(&mut self, id: InodeId) -> io::Result<u64> {
        let free = self.capacity.unwrap_or(u64::MAX).saturating_sub(self.used_bytes());
        Ok(free.saturating_add(self.inode(id)?.contents().len() as u64))
    }

    pub(super) fn create(&mut self, name: &str) -> io::Result<InodeId> {
        self.begin_operation()?;
        if let Ok(id) = self.find(name) {
            self.inode(id)?.set_len(0);
            return Ok(id);
        }
        let inode = self.add_inode(Inode::default());
        self.change(NameChange { inode, removed: None, added: Some(name.to_owned()) });
        Ok(inode)
    }

    /// Renames a file, or removes it if there is no new name.
    pub(super) fn rename(&mut self, from: &str, to: Option<&str>) -> io::Result<()> {
        self.begin_operation()?;
        let inode = self.find(from)?;
        let (removed, added) = (Some(from.to_owned()), to.map(str::to_owned));
        self.change(NameChange { inode, removed, added });
        Ok(())
    }

    pub(super) fn write(&mut self, id: InodeId, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.ensure_alive()?;
        let outcome = self.begin_operation();
        let attempted = match outcome {
            Ok(()) => bytes.len(),
            Err(_) if self.crashed => self.random.up_to(bytes.len()),
            Err(error) => return Err(error),
        };
        let written = self.longest(id)?.saturating_sub(offset).min(attempted as u64) as usize;
        self.inode(id)?.write(offset as usize, &bytes[..written]);
        outcome?;
        if written < bytes.len() { Err(ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    pub(super) fn set_len(&mut self, id: InodeId, len: u64) -> io::Result<()> {
        self.begin_operation()?;
        if len > self.longest(id)? {
            return Err(ErrorKind::StorageFull.into());
        }
        self.inode(id)?.set_len(len as usize);
        Ok(())
    }

    pub(super) fn sync_file(&mut self, id: InodeId) -> io::Result<()> {
        let failure = self.begin_sync()?;
        let inode = self.inodes.get_mut(&id).ok_or(ErrorKind::NotFound)?;
        let Some(failure) = failure else {
            inode.sync();
            return Ok(());
        };
        inode.fail_sync(failure, &mut self.random);
        Err(failed_sync())
    }

    pub(super) fn sync_dir(&mut self) -> io::Result<()> {
        if self.begin_sync()?.is_some() {
            return Err(failed_sync());
        }
        self.settle_names();
        Ok(())
    }

    /// Changes a file behind the process's back, durably. No contents deletes it.
    pub(super) fn replace(&mut self, name: &str, contents: Option<&[u8]>) {
        self.version += 1;
        match (contents.map(Inode::holding), self.named(name)) {
            (Some(new), Some(inode)) => *inode = new,
            (Some(new), None) => {
                let inode = self.add_inode(new);
                self.names.insert(name.to_owned(), inode);
            }
            (None, _) => drop(self.names.remove(name)),
        }
        self.settle_names();
    }

    pub(super) fn restart(&mut self) {
        self.process += 1;
        (self.readers, self.has_writer) = (0, false);
        (self.crash_at, self.crashed) = (None, false);
    }

    pub(super) fn lose_power(&mut self) {
        self.names.clone_from(&self.durable_names);
        for change in &self.unsynced_changes {
            if self.random.coin() {
                change.apply(&mut self.names);
            }
        }
        self.settle_names();
        for inode in self.inodes.values_mut() {
            inode.lose_power(&mut self.random);
        }
        self.restart();
    }

    fn begin_sync(&mut self) -> io::Result<Option<SyncFailure>> {
        self.begin_operation()?;
        let due = self.failing_sync.take_if(|(sync, _)| self.syncs >= *sync);
        self.syncs += 1;
        Ok(due.map(|(_, failure)| failure))
    }

    fn add_inode(&mut self, inode: Inode) -> InodeId {
        self.next_inode += 1;
        self.inodes.insert(self.next_inode, inode);
        self.next_inode
    }

    fn change(&mut self, change: NameChange) {
        self.version += 1;
        change.apply(&mut self.names);
        self.unsynced_changes.push(change);
    }

    fn settle_names(&mut self) {
        self.unsynced_changes.clear();
        self.durable_names.clone_from(&self.names);
        self.inodes.retain(|id, _| self.names.values().any(|named| named == id));
    }
}

pub(super) fn crash() -> io::Error {
    io::Error::other("simulated crash")
}

fn failed_sync() -> io::Error {
    io::Error::other("simulated input/output error")
}
