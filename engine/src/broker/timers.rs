//! What the engine does when a time comes.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use jms_core::backend::{OperationId, Outcome, Tag};

use super::Engine;
use super::dispatch::SCAN_LIMIT;
use super::ids::{ConsumerRef, LaneId, Place, SessionRef};
use crate::time::Now;

/// The wall clock can be set, so a wait on it is cut into pieces this long.
pub(super) const LONGEST_WALL_WAIT_MILLIS: u64 = 1000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    Backoff(LaneId, Place),
    Deadline(SessionRef, Tag),
    SendTimeout(SessionRef, OperationId),
    Recheck(LaneId),
    Lease(ConsumerRef),
    Replaced(LaneId),
    Ended(LaneId),
    Sift,
}

/// Timers are never cancelled: one that is no longer needed does nothing when it fires, and a
/// sweep removes such timers whenever the heap has doubled.
pub(super) struct Agenda<T> {
    heap: BinaryHeap<Reverse<(u64, T)>>,
    sweep_at: usize,
}

impl<T: Ord> Default for Agenda<T> {
    fn default() -> Self {
        Self { heap: BinaryHeap::new(), sweep_at: SCAN_LIMIT }
    }
}

impl<T: Ord + Copy> Agenda<T> {
    pub(super) fn add(&mut self, at: u64, what: T) {
        self.heap.push(Reverse((at, what)));
    }

    fn is_empty(&self) -> bool {
        self.heap.is_empty()
    }

    fn next(&self) -> Option<u64> {
        self.heap.peek().map(|Reverse((at, _))| *at)
    }

    fn has_work(&self, now: u64) -> bool {
        self.next().is_some_and(|at| at <= now || self.heap.len() >= self.sweep_at)
    }

    fn pop_due(&mut self, now: u64) -> Option<T> {
        self.next().filter(|at| *at <= now)?;
        self.heap.pop().map(|Reverse((_, what))| what)
    }

    fn sweep_if_grown(&mut self, is_needed: impl Fn(u64, T) -> bool) {
        if self.heap.len() >= self.sweep_at {
            self.heap.retain(|Reverse((at, what))| is_needed(*at, *what));
            self.sweep_at = 2 * self.heap.len() + SCAN_LIMIT;
        }
    }
}

#[derive(Default)]
pub(super) struct Timers {
    pub(super) steady: Agenda<Timer>,
    pub(super) delays: Agenda<(LaneId, Place)>,
    pub(super) expiries: Agenda<(LaneId, Place)>,
}

impl Timers {
    pub(super) fn is_empty(&self) -> bool {
        self.steady.is_empty() && self.delays.is_empty() && self.expiries.is_empty()
    }

    #[inline]
    pub(super) fn have_work(&self, now: Now) -> bool {
        self.steady.has_work(now.steady)
            || self.delays.has_work(now.wall)
            || self.expiries.has_work(now.wall)
    }

    /// The steady time of the next timer.
    pub(super) fn next(&self, now: Now, longest_wall_wait: u64) -> Option<u64> {
        let wall = self.delays.next().into_iter().chain(self.expiries.next()).min();
        let wait = wall.map(|at| at.saturating_sub(now.wall).min(longest_wall_wait));
        wait.map(|wait| now.steady.saturating_add(wait)).into_iter().chain(self.steady.next()).min()
    }
}

impl Engine {
    /// Fires a bounded number of the timers that are due.
    pub(super) fn fire_timers(&mut self) {
        for _ in 0..SCAN_LIMIT {
            if let Some((lane, place)) = self.timers.delays.pop_due(self.now.wall) {
                self.end_delay(lane, place);
            } else if let Some(timer) = self.timers.steady.pop_due(self.now.steady) {
                self.fire(timer);
            } else if let Some((lane, place)) = self.timers.expiries.pop_due(self.now.wall) {
                self.discard(lane, place);
            } else {
                break;
            }
        }
        self.sweep_timers();
    }

    pub(super) fn discard_expired(&mut self) {
        while let Some((lane, place)) = self.timers.expiries.pop_due(self.now.wall) {
            self.discard(lane, place);
        }
    }

    fn fire(&mut self, timer: Timer) {
        match timer {
            Timer::Backoff(lane, place) => self.end_backoff(lane, place),
            Timer::Replaced(lane) => self.dead_letter_backlog(lane),
            Timer::Ended(lane) => self.free_backlog(lane),
            Timer::Lease(consumer) => self.check_lease(consumer),
            Timer::Sift => self.sift_parked(),
            Timer::Deadline(session, tag) => {
                let held = self.sessions.get(&session).and_then(|session| session.held.get(tag.0));
                if held.and_then(|held| held.deadline).is_some_and(|at| at <= self.now.steady) {
                    self.settle_all(session, &[tag], &Outcome::Retry);
                }
            }
            Timer::SendTimeout(session, operation) => self.time_out_send(session, operation),
            Timer::Recheck(id) => {
                let Some(lane) = self.lanes.get_mut(&id) else { return };
                lane.recheck_is_due = false;
                if lane.backlog.ready.first().is_some() {
                    self.wake_all(id);
                }
            }
        }
    }

    fn end_delay(&mut self, id: LaneId, place: Place) {
        let Some(backlog) = self.lanes.get_mut(&id).map(|lane| &mut lane.backlog) else { return };
        if backlog.aside.get(place.0).is_some()
            && let Some(entry) = backlog.remove_unheld(place)
        {
            self.make_ready(id, entry);
        }
    }

    fn sweep_timers(&mut self) {
        let holds =
            |lane, place| self.lanes.get(&lane).is_some_and(|one| one.backlog.contains(place));
        self.timers.delays.sweep_if_grown(|_, (lane, place)| holds(lane, place));
        self.timers.expiries.sweep_if_grown(|_, (lane, place)| holds(lane, place));
        self.timers.steady.sweep_if_grown(|at, timer| match timer {
            Timer::Backoff(lane, place) => holds(lane, place),
            Timer::Deadline(session, tag) => {
                let held = self.sessions.get(&session).and_then(|session| session.held.get(tag.0));
                held.is_some_and(|held| held.deadline == Some(at))
            }
            Timer::SendTimeout(session, operation) => {
                self.sessions.get(&session).is_some_and(|one| one.parked.contains_key(&operation))
            }
            Timer::Lease(consumer) => self.leases.is_open(consumer),
            Timer::Recheck(_) | Timer::Replaced(_) | Timer::Ended(_) | Timer::Sift => true,
        });
    }
}
