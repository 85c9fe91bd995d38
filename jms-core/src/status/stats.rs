//! Counts of messages.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Destination, Subscription};

/// The messages of a queue or subscription that are not yet acknowledged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Backlog {
    /// How many there are.
    pub messages: u64,
    /// Roughly the room that they take, in memory and on disk.
    pub bytes: u64,
    /// Whether they have reached a bound at which sends wait.
    pub is_full: bool,
}

/// What came of the messages of a [`Selection`](crate::Selection).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Swept {
    /// Those that were purged, moved, redriven or retried, or in a dry run would have been.
    pub messages: u64,
    /// Those that were left because a consumer holds them.
    pub in_flight: u64,
    /// Those that were left because nothing would take them: no subscription matches, another
    /// message waits under the same delay key, or a dead letter names nowhere to return to.
    pub stranded: u64,
}

/// The state of a queue or of a subscription.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Stats {
    /// The queue, or the topic or pattern that is subscribed to.
    pub destination: Destination,
    /// Absent for a queue, and for a topic itself, which is listed if it retains messages, holds some
    /// back, or is paused and has no subscription.
    pub subscription: Option<Subscription>,
    /// The client id that the subscription belongs to.
    pub client_id: Option<String>,
    /// The subscription's selector.
    pub selector: Option<String>,
    /// All the messages that are not yet acknowledged, the delayed and those in flight among them.
    pub depth: u64,
    /// Those that wait for their delivery time.
    pub delayed: u64,
    /// Those that have failed or are snoozed, and wait for their next attempt.
    pub backing_off: u64,
    /// How soon the first of those can be delivered again.
    pub next_attempt: Option<Duration>,
    /// Why that one failed, if an error was given.
    pub last_error: Option<String>,
    /// Those that consumers hold.
    pub in_flight: u64,
    /// Roughly the room that all of them take, in memory and on disk.
    pub bytes: u64,
    /// How long ago the oldest message that is not delayed became due.
    pub oldest_age: Option<Duration>,
    /// The consumers, with those that have closed and still hold messages.
    pub consumers: Vec<ConsumerStats>,
    /// Whether delivery is [paused](crate::Admin::pause).
    pub is_paused: bool,
    /// Whether the messages wait here to be passed to another peer.
    pub is_outbound: bool,
    /// For a topic itself, the messages that it retains.
    pub retained: u64,
    /// Roughly the room that those take.
    pub retained_bytes: u64,
    /// For a subscription, whether retained messages are still to come beside its `depth`.
    pub is_replaying: bool,
    /// What an [`Admin`](crate::Admin) knows the subscription by, if the provider offers inspection.
    pub subscription_id: Option<u64>,
    /// Whether it has reached a bound at which sends wait.
    pub is_full: bool,
    /// Counts the messages that leave it, for rates. The count starts again from 0 whenever the
    /// provider has restarted, or has forgotten a queue that was empty and had no consumer.
    pub departed: u64,
}

impl Stats {
    /// Of a destination that has nothing.
    pub fn new(destination: Destination) -> Self {
        Self {
            destination,
            subscription: None,
            client_id: None,
            selector: None,
            depth: 0,
            delayed: 0,
            backing_off: 0,
            next_attempt: None,
            last_error: None,
            in_flight: 0,
            bytes: 0,
            oldest_age: None,
            consumers: Vec::new(),
            is_paused: false,
            is_outbound: false,
            retained: 0,
            retained_bytes: 0,
            is_replaying: false,
            subscription_id: None,
            is_full: false,
            departed: 0,
        }
    }

    /// Roughly the memory that it takes, for budgets.
    pub fn footprint(&self) -> usize {
        const FIXED_BYTES: usize = 512;
        let selectors = self.consumers.iter().map(|one| &one.selector).chain([&self.selector]);
        let text_bytes = |text: &Option<String>| text.as_ref().map_or(0, String::len);
        selectors.map(|selector| FIXED_BYTES + text_bytes(selector)).sum::<usize>()
            + text_bytes(&self.last_error)
    }
}

/// One consumer of a queue or subscription.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ConsumerStats {
    /// Its program, process id and client id, as its connection gives them: a label, not proof.
    pub holder: String,
    /// Its selector, if it reads a queue.
    pub selector: Option<String>,
    /// The messages that it holds.
    pub in_flight: u64,
}

/// One connection to a provider.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ConnectionStats {
    /// What [`Admin::close_connection`](crate::Admin::close_connection) takes.
    pub id: u64,
    /// Its program, process id and client id, as it gives them: a label, not proof.
    pub holder: String,
    /// Its open consumers.
    pub consumers: u64,
    /// The messages that it holds.
    pub in_flight: u64,
}
