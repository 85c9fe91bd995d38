//! What a transport gives back.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{BulkStep, Credit, Few, Tag};
use crate::{
    Backlog, ConnectionStats, Destination, Envelope, Error, ErrorKind, Stats, StoreSettings,
    StoredSchedule,
};

/// The success of a [`Command`](super::Command).
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Reply {
    /// It is done.
    Done,
    /// The send repeats an earlier one, and was dropped.
    Duplicate,
    /// The send is done, and its destination has room for this much more. The producer may make
    /// that many non-persistent sends without waiting for their replies.
    Credit(Credit),
    /// The messages of a fetch, which the consumer now holds.
    Fetched(Few<Transfer>),
    /// The command has nothing yet, but another like it may.
    AskAgain,
    /// Part of a queue, perhaps with no message.
    Page {
        /// The messages, in the order of delivery.
        messages: Vec<Browsed>,
        /// Where the next page starts, if there is one.
        next: Option<u64>,
    },
    /// Keyed records.
    Records(Vec<(String, Bytes)>),
    /// What a queue or subscription holds.
    Backlog(Backlog),
    /// The temporary destination has this name, and not the one that was asked for.
    Created(Destination),
    /// Some queues and subscriptions.
    Stats {
        /// Each of them.
        entries: Vec<Stats>,
        /// Where the next page starts, if there is one.
        next: Option<u64>,
    },
    /// What a step of a bulk operation did.
    Swept(BulkStep),
    /// The store's policies and bounds.
    Settings(Box<StoreSettings>),
    /// The send is done, and has replaced a message that waited under its key.
    Replaced,
    /// There is no such delayed message, schedule or connection.
    Absent,
    /// Some schedules.
    Schedules(Vec<StoredSchedule>),
    /// Some connections, in the order of their ids.
    Connections(Vec<ConnectionStats>),
    /// The bytes that the store takes on disk.
    DiskUsage(u64),
}

impl Reply {
    pub(crate) fn unexpected(command: &str) -> Error {
        let description = format!("the provider gave the wrong kind of reply to {command}");
        Error::new(ErrorKind::Other, description)
    }
}

/// A message on its way to a consumer.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Transfer {
    /// The message.
    pub envelope: Envelope,
    /// What to settle it by.
    pub tag: Tag,
    /// 1 only if no application can have seen it.
    pub delivery_count: u32,
    /// Whether it is dead-lettered if this delivery fails.
    pub last_attempt: bool,
    /// How many of its earlier deliveries were snoozed.
    pub snoozes: u16,
    /// Whether only this process's memory holds it, so that no crash can tell whether its
    /// acknowledgement was held back. That is no longer so once it has crossed a wire.
    #[serde(skip)]
    pub is_volatile: bool,
}

impl Transfer {
    /// A transfer that is not the message's last attempt.
    pub fn new(envelope: Envelope, tag: Tag, delivery_count: u32) -> Self {
        Self { envelope, tag, delivery_count, last_attempt: false, snoozes: 0, is_volatile: false }
    }
}

/// Where a browsed message stands. The numbers are those of `JMSXState`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum MessageState {
    /// Its delivery time or its retry has not come.
    Waiting = 1,
    /// It can be delivered.
    Ready = 2,
    /// A consumer has it.
    Held = 4,
}

/// A message that a browser sees.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Browsed {
    /// The message.
    pub envelope: Envelope,
    /// The count that its current or next delivery has.
    pub delivery_count: u32,
    /// Where it stands.
    pub state: MessageState,
    /// Who holds it, if a consumer does and that is known.
    pub holder: Option<String>,
    /// Why its last delivery failed, if one has and that is known.
    pub last_error: Option<String>,
    /// While it backs off: when it can be delivered again, in milliseconds since the Unix epoch.
    pub next_attempt: Option<u64>,
    /// A browse from here begins with it. Only a provider that offers inspection need give this.
    pub place: Option<u64>,
}

impl Browsed {
    /// Joins the parts.
    pub fn new(envelope: Envelope, delivery_count: u32, state: MessageState) -> Self {
        let (holder, last_error, next_attempt, place) = Default::default();
        Self { envelope, delivery_count, state, holder, last_error, next_attempt, place }
    }
}
