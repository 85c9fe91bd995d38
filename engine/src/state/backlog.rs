//! The messages of one queue, and what is known of their deliveries.

use std::time::Duration;

use jms_core::Envelope;
use jms_core::backend::MessageState;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::delay_keys::DelayKeys;
use super::ids::{PRIORITIES, Place, QueueId};
use super::sorted::{Keyed, Sorted};
use crate::format::Record;
use crate::time::Now;

/// Entries that one command may look at. The caller's thread belongs to a runtime, and holds the
/// engine's lock.
pub(crate) const SCAN_LIMIT: usize = 2048;

/// One queue's copy of a message. Its size is most of the memory of a deep backlog.
pub(crate) struct Entry {
    pub(crate) place: Place,
    /// The message itself, unless it is in the journal.
    pub(crate) in_memory: Option<Envelope>,
    /// What it counts for against the bounds; see [`charge_for`].
    pub(crate) footprint: u32,
    /// A hash of the message's group, or 0. Groups that collide merely share a consumer.
    pub(crate) group: u16,
}

/// A map takes far less on disk than in memory.
pub(crate) fn charge_for(envelope: &Envelope, stored: bool) -> u32 {
    let bytes = if stored { envelope.stored_size() } else { envelope.footprint() };
    u32::try_from(bytes).unwrap_or(u32::MAX)
}

impl Entry {
    pub(crate) fn is_stored(&self) -> bool {
        self.in_memory.is_none()
    }
}

impl Keyed for Entry {
    fn key(&self) -> u64 {
        self.place.0
    }
}

/// An entry that cannot be delivered now.
pub(crate) struct Aside {
    pub(crate) entry: Entry,
    /// True while a consumer has it, and false while it waits for its delivery time.
    pub(crate) held: bool,
}

impl Keyed for Aside {
    fn key(&self) -> u64 {
        self.entry.key()
    }
}

/// Kept only for messages that have failed or been snoozed, or that a crash left in doubt.
#[derive(Clone, Copy, Default)]
pub(crate) struct History {
    /// Hand-overs that have failed, and that were snoozed.
    pub(crate) deliveries: u32,
    pub(crate) snoozes: u32,
    /// The count that the journal has, and the batch that carries it.
    pub(crate) recorded: u32,
    pub(crate) recorded_in: u64,
    /// A client has died with it, and may have seen it.
    pub(crate) is_in_doubt: bool,
}

/// More than a failure's record takes beside its error.
const RECORD_BYTES: u64 = 64;

/// The last failed or snoozed delivery of a message.
pub(crate) struct Failure {
    /// The steady time until which it backs off.
    pub(crate) not_before: u64,
    /// The same on the wall clock, which is what outlives the process.
    pub(crate) retry_at: u64,
    /// The whole of the wait, which no change of the wall clock may stretch.
    pub(crate) wait: u64,
    pub(crate) error: Option<Box<str>>,
    pub(crate) is_snooze: bool,
}

impl Failure {
    /// A failure of some time ago, perhaps in another process.
    pub(crate) fn recalled(retry_at: u64, wait: u64, error: Option<&str>, now: Now) -> Self {
        let left = Duration::from_millis(retry_at.saturating_sub(now.wall).min(wait));
        let retry_at = retry_at.min(now.wall.saturating_add(wait));
        let (not_before, error) = (now.steady_after(left), error.map(Box::from));
        Self { not_before, retry_at, wait, error, is_snooze: false }
    }

    pub(crate) fn record(&self, QueueId(queue): QueueId, place: Place) -> Record<'_> {
        let (priority, seq, error) = (place.priority(), place.seq(), self.error.as_deref());
        Record::Failed { queue, priority, seq, retry_at: self.retry_at, wait: self.wait, error }
    }

    pub(crate) fn record_bytes(&self) -> u64 {
        RECORD_BYTES + self.error.as_ref().map_or(0, |error| error.len() as u64)
    }
}

/// How far, by sequence number, stored messages of one priority may have been delivered.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Mark {
    /// Up to here, they may have been delivered before a crash.
    pub(crate) suspect: u64,
    /// Up to here, the journal has been told that they may be delivered.
    pub(crate) ahead: u64,
    /// Up to here, that is on disk, and so they may be.
    pub(crate) safe: u64,
    /// Hand-overs since `ahead` was last moved.
    pub(crate) taken: usize,
}

/// Counts every message from its acceptance until it is consumed.
#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    pub(crate) messages: u64,
    pub(crate) memory_bytes: u64,
    pub(crate) stored_bytes: u64,
    /// The messages that are no longer counted.
    pub(crate) departed: u64,
}

impl Usage {
    fn bytes(&mut self, stored: bool) -> &mut u64 {
        if stored { &mut self.stored_bytes } else { &mut self.memory_bytes }
    }

    pub(crate) fn add(&mut self, footprint: u32, stored: bool) {
        self.messages += 1;
        *self.bytes(stored) += u64::from(footprint);
    }

    pub(crate) fn subtract(&mut self, footprint: u32, stored: bool) {
        (self.messages, self.departed) = (self.messages - 1, self.departed + 1);
        *self.bytes(stored) -= u64::from(footprint);
    }
}

#[derive(Default)]
pub(crate) struct Backlog {
    pub(crate) ready: Sorted<Entry>,
    pub(crate) aside: Sorted<Aside>,
    pub(crate) history: FxHashMap<Place, History>,
    pub(crate) failures: FxHashMap<Place, Failure>,
    /// Whether any of its messages has had a group.
    pub(crate) has_groups: bool,
    pub(crate) marks: Option<Box<[Mark; PRIORITIES]>>,
    pub(crate) usage: Usage,
    /// Present once a delayed message has had a key.
    pub(crate) keys: Option<Box<DelayKeys>>,
}

fn is_delayed(aside: &Sorted<Aside>, place: Place) -> bool {
    aside.get(place.0).is_some_and(|aside| !aside.held)
}

impl Backlog {
    pub(crate) fn contains(&self, place: Place) -> bool {
        self.ready.get(place.0).is_some() || self.aside.get(place.0).is_some()
    }

    /// The ready entries from a place on, merged for an operator with those that are aside.
    pub(crate) fn visible(
        &self,
        from: Place,
        as_operator: bool,
    ) -> impl Iterator<Item = (&Entry, MessageState)> {
        let mut ready = self.ready.iter_from(from.0).peekable();
        let mut aside = self.aside.iter_from(from.0).take_while(move |_| as_operator).peekable();
        std::iter::from_fn(move || {
            let next_ready = ready.peek().map(|entry| entry.place);
            match aside.next_if(|one| next_ready.is_none_or(|ready| one.entry.place < ready)) {
                Some(one) if one.held => Some((&one.entry, MessageState::Held)),
                Some(one) => Some((&one.entry, MessageState::Waiting)),
                None => ready.next().map(|entry| (entry, MessageState::Ready)),
            }
        })
    }

    /// Counts a delivery that has failed, and gives how many have.
    pub(crate) fn count_failure(&mut self, place: Place) -> u32 {
        let history = self.history.entry(place).or_default();
        history.deliveries = history.deliveries.saturating_add(1);
        history.deliveries
    }

    /// Takes an entry out, unless a consumer has it.
    pub(crate) fn remove_unheld(&mut self, place: Place) -> Option<Entry> {
        if !is_delayed(&self.aside, place) {
            return self.ready.remove(place.0);
        }
        let entry = self.aside.remove(place.0).map(|aside| aside.entry);
        self.keys.iter_mut().for_each(|keys| keys.sweep(|place| is_delayed(&self.aside, place)));
        entry
    }

    /// The message that waits under this key. It may not be published yet.
    pub(crate) fn delayed_under(&self, key: &str) -> Option<Place> {
        let keys = self.keys.as_ref()?;
        keys.get(key)
            .filter(|place| is_delayed(&self.aside, *place) || keys.unpublished.contains_key(place))
    }

    /// Adds an entry whose time has not come, as its record or a handover gives it.
    pub(crate) fn restore_delayed(&mut self, entry: Entry, envelope: Option<&Envelope>) {
        if let Some(key) = envelope.and_then(|envelope| envelope.message().delay_key()) {
            self.keys.get_or_insert_default().insert(key, entry.place);
        }
        self.aside.insert(Aside { entry, held: false });
    }

    /// Whether any message is accepted, and still waits for the journal.
    pub(crate) fn has_unpublished(&self) -> bool {
        ((self.ready.len() + self.aside.len()) as u64) < self.usage.messages
    }

    /// The unheld entry that was accepted first, looking among those that are ready before others.
    pub(crate) fn oldest(&self) -> Option<Place> {
        self.oldest_ready().map(|entry| entry.place).or_else(|| {
            self.aside.iter_from(0).find(|aside| !aside.held).map(|aside| aside.entry.place)
        })
    }

    pub(crate) fn oldest_ready(&self) -> Option<&Entry> {
        let heads =
            (0..PRIORITIES).filter_map(|rank| self.ready.first_from(Place::in_rank(rank, 0).0));
        heads.min_by_key(|entry| entry.place.seq())
    }

    pub(crate) fn history_of(&self, place: Place) -> History {
        if self.history.is_empty() {
            return History::default();
        }
        self.history.get(&place).copied().unwrap_or_default()
    }

    /// The entry's last failure, if it is still waiting for its next attempt.
    pub(crate) fn backoff_of(&self, place: Place, steady_now: u64) -> Option<&Failure> {
        if self.failures.is_empty() {
            return None;
        }
        self.failures.get(&place).filter(|failure| failure.not_before > steady_now)
    }

    pub(crate) fn mark_of(&mut self, place: Place) -> &mut Mark {
        &mut self.marks.get_or_insert_default()[place.rank()]
    }

    /// Whether a crash may have hidden a delivery of this entry.
    pub(crate) fn is_suspect(&self, entry: &Entry) -> bool {
        let place = entry.place;
        entry.is_stored()
            && self.marks.as_ref().is_some_and(|marks| place.seq() <= marks[place.rank()].suspect)
    }

    /// The `JMSXDeliveryCount` of the entry's current or next hand-over. A crash adds one, so that
    /// the message is flagged, but spends no attempt.
    pub(crate) fn delivery_count(&self, entry: &Entry) -> u32 {
        let history = self.history_of(entry.place);
        history
            .deliveries
            .saturating_add(history.snoozes)
            .saturating_add(1 + u32::from(history.is_in_doubt || self.is_suspect(entry)))
    }
}
