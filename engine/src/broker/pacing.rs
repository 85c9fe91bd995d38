//! Limits on a queue's rate and on its messages in flight.
//!
//! Where deliveries are scarce they are shared out: consumers wait in a line, and each takes its
//! groups in turn.

use jms_core::Rate;
use jms_core::backend::Fetch;

use super::Engine;
use super::dispatch::{Candidate, Search};
use crate::state::ids::{ConsumerRef, QueueId};
use crate::state::pace::MeterName;
use crate::state::queue::Queue;
use crate::state::timers::Timer;

/// A consumer that has been called may have stopped polling, and loses its turn after this.
const TURN_MILLIS: u64 = 50;
/// The groups that one delivery looks at. It takes the queue's first message if none has any.
const MOST_GROUPS_TRIED: usize = 64;

fn meter_of(id: QueueId, queue: &Queue) -> Option<(MeterName, Rate)> {
    let number = if queue.subscriber.is_some() { id.0 } else { 0 };
    Some(((queue.destination.clone(), number), queue.policy.rate?))
}

enum Gate {
    Open,
    Until(u64),
    /// Until a message is settled.
    Full,
}

impl Engine {
    fn gate_of(&mut self, id: QueueId) -> Gate {
        let Some(queue) = self.queues.get(&id) else { return Gate::Full };
        if queue.policy.max_in_flight.is_some_and(|most| queue.held >= most as usize) {
            return Gate::Full;
        }
        let closed = meter_of(id, queue).and_then(|(name, rate)| {
            self.meters.get(&name, self.now).closed_until(rate.spacing(), self.now)
        });
        closed.map_or(Gate::Open, Gate::Until)
    }

    /// The message that a consumer of a paced queue may take now, given the first that it could, or else
    /// what stops it.
    pub(super) fn take_turn(&mut self, id: ConsumerRef, fetch: &Fetch, first: Candidate) -> Search {
        let queue_id = first.queue;
        let is_open = matches!(self.gate_of(queue_id), Gate::Open);
        let Some(queue) = self.queues.get_mut(&queue_id) else { return Search::Empty };
        let (meter, is_recorded) =
            (meter_of(queue_id, queue), queue.is_lasting() && self.log.is_enabled());
        let line = &mut queue.pace.get_or_insert_default().line;
        if !is_open || line.front().is_some_and(|front| *front != id) {
            line.extend(Some(id).filter(|id| fetch.waits() && !line.contains(id)));
            return Search::Throttled;
        }
        if let Some((name, rate)) = meter.filter(|_| is_recorded)
            && !self.meters.get(&name, self.now).is_recorded(
                &name,
                rate.spacing(),
                self.now,
                &mut self.log,
            )
        {
            return Search::NotYet;
        }
        self.next_group(id, first)
    }

    fn next_group(&mut self, id: ConsumerRef, first: Candidate) -> Search {
        let Some(queue) =
            self.queues.get_mut(&first.queue).filter(|queue| queue.backlog.has_groups)
        else {
            return Search::Found(first);
        };
        let turns = queue.pace.get_or_insert_default().turns.get_or_insert_default();
        if !turns.catch_up(&queue.backlog.ready) {
            return Search::OutOfTime;
        }
        let (Some(queue), Some(consumer)) =
            (self.queues.get(&first.queue), self.consumers.get_mut(&id))
        else {
            return Search::Empty;
        };
        let Some(turns) = queue.pace.as_ref().and_then(|pace| pace.turns.as_ref()) else {
            return Search::Found(first);
        };
        let (backlog, rank) = (&queue.backlog, first.place.rank());
        for _ in 0..MOST_GROUPS_TRIED {
            let next =
                turns.after(rank, consumer.last_group).filter(|(group, _)| *group != first.group);
            let Some(entry) = next.and_then(|(_, place)| backlog.ready.get(place.0)) else { break };
            // Whatever is special about a message is left until it is the first.
            let is_plain = backlog.backoff_of(entry.place, self.now.steady).is_none()
                && !turns.is_outranked(rank, entry.group)
                && consumer
                    .limit_in(queue)
                    .is_none_or(|limit| backlog.history_of(entry.place).deliveries < limit);
            if is_plain {
                let Some(envelope) = self.store.envelope_of(entry) else {
                    self.store.read_ahead(std::iter::once(entry));
                    return Search::NotYet;
                };
                let work = &mut self.selector_work;
                let is_selected =
                    work.selects(consumer.selector.as_ref(), entry.place.seq(), envelope);
                let Some((is_selected, owner)) =
                    is_selected.zip(queue.groups.owner(entry, envelope, work))
                else {
                    return Search::OutOfTime;
                };
                if is_selected
                    && owner.is_none_or(|owner| owner == id)
                    && !envelope.headers().is_expired_at(self.now.wall)
                {
                    return Search::Found(Candidate::of(
                        (first.queue, queue),
                        entry,
                        envelope,
                        consumer,
                        owner,
                    ));
                }
            }
            consumer.last_group = entry.group;
        }
        Search::Found(first)
    }

    /// For a delivery from a paced queue.
    pub(super) fn spend_turn(&mut self, id: ConsumerRef, queue: QueueId, group: u16) {
        self.consumers.entry(id).and_modify(|consumer| consumer.last_group = group);
        if let Some((name, rate)) = self.queues.get(&queue).and_then(|one| meter_of(queue, one)) {
            self.meters.get(&name, self.now).spend(rate.spacing(), self.now);
        }
        self.leave_pace_line(id, queue);
    }

    pub(super) fn leave_pace_line(&mut self, id: ConsumerRef, queue: QueueId) {
        let Some(pace) = self.queues.get_mut(&queue).and_then(|queue| queue.pace.as_mut()) else {
            return;
        };
        if pace.line.front() == Some(&id) {
            pace.called_until = None;
        }
        pace.line.retain(|other| *other != id);
        self.call_next_in_line(queue);
    }

    pub(super) fn end_pace_timer(&mut self, id: QueueId) {
        if let Some(pace) = self.queues.get_mut(&id).and_then(|queue| queue.pace.as_mut()) {
            pace.timer.take_if(|at| *at <= self.now.steady);
            self.call_next_in_line(id);
        }
    }

    /// Wakes the first consumer in line if it may take a message, or else sees that it will be woken.
    pub(super) fn call_next_in_line(&mut self, id: QueueId) {
        let (gate, now) = (self.gate_of(id), self.now.steady);
        let Some(pace) = self.queues.get_mut(&id).and_then(|queue| queue.pace.as_mut()) else {
            return;
        };
        if pace.called_until.take_if(|until| *until <= now).is_some() {
            pace.line.pop_front();
        }
        let Some(&first) = pace.line.front() else { return };
        let (at, is_called) = match (gate, pace.called_until) {
            (_, Some(until)) => (until, false),
            (Gate::Full, None) => return,
            (Gate::Until(at), None) => (at, false),
            (Gate::Open, None) => (*pace.called_until.insert(now + TURN_MILLIS), true),
        };
        if pace.timer.is_none_or(|set| at < set) {
            pace.timer = Some(at);
            self.timers.steady.add(at, Timer::Pace(id));
        }
        if is_called {
            self.wake(first);
        }
    }
}
