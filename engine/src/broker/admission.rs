//! Whether a send or a commit can go in now: where it is routed, and what is full.

use jms_core::backend::Outgoing;
use jms_core::backend::refusals::{deadline_exceeded, gone, no_such_temporary};
use jms_core::internal::Findings;
use jms_core::{DeliveryMode, Destination, Envelope, Overflow, Result};
use smallvec::SmallVec;

use super::Engine;
use crate::state::ids::{ConnectionId, Place, QueueId, SessionRef};
use crate::state::keyed::KeyedRecords;
use crate::state::operation::{Obstacle, Operation, Route, Target, Targets, Transaction};
use crate::state::schedules::Schedules;
use crate::state::selector_work::Subject;

/// Runs `judge` with the findings of one send, and keeps them if there are any.
#[inline(always)]
fn with_findings<T>(
    all: &mut Vec<Findings>,
    send: usize,
    judge: impl FnOnce(&mut Findings) -> T,
) -> T {
    let mut findings = Findings::default();
    let verdict = judge(all.get_mut(send).unwrap_or(&mut findings));
    if !findings.is_empty() {
        all.resize_with(send, Findings::default);
        all.push(findings);
    }
    verdict
}

type Matches = SmallVec<[QueueId; 8]>;

pub(super) enum Admission {
    Admitted,
    /// With the destination of the send that cannot go in, unless only records are in the way.
    Blocked(Option<Destination>, Obstacle),
}

impl Engine {
    /// Leaves the route of each send in `routes`.
    pub(super) fn admit(
        &mut self,
        operation: &mut Operation,
        routes: &mut Vec<Route>,
    ) -> Result<Admission> {
        routes.clear();
        let admission = self.find_routes(operation, routes);
        if !matches!(admission, Ok(Admission::Admitted)) {
            for target in routes.iter().flat_map(|route| &route.targets) {
                self.forget_queue_if_unused(target.queue);
            }
        }
        admission
    }

    #[inline(always)]
    fn find_routes(
        &mut self,
        operation: &mut Operation,
        routes: &mut Vec<Route>,
    ) -> Result<Admission> {
        if operation.unevaluated.is_some()
            && let Some(blocked) = self.go_on_evaluating(operation)
        {
            return Ok(blocked);
        }
        let mut freed = Targets::new();
        if let Some(transaction) = &operation.transaction {
            self.check_transaction(operation.session, transaction, &mut freed)?;
        }
        let mut journal_bytes = operation.transaction.as_ref().map_or(0, |one| {
            KeyedRecords::bytes_to_write(&one.records) + Schedules::bytes_to_write(&one.rescheduled)
        });
        routes.resize_with(operation.sends.len(), Route::default);
        for (at, (outgoing, route)) in operation.sends.iter().zip(routes).enumerate() {
            let find = |findings: &mut _| {
                self.route_if_new(operation.session.0, outgoing, findings, route)
            };
            if !with_findings(&mut operation.findings, at, find)? {
                operation.unevaluated = Some(at);
                return Ok(self.wait_for_selectors(outgoing));
            }
            let headers = outgoing.envelope.headers();
            let blocked =
                |obstacle| Ok(Admission::Blocked(Some(headers.destination.clone()), obstacle));
            if !self.recall_what_it_outranks(&route.targets, Place::new(headers.priority, 0).rank())
            {
                return blocked(Obstacle::Recall);
            }
            if let Some((destination, key)) = Self::key_of(outgoing) {
                let replaced = self.delayed_under(destination, key).map(|(target, _)| target);
                freed.extend(replaced.filter(|target| !freed.contains(target)));
            }
            if let Some(obstacle) = self.obstacle_on(route, &outgoing.envelope, &freed) {
                return blocked(obstacle);
            }
            journal_bytes += route.journal_bytes_to_send(outgoing);
        }
        if journal_bytes > 0 && self.log.is_enabled() && !self.log.has_room_for(journal_bytes) {
            self.log.ask_for_room(journal_bytes);
            let destination =
                operation.sends.first().map(|one| one.envelope.headers().destination.clone());
            return Ok(Admission::Blocked(destination, Obstacle::Journal));
        }
        Ok(Admission::Admitted)
    }

    /// False if it has to wait for that.
    fn recall_what_it_outranks(&mut self, targets: &[Target], rank: usize) -> bool {
        let mut is_clear = true;
        for target in targets {
            let prefetcher = self.queues.get(&target.queue).and_then(|queue| queue.prefetcher);
            is_clear &= self.recall_if_outranked(prefetcher, rank);
        }
        is_clear
    }

    /// Takes the selectors through the rest of the sends, so that the earlier ones of a long
    /// transaction are not routed again at every step.
    fn go_on_evaluating(&mut self, operation: &mut Operation) -> Option<Admission> {
        let first = operation.unevaluated.take()?;
        for (at, outgoing) in operation.sends.iter().enumerate().skip(first) {
            let evaluate = |findings: &mut _| {
                self.queues.topics().for_each_match(
                    &outgoing.envelope,
                    &mut self.selector_work.budget,
                    findings,
                    drop,
                )
            };
            if with_findings(&mut operation.findings, at, evaluate).is_none() {
                operation.unevaluated = Some(at);
                return Some(self.wait_for_selectors(outgoing));
            }
        }
        None
    }

    /// Adds the queues in which the transaction makes room to `freed`.
    fn check_transaction(
        &self,
        session: SessionRef,
        transaction: &Transaction,
        freed: &mut Targets,
    ) -> Result<()> {
        let session = self.sessions.get(&session).ok_or_else(|| gone("session"))?;
        for tag in &transaction.acknowledged {
            let held = session.held.get(tag.0).ok_or_else(deadline_exceeded)?;
            let stored = self.target_in(held.queue, &held.envelope).stored;
            freed.extend(
                Some(Target { queue: held.queue, stored }).filter(|one| !freed.contains(one)),
            );
        }
        let relieves_uplink = transaction.host.as_ref().is_some_and(|part| part.relieves_uplink);
        freed.extend(
            self.hosting
                .uplink
                .filter(|_| relieves_uplink)
                .map(|queue| Target { queue, stored: true }),
        );
        self.check_schedule_changes(&transaction.rescheduled, freed)?;
        self.keyed.check_room(&transaction.records)
    }

    /// A repeat has no targets, so nothing full can hold up its confirmation. False if the selectors
    /// need more steps.
    #[inline(always)]
    fn route_if_new(
        &mut self,
        sender: ConnectionId,
        outgoing: &Outgoing,
        findings: &mut Findings,
        route: &mut Route,
    ) -> Result<bool> {
        if outgoing.dedup.is_some() {
            if self.seen.is_repeat(outgoing, self.now.wall) {
                return Ok(true);
            }
            self.seen.check_room(self.now.wall)?;
        }
        let envelope = &outgoing.envelope;
        let destination = &envelope.headers().destination;
        if destination.is_temporary() && !self.connections.has_temporary(destination) {
            return Err(no_such_temporary(destination));
        }
        let uplink = self.hosting.uplink.filter(|_| !destination.is_temporary());
        route.is_retained = self.retains(destination);
        let is_held_back =
            (outgoing.replaces || route.is_retained) && self.is_delayed(envelope.headers());
        let is_named = destination.is_queue() || is_held_back;
        if let Some(queue) = uplink.or_else(|| is_named.then(|| self.named_queue(destination))) {
            route.is_retained = false;
            route.targets.push(self.target_in(queue, envelope));
            return Ok(true);
        }
        let (mut queues, budget) = (Matches::new(), &mut self.selector_work.budget);
        let visit = |queue| queues.push(queue);
        if self.queues.topics().for_each_match(envelope, budget, findings, visit).is_none() {
            return Ok(false);
        }
        for queue in queues.iter().filter(|queue| !self.is_left_out_as_local(**queue, sender)) {
            if !(route.is_retained && self.is_replaying(*queue)) {
                route.targets.push(self.target_in(*queue, envelope));
            }
        }
        Ok(true)
    }

    fn is_replaying(&self, queue: QueueId) -> bool {
        self.queues.get(&queue).is_some_and(|queue| queue.is_replaying)
    }

    /// Routes a message as a send would be, though it has no client. `None` if the selectors need
    /// more steps.
    pub(super) fn route_onward(&mut self, subject: Subject, envelope: &Envelope) -> Option<Route> {
        let (headers, has_key) = (envelope.headers(), envelope.message().delay_key().is_some());
        let is_held_back = self.is_delayed(headers)
            && (has_key && !self.is_hosted() || self.retains(&headers.destination));
        match self
            .hosting
            .uplink
            .or_else(|| is_held_back.then(|| self.named_queue(&headers.destination)))
        {
            Some(queue) => Some(Targets::from_slice(&[self.target_in(queue, envelope)]).into()),
            None => self.route_due(subject, envelope),
        }
    }

    /// As that, for one that its topic no longer holds back.
    pub(super) fn route_due(&mut self, subject: Subject, envelope: &Envelope) -> Option<Route> {
        let is_retained = self.retains(&envelope.headers().destination);
        let targets = self
            .route(subject, envelope, |engine, queue| is_retained && engine.is_replaying(queue))?;
        Some(Route { is_retained, ..targets.into() })
    }

    /// Routes a message that belongs to no operation. `None` if the selectors need more steps.
    pub(super) fn route(
        &mut self,
        subject: Subject,
        envelope: &Envelope,
        is_left_out: impl Fn(&Self, QueueId) -> bool,
    ) -> Option<Targets> {
        let (destination, mut queues) = (&envelope.headers().destination, Matches::new());
        if destination.is_queue() {
            queues.push(self.named_queue(destination));
        } else {
            self.selector_work.evaluate(subject, envelope, |budget, findings| {
                self.queues
                    .topics()
                    .for_each_match(envelope, budget, findings, |queue| queues.push(queue))
            })?;
            queues.retain(|queue| !is_left_out(self, *queue));
        }
        Some(queues.into_iter().map(|queue| self.target_in(queue, envelope)).collect())
    }

    pub(super) fn target_in(&self, queue: QueueId, envelope: &Envelope) -> Target {
        let stored = self.log.is_enabled()
            && envelope.headers().delivery_mode == DeliveryMode::Persistent
            && self.queues.get(&queue).is_some_and(|queue| queue.is_lasting());
        Target { queue, stored }
    }

    fn is_left_out_as_local(&self, queue: QueueId, sender: ConnectionId) -> bool {
        let queue = self.queues.get(&queue).filter(|queue| queue.is_no_local);
        let Some(subscriber) = queue.and_then(|queue| queue.subscriber.as_deref()) else {
            return false;
        };
        match subscriber.connection {
            Some(connection) => connection == sender,
            None => self
                .connections
                .get(&sender)
                .is_some_and(|one| one.client_id == subscriber.client_id),
        }
    }

    /// Whether this queue was made for a message that is being admitted, and has no room itself.
    pub(super) fn is_one_queue_too_many(&self, id: QueueId) -> bool {
        self.queues.is_over(self.settings.max_memory_bytes)
            && self.queues.get(&id).is_some_and(|queue| {
                queue.subscriber.is_none()
                    && queue.consumers.is_empty()
                    && queue.backlog.usage.messages == 0
            })
    }

    #[inline(always)]
    pub(super) fn obstacle_on(
        &mut self,
        route: &Route,
        envelope: &Envelope,
        freed: &[Target],
    ) -> Option<Obstacle> {
        if route.is_retained
            && let Some(obstacle) = (self.obstacle_from_replayers(&envelope.headers().destination))
                .or_else(|| self.obstacle_to_retaining(&envelope.headers().destination))
            && (freed.is_empty() || matches!(obstacle, Obstacle::Retention { .. }))
        {
            return Some(obstacle);
        }
        route.targets.iter().find_map(|target| self.obstacle_to(*target, freed))
    }

    /// A transaction passes a bound that its own acknowledgements relieve. Otherwise the consumers
    /// that could make room would wait for it.
    #[inline(always)]
    pub(super) fn obstacle_to(&mut self, target: Target, freed: &[Target]) -> Option<Obstacle> {
        if self.is_one_queue_too_many(target.queue) {
            return Some(Obstacle::Queues);
        }
        let queue = self.queues.get(&target.queue)?;
        if let Some(name) = queue.reached_bound(target.stored)
            && !freed.iter().any(|freed| freed.queue == target.queue)
        {
            match queue.policy.overflow {
                Overflow::DropOldest => return None,
                Overflow::Disconnect if queue.can_be_disconnected() => {
                    let forwarding_queue = queue.hosted().filter(|_| queue.is_forwarding);
                    self.hosting.evicted.extend(forwarding_queue.map(|(key, _)| key));
                    self.end_queue(target.queue);
                    return None;
                }
                _ => return Some(Obstacle::Bound { of: Some(queue.destination.clone()), name }),
            }
        }
        let is_relieved = || freed.iter().any(|freed| freed.stored == target.stored);
        self.total_bound_reached(target.stored).filter(|_| !is_relieved())
    }

    /// For what is `stored`, or else for what is in memory.
    #[inline(always)]
    pub(super) fn total_bound_reached(&self, stored: bool) -> Option<Obstacle> {
        let (used, bound, name) = if stored {
            (self.usage.stored_bytes, self.settings.max_stored_bytes?, "max-total-stored-size")
        } else {
            (self.usage.memory_bytes, self.settings.max_memory_bytes, "max-total-memory-size")
        };
        let retained = if stored == self.log.is_enabled() { self.histories.bytes } else { 0 };
        (used + retained >= bound).then_some(Obstacle::Bound { of: None, name })
    }
}
