//! A message's properties, and the rules for their names.

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::PropertyValue;
use super::memory::{trim_text, trim_vec};
use crate::error::quoted;
use crate::identifier::{is_identifier, is_reserved_word};
use crate::{Error, ErrorKind, Result};

/// Names of the properties that the standard or this library defines.
pub mod property_names {
    /// How many times the message has been handed to an application, from 1. Set on receipt.
    pub const DELIVERY_COUNT: &str = "JMSXDeliveryCount";
    /// The group, a string: its messages go to one consumer at a time, in order.
    pub const GROUP_ID: &str = "JMSXGroupID";
    /// The message's place in its group, an int from 1. It is carried, not checked.
    pub const GROUP_SEQ: &str = "JMSXGroupSeq";
    /// The sending application, if its connection names one.
    pub const APP_ID: &str = "JMSXAppID";
    /// The sending user. A server that has users sets it; elsewhere it is the sender's own label.
    pub const USER_ID: &str = "JMSXUserID";
    /// The transaction that sent the message, if the sender's connection asks for it.
    pub const PRODUCER_TXID: &str = "JMSXProducerTXID";
    /// The transaction that received the message, if the receiver's connection asks for it.
    pub const CONSUMER_TXID: &str = "JMSXConsumerTXID";
    /// When the message was received, if the receiver's connection asks for it.
    pub const RCV_TIMESTAMP: &str = "JMSXRcvTimestamp";
    /// When browsing as an operator: 1 waiting for its time, 2 ready, 4 held by a consumer.
    pub const STATE: &str = "JMSXState";
    /// When browsing as an operator, on a message that is held: who holds it.
    pub const HOLDER: &str = "JMS_Holder";
    /// When browsing as an operator, on a message that has failed: the last error, if one was given.
    pub const LAST_ERROR: &str = "JMS_LastError";
    /// When browsing as an operator, on a message that is backing off: when it can be delivered
    /// again, in milliseconds since the Unix epoch.
    pub const NEXT_ATTEMPT: &str = "JMS_NextAttempt";
    /// On a dead letter: why it was given up on.
    pub const DEAD_LETTER_REASON: &str = "JMS_DeadLetterReason";
    /// On a dead letter: the destination that it was sent to, such as `queue:orders`.
    pub const DEAD_LETTER_ORIGIN: &str = "JMS_DeadLetterOrigin";
    /// On a dead letter from a named subscription: that name.
    pub const DEAD_LETTER_SUBSCRIPTION: &str = "JMS_DeadLetterSubscription";
    /// On a dead letter from a named subscription: the client id that it belongs to, if any.
    pub const DEAD_LETTER_CLIENT_ID: &str = "JMS_DeadLetterClientId";
    /// On a dead letter: how many times it had been delivered.
    pub const DEAD_LETTER_DELIVERIES: &str = "JMS_DeadLetterDeliveries";
    /// On a message that was sent with a [delay key](crate::SendOptions::delay_key): that key.
    pub const DELAY_KEY: &str = "JMS_DelayKey";
    /// On a message of a [schedule](crate::Schedule): its name.
    pub const SCHEDULE: &str = "JMS_Schedule";
    /// On a message of a schedule: the time of its occurrence, in milliseconds since the Unix epoch.
    pub const SCHEDULED_TIME: &str = "JMS_ScheduledTime";
    /// The trace and the span that sent the message, as W3C Trace Context writes them.
    pub const TRACEPARENT: &str = "traceparent";
    /// What tracing systems add to [`TRACEPARENT`].
    pub const TRACESTATE: &str = "tracestate";

    /// The properties that exist only on a received message, and that a sender cannot set.
    pub const SET_ON_RECEIPT: &[&str] =
        &[DELIVERY_COUNT, CONSUMER_TXID, RCV_TIMESTAMP, STATE, HOLDER, LAST_ERROR, NEXT_ATTEMPT];
}

const LONGEST_FOREIGN_NAME_BYTES: usize = 255;
const HEADER_NAMES: [&str; 11] = [
    "JMSCorrelationID",
    "JMSDeliveryMode",
    "JMSDeliveryTime",
    "JMSDestination",
    "JMSExpiration",
    "JMSMessageID",
    "JMSPriority",
    "JMSRedelivered",
    "JMSReplyTo",
    "JMSTimestamp",
    "JMSType",
];

/// Sorted by name. Messages have few properties, so a vector beats a map.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Vec<(String, PropertyValue)>")]
pub(crate) struct Properties(Vec<(SmolStr, PropertyValue)>);

impl Properties {
    fn position(&self, name: &str) -> Result<usize, usize> {
        self.0.binary_search_by(|(held, _)| held.as_str().cmp(name))
    }

    pub(crate) fn get(&self, name: &str) -> Option<&PropertyValue> {
        self.position(name).ok().map(|at| &self.0[at].1)
    }

    pub(crate) fn set(&mut self, name: &str, value: PropertyValue) -> Result<()> {
        check(name, &value)?;
        self.set_unchecked(name, value);
        Ok(())
    }

    /// Such a name must still fit a line of text and a variable of the environment.
    pub(crate) fn set_foreign(&mut self, name: &str, value: PropertyValue) -> Result<()> {
        let is_harmless = (1..=LONGEST_FOREIGN_NAME_BYTES).contains(&name.len())
            && !name.starts_with("JMS")
            && !name.contains(|c: char| c.is_control() || c == '=');
        if !is_harmless {
            check(name, &value)?;
        }
        self.set_unchecked(name, value);
        Ok(())
    }

    pub(crate) fn set_unchecked(&mut self, name: &str, value: PropertyValue) {
        match self.position(name) {
            Ok(at) => self.0[at].1 = value,
            Err(_) if self.0.is_empty() => self.0 = vec![(name.into(), value)],
            Err(at) => self.0.insert(at, (name.into(), value)),
        }
    }

    pub(crate) fn remove(&mut self, name: &str) -> Option<PropertyValue> {
        self.position(name).ok().map(|at| self.0.remove(at).1)
    }

    #[inline]
    pub(super) fn trim(&mut self) {
        trim_vec(&mut self.0);
        for (_, value) in &mut self.0 {
            if let PropertyValue::String(text) = value {
                trim_text(text);
            }
        }
    }

    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &PropertyValue)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value))
    }
}

impl TryFrom<Vec<(String, PropertyValue)>> for Properties {
    type Error = Error;

    fn try_from(mut pairs: Vec<(String, PropertyValue)>) -> Result<Self> {
        pairs.sort_by(|left, right| left.0.cmp(&right.0));
        let mut properties = Self::default();
        for (name, value) in pairs {
            properties.set_foreign(&name, value)?;
        }
        Ok(properties)
    }
}

fn check(name: &str, value: &PropertyValue) -> Result<()> {
    use property_names::{APP_ID, GROUP_ID, GROUP_SEQ, PRODUCER_TXID, SET_ON_RECEIPT, USER_ID};

    let refuse = |kind, problem: &str| {
        Err(Error::new(kind, format!("the property {} {problem}", quoted(name))))
    };
    let bad_name = |problem| refuse(ErrorKind::InvalidArgument, problem);
    match (name, value) {
        (GROUP_ID | APP_ID | USER_ID | PRODUCER_TXID, PropertyValue::String(_))
        | (GROUP_SEQ, PropertyValue::Int(_)) => Ok(()),
        (GROUP_ID | APP_ID | USER_ID | PRODUCER_TXID, _) => {
            refuse(ErrorKind::MessageFormat, "must be a string")
        }
        (GROUP_SEQ, _) => refuse(ErrorKind::MessageFormat, "must be an int"),
        _ if !is_identifier(name) => bad_name(
            "has a name that a selector cannot use; start with a letter, `_` or `$`, and go on \
             with those or digits",
        ),
        _ if is_reserved_word(name) => bad_name("is named like a selector keyword; rename it"),
        _ if !name.starts_with("JMS") => Ok(()),
        _ if HEADER_NAMES.contains(&name) => bad_name("is a header; set it as one"),
        _ if SET_ON_RECEIPT.contains(&name) => bad_name("is set on receipt; leave it out"),
        _ if name.starts_with("JMSX") => bad_name("has the reserved prefix JMSX; rename it"),
        _ => Ok(()),
    }
}
