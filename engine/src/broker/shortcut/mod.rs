//! The commonest send and take, of a message in memory, done without a command or the time.
//!
//! Each does what its command would have done, or declines and changes nothing.

#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::task::{Poll, Waker};

use jms_core::backend::{ConsumerId, SessionId};
use jms_core::{DeliveryMode, Envelope, Overflow};
use smallvec::SmallVec;

use super::Engine;
use super::backlog::Entry;
use super::ids::{ConsumerRef, LaneId, LinkId, Place, SessionRef};
use super::lane::{Groups, Lane};
use super::waiting::Waiter;

const MOST_SPENT: usize = 1024;

/// Small messages that have been delivered, kept for the next sends to free.
///
/// An allocator is several times quicker when the thread that allocates also frees, one block at a
/// time. Any command empties this, so that little lingers.
#[derive(Default)]
pub(super) struct Spent(VecDeque<Envelope>);

impl Spent {
    fn keep(&mut self, envelope: &Envelope) {
        if self.0.len() < MOST_SPENT && envelope.is_harmless_to_keep() {
            self.0.push_back(envelope.clone());
        }
    }

    /// Leaves the newest, which is probably still in its receiver's hands.
    fn take_oldest(&mut self) -> Option<Envelope> {
        if self.0.len() > 1 { self.0.pop_front() } else { None }
    }

    pub(super) fn clear(&mut self) {
        if !self.0.is_empty() {
            self.0.clear();
        }
    }
}

/// What a send leaves for its caller to do, with no lock held.
#[derive(Debug, Default)]
#[must_use]
pub(crate) struct Sent {
    tasks: SmallVec<[Waker; 3]>,
    spent: Option<Envelope>,
}

impl Sent {
    #[inline]
    pub(crate) fn finish(&mut self) {
        self.tasks.drain(..).for_each(Waker::wake);
        self.spent = None;
    }
}

impl Engine {
    /// See [`Link::try_send`](jms_core::backend::Link::try_send).
    pub(crate) fn try_send(
        &mut self,
        link: LinkId,
        session: SessionId,
        envelope: Envelope,
        sent: &mut Sent,
    ) -> Result<(), Envelope> {
        let headers = envelope.headers();
        let is_simple = headers.expiration == 0
            && headers.delivery_time <= headers.timestamp
            && !(self.log.is_enabled() && headers.delivery_mode == DeliveryMode::Persistent)
            && Groups::hash_of(&envelope) == 0
            && self.parked.is_empty()
            && self.usage.memory_bytes < self.settings.max_memory_bytes
            && self
                .sessions
                .get(&SessionRef(link, session))
                .is_some_and(|one| one.unpublished == 0);
        let Some(footprint) = u32::try_from(envelope.footprint()).ok().filter(|_| is_simple) else {
            return Err(envelope);
        };
        let place = Place::new(headers.priority, self.last_seq + 1);
        let entry = |envelope| Entry { place, in_memory: Some(envelope), footprint, group: 0 };

        let mut targets = SmallVec::<[LaneId; 8]>::new();
        if headers.destination.is_queue() {
            targets.extend(self.queues.get(&headers.destination).copied());
        } else {
            self.topics.for_each_match(&envelope, |lane| targets.push(lane));
        }
        let Some((&last, others)) = targets.split_last() else { return Err(envelope) };
        if !targets
            .iter()
            .all(|lane| self.lanes.get(lane).is_some_and(|lane| self.is_simple_target(lane)))
        {
            return Err(envelope);
        }
        others.iter().for_each(|lane| self.append(*lane, entry(envelope.clone()), sent));
        self.append(last, entry(envelope), sent);
        self.last_seq += 1;
        sent.spent = self.spent.take_oldest();
        Ok(())
    }

    /// Waking one of several consumers sets a timer, and a command's reply needs a step.
    fn is_simple_target(&self, lane: &Lane) -> bool {
        let is_easily_woken = |id| {
            self.consumers.get(id).is_some_and(|one| {
                one.selector.is_none() && matches!(one.waiter, Some(Waiter::Task(_)))
            })
        };
        lane.reached_bound(false).is_none()
            && lane.policy.overflow != Overflow::DropOldest
            && !lane.is_no_local
            && (lane.waiting.len() <= 1 || lane.recheck_is_due)
            && lane.waiting.front().is_none_or(is_easily_woken)
    }

    fn append(&mut self, id: LaneId, entry: Entry, sent: &mut Sent) {
        let Some(lane) = self.lanes.get_mut(&id) else { return };
        lane.backlog.usage.add(entry.footprint, false);
        self.usage.add(entry.footprint, false);
        lane.newest_seq = entry.place.seq();
        lane.backlog.ready.insert(entry);
        if let Some(waiting) = lane.waiting.pop_front()
            && let Some(consumer) = self.consumers.get_mut(&waiting)
            && let Some(Waiter::Task(waker)) = consumer.waiter.take()
        {
            sent.tasks.push(waker);
        }
    }

    /// See [`Link::try_take`](jms_core::backend::Link::try_take).
    pub(crate) fn try_take(
        &mut self,
        link: LinkId,
        consumer: ConsumerId,
        waker: Option<&Waker>,
    ) -> Poll<Option<Envelope>> {
        const DECLINED: Poll<Option<Envelope>> = Poll::Ready(None);

        let id = ConsumerRef(link, consumer);
        let Some(consumer) = self.consumers.get_mut(&id) else { return DECLINED };
        let Some(lane) = self.lanes.get_mut(&consumer.lane) else { return DECLINED };
        if consumer.waiter.take_if(|waiter| matches!(waiter, Waiter::Task(_))).is_some() {
            lane.waiting.retain(|waiting| *waiting != id);
        }
        if consumer.closed || consumer.waiter.is_some() || lane.ended {
            return DECLINED;
        }
        let Some(first) = lane.backlog.ready.first() else {
            let Some(waker) = waker else { return DECLINED };
            consumer.waiter = Some(Waiter::Task(waker.clone()));
            lane.waiting.push_back(id);
            return Poll::Pending;
        };
        // Looking into a message that another core wrote is slow, and the lock is held.
        let never_expires =
            |one: &Envelope| self.timers.expiries.is_empty() || one.headers().expiration == 0;
        let is_simple = first.in_memory.as_ref().is_some_and(never_expires)
            && first.group == 0
            && consumer.selector.is_none()
            && lane.backlog.history.is_empty()
            // A delayed message that has just become due would go first.
            && lane.backlog.aside.first().is_none()
            && self.parked.is_empty();
        let Some(entry) = is_simple.then(|| lane.backlog.ready.pop_first()).flatten() else {
            return DECLINED;
        };
        lane.backlog.usage.subtract(entry.footprint, false);
        self.usage.subtract(entry.footprint, false);
        entry.in_memory.iter().for_each(|envelope| self.spent.keep(envelope));
        Poll::Ready(entry.in_memory)
    }
}
