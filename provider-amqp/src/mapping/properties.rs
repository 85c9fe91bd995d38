//! Application properties, and the annotations that stand for AMQP 0-9-1 headers.
//!
//! JMS cannot hold every name and value. It is given the nearest that it can, and one more property
//! keeps the entries as they came, so that a message which is sent on has them again.

use jms_core::property_names::{GROUP_ID, GROUP_SEQ};
use jms_core::{Message, PropertyValue, Result};
use serde_amqp::Value;

use super::read::{decode, text_of};
use super::values::{is_nested, to_amqp, to_property};
use super::{CONTENT_ENCODING, CONTENT_TYPE, DUPLICATE_ID};
use crate::protocol::frame::encode;
use crate::protocol::shape;

/// In hexadecimal, three AMQP values for each entry: its name in JMS, its key and its value. An
/// annotation's key is a symbol.
const ORIGINALS: &str = "JMS_AMQP_Originals";

/// How the annotations begin that are the JMS mapping's or RabbitMQ's own.
const NOT_HEADERS: [&str; 14] = [
    "x-acquired-count",
    "x-basic-",
    "x-cc",
    "x-death",
    "x-delivery-count",
    "x-exchange",
    "x-first-death-",
    "x-last-death-",
    "x-opt-deaths",
    "x-opt-delivery-",
    "x-opt-jms-",
    "x-opt-rabbitmq-",
    "x-routing-key",
    "x-stream-offset",
];

fn is_header(annotation: &str) -> bool {
    annotation.starts_with("x-") && !NOT_HEADERS.iter().any(|own| annotation.starts_with(own))
}

/// The encoded keys and values of a map.
#[derive(Default)]
pub(super) struct Entries {
    pub(super) count: u32,
    pub(super) bytes: Vec<u8>,
}

impl Entries {
    pub(super) fn add(&mut self, key: &Value, value: &Value) -> Result<()> {
        self.add_encoded(&encode(key)?, &encode(value)?);
        Ok(())
    }

    pub(super) fn add_encoded(&mut self, key: &[u8], value: &[u8]) {
        self.count += 1;
        self.bytes.extend_from_slice(key);
        self.bytes.extend_from_slice(value);
    }
}

/// An entry of a received message.
struct Entry<'a> {
    name: String,
    value: Option<PropertyValue>,
    encoded: [&'a [u8]; 2],
    is_annotation: bool,
    /// Whether `value` is written as something else.
    is_altered: bool,
}

impl<'a> Entry<'a> {
    fn of(encoded: [&'a [u8]; 2], is_annotation: bool) -> Option<Self> {
        let name = text_of(decode(encoded[0])?)?;
        if name == DUPLICATE_ID || (is_annotation && !is_header(&name)) {
            return None;
        }
        let original = decode(encoded[1])?;
        let value = to_property(original.clone());
        let is_altered = value.clone().is_none_or(|value| to_amqp(&value.into()) != original);
        Some(Self { name, value, encoded, is_annotation, is_altered })
    }

    /// Gives what JMS calls it. A name that is refused or taken gets underscores until it is not.
    fn set_under_another_name(&self, message: &mut Message, number: usize) -> Option<String> {
        let name: String =
            self.name.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
        let value = self.value.as_ref()?;
        [name.clone(), format!("_{name}"), format!("_{name}_{number}")].into_iter().find(|name| {
            message.property_value(name).is_none()
                && message.set_property(name, value.clone()).is_ok()
        })
    }
}

/// For a message that keeps its original: each property under its own name, if JMS can hold it.
pub(super) fn read_as_named(message: &mut Message, properties: &[&[u8]]) {
    let entry =
        |[key, value]: &[&[u8]; 2]| Some((text_of(decode(key)?)?, to_property(decode(value)?)?));
    let mut entries: Vec<_> = properties.as_chunks().0.iter().filter_map(entry).collect();
    entries.sort_by(|one, other| one.0.cmp(&other.0));
    for (name, value) in entries.into_iter().filter(|(name, _)| name != ORIGINALS) {
        drop(message.set_foreign_property(&name, value));
    }
}

/// The arguments are the keys and values of the two sections, in turn.
pub(super) fn read(message: &mut Message, properties: &[&[u8]], annotations: &[&[u8]]) {
    let of = |items, is_annotation| {
        let pairs = <[&[u8]]>::as_chunks(items).0.iter();
        pairs.filter_map(move |pair| Entry::of(*pair, is_annotation))
    };
    let mut entries: Vec<_> = of(properties, false).chain(of(annotations, true)).collect();
    // In order, so that each goes to the end of the message's list.
    entries.sort_by(|one, other| one.name.cmp(&other.name));
    let mut originals = Vec::new();
    let mut keep = |name: &str, entry: &Entry<'_>| {
        originals.extend(encode(&name).unwrap_or_default());
        originals.extend(entry.encoded.concat());
    };
    entries.retain(|entry| {
        let is_set = !entry.is_annotation
            && entry
                .value
                .clone()
                .is_some_and(|one| message.set_property(&entry.name, one).is_ok());
        if is_set && entry.is_altered {
            keep(&entry.name, entry);
        }
        !is_set
    });
    for (number, entry) in entries.iter().enumerate() {
        keep(entry.set_under_another_name(message, number).as_ref().unwrap_or(&entry.name), entry);
    }
    if !originals.is_empty() {
        drop(message.set_property(ORIGINALS, hex::encode_upper(&originals)));
    }
}

/// Adds a message's properties to the two sections. Without `annotations`, all are properties.
pub(super) fn write(
    message: &Message,
    properties: &mut Entries,
    mut annotations: Option<&mut Entries>,
) -> Result<()> {
    let originals = match message.property_value(ORIGINALS) {
        Some(PropertyValue::String(text)) => hex::decode(text).unwrap_or_default(),
        _ => Vec::new(),
    };
    let items: Vec<_> = shape::values(&originals).collect();
    let mut restored = rustc_hash::FxHashSet::default();
    for &[name, key, value] in items.as_chunks().0 {
        let is_annotation = matches!(decode(key), Some(Value::Symbol(_)));
        let (Some(name), Some(entry)) =
            (decode(name).and_then(text_of), Entry::of([key, value], is_annotation))
        else {
            continue;
        };
        let section = match annotations.as_deref_mut() {
            annotations if is_annotation => annotations,
            // No property may be nested, and a broker can refuse a message for one that is.
            _ => {
                Some(&mut *properties).filter(|_| !decode(value).is_some_and(|one| is_nested(&one)))
            }
        };
        // What the application has changed or removed stays so.
        if let Some(section) = section
            && message.property_value(&name) == entry.value.as_ref()
            && restored.insert(name)
        {
            section.add_encoded(key, value);
        }
    }
    for (name, value) in message.properties() {
        let is_elsewhere =
            matches!(name, GROUP_ID | GROUP_SEQ | CONTENT_TYPE | CONTENT_ENCODING | ORIGINALS);
        if !is_elsewhere && !restored.contains(name) {
            properties.add(&name.into(), &to_amqp(&value.clone().into()))?;
        }
    }
    Ok(())
}
