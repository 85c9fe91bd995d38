//! Opening a store: lock, replay, then put right what a crash left. Each step is safe to repeat,
//! and none is taken until the whole log has verified.

use std::io;
use std::ops::Range;

use jms_core::{Error, ErrorKind, Result};

use super::create::{create_store, finish, sync_dir};
use super::directory::{
    Contents, Listing, STORE_FILE, is_outdated, segment_name, torn_tail_name, unfinished,
};
use super::format::{BatchKind, Identity};
use super::presence::Presence;
use super::read::ReadCache;
use super::reserve::Reserve;
use super::scan::{Mode, Scan, ScannedSegment};
use super::segment_reader::SegmentReader;
use super::synced::{Slots, SyncedFile};
use super::zeros::zero_fill;
use super::{ActiveSegment, ClosedSegments, Journal, Options, TornTail, Visitor, errors};
use crate::disk::{Access, Disk, DiskFile};

const COPY_BYTES: u64 = 256 << 10;

impl Journal {
    /// Locks the directory, creates or recovers the store in it, and hands `visit` every record in
    /// order. All that was visited is durable by the time this returns.
    ///
    /// `entropy` becomes the id of a new store and seeds the salts of new segments.
    ///
    /// # Errors
    ///
    /// - `StoreLocked` if the store is open elsewhere.
    /// - `StoreDamaged` if synced data is bad or missing, or `visit` fails. Nothing has changed.
    /// - `Storage` if the directory is unusable, not ours, or from a newer version.
    /// - `ResourceAllocation` if there is no space to create the store.
    pub fn open(
        disk: Box<dyn Disk>,
        options: Options,
        entropy: [u8; 16],
        visit: &mut Visitor<'_>,
    ) -> Result<Journal> {
        options.validate()?;
        // Looking first keeps a lock file out of a directory that is not ours.
        if matches!(Listing::read(&*disk)?.contents(&*disk)?, Contents::Nothing) {
            disk.create_dir().map_err(|error| errors::on_directory(&*disk, "create", error))?;
        }
        let lock = disk
            .lock(Access::Write)
            .map_err(|error| errors::on_directory(&*disk, "write to", error))?;
        let (identity, listing) = find_or_create(&*disk, options, entropy)?;

        let visit = &mut |location, payload: &[u8], _| visit(location, payload);
        let mut segments =
            Scan::new(&*disk, identity, Mode::Replay, Some(visit)).log(&listing.segments)?;
        let tail = segments.pop().ok_or_else(|| errors::no_store(&*disk))?;

        // The names that we have just relied on may be only in the cache. No other file may be
        // made before this, or it could outlive the renames that created the store.
        sync_dir(&*disk)?;
        ensure_writable(&*disk, tail.number)?;
        if let Some(before) = segments.last().filter(|_| tail.is_blank()) {
            make_durable(&*disk, before, identity.sector())?;
        }
        let file = make_durable(&*disk, &tail, identity.sector())?;

        let mut closed = ClosedSegments::default();
        for segment in &segments {
            closed.push(segment.number, segment.end, segment.salt, segment.witness());
        }
        let options = options.fitted(identity.sector_bytes);
        let mut journal = Journal {
            options,
            identity,
            entropy,
            closed,
            active: ActiveSegment {
                file,
                number: tail.number,
                salt: tail.salt,
                end: tail.end,
                synced: tail.end,
                allocated: tail.file_bytes - tail.file_bytes % identity.sector(),
                last_checksum: tail.last_batch.as_ref().map_or(0, |batch| batch.checksum),
                witness: tail.witness(),
                sealed: tail.ends_with(BatchKind::Seal),
            },
            step: options.first_allocation,
            reserve: Reserve::open(&*disk)?,
            synced_file: SyncedFile::open(&*disk, Slots::read(&*disk, identity)?)?,
            presence: Presence::default(),
            read_cache: ReadCache::default(),
            poison: None,
            torn_tail: None,
            disk,
            _lock: lock,
        };
        journal.remove_leftovers(&listing)?;
        if is_outdated(&*journal.disk)? {
            journal.upgrade()?;
        }
        if let Some(torn) = tail.torn {
            journal.set_aside(torn)?;
        }
        journal.note_synced()?;
        journal.keep_reserve()?;
        Ok(journal)
    }

    fn remove_leftovers(&self, listing: &Listing) -> Result<()> {
        let live = self.oldest_segment()..=self.active_segment();
        let dead = listing.segments.iter().filter(|number| !live.contains(number));
        let names = dead.map(|&number| segment_name(number));
        for name in names.chain(listing.unfinished_files().cloned()) {
            match self.disk.remove(&name) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    return Err(errors::on_file(&*self.disk, "delete", &name, error));
                }
                _ => {}
            }
        }
        // An unlinked last segment must not come back, with its stale floor, once we have written.
        if listing.segments.last() > Some(live.end()) { sync_dir(&*self.disk) } else { Ok(()) }
    }

    /// Raises the store's format version, so that an earlier release refuses it by name, and does
    /// not take the new kinds of record for damage that it should repair.
    fn upgrade(&mut self) -> Result<()> {
        let name = unfinished(STORE_FILE);
        let written = self.with_reserve(self.identity.sector(), |this| {
            let file = this.disk.create(&name)?;
            file.write_at(0, &this.identity.encode())?;
            file.sync()
        })?;
        written.map_err(|error| errors::on_file(&*self.disk, "write", &name, error))?;
        finish(&*self.disk, STORE_FILE)?;
        sync_dir(&*self.disk)
    }

    fn set_aside(&mut self, torn: Range<u64>) -> Result<()> {
        let (segment, offset, bytes) = (self.active.number, torn.start, torn.end - torn.start);
        let name = segment_name(segment);
        let copied = self.with_reserve(bytes, |this| {
            let copied = this.copy_out(torn.clone(), &unfinished(&name));
            copied.inspect_err(|_| drop(this.disk.remove(&unfinished(&name))))
        })?;
        let saved = copied.and_then(|checksum| {
            let file = torn_tail_name(segment, offset, checksum);
            self.disk.rename(&unfinished(&name), &file).map(|()| file)
        });
        let file = match saved {
            Ok(file) => sync_dir(&*self.disk).map(|()| Some(file))?,
            // The copy is only for a person to look at, and consumers need the store to free space.
            Err(error) if errors::is_full(&error) => None,
            Err(error) => {
                let action = "save the unfinished write at the end of";
                return Err(errors::on_file(&*self.disk, action, &name, error));
            }
        };
        let saved_as = file.as_ref().map(|file| self.disk.display_file(file));
        tracing::warn!(
            segment = self.disk.display_file(&name),
            offset,
            bytes,
            saved_as = saved_as.as_deref().unwrap_or("nothing, since the disk is full"),
            "the journal ends in an unfinished write, which has been set aside"
        );

        zero_fill(&*self.active.file, torn)
            .and_then(|()| self.active.file.sync())
            .map_err(|error| errors::on_file(&*self.disk, "write", &name, error))?;
        self.torn_tail = Some(TornTail { file, segment, offset, bytes });
        Ok(())
    }

    /// Copies part of the active segment into a synced file, and returns its checksum.
    fn copy_out(&self, range: Range<u64>, name: &str) -> io::Result<u32> {
        let copy = self.disk.create(name)?;
        let mut hasher = crc32fast::Hasher::new();
        for_each_chunk(&*self.active.file, range.clone(), |offset, chunk| {
            hasher.update(chunk);
            copy.write_at(offset - range.start, chunk)
        })?;
        copy.sync()?;
        Ok(hasher.finalize())
    }
}

fn find_or_create(
    disk: &dyn Disk,
    options: Options,
    entropy: [u8; 16],
) -> Result<(Identity, Listing)> {
    let mut listing = Listing::read(disk)?;
    let mut contents = listing.contents(disk)?;
    if matches!(contents, Contents::Nothing | Contents::AlmostCreated(_)) {
        match &contents {
            Contents::AlmostCreated(name) => finish(disk, name)?,
            _ => create_store(disk, options, entropy)?,
        }
        listing = Listing::read(disk)?;
        contents = listing.contents(disk)?;
    }
    match contents {
        Contents::Store(identity) => Ok((identity, listing)),
        Contents::Unidentified(damage) => Err(errors::damaged(disk, &damage)),
        Contents::Nothing | Contents::AlmostCreated(_) => Err(errors::no_store(disk)),
    }
}

/// Writable files in an unwritable directory would work until the first roll. Fail now instead.
fn ensure_writable(disk: &dyn Disk, active: u32) -> Result<()> {
    let probe = unfinished(&segment_name(active.saturating_add(1)));
    match disk.create(&probe).map(drop).and_then(|()| disk.remove(&probe)) {
        Err(error) if !errors::is_full(&error) => {
            Err(errors::on_directory(disk, "write to", error))
        }
        _ => Ok(()),
    }
}

/// Syncs a segment, first rewriting the batches that no later one vouches for: after a failed sync
/// their pages may be clean in the cache and yet not on disk.
fn make_durable(
    disk: &dyn Disk,
    segment: &ScannedSegment,
    sector: u64,
) -> Result<Box<dyn DiskFile>> {
    let name = segment_name(segment.number);
    let vouched = segment.last_batch.as_ref().map_or(0, |batch| batch.header.synced.into());
    let unvouched = sector.max(vouched)..segment.end;
    let rewrite = || {
        let file = disk.open(&name, Access::Write)?;
        for_each_chunk(&*file, unvouched.clone(), |offset, chunk| file.write_at(offset, chunk))?;
        file.sync()?;
        Ok(file)
    };
    let file = rewrite().map_err(|error| errors::on_file(disk, "write", &name, error))?;

    // Such pages can also be evicted at any time, so what was rewritten may not be what was replayed.
    let mut reader = SegmentReader::open(disk, segment.number, sector)?;
    reader.salt = segment.salt;
    let mut offset = unvouched.start;
    while offset < unvouched.end {
        offset = match reader.batch_at(offset)? {
            Some(batch) if reader.is_intact(&batch)? => batch.end,
            _ => {
                let path = disk.display_file(&name);
                let description = format!(
                    "{path} changed at offset {offset} during recovery; check the disk, and open \
                     the store again"
                );
                return Err(Error::new(ErrorKind::Storage, description));
            }
        };
    }
    Ok(file)
}

fn for_each_chunk(
    file: &dyn DiskFile,
    range: Range<u64>,
    mut take: impl FnMut(u64, &[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let mut buffer = vec![0; (range.end - range.start).min(COPY_BYTES) as usize];
    for offset in range.clone().step_by(COPY_BYTES as usize) {
        let chunk = &mut buffer[..(range.end - offset).min(COPY_BYTES) as usize];
        file.read_at(offset, chunk)?;
        take(offset, chunk)?;
    }
    Ok(())
}
