//! One pass over the log, which tells damage from a torn tail. Opening, checking and salvaging all
//! use it, so they cannot disagree.

use std::cmp::Ordering;
use std::ops::Range;

use jms_core::Result;

use super::directory::{FIRST_SEGMENT, SYNCED_FILE, segment_name};
use super::format::{
    BatchHeader, BatchKind, Identity, SEGMENT_HEADER_BYTES, SegmentHeader, SyncedTo,
};
use super::presence::Witness;
use super::record::{FRAME_BYTES, Frame};
use super::report::{ByteRange, Damage, Report};
use super::segment_reader::{FoundBatch, SegmentReader};
use super::synced::Slots;
use super::{GroupVisitor, Location, errors};
use crate::disk::Disk;

/// As a vouched offset: the segment must be good up to and including its "continued" batch.
const WHOLLY_VOUCHED: u64 = u64::MAX;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    /// Fails at the first damage.
    Replay,
    /// Notes damage, and goes on at the next batch.
    Check,
    /// Also looks for whole groups inside the damage.
    Salvage,
}

/// How a segment ends.
#[derive(Clone, Debug)]
pub(crate) struct ScannedSegment {
    pub(crate) number: u32,
    pub(crate) header: Option<SegmentHeader>,
    pub(crate) salt: u32,
    pub(crate) file_bytes: u64,
    /// The end of the last good batch.
    pub(crate) end: u64,
    pub(crate) last_batch: Option<FoundBatch>,
    pub(crate) torn: Option<Range<u64>>,
}

impl ScannedSegment {
    pub(crate) fn ends_with(&self, kind: BatchKind) -> bool {
        self.last_batch.as_ref().is_some_and(|batch| batch.header.kind == kind)
    }

    pub(crate) fn is_blank(&self) -> bool {
        self.last_batch.is_none() && self.torn.is_none()
    }

    pub(crate) fn witness(&self) -> Witness {
        match &self.last_batch {
            Some(batch) => BatchHeader::witness(batch.offset, batch.checksum),
            None => SegmentHeader::witness(self.salt),
        }
    }

    fn floor(&self) -> Option<u32> {
        let of_last_batch = self.last_batch.as_ref().map(|batch| batch.header.floor);
        of_last_batch.or(self.header.map(|header| header.floor))
    }
}

pub(crate) struct Scan<'a, 'v> {
    disk: &'a dyn Disk,
    identity: Identity,
    mode: Mode,
    visit: Option<&'a mut GroupVisitor<'v>>,
    pub(crate) report: Report,
}

impl<'a, 'v> Scan<'a, 'v> {
    pub(crate) fn new(
        disk: &'a dyn Disk,
        identity: Identity,
        mode: Mode,
        visit: Option<&'a mut GroupVisitor<'v>>,
    ) -> Self {
        Self { disk, identity, mode, visit, report: Report::default() }
    }

    /// Reads the live segments among `numbers`, and returns them in order. Left out are those below
    /// the floor, and a last one that a crash kept from being linked to the log.
    pub(crate) fn log(&mut self, numbers: &[u32]) -> Result<Vec<ScannedSegment>> {
        let (Some(&first), Some(&last)) = (numbers.first(), numbers.last()) else {
            self.missing(FIRST_SEGMENT, "every segment is missing".to_owned())?;
            return Ok(Vec::new());
        };
        let synced_to = self.synced_to()?;
        let noted = |number: u32| match number.cmp(&synced_to.segment) {
            Ordering::Less => WHOLLY_VOUCHED,
            Ordering::Equal => synced_to.offset.into(),
            Ordering::Greater => 0,
        };
        // Only the end of the log says where it starts, so the last segment is read twice.
        let mode = if self.mode == Mode::Replay { Mode::Replay } else { Mode::Check };
        let mut survey = Scan::new(self.disk, self.identity, mode, None);
        let tail = survey.segment(last, 0)?;
        // A floor that was lost with the end of the log does not make retired segments missing.
        let mut floor = tail.floor().unwrap_or(first).max(synced_to.floor.min(first));
        if tail.ends_with(BatchKind::Continued) || synced_to.segment > last {
            self.missing(last.saturating_add(1), "the last segment is missing".to_owned())?;
            floor = floor.max(first);
        }
        let is_unused = tail.is_blank() && survey.report.damage.is_empty() && noted(last) == 0;
        let unused_tail = tail.header.filter(|_| is_unused);

        let mut segments: Vec<ScannedSegment> = Vec::new();
        for &number in numbers.iter().filter(|number| **number >= floor) {
            let expected = segments.last().map_or(floor, |before| before.number + 1);
            match number - expected {
                0 => {}
                1 => self.missing(expected, "the segment is missing".to_owned())?,
                count => self.missing(expected, format!("{count} segments are missing"))?,
            }
            let link_may_be_lost = unused_tail.filter(|_| last - number == 1);
            let vouched = match link_may_be_lost {
                Some(next) => next.previous_synced.into(),
                None if number == last => 0,
                None => WHOLLY_VOUCHED,
            };
            let segment = self.segment(number, vouched.max(noted(number)))?;
            let unlinked = link_may_be_lost.is_some() && !segment.ends_with(BatchKind::Continued);
            self.report.sealed = segment.ends_with(BatchKind::Seal) && segment.torn.is_none();
            segments.push(segment);
            if unlinked {
                break;
            }
        }
        Ok(segments)
    }

    /// What the `synced` file says, or the start of the log if it says nothing.
    fn synced_to(&mut self) -> Result<SyncedTo> {
        let latest = Slots::read(self.disk, self.identity)?.map(Slots::latest);
        if latest == Some(None) {
            self.damage(SYNCED_FILE, 0, "the file fails its checksum, or is another store's")?;
        }
        Ok(latest.flatten().unwrap_or(SyncedTo::NOTHING))
    }

    /// `vouched` is how much of the segment the next one, or the `synced` file, says was synced.
    pub(crate) fn segment(&mut self, number: u32, vouched: u64) -> Result<ScannedSegment> {
        let mut reader = SegmentReader::open(self.disk, number, self.identity.sector())?;
        let header = reader.header()?;
        let misplaced =
            header.filter(|header| (header.identity, header.number) != (self.identity, number));
        let mut segment = ScannedSegment {
            number,
            header: header.filter(|_| misplaced.is_none()),
            salt: 0,
            file_bytes: reader.len,
            end: reader.sector,
            last_batch: None,
            torn: None,
        };
        self.report.segments += 1;
        if let Some(header) = misplaced {
            let whose = if header.identity == self.identity { "this" } else { "another" };
            let problem = format!("the file is segment {} of {whose} store", header.number);
            self.damage(&reader.name, 0, problem)?;
            self.lose(&reader.name, 0..reader.len);
            return Ok(segment);
        }
        if header.is_none() || !reader.is_zero(SEGMENT_HEADER_BYTES as u64..reader.sector)? {
            self.damage(&reader.name, 0, "the segment's header fails its checksum")?;
        }
        match header {
            Some(header) => reader.salt = header.salt,
            None => reader.recover_salt()?,
        }
        segment.salt = reader.salt;
        self.batches(&mut reader, &mut segment, vouched)?;
        Ok(segment)
    }

    fn batches(
        &mut self,
        reader: &mut SegmentReader<'_>,
        segment: &mut ScannedSegment,
        vouched: u64,
    ) -> Result<()> {
        let mut offset = reader.sector;
        // Unknown just after damage.
        let mut previous = Some(0);
        let mut known_remainder = None;
        loop {
            let found = reader.batch_at(offset)?;
            let found =
                found.filter(|batch| previous.is_none_or(|sum| sum == batch.header.previous));
            if let Some(batch) = &found
                && self.visit_if_intact(reader, batch, vouched)?
            {
                self.report.batches += u64::from(batch.header.kind == BatchKind::Records);
                (offset, previous) = (batch.end, Some(batch.checksum));
                (segment.end, segment.last_batch) = (offset, found);
                if segment.ends_with(BatchKind::Continued) {
                    return Ok(());
                }
                continue;
            }

            // Space is synced before it is written to, so no crash explains a file that is short.
            let needed = match &found {
                Some(batch) if batch.header.kind != BatchKind::Continued => batch.end,
                _ => offset,
            };
            if needed + reader.sector > reader.len {
                self.damage(&reader.name, offset, "the file has been cut short")?;
                let rest = found.map_or(offset, |batch| batch.payload.start)..reader.len;
                self.sift(reader, rest)?;
                self.lose(&reader.name, reader.len..reader.len);
                return Ok(());
            }

            let remainder = match known_remainder {
                Some(remainder) => remainder,
                None => *known_remainder.insert(reader.remainder(offset)?),
            };
            if offset >= vouched.max(remainder.vouched) {
                if remainder.written_end > offset {
                    let torn = offset..remainder.written_end;
                    self.report.torn_tail = Some(byte_range(&reader.name, torn.clone()));
                    self.sift(reader, torn.clone())?;
                    segment.torn = Some(torn);
                }
                return Ok(());
            }

            let problem = if reader.is_zero(offset..offset + reader.sector)? {
                "a batch that had been synced is now zeros"
            } else {
                "a batch that had been synced fails its checksum"
            };
            self.damage(&reader.name, offset, problem)?;
            let (suspect, next) = match found {
                Some(batch) if batch.header.kind == BatchKind::Continued => return Ok(()),
                Some(batch) => (batch.payload, Some(batch.end)),
                None => {
                    let next = reader.next_batch(offset + reader.sector)?;
                    let end = vouched.max(remainder.written_end).min(reader.len);
                    (offset..next.unwrap_or(end), next)
                }
            };
            self.sift(reader, suspect)?;
            let Some(next) = next else { return Ok(()) };
            (offset, previous) = (next, None);
        }
    }

    fn visit_if_intact(
        &mut self,
        reader: &mut SegmentReader<'_>,
        batch: &FoundBatch,
        vouched: u64,
    ) -> Result<bool> {
        // A fault in such a batch ends the replay, so one pass can both verify and visit.
        if self.mode == Mode::Replay && batch.end <= vouched {
            let number = reader.number;
            return reader.verify(batch, |offset, frame, payload| {
                self.visit(number, offset, frame, payload)
            });
        }
        let is_intact = reader.is_intact(batch)?;
        if is_intact {
            self.visit_records(reader, batch.payload.clone())?;
        }
        Ok(is_intact)
    }

    /// Visits records that have just been verified.
    fn visit_records(
        &mut self,
        reader: &mut SegmentReader<'_>,
        mut rest: Range<u64>,
    ) -> Result<()> {
        let still_in_memory = reader.holds(&rest);
        while !rest.is_empty() && self.visit.is_some() {
            let offset = rest.start;
            let frame = match still_in_memory {
                true => reader.frame(rest.clone())?,
                false => reader.record(rest.clone())?,
            };
            let Some(frame) = frame else {
                self.lose(&reader.name, rest);
                return self.damage(&reader.name, offset, "a record changed while it was read");
            };
            let (number, len) = (reader.number, frame.record_bytes());
            self.visit(number, offset, frame, &reader.bytes(offset, len)?[FRAME_BYTES..])?;
            rest.start += len;
        }
        Ok(())
    }

    fn visit(&mut self, segment: u32, offset: u64, frame: Frame, payload: &[u8]) -> Result<()> {
        let Some(visit) = self.visit.as_mut() else { return Ok(()) };
        let location =
            Location { segment, offset: offset as u32, len: frame.record_bytes() as u32 };
        self.report.records += 1;
        match visit(location, payload, frame.ends_group()) {
            Err(error) if self.mode != Mode::Salvage => self
                .damage(
                    &segment_name(segment),
                    offset,
                    format!("a record cannot be used ({error})"),
                )
                .map_err(|damage| damage.with_source(error)),
            visited => visited,
        }
    }

    /// Salvages the whole groups in a bad stretch, if that is the mode, and counts the rest as lost.
    fn sift(&mut self, reader: &mut SegmentReader<'_>, mut rest: Range<u64>) -> Result<()> {
        while self.mode == Mode::Salvage
            && let Some(group) = reader.next_group(rest.clone())?
        {
            if group.start > rest.start {
                self.lose(&reader.name, rest.start..group.start);
            }
            rest.start = group.end;
            self.visit_records(reader, group)?;
        }
        if !rest.is_empty() {
            self.lose(&reader.name, rest);
        }
        Ok(())
    }

    fn missing(&mut self, number: u32, problem: String) -> Result<()> {
        let name = segment_name(number);
        self.lose(&name, 0..0);
        self.damage(&name, 0, problem)
    }

    fn lose(&mut self, file: &str, range: Range<u64>) {
        self.report.lost.push(byte_range(file, range));
    }

    fn damage(&mut self, file: &str, offset: u64, problem: impl Into<String>) -> Result<()> {
        let damage = Damage::new(file, offset, problem);
        if self.mode == Mode::Replay {
            return Err(errors::damaged(self.disk, &damage));
        }
        self.report.damage.push(damage);
        Ok(())
    }
}

fn byte_range(file: &str, range: Range<u64>) -> ByteRange {
    ByteRange { file: file.to_owned(), offset: range.start, bytes: range.end - range.start }
}
