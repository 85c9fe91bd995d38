//! Fetches that wait, and what wakes them.

use std::time::Duration;

use jms_core::backend::{Reply, Wait};

use super::Engine;
use crate::state::clients::{Asker, Waiter};
use crate::state::ids::{ConsumerRef, Place, QueueId};
use crate::state::invariant::Invariant;
use crate::state::timers::Timer;

/// A message wakes one consumer, which may have stopped polling. The others are woken after this.
const RECHECK: Duration = Duration::from_millis(2);

impl Engine {
    /// Consumers wait in the order in which they were last served, so they take turns, and one that
    /// withdraws its fetch and asks again keeps its place.
    pub(super) fn wait_for_message(&mut self, id: ConsumerRef, waiter: Waiter) {
        if let Some(queue) = self.hold(id, waiter).and_then(|queue| self.queues.get_mut(&queue)) {
            let served = |id: &ConsumerRef| self.consumers.get(id).map(|one| one.last_served);
            let own = served(&id);
            queue.waiting.insert(queue.waiting.partition_point(|other| served(other) <= own), id);
        }
    }

    pub(super) fn wait_to_ask_again(&mut self, id: ConsumerRef, waiter: Waiter) {
        self.hold(id, waiter);
        self.askers.push(Asker::Consumer(id));
    }

    /// Gives the consumer's queue.
    fn hold(&mut self, id: ConsumerRef, waiter: Waiter) -> Option<QueueId> {
        self.ask_again(id);
        let Some(consumer) = self.consumers.get_mut(&id) else {
            self.reply(waiter.responder, Ok(Reply::AskAgain));
            return None;
        };
        consumer.waiter = Some(waiter);
        Some(consumer.queue)
    }

    /// Gives the consumer's waiting fetch, and whether the consumer has no competitor.
    fn take_waiter(&mut self, id: ConsumerRef) -> Option<(Waiter, bool)> {
        let consumer = self.consumers.get_mut(&id)?;
        let (waiter, queue) = (consumer.waiter.take()?, self.queues.get_mut(&consumer.queue));
        let is_alone = queue.is_some_and(|queue| {
            queue.waiting.iter().position(|one| *one == id).map(|at| queue.waiting.remove(at));
            queue.consumers.len() == 1
        });
        Some((waiter, is_alone))
    }

    pub(super) fn ask_again(&mut self, id: ConsumerRef) {
        if let Some((waiter, _)) = self.take_waiter(id) {
            self.reply(waiter.responder, Ok(Reply::AskAgain));
        }
    }

    /// A consumer with competitors is only told to ask again, in case it has stopped polling.
    pub(super) fn wake(&mut self, id: ConsumerRef) {
        match self.take_waiter(id) {
            Some((waiter, true)) if waiter.fetch.wait == Wait::ForMessages && !self.is_stopping => {
                self.woken.push((waiter, id));
            }
            Some((waiter, _)) => self.reply(waiter.responder, Ok(Reply::AskAgain)),
            None => {}
        }
    }

    /// Wakes the first waiting consumer of those that can take this ready entry. If one is
    /// on its way already, that one wakes the next, so a burst does not wake them all for nothing.
    pub(super) fn wake_one_for(&mut self, id: QueueId, place: Place) {
        let Some(queue) = self.queues.get_mut(&id).filter(|queue| !queue.is_paused) else { return };
        let Some(entry) = queue.backlog.ready.get(place.0).asserted() else { return };
        let Some(envelope) = self.store.envelope_of(entry) else { return self.wake_all(id) };
        // One whose selector takes long is woken to find out for itself.
        let owner = queue.groups.owner(entry, envelope, &mut self.selector_work).flatten();
        let mut able = queue.waiting.iter().filter(|waiting| {
            let selector = self.consumers.get(waiting).and_then(|one| one.selector.as_ref());
            owner.is_none_or(|owner| owner == **waiting)
                && self.selector_work.selects(selector, place.seq(), envelope) != Some(false)
        });
        let is_covered = queue.woken.is_some() && entry.group == 0;
        let first = if is_covered { None } else { able.next().copied() };
        if !queue.recheck_is_due && able.next().is_some() {
            queue.recheck_is_due = true;
            self.timers.steady.add(self.now.steady_after(RECHECK), Timer::Recheck(id));
        }
        let Some(first) = first else { return };
        let is_near = |one: &Waiter| one.fetch.wait == Wait::ForNotice;
        let consumer = self.consumers.get(&first).filter(|one| one.selector.is_none());
        if consumer.is_some_and(|one| one.waiter.as_ref().is_some_and(is_near)) {
            queue.woken = Some(first);
        }
        self.wake(first);
    }

    /// For a consumer that has just fetched. If that was `in_vain`, so would another's be, which
    /// would then wake this one again.
    #[inline]
    pub(super) fn pass_the_wake_on(&mut self, id: ConsumerRef, queue_id: QueueId, in_vain: bool) {
        let Some(queue) = self.queues.get_mut(&queue_id) else { return };
        let next = queue.backlog.ready.first().map(|entry| entry.place);
        if queue.woken.take_if(|woken| *woken == id || next.is_none()).is_some()
            && let Some(place) = next.filter(|_| !in_vain && !queue.waiting.is_empty())
        {
            self.wake_one_for(queue_id, place);
        }
    }

    pub(super) fn wake_all(&mut self, id: QueueId) {
        let Some(queue) = self.queues.get_mut(&id) else { return };
        for consumer in std::mem::take(&mut queue.waiting) {
            self.wake(consumer);
        }
    }

    pub(super) fn wake_askers(&mut self) {
        for waiter in std::mem::take(&mut self.askers) {
            match waiter {
                Asker::Consumer(id) => self.wake(id),
                Asker::Caller(responder) => self.reply(responder, Ok(Reply::AskAgain)),
                Asker::Topic(_) if self.is_stopping => {}
                Asker::Topic(id) => self.fan_out(id),
            }
        }
    }
}
