//! Message and correlation ids. AMQP has four types of them, and JMS only text.

use serde_amqp::Value;
use serde_amqp::primitives::Uuid;

const UUID: &str = "ID:AMQP_UUID:";
const ULONG: &str = "ID:AMQP_ULONG:";
const BINARY: &str = "ID:AMQP_BINARY:";
const STRING: &str = "ID:AMQP_STRING:";
const NO_PREFIX: &str = "ID:AMQP_NO_PREFIX:";

pub(super) fn uuid_text(uuid: &Uuid) -> String {
    uuid::Uuid::from_bytes(*uuid.as_inner()).to_string()
}

/// A correlation id may be any text, and a message id begins with `ID:`.
pub(super) fn to_text(id: Value, is_message_id: bool) -> Option<String> {
    Some(match id {
        Value::Uuid(uuid) => format!("{UUID}{}", uuid_text(&uuid)),
        Value::Ulong(number) => format!("{ULONG}{number}"),
        Value::Binary(bytes) => format!("{BINARY}{}", hex::encode_upper(bytes)),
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
        return Some(Value::Uuid(uuid::Uuid::try_parse(rest).ok()?.into_bytes().into()));
    }
    if let Some(rest) = text.strip_prefix(ULONG) {
        return rest.parse().ok().map(Value::Ulong);
    }
    if let Some(rest) = text.strip_prefix(BINARY) {
        return Some(Value::Binary(hex::decode(rest).ok()?.into()));
    }
    text.strip_prefix(STRING).or(text.strip_prefix(NO_PREFIX)).map(Value::from)
}
