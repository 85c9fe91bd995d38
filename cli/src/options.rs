//! Values of flags that several commands take.

use std::str::FromStr;
use std::time::{Duration, SystemTime};

use jiff::tz::TimeZone;
use jiff::{Timestamp, civil};
use jms_api::{Message, PropertyValue, Start};

use crate::failure::{Failure, Result};

/// The value of `--property`: `NAME[:TYPE]=VALUE`.
#[derive(Clone)]
pub(crate) struct Property {
    name: String,
    value: PropertyValue,
}

impl Property {
    /// Sets each property on `message`, over any that it has of the same name.
    pub(crate) fn set_all(properties: &[Self], message: &mut Message) -> Result<()> {
        for Self { name, value } in properties {
            message.set_property(name, value.clone())?;
        }
        Ok(())
    }
}

impl FromStr for Property {
    type Err = Failure;

    fn from_str(text: &str) -> Result<Self> {
        let (name, value) = text.split_once('=').ok_or_else(|| {
            Failure::bad_input("write NAME=VALUE, or NAME:TYPE=VALUE such as qty:int=3")
        })?;
        let (name, type_name) = name.split_once(':').unwrap_or((name, "string"));
        let value = PropertyValue::try_from(jms_api::json::read_value(type_name, value)?)?;
        // A name that no message can have is refused before anything is opened.
        Message::empty().set_property(name, value.clone())?;
        Ok(Self { name: name.to_owned(), value })
    }
}

/// A script's unset variable must not turn into a selector that takes everything, or a command that
/// always succeeds.
pub(crate) fn not_blank(text: &str) -> Result<String> {
    match text.trim() {
        "" => Err(Failure::bad_input("it is blank; give it a value, or leave the flag out")),
        _ => Ok(text.to_owned()),
    }
}

pub(crate) fn duration(text: &str) -> Result<Duration> {
    humantime::parse_duration(text)
        .map_err(|_| Failure::bad_input("write a duration with its unit, such as 500ms, 2s or 5m"))
}

/// A date and a time. Without an offset from UTC it is the local time.
pub(crate) fn time(text: &str) -> Result<SystemTime> {
    let text = text.trim();
    if let Ok(time) = text.parse::<Timestamp>() {
        return time.try_into().map_err(Failure::bad_input);
    }
    let local: civil::DateTime = text.parse().map_err(|_| {
        Failure::bad_input("write a time such as 2027-01-05T09:00:00Z, or a local one such as \"2027-01-05 09:00\"")
    })?;
    let time = TimeZone::system().to_ambiguous_timestamp(local).unambiguous().map_err(|_| {
        Failure::bad_input(
            "the local clocks skip or repeat that time; add its offset, such as +01:00",
        )
    })?;
    time.try_into().map_err(Failure::bad_input)
}

/// The value of `--from`.
pub(crate) fn start(text: &str) -> Result<Start> {
    Ok(match text.trim() {
        "start" => Start::Beginning,
        "last" => Start::Last,
        id if id.starts_with("ID:") => Start::After(id.parse()?),
        text => match duration(text) {
            Ok(ago) => SystemTime::now().checked_sub(ago).map_or(Start::Beginning, Start::Time),
            Err(_) => Start::Time(time(text).map_err(|failure| {
                failure.with_note("It can also be start, last, a message id, or an age such as 2h.")
            })?),
        },
    })
}

/// The time between two turns of a loop.
pub(crate) fn pause(text: &str) -> Result<Duration> {
    Some(duration(text)?)
        .filter(|pause| !pause.is_zero())
        .ok_or_else(|| Failure::bad_input("it is 0, so the command would spin; raise it"))
}

pub(crate) fn size(text: &str) -> Result<usize> {
    let bytes =
        text.parse::<bytesize::ByteSize>().ok().and_then(|size| size.as_u64().try_into().ok());
    bytes.ok_or_else(|| Failure::bad_input("write a size such as 4096 or 64MiB"))
}
