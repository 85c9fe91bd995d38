//! Making a new store.

use jms_core::Result;

use super::directory::{FIRST_SEGMENT, STORE_FILE, segment_name, unfinished};
use super::format::{Identity, SegmentHeader, new_salt};
use super::zeros::zero_fill;
use super::{Options, errors};
use crate::disk::Disk;

/// Both files are durable under temporary names before either gets its real one. A crash therefore
/// leaves either no real name or a creation that can be finished, and never what deleting a file of
/// a real store leaves. The caller syncs the renames.
pub(crate) fn create_store(disk: &dyn Disk, options: Options, entropy: [u8; 16]) -> Result<()> {
    let identity = Identity { sector_bytes: options.sector_bytes, store_id: entropy };
    let header = SegmentHeader {
        identity,
        number: FIRST_SEGMENT,
        salt: new_salt(&entropy, FIRST_SEGMENT),
        floor: FIRST_SEGMENT,
        previous_synced: 0,
    };
    let first_allocation = options.fitted(options.sector_bytes).first_allocation;
    let segment_bytes = identity.sector() + first_allocation.next_multiple_of(identity.sector());
    let segment = segment_name(FIRST_SEGMENT);

    write_unfinished(disk, STORE_FILE, &identity.encode(), 0)?;
    write_unfinished(disk, &segment, &header.encode(), segment_bytes)?;
    sync_dir(disk)?;
    finish(disk, STORE_FILE)?;
    finish(disk, &segment)
}

fn write_unfinished(disk: &dyn Disk, name: &str, start: &[u8], zeros_until: u64) -> Result<()> {
    let name = unfinished(name);
    let write = || {
        let file = disk.create(&name)?;
        file.write_at(0, start)?;
        zero_fill(&*file, start.len() as u64..zeros_until)?;
        file.sync()
    };
    write().map_err(|error| errors::on_file(disk, "write", &name, error))
}

/// Gives an unfinished file its real name.
pub(crate) fn finish(disk: &dyn Disk, name: &str) -> Result<()> {
    disk.rename(&unfinished(name), name)
        .map_err(|error| errors::on_file(disk, "create", name, error))
}

pub(crate) fn sync_dir(disk: &dyn Disk) -> Result<()> {
    disk.sync_dir().map_err(|error| errors::on_directory(disk, "sync", error))
}
