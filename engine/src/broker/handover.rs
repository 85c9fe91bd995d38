//! Passing on what an engine holds only in memory, when another process takes over its store.
//!
//! The journal is right without the handover: a message that is still held stays marked, as after
//! a crash. The next engine replays it, and then adds what is here: the clients with their sessions,
//! consumers and unacknowledged messages, and the messages and subscriptions that are not stored.
//! Each client then resumes its link, under the numbers that it had.

use jms_core::backend::Reconnection;
use jms_core::{Destination, Envelope, Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

use super::Engine;
use crate::Now;
use crate::state::backlog::{Aside, Entry, Failure, Mark, charge_for};
use crate::state::clients::{Consumer, Held, Session};
use crate::state::connections::Client;
use crate::state::groups::Groups;
use crate::state::ids::{ConsumerRef, LaneId, LinkId, PRIORITIES, Place, SessionRef};
use crate::state::invariant::Invariant;
use crate::state::lane::{Lane, Subscriber};
use crate::state::timers::Timer;

/// All that an engine had beside its journal.
#[derive(Serialize, Deserialize)]
pub struct Handover {
    last_number: u64,
    last_seq: u64,
    /// The steady time of the handover. Deadlines do not run until the next engine has it.
    steady: u64,
    clients: Vec<(LinkId, Client)>,
    sessions: Vec<(SessionRef, Session)>,
    consumers: Vec<(ConsumerRef, Consumer)>,
    lanes: Vec<LaneState>,
}

#[derive(Serialize, Deserialize)]
struct LaneState {
    id: LaneId,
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

impl LaneState {
    fn of(id: LaneId, lane: &Lane) -> Self {
        let backlog = &lane.backlog;
        let is_held = |place: Place| backlog.aside.get(place.0).is_some_and(|aside| aside.held);
        let messages = backlog
            .visible(Place::default(), true)
            .filter_map(|(entry, _)| Some((entry.place, entry.in_memory.clone()?)))
            .filter(|(place, _)| !lane.ended && !is_held(*place));
        let held = backlog.aside.iter_from(0).filter(|aside| aside.held);
        let counted = backlog.history.keys().copied().chain(held.map(|aside| aside.entry.place));
        let failure =
            |(place, one): (&Place, &Failure)| (*place, one.retry_at, one.wait, one.error.clone());
        Self {
            id,
            destination: lane.destination.clone(),
            subscriber: lane.subscriber.as_deref().cloned(),
            is_unlisted: lane.ended || lane.replacement.is_some(),
            messages: messages.collect(),
            deliveries: counted
                .map(|place| (place, backlog.history_of(place)))
                .map(|(place, history)| (place, history.deliveries, history.is_in_doubt))
                .collect(),
            failures: backlog.failures.iter().map(failure).collect(),
            groups: lane.groups.claims().collect(),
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
        for id in self.lanes.ids() {
            self.wake_all(id);
            self.confirm_replacement(id);
        }
        self.connections.publish_loss(&notice);
    }

    /// Gives up the clients, once nothing waits for the journal.
    pub(crate) fn finish_handover(&mut self) -> Handover {
        let lanes = self.lanes.iter_from(LaneId(0));
        let mut lanes: Vec<_> = lanes.map(|(id, lane)| LaneState::of(id, lane)).collect();
        for state in &mut lanes {
            let Some(lane) = self.lanes.get_mut(&state.id).asserted() else { continue };
            // The close withdraws the marks and counts that the lane still has after this.
            let backlog = &mut lane.backlog;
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
            lanes,
        }
    }

    /// Takes over, straight after the journal's replay. If the two do not fit, as after a repair,
    /// it fails and changes nothing.
    pub fn take_over(&mut self, handover: Handover, now: Now) -> Result<()> {
        self.now = now;
        let Handover { last_number, last_seq, steady, clients, sessions, consumers, lanes } =
            handover;
        if self.last_number > last_number || !lanes.iter().all(|lane| self.fits(lane)) {
            let description = "the store has changed since it was handed over";
            return Err(Error::new(ErrorKind::Storage, description));
        }
        (self.last_number, self.last_seq) = (last_number, self.last_seq.max(last_seq));
        self.consumers.extend(consumers);
        lanes.into_iter().for_each(|lane| self.restore_lane(lane));
        for (id, consumer) in &self.consumers {
            if let Some(lane) = self.lanes.get_mut(&consumer.lane) {
                lane.consumers.insert(*id);
                lane.open_consumers += usize::from(!consumer.closed);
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
        for (link, client) in clients {
            if !self.connections.take_over(link, client) {
                drop(self.disconnect(link));
            }
        }
        self.unused_lanes = self.lanes.ids();
        Ok(())
    }

    fn fits(&self, state: &LaneState) -> bool {
        let name = state.subscriber.as_ref().and_then(Subscriber::name);
        match self.lanes.get(&state.id) {
            Some(lane) => lane.destination == state.destination,
            None if state.is_unlisted => true,
            None => {
                self.lanes.named(&state.destination).is_none()
                    && name.is_none_or(|name| !name.durable)
            }
        }
    }

    fn restore_lane(&mut self, state: LaneState) {
        let LaneState { id, destination, subscriber, is_unlisted, .. } = state;
        if self.lanes.get(&id).is_none() {
            let mut lane = Lane::new(destination, subscriber, &self.settings.policies);
            lane.ended = is_unlisted;
            self.add_lane(id, lane);
        }
        for (place, envelope) in state.messages {
            let headers = envelope.headers();
            let is_delayed = headers.delivery_time > headers.timestamp.max(self.now.wall);
            if is_delayed {
                self.timers.delays.add(headers.delivery_time, (id, place));
            }
            let entry = self.restored_entry(id, place, envelope);
            match self.lanes.get_mut(&id).map(|lane| &mut lane.backlog) {
                Some(backlog) if is_delayed => backlog.aside.insert(Aside { entry, held: false }),
                Some(backlog) => backlog.ready.insert(entry),
                None => {}
            }
        }
        let Some(lane) = self.lanes.get_mut(&id).asserted() else { return };
        lane.newest_seq = self.last_seq;
        lane.backlog.marks = state.marks.or(lane.backlog.marks.take());
        for (place, deliveries, is_in_doubt) in state.deliveries {
            let history = lane.backlog.history.entry(place).or_default();
            (history.deliveries, history.is_in_doubt) = (deliveries, is_in_doubt);
        }
        for (group, owner) in state.groups {
            let selector = self.consumers.get(&owner).and_then(|one| one.selector.as_ref());
            lane.groups.claim(group, owner, selector);
        }
        // Those of stored messages have come from the journal.
        let mut failures = state.failures;
        failures.retain(|(place, ..)| !lane.backlog.failures.contains_key(place));
        for (place, retry_at, wait, error) in failures {
            let failure = Failure::recalled(retry_at, wait, error.as_deref(), self.now);
            self.remember_failure(id, place, false, failure);
        }
    }

    /// Accounts for a message that only memory holds.
    fn restored_entry(&mut self, id: LaneId, place: Place, envelope: Envelope) -> Entry {
        let footprint = charge_for(&envelope, false);
        let (group, expiration) = (Groups::hash_of(&envelope), envelope.headers().expiration);
        if let Some(lane) = self.lanes.get_mut(&id) {
            lane.backlog.usage.add(footprint, false);
            lane.backlog.has_groups |= group != 0;
            self.usage.add(footprint, false);
        }
        if expiration != 0 {
            self.timers.expiries.add(expiration, (id, place));
        }
        Entry { place, in_memory: Some(envelope), footprint, group }
    }

    fn restore_held(&mut self, held: &Held) {
        let backlog = self.lanes.get_mut(&held.lane).map(|lane| &mut lane.backlog);
        let stored = backlog.and_then(|backlog| backlog.remove_unheld(held.place));
        let entry = stored
            .unwrap_or_else(|| self.restored_entry(held.lane, held.place, held.envelope.clone()));
        if let Some(lane) = self.lanes.get_mut(&held.lane) {
            lane.backlog.aside.insert(Aside { entry, held: true });
        }
    }

    /// The keys of the clients that were handed over, and have not resumed yet.
    pub fn awaited(&self) -> Vec<u128> {
        self.connections.awaited()
    }

    /// Disconnects a client that will not resume.
    pub fn stop_awaiting(&mut self, key: u128) {
        if !self.is_stopping
            && let Some(link) = self.connections.stop_awaiting(key)
        {
            drop(self.disconnect(link));
        }
    }
}
