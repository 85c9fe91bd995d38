//! The store's directory as the journal sees it during a repair.

use std::io;

use crate::disk::{Access, DirectoryLock, Disk, DiskFile};
use crate::journal::{STORE_FILE, is_log_file};

/// A directory whose lock is held already, and which shows only the journal's files.
pub(super) struct View<D> {
    pub(super) disk: D,
    /// The file that stands for `store`.
    pub(super) store_file: &'static str,
}

impl<D> View<D> {
    fn real<'a>(&self, name: &'a str) -> &'a str {
        if name == STORE_FILE { self.store_file } else { name }
    }
}

impl<D: Disk> Disk for View<D> {
    fn display_name(&self) -> String {
        self.disk.display_name()
    }

    fn display_file(&self, name: &str) -> String {
        self.disk.display_file(self.real(name))
    }

    fn create_dir(&self) -> io::Result<()> {
        Ok(())
    }

    fn list(&self) -> io::Result<Vec<String>> {
        let mut names = self.disk.list()?;
        let has_store = names.iter().any(|name| name == self.store_file);
        names.retain(|name| is_log_file(name));
        names.extend(has_store.then(|| STORE_FILE.to_owned()));
        Ok(names)
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        self.disk.create(self.real(name))
    }

    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn DiskFile>> {
        self.disk.open(self.real(name), access)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.disk.remove(self.real(name))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.disk.rename(self.real(from), self.real(to))
    }

    fn sync_dir(&self) -> io::Result<()> {
        self.disk.sync_dir()
    }

    fn lock(&self, _: Access) -> io::Result<DirectoryLock> {
        Ok(Box::new(()))
    }
}
