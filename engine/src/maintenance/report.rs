//! What checking and repairing find. Each report displays as lines of text.

use std::fmt;

use crate::journal::{ByteRange, Damage, Report};

/// What [`check`](super::check) found.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Checked {
    /// The state of the files, and each damage.
    pub journal: Report,
    /// What the intact batches hold.
    pub holdings: Holdings,
}

impl Checked {
    /// Whether the store opens, and every message in it can be read.
    pub fn is_healthy(&self) -> bool {
        self.journal.damage.is_empty()
    }
}

/// What a repair did.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Repaired {
    /// The directory that now has the original files.
    pub originals: String,
    /// The bad places in them.
    pub damage: Vec<Damage>,
    /// The parts of them that gave no record.
    pub lost: Vec<ByteRange>,
    /// What was done about definitions that were missing or in conflict.
    pub changes: Vec<Change>,
    /// Whether every message is now flagged redelivered, since records are missing.
    pub all_flagged: bool,
    /// What the store now holds.
    pub holdings: Holdings,
}

/// What a store holds. Whatever has expired counts until the store is opened and drops it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holdings {
    /// The queues that have messages and then the subscriptions, each with its number of messages.
    pub queues: Vec<(QueueName, u64)>,
    /// The topics that retain messages, each with their number.
    pub retained: Vec<(String, u64)>,
    /// The schedules.
    pub schedules: u64,
    /// Applications' keyed records.
    pub keyed_records: u64,
    /// Keys that are remembered for duplicate detection.
    pub dedup_keys: u64,
    /// Streams that are remembered for duplicate detection.
    pub dedup_streams: u64,
}

/// A queue, a topic or a durable subscription.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum QueueName {
    /// The queue of this name.
    Queue(String),
    /// The delayed messages that the topic of this name holds back.
    Topic(String),
    /// A durable subscription.
    Subscription {
        /// Its name.
        name: String,
        /// The client id that the name belongs to.
        client_id: Option<String>,
        /// Its topic, or pattern of topics.
        topic: String,
    },
}

/// A decision of a repair.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum Change {
    /// The queue's definition was lost, and its messages gave its name.
    QueueRestored { queue: String, messages: u64 },
    /// The queue had two definitions, and the messages of the older have joined the newer.
    QueueMerged { queue: String, messages: u64 },
    /// A subscription's messages are now in a queue of their own, because its definition was lost
    /// (`None`) or a newer one has its name. `topic` is where its first message was sent.
    MovedToQueue { subscription: Option<QueueName>, topic: String, queue: String, messages: u64 },
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

impl fmt::Display for QueueName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Queue(name) => write!(f, "queue:{name}"),
            Self::Topic(name) => write!(f, "topic:{name}"),
            Self::Subscription { name, client_id, topic } => {
                write!(f, "subscription {name:?} to topic:{topic}")?;
                client_id.iter().try_for_each(|id| write!(f, " (client id {id:?})"))
            }
        }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::QueueRestored { queue, messages } => {
                let messages = counted(*messages, "message");
                write!(f, "queue:{queue} had lost its definition, and is back with {messages}")
            }
            Self::QueueMerged { queue, messages } => {
                let messages = counted(*messages, "message");
                write!(f, "queue:{queue} was defined twice, and takes {messages} from the older")
            }
            Self::MovedToQueue { subscription, topic, queue, messages } => {
                write!(f, "queue:{queue} has {} of ", counted(*messages, "message"))?;
                match subscription {
                    Some(name) => write!(f, "{name}, which a newer one of that name replaces"),
                    None => {
                        write!(f, "a lost subscription that took topic:{topic}; subscribe again")
                    }
                }
            }
        }
    }
}

impl fmt::Display for Holdings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, messages) in &self.queues {
            writeln!(f, "holds: {} in {name}", counted(*messages, "message"))?;
        }
        for (topic, messages) in &self.retained {
            writeln!(f, "holds: {} in topic:{topic}", counted(*messages, "retained message"))?;
        }
        if self.schedules > 0 {
            writeln!(f, "holds: {}", counted(self.schedules, "schedule"))?;
        }
        let messages = counted(self.queues.iter().map(|(_, messages)| messages).sum(), "message");
        let records = counted(self.keyed_records, "keyed record");
        let keys = counted(self.dedup_keys, "dedup key");
        let streams = counted(self.dedup_streams, "dedup stream");
        writeln!(f, "total: {messages}, {records}, {keys}, {streams}")
    }
}

fn described(range: &ByteRange) -> String {
    let size = match range.bytes {
        0 => "all that followed".to_owned(),
        bytes => counted(bytes, "byte"),
    };
    format!("{} at offset {}: {size}", range.file, range.offset)
}

impl fmt::Display for Checked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let journal = &self.journal;
        let (segments, records) =
            (counted(journal.segments, "segment"), counted(journal.records, "record"));
        let ending = if journal.sealed { "closed cleanly" } else { "not closed cleanly" };
        writeln!(f, "read: {segments}, {records}, {ending}")?;
        self.holdings.fmt(f)?;
        if let Some(torn) = &journal.torn_tail {
            writeln!(f, "unfinished write: {}, which opening sets aside", described(torn))?;
        }
        journal.damage.iter().try_for_each(|damage| writeln!(f, "damage: {damage}"))
    }
}

impl fmt::Display for Repaired {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "originals: {}", self.originals)?;
        self.damage.iter().try_for_each(|damage| writeln!(f, "damage: {damage}"))?;
        self.lost.iter().try_for_each(|range| writeln!(f, "lost: {}", described(range)))?;
        if self.lost.is_empty() {
            writeln!(f, "lost: nothing")?;
        }
        if self.all_flagged {
            writeln!(f, "changed: every message is flagged redelivered, as it may be a repeat")?;
        }
        self.changes.iter().try_for_each(|change| writeln!(f, "changed: {change}"))?;
        self.holdings.fmt(f)
    }
}
