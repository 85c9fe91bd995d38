//! Fills, harms and reads stores on a simulated disk.

mod store;

use std::io;

use jms_core::Result;
use jms_engine::disk::{Access, DirectoryLock, Disk, DiskFile, SimDisk};
use jms_engine::maintenance::{Repaired, repair_on};

pub(crate) use self::store::Store;
use crate::journal_support::small;

impl Store {
    pub(crate) fn try_open(disk: &(impl Disk + Clone + 'static)) -> Result<Self> {
        Self::open_at(Box::new(disk.clone()), small(), 1000)
    }

    pub(crate) fn open(disk: &(impl Disk + Clone + 'static)) -> Self {
        Self::try_open(disk).unwrap()
    }
}

/// A subdirectory of a flat disk: the files whose names begin with a prefix.
struct Folder(SimDisk, String);

impl Disk for Folder {
    fn display_name(&self) -> String {
        self.1.clone()
    }

    fn create_dir(&self) -> io::Result<()> {
        self.0.sync_dir()
    }

    fn list(&self) -> io::Result<Vec<String>> {
        let names = self.0.list()?;
        Ok(names.iter().filter_map(|name| name.strip_prefix(&self.1)).map(Into::into).collect())
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        self.0.create(&format!("{}{name}", self.1))
    }

    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn DiskFile>> {
        self.0.open(&format!("{}{name}", self.1), access)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        panic!("the original {name} was deleted")
    }

    fn rename(&self, from: &str, _: &str) -> io::Result<()> {
        panic!("the original {from} was renamed")
    }

    fn sync_dir(&self) -> io::Result<()> {
        self.0.sync_dir()
    }

    fn lock(&self, _: Access) -> io::Result<DirectoryLock> {
        Ok(Box::new(()))
    }
}

pub(crate) fn repair(disk: &SimDisk) -> Result<Option<Repaired>> {
    repair_on(disk, &|name| Box::new(Folder(disk.clone(), format!("{name}/"))), small())
}

/// The file and offset of the `nth` copy of some bytes, from 0.
pub(crate) fn find(disk: &SimDisk, pattern: &[u8], nth: usize) -> (String, u64) {
    let segments = disk.file_names().into_iter().filter(|name| name.starts_with('0'));
    let mut found = segments.flat_map(|name| {
        let bytes = disk.contents(&name).unwrap();
        let offsets = (0..bytes.len()).filter(move |at| bytes[*at..].starts_with(pattern));
        offsets.map(move |at| (name.clone(), at as u64))
    });
    found.nth(nth).unwrap()
}

pub(crate) fn spoil(disk: &SimDisk, pattern: &[u8], nth: usize) -> (String, u64) {
    let (file, offset) = find(disk, pattern, nth);
    disk.flip_bit(&file, offset, 0);
    (file, offset)
}
