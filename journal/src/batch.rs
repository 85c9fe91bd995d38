//! Records gathered for one write, and where they end up.

use std::fmt;

use super::format::BATCH_HEADER_BYTES;
use super::record::{self, FRAME_BYTES};

/// What [`Batch::clear`] keeps, so that one huge batch does not hold its memory for good.
const KEPT_CAPACITY: usize = 1 << 20;

/// Records that are written together and survive a crash together, or not at all.
#[derive(Default)]
pub struct Batch {
    /// Empty, or space for the header and then the records.
    bytes: Vec<u8>,
    /// Where the last record starts, while its group is open.
    last_in_group: Option<usize>,
}

/// A record's place in its [`Batch`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Span {
    /// The [length of the batch](Batch::len) before this record.
    pub offset: u32,
    /// The length of the record with its frame.
    pub len: u32,
}

/// A record's place in the journal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Location {
    /// The number of its segment.
    pub segment: u32,
    /// Where its frame starts in the segment's file.
    pub offset: u32,
    /// The length of the record with its frame.
    pub len: u32,
}

/// Where a [`Batch`] was appended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Placed {
    pub(crate) segment: u32,
    pub(crate) first_record: u32,
}

impl Batch {
    /// Adds a record, whose payload is what `write` appends to the vector. `write` must leave what
    /// is already there alone. No checksum is computed until the batch is appended.
    pub fn push(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> Span {
        if self.bytes.is_empty() {
            self.bytes.extend_from_slice(&[0; BATCH_HEADER_BYTES]);
        }
        let start = self.bytes.len();
        self.bytes.extend_from_slice(&[0; FRAME_BYTES]);
        write(&mut self.bytes);
        if self.bytes.len() < start + FRAME_BYTES {
            self.bytes.resize(start + FRAME_BYTES, 0);
        }
        let starts_group = self.last_in_group.replace(start).is_none();
        record::set_length(&mut self.bytes[start..], starts_group);

        let narrow = |bytes: usize| u32::try_from(bytes).unwrap_or(u32::MAX);
        Span { offset: narrow(start - BATCH_HEADER_BYTES), len: narrow(self.bytes.len() - start) }
    }

    /// Marks the records since the last call as one transaction, which [`salvage`](super::salvage)
    /// keeps whole or not at all. The end of the batch also ends a group.
    pub fn end_group(&mut self) {
        if let Some(start) = self.last_in_group.take() {
            record::set_ends_group(&mut self.bytes[start..]);
        }
    }

    /// The bytes of the records with their frames.
    pub fn len(&self) -> u64 {
        self.bytes.len().saturating_sub(BATCH_HEADER_BYTES) as u64
    }

    /// Whether there are no records.
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// Removes the records, and keeps a moderate amount of memory for the next ones.
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.bytes.shrink_to(KEPT_CAPACITY);
        self.last_in_group = None;
    }

    /// Lends the whole batch, padded to `padded_bytes`, for its checksums to be filled in.
    pub(crate) fn with_padding<T>(
        &mut self,
        padded_bytes: usize,
        write: impl FnOnce(&mut [u8]) -> T,
    ) -> T {
        self.end_group();
        let len = self.bytes.len();
        self.bytes.reserve_exact(padded_bytes - len);
        self.bytes.extend_from_slice(super::zeros::zeros(padded_bytes - len));
        let outcome = write(&mut self.bytes);
        self.bytes.truncate(len);
        outcome
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").field("len", &self.len()).finish_non_exhaustive()
    }
}

impl Placed {
    /// Where a record of the batch now is.
    pub fn locate(&self, span: Span) -> Location {
        let offset = self.first_record.saturating_add(span.offset);
        Location { segment: self.segment, offset, len: span.len }
    }

    /// The segment that holds the whole batch.
    pub fn segment(&self) -> u32 {
        self.segment
    }
}
