//! Settings of a producer or of one send.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::{DeliveryMode, Destination, Headers, Priority};

/// How a provider recognises a repeated send. It drops the repeat and confirms it, also after a
/// restart, so a send whose outcome was unknown is safe to make again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Dedup {
    /// The application's own key, such as an order number, within one destination.
    Key {
        /// The key.
        key: String,
        /// How long after the first send the key is remembered.
        window: Duration,
    },
    /// A place in a numbered stream of sends. It takes the same room however long the stream
    /// gets, and is remembered until the stream has been idle for 30 days.
    Sequence {
        /// The stream's name, which one sender uses for all its destinations.
        stream: String,
        /// The place. A skipped number can still be sent, until 1,024 later gaps have opened.
        number: u64,
    },
    /// As `Sequence`, for a stream that is soon of no more use. A connection that restores itself
    /// numbers its persistent sends this way.
    Resend {
        /// The stream's name.
        stream: String,
        /// The place.
        number: u64,
        /// How long the stream is remembered once it is idle, up to 30 days.
        window: Duration,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DeliveryTime {
    After(Duration),
    At(SystemTime),
}

/// Settings of a producer, or of one send. What a send leaves unset comes from its producer, and
/// then from the defaults: persistent, priority 4, no expiry, no delay.
///
/// ```
/// # use std::time::Duration;
/// # use jms_api::{Priority, SendOptions};
/// let urgent = SendOptions::new().priority(Priority::HIGHEST).time_to_live(Duration::from_secs(5));
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct SendOptions {
    pub(crate) destination: Option<Destination>,
    pub(crate) delivery_mode: Option<DeliveryMode>,
    pub(crate) priority: Option<Priority>,
    pub(crate) time_to_live: Option<Duration>,
    pub(crate) delivery_time: Option<DeliveryTime>,
    pub(crate) delay_key: Option<Box<str>>,
    pub(crate) dedup: Option<Box<Dedup>>,
    pub(crate) forwarded: Option<Box<Headers>>,
}

impl SendOptions {
    /// Nothing set.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the destination. A producer that has one refuses a send that names one too.
    pub fn to(mut self, destination: &Destination) -> Self {
        self.destination = Some(destination.clone());
        self
    }

    /// The destination, if one is set.
    pub fn destination(&self) -> Option<&Destination> {
        self.destination.as_ref()
    }

    /// Sets the delivery mode.
    pub fn delivery_mode(mut self, mode: DeliveryMode) -> Self {
        self.delivery_mode = Some(mode);
        self
    }

    /// Short for the delivery mode [`DeliveryMode::NonPersistent`].
    pub fn non_persistent(self) -> Self {
        self.delivery_mode(DeliveryMode::NonPersistent)
    }

    /// Sets the priority.
    pub fn priority(mut self, priority: Priority) -> Self {
        self.priority = Some(priority);
        self
    }

    /// Discards the message if it is still undelivered this long after the send. Zero is never.
    pub fn time_to_live(mut self, lifetime: Duration) -> Self {
        self.time_to_live = Some(lifetime);
        self
    }

    /// Holds the message back until this long after the send.
    pub fn delivery_delay(mut self, delay: Duration) -> Self {
        self.delivery_time = Some(DeliveryTime::After(delay));
        self
    }

    /// Holds the message back until this time, in place of any [delay](Self::delivery_delay). A time
    /// that has passed holds nothing back.
    pub fn deliver_at(mut self, time: SystemTime) -> Self {
        self.delivery_time = Some(DeliveryTime::At(time));
        self
    }

    /// Names the message for as long as it is held back. It replaces any message of its destination
    /// that waits under the same key, and [`Session::cancel_delayed`](crate::Session::cancel_delayed)
    /// cancels it. The key is free again once the message is due.
    ///
    /// A topic's message with a key goes to the subscriptions that there are when it is due.
    pub fn delay_key(mut self, key: impl Into<String>) -> Self {
        self.delay_key = Some(key.into().into());
        self
    }

    /// Drops this send if the destination has had one with the same key within `window`. The
    /// repeat is confirmed, also after a restart, so a send whose outcome was unknown is safe to make
    /// again.
    pub fn dedup_key(mut self, key: impl Into<String>, window: Duration) -> Self {
        self.dedup = Some(Box::new(Dedup::Key { key: key.into(), window }));
        self
    }

    /// Drops this send if `stream` has had one with the same number. Unlike keys, a stream takes the
    /// same room however long it gets, and is remembered until it has been idle for 30 days.
    pub fn dedup_sequence(mut self, stream: impl Into<String>, number: u64) -> Self {
        self.dedup = Some(Box::new(Dedup::Sequence { stream: stream.into(), number }));
        self
    }

    /// Passes a message on under its own id and timestamp. It keeps its mode, priority, expiration
    /// and delivery time too, unless these same options set them.
    pub fn forward(mut self, original: &Headers) -> Self {
        self.forwarded = Some(Box::new(original.clone()));
        self
    }
}
