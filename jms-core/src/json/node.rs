//! JSON taken apart one level at a time. Numbers stay text until their type is known, so none is
//! rounded twice, and a repeated name is seen rather than overwritten.

use std::fmt;

use serde::Deserializer;
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use crate::error::quoted;
use crate::{Error, Result};

/// The text of one well-formed JSON value.
#[derive(Clone, Copy)]
pub(super) struct Node<'a>(&'a str);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Null,
    Boolean,
    Number,
    String,
    Array,
    Object,
}

impl Kind {
    fn described(self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Boolean => "a boolean",
            Self::Number => "a number",
            Self::String => "a string",
            Self::Array => "an array",
            Self::Object => "an object",
        }
    }
}

impl<'a> Node<'a> {
    pub(super) fn parse(line: &'a str) -> Result<Self> {
        serde_json::from_str(line).map(Self::of).map_err(|error| {
            Error::invalid(format!(
                "malformed JSON at column {}: {}; write one whole JSON object on each line",
                error.column(),
                without_position(&error)
            ))
        })
    }

    fn of(raw: &'a RawValue) -> Self {
        Self(raw.get())
    }

    pub(super) fn text(self) -> &'a str {
        self.0
    }

    pub(super) fn kind(self) -> Kind {
        match self.0.bytes().next() {
            Some(b'n') => Kind::Null,
            Some(b't' | b'f') => Kind::Boolean,
            Some(b'"') => Kind::String,
            Some(b'[') => Kind::Array,
            Some(b'{') => Kind::Object,
            _ => Kind::Number,
        }
    }

    pub(super) fn unexpected(self, wanted: &str) -> Error {
        Error::invalid(format!("expected {wanted}, found {}", self.kind().described()))
    }

    fn require(self, kind: Kind) -> Result<()> {
        if self.kind() == kind { Ok(()) } else { Err(self.unexpected(kind.described())) }
    }

    pub(super) fn string(self) -> Result<String> {
        self.require(Kind::String)?;
        serde_json::from_str(self.0).map_err(|_| {
            Error::invalid("a \\u escape is half of a surrogate pair; write the whole character")
        })
    }

    pub(super) fn nullable_string(self) -> Result<Option<String>> {
        (self.kind() != Kind::Null).then(|| self.string()).transpose()
    }

    /// The text of a number or a boolean, quoted or not.
    pub(super) fn scalar(self) -> Result<String> {
        match self.kind() {
            Kind::String => self.string(),
            Kind::Number | Kind::Boolean => Ok(self.0.to_owned()),
            _ => Err(self.unexpected("a number, a boolean or a string")),
        }
    }

    /// An object's fields, by name. `most` bounds the memory that a long line can ask for.
    pub(super) fn fields(self, most: usize) -> Result<Vec<(String, Self)>> {
        self.require(Kind::Object)?;
        let mut fields = self.children(most)?;
        fields.sort_unstable_by(|left, right| left.0.cmp(&right.0));
        match fields.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            Some(pair) => {
                Err(Error::invalid(format!("{} is given twice; keep one", quoted(&pair[0].0))))
            }
            None => Ok(fields),
        }
    }

    /// An array's elements.
    pub(super) fn elements(self, most: usize) -> Result<impl Iterator<Item = Self>> {
        self.require(Kind::Array)?;
        Ok(self.children(most)?.into_iter().map(|(_, element)| element))
    }

    fn children(self, most: usize) -> Result<Vec<(String, Self)>> {
        let children =
            serde_json::Deserializer::from_str(self.0).deserialize_any(Children { most });
        children.map_err(|error| Error::invalid(without_position(&error)))
    }
}

/// serde_json's own line number would be mistaken for the input's.
fn without_position(error: &serde_json::Error) -> String {
    let text = error.to_string();
    text.rsplit_once(" at line ").map_or(&*text, |(cause, _)| cause).to_owned()
}

/// Collects what is in an object or an array. Elements have empty names.
struct Children {
    most: usize,
}

impl Children {
    fn collect<'a, E: serde::de::Error>(
        self,
        mut next: impl FnMut() -> Result<Option<(String, &'a RawValue)>, E>,
    ) -> Result<Vec<(String, Node<'a>)>, E> {
        let mut children = Vec::new();
        while let Some((name, raw)) = next()? {
            if children.len() == self.most {
                let most = self.most;
                return Err(E::custom(format!("it is over the limit of {most} entries; split it")));
            }
            children.push((name, Node::of(raw)));
        }
        Ok(children)
    }
}

impl<'a> Visitor<'a> for Children {
    type Value = Vec<(String, Node<'a>)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object or an array")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        self.collect(|| map.next_entry())
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut seq: A) -> Result<Self::Value, A::Error> {
        self.collect(|| Ok(seq.next_element()?.map(|raw| (String::new(), raw))))
    }
}
