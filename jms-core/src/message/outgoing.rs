//! A message as an application builds it.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::memory::trim_text;
use super::properties::Properties;
use super::{Body, FromValue, MapBody, ObjectBody, PropertyValue, StreamBody, property_names};
use crate::{Destination, Result};

/// A message to send: a body, properties, and the three headers that the application sets.
///
/// It belongs to no session or provider. The send assigns the other [`Headers`](crate::Headers).
///
/// ```
/// # use jms_api::Message;
/// let order = Message::text("2 teas").with_type("order").with_property("region", "eu")?;
/// assert_eq!(order.property::<String>("region")?.as_deref(), Some("eu"));
/// # Ok::<(), jms_api::Error>(())
/// ```
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Message {
    body: Body,
    properties: Properties,
    // Boxed because most messages have none, and a small message moves faster.
    optional: Option<Box<OptionalHeaders>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct OptionalHeaders {
    correlation_id: Option<String>,
    reply_to: Option<Destination>,
    message_type: Option<String>,
    original: Option<Bytes>,
}

impl OptionalHeaders {
    fn size(&self) -> usize {
        let reply_to = self.reply_to.as_ref().map(Destination::name);
        let texts = [self.correlation_id.as_deref(), self.message_type.as_deref(), reply_to];
        texts.into_iter().flatten().map(str::len).sum()
    }
}

impl Message {
    /// A message with this body.
    pub fn new(body: Body) -> Self {
        Self { body, properties: Properties::default(), optional: None }
    }

    /// A message with no body.
    pub fn empty() -> Self {
        Self::default()
    }

    /// A text message.
    pub fn text(text: impl Into<String>) -> Self {
        Self::new(Body::Text(Some(text.into())))
    }

    /// A bytes message.
    ///
    /// A send takes over a buffer that has no other owner, and copies any other, so that a waiting
    /// message never keeps alive more memory than its bounds count.
    pub fn bytes(bytes: impl Into<Bytes>) -> Self {
        Self::new(Body::Bytes(bytes.into()))
    }

    /// A map message.
    pub fn map(map: MapBody) -> Self {
        Self::new(Body::Map(map))
    }

    /// A stream message.
    pub fn stream(stream: StreamBody) -> Self {
        Self::new(Body::Stream(stream))
    }

    /// An object message, as JSON. See [`ObjectBody`] for other encodings.
    ///
    /// It fails with `MessageFormat` for a value that JSON cannot hold.
    pub fn object<T: Serialize + ?Sized>(value: &T) -> Result<Self> {
        Ok(Self::new(Body::Object(ObjectBody::json(value)?)))
    }

    /// The body.
    pub fn body(&self) -> &Body {
        &self.body
    }

    /// The body, to change or replace. The properties stay.
    pub fn body_mut(&mut self) -> &mut Body {
        &mut self.body
    }

    /// Reads a property as `T`; see [`FromValue`]. An unset property is `None`.
    pub fn property<T: FromValue>(&self, name: &str) -> Result<Option<T>> {
        self.property_value(name).map(PropertyValue::read).transpose()
    }

    /// A property as it was set.
    pub fn property_value(&self, name: &str) -> Option<&PropertyValue> {
        self.properties.get(name)
    }

    /// All properties, by name.
    pub fn properties(&self) -> impl ExactSizeIterator<Item = (&str, &PropertyValue)> {
        self.properties.iter()
    }

    /// Sets a property. Its name must be one that a selector can use: a Java identifier that is
    /// neither a keyword nor a header.
    ///
    /// It fails with `InvalidArgument` for any other name, and with `MessageFormat` for a `JMSX`
    /// property of the wrong type.
    pub fn set_property(
        &mut self,
        name: impl AsRef<str>,
        value: impl Into<PropertyValue>,
    ) -> Result<()> {
        self.properties.set(name.as_ref(), value.into())
    }

    /// [`set_property`](Self::set_property), for chaining.
    pub fn with_property(
        mut self,
        name: impl AsRef<str>,
        value: impl Into<PropertyValue>,
    ) -> Result<Self> {
        self.set_property(name, value)?;
        Ok(self)
    }

    /// Removes a property, and returns what it was.
    pub fn remove_property(&mut self, name: &str) -> Option<PropertyValue> {
        self.properties.remove(name)
    }

    /// Removes every property. The body stays.
    pub fn clear_properties(&mut self) {
        self.properties = Properties::default();
    }

    /// Sets `JMSXGroupID`. A group's messages go to one consumer at a time, in order.
    #[must_use]
    pub fn with_group(mut self, group: impl Into<String>) -> Self {
        self.stamp(property_names::GROUP_ID, group.into());
        self
    }

    /// `JMSXGroupID`.
    pub fn group(&self) -> Option<&str> {
        match self.property_value(property_names::GROUP_ID) {
            Some(PropertyValue::String(group)) => Some(group),
            _ => None,
        }
    }

    /// The key that it was [sent with](crate::SendOptions::delay_key), if any.
    pub fn delay_key(&self) -> Option<&str> {
        match self.property_value(property_names::DELAY_KEY)? {
            PropertyValue::String(key) => Some(key),
            _ => None,
        }
    }

    /// Sets `JMSCorrelationID`, to a message id or any text.
    #[must_use]
    pub fn with_correlation_id(mut self, id: impl Into<String>) -> Self {
        self.optional.get_or_insert_default().correlation_id = Some(id.into());
        self
    }

    /// `JMSCorrelationID`.
    pub fn correlation_id(&self) -> Option<&str> {
        self.optional.as_ref()?.correlation_id.as_deref()
    }

    /// Sets `JMSReplyTo`.
    #[must_use]
    pub fn with_reply_to(mut self, destination: Destination) -> Self {
        self.optional.get_or_insert_default().reply_to = Some(destination);
        self
    }

    /// `JMSReplyTo`.
    pub fn reply_to(&self) -> Option<&Destination> {
        self.optional.as_ref()?.reply_to.as_ref()
    }

    /// Sets `JMSType`.
    #[must_use]
    pub fn with_type(mut self, message_type: impl Into<String>) -> Self {
        self.optional.get_or_insert_default().message_type = Some(message_type.into());
        self
    }

    /// `JMSType`.
    pub fn message_type(&self) -> Option<&str> {
        self.optional.as_ref()?.message_type.as_deref()
    }

    /// For a message that came over AMQP, what it takes to give another AMQP client the very same
    /// bytes. Only the AMQP provider understands it, and checks that it still fits the message.
    #[doc(hidden)]
    pub fn original(&self) -> Option<&Bytes> {
        self.optional.as_ref()?.original.as_ref()
    }

    /// Sets the [`original`](Self::original). An empty one is none.
    #[doc(hidden)]
    #[inline]
    pub fn set_original(&mut self, original: Bytes) {
        if !original.is_empty() {
            self.optional.get_or_insert_default().original = Some(original);
        } else if let Some(optional) = &mut self.optional {
            optional.original = None;
        }
    }

    /// As [`set_property`](Self::set_property), for a message that other software has made. Its names
    /// need not be ones that a selector can use.
    #[doc(hidden)]
    pub fn set_foreign_property(&mut self, name: &str, value: PropertyValue) -> Result<()> {
        self.properties.set_foreign(name, value)
    }

    /// The bytes that count towards size limits: the body, the properties and the headers above.
    pub fn size(&self) -> usize {
        let properties: usize =
            self.properties().map(|(name, value)| name.len() + value.size()).sum();
        self.body.size() + properties + self.optional.as_deref().map_or(0, OptionalHeaders::size)
    }

    pub(super) fn has_optional_headers(&self) -> bool {
        self.optional.is_some()
    }

    /// Gives back the memory that a footprint does not count.
    #[inline]
    pub(super) fn trim(&mut self, trim_bytes: impl Fn(&mut Bytes)) {
        self.body.trim(&trim_bytes);
        self.properties.trim();
        if let Some(optional) = &mut self.optional {
            optional.original.iter_mut().for_each(trim_bytes);
            optional
                .correlation_id
                .iter_mut()
                .chain(&mut optional.message_type)
                .for_each(trim_text);
        }
    }

    /// Sets a property whose name and type are known to be right.
    pub(crate) fn stamp(&mut self, name: &str, value: impl Into<PropertyValue>) {
        self.properties.set_unchecked(name, value.into());
    }
}

impl PartialEq for Message {
    fn eq(&self, other: &Self) -> bool {
        self.body == other.body
            && self.properties == other.properties
            && self.correlation_id() == other.correlation_id()
            && self.reply_to() == other.reply_to()
            && self.message_type() == other.message_type()
    }
}

impl From<Body> for Message {
    fn from(body: Body) -> Self {
        Self::new(body)
    }
}
