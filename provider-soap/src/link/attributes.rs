//! Values in attributes. In a text, `%` and whatever XML cannot carry are percent-encoded.

use std::fmt::{self, Display};
use std::str::FromStr;
use std::time::Duration;

use percent_encoding::percent_decode_str;

use crate::support::{excerpt, shortened};
use crate::xml::{Node, NodeExt, is_xml_char};

pub(super) type Read<T> = Result<T, String>;

/// Writes any text so that it is read back unchanged.
pub(super) struct Exact<T>(pub(super) T);

impl<T: Display> Display for Exact<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::write(&mut Encoding(f), format_args!("{}", self.0))
    }
}

struct Encoding<'a, 'f>(&'a mut fmt::Formatter<'f>);

impl fmt::Write for Encoding<'_, '_> {
    fn write_str(&mut self, mut text: &str) -> fmt::Result {
        while let Some((at, c)) = text.char_indices().find(|(_, c)| *c == '%' || !is_xml_char(*c)) {
            self.0.write_str(&text[..at])?;
            c.encode_utf8(&mut [0; 4])
                .bytes()
                .try_for_each(|byte| write!(self.0, "%{byte:02X}"))?;
            text = &text[at + c.len_utf8()..];
        }
        self.0.write_str(text)
    }
}

/// A duration as a decimal number of seconds.
pub(super) struct Seconds(pub(super) Duration);

impl Display for Seconds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.subsec_nanos() {
            0 => write!(f, "{}", self.0.as_secs()),
            nanos => write!(f, "{}.{nanos:09}", self.0.as_secs()),
        }
    }
}

impl FromStr for Seconds {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
        let nanos = format!("{fraction:0<9.9}").parse()?;
        Ok(Self(Duration::new(seconds.parse()?, nanos)))
    }
}

/// The attributes of an element.
#[derive(Clone, Copy)]
pub(crate) struct Attributes<'a, 'i>(pub(crate) Node<'a, 'i>);

impl Attributes<'_, '_> {
    pub(crate) fn optional<T: FromStr<Err: Display>>(self, name: &str) -> Read<Option<T>> {
        let Some(raw) = self.0.attribute(name) else { return Ok(None) };
        let wrong = |problem: &dyn Display| {
            let (element, problem) = (self.0.local(), shortened(&problem.to_string()));
            format!("{name} of {element} cannot be {}: {problem}", excerpt(raw))
        };
        let text = percent_decode_str(raw).decode_utf8().map_err(|error| wrong(&error))?;
        text.parse().map(Some).map_err(|error| wrong(&error))
    }

    pub(crate) fn get<T: FromStr<Err: Display>>(self, name: &str) -> Read<T> {
        self.optional(name)?.ok_or_else(|| format!("{} has no {name}", shortened(self.0.local())))
    }

    /// An absent one is false.
    pub(super) fn flag(self, name: &str) -> Read<bool> {
        match self.0.attribute(name) {
            None | Some("false" | "0") => Ok(false),
            Some("true" | "1") => Ok(true),
            Some(other) => Err(format!("{name} cannot be {}; write true or false", excerpt(other))),
        }
    }

    pub(super) fn duration(self, name: &str) -> Read<Duration> {
        self.get(name).map(|Seconds(duration)| duration)
    }
}

/// The value of an optional flag, which is left out when false.
pub(super) fn flag(is_set: bool) -> Option<bool> {
    is_set.then_some(true)
}
