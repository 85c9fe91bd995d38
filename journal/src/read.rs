//! Reading records back by location.

use std::io;

use jms_core::{Error, ErrorKind, Result};

use super::directory::segment_name;
use super::record::{FRAME_BYTES, Frame};
use super::report::Damage;
use super::{Journal, Location, errors};
use crate::disk::{Access, Disk, DiskFile};

const OPEN_FILES: usize = 4;

/// No read is longer, unless one record is.
const LONGEST_READ: u64 = 1 << 20;

/// Reading across a gap of this size, beyond a batch's padding, is cheaper than another call.
const WIDEST_GAP: u64 = 8 << 10;

#[derive(Default)]
pub(crate) struct ReadCache {
    /// By segment number, the most recently used last.
    files: Vec<(u32, Box<dyn DiskFile>)>,
    buffer: Vec<u8>,
}

impl ReadCache {
    pub(crate) fn forget(&mut self, segment: u32) {
        self.files.retain(|(number, _)| *number != segment);
    }

    fn read(
        &mut self,
        disk: &dyn Disk,
        segment: u32,
        offset: u64,
        len: usize,
    ) -> io::Result<&[u8]> {
        let file = match self.files.iter().position(|(number, _)| *number == segment) {
            Some(index) => self.files.remove(index).1,
            None => disk.open(&segment_name(segment), Access::Read)?,
        };
        if self.buffer.len() < len {
            self.buffer = vec![0; len];
        }
        file.read_at(offset, &mut self.buffer[..len])?;
        if self.files.len() == OPEN_FILES {
            self.files.remove(0);
        }
        self.files.push((segment, file));
        Ok(&self.buffer[..len])
    }
}

impl Journal {
    /// Hands `visit` each location's index and payload, in the order given. Locations that follow
    /// each other closely, in the slice and on disk, share one read. They need not be synced yet.
    ///
    /// # Errors
    ///
    /// `StoreDamaged` if a record fails its checksum, `InvalidArgument` if a location is not in a
    /// live segment, or the first error from `visit`, unchanged.
    pub fn read(
        &mut self,
        locations: &[Location],
        visit: &mut dyn FnMut(usize, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut done = 0;
        let mut outcome = Ok(());
        while done < locations.len() && outcome.is_ok() {
            let run = self.leading_run(&locations[done..]);
            outcome = self.read_run(run, &mut |index, payload| visit(done + index, payload));
            done += run.len();
        }
        if self.read_cache.buffer.len() as u64 > LONGEST_READ {
            self.read_cache.buffer = Vec::new();
        }
        outcome
    }

    /// The first location, and those after it that can share its read.
    fn leading_run<'a>(&self, locations: &'a [Location]) -> &'a [Location] {
        let widest_gap = self.identity.sector() + WIDEST_GAP;
        let followers = locations.windows(2).take_while(|pair| {
            let gap = u64::from(pair[1].offset).checked_sub(end_of(pair[0]));
            pair[0].segment == pair[1].segment
                && gap.is_some_and(|gap| gap <= widest_gap)
                && end_of(pair[1]) - u64::from(locations[0].offset) <= LONGEST_READ
        });
        &locations[..1 + followers.count()]
    }

    fn read_run(
        &mut self,
        run: &[Location],
        visit: &mut dyn FnMut(usize, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let (Some(&first), Some(&last)) = (run.first(), run.last()) else { return Ok(()) };
        let salt = self.salt_at(last)?;
        let disk = &*self.disk;
        let damaged = |location: Location, problem: &str| {
            let name = segment_name(location.segment);
            errors::damaged(disk, &Damage::new(&name, location.offset.into(), problem))
        };
        let start = u64::from(first.offset);
        let read =
            self.read_cache.read(disk, first.segment, start, (end_of(last) - start) as usize);
        let bytes = read.map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => damaged(first, "the segment is missing"),
            io::ErrorKind::UnexpectedEof => damaged(first, "the file has been cut short"),
            _ => errors::on_file(disk, "read", &segment_name(first.segment), error),
        })?;

        for (index, &location) in run.iter().enumerate() {
            let offset = u64::from(location.offset);
            let record = &bytes[(offset - start) as usize..][..location.len as usize];
            let frame = Frame::decode(record, offset, salt);
            if !frame.is_some_and(|frame| frame.verifies(record, offset, salt)) {
                return Err(damaged(location, "a record fails its checksum"));
            }
            visit(index, &record[FRAME_BYTES..])?;
        }
        Ok(())
    }

    fn salt_at(&self, location: Location) -> Result<u32> {
        let segment = match self.closed.get(location.segment) {
            Some(closed) => Some((closed.salt, closed.info.bytes)),
            None => (location.segment == self.active.number)
                .then_some((self.active.salt, self.active.end)),
        };
        match segment {
            Some((salt, bytes)) if end_of(location) <= bytes => Ok(salt),
            _ => Err(Error::new(
                ErrorKind::InvalidArgument,
                format!(
                    "{} has no record at offset {}: it has been retired, or was never written",
                    self.disk.display_file(&segment_name(location.segment)),
                    location.offset
                ),
            )),
        }
    }
}

fn end_of(location: Location) -> u64 {
    u64::from(location.offset) + u64::from(location.len)
}
