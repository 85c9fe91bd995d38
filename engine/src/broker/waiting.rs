//! Takes that wait, and what wakes them. A woken consumer is only told to ask again.

use std::task::Waker;
use std::time::Duration;

use jms_core::backend::{Answer, Reply, Responder};

use super::Engine;
use super::ids::{ConsumerRef, LaneId, Place};
use super::take::envelope_of;
use super::timers::Timer;

/// A message wakes one consumer, which may have stopped polling. The others are woken after this.
const RECHECK: Duration = Duration::from_millis(2);

/// Whom to tell that a consumer should ask again.
pub(super) enum Waiter {
    Command(Responder),
    Task(Waker),
}

pub(super) enum DiskWaiter {
    Consumer(ConsumerRef),
    Caller(Responder),
}

/// Replies `AskAgain` after the journal's next round.
pub(super) fn ask_again_later(waiters: &mut Vec<DiskWaiter>) -> Answer {
    let (responder, pending) = Responder::pair();
    waiters.push(DiskWaiter::Caller(responder));
    Answer::Later(pending)
}

impl Engine {
    fn hold_take(&mut self, id: ConsumerRef) -> Answer {
        self.stop_taking(id);
        let (responder, pending) = Responder::pair();
        if let Some(consumer) = self.consumers.get_mut(&id) {
            consumer.waiter = Some(Waiter::Command(responder));
        }
        Answer::Later(pending)
    }

    pub(super) fn wait_for_message(&mut self, id: ConsumerRef) -> Answer {
        let answer = self.hold_take(id);
        if let Some(lane) = self.consumers.get(&id).and_then(|one| self.lanes.get_mut(&one.lane)) {
            lane.waiting.push_back(id);
        }
        answer
    }

    pub(super) fn wait_for_disk(&mut self, id: ConsumerRef) -> Answer {
        let answer = self.hold_take(id);
        self.disk_waiters.push(DiskWaiter::Consumer(id));
        answer
    }

    pub(super) fn stop_taking(&mut self, id: ConsumerRef) {
        let Some(consumer) = self.consumers.get_mut(&id) else { return };
        let Some(waiter) = consumer.waiter.take() else { return };
        if let Some(lane) = self.lanes.get_mut(&consumer.lane)
            && let Some(at) = lane.waiting.iter().position(|waiting| *waiting == id)
        {
            lane.waiting.remove(at);
        }
        match waiter {
            Waiter::Command(responder) => self.reply(responder, Ok(Reply::AskAgain)),
            Waiter::Task(waker) => self.replies.tasks.push(waker),
        }
    }

    /// Wakes the consumer that has waited longest of those that can take this ready entry.
    pub(super) fn wake_one_for(&mut self, id: LaneId, place: Place) {
        let Some(lane) = self.lanes.get_mut(&id).filter(|lane| !lane.is_paused) else { return };
        let Some(entry) = lane.backlog.ready.get(place.0) else { return };
        let Some(envelope) = envelope_of(entry, &self.store) else { return self.wake_all(id) };
        // One whose selector takes long is woken to find out for itself.
        let owner = lane.groups.owner(entry, envelope, &mut self.sieve).flatten();
        let mut able = lane.waiting.iter().filter(|waiting| {
            let selector = self.consumers.get(waiting).and_then(|one| one.selector.as_ref());
            owner.is_none_or(|owner| owner == **waiting)
                && self.sieve.selects(selector, place.seq(), envelope) != Some(false)
        });
        let Some(&first) = able.next() else { return };
        if !lane.recheck_is_due && able.next().is_some() {
            lane.recheck_is_due = true;
            self.timers.steady.add(self.now.steady_after(RECHECK), Timer::Recheck(id));
        }
        self.stop_taking(first);
    }

    pub(super) fn wake_all(&mut self, id: LaneId) {
        let Some(lane) = self.lanes.get_mut(&id) else { return };
        for consumer in std::mem::take(&mut lane.waiting) {
            self.stop_taking(consumer);
        }
    }

    pub(super) fn wake_disk_waiters(&mut self) {
        for waiter in std::mem::take(&mut self.disk_waiters) {
            match waiter {
                DiskWaiter::Consumer(id) => self.stop_taking(id),
                DiskWaiter::Caller(responder) => self.reply(responder, Ok(Reply::AskAgain)),
            }
        }
    }
}
