//! A message as AMQP sections.

use jms_core::property_names::{GROUP_ID, GROUP_SEQ};
use jms_core::{
    Body, DeliveryMode, Destination, Envelope, Error, ErrorKind, Priority, PropertyValue, Result,
};
use serde_amqp::Value;
use serde_amqp::primitives::Timestamp;

use super::values::to_amqp;
use super::{
    Addresses, DELIVERY_TIME, DESTINATION_KINDS, DUPLICATE_ID, KIND_OF_BODY, KIND_OF_DESTINATION,
    KIND_OF_REPLY_TO, OPAQUE, ORIGIN, PAST_DELIVERY_TIME, ids, kinds, sections, shape_of,
};
use crate::protocol::frame::encode;

/// What the provider adds to a message.
#[derive(Default)]
pub(crate) struct Extras<'a> {
    pub(crate) now: u64,
    pub(crate) origin: Option<&'a str>,
    pub(crate) duplicate_id: Option<String>,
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
    addresses: &impl Addresses,
) -> Result<Vec<u8>> {
    let (headers, message) = (envelope.headers(), envelope.message());
    let mut out = Vec::with_capacity(envelope.footprint());
    let (kind, content_type) = describe(message.body())?;
    let expiration = Some(headers.expiration).filter(|time| *time != 0);
    let time_to_live =
        expiration.and_then(|time| u32::try_from(time.saturating_sub(extras.now).max(1)).ok());
    let header = list([
        Some(Value::Bool(headers.delivery_mode == DeliveryMode::Persistent)),
        (headers.priority != Priority::DEFAULT).then(|| Value::Ubyte(headers.priority.level())),
        time_to_live.map(Value::Uint),
    ]);
    section(&mut out, sections::HEADER, &header)?;

    let annotations = [
        (KIND_OF_BODY, kind.map(Value::Byte)),
        (KIND_OF_DESTINATION, kind_of(&headers.destination)),
        (KIND_OF_REPLY_TO, message.reply_to().and_then(kind_of)),
        // Artemis ignores one that is a timestamp.
        (
            if headers.delivery_time > extras.now { DELIVERY_TIME } else { PAST_DELIVERY_TIME },
            (headers.delivery_time != headers.timestamp)
                .then(|| Value::Long(millis(headers.delivery_time))),
        ),
        (ORIGIN, extras.origin.map(Value::from)),
    ];
    let present = annotations
        .into_iter()
        .filter_map(|(name, value)| Some((Value::Symbol(name.into()), value?)));
    section(&mut out, sections::ANNOTATIONS, &map(present))?;

    let time = |time| Value::Timestamp(Timestamp::from_milliseconds(millis(time)));
    let group_sequence = match message.property_value(GROUP_SEQ) {
        Some(PropertyValue::Int(number)) => Some(Value::Uint(number.cast_unsigned())),
        _ => None,
    };
    let properties = list([
        Some(ids::from_text(&headers.message_id.to_string())),
        None,
        Some(addresses.address_of(&headers.destination)?.into()),
        message.message_type().map(Value::from),
        message.reply_to().map(|to| addresses.address_of(to)).transpose()?.map(Value::from),
        message.correlation_id().map(ids::from_text),
        content_type.map(|name| Value::Symbol(name.into())),
        None,
        expiration.map(time),
        Some(time(headers.timestamp)),
        message.group().map(Value::from),
        group_sequence,
    ]);
    section(&mut out, sections::PROPERTIES, &properties)?;

    let own = message.properties().filter(|(name, _)| !matches!(*name, GROUP_ID | GROUP_SEQ));
    let own = own.map(|(name, value)| (name.into(), to_amqp(&value.clone().into())));
    // One that the application gives comes later, and so wins.
    let mut all = extras
        .duplicate_id
        .map(|id| (DUPLICATE_ID.into(), id.into()))
        .into_iter()
        .chain(own)
        .peekable();
    if all.peek().is_some() {
        section(&mut out, sections::APPLICATION_PROPERTIES, &map(all))?;
    }
    write_body(&mut out, message.body())?;
    Ok(out)
}

fn describe(body: &Body) -> Result<(Option<i8>, Option<&str>)> {
    Ok(match body {
        Body::Empty => (Some(kinds::EMPTY), None),
        Body::Text(_) => (Some(kinds::TEXT), None),
        Body::Bytes(_) => (Some(kinds::BYTES), Some("application/octet-stream")),
        Body::Map(_) => (Some(kinds::MAP), None),
        Body::Stream(_) => (Some(kinds::STREAM), None),
        Body::Object(_) if is_sections(body) => (None, None),
        Body::Object(object) if object.content_type().is_ascii() => {
            (Some(kinds::OBJECT), Some(object.content_type()))
        }
        Body::Object(_) => {
            let description = "AMQP carries only a content type that is ASCII; use one";
            return Err(Error::new(ErrorKind::MessageFormat, description));
        }
    })
}

/// Whether it is a body that was read as opaque, and can go on as it came.
fn is_sections(body: &Body) -> bool {
    let Body::Object(object) = body else { return false };
    let is_body = |(code, ..): &(u8, _, _)| (sections::DATA..=sections::VALUE).contains(code);
    object.content_type() == OPAQUE
        && shape_of(object.data()).is_some_and(|all| !all.is_empty() && all.iter().all(is_body))
}

fn write_body(out: &mut Vec<u8>, body: &Body) -> Result<()> {
    match body {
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
