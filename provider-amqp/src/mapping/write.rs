//! A message as AMQP sections.

use jms_core::property_names::{APP_ID, GROUP_SEQ, USER_ID};
use jms_core::{
    Body, DeliveryMode, Destination, Envelope, Error, ErrorKind, Headers, Message, Priority,
    PropertyValue, Result,
};
use serde_amqp::Value;
use serde_amqp::primitives::Timestamp;

use super::original::{self, Original};
use super::properties::{self, Entries};
use super::read::{NULL, has_jms_form};
use super::values::to_amqp;
use super::{
    BASIC_TYPE, CONTENT_ENCODING, CONTENT_TYPE, DELIVERY_TIME, DESTINATION_KINDS, DUPLICATE_ID,
    Dialect, KIND_OF_BODY, KIND_OF_DESTINATION, KIND_OF_REPLY_TO, OCTETS, OPAQUE, ORIGIN,
    PAST_DELIVERY_TIME, Party, ids, kinds, sections, shape_of, text,
};
use crate::protocol::frame::encode;

/// What the provider adds to a message.
#[derive(Default)]
pub(crate) struct Extras<'a> {
    pub(crate) now: u64,
    pub(crate) origin: Option<&'a str>,
    /// The deliveries before this one.
    pub(crate) failures: u32,
}

pub(crate) fn section(out: &mut Vec<u8>, code: u8, value: &impl serde::Serialize) -> Result<()> {
    out.extend([0x00, 0x53, code]);
    out.extend(encode(value)?);
    Ok(())
}

fn data(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend([0x00, 0x53, sections::DATA, 0xb0]);
    out.extend((bytes.len() as u32).to_be_bytes());
    out.extend_from_slice(bytes);
}

/// A message of one data section, whose bytes `fill` appends.
pub(crate) fn as_data(fill: impl FnOnce(Vec<u8>) -> Result<Vec<u8>>) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    data(&mut out, &[]);
    let start = out.len();
    out = fill(out)?;
    let size = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&size.to_be_bytes());
    Ok(out)
}

/// By hand, since every delivery has one of its own.
fn header(out: &mut Vec<u8>, headers: &Headers, extras: &Extras<'_>) {
    const UBYTE: u8 = 0x50;
    const UINT: u8 = 0x70;
    const FALSE: u8 = 0x42;
    let left =
        (headers.expiration != 0).then(|| headers.expiration.saturating_sub(extras.now).max(1));
    let start = out.len();
    out.extend([0x00, 0x53, sections::HEADER, 0xc0, 0, 3]);
    out.push(FALSE - u8::from(headers.delivery_mode == DeliveryMode::Persistent));
    match headers.priority {
        Priority::DEFAULT => out.push(NULL),
        priority => out.extend([UBYTE, priority.level()]),
    }
    match left.and_then(|left| u32::try_from(left).ok()) {
        Some(left) => out.extend([UINT].into_iter().chain(left.to_be_bytes())),
        None => out.push(NULL),
    }
    if extras.failures > 0 {
        out.extend([FALSE, UINT].into_iter().chain(extras.failures.to_be_bytes()));
        out[start + 5] = 5;
    }
    out[start + 4] = (out.len() - start - 5) as u8;
}

pub(super) fn map_section(out: &mut Vec<u8>, code: u8, entries: &Entries) {
    if entries.count > 0 {
        out.extend([0x00, 0x53, code, 0xd1]);
        out.extend((entries.bytes.len() as u32 + 4).to_be_bytes());
        out.extend((2 * entries.count).to_be_bytes());
        out.extend_from_slice(&entries.bytes);
    }
}

fn list<const N: usize>(fields: [Option<Value>; N]) -> Value {
    let used = fields.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
    Value::List(fields.into_iter().take(used).map(|field| field.unwrap_or(Value::Null)).collect())
}

fn map(entries: impl IntoIterator<Item = (Value, Value)>) -> Value {
    Value::Map(entries.into_iter().collect())
}

fn millis(time: u64) -> i64 {
    time.try_into().unwrap_or(i64::MAX)
}

fn kind_of(destination: &Destination) -> Option<Value> {
    DESTINATION_KINDS
        .iter()
        .position(|kind| *kind == destination.kind())
        .map(|at| Value::Byte(at as i8))
}

pub(crate) fn write(
    envelope: &Envelope,
    extras: Extras<'_>,
    dialect: &impl Dialect,
) -> Result<Vec<u8>> {
    let (headers, message) = (envelope.headers(), envelope.message());
    let mut out = Vec::with_capacity(envelope.footprint());
    let (party, named_type) = (dialect.party(), text_property(message, CONTENT_TYPE));
    header(&mut out, headers, &extras);
    let mut annotations = Entries::default();
    let delivery_time = (headers.delivery_time != headers.timestamp)
        .then(|| Value::Long(millis(headers.delivery_time)));
    let is_due = party != Party::Client && headers.delivery_time <= extras.now;
    // Artemis ignores a delivery time that is a timestamp.
    let routing = [
        (if is_due { PAST_DELIVERY_TIME } else { DELIVERY_TIME }, delivery_time),
        (ORIGIN, extras.origin.map(Value::from)),
    ];
    annotate(&mut annotations, routing)?;
    if party == Party::Client {
        original::add_stamps(message, &mut annotations)?;
    }
    if let Some(original) = Original::of(envelope, dialect)
        && original.write(&mut out, &annotations, extras.now)
    {
        return Ok(out);
    }

    let for_0_9_1 = party == Party::RabbitMq;
    // Any other section would reach an AMQP 0-9-1 consumer with its framing.
    // But data that is said to be compressed would not be read as text.
    let is_data = (for_0_9_1 || named_type.is_some())
        && text_property(message, CONTENT_ENCODING).is_none_or(text::is_unpacked);
    let (kind, content_type) = describe(message.body(), named_type, is_data);
    let expiration = Some(headers.expiration).filter(|time| *time != 0);
    let own_annotations = [
        (KIND_OF_BODY, kind.map(Value::Byte)),
        (KIND_OF_DESTINATION, kind_of(&headers.destination)),
        (KIND_OF_REPLY_TO, message.reply_to().and_then(kind_of)),
        (BASIC_TYPE, message.message_type().filter(|_| for_0_9_1).map(Value::from)),
    ];
    annotate(&mut annotations, own_annotations)?;
    let mut application_properties = Entries::default();
    properties::write(message, &mut application_properties, for_0_9_1.then_some(&mut annotations))?;
    map_section(&mut out, sections::ANNOTATIONS, &annotations);

    let time = |time| Value::Timestamp(Timestamp::from_milliseconds(millis(time)));
    let group_sequence = match message.property_value(GROUP_SEQ) {
        Some(PropertyValue::Int(number)) => Some(Value::Uint(number.cast_unsigned())),
        _ => None,
    };
    let properties = list([
        Some(ids::from_text(&headers.message_id.to_string())),
        (text_property(message, USER_ID).filter(|_| party == Party::Client))
            .map(|user| Value::Binary(user.as_bytes().to_vec().into())),
        Some(dialect.address_of(&headers.destination)?.into()),
        message.message_type().map(Value::from),
        message.reply_to().map(|to| dialect.address_of(to)).transpose()?.map(Value::from),
        message.correlation_id().map(ids::from_text),
        content_type.as_deref().map(label).transpose()?,
        text_property(message, CONTENT_ENCODING).map(label).transpose()?,
        expiration.map(time),
        Some(time(headers.timestamp)),
        message.group().or(text_property(message, APP_ID).filter(|_| for_0_9_1)).map(Value::from),
        group_sequence,
    ]);
    section(&mut out, sections::PROPERTIES, &properties)?;
    map_section(&mut out, sections::APPLICATION_PROPERTIES, &application_properties);
    write_body(&mut out, message.body(), is_data)?;
    Ok(out)
}

fn annotate<const N: usize>(
    annotations: &mut Entries,
    all: [(&str, Option<Value>); N],
) -> Result<()> {
    let mut present = all.into_iter().filter_map(|(name, value)| Some((name, value?)));
    present.try_for_each(|(name, value)| annotations.add(&Value::Symbol(name.into()), &value))
}

/// Whether the application asks Artemis to drop the message if it is a repeat.
pub(crate) fn has_duplicate_id(message: &Message) -> bool {
    message.property_value(DUPLICATE_ID).is_some()
}

/// A message that is nothing but an id for Artemis to remember. It expired long ago, so that no
/// subscriber to every topic gets it.
pub(crate) fn mark(id: &str) -> Result<Vec<u8>> {
    let (mut out, mut properties) = (Vec::new(), [const { None }; 9]);
    properties[8] = Some(Value::Timestamp(Timestamp::from_milliseconds(1)));
    section(&mut out, sections::PROPERTIES, &list(properties))?;
    section(&mut out, sections::APPLICATION_PROPERTIES, &map([(DUPLICATE_ID.into(), id.into())]))?;
    section(&mut out, sections::VALUE, &Value::Null)?;
    Ok(out)
}

pub(super) fn text_property<'a>(message: &'a Message, name: &str) -> Option<&'a str> {
    if let PropertyValue::String(text) = message.property_value(name)? { Some(text) } else { None }
}

fn label(text: &str) -> Result<Value> {
    let description = "AMQP carries only a content type or encoding that is ASCII; use one";
    (text.is_ascii().then(|| Value::Symbol(text.into())))
        .ok_or_else(|| Error::new(ErrorKind::MessageFormat, description))
}

/// The body's kind and its content type, given any that a property names.
fn describe(body: &Body, named: Option<&str>, is_data: bool) -> (Option<i8>, Option<String>) {
    let (kind, content_type) = match body {
        Body::Empty => (Some(kinds::EMPTY), named),
        Body::Text(Some(_)) if is_data => {
            return (Some(kinds::TEXT), Some(named.map_or(text::PLAIN.into(), text::as_written)));
        }
        Body::Text(_) => (Some(kinds::TEXT), named),
        Body::Bytes(_) => (Some(kinds::BYTES), named.or(Some(OCTETS))),
        Body::Map(_) => (Some(kinds::MAP), named),
        Body::Stream(_) => (Some(kinds::STREAM), named),
        Body::Object(object) if is_sections(body) => {
            (has_jms_form(object.data()).then_some(kinds::OBJECT), named)
        }
        Body::Object(object) => (Some(kinds::OBJECT), Some(object.content_type())),
    };
    (kind, content_type.map(str::to_owned))
}

/// Whether it is a body that was read as opaque, and can go on as it came.
fn is_sections(body: &Body) -> bool {
    let Body::Object(object) = body else { return false };
    let is_body = |(code, ..): &(u8, _, _)| (sections::DATA..=sections::VALUE).contains(code);
    object.content_type() == OPAQUE
        && shape_of(object.data()).is_some_and(|all| !all.is_empty() && all.iter().all(is_body))
}

fn write_body(out: &mut Vec<u8>, body: &Body, is_data: bool) -> Result<()> {
    match body {
        Body::Empty if is_data => data(out, &[]),
        Body::Text(Some(text)) if is_data => data(out, text.as_bytes()),
        Body::Empty | Body::Text(None) => section(out, sections::VALUE, &Value::Null)?,
        Body::Text(Some(text)) => section(out, sections::VALUE, text)?,
        Body::Bytes(bytes) => data(out, bytes),
        Body::Object(object) if is_sections(body) => out.extend_from_slice(object.data()),
        Body::Object(object) => data(out, object.data()),
        Body::Map(entries) => section(
            out,
            sections::VALUE,
            &map(entries.iter().map(|(name, value)| (name.into(), to_amqp(value)))),
        )?,
        Body::Stream(stream) => section(
            out,
            sections::SEQUENCE,
            &Value::List(stream.values().iter().map(to_amqp).collect()),
        )?,
    }
    Ok(())
}
