//! The commonest send and take, of a message in memory, done without a command or the time.
//!
//! Each does what its command would have done, or declines. A lane with one consumer lends it
//! its messages, and every step begins by recalling all loans, so no command ever meets one.

mod loan;
#[cfg(test)]
mod tests;

use std::mem;
use std::sync::Arc;
use std::task::{Poll, Waker};

use jms_core::backend::{ConsumerId, SessionId};
use jms_core::internal::Findings;
use jms_core::{DeliveryMode, Envelope, Overflow};
use smallvec::SmallVec;

pub use self::loan::Loan;
use self::loan::{Lent, is_plain};
use super::Engine;
use super::backlog::Entry;
use super::ids::{ConsumerRef, LaneId, LinkId, Place, SessionRef};
use super::lane::{Groups, Lane};
use super::sieve::SHORTCUT_BUDGET;
use super::waiting::Waiter;

/// What a send leaves for its caller to wake and to drop, with no lock held.
#[derive(Debug, Default)]
#[must_use]
pub struct Sent {
    tasks: SmallVec<[Waker; 3]>,
    spent: SmallVec<[Envelope; 3]>,
}

impl Sent {
    /// The consumers that were waiting, for a caller that wakes them later.
    pub fn take_tasks(&mut self) -> impl Iterator<Item = Waker> {
        self.tasks.drain(..)
    }

    /// Wakes the consumers that were waiting.
    #[inline]
    pub fn wake(&mut self) {
        if !self.tasks.is_empty() {
            self.tasks.drain(..).for_each(Waker::wake);
        }
    }
}

impl Engine {
    /// See [`Link::try_send`](jms_core::backend::Link::try_send).
    pub fn try_send(
        &mut self,
        link: LinkId,
        session: SessionId,
        envelope: Envelope,
        sent: &mut Sent,
    ) -> Result<(), Envelope> {
        let session = SessionRef(link, session);
        self.try_append(session, envelope, sent, |engine, envelope, targets| {
            let destination = &envelope.headers().destination;
            if engine.hosting.uplink.is_some() && !destination.is_temporary() {
                targets.extend(engine.hosting.uplink);
            } else if destination.is_queue() {
                engine.queues.get(destination).into_iter().for_each(|lane| targets.push(*lane));
            } else {
                let (mut budget, mut findings) = (SHORTCUT_BUDGET, Findings::default());
                let visit = |lane| targets.push(lane);
                if engine
                    .topics
                    .for_each_match(envelope, &mut budget, &mut findings, visit)
                    .is_none()
                {
                    targets.clear();
                }
            }
        })
    }

    #[inline]
    pub(super) fn try_append(
        &mut self,
        session: SessionRef,
        envelope: Envelope,
        sent: &mut Sent,
        route: impl FnOnce(&Self, &Envelope, &mut SmallVec<[LaneId; 8]>),
    ) -> Result<(), Envelope> {
        let headers = envelope.headers();
        let is_simple = headers.expiration == 0
            && headers.delivery_time <= headers.timestamp
            && !(self.log.is_enabled() && headers.delivery_mode == DeliveryMode::Persistent)
            && Groups::hash_of(&envelope) == 0
            && self.parked.is_empty()
            && self.usage.memory_bytes < self.settings.max_memory_bytes
            && self.sessions.get(&session).is_some_and(|one| one.unpublished == 0);
        let Some(footprint) = u32::try_from(envelope.footprint()).ok().filter(|_| is_simple) else {
            return Err(envelope);
        };
        let place = Place::new(headers.priority, self.last_seq + 1);
        let entry = |envelope| Entry { place, in_memory: Some(envelope), footprint, group: 0 };

        let mut targets = SmallVec::<[LaneId; 8]>::new();
        route(self, &envelope, &mut targets);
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
        if let Some(loan) = &lane.loan
            && let Some(lent) = &mut *loan.0.lock()
        {
            lent.ready.insert(entry);
            lent.credit([&mut lane.backlog.usage, &mut self.usage]);
            lent.waker.take().into_iter().for_each(|waker| sent.tasks.push(waker));
            lent.take_oldest_spent().into_iter().for_each(|spent| sent.spent.push(spent));
            return;
        }
        lane.backlog.ready.insert(entry);
        self.hosting.notice_arrival(lane);
        if let Some(waiting) = lane.waiting.pop_front()
            && let Some(consumer) = self.consumers.get_mut(&waiting)
            && let Some(Waiter::Task(waker)) = consumer.waiter.take()
        {
            sent.tasks.push(waker);
        }
    }

    /// Takes from a consumer's loan, which is first filled if it is empty and the lane allows.
    pub fn lend_and_take(
        &mut self,
        link: LinkId,
        consumer: ConsumerId,
        loan: &Arc<Loan>,
        waker: Option<&Waker>,
    ) -> Poll<Option<Envelope>> {
        const DECLINED: Poll<Option<Envelope>> = Poll::Ready(None);

        if let Some(taken) = loan.try_take(waker) {
            return taken;
        }
        let id = ConsumerRef(link, consumer);
        let Some(consumer) = self.consumers.get_mut(&id) else { return DECLINED };
        let Some(lane) = self.lanes.get_mut(&consumer.lane) else { return DECLINED };
        if consumer.waiter.take_if(|waiter| matches!(waiter, Waiter::Task(_))).is_some() {
            lane.waiting.retain(|waiting| *waiting != id);
        }
        let can_lend = lane.consumers.len() == 1
            && !(consumer.closed || lane.ended || lane.is_paused)
            && consumer.waiter.is_none()
            && consumer.selector.is_none()
            && lane.backlog.history.is_empty()
            // A delayed message that has just become due would go first.
            && lane.backlog.aside.first().is_none()
            && self.parked.is_empty()
            && lane.backlog.ready.first().map_or(waker.is_some(), is_plain);
        if !can_lend {
            return DECLINED;
        }
        lane.loan = Some(loan.clone());
        self.borrowers.push(id);
        loan.0.lock().insert(Lent::new(mem::take(&mut lane.backlog.ready))).try_take(waker)
    }

    pub(super) fn recall_loans(&mut self) {
        while let Some(id) = self.borrowers.pop() {
            if let Some(consumer) = self.consumers.get_mut(&id)
                && let Some(lane) = self.lanes.get_mut(&consumer.lane)
                && let Some(mut lent) = lane.loan.take().and_then(|loan| loan.0.lock().take())
            {
                lent.credit([&mut lane.backlog.usage, &mut self.usage]);
                lane.backlog.ready = lent.ready;
                consumer.waiter = lent.waker.map(Waiter::Task);
                lane.waiting.extend(consumer.waiter.is_some().then_some(id));
            }
        }
    }
}
