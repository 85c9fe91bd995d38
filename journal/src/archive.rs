//! Files of chunks beside the log, for data that stays long and is written only once.
//!
//! A chunk counts only once a record of the log names it, and it is synced before that. So whatever
//! a crash leaves in these files is either named and whole, or ignored.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use jms_core::Result;

use super::directory::{Listing, archive_name};
use super::report::Damage;
use super::{Journal, errors};
use crate::disk::{Access, Disk, DiskFile};

const MAGIC: [u8; 4] = *b"JMSR";
/// The magic, the length and the checksum.
const FRAME_BYTES: usize = 12;
/// A file takes no more chunks once it is as large as so many segments.
const SEGMENTS_PER_FILE: u64 = 4;
const LARGEST_FILE_BYTES: u64 = 1 << 30;

/// A chunk's place in the archive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ChunkLocation {
    /// The number of its file.
    pub file: u32,
    /// Where its frame starts.
    pub offset: u32,
    /// Its length, without the frame.
    pub len: u32,
    /// Tells it from any other chunk that has had this place.
    pub checksum: u32,
}

impl ChunkLocation {
    /// The bytes that it takes in its file.
    pub fn bytes(self) -> u64 {
        FRAME_BYTES as u64 + u64::from(self.len)
    }

    /// What is wrong with the chunk, as a damage of its file.
    pub fn damage(self, problem: &str) -> Damage {
        Damage::new(&archive_name(self.file), self.offset.into(), problem)
    }

    fn frame(self) -> [[u8; 4]; 3] {
        [MAGIC, self.len.to_le_bytes(), self.checksum.to_le_bytes()]
    }

    /// Reads the chunk and verifies it.
    pub fn read(self, disk: &dyn Disk) -> Result<Result<Vec<u8>, Damage>> {
        let name = archive_name(self.file);
        let read = disk.open(&name, Access::Read).and_then(|file| {
            if file.len()? < u64::from(self.offset) + self.bytes() {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            let mut chunk = vec![0; self.len as usize];
            file.read_at(u64::from(self.offset) + FRAME_BYTES as u64, &mut chunk).map(|()| chunk)
        });
        Ok(Err(self.damage(match read {
            Ok(chunk) if crc32fast::hash(&chunk) == self.checksum => return Ok(Ok(chunk)),
            Ok(_) => "a chunk of retained messages fails its checksum",
            Err(error) if error.kind() == io::ErrorKind::NotFound => "the file is missing",
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                "the file has been cut short"
            }
            Err(error) => return Err(errors::on_file(disk, "read", &name, error)),
        })))
    }
}

/// The archive of an open store.
pub struct Archive {
    /// The length of each file.
    files: BTreeMap<u32, u64>,
    last_file: u32,
    /// Only a file that this opening has made is appended to.
    active: Option<Box<dyn DiskFile>>,
}

impl Archive {
    /// Finds the files, and fails with `StoreDamaged` unless they have room for all that is `named`.
    pub fn open(journal: &Journal, named: impl Iterator<Item = ChunkLocation>) -> Result<Self> {
        let (disk, mut files) = (&*journal.disk, BTreeMap::new());
        for number in Listing::read(disk)?.archives() {
            let name = archive_name(number);
            let len = disk.open(&name, Access::Read).and_then(|file| file.len());
            files.insert(number, len.map_err(|error| errors::on_file(disk, "read", &name, error))?);
        }
        for chunk in named {
            let end = u64::from(chunk.offset) + chunk.bytes();
            if files.get(&chunk.file).is_none_or(|len| *len < end) {
                return Err(errors::damaged(
                    disk,
                    &chunk.damage("the file is missing or cut short"),
                ));
            }
        }
        Ok(Self { last_file: files.keys().next_back().copied().unwrap_or(0), files, active: None })
    }

    /// The number and the length of each file.
    pub fn files(&self) -> impl Iterator<Item = (u32, u64)> {
        self.files.iter().map(|(number, len)| (*number, *len))
    }

    /// Whether chunks are still added to this file.
    pub fn is_active(&self, file: u32) -> bool {
        self.active.is_some() && file == self.last_file
    }

    /// Reads a chunk. One that does not verify is `StoreDamaged`.
    pub fn read(&self, journal: &Journal, chunk: ChunkLocation) -> Result<Vec<u8>> {
        chunk.read(&*journal.disk)?.map_err(|damage| errors::damaged(&*journal.disk, &damage))
    }

    /// Writes and syncs chunks, and gives their places. Gives nothing if the disk is full.
    pub fn append(
        &mut self,
        journal: &Journal,
        chunks: &[Vec<u8>],
    ) -> Result<Option<Vec<ChunkLocation>>> {
        match self.try_append(journal, chunks) {
            Ok(locations) => Ok(Some(locations)),
            Err(error) if errors::is_full(&error) => {
                let len = self.files.get(&self.last_file).copied().unwrap_or(0);
                // If this fails too, the space comes back when the file is deleted.
                self.active.take().map(|file| file.set_len(len));
                Ok(None)
            }
            Err(error) => {
                Err(errors::on_file(&*journal.disk, "write", &archive_name(self.last_file), error))
            }
        }
    }

    fn try_append(
        &mut self,
        journal: &Journal,
        chunks: &[Vec<u8>],
    ) -> io::Result<Vec<ChunkLocation>> {
        let disk = &*journal.disk;
        let file = match &mut self.active {
            Some(file) => file,
            none => {
                self.last_file += 1;
                let file = disk.create(&archive_name(self.last_file))?;
                self.files.insert(self.last_file, 0);
                disk.sync_dir()?;
                none.insert(file)
            }
        };
        let start = self.files.get(&self.last_file).copied().unwrap_or(0);
        let (mut bytes, mut locations) = (Vec::new(), Vec::new());
        for chunk in chunks {
            let narrow = |number| u32::try_from(number).map_err(|_| io::ErrorKind::FileTooLarge);
            let (offset, len) = (narrow(start + bytes.len() as u64)?, narrow(chunk.len() as u64)?);
            let location = ChunkLocation {
                file: self.last_file,
                offset,
                len,
                checksum: crc32fast::hash(chunk),
            };
            bytes.extend_from_slice(location.frame().as_flattened());
            bytes.extend_from_slice(chunk);
            locations.push(location);
        }
        // A later write must not share a sector with this one, which a power cut could then tear.
        bytes.resize(bytes.len().next_multiple_of(journal.identity.sector() as usize), 0);
        file.write_at(start, &bytes)?;
        file.sync()?;
        let len = start + bytes.len() as u64;
        self.files.insert(self.last_file, len);
        if len >= (SEGMENTS_PER_FILE * journal.options.segment_bytes).min(LARGEST_FILE_BYTES) {
            self.active = None;
        }
        Ok(locations)
    }

    /// Deletes a file. The records that leave its chunks unnamed must be synced.
    pub fn remove(&mut self, journal: &Journal, file: u32) -> Result<()> {
        if self.is_active(file) {
            self.active = None;
        }
        self.files.remove(&file);
        match journal.disk.remove(&archive_name(file)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                Err(errors::on_file(&*journal.disk, "delete", &archive_name(file), error))
            }
            _ => Ok(()),
        }
    }
}

/// Hands `visit` each intact chunk in a store's archive but those that are `known`, for a repair that
/// has lost the records which name them.
pub fn salvage_chunks(
    disk: &dyn Disk,
    known: &BTreeSet<ChunkLocation>,
    mut visit: impl FnMut(ChunkLocation, &[u8]),
) -> Result<()> {
    for file in Listing::read(disk)?.archives() {
        let name = archive_name(file);
        let read = disk.open(&name, Access::Read).and_then(|open| {
            let mut bytes = vec![0; open.len()?.min(u32::MAX.into()) as usize];
            open.read_at(0, &mut bytes).map(|()| bytes)
        });
        let (bytes, mut at) =
            (read.map_err(|error| errors::on_file(disk, "read", &name, error))?, 0);
        while let Some((frame, rest)) =
            bytes.get(at..).and_then(<[u8]>::split_first_chunk::<FRAME_BYTES>)
        {
            let &[MAGIC, len, checksum] = frame.as_chunks().0 else {
                at += 1;
                continue;
            };
            let [len, checksum] = [len, checksum].map(u32::from_le_bytes);
            let location = ChunkLocation { file, offset: at as u32, len, checksum };
            match rest.get(..len as usize).filter(|chunk| crc32fast::hash(chunk) == checksum) {
                Some(chunk) => {
                    if !known.contains(&location) {
                        visit(location, chunk);
                    }
                    at += FRAME_BYTES + chunk.len();
                }
                None => at += 1,
            }
        }
    }
    Ok(())
}

impl std::fmt::Debug for Archive {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Archive").field("files", &self.files).finish_non_exhaustive()
    }
}
