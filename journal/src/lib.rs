//! A segmented, checksummed, append-only log of opaque records.
//!
//! It blocks, and has no thread or clock of its own. `docs/journal.md` gives the file format and
//! the recovery rules.
//!
//! **This crate is internal, and promises nothing.** Depend on `jms-api`. The files that it writes
//! are another matter: later releases read them.

mod archive;
mod backup;
mod batch;
mod create;
mod directory;
pub mod disk;
mod errors;
mod format;
mod inspect;
mod options;
mod presence;
mod read;
mod record;
mod recover;
mod report;
mod reserve;
mod scan;
mod segment_reader;
mod snapshot;
mod space;
mod synced;
pub mod view;
mod write;
mod zeros;

use std::collections::VecDeque;
use std::fmt;

use jms_core::{Error, Result};

pub use self::archive::{Archive, ChunkLocation, salvage_chunks};
pub use self::backup::{back_up, back_up_with};
pub use self::batch::{Batch, Location, Placed, Span};
pub use self::directory::STORE_FILE;
pub use self::directory::{is_log_file, segment_name};
pub use self::errors::{on_directory, on_file};
use self::format::Identity;
pub use self::inspect::salvage_groups;
pub use self::inspect::{check, salvage};
pub use self::options::Options;
use self::presence::{Presence, Witness};
use self::read::ReadCache;
pub use self::report::{ByteRange, Damage, Report, TornTail};
use self::reserve::Reserve;
pub use self::snapshot::with_snapshot;
use self::synced::SyncedFile;
use crate::disk::{DirectoryLock, Disk, DiskFile, FileStatus};

/// The largest [`Batch::len`] that can be appended: 1 GiB.
pub const MAX_BATCH_BYTES: u64 = 1 << 30;

/// Is handed each record's place and payload, in the order of the log.
pub type Visitor<'a> = dyn FnMut(Location, &[u8]) -> Result<()> + 'a;

/// As a [`Visitor`], and is also told whether the record ends its group.
pub type GroupVisitor<'a> = dyn FnMut(Location, &[u8], bool) -> Result<()> + 'a;

/// One live segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SegmentInfo {
    /// Its number. Numbers start at 1 and have no gaps.
    pub number: u32,
    /// The bytes in use, headers and padding included.
    pub bytes: u64,
}

/// An open, locked store. Dropping it without [`close`](Journal::close) writes nothing.
pub struct Journal {
    disk: Box<dyn Disk>,
    options: Options,
    identity: Identity,
    entropy: [u8; 16],
    closed: ClosedSegments,
    active: ActiveSegment,
    /// How far ahead the next allocation goes.
    step: u64,
    reserve: Reserve,
    synced_file: SyncedFile,
    presence: Presence,
    read_cache: ReadCache,
    /// Set once we no longer know what the disk holds.
    poison: Option<Error>,
    torn_tail: Option<TornTail>,
    /// Last, so that it is released after every file is closed.
    _lock: DirectoryLock,
}

struct ActiveSegment {
    file: Box<dyn DiskFile>,
    number: u32,
    salt: u32,
    /// Where the next batch goes.
    end: u64,
    synced: u64,
    /// How far the file is durably zero-filled: always at least a sector past `end`.
    allocated: u64,
    last_checksum: u32,
    witness: Witness,
    sealed: bool,
}

#[derive(Clone, Copy)]
struct ClosedSegment {
    info: SegmentInfo,
    salt: u32,
    witness: Witness,
    /// What the file had when the witness was last found in it.
    status: Option<FileStatus>,
}

/// The live segments before the active one, with the totals that every batch asks for.
#[derive(Default)]
struct ClosedSegments {
    oldest_first: VecDeque<ClosedSegment>,
    total_bytes: u64,
    largest_bytes: u64,
}

impl ClosedSegments {
    fn push(&mut self, number: u32, bytes: u64, salt: u32, witness: Witness) {
        let info = SegmentInfo { number, bytes };
        self.oldest_first.push_back(ClosedSegment { info, salt, witness, status: None });
        self.total_bytes += bytes;
        self.largest_bytes = self.largest_bytes.max(bytes);
    }

    fn pop_oldest(&mut self) -> Option<SegmentInfo> {
        let oldest = self.oldest_first.pop_front()?.info;
        self.total_bytes -= oldest.bytes;
        self.largest_bytes = self.infos().map(|info| info.bytes).max().unwrap_or(0);
        Some(oldest)
    }

    fn get(&self, number: u32) -> Option<&ClosedSegment> {
        let index = number.checked_sub(self.oldest_first.front()?.info.number)?;
        self.oldest_first.get(index as usize)
    }

    fn infos(&self) -> impl Iterator<Item = SegmentInfo> {
        self.oldest_first.iter().map(|segment| segment.info)
    }
}

impl Journal {
    /// The id that the store was given when it was created.
    pub fn store_id(&self) -> [u8; 16] {
        self.identity.store_id
    }

    /// The unfinished write that [`open`](Journal::open) set aside, if it found one.
    pub fn torn_tail(&self) -> Option<&TornTail> {
        self.torn_tail.as_ref()
    }

    /// The live segments, oldest first. The last is the active one.
    pub fn segments(&self) -> impl Iterator<Item = SegmentInfo> {
        let active = SegmentInfo { number: self.active.number, bytes: self.active.end };
        self.closed.infos().chain([active])
    }

    /// The sum of the [segments'](Journal::segments) bytes, in constant time.
    pub fn used_bytes(&self) -> u64 {
        self.closed.total_bytes + self.active.end
    }

    /// The number of the oldest live segment.
    pub fn oldest_segment(&self) -> u32 {
        self.closed.infos().next().map_or(self.active.number, |info| info.number)
    }

    /// The number of the segment that is being appended to.
    pub fn active_segment(&self) -> u32 {
        self.active.number
    }
}

impl fmt::Debug for Journal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Journal")
            .field("directory", &self.disk.display_name())
            .field("segments", &(self.oldest_segment()..=self.active_segment()))
            .field("used_bytes", &self.used_bytes())
            .field("poison", &self.poison)
            .finish_non_exhaustive()
    }
}
