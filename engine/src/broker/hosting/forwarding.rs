//! Queues whose messages the host passes on, in the order of their numbers.
//!
//! A message in memory is gone once it is passed on. A stored one is set aside until the other
//! engine has kept it. Stored messages become ready in the order of their numbers, so the other
//! engine can recognise a repeat by the highest number that it has had.

use jms_core::backend::SessionId;
use jms_core::internal::{Budget, Findings};
use jms_core::{DeliveryMode, Envelope, Headers};
use smallvec::SmallVec;

use crate::broker::Engine;
use crate::state::backlog::{Aside, Entry};
use crate::state::ids::PRIORITIES;
use crate::state::ids::{ConnectionId, Place, QueueId, QueueKey, SessionRef};
use crate::state::invariant::Invariant;
use crate::state::queue::Queue;
use crate::state::sorted::{Keyed, Sorted};

/// A send whose selectors need more than this goes through the engine.
const GLANCE: Budget = Budget(Budget::SLICE.0 / 16);

/// The next message of a forwarding queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ForwardingHead {
    /// There is none. [`Engine::take_stirred_forwarding_queues`] tells when there is.
    Empty,
    /// It has this number, and is being read from the journal.
    Loading(u64),
    /// It has this number.
    Ready(u64),
}

/// The entry with the lowest number, whatever its priority.
#[inline]
fn oldest(ready: &Sorted<Entry>) -> Option<&Entry> {
    let (first, last) = (ready.first()?, ready.last()?);
    if first.place.rank() == last.place.rank() {
        return Some(first);
    }
    let ranks = first.place.rank()..=last.place.rank();
    let heads = ranks.filter_map(|rank| ready.first_from(Place::in_rank(rank, 0).0));
    heads.min_by_key(|entry| entry.place.seq())
}

/// The places of the items that are numbered up to `seq`, and that `wanted` picks.
fn places_up_to<T: Keyed>(items: &Sorted<T>, seq: u64, wanted: fn(&T) -> bool) -> Vec<Place> {
    let of_rank = |rank| {
        let last = Place::in_rank(rank, seq.min(Place::LAST_SEQ)).0;
        items.iter_from(Place::in_rank(rank, 0).0).take_while(move |item| item.key() <= last)
    };
    let all = (0..PRIORITIES).flat_map(of_rank);
    all.filter(|item| wanted(item)).map(|item| Place(item.key())).collect()
}

impl Engine {
    /// The queues of a non-persistent send that the host may pass on by itself, since all are forwarding queues
    /// with nothing ahead of it. False if the send has to go through the engine.
    #[inline]
    pub fn find_idle_forwarding_queues(
        &self,
        connection: ConnectionId,
        session: SessionId,
        envelope: &Envelope,
        keys: &mut Vec<QueueKey>,
    ) -> bool {
        let Headers { destination, delivery_mode, .. } = envelope.headers();
        let sender = self.sessions.get(&SessionRef(connection, session));
        let mut are_idle = *delivery_mode == DeliveryMode::NonPersistent
            && sender.is_some_and(|sender| sender.unpublished == 0)
            && self.parked.is_empty()
            && self.hosting.uplink.is_none();
        keys.clear();
        let mut add = |id: QueueId| {
            let is_idle = |queue: &&Queue| {
                queue.is_forwarding && !queue.is_no_local && queue.backlog.usage.messages == 0
            };
            match self.queues.get(&id).filter(is_idle).and_then(Queue::hosted) {
                Some((key, _)) => keys.push(key),
                None => are_idle = false,
            }
        };
        if destination.is_topic() {
            let (mut budget, mut findings) = (GLANCE, Findings::default());
            if self
                .queues
                .topics()
                .for_each_match(envelope, &mut budget, &mut findings, add)
                .is_none()
            {
                return false;
            }
        } else if let Some(id) = self.queues.named(destination) {
            add(id);
        }
        are_idle && !keys.is_empty()
    }

    /// Whether [`take_stirred_forwarding_queues`](Self::take_stirred_forwarding_queues) or
    /// [`take_evicted_forwarding_queues`](Self::take_evicted_forwarding_queues) would give any.
    #[inline]
    pub fn has_news_of_forwarding_queues(&self) -> bool {
        !(self.hosting.stirred.is_empty() && self.hosting.evicted.is_empty())
    }

    /// The forwarding queues that have had a message since they were last found empty.
    pub fn take_stirred_forwarding_queues(&mut self) -> Vec<QueueKey> {
        std::mem::take(&mut self.hosting.stirred)
    }

    /// The forwarding queues that were full, and that their policy has ended.
    pub fn take_evicted_forwarding_queues(&mut self) -> Vec<QueueKey> {
        std::mem::take(&mut self.hosting.evicted)
    }

    /// The forwarding queue's next message. If that is not in memory and `is_wanted`, it is read.
    pub fn forwarding_head(&mut self, key: QueueKey, is_wanted: bool) -> ForwardingHead {
        let queue = self.queues.hosted(key).and_then(|id| self.queues.get_mut(&id));
        let Some(queue) = queue else { return ForwardingHead::Empty };
        let Some(entry) = oldest(&queue.backlog.ready) else {
            queue.is_stirred = false;
            return ForwardingHead::Empty;
        };
        if !is_wanted || self.store.envelope_of(entry).is_some() {
            return ForwardingHead::Ready(entry.place.seq());
        }
        self.store.read_ahead(queue.backlog.ready.iter_from(entry.place.0));
        ForwardingHead::Loading(entry.place.seq())
    }

    /// Passes on messages for as long as each is next in all of these forwarding queues, is numbered below
    /// `below` and is in memory, and `pass` asks for another.
    pub fn drain_forwarding_queues(
        &mut self,
        keys: &[QueueKey],
        below: u64,
        mut pass: impl FnMut(u64, &Envelope) -> bool,
    ) {
        let ids = keys.iter().map(|key| self.queues.hosted(*key));
        let Some(ids) = ids.collect::<Option<SmallVec<[QueueId; 8]>>>() else { return };
        let Some((first, others)) = ids.split_first() else { return };
        loop {
            let head_of = |id| oldest(&self.queues.get(id)?.backlog.ready);
            let Some(entry) = head_of(first) else { return };
            let place = entry.place;
            let is_level = |id| head_of(id).is_some_and(|other| other.place == place);
            let is_next = place.seq() < below && others.iter().all(is_level);
            let Some(envelope) = self.store.envelope_of(entry).filter(|_| is_next) else {
                return;
            };
            let wants_another = pass(place.seq(), envelope);
            ids.iter().for_each(|id| self.note_passed_on(*id, place));
            if !wants_another {
                return;
            }
        }
    }

    #[inline]
    fn note_passed_on(&mut self, id: QueueId, place: Place) {
        let Some(queue) = self.queues.get_mut(&id).asserted() else { return };
        let Some(entry) = queue.backlog.ready.remove(place.0).asserted() else { return };
        if entry.is_stored() {
            queue.backlog.aside.insert(Aside { entry, held: true });
        } else {
            queue.backlog.usage.subtract(entry.footprint, false);
            self.usage.subtract(entry.footprint, false);
            self.parked.notice_room(Some(&queue.destination));
        }
    }

    /// Frees the forwarding queue's stored messages up to this number, passed on in this run or not.
    pub fn free_kept(&mut self, key: QueueKey, seq: u64) {
        let Some(id) = self.queues.hosted(key) else { return };
        let Some(backlog) = self.queues.get(&id).map(|queue| &queue.backlog) else { return };
        let mut places = places_up_to(&backlog.aside, seq, |_| true);
        places.extend(places_up_to(&backlog.ready, seq, Entry::is_stored));
        for place in places {
            let Some(backlog) = self.queues.get_mut(&id).map(|queue| &mut queue.backlog) else {
                return;
            };
            let aside = backlog.aside.remove(place.0).map(|aside| aside.entry);
            if let Some(entry) = aside.or_else(|| backlog.ready.remove(place.0)) {
                self.consume(id, &entry);
            }
        }
    }

    /// Makes what the forwarding queue has passed on, and is not known to be kept, its next messages again.
    pub fn rewind_forwarding_queue(&mut self, key: QueueKey) {
        if let Some(id) = self.queues.hosted(key) {
            self.make_all_ready(id);
        }
    }

    pub(in crate::broker) fn make_all_ready(&mut self, forwarding_queue: QueueId) {
        let Some(queue) =
            self.queues.get_mut(&forwarding_queue).filter(|queue| queue.is_forwarding)
        else {
            return;
        };
        let aside = std::mem::take(&mut queue.backlog.aside);
        aside.into_items().for_each(|aside| self.make_ready(forwarding_queue, aside.entry));
    }

    /// How many messages the forwarding queue has, passed on or not.
    pub fn forwarding_depth(&self, key: QueueKey) -> u64 {
        self.hosted_queue(key).map_or(0, |queue| queue.backlog.usage.messages)
    }
}
