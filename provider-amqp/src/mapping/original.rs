//! What a message keeps beside its JMS view, so that an AMQP client gets the bytes that another sent.
//!
//! It is three numbers of four bytes each, big-endian: a checksum of the view, the length of the
//! annotations, and where the view's body goes. Then come the annotations' keys and values, and the
//! sections from the properties to the footer. Bytes of the body that the view has are left out.

use std::borrow::Cow;

use bytes::{Buf, Bytes};
use jms_core::property_names::{
    DEAD_LETTER_REASON, GROUP_ID, GROUP_SEQ, TRACEPARENT, TRACESTATE, USER_ID,
};
use jms_core::{Body, Envelope, Headers, Message, Result};
use serde_amqp::Value;

use super::properties::Entries;
use super::read::{Fields, NULL, decode, kind_in, text_of};
use super::values::to_amqp;
use super::write::{map_section, text_property};
use super::{
    DELIVERY_TIME, Dialect, KIND_OF_REPLY_TO, ORIGIN, PAST_DELIVERY_TIME, Party, Section, places,
    sections, shape_of,
};
use crate::protocol::frame::encode;
use crate::protocol::shape;

/// What the annotations begin with that carry a message's stamps.
const STAMPS: &str = "x-opt-JMS";
const NO_BODY: u32 = u32::MAX;

/// Whether we may add the property on a message's way, which the bare message then cannot show.
fn is_stamp(name: &str) -> bool {
    name.starts_with("JMS")
        && !name.starts_with("JMS_AMQP_")
        && !matches!(name, GROUP_ID | GROUP_SEQ)
}

pub(super) fn add_stamps(message: &Message, annotations: &mut Entries) -> Result<()> {
    message.properties().filter(|(name, _)| is_stamp(name)).try_for_each(|(name, value)| {
        annotations
            .add(&Value::Symbol(format!("x-opt-{name}").into()), &to_amqp(&value.clone().into()))
    })
}

fn bytes_of(body: &Body) -> &[u8] {
    match body {
        Body::Text(Some(text)) => text.as_bytes(),
        Body::Bytes(bytes) => bytes,
        Body::Object(object) => object.data(),
        Body::Empty | Body::Text(None) | Body::Map(_) | Body::Stream(_) => &[],
    }
}

/// Tells whether an application has changed the message since.
fn checksum(headers: &Headers, message: &Message) -> u32 {
    let mut sum = crc32fast::Hasher::new();
    let mut add = |bytes: &[u8]| [bytes, &[0xff]].into_iter().for_each(|part| sum.update(part));
    let encoded = |value: &jms_core::Value| encode(&to_amqp(value)).unwrap_or_default();
    let (id, reply_to) =
        (headers.message_id.to_string(), message.reply_to().map(ToString::to_string));
    for text in [Some(&*id), message.correlation_id(), message.message_type(), reply_to.as_deref()]
    {
        add(text.unwrap_or_default().as_bytes());
    }
    for (name, value) in message.properties() {
        if !is_stamp(name) && !matches!(name, TRACEPARENT | TRACESTATE) {
            add(name.as_bytes());
            add(&encoded(&value.clone().into()));
        }
    }
    add(message.body().kind_name().as_bytes());
    match message.body() {
        Body::Map(map) => map.iter().for_each(|(name, value)| {
            [name.as_bytes(), &encoded(value)].into_iter().for_each(&mut add)
        }),
        Body::Stream(stream) => stream.values().iter().for_each(|value| add(&encoded(value))),
        body => add(bytes_of(body)),
    }
    sum.finalize()
}

/// `annotations` are the keys and values in turn.
pub(super) fn keep(
    all: &[Section<'_>],
    annotations: &[&[u8]],
    headers: &Headers,
    message: &Message,
) -> Bytes {
    let is_ours = |key: &[u8]| {
        shape::symbol(key).is_some_and(|name| {
            name.starts_with(STAMPS.as_bytes())
                || [ORIGIN, PAST_DELIVERY_TIME].iter().any(|own| name == own.as_bytes())
        })
    };
    let annotations =
        || annotations.as_chunks().0.iter().filter(|[key, _]| !is_ours(key)).flatten().copied();
    let mut parts: Vec<_> =
        all.iter().filter(|one| one.0 >= sections::PROPERTIES).map(|one| (one.0, one.2)).collect();
    let (body, bare) =
        (bytes_of(message.body()), parts.partition_point(|(code, _)| *code < sections::FOOTER));
    let last =
        parts[..bare].last_mut().filter(|(_, last)| !body.is_empty() && last.ends_with(body));
    let is_cut = last.map(|(_, last)| *last = &last[..last.len() - body.len()]).is_some();

    let size_of = |parts: &[(u8, &[u8])]| parts.iter().map(|(_, part)| part.len()).sum::<usize>();
    let annotation_bytes = annotations().map(<[u8]>::len).sum::<usize>();
    let place = if is_cut { size_of(&parts[..bare]) as u32 } else { NO_BODY };
    let numbers = [checksum(headers, message), annotation_bytes as u32, place];
    let mut kept = Vec::with_capacity(size_of_val(&numbers) + annotation_bytes + size_of(&parts));
    kept.extend(numbers.into_iter().flat_map(u32::to_be_bytes));
    annotations()
        .chain(parts.iter().map(|(_, part)| *part))
        .for_each(|part| kept.extend_from_slice(part));
    kept.into()
}

/// An original that is still true to its message.
pub(super) struct Original<'a, D> {
    envelope: &'a Envelope,
    dialect: &'a D,
    annotations: &'a [u8],
    /// The sections, in pieces.
    pieces: [&'a [u8]; 3],
}

impl<'a, D: Dialect> Original<'a, D> {
    pub(super) fn of(envelope: &'a Envelope, dialect: &'a D) -> Option<Self> {
        let message = envelope.message();
        let mut rest = &message.original()?[..];
        let is_wanted = match dialect.party() {
            Party::Client => true,
            // Our client must be able to read back why it is a dead letter.
            Party::Broker => message.property_value(DEAD_LETTER_REASON).is_none(),
            Party::RabbitMq => false,
        };
        let mut number = || rest.try_get_u32().ok().filter(|_| is_wanted);
        let (sum, annotation_bytes, place) = (number()?, number()?, number()?);
        let (annotations, rest) = rest.split_at_checked(annotation_bytes as usize)?;
        let pieces = match place {
            NO_BODY => [rest, &[], &[]],
            place => rest
                .split_at_checked(place as usize)
                .map(|(head, tail)| [head, bytes_of(message.body()), tail])?,
        };
        (sum == checksum(envelope.headers(), message)).then_some(Self {
            envelope,
            dialect,
            annotations,
            pieces,
        })
    }

    /// Writes all but the header, with `own` annotations in place of any that have their names. It
    /// writes nothing and gives false if the original cannot be trusted, since any client can make one.
    pub(super) fn write(&self, out: &mut Vec<u8>, own: &Entries, now: u64) -> bool {
        let start = out.len();
        map_section(out, sections::ANNOTATIONS, &self.annotations_with(own));
        let bare = out.len();
        self.pieces.iter().for_each(|piece| out.extend_from_slice(piece));
        match self.corrected(&out[bare..], now) {
            None => out.truncate(start),
            Some(Cow::Borrowed(_)) => return true,
            Some(Cow::Owned(corrected)) => {
                out.truncate(bare);
                out.extend(corrected);
                return true;
            }
        }
        false
    }

    fn annotations_with(&self, own: &Entries) -> Entries {
        let (kept, added): (Vec<_>, Vec<_>) =
            (shape::values(self.annotations).collect(), shape::values(&own.bytes).collect());
        let name_in =
            |pairs: &[&[u8]], name| pairs.iter().step_by(2).any(|key| shape::symbol(key) == name);
        let is_client = self.dialect.party() == Party::Client;
        // A broker acts on a delivery time, and a client only shows it.
        let stays =
            |name| !name_in(&added, name) && (is_client || name != Some(DELIVERY_TIME.as_bytes()));
        let is_sent =
            |name| is_client && name == Some(DELIVERY_TIME.as_bytes()) && name_in(&kept, name);
        let mut all = Entries::default();
        for [key, value] in kept.as_chunks().0 {
            let name = shape::symbol(key);
            if (stays(name) || is_sent(name))
                && !name.is_some_and(|name| name.starts_with(STAMPS.as_bytes()))
            {
                all.add_encoded(key, value);
            }
        }
        for [key, value] in
            added.as_chunks().0.iter().filter(|[key, _]| !is_sent(shape::symbol(key)))
        {
            all.add_encoded(key, value);
        }
        all
    }

    /// Three things in a bare message are changed if they would mislead: a user who is not the sender, a
    /// reply-to that is not the one which the sender was allowed, and an expiry that no longer holds, for
    /// which a client would drop a dead letter unseen.
    fn corrected<'b>(&self, sections: &'b [u8], now: u64) -> Option<Cow<'b, [u8]>> {
        let (headers, message) = (self.envelope.headers(), self.envelope.message());
        let all =
            shape_of(sections).filter(|all| all.iter().all(|one| one.0 >= sections::PROPERTIES))?;
        let is_single = |code| all.iter().filter(|one| one.0 == code).count() <= 1;
        let (mut fields, mut entries) = (
            Fields::of(&all, sections::PROPERTIES),
            Fields::of(&all, sections::APPLICATION_PROPERTIES),
        );
        let (address, is_client) =
            (fields.text(places::REPLY_TO), self.dialect.party() == Party::Client);
        let read_as = |kind| self.dialect.destination_at(address.as_ref()?, kind);
        let reply_to = read_as(match message.reply_to() {
            Some(_) if is_client => {
                kind_in(&Fields(shape::values(self.annotations).collect()), KIND_OF_REPLY_TO)
            }
            known => known.map(|to| to.kind()),
        });
        if reply_to.as_ref() != message.reply_to()
            || !is_single(sections::PROPERTIES)
            || !is_single(sections::APPLICATION_PROPERTIES)
        {
            return None;
        }
        let mut is_changed = false;
        let expiry = fields.number(places::EXPIRY).filter(|time| *time > 0);
        if expiry.is_some_and(|time| time != headers.expiration && (time <= now || !is_client)) {
            (fields.0[places::EXPIRY], is_changed) = (&[NULL], true);
        }
        let (as_address, as_binary, as_text);
        if let Some(user) = text_property(message, USER_ID) {
            // Only JMS clients heed the annotation that gives its kind.
            if let Some(to) = reply_to.filter(|to| is_client && read_as(None).as_ref() != Some(to))
            {
                as_address = encode(&self.dialect.address_of(&to).ok()?).ok()?;
                (fields.0[places::REPLY_TO], is_changed) = (&as_address, true);
            }
            let is_another = |named: &&mut &[u8]| {
                shape::binary(named).is_some_and(|name| !name.is_empty() && name != user.as_bytes())
            };
            if let Some(named) = fields.0.get_mut(places::USER).filter(is_another) {
                as_binary = encode(&Value::Binary(user.as_bytes().to_vec().into())).ok()?;
                (*named, is_changed) = (&as_binary, true);
            }
            as_text = encode(&user).ok()?;
            for [key, value] in entries.0.as_chunks_mut().0 {
                if key.ends_with(USER_ID.as_bytes())
                    && decode(key).and_then(text_of).as_deref() == Some(USER_ID)
                    && decode(value) != Some(user.into())
                {
                    (*value, is_changed) = (&as_text, true);
                }
            }
        }
        if !is_changed {
            return Some(Cow::Borrowed(sections));
        }
        let mut out = Vec::with_capacity(sections.len());
        for (code, _, whole) in &all {
            match *code {
                sections::PROPERTIES => compound(&mut out, *code, 0xd0, &fields.0),
                sections::APPLICATION_PROPERTIES => compound(&mut out, *code, 0xd1, &entries.0),
                _ => out.extend_from_slice(whole),
            }
        }
        Some(Cow::Owned(out))
    }
}

/// A section that is a list or a map of these encoded items.
fn compound(out: &mut Vec<u8>, section: u8, constructor: u8, items: &[&[u8]]) {
    let bytes = items.concat();
    out.extend([0x00, 0x53, section, constructor]);
    out.extend([bytes.len() as u32 + 4, items.len() as u32].into_iter().flat_map(u32::to_be_bytes));
    out.extend(bytes);
}
