//! One simulated file: what the page cache shows, and what the medium holds.

use std::ops::Range;

use super::SyncFailure;
use super::random::Random;

const SECTOR: usize = 512;

#[derive(Clone, Debug, Default)]
pub(super) struct Inode {
    cached: Vec<u8>,
    durable: Vec<u8>,
    /// Runs of sector numbers written since the last sync. They may overlap.
    dirty: Vec<Range<usize>>,
    /// The shortest that the file has been since the last sync.
    shortest: usize,
}

impl Inode {
    pub(super) fn holding(bytes: &[u8]) -> Self {
        let (cached, durable) = (bytes.to_vec(), bytes.to_vec());
        Self { cached, durable, dirty: Vec::new(), shortest: bytes.len() }
    }

    pub(super) fn contents(&self) -> &[u8] {
        &self.cached
    }

    pub(super) fn write(&mut self, offset: usize, bytes: &[u8]) {
        if bytes.is_empty() {
            return;
        }
        let end = offset + bytes.len();
        if end > self.cached.len() {
            resize(&mut self.cached, end);
        }
        self.cached[offset..end].copy_from_slice(bytes);
        self.dirty.push(offset / SECTOR..end.div_ceil(SECTOR));
    }

    pub(super) fn set_len(&mut self, len: usize) {
        resize(&mut self.cached, len);
        self.shortest = self.shortest.min(len);
    }

    pub(super) fn flip_bit(&mut self, offset: usize, bit: u8) {
        for copy in [&mut self.cached, &mut self.durable] {
            if let Some(byte) = copy.get_mut(offset) {
                *byte ^= 1 << (bit % 8);
            }
        }
    }

    pub(super) fn sync(&mut self) {
        self.sync_len();
        for run in self.dirty.drain(..) {
            let bytes = byte_range(run, self.cached.len());
            self.durable[bytes.clone()].copy_from_slice(&self.cached[bytes]);
        }
    }

    /// Some dirty sectors reach the medium. No later sync writes the others.
    pub(super) fn fail_sync(&mut self, failure: SyncFailure, random: &mut Random) {
        self.sync_len();
        for sector in self.take_dirty_sectors() {
            let bytes = byte_range(sector..sector + 1, self.cached.len());
            if random.coin() {
                self.durable[bytes.clone()].copy_from_slice(&self.cached[bytes]);
            } else if failure == SyncFailure::DropPages {
                self.cached[bytes.clone()].copy_from_slice(&self.durable[bytes]);
            }
        }
    }

    pub(super) fn lose_power(&mut self, random: &mut Random) {
        match random.up_to(2) {
            0 => {}
            1 => self.sync_len(),
            _ => {
                self.durable.truncate(self.shortest);
                let grown = random.up_to(self.cached.len() - self.shortest);
                resize(&mut self.durable, self.shortest + grown);
            }
        }
        // Even odds for every sector would almost never leave a long write whole, or wholly lost.
        let eighths_kept = [0, 4, 7, 8][random.up_to(3)];
        let tears = random.coin();
        for sector in self.take_dirty_sectors() {
            let bytes = byte_range(sector..sector + 1, self.cached.len().min(self.durable.len()));
            let (old, new) = (&mut self.durable[bytes.clone()], &self.cached[bytes]);
            if old == new {
                continue;
            }
            if random.up_to(7) < eighths_kept {
                old.copy_from_slice(new);
            } else if tears && random.coin() {
                tear(old, new, random);
            }
        }
        self.cached.clone_from(&self.durable);
        self.shortest = self.cached.len();
    }

    fn sync_len(&mut self) {
        self.durable.truncate(self.shortest);
        resize(&mut self.durable, self.cached.len());
        self.shortest = self.cached.len();
    }

    fn take_dirty_sectors(&mut self) -> Vec<usize> {
        let mut sectors: Vec<usize> = self.dirty.drain(..).flatten().collect();
        sectors.sort_unstable();
        sectors.dedup();
        sectors
    }
}

fn tear(old: &mut [u8], new: &[u8], random: &mut Random) {
    let cut = random.up_to(new.len());
    match random.up_to(2) {
        0 => old[..cut].copy_from_slice(&new[..cut]),
        1 => old[cut..].copy_from_slice(&new[cut..]),
        _ => random.fill(old),
    }
}

fn byte_range(sectors: Range<usize>, file_len: usize) -> Range<usize> {
    (sectors.start * SECTOR).min(file_len)..(sectors.end * SECTOR).min(file_len)
}

/// `Vec::resize` goes byte by byte in a debug build.
fn resize(bytes: &mut Vec<u8>, len: usize) {
    match len.checked_sub(bytes.len()) {
        Some(growth) => bytes.extend_from_slice(&vec![0; growth]),
        None => bytes.truncate(len),
    }
}
