//! A topic's retained messages on disk, in records and in the archive's chunks.

use bincode::{BorrowDecode, Encode};
use jms_core::Result;
use serde::{Deserialize, Serialize};

use super::codec::{Reader, malformed, put};
use crate::journal::ChunkLocation;

/// A retained message's place in the past of all topics.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, BorrowDecode)]
pub(crate) struct Arrival {
    pub(crate) seq: u64,
    /// When it reached its topic.
    pub(crate) at: u64,
    pub(crate) footprint: u32,
}

/// Where a run of one topic's messages is in the archive, and what they add up to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, BorrowDecode)]
pub(crate) struct Chunk {
    pub(crate) first_seq: u64,
    pub(crate) last_seq: u64,
    /// The latest of their arrivals.
    pub(crate) latest: u64,
    pub(crate) messages: u64,
    /// The sum of their footprints.
    pub(crate) bytes: u64,
    file: u32,
    offset: u32,
    len: u32,
    checksum: u32,
}

impl Chunk {
    pub(crate) fn location(&self) -> ChunkLocation {
        let Self { file, offset, len, checksum, .. } = *self;
        ChunkLocation { file, offset, len, checksum }
    }

    pub(crate) fn at(self, ChunkLocation { file, offset, len, checksum }: ChunkLocation) -> Self {
        Self { file, offset, len, checksum, ..self }
    }
}

/// A chunk is its topic's name, and then each message behind its [`Arrival`].
pub(crate) struct ChunkContents<'a> {
    pub(crate) topic: &'a str,
    rest: Reader<'a>,
}

impl<'a> ChunkContents<'a> {
    pub(crate) fn begin(topic: &str) -> Vec<u8> {
        let mut chunk = Vec::new();
        put(&mut chunk, topic);
        chunk
    }

    pub(crate) fn push(chunk: &mut Vec<u8>, arrival: Arrival, message: &[u8]) {
        put(chunk, (arrival, message));
    }

    pub(crate) fn read(chunk: &'a [u8]) -> Result<Self> {
        let mut rest = Reader(chunk);
        Ok(Self { topic: rest.get()?, rest })
    }

    /// The next message, for `read_message`.
    #[inline]
    pub(crate) fn next(&mut self) -> Result<Option<(Arrival, &'a [u8])>> {
        (!self.rest.0.is_empty()).then(|| self.rest.get()).transpose()
    }

    pub(crate) fn sum_up(mut self, location: ChunkLocation) -> Result<Chunk> {
        let mut chunk = Chunk { first_seq: u64::MAX, ..Chunk::default() };
        while let Some((Arrival { seq, at, footprint }, _)) = self.next()? {
            (chunk.first_seq, chunk.last_seq) = (chunk.first_seq.min(seq), seq);
            (chunk.latest, chunk.messages) = (chunk.latest.max(at), chunk.messages + 1);
            chunk.bytes += u64::from(footprint);
        }
        (chunk.messages > 0)
            .then(|| chunk.at(location))
            .ok_or_else(|| malformed("a chunk is empty"))
    }
}

/// How far a subscription has come through its topic's past, and which of that it wants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, BorrowDecode, Serialize, Deserialize)]
pub(crate) struct Position {
    /// It is done with the messages below this number.
    pub(crate) next: u64,
    /// Messages above this number came after it began, and it wants all of those.
    pub(crate) newest: u64,
    /// What had passed its topic's `retain` by this time is left out.
    pub(crate) began: u64,
    /// It leaves out what arrived before this time.
    pub(crate) since: u64,
    /// Whether it wants only the last message of each key.
    pub(crate) is_last_only: bool,
}
