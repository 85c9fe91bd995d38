//! The journal's sizes.

use jms_core::{Error, ErrorKind, Result};

use super::format::is_sector_size;

/// With the largest batch and allocation on top, offsets in a segment still fit 32 bits.
const MAX_SEGMENT_BYTES: u64 = 1 << 30;
const MAX_ALLOCATION: u64 = 1 << 28;

/// The journal's sizes. Only the sector size is recorded in the store; the others may change from
/// one opening to the next, and are brought into range if they are out of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Options {
    /// A new segment is started once the active one passes this. From two sectors to 1 GiB; 16 MiB
    /// by default.
    pub segment_bytes: u64,
    /// The first step of zero-filling ahead of use; 64 KiB by default.
    pub first_allocation: u64,
    /// Steps double up to this, which is at most a segment and 256 MiB; 4 MiB by default.
    pub largest_allocation: u64,
    /// The alignment of batches in a new store. A power of two from 512 to 65,536; 4,096 by default.
    pub sector_bytes: u32,
    /// What the reserve holds beyond the size of the largest segment; 256 KiB by default.
    pub reserve_slack: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            segment_bytes: 16 << 20,
            first_allocation: 64 << 10,
            largest_allocation: 4 << 20,
            sector_bytes: 4096,
            reserve_slack: 256 << 10,
        }
    }
}

impl Options {
    pub(crate) fn validate(&self) -> Result<()> {
        if is_sector_size(self.sector_bytes) {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::InvalidConfiguration,
            format!(
                "a sector cannot have {} bytes; use a power of two from 512 to 65536",
                self.sector_bytes
            ),
        ))
    }

    /// Brings the sizes into range for a store with this sector size.
    pub(crate) fn fitted(self, sector_bytes: u32) -> Self {
        let sector = u64::from(sector_bytes);
        let segment_bytes = self.segment_bytes.clamp(2 * sector, MAX_SEGMENT_BYTES);
        let largest_allocation =
            self.largest_allocation.clamp(sector, segment_bytes.min(MAX_ALLOCATION));
        Self {
            segment_bytes,
            first_allocation: self.first_allocation.clamp(sector, largest_allocation),
            largest_allocation,
            sector_bytes,
            reserve_slack: self.reserve_slack.min(u64::MAX / 2),
        }
    }
}
