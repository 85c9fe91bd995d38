//! A message as XML.

use std::str::FromStr;

use jms_core::backend::{Dedup, Outgoing};
use jms_core::{
    Body, DeliveryMode, Envelope, Headers, MapBody, Message, ObjectBody, Priority, Value,
};

use super::attributes::{Attributes, Exact, Read, Seconds, flag};
use crate::support::excerpt;
use crate::xml::{Node, NodeExt, Writer, from_base64};

pub(super) fn write_message<'w>(w: &'w mut Writer, envelope: &Envelope) -> &'w mut Writer {
    let (headers, message) = (envelope.headers(), envelope.message());
    let is_persistent = headers.delivery_mode == DeliveryMode::Persistent;
    w.open("Message")
        .attribute("id", Exact(&headers.message_id))
        .attribute("destination", Exact(&headers.destination))
        .attribute("timestamp", headers.timestamp)
        .attribute("persistent", is_persistent)
        .optional("priority", Some(headers.priority).filter(|one| *one != Priority::DEFAULT))
        .optional("expiration", Some(headers.expiration).filter(|at| *at != 0))
        .optional("deliveryTime", Some(headers.delivery_time).filter(|at| *at != headers.timestamp))
        .optional("correlationId", message.correlation_id().map(Exact))
        .optional("replyTo", message.reply_to().map(Exact))
        .optional("type", message.message_type().map(Exact))
        .each(message.properties(), |w, (name, value)| {
            write_value(w.open("Property").attribute("name", Exact(name)), &value.clone().into())
        })
        .when(*message.body() != Body::Empty, |w| write_body(w, message.body(), None))
        .each(message.original(), |w, original| w.open("Amqp").base64(original).close())
        .close()
}

/// With a `namespace`, the element stands alone.
pub(crate) fn write_body<'w>(
    w: &'w mut Writer,
    body: &Body,
    namespace: Option<&str>,
) -> &'w mut Writer {
    let name = match body {
        Body::Empty => "Empty",
        Body::Text(None) => "NullText",
        Body::Text(Some(_)) => "Text",
        Body::Bytes(_) => "Bytes",
        Body::Map(_) => "Map",
        Body::Stream(_) => "Stream",
        Body::Object(_) => "Object",
    };
    w.open(name).optional("xmlns", namespace);
    match body {
        Body::Empty | Body::Text(None) => w,
        Body::Text(Some(text)) => w.exact_text(text),
        Body::Bytes(bytes) => w.base64(bytes),
        Body::Map(map) => w.each(map.iter(), |w, (name, value)| {
            write_value(w.open("Value").attribute("name", Exact(name)), value)
        }),
        Body::Stream(stream) => {
            w.each(stream.values(), |w, value| write_value(w.open("Value"), value))
        }
        Body::Object(object) => {
            w.attribute("contentType", Exact(object.content_type())).base64(object.data())
        }
    }
    .close()
}

/// Fills and closes an open element.
fn write_value<'w>(w: &'w mut Writer, value: &Value) -> &'w mut Writer {
    w.attribute("type", value.type_name());
    match value {
        Value::Null => w,
        Value::Boolean(value) => w.text(value),
        Value::Byte(value) => w.text(value),
        Value::Short(value) => w.text(value),
        Value::Int(value) => w.text(value),
        Value::Long(value) => w.text(value),
        Value::Float(value) => w.text(format_args!("{value:?}")),
        Value::Double(value) => w.text(format_args!("{value:?}")),
        Value::String(text) => w.exact_text(text),
        Value::Char(c) => w.exact_text(c.encode_utf8(&mut [0; 4])),
        Value::Bytes(bytes) => w.base64(bytes),
    }
    .close()
}

fn read_value(element: Node<'_, '_>) -> Read<Value> {
    fn parse<T: FromStr>(text: &str, kind: &str) -> Read<T> {
        text.parse().map_err(|_| format!("{} is not of the type {kind}", excerpt(text)))
    }
    let text = Writer::read_exact_text(element)?;
    let kind = element.attribute("type").unwrap_or_default();
    Ok(match kind {
        "null" => Value::Null,
        "boolean" => Value::Boolean(element.boolean()?),
        "byte" => Value::Byte(parse(&text, kind)?),
        "short" => Value::Short(parse(&text, kind)?),
        "int" => Value::Int(parse(&text, kind)?),
        "long" => Value::Long(parse(&text, kind)?),
        "float" => Value::Float(parse(&text, kind)?),
        "double" => Value::Double(parse(&text, kind)?),
        "string" => Value::String(text),
        "char" => Value::Char(parse(&text, kind)?),
        "bytes" => Value::Bytes(from_base64(&text)?.into()),
        other => return Err(format!("{} is not a type of value", excerpt(other))),
    })
}

fn described<T>(result: jms_core::Result<T>) -> Read<T> {
    result.map_err(|error| error.to_string())
}

fn read_body(element: Node<'_, '_>) -> Read<Body> {
    Ok(match element.local() {
        "Empty" => Body::Empty,
        "NullText" => Body::Text(None),
        "Text" => Body::Text(Some(Writer::read_exact_text(element)?)),
        "Bytes" => Body::Bytes(from_base64(&element.content())?.into()),
        "Map" => Body::Map(element.elements().try_fold(MapBody::new(), |map, entry| {
            described(map.with(Attributes(entry).get::<String>("name")?, read_value(entry)?))
        })?),
        "Stream" => Body::Stream(element.elements().map(read_value).collect::<Read<_>>()?),
        "Object" => Body::Object(ObjectBody::new(
            Attributes(element).get::<String>("contentType")?,
            from_base64(&element.content())?,
        )),
        other => return Err(format!("{} is not a kind of body", excerpt(other))),
    })
}

pub(super) fn read_message(parent: Node<'_, '_>) -> Read<Envelope> {
    let element = parent.required("Message")?;
    let given = Attributes(element);
    let mut headers =
        Headers::new(given.get("id")?, given.get("destination")?, given.get("timestamp")?);
    if element.has_attribute("persistent") && !given.flag("persistent")? {
        headers.delivery_mode = DeliveryMode::NonPersistent;
    }
    if let Some(level) = given.optional("priority")? {
        headers.priority = described(Priority::new(level))?;
    }
    headers.expiration = given.optional("expiration")?.unwrap_or(0);
    headers.delivery_time = given.optional("deliveryTime")?.unwrap_or(headers.timestamp);

    let (mut message, mut properties) = (Message::empty(), Vec::new());
    for child in element.elements() {
        match child.local() {
            "Property" => {
                properties.push((Attributes(child).get::<String>("name")?, read_value(child)?))
            }
            "Amqp" => message.set_original(from_base64(&child.content())?.into()),
            _ => *message.body_mut() = read_body(child)?,
        }
    }
    // In order, each one goes at the end.
    properties.sort_by(|left, right| left.0.cmp(&right.0));
    for (name, value) in properties {
        described(
            message
                .set_foreign_property(&name, described(jms_core::PropertyValue::try_from(value))?),
        )?;
    }
    let message = given
        .optional::<String>("correlationId")?
        .into_iter()
        .fold(message, Message::with_correlation_id);
    let message = given.optional("replyTo")?.into_iter().fold(message, Message::with_reply_to);
    let message = given.optional::<String>("type")?.into_iter().fold(message, Message::with_type);
    Ok(Envelope::decoded(headers, message))
}

/// Fills an element that has no content yet.
pub(super) fn write_outgoing<'w>(w: &'w mut Writer, outgoing: &Outgoing) -> Option<&'w mut Writer> {
    let w = match outgoing.dedup.as_deref() {
        None => w,
        Some(Dedup::Key { key, window }) => {
            w.attribute("key", Exact(key)).attribute("window", Seconds(*window))
        }
        Some(Dedup::Sequence { stream, number }) => {
            w.attribute("stream", Exact(stream)).attribute("number", number)
        }
        Some(Dedup::Resend { stream, number, window }) => w
            .attribute("stream", Exact(stream))
            .attribute("number", number)
            .attribute("window", Seconds(*window)),
        Some(_) => return None,
    };
    Some(write_message(w.optional("replaces", flag(outgoing.replaces)), &outgoing.envelope))
}

pub(super) fn read_outgoing(element: Node<'_, '_>) -> Read<Outgoing> {
    let (given, mut outgoing) = (Attributes(element), Outgoing::from(read_message(element)?));
    (outgoing.wants_credit, outgoing.replaces) =
        (given.flag("wantsCredit")?, given.flag("replaces")?);
    let dedup = match (given.optional("key")?, given.optional("stream")?, given.optional("window")?)
    {
        (Some(key), ..) => Dedup::Key { key, window: given.duration("window")? },
        (None, Some(stream), None) => Dedup::Sequence { stream, number: given.get("number")? },
        (None, Some(stream), Some(Seconds(window))) => {
            Dedup::Resend { stream, number: given.get("number")?, window }
        }
        (None, None, _) => return Ok(outgoing),
    };
    outgoing.dedup = Some(Box::new(dedup));
    Ok(outgoing)
}
