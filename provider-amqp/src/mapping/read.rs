//! A message from AMQP sections, whoever wrote them. Reading never fails: what cannot be understood
//! reaches the application as an object of its bytes.

use bytes::Bytes;
use jms_core::internal::random_bytes;
use jms_core::property_names::{APP_ID, DELAY_KEY, GROUP_ID, GROUP_SEQ, USER_ID};
use jms_core::{
    Body, DeliveryMode, Destination, DestinationKind, Envelope, Headers, MapBody, Message,
    MessageId, ObjectBody, Priority, PropertyValue,
};
use mime::Mime;
use serde_amqp::Value;

use super::values::{to_jms, to_property};
use super::{
    BASIC_TYPE, CONTENT_ENCODING, CONTENT_TYPE, DEATHS, DELIVERY_DELAY, DELIVERY_TIME,
    DESTINATION_KINDS, Dialect, KIND_OF_BODY, KIND_OF_DESTINATION, KIND_OF_REPLY_TO, OCTETS,
    OPAQUE, ORIGIN, PAST_DELIVERY_TIME, Party, Section, ids, kinds, original, places, properties,
    sections, shape_of, text,
};
use crate::protocol::shape;

pub(super) const NULL: u8 = 0x40;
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

pub(super) fn decode(bytes: &[u8]) -> Option<Value> {
    serde_amqp::from_slice(bytes).ok()
}

/// The fields of a section that is a list.
pub(super) struct Fields<'a>(pub(super) Vec<&'a [u8]>);

impl<'a> Fields<'a> {
    pub(super) fn of(all: &[Section<'a>], code: u8) -> Self {
        let found = all.iter().find(|(found, ..)| *found == code);
        Self(
            found
                .and_then(|(_, value, _)| shape::items(value))
                .map(Iterator::collect)
                .unwrap_or_default(),
        )
    }

    fn get(&self, index: usize) -> Option<Value> {
        decode(self.0.get(index).filter(|field| ***field != [NULL])?)
    }

    pub(super) fn text(&self, index: usize) -> Option<String> {
        text_of(self.get(index)?)
    }

    pub(super) fn number(&self, index: usize) -> Option<u64> {
        number_of(self.get(index)?)
    }

    /// For a section that is a map, whose keys are symbols.
    fn find(&self, name: &str) -> Option<&'a [u8]> {
        let mut pairs = self.0.as_chunks().0.iter();
        pairs.find(|[key, _]| shape::symbol(key) == Some(name.as_bytes())).map(|[_, value]| *value)
    }
}

pub(super) fn text_of(value: Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text),
        Value::Symbol(symbol) => Some(symbol.into_inner()),
        _ => None,
    }
}

fn number_of(value: Value) -> Option<u64> {
    to_property(value)?.read::<i64>().ok()?.try_into().ok()
}

/// In Python and JavaScript, a time in milliseconds is often a float.
fn millis_of(value: Value) -> Option<u64> {
    let rounded = |number: f64| number.is_finite().then(|| number.ceil() as u64);
    match to_property(value)? {
        PropertyValue::Double(number) => rounded(number),
        PropertyValue::Float(number) => rounded(number.into()),
        whole => whole.read::<i64>().ok().map(|number| number.max(0).unsigned_abs()),
    }
}

/// `source` stands in for a destination that the message does not name. A time to live counts
/// from `now`, unless the message says when it ends.
pub(crate) fn read(
    payload: &Bytes,
    source: &Destination,
    now: u64,
    dialect: &impl Dialect,
) -> Read {
    let shape = shape_of(payload);
    read_sections(payload, shape.as_deref(), source, now, dialect, made_up_id)
}

pub(super) fn kind_in(annotations: &Fields<'_>, name: &str) -> Option<DestinationKind> {
    let number = number_of(decode(annotations.find(name)?)?)?;
    DESTINATION_KINDS.get(usize::try_from(number).ok()?).copied()
}

/// What a client sends to our listener.
#[cfg(feature = "server")]
pub(crate) enum Sent {
    /// With whether it replaces the message that waits under its key.
    Message(Envelope, bool),
    /// It asks to cancel the delayed message of this key.
    Cancellation(Destination, String),
}

/// Without a `target`, the message says where it goes. `id` is for a message that has none.
#[cfg(feature = "server")]
pub(crate) fn read_sent(
    payload: &Bytes,
    target: Option<&Destination>,
    (now, id): (u64, MessageId),
    dialect: &impl Dialect,
) -> jms_core::Result<Sent> {
    use jms_core::{Error, ErrorKind};

    let in_order = |all: &Vec<Section<'_>>| {
        let may_repeat = |code| matches!(code, sections::DATA | sections::SEQUENCE);
        all.iter().all(|one| (sections::HEADER..=sections::FOOTER).contains(&one.0))
            && all
                .is_sorted_by(|one, next| one.0 < next.0 || (one.0 == next.0 && may_repeat(one.0)))
    };
    let all = shape_of(payload).filter(in_order).ok_or_else(|| {
        Error::new(ErrorKind::MessageFormat, "the message is not AMQP's sections, in their order")
    })?;
    let annotations = Fields::of(&all, sections::ANNOTATIONS);
    check_delay_annotations(&annotations)?;
    let named = || {
        let address = Fields::of(&all, sections::PROPERTIES).text(2)?;
        dialect.destination_at(&address, kind_in(&annotations, KIND_OF_DESTINATION))
    };
    let destination = target.cloned().or_else(named).ok_or_else(|| {
        let description = "the link has no target, and the message no valid `to`; give one of them";
        Error::new(ErrorKind::InvalidDestination, description)
    })?;
    let envelope = read_sections(payload, Some(&all), &destination, now, dialect, |_| id).envelope;
    let annotated = annotations.find(super::DELAY_CANCEL).and_then(|key| text_of(decode(key)?));
    if let Some(key) = annotated.or_else(|| envelope.message().property("JMS_DelayCancel").ok()?) {
        return Ok(Sent::Cancellation(destination, key));
    }
    let replaces =
        envelope.message().delay_key().is_some() && envelope.headers().delivery_time > now;
    Ok(Sent::Message(envelope, replaces))
}

/// To pass over one of these would deliver a message early, twice, or in place of a cancellation.
#[cfg(feature = "server")]
fn check_delay_annotations(annotations: &Fields<'_>) -> jms_core::Result<()> {
    let times = [DELIVERY_TIME, DELIVERY_DELAY].map(|name| (name, true));
    for (name, is_time) in
        times.into_iter().chain([super::DELAY_KEY, super::DELAY_CANCEL].map(|name| (name, false)))
    {
        let Some(value) = annotations.find(name).filter(|value| **value != [NULL]) else {
            continue;
        };
        let (is_valid, wanted) = match is_time {
            true => (decode(value).and_then(millis_of).is_some(), "a number of milliseconds"),
            false => (decode(value).and_then(text_of).is_some(), "a string"),
        };
        if !is_valid {
            let description = format!("the annotation {name} is not {wanted}; make it one");
            return Err(jms_core::Error::new(jms_core::ErrorKind::InvalidArgument, description));
        }
    }
    Ok(())
}

/// The value of a message whose body is one, such as a request to a transaction's coordinator.
#[cfg(feature = "server")]
pub(crate) fn value_of(payload: &[u8]) -> Option<&[u8]> {
    shape_of(payload)?.into_iter().find(|(code, ..)| *code == sections::VALUE).map(|one| one.1)
}

/// The bytes of a message that [`as_data`](super::as_data) has made.
pub(crate) fn data_of(payload: &[u8]) -> Option<&[u8]> {
    shape::binary(shape::described(payload)?.1)
}

fn read_sections(
    payload: &Bytes,
    shape: Option<&[Section<'_>]>,
    source: &Destination,
    now: u64,
    dialect: &impl Dialect,
    name_it: impl FnOnce(&[Section<'_>]) -> MessageId,
) -> Read {
    let (all, party) = (shape.unwrap_or_default(), dialect.party());
    let (header, properties) =
        (Fields::of(all, sections::HEADER), Fields::of(all, sections::PROPERTIES));
    let annotations = Fields::of(all, sections::ANNOTATIONS);
    let annotation = |name| decode(annotations.find(name)?);
    let kind = |name| kind_in(&annotations, name);

    let body_kind =
        annotation(KIND_OF_BODY).and_then(number_of).and_then(|kind| kind.try_into().ok());
    let label = |index| properties.text(index).filter(|label| label.is_ascii());
    let content = Content { kind: body_kind, content_type: label(6), encoding: label(7) };
    let mut message = Message::new(match shape {
        Some(_) => read_body(payload, all, &content),
        None => Body::Object(ObjectBody::new(OPAQUE, payload.clone())),
    });
    let application_properties = Fields::of(all, sections::APPLICATION_PROPERTIES).0;
    match party {
        Party::Client => properties::read_as_named(&mut message, &application_properties),
        Party::Broker => properties::read(&mut message, &application_properties, &[]),
        Party::RabbitMq => properties::read(&mut message, &application_properties, &annotations.0),
    }
    if party == Party::Client {
        let user = properties
            .0
            .get(places::USER)
            .and_then(|user| str::from_utf8(shape::binary(user)?).ok());
        let user = user.filter(|user| !user.is_empty()).map(str::to_owned);
        for (name, value) in
            [(USER_ID, user), (DELAY_KEY, annotation(super::DELAY_KEY).and_then(text_of))]
        {
            value.into_iter().for_each(|value| drop(message.set_property(name, value)));
        }
    }
    content.label(&mut message);
    if let Some(group) = properties.text(10) {
        // AMQP 0-9-1 has no groups, and its application id comes in that field.
        let is_app_id = party == Party::RabbitMq
            && properties.number(11).is_none()
            && (annotations.find(KIND_OF_DESTINATION).is_none()
                || matches!(message.property_value(APP_ID), Some(PropertyValue::String(id)) if *id == group));
        drop(message.set_property(if is_app_id { APP_ID } else { GROUP_ID }, group));
    }
    if let Some(number) = properties.number(11) {
        drop(message.set_property(GROUP_SEQ, number as i32));
    }
    let message_type = properties.text(3).or_else(|| text_of(annotation(BASIC_TYPE)?));
    message = message_type.into_iter().fold(message, Message::with_type);
    let reply_to = properties
        .text(places::REPLY_TO)
        .and_then(|address| dialect.destination_at(&address, kind(KIND_OF_REPLY_TO)));
    message = reply_to.into_iter().fold(message, Message::with_reply_to);
    message = properties
        .get(5)
        .and_then(|id| ids::to_text(id, false))
        .into_iter()
        .fold(message, Message::with_correlation_id);

    let id = properties.get(0).and_then(|id| ids::to_text(id, true)?.parse().ok());
    let named = source.is_wildcard().then(|| properties.text(2)).flatten().and_then(|address| {
        dialect.destination_at(&address, kind(KIND_OF_DESTINATION).or(Some(source.kind())))
    });
    let is_overheard = named.as_ref().is_some_and(Destination::is_temporary);
    // A broker that moves a message, such as a dead letter, leaves its old address in it.
    let destination = named
        .filter(|named| party != Party::Client && source.matches(named))
        .unwrap_or_else(|| source.clone());
    let mut headers = Headers::new(
        id.unwrap_or_else(|| name_it(all)),
        destination,
        properties.number(9).filter(|time| *time > 0).unwrap_or(if party == Party::Client {
            now
        } else {
            0
        }),
    );
    if header.get(0) != Some(Value::Bool(true)) {
        headers.delivery_mode = DeliveryMode::NonPersistent;
    }
    if let Some(level) = header.number(1) {
        headers.priority = Priority::new(level as u8).unwrap_or(Priority::HIGHEST);
    }
    // RabbitMQ ends the time to live of what it dead-letters, and cannot rewrite the message to say so.
    if party == Party::Client || DEATHS.iter().all(|name| annotations.find(name).is_none()) {
        let from_now = || Some(now.saturating_add(header.number(2).filter(|ttl| *ttl > 0)?));
        headers.expiration = properties
            .number(places::EXPIRY)
            .filter(|time| *time > 0)
            .or_else(from_now)
            .unwrap_or(0);
    }
    headers.delivery_time = annotation(DELIVERY_TIME)
        .or_else(|| annotation(PAST_DELIVERY_TIME))
        .and_then(millis_of)
        .or_else(|| {
            let delay = annotation(DELIVERY_DELAY).and_then(millis_of);
            Some(now.saturating_add(delay.filter(|_| party == Party::Client)?))
        })
        .unwrap_or(headers.timestamp);
    if party != Party::RabbitMq && shape.is_some() {
        message.set_original(original::keep(all, &annotations.0, &headers, &message));
    }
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
    let id = format!(
        "{MADE_UP}{}:{}",
        hex::encode_upper(&hash.finish().as_ref()[..8]),
        hex::encode_upper(ending)
    );
    id.parse().unwrap_or_else(|_| MessageId::from_parts(ending, 0))
}

/// The part of a message's id that is the same at each delivery.
pub(crate) fn lasting_id(envelope: &Envelope) -> String {
    let mut id = envelope.headers().message_id.to_string();
    id.truncate(id.rfind(':').filter(|_| id.starts_with(MADE_UP)).unwrap_or(id.len()));
    id
}

/// What a message says of its body.
struct Content {
    kind: Option<i8>,
    content_type: Option<String>,
    encoding: Option<String>,
}

impl Content {
    /// Keeps what the body does not imply.
    fn label(self, message: &mut Message) {
        let content_type = self.content_type.filter(|name| match message.body() {
            Body::Object(object) => name != object.content_type(),
            Body::Bytes(_) => name != OCTETS,
            Body::Text(_) => name != text::PLAIN,
            _ => true,
        });
        for (name, value) in [(CONTENT_TYPE, content_type), (CONTENT_ENCODING, self.encoding)] {
            value.into_iter().for_each(|value| drop(message.set_property(name, value)));
        }
    }
}

fn read_body(payload: &Bytes, all: &[Section<'_>], content: &Content) -> Body {
    let parts: Vec<_> =
        all.iter().filter(|(code, ..)| (sections::DATA..=sections::VALUE).contains(code)).collect();
    let binaries = parts.iter().map(|(_, value, _)| shape::binary(value));
    let understood = match (&parts[..], binaries.collect::<Option<Vec<_>>>()) {
        ([], _) | ([(sections::VALUE, [0x40], _)], _) => Some(absent_body(content)),
        (_, Some(pieces)) => {
            let bytes = if let [only] = pieces[..] {
                payload.slice_ref(only)
            } else {
                pieces.concat().into()
            };
            Some(binary_body(bytes, content))
        }
        (&[(_, value, _)], _) if content.kind != Some(kinds::OBJECT) => typed_body(value),
        _ => None,
    };
    understood.unwrap_or_else(|| {
        let bytes: Vec<u8> = parts.iter().flat_map(|(.., whole)| *whole).copied().collect();
        Body::Object(ObjectBody::new(OPAQUE, bytes))
    })
}

fn absent_body(content: &Content) -> Body {
    match content.kind {
        Some(kinds::TEXT) => Body::Text(None),
        Some(kinds::MAP) => Body::Map(MapBody::new()),
        Some(kinds::STREAM) => Body::Stream(Default::default()),
        Some(kinds::BYTES | kinds::OBJECT) => binary_body(Bytes::new(), content),
        _ => Body::Empty,
    }
}

fn binary_body(bytes: Bytes, Content { kind, content_type, encoding }: &Content) -> Body {
    let parsed = || content_type.as_ref()?.parse::<Mime>().ok();
    let kind = kind.or_else(|| match parsed()? {
        one if one.essence_str() == JAVA_OBJECT => Some(kinds::OBJECT),
        one => text::is_text(&one).then_some(kinds::TEXT),
    });
    match kind {
        Some(kinds::EMPTY) if bytes.is_empty() => Body::Empty,
        Some(kinds::OBJECT) => {
            Body::Object(ObjectBody::new(content_type.clone().unwrap_or_default(), bytes))
        }
        Some(kinds::TEXT) if encoding.as_deref().is_none_or(text::is_unpacked) => {
            let text = text::decoded(&bytes, parsed().as_ref());
            text.map_or(Body::Bytes(bytes), |text| Body::Text(Some(text)))
        }
        _ => Body::Bytes(bytes),
    }
}

/// Whether these body sections are read as text, a map or a stream, unless they are said to be an
/// object.
pub(super) fn has_jms_form(sections: &[u8]) -> bool {
    matches!(shape_of(sections).as_deref(), Some([(_, value, _)]) if typed_body(value).is_some())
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
