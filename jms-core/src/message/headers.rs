//! The headers that a send assigns.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::MessageId;
use crate::{Destination, Error, ErrorKind, Result};

/// `JMSDeliveryMode`: whether a message outlives a restart of its provider.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum DeliveryMode {
    /// Stored before the send returns, and delivered once.
    #[default]
    Persistent,
    /// Held in memory, and delivered at most once.
    NonPersistent,
}

impl DeliveryMode {
    /// The name that selectors use: `PERSISTENT` or `NON_PERSISTENT`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Persistent => "PERSISTENT",
            Self::NonPersistent => "NON_PERSISTENT",
        }
    }
}

impl fmt::Display for DeliveryMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// `JMSPriority`: from 0 to 9, and 4 by default. Higher priorities are delivered first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "u8", into = "u8")]
pub struct Priority(u8);

impl Priority {
    /// Priority 0.
    pub const LOWEST: Self = Self(0);
    /// Priority 4.
    pub const DEFAULT: Self = Self(4);
    /// Priority 9.
    pub const HIGHEST: Self = Self(9);

    /// The priority of this level. One above 9 fails with `InvalidArgument`.
    pub fn new(level: u8) -> Result<Self> {
        if level > Self::HIGHEST.0 {
            let description = format!("priority {level} is out of range; use 0 to 9");
            return Err(Error::new(ErrorKind::InvalidArgument, description));
        }
        Ok(Self(level))
    }

    /// The level, from 0 to 9.
    pub fn level(self) -> u8 {
        self.0
    }
}

impl Default for Priority {
    fn default() -> Self {
        Self::DEFAULT
    }
}

impl fmt::Display for Priority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl TryFrom<u8> for Priority {
    type Error = Error;

    fn try_from(level: u8) -> Result<Self> {
        Self::new(level)
    }
}

impl From<Priority> for u8 {
    fn from(priority: Priority) -> Self {
        priority.0
    }
}

/// The headers that a send assigns. Times are milliseconds since the Unix epoch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Headers {
    /// `JMSMessageID`.
    pub message_id: MessageId,
    /// `JMSDestination`: where the message was sent.
    pub destination: Destination,
    /// `JMSDeliveryMode`.
    pub delivery_mode: DeliveryMode,
    /// `JMSPriority`.
    pub priority: Priority,
    /// `JMSTimestamp`: when the send was called.
    pub timestamp: u64,
    /// `JMSExpiration`: when the message is discarded, or 0 for never.
    pub expiration: u64,
    /// `JMSDeliveryTime`: the earliest time at which the message is delivered.
    pub delivery_time: u64,
}

impl Headers {
    /// Headers with the default mode and priority, no expiry and no delay.
    pub fn new(message_id: MessageId, destination: Destination, timestamp: u64) -> Self {
        Self {
            message_id,
            destination,
            delivery_mode: DeliveryMode::default(),
            priority: Priority::default(),
            timestamp,
            expiration: 0,
            delivery_time: timestamp,
        }
    }

    /// Whether the message's time to live has run out at `now`.
    pub fn is_expired_at(&self, now: u64) -> bool {
        self.expiration != 0 && self.expiration <= now
    }
}
