//! The commonest receive, done without a command.
//!
//! While a lane is empty and its consumer takes one plain message at a time, frames go to it still
//! encoded. It decodes each message as it wants it, on its own thread. Anything else that concerns
//! the lane first *closes* the tap, which moves what is left into the lane, in order.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::{Poll, Waker};

use jms_core::backend::ConsumerId;
use jms_core::{DeliveryMode, Envelope, Headers, Priority};
use jms_engine::Loan;
use parking_lot::Mutex;

use super::Dispatcher;
use super::consumers::{Consumer, Reach};
use super::intake::session_of;
use crate::wire::{Batch, ConnectionNo, Id};

/// Bounds the work of closing a tap. A consumer that is further behind reads from its lane.
const MOST_COST: u64 = 16 << 20;
/// The bound on all memory does not see into taps, so only this many may hold frames at once.
const MOST_FILLED: usize = 8;

#[derive(Default)]
pub(super) struct Taps {
    open: BTreeMap<Id, Arc<Tap>>,
    filled: Vec<Id>,
}

impl Taps {
    fn cost_in(&self, lane: Id) -> u64 {
        self.open.get(&lane).map_or(0, |tap| tap.flow.lock().cost)
    }

    fn may_fill(&mut self, lane: Id) -> Option<&Tap> {
        if self.open.contains_key(&lane) && !self.filled.contains(&lane) {
            self.filled =
                self.filled.iter().copied().filter(|other| self.cost_in(*other) > 0).collect();
            (self.filled.len() < MOST_FILLED).then(|| self.filled.push(lane))?;
        }
        self.open.get(&lane).map(|tap| &**tap)
    }
}

/// One consumer's way to its messages, under locks of its own.
#[derive(Default)]
pub(crate) struct Tap {
    /// What is in its lane, such as sends from this peer.
    loan: Arc<Loan>,
    flow: Mutex<Flow>,
}

#[derive(Default)]
struct Flow {
    is_open: bool,
    /// Each with its origin.
    batches: VecDeque<(Id, Batch)>,
    cost: u64,
    /// Of them all, so that none should overtake another.
    priority: Priority,
    waker: Option<Waker>,
}

impl Flow {
    #[inline]
    fn pop(&mut self) -> Option<Envelope> {
        loop {
            let (origin, batch) = self.batches.front_mut()?;
            match batch.pop() {
                Ok(Some((_, envelope))) => return Some(envelope),
                Ok(None) => {}
                Err(_) => tracing::error!(peer = %origin, "dropped messages that make no sense"),
            }
            self.cost -= batch.cost;
            self.batches.pop_front();
        }
    }
}

impl Tap {
    /// As [`TakeShortcut::try_take`](jms_core::backend::TakeShortcut::try_take), or `None` if the
    /// dispatcher has to be asked.
    #[inline]
    pub(crate) fn try_take(&self, waker: Option<&Waker>) -> Option<Poll<Option<Envelope>>> {
        let mut flow = self.flow.lock();
        if let Some(envelope) = flow.pop() {
            return Some(Poll::Ready(Some(envelope)));
        }
        let lent = flow.is_open.then(|| self.loan.try_take(waker))??;
        flow.waker = waker.filter(|_| lent.is_pending()).cloned();
        Some(lent)
    }
}

/// Whether taking it needs neither the time nor the journal.
fn is_plain(headers: &Headers) -> bool {
    headers.delivery_mode == DeliveryMode::NonPersistent
        && headers.expiration == 0
        && headers.delivery_time == headers.timestamp
}

impl Dispatcher {
    /// For a consumer whose tap has nothing: opens it if the lane allows, and takes from the lane.
    pub(crate) fn open_tap_and_take(
        &mut self,
        connection: ConnectionNo,
        consumer: ConsumerId,
        tap: &Arc<Tap>,
        waker: Option<&Waker>,
    ) -> Poll<Option<Envelope>> {
        const DECLINED: Poll<Option<Envelope>> = Poll::Ready(None);
        let Ok(link) = self.connection(connection).map(|connection| connection.link) else {
            return DECLINED;
        };
        let Ok(&mut Consumer { reach: Reach::Here(lane), .. }) =
            self.consumer(connection, consumer)
        else {
            return DECLINED;
        };
        // A frame may have come since it looked.
        if let Some(taken) = tap.try_take(waker) {
            return taken;
        }
        let taken = self.engine.lend_and_take(link, consumer, &tap.loan, waker);
        if !matches!(taken, Poll::Ready(None)) {
            let mut flow = tap.flow.lock();
            (flow.is_open, flow.waker) = (true, waker.filter(|_| taken.is_pending()).cloned());
            self.taps.open.entry(lane).or_insert_with(|| tap.clone());
        }
        taken
    }

    /// Gives the batch back if it has to go into its lanes.
    pub(super) fn pour_into_tap(&mut self, origin: Id, batch: Batch) -> Option<Batch> {
        if let [lane] = batch.lanes[..]
            && let Some(priority) =
                batch.common_headers().filter(|one| is_plain(one)).map(|one| one.priority)
            && self.engine.would_pass_straight_through(self.own_link, session_of(origin), lane.0)
            && let Some(tap) = self.taps.may_fill(lane)
            && let mut flow = tap.flow.lock()
            && (flow.batches.is_empty() || (flow.priority == priority && flow.cost < MOST_COST))
        {
            (flow.cost, flow.priority) = (flow.cost + batch.cost, priority);
            flow.batches.push_back((origin, batch));
            self.effects.tasks.extend(flow.waker.take());
            return None;
        }
        batch.lanes.iter().for_each(|lane| self.close_tap(*lane));
        Some(batch)
    }

    pub(super) fn close_tap(&mut self, lane: Id) {
        let Some(tap) = self.taps.open.remove(&lane) else { return };
        let Flow { batches, waker, .. } = std::mem::take(&mut *tap.flow.lock());
        self.effects.tasks.extend(waker);
        for (origin, batch) in batches {
            // What is not stored is never refused.
            self.take_in_batch(origin, batch, &mut BTreeMap::new());
        }
    }

    /// What the engine's bounds do not know of.
    pub(super) fn cost_in_tap(&self, lane: Id) -> u64 {
        self.taps.cost_in(lane)
    }

    pub(super) fn close_all_taps(&mut self) {
        while let Some(&lane) = self.taps.open.keys().next() {
            self.close_tap(lane);
        }
    }
}
