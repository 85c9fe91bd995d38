//! The times at which the engine has something to do.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use jms_core::backend::{OperationId, Tag};

use super::backlog::SCAN_LIMIT;
use super::ids::{ConsumerRef, Place, QueueId, SessionRef};
use crate::time::Now;

/// The wall clock can be set, so a wait on it is cut into pieces this long.
pub(crate) const LONGEST_WALL_WAIT_MILLIS: u64 = 1000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Timer {
    Backoff(QueueId, Place),
    Deadline(SessionRef, Tag),
    SendTimeout(SessionRef, OperationId),
    Recheck(QueueId),
    Lease(ConsumerRef),
    Replaced(QueueId),
    Ended(QueueId),
    Evaluate,
    FanOut(QueueId),
    Pace(QueueId),
    Feed,
    Seek(ConsumerRef),
}

/// Timers are never cancelled: one that is no longer needed does nothing when it fires, and such
/// timers are pruned whenever the heap has doubled.
pub(crate) struct Agenda<T> {
    heap: BinaryHeap<Reverse<(u64, T)>>,
    prune_at: usize,
}

impl<T: Ord> Default for Agenda<T> {
    fn default() -> Self {
        Self { heap: BinaryHeap::new(), prune_at: SCAN_LIMIT }
    }
}

impl<T: Ord + Copy> Agenda<T> {
    pub(crate) fn add(&mut self, at: u64, what: T) {
        self.heap.push(Reverse((at, what)));
    }

    fn is_empty(&self) -> bool {
        self.heap.is_empty()
    }

    fn next(&self) -> Option<u64> {
        self.heap.peek().map(|Reverse((at, _))| *at)
    }

    fn has_work(&self, now: u64) -> bool {
        self.next().is_some_and(|at| at <= now || self.heap.len() >= self.prune_at)
    }

    pub(crate) fn pop_due(&mut self, now: u64) -> Option<T> {
        self.next().filter(|at| *at <= now)?;
        self.heap.pop().map(|Reverse((_, what))| what)
    }

    pub(crate) fn prune_if_grown(&mut self, is_needed: impl Fn(u64, T) -> bool) {
        if self.heap.len() >= self.prune_at {
            self.heap.retain(|Reverse((at, what))| is_needed(*at, *what));
            self.prune_at = 2 * self.heap.len() + SCAN_LIMIT;
        }
    }
}

#[derive(Default)]
pub(crate) struct Timers {
    pub(crate) steady: Agenda<Timer>,
    pub(crate) delays: Agenda<(QueueId, Place)>,
    pub(crate) expiries: Agenda<(QueueId, Place)>,
    /// When the next schedule is due, or a topic has retained something for long enough.
    pub(crate) calendar: Option<u64>,
}

impl Timers {
    pub(crate) fn is_empty(&self) -> bool {
        self.steady.is_empty()
            && self.delays.is_empty()
            && self.expiries.is_empty()
            && self.calendar.is_none()
    }

    #[inline]
    pub(crate) fn have_work(&self, now: Now) -> bool {
        self.steady.has_work(now.steady)
            || self.delays.has_work(now.wall)
            || self.expiries.has_work(now.wall)
            || self.calendar.is_some_and(|at| at <= now.wall)
    }

    pub(crate) fn is_any_due(&self, now: Now) -> bool {
        self.next(now, u64::MAX).is_some_and(|at| at <= now.steady)
    }

    /// The steady time of the next timer.
    pub(crate) fn next(&self, now: Now, longest_wall_wait: u64) -> Option<u64> {
        let wall =
            [self.delays.next(), self.expiries.next(), self.calendar].into_iter().flatten().min();
        let wait = wall.map(|at| at.saturating_sub(now.wall).min(longest_wall_wait));
        wait.map(|wait| now.steady.saturating_add(wait)).into_iter().chain(self.steady.next()).min()
    }
}
