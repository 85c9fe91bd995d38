//! What a link carries: a stream of frames, each behind its length.

use std::time::Duration;

use jms_core::backend::{ConsumerId, Credit, LastAttempts, MessageState, Outcome, SessionId, Tag};
use jms_core::{Destination, Envelope, Error, Priority, RedeliveryPolicy, Selector};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Batch, Id, Malformed, Raw, from_bytes, put};

pub(crate) const LENGTH_BYTES: usize = 4;
/// Room for the largest message at its least compact, behind a batch of smaller ones.
pub(crate) const LARGEST_FRAME_BYTES: usize = 32 << 20;

pub(super) const MESSAGES: u8 = 0;
const NOTICE: u8 = 1;

#[derive(Debug)]
pub(crate) enum Frame {
    Messages(Batch),
    Notice(Box<Notice>),
}

/// Every frame but a batch of messages.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Notice {
    /// With no id, it wants no reply.
    Request {
        id: Option<u64>,
        request: Request,
    },
    Reply {
        id: u64,
        result: Result<Response, Error>,
    },
    /// Ends what a peer says first on a link.
    Synced {
        client_ids: Vec<String>,
        /// Your transactions that have prepared acknowledgements here.
        doubts: Vec<TransactionId>,
    },
    /// Your stored messages for this queue are safe here up to `seq`, and you may send until their
    /// cost on this link reaches `credit`.
    Kept {
        queue: Id,
        seq: u64,
        credit: u64,
    },
    /// Your subscription was too slow, and has missed messages.
    Evicted {
        queue: Id,
    },
    /// There may be a message for a consumer that asked to be told.
    Ready {
        connection: ConnectionNo,
        consumer: ConsumerId,
    },
    /// The last frame. Unless it `owes`, the sender will never repeat a message.
    Bye {
        owes: bool,
    },
    /// A consumer of yours that has a lease here is to give this up.
    Recall {
        connection: ConnectionNo,
        consumer: ConsumerId,
        recall: Recall,
    },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Recall {
    Acknowledgements,
    Everything,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Request {
    Learn(Fact),
    Add(Id, Interest),
    Remove(Id),
    /// Refused if this client id is in use at your peer.
    Claim(String),
    /// Be my relay.
    Relay,
    /// Reply once you have sent what you have for this queue of mine, or for all.
    Flush(Option<Id>),
    Want(ConsumerNo, Want),
    Unwant(ConsumerNo),
    Fetch(ConsumerNo, Ask),
    Settle {
        session: SessionNo,
        tags: Vec<Tag>,
        outcome: Outcome,
        lazy: bool,
    },
    ExtendDeadline {
        session: SessionNo,
        tag: Tag,
        from_now: Duration,
    },
    /// The application saw none of the session's messages whose tag is above `last_seen`.
    EndSession {
        session: SessionNo,
        last_seen: Tag,
        /// Its connection ended while it was open, so it may not have seen the others either.
        has_died: bool,
    },
    Prepare {
        session: SessionNo,
        tags: Vec<Tag>,
        transaction: TransactionId,
    },
    Outcome {
        transaction: TransactionId,
        committed: bool,
    },
    Browse {
        queue: Destination,
        selector: Option<Selector>,
        as_operator: bool,
        from: u64,
    },
    /// The consumer may be prefetched messages of this priority, until a `Recall` of everything.
    Lease(ConsumerNo, Priority),
    /// Ends its lease. The application has seen none of its messages from this tag on.
    StopFetching {
        consumer_no: ConsumerNo,
        unseen_from: Tag,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Response {
    Done,
    /// Messages that the consumer now holds.
    Transfers(Vec<Transferred>),
    /// Nothing that was asked for. The consumer's next message here has this place.
    Next(u64),
    /// The message at this place waits for its retry, and later ones must not pass it.
    BackingOff(u64),
    Nothing,
    Page {
        messages: Vec<Seen>,
        next: Option<u64>,
    },
}

/// Something that every peer stores for good. Sets of them merge by union.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Fact {
    Subscribed(Id, Durable),
    Unsubscribed(Id),
    /// This store may never link again.
    Forgotten(Id),
}

/// A durable subscription.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Durable {
    pub(crate) terms: Terms,
    pub(crate) no_local: bool,
    /// The store that its messages are sent to. A shared one has none.
    pub(crate) owner: Option<Id>,
}

/// What a named subscription is called, and what it takes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Terms {
    pub(crate) client_id: Option<String>,
    pub(crate) name: String,
    pub(crate) topic: Destination,
    pub(crate) selector: Option<Selector>,
}

/// Something that a peer has now. It is heard first-hand, and ends with the link.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Interest {
    /// A plain subscription, which leaves out the sends of the connection `no_local`.
    Subscriber {
        topic: Destination,
        selector: Option<Selector>,
        no_local: Option<ConnectionNo>,
    },
    /// A consumer of a shared subscription.
    Member(Sharing),
    Temporary(Destination),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Sharing {
    pub(crate) terms: Terms,
    pub(crate) is_durable: bool,
}

/// One of a peer's connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct ConnectionNo(pub(crate) u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct SessionNo(pub(crate) ConnectionNo, pub(crate) SessionId);

/// One of a peer's consumers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct ConsumerNo(pub(crate) SessionNo, pub(crate) ConsumerId);

/// A run of the coordinating peer, and a number within it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct TransactionId(pub(crate) u64, pub(crate) u64);

/// A consumer, as a peer that holds messages for it must know it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Want {
    pub(crate) source: Wanted,
    #[serde(with = "retries")]
    pub(crate) redelivery: Option<RedeliveryPolicy>,
    pub(crate) deadline: Option<Duration>,
}

/// Field by field, so that `RedeliveryPolicy` can gain one and leave these bytes as they are.
mod retries {
    use super::{Deserialize, Deserializer, Duration, RedeliveryPolicy, Serialize, Serializer};

    type Fields = (Option<u32>, Duration, Duration, bool);

    pub(super) fn serialize<S: Serializer>(
        policy: &Option<RedeliveryPolicy>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        let fields: Option<Fields> =
            policy.map(|one| (one.max_deliveries, one.backoff, one.max_backoff, one.keep_order));
        fields.serialize(serializer)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Option<RedeliveryPolicy>, D::Error> {
        Ok(Option::<Fields>::deserialize(deserializer)?.map(|fields| {
            let mut one = RedeliveryPolicy::new();
            (one.max_deliveries, one.backoff, one.max_backoff, one.keep_order) = fields;
            one
        }))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Wanted {
    Queue(Destination, Option<Selector>),
    Shared(Sharing),
    /// An unshared durable subscription, at its owner.
    Durable(Id),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Ask {
    /// The last place that may be transferred. With none, the holder only looks.
    pub(crate) up_to: Option<u64>,
    pub(crate) demand: u32,
    pub(crate) credit: Credit,
    pub(crate) last_attempts: LastAttempts,
    /// Whether to send `Ready` if there is nothing now.
    pub(crate) waits: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Transferred {
    pub(crate) tag: Tag,
    pub(crate) delivery_count: u32,
    pub(crate) last_attempt: bool,
    pub(crate) message: Whole,
}

/// A message that a browser sees.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Seen {
    pub(crate) place: u64,
    pub(crate) delivery_count: u32,
    pub(crate) state: MessageState,
    pub(crate) last_error: Option<String>,
    pub(crate) next_attempt: Option<u64>,
    pub(crate) message: Whole,
}

/// A message in the journal's format.
#[derive(Clone, Debug)]
pub(crate) struct Whole(pub(crate) Envelope);

impl Serialize for Whole {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut bytes = Vec::with_capacity(self.0.footprint());
        jms_engine::write_message(&mut bytes, &self.0);
        Raw(&bytes).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Whole {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Raw(bytes) = Raw::deserialize(deserializer)?;
        jms_engine::read_message(bytes).map(Self).map_err(serde::de::Error::custom)
    }
}

impl Frame {
    /// Reads a frame without its length.
    pub(crate) fn read(bytes: &[u8]) -> Result<Self, Malformed> {
        match bytes {
            [MESSAGES, rest @ ..] => Batch::read(rest).map(Self::Messages),
            [NOTICE, rest @ ..] => from_bytes(rest).map(Self::Notice),
            _ => Err(Malformed),
        }
    }
}

impl Notice {
    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        let start = begin_frame(out, NOTICE);
        put(out, self);
        end_frame(out, start);
    }
}

/// Gives what `end_frame` needs.
pub(super) fn begin_frame(out: &mut Vec<u8>, kind: u8) -> usize {
    out.extend([0, 0, 0, 0, kind]);
    out.len() - 1
}

pub(super) fn end_frame(out: &mut [u8], start: usize) {
    let length = u32::try_from(out.len() - start).unwrap_or(u32::MAX);
    out[start - LENGTH_BYTES..start].copy_from_slice(&length.to_le_bytes());
}
