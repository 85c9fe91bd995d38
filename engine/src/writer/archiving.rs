//! Moves retained messages from the journal to the archive, and reads them back.
//!
//! A message is written to the archive once, and stays there until its whole file can go. Only a file
//! that a few long-lived chunks keep alive has those copied.

use jms_core::{Destination, Result};

use super::{EngineAccess, JournalWriter};
use crate::Engine;
use crate::format::{ChunkContents, Record};
use crate::state::history::Draft;

/// A segment is so many chunks long.
const CHUNKS_PER_SEGMENT: u64 = 16;
/// Tails that are smaller than a segment by this factor are left for compaction to carry forward,
/// since they would make many small chunks.
const SMALL_TAILS: u64 = 64;

#[derive(Default)]
pub(super) struct Archiving {
    pass: Option<Pass>,
    /// The oldest segment when the last pass began.
    began_at: u32,
    /// The disk has been full, so nothing is tried until the files are next looked at.
    is_paused: bool,
    /// Whether to look at the files in the next round.
    pub(super) is_tidying: bool,
}

/// One walk through the topics, which takes their messages up to a sequence number.
struct Pass {
    topic: Option<Destination>,
    up_to: u64,
}

impl Archiving {
    pub(super) fn is_under_way(&self) -> bool {
        self.pass.is_some() || self.is_tidying
    }

    pub(super) fn is_passing(&self) -> bool {
        self.pass.is_some()
    }
}

impl JournalWriter {
    /// Begins a pass if the tails are worth it, before compaction empties the oldest segment.
    pub(super) fn archive_before_compacting(&mut self, engine: &mut impl EngineAccess) {
        if self.archiving.began_at != self.journal.oldest_segment() {
            self.begin_pass(
                engine.step(|engine| engine.unarchived()),
                self.options.segment_bytes / SMALL_TAILS,
            );
        }
    }

    fn begin_pass(&mut self, (bytes, up_to): (u64, u64), least_bytes: u64) {
        if bytes >= least_bytes.max(1) && self.archiving.pass.is_none() && !self.archiving.is_paused
        {
            self.archiving.pass = Some(Pass { topic: None, up_to });
            self.archiving.began_at = self.journal.oldest_segment();
        }
    }

    /// Archives at least twice what clients have just written, so that it keeps up with them.
    pub(super) fn archive_a_little(
        &mut self,
        engine: &mut impl EngineAccess,
        written: u64,
    ) -> Result<()> {
        self.begin_pass(self.unarchived, self.options.segment_bytes);
        let chunk_bytes = self.options.segment_bytes / CHUNKS_PER_SEGMENT;
        if let Some(Pass { topic, up_to }) = &mut self.archiving.pass {
            let sizes = (chunk_bytes, chunk_bytes.max(2 * written));
            let drafts = engine.step(|engine| engine.drafts(topic, *up_to, sizes));
            let chunks =
                drafts.iter().map(|draft| self.chunk_of(draft)).collect::<Result<Vec<_>>>()?;
            if chunks.is_empty()
                || !self.store_chunks(engine, drafts.into_iter().map(|one| one.topic), &chunks)?
            {
                self.archiving.pass = None;
            }
            self.unarchived = engine.step(|engine| engine.unarchived());
        } else if self.archiving.is_tidying {
            self.archiving.is_paused = false;
            self.archiving.is_tidying = self.tidy_archive(engine, chunk_bytes)?;
        }
        Ok(())
    }

    fn chunk_of(&mut self, draft: &Draft) -> Result<Vec<u8>> {
        let mut chunk = ChunkContents::begin(draft.topic.name());
        self.journal.read(&draft.records, &mut |_, payload| {
            if let (Record::Retained { arrival, .. }, message) = Record::read(payload)? {
                ChunkContents::push(&mut chunk, arrival, message);
            }
            Ok(())
        })?;
        Ok(chunk)
    }

    /// False if the disk is full.
    fn store_chunks(
        &mut self,
        engine: &mut impl EngineAccess,
        topics: impl Iterator<Item = Destination>,
        chunks: &[Vec<u8>],
    ) -> Result<bool> {
        // The journal must have whatever the archive has, or a crash could number messages twice.
        self.journal.sync()?;
        let has_room = self.journal.spare().is_none();
        let Some(locations) =
            has_room.then(|| self.archive.append(&self.journal, chunks)).transpose()?.flatten()
        else {
            self.archiving.is_paused = true;
            return Ok(false);
        };
        for ((topic, chunk), location) in topics.zip(chunks).zip(locations) {
            let chunk = ChunkContents::read(chunk)?.sum_up(location)?;
            engine.step(|engine| engine.note_archived(&topic, chunk));
        }
        Ok(true)
    }

    /// Deletes a file that is not needed, or copies chunks out of the emptiest. False if there was
    /// nothing to do.
    fn tidy_archive(&mut self, engine: &mut impl EngineAccess, most_bytes: u64) -> Result<bool> {
        let mut files: Vec<_> = self.archive.files().map(|(file, len)| (file, len, 0)).collect();
        if files.is_empty() {
            return Ok(false);
        }
        engine.step(|engine| {
            files
                .iter_mut()
                .for_each(|(file, _, needed)| *needed = engine.needed_in_archive(*file));
            engine.check_healthy()
        })?;
        if let Some(&(unneeded, ..)) = files.iter().find(|(.., needed)| *needed == 0) {
            self.write(engine, true)?;
            self.journal.sync()?;
            return self.archive.remove(&self.journal, unneeded).map(|()| true);
        }
        let (taken, needed) =
            files.iter().fold((0, 0), |sums, one| (sums.0 + one.1, sums.1 + one.2));
        // The oldest file is on its way out by itself, and the allowance covers it.
        let allowance = 2 * needed + 2 * files.iter().map(|(_, len, _)| *len).max().unwrap_or(0);
        files.retain(|(file, len, needed)| {
            !self.archive.is_active(*file) && *len > 2 * needed + self.padding()
        });
        let emptiest =
            files.iter().min_by_key(|(.., needed)| *needed).filter(|_| taken > allowance);
        let Some(&(file, ..)) = emptiest else { return Ok(false) };
        let (topics, chunks): (Vec<_>, Vec<_>) =
            engine.step(|engine| engine.chunks_in(file, most_bytes)).into_iter().unzip();
        let chunks = chunks.iter().map(|chunk| self.archive.read(&self.journal, chunk.location()));
        self.store_chunks(engine, topics.into_iter(), &chunks.collect::<Result<Vec<_>>>()?)
    }

    /// What a copy may waste too.
    fn padding(&self) -> u64 {
        self.options.sector_bytes.into()
    }

    /// Serves the first of the readers that wait.
    pub(super) fn read_past(&mut self, engine: &mut impl EngineAccess) -> Result<()> {
        let Some(mut reading) = engine.step(Engine::begin_reading) else { return Ok(()) };
        reading.add_chunks(|chunk| self.archive.read(&self.journal, chunk))?;
        reading.add_records(|locations, add| self.journal.read(locations, add))?;
        engine.step(|engine| engine.end_reading(reading));
        Ok(())
    }
}
