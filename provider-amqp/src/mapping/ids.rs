//! Message and correlation ids. AMQP has four types of them, and JMS only text.

use std::fmt::Write;

use serde_amqp::Value;
use serde_amqp::primitives::Uuid;

const UUID: &str = "ID:AMQP_UUID:";
const ULONG: &str = "ID:AMQP_ULONG:";
const BINARY: &str = "ID:AMQP_BINARY:";
const STRING: &str = "ID:AMQP_STRING:";
const NO_PREFIX: &str = "ID:AMQP_NO_PREFIX:";

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        let _ = write!(text, "{byte:02X}");
        text
    })
}

pub(super) fn from_hex(text: &str) -> Option<Vec<u8>> {
    let digit = |byte: u8| char::from(byte).to_digit(16);
    let (pairs, odd) = text.as_bytes().as_chunks();
    let bytes = pairs.iter().map(|&[high, low]| Some((digit(high)? << 4 | digit(low)?) as u8));
    odd.is_empty().then(|| bytes.collect())?
}

pub(super) fn uuid_text(uuid: &Uuid) -> String {
    let bytes = uuid.as_inner();
    [&bytes[..4], &bytes[4..6], &bytes[6..8], &bytes[8..10], &bytes[10..]]
        .map(hex)
        .join("-")
        .to_ascii_lowercase()
}

/// A correlation id may be any text, and a message id begins with `ID:`.
pub(super) fn to_text(id: Value, is_message_id: bool) -> Option<String> {
    Some(match id {
        Value::Uuid(uuid) => format!("{UUID}{}", uuid_text(&uuid)),
        Value::Ulong(number) => format!("{ULONG}{number}"),
        Value::Binary(bytes) => format!("{BINARY}{}", hex(&bytes)),
        Value::String(text) if is_message_id && !text.starts_with("ID:") => {
            format!("{NO_PREFIX}{text}")
        }
        Value::String(text) if typed(&text).is_some() => format!("{STRING}{text}"),
        Value::String(text) => text,
        _ => return None,
    })
}

pub(super) fn from_text(text: &str) -> Value {
    typed(text).unwrap_or_else(|| text.into())
}

/// The id that a text with one of the prefixes stands for.
fn typed(text: &str) -> Option<Value> {
    if !text.starts_with("ID:AMQP_") {
        return None;
    }
    if let Some(rest) = text.strip_prefix(UUID) {
        return Some(Value::Uuid(
            <[u8; 16]>::try_from(from_hex(&rest.replace('-', ""))?).ok()?.into(),
        ));
    }
    if let Some(rest) = text.strip_prefix(ULONG) {
        return rest.parse().ok().map(Value::Ulong);
    }
    if let Some(rest) = text.strip_prefix(BINARY) {
        return Some(Value::Binary(from_hex(rest)?.into()));
    }
    text.strip_prefix(STRING).or(text.strip_prefix(NO_PREFIX)).map(Value::from)
}
