//! Queues and topics, and the rules for their names.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::error::quoted;
use crate::{Error, ErrorKind, Result};

/// No limit on names can be set above this, so every name fits every format.
pub(crate) const LONGEST_NAME_BYTES: usize = 4096;
const DEAD_LETTER_PREFIX: &str = "DLQ.";

/// The four kinds of destination. No release adds another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum DestinationKind {
    /// Each message goes to one consumer.
    Queue,
    /// Each message goes to every subscription.
    Topic,
    /// A queue that belongs to one connection and ends with it.
    TemporaryQueue,
    /// A topic that belongs to one connection and ends with it.
    TemporaryTopic,
}

impl DestinationKind {
    const ALL: [Self; 4] = [Self::Queue, Self::Topic, Self::TemporaryQueue, Self::TemporaryTopic];

    fn prefix(self) -> &'static str {
        match self {
            Self::Queue => "queue",
            Self::Topic => "topic",
            Self::TemporaryQueue => "temp-queue",
            Self::TemporaryTopic => "temp-topic",
        }
    }
}

/// A queue or a topic. It exists as soon as it is used, and is cheap to clone.
///
/// A name is any text without control characters or blanks at either end. Topic names are levels
/// joined by dots. In a subscription, the level `*` stands for any one level and a final `>` for
/// one or more. Any other name fails with `InvalidDestination`.
///
/// ```
/// # use jms_api::Destination;
/// let orders = Destination::queue("orders")?;
/// assert_eq!(orders, "queue:orders".parse()?);
/// assert!(Destination::topic("prices.*.gold")?.matches(&Destination::topic("prices.eu.gold")?));
/// # Ok::<(), jms_api::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Destination {
    kind: DestinationKind,
    /// Every message has a copy, and a short one shares no counter between threads.
    name: SmolStr,
    wildcard: bool,
}

impl Destination {
    /// The queue of this name. For text that may begin with its kind, as a destination is
    /// displayed, use `"queue:orders".parse()`.
    pub fn queue(name: impl AsRef<str>) -> Result<Self> {
        Self::new(DestinationKind::Queue, name)
    }

    /// The topic of this name, or a pattern of topics to subscribe to.
    pub fn topic(name: impl AsRef<str>) -> Result<Self> {
        Self::new(DestinationKind::Topic, name)
    }

    /// The destination of this kind and name. Naming a temporary destination does not create it.
    pub fn new(kind: DestinationKind, name: impl AsRef<str>) -> Result<Self> {
        let name = name.as_ref();
        let refuse = |problem: &str| {
            let what = kind.prefix();
            let description = format!("the {what} name {} {problem}", quoted(name));
            Error::new(ErrorKind::InvalidDestination, description)
        };
        if let Some(problem) = name_problem(without_dead_letter_prefix(name)) {
            return Err(refuse(problem));
        }
        if kind == DestinationKind::Topic {
            if name.split('.').any(str::is_empty) {
                return Err(refuse("has an empty level; put one dot between levels"));
            }
            if name.rsplit('.').skip(1).any(|level| level == ">") {
                return Err(refuse("has `>` before its last level; use `*` there"));
            }
        }
        let wildcard = kind == DestinationKind::Topic
            && name.split('.').any(|level| matches!(level, "*" | ">"));
        Ok(Self { kind, name: name.into(), wildcard })
    }

    /// Which of the four kinds this is.
    pub fn kind(&self) -> DestinationKind {
        self.kind
    }

    /// The name, without the kind.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether this is a queue, temporary or not.
    pub fn is_queue(&self) -> bool {
        matches!(self.kind, DestinationKind::Queue | DestinationKind::TemporaryQueue)
    }

    /// Whether this is a topic, temporary or not.
    pub fn is_topic(&self) -> bool {
        !self.is_queue()
    }

    /// Whether this ends with the connection that made it.
    pub fn is_temporary(&self) -> bool {
        matches!(self.kind, DestinationKind::TemporaryQueue | DestinationKind::TemporaryTopic)
    }

    /// Whether this is a pattern of topics, which can be subscribed to but not sent to.
    pub fn is_wildcard(&self) -> bool {
        self.wildcard
    }

    /// Whether a consumer of `self` gets what is sent to `other`.
    pub fn matches(&self, other: &Self) -> bool {
        if self.wildcard {
            self.kind == other.kind && levels_match(&self.name, &other.name)
        } else {
            self == other
        }
    }

    /// Whether all that `other` names fits this pattern, which can be one of queues too. So `a.*` does
    /// not cover `a.>`.
    #[doc(hidden)]
    pub fn covers(&self, other: &Self) -> bool {
        let depth = self.name.split('.').count();
        let is_wider =
            !self.name.ends_with('>') && other.name.split('.').nth(depth - 1) == Some(">");
        self.kind == other.kind && levels_match(&self.name, &other.name) && !is_wider
    }

    /// The queue that takes this destination's dead letters: `DLQ.` and the name. All temporary
    /// destinations share `DLQ.temporary`.
    pub fn dead_letter_queue(&self) -> Self {
        let name = if self.is_temporary() { "temporary" } else { self.name_within_limit() };
        Self {
            kind: DestinationKind::Queue,
            name: format!("{DEAD_LETTER_PREFIX}{name}").into(),
            wildcard: false,
        }
    }

    /// Whether this is a dead-letter queue, whose messages are never dead-lettered again.
    pub fn is_dead_letter_queue(&self) -> bool {
        self.kind == DestinationKind::Queue && self.name.starts_with(DEAD_LETTER_PREFIX)
    }

    /// The part of the name that limits apply to, so that the longest name still has a usable
    /// dead-letter queue.
    pub(crate) fn name_within_limit(&self) -> &str {
        without_dead_letter_prefix(&self.name)
    }
}

fn without_dead_letter_prefix(name: &str) -> &str {
    match name.strip_prefix(DEAD_LETTER_PREFIX) {
        Some(rest) if !rest.is_empty() && !rest.starts_with(char::is_whitespace) => rest,
        _ => name,
    }
}

/// What is wrong with the name of a destination, subscription or client, if anything.
pub(crate) fn name_problem(name: &str) -> Option<&'static str> {
    if name.is_empty() {
        Some("is empty; give at least one character")
    } else if name.len() > LONGEST_NAME_BYTES {
        Some("is too long; shorten it")
    } else if name.contains(char::is_control) {
        Some("has a control character; remove it")
    } else if name.trim() != name {
        Some("begins or ends with a blank; remove it")
    } else {
        None
    }
}

/// Whether a dotted name fits a pattern with `*` and `>` levels.
pub(crate) fn levels_match(pattern: &str, name: &str) -> bool {
    let mut levels = name.split('.');
    for wanted in pattern.split('.') {
        match (wanted, levels.next()) {
            (">", Some(_)) => return true,
            (_, Some(level)) if wanted == "*" || wanted == level => {}
            _ => return false,
        }
    }
    levels.next().is_none()
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Parsing drops one `//`, so a name that starts with it needs another.
        let slashes = if self.name.starts_with("//") { "//" } else { "" };
        write!(f, "{}:{slashes}{}", self.kind.prefix(), self.name)
    }
}

impl fmt::Debug for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Reads `queue:NAME`, `topic:NAME`, `temp-queue:NAME` or `temp-topic:NAME`, each also with `://`.
/// Any other text is the name of a queue.
impl FromStr for Destination {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let prefixed = text.split_once(':').and_then(|(prefix, name)| {
            let mut kinds = DestinationKind::ALL.into_iter();
            let kind = kinds.find(|kind| kind.prefix().eq_ignore_ascii_case(prefix))?;
            Some((kind, name.strip_prefix("//").unwrap_or(name)))
        });
        let (kind, name) = prefixed.unwrap_or((DestinationKind::Queue, text));
        Self::new(kind, name)
    }
}

impl TryFrom<String> for Destination {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Destination> for String {
    fn from(destination: Destination) -> Self {
        destination.to_string()
    }
}
