//! A store as a crash at one instant would leave it, read with no lock while its owner writes.
//!
//! Only the last two segments can change, so they are read into memory. The others can only be
//! deleted, oldest first, so some are held open ahead of the reader.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use jms_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;

use super::directory::{Contents, Listing, SYNCED_FILE, segment_name, segment_number};
use super::format::{BatchKind, Identity};
use super::scan::{Mode, Scan};
use super::{errors, synced};
use crate::disk::{Access, DirectoryLock, Disk, DiskFile};

/// About a gigabyte, and few enough for any limit on open files.
const HELD_OPEN: usize = 64;
const QUICK_TRIES: usize = 1000;
const SLOW_TRIES: usize = 5;

struct Snapshot<'a> {
    disk: &'a dyn Disk,
    segments: Vec<u32>,
    images: BTreeMap<u32, Arc<Vec<u8>>>,
    synced: Option<Arc<Vec<u8>>>,
    ahead: Mutex<Ahead>,
}

#[derive(Default)]
struct Ahead {
    files: BTreeMap<u32, Box<dyn DiskFile>>,
    /// How many of the segments have been opened.
    opened: usize,
}

/// Runs `read` on a view of the store that does not change, again if compaction outruns it. If
/// the directory holds no intact `store` file, nobody can be writing, and `read` gets it as it is.
pub fn with_snapshot<T>(
    disk: &dyn Disk,
    mut read: impl FnMut(&dyn Disk) -> Result<T>,
) -> Result<T> {
    let Contents::Store(identity) = Listing::read(disk)?.contents(disk)? else { return read(disk) };
    for _ in 0..SLOW_TRIES {
        let mut tries = (0..QUICK_TRIES).filter_map(|_| Snapshot::take(disk, identity).transpose());
        let Some(snapshot) = tries.next().transpose()? else { break };
        let outcome = read(&snapshot);
        let is_unreadable = outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Storage);
        if !is_unreadable || Listing::read(disk)?.segments.first() == snapshot.segments.first() {
            return outcome;
        }
    }
    let description = format!(
        "the store {} is compacted faster than it can be read; try again when it is quieter",
        disk.display_name()
    );
    Err(Error::new(ErrorKind::ResourceAllocation, description))
}

impl<'a> Snapshot<'a> {
    /// Gives nothing if the files changed in a way that spoils it.
    fn take(disk: &'a dyn Disk, identity: Identity) -> Result<Option<Self>> {
        // First, so that it tells of nothing that the segments lack.
        let synced = synced::read_bytes(disk, identity)?.map(Arc::new);
        let segments = Listing::read(disk)?.segments;
        let mut snapshot =
            Self { disk, segments, images: BTreeMap::new(), synced, ahead: Mutex::default() };
        snapshot.open_ahead(&mut snapshot.ahead.lock());
        // A listing is not atomic, but two that agree were both true.
        if Listing::read(disk)?.segments != snapshot.segments {
            return Ok(None);
        }
        for &number in snapshot.segments.iter().rev().take(2) {
            let name = segment_name(number);
            let held = snapshot.ahead.lock().files.remove(&number);
            let file = held.map_or_else(|| disk.open(&name, Access::Read), Ok);
            match file.and_then(|file| read_backwards(&*file, identity.sector())) {
                Ok(image) => drop(snapshot.images.insert(number, Arc::new(image))),
                Err(error)
                    if matches!(
                        error.kind(),
                        io::ErrorKind::NotFound | io::ErrorKind::UnexpectedEof
                    ) =>
                {
                    return Ok(None);
                }
                Err(error) => return Err(errors::on_file(disk, "read", &name, error)),
            }
        }
        snapshot.trim(identity)?;
        Ok(Some(snapshot))
    }

    /// Leaves out a write that was under way, and a link to a segment that came after the listing.
    fn trim(&mut self, identity: Identity) -> Result<()> {
        let Some(&last) = self.segments.last() else { return Ok(()) };
        for number in self.images.keys().copied().collect::<Vec<_>>() {
            let segment = Scan::new(self, identity, Mode::Check, None).segment(number, 0)?;
            let link = segment.last_batch.filter(|batch| batch.header.kind == BatchKind::Continued);
            let from = match (link, segment.torn) {
                (Some(link), _) if number == last && self.has_rolled_since(last)? => link.offset,
                (_, Some(torn)) if self.has_owner() => torn.start,
                _ => continue,
            };
            if let Some(image) = self.images.get_mut(&number) {
                Arc::make_mut(image).iter_mut().skip(from as usize).for_each(|byte| *byte = 0);
            }
        }
        Ok(())
    }

    fn has_rolled_since(&self, last: u32) -> Result<bool> {
        Ok(Listing::read(self.disk)?.segments.last() > Some(&last))
    }

    fn has_owner(&self) -> bool {
        self.disk.lock(Access::Read).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }

    /// A file that does not open is tried again when its turn comes.
    fn open_ahead(&self, ahead: &mut Ahead) {
        while ahead.files.len() < HELD_OPEN
            && let Some(&number) = self.segments.get(ahead.opened)
        {
            ahead.opened += 1;
            if let Ok(file) = self.disk.open(&segment_name(number), Access::Read) {
                ahead.files.insert(number, file);
            }
        }
    }
}

/// The owner appends in order. So when the sectors are read from last to first, every batch
/// before one that shows is whole, as after a crash.
fn read_backwards(file: &dyn DiskFile, sector: u64) -> io::Result<Vec<u8>> {
    let length =
        |file: &dyn DiskFile| Ok::<_, io::Error>(file.len()?.min(u32::MAX.into()) as usize);
    let mut image = vec![0; length(file)?];
    for (index, bytes) in image.chunks_mut(sector as usize).enumerate().rev() {
        file.read_at(index as u64 * sector, bytes)?;
    }
    // The last batch may have needed more space than there was at first.
    image.resize(length(file)?.max(image.len()), 0);
    Ok(image)
}

fn read_only<T>() -> io::Result<T> {
    Err(io::ErrorKind::ReadOnlyFilesystem.into())
}

impl Disk for Snapshot<'_> {
    fn display_name(&self) -> String {
        self.disk.display_name()
    }

    fn display_file(&self, name: &str) -> String {
        self.disk.display_file(name)
    }

    fn list(&self) -> io::Result<Vec<String>> {
        let mut names = self.disk.list()?;
        names.retain(|name| segment_number(name).is_none());
        names.extend(self.segments.iter().copied().map(segment_name));
        Ok(names)
    }

    fn open(&self, name: &str, _: Access) -> io::Result<Box<dyn DiskFile>> {
        if name == SYNCED_FILE {
            return Ok(Box::new(Image(self.synced.clone().ok_or(io::ErrorKind::NotFound)?)));
        }
        let Some(number) = segment_number(name) else { return self.disk.open(name, Access::Read) };
        if let Some(image) = self.images.get(&number) {
            return Ok(Box::new(Image(image.clone())));
        }
        let mut ahead = self.ahead.lock();
        let held = ahead.files.remove(&number);
        ahead.files.retain(|later, _| *later > number);
        self.open_ahead(&mut ahead);
        held.map_or_else(|| self.disk.open(name, Access::Read), Ok)
    }

    fn lock(&self, _: Access) -> io::Result<DirectoryLock> {
        Ok(Box::new(()))
    }

    fn create_dir(&self) -> io::Result<()> {
        read_only()
    }

    fn create(&self, _: &str) -> io::Result<Box<dyn DiskFile>> {
        read_only()
    }

    fn remove(&self, _: &str) -> io::Result<()> {
        read_only()
    }

    fn rename(&self, _: &str, _: &str) -> io::Result<()> {
        read_only()
    }

    fn sync_dir(&self) -> io::Result<()> {
        read_only()
    }
}

struct Image(Arc<Vec<u8>>);

impl DiskFile for Image {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let rest = usize::try_from(offset).ok().and_then(|offset| self.0.get(offset..));
        io::Read::read_exact(&mut rest.unwrap_or_default(), buffer)
    }

    fn len(&self) -> io::Result<u64> {
        Ok(self.0.len() as u64)
    }

    fn write_at(&self, _: u64, _: &[u8]) -> io::Result<()> {
        read_only()
    }

    fn set_len(&self, _: u64) -> io::Result<()> {
        read_only()
    }

    fn sync(&self) -> io::Result<()> {
        read_only()
    }
}
