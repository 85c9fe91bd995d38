//! A message as an application sees it.

use std::time::SystemTime;

use bytes::Bytes;
use serde::de::DeserializeOwned;

use super::{
    Body, DeliveryMode, Envelope, FromValue, Headers, MapBody, Message, MessageId, Priority,
    PropertyValue, StreamReader, property_names,
};
use crate::runtime::time_of;
use crate::{Destination, Result};

/// A message that was received or browsed. It cannot be changed, is cheap to clone, and stays
/// readable after its session has closed.
///
/// Reading the body as another kind than it is fails with `MessageFormat`.
///
/// ```
/// use jms_api::{Destination, Envelope, Headers, Message, MessageId, ReceivedMessage};
///
/// // One for testing a handler, with no provider.
/// let headers = Headers::new(MessageId::from_parts([0; 16], 1), Destination::queue("sums")?, 0);
/// let sum = ReceivedMessage::new(Envelope::new(headers, Message::text("[1, 2]")), 2);
/// assert_eq!(sum.decode::<Vec<u32>>()?, [1, 2]);
/// assert!(sum.is_redelivered());
/// # Ok::<(), jms_api::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct ReceivedMessage {
    envelope: Envelope,
    delivery_count: u32,
    pub(crate) is_last_attempt: bool,
    pub(crate) snoozes: u16,
    receipt_properties: Vec<(&'static str, PropertyValue)>,
}

impl ReceivedMessage {
    /// The `delivery_count`th hand-over of a message, counting from 1.
    pub fn new(envelope: Envelope, delivery_count: u32) -> Self {
        let delivery_count = delivery_count.max(1);
        Self {
            envelope,
            delivery_count,
            is_last_attempt: false,
            snoozes: 0,
            receipt_properties: Vec::new(),
        }
    }

    pub(crate) fn stamp(&mut self, name: &'static str, value: impl Into<PropertyValue>) {
        self.receipt_properties.push((name, value.into()));
    }

    /// The headers that the send assigned.
    pub fn headers(&self) -> &Headers {
        self.envelope.headers()
    }

    /// `JMSMessageID`.
    pub fn message_id(&self) -> &MessageId {
        &self.headers().message_id
    }

    /// `JMSDestination`.
    pub fn destination(&self) -> &Destination {
        &self.headers().destination
    }

    /// `JMSDeliveryMode`.
    pub fn delivery_mode(&self) -> DeliveryMode {
        self.headers().delivery_mode
    }

    /// `JMSPriority`.
    pub fn priority(&self) -> Priority {
        self.headers().priority
    }

    /// `JMSCorrelationID`.
    pub fn correlation_id(&self) -> Option<&str> {
        self.envelope.message().correlation_id()
    }

    /// `JMSReplyTo`.
    pub fn reply_to(&self) -> Option<&Destination> {
        self.envelope.message().reply_to()
    }

    /// `JMSType`.
    pub fn message_type(&self) -> Option<&str> {
        self.envelope.message().message_type()
    }

    /// `JMSRedelivered`: whether an application may have seen this message before.
    pub fn is_redelivered(&self) -> bool {
        self.delivery_count > 1
    }

    /// `JMSXDeliveryCount`: 1 on the first delivery.
    pub fn delivery_count(&self) -> u32 {
        self.delivery_count
    }

    /// Whether the message is dead-lettered if this delivery fails. It is false where only the
    /// broker knows its limit.
    pub fn is_last_attempt(&self) -> bool {
        self.is_last_attempt
    }

    /// How many of the earlier deliveries were [snoozed](crate::Delivery::snooze), up to 65,535.
    pub fn snoozes(&self) -> u32 {
        self.snoozes.into()
    }

    /// For a message of a [`Schedule`](crate::Schedule), the time of its occurrence.
    pub fn scheduled_time(&self) -> Option<SystemTime> {
        let millis: i64 = self.property(property_names::SCHEDULED_TIME).ok()??;
        time_of(u64::try_from(millis).ok()?)
    }

    /// `JMSXGroupID`.
    pub fn group(&self) -> Option<&str> {
        self.envelope.message().group()
    }

    /// Reads a property as `T`; see [`FromValue`]. An unset property is `None`.
    pub fn property<T: FromValue>(&self, name: &str) -> Result<Option<T>> {
        if let Some(value) = self.envelope.message().property_value(name) {
            return value.read().map(Some);
        }
        let found = self.set_on_receipt().find(|(held, _)| *held == name);
        found.map(|(_, value)| value.read()).transpose()
    }

    /// All properties, those set on receipt included.
    pub fn properties(&self) -> impl Iterator<Item = (&str, PropertyValue)> {
        let sent = self.envelope.message().properties();
        sent.map(|(name, value)| (name, value.clone())).chain(self.set_on_receipt())
    }

    fn set_on_receipt(&self) -> impl Iterator<Item = (&str, PropertyValue)> {
        let count = i32::try_from(self.delivery_count).unwrap_or(i32::MAX);
        std::iter::once((property_names::DELIVERY_COUNT, count.into()))
            .chain(self.receipt_properties.iter().map(|(name, value)| (*name, value.clone())))
    }

    /// The body.
    pub fn body(&self) -> &Body {
        self.envelope.message().body()
    }

    /// The text of a text message.
    pub fn text(&self) -> Result<&str> {
        self.body().text()
    }

    /// The bytes of a bytes message.
    pub fn bytes(&self) -> Result<&Bytes> {
        self.body().bytes()
    }

    /// The entries of a map message.
    pub fn map(&self) -> Result<&MapBody> {
        self.body().map()
    }

    /// A reader at the start of a stream message.
    pub fn stream(&self) -> Result<StreamReader<'_>> {
        self.body().stream()
    }

    /// Decodes an object message.
    pub fn object<T: DeserializeOwned>(&self) -> Result<T> {
        self.body().object()
    }

    /// Decodes an object message, or JSON in a text or bytes message, as other languages and the
    /// `jms` command send it.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T> {
        self.body().decode()
    }

    /// A copy to change or send on, without what the send and the receipt assigned.
    pub fn to_message(&self) -> Message {
        self.envelope.message().clone()
    }

    /// The message as it was sent.
    pub fn envelope(&self) -> &Envelope {
        &self.envelope
    }
}
