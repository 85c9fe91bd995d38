//! What the engine does when a time comes.

use jms_core::backend::Outcome;

use super::Engine;
use crate::state::backlog::SCAN_LIMIT;
use crate::state::ids::{Place, QueueId};
use crate::state::timers::Timer;

impl Engine {
    /// Fires a bounded number of the timers that are due.
    pub(super) fn fire_timers(&mut self) {
        for _ in 0..SCAN_LIMIT {
            if let Some((queue, place)) = self.timers.delays.pop_due(self.now.wall) {
                self.end_delay(queue, place);
            } else if let Some(timer) = self.timers.steady.pop_due(self.now.steady) {
                self.fire(timer);
            } else if let Some((queue, place)) = self.timers.expiries.pop_due(self.now.wall) {
                self.discard(queue, place);
            } else {
                break;
            }
        }
        if self.timers.calendar.is_some_and(|at| at <= self.now.wall) {
            self.send_occurrences();
            self.trim_what_is_due();
            self.update_calendar();
        }
        self.prune_timers();
    }

    pub(super) fn update_calendar(&mut self) {
        let trim = self.histories.next_trim().map(|(due, _)| *due);
        self.timers.calendar = self.schedules.next_due().into_iter().chain(trim).min();
    }

    pub(super) fn discard_expired(&mut self) {
        while let Some((queue, place)) = self.timers.expiries.pop_due(self.now.wall) {
            self.discard(queue, place);
        }
    }

    fn fire(&mut self, timer: Timer) {
        match timer {
            Timer::Backoff(queue, place) => self.end_backoff(queue, place),
            Timer::Replaced(queue) => self.dead_letter_backlog(queue),
            Timer::Ended(queue) => self.free_backlog(queue),
            Timer::Lease(consumer) => self.check_lease(consumer),
            Timer::Evaluate => self.evaluate_parked(),
            Timer::FanOut(queue) => self.fan_out(queue),
            Timer::Pace(queue) => self.end_pace_timer(queue),
            Timer::Feed => self.wake_askers(),
            Timer::Seek(consumer) => self.go_on_seeking(consumer),
            Timer::Deadline(session, tag) => {
                let held = self.sessions.get(&session).and_then(|session| session.held.get(tag.0));
                if held.and_then(|held| held.deadline).is_some_and(|at| at <= self.now.steady) {
                    self.settle_all(session, &[tag], &Outcome::Retry);
                }
            }
            Timer::SendTimeout(session, operation) => self.time_out_send(session, operation),
            Timer::Recheck(id) => {
                let Some(queue) = self.queues.get_mut(&id) else { return };
                (queue.recheck_is_due, queue.woken) = (false, None);
                if queue.backlog.ready.first().is_some() {
                    self.wake_all(id);
                }
            }
        }
    }

    fn end_delay(&mut self, id: QueueId, place: Place) {
        let Some(backlog) = self.queues.get_mut(&id).map(|queue| &mut queue.backlog) else {
            return;
        };
        if backlog.aside.get(place.0).is_some()
            && let Some(entry) = backlog.remove_unheld(place)
        {
            self.make_ready(id, entry);
        }
    }

    fn prune_timers(&mut self) {
        let holds =
            |queue, place| self.queues.get(&queue).is_some_and(|one| one.backlog.contains(place));
        self.timers.delays.prune_if_grown(|_, (queue, place)| holds(queue, place));
        self.timers.expiries.prune_if_grown(|_, (queue, place)| holds(queue, place));
        self.timers.steady.prune_if_grown(|at, timer| match timer {
            Timer::Backoff(queue, place) => holds(queue, place),
            Timer::Deadline(session, tag) => {
                let held = self.sessions.get(&session).and_then(|session| session.held.get(tag.0));
                held.is_some_and(|held| held.deadline == Some(at))
            }
            Timer::SendTimeout(session, operation) => {
                self.sessions.get(&session).is_some_and(|one| one.parked.contains_key(&operation))
            }
            Timer::Lease(consumer) => self.leases.is_open(consumer),
            Timer::Recheck(_) | Timer::Replaced(_) | Timer::Ended(_) | Timer::Evaluate => true,
            Timer::FanOut(_) | Timer::Pace(_) | Timer::Feed | Timer::Seek(_) => true,
        });
    }
}
