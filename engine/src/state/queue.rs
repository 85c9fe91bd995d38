//! A backlog with its bounds and its consumers. Each subscription has a queue of its own, and a *named*
//! one is what an application sends to. A topic has a named one too while it holds messages back.

use std::collections::{BTreeSet, VecDeque};

use jms_core::backend::{Credit, Responder};
use jms_core::{Destination, DestinationPolicy, Overflow, Policies, Selector, Subscription};
use serde::{Deserialize, Serialize};

use super::backlog::Backlog;
use super::groups::Groups;
use super::ids::{ConnectionId, ConsumerRef, QueueId, QueueKey};
use super::pace::{Pace, Turns};
use crate::format::{HostedRecord, QueueRole, Record, SubscriptionRecord};

pub(crate) struct Queue {
    /// Its name, or the topic or pattern that is subscribed to.
    pub(crate) destination: Destination,
    pub(crate) subscriber: Option<Box<Subscriber>>,
    pub(crate) policy: DestinationPolicy,
    pub(crate) takes_dead_letters: bool,
    /// A copy of what the subscriber says, which saves each send a cache miss.
    pub(crate) is_no_local: bool,
    /// Its messages are passed on to another engine, and it has no consumers.
    pub(crate) is_forwarding: bool,
    /// The host has been told that this forwarding queue has messages, and has not yet found it empty.
    pub(crate) is_stirred: bool,
    /// An operator holds its delivery.
    pub(crate) is_paused: bool,
    /// It is fed its topic's retained messages, and so none is routed to it.
    pub(crate) is_replaying: bool,
    /// The batch after which all that it has been fed is published.
    pub(crate) fed_in: u64,
    /// For a topic's own queue: its ready messages will be seen to.
    pub(crate) is_fanning_out: bool,
    /// Present while its policy limits its deliveries.
    pub(crate) pace: Option<Box<Pace>>,
    pub(crate) backlog: Backlog,
    /// How many of its messages consumers hold.
    pub(crate) held: usize,
    /// The consumer that may hold prefetched messages, and their rank. No other gets any until its
    /// lease has ended.
    pub(crate) prefetcher: Option<(ConsumerRef, usize)>,
    /// No entry has had a higher sequence number.
    pub(crate) newest_seq: u64,
    /// Includes consumers that have closed but still hold messages.
    pub(crate) consumers: BTreeSet<ConsumerRef>,
    pub(crate) open_consumers: usize,
    pub(crate) waiting: VecDeque<ConsumerRef>,
    /// A consumer that has been woken, can take any message without a group, and has yet to fetch.
    pub(crate) woken: Option<ConsumerRef>,
    pub(crate) recheck_is_due: bool,
    pub(crate) groups: Groups,
    /// The segment of the record that says what this queue is, and of its oldest live mark.
    pub(crate) defined_in: Option<u32>,
    /// It is deleted, and stays only until its consumers have settled what they hold.
    pub(crate) ended: bool,
    /// Another subscription has taken its name, and it stays until it has dead-lettered its backlog.
    pub(crate) replacement: Option<Replacement>,
}

#[derive(Default)]
pub(crate) struct Replacement {
    /// Of the command that replaced the subscription. It is answered once the backlog has moved.
    pub(crate) replacer: Option<Responder>,
}

/// What makes a queue a subscription.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Subscriber {
    pub(crate) kind: Subscription,
    pub(crate) client_id: Option<String>,
    pub(crate) selector: Option<Selector>,
    /// For a plain subscription, its connection.
    pub(crate) connection: Option<ConnectionId>,
    #[serde(skip)]
    pub(crate) hosted: Option<(QueueKey, QueueRole)>,
}

/// Durable and non-durable subscriptions have separate names.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct SubscriptionName {
    pub(crate) client_id: Option<String>,
    pub(crate) name: String,
    pub(crate) durable: bool,
}

impl Subscriber {
    pub(crate) fn name(&self) -> Option<SubscriptionName> {
        let (client_id, durable) = (self.client_id.clone(), self.kind.is_durable());
        let name = self.kind.name().filter(|_| self.hosted.is_none());
        name.map(|name| SubscriptionName { client_id, name: name.to_owned(), durable })
    }
}

impl Queue {
    pub(crate) fn new(
        destination: Destination,
        subscriber: Option<Subscriber>,
        policies: &Policies,
    ) -> Self {
        let mut queue = Self {
            policy: DestinationPolicy::new(),
            takes_dead_letters: false,
            is_no_local: subscriber.as_ref().is_some_and(|one| one.kind.is_no_local()),
            is_forwarding: (subscriber.as_ref().and_then(|one| one.hosted))
                .is_some_and(|(_, role)| role != QueueRole::Local),
            is_stirred: false,
            is_paused: false,
            is_replaying: false,
            fed_in: 0,
            is_fanning_out: false,
            pace: None,
            held: 0,
            destination,
            subscriber: subscriber.map(Box::new),
            backlog: Backlog::default(),
            prefetcher: None,
            newest_seq: 0,
            consumers: BTreeSet::new(),
            open_consumers: 0,
            waiting: VecDeque::new(),
            woken: None,
            recheck_is_due: false,
            groups: Groups::default(),
            defined_in: None,
            ended: false,
            replacement: None,
        };
        queue.follow(policies);
        queue
    }

    pub(crate) fn follow(&mut self, policies: &Policies) {
        self.takes_dead_letters = policies.is_dead_letter_queue(&self.destination);
        self.policy = match self.hosted() {
            // It holds the messages of every destination, and most may not be dropped.
            Some((_, QueueRole::Uplink)) => policies.fallback().clone().overflow(Overflow::Block),
            _ => policies.for_destination(&self.destination).clone(),
        };
        if self.is_topics_own() {
            self.policy.overflow = Overflow::Block;
        }
        let is_paced = self.policy.is_paced() && !self.destination.is_temporary();
        self.pace = is_paced.then(|| self.pace.take().unwrap_or_default());
    }

    /// Whether it holds a topic's messages until they are due, for whichever subscriptions there are
    /// by then.
    #[inline]
    pub(crate) fn is_topics_own(&self) -> bool {
        self.subscriber.is_none() && self.destination.is_topic()
    }

    #[inline]
    pub(crate) fn turns(&mut self) -> Option<&mut Turns> {
        self.pace.as_mut()?.turns.as_mut()
    }

    pub(crate) fn hosted(&self) -> Option<(QueueKey, QueueRole)> {
        self.subscriber.as_ref()?.hosted
    }

    /// Whether [`Overflow::Disconnect`] can end it.
    pub(crate) fn can_be_disconnected(&self) -> bool {
        self.destination.is_topic() && self.subscriber.is_some() && !self.is_lasting()
    }

    /// Whether it keeps messages while it has no consumer and no connection.
    pub(crate) fn is_lasting(&self) -> bool {
        match &self.subscriber {
            Some(subscriber) => subscriber.kind.is_durable(),
            None => !self.destination.is_temporary(),
        }
    }

    /// The bound that a new message would find reached, if any.
    pub(crate) fn reached_bound(&self, stored: bool) -> Option<&'static str> {
        self.bound_where(stored, |used, bound| used >= bound)
    }

    /// What it has room for beside its messages in memory.
    pub(crate) fn room(&self) -> Credit {
        let (usage, policy) = (&self.backlog.usage, &self.policy);
        let left = |bound: u64, used| u32::try_from(bound.saturating_sub(used)).unwrap_or(u32::MAX);
        match policy.overflow {
            Overflow::DropOldest => Credit { messages: u32::MAX, bytes: u32::MAX },
            _ => Credit {
                messages: left(policy.max_messages.unwrap_or(u64::MAX), usage.messages),
                bytes: left(policy.max_memory_bytes, usage.memory_bytes),
            },
        }
    }

    pub(crate) fn measure(&self) -> jms_core::Backlog {
        let (usage, mut backlog) = (&self.backlog.usage, jms_core::Backlog::default());
        (backlog.messages, backlog.bytes) =
            (usage.messages, usage.memory_bytes + usage.stored_bytes);
        backlog.is_full = self.policy.overflow != Overflow::DropOldest
            && self.reached_bound(true).or(self.reached_bound(false)).is_some();
        backlog
    }

    pub(crate) fn is_over_bound(&self, stored: bool) -> bool {
        self.bound_where(stored, |used, bound| used > bound).is_some()
    }

    fn bound_where(&self, stored: bool, test: impl Fn(u64, u64) -> bool) -> Option<&'static str> {
        let (usage, policy) = (&self.backlog.usage, &self.policy);
        if policy.max_messages.is_some_and(|bound| test(usage.messages, bound)) {
            Some("max-messages")
        } else if stored {
            let full = policy.max_stored_bytes.is_some_and(|bound| test(usage.stored_bytes, bound));
            full.then_some("max-stored-size")
        } else {
            test(usage.memory_bytes, policy.max_memory_bytes).then_some("max-memory-size")
        }
    }

    pub(crate) fn definition(&self, QueueId(queue): QueueId) -> Record<'_> {
        let Some(subscriber) = &self.subscriber else {
            let name = self.destination.name();
            return if self.is_topics_own() {
                Record::Topic { queue, name }
            } else {
                Record::Queue { queue, name }
            };
        };
        let subscription = SubscriptionRecord {
            queue,
            topic: self.destination.name(),
            client_id: subscriber.client_id.as_deref(),
            name: subscriber.kind.name().unwrap_or_default(),
            shared: subscriber.kind.is_shared(),
            no_local: subscriber.kind.is_no_local(),
            selector: subscriber.selector.as_ref().map(Selector::as_str),
        };
        match subscriber.hosted {
            Some((key, role)) => Record::Hosted(HostedRecord { subscription, key, role }),
            None if self.replacement.is_some() => Record::Replaced(subscription),
            None => Record::Subscription(subscription),
        }
    }

    /// At least the bytes of the definition and the marks in the journal.
    pub(crate) fn definition_bytes(&self) -> u64 {
        const FIXED_BYTES: usize = 400;
        let texts = self.subscriber.iter().flat_map(|subscriber| {
            let selector = subscriber.selector.as_ref().map(Selector::as_str);
            [subscriber.client_id.as_deref(), subscriber.kind.name(), selector]
        });
        (FIXED_BYTES + self.destination.name().len() + texts.flatten().map(str::len).sum::<usize>())
            as u64
    }
}
