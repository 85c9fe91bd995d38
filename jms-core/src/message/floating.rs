//! The serde form of a floating value. JSON has no NaN or infinity, so text formats spell them.

use std::str::FromStr;

use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub(super) fn serialize<T, S>(number: &T, serializer: S) -> Result<S::Ok, S::Error>
where
    T: Serialize + Copy + Into<f64>,
    S: Serializer,
{
    match (*number).into() {
        wide if wide.is_finite() || !serializer.is_human_readable() => number.serialize(serializer),
        f64::INFINITY => serializer.serialize_str("Infinity"),
        f64::NEG_INFINITY => serializer.serialize_str("-Infinity"),
        _ => serializer.serialize_str("NaN"),
    }
}

pub(super) fn deserialize<'de, T, D>(deserializer: D) -> Result<T, D::Error>
where
    T: DeserializeOwned + FromStr,
    D: Deserializer<'de>,
{
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Written<T> {
        Number(T),
        Spelt(String),
    }

    if !deserializer.is_human_readable() {
        return T::deserialize(deserializer);
    }
    match Written::deserialize(deserializer)? {
        Written::Number(number) => Ok(number),
        Written::Spelt(text) => {
            text.parse().map_err(|_| D::Error::custom("expected a number, NaN or Infinity"))
        }
    }
}
