//! Reading a store's records with no lock, for a reader that only looks.

use std::io;

use jms_core::Result;

use super::directory::{Contents, Listing, segment_name};
use super::record::FRAME_BYTES;
use super::{Location, Visitor, check, errors};
use crate::disk::{Access, Disk, DiskFile};

/// Hands `visit` every record that an opening would, or fails as that would. A directory that has
/// no store yet has no records.
pub fn replay(snapshot: &dyn Disk, visit: &mut Visitor<'_>) -> Result<()> {
    if matches!(Listing::read(snapshot)?.contents(snapshot)?, Contents::Nothing) {
        return Ok(());
    }
    let damage = check(snapshot, visit)?.damage;
    damage.first().map_or(Ok(()), |damage| Err(errors::damaged(snapshot, damage)))
}

/// Reads again the records that [`replay`] has verified.
#[derive(Default)]
#[allow(missing_debug_implementations, reason = "a file has nothing to show")]
pub struct Rereader {
    open: Option<(u32, Box<dyn DiskFile>)>,
}

impl Rereader {
    /// Fails if an owner has deleted the record's segment since.
    pub fn payload(&mut self, disk: &dyn Disk, location: Location) -> io::Result<Vec<u8>> {
        let open = match self.open.take().filter(|(number, _)| *number == location.segment) {
            Some(open) => open,
            None => (location.segment, disk.open(&segment_name(location.segment), Access::Read)?),
        };
        let mut payload = vec![0; (location.len as usize).saturating_sub(FRAME_BYTES)];
        let offset = u64::from(location.offset) + FRAME_BYTES as u64;
        self.open.insert(open).1.read_at(offset, &mut payload).map(|()| payload)
    }
}
