//! The ballast file, which holds space for the day that the disk is full.
//!
//! It is never synced: its contents do not matter, and opening the store fills it again.

use std::io;

use jms_core::Result;

use super::directory::RESERVE_FILE;
use super::errors;
use super::zeros::zero_fill;
use crate::disk::{Access, Disk, DiskFile};

pub(crate) struct Reserve {
    /// Absent until there has been room to create it.
    file: Option<Box<dyn DiskFile>>,
    pub(crate) bytes: u64,
    /// Whether it has been drawn on, or could not be filled, since it was last whole.
    pub(crate) depleted: bool,
    /// An estimate of the free space outside the ballast: what there was when the disk was last
    /// found full, and what we have freed and used since.
    pub(crate) free_outside: u64,
}

impl Reserve {
    pub(crate) fn open(disk: &dyn Disk) -> Result<Self> {
        let opened = disk.open(RESERVE_FILE, Access::Write);
        let (bytes, file) = match opened.and_then(|file| Ok((file.len()?, Some(file)))) {
            Ok(found) => found,
            Err(error) if error.kind() == io::ErrorKind::NotFound => (0, None),
            Err(error) => return Err(errors::on_file(disk, "write", RESERVE_FILE, error)),
        };
        Ok(Self { file, bytes, depleted: false, free_outside: 0 })
    }

    /// Grows the ballast to at least `target`. On a full disk it keeps what it got and says `false`.
    pub(crate) fn grow(&mut self, disk: &dyn Disk, target: u64) -> Result<bool> {
        if self.bytes >= target {
            return Ok(true);
        }
        match self.fill(disk, target) {
            Ok(()) => Ok(true),
            Err(error) if errors::is_full(&error) => {
                self.free_outside = 0;
                Ok(false)
            }
            Err(error) => Err(errors::on_file(disk, "write", RESERVE_FILE, error)),
        }
    }

    fn fill(&mut self, disk: &dyn Disk, target: u64) -> io::Result<()> {
        let file = match &self.file {
            Some(file) => file,
            None => self.file.insert(disk.create(RESERVE_FILE)?),
        };
        let outcome = zero_fill(&**file, self.bytes..target);
        let reached = if outcome.is_ok() { target } else { file.len()? };
        self.free_outside = self.free_outside.saturating_sub(reached.saturating_sub(self.bytes));
        self.bytes = reached;
        outcome
    }

    /// Shrinks the ballast to at most `target`.
    pub(crate) fn shrink(&mut self, disk: &dyn Disk, target: u64) -> Result<()> {
        if let Some(file) = self.file.as_ref().filter(|_| self.bytes > target) {
            file.set_len(target)
                .map_err(|error| errors::on_file(disk, "shorten", RESERVE_FILE, error))?;
            self.free_outside += self.bytes - target;
            self.bytes = target;
        }
        Ok(())
    }

    /// Gives up to `bytes` back to the disk, or says `false` if nothing is left.
    pub(crate) fn release(&mut self, disk: &dyn Disk, bytes: u64) -> Result<bool> {
        self.depleted = true;
        let had_any = self.bytes > 0;
        self.shrink(disk, self.bytes.saturating_sub(bytes))?;
        Ok(had_any)
    }
}
