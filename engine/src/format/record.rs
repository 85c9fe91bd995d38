//! The kinds of record. A queue is a queue or a subscription, under a number of its own.

use bincode::{BorrowDecode, Encode};
use jms_core::{Envelope, Result};
use smallvec::SmallVec;

use super::codec::{Reader, malformed, put, put_list};
use super::message::read_message;
use super::retained::{Arrival, Chunk, Position};
use super::schedule::ScheduleRecord;

#[derive(Clone, Debug, PartialEq, Encode, BorrowDecode)]
pub(crate) enum Record<'a> {
    /// Followed by the queues that hold the message, and by the message.
    Message(Placement),
    /// The queue no longer holds the message.
    Consumed {
        queue: u64,
        priority: u8,
        seq: u64,
    },
    /// The queue has handed the message over this many times.
    Deliveries {
        queue: u64,
        priority: u8,
        seq: u64,
        count: u32,
    },
    /// The queue's messages of this priority may have been delivered: up to `suspect` before a
    /// crash, and up to `ahead` in the run that wrote this.
    Mark {
        queue: u64,
        priority: u8,
        suspect: u64,
        ahead: u64,
    },
    Queue {
        queue: u64,
        name: &'a str,
    },
    Subscription(SubscriptionRecord<'a>),
    /// The subscription is deleted, with its messages.
    Unsubscribed {
        queue: u64,
    },
    /// An application's keyed record, or its deletion.
    Keyed {
        key: &'a str,
        value: Option<&'a [u8]>,
    },
    /// A send with this key, which names its destination too, is a repeat until that time.
    SeenKey {
        key: &'a str,
        until: u64,
    },
    /// Sends with these numbers are repeats.
    SeenRange {
        stream: &'a str,
        first: u64,
        last: u64,
        at: u64,
    },
    /// A queue that the engine's host names and ends.
    Hosted(HostedRecord<'a>),
    /// A record of the host's, or its deletion.
    Note {
        key: &'a str,
        value: Option<&'a [u8]>,
    },
    /// Messages have been numbered up to here.
    Numbered {
        seq: u64,
    },
    /// Delivery from a destination, such as `queue:orders`, is held or released.
    Paused {
        destination: &'a str,
        is_paused: bool,
    },
    /// The message's last delivery failed, and the next waits `wait` milliseconds, until `retry_at`.
    Failed {
        queue: u64,
        priority: u8,
        seq: u64,
        retry_at: u64,
        wait: u64,
        error: Option<&'a str>,
    },
    /// Defines the queue of a subscription that another has replaced. Its messages are on their way
    /// to the dead-letter queue.
    Replaced(SubscriptionRecord<'a>),
    /// The store's policies and bounds, as `StoreSettings` writes them.
    Settings {
        text: &'a str,
    },
    /// A client died while it held the message, and may have seen it.
    InDoubt {
        queue: u64,
        priority: u8,
        seq: u64,
    },
    /// Defines a topic's own queue, whose messages go to the subscriptions when they are due.
    Topic {
        queue: u64,
        name: &'a str,
    },
    /// The message has been snoozed this many times. If that `is_latest`, its wait is a snooze's.
    Snoozed {
        queue: u64,
        priority: u8,
        seq: u64,
        count: u32,
        is_latest: bool,
    },
    /// A rate limit lets nothing be delivered from a queue, such as `queue:orders`, until that time. A
    /// subscription has its number too, and a named queue has 0.
    Paced {
        destination: &'a str,
        queue: u64,
        until: u64,
    },
    Schedule(ScheduleRecord<'a>),
    Unscheduled {
        name: &'a str,
    },
    /// A topic keeps a message, which follows.
    Retained {
        topic: &'a str,
        arrival: Arrival,
    },
    /// Some of a topic's messages are now in the archive.
    Archived {
        topic: &'a str,
        chunk: Chunk,
    },
    /// A topic no longer keeps its messages up to this number.
    Trimmed {
        topic: &'a str,
        seq: u64,
    },
    /// How far a subscription has come through its topic's past. With `None` it has reached the end.
    Replaying {
        queue: u64,
        position: Option<Position>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, BorrowDecode)]
pub(crate) struct HostedRecord<'a> {
    pub(crate) subscription: SubscriptionRecord<'a>,
    pub(crate) key: [u8; 16],
    pub(crate) role: QueueRole,
}

/// What becomes of a hosted queue's messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, BorrowDecode)]
pub enum QueueRole {
    /// Consumers of this engine take them.
    Local,
    /// The host passes them on to another engine.
    Forwarding,
    /// As `Forwarding`, but no topic is routed to it; see [`Engine::send_all_to`](crate::Engine::send_all_to).
    Uplink,
}

/// All that recovery needs of a message, so that it need not decode the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, BorrowDecode)]
pub(crate) struct Placement {
    pub(crate) seq: u64,
    pub(crate) priority: u8,
    /// Whether this is compaction's copy of an earlier record, which may still be there.
    pub(crate) moved: bool,
    /// Epoch milliseconds, or 0.
    pub(crate) expiration: u64,
    /// Epoch milliseconds, or 0.
    pub(crate) due: u64,
    pub(crate) footprint: u32,
    /// A hash of the message's group, or 0.
    pub(crate) group: u16,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, BorrowDecode)]
pub(crate) struct SubscriptionRecord<'a> {
    pub(crate) queue: u64,
    pub(crate) topic: &'a str,
    pub(crate) client_id: Option<&'a str>,
    pub(crate) name: &'a str,
    pub(crate) shared: bool,
    pub(crate) no_local: bool,
    pub(crate) selector: Option<&'a str>,
}

/// A whole [`Record::Message`].
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct MessageRecord<'a> {
    pub(crate) placement: Placement,
    pub(crate) queues: SmallVec<[u64; 4]>,
    /// For `read_message`.
    pub(crate) message: &'a [u8],
}

impl<'a> Record<'a> {
    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        put(out, self);
    }

    /// Gives the record and, for a message, what follows it.
    #[inline]
    pub(crate) fn read(payload: &'a [u8]) -> Result<(Self, &'a [u8])> {
        let mut reader = Reader(payload);
        let record = reader.get()?;
        let rest = reader.0;
        if !matches!(record, Self::Message(_) | Self::Retained { .. }) {
            reader.finish()?;
        }
        Ok((record, rest))
    }

    /// The sequence number and the message of a record, if it is of a kind that has one.
    #[inline]
    pub(crate) fn message_in(payload: &'a [u8]) -> Result<Option<(u64, &'a [u8])>> {
        Ok(match Self::read(payload)? {
            (Self::Message(placement), rest) => {
                Some((placement.seq, MessageRecord::read_rest(placement, rest)?.message))
            }
            (Self::Retained { arrival, .. }, message) => Some((arrival.seq, message)),
            _ => None,
        })
    }

    /// Decodes the message of a record that must have one, and gives it with its sequence number.
    #[inline]
    pub(crate) fn read_envelope(payload: &'a [u8]) -> Result<(u64, Envelope)> {
        let (seq, message) =
            Self::message_in(payload)?.ok_or_else(|| malformed("it is not a message"))?;
        Ok((seq, read_message(message)?))
    }
}

impl<'a> MessageRecord<'a> {
    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        Record::Message(self.placement).write(out);
        put_list(out, self.queues.iter());
        out.extend_from_slice(self.message);
    }

    #[cfg(test)]
    pub(crate) fn read(payload: &'a [u8]) -> Result<Self> {
        match Record::read(payload)? {
            (Record::Message(placement), rest) => Self::read_rest(placement, rest),
            _ => Err(malformed("it is not a message")),
        }
    }

    #[inline]
    pub(crate) fn read_rest(placement: Placement, rest: &'a [u8]) -> Result<Self> {
        let (mut reader, mut queues) = (Reader(rest), SmallVec::new());
        reader.get_list(|queue| {
            queues.push(queue);
            Ok(())
        })?;
        Ok(Self { placement, queues, message: reader.0 })
    }
}
