//! Which queues a store has, and which of them takes the messages of each queue in the log.

use std::collections::{BTreeMap, BTreeSet};

use jms_core::DestinationKind;

use super::inventory::{Holder, Inventory, Message};
use super::{Change, Holdings, QueueName};
use crate::journal::Location;

#[derive(Default)]
pub(super) struct Plan {
    pub(super) queues: BTreeMap<String, u64>,
    /// The queue and the definition of each subscription, by client id and name. A topic's own queue
    /// counts as one, under a name that no subscription can have.
    pub(super) subscriptions: BTreeMap<(Option<String>, String), (u64, Location)>,
    pub(super) heir_of: BTreeMap<u64, u64>,
    /// Definitions whose name a later one has taken.
    pub(super) superseded: Vec<Location>,
    pub(super) changes: Vec<Change>,
    /// Queues with messages and no definition of their own, each with the name that it lost.
    homeless: Vec<(u64, Option<QueueName>)>,
    depths: BTreeMap<u64, u64>,
}

impl Plan {
    /// Leaves out the messages of queues that have no definition.
    pub(super) fn as_recovery_would(inventory: &Inventory) -> Self {
        let mut plan = Self::default();
        for holder in inventory.messages.values().flat_map(|message| &message.holders) {
            *plan.depths.entry(holder.queue).or_default() += 1;
        }
        // A later queue has a higher number, so the newest definition of a name comes first.
        for (&number, queue) in
            inventory.queues.iter().rev().filter(|(_, queue)| !queue.unsubscribed)
        {
            let has_messages = plan.depths.contains_key(&number);
            match &queue.definition {
                Some((QueueName::Queue(name), location)) if has_messages => {
                    let heir = plan.join_queue(number, name);
                    if heir != number {
                        plan.superseded.push(*location);
                        let (queue, messages) = (name.clone(), plan.depth(number));
                        plan.changes.push(Change::QueueMerged { queue, messages });
                    }
                }
                Some((whole, location)) => {
                    let key = match whole {
                        QueueName::Subscription { name, client_id, .. } => {
                            (client_id.clone(), name.clone())
                        }
                        QueueName::Topic(name) if has_messages => (None, format!("\n{name}")),
                        _ => continue,
                    };
                    if plan.subscriptions.entry(key).or_insert((number, *location)).0 == number {
                        plan.heir_of.insert(number, number);
                    } else {
                        plan.superseded.push(*location);
                        plan.homeless.extend(has_messages.then(|| (number, Some(whole.clone()))));
                    }
                }
                None if has_messages => plan.homeless.push((number, None)),
                _ => {}
            }
        }
        plan
    }

    /// Finds a queue for every message.
    pub(super) fn for_repair(inventory: &Inventory) -> Self {
        let mut plan = Self::as_recovery_would(inventory);
        let mut of_topics = Vec::new();
        for (number, subscription) in std::mem::take(&mut plan.homeless) {
            let Some(origin) =
                inventory.queues.get(&number).and_then(|queue| queue.origin.as_ref())
            else {
                continue;
            };
            if origin.kind() == DestinationKind::Queue {
                plan.join_queue(number, origin.name());
                let (queue, messages) = (origin.name().to_owned(), plan.depth(number));
                plan.changes.push(Change::QueueRestored { queue, messages });
            } else {
                of_topics.push((number, subscription, origin.name().to_owned()));
            }
        }
        for (number, subscription, topic) in of_topics {
            let mut queue = format!("recovered.{number}");
            while plan.queues.contains_key(&queue) {
                queue.push_str(".again");
            }
            plan.join_queue(number, &queue);
            let messages = plan.depth(number);
            plan.changes.push(Change::MovedToQueue { subscription, topic, queue, messages });
        }
        plan
    }

    fn join_queue(&mut self, queue: u64, name: &str) -> u64 {
        let heir = *self.queues.entry(name.to_owned()).or_insert(queue);
        self.heir_of.insert(queue, heir);
        heir
    }

    fn depth(&self, queue: u64) -> u64 {
        self.depths.get(&queue).copied().unwrap_or(0)
    }

    /// The queues that will hold the message, each once.
    pub(super) fn holders_of(&self, message: &Message) -> Vec<Holder> {
        let heir = |one: &Holder| Some(Holder { queue: *self.heir_of.get(&one.queue)?, ..*one });
        let mut seen = BTreeSet::new();
        message.holders.iter().filter_map(heir).filter(|one| seen.insert(one.queue)).collect()
    }

    pub(super) fn holdings(&self, inventory: &Inventory) -> Holdings {
        let mut depths = BTreeMap::<u64, u64>::new();
        for holder in inventory.messages.values().flat_map(|message| self.holders_of(message)) {
            *depths.entry(holder.queue).or_default() += 1;
        }
        let queues =
            self.queues.iter().map(|(name, queue)| (QueueName::Queue(name.clone()), *queue));
        let subscriptions = self.subscriptions.values().filter_map(|(queue, _)| {
            Some((inventory.queues.get(queue)?.definition.clone()?.0, *queue))
        });
        let with_depth = |(name, queue)| (name, depths.get(&queue).copied().unwrap_or(0));
        Holdings {
            queues: queues.chain(subscriptions).map(with_depth).collect(),
            retained: (inventory.pasts.0.iter())
                .map(|(topic, past)| (topic.clone(), past.messages()))
                .filter(|(_, messages)| *messages > 0)
                .collect(),
            schedules: inventory.schedules.len() as u64,
            keyed_records: inventory.keyed.len() as u64,
            dedup_keys: inventory.seen_keys.len() as u64,
            dedup_streams: inventory.streams.len() as u64,
        }
    }
}
