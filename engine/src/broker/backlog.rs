//! The messages of one lane, and what is known of their deliveries.

use jms_core::Envelope;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::backoff::Failure;
use super::ids::{PRIORITIES, Place};
use super::sorted::{Keyed, Sorted};

/// One lane's copy of a message. Its size is most of the memory of a deep backlog.
pub(super) struct Entry {
    pub(super) place: Place,
    /// The message itself, unless it is in the journal.
    pub(super) in_memory: Option<Envelope>,
    /// What it counts for against the bounds; see [`charge_for`].
    pub(super) footprint: u32,
    /// A hash of the message's group, or 0. Groups that collide merely share a consumer.
    pub(super) group: u16,
}

/// A map takes far less on disk than in memory.
pub(super) fn charge_for(envelope: &Envelope, stored: bool) -> u32 {
    let bytes = if stored { envelope.stored_size() } else { envelope.footprint() };
    u32::try_from(bytes).unwrap_or(u32::MAX)
}

impl Entry {
    pub(super) fn is_stored(&self) -> bool {
        self.in_memory.is_none()
    }
}

impl Keyed for Entry {
    fn key(&self) -> u64 {
        self.place.0
    }
}

/// An entry that cannot be delivered now.
pub(super) struct Aside {
    pub(super) entry: Entry,
    /// True while a consumer has it, and false while it waits for its delivery time.
    pub(super) held: bool,
}

impl Keyed for Aside {
    fn key(&self) -> u64 {
        self.entry.key()
    }
}

/// Kept only for messages that have failed, or that a crash left in doubt.
#[derive(Clone, Copy, Default)]
pub(super) struct History {
    /// Hand-overs that have ended.
    pub(super) deliveries: u32,
    /// The count that the journal has, and the batch that carries it.
    pub(super) recorded: u32,
    pub(super) recorded_in: u64,
    /// A client has died with it, and may have seen it.
    pub(super) is_in_doubt: bool,
}

/// How far, by sequence number, stored messages of one priority may have been delivered.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Mark {
    /// Up to here, they may have been delivered before a crash.
    pub(super) suspect: u64,
    /// Up to here, the journal has been told that they may be delivered.
    pub(super) ahead: u64,
    /// Up to here, that is on disk, and so they may be.
    pub(super) safe: u64,
    /// Hand-overs since `ahead` was last moved.
    pub(super) taken: usize,
}

/// Counts every message from its acceptance until it is consumed.
#[derive(Clone, Copy, Default)]
pub(super) struct Usage {
    pub(super) messages: u64,
    pub(super) memory_bytes: u64,
    pub(super) stored_bytes: u64,
}

impl Usage {
    fn bytes(&mut self, stored: bool) -> &mut u64 {
        if stored { &mut self.stored_bytes } else { &mut self.memory_bytes }
    }

    pub(super) fn add(&mut self, footprint: u32, stored: bool) {
        self.messages += 1;
        *self.bytes(stored) += u64::from(footprint);
    }

    pub(super) fn subtract(&mut self, footprint: u32, stored: bool) {
        self.messages -= 1;
        *self.bytes(stored) -= u64::from(footprint);
    }
}

#[derive(Default)]
pub(super) struct Backlog {
    pub(super) ready: Sorted<Entry>,
    pub(super) aside: Sorted<Aside>,
    pub(super) history: FxHashMap<Place, History>,
    pub(super) failures: FxHashMap<Place, Failure>,
    /// Whether any of its messages has had a group.
    pub(super) has_groups: bool,
    pub(super) marks: Option<Box<[Mark; PRIORITIES]>>,
    pub(super) usage: Usage,
}

impl Backlog {
    pub(super) fn contains(&self, place: Place) -> bool {
        self.ready.get(place.0).is_some() || self.aside.get(place.0).is_some()
    }

    /// Takes an entry out, unless a consumer has it.
    pub(super) fn remove_unheld(&mut self, place: Place) -> Option<Entry> {
        if self.aside.get(place.0).is_some_and(|aside| !aside.held) {
            return self.aside.remove(place.0).map(|aside| aside.entry);
        }
        self.ready.remove(place.0)
    }

    /// The unheld entry that was accepted first, looking among those that are ready before others.
    pub(super) fn oldest(&self) -> Option<Place> {
        self.oldest_ready().map(|entry| entry.place).or_else(|| {
            self.aside.iter_from(0).find(|aside| !aside.held).map(|aside| aside.entry.place)
        })
    }

    pub(super) fn oldest_ready(&self) -> Option<&Entry> {
        let heads =
            (0..PRIORITIES).filter_map(|rank| self.ready.first_from(Place::in_rank(rank, 0).0));
        heads.min_by_key(|entry| entry.place.seq())
    }

    pub(super) fn history_of(&self, place: Place) -> History {
        if self.history.is_empty() {
            return History::default();
        }
        self.history.get(&place).copied().unwrap_or_default()
    }

    /// The entry's last failure, if it is still waiting for its next attempt.
    pub(super) fn backoff_of(&self, place: Place, steady_now: u64) -> Option<&Failure> {
        if self.failures.is_empty() {
            return None;
        }
        self.failures.get(&place).filter(|failure| failure.not_before > steady_now)
    }

    pub(super) fn mark_of(&mut self, place: Place) -> &mut Mark {
        &mut self.marks.get_or_insert_default()[place.rank()]
    }

    /// Whether a crash may have hidden a delivery of this entry.
    pub(super) fn is_suspect(&self, entry: &Entry) -> bool {
        let place = entry.place;
        entry.is_stored()
            && self.marks.as_ref().is_some_and(|marks| place.seq() <= marks[place.rank()].suspect)
    }

    /// The `JMSXDeliveryCount` of the entry's current or next hand-over. A crash adds one, so that
    /// the message is flagged, but spends no attempt.
    pub(super) fn delivery_count(&self, entry: &Entry) -> u32 {
        let history = self.history_of(entry.place);
        history
            .deliveries
            .saturating_add(1 + u32::from(history.is_in_doubt || self.is_suspect(entry)))
    }
}
