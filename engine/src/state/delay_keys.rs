//! The keys of a queue's delayed messages.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

use rustc_hash::FxHashMap;
use siphasher::sip128::SipHasher13;

use super::ids::Place;

/// Each key that is taken out has this many others checked, so that few stale ones are left.
const SWEPT_FOR_EACH: usize = 3;

/// Stands for a key, in less memory. No two keys have the same in practice.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct KeyHash(u128);

impl KeyHash {
    pub(crate) fn of(parts: &[&str]) -> Self {
        let mut hasher = SipHasher13::new();
        parts.iter().for_each(|part| std::hash::Hash::hash(part, &mut hasher));
        Self(siphasher::sip128::Hasher128::finish128(&hasher).as_u128())
    }
}

/// A message that is accepted, and waits for the journal.
#[derive(Clone, Copy)]
pub(crate) struct Unpublished {
    pub(crate) footprint: u32,
    pub(crate) is_stored: bool,
}

/// An entry does not know its key, so a key stays for a while after its message has stopped waiting.
#[derive(Default)]
pub(crate) struct DelayKeys {
    places: BTreeMap<KeyHash, Place>,
    pub(crate) unpublished: FxHashMap<Place, Unpublished>,
    swept_to: KeyHash,
}

impl DelayKeys {
    /// Of two messages with one key, the key is the later one's.
    pub(crate) fn insert(&mut self, key: &str, place: Place) {
        let known = self.places.entry(KeyHash::of(&[key])).or_insert(place);
        *known = std::cmp::max_by_key(*known, place, |place| place.seq());
    }

    pub(crate) fn get(&self, key: &str) -> Option<Place> {
        self.places.get(&KeyHash::of(&[key])).copied()
    }

    pub(crate) fn remove(&mut self, key: &str) {
        self.places.remove(&KeyHash::of(&[key]));
    }

    /// For each message that stops waiting.
    pub(crate) fn sweep(&mut self, is_waiting: impl Fn(Place) -> bool) {
        for _ in 0..SWEPT_FOR_EACH {
            let later = self.places.range((Excluded(self.swept_to), Unbounded)).next();
            let Some((&key, &place)) = later.or_else(|| self.places.first_key_value()) else {
                return;
            };
            self.swept_to = key;
            if !is_waiting(place) && !self.unpublished.contains_key(&place) {
                self.places.remove(&key);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_keys_of_messages_that_became_due_do_not_pile_up() {
        const WAITING: u64 = 1000;
        let mut keys = DelayKeys::default();
        for seq in 0..100 * WAITING {
            keys.insert(&seq.to_string(), Place(seq));
            if seq >= WAITING {
                keys.sweep(|place| place.0 > seq - WAITING);
            }
        }
        assert!(keys.places.len() < 2 * WAITING as usize, "{} keys", keys.places.len());
        assert!(
            (99 * WAITING..100 * WAITING).all(|seq| keys.get(&seq.to_string()) == Some(Place(seq)))
        );
    }
}
