//! What the session layer asks of a transport.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Administer, Few, Opaque};
use crate::config::Dedup;
use crate::{
    Destination, Envelope, Priority, RedeliveryPolicy, Schedule, Selector, Start, Subscription,
};

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
        pub struct $name(pub u64);
    )*};
}

ids! {
    /// A session, chosen by the caller and never used twice on a transport.
    SessionId,
    /// A consumer, chosen by the caller and never used twice on a transport.
    ConsumerId,
    /// A send or a transaction, chosen by the caller. Within a session, each transaction's is
    /// higher than the one before.
    OperationId,
    /// One transfer of one message, chosen by the backend and never used twice on a transport. Each of a
    /// consumer's is higher than the one before.
    Tag,
}

/// One request to a transport. Unless a variant says otherwise, its reply is
/// [`Reply::Done`](super::Reply::Done). Answer a variant that you do not know with `Unsupported`.
///
/// The session layer has checked limits and capabilities. It can close or detach something twice,
/// and after its parent, so answer that with `Done`. Any other use of what has ended is
/// `IllegalState`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum Command {
    /// Starts a session.
    OpenSession { session: SessionId },
    /// Detaches the session's consumers, fails its waiting sends and returns its unsettled
    /// messages as failed deliveries. Replies once its lazy acknowledgements are safe.
    CloseSession { session: SessionId },
    /// Sends outside any transaction. Replies `Done`, `Duplicate`, `Replaced` or `Credit` once the message is
    /// as safe as its delivery mode asks. A temporary destination that does not exist is
    /// `InvalidDestination`.
    Send { session: SessionId, operation: OperationId, outgoing: Outgoing },
    /// Does all of a transaction or none. After any error but `OutcomeUnknown` and
    /// `ConnectionLost`, it is rolled back and the messages that it names are returned.
    Commit(Box<Commit>),
    /// Fails a send or commit if it is still waiting for room.
    Withdraw { session: SessionId, operation: OperationId },
    /// Starts a consumer. Its subscription is live by the reply, and stored if durable. Another
    /// transport's temporary destination is `InvalidDestination`.
    Attach(Box<Attach>),
    /// Ends a consumer, with its waiting fetch and its lease. What it holds can still be settled.
    Detach { consumer: ConsumerId },
    /// Asks for messages. Replies `Fetched` or `AskAgain`. A consumer has one fetch at a time, and
    /// makes it only when the application has seen all that the earlier ones brought.
    Fetch(Fetch),
    /// Begins a *lease*, during which the consumer may hold acknowledgements back until its next
    /// fetch, and may be sent messages of this priority ahead of its demand.
    ///
    /// The reply is how the backend calls on the consumer. `Done` recalls the lease, and the
    /// consumer then acknowledges and stops fetching. It first lets a fetch that is under way end,
    /// so under a recalled lease none may wait for a message. After `AskAgain` it acknowledges and
    /// repeats this command. A backend that prefetches nothing answers `Unsupported`.
    Lease { consumer: ConsumerId, priority: Priority },
    /// Ends the consumer's waiting fetch and its lease, whose replies are then ignored. The
    /// application has not seen the messages from the tag `unseen_from` on, so they go back to their
    /// places, uncounted.
    StopFetching { consumer: ConsumerId, unseen_from: Tag },
    /// Decides the fate of fetched messages, of which there may be none. Those that go back take their
    /// old places in the order. Unless `lazy`, replies once that is safe. If a tag's deadline has
    /// passed, the others are settled and the reply is `DeadlineExceeded`.
    Settle { session: SessionId, tags: Few<Tag>, outcome: Outcome, lazy: bool },
    /// Moves a fetched message's deadline to `from_now`.
    ExtendDeadline { session: SessionId, tag: Tag, from_now: Duration },
    /// Reads part of a queue. Replies `Page` or `AskAgain`.
    Browse(Box<Browse>),
    /// Reads keyed records in key order, from the first key above `after`. Replies `Records`,
    /// with none only at the end.
    ReadRecords { prefix: String, after: Option<String> },
    /// Creates a temporary destination under a name that the caller made unique. A broker that
    /// names it itself replies `Created`, and must still know it by the name that was asked for,
    /// which a restored connection goes on using.
    CreateTemporary { destination: Destination },
    /// Deletes one of this transport's temporary destinations. While it has consumers, that is
    /// `IllegalState`, and any other destination is `InvalidDestination`.
    DeleteTemporary { destination: Destination },
    /// Deletes the durable subscription of this name and this transport's client id.
    Unsubscribe { name: String },
    /// Closes every session, deletes the transport's temporary destinations and frees its client id. A
    /// session that is still open belongs to a client that has died, and that may not have seen the
    /// messages which it holds.
    Close,
    /// Measures a consumer's queue or subscription. Replies `Backlog`.
    Measure { consumer: ConsumerId },
    /// An operator's request.
    Administer(Box<Administer>),
    /// Changes what is to be sent later. Replies once that is safe, with `Absent` if there is nothing
    /// to cancel or remove. A dry run gives the same reply, and changes nothing.
    Reschedule { change: Box<ScheduleChange>, dry_run: bool },
    /// Reads schedules in the order of their names, from the first above `after`. Replies `Schedules`,
    /// with none only at the end.
    ReadSchedules { after: Option<String> },
    /// Replies once this transport's consumers of the same queue or subscription all wait for a
    /// message, hold none, and have none coming but those that are delayed or snoozed. It may also
    /// reply `AskAgain`.
    AwaitIdle { consumer: ConsumerId },
    /// Replies once no command waits for the backend's disk.
    AwaitDisk,
}

/// A change to what is to be sent later.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum ScheduleChange {
    /// Deletes the message that waits under this [key](crate::SendOptions::delay_key). In a commit,
    /// its absence fails the transaction.
    Cancel { destination: Destination, key: String },
    /// Stores a schedule. If its recurrence is the stored one's, so is its next occurrence. Otherwise
    /// `origin`, which is random, is the first half of its messages' ids.
    Put { schedule: Box<Schedule>, origin: [u8; 16] },
    /// Deletes a schedule.
    Remove { name: String },
}

impl ScheduleChange {
    /// The destination that it names.
    pub fn destination(&self) -> Option<&Destination> {
        match self {
            Self::Cancel { destination, .. } => Some(destination),
            Self::Put { schedule, .. } => Some(&schedule.destination),
            Self::Remove { .. } => None,
        }
    }

    /// Roughly the memory that the change takes, for budgets.
    pub fn footprint(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Cancel { destination, key } => destination.name().len() + key.len(),
                Self::Put { schedule, .. } => schedule.footprint(),
                Self::Remove { name } => name.len(),
            }
    }
}

/// A message on its way in.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Outgoing {
    /// The message, with all its headers assigned.
    pub envelope: Envelope,
    /// How to recognise a repeat.
    pub dedup: Option<Box<Dedup>>,
    /// Whether the producer would like a [`Reply::Credit`](super::Reply::Credit).
    pub wants_credit: bool,
    /// Whether it replaces the message that waits under its [key](crate::Message::delay_key).
    pub replaces: bool,
}

impl From<Envelope> for Outgoing {
    fn from(envelope: Envelope) -> Self {
        Self { envelope, dedup: None, wants_credit: false, replaces: false }
    }
}

/// A change to a keyed record.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RecordChange {
    /// The key.
    pub key: String,
    /// The new value, or `None` to delete the record.
    pub value: Option<Bytes>,
}

impl RecordChange {
    /// Sets the record, or with `None` deletes it.
    pub fn new(key: impl Into<String>, mut value: Option<Bytes>) -> Self {
        value.iter_mut().for_each(crate::message::trim_bytes);
        Self { key: key.into(), value }
    }

    /// Roughly the memory that the change takes, for budgets.
    pub fn footprint(&self) -> usize {
        /// The allocations of the key and the value, and a share of spare slots.
        const OVERHEAD_BYTES: usize = 64;
        OVERHEAD_BYTES
            + size_of::<Self>()
            + self.key.len()
            + self.value.as_ref().map_or(0, Bytes::len)
    }
}

/// A whole transaction. The session layer collects it, so a backend holds no open transactions.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Commit {
    /// The session.
    pub session: SessionId,
    /// The transaction. Refuse one that is not above the session's last.
    pub transaction: OperationId,
    /// What it sends, in order.
    pub sends: Vec<Outgoing>,
    /// What it acknowledges.
    pub acknowledged: Vec<Tag>,
    /// What it does to keyed records, in order.
    pub records: Vec<RecordChange>,
    /// What it cancels and does to schedules, in order and before its sends.
    pub rescheduled: Vec<ScheduleChange>,
    /// The application's SQL transaction, which has to commit with it. Only a transport that has a
    /// [database](super::Transport::database) is given one.
    #[serde(skip)]
    pub enlisted: Option<Opaque>,
    /// A consumer that fetches as soon as this has committed, with no call of the application's in
    /// between. A backend may claim its next messages in the same round trip.
    #[serde(skip)]
    pub fetches_next: Option<ConsumerId>,
}

impl Commit {
    /// A transaction that does nothing yet.
    pub fn new(session: SessionId, transaction: OperationId) -> Self {
        let (sends, acknowledged, records, rescheduled) = Default::default();
        let (enlisted, fetches_next) = (None, None);
        Self {
            session,
            transaction,
            sends,
            acknowledged,
            records,
            rescheduled,
            enlisted,
            fetches_next,
        }
    }

    /// What returns its messages, for a transport that refuses it without passing it on.
    pub fn into_rollback(self) -> Command {
        let (session, tags) = (self.session, self.acknowledged.into_iter().collect());
        Command::Settle { session, tags, outcome: Outcome::Retry, lazy: true }
    }
}

/// A new consumer.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Attach {
    /// Its session.
    pub session: SessionId,
    /// Its id.
    pub consumer: ConsumerId,
    /// A queue, a topic or a pattern of topics.
    pub destination: Destination,
    /// Present exactly when the destination is a topic.
    pub subscription: Option<Subscription>,
    /// Which messages it wants; `None` is all.
    pub selector: Option<Selector>,
    /// Its own retry rules.
    pub redelivery: Option<RedeliveryPolicy>,
    /// How long it may hold a message.
    pub deadline: Option<Duration>,
    /// See [`Source::keep_existing`](crate::Source::keep_existing).
    pub keep_existing: bool,
    /// See [`Source::discard_backlog`](crate::Source::discard_backlog). Without it, dead-letter the
    /// backlog of a durable subscription that this replaces, or refuse with `IllegalState`.
    pub discard_backlog: bool,
    /// For a temporary destination: delete what would be dead-lettered. A server asks this for a user
    /// who may not send to every queue.
    pub discard_dead_letters: bool,
    /// Where in a retained topic the subscription begins, if it is a new one.
    pub start: Option<Start>,
}

impl Attach {
    /// A consumer of a queue, or with a plain subscription to a topic.
    pub fn new(session: SessionId, consumer: ConsumerId, destination: Destination) -> Self {
        let subscription =
            destination.is_topic().then_some(Subscription::Plain { no_local: false });
        Self {
            session,
            consumer,
            destination,
            subscription,
            selector: None,
            redelivery: None,
            deadline: None,
            keep_existing: false,
            discard_backlog: false,
            discard_dead_letters: false,
            start: None,
        }
    }
}

/// How much may be sent ahead, to a consumer or by a producer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credit {
    /// The most messages.
    pub messages: u32,
    /// The sum of their footprints, which the last of them may pass.
    pub bytes: u32,
}

/// A consumer's request for messages.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Fetch {
    /// The consumer.
    pub consumer: ConsumerId,
    /// The most messages that the application wants now.
    pub demand: u32,
    /// What may be prefetched beyond those, under a [lease](Command::Lease).
    pub credit: Credit,
    /// What to do if no message is ready.
    pub wait: Wait,
    /// How to treat a message that has one delivery left.
    pub last_attempts: LastAttempts,
    /// Messages of this consumer's to acknowledge first, lazily.
    pub acknowledged: Few<Tag>,
}

impl Fetch {
    /// A fetch of up to `demand` messages that does not wait.
    pub fn new(consumer: ConsumerId, demand: u32) -> Self {
        Self {
            consumer,
            demand,
            credit: Credit::default(),
            wait: Wait::No,
            last_attempts: LastAttempts::Mixed,
            acknowledged: Few::default(),
        }
    }

    /// Whether it waits for a first message.
    pub fn waits(&self) -> bool {
        self.wait != Wait::No
    }
}

/// What a fetch does if no message is ready. One that waits is answered
/// [later](super::Answer::Later), and any backend may answer it in either way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Wait {
    /// It replies with no messages.
    No,
    /// It replies `AskAgain` when there may be some, so a consumer that has stopped polling holds none.
    ForNotice,
    /// It replies with messages, which saves a round trip.
    ForMessages,
}

/// Keeps a message's last delivery from sharing a transaction with others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LastAttempts {
    /// Treat it like any other.
    Mixed,
    /// Give it only as the whole reply.
    Alone,
    /// Stop short of it, and do not wait.
    Withheld,
}

/// The fate of a fetched message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Outcome {
    /// It is consumed.
    Acknowledge,
    /// The application never saw it: put it back, and count nothing.
    Release,
    /// It failed: put it back after the policy's backoff, or dead-letter it at the limit.
    Retry,
    /// As `Retry`, with this wait instead of the policy's.
    RetryAfter(Duration),
    /// Dead-letter it for this reason.
    DeadLetter(String),
    /// As `Retry`, with the error for an operator to see. Only a provider that declares
    /// [`OperatorBrowsing`](crate::Capability::OperatorBrowsing) is given this.
    Failed(String),
    /// Put it back after this long, and spend no attempt. Only its own group waits for it.
    Snooze(Duration),
}

/// A request for part of a queue.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Browse {
    /// The queue. A provider that offers inspection can also be given a topic.
    pub queue: Destination,
    /// Which messages are wanted; `None` is all.
    pub selector: Option<Selector>,
    /// Whether to show delayed messages, and those that consumers hold.
    pub as_operator: bool,
    /// Where to start: 0, or what the page before said.
    pub from: u64,
    /// The most messages that are wanted. A provider that offers no inspection may give more.
    pub limit: u32,
    /// For a topic: the [subscription](crate::Stats::subscription_id) whose messages are wanted.
    pub subscription: Option<u64>,
    /// For a topic: whether its retained messages are wanted, and not those that it holds back.
    pub retained: bool,
}

impl Browse {
    /// A request for the start of a queue.
    pub fn new(queue: Destination) -> Self {
        Self {
            queue,
            selector: None,
            as_operator: false,
            from: 0,
            limit: u32::MAX,
            subscription: None,
            retained: false,
        }
    }
}
