//! What the engine does when a time comes.

use jms_core::backend::Outcome;

use super::Engine;
use crate::state::backlog::SCAN_LIMIT;
use crate::state::ids::{LaneId, Place};
use crate::state::timers::Timer;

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
        self.prune_timers();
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

    fn prune_timers(&mut self) {
        let holds =
            |lane, place| self.lanes.get(&lane).is_some_and(|one| one.backlog.contains(place));
        self.timers.delays.prune_if_grown(|_, (lane, place)| holds(lane, place));
        self.timers.expiries.prune_if_grown(|_, (lane, place)| holds(lane, place));
        self.timers.steady.prune_if_grown(|at, timer| match timer {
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
