//! Short waits by the journal's thread, which let callers share a sync.
//!
//! Callers who have just been confirmed usually come straight back. If the first had a sync to
//! itself, the rest would wait for that one and then their own. The waits are too short to sleep
//! through, so the thread yields its core instead.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

/// About twice what it costs to wake a thread.
const LONGEST_LINGER: Duration = Duration::from_micros(60);
const LONGEST_GATHERING: Duration = Duration::from_micros(500);
const MOST_ROUNDS_SKIPPED: u32 = 32;

/// The number of commands that wait for the next write, which can be read without the lock.
#[derive(Default)]
pub(super) struct Callers(AtomicUsize);

impl Callers {
    pub(super) fn set(&self, count: usize) {
        // A write would take the cache line from a thread that is watching it.
        if self.count() != count {
            self.0.store(count, Relaxed);
        }
    }

    fn count(&self) -> usize {
        self.0.load(Relaxed)
    }

    fn reach_by(&self, count: usize, deadline: Instant) -> bool {
        while self.count() < count {
            if Instant::now() >= deadline {
                return false;
            }
            thread::yield_now();
        }
        true
    }
}

/// What the last round of the journal writer's work says about the next.
pub(super) struct Gathering<'a> {
    callers: &'a Callers,
    expected: usize,
    /// Callers who take longer than two rounds lose little by having separate ones.
    deadline: Instant,
    /// Each wait in vain doubles the rounds that go without one.
    rounds_to_skip: u32,
    penalty: u32,
}

impl<'a> Gathering<'a> {
    pub(super) fn new(callers: &'a Callers) -> Self {
        Self { callers, expected: 0, deadline: Instant::now(), rounds_to_skip: 0, penalty: 0 }
    }

    /// Notes a round that has just ended, and stays awake for the first caller.
    pub(super) fn after_round(&mut self, began: Instant, expected: usize) {
        let now = Instant::now();
        (self.expected, self.deadline) =
            (expected, now + (2 * (now - began)).min(LONGEST_GATHERING));
        self.callers.reach_by(expected.min(1), now + LONGEST_LINGER);
    }

    /// Once one caller has come, waits for the rest.
    pub(super) fn before_round(&mut self) {
        if self.expected < 2 || self.callers.count() == 0 {
            return;
        }
        if self.rounds_to_skip > 0 {
            self.rounds_to_skip -= 1;
        } else if self.callers.reach_by(self.expected, self.deadline) {
            self.penalty = 0;
        } else {
            self.rounds_to_skip = self.penalty;
            self.penalty = (2 * self.penalty).clamp(1, MOST_ROUNDS_SKIPPED);
        }
    }
}
