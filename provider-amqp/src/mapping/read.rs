//! A message from AMQP sections, whoever wrote them. Reading never fails: what cannot be understood
//! reaches the application as an object of its bytes.

use bytes::Bytes;
use jms_core::internal::random_bytes;
use jms_core::property_names::GROUP_SEQ;
use jms_core::{
    Body, DeliveryMode, Destination, Envelope, Headers, MapBody, Message, MessageId, ObjectBody,
    Priority,
};
use serde_amqp::Value;

use super::values::{to_jms, to_property};
use super::{
    Addresses, DELIVERY_TIME, DESTINATION_KINDS, DUPLICATE_ID, KIND_OF_BODY, KIND_OF_DESTINATION,
    KIND_OF_REPLY_TO, OPAQUE, ORIGIN, PAST_DELIVERY_TIME, Section, hex, ids, kinds, sections,
    shape_of,
};
use crate::protocol::shape;

const JAVA_OBJECT: &str = "application/x-java-serialized-object";

pub(crate) struct Read {
    pub(crate) envelope: Envelope,
    /// The deliveries that have failed.
    pub(crate) failures: u32,
    /// Whether the broker says that no consumer has had it.
    pub(crate) is_first: bool,
    pub(crate) origin: Option<String>,
    /// Whether it was sent to a temporary topic that the broker takes a wildcard to match.
    pub(crate) is_overheard: bool,
}

fn decode(bytes: &[u8]) -> Option<Value> {
    serde_amqp::from_slice(bytes).ok()
}

/// The fields of a section that is a list.
struct Fields<'a>(Vec<&'a [u8]>);

impl<'a> Fields<'a> {
    fn of(all: &[Section<'a>], code: u8) -> Self {
        let found = all.iter().find(|(found, ..)| *found == code);
        Self(
            found
                .and_then(|(_, value, _)| shape::items(value))
                .map(Iterator::collect)
                .unwrap_or_default(),
        )
    }

    fn get(&self, index: usize) -> Option<Value> {
        decode(self.0.get(index)?)
    }

    fn text(&self, index: usize) -> Option<String> {
        text_of(self.get(index)?)
    }

    fn number(&self, index: usize) -> Option<u64> {
        number_of(self.get(index)?)
    }

    /// For a section that is a map.
    fn entries(&self) -> impl Iterator<Item = (String, Value)> {
        self.0
            .as_chunks()
            .0
            .iter()
            .filter_map(|[name, value]| Some((text_of(decode(name)?)?, decode(value)?)))
    }
}

fn text_of(value: Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text),
        Value::Symbol(symbol) => Some(symbol.into_inner()),
        _ => None,
    }
}

fn number_of(value: Value) -> Option<u64> {
    to_property(value)?.read::<i64>().ok()?.try_into().ok()
}

/// `source` stands in for a destination that the message does not name.
pub(crate) fn read(payload: &Bytes, source: &Destination, addresses: &impl Addresses) -> Read {
    let shape = shape_of(payload);
    let all = shape.as_deref().unwrap_or_default();
    let (header, properties) =
        (Fields::of(all, sections::HEADER), Fields::of(all, sections::PROPERTIES));
    let annotations: Vec<_> = Fields::of(all, sections::ANNOTATIONS).entries().collect();
    let annotation =
        |name| annotations.iter().find(|(found, _)| found == name).map(|(_, value)| value.clone());
    let kind =
        |name| DESTINATION_KINDS.get(usize::try_from(number_of(annotation(name)?)?).ok()?).copied();

    let body_kind =
        annotation(KIND_OF_BODY).and_then(number_of).and_then(|kind| kind.try_into().ok());
    let mut message = Message::new(match shape {
        Some(_) => read_body(payload, all, body_kind, properties.text(6)),
        None => Body::Object(ObjectBody::new(OPAQUE, payload.clone())),
    });
    set_properties(&mut message, &Fields::of(all, sections::APPLICATION_PROPERTIES));
    message = properties.text(10).into_iter().fold(message, Message::with_group);
    if let Some(number) = properties.number(11) {
        drop(message.set_property(GROUP_SEQ, number as i32));
    }
    message = properties.text(3).into_iter().fold(message, Message::with_type);
    let reply_to = properties
        .text(4)
        .and_then(|address| addresses.destination_at(&address, kind(KIND_OF_REPLY_TO)));
    message = reply_to.into_iter().fold(message, Message::with_reply_to);
    message = properties
        .get(5)
        .and_then(|id| ids::to_text(id, false))
        .into_iter()
        .fold(message, Message::with_correlation_id);

    let id = properties.get(0).and_then(|id| ids::to_text(id, true)?.parse().ok());
    let named = properties.text(2).and_then(|address| {
        addresses.destination_at(&address, kind(KIND_OF_DESTINATION).or(Some(source.kind())))
    });
    let is_overheard =
        source.is_wildcard() && named.as_ref().is_some_and(Destination::is_temporary);
    // A broker that moves a message, such as a dead letter, leaves its old address in it.
    let destination = named.filter(|named| source.matches(named)).unwrap_or_else(|| source.clone());
    let mut headers = Headers::new(
        id.unwrap_or_else(|| made_up_id(all)),
        destination,
        properties.number(9).unwrap_or(0),
    );
    if header.get(0) != Some(Value::Bool(true)) {
        headers.delivery_mode = DeliveryMode::NonPersistent;
    }
    if let Some(level) = header.number(1) {
        headers.priority = Priority::new(level as u8).unwrap_or(Priority::HIGHEST);
    }
    headers.expiration = properties.number(8).unwrap_or(0);
    headers.delivery_time = annotation(DELIVERY_TIME)
        .or_else(|| annotation(PAST_DELIVERY_TIME))
        .and_then(number_of)
        .unwrap_or(headers.timestamp);
    Read {
        envelope: Envelope::decoded(headers, message),
        failures: header.number(4).unwrap_or(0) as u32,
        is_first: header.get(3) == Some(Value::Bool(true)),
        is_overheard,
        origin: annotation(ORIGIN).and_then(text_of),
    }
}

/// Whether the broker says that no consumer has had the message. It reads only the header.
pub(crate) fn is_first(payload: &[u8]) -> bool {
    let header = shape::split_value(payload).and_then(|(first, _)| shape_of(first));
    header.is_some_and(|header| {
        Fields::of(&header, sections::HEADER).get(3) == Some(Value::Bool(true))
    })
}

/// The subject and the value of a management reply.
pub(crate) fn read_reply(payload: &[u8]) -> Option<(String, Value)> {
    let all = shape_of(payload)?;
    let (_, value, _) = all.iter().find(|(code, ..)| *code == sections::VALUE)?;
    Some((Fields::of(&all, sections::PROPERTIES).text(3)?, decode(value)?))
}

const MADE_UP: &str = "ID:unnamed:";

/// For a message that has no id which JMS allows: a hash of what no broker may change, and an ending
/// that differs at each delivery, since two messages can be alike.
fn made_up_id(all: &[Section<'_>]) -> MessageId {
    let mut hash = ring::digest::Context::new(&ring::digest::SHA256);
    let bare = sections::PROPERTIES..=sections::VALUE;
    all.iter()
        .filter(|(code, ..)| bare.contains(code))
        .for_each(|(_, value, _)| hash.update(value));
    let ending = random_bytes().unwrap_or([0; 16]);
    let id = format!("{MADE_UP}{}:{}", hex(&hash.finish().as_ref()[..8]), hex(&ending));
    id.parse().unwrap_or_else(|_| MessageId::from_parts(ending, 0))
}

/// The part of a message's id that is the same at each delivery.
pub(crate) fn lasting_id(envelope: &Envelope) -> String {
    let mut id = envelope.headers().message_id.to_string();
    id.truncate(id.rfind(':').filter(|_| id.starts_with(MADE_UP)).unwrap_or(id.len()));
    id
}

/// A name that JMS refuses gets underscores until it is accepted.
fn set_properties(message: &mut Message, section: &Fields<'_>) {
    let entries = section.entries().filter(|(name, _)| name != DUPLICATE_ID);
    let mut refused: Vec<_> =
        entries.filter_map(|(name, value)| Some((name, to_property(value)?))).collect();
    // In order, so that each goes to the end of the message's list.
    refused.sort_by(|one, other| one.0.cmp(&other.0));
    refused.retain(|(name, value)| message.set_property(name, value.clone()).is_err());
    for (number, (name, value)) in refused.into_iter().enumerate() {
        let name: String =
            name.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
        let spellings = [name.clone(), format!("_{name}"), format!("_{name}_{number}")];
        spellings.iter().any(|name| {
            message.property_value(name).is_none()
                && message.set_property(name, value.clone()).is_ok()
        });
    }
}

fn read_body(
    payload: &Bytes,
    all: &[Section<'_>],
    kind: Option<i8>,
    content_type: Option<String>,
) -> Body {
    let parts: Vec<_> =
        all.iter().filter(|(code, ..)| (sections::DATA..=sections::VALUE).contains(code)).collect();
    let binaries = parts.iter().map(|(_, value, _)| shape::binary(value));
    let understood = match (&parts[..], binaries.collect::<Option<Vec<_>>>()) {
        ([], _) | ([(sections::VALUE, [0x40], _)], _) => Some(absent_body(kind, content_type)),
        (_, Some(pieces)) => {
            let bytes = if let [only] = pieces[..] {
                payload.slice_ref(only)
            } else {
                pieces.concat().into()
            };
            Some(binary_body(bytes, kind, content_type))
        }
        (&[(_, value, _)], _) if kind != Some(kinds::OBJECT) => typed_body(value),
        _ => None,
    };
    understood.unwrap_or_else(|| {
        let bytes: Vec<u8> = parts.iter().flat_map(|(.., whole)| *whole).copied().collect();
        Body::Object(ObjectBody::new(OPAQUE, bytes))
    })
}

fn absent_body(kind: Option<i8>, content_type: Option<String>) -> Body {
    match kind {
        Some(kinds::TEXT) => Body::Text(None),
        Some(kinds::MAP) => Body::Map(MapBody::new()),
        Some(kinds::STREAM) => Body::Stream(Default::default()),
        Some(kinds::BYTES | kinds::OBJECT) => binary_body(Bytes::new(), kind, content_type),
        _ => Body::Empty,
    }
}

fn binary_body(bytes: Bytes, kind: Option<i8>, content_type: Option<String>) -> Body {
    let media_type = content_type
        .as_deref()
        .unwrap_or_default()
        .split(';')
        .next()
        .unwrap_or_default()
        .trim()
        .to_ascii_lowercase();
    let is_text = media_type.starts_with("text/")
        || ["json", "xml"].iter().any(|end| media_type.ends_with(end));
    if kind == Some(kinds::OBJECT) || (kind.is_none() && media_type == JAVA_OBJECT) {
        return Body::Object(ObjectBody::new(content_type.unwrap_or_default(), bytes));
    }
    let text = (kind == Some(kinds::TEXT) || (kind.is_none() && is_text))
        .then(|| str::from_utf8(&bytes).ok())
        .flatten();
    text.map_or_else(|| Body::Bytes(bytes.clone()), |text| Body::Text(Some(text.to_owned())))
}

fn typed_body(value: &[u8]) -> Option<Body> {
    let Some(mut items) = shape::items(value) else {
        return text_of(decode(value)?).map(|text| Body::Text(Some(text)));
    };
    if !shape::is_map(value) {
        return items.map(|item| to_jms(decode(item)?)).collect::<Option<_>>().map(Body::Stream);
    }
    let mut map = MapBody::new();
    while let Some(name) = items.next() {
        map.set(text_of(decode(name)?)?, to_jms(decode(items.next()?)?)?).ok()?;
    }
    Some(Body::Map(map))
}
