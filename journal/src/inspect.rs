//! Reading a store without changing it.

use jms_core::Result;

use super::directory::{Contents, Listing};
use super::format::{Identity, SMALLEST_SECTOR};
use super::scan::{Mode, Scan};
use super::segment_reader::SegmentReader;
use super::{GroupVisitor, Report, Visitor, errors};
use crate::disk::{Access, Disk};

/// Verifies a store, and visits the records of every intact batch. Nothing on disk changes.
///
/// An error from `visit` is reported as damage at that record. The store opens exactly when the
/// report has no [damage](Report::damage).
///
/// # Errors
///
/// If there is no store, or it is open, unreadable or from a newer version. Damage is not an error.
pub fn check(disk: &dyn Disk, visit: &mut Visitor<'_>) -> Result<Report> {
    inspect(disk, Mode::Check, &mut |location, payload, _| visit(location, payload))
}

/// Visits, in order, every record of every whole group that still verifies, even within damage or
/// a torn tail. Nothing on disk changes. The report lists what was [lost](Report::lost).
///
/// # Errors
///
/// As for [`check`], and the first error from `visit`, unchanged.
pub fn salvage(disk: &dyn Disk, visit: &mut Visitor<'_>) -> Result<Report> {
    salvage_groups(disk, &mut |location, payload, _| visit(location, payload))
}

/// As [`salvage`], for a caller that may have to drop a whole group itself.
pub fn salvage_groups(disk: &dyn Disk, visit: &mut GroupVisitor<'_>) -> Result<Report> {
    inspect(disk, Mode::Salvage, visit)
}

fn inspect(disk: &dyn Disk, mode: Mode, visit: &mut GroupVisitor<'_>) -> Result<Report> {
    if matches!(Listing::read(disk)?.contents(disk)?, Contents::Nothing) {
        return Err(errors::no_store(disk));
    }
    let _lock =
        disk.lock(Access::Read).map_err(|error| errors::on_directory(disk, "lock", error))?;
    let listing = Listing::read(disk)?;
    let (identity, damage) = match listing.contents(disk)? {
        Contents::Nothing => return Err(errors::no_store(disk)),
        Contents::AlmostCreated(_) => return Ok(Report::default()),
        Contents::Store(identity) => (Some(identity), None),
        Contents::Unidentified(damage) => (identity_of(disk, &listing.segments)?, Some(damage)),
    };
    // Every sector size is a multiple of the smallest, so that one finds every batch.
    let guess = Identity { sector_bytes: SMALLEST_SECTOR, store_id: [0; 16] };
    let mut scan = Scan::new(disk, identity.unwrap_or(guess), mode, Some(visit));
    scan.log(&listing.segments)?;

    let mut report = scan.report;
    report.store_id = identity.map(|identity| identity.store_id);
    report.damage.extend(damage);
    report.damage.sort();
    report.lost.sort();
    Ok(report)
}

fn identity_of(disk: &dyn Disk, segments: &[u32]) -> Result<Option<Identity>> {
    for &number in segments.iter().rev() {
        let header = SegmentReader::open(disk, number, SMALLEST_SECTOR.into())?.header()?;
        if let Some(header) = header {
            return Ok(Some(header.identity));
        }
    }
    Ok(None)
}
