//! Single values. A type that JMS lacks is read as the nearest that holds it.

use jms_core::{PropertyValue, Value as Jms};
use serde_amqp::Value;

use super::ids::uuid_text;

pub(super) fn to_amqp(value: &Jms) -> Value {
    match value {
        Jms::Null => Value::Null,
        Jms::Boolean(value) => Value::Bool(*value),
        Jms::Byte(value) => Value::Byte(*value),
        Jms::Short(value) => Value::Short(*value),
        Jms::Int(value) => Value::Int(*value),
        Jms::Long(value) => Value::Long(*value),
        Jms::Float(value) => Value::Float((*value).into()),
        Jms::Double(value) => Value::Double((*value).into()),
        Jms::String(value) => Value::String(value.clone()),
        Jms::Char(value) => Value::Char(*value),
        Jms::Bytes(value) => Value::Binary(value.to_vec().into()),
    }
}

pub(super) fn to_jms(value: Value) -> Option<Jms> {
    Some(match value {
        Value::Null => Jms::Null,
        Value::Bool(value) => Jms::Boolean(value),
        Value::Byte(value) => Jms::Byte(value),
        Value::Short(value) => Jms::Short(value),
        Value::Int(value) => Jms::Int(value),
        Value::Long(value) => Jms::Long(value),
        Value::Ubyte(value) => Jms::Short(value.into()),
        Value::Ushort(value) => Jms::Int(value.into()),
        Value::Uint(value) => Jms::Long(value.into()),
        Value::Ulong(value) => {
            value.try_into().map_or_else(|_| Jms::String(value.to_string()), Jms::Long)
        }
        Value::Float(value) => Jms::Float(value.0),
        Value::Double(value) => Jms::Double(value.0),
        Value::Timestamp(value) => Jms::Long(value.milliseconds()),
        Value::Char(value) => Jms::Char(value),
        Value::String(value) => Jms::String(value),
        Value::Symbol(value) => Jms::String(value.into_inner()),
        Value::Uuid(value) => Jms::String(uuid_text(&value)),
        Value::Binary(value) => Jms::Bytes(value.into_vec().into()),
        _ => return None,
    })
}

pub(super) fn is_nested(value: &Value) -> bool {
    matches!(value, Value::List(_) | Value::Map(_) | Value::Array(_) | Value::Described(_))
}

/// Gives nothing for null, which is how JMS reads a property that is not set, and for a value that no
/// property can stand for.
pub(crate) fn to_property(value: Value) -> Option<PropertyValue> {
    match to_jms(value)? {
        Jms::Char(value) => Some(value.to_string().into()),
        Jms::Bytes(bytes) => Some(hex::encode_upper(&bytes).into()),
        other => other.try_into().ok(),
    }
}
