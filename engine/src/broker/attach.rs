//! How queues come and go: attaching consumers, subscriptions and temporary destinations.

use jms_core::backend::refusals::{self, gone, in_use};
use jms_core::backend::{Answer, Attach, Reply};
use jms_core::{Destination, Result, Subscription};

use super::Engine;
use crate::format::{Position, Record};
use crate::state::clients::Consumer;
use crate::state::cursor::Cursor;
use crate::state::ids::{ConnectionId, ConsumerRef, QueueId, SessionRef};
use crate::state::lease::Window;
use crate::state::operation::Obstacle;
use crate::state::queue::{Queue, Subscriber, SubscriptionName};
use crate::state::timers::Timer;

/// About a millisecond of work.
const FREED_PER_STEP: usize = 8192;

/// The subscription that has the name which a consumer asks for.
enum Existing {
    None,
    Same(QueueId),
    OnOtherTerms(QueueId),
}

impl Engine {
    /// `found` is where a new subscription begins, once a seek has found that.
    pub(super) fn attach_at(
        &mut self,
        connection: ConnectionId,
        mut attach: Attach,
        found: Option<Position>,
    ) -> Result<Answer> {
        self.check_new_consumer(connection, &attach)?;
        let destination = attach.destination.clone();
        if destination.is_temporary() {
            self.connections.check_owns(connection, &destination)?;
        }

        let is_durable = attach.subscription.as_ref().is_some_and(Subscription::is_durable);
        let (queue, replacement) = if destination.is_queue() {
            (self.named_queue(&destination), None)
        } else {
            let kind =
                attach.subscription.clone().unwrap_or(Subscription::Plain { no_local: false });
            let client_id =
                self.connections.get(&connection).and_then(|client| client.client_id.clone());
            let (own, selector) =
                (kind.name().is_none().then_some(connection), attach.selector.clone());
            let mut wanted =
                Subscriber { kind, client_id, selector, connection: own, hosted: None };
            let opened = match self.existing_subscription(&mut wanted, &attach)? {
                Existing::Same(id) => (id, None),
                existing => {
                    let start = attach.start.as_ref().filter(|_| found.is_none());
                    let position = match start
                        .map(|start| self.position_of(&destination, start))
                        .transpose()?
                    {
                        Some(Err(id)) => {
                            return Ok(self.seek(connection, attach.clone(), id.clone()));
                        }
                        Some(Ok(position)) => Some(position),
                        None => found,
                    };
                    let position = position.map(|one| self.fix_horizon(&destination, one));
                    self.subscribe(wanted, &attach, existing, position)
                }
            };
            attach.selector = None;
            opened
        };
        self.add_consumer(connection, attach, queue)?;
        Ok(match replacement {
            Some(replacement) => replacement,
            None if is_durable => self.log.answer_when_safe(Ok(Reply::Done)),
            None => Answer::Now(Ok(Reply::Done)),
        })
    }

    pub(super) fn check_new_consumer(
        &self,
        connection: ConnectionId,
        attach: &Attach,
    ) -> Result<()> {
        if !self.sessions.contains_key(&SessionRef(connection, attach.session)) {
            return Err(gone("session"));
        }
        if self.consumers.contains_key(&ConsumerRef(connection, attach.consumer)) {
            return Err(in_use("the consumer's id is in use; give each consumer its own".into()));
        }
        Ok(())
    }

    pub(super) fn add_consumer(
        &mut self,
        connection: ConnectionId,
        attach: Attach,
        to: QueueId,
    ) -> Result<()> {
        let (session, id) =
            (SessionRef(connection, attach.session), ConsumerRef(connection, attach.consumer));
        let queue = self.queues.get_mut(&to).ok_or_else(|| gone("destination"))?;
        queue.consumers.insert(id);
        queue.open_consumers += 1;
        let (has_failures, prefetcher) = (!queue.backlog.failures.is_empty(), queue.prefetcher);
        let consumer = Consumer {
            session,
            queue: to,
            selector: attach.selector,
            redelivery: attach.redelivery.unwrap_or(queue.policy.redelivery),
            has_own_redelivery: attach.redelivery.is_some(),
            discards_dead_letters: attach.discard_dead_letters,
            deadline: attach.deadline,
            cursor: Cursor::default(),
            waiter: None,
            window: Window::default(),
            last_group: 0,
            last_served: self.next_number(),
            held: 0,
            owns_groups: false,
            closed: false,
        };
        self.consumers.insert(id, consumer);
        self.sessions.entry(session).or_default().consumers.insert(id.1);
        prefetcher.map(|(id, _)| id).into_iter().for_each(|other| self.recall(other));
        if has_failures {
            self.reconsider_backoffs(to);
        }
        Ok(())
    }

    pub(super) fn named_queue(&mut self, queue: &Destination) -> QueueId {
        if let Some(id) = self.queues.named(queue) {
            return id;
        }
        let id = QueueId(self.next_number());
        self.add_queue(id, Queue::new(queue.clone(), None, &self.settings.policies));
        id
    }

    fn existing_subscription(&self, wanted: &mut Subscriber, attach: &Attach) -> Result<Existing> {
        let (topic, keep_existing) = (&attach.destination, attach.keep_existing);
        let existing = wanted.name().and_then(|name| self.queues.subscription(&name));
        // Any other kind ends with its consumers.
        if existing.is_none()
            && wanted.kind.is_durable()
            && self.queues.is_over(self.settings.max_memory_bytes)
        {
            return Err(Obstacle::Queues.into_error());
        }
        if let Some(id) = existing
            && let Some(queue) = self.queues.get(&id)
            && let Some(current) = queue.subscriber.as_deref()
        {
            if keep_existing && wanted.selector.is_none() {
                wanted.selector.clone_from(&current.selector);
            }
            let unchanged = current == wanted && queue.destination == *topic;
            let found = refusals::Existing {
                topic: &queue.destination,
                is_shared: current.kind.is_shared(),
                selector: current.selector.as_ref(),
                has_consumers: queue.open_consumers > 0,
                is_unchanged: unchanged,
            };
            found.check(&wanted.kind, keep_existing)?;
            return Ok(if unchanged { Existing::Same(id) } else { Existing::OnOtherTerms(id) });
        }
        Ok(Existing::None)
    }

    /// Also gives the answer to wait for, if the backlog of another has to be moved.
    fn subscribe(
        &mut self,
        wanted: Subscriber,
        attach: &Attach,
        existing: Existing,
        position: Option<Position>,
    ) -> (QueueId, Option<Answer>) {
        let mut replacement = None;
        if let Existing::OnOtherTerms(id) = existing {
            let messages = self.queues.get(&id).map_or(0, |queue| queue.backlog.usage.messages);
            if messages == 0 || attach.discard_backlog {
                self.end_queue(id);
            } else {
                let name = wanted.kind.name();
                tracing::warn!(
                    name,
                    messages,
                    "a durable subscription is replaced, and its backlog dead-lettered"
                );
                replacement = Some(self.replace(id));
            }
        }
        let (id, is_durable) = (QueueId(self.next_number()), wanted.kind.is_durable());
        self.add_queue(
            id,
            Queue::new(attach.destination.clone(), Some(wanted), &self.settings.policies),
        );
        if is_durable && self.log.is_enabled() {
            self.define_queue(id);
        }
        if let Some(position) = position {
            self.begin_replay(id, position);
            self.write_position(id);
        }
        (id, replacement)
    }

    pub(super) fn add_queue(&mut self, id: QueueId, mut queue: Queue) {
        queue.is_paused = !queue.is_forwarding && self.is_paused(&queue.destination);
        if queue.replacement.is_some() {
            self.timers.steady.add(self.now.steady, Timer::Replaced(id));
        }
        let has_due = queue.is_topics_own() && queue.backlog.ready.first().is_some();
        self.queues.insert(id, queue);
        if has_due {
            self.fan_out_soon(id);
        }
    }

    /// Tells the journal what a queue is, if it has not been told.
    pub(super) fn define_queue(&mut self, id: QueueId) {
        if let Some(queue) = self.queues.get_mut(&id).filter(|queue| queue.defined_in.is_none()) {
            self.log.write(&queue.definition(id));
            queue.defined_in = Some(self.log.segment);
            self.store.definition_bytes += queue.definition_bytes();
        }
    }

    /// Deletes a queue and its backlog.
    pub(super) fn end_queue(&mut self, id: QueueId) {
        self.confirm_replacement(id);
        self.end_replay(id);
        let Some(queue) = self.queues.unlist(id) else { return };
        queue.ended = true;
        let prefetcher = queue.prefetcher;
        // Not for a named one: a send that has to wait makes and ends an empty one at every try.
        self.parked.are_all_due |= queue.subscriber.is_some();
        self.hosting.uplink.take_if(|uplink| *uplink == id);
        if queue.defined_in.take().is_some() {
            self.store.definition_bytes -= queue.definition_bytes();
            // Recovery forgets an empty named queue by itself.
            if queue.subscriber.is_some() || queue.backlog.usage.messages > 0 {
                self.log.write(&Record::Unsubscribed { queue: id.0 });
                self.log.rerouted_in = self.log.open_batch();
            }
        }
        let (held, delayed): (Vec<_>, Vec<_>) = std::mem::take(&mut queue.backlog.aside)
            .into_items()
            .partition(|aside| aside.held && !queue.is_forwarding);
        held.into_iter().for_each(|aside| queue.backlog.aside.insert(aside));
        delayed.into_iter().for_each(|aside| self.consume(id, &aside.entry));
        prefetcher.map(|(id, _)| id).into_iter().for_each(|consumer| self.recall(consumer));
        self.wake_all(id);
        self.free_backlog(id);
    }

    /// Frees some of an ended queue's messages, and sets a timer if more are left.
    pub(super) fn free_backlog(&mut self, id: QueueId) {
        for _ in 0..FREED_PER_STEP {
            match self.queues.get_mut(&id).and_then(|queue| queue.backlog.ready.pop_first()) {
                Some(entry) => self.consume(id, &entry),
                None => return self.forget_queue_if_unused(id),
            }
        }
        self.timers.steady.add(self.now.steady + 1, Timer::Ended(id));
    }

    /// Names come from callers, so a queue with nothing in it must not stay.
    pub(super) fn forget_queue_if_unused(&mut self, id: QueueId) {
        let Some(queue) = self.queues.get(&id) else { return };
        if !queue.consumers.is_empty() || queue.backlog.usage.messages > 0 {
            return;
        }
        if queue.ended {
            self.queues.remove(id);
        } else if queue.subscriber.is_none() || queue.replacement.is_some() {
            self.end_queue(id);
        }
    }

    pub(super) fn unsubscribe(&mut self, connection: ConnectionId, name: String) -> Result<Answer> {
        let client_id =
            self.connections.get(&connection).ok_or_else(|| gone("connection"))?.client_id.clone();
        let full_name = SubscriptionName { client_id, name, durable: true };
        let SubscriptionName { client_id, name, .. } = &full_name;
        let Some(id) = self.queues.subscription(&full_name) else {
            return Err(refusals::no_such_subscription(name, client_id.as_deref()));
        };
        if self.queues.get(&id).is_some_and(|queue| !queue.consumers.is_empty()) {
            return Err(refusals::subscription_in_use(name));
        }
        self.end_queue(id);
        Ok(self.log.answer_when_safe(Ok(Reply::Done)))
    }

    pub(super) fn delete_temporary(
        &mut self,
        connection: ConnectionId,
        destination: &Destination,
    ) -> Result<()> {
        self.connections.check_owns(connection, destination)?;
        let named = self.queues.named(destination).and_then(|id| self.queues.get(&id));
        if named.is_some_and(|queue| queue.open_consumers > 0)
            || self.queues.topics().is_subscribed_to(destination)
        {
            return Err(refusals::has_consumers(destination));
        }
        self.connections.delete_temporary(destination);
        self.end_temporary(destination);
        Ok(())
    }

    pub(super) fn end_temporary(&mut self, destination: &Destination) {
        // Sends that wait on it must now fail.
        self.parked.are_all_due = true;
        self.queues.named(destination).into_iter().for_each(|id| self.end_queue(id));
    }
}
