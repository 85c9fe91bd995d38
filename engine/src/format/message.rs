//! A message on disk: its headers, its properties, and its body.

use bincode::{BorrowDecode, Encode};
use bytes::Bytes;
use jms_core::{
    Body, DeliveryMode, Destination, DestinationKind, Envelope, Headers, MapBody, Message,
    MessageId, ObjectBody, Priority, PropertyValue, Result, StreamBody, Value,
};

use super::codec::{Reader, malformed, put, put_list};

#[derive(Encode, BorrowDecode)]
struct StoredHeaders<'a> {
    id: StoredId<'a>,
    destination: StoredDestination<'a>,
    persistent: bool,
    priority: u8,
    timestamp: u64,
    expiration: u64,
    /// The delivery time less the timestamp, wrapping. It is nearly always 0, and so one byte.
    delay: u64,
}

/// The headers that the application sets.
#[derive(Encode, BorrowDecode)]
struct StoredOptions<'a> {
    correlation_id: Option<&'a str>,
    reply_to: Option<StoredDestination<'a>>,
    message_type: Option<&'a str>,
}

#[derive(Encode, BorrowDecode)]
enum StoredId<'a> {
    Counted([u8; 16], u64),
    Foreign(&'a str),
}

#[derive(Clone, Copy, Debug, PartialEq, Encode, BorrowDecode)]
pub(super) enum StoredDestination<'a> {
    Queue(&'a str),
    Topic(&'a str),
    TemporaryQueue(&'a str),
    TemporaryTopic(&'a str),
}

#[derive(Encode, BorrowDecode)]
enum StoredValue<'a> {
    Null,
    Boolean(bool),
    Byte(i8),
    Short(i16),
    Int(i32),
    Long(i64),
    Float(f32),
    Double(f64),
    String(&'a str),
    Char(char),
    Bytes(&'a [u8]),
}

#[derive(Encode, BorrowDecode)]
enum StoredBody<'a> {
    Empty,
    Text(Option<&'a str>),
    Bytes(&'a [u8]),
    /// Followed by a list of names and values.
    Map,
    /// Followed by a list of values.
    Stream,
    Object {
        content_type: &'a str,
        data: &'a [u8],
    },
}

/// Appends a message in the journal's format.
pub fn write_message(out: &mut Vec<u8>, envelope: &Envelope) {
    let headers = envelope.headers();
    let foreign_id;
    let id = match headers.message_id.parts() {
        Some((origin, number)) => StoredId::Counted(origin, number),
        None => {
            foreign_id = headers.message_id.to_string();
            StoredId::Foreign(&foreign_id)
        }
    };
    let stored = StoredHeaders {
        id,
        destination: (&headers.destination).into(),
        persistent: headers.delivery_mode == DeliveryMode::Persistent,
        priority: headers.priority.level(),
        timestamp: headers.timestamp,
        expiration: headers.expiration,
        delay: headers.delivery_time.wrapping_sub(headers.timestamp),
    };
    put(out, stored);
    write_content(out, envelope.message());
}

/// Appends the part of [`write_message`] that follows the headers which a send assigns.
pub fn write_content(out: &mut Vec<u8>, message: &Message) {
    let stored = StoredOptions {
        correlation_id: message.correlation_id(),
        reply_to: message.reply_to().map(Into::into),
        message_type: message.message_type(),
    };
    put(out, stored);
    put_list(out, message.properties().map(|(name, value)| (name, StoredValue::from(value))));
    write_body(out, message.body());
    if let Some(original) = message.original() {
        put(out, &original[..]);
    }
}

fn write_body(out: &mut Vec<u8>, body: &Body) {
    match body {
        Body::Empty => put(out, StoredBody::Empty),
        Body::Text(text) => put(out, StoredBody::Text(text.as_deref())),
        Body::Bytes(bytes) => put(out, StoredBody::Bytes(bytes)),
        Body::Map(map) => {
            put(out, StoredBody::Map);
            put_list(out, map.iter().map(|(name, value)| (name, StoredValue::from(value))));
        }
        Body::Stream(stream) => {
            put(out, StoredBody::Stream);
            put_list(out, stream.values().iter().map(StoredValue::from));
        }
        Body::Object(object) => {
            put(
                out,
                StoredBody::Object { content_type: object.content_type(), data: object.data() },
            );
        }
    }
}

/// Reads exactly what [`write_message`] wrote.
pub fn read_message(bytes: &[u8]) -> Result<Envelope> {
    let mut reader = Reader(bytes);
    let stored: StoredHeaders<'_> = reader.get()?;
    let id = match stored.id {
        StoredId::Counted(origin, number) => MessageId::from_parts(origin, number),
        StoredId::Foreign(text) => text.parse().map_err(malformed)?,
    };
    let mut headers = Headers::new(id, stored.destination.restore()?, stored.timestamp);
    if !stored.persistent {
        headers.delivery_mode = DeliveryMode::NonPersistent;
    }
    headers.priority = Priority::new(stored.priority).map_err(malformed)?;
    headers.expiration = stored.expiration;
    headers.delivery_time = stored.timestamp.wrapping_add(stored.delay);
    Ok(Envelope::decoded(headers, read_content(reader.0)?))
}

/// Reads exactly what [`write_content`] wrote.
#[inline]
pub fn read_content(bytes: &[u8]) -> Result<Message> {
    let mut reader = Reader(bytes);
    let stored: StoredOptions<'_> = reader.get()?;
    let mut message = Message::empty();
    if let Some(id) = stored.correlation_id {
        message = message.with_correlation_id(id);
    }
    if let Some(destination) = stored.reply_to {
        message = message.with_reply_to(destination.restore()?);
    }
    if let Some(message_type) = stored.message_type {
        message = message.with_type(message_type);
    }
    reader.get_list(|(name, value): (&str, StoredValue<'_>)| {
        message.set_foreign_property(name, PropertyValue::try_from(Value::from(value))?)
    })?;
    *message.body_mut() = read_body(&mut reader)?;
    if reader.0.first().is_some_and(|length| *length > 0) {
        message.set_original(Bytes::copy_from_slice(reader.get()?));
    }
    reader.finish()?;
    Ok(message)
}

#[inline]
fn read_body(reader: &mut Reader<'_>) -> Result<Body> {
    Ok(match reader.get()? {
        StoredBody::Empty => Body::Empty,
        StoredBody::Text(text) => Body::Text(text.map(str::to_owned)),
        StoredBody::Bytes(bytes) => Body::Bytes(Bytes::copy_from_slice(bytes)),
        StoredBody::Map => {
            let mut map = MapBody::new();
            reader.get_list(|(name, value): (&str, StoredValue<'_>)| map.set(name, value))?;
            Body::Map(map)
        }
        StoredBody::Stream => {
            let mut stream = StreamBody::new();
            reader.get_list(|value: StoredValue<'_>| {
                stream.push(value);
                Ok(())
            })?;
            Body::Stream(stream)
        }
        StoredBody::Object { content_type, data } => {
            Body::Object(ObjectBody::new(content_type, Bytes::copy_from_slice(data)))
        }
    })
}

impl<'a> From<&'a Destination> for StoredDestination<'a> {
    fn from(destination: &'a Destination) -> Self {
        match destination.kind() {
            DestinationKind::Queue => Self::Queue(destination.name()),
            DestinationKind::Topic => Self::Topic(destination.name()),
            DestinationKind::TemporaryQueue => Self::TemporaryQueue(destination.name()),
            DestinationKind::TemporaryTopic => Self::TemporaryTopic(destination.name()),
        }
    }
}

impl StoredDestination<'_> {
    pub(super) fn restore(self) -> Result<Destination> {
        let (kind, name) = match self {
            Self::Queue(name) => (DestinationKind::Queue, name),
            Self::Topic(name) => (DestinationKind::Topic, name),
            Self::TemporaryQueue(name) => (DestinationKind::TemporaryQueue, name),
            Self::TemporaryTopic(name) => (DestinationKind::TemporaryTopic, name),
        };
        Destination::new(kind, name).map_err(malformed)
    }
}

impl<'a> From<&'a PropertyValue> for StoredValue<'a> {
    fn from(value: &'a PropertyValue) -> Self {
        match value {
            PropertyValue::Boolean(value) => Self::Boolean(*value),
            PropertyValue::Byte(value) => Self::Byte(*value),
            PropertyValue::Short(value) => Self::Short(*value),
            PropertyValue::Int(value) => Self::Int(*value),
            PropertyValue::Long(value) => Self::Long(*value),
            PropertyValue::Float(value) => Self::Float(*value),
            PropertyValue::Double(value) => Self::Double(*value),
            PropertyValue::String(text) => Self::String(text),
        }
    }
}

impl<'a> From<&'a Value> for StoredValue<'a> {
    fn from(value: &'a Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Boolean(value) => Self::Boolean(*value),
            Value::Byte(value) => Self::Byte(*value),
            Value::Short(value) => Self::Short(*value),
            Value::Int(value) => Self::Int(*value),
            Value::Long(value) => Self::Long(*value),
            Value::Float(value) => Self::Float(*value),
            Value::Double(value) => Self::Double(*value),
            Value::String(text) => Self::String(text),
            Value::Char(value) => Self::Char(*value),
            Value::Bytes(bytes) => Self::Bytes(bytes),
        }
    }
}

impl From<StoredValue<'_>> for Value {
    fn from(value: StoredValue<'_>) -> Self {
        match value {
            StoredValue::Null => Self::Null,
            StoredValue::Boolean(value) => Self::Boolean(value),
            StoredValue::Byte(value) => Self::Byte(value),
            StoredValue::Short(value) => Self::Short(value),
            StoredValue::Int(value) => Self::Int(value),
            StoredValue::Long(value) => Self::Long(value),
            StoredValue::Float(value) => Self::Float(value),
            StoredValue::Double(value) => Self::Double(value),
            StoredValue::String(text) => Self::String(text.to_owned()),
            StoredValue::Char(value) => Self::Char(value),
            StoredValue::Bytes(bytes) => Self::Bytes(Bytes::copy_from_slice(bytes)),
        }
    }
}
