//! What one connection may send and hold.

use crate::destination::{LONGEST_NAME_BYTES, name_problem};
use crate::error::quoted;
use crate::property_names::{
    APP_ID, DEAD_LETTER_CLIENT_ID, DEAD_LETTER_DELIVERIES, DEAD_LETTER_ORIGIN, DEAD_LETTER_REASON,
    DEAD_LETTER_SUBSCRIPTION, PRODUCER_TXID, USER_ID,
};
use crate::{Destination, Envelope, Error, ErrorKind, Message, Result, Selector};

const MIB: usize = 1 << 20;
/// What sending and dead-lettering add to a message, which may be at its limits already.
const STAMPS: [&str; 8] = [
    APP_ID,
    USER_ID,
    PRODUCER_TXID,
    DEAD_LETTER_REASON,
    DEAD_LETTER_ORIGIN,
    DEAD_LETTER_SUBSCRIPTION,
    DEAD_LETTER_CLIENT_ID,
    DEAD_LETTER_DELIVERIES,
];
/// How much larger than the limit a message may have been as AMQP.
const MOST_ORIGINAL_BYTES: usize = 1 << 20;
const MOST_STAMP_BYTES: usize = 32 << 10;

/// What one connection may send and hold. Each field names its URL parameter and its default.
///
/// ```
/// let mut limits = jms_api::Limits::default();
/// limits.max_message_bytes = 64 << 20;
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// A message's [size](Message::size): `max-message-size`, 16 MiB, at most 256 MiB.
    pub max_message_bytes: usize,
    /// Properties on one message: `max-properties`, 1,024, at most 65,536.
    pub max_properties: usize,
    /// The name of a destination, subscription, client or stream: `max-name-size`, 255 bytes, at
    /// most 4,096.
    pub max_name_bytes: usize,
    /// A selector's text: `max-selector-size`, 64 KiB.
    pub max_selector_bytes: usize,
    /// A selector's nesting: `max-selector-depth`, 128.
    pub max_selector_depth: usize,
    /// The memory that one transaction's sends and records take: `max-transaction-size`, 128 MiB,
    /// at most 512 MiB.
    pub max_transaction_bytes: usize,
    /// Messages that one session has received and not settled: `max-unacknowledged`, 65,536.
    pub max_unacknowledged: usize,
    /// The memory that those take: `max-unacknowledged-size`, 256 MiB.
    pub max_unacknowledged_bytes: usize,
    /// The memory that one producer's unconfirmed sends take: `send-window`, 4 MiB. One message
    /// may overdraw it.
    pub send_window_bytes: usize,
}

/// The memory that a transaction's sends and records take.
#[derive(Clone, Copy, Default)]
pub(crate) struct TransactionSize {
    bytes: usize,
    /// The most that one message takes beyond its stored size. That much is not held against the
    /// limit, so that the largest map which can be sent at all fits a transaction too.
    allowance: usize,
}

impl TransactionSize {
    pub(crate) fn with_send(self, envelope: &Envelope) -> Self {
        let allowance = self.allowance.max(envelope.footprint() - envelope.stored_size());
        Self { bytes: self.bytes + envelope.footprint(), allowance }
    }

    pub(crate) fn with_change(self, footprint: usize) -> Self {
        Self { bytes: self.bytes + footprint, ..self }
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_message_bytes: 16 * MIB,
            max_properties: 1024,
            max_name_bytes: 255,
            max_selector_bytes: 64 << 10,
            max_selector_depth: 128,
            max_transaction_bytes: 128 * MIB,
            max_unacknowledged: 65_536,
            max_unacknowledged_bytes: 256 * MIB,
            send_window_bytes: 4 * MIB,
        }
    }
}

impl Limits {
    pub(crate) fn validate(&self) -> Result<()> {
        let ranges = [
            ("max-message-size", self.max_message_bytes, 256 * MIB),
            ("max-properties", self.max_properties, 65_536),
            ("max-name-size", self.max_name_bytes, LONGEST_NAME_BYTES),
            ("max-selector-size", self.max_selector_bytes, Selector::MAX_BYTES),
            ("max-selector-depth", self.max_selector_depth, Selector::MAX_DEPTH),
            ("max-transaction-size", self.max_transaction_bytes, 512 * MIB),
            ("max-unacknowledged", self.max_unacknowledged, 16 << 20),
            ("max-unacknowledged-size", self.max_unacknowledged_bytes, usize::MAX),
            ("send-window", self.send_window_bytes, 512 * MIB),
        ];
        match ranges.into_iter().find(|(_, value, most)| !(1..=*most).contains(value)) {
            Some((name, value, most)) => Err(Error::new(
                ErrorKind::InvalidConfiguration,
                format!("{name} is {value}; set it from 1 to {most}"),
            )),
            None => Ok(()),
        }
    }

    /// Stamps do not count, so that any message that was stored can be sent again.
    pub(crate) fn check_message(&self, message: &Message) -> Result<()> {
        let (mut size, mut properties) = (message.size(), message.properties().len());
        if size > self.max_message_bytes || properties > self.max_properties {
            let mut unstamped = message.clone();
            STAMPS.into_iter().for_each(|name| drop(unstamped.remove_property(name)));
            size = unstamped.size().max(size.saturating_sub(MOST_STAMP_BYTES));
            properties = unstamped.properties().len();
        }
        let original = message.original().map_or(0, |original| original.len());
        size = size.max(original.saturating_sub(MOST_ORIGINAL_BYTES));
        let description = if size > self.max_message_bytes {
            format!(
                "the message is {size} bytes and the limit is {}; split it, or raise \
                 max-message-size",
                self.max_message_bytes
            )
        } else if properties > self.max_properties {
            format!(
                "the message has {properties} properties and the limit is {}; move some into the \
                 body, or raise max-properties",
                self.max_properties
            )
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::LimitExceeded, description))
    }

    pub(crate) fn check_transaction(&self, size: TransactionSize) -> Result<()> {
        let limit = self.max_transaction_bytes;
        if size.bytes - size.allowance <= limit {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::LimitExceeded,
            format!(
                "the transaction would pass its limit of {limit} bytes; commit more often, or raise \
                 max-transaction-size"
            ),
        ))
    }

    pub(crate) fn check_destination(&self, destination: &Destination) -> Result<()> {
        if destination.is_temporary() {
            return Ok(());
        }
        let name = destination.name_within_limit();
        self.check_length("destination name", name, ErrorKind::InvalidDestination)
    }

    pub(crate) fn check_name(&self, what: &str, name: &str, kind: ErrorKind) -> Result<()> {
        match name_problem(name) {
            Some(problem) => {
                Err(Error::new(kind, format!("the {what} {} {problem}", quoted(name))))
            }
            None => self.check_length(what, name, kind),
        }
    }

    fn check_length(&self, what: &str, name: &str, kind: ErrorKind) -> Result<()> {
        if name.len() <= self.max_name_bytes {
            return Ok(());
        }
        let (shown, length, limit) = (quoted(name), name.len(), self.max_name_bytes);
        Err(Error::new(
            kind,
            format!(
                "the {what} {shown} is {length} bytes and the limit is {limit}; shorten it, or \
                 raise max-name-size"
            ),
        ))
    }

    /// Gives `None` for a selector that selects everything.
    pub(crate) fn parse_selector(&self, text: Option<&str>) -> Result<Option<Selector>> {
        let Some(text) = text else { return Ok(None) };
        let selector =
            Selector::parse_within(text, self.max_selector_bytes, self.max_selector_depth)?;
        Ok((!selector.selects_all()).then_some(selector))
    }
}
