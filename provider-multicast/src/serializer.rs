//! Gathers frames that go to the same links into batches, and cuts those into blocks.

use smallvec::SmallVec;

use crate::wire::{Data, LinkNo};

/// A batch is freed only when all its blocks are acknowledged, so it should not grow for ever.
const FULL_BYTES: usize = 256 << 10;

/// Links, in rising order.
pub(crate) type Audience = SmallVec<[LinkNo; 4]>;

/// Whole frames, which each link of the audience carries with nothing in between.
#[derive(Debug)]
pub(crate) struct FrameBatch {
    pub(crate) audience: Audience,
    pub(crate) bytes: Vec<u8>,
}

#[derive(Debug, Default)]
pub(crate) struct Serializer {
    batches: Vec<FrameBatch>,
}

impl Serializer {
    pub(crate) fn bytes_for(&self, link: LinkNo) -> usize {
        let batches = self.batches.iter().filter(|batch| batch.audience.contains(&link));
        batches.map(|batch| batch.bytes.len()).sum()
    }

    /// Where to append the next frame for these links.
    pub(crate) fn stream_to(&mut self, audience: &[LinkNo]) -> &mut Vec<u8> {
        // A frame can join a batch unless a later one goes to any of the same links.
        let meets = |batch: &FrameBatch| batch.audience.iter().any(|link| audience.contains(link));
        let joinable = self.batches.iter().rposition(meets).filter(|at| {
            let batch = &self.batches[*at];
            *batch.audience == *audience && batch.bytes.len() < FULL_BYTES
        });
        let at = joinable.unwrap_or_else(|| {
            self.batches.push(FrameBatch { audience: audience.into(), bytes: Vec::new() });
            self.batches.len() - 1
        });
        &mut self.batches[at].bytes
    }

    pub(crate) fn take_batches(&mut self) -> Vec<FrameBatch> {
        std::mem::take(&mut self.batches)
    }
}

/// A batch, cut so that each block fills a datagram that names the whole audience.
#[derive(Debug)]
pub(crate) struct Blocks {
    /// Rises with each batch, so it gives every link the same order.
    pub(crate) serial: u64,
    pub(crate) audience: Audience,
    bytes: Vec<u8>,
    block_bytes: usize,
}

impl Blocks {
    pub(crate) fn cut(batch: FrameBatch, serial: u64, packet_bytes: usize) -> Self {
        let block_bytes = packet_bytes - Data::overhead(batch.audience.len());
        Self { serial, audience: batch.audience, bytes: batch.bytes, block_bytes }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes.len()
    }

    pub(crate) fn count(&self) -> usize {
        self.bytes.len().div_ceil(self.block_bytes)
    }

    pub(crate) fn get(&self, index: usize) -> &[u8] {
        let start = index * self.block_bytes;
        &self.bytes[start..self.bytes.len().min(start + self.block_bytes)]
    }
}
