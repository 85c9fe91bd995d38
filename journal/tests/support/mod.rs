//! What the journal's tests share.

#![allow(dead_code, reason = "each test program uses a part")]

use jms_core::{Error, Result};
use jms_journal::disk::{Disk, SimDisk};
use jms_journal::{self as journal, Batch, Journal, Location, Options, Report};

pub(crate) const SECTOR: u64 = 512;
pub(crate) const ENTROPY: [u8; 16] = *b"0123456789abcdef";

/// Sizes at which a few dozen batches meet every boundary.
pub(crate) fn small() -> Options {
    Options {
        segment_bytes: 8 << 10,
        first_allocation: 2 << 10,
        largest_allocation: 4 << 10,
        sector_bytes: SECTOR as u32,
        reserve_slack: 8 << 10,
    }
}

pub(crate) type Records = Vec<(Location, Vec<u8>)>;

pub(crate) fn open_with(
    disk: &(impl Disk + Clone + 'static),
    options: Options,
) -> Result<(Journal, Records)> {
    let mut records = Vec::new();
    let journal = Journal::open(Box::new(disk.clone()), options, ENTROPY, &mut |at, payload| {
        records.push((at, payload.to_vec()));
        Ok(())
    })?;
    Ok((journal, records))
}

pub(crate) fn open(disk: &(impl Disk + Clone + 'static)) -> (Journal, Records) {
    open_with(disk, small()).unwrap()
}

pub(crate) fn refusal(disk: &(impl Disk + Clone + 'static)) -> Error {
    open_with(disk, small()).map(|(journal, _)| journal).unwrap_err()
}

pub(crate) fn check(disk: &dyn Disk) -> Report {
    journal::check(disk, &mut |_, _| Ok(())).unwrap()
}

pub(crate) fn salvage(disk: &dyn Disk) -> (Report, Records) {
    let mut records = Vec::new();
    let report = journal::salvage(disk, &mut |at, payload| {
        records.push((at, payload.to_vec()));
        Ok(())
    });
    (report.unwrap(), records)
}

/// Appends one batch, in which each inner list is a group.
pub(crate) fn append_groups(journal: &mut Journal, groups: &[Vec<Vec<u8>>]) -> Result<Records> {
    let mut batch = Batch::default();
    let mut spans = Vec::new();
    for group in groups {
        for payload in group {
            spans.push((batch.push(|bytes| bytes.extend_from_slice(payload)), payload.clone()));
        }
        batch.end_group();
    }
    let placed = journal.append(&mut batch)?;
    Ok(spans.into_iter().map(|(span, payload)| (placed.locate(span), payload)).collect())
}

pub(crate) fn append(journal: &mut Journal, payload: &[u8]) -> Result<Records> {
    append_groups(journal, &[vec![payload.to_vec()]])
}

pub(crate) fn read(journal: &mut Journal, locations: &[Location]) -> Result<Records> {
    let mut records = Vec::new();
    journal.read(locations, &mut |index, payload| {
        records.push((locations[index], payload.to_vec()));
        Ok(())
    })?;
    Ok(records)
}

pub(crate) fn locations(records: &[(Location, Vec<u8>)]) -> Vec<Location> {
    records.iter().map(|(location, _)| *location).collect()
}

pub(crate) fn segment_name(number: u32) -> String {
    format!("{number:010}.journal")
}

pub(crate) fn files(disk: &SimDisk) -> Vec<(String, Option<Vec<u8>>)> {
    disk.file_names().into_iter().map(|name| (name.clone(), disk.contents(&name))).collect()
}

/// A copy of the disk in which one file differs.
pub(crate) fn edited(disk: &SimDisk, file: &str, edit: impl FnOnce(&mut Vec<u8>)) -> SimDisk {
    let (disk, mut bytes) = (disk.snapshot(), disk.contents(file).unwrap());
    edit(&mut bytes);
    disk.set_contents(file, &bytes);
    disk
}

#[track_caller]
pub(crate) fn assert_mentions(error: &Error, parts: &[&str]) {
    for part in parts {
        assert!(error.to_string().contains(part), "{part:?} is not in {error:?}");
    }
}

/// A seeded generator for workloads.
pub(crate) struct Dice(pub(crate) u64);

impl Dice {
    pub(crate) fn below(&mut self, bound: u64) -> u64 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.0 >> 33) % bound
    }

    pub(crate) fn payload(&mut self, longest: u64) -> Vec<u8> {
        let len = self.below(longest + 1) as usize;
        let mut payload = self.below(u32::MAX.into()).to_le_bytes().repeat(len / 8 + 1);
        payload.truncate(len);
        payload
    }
}
