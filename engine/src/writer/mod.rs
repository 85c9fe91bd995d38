//! Does the journal's blocking work for an engine: group commit, paging, compaction and archiving.
//!
//! It has no thread or clock of its own, so production and simulation run the same code.

mod archiving;
mod compaction;

use jms_core::{Error, Result};

use self::archiving::Archiving;
use self::compaction::Compaction;
use crate::broker::Replay;
use crate::disk::Disk;
use crate::format::Record;
use crate::journal::{Archive, Batch, Journal, Options};
use crate::time::millis;
use crate::{Engine, Handover, Now, Settings, SyncMode};

/// How often the journal looks for harm to its files that no write would notice.
const PATROL_MILLIS: u64 = 1000;
/// The least time between two notes of how far the journal is synced. Each takes a sync of its own.
const NOTE_MILLIS: u64 = 500;

/// A way to an engine that others may be using too. No disk is touched while it is held.
pub trait EngineAccess {
    /// Runs `act` in an [`Engine::step`], and sends the replies.
    fn step<T>(&mut self, act: impl FnOnce(&mut Engine) -> T) -> T;
}

/// An engine's journal, and the work on it that is under way.
pub struct JournalWriter {
    journal: Journal,
    options: Options,
    /// The steady time by which writes that were confirmed unsynced must be synced.
    sync_due: Option<u64>,
    patrol_due: u64,
    /// The steady time from which the next note of what is synced may be written.
    note_allowed: u64,
    batch: Batch,
    callers: usize,
    compaction: Compaction,
    archive: Archive,
    archiving: Archiving,
    /// What [`Engine::unarchived`] gave at the last write.
    unarchived: (u64, u64),
}

impl JournalWriter {
    /// Locks the store, creates or recovers it, and gives the engine that it holds.
    pub fn open(
        disk: Box<dyn Disk>,
        options: Options,
        settings: Settings,
        entropy: [u8; 16],
        now: Now,
    ) -> Result<(Self, Engine)> {
        let mut replay = Replay::new(now);
        let journal = Journal::open(disk, options, entropy, &mut |location, payload| {
            replay.apply(location, payload)
        })?;
        let mut engine = replay.finish()?;
        let writer = Self {
            compaction: Compaction::new(&journal),
            archive: Archive::open(&journal, engine.chunk_locations().into_iter())?,
            archiving: Archiving::default(),
            unarchived: engine.unarchived(),
            journal,
            options,
            sync_due: None,
            patrol_due: now.steady + PATROL_MILLIS,
            note_allowed: now.steady + NOTE_MILLIS,
            batch: Batch::default(),
            callers: 0,
        };
        writer.report_room(&mut engine);
        writer.report_disk_usage(&mut engine);
        engine.syncing = settings.syncing();
        settings.store.iter().try_for_each(|settings| engine.configure(settings))?;
        Ok((writer, engine))
    }

    /// The random id that the store was created with. A repair keeps it.
    pub fn store_id(&self) -> [u8; 16] {
        self.journal.store_id()
    }

    /// The steady time by which [`work`](Self::work) is due even if the engine has nothing for it.
    pub fn due(&self) -> Option<u64> {
        let compaction =
            (self.compaction.is_under_way() || self.archiving.is_under_way()).then_some(0);
        let note = self.journal.has_unnoted_syncs().then_some(self.note_allowed);
        [compaction, self.sync_due, note, Some(self.patrol_due)].into_iter().flatten().min()
    }

    /// How many commands the last write confirmed, or left waiting for the next.
    pub(crate) fn take_callers(&mut self) -> usize {
        std::mem::take(&mut self.callers)
    }

    /// Does one round of whatever is due. After an error the engine has failed for good, and the
    /// journal writer must be dropped.
    pub fn work(&mut self, engine: &mut impl EngineAccess) -> Result<()> {
        self.try_work(engine).map_err(|cause| fail(engine, cause))
    }

    fn try_work(&mut self, engine: &mut impl EngineAccess) -> Result<()> {
        let written = self.write(engine, false)?;
        self.compaction.note_traffic(&self.journal, written);
        self.load(engine)?;
        self.make_room(engine)?;
        self.archive_a_little(engine, written)?;
        self.compact_a_little(engine, written)
    }

    /// Writes the engine's open batch if it is due, and gives its size.
    fn write(&mut self, engine: &mut impl EngineAccess, force: bool) -> Result<u64> {
        let (is_due, now, syncing) = engine.step(|engine| {
            // One that its host has failed seems to hold nothing, and compaction would believe it.
            engine.check_healthy()?;
            Ok::<_, Error>((
                engine.begin_write(&mut self.batch, force),
                engine.steady_now(),
                engine.syncing,
            ))
        })?;
        let bytes = self.batch.len();
        let placed = (bytes > 0).then(|| self.journal.append(&mut self.batch)).transpose()?;
        self.batch.clear();
        if placed.is_some() && syncing.mode == SyncMode::Interval {
            let due = now.saturating_add(millis(syncing.interval));
            self.sync_due = Some(self.sync_due.map_or(due, |earlier| earlier.min(due)));
        }
        if self.sync_due.take_if(|due| *due <= now).is_some() || syncing.mode == SyncMode::Always {
            self.journal.sync()?;
        }
        // Nothing is confirmed unless the next opening will find it.
        if self.patrol_due <= now {
            self.patrol_due = now + PATROL_MILLIS;
            self.journal.patrol()?;
            self.archiving.is_tidying = true;
            engine.step(|engine| self.report_disk_usage(engine));
        } else if placed.is_some() {
            self.journal.ensure_present()?;
        }
        if is_due {
            engine.step(|engine| {
                (self.callers, self.unarchived) =
                    (engine.end_write(placed.as_ref()), engine.unarchived());
                self.report_room(engine);
            });
        }
        if self.note_allowed <= now && self.journal.has_unnoted_syncs() {
            self.note_allowed = now + NOTE_MILLIS;
            self.journal.note_synced()?;
        }
        Ok(bytes)
    }

    fn load(&mut self, engine: &mut impl EngineAccess) -> Result<()> {
        let (loading, has_readers) =
            engine.step(|engine| (engine.begin_loading(), engine.has_readers()));
        if let Some(mut loading) = loading {
            self.journal.read(&loading.locations(), &mut |index, payload| {
                loading.add(index, |_| Ok(Record::read_envelope(payload)?.1))
            })?;
            engine.step(|engine| engine.end_loading(loading));
        }
        if has_readers { self.read_past(engine) } else { Ok(()) }
    }

    /// A send is admitted only into space that is allocated already, so a full disk fails the send
    /// and never a write.
    fn make_room(&mut self, engine: &mut impl EngineAccess) -> Result<()> {
        let wanted = engine.step(Engine::take_wanted_room);
        if wanted.is_none() && self.journal.spare().is_some() {
            return Ok(());
        }
        let mut has_room = self.journal.make_room(wanted.unwrap_or(0))?;
        if let Some(wanted) = wanted
            && !has_room
            && self.reclaim_for_sends(engine)?
        {
            has_room = self.journal.make_room(wanted)?;
        }
        engine.step(|engine| {
            self.report_room(engine);
            if wanted.is_some() && !has_room {
                engine.refuse_sends_that_need_room();
            }
        });
        Ok(())
    }

    fn report_disk_usage(&self, engine: &mut Engine) {
        let archived: u64 = self.archive.files().map(|(_, bytes)| bytes).sum();
        engine.disk_bytes = self.journal.used_bytes() + self.journal.room() + archived;
    }

    fn report_room(&self, engine: &mut Engine) {
        // Once the reserve is drawn on, what is left belongs to consumers and to compaction.
        let room = if self.journal.spare().is_some() { 0 } else { self.journal.room() };
        engine.set_room(room, self.journal.active_segment());
    }

    /// For an engine that has [begun](Engine::begin_handover) a handover: answers what waits for
    /// the journal, and gives what the next engine needs. [`close`](Self::close) must follow.
    pub fn hand_over(&mut self, engine: &mut impl EngineAccess) -> Result<Handover> {
        self.write(engine, true).map_err(|cause| fail(engine, cause))?;
        Ok(engine.step(Engine::finish_handover))
    }

    /// Ends every connection, writes what is left, seals the journal and unlocks the store.
    pub fn close(mut self, engine: &mut impl EngineAccess) -> Result<()> {
        engine.step(Engine::shut_down);
        let closed = self.write(engine, true).and_then(|_| self.journal.close());
        closed.map_err(|cause| fail(engine, cause))
    }
}

fn fail(engine: &mut impl EngineAccess, cause: Error) -> Error {
    if let Err(earlier) = engine.step(|engine| engine.check_healthy()) {
        return earlier;
    }
    let description = format!("the store has stopped, and must be opened again: {cause}");
    let error = Error::new(cause.kind(), description).with_retryable(false).with_source(cause);
    tracing::error!(%error);
    engine.step(|engine| engine.fail(&error));
    error
}

impl std::fmt::Debug for JournalWriter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("JournalWriter").field("journal", &self.journal).finish_non_exhaustive()
    }
}
