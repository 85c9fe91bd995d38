//! A send or a commit on its way in: where it goes, and what it waits for.

use jms_core::backend::{Few, OperationId, Outgoing, RecordChange, ScheduleChange, Tag, refusals};
use jms_core::internal::Findings;
use jms_core::{Destination, Envelope, Error, ErrorKind};
use smallvec::SmallVec;

use super::ids::{QueueId, SessionRef};
use crate::format::Placement;
use crate::journal::Span;

/// More than a message's record adds to its stored size and destination.
const RECORD_BYTES: u64 = 64;
/// More than a queue adds to a batch with one message: its number, a mark, an acknowledgement.
const QUEUE_BYTES: u64 = 64;

/// A send, or a whole transaction.
pub(crate) struct Operation {
    pub(crate) session: SessionRef,
    pub(crate) id: OperationId,
    pub(crate) sends: Few<Outgoing>,
    pub(crate) transaction: Option<Box<Transaction>>,
    /// What costly selectors have made of each send, as far as any has needed to be kept.
    pub(crate) findings: Vec<Findings>,
    /// The send at which the selectors last ran out of time.
    pub(crate) unevaluated: Option<usize>,
}

impl Operation {
    pub(crate) fn new(
        session: SessionRef,
        id: OperationId,
        sends: Few<Outgoing>,
        transaction: Option<Box<Transaction>>,
    ) -> Self {
        Self { session, id, sends, transaction, findings: Vec::new(), unevaluated: None }
    }
}

pub(crate) struct Transaction {
    pub(crate) acknowledged: Vec<Tag>,
    pub(crate) records: Vec<RecordChange>,
    pub(crate) rescheduled: Vec<ScheduleChange>,
    pub(crate) host: Option<HostsPart>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Target {
    pub(crate) queue: QueueId,
    /// Whether the queue's copy goes in the journal.
    pub(crate) stored: bool,
}

pub(crate) type Targets = SmallVec<[Target; 4]>;

/// What an operation has to wait for.
#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Obstacle {
    /// A queue, or the whole engine, has reached the bound of this name.
    Bound { of: Option<Destination>, name: &'static str },
    /// What a topic retains has reached the bound of this name.
    Retention { of: Destination, name: &'static str },
    /// The journal has to allocate first.
    Journal,
    /// The subscriptions' selectors need more steps.
    Selectors,
    /// There is no room for another queue or subscription.
    Queues,
    /// A consumer has prefetched messages that this one must go before.
    Recall,
}

impl Obstacle {
    pub(crate) fn into_error(self) -> Error {
        let description = match self {
            Self::Bound { of: Some(queue), name } => return refusals::full(&queue, name),
            Self::Bound { of: None, name } => {
                format!("the store is full, and no room came in time; consume, or raise {name}")
            }
            Self::Retention { of, name } => format!(
                "{of} retains all that it has room for; set retain-size, raise {name}, or let the \
                 subscriptions that replay it catch up"
            ),
            Self::Journal => {
                "the store's disk is full; consume messages, or free some space".into()
            }
            Self::Queues => "the store is full of queues and subscriptions; empty or delete some, \
                            or raise max-total-memory-size"
                .into(),
            Self::Recall => "a consumer has not given back its messages; try again".into(),
            Self::Selectors => "the subscriptions' selectors have not finished; try again".into(),
        };
        Error::new(ErrorKind::ResourceAllocation, description)
    }
}

/// What one record of the message takes in the journal, beside its queues.
fn record_bytes_of(envelope: &Envelope) -> u64 {
    RECORD_BYTES + (envelope.stored_size() + envelope.headers().destination.name().len()) as u64
}

pub(crate) fn journal_bytes_of(envelope: &Envelope, targets: &[Target]) -> u64 {
    match targets.iter().filter(|target| target.stored).count() as u64 {
        0 => 0,
        queues => record_bytes_of(envelope) + queues * QUEUE_BYTES,
    }
}

/// The way of one send into its queues.
#[derive(Default)]
pub(crate) struct Route {
    pub(crate) targets: Targets,
    /// Whether its topic keeps it.
    pub(crate) is_retained: bool,
    /// Whether it is delayed under a key, and so may be cancelled before it is published.
    pub(crate) is_keyed: bool,
    /// Set once the message is accepted, which a repeat never is.
    pub(crate) placement: Option<Placement>,
    /// Its record, if any target stores it.
    pub(crate) span: Option<Span>,
}

impl Route {
    /// The most that the message needs in a journal.
    pub(crate) fn journal_bytes(&self, envelope: &Envelope) -> u64 {
        let retained =
            if self.is_retained { 2 * RECORD_BYTES + record_bytes_of(envelope) } else { 0 };
        retained + journal_bytes_of(envelope, &self.targets)
    }

    /// The same for a send, whose number or key may have to be remembered.
    pub(crate) fn journal_bytes_to_send(&self, outgoing: &Outgoing) -> u64 {
        let is_remembered = outgoing.dedup.is_some() && !self.targets.is_empty();
        self.journal_bytes(&outgoing.envelope).max(if is_remembered { RECORD_BYTES } else { 0 })
    }
}

impl From<Targets> for Route {
    fn from(targets: Targets) -> Self {
        Self { targets, ..Self::default() }
    }
}

/// What a host adds to a commit.
#[derive(Debug)]
pub struct HostsPart {
    /// The key of a note that is set if and when the commit takes effect.
    pub note_key: String,
    /// That note.
    pub note: Vec<u8>,
    /// Whether it makes room at the other end of the uplink, and so may pass the uplink's bounds.
    pub relieves_uplink: bool,
}
