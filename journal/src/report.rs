//! What reading a store finds.

use std::fmt;

/// What [`check`](super::check) or [`salvage`](super::salvage) found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// The store's id, if any file still gives it.
    pub store_id: Option<[u8; 16]>,
    /// The segments that were read.
    pub segments: u64,
    /// The intact batches of records.
    pub batches: u64,
    /// The records that were visited.
    pub records: u64,
    /// Whether the log ends with the seal of a clean close.
    pub sealed: bool,
    /// An unfinished write at the end of the log. It is not damage: opening the store sets it aside.
    pub torn_tail: Option<ByteRange>,
    /// Everything that keeps the store from opening, by file and offset.
    pub damage: Vec<Damage>,
    /// The places that may have held records which were not visited, by file and offset.
    pub lost: Vec<ByteRange>,
}

/// Part of a file of the store.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ByteRange {
    /// The file's name within the store's directory.
    pub file: String,
    /// Where the part starts.
    pub offset: u64,
    /// Its length; zero if the file, or the rest of it, is missing.
    pub bytes: u64,
}

/// Something that had been made durable and is now wrong or missing.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Damage {
    /// The file's name within the store's directory.
    pub file: String,
    /// Where the bad header, batch or record starts.
    pub offset: u64,
    /// What is wrong there.
    pub problem: String,
}

impl Damage {
    pub(crate) fn new(file: &str, offset: u64, problem: impl Into<String>) -> Self {
        Self { file: file.to_owned(), offset, problem: problem.into() }
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at offset {}: {}", self.file, self.offset, self.problem)
    }
}

/// An unfinished write that was moved out of the log when the store was opened.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TornTail {
    /// The file, within the store's directory, that now holds the bytes. There is none if the disk
    /// had no room for it.
    pub file: Option<String>,
    /// The segment that they were in.
    pub segment: u32,
    /// Where they started in it.
    pub offset: u64,
    /// How many there are.
    pub bytes: u64,
}
