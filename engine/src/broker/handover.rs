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
use crate::state::backlog::{Aside, Entry, Failure, Mark, charge_for};
use crate::state::clients::{Consumer, Held, Session};
use crate::state::connections::Client;
use crate::state::groups::Groups;
use crate::state::ids::{ConnectionId, ConsumerRef, PRIORITIES, Place, QueueId, SessionRef};
use crate::state::invariant::Invariant;
use crate::state::queue::{Queue, Subscriber};
use crate::state::timers::Timer;

/// All that an engine had beside its journal.
#[derive(Serialize, Deserialize)]
pub struct Handover {
    last_number: u64,
    last_seq: u64,
    /// The steady time of the handover. Deadlines do not run until the next engine has it.
    steady: u64,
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
    /// The deliveries that have ended, of each message that has had one or is held, and whether it is
    /// in doubt.
    deliveries: Vec<(Place, u32, bool)>,
    /// The end, the length and the error of each backoff.
    failures: Vec<(Place, u64, u64, Option<Box<str>>)>,
    groups: Vec<(u16, ConsumerRef)>,
    /// Its marks, if the journal has kept them for a message that is held.
    marks: Option<Box<[Mark; PRIORITIES]>>,
}

impl std::fmt::Debug for Handover {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Handover").field("clients", &self.clients.len()).finish_non_exhaustive()
    }
}

impl QueueState {
    fn of(id: QueueId, queue: &Queue) -> Self {
        let backlog = &queue.backlog;
        let is_held = |place: Place| backlog.aside.get(place.0).is_some_and(|aside| aside.held);
        let messages = backlog
            .visible(Place::default(), true)
            .filter_map(|(entry, _)| Some((entry.place, entry.in_memory.clone()?)))
            .filter(|(place, _)| !queue.ended && !is_held(*place));
        let held = backlog.aside.iter_from(0).filter(|aside| aside.held);
        let counted = backlog.history.keys().copied().chain(held.map(|aside| aside.entry.place));
        let failure =
            |(place, one): (&Place, &Failure)| (*place, one.retry_at, one.wait, one.error.clone());
        Self {
            id,
            destination: queue.destination.clone(),
            subscriber: queue.subscriber.as_deref().cloned(),
            is_unlisted: queue.ended || queue.replacement.is_some(),
            messages: messages.collect(),
            deliveries: counted
                .map(|place| (place, backlog.history_of(place)))
                .map(|(place, history)| (place, history.deliveries, history.is_in_doubt))
                .collect(),
            failures: backlog.failures.iter().map(failure).collect(),
            groups: queue.groups.claims().collect(),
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
        let mut queues: Vec<_> = queues.map(|(id, queue)| QueueState::of(id, queue)).collect();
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
        let Handover { last_number, last_seq, steady, clients, sessions, consumers, queues } =
            handover;
        if self.last_number > last_number || !queues.iter().all(|queue| self.fits(queue)) {
            let description = "the store has changed since it was handed over";
            return Err(Error::new(ErrorKind::Storage, description));
        }
        (self.last_number, self.last_seq) = (last_number, self.last_seq.max(last_seq));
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
                self.queues.named(&state.destination).is_none()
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
            let headers = envelope.headers();
            let is_delayed = headers.delivery_time > headers.timestamp.max(self.now.wall);
            if is_delayed {
                self.timers.delays.add(headers.delivery_time, (id, place));
            }
            let entry = self.restored_entry(id, place, envelope);
            match self.queues.get_mut(&id).map(|queue| &mut queue.backlog) {
                Some(backlog) if is_delayed => backlog.aside.insert(Aside { entry, held: false }),
                Some(backlog) => backlog.ready.insert(entry),
                None => {}
            }
        }
        let Some(queue) = self.queues.get_mut(&id).asserted() else { return };
        queue.newest_seq = self.last_seq;
        queue.backlog.marks = state.marks.or(queue.backlog.marks.take());
        for (place, deliveries, is_in_doubt) in state.deliveries {
            let history = queue.backlog.history.entry(place).or_default();
            (history.deliveries, history.is_in_doubt) = (deliveries, is_in_doubt);
        }
        for (group, owner) in state.groups {
            let selector = self.consumers.get(&owner).and_then(|one| one.selector.as_ref());
            queue.groups.claim(group, owner, selector);
        }
        // Those of stored messages have come from the journal.
        let mut failures = state.failures;
        failures.retain(|(place, ..)| !queue.backlog.failures.contains_key(place));
        for (place, retry_at, wait, error) in failures {
            let failure = Failure::recalled(retry_at, wait, error.as_deref(), self.now);
            self.remember_failure(id, place, false, failure);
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
