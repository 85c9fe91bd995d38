//! Appending, syncing, retiring and closing.

use std::io;

use jms_core::{Error, ErrorKind, Result};

use super::directory::segment_name;
use super::format::{BATCH_HEADER_BYTES, BatchHeader, BatchKind, padded_batch_bytes};
use super::{Batch, Journal, MAX_BATCH_BYTES, Placed, errors, record};

impl Journal {
    /// Writes the batch in one piece, allocating first if it must; that may spend the reserve. The
    /// batch is durable after the next [`sync`](Journal::sync). It keeps its records, and an empty
    /// one writes nothing.
    ///
    /// # Errors
    ///
    /// After `ResourceAllocation` (the disk is full) or `LimitExceeded` nothing was written, and the
    /// journal is still usable. A failed write or sync is `Storage` and poisons the journal: every
    /// later change fails.
    pub fn append(&mut self, batch: &mut Batch) -> Result<Placed> {
        self.ensure_healthy()?;
        let payload_bytes = batch.len();
        if payload_bytes > MAX_BATCH_BYTES {
            let description = format!(
                "cannot write {payload_bytes} bytes to the store {} at once, because the limit is \
                 {MAX_BATCH_BYTES}; use smaller transactions",
                self.disk.display_name()
            );
            return Err(Error::new(ErrorKind::LimitExceeded, description));
        }
        self.ensure_room_for_records(payload_bytes)?;
        let first_record = (self.active.end + BATCH_HEADER_BYTES as u64) as u32;
        if !batch.is_empty() {
            let padded_bytes = padded_batch_bytes(payload_bytes, self.identity.sector());
            let floor = self.oldest_segment();
            batch.with_padding(padded_bytes as usize, |bytes| {
                self.write_batch(BatchKind::Records, floor, bytes, payload_bytes as usize)
            })?;
        }
        Ok(Placed { segment: self.active.number, first_record })
    }

    /// Makes everything appended so far durable. Does nothing if it already is.
    pub fn sync(&mut self) -> Result<()> {
        self.ensure_healthy()?;
        if self.active.synced == self.active.end { Ok(()) } else { self.sync_active() }
    }

    /// Makes everything appended so far durable together with a floor above the oldest segment, and
    /// then deletes that segment. Its live records must have been appended again by now.
    ///
    /// # Errors
    ///
    /// `IllegalState` if the oldest segment is the active one.
    pub fn retire_oldest(&mut self) -> Result<()> {
        self.ensure_healthy()?;
        let oldest = self.oldest_segment();
        let name = segment_name(oldest);
        if oldest == self.active.number {
            let path = self.disk.display_file(&name);
            let description = format!("cannot retire {path} while it is active; roll first");
            return Err(Error::new(ErrorKind::IllegalState, description));
        }
        self.ensure_room_for_marker()?;
        self.write_marker(BatchKind::Floor, oldest + 1)?;
        self.sync()?;

        let freed = self.closed.pop_oldest().map_or(0, |segment| segment.bytes);
        // An open file would keep its space.
        self.read_cache.forget(oldest);
        match self.disk.remove(&name) {
            Ok(()) => self.reserve.free_outside += freed,
            Err(error) => tracing::warn!(
                segment = self.disk.display_file(&name),
                %error,
                "cannot delete a retired segment; it stays until the store is next opened"
            ),
        }
        self.trim_reserve()
    }

    /// Syncs, writes a seal that vouches for everything before it, syncs and notes that, and unlocks.
    /// It fails if the files are no longer where the next opening will look.
    pub fn close(mut self) -> Result<()> {
        self.sync()?;
        if !self.active.sealed {
            self.ensure_room_for_marker()?;
            self.write_marker(BatchKind::Seal, self.oldest_segment())?;
        }
        self.sync()?;
        self.note_synced()?;
        self.ensure_present()
    }

    /// Writes a batch that has no records.
    pub(crate) fn write_marker(&mut self, kind: BatchKind, floor: u32) -> Result<()> {
        self.write_batch(kind, floor, &mut vec![0; self.identity.sector_bytes as usize], 0)
    }

    fn write_batch(
        &mut self,
        kind: BatchKind,
        floor: u32,
        bytes: &mut [u8],
        payload_bytes: usize,
    ) -> Result<()> {
        self.ensure_active_is_intact()?;
        let (offset, salt) = (self.active.end, self.active.salt);
        let records = &mut bytes[BATCH_HEADER_BYTES..][..payload_bytes];
        let first_record = offset + BATCH_HEADER_BYTES as u64;
        let header = BatchHeader {
            kind,
            payload_bytes: payload_bytes as u32,
            payload_checksum: record::checksum_all(records, first_record, salt),
            floor,
            synced: self.active.synced as u32,
            previous: self.active.last_checksum,
        };
        let checksum = header.encode(bytes, offset, salt);
        if let Err(error) = self.active.file.write_at(offset, bytes) {
            return Err(self.poison("write", &self.active_path(), error));
        }
        self.active.end += bytes.len() as u64;
        self.active.last_checksum = checksum;
        self.active.witness = BatchHeader::witness(offset, checksum);
        self.active.sealed = kind == BatchKind::Seal;
        Ok(())
    }

    pub(crate) fn sync_active(&mut self) -> Result<()> {
        if let Err(error) = self.active.file.sync() {
            return Err(self.poison("sync", &self.active_path(), error));
        }
        self.active.synced = self.active.end;
        Ok(())
    }

    pub(crate) fn ensure_healthy(&self) -> Result<()> {
        self.poison.clone().map_or(Ok(()), Err)
    }

    pub(crate) fn poison(&mut self, action: &str, path: &str, error: io::Error) -> Error {
        self.poison.insert(errors::poisoned(action, path, error)).clone()
    }

    fn active_path(&self) -> String {
        self.disk.display_file(&segment_name(self.active.number))
    }
}
