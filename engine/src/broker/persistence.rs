//! The engine's side of its journal: what it wants written and read, and what it is told back.

use jms_core::{Error, ErrorKind, Priority, Result};

use super::Engine;
use crate::format::{Arrival, MessageRecord, Placement, Record};
use crate::journal::{Batch, Location, Placed};
use crate::state::ids::{Place, QueueId};
use crate::state::invariant::Invariant;
use crate::state::log::{Effect, Log};
use crate::state::store::Loading;
use crate::state::timers::Timers;

/// Index slots that one step of compaction may look at, under the engine's lock.
const COMPACTION_SCAN: usize = 1 << 16;

/// The bytes that compaction would have to keep.
#[derive(Clone, Copy)]
pub(crate) struct LiveBytes {
    pub(crate) messages: u64,
    /// Definitions, keyed records and memory of past sends.
    pub(crate) state: u64,
}

impl Engine {
    /// The steady time by which the journal has work to do, if it has any.
    pub fn journal_due(&self) -> Option<u64> {
        if self.has_reads() { Some(0) } else { self.log.due() }
    }

    #[inline]
    fn has_reads(&self) -> bool {
        !(self.store.wanted.is_empty() && self.readers.waiting.is_empty())
    }

    /// How many commands wait for the next write. Any that waits for a read counts as a crowd.
    pub(crate) fn journal_callers(&self) -> usize {
        if self.has_reads() { usize::MAX } else { self.log.callers }
    }

    /// Swaps the open batch for `empty` if it is due, or if `force` is set.
    pub(crate) fn begin_write(&mut self, empty: &mut Batch, force: bool) -> bool {
        let is_due = force || self.log.due().is_some_and(|due| due <= self.now.steady);
        if is_due {
            self.log.begin_write(empty);
        }
        is_due
    }

    /// The batch is safe. It has no place if it had no records. Gives the number of commands that
    /// it confirms or that wait for the next.
    pub(crate) fn end_write(&mut self, placed: Option<&Placed>) -> usize {
        let mut callers = self.log.callers;
        for effect in self.log.end_write() {
            match effect {
                Effect::Publish(envelope, route) => self.publish(envelope, &route, placed),
                Effect::Published(session) => {
                    if let Some(session) = self.sessions.get_mut(&session) {
                        session.unpublished -= 1;
                    }
                }
                Effect::Reply(responder, reply) => {
                    callers += 1;
                    self.reply(responder, reply);
                }
                Effect::Mark { queue, up_to } => {
                    if let Some(queue) = self.queues.get_mut(&queue) {
                        queue.backlog.mark_of(up_to).safe = up_to.seq();
                    }
                }
                Effect::Moved { seq, span } => {
                    placed.map(|placed| self.store.relocate(seq, placed.locate(span)));
                }
                Effect::Retained { topic, seq, span } => {
                    placed
                        .into_iter()
                        .for_each(|placed| self.note_retained(&topic, seq, placed.locate(span)));
                }
            }
        }
        self.wake_askers();
        callers
    }

    /// The room that the open batch and the waiting sends need, if any send waits for room.
    pub(crate) fn take_wanted_room(&mut self) -> Option<u64> {
        self.log.take_wanted_room()
    }

    pub(crate) fn steady_now(&self) -> u64 {
        self.now.steady
    }

    pub(crate) fn set_room(&mut self, room: u64, segment: u32) {
        self.parked.notice_room(None);
        (self.log.room, self.log.segment) = (room, segment);
    }

    /// The journal cannot make the room that was asked for.
    pub(crate) fn refuse_sends_that_need_room(&mut self) {
        self.retry_on_a_full_disk();
        self.log.note_full_disk(self.now.steady);
    }

    /// `None` if nothing was asked for.
    pub(crate) fn begin_loading(&mut self) -> Option<Loading> {
        self.store.begin_loading()
    }

    pub(crate) fn end_loading(&mut self, loading: Loading) {
        self.store.end_loading(loading);
        self.wake_askers();
    }

    pub(crate) fn live_bytes(&self) -> LiveBytes {
        let state = self.store.definition_bytes
            + self.settings_record.as_ref().map_or(0, |record| record.text.len() as u64)
            + self.keyed.bytes
            + self.pauses.bytes
            + self.hosting.notes.bytes
            + self.meters.bytes
            + self.schedules.record_bytes
            + self.histories.record_bytes
            + self.seen.bytes;
        LiveBytes { messages: self.store.live_bytes + self.store.failure_bytes, state }
    }

    pub(crate) fn has_messages_in(&self, segment: u32) -> bool {
        self.store.live_in(segment).is_some()
    }

    /// Some of the live messages in a segment, from `*next_seq` on, which it moves past them.
    pub(crate) fn messages_in(
        &self,
        segment: u32,
        next_seq: &mut u64,
        most_bytes: u64,
    ) -> Vec<Location> {
        let (mut found, mut bytes) = (Vec::new(), 0);
        let Some(live) = self.store.live_in(segment) else { return found };
        let slots = self.store.locations_from(live.lowest_seq.max(*next_seq)).take(COMPACTION_SCAN);
        for (seq, location) in slots.take_while(|(seq, _)| *seq <= live.highest_seq) {
            *next_seq = seq + 1;
            if location.segment == segment {
                found.push(location);
                bytes += u64::from(location.len);
                if bytes >= most_bytes.min(live.bytes) {
                    break;
                }
            }
        }
        found
    }

    /// Writes a message's record again, for the queues that still hold it.
    pub(crate) fn carry_message_forward(&mut self, payload: &[u8]) -> Result<()> {
        let mut record = match Record::read(payload)? {
            (Record::Message(placement), rest) => MessageRecord::read_rest(placement, rest)?,
            (Record::Retained { arrival: Arrival { seq, .. }, .. }, _)
                if self.store.location(seq).is_some() =>
            {
                let span = self.log.write_with(|out| out.extend_from_slice(payload));
                self.log.when_safe(Effect::Moved { seq, span });
                self.log.end_step(self.now.steady);
                return Ok(());
            }
            _ => return Ok(()),
        };
        record.placement.moved = true;
        let Placement { seq, priority, .. } = record.placement;
        let place = Place::new(Priority::new(priority)?, seq);
        let backlog_of = |queue: u64| self.queues.get(&QueueId(queue)).map(|queue| &queue.backlog);
        record
            .queues
            .retain(|queue| backlog_of(*queue).is_some_and(|backlog| backlog.contains(place)));
        if record.queues.is_empty() {
            return Ok(());
        }
        let span = self.log.write_with(|out| record.write(out));
        self.log.when_safe(Effect::Moved { seq, span });
        for &queue in &record.queues {
            backlog_of(queue)
                .inspect(|one| one.write_history(QueueId(queue), place, &mut self.log));
        }
        self.log.end_step(self.now.steady);
        Ok(())
    }

    /// Writes again everything but messages that depends on `segment`.
    pub(crate) fn carry_state_forward(&mut self, segment: u32) {
        for id in self.queues.ids() {
            let Some(queue) = self.queues.get_mut(&id).asserted() else { continue };
            if queue.defined_in.is_some_and(|defined_in| defined_in <= segment) {
                self.log.write(&queue.definition(id));
                queue.backlog.write_marks(id, &mut self.log);
                queue.defined_in = Some(self.log.segment);
                if queue.is_replaying {
                    self.write_position(id);
                }
                self.log.end_step(self.now.steady);
            }
        }
        if let Some(record) = self.settings_record.take_if(|record| record.segment <= segment) {
            self.write_settings(record.text);
        }
        self.keyed.carry_forward(segment, &mut self.log, |key, value| Record::Keyed { key, value });
        self.pauses.carry_forward(segment, &mut self.log, |destination, _| Record::Paused {
            destination,
            is_paused: true,
        });
        let notes = &mut self.hosting.notes;
        notes.carry_forward(segment, &mut self.log, |key, value| Record::Note { key, value });
        if self.is_hosted() {
            // Other engines remember these numbers, so none may be used twice.
            self.log.write(&Record::Numbered { seq: self.last_seq });
        }
        self.meters.carry_forward(segment, self.now, &mut self.log);
        self.schedules.carry_forward(segment, &mut self.log);
        self.histories.carry_forward(segment, &mut self.log);
        self.seen.carry_forward(segment, self.now.wall, &mut self.log);
    }

    /// Ends every connection, and writes what a clean close has to say.
    pub(crate) fn shut_down(&mut self) {
        self.connections.ids().into_iter().for_each(|connection| drop(self.disconnect(connection)));
        // The next run moves the rest of a replaced backlog.
        self.queues.ids().into_iter().for_each(|id| self.confirm_replacement(id));
        for id in self.queues.ids() {
            let Some(queue) = self.queues.get_mut(&id).asserted() else { continue };
            queue.backlog.retract_marks(id, &mut self.log);
        }
        self.meters.retract(self.now, &mut self.log);
        // What a timer did from now on would not be written.
        self.timers = Timers::default();
    }

    /// Makes this a picture of one instant, which writes nothing and in which no time passes.
    pub(crate) fn freeze(&mut self) {
        self.log = Log::default();
        self.discard_expired();
        self.timers = Timers::default();
    }

    /// Stops for good, as when the journal fails: nothing more is confirmed or delivered.
    pub fn fail(&mut self, error: &Error) {
        if self.failure.is_some() {
            return;
        }
        let unknown = format!("the call may or may not have taken effect: {error}");
        for effect in self.log.abandon() {
            if let Effect::Reply(responder, _) = effect {
                let outcome = Error::new(ErrorKind::OutcomeUnknown, unknown.clone());
                self.reply(responder, Err(outcome.with_source(error.clone())));
            }
        }
        self.is_stopping = true;
        self.decline_parked(error);
        self.end_all_leases(error);
        self.end_all_seeks(error);
        self.end_idlers(error);
        for id in self.queues.ids() {
            self.answer_replacer(id, Err(Error::new(ErrorKind::OutcomeUnknown, unknown.clone())));
        }
        self.wake_askers();
        self.queues.ids().into_iter().for_each(|id| self.wake_all(id));
        self.connections.publish_loss(error);
        let (replies, settings) = (std::mem::take(&mut self.replies), self.settings.clone());
        *self = Self { replies, failure: Some(error.clone()), ..Self::new(settings) };
    }
}
