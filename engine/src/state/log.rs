//! Records on their way to the journal, and what happens once they are safe.

use std::mem;

use jms_core::backend::{Answer, Reply, Responder};
use jms_core::{Destination, Envelope, Result};

use super::ids::{Place, QueueId, SessionRef};
use super::operation::Route;
use crate::format::Record;
use crate::journal::{Batch, Span};

/// How long records that nobody waits for may wait for a sync that someone does.
const LAZY_MILLIS: u64 = 50;
/// A lazy batch this large is worth a write of its own.
const LAZY_BYTES: u64 = 256 << 10;
/// A generous guess at a batch's header and padding, until the journal reports its room again.
const BATCH_OVERHEAD: u64 = 8 << 10;
/// How long a full disk is left in peace before it is asked for room again.
const FULL_DISK_MILLIS: u64 = 100;

/// Something that must not happen until the records written before it are safe.
pub(crate) enum Effect {
    Publish(Envelope, Route),
    /// One of the session's sends or commits has been published.
    Published(SessionRef),
    Reply(Responder, Result<Reply>),
    Mark {
        queue: QueueId,
        up_to: Place,
    },
    Moved {
        seq: u64,
        span: Span,
    },
    Retained {
        topic: Destination,
        seq: u64,
        span: Span,
    },
}

#[derive(Default)]
pub(crate) struct Log {
    enabled: bool,
    batch: Batch,
    effects: Vec<Effect>,
    /// The effects of the batch that is being written, if one is.
    writing: Option<Vec<Effect>>,
    urgent: bool,
    /// Commands that wait for the open batch.
    pub(crate) callers: usize,
    lazy_since: Option<u64>,
    /// Batches that have been taken for writing, and that are safe.
    taken: u64,
    pub(crate) safe: u64,
    /// Records written so far, by which a command can tell whether it wrote any.
    pub(crate) records: u64,
    /// The journal's active segment. A record written now lands there or later.
    pub(crate) segment: u32,
    /// Bytes that the journal has allocated, so that writing them cannot fill the disk.
    pub(crate) room: u64,
    /// The room that a waiting send needs.
    wanted: u64,
    /// The steady time until which the journal is not asked for room again.
    full_until: u64,
    /// The latest batch that changes where topics' messages go. None is published before it is safe.
    pub(crate) rerouted_in: u64,
}

impl Log {
    pub(crate) fn enabled() -> Self {
        Self { enabled: true, ..Self::default() }
    }

    pub(crate) fn is_enabled(&self) -> bool {
        self.enabled
    }

    /// The number that `safe` reaches when what is written now is safe.
    pub(crate) fn open_batch(&self) -> u64 {
        self.taken + 1
    }

    pub(crate) fn write(&mut self, record: &Record<'_>) {
        if self.enabled {
            self.write_with(|out| record.write(out));
        }
    }

    pub(crate) fn write_with(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> Span {
        self.records += 1;
        self.batch.push(write)
    }

    /// Writes records that the current command does not wait for.
    pub(crate) fn unawaited<T>(&mut self, write: impl FnOnce(&mut Self) -> T) -> T {
        let records = self.records;
        let written = write(self);
        self.records = records;
        written
    }

    /// Whether anything waits for a write.
    pub(crate) fn is_awaited(&self) -> bool {
        self.urgent || self.writing.is_some()
    }

    /// Makes the current command wait as if it had written a record.
    pub(crate) fn rely_on_earlier_record(&mut self) {
        self.records += 1;
    }

    /// Ends a step that a repair must keep whole or not at all.
    pub(crate) fn end_step(&mut self, steady_now: u64) {
        if !self.batch.is_empty() {
            self.batch.end_group();
            self.lazy_since.get_or_insert(steady_now);
        }
    }

    pub(crate) fn has_room_for(&self, bytes: u64) -> bool {
        self.batch.len() + bytes <= self.room
    }

    pub(crate) fn ask_for_room(&mut self, bytes: u64) {
        self.wanted = self.wanted.max(bytes);
        self.hurry();
    }

    /// Whether there is room. If not, it is asked for, unless the disk has just been full.
    pub(crate) fn find_room(&mut self, bytes: u64, steady_now: u64) -> bool {
        let has_room = bytes == 0 || self.has_room_for(bytes);
        if !has_room && !self.was_just_full(steady_now) {
            self.ask_for_room(bytes);
        }
        has_room
    }

    pub(crate) fn was_just_full(&self, steady_now: u64) -> bool {
        steady_now < self.full_until
    }

    pub(crate) fn note_full_disk(&mut self, steady_now: u64) {
        (self.full_until, self.wanted) = (steady_now + FULL_DISK_MILLIS, 0);
    }

    pub(crate) fn take_wanted_room(&mut self) -> Option<u64> {
        (self.wanted > 0).then(|| mem::take(&mut self.wanted) + self.batch.len())
    }

    pub(crate) fn hurry(&mut self) {
        self.urgent = self.enabled;
    }

    /// Queues an effect that can wait for whichever sync comes next.
    pub(crate) fn eventually(&mut self, effect: Effect) {
        self.effects.push(effect);
    }

    pub(crate) fn when_safe(&mut self, effect: Effect) {
        self.callers += usize::from(matches!(effect, Effect::Reply(..)));
        self.eventually(effect);
        self.hurry();
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.batch.is_empty() && self.effects.is_empty() && self.writing.is_none()
    }

    /// Answers once everything written so far is safe.
    pub(crate) fn answer_when_safe(&mut self, reply: Result<Reply>) -> Answer {
        if self.is_idle() {
            return Answer::Now(reply);
        }
        let (responder, pending) = Responder::pair();
        self.when_safe(Effect::Reply(responder, reply));
        Answer::Later(pending)
    }

    /// The steady time by which the open batch should be written, if there is one.
    pub(crate) fn due(&self) -> Option<u64> {
        if self.urgent || self.batch.len() >= LAZY_BYTES {
            return Some(0);
        }
        self.lazy_since.map(|since| since + LAZY_MILLIS)
    }

    /// Swaps the open batch for `empty`.
    pub(crate) fn begin_write(&mut self, empty: &mut Batch) {
        mem::swap(&mut self.batch, empty);
        if !empty.is_empty() {
            self.room = self.room.saturating_sub(empty.len() + BATCH_OVERHEAD);
        }
        self.writing = Some(mem::take(&mut self.effects));
        (self.urgent, self.lazy_since, self.callers) = (false, None, 0);
        self.taken += 1;
    }

    pub(crate) fn end_write(&mut self) -> Vec<Effect> {
        self.safe = self.taken;
        self.writing.take().unwrap_or_default()
    }

    /// Gives up, and gives the effects that will now never happen.
    pub(crate) fn abandon(&mut self) -> impl Iterator<Item = Effect> + use<> {
        let Self { writing, effects, .. } = mem::take(self);
        writing.into_iter().flatten().chain(effects)
    }
}

/// The record of the settings, if the store was ever given any.
pub(crate) struct SettingsRecord {
    pub(crate) text: String,
    pub(crate) segment: u32,
}
