//! Zero-filling ahead of use, starting new segments, and coping with a full disk.

use std::io;
use std::ops::Range;

use jms_core::{Error, ErrorKind, Result};

use super::directory::{segment_name, unfinished};
use super::format::{BATCH_HEADER_BYTES, BatchKind, SegmentHeader, new_salt, padded_batch_bytes};
use super::reserve::Reserve;
use super::zeros::zero_fill;
use super::{ActiveSegment, Journal, MAX_BATCH_BYTES, errors};
use crate::disk::DiskFile;

/// Sectors that records leave free: one each for a floor and a seal, which must not depend on free
/// space, and the one by which the file always extends past its last batch.
const SPARE_SECTORS: u64 = 3;

/// Which segment is to have more room.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Target {
    Active,
    Next,
}

#[derive(Clone, Copy)]
struct Allocation {
    target: Target,
    file_bytes: u64,
    growth: u64,
}

impl Journal {
    /// The largest [`Batch::len`](super::Batch::len) that one append can take with no allocation.
    pub fn room(&self) -> u64 {
        let overhead = SPARE_SECTORS * self.identity.sector() + BATCH_HEADER_BYTES as u64;
        (self.active.allocated - self.active.end).saturating_sub(overhead).min(MAX_BATCH_BYTES)
    }

    /// `None` while the reserve is whole. Once it has been drawn on or could not be kept, an
    /// estimate of the bytes that can still be written.
    pub fn spare(&self) -> Option<u64> {
        let Reserve { depleted, bytes, free_outside, .. } = self.reserve;
        depleted.then(|| self.room() + bytes + free_outside)
    }

    /// Zero-fills ahead until [`room`](Journal::room) is at least `wanted`, starts a new segment if
    /// the active one has passed its size, and keeps the reserve whole. With nothing to do, it
    /// makes no system call.
    ///
    /// Says `false`, and holds on to nothing but what the reserve lacked, if the disk is too full
    /// for `wanted` and the reserve together, or no batch can be that large.
    pub fn make_room(&mut self, wanted: u64) -> Result<bool> {
        self.ensure_healthy()?;
        if !self.keep_reserve()? || wanted > MAX_BATCH_BYTES {
            return Ok(false);
        }
        let target = self.natural_target();
        let comfortable = wanted.max(self.step / 4);
        if target == Target::Active && self.room() >= comfortable {
            return Ok(true);
        }
        if self.allocate_with_reserve(self.plan(target, self.footprint(comfortable), self.step))? {
            self.double_step();
            return Ok(true);
        }
        // Small steps also keep it cheap to fail again after the next batch.
        self.step = self.options.first_allocation;
        if target == Target::Next || self.room() < wanted {
            self.allocate_with_reserve(self.plan(target, self.footprint(wanted), 0))?;
        }
        Ok(self.room() >= wanted)
    }

    /// Starts a new segment now, with only a first step of [room](Journal::room). Everything
    /// appended so far becomes durable. May spend the reserve.
    pub fn roll(&mut self) -> Result<()> {
        self.ensure_healthy()?;
        self.step = self.options.first_allocation;
        self.allocate_at_any_cost(Target::Next, self.footprint(0))
    }

    pub(crate) fn ensure_room_for_records(&mut self, payload_bytes: u64) -> Result<()> {
        if self.room() >= payload_bytes {
            return Ok(());
        }
        self.allocate_at_any_cost(self.natural_target(), self.footprint(payload_bytes))
    }

    /// For a batch with no records, which may use the spare sectors.
    pub(crate) fn ensure_room_for_marker(&mut self) -> Result<()> {
        let footprint = 2 * self.identity.sector();
        if self.active.end + footprint <= self.active.allocated {
            return Ok(());
        }
        self.allocate_at_any_cost(Target::Active, footprint)
    }

    /// Fills the reserve as far as the disk allows, and says whether it is whole.
    pub(crate) fn keep_reserve(&mut self) -> Result<bool> {
        let whole = self.reserve.grow(&*self.disk, self.reserve_target())?;
        self.reserve.depleted = !whole;
        Ok(whole)
    }

    /// Tries again while the disk is full and there is ballast to give up, `bytes` at first.
    pub(crate) fn with_reserve<T>(
        &mut self,
        mut bytes: u64,
        attempt: impl Fn(&Self) -> io::Result<T>,
    ) -> Result<io::Result<T>> {
        loop {
            let outcome = attempt(self);
            let is_full = outcome.as_ref().is_err_and(errors::is_full);
            if !is_full || !self.reserve.release(&*self.disk, bytes)? {
                return Ok(outcome);
            }
            bytes = bytes.saturating_mul(2);
        }
    }

    /// Drops ballast that only an unusually large segment called for. What ordinary segments call
    /// for stays, or it would be written again for each of them.
    pub(crate) fn trim_reserve(&mut self) -> Result<()> {
        let options = &self.options;
        let ordinary = options.segment_bytes + options.largest_allocation + options.reserve_slack;
        self.reserve.shrink(&*self.disk, self.reserve_target().max(ordinary))
    }

    /// Counting what is allocated, not what is used, makes the reserve grow in the same steps.
    fn reserve_target(&self) -> u64 {
        self.closed.largest_bytes.max(self.active.allocated) + self.options.reserve_slack
    }

    fn natural_target(&self) -> Target {
        if self.active.end >= self.options.segment_bytes { Target::Next } else { Target::Active }
    }

    fn footprint(&self, payload_bytes: u64) -> u64 {
        let sector = self.identity.sector();
        padded_batch_bytes(payload_bytes, sector) + SPARE_SECTORS * sector
    }

    fn double_step(&mut self) {
        self.step = (self.step * 2).min(self.options.largest_allocation);
    }

    /// Space for `footprint` now, and for up to `ahead` more if the segment will get to use it.
    fn plan(&self, target: Target, footprint: u64, ahead: u64) -> Allocation {
        let sector = self.identity.sector();
        let (end, allocated) = match target {
            Target::Active => (self.active.end, self.active.allocated),
            Target::Next => (sector, 0),
        };
        let least = allocated.max(end + footprint);
        let useful = self.options.segment_bytes + footprint;
        let file_bytes = (least + ahead).min(useful).max(least).next_multiple_of(sector);
        Allocation { target, file_bytes, growth: file_bytes - allocated }
    }

    fn allocate_with_reserve(&mut self, allocation: Allocation) -> Result<bool> {
        let present = self.reserve_target();
        let future = present.max(allocation.file_bytes + self.options.reserve_slack);
        if self.reserve.grow(&*self.disk, future)? && self.allocate(allocation)? {
            return Ok(true);
        }
        self.reserve.shrink(&*self.disk, present)?;
        Ok(false)
    }

    fn allocate_at_any_cost(&mut self, target: Target, footprint: u64) -> Result<()> {
        if !self.reserve.depleted && self.allocate(self.plan(target, footprint, self.step))? {
            self.double_step();
            return Ok(());
        }
        self.step = self.options.first_allocation;
        let small = self.plan(target, footprint, self.step.min(self.options.reserve_slack / 4));
        let mut release = 0;
        while !self.allocate(small)? {
            // Doubling outruns a file system's overhead, and others who take what we give back.
            let shortfall = small.growth.saturating_sub(self.reserve.free_outside);
            release = shortfall.max(2 * release).max(self.identity.sector());
            if self.reserve.release(&*self.disk, release)? {
                continue;
            }
            if self.allocate(self.plan(target, footprint, 0))? {
                break;
            }
            self.keep_reserve()?;
            return Err(errors::full(&*self.disk));
        }
        Ok(())
    }

    /// Says `false`, with nothing changed, if the disk is too full.
    fn allocate(&mut self, allocation: Allocation) -> Result<bool> {
        let outcome = match allocation.target {
            Target::Active => self.extend(allocation.file_bytes)?,
            Target::Next => self.start_next(allocation.file_bytes)?,
        };
        match outcome {
            Ok(()) => Ok(true),
            Err(error) if errors::is_full(&error) => Ok(false),
            Err(error) => Err(errors::on_directory(&*self.disk, "allocate space in", error)),
        }
    }

    /// The inner error is one that has left the journal as it was.
    fn extend(&mut self, file_bytes: u64) -> Result<io::Result<()>> {
        let growth = self.active.allocated..file_bytes;
        if let Err(error) = fill_or_undo(&*self.active.file, growth, &mut self.reserve) {
            return Ok(Err(error));
        }
        // Recovery takes a file that is too short for its batches as damaged, so the length has to
        // be durable before any batch depends on it.
        self.sync_active()?;
        self.active.allocated = file_bytes;
        Ok(Ok(()))
    }

    /// The inner error is one that has left the journal as it was.
    fn start_next(&mut self, file_bytes: u64) -> Result<io::Result<()>> {
        let number = self.active.number.checked_add(1).ok_or_else(|| {
            let description = format!(
                "the store {} has used every segment number; move its messages to a new store",
                self.disk.display_name()
            );
            Error::new(ErrorKind::Storage, description)
        })?;
        // The new header vouches for everything before it.
        self.sync()?;
        let header = SegmentHeader {
            identity: self.identity,
            number,
            salt: new_salt(&self.entropy, number),
            floor: self.oldest_segment(),
            previous_synced: self.active.synced as u32,
        };
        let name = segment_name(number);
        let prepared = self.disk.create(&unfinished(&name)).and_then(|file| {
            fill_or_undo(&*file, 0..file_bytes, &mut self.reserve)?;
            file.write_at(0, &header.encode())?;
            file.sync()?;
            Ok(file)
        });
        let named = prepared.map(|file| (file, self.disk.rename(&unfinished(&name), &name)));
        let file = match named {
            Ok((file, Ok(()))) => file,
            // The rename may have happened all the same, and the new header would then go stale.
            Ok((_, Err(error))) if !errors::is_full(&error) => {
                return Err(self.poison("create", &self.disk.display_file(&name), error));
            }
            Ok((_, Err(error))) | Err(error) => {
                let _ = self.disk.remove(&unfinished(&name));
                return Ok(Err(error));
            }
        };
        if let Err(error) = self.disk.sync_dir() {
            return Err(self.poison("sync", &self.disk.display_name(), error));
        }
        self.write_marker(BatchKind::Continued, header.floor)?;
        self.sync()?;

        let sector = self.identity.sector();
        let next = ActiveSegment {
            file,
            number,
            salt: header.salt,
            end: sector,
            synced: sector,
            allocated: file_bytes,
            last_checksum: 0,
            witness: SegmentHeader::witness(header.salt),
            sealed: false,
        };
        let old = std::mem::replace(&mut self.active, next);
        self.closed.push(old.number, old.end, old.salt, old.witness);
        // If this fails, some zeros stay until the segment is retired.
        if old.allocated > old.end && old.file.set_len(old.end).is_ok() {
            self.reserve.free_outside += old.allocated - old.end;
        }
        Ok(Ok(()))
    }
}

/// Extends a file with zeros, all or nothing, and notes what that shows about the free space.
fn fill_or_undo(file: &dyn DiskFile, growth: Range<u64>, reserve: &mut Reserve) -> io::Result<()> {
    let outcome = zero_fill(file, growth.clone());
    if outcome.is_ok() {
        reserve.free_outside = reserve.free_outside.saturating_sub(growth.end - growth.start);
    } else {
        reserve.free_outside = file.len()?.saturating_sub(growth.start);
        file.set_len(growth.start)?;
    }
    outcome
}
