//! Purging, moving, redriving, retrying and deleting. A step's records share a batch, so a message is never
//! in both places or in neither.

use jms_core::backend::refusals::{has_consumers, still_replaying};
use jms_core::backend::{
    Answer, BulkAction, BulkCursor, BulkOperation, BulkStep, DeadLetter, MessageState, Reply,
};
use jms_core::{Destination, Envelope, Error, ErrorKind, Result};

use super::unknown_request;
use crate::broker::Engine;
use crate::state::backlog::SCAN_LIMIT;
use crate::state::clients::ask_again_later;
use crate::state::history::History;
use crate::state::ids::{Place, QueueId};
use crate::state::operation::{Obstacle, Route, Targets};
use crate::state::selector_work::Subject;

const STEP_BYTES: usize = 1 << 20;

/// Why a step ends short of a message.
enum Halt {
    NotLoaded,
    Blocked(Obstacle),
}

impl Engine {
    pub(super) fn bulk(&mut self, bulk: &BulkOperation) -> Result<Answer> {
        let mut step = BulkStep::default();
        match bulk.action {
            BulkAction::Delete => self.check_unused(&bulk.source)?,
            BulkAction::Purge | BulkAction::MoveTo(_) | BulkAction::Redrive | BulkAction::Retry => {
            }
            _ => return Err(unknown_request()),
        }
        self.check_not_replayed(bulk)?;
        if bulk.source.is_topic() && bulk.subscription.is_none() {
            self.delete_subscriptions(&bulk.source, &mut step)?;
        } else if let Some(id) = self.queues.addressed(&bulk.source, bulk.subscription)?
            && let Some((place, halt)) = self.bulk_queue(id, bulk, &mut step)
            && step.examined == 0
        {
            return self.wait_out(id, place, halt);
        }
        if bulk.action == BulkAction::Delete && step.next.is_none() {
            drop(self.set_paused(&bulk.source, false)?);
        }
        Ok(self.log.answer_when_safe(Ok(Reply::Swept(step))))
    }

    /// Most of what such a subscription is owed is not in its queue, but in its topics' past.
    fn check_not_replayed(&self, bulk: &BulkOperation) -> Result<()> {
        let topic = &bulk.source;
        let is_replayed = match bulk.action {
            _ if topic.is_queue() => false,
            BulkAction::Retry => false,
            BulkAction::Delete => self.readers.replayers_of(topic).any(|(_, one)| {
                let last = self.histories.get(topic).and_then(History::last_seq);
                one.pattern != *topic && last >= Some(one.position.next)
            }),
            _ => (self.queues.addressed(topic, bulk.subscription)?)
                .is_some_and(|id| self.readers.replayers.contains_key(&id)),
        };
        if is_replayed { Err(still_replaying(topic)) } else { Ok(()) }
    }

    fn check_unused(&self, destination: &Destination) -> Result<()> {
        let queues = self.queues.of(destination);
        if queues
            .iter()
            .filter_map(|id| self.queues.get(id))
            .any(|queue| !queue.consumers.is_empty())
        {
            return Err(has_consumers(destination));
        }
        Ok(())
    }

    fn delete_subscriptions(&mut self, topic: &Destination, step: &mut BulkStep) -> Result<()> {
        let ids = self.queues.of(topic);
        let queues = ids.iter().filter_map(|id| self.queues.get(id));
        if queues.clone().any(|queue| queue.hosted().is_some()) {
            let description =
                format!("the subscriptions to {topic} are every peer's; unsubscribe each by name");
            return Err(Error::new(ErrorKind::Unsupported, description));
        }
        step.depth = queues.map(|queue| queue.backlog.usage.messages).sum();
        step.depth += self.forget_past(topic);
        (step.swept.messages, step.examined) = (step.depth, step.depth);
        ids.into_iter().for_each(|id| self.end_queue(id));
        Ok(())
    }

    fn bulk_queue(
        &mut self,
        id: QueueId,
        bulk: &BulkOperation,
        step: &mut BulkStep,
    ) -> Option<(Place, Halt)> {
        let mut cursor = bulk.from.unwrap_or(BulkCursor { place: 0, newest: self.last_seq });
        step.depth = self.queues.get(&id)?.backlog.usage.messages;
        let is_read = bulk.selector.is_some()
            || !matches!(bulk.action, BulkAction::Purge | BulkAction::Delete | BulkAction::Retry);
        let mut bytes = 0;
        loop {
            let backlog = &self.queues.get(&id)?.backlog;
            let from = bulk.next_place(cursor.place);
            let Some((entry, state)) =
                from.and_then(|from| backlog.visible(Place(from), true).next())
            else {
                step.next = None;
                return None;
            };
            let place = entry.place;
            if place.seq() > cursor.newest {
                cursor.place = Place::in_rank(place.rank() + 1, 0).0;
                continue;
            }
            cursor.place = place.0;
            if bulk.next_place(place.0) != Some(place.0) {
                continue;
            }
            step.next = Some(cursor);
            if step.examined >= SCAN_LIMIT as u64
                || bytes >= STEP_BYTES
                || step.swept.messages >= bulk.limit
            {
                return None;
            }
            let mut envelope = None;
            if is_read {
                let Some(loaded) = self.store.envelope_of(entry) else {
                    return Some((place, Halt::NotLoaded));
                };
                bytes += loaded.footprint();
                envelope = Some(loaded.clone());
            }
            let is_meant = match &envelope {
                Some(envelope) if envelope.headers().is_expired_at(self.now.wall) => Some(false),
                Some(envelope) => {
                    self.selector_work.selects(bulk.selector.as_ref(), place.seq(), envelope)
                }
                None => Some(true),
            };
            let Some(is_meant) = is_meant else {
                return Some((place, Halt::Blocked(Obstacle::Selectors)));
            };
            if bulk.action == BulkAction::Retry {
                let is_waiting = is_meant && backlog.backoff_of(place, self.now.steady).is_some();
                step.swept.messages += u64::from(is_waiting);
                if is_waiting && !bulk.dry_run {
                    self.cut_backoff_short(id, place, entry.is_stored());
                }
            } else if is_meant && state == MessageState::Held {
                step.swept.in_flight += 1;
            } else if is_meant {
                match self.dispose_of(id, place, envelope, bulk) {
                    Ok(true) => step.swept.messages += 1,
                    Ok(false) => step.swept.stranded += 1,
                    Err(obstacle) => return Some((place, Halt::Blocked(obstacle))),
                }
            }
            step.examined += 1;
            cursor.place = place.0 + 1;
        }
    }

    /// False if nothing would take the message.
    fn dispose_of(
        &mut self,
        id: QueueId,
        place: Place,
        envelope: Option<Envelope>,
        bulk: &BulkOperation,
    ) -> Result<bool, Obstacle> {
        let onward = match (&bulk.action, envelope) {
            (BulkAction::MoveTo(to), Some(envelope)) => {
                Some(self.readdress(Subject::Accepted(place.seq()), &envelope, to)?)
            }
            (BulkAction::Redrive, Some(envelope)) => match DeadLetter::original_of(&envelope) {
                Some(sent) => {
                    Some(self.way_back(Subject::Redriven(place.seq()), &envelope, sent)?)
                }
                None => return Ok(false),
            },
            _ => None,
        };
        if let Some((envelope, route)) = onward {
            let targets = &route.targets;
            self.unused_queues.extend(targets.iter().map(|target| target.queue));
            let (headers, key) = (envelope.headers(), envelope.message().delay_key());
            let key = key.filter(|_| self.is_delayed(headers));
            if targets.is_empty() && !route.is_retained
                || key.is_some_and(|key| self.delayed_under(&headers.destination, key).is_some())
                || targets.iter().any(|target| target.queue == id)
            {
                return Ok(false);
            }
            if !bulk.dry_run {
                self.check_room_for_move(id, &envelope, &route)?;
                self.insert_in_order(envelope, route);
            }
        }
        if !bulk.dry_run {
            self.discard(id, place);
        }
        Ok(true)
    }

    fn readdress(
        &mut self,
        subject: Subject,
        envelope: &Envelope,
        to: &Destination,
    ) -> Result<(Envelope, Route), Obstacle> {
        let mut headers = envelope.headers().clone();
        headers.destination = to.clone();
        let envelope = Envelope::decoded(headers, envelope.message().clone());
        let route = self.route_onward(subject, &envelope).ok_or(Obstacle::Selectors)?;
        Ok((envelope, route))
    }

    /// A topic's dead letter skips the other subscriptions, which have had it.
    fn way_back(
        &mut self,
        subject: Subject,
        dead_letter: &Envelope,
        sent: Envelope,
    ) -> Result<(Envelope, Route), Obstacle> {
        if sent.headers().destination.is_queue() {
            return self.readdress(subject, &sent, &sent.headers().destination);
        }
        let Some((name, client_id)) = DeadLetter::subscription_of(dead_letter) else {
            return Ok((sent, Route::default()));
        };
        let targets = self.route(subject, &sent, |engine, queue| {
            let subscriber =
                engine.queues.get(&queue).and_then(|queue| queue.subscriber.as_deref());
            subscriber
                .is_none_or(|one| one.kind.name() != Some(&name) || one.client_id != client_id)
        });
        // A durable subscription and a non-durable one can have the same name.
        let lasting = |queue| self.queues.get(&queue).is_some_and(|queue| queue.is_lasting());
        let targets = targets.ok_or(Obstacle::Selectors)?.into_iter();
        Ok((sent, Targets::from_iter(targets.max_by_key(|target| lasting(target.queue))).into()))
    }

    /// A move never makes room by dropping messages or subscribers.
    fn check_room_for_move(
        &mut self,
        source: QueueId,
        envelope: &Envelope,
        route: &Route,
    ) -> Result<(), Obstacle> {
        if route.is_retained {
            self.obstacle_to_retaining(&envelope.headers().destination).map_or(Ok(()), Err)?;
        }
        let targets = &route.targets;
        for target in targets {
            if self.is_one_queue_too_many(target.queue) {
                return Err(Obstacle::Queues);
            }
            if let Some(queue) = self.queues.get(&target.queue)
                && let Some(name) = queue.reached_bound(target.stored)
            {
                return Err(Obstacle::Bound { of: Some(queue.destination.clone()), name });
            }
        }
        // One copy takes the room that the original frees, if both are on disk or both in memory.
        let is_stored = self.target_in(source, envelope).stored;
        let heir = targets.iter().position(|target| target.stored == is_stored);
        let mut others = targets.iter().enumerate().filter(|(at, _)| Some(*at) != heir);
        if let Some(obstacle) = others.find_map(|(_, one)| self.obstacle_to(*one, &[])) {
            return Err(obstacle);
        }
        let bytes = if self.log.is_enabled() { route.journal_bytes(envelope) } else { 0 };
        self.log.find_room(bytes, self.now.steady).then_some(()).ok_or(Obstacle::Journal)
    }

    fn wait_out(&mut self, id: QueueId, place: Place, halt: Halt) -> Result<Answer> {
        match halt {
            Halt::NotLoaded => {
                if let Some(queue) = self.queues.get(&id) {
                    self.store
                        .read_ahead(queue.backlog.visible(place, true).map(|(entry, _)| entry));
                }
            }
            Halt::Blocked(Obstacle::Selectors) => return Ok(Answer::Now(Ok(Reply::AskAgain))),
            Halt::Blocked(Obstacle::Journal) if !self.log.was_just_full(self.now.steady) => {}
            Halt::Blocked(obstacle) => return Err(obstacle.into_error()),
        }
        Ok(ask_again_later(&mut self.askers))
    }
}
