//! How far long work has come.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

/// Shows how far an [`Admin`](crate::Admin)'s call has come, and can stop it. Give the call a
/// clone.
#[derive(Clone, Debug, Default)]
pub struct Progress(Arc<Counts>);

#[derive(Debug, Default)]
struct Counts {
    done: AtomicU64,
    total: AtomicU64,
    is_stopped: AtomicBool,
}

impl Progress {
    /// Nothing is done yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// How much is done.
    pub fn done(&self) -> u64 {
        self.0.done.load(Relaxed)
    }

    /// About how much there is in all, or 0 until that is known.
    pub fn total(&self) -> u64 {
        self.0.total.load(Relaxed)
    }

    /// For whoever does the work.
    pub fn report(&self, done: u64, total: u64) {
        self.0.total.store(total.max(done), Relaxed);
        self.0.done.store(done, Relaxed);
    }

    /// Has the call end after its present step. One that counts messages then gives those that it
    /// has touched, and a backup fails.
    pub fn stop(&self) {
        self.0.is_stopped.store(true, Relaxed);
    }

    /// Whether [`stop`](Self::stop) has been called.
    pub fn is_stopped(&self) -> bool {
        self.0.is_stopped.load(Relaxed)
    }
}
