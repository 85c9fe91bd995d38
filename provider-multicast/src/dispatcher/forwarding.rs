//! The origin's side of pushing: passes each queue's messages to its owner, as far as credit goes.
//!
//! Queues whose next message is the same go together, in one frame, so that the carrier can put it
//! on the wire once. They wait for each other's credit up to the stall limit. A queue that falls
//! behind is served alone, from its own place, until it draws level.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use jms_engine::hosting::{ForwardingHead, QueueKey};

use super::Dispatcher;
use super::neighbours::Caller;
use crate::serializer::Audience;
use crate::time::earliest;
use crate::wire::{BatchWriter, Id, LinkNo, Notice};

/// What one turn may encode, since it holds the lock that sends and receives need.
const COST_PER_TURN: u64 = 1 << 20;

struct Forwarder {
    link: LinkNo,
    /// The cost of what has been sent on this link, and how high that may go.
    sent: u64,
    credit: u64,
    /// Since when it has had messages and no credit.
    dry_since: Option<u64>,
}

struct Flush {
    caller: Caller,
    /// The queues that it still waits for, until they are past this message.
    queues: Vec<Id>,
    last_seq: u64,
}

#[derive(Default)]
pub(super) struct Forwarders {
    /// The queues whose owner is linked, and has given credit.
    flowing: BTreeMap<Id, Forwarder>,
    /// Those among them that may have messages.
    active: BTreeSet<Id>,
    flushes: Vec<Flush>,
    /// Between turns, it holds the sends that have gone past the engine.
    pub(super) writer: BatchWriter,
    waits_for_disk: bool,
    pub(super) due: Option<u64>,
}

impl Forwarders {
    pub(super) fn is_any_flowing(&self) -> bool {
        !self.flowing.is_empty()
    }

    pub(super) fn is_flowing(&self, queue: Id) -> bool {
        self.flowing.contains_key(&queue)
    }

    pub(super) fn forget(&mut self, queue: Id) {
        self.flowing.remove(&queue);
        self.active.remove(&queue);
    }

    pub(super) fn queues_to(&self, link: LinkNo) -> Vec<Id> {
        self.flowing
            .iter()
            .filter(|(_, forwarder)| forwarder.link == link)
            .map(|(queue, _)| *queue)
            .collect()
    }

    pub(super) fn note_journal_round(&mut self) {
        if std::mem::take(&mut self.waits_for_disk) {
            self.due = Some(0);
        }
    }
}

/// A queue's next message, and whether that is in memory. The oldest comes first.
type Heads = BinaryHeap<Reverse<(u64, Id, bool)>>;

impl Dispatcher {
    /// The store that a queue's messages are owed to, unless that ends with a link.
    pub(super) fn lasting_owner_of(&self, queue: Id) -> Option<Id> {
        match queue {
            Id::UPLINK => self.uplink.as_ref()?.relay,
            queue => self.registry.live.get(&queue)?.owner,
        }
    }

    pub(super) fn is_forwarded_to(&self, queue: Id, link: LinkNo) -> bool {
        self.neighbours.get(&link).is_some_and(|neighbour| {
            neighbour.interests.contains_key(&queue)
                || self.lasting_owner_of(queue) == Some(neighbour.identity.store)
        })
    }

    pub(super) fn handle_kept(&mut self, link: LinkNo, queue: Id, seq: u64, credit: u64) {
        if !self.is_forwarded_to(queue, link) {
            return;
        }
        let forwarder = self.forwarding.flowing.entry(queue).or_insert(Forwarder {
            link,
            sent: 0,
            credit: 0,
            dry_since: None,
        });
        forwarder.credit = forwarder.credit.max(credit);
        self.forwarding.active.insert(queue);
        if seq > 0 {
            self.with_engine(|engine| engine.free_kept(queue.0, seq));
        }
    }

    pub(super) fn stop_forwarding_queues_to(&mut self, link: LinkNo) {
        for queue in self.forwarding.queues_to(link) {
            self.forwarding.forget(queue);
            self.with_engine(|engine| engine.rewind_forwarding_queue(queue.0));
        }
        self.forwarding.flushes.retain(|flush| flush.caller.link != link);
    }

    pub(super) fn flush_forwarding_queues(&mut self, caller: Caller, queue: Option<Id>) {
        let queues =
            queue.map_or_else(|| self.forwarding.queues_to(caller.link), |queue| vec![queue]);
        self.forwarding.flushes.push(Flush {
            caller,
            queues,
            last_seq: self.engine.number_above(0),
        });
    }

    pub(super) fn run_forwarding_queues(&mut self) {
        self.forwarding.due = None;
        for queue in self.engine.take_evicted_forwarding_queues().into_iter().map(Id) {
            self.forwarding.forget(queue);
            if let Some(link) =
                self.links().into_iter().find(|link| self.is_forwarded_to(queue, *link))
            {
                self.notify(link, &Notice::Evicted { queue });
            }
        }
        let stirred = self.engine.take_stirred_forwarding_queues().into_iter().map(Id);
        self.forwarding
            .active
            .extend(stirred.filter(|queue| self.forwarding.flowing.contains_key(queue)));
        // A peer that hears a goodbye forgets which messages it has had from here, so it could not
        // tell a repeat among any that followed.
        if !self.forwarding.active.is_empty() && !self.phase.is_leaving() {
            self.send_active_forwarding_queues();
        }
        if !self.forwarding.flushes.is_empty() {
            self.answer_flushes();
        }
    }

    fn send_active_forwarding_queues(&mut self) {
        let mut heads = Heads::new();
        for queue in self.forwarding.active.clone() {
            self.note_head(queue, &mut heads);
        }
        let (mut cost, mut level) = (0, Vec::new());
        while let Some(&Reverse((seq, ..))) = heads.peek() {
            if cost >= COST_PER_TURN {
                self.forwarding.due = Some(0);
                break;
            }
            level.clear();
            let mut is_loaded = true;
            while let Some(Reverse((_, queue, is_ready))) =
                heads.peek().copied().filter(|head| head.0.0 == seq)
            {
                heads.pop();
                level.push(queue);
                is_loaded &= is_ready;
            }
            self.forwarding.waits_for_disk |= !is_loaded;
            if is_loaded && self.keep_those_that_can_go(&mut level) {
                let below = heads.peek().map_or(u64::MAX, |head| head.0.0);
                cost += self.send_batch(&level, below);
                level.iter().for_each(|queue| self.note_head(*queue, &mut heads));
            }
        }
        if cost > 0 {
            // Sends that were waiting for room go in at the end of a step.
            self.with_engine(|_| ());
        }
    }

    fn note_head(&mut self, queue: Id, heads: &mut Heads) {
        // Large messages that cannot leave would only push each other out of the cache.
        let is_wanted = self.credit_of(&[queue]) > 0;
        match self.engine.forwarding_head(queue.0, is_wanted) {
            ForwardingHead::Ready(seq) => heads.push(Reverse((seq, queue, true))),
            ForwardingHead::Loading(seq) => heads.push(Reverse((seq, queue, false))),
            ForwardingHead::Empty => drop(self.forwarding.active.remove(&queue)),
        }
    }

    /// Leaves out the queues that have stalled. False if the rest must wait, or there are none.
    fn keep_those_that_can_go(&mut self, level: &mut Vec<Id>) -> bool {
        let (now, mut waits_until) = (self.now.steady, None);
        level.retain(|queue| {
            let Some(forwarder) = self.forwarding.flowing.get_mut(queue) else { return false };
            let is_congested =
                self.neighbours.get(&forwarder.link).is_none_or(|one| one.is_congested());
            let is_dry = forwarder.sent >= forwarder.credit || is_congested;
            forwarder.dry_since = is_dry.then(|| forwarder.dry_since.unwrap_or(now));
            let stalls_at = forwarder.dry_since.map(|since| since + self.settings.stall_limit);
            waits_until = waits_until.max(stalls_at.filter(|time| *time > now));
            !is_dry
        });
        if !level.is_empty() {
            self.forwarding.due = earliest([self.forwarding.due, waits_until]);
        }
        !level.is_empty() && waits_until.is_none()
    }

    /// Gives the frame's cost.
    fn send_batch(&mut self, queues: &[Id], below: u64) -> u64 {
        let (credit, keys) =
            (self.credit_of(queues), queues.iter().map(|queue| queue.0).collect::<Vec<QueueKey>>());
        let batch = &mut self.forwarding.writer;
        self.engine.drain_forwarding_queues(&keys, below, |seq, envelope| {
            batch.push(seq, envelope);
            batch.cost() < credit && !batch.is_full()
        });
        self.finish_batch(queues).max(1)
    }

    /// What may be sent to all of these queues now.
    pub(super) fn credit_of(&self, queues: &[Id]) -> u64 {
        let of_queue = |queue| {
            let forwarder = self.forwarding.flowing.get(queue)?;
            let neighbour = self.neighbours.get(&forwarder.link).filter(|one| !one.is_congested());
            neighbour.map(|_| forwarder.credit.saturating_sub(forwarder.sent))
        };
        queues.iter().map(|queue| of_queue(queue).unwrap_or(0)).min().unwrap_or(0)
    }

    /// Sends what the writer holds to these queues, and gives its cost.
    pub(super) fn finish_batch(&mut self, queues: &[Id]) -> u64 {
        let (cost, mut audience) = (self.forwarding.writer.cost(), Audience::new());
        for queue in queues {
            if let Some(forwarder) = self.forwarding.flowing.get_mut(queue) {
                (forwarder.sent, forwarder.dry_since) = (forwarder.sent + cost, None);
                audience.push(forwarder.link);
            }
        }
        audience.sort_unstable();
        audience.dedup();
        let stream = self.serializer.stream_to(&audience);
        let before = stream.len();
        self.forwarding.writer.finish(queues, stream);
        let bytes = stream.len() - before;
        for link in &audience {
            self.neighbours.get_mut(link).into_iter().for_each(|one| one.gauge.backlog += bytes);
        }
        cost
    }

    fn answer_flushes(&mut self) {
        for mut flush in std::mem::take(&mut self.forwarding.flushes) {
            flush.queues.retain(|queue| {
                let forwarder = self
                    .forwarding
                    .flowing
                    .get(queue)
                    .filter(|forwarder| forwarder.link == flush.caller.link);
                forwarder.is_some_and(|forwarder| forwarder.sent < forwarder.credit)
                    && match self.engine.forwarding_head(queue.0, false) {
                        ForwardingHead::Ready(seq) | ForwardingHead::Loading(seq) => {
                            seq <= flush.last_seq
                        }
                        ForwardingHead::Empty => false,
                    }
            });
            if flush.queues.is_empty() {
                self.answer_done(flush.caller, Ok(()));
            } else {
                self.forwarding.flushes.push(flush);
            }
        }
    }
}
