//! What this process knows of a queue's messages and consumers, and the broker does not say.
//!
//! It is the whole process's, since a message that one connection has seen can come again to any.

use std::collections::VecDeque;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::LazyLock;

use jms_core::{Envelope, Selector};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::time::Instant;

use super::Terms;
use super::state::Shared;
use crate::mapping;
use crate::protocol::{DeliveryId, LinkId};

/// Messages that went to other processes are never seen again, so at most twice this many are kept.
const GENERATION: usize = 1 << 16;
/// A lazy acknowledgement that this many have followed is taken to have arrived.
const MOST_UNCONFIRMED: usize = 1 << 14;

static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
static HISTORIES: LazyLock<Mutex<Histories>> = LazyLock::new(Mutex::default);
static CONSUMERS: LazyLock<Mutex<FxHashMap<Place, Vec<Option<Selector>>>>> =
    LazyLock::new(Mutex::default);

/// A queue or a subscription at a broker.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Place(u64);

impl Place {
    pub(super) fn of(shared: &Shared, terms: &Terms, link: LinkId) -> Self {
        fn within(shared: &Shared, name: impl Hash) -> Place {
            let hosts: Vec<_> = shared.options.hosts.iter().map(ToString::to_string).collect();
            Place(HASHER.hash_one((hosts, &shared.options.vhost, name)))
        }
        match terms.name() {
            _ if terms.subscription.is_none() => within(shared, &terms.destination),
            Some(name) => within(shared, (&shared.identity.client_id, terms.is_durable(), name)),
            None => within(shared, (&shared.identity.prefix, link)),
        }
    }

    pub(super) fn key_of(self, envelope: &Envelope) -> Key {
        Key(HASHER.hash_one((self, mapping::lasting_id(envelope))))
    }
}

/// An open consumer, which competes with those that want the same messages.
pub(super) struct Presence {
    place: Place,
    selector: Option<Selector>,
}

impl Presence {
    pub(super) fn new(place: Place, terms: &Terms) -> Self {
        CONSUMERS.lock().entry(place).or_default().push(terms.selector.clone());
        Self { place, selector: terms.selector.clone() }
    }

    pub(super) fn has_rivals(&self) -> bool {
        let all = CONSUMERS.lock();
        let mut alike =
            all.get(&self.place).into_iter().flatten().filter(|one| **one == self.selector);
        alike.nth(1).is_some()
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        let mut all = CONSUMERS.lock();
        let mut others = all.remove(&self.place).unwrap_or_default();
        others.extract_if(.., |one| *one == self.selector).next();
        if !others.is_empty() {
            all.insert(self.place, others);
        }
    }
}

/// A message in a [`Place`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Key(u64);

#[derive(Clone, Copy, Default)]
pub(super) struct History {
    /// The deliveries that have failed, if the broker's own count may be lower.
    pub(super) failures: Option<u32>,
    /// The end of a backoff that its consumer could not see out.
    pub(super) retry_at: Option<Instant>,
}

#[derive(Default)]
struct Histories {
    newer: FxHashMap<Key, History>,
    older: FxHashMap<Key, History>,
}

impl Histories {
    fn remove(&mut self, key: Key) -> Option<History> {
        self.newer.remove(&key).or_else(|| self.older.remove(&key))
    }

    fn update(&mut self, key: Key, change: impl FnOnce(&mut History)) {
        let mut history = self.remove(key).unwrap_or_default();
        change(&mut history);
        if self.newer.len() >= GENERATION {
            self.older = std::mem::take(&mut self.newer);
        }
        self.newer.insert(key, history);
    }
}

impl Key {
    pub(super) fn history(self) -> History {
        let all = HISTORIES.lock();
        all.newer.get(&self).or_else(|| all.older.get(&self)).copied().unwrap_or_default()
    }

    pub(super) fn note_failures(self, failures: u32) {
        HISTORIES.lock().update(self, |history| history.failures = Some(failures));
    }

    pub(super) fn note_retry_at(self, time: Instant) {
        HISTORIES.lock().update(self, |history| history.retry_at = Some(time));
    }

    pub(super) fn forget(self) {
        HISTORIES.lock().remove(self);
    }
}

/// A message, and how often the application has had it.
pub(super) type Sighting = (Key, u32);

/// The deliveries that a consumer has passed on, or is backing off.
pub(super) type Unsettled = FxHashMap<DeliveryId, Sighting>;

/// Deliveries whose settlement the broker may not have had. If the link breaks, they come again,
/// and Artemis does not count them.
#[derive(Default)]
pub(super) struct Unconfirmed(VecDeque<(u64, Sighting)>);

impl Unconfirmed {
    /// `settlement` is the count that a barrier must cover.
    pub(super) fn add(&mut self, settlement: u64, sighting: Sighting) {
        if self.0.len() >= MOST_UNCONFIRMED {
            self.0.pop_front();
        }
        self.0.push_back((settlement, sighting));
    }

    pub(super) fn confirm(&mut self, covered: u64) {
        self.0.drain(..self.0.partition_point(|(settlement, _)| *settlement <= covered));
    }

    pub(super) fn remember(&mut self) {
        self.0.drain(..).for_each(|(_, (key, count))| key.note_failures(count));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_latest_histories_are_kept() {
        let mut all = Histories::default();
        let keys = (0..3 * GENERATION as u64).map(Key);
        keys.for_each(|key| all.update(key, |history| history.failures = Some(1)));
        assert_eq!(all.newer.len() + all.older.len(), 2 * GENERATION);
        assert!(all.remove(Key(GENERATION as u64)).is_some());
    }
}
