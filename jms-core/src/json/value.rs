//! Typed values from text, for flags and JSON alike.

use std::fmt::Display;
use std::str::FromStr;

use crate::{Bytes, Priority, Value};
use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

use crate::error::quoted;
use crate::{Error, Result};

/// Beside `object`, it says that the object is base64 and not JSON.
pub(super) const CONTENT_TYPE: &str = "contentType";
/// The field that holds a message as it came over AMQP.
pub(super) const ORIGINAL: &str = "amqp";

/// Standard base64. It is written with padding, and read with or without.
pub(super) const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// Reads a priority's level.
pub fn priority(text: &str) -> Result<Priority> {
    Priority::new(whole_number(text, "a priority", 0, Priority::HIGHEST.level())?)
}

/// Reads a value of the type that has this name.
pub fn parse(type_name: &str, text: &str) -> Result<Value> {
    Ok(match type_name {
        "boolean" if text.eq_ignore_ascii_case("true") => Value::Boolean(true),
        "boolean" if text.eq_ignore_ascii_case("false") => Value::Boolean(false),
        "boolean" => return Err(is_not(text, "a boolean", "true or false")),
        "byte" => Value::Byte(whole_number(text, "a byte", i8::MIN, i8::MAX)?),
        "short" => Value::Short(whole_number(text, "a short", i16::MIN, i16::MAX)?),
        "int" => Value::Int(whole_number(text, "an int", i32::MIN, i32::MAX)?),
        "long" => Value::Long(whole_number(text, "a long", i64::MIN, i64::MAX)?),
        "float" => Value::Float(floating(text, "a float")?),
        "double" => Value::Double(floating(text, "a double")?),
        "string" => Value::String(text.to_owned()),
        "char" => Value::Char(text.parse().map_err(|_| is_not(text, "a char", "one character"))?),
        "bytes" => Value::Bytes(from_base64(text)?),
        _ => {
            let types = "boolean, byte, short, int, long, float, double or string, or in a map or \
                         stream also char or bytes";
            return Err(is_not(type_name, "a type", types));
        }
    })
}

/// Also takes `3.0`, which is how some JSON writers spell every number.
pub(super) fn whole_number<T>(text: &str, what: &str, least: T, most: T) -> Result<T>
where
    T: FromStr + PartialOrd + Display,
{
    let number = text.strip_suffix(".0").unwrap_or(text).parse().ok();
    number
        .filter(|number| least <= *number && *number <= most)
        .ok_or_else(|| is_not(text, what, &format!("a whole number from {least} to {most}")))
}

/// Digits that overflow are refused rather than taken for infinity.
fn floating<T: FromStr + Into<f64> + Copy>(text: &str, what: &str) -> Result<T> {
    let has_digits = text.contains(|c: char| c.is_ascii_digit());
    let number = text.parse().ok().filter(|number: &T| (*number).into().is_finite() || !has_digits);
    number.ok_or_else(|| is_not(text, what, "a number in its range, NaN, Infinity or -Infinity"))
}

pub(super) fn from_base64(text: &str) -> Result<Bytes> {
    let bytes = BASE64.decode(text).map_err(|_| {
        is_not(text, "base64", "the standard alphabet (A-Z a-z 0-9 + /) with no blanks")
    })?;
    Ok(bytes.into())
}

pub(super) fn is_not(text: &str, what: &str, remedy: &str) -> Error {
    Error::invalid(format!("{} is not {what}; write {remedy}", quoted(text)))
}
