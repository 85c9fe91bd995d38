//! What a consumer reads.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::RedeliveryPolicy;
use crate::{Destination, MessageId, Result};

/// How a consumer is attached to a topic. These are JMS's four ways, and no release changes them;
/// other settings are the [`Source`]'s.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Subscription {
    /// The consumer's own subscription, which ends with it.
    Plain {
        /// Leaves out what the same connection sends.
        no_local: bool,
    },
    /// One consumer at a time; collects messages while it has none. Needs a client id.
    Durable {
        /// The name, within the client id.
        name: String,
        /// Leaves out what any connection with the same client id sends.
        no_local: bool,
    },
    /// Competing consumers; ends with the last of them.
    Shared {
        /// The name, within the client id if there is one.
        name: String,
    },
    /// Competing consumers; collects messages while it has none.
    SharedDurable {
        /// The name, within the client id if there is one.
        name: String,
    },
}

impl Subscription {
    /// The name, which a plain subscription lacks.
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Plain { .. } => None,
            Self::Durable { name, .. } | Self::Shared { name } | Self::SharedDurable { name } => {
                Some(name)
            }
        }
    }

    /// Whether it collects messages while it has no consumer.
    pub fn is_durable(&self) -> bool {
        matches!(self, Self::Durable { .. } | Self::SharedDurable { .. })
    }

    /// Whether it can have several consumers.
    pub fn is_shared(&self) -> bool {
        matches!(self, Self::Shared { .. } | Self::SharedDurable { .. })
    }

    /// Whether it leaves out its own client's messages.
    pub fn is_no_local(&self) -> bool {
        matches!(self, Self::Plain { no_local: true } | Self::Durable { no_local: true, .. })
    }
}

/// Where in a [retained](crate::DestinationPolicy::retain) topic a new subscription begins. It goes on
/// to the live messages with no gap and no repeat.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Start {
    /// At the oldest message that is retained.
    Beginning,
    /// At the first message that reached the topic at this time or later.
    Time(SystemTime),
    /// After this message. If that is not retained, creating the consumer fails with
    /// `InvalidArgument`, since messages may be missing.
    After(MessageId),
    /// With the newest message of each [key](crate::DestinationPolicy::last_value_key), or of the topic
    /// if it has no key.
    Last,
}

/// What a consumer reads: a queue or a subscription to a topic, and how.
///
/// Making one fails only for a name that no [`Destination`] can have.
///
/// ```
/// # use jms_api::Source;
/// let european_orders = Source::queue("orders")?.selector("region = 'eu'");
/// let audit_trail = Source::durable("orders.>", "audit")?;
/// # Ok::<(), jms_api::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Source {
    pub(crate) destination: Destination,
    pub(crate) subscription: Option<Subscription>,
    pub(crate) selector: Option<String>,
    pub(crate) redelivery: Option<RedeliveryPolicy>,
    pub(crate) deadline: Option<Duration>,
    pub(crate) keep_existing: bool,
    pub(crate) discard_backlog: bool,
    pub(crate) start: Option<Start>,
}

impl Source {
    /// A queue.
    pub fn queue(name: impl AsRef<str>) -> Result<Self> {
        Destination::queue(name).map(Self::from)
    }

    /// A [plain](Subscription::Plain) subscription to a topic or a pattern of topics.
    pub fn topic(topic: impl AsRef<str>) -> Result<Self> {
        Destination::topic(topic).map(Self::from)
    }

    /// A [durable](Subscription::Durable) subscription. Opening it with another topic or selector
    /// replaces it, unless you ask to [keep it](Self::keep_existing). The new one starts empty, and
    /// the backlog of the old one goes to its dead-letter queue. A provider that cannot move the
    /// backlog fails with `IllegalState`, unless you ask to [discard it](Self::discard_backlog).
    pub fn durable(topic: impl AsRef<str>, name: impl Into<String>) -> Result<Self> {
        let subscription = Subscription::Durable { name: name.into(), no_local: false };
        Ok(Self::subscription(&Destination::topic(topic)?, subscription))
    }

    /// A [shared](Subscription::Shared) subscription.
    pub fn shared(topic: impl AsRef<str>, name: impl Into<String>) -> Result<Self> {
        let subscription = Subscription::Shared { name: name.into() };
        Ok(Self::subscription(&Destination::topic(topic)?, subscription))
    }

    /// A [shared durable](Subscription::SharedDurable) subscription.
    pub fn shared_durable(topic: impl AsRef<str>, name: impl Into<String>) -> Result<Self> {
        let subscription = Subscription::SharedDurable { name: name.into() };
        Ok(Self::subscription(&Destination::topic(topic)?, subscription))
    }

    /// Any kind of subscription, no-local ones included. Creating the consumer fails if `topic` is
    /// a queue.
    pub fn subscription(topic: &Destination, subscription: Subscription) -> Self {
        Self { subscription: Some(subscription), ..Self::from(topic) }
    }

    /// Takes only the messages for which this [`Selector`](crate::Selector) is true. It is checked
    /// when the consumer is created.
    pub fn selector(mut self, selector: impl Into<String>) -> Self {
        self.selector = Some(selector.into());
        self
    }

    /// Has a new subscription begin in the topic's past. One that exists goes on where it was.
    ///
    /// Creating the consumer fails with `InvalidDestination` if the topic retains nothing.
    pub fn start(mut self, start: Start) -> Self {
        self.start = Some(match start {
            Start::Time(time) if time < SystemTime::UNIX_EPOCH => Start::Beginning,
            start => start,
        });
        self
    }

    /// Never replaces a named subscription that exists. With no selector, the consumer resumes it
    /// under the selector that it has; any other difference fails with `IllegalState`.
    pub fn keep_existing(mut self) -> Self {
        self.keep_existing = true;
        self
    }

    /// If this replaces a durable subscription, deletes the old one's backlog instead of
    /// dead-lettering it.
    pub fn discard_backlog(mut self) -> Self {
        self.discard_backlog = true;
        self
    }

    /// Retries this consumer's failures by this policy instead of the destination's.
    pub fn redelivery(mut self, policy: RedeliveryPolicy) -> Self {
        self.redelivery = Some(policy);
        self
    }

    /// Redelivers a message that is still unsettled this long after it was handed over.
    /// [`Delivery::extend_deadline`](crate::Delivery::extend_deadline) buys more time.
    pub fn processing_deadline(mut self, deadline: Duration) -> Self {
        self.deadline = Some(deadline);
        self
    }

    /// The queue, topic or pattern.
    pub fn destination(&self) -> &Destination {
        &self.destination
    }

    /// How the consumer is attached to its topic. A queue has no subscription.
    pub fn subscription_kind(&self) -> Option<&Subscription> {
        self.subscription.as_ref()
    }

    /// The consumer's own retry rules, if it was [given any](Self::redelivery).
    pub fn redelivery_policy(&self) -> Option<RedeliveryPolicy> {
        self.redelivery
    }

    /// The selector's text, if one was given.
    pub fn selector_text(&self) -> Option<&str> {
        self.selector.as_deref()
    }
}

/// A queue, or a plain subscription to a topic.
impl From<Destination> for Source {
    fn from(destination: Destination) -> Self {
        let subscription =
            destination.is_topic().then_some(Subscription::Plain { no_local: false });
        Self {
            destination,
            subscription,
            selector: None,
            redelivery: None,
            deadline: None,
            keep_existing: false,
            discard_backlog: false,
            start: None,
        }
    }
}

impl From<&Destination> for Source {
    fn from(destination: &Destination) -> Self {
        destination.clone().into()
    }
}
