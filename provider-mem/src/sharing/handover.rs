//! The file in which an owner that closes leaves what it had in memory.
//!
//! It counts only while a client of that owner is alive, so it is never synced: no client outlives a
//! power cut.

use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::Path;

use jms_core::{Error, ErrorKind, Result};
use jms_engine::Handover;
use jms_engine::disk::{Access, Disk, DiskFile, FsDisk};

use super::presence;
use super::wire::NEWEST_VERSION;

// The journal ignores dot files.
const FILE: &str = ".handover";
const BUFFER_BYTES: usize = 256 << 10;

/// A file, read or written from its start.
struct Sequential {
    file: Box<dyn DiskFile>,
    offset: u64,
}

impl Write for Sequential {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write_at(self.offset, bytes)?;
        self.offset += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for Sequential {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = self.file.len()?.saturating_sub(self.offset);
        let count = buffer.len().min(usize::try_from(left).unwrap_or(usize::MAX));
        self.file.read_at(self.offset, &mut buffer[..count])?;
        self.offset += count as u64;
        Ok(count)
    }
}

/// If this fails, the clients find their connections interrupted.
pub(super) fn save(disk: &FsDisk, clients: &[u128], handover: &Handover) {
    let write = || {
        let file = Sequential { file: disk.create(FILE)?, offset: 0 };
        let mut out = BufWriter::with_capacity(BUFFER_BYTES, file);
        rmp_serde::encode::write(&mut out, &(NEWEST_VERSION, clients)).map_err(io::Error::other)?;
        rmp_serde::encode::write_named(&mut out, handover).map_err(io::Error::other)?;
        out.flush()
    };
    if let Err(error) = write() {
        let store = disk.display_name();
        tracing::error!(%error, store, "what the store has in memory cannot be handed over");
        let _ = disk.remove(FILE);
    }
}

/// The handover that is waiting for the next owner, if there is one.
pub(super) fn peek(disk: &FsDisk, directory: &Path) -> io::Result<Option<Handover>> {
    let file = match disk.open(FILE, Access::Read) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        file => Sequential { file: file?, offset: 0 },
    };
    let mut input = BufReader::with_capacity(BUFFER_BYTES, file);
    let (version, clients): (u32, Vec<u128>) =
        rmp_serde::from_read(&mut input).map_err(io::Error::other)?;
    if !clients.into_iter().any(|key| presence::is_shown(directory, key)) {
        return Ok(None);
    }
    if version != NEWEST_VERSION {
        return Err(io::Error::other("it is from another release"));
    }
    rmp_serde::from_read(input).map(Some).map_err(io::Error::other)
}

/// As [`peek`], for the next owner. No later one may find it again.
pub(super) fn take(disk: &FsDisk, directory: &Path) -> Result<Option<Handover>> {
    let handover = peek(disk, directory).unwrap_or_else(|error| {
        tracing::warn!(%error, "what the store's last owner had in memory is lost");
        None
    });
    match disk.remove(FILE) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            let description = format!("cannot delete {}: {error}", disk.display_file(FILE));
            Err(Error::new(ErrorKind::Storage, description).with_source(error))
        }
        _ => Ok(handover),
    }
}
