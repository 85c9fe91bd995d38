//! The headers and properties that a selector can name, and their values in a message.

use std::cell::OnceCell;
use std::fmt::{self, Write};

use smallvec::SmallVec;

use super::number::Number;
use crate::{Envelope, MessageId, PropertyValue};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Field {
    Header(Header),
    Property(Box<str>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Header {
    CorrelationId,
    DeliveryMode,
    MessageId,
    Priority,
    Timestamp,
    Type,
}

impl Field {
    /// `None` for the headers that JMS keeps out of selectors.
    pub(super) fn named(name: &str) -> Option<Self> {
        Some(Self::Header(match name {
            "JMSCorrelationID" => Header::CorrelationId,
            "JMSDeliveryMode" => Header::DeliveryMode,
            "JMSMessageID" => Header::MessageId,
            "JMSPriority" => Header::Priority,
            "JMSTimestamp" => Header::Timestamp,
            "JMSType" => Header::Type,
            "JMSDeliveryTime" | "JMSDestination" | "JMSExpiration" | "JMSRedelivered"
            | "JMSReplyTo" => return None,
            _ => return Some(Self::Property(name.into())),
        }))
    }
}

/// What a field or an expression comes to. `Null` also stands for the truth value unknown.
#[derive(Clone, Copy)]
pub(super) enum Operand<'a> {
    Null,
    Boolean(bool),
    Number(Number),
    String(&'a str),
}

impl<'a> From<&'a PropertyValue> for Operand<'a> {
    fn from(value: &'a PropertyValue) -> Self {
        match value {
            PropertyValue::Boolean(value) => Self::Boolean(*value),
            PropertyValue::Byte(value) => Self::Number(Number::Int((*value).into())),
            PropertyValue::Short(value) => Self::Number(Number::Int((*value).into())),
            PropertyValue::Int(value) => Self::Number(Number::Int(*value)),
            PropertyValue::Long(value) => Self::Number(Number::Long(*value)),
            PropertyValue::Float(value) => Self::Number(Number::Float(*value)),
            PropertyValue::Double(value) => Self::Number(Number::Double(*value)),
            PropertyValue::String(value) => Self::String(value),
        }
    }
}

/// One message, as selectors see it. Properties set on receipt are not in an envelope, so they
/// are NULL.
pub(super) struct Fields<'a> {
    envelope: &'a Envelope,
    message_id: OnceCell<IdText>,
}

impl<'a> Fields<'a> {
    pub(super) fn of(envelope: &'a Envelope) -> Self {
        Self { envelope, message_id: OnceCell::new() }
    }

    pub(super) fn get(&self, field: &Field) -> Operand<'_> {
        match field {
            Field::Header(header) => self.header(*header),
            Field::Property(name) => self.property(name),
        }
    }

    pub(super) fn property(&self, name: &str) -> Operand<'_> {
        self.envelope.message().property_value(name).map_or(Operand::Null, Operand::from)
    }

    pub(super) fn header(&self, header: Header) -> Operand<'_> {
        let (headers, message) = (self.envelope.headers(), self.envelope.message());
        let text = match header {
            Header::Priority => {
                return Operand::Number(Number::Int(headers.priority.level().into()));
            }
            Header::Timestamp => {
                let timestamp = i64::try_from(headers.timestamp).unwrap_or(i64::MAX);
                return Operand::Number(Number::Long(timestamp));
            }
            Header::CorrelationId => message.correlation_id(),
            Header::DeliveryMode => Some(headers.delivery_mode.as_str()),
            Header::MessageId => {
                self.message_id.get_or_init(|| IdText::of(&headers.message_id)).as_str()
            }
            Header::Type => message.message_type(),
        };
        text.map_or(Operand::Null, Operand::String)
    }
}

/// A message id formatted on the stack, with room for the longest.
struct IdText(SmallVec<[u8; 1024]>);

impl IdText {
    fn of(id: &MessageId) -> Self {
        let mut text = Self(SmallVec::new());
        // Writing to memory cannot fail.
        let _ = write!(text, "{id}");
        text
    }

    fn as_str(&self) -> Option<&str> {
        str::from_utf8(&self.0).ok()
    }
}

impl Write for IdText {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.extend_from_slice(text.as_bytes());
        Ok(())
    }
}
