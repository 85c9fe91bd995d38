//! Gathers frames that go to the same links into parcels, and cuts those into blocks.

use smallvec::SmallVec;

use crate::wire::{Data, LinkNo};

/// A parcel is freed only when all its blocks are acknowledged, so it should not grow for ever.
const FULL_BYTES: usize = 256 << 10;

/// Links, in rising order.
pub(crate) type Audience = SmallVec<[LinkNo; 4]>;

/// Whole frames, which each link of the audience carries with nothing in between.
#[derive(Debug)]
pub(crate) struct Parcel {
    pub(crate) audience: Audience,
    pub(crate) bytes: Vec<u8>,
}

#[derive(Debug, Default)]
pub(crate) struct Serializer {
    parcels: Vec<Parcel>,
}

impl Serializer {
    pub(crate) fn bytes_for(&self, link: LinkNo) -> usize {
        let parcels = self.parcels.iter().filter(|parcel| parcel.audience.contains(&link));
        parcels.map(|parcel| parcel.bytes.len()).sum()
    }

    /// Where to append the next frame for these links.
    pub(crate) fn stream_to(&mut self, audience: &[LinkNo]) -> &mut Vec<u8> {
        // A frame can join a parcel unless a later one goes to any of the same links.
        let meets = |parcel: &Parcel| parcel.audience.iter().any(|link| audience.contains(link));
        let joinable = self.parcels.iter().rposition(meets).filter(|at| {
            let parcel = &self.parcels[*at];
            *parcel.audience == *audience && parcel.bytes.len() < FULL_BYTES
        });
        let at = joinable.unwrap_or_else(|| {
            self.parcels.push(Parcel { audience: audience.into(), bytes: Vec::new() });
            self.parcels.len() - 1
        });
        &mut self.parcels[at].bytes
    }

    pub(crate) fn take_parcels(&mut self) -> Vec<Parcel> {
        std::mem::take(&mut self.parcels)
    }
}

/// A parcel, cut so that each block fills a datagram that names the whole audience.
#[derive(Debug)]
pub(crate) struct Blocks {
    /// Rises with each parcel, so it gives every link the same order.
    pub(crate) serial: u64,
    pub(crate) audience: Audience,
    bytes: Vec<u8>,
    block_bytes: usize,
}

impl Blocks {
    pub(crate) fn cut(parcel: Parcel, serial: u64, packet_bytes: usize) -> Self {
        let block_bytes = packet_bytes - Data::overhead(parcel.audience.len());
        Self { serial, audience: parcel.audience, bytes: parcel.bytes, block_bytes }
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
