//! Queues that the host names and ends.

use jms_core::backend::Attach;
use jms_core::backend::refusals::{in_use, too_slow, unsubscribed};
use jms_core::{Destination, Result, Selector, Subscription};

use crate::broker::Engine;
use crate::format::QueueRole;
use crate::state::ids::{ConnectionId, QueueId, QueueKey};
use crate::state::queue::{Queue, Subscriber};

/// A subscription, or a temporary queue, that lasts until the host closes it.
#[derive(Clone, Debug)]
pub struct HostedQueue {
    /// Its name.
    pub key: QueueKey,
    /// What becomes of its messages.
    pub role: QueueRole,
    /// A topic, a pattern or a temporary queue.
    pub destination: Destination,
    /// A durable kind is journalled. A temporary queue is plain.
    pub kind: Subscription,
    /// The client whose sends a durable no-local subscription leaves out.
    pub client_id: Option<String>,
    /// The connection whose sends a plain no-local subscription leaves out.
    pub connection: Option<ConnectionId>,
    /// Which messages it takes.
    pub selector: Option<Selector>,
}

/// What a queue holds.
#[derive(Clone, Debug)]
pub struct QueueSummary {
    /// The queue, topic or pattern.
    pub destination: Destination,
    /// A subscription's name.
    pub name: Option<String>,
    /// Present for a hosted queue.
    pub hosted: Option<(QueueKey, QueueRole)>,
    /// Its messages, in any state.
    pub messages: u64,
    /// Whether some are only in memory.
    pub has_unstored: bool,
}

impl Engine {
    /// Makes a queue, unless one has its key.
    pub fn open_queue(&mut self, queue: HostedQueue) {
        let HostedQueue { key, role, destination, kind, client_id, connection, selector } = queue;
        if self.has_queue(key) || self.queues.named(&destination).is_some() {
            return;
        }
        let (id, is_durable) = (QueueId(self.next_number()), kind.is_durable());
        let subscriber =
            Subscriber { kind, client_id, selector, connection, hosted: Some((key, role)) };
        self.add_queue(id, Queue::new(destination, Some(subscriber), &self.settings.policies));
        if is_durable && self.log.is_enabled() {
            self.define_queue(id);
        }
    }

    /// Deletes a queue and its backlog. Consumers that it still has get an error.
    pub fn close_queue(&mut self, key: QueueKey) {
        if let Some(id) = self.queues.hosted(key) {
            self.end_queue(id);
        }
    }

    /// Ends a non-durable queue that has missed messages, as its own overflow would.
    pub fn evict_queue(&mut self, key: QueueKey) {
        if self.hosted_queue(key).is_some_and(Queue::can_be_disconnected) {
            self.close_queue(key);
        }
    }

    /// Whether a queue has this key.
    pub fn has_queue(&self, key: QueueKey) -> bool {
        self.queues.hosted(key).is_some()
    }

    /// Whether the queue has a consumer that is open, or that still holds a message.
    pub fn is_queue_in_use(&self, key: QueueKey) -> bool {
        self.hosted_queue(key).is_some_and(|queue| !queue.consumers.is_empty())
    }

    /// Routes every later send to this queue alone, unless its destination is temporary.
    pub fn send_all_to(&mut self, key: QueueKey) {
        self.hosting.uplink = self.queues.hosted(key);
    }

    /// Starts a consumer of a hosted queue. The queue has selected its messages already.
    pub fn attach_to(
        &mut self,
        connection: ConnectionId,
        mut attach: Attach,
        key: QueueKey,
    ) -> Result<()> {
        self.check_healthy()?;
        self.check_new_consumer(connection, &attach)?;
        let is_durable = attach.subscription.as_ref().is_some_and(Subscription::is_durable);
        let missing = if is_durable { unsubscribed } else { too_slow };
        let id = self.queues.hosted(key).ok_or_else(missing)?;
        let queue =
            self.queues.get(&id).filter(|queue| !queue.is_forwarding).ok_or_else(missing)?;
        if queue.open_consumers > 0 && queue.subscriber.iter().any(|one| !one.kind.is_shared()) {
            let description = "the subscription has a consumer already; close it, or share it";
            return Err(in_use(description.into()));
        }
        attach.selector = None;
        self.add_consumer(connection, attach, id)
    }

    /// Every queue that has messages or is hosted, oldest first.
    pub fn queue_summaries(&self) -> Vec<QueueSummary> {
        let queues = self.queues.iter_from(QueueId(0)).map(|(_, queue)| queue);
        let summary = |queue: &Queue| QueueSummary {
            destination: queue.destination.clone(),
            name: queue.subscriber.as_ref().and_then(|one| one.kind.name()).map(str::to_owned),
            hosted: queue.hosted(),
            messages: queue.backlog.usage.messages,
            has_unstored: queue.backlog.usage.memory_bytes > 0,
        };
        let all = queues.filter(|queue| !queue.ended).map(summary);
        all.filter(|one| one.messages > 0 || one.hosted.is_some()).collect()
    }

    pub(super) fn hosted_queue(&self, key: QueueKey) -> Option<&Queue> {
        self.queues.get(&self.queues.hosted(key)?)
    }
}
