//! Finds and verifies batches and records in one segment's file, through one small buffer.

use std::ops::Range;

use jms_core::Result;

use super::directory::segment_name;
use super::errors;
use super::format::{
    BATCH_HEADER_BYTES, BatchHeader, SEGMENT_HEADER_BYTES, SMALLEST_SECTOR, SegmentHeader,
    padded_batch_bytes,
};
use super::record::{FRAME_BYTES, Frame};
use super::zeros::is_zero;
use crate::disk::{Access, Disk, DiskFile};

const READ_AHEAD: u64 = 256 << 10;

/// A batch that may be torn has to verify before any of its records is visited. Up to this size it
/// is held in memory meanwhile; a larger one is read twice.
const LARGEST_HELD_BATCH: u64 = 4 << 20;

/// A batch whose header verifies.
#[derive(Clone, Debug)]
pub(crate) struct FoundBatch {
    pub(crate) header: BatchHeader,
    pub(crate) checksum: u32,
    pub(crate) offset: u64,
    pub(crate) payload: Range<u64>,
    pub(crate) end: u64,
}

/// What follows the place where the good batches stop.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Remainder {
    /// The end of the last sector that is not all zeros, if there is one, or else zero.
    pub(crate) written_end: u64,
    /// The highest offset that any batch there says was synced.
    pub(crate) vouched: u64,
}

pub(crate) struct SegmentReader<'a> {
    disk: &'a dyn Disk,
    file: Box<dyn DiskFile>,
    pub(crate) name: String,
    pub(crate) number: u32,
    pub(crate) len: u64,
    pub(crate) sector: u64,
    pub(crate) salt: u32,
    buffer: Vec<u8>,
    /// The part of the file that the start of the buffer holds.
    buffered: Range<u64>,
}

impl<'a> SegmentReader<'a> {
    pub(crate) fn open(disk: &'a dyn Disk, number: u32, sector: u64) -> Result<Self> {
        let name = segment_name(number);
        let failed = |error| errors::on_file(disk, "read", &name, error);
        let file = disk.open(&name, Access::Read).map_err(failed)?;
        // No batch starts or ends beyond what a location can name.
        let len = file.len().map_err(failed)?.min(u32::MAX.into());
        let (buffer, buffered) = (Vec::new(), 0..0);
        Ok(Self { disk, file, name, number, len, sector, salt: 0, buffer, buffered })
    }

    /// As much of this range as the file has.
    #[inline]
    pub(crate) fn bytes(&mut self, offset: u64, len: u64) -> Result<&[u8]> {
        let (start, end) = (offset.min(self.len), (offset + len).min(self.len));
        if start < self.buffered.start || end > self.buffered.end {
            self.load(start..end.max(start + READ_AHEAD).min(self.len))?;
        }
        let base = self.buffered.start;
        Ok(&self.buffer[(start - base) as usize..(end - base) as usize])
    }

    #[cold]
    fn load(&mut self, wanted: Range<u64>) -> Result<()> {
        let held = std::mem::take(&mut self.buffered);
        let mut kept = 0;
        if held.contains(&wanted.start) {
            let overlap = (wanted.start - held.start) as usize..(held.end - held.start) as usize;
            kept = overlap.len();
            self.buffer.copy_within(overlap, 0);
        }
        let len = (wanted.end - wanted.start) as usize;
        if len > self.buffer.len() {
            let smaller = std::mem::replace(&mut self.buffer, vec![0; len]);
            self.buffer[..kept].copy_from_slice(&smaller[..kept]);
        }
        self.file
            .read_at(wanted.start + kept as u64, &mut self.buffer[kept..len])
            .map_err(|error| errors::on_file(self.disk, "read", &self.name, error))?;
        self.buffered = wanted;
        Ok(())
    }

    pub(crate) fn header(&mut self) -> Result<Option<SegmentHeader>> {
        Ok(SegmentHeader::decode(self.bytes(0, SEGMENT_HEADER_BYTES as u64)?))
    }

    pub(crate) fn is_zero(&mut self, range: Range<u64>) -> Result<bool> {
        Ok(is_zero(self.bytes(range.start, range.end - range.start)?))
    }

    /// Works out the salt of a segment whose header is bad: it is the one under which a batch's
    /// header and its first record agree.
    pub(crate) fn recover_salt(&mut self) -> Result<()> {
        for offset in (0..self.len).step_by(SMALLEST_SECTOR as usize) {
            let bytes = self.bytes(offset, BATCH_HEADER_BYTES as u64)?;
            let Some(salt) = BatchHeader::implied_salt(bytes, offset) else { continue };
            self.salt = salt;
            if self.record(offset + BATCH_HEADER_BYTES as u64..self.len)?.is_some() {
                return Ok(());
            }
        }
        let header = self.bytes(0, SEGMENT_HEADER_BYTES as u64)?;
        self.salt = SegmentHeader::unverified_salt(header).unwrap_or(0);
        Ok(())
    }

    pub(crate) fn batch_at(&mut self, offset: u64) -> Result<Option<FoundBatch>> {
        let (salt, start) = (self.salt, offset + BATCH_HEADER_BYTES as u64);
        let decoded = BatchHeader::decode(self.bytes(offset, start - offset)?, offset, salt);
        let ours = decoded.filter(|(header, _)| (1..=self.number).contains(&header.floor));
        Ok(ours.map(|(header, checksum)| {
            let payload_bytes = u64::from(header.payload_bytes);
            let end = offset + padded_batch_bytes(payload_bytes, self.sector);
            FoundBatch { header, checksum, offset, payload: start..start + payload_bytes, end }
        }))
    }

    /// Whether every record of the batch verifies, and its padding is zero.
    pub(crate) fn is_intact(&mut self, batch: &FoundBatch) -> Result<bool> {
        if batch.end - batch.offset <= LARGEST_HELD_BATCH {
            self.bytes(batch.offset, batch.end - batch.offset)?;
        }
        self.verify(batch, |_, _, _| Ok(()))
    }

    /// As [`is_intact`](Self::is_intact), giving `each` the offset, frame and payload of a record
    /// as soon as that one has verified.
    pub(crate) fn verify(
        &mut self,
        batch: &FoundBatch,
        mut each: impl FnMut(u64, Frame, &[u8]) -> Result<()>,
    ) -> Result<bool> {
        if batch.end > self.len {
            return Ok(false);
        }
        let mut of_checksums = crc32fast::Hasher::new();
        let mut rest = batch.payload.clone();
        while !rest.is_empty() {
            let Some(frame) = self.record(rest.clone())? else { return Ok(false) };
            each(rest.start, frame, &self.bytes(rest.start, frame.record_bytes())?[FRAME_BYTES..])?;
            of_checksums.update(&frame.checksum.to_le_bytes());
            rest.start += frame.record_bytes();
        }
        Ok(of_checksums.finalize() == batch.header.payload_checksum
            && self.is_zero(batch.payload.end..batch.end)?)
    }

    pub(crate) fn holds(&self, range: &Range<u64>) -> bool {
        self.buffered.start <= range.start && range.end <= self.buffered.end
    }

    /// The frame at the start of `within`, if its record fits there. The payload is not verified.
    #[inline]
    pub(crate) fn frame(&mut self, within: Range<u64>) -> Result<Option<Frame>> {
        let (salt, limit) = (self.salt, within.end.min(self.len));
        let frame =
            Frame::decode(self.bytes(within.start, FRAME_BYTES as u64)?, within.start, salt);
        Ok(frame.filter(|frame| within.start + frame.record_bytes() <= limit))
    }

    /// The frame at the start of `within`, if its record fits there and verifies.
    #[inline]
    pub(crate) fn record(&mut self, within: Range<u64>) -> Result<Option<Frame>> {
        let (salt, offset) = (self.salt, within.start);
        let Some(frame) = self.frame(within)? else { return Ok(None) };
        let record = self.bytes(offset, frame.record_bytes())?;
        Ok(frame.verifies(record, offset, salt).then_some(frame))
    }

    /// The first run of verified records in `within` that goes from a group's start to its end.
    pub(crate) fn next_group(&mut self, within: Range<u64>) -> Result<Option<Range<u64>>> {
        let (mut offset, mut group_start) = (within.start, None);
        while offset < within.end {
            let Some(frame) = self.record(offset..within.end)? else {
                (offset, group_start) = (offset + 1, None);
                continue;
            };
            if frame.starts_group() {
                group_start = Some(offset);
            }
            offset += frame.record_bytes();
            if let (Some(start), true) = (group_start, frame.ends_group()) {
                return Ok(Some(start..offset));
            }
        }
        Ok(None)
    }

    /// Where the first batch header at or after `from` is.
    pub(crate) fn next_batch(&mut self, from: u64) -> Result<Option<u64>> {
        for offset in (from..self.len).step_by(self.sector as usize) {
            if self.batch_at(offset)?.is_some() {
                return Ok(Some(offset));
            }
        }
        Ok(None)
    }

    pub(crate) fn remainder(&mut self, from: u64) -> Result<Remainder> {
        let mut remainder = Remainder::default();
        for offset in (from..self.len).step_by(self.sector as usize) {
            let end = (offset + self.sector).min(self.len);
            if self.is_zero(offset..end)? {
                continue;
            }
            remainder.written_end = end;
            if let Some(batch) = self.batch_at(offset)? {
                remainder.vouched = remainder.vouched.max(batch.header.synced.into());
            }
        }
        Ok(remainder)
    }
}
