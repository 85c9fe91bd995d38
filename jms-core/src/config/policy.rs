//! How destinations are bounded, and how failed messages are retried.

use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Rate;
use crate::destination::levels_match;
use crate::error::quoted;
use crate::identifier::is_identifier;
use crate::{Capabilities, Capability, Destination, Error, ErrorKind, Result};

/// What happens to a message whose processing failed.
///
/// The first retry is immediate. The second waits for `backoff`, and each later one twice as long
/// as the one before, up to `max_backoff`.
///
/// ```
/// use std::time::Duration;
/// use jms_api::{RedeliveryPolicy, Source};
///
/// let (second, minute) = (Duration::from_secs(1), Duration::from_secs(60));
/// let patient = RedeliveryPolicy::new().max_deliveries(5).backoff(second, minute);
/// assert_eq!(patient.delay_after(3), 2 * second);
/// let orders = Source::queue("orders")?.redelivery(patient);
/// # Ok::<(), jms_api::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
#[must_use]
pub struct RedeliveryPolicy {
    /// Deliveries after which the message is dead-lettered; `None` retries for ever. Default: 10.
    pub max_deliveries: Option<u32>,
    /// The wait before the second retry. Default: 100 ms.
    pub backoff: Duration,
    /// The longest wait. Default: 10 s.
    pub max_backoff: Duration,
    /// Whether a lone consumer waits for a message that is backing off, before it takes later ones
    /// that have no group. Default: true. Competing consumers always pass such a message, and the
    /// rest of its own group never does.
    pub keep_order: bool,
}

impl Default for RedeliveryPolicy {
    fn default() -> Self {
        Self {
            max_deliveries: Some(10),
            backoff: Duration::from_millis(100),
            max_backoff: Duration::from_secs(10),
            keep_order: true,
        }
    }
}

impl RedeliveryPolicy {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Dead-letters a message after this many deliveries, at least 1.
    pub fn max_deliveries(mut self, deliveries: u32) -> Self {
        self.max_deliveries = Some(deliveries);
        self
    }

    /// Never dead-letters.
    pub fn unlimited(mut self) -> Self {
        self.max_deliveries = None;
        self
    }

    /// Sets the first and the longest wait.
    pub fn backoff(mut self, first: Duration, longest: Duration) -> Self {
        (self.backoff, self.max_backoff) = (first, longest);
        self
    }

    /// Sets whether a lone consumer waits for a message that is backing off.
    pub fn keep_order(mut self, keep: bool) -> Self {
        self.keep_order = keep;
        self
    }

    /// The wait after a message has failed this many times.
    pub fn delay_after(&self, failures: u32) -> Duration {
        match failures.checked_sub(2) {
            None => Duration::ZERO,
            Some(doublings) => {
                self.backoff.saturating_mul(2u32.saturating_pow(doublings)).min(self.max_backoff)
            }
        }
    }

    pub(crate) fn validate(&self) -> Result<()> {
        if self.max_deliveries == Some(0) {
            let description = "max-deliveries is 0; allow at least 1 delivery, or set no limit";
            return Err(Error::new(ErrorKind::InvalidConfiguration, description));
        }
        Ok(())
    }
}

/// What a send does when a queue or subscription is full.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Overflow {
    /// The send waits for room, up to [`DestinationPolicy::send_timeout`].
    #[default]
    Block,
    /// The oldest waiting message is discarded, even a persistent one.
    DropOldest,
    /// A non-durable subscription ends, and its consumers get an error. Queues and durable
    /// subscriptions block instead.
    Disconnect,
}

/// Reads `block`, `drop-oldest` or `disconnect`.
impl FromStr for Overflow {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "block" => Ok(Self::Block),
            "drop-oldest" => Ok(Self::DropOldest),
            "disconnect" => Ok(Self::Disconnect),
            _ => Err(Error::new(
                ErrorKind::InvalidConfiguration,
                "expected block, drop-oldest or disconnect",
            )),
        }
    }
}

/// The bounds, retry rules and pace of a queue or of each subscription to a topic, and what a topic
/// retains.
///
/// A destination is full once it has reached a bound, so one send or transaction may overdraw it.
/// Messages that consumers hold unacknowledged count.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
#[must_use]
pub struct DestinationPolicy {
    /// The bound on messages that are held only in memory. Default: 64 MiB.
    pub max_memory_bytes: u64,
    /// The bound on messages that are on disk. Default: none.
    pub max_stored_bytes: Option<u64>,
    /// The bound on the number of messages. Default: none.
    pub max_messages: Option<u64>,
    /// What a send does at a bound. Default: block.
    pub overflow: Overflow,
    /// How long a blocked send waits before it fails. Default: 30 s.
    pub send_timeout: Duration,
    /// Retries, for consumers that have no policy of their own.
    pub redelivery: RedeliveryPolicy,
    /// Where dead letters go. Default: [`Destination::dead_letter_queue`].
    pub dead_letter_queue: Option<Destination>,
    /// The limit on deliveries, to all consumers together. Default: none.
    pub rate: Option<Rate>,
    /// The most messages that all consumers together hold unacknowledged. Default: no limit.
    pub max_in_flight: Option<u32>,
    /// How long a topic keeps each message for later subscriptions. With neither this nor
    /// `retain_bytes`, it keeps none.
    pub retain: Option<Duration>,
    /// How much of its newest messages a topic keeps.
    pub retain_bytes: Option<u64>,
    /// The property by which [`Start::Last`](crate::Start::Last) tells a retained topic's messages
    /// apart.
    pub last_value_key: Option<String>,
}

impl Default for DestinationPolicy {
    fn default() -> Self {
        Self {
            max_memory_bytes: 64 << 20,
            max_stored_bytes: None,
            max_messages: None,
            overflow: Overflow::default(),
            send_timeout: Duration::from_secs(30),
            redelivery: RedeliveryPolicy::default(),
            dead_letter_queue: None,
            rate: None,
            max_in_flight: None,
            retain: None,
            retain_bytes: None,
            last_value_key: None,
        }
    }
}

impl DestinationPolicy {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Bounds the messages that are held only in memory.
    pub fn max_memory_bytes(mut self, bytes: u64) -> Self {
        self.max_memory_bytes = bytes;
        self
    }

    /// Bounds the messages that are on disk.
    pub fn max_stored_bytes(mut self, bytes: u64) -> Self {
        self.max_stored_bytes = Some(bytes);
        self
    }

    /// Bounds the number of messages.
    pub fn max_messages(mut self, messages: u64) -> Self {
        self.max_messages = Some(messages);
        self
    }

    /// Sets what a send does at a bound.
    pub fn overflow(mut self, overflow: Overflow) -> Self {
        self.overflow = overflow;
        self
    }

    /// Sets how long a blocked send waits.
    pub fn send_timeout(mut self, timeout: Duration) -> Self {
        self.send_timeout = timeout;
        self
    }

    /// Sets the retry rules.
    pub fn redelivery(mut self, policy: RedeliveryPolicy) -> Self {
        self.redelivery = policy;
        self
    }

    /// Sets where dead letters go.
    pub fn dead_letter_queue(mut self, queue: Destination) -> Self {
        self.dead_letter_queue = Some(queue);
        self
    }

    /// Limits how often messages are delivered.
    pub fn rate(mut self, rate: Rate) -> Self {
        self.rate = Some(rate);
        self
    }

    /// Limits the messages that consumers hold unacknowledged.
    pub fn max_in_flight(mut self, messages: u32) -> Self {
        self.max_in_flight = Some(messages);
        self
    }

    /// Has a topic keep each message for this long.
    pub fn retain(mut self, time: Duration) -> Self {
        self.retain = Some(time);
        self
    }

    /// Has a topic keep this much of its newest messages.
    pub fn retain_bytes(mut self, bytes: u64) -> Self {
        self.retain_bytes = Some(bytes);
        self
    }

    /// Names the property whose value is a retained message's key.
    pub fn last_value_key(mut self, property: impl Into<String>) -> Self {
        self.last_value_key = Some(property.into());
        self
    }

    /// Whether it limits the rate or the messages in flight.
    pub fn is_paced(&self) -> bool {
        self.rate.is_some() || self.max_in_flight.is_some()
    }

    /// Whether a topic with this policy keeps its messages.
    pub fn retains(&self) -> bool {
        self.retain.is_some() || self.retain_bytes.is_some()
    }

    /// Checks each setting alone.
    pub(crate) fn validate(&self) -> Result<()> {
        let refuse = |description| Err(Error::new(ErrorKind::InvalidConfiguration, description));
        if [Some(self.max_memory_bytes), self.max_stored_bytes, self.max_messages]
            .contains(&Some(0))
        {
            return refuse("a destination's bound is 0, so nothing fits; raise it".to_owned());
        }
        if self.max_in_flight == Some(0) {
            return refuse(
                "max-in-flight is 0; allow at least 1 message, or pause the queue".into(),
            );
        }
        if self.retain == Some(Duration::ZERO) || self.retain_bytes == Some(0) {
            return refuse("retain or retain-size is 0; raise it, or leave it out".into());
        }
        if let Some(key) = self.last_value_key.as_deref().filter(|key| !is_identifier(key)) {
            return refuse(format!(
                "last-value-key is {}; give the name of a property",
                quoted(key)
            ));
        }
        match &self.dead_letter_queue {
            Some(queue) if queue.is_topic() || queue.is_temporary() => {
                refuse(format!("dead letters cannot go to {queue}; name a lasting queue"))
            }
            _ => self.redelivery.validate(),
        }
    }

    fn validate_whole(&self) -> Result<()> {
        if self.last_value_key.is_some() && !self.retains() {
            let description =
                "last-value-key needs a topic that keeps its messages; add retain or retain-size";
            return Err(Error::new(ErrorKind::InvalidConfiguration, description));
        }
        self.validate()
    }
}

/// [`DestinationPolicy`] values, matched to destinations by pattern.
///
/// ```
/// # use jms_api::{Destination, DestinationPolicy, Overflow, Policies};
/// let lossy = DestinationPolicy::new().max_messages(1000).overflow(Overflow::DropOldest);
/// let policies = Policies::new().with("topic:prices.>", lossy.clone())?;
/// assert_eq!(policies.for_destination(&Destination::topic("prices.gold")?), &lossy);
/// # Ok::<(), jms_api::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policies {
    rules: Vec<(Destination, DestinationPolicy)>,
    fallback: DestinationPolicy,
}

impl Policies {
    /// The default policy for every destination.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a rule; the first one that matches wins. The pattern is written like a destination,
    /// and `*` and `>` levels work for queues too. A wildcard subscription is matched by its
    /// pattern's text.
    ///
    /// It fails with `InvalidDestination` for a malformed pattern, and with `InvalidConfiguration`
    /// for a bound of 0, dead letters that go to anything but a lasting queue, or a queue that retains.
    pub fn with(mut self, pattern: &str, policy: DestinationPolicy) -> Result<Self> {
        policy.validate_whole()?;
        let pattern: Destination = pattern.parse()?;
        if pattern.is_queue() && policy.retains() {
            let description = format!("{pattern} cannot retain messages; only a topic can");
            return Err(Error::new(ErrorKind::InvalidConfiguration, description));
        }
        self.rules.push((pattern, policy));
        Ok(self)
    }

    /// Sets the policy of destinations that no rule matches. It is checked as a [rule](Self::with) is.
    pub fn with_fallback(mut self, policy: DestinationPolicy) -> Result<Self> {
        policy.validate_whole()?;
        self.fallback = policy;
        Ok(self)
    }

    /// The policy of destinations that no rule matches.
    pub fn fallback(&self) -> &DestinationPolicy {
        &self.fallback
    }

    /// Each rule's pattern and policy, in order.
    pub fn rules(&self) -> impl Iterator<Item = (&Destination, &DestinationPolicy)> {
        self.rules.iter().map(|(pattern, policy)| (pattern, policy))
    }

    /// Every rule's policy, and the fallback.
    pub fn iter(&self) -> impl Iterator<Item = &DestinationPolicy> {
        self.rules.iter().map(|(_, policy)| policy).chain([&self.fallback])
    }

    /// The policy of a destination.
    pub fn for_destination(&self, destination: &Destination) -> &DestinationPolicy {
        let matching = self.rules.iter().find(|(pattern, _)| {
            pattern.kind() == destination.kind() && levels_match(pattern.name(), destination.name())
        });
        matching.map_or(&self.fallback, |(_, policy)| policy)
    }

    /// For a provider: fails with `Unsupported` if any policy needs more than is `offered`.
    pub fn check_offered(&self, provider: &str, offered: Capabilities) -> Result<()> {
        let needs = [
            (Capability::Pacing, "rate and max-in-flight", self.iter().any(|one| one.is_paced())),
            (Capability::Retention, "retain and retain-size", self.iter().any(|one| one.retains())),
        ];
        match needs.into_iter().find(|(needed, _, is_used)| *is_used && !offered.has(*needed)) {
            Some((capability, settings, _)) => Err(Error::new(
                ErrorKind::Unsupported,
                format!(
                    "{provider} does not offer {capability}; leave out {settings}, or use another \
                     provider"
                ),
            )),
            None => Ok(()),
        }
    }

    /// Whether a queue takes dead letters, by its name or because a policy sends them there.
    pub fn is_dead_letter_queue(&self, queue: &Destination) -> bool {
        queue.is_dead_letter_queue()
            || self.iter().any(|policy| policy.dead_letter_queue.as_ref() == Some(queue))
    }
}
