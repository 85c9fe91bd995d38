//! A durable subscription that is opened on other terms. The new one starts empty, and the old one
//! dead-letters its backlog a step at a time, since that may be deep and on disk. Its record says
//! that it was replaced, so the work goes on after a crash.

use std::time::Duration;

use jms_core::Result;
use jms_core::backend::{Answer, DeadLetter, MessageState, Reply, Responder};

use super::Engine;
use super::delays::PAUSE;
use crate::state::backlog::SCAN_LIMIT;
use crate::state::ids::{Place, QueueId};
use crate::state::invariant::Invariant;
use crate::state::log::Effect;
use crate::state::operation::{Target, journal_bytes_of};
use crate::state::queue::Replacement;
use crate::state::timers::Timer;

const STEP_BYTES: u64 = 1 << 20;
/// More than the reason and the origin add to a dead letter, beside the names in them.
const LETTER_BYTES: u64 = 4 << 10;
const PAUSE_ON_A_FULL_DISK: Duration = Duration::from_secs(1);

impl Engine {
    /// Takes a subscription's name and topic from it, and begins to move its backlog.
    pub(super) fn replace(&mut self, id: QueueId) -> Answer {
        let (responder, pending) = Responder::pair();
        if let Some(queue) = self.queues.unlist(id).asserted() {
            queue.replacement = Some(Replacement { replacer: Some(responder) });
            self.log.write(&queue.definition(id));
            self.log.rerouted_in = self.log.open_batch();
        }
        self.end_replay(id);
        // Sends that waited for room in it have no more need to.
        self.parked.are_all_due = true;
        self.timers.steady.add(self.now.steady, Timer::Replaced(id));
        Answer::Later(pending)
    }

    /// Does one step, and sets a timer for the next.
    pub(super) fn dead_letter_backlog(&mut self, id: QueueId) {
        let (mut moved, mut bytes) = (0, 0);
        while moved < SCAN_LIMIT
            && bytes < STEP_BYTES
            && let Some(footprint) = self.dead_letter_first(id)
        {
            (moved, bytes) = (moved + 1, bytes + u64::from(footprint));
        }
        let Some(queue) = self.queues.get(&id) else { return };
        let consumers = queue.consumers.iter().filter_map(|id| self.consumers.get(id));
        let held: usize = consumers.map(|consumer| consumer.held).sum();
        if queue.backlog.usage.messages == held as u64 {
            self.unused_queues.push(id);
            return self.confirm_replacement(id);
        }
        let mut pause = PAUSE;
        if self.log.was_just_full(self.now.steady) {
            pause = PAUSE_ON_A_FULL_DISK;
            self.confirm_replacement(id);
        }
        self.timers.steady.add(self.now.steady_after(pause), Timer::Replaced(id));
    }

    /// Gives the message's footprint, or nothing if none can be moved now.
    fn dead_letter_first(&mut self, id: QueueId) -> Option<u32> {
        let backlog = &self.queues.get(&id)?.backlog;
        let unheld = |as_operator| {
            let all = backlog.visible(Place::default(), as_operator);
            all.filter(|(_, state)| *state != MessageState::Held).map(|(entry, _)| entry)
        };
        // The delayed ones go last, since they are kept among those that are held.
        let has_only_delayed = backlog.ready.first().is_none();
        let entry = unheld(has_only_delayed).next()?;
        let Some(envelope) = self.store.envelope_of(entry).cloned() else {
            self.store.read_ahead(unheld(has_only_delayed));
            return None;
        };
        let (place, deliveries) = (entry.place, backlog.history_of(entry.place).deliveries);
        if entry.is_stored() {
            let target = Target { queue: id, stored: true };
            let bytes = LETTER_BYTES + journal_bytes_of(&envelope, &[target]);
            self.log.find_room(bytes, self.now.steady).then_some(())?;
        }
        let entry = self.queues.get_mut(&id)?.backlog.remove_unheld(place)?;
        if envelope.headers().is_expired_at(self.now.wall) {
            self.consume(id, &entry);
        } else {
            self.dead_letter(id, &entry, &envelope, DeadLetter::REPLACED, deliveries);
        }
        Some(entry.footprint)
    }

    /// Answers the command that replaced the subscription, once the records so far are safe.
    pub(super) fn confirm_replacement(&mut self, id: QueueId) {
        if self.log.is_idle() {
            self.answer_replacer(id, Ok(Reply::Done));
        } else if let Some(replacer) = self.take_replacer(id) {
            self.log.when_safe(Effect::Reply(replacer, Ok(Reply::Done)));
        }
    }

    pub(super) fn answer_replacer(&mut self, id: QueueId, reply: Result<Reply>) {
        if let Some(replacer) = self.take_replacer(id) {
            self.reply(replacer, reply);
        }
    }

    fn take_replacer(&mut self, id: QueueId) -> Option<Responder> {
        self.queues.get_mut(&id)?.replacement.as_mut()?.replacer.take()
    }
}
