//! What a provider offers, as data.

use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! capabilities {
    ($($(#[$doc:meta])* $variant:ident => $name:literal,)*) => {
        /// Something that a provider may lack. Using what is not declared fails with
        /// [`ErrorKind::Unsupported`](crate::ErrorKind::Unsupported).
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum Capability { $($(#[$doc])* $variant,)* }

        impl Capability {
            /// Every capability that this release knows. A provider lists its own, since a later
            /// release knows more.
            pub const ALL: &'static [Self] = &[$(Self::$variant),*];

            /// The capability in words, such as `delivery delay`.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }
        }
    };
}

// Append only: a variant's position is its bit.
capabilities! {
    /// Persistent messages and durable subscriptions outlive the provider's process. This one is
    /// never refused: a provider without it accepts persistent messages and keeps them in memory.
    Persistence => "persistence",
    /// Transacted sessions.
    Transactions => "transactions",
    /// Selectors on queue consumers and browsers.
    QueueSelectors => "selectors on queues",
    /// Selectors on subscriptions.
    TopicSelectors => "selectors on topics",
    /// Subscriptions that collect messages while they have no consumer.
    DurableSubscriptions => "durable subscriptions",
    /// Subscriptions with several consumers.
    SharedSubscriptions => "shared subscriptions",
    /// Subscriptions that leave out their own connection's messages.
    NoLocal => "no-local subscriptions",
    /// `*` and `>` in subscriptions.
    Wildcards => "wildcards",
    /// Temporary queues and topics.
    TemporaryDestinations => "temporary destinations",
    /// Reading a queue without consuming.
    Browsing => "browsing",
    /// Browsing that also shows delayed messages and those that consumers hold.
    OperatorBrowsing => "browsing as an operator",
    /// Priorities other than the default.
    Priority => "priorities",
    /// Messages that expire.
    TimeToLive => "time to live",
    /// Messages that are held back for a time.
    DeliveryDelay => "delivery delay",
    /// `JMSXGroupID` keeps a group on one consumer.
    MessageGroups => "message groups",
    /// A consumer's own [`RedeliveryPolicy`](crate::RedeliveryPolicy), `retry_after` and
    /// `dead_letter`.
    RedeliveryControl => "control of redelivery",
    /// Redelivery of a message that is held too long.
    ProcessingDeadlines => "processing deadlines",
    /// Dropping a repeated send; see [`SendOptions::dedup_key`](crate::SendOptions::dedup_key).
    DuplicateDetection => "duplicate detection",
    /// Small records that a transaction changes together with its messages.
    KeyedRecords => "keyed records",
    /// Sends that keep a message's id and timestamp.
    Forwarding => "forwarding",
    /// [`Consumer::backlog`](crate::Consumer::backlog).
    Backlogs => "measuring a backlog",
    /// The calls of an [`Admin`](crate::Admin), other than `backup` and those of `Inspection`.
    Administration => "administration",
    /// Delayed messages that can be replaced and cancelled; see
    /// [`SendOptions::delay_key`](crate::SendOptions::delay_key).
    DelayKeys => "delay keys",
    /// Messages that are sent again and again; see [`Schedule`](crate::Schedule).
    Schedules => "schedules",
    /// [`Delivery::snooze`](crate::Delivery::snooze).
    Snoozing => "snoozing",
    /// A [policy](crate::DestinationPolicy)'s `rate` and `max_in_flight`.
    Pacing => "rate and in-flight limits",
    /// Topics that keep their messages, and subscriptions with a [`Start`](crate::Start).
    Retention => "retained topics",
    /// [`Listening::idle`](crate::Listening::idle), and a container's `idle`.
    IdleWaiting => "waiting until idle",
    /// An [`Admin`](crate::Admin)'s browsing and sweeping of topics and subscriptions, `retry`,
    /// `connections`, `close_connection` and `disk_usage`.
    Inspection => "inspection",
}

impl fmt::Display for Capability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A set of [`Capability`] values. The default is empty.
///
/// ```
/// use jms_api::{Capabilities, Capability};
///
/// let offered = Capabilities::from([Capability::Transactions, Capability::Browsing]);
/// assert!(offered.has(Capability::Browsing) && !offered.has(Capability::Priority));
/// ```
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Capabilities(u64);

impl Capabilities {
    /// Whether the set has this capability.
    pub fn has(self, capability: Capability) -> bool {
        self.0 & bit(capability) != 0
    }

    /// The set with this capability.
    #[must_use]
    pub fn with(self, capability: Capability) -> Self {
        Self(self.0 | bit(capability))
    }

    /// The set without this capability.
    #[must_use]
    pub fn without(self, capability: Capability) -> Self {
        Self(self.0 & !bit(capability))
    }

    /// The capabilities in the set.
    pub fn iter(self) -> impl Iterator<Item = Capability> {
        Capability::ALL.iter().copied().filter(move |capability| self.has(*capability))
    }
}

fn bit(capability: Capability) -> u64 {
    1 << capability as u32
}

impl FromIterator<Capability> for Capabilities {
    fn from_iter<I: IntoIterator<Item = Capability>>(capabilities: I) -> Self {
        capabilities.into_iter().fold(Self::default(), Self::with)
    }
}

impl<const N: usize> From<[Capability; N]> for Capabilities {
    fn from(capabilities: [Capability; N]) -> Self {
        capabilities.into_iter().collect()
    }
}

impl fmt::Debug for Capabilities {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.iter()).finish()
    }
}
