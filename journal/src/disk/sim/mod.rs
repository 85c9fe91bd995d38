//! A seeded in-memory disk that crashes, fills up and rots on request.

mod inode;
mod machine;
mod random;

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use parking_lot::{Mutex, MutexGuard};

use self::machine::{InodeId, Machine};
use super::{Access, DirectoryLock, Disk, DiskFile, FileStatus};

/// What a failed sync does with the dirty pages that did not reach the medium.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SyncFailure {
    /// Reads see the old contents again.
    DropPages,
    /// Reads still see the new contents, until the power is lost. No later sync writes them.
    MarkClean,
}

/// A handle to an in-memory disk with 512-byte sectors. Clones share the disk.
///
/// The same seed and the same calls give the same faults.
#[derive(Clone)]
pub struct SimDisk(Arc<Mutex<Machine>>);

impl SimDisk {
    /// An empty directory on a disk of unlimited size.
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(Machine::new(seed))))
    }

    /// An independent copy, unsynced data included, as if its process had been [killed](Self::kill).
    pub fn snapshot(&self) -> Self {
        let mut machine = self.0.lock().clone();
        machine.restart();
        Self(Arc::new(Mutex::new(machine)))
    }

    /// Changes the luck from here on, so that snapshots of one disk can fail in different ways.
    pub fn reseed(&self, seed: u64) {
        self.0.lock().random.0 = seed;
    }

    /// How many mutating operations have begun: create, remove, rename, write, `set_len` and sync.
    pub fn operations(&self) -> u64 {
        self.0.lock().operations
    }

    /// How many syncs have begun, of files and of the directory.
    pub fn syncs(&self) -> u64 {
        self.0.lock().syncs
    }

    /// Lets the process die in the operation that begins when [`operations`](Self::operations) is
    /// `operation`. A write stops part way and anything else does not happen. Every call then
    /// fails until [`kill`](Self::kill) or [`power_loss`](Self::power_loss).
    pub fn crash_at(&self, operation: u64) {
        self.0.lock().crash_at = Some(operation);
    }

    /// Whether the process has reached the operation given to [`crash_at`](Self::crash_at).
    pub fn has_crashed(&self) -> bool {
        self.0.lock().crashed
    }

    /// Ends the process: its locks are released and its open files stop working. Unsynced data
    /// stays readable, and stays unsynced.
    pub fn kill(&self) {
        self.0.lock().restart();
    }

    /// Ends the process and empties the cache. Each unsynced sector is kept, lost or torn, and each
    /// unsynced length or change of name is kept or lost. A sector that was overwritten with the
    /// bytes that it already held does not tear.
    pub fn power_loss(&self) {
        self.0.lock().lose_power();
    }

    /// Fails the one sync that begins when [`syncs`](Self::syncs) is `sync`.
    pub fn fail_sync_at(&self, sync: u64, failure: SyncFailure) {
        self.0.lock().failing_sync = Some((sync, failure));
    }

    /// Limits the total length of the files. A write past it stops there with `StorageFull`.
    pub fn set_capacity(&self, bytes: Option<u64>) {
        self.0.lock().capacity = bytes;
    }

    /// Refuses, or allows again, every change.
    pub fn set_read_only(&self, read_only: bool) {
        self.0.lock().read_only = read_only;
    }

    /// The total length of the files.
    pub fn used_bytes(&self) -> u64 {
        self.0.lock().used_bytes()
    }

    /// The names of the files, sorted.
    pub fn file_names(&self) -> Vec<String> {
        self.0.lock().names.keys().cloned().collect()
    }

    /// What a read of the whole file would give.
    pub fn contents(&self, name: &str) -> Option<Vec<u8>> {
        self.0.lock().named(name).map(|inode| inode.contents().to_vec())
    }

    /// Creates or overwrites a file from outside. This also syncs the directory.
    pub fn set_contents(&self, name: &str, contents: &[u8]) {
        self.0.lock().replace(name, Some(contents));
    }

    /// Deletes a file from outside. This also syncs the directory.
    pub fn delete(&self, name: &str) {
        self.0.lock().replace(name, None);
    }

    /// Flips a bit (0 to 7) of a byte, in the cache and on the medium, if the byte exists.
    pub fn flip_bit(&self, name: &str, offset: u64, bit: u8) {
        if let Some(inode) = self.0.lock().named(name) {
            inode.flip_bit(offset as usize, bit);
        }
    }

    fn living(&self, access: Access) -> io::Result<MutexGuard<'_, Machine>> {
        let machine = self.0.lock();
        machine.ensure_alive()?;
        if access == Access::Write && machine.read_only {
            return Err(io::ErrorKind::ReadOnlyFilesystem.into());
        }
        Ok(machine)
    }
}

impl fmt::Debug for SimDisk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SimDisk").field(&self.file_names()).finish()
    }
}

impl Disk for SimDisk {
    fn display_name(&self) -> String {
        "simulated-disk".to_owned()
    }

    fn create_dir(&self) -> io::Result<()> {
        self.living(Access::Read).map(drop)
    }

    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.living(Access::Read)?.names.keys().cloned().collect())
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        let mut machine = self.0.lock();
        let (inode, process) = (machine.create(name)?, machine.process);
        Ok(Box::new(SimFile { disk: self.clone(), process, inode, access: Access::Write }))
    }

    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn DiskFile>> {
        let machine = self.living(access)?;
        let (inode, process) = (machine.find(name)?, machine.process);
        Ok(Box::new(SimFile { disk: self.clone(), process, inode, access }))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.0.lock().rename(name, None)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.0.lock().rename(from, Some(to))
    }

    fn sync_dir(&self) -> io::Result<()> {
        self.0.lock().sync_dir()
    }

    fn lock(&self, access: Access) -> io::Result<DirectoryLock> {
        let mut machine = self.living(access)?;
        match access {
            Access::Read if !machine.has_writer => machine.readers += 1,
            Access::Write if !machine.has_writer && machine.readers == 0 => {
                machine.has_writer = true;
            }
            _ => return Err(io::ErrorKind::WouldBlock.into()),
        }
        Ok(Box::new(SimLock { disk: self.clone(), process: machine.process, access }))
    }

    fn names_version(&self) -> io::Result<Option<Duration>> {
        Ok(Some(Duration::from_secs(self.living(Access::Read)?.version)))
    }
}

#[derive(Debug)]
struct SimLock {
    disk: SimDisk,
    process: u64,
    access: Access,
}

impl Drop for SimLock {
    fn drop(&mut self) {
        let mut machine = self.disk.0.lock();
        if machine.process == self.process {
            match self.access {
                Access::Read => machine.readers -= 1,
                Access::Write => machine.has_writer = false,
            }
        }
    }
}

struct SimFile {
    disk: SimDisk,
    process: u64,
    inode: InodeId,
    access: Access,
}

impl SimFile {
    fn machine(&self, access: Access) -> io::Result<MutexGuard<'_, Machine>> {
        let machine = self.disk.living(access)?;
        if machine.process != self.process {
            return Err(machine::crash());
        }
        if access == Access::Write && self.access == Access::Read {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        Ok(machine)
    }
}

impl DiskFile for SimFile {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let mut machine = self.machine(Access::Read)?;
        let rest = machine.inode(self.inode)?.contents().get(offset as usize..);
        let bytes = rest.and_then(|rest| rest.get(..buffer.len()));
        buffer.copy_from_slice(bytes.ok_or(io::ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.machine(Access::Write)?.write(self.inode, offset, bytes)
    }

    fn len(&self) -> io::Result<u64> {
        Ok(self.machine(Access::Read)?.inode(self.inode)?.contents().len() as u64)
    }

    fn status(&self) -> io::Result<FileStatus> {
        self.machine(Access::Read)?.status(self.inode)
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        self.machine(Access::Write)?.set_len(self.inode, len)
    }

    fn sync(&self) -> io::Result<()> {
        self.machine(Access::Write)?.sync_file(self.inode)
    }
}
