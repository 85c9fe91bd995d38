//! The fate of a message that was transferred: consumed, put back, or dead-lettered.

use std::time::Duration;

use jms_core::backend::refusals::{dead_letter_already, deadline_exceeded, gone};
use jms_core::backend::{Answer, DeadLetter, Outcome, Reply, Tag};
use jms_core::{Envelope, RedeliveryPolicy, Result};

use super::Engine;
use crate::format::Record;
use crate::state::backlog::{Aside, Entry};
use crate::state::clients::Held;
use crate::state::ids::{Place, QueueId, SessionRef};
use crate::state::invariant::Invariant;
use crate::state::timers::Timer;

impl Engine {
    pub(super) fn settle(
        &mut self,
        session: SessionRef,
        tags: &[Tag],
        outcome: &Outcome,
        lazy: bool,
    ) -> Result<Answer> {
        let held = &self.sessions.get(&session).ok_or_else(|| gone("session"))?.held;
        let is_dead_letter = |tag: &Tag| {
            held.get(tag.0)
                .and_then(|one| self.queues.get(&one.queue))
                .is_some_and(|queue| queue.takes_dead_letters)
        };
        let mut reply = Ok(Reply::Done);
        if matches!(outcome, Outcome::DeadLetter(_)) && tags.iter().any(is_dead_letter) {
            reply = Err(dead_letter_already());
        }
        let (records_before, seq_before) = (self.log.records, self.last_seq);
        if !self.settle_all(session, tags, outcome) {
            reply = Err(deadline_exceeded());
        }
        // Even a lazy caller expects to find the dead letters that it caused.
        let waits = self.log.records != records_before && (!lazy || self.last_seq != seq_before);
        Ok(if waits { self.log.answer_when_safe(reply) } else { Answer::Now(reply) })
    }

    /// False if the session did not hold them all.
    pub(super) fn settle_all(
        &mut self,
        session: SessionRef,
        tags: &[Tag],
        outcome: &Outcome,
    ) -> bool {
        let mut held_all = true;
        for tag in tags {
            match self.sessions.get_mut(&session).and_then(|session| session.held.remove(tag.0)) {
                Some(held) => self.settle_one(held, outcome),
                None => held_all = false,
            }
        }
        held_all
    }

    #[inline(always)]
    pub(super) fn settle_one(&mut self, held: Held, outcome: &Outcome) {
        let Some(consumer) = self.consumers.get_mut(&held.consumer).asserted() else { return };
        consumer.held -= 1;
        let (policy, is_closed) = (consumer.redelivery, consumer.closed);
        if let Some(queue) = self.queues.get_mut(&held.queue).asserted()
            && let Some(Aside { entry, .. }) = queue.backlog.aside.remove(held.place.0).asserted()
        {
            queue.held -= 1;
            let (is_paced, is_replaying) = (queue.pace.is_some(), queue.is_replaying);
            let is_unwanted = queue.ended || held.envelope.headers().is_expired_at(self.now.wall);
            match outcome {
                Outcome::Acknowledge => self.consume(held.queue, &entry),
                Outcome::DeadLetter(reason) if !queue.takes_dead_letters => {
                    let deliveries =
                        queue.backlog.history_of(held.place).deliveries.saturating_add(1);
                    self.dead_letter(held.queue, &entry, &held.envelope, reason, deliveries);
                }
                _ if is_unwanted => self.consume(held.queue, &entry),
                _ if queue.replacement.is_some() => {
                    let deliveries = queue.backlog.history_of(held.place).deliveries;
                    let seen = u32::from(*outcome != Outcome::Release);
                    let deliveries = deliveries.saturating_add(seen);
                    self.dead_letter(
                        held.queue,
                        &entry,
                        &held.envelope,
                        DeadLetter::REPLACED,
                        deliveries,
                    );
                }
                Outcome::Release => self.make_ready(held.queue, entry),
                Outcome::Snooze(wait) => self.snooze(held.queue, entry, *wait),
                _ => self.retry(&held, entry, policy, outcome),
            }
            if is_paced {
                self.call_next_in_line(held.queue);
            }
            // A consumer may wait for room to feed it.
            if is_replaying {
                self.wake_all(held.queue);
            }
        }
        if is_closed {
            self.forget_consumer_if_done(held.consumer);
        }
    }

    fn retry(&mut self, held: &Held, entry: Entry, policy: RedeliveryPolicy, outcome: &Outcome) {
        let (id, place) = (held.queue, held.place);
        let Some(queue) = self.queues.get_mut(&id).asserted() else { return };
        let deliveries = queue.backlog.count_failure(place);
        if !queue.takes_dead_letters
            && policy.max_deliveries.is_some_and(|limit| deliveries >= limit)
        {
            return self.dead_letter(
                id,
                &entry,
                &held.envelope,
                DeadLetter::AT_THE_LIMIT,
                deliveries,
            );
        }
        let is_stored = entry.is_stored();
        let wait = match outcome {
            Outcome::RetryAfter(wait) => *wait,
            _ => policy.delay_after(deliveries),
        };
        if is_stored {
            queue.backlog.record_deliveries(id, place, deliveries, &mut self.log);
        }
        self.back_off(id, place, is_stored, wait, outcome);
        self.make_ready(id, entry);
    }

    fn snooze(&mut self, id: QueueId, entry: Entry, wait: Duration) {
        let (place, is_stored) = (entry.place, entry.is_stored());
        self.back_off(id, place, is_stored, wait, &Outcome::Snooze(wait));
        let Some(queue) = self.queues.get_mut(&id).asserted() else { return };
        let history = queue.backlog.history.entry(place).or_default();
        history.snoozes = history.snoozes.saturating_add(1);
        if is_stored {
            // This delivery may have been counted ahead, in case it killed the process.
            let failures = history.deliveries;
            queue.backlog.record_deliveries(id, place, failures, &mut self.log);
            queue.backlog.write_snoozes(id, place, &mut self.log);
        }
        self.make_ready(id, entry);
    }

    pub(super) fn extend_deadline(
        &mut self,
        session: SessionRef,
        tag: Tag,
        from_now: Duration,
    ) -> Result<Reply> {
        let held = &mut self.sessions.get_mut(&session).ok_or_else(|| gone("session"))?.held;
        let held = held.get_mut(tag.0).ok_or_else(deadline_exceeded)?;
        let deadline = self.now.steady_after(from_now);
        held.deadline = Some(deadline);
        self.timers.steady.add(deadline, Timer::Deadline(session, tag));
        Ok(Reply::Done)
    }

    pub(super) fn dead_letter_ready(&mut self, id: QueueId, place: Place, envelope: &Envelope) {
        let Some(queue) = self.queues.get_mut(&id).asserted() else { return };
        let deliveries = queue.backlog.history_of(place).deliveries;
        if let Some(entry) = queue.backlog.ready.remove(place.0) {
            self.dead_letter(id, &entry, envelope, DeadLetter::AT_THE_LIMIT, deliveries);
        }
    }

    /// Both records go in one batch, so the message is never in both queues or in neither.
    pub(super) fn dead_letter(
        &mut self,
        id: QueueId,
        entry: &Entry,
        envelope: &Envelope,
        reason: &str,
        deliveries: u32,
    ) {
        let Some(queue) = self.queues.get(&id).asserted() else { return };
        let mut consumers = queue.consumers.iter().filter_map(|id| self.consumers.get(id));
        if queue.destination.is_temporary() && consumers.any(|one| one.discards_dead_letters) {
            return self.consume(id, entry);
        }
        let subscriber = queue.subscriber.as_deref();
        let mut letter = DeadLetter::new(reason, deliveries);
        letter.queue = queue.policy.dead_letter_queue.as_ref();
        letter.subscription = subscriber.and_then(|one| one.kind.name());
        letter.client_id = subscriber.and_then(|one| one.client_id.as_deref());
        let letter = letter.of(envelope);
        let headers = letter.headers();
        // A whole backlog is reported once, when its subscription is replaced.
        if queue.replacement.is_none() {
            tracing::warn!(id = %headers.message_id, to = %headers.destination, reason, "dead-lettered");
        }
        self.insert_past_bounds(letter);
        self.consume(id, entry);
    }

    /// Removes a message that no consumer holds, undelivered.
    pub(super) fn discard(&mut self, id: QueueId, place: Place) {
        let Some(queue) = self.queues.get_mut(&id) else { return };
        if let Some(entry) = queue.backlog.remove_unheld(place) {
            self.consume(id, &entry);
        }
    }

    /// The end of every entry, once it is out of its backlog.
    pub(super) fn consume(&mut self, id: QueueId, entry: &Entry) {
        let Some(queue) = self.queues.get_mut(&id).asserted() else { return };
        let (place, stored) = (entry.place, entry.is_stored());
        queue.backlog.usage.subtract(entry.footprint, stored);
        self.usage.subtract(entry.footprint, stored);
        self.parked.notice_room(Some(&queue.destination));
        queue.turns().into_iter().for_each(|turns| turns.remove(entry));
        let has_failed =
            !queue.backlog.history.is_empty() && queue.backlog.history.remove(&place).is_some();
        if stored {
            if queue.ended {
                // The record that ended the queue stands for this one, and may not be safe yet.
                self.log.rely_on_earlier_record();
            } else {
                let (priority, seq) = (place.priority(), place.seq());
                self.log.write(&Record::Consumed { queue: id.0, priority, seq });
            }
            self.store.release(place.seq());
        }
        if queue.backlog.usage.messages == 0 {
            queue.backlog.keys = None;
            self.unused_queues.extend((queue.open_consumers == 0).then_some(id));
        }
        if has_failed {
            self.forget_failure(id, place, stored);
        }
    }
}
