//! Values of flags that several commands take.

use std::str::FromStr;
use std::time::Duration;

use jms_api::{Message, PropertyValue};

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
