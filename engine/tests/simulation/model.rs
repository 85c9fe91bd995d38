//! What the clients have asked for and been told. It knows nothing of the engine's insides.

use std::collections::BTreeMap;

use jms_core::backend::{Outgoing, RecordChange};
use jms_core::{Bytes, DeliveryMode, Envelope};

use crate::plan::MAX_DELIVERIES;
use crate::queues::{Filter, Queue, Target};

/// Something that happens whole or not at all: a send, a commit, a settlement, a subscription.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Change(usize);

impl Change {
    /// For what needs no confirmation.
    pub(crate) const CERTAIN: Self = Self(0);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    Unknown,
    /// Messages from this number on were sent after the confirmation.
    Confirmed(usize),
    Refused,
}

/// A message, whose number is its place in [`Model::messages`].
pub(crate) struct Sent {
    pub(crate) envelope: Envelope,
    pub(crate) target: Target,
    pub(crate) red: bool,
    pub(crate) change: Change,
    pub(crate) in_transaction: bool,
}

impl Sent {
    pub(crate) fn is_persistent(&self) -> bool {
        self.envelope.headers().delivery_mode == DeliveryMode::Persistent
    }
}

/// The queue that a message was routed to, and its number. A dead letter keeps its key.
pub(crate) type CopyKey = (Queue, usize);

/// One queue's copy of a message.
#[derive(Clone, Debug, Default)]
pub(crate) struct QueueCopy {
    /// Its send raced with the subscription's creation, so it may not exist.
    pub(crate) optional: bool,
    pub(crate) held: bool,
    /// It has been seen in the dead-letter queue.
    pub(crate) dead: bool,
    /// It has failed, and may be backing off until this time.
    pub(crate) backs_off_until: u64,
    pub(crate) acknowledged_by: Option<Change>,
    pub(crate) dead_lettered_by: Option<Change>,
    pub(crate) unsubscribed_by: Option<Change>,
    /// The delivery count of its next hand-over, less one.
    pub(crate) handovers: u32,
    /// Once the change is confirmed, no crash may take the count below this.
    pub(crate) least_counts: Vec<(Change, u32)>,
}

impl QueueCopy {
    pub(crate) fn may_be_dead(&self) -> bool {
        self.dead || self.dead_lettered_by.is_some() || self.handovers >= MAX_DELIVERIES
    }

    /// A dead letter starts afresh.
    pub(crate) fn note_dead(&mut self) {
        if !self.dead {
            *self = Self { dead: true, ..Self::default() };
        }
    }
}

/// A dedup key, or a number in a stream.
pub(crate) struct Token {
    pub(crate) first_send: Outgoing,
    pub(crate) target: Target,
    pub(crate) remembered: bool,
    /// The sends that carry it and have no answer yet.
    pub(crate) unanswered: Vec<Change>,
    pub(crate) in_transaction: bool,
}

#[derive(Default)]
pub(crate) struct Model {
    /// Of every change but [`Change::CERTAIN`].
    fates: Vec<Fate>,
    pub(crate) messages: Vec<Sent>,
    pub(crate) copies: BTreeMap<CopyKey, QueueCopy>,
    pub(crate) subscriptions: BTreeMap<Queue, Filter>,
    /// Each durable subscription's latest change, and what it was before.
    pub(crate) subscription_changes: BTreeMap<Queue, (Change, Option<Filter>)>,
    pub(crate) records: BTreeMap<String, Bytes>,
    pub(crate) unanswered_records: Vec<(Change, RecordChange)>,
    pub(crate) tokens: Vec<Token>,
}

impl Model {
    pub(crate) fn begin(&mut self) -> Change {
        self.fates.push(Fate::Unknown);
        Change(self.fates.len())
    }

    pub(crate) fn fate(&self, change: Change) -> Fate {
        change.0.checked_sub(1).map_or(Fate::Confirmed(0), |index| self.fates[index])
    }

    pub(crate) fn is_confirmed(&self, change: Change) -> bool {
        matches!(self.fate(change), Fate::Confirmed(_))
    }

    pub(crate) fn confirm(&mut self, change: Change) {
        self.fates[change.0 - 1] = Fate::Confirmed(self.messages.len());
        self.copies.retain(|_, copy| copy.acknowledged_by != Some(change));
        for (_, record) in self.unanswered_records.extract_if(.., |(by, _)| *by == change) {
            match record.value {
                Some(value) => self.records.insert(record.key, value),
                None => self.records.remove(&record.key),
            };
        }
        for token in self.tokens.iter_mut().filter(|token| token.unanswered.contains(&change)) {
            assert!(!token.remembered, "a repeat of {:?} was accepted", token.first_send.dedup);
            token.remembered = true;
            token.unanswered.retain(|other| *other != change);
        }
    }

    pub(crate) fn refuse(&mut self, change: Change) {
        self.fates[change.0 - 1] = Fate::Refused;
        self.copies.retain(|(_, number), _| self.messages[*number].change != change);
        for copy in self.copies.values_mut() {
            copy.acknowledged_by.take_if(|by| *by == change);
        }
        self.unanswered_records.retain(|(by, _)| *by != change);
        self.tokens.iter_mut().for_each(|token| token.unanswered.retain(|by| *by != change));
    }

    /// After a clean close, or once an audit has kept only what happened.
    pub(crate) fn confirm_the_rest(&mut self) {
        for change in (1..=self.fates.len()).map(Change) {
            if self.fate(change) == Fate::Unknown {
                self.confirm(change);
            }
        }
    }

    pub(crate) fn add_message(&mut self, sent: Sent) {
        let queues = Queue::all().filter(|queue| {
            let wants = self.subscriptions.get(queue).is_some_and(|filter| filter.passes(sent.red));
            queue.takes_from(sent.target) && (queue.is_queue() || wants)
        });
        self.copies
            .extend(queues.map(|queue| ((queue, self.messages.len()), QueueCopy::default())));
        // If a crash undoes a subscription's end, it must not have missed this.
        for (&queue, &(change, before)) in &self.subscription_changes {
            let wanted = before.is_some_and(|filter| filter.passes(sent.red));
            if wanted && queue.takes_from(sent.target) && self.is_changing(queue) {
                let copy = QueueCopy { unsubscribed_by: Some(change), ..QueueCopy::default() };
                self.copies.entry((queue, self.messages.len())).or_insert(copy);
            }
        }
        self.messages.push(sent);
    }

    /// Creates, replaces or deletes a subscription.
    pub(crate) fn set_subscription(
        &mut self,
        queue: Queue,
        filter: Option<Filter>,
        change: Change,
    ) {
        for (_, copy) in self.copies.range_mut((queue, 0)..=(queue, usize::MAX)) {
            if !copy.dead && copy.dead_lettered_by.is_none() {
                copy.unsubscribed_by.get_or_insert(change);
            }
        }
        let before = self.subscriptions.remove(&queue);
        if queue.is_lasting() {
            self.subscription_changes.insert(queue, (change, before));
        }
        let Some(filter) = filter else { return };
        self.subscriptions.insert(queue, filter);
        for (number, sent) in self.messages.iter().enumerate() {
            let may_be_waiting = self.fate(sent.change) == Fate::Unknown;
            if may_be_waiting && queue.takes_from(sent.target) && filter.passes(sent.red) {
                let copy = QueueCopy { optional: true, ..QueueCopy::default() };
                self.copies.insert((queue, number), copy);
            }
        }
    }

    pub(crate) fn is_changing(&self, queue: Queue) -> bool {
        self.subscription_changes.get(&queue).is_some_and(|(change, _)| !self.is_confirmed(*change))
    }

    pub(crate) fn is_expired(&self, number: usize, now: u64) -> bool {
        self.messages[number].envelope.headers().is_expired_at(now)
    }

    /// Whether the contract lets the copy go though nobody asked.
    pub(crate) fn may_vanish(&self, (queue, number): CopyKey, now: u64) -> bool {
        self.copies[&(queue, number)].optional
            || queue == Queue::Lossy
            || self.is_expired(number, now)
    }

    /// Whether a queue that has both messages must deliver the first before the second.
    pub(crate) fn must_precede(&self, first: usize, second: usize) -> bool {
        let (one, other) = (&self.messages[first], &self.messages[second]);
        let priorities = [one, other].map(|sent| sent.envelope.headers().priority.level());
        if priorities[0] != priorities[1] {
            return priorities[0] > priorities[1];
        }
        let share_a_line =
            one.target == other.target && !one.in_transaction && !other.in_transaction;
        let was_confirmed = matches!(self.fate(one.change), Fate::Confirmed(by) if by <= second);
        first < second && (one.change == other.change || share_a_line || was_confirmed)
    }

    /// The messages that a queue surely has for a consumer with this filter, groups aside.
    pub(crate) fn surely_waiting(
        &self,
        queue: Queue,
        filter: Filter,
        now: u64,
    ) -> impl Iterator<Item = (usize, &QueueCopy)> {
        let copies = self.copies.range((queue, 0)..=(queue, usize::MAX));
        copies.map(|((_, number), copy)| (*number, copy)).filter(move |(number, copy)| {
            let sent = &self.messages[*number];
            let is_taken = copy.held || copy.acknowledged_by.or(copy.unsubscribed_by).is_some();
            !(is_taken || copy.may_be_dead() || self.may_vanish((queue, *number), now))
                && self.is_confirmed(sent.change)
                && filter.passes(sent.red)
                && sent.envelope.headers().delivery_time <= now
        })
    }

    /// Says which copy a delivery is, and checks that it is what was sent.
    pub(crate) fn identify(&self, queue: Queue, envelope: &Envelope) -> CopyKey {
        let number = envelope.headers().message_id.parts().unwrap().1 as usize;
        let sent = &self.messages[number].envelope;
        let key = if queue == Queue::Dead {
            assert_eq!(envelope.message().body(), sent.message().body(), "a dead letter changed");
            (Queue::origin_of(envelope), number)
        } else {
            assert_eq!(envelope, sent, "a message changed");
            (queue, number)
        };
        assert!(
            self.copies.contains_key(&key),
            "{key:?} is in {queue:?}, but was acknowledged, refused, found missing or never routed"
        );
        key
    }
}
