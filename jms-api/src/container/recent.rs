//! A short memory that a container's workers share.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::Mutex;

/// What is forgotten too early only costs its message one more delivery.
const MOST_ENTRIES: usize = 256;

/// The latest few values, by key. It is nearly always empty.
pub(super) struct Recent<K, V> {
    entries: Mutex<VecDeque<(K, V)>>,
    /// Spares each message a lock that all the workers share.
    was_used: AtomicBool,
}

impl<K, V> Default for Recent<K, V> {
    fn default() -> Self {
        Self { entries: Mutex::default(), was_used: AtomicBool::new(false) }
    }
}

impl<K: PartialEq, V> Recent<K, V> {
    pub(super) fn insert(&self, key: K, value: V) {
        let mut entries = self.entries.lock();
        self.was_used.store(true, SeqCst);
        if entries.len() == MOST_ENTRIES {
            entries.pop_front();
        }
        entries.push_back((key, value));
    }

    pub(super) fn contains(&self, key: &K) -> bool {
        self.entries.lock().iter().any(|(held, _)| held == key)
    }

    pub(super) fn remove(&self, key: &K) -> Option<V> {
        let mut entries = self.was_used.load(SeqCst).then(|| self.entries.lock())?;
        let at = entries.iter().position(|(held, _)| held == key)?;
        entries.remove(at).map(|(_, value)| value)
    }
}
