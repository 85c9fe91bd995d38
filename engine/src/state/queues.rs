//! All the queues, and each way to find one: by number, name, subscription, host's key or topic.

use std::collections::BTreeSet;

use jms_core::backend::refusals::no_such_subscription_id;
use jms_core::{Destination, Result};
use rustc_hash::FxHashMap;

use super::ids::{QueueId, QueueKey};
use super::invariant::Invariant;
use super::queue::{Queue, SubscriptionName};
use super::topics::Topics;
use crate::format::QueueRole;

/// A queue with one message, its marks, and its places in these tables.
const QUEUE_BYTES: usize = 1536;
/// A selector's tree and its keys in a topic's index, for each byte of its text.
const SELECTOR_BYTES: usize = 24;
/// However small the bound on memory is, there is room for a few thousand queues.
const LEAST_BOUND: u64 = 8 << 20;

#[derive(Default)]
pub(crate) struct Queues {
    by_id: FxHashMap<QueueId, Queue>,
    in_order: BTreeSet<QueueId>,
    by_topic: BTreeSet<(Destination, QueueId)>,
    by_name: FxHashMap<Destination, QueueId>,
    by_subscription: FxHashMap<SubscriptionName, QueueId>,
    by_key: FxHashMap<QueueKey, QueueId>,
    topics: Topics,
    /// The memory that they take beside their messages.
    bytes: u64,
}

fn footprint(queue: &Queue) -> u64 {
    let subscriber = queue.subscriber.as_deref().map_or(0, |one| {
        let names = [one.client_id.as_deref(), one.kind.name()];
        let selector = one.selector.as_ref().map_or(0, |selector| selector.as_str().len());
        2 * names.into_iter().flatten().map(str::len).sum::<usize>() + SELECTOR_BYTES * selector
    });
    (QUEUE_BYTES + queue.destination.name().len() + subscriber) as u64
}

impl Queues {
    pub(crate) fn len(&self) -> usize {
        self.by_id.len()
    }

    #[inline]
    pub(crate) fn get(&self, id: &QueueId) -> Option<&Queue> {
        self.by_id.get(id)
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, id: &QueueId) -> Option<&mut Queue> {
        self.by_id.get_mut(id)
    }

    pub(crate) fn values_mut(&mut self) -> impl Iterator<Item = &mut Queue> {
        self.by_id.values_mut()
    }

    /// The queues from this one on, oldest first.
    pub(crate) fn iter_from(
        &self,
        first: QueueId,
    ) -> impl Iterator<Item = (QueueId, &Queue)> + Clone {
        self.in_order.range(first..).filter_map(|id| Some((*id, self.get(id).asserted()?)))
    }

    pub(crate) fn ids(&self) -> Vec<QueueId> {
        self.in_order.iter().copied().collect()
    }

    pub(crate) fn named(&self, name: &Destination) -> Option<QueueId> {
        self.by_name.get(name).copied()
    }

    /// The one of this name, or that of the topic's subscription with this id.
    pub(crate) fn addressed(
        &self,
        destination: &Destination,
        subscription: Option<u64>,
    ) -> Result<Option<QueueId>> {
        let Some(id) = subscription else { return Ok(self.named(destination)) };
        let is_it = |queue: &Queue| {
            queue.destination == *destination && queue.subscriber.is_some() && !queue.ended
        };
        let found = self.get(&QueueId(id)).is_some_and(is_it);
        found.then_some(Some(QueueId(id))).ok_or_else(|| no_such_subscription_id(destination, id))
    }

    pub(crate) fn subscription(&self, name: &SubscriptionName) -> Option<QueueId> {
        self.by_subscription.get(name).copied()
    }

    pub(crate) fn hosted(&self, key: QueueKey) -> Option<QueueId> {
        self.by_key.get(&key).copied()
    }

    pub(crate) fn topics(&self) -> &Topics {
        &self.topics
    }

    /// The one of this name, and those of the subscriptions to exactly this topic or pattern.
    pub(crate) fn of(&self, destination: &Destination) -> Vec<QueueId> {
        let range = (destination.clone(), QueueId(0))..=(destination.clone(), QueueId(u64::MAX));
        let subscriptions = self.by_topic.range(range).map(|(_, id)| *id);
        let all = self.named(destination).into_iter().chain(subscriptions);
        all.filter(|id| self.get(id).is_some_and(|queue| !queue.ended)).collect()
    }

    /// The queues have the bound on memory to themselves. If they shared it with the messages, they
    /// could leave no room for any.
    pub(crate) fn is_over(&self, bound: u64) -> bool {
        self.bytes > bound.max(LEAST_BOUND)
    }

    /// Nothing is routed to one that has ended or been replaced.
    pub(crate) fn insert(&mut self, id: QueueId, queue: Queue) {
        self.by_key.extend(queue.hosted().map(|(key, _)| (key, id)));
        match queue.subscriber.as_ref().filter(|_| queue.destination.is_topic()) {
            _ if queue.ended || queue.replacement.is_some() => {}
            None => drop(self.by_name.insert(queue.destination.clone(), id)),
            Some(one) if matches!(one.hosted, Some((_, QueueRole::Uplink))) => {}
            Some(subscriber) => {
                self.topics.add(&queue.destination, id, subscriber.selector.as_ref());
                self.by_subscription.extend(subscriber.name().map(|name| (name, id)));
            }
        }
        let is_subscription = queue.destination.is_topic() && !queue.is_topics_own();
        self.by_topic.extend(is_subscription.then(|| (queue.destination.clone(), id)));
        self.in_order.insert(id);
        self.bytes += footprint(&queue);
        self.by_id.insert(id, queue);
    }

    /// Frees the queue's names, and routes nothing more to it. Gives it unless it has ended.
    pub(crate) fn unlist(&mut self, id: QueueId) -> Option<&mut Queue> {
        let queue = self.by_id.get_mut(&id).filter(|queue| !queue.ended)?;
        queue.hosted().and_then(|(key, _)| self.by_key.remove(&key));
        match queue.subscriber.as_ref().filter(|_| queue.destination.is_topic()) {
            None => drop(self.by_name.remove(&queue.destination)),
            Some(_) if queue.replacement.is_some() => {}
            Some(subscriber) => {
                self.topics.remove(&queue.destination, id);
                subscriber.name().and_then(|name| self.by_subscription.remove(&name));
            }
        }
        Some(queue)
    }

    /// For a queue that has ended.
    pub(crate) fn remove(&mut self, id: QueueId) {
        let Some(queue) = self.by_id.remove(&id).filter(|queue| queue.ended).asserted() else {
            return;
        };
        self.in_order.remove(&id);
        self.bytes -= footprint(&queue);
        self.by_topic.remove(&(queue.destination, id));
    }
}
