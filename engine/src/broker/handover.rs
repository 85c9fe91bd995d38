//! Passing on what an engine holds only in memory, when another process takes over its store.
//!
//! The journal is right without the handover: a message that is still held stays marked, as after
//! a crash. The next engine replays it, and then adds what is here: the clients with their sessions,
//! consumers and unacknowledged messages, and the messages and subscriptions that are not stored.
//! Each client then resumes its connection, under the numbers that it had.

use jms_core::backend::Reconnection;
use jms_core::{Destination, Envelope, Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

use super::Engine;
use crate::Now;
use crate::format::Position;
use crate::state::backlog::{Aside, Entry, Failure, Mark, charge_for};
use crate::state::clients::{Consumer, Held, Session};
use crate::state::connections::Client;
use crate::state::groups::Groups;
use crate::state::ids::{ConnectionId, ConsumerRef, PRIORITIES, Place, QueueId, SessionRef};
use crate::state::invariant::Invariant;
use crate::state::queue::{Queue, Subscriber};
use crate::state::timers::Timer;

/// The occurrences of schedules during a handover of at most this long are late, and not missed.
const BRIEF_MILLIS: u64 = 10_000;

/// All that an engine had beside its journal.
#[derive(Serialize, Deserialize)]
pub struct Handover {
    last_number: u64,
    last_seq: u64,
    /// The steady time of the handover. Deadlines do not run until the next engine has it.
    steady: u64,
    /// The wall time of the handover, and that since which no schedule has gone unattended.
    wall: u64,
    awake_since: u64,
    clients: Vec<(ConnectionId, Client)>,
    sessions: Vec<(SessionRef, Session)>,
    consumers: Vec<(ConsumerRef, Consumer)>,
    queues: Vec<QueueState>,
}

#[derive(Serialize, Deserialize)]
struct QueueState {
    id: QueueId,
    destination: Destination,
    subscriber: Option<Subscriber>,
    /// It only waits for its consumers, or for its backlog to be dead-lettered.
    is_unlisted: bool,
    /// Those that are not stored, and that no consumer holds.
    messages: Vec<(Place, Envelope)>,
    /// The failures and the snoozes of each message that has had one or is held, and whether it is in
    /// doubt.
    deliveries: Vec<(Place, u32, u32, bool)>,
    failures: Vec<Backoff>,
    position: Option<Position>,
    groups: Vec<(u16, ConsumerRef)>,
    /// Its marks, if the journal has kept them for a message that is held.
    marks: Option<Box<[Mark; PRIORITIES]>>,
}

#[derive(Serialize, Deserialize)]
struct Backoff {
    place: Place,
    retry_at: u64,
    wait: u64,
    error: Option<Box<str>>,
    is_snooze: bool,
}

impl std::fmt::Debug for Handover {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Handover").field("clients", &self.clients.len()).finish_non_exhaustive()
    }
}

impl QueueState {
    fn of(id: QueueId, queue: &Queue, position: Option<Position>) -> Self {
        let backlog = &queue.backlog;
        let is_held = |place: Place| backlog.aside.get(place.0).is_some_and(|aside| aside.held);
        let messages = backlog
            .visible(Place::default(), true)
            .filter_map(|(entry, _)| Some((entry.place, entry.in_memory.clone()?)))
            .filter(|(place, _)| !queue.ended && !is_held(*place));
        let held = backlog.aside.iter_from(0).filter(|aside| aside.held);
        let counted = backlog.history.keys().copied().chain(held.map(|aside| aside.entry.place));
        let failure = |(&place, &Failure { retry_at, wait, ref error, is_snooze, .. })| Backoff {
            place,
            retry_at,
            wait,
            error: error.clone(),
            is_snooze,
        };
        Self {
            id,
            destination: queue.destination.clone(),
            subscriber: queue.subscriber.as_deref().cloned(),
            is_unlisted: queue.ended || queue.replacement.is_some(),
            messages: messages.collect(),
            deliveries: counted
                .map(|place| (place, backlog.history_of(place)))
                .map(|(place, history)| {
                    (place, history.deliveries, history.snoozes, history.is_in_doubt)
                })
                .collect(),
            failures: backlog.failures.iter().map(failure).collect(),
            groups: queue.groups.claims().collect(),
            position,
            marks: None,
        }
    }
}

impl Engine {
    /// Stops carrying out commands, and tells the clients to take theirs to the next engine. Those
    /// that wait for the journal are still answered.
    pub fn begin_handover(&mut self) {
        let notice = Reconnection::notice_of_move();
        self.is_stopping = true;
        self.decline_parked(&notice);
        self.end_all_leases(&notice);
        self.end_all_seeks(&notice);
        self.end_idlers(&notice);
        self.wake_askers();
        for id in self.queues.ids() {
            self.wake_all(id);
            self.confirm_replacement(id);
        }
        self.connections.publish_loss(&notice);
    }

    /// Gives up the clients, once nothing waits for the journal.
    pub(crate) fn finish_handover(&mut self) -> Handover {
        let queues = self.queues.iter_from(QueueId(0));
        let mut queues: Vec<_> =
            queues.map(|(id, queue)| QueueState::of(id, queue, self.position_in(id))).collect();
        for state in &mut queues {
            let Some(queue) = self.queues.get_mut(&state.id).asserted() else { continue };
            // The close withdraws the marks and counts that the queue still has after this.
            let backlog = &mut queue.backlog;
            for aside in backlog.aside.iter_from(0).filter(|one| one.held && one.entry.is_stored())
            {
                backlog.history.remove(&aside.entry.place);
                state.marks = state.marks.take().or(backlog.marks.take());
            }
        }
        Handover {
            last_number: self.last_number,
            last_seq: self.last_seq,
            steady: self.now.steady,
            wall: self.now.wall,
            awake_since: self.schedules.awake_since,
            clients: self.connections.hand_over(),
            consumers: self.consumers.drain().collect(),
            sessions: self.sessions.drain().collect(),
            queues,
        }
    }

    /// Takes over, straight after the journal's replay. If the two do not fit, as after a repair,
    /// it fails and changes nothing.
    pub fn take_over(&mut self, handover: Handover, now: Now) -> Result<()> {
        self.now = now;
        let Handover {
            last_number,
            last_seq,
            steady,
            clients,
            sessions,
            consumers,
            queues,
            wall,
            awake_since,
        } = handover;
        if self.last_number > last_number || !queues.iter().all(|queue| self.fits(queue)) {
            let description = "the store has changed since it was handed over";
            return Err(Error::new(ErrorKind::Storage, description));
        }
        (self.last_number, self.last_seq) = (last_number, self.last_seq.max(last_seq));
        if now.wall.saturating_sub(wall) < BRIEF_MILLIS {
            self.schedules.awake_since = awake_since;
        }
        self.consumers.extend(consumers);
        queues.into_iter().for_each(|queue| self.restore_queue(queue));
        for (id, consumer) in &self.consumers {
            if let Some(queue) = self.queues.get_mut(&consumer.queue) {
                queue.consumers.insert(*id);
                queue.open_consumers += usize::from(!consumer.closed);
            }
        }
        for (id, mut session) in sessions {
            for mut held in std::mem::take(&mut session.held).into_items() {
                self.restore_held(&held);
                if let Some(deadline) = &mut held.deadline {
                    *deadline = deadline.saturating_sub(steady).saturating_add(self.now.steady);
                    self.timers.steady.add(*deadline, Timer::Deadline(id, held.tag));
                }
                session.held.insert(held);
            }
            self.sessions.insert(id, session);
        }
        for (connection, client) in clients {
            if !self.connections.take_over(connection, client) {
                drop(self.disconnect(connection));
            }
        }
        self.unused_queues = self.queues.ids();
        Ok(())
    }

    fn fits(&self, state: &QueueState) -> bool {
        let name = state.subscriber.as_ref().and_then(Subscriber::name);
        match self.queues.get(&state.id) {
            Some(queue) => queue.destination == state.destination,
            None if state.is_unlisted => true,
            None => {
                (state.subscriber.is_some() || self.queues.named(&state.destination).is_none())
                    && name.is_none_or(|name| !name.durable)
            }
        }
    }

    fn restore_queue(&mut self, state: QueueState) {
        let QueueState { id, destination, subscriber, is_unlisted, .. } = state;
        if self.queues.get(&id).is_none() {
            let mut queue = Queue::new(destination, subscriber, &self.settings.policies);
            queue.ended = is_unlisted;
            self.add_queue(id, queue);
        }
        for (place, envelope) in state.messages {
            let is_delayed = self.is_delayed(envelope.headers());
            if is_delayed {
                self.timers.delays.add(envelope.headers().delivery_time, (id, place));
            }
            let entry = self.restored_entry(id, place, envelope.clone());
            match self.queues.get_mut(&id) {
                Some(queue) if is_delayed => queue.backlog.restore_delayed(entry, Some(&envelope)),
                Some(_) => self.make_ready(id, entry),
                None => {}
            }
        }
        state.position.into_iter().for_each(|position| self.begin_replay(id, position));
        let Some(queue) = self.queues.get_mut(&id).asserted() else { return };
        queue.newest_seq = self.last_seq;
        queue.backlog.marks = state.marks.or(queue.backlog.marks.take());
        for (place, deliveries, snoozes, is_in_doubt) in state.deliveries {
            let history = queue.backlog.history.entry(place).or_default();
            (history.deliveries, history.snoozes, history.is_in_doubt) =
                (deliveries, snoozes, is_in_doubt);
        }
        for (group, owner) in state.groups {
            let selector = self.consumers.get(&owner).and_then(|one| one.selector.as_ref());
            queue.groups.claim(group, owner, selector);
        }
        // Those of stored messages have come from the journal.
        let mut failures = state.failures;
        failures.retain(|one| !queue.backlog.failures.contains_key(&one.place));
        for Backoff { place, retry_at, wait, error, is_snooze } in failures {
            let failure = Failure::recalled(retry_at, wait, error.as_deref(), self.now);
            self.remember_failure(id, place, false, Failure { is_snooze, ..failure });
        }
    }

    /// Accounts for a message that only memory holds.
    fn restored_entry(&mut self, id: QueueId, place: Place, envelope: Envelope) -> Entry {
        let footprint = charge_for(&envelope, false);
        let (group, expiration) = (Groups::hash_of(&envelope), envelope.headers().expiration);
        if let Some(queue) = self.queues.get_mut(&id) {
            queue.backlog.usage.add(footprint, false);
            queue.backlog.has_groups |= group != 0;
            self.usage.add(footprint, false);
        }
        if expiration != 0 {
            self.timers.expiries.add(expiration, (id, place));
        }
        Entry { place, in_memory: Some(envelope), footprint, group }
    }

    fn restore_held(&mut self, held: &Held) {
        let backlog = self.queues.get_mut(&held.queue).map(|queue| &mut queue.backlog);
        let stored = backlog.and_then(|backlog| backlog.remove_unheld(held.place));
        let entry = stored
            .unwrap_or_else(|| self.restored_entry(held.queue, held.place, held.envelope.clone()));
        if let Some(queue) = self.queues.get_mut(&held.queue) {
            queue.backlog.aside.insert(Aside { entry, held: true });
            queue.held += 1;
        }
    }

    /// The keys of the clients that were handed over, and have not resumed yet.
    pub fn awaited(&self) -> Vec<u128> {
        self.connections.awaited()
    }

    /// Disconnects a client that will not resume.
    pub fn stop_awaiting(&mut self, key: u128) {
        if !self.is_stopping
            && let Some(connection) = self.connections.stop_awaiting(key)
        {
            drop(self.disconnect(connection));
        }
    }
}
