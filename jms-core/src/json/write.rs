//! From a message to a JSON line.

use crate::{
    Body, DeliveryMode, Envelope, MapBody, ObjectBody, Priority, ReceivedMessage, StreamBody, Value,
};
use base64::Engine;
use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::value::RawValue;

use super::value::BASE64;
use super::value::{CONTENT_TYPE, ORIGINAL};
use crate::{Error, ErrorKind, Result};

/// Appends a message as one line.
pub fn write_message(buffer: &mut Vec<u8>, message: &ReceivedMessage) -> Result<()> {
    write(buffer, &Line(message.envelope(), Some(message)))
}

/// Appends a line that reads back as the same message, less its destination. It leaves out what a
/// reader would assume.
pub fn write_briefly(buffer: &mut Vec<u8>, envelope: &Envelope) -> Result<()> {
    write(buffer, &Line(envelope, None))
}

/// Appends a map body.
pub fn write_map(buffer: &mut Vec<u8>, map: &MapBody) -> Result<()> {
    write(buffer, &Json(map))
}

/// Appends a stream body.
pub fn write_stream(buffer: &mut Vec<u8>, stream: &StreamBody) -> Result<()> {
    write(buffer, &Json(stream))
}

fn write(buffer: &mut Vec<u8>, value: &impl Serialize) -> Result<()> {
    serde_json::to_writer(buffer, value).map_err(|error| {
        Error::new(ErrorKind::Other, format!("cannot write a message as JSON: {error}"))
    })
}

/// Something in the form of a JSON line, and not that of its own `Serialize`.
struct Json<T>(T);

/// A message, and its delivery unless the line is brief.
struct Line<'a>(&'a Envelope, Option<&'a ReceivedMessage>);
struct HeadersOf<'a>(&'a Line<'a>);
struct PropertiesOf<'a>(&'a Line<'a>);

impl Serialize for Line<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut line = serializer.serialize_map(None)?;
        match self.0.message().body() {
            Body::Empty => {}
            Body::Text(text) => line.serialize_entry("text", text)?,
            Body::Bytes(bytes) => line.serialize_entry("bytes", &BASE64.encode(bytes))?,
            Body::Map(map) => line.serialize_entry("map", &Json(map))?,
            Body::Stream(stream) => line.serialize_entry("stream", &Json(stream))?,
            Body::Object(object) => match embeddable(object) {
                Some(json) => line.serialize_entry("object", json)?,
                None => {
                    line.serialize_entry("object", &BASE64.encode(object.data()))?;
                    line.serialize_entry(CONTENT_TYPE, object.content_type())?;
                }
            },
        }
        line.serialize_entry("headers", &HeadersOf(self))?;
        if self.1.is_some() || self.0.message().properties().len() > 0 {
            line.serialize_entry("properties", &PropertiesOf(self))?;
        }
        if let Some(original) = self.0.message().original() {
            line.serialize_entry(ORIGINAL, &BASE64.encode(original))?;
        }
        line.end()
    }
}

/// The object as JSON, if it fits on a line and would be read back byte for byte.
fn embeddable(object: &ObjectBody) -> Option<&RawValue> {
    let data = Some(object.data()).filter(|_| object.content_type() == ObjectBody::JSON)?;
    let json: &RawValue = serde_json::from_slice(data).ok()?;
    (json.get().len() == data.len() && !json.get().contains(['\n', '\r'])).then_some(json)
}

impl Serialize for HeadersOf<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Line(envelope, delivery) = self.0;
        let (message, headers, is_full) =
            (envelope.message(), envelope.headers(), delivery.is_some());
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("JMSMessageID", &headers.message_id)?;
        if is_full {
            map.serialize_entry("JMSDestination", &headers.destination)?;
        }
        if is_full || headers.delivery_mode != DeliveryMode::default() {
            map.serialize_entry("JMSDeliveryMode", headers.delivery_mode.as_str())?;
        }
        if is_full || headers.priority != Priority::DEFAULT {
            map.serialize_entry("JMSPriority", &headers.priority.level())?;
        }
        map.serialize_entry("JMSTimestamp", &headers.timestamp)?;
        if is_full || headers.expiration != 0 {
            map.serialize_entry("JMSExpiration", &headers.expiration)?;
        }
        if is_full || headers.delivery_time != headers.timestamp {
            map.serialize_entry("JMSDeliveryTime", &headers.delivery_time)?;
        }
        if let Some(delivery) = delivery {
            map.serialize_entry("JMSRedelivered", &delivery.is_redelivered())?;
        }
        if let Some(id) = message.correlation_id() {
            map.serialize_entry("JMSCorrelationID", id)?;
        }
        if let Some(destination) = message.reply_to() {
            map.serialize_entry("JMSReplyTo", destination)?;
        }
        if let Some(message_type) = message.message_type() {
            map.serialize_entry("JMSType", message_type)?;
        }
        map.end()
    }
}

impl Serialize for PropertiesOf<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        let mut add = |name: &str, value| map.serialize_entry(name, &Json(&Value::from(value)));
        match self.0 {
            Line(_, Some(delivery)) => {
                delivery.properties().try_for_each(|(name, value)| add(name, value))?
            }
            Line(sent, None) => sent
                .message()
                .properties()
                .try_for_each(|(name, value)| add(name, value.clone()))?,
        }
        map.end()
    }
}

impl Serialize for Json<&MapBody> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, Json(value))))
    }
}

impl Serialize for Json<&StreamBody> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.values().iter().map(Json))
    }
}

/// A value is bare if it would be read back as the same type.
impl Serialize for Json<&Value> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let name = self.0.type_name();
        match self.0 {
            Value::Null => serializer.serialize_none(),
            Value::Boolean(value) => serializer.serialize_bool(*value),
            Value::Long(value) => serializer.serialize_i64(*value),
            Value::Double(value) if value.is_finite() => serializer.serialize_f64(*value),
            Value::String(value) => serializer.serialize_str(value),
            Value::Byte(value) => typed(serializer, name, value),
            Value::Short(value) => typed(serializer, name, value),
            Value::Int(value) => typed(serializer, name, value),
            Value::Float(value) if value.is_finite() => typed(serializer, name, value),
            Value::Float(value) => typed(serializer, name, non_finite((*value).into())),
            Value::Double(value) => typed(serializer, name, non_finite(*value)),
            Value::Char(value) => typed(serializer, name, value),
            Value::Bytes(value) => typed(serializer, name, BASE64.encode(value)),
        }
    }
}

fn typed<S: Serializer>(
    serializer: S,
    type_name: &str,
    value: impl Serialize,
) -> Result<S::Ok, S::Error> {
    let mut map = serializer.serialize_map(Some(2))?;
    map.serialize_entry("type", type_name)?;
    map.serialize_entry("value", &value)?;
    map.end()
}

fn non_finite(number: f64) -> &'static str {
    match number {
        f64::INFINITY => "Infinity",
        f64::NEG_INFINITY => "-Infinity",
        _ => "NaN",
    }
}
