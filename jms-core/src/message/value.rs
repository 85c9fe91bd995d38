//! Typed values, and the conversions that JMS allows between them.

use std::str::FromStr;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::error::quoted;
use crate::{Error, ErrorKind, Result};

/// The value of a property. It keeps its type from sender to receiver. These are JMS's types,
/// and no release adds another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the variants are the JMS type names")]
pub enum PropertyValue {
    Boolean(bool),
    Byte(i8),
    Short(i16),
    Int(i32),
    Long(i64),
    Float(#[serde(with = "super::floating")] f32),
    Double(#[serde(with = "super::floating")] f64),
    String(String),
}

/// A value in a map or stream body: what a property can be, or a character, bytes or null. These
/// are JMS's types, and no release adds another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the variants are the JMS type names")]
pub enum Value {
    Null,
    Boolean(bool),
    Byte(i8),
    Short(i16),
    Int(i32),
    Long(i64),
    Float(#[serde(with = "super::floating")] f32),
    Double(#[serde(with = "super::floating")] f64),
    String(String),
    Char(char),
    Bytes(Bytes),
}

impl PropertyValue {
    /// Reads the value as `T`, by the rules of [`FromValue`].
    pub fn read<T: FromValue>(&self) -> Result<T> {
        T::from_value(&self.clone().into())
    }

    pub(crate) fn size(&self) -> usize {
        match self {
            Self::String(text) => size_of::<u64>() + text.len(),
            _ => size_of::<u64>(),
        }
    }
}

impl Value {
    /// Reads the value as `T`, by the rules of [`FromValue`]. Null reads as `None`.
    pub fn read<T: FromValue>(&self) -> Result<Option<T>> {
        match self {
            Self::Null => Ok(None),
            value => T::from_value(value).map(Some),
        }
    }

    /// The JMS name of the value's type, such as `int`.
    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Boolean(_) => "boolean",
            Self::Byte(_) => "byte",
            Self::Short(_) => "short",
            Self::Int(_) => "int",
            Self::Long(_) => "long",
            Self::Float(_) => "float",
            Self::Double(_) => "double",
            Self::String(_) => "string",
            Self::Char(_) => "char",
            Self::Bytes(_) => "bytes",
        }
    }

    pub(crate) fn size(&self) -> usize {
        match self {
            Self::String(text) => size_of::<u64>() + text.len(),
            Self::Bytes(bytes) => size_of::<u64>() + bytes.len(),
            _ => size_of::<u64>(),
        }
    }
}

macro_rules! from_rust_types {
    ($target:ident: $($source:ty => $variant:ident),*) => {$(
        impl From<$source> for $target {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

from_rust_types!(PropertyValue: bool => Boolean, i8 => Byte, i16 => Short, i32 => Int, i64 => Long,
    u32 => Long, f32 => Float, f64 => Double, String => String, &str => String, &String => String);
from_rust_types!(Value: bool => Boolean, i8 => Byte, i16 => Short, i32 => Int, i64 => Long,
    u32 => Long, f32 => Float, f64 => Double, String => String, &str => String, &String => String,
    char => Char, Bytes => Bytes, Vec<u8> => Bytes);

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

impl From<PropertyValue> for Value {
    fn from(value: PropertyValue) -> Self {
        match value {
            PropertyValue::Boolean(value) => Self::Boolean(value),
            PropertyValue::Byte(value) => Self::Byte(value),
            PropertyValue::Short(value) => Self::Short(value),
            PropertyValue::Int(value) => Self::Int(value),
            PropertyValue::Long(value) => Self::Long(value),
            PropertyValue::Float(value) => Self::Float(value),
            PropertyValue::Double(value) => Self::Double(value),
            PropertyValue::String(value) => Self::String(value),
        }
    }
}

impl TryFrom<Value> for PropertyValue {
    type Error = Error;

    fn try_from(value: Value) -> Result<Self> {
        Ok(match value {
            Value::Boolean(value) => Self::Boolean(value),
            Value::Byte(value) => Self::Byte(value),
            Value::Short(value) => Self::Short(value),
            Value::Int(value) => Self::Int(value),
            Value::Long(value) => Self::Long(value),
            Value::Float(value) => Self::Float(value),
            Value::Double(value) => Self::Double(value),
            Value::String(value) => Self::String(value),
            Value::Null | Value::Char(_) | Value::Bytes(_) => {
                let found = value.type_name();
                return Err(Error::new(
                    ErrorKind::MessageFormat,
                    format!("a property cannot be {found}; use a boolean, a number or a string"),
                ));
            }
        })
    }
}

/// A Rust type that a property, a map entry or a stream value can be read as.
///
/// | Written as | Reads as |
/// |---|---|
/// | boolean | `bool`, `String` |
/// | byte, short, int, long | its own or a wider integer, `String` |
/// | float | `f32`, `f64`, `String` |
/// | double | `f64`, `String` |
/// | char | `char`, `String` |
/// | string | `String`, any number if it parses, `bool` (true only for `true`, in any case) |
/// | bytes | `Bytes` |
///
/// Any other read fails with [`ErrorKind::MessageFormat`], and text that does not parse with
/// [`ErrorKind::NumberFormat`].
#[diagnostic::on_unimplemented(
    message = "a JMS value cannot be read as `{Self}`",
    note = "JMS has `bool`, `i8`, `i16`, `i32`, `i64`, `f32`, `f64`, `char`, `String` and `Bytes`"
)]
pub trait FromValue: Sized {
    /// Converts a value that is not null.
    fn from_value(value: &Value) -> Result<Self>;
}

fn does_not_convert(value: &Value, wanted: &str) -> Error {
    let found = value.type_name();
    Error::new(
        ErrorKind::MessageFormat,
        format!("a value of type {found} cannot be read as {wanted}; read it as {found}"),
    )
}

fn not_a_number(text: &str, wanted: &str) -> Error {
    Error::new(
        ErrorKind::NumberFormat,
        format!("the text {} is not a number of type {wanted}; read it as a string", quoted(text)),
    )
}

fn parse_integer<T: FromStr>(text: &str) -> Option<T> {
    text.parse().ok()
}

/// Takes what Java takes: blanks around, a type suffix, and only its spellings of the specials.
fn parse_floating<T: FromStr + Into<f64> + Copy>(text: &str) -> Option<T> {
    let text = text.trim();
    if matches!(text.trim_start_matches(['+', '-']), "NaN" | "Infinity") {
        return text.parse().ok();
    }
    let digits = text.strip_suffix(['f', 'F', 'd', 'D']).unwrap_or(text);
    digits.parse().ok().filter(|number: &T| (*number).into().is_finite())
}

macro_rules! read_number {
    ($target:ty, $name:literal, $parse:ident, $($variant:ident),+) => {
        impl FromValue for $target {
            fn from_value(value: &Value) -> Result<Self> {
                match value {
                    $(Value::$variant(number) => Ok((*number).into()),)+
                    Value::String(text) => $parse(text).ok_or_else(|| not_a_number(text, $name)),
                    other => Err(does_not_convert(other, $name)),
                }
            }
        }
    };
}

read_number!(i8, "byte", parse_integer, Byte);
read_number!(i16, "short", parse_integer, Byte, Short);
read_number!(i32, "int", parse_integer, Byte, Short, Int);
read_number!(i64, "long", parse_integer, Byte, Short, Int, Long);
read_number!(f32, "float", parse_floating, Float);
read_number!(f64, "double", parse_floating, Float, Double);

impl FromValue for bool {
    fn from_value(value: &Value) -> Result<Self> {
        match value {
            Value::Boolean(value) => Ok(*value),
            Value::String(text) => Ok(text.eq_ignore_ascii_case("true")),
            other => Err(does_not_convert(other, "boolean")),
        }
    }
}

impl FromValue for String {
    fn from_value(value: &Value) -> Result<Self> {
        Ok(match value {
            Value::Boolean(value) => value.to_string(),
            Value::Byte(value) => value.to_string(),
            Value::Short(value) => value.to_string(),
            Value::Int(value) => value.to_string(),
            Value::Long(value) => value.to_string(),
            Value::Float(value) => format!("{value:?}").replace("inf", "Infinity"),
            Value::Double(value) => format!("{value:?}").replace("inf", "Infinity"),
            Value::Char(value) => value.to_string(),
            Value::String(text) => text.clone(),
            Value::Null | Value::Bytes(_) => return Err(does_not_convert(value, "string")),
        })
    }
}

impl FromValue for char {
    fn from_value(value: &Value) -> Result<Self> {
        match value {
            Value::Char(value) => Ok(*value),
            other => Err(does_not_convert(other, "char")),
        }
    }
}

impl FromValue for Bytes {
    fn from_value(value: &Value) -> Result<Self> {
        match value {
            Value::Bytes(bytes) => Ok(bytes.clone()),
            other => Err(does_not_convert(other, "bytes")),
        }
    }
}

impl FromValue for Value {
    fn from_value(value: &Value) -> Result<Self> {
        Ok(value.clone())
    }
}

impl FromValue for PropertyValue {
    fn from_value(value: &Value) -> Result<Self> {
        value.clone().try_into()
    }
}
