//! What applications were told, and the promises that this must never break.
//!
//! It sees only commands, replies and events, and whether two peers are linked.

use std::collections::{BTreeMap, BTreeSet};

use jms_core::backend::Transfer;
use jms_core::{DeliveryMode, Destination, Envelope, Headers, Message, MessageId, Priority};

use crate::wire::Id;

/// A queue, or one life of a subscription, by a name of the workload's.
pub(super) type Queue = String;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fate {
    Unknown,
    Confirmed { at: u64 },
    Refused,
}

#[derive(Debug)]
pub(super) struct Sent {
    pub(super) envelope: Envelope,
    /// Messages with the same one must arrive in the order of their numbers.
    pub(super) stream: (u64, Priority, bool),
    pub(super) host: usize,
    pub(super) store: Id,
    pub(super) fate: Fate,
    /// The queues that it must reach if it is confirmed.
    pub(super) owed_to: Vec<Queue>,
    /// The message whose acknowledgement it shares a transaction with.
    pub(super) made_from: Option<u64>,
}

#[derive(Debug, Default)]
struct Copy {
    deliveries: u32,
    has_come_unflagged: bool,
    acknowledged_at: Option<u64>,
}

#[derive(Default)]
pub(super) struct Model {
    pub(super) messages: BTreeMap<u64, Sent>,
    copies: BTreeMap<(u64, Queue), Copy>,
    /// The subscriptions that are live, each with the hosts that are sure to know of it.
    pub(super) known_by: BTreeMap<Queue, BTreeSet<usize>>,
    /// Queues whose messages may be gone for good: unsubscribed, closed or wiped.
    pub(super) abandoned: BTreeSet<Queue>,
    pub(super) wiped: BTreeSet<Id>,
    /// The output that has been seen for each input of a transaction.
    outputs: BTreeMap<u64, u64>,
    /// By host and run, a way to ask whether the user of the contested id has not been ended.
    pub(super) client_id_users: BTreeMap<(usize, u64), Box<dyn Fn() -> bool>>,
    pub(super) tally: BTreeMap<&'static str, u64>,
}

pub(super) fn number_of(envelope: &Envelope) -> u64 {
    envelope.headers().message_id.parts().unwrap().1
}

pub(super) fn envelope(
    number: u64,
    to: &Destination,
    priority: Priority,
    persistent: bool,
    size: usize,
) -> Envelope {
    let mut headers = Headers::new(MessageId::from_parts([7; 16], number), to.clone(), 1);
    headers.priority = priority;
    if !persistent {
        headers.delivery_mode = DeliveryMode::NonPersistent;
    }
    Envelope::new(
        headers,
        Message::bytes((0..size).map(|at| (number as usize + at) as u8).collect::<Vec<_>>()),
    )
}

impl Sent {
    fn is_persistent(&self) -> bool {
        self.stream.2
    }

    fn is_confirmed(&self) -> bool {
        matches!(self.fate, Fate::Confirmed { .. })
    }
}

impl Model {
    pub(super) fn count(&mut self, what: &'static str) {
        *self.tally.entry(what).or_default() += 1;
    }

    /// A new run may send before it has met a plain subscriber again.
    pub(super) fn forget_what_was_not_stored(&mut self, host: usize) {
        for (_, knowers) in self.known_by.iter_mut().filter(|(queue, _)| queue.starts_with("plain"))
        {
            knowers.remove(&host);
        }
    }

    pub(super) fn settle_fate(&mut self, number: u64, fate: Fate) {
        let has_arrived =
            self.copies.range((number, Queue::new())..(number + 1, Queue::new())).next().is_some();
        assert!(
            !(fate == Fate::Refused && has_arrived),
            "message {number} was refused, and delivered"
        );
        self.messages.get_mut(&number).unwrap().fate = fate;
    }

    /// Whether a wiped coordinator may have had this message pinned, so that forgetting it repeats it.
    fn may_repeat(&self, input: u64) -> bool {
        self.messages
            .values()
            .any(|one| one.made_from == Some(input) && self.wiped.contains(&one.store))
    }

    /// `asked_at` is when the take began.
    pub(super) fn deliver(&mut self, queue: &Queue, offer: &Transfer, asked_at: u64) {
        let number = number_of(&offer.envelope);
        let sent = &self.messages[&number];
        assert_eq!(offer.envelope, sent.envelope, "message {number} has changed");
        assert_ne!(sent.fate, Fate::Refused, "message {number} was refused, and delivered");
        if let Some(input) = sent.made_from {
            let first = *self.outputs.entry(input).or_insert(number);
            assert!(
                first == number || self.may_repeat(input),
                "two transactions consumed message {input}"
            );
        }
        let may_repeat = !self.wiped.is_empty() && self.may_repeat(number);
        let copy = self.copies.entry((number, queue.clone())).or_default();
        let is_late = copy.acknowledged_at.is_some_and(|time| time < asked_at);
        assert!(
            !is_late || may_repeat,
            "message {number} came to {queue} after its acknowledgement"
        );
        let is_unflagged = offer.delivery_count == 1;
        assert!(
            !(is_unflagged && copy.has_come_unflagged),
            "message {number} came to {queue} twice unflagged"
        );
        copy.has_come_unflagged |= is_unflagged;
        copy.deliveries += 1;
        self.count(if is_unflagged { "first deliveries" } else { "redeliveries" });
    }

    pub(super) fn acknowledge(&mut self, queue: &Queue, offer: &Transfer, now: u64) {
        let number = number_of(&offer.envelope);
        let may_repeat = !self.wiped.is_empty() && self.may_repeat(number);
        let earlier =
            self.copies.get_mut(&(number, queue.clone())).unwrap().acknowledged_at.replace(now);
        assert!(
            earlier.is_none() || may_repeat,
            "message {number} was acknowledged twice in {queue}"
        );
    }

    /// Checks that no earlier message of this one's stream has been passed over.
    pub(super) fn check_no_gap(&self, queue: &Queue, number: u64, excuses_unstored: bool) {
        let stream = self.messages[&number].stream;
        for (earlier, sent) in
            self.messages.range(..number).rev().filter(|(_, one)| one.stream == stream).take(4)
        {
            let is_owed = sent.is_confirmed()
                && sent.owed_to.contains(queue)
                && (sent.is_persistent() || !excuses_unstored);
            let has_come = self.copies.contains_key(&(*earlier, queue.clone()));
            assert!(
                !is_owed || has_come,
                "message {number} came to {queue}, and {earlier} before it had not"
            );
        }
    }

    /// The first promise that is not yet kept.
    pub(super) fn first_debt(&self) -> Option<String> {
        let safe = self.messages.iter().filter(|(_, one)| {
            one.is_confirmed() && one.is_persistent() && !self.wiped.contains(&one.store)
        });
        for (number, sent) in safe {
            for queue in sent.owed_to.iter().filter(|queue| !self.abandoned.contains(*queue)) {
                if !self.copies.contains_key(&(*number, queue.clone())) {
                    return Some(format!("message {number} has not reached {queue}"));
                }
                if queue == super::applications::INPUT
                    && !self.outputs.contains_key(number)
                    && !self.may_repeat(*number)
                {
                    return Some(format!(
                        "message {number} was consumed, and its transaction sent nothing"
                    ));
                }
            }
        }
        None
    }
}
