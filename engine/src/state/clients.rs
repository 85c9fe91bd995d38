//! Sessions, consumers, the messages that they hold and the fetches that wait.

use std::collections::BTreeSet;
use std::time::Duration;

use jms_core::backend::{Answer, ConsumerId, Fetch, OperationId, Responder, Tag};
use jms_core::{Destination, Envelope, RedeliveryPolicy, Selector};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::cursor::Cursor;
use super::ids::{ConsumerRef, Place, QueueId, SessionRef};
use super::lease::Window;
use super::queue::Queue;
use super::sorted::{Keyed, Sorted};

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Session {
    pub(crate) consumers: BTreeSet<ConsumerId>,
    pub(crate) held: Sorted<Held>,
    /// Its sends and commits that wait for room, and the destination that each waits on.
    #[serde(skip)]
    pub(crate) parked: FxHashMap<OperationId, Option<Destination>>,
    /// Its sends that wait for the journal. Later ones wait behind them, to keep the order.
    pub(crate) unpublished: usize,
    pub(crate) last_transaction: Option<OperationId>,
}

/// A message that has been transferred to a session, and is not settled.
#[derive(Serialize, Deserialize)]
pub(crate) struct Held {
    pub(crate) tag: Tag,
    pub(crate) consumer: ConsumerRef,
    pub(crate) queue: QueueId,
    pub(crate) place: Place,
    pub(crate) envelope: Envelope,
    /// The steady time at which it is taken back.
    pub(crate) deadline: Option<u64>,
}

impl Keyed for Held {
    fn key(&self) -> u64 {
        self.tag.0
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Consumer {
    pub(crate) session: SessionRef,
    pub(crate) queue: QueueId,
    /// Only on a queue: a subscription has selected its messages already.
    pub(crate) selector: Option<Selector>,
    pub(crate) redelivery: RedeliveryPolicy,
    pub(crate) has_own_redelivery: bool,
    pub(crate) discards_dead_letters: bool,
    pub(crate) deadline: Option<Duration>,
    #[serde(skip)]
    pub(crate) cursor: Cursor,
    #[serde(skip)]
    pub(crate) waiter: Option<Waiter>,
    #[serde(skip)]
    pub(crate) window: Window,
    /// On a paced queue, the group that had its last turn.
    #[serde(skip)]
    pub(crate) last_group: u16,
    /// The number of its last transfer or, before it has had one, of its attach.
    #[serde(skip)]
    pub(crate) last_served: u64,
    pub(crate) held: usize,
    pub(crate) owns_groups: bool,
    pub(crate) closed: bool,
}

impl Consumer {
    /// The deliveries after which it dead-letters a message of its queue.
    #[inline]
    pub(crate) fn limit_in(&self, queue: &Queue) -> Option<u32> {
        self.redelivery.max_deliveries.filter(|_| !queue.takes_dead_letters)
    }

    /// One that asks for no limit, as a program that only copies messages does, spends none of
    /// their attempts by dying.
    pub(crate) fn is_to_blame_for_dying(&self) -> bool {
        !self.has_own_redelivery || self.redelivery.max_deliveries.is_some()
    }
}

pub(crate) struct Waiter {
    pub(crate) fetch: Fetch,
    pub(crate) responder: Responder,
}

/// Who is told to ask again after the journal's next round, or the end of a lease.
pub(crate) enum Asker {
    Consumer(ConsumerRef),
    Caller(Responder),
    /// A topic's own queue, whose due message is being loaded.
    Topic(QueueId),
}

/// What a caller waits to see idle.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Idler {
    /// This consumer, and its connection's others of the same queue.
    Consumer(ConsumerRef),
    Disk,
}

/// Replies `AskAgain` after the journal's next round.
pub(crate) fn ask_again_later(waiters: &mut Vec<Asker>) -> Answer {
    let (responder, pending) = Responder::pair();
    waiters.push(Asker::Caller(responder));
    Answer::Later(pending)
}
