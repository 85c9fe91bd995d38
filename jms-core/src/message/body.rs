//! The six kinds of body.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::memory::{trim_text, trim_vec};
use super::{FromValue, ObjectBody, Value};
use crate::{Error, ErrorKind, Result};

/// What a message carries. These are JMS's six kinds, and no release adds another.
///
/// Reading it as another kind than it is fails with `MessageFormat`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Body {
    /// Nothing: the headers and properties are the whole message.
    #[default]
    Empty,
    /// Text, or Java's null text.
    Text(Option<String>),
    /// Uninterpreted bytes. The `try_get_*` methods of [`bytes::Buf`] read numbers from them, and
    /// `?` turns their error into [`ErrorKind::MessageEof`].
    Bytes(Bytes),
    /// Typed values by name.
    Map(MapBody),
    /// Typed values in order.
    Stream(StreamBody),
    /// A serialised value and its content type.
    Object(ObjectBody),
}

impl Body {
    /// The kind's name: `empty`, `text`, `bytes`, `map`, `stream` or `object`.
    pub fn kind_name(&self) -> &'static str {
        match self {
            Self::Empty => "empty",
            Self::Text(_) => "text",
            Self::Bytes(_) => "bytes",
            Self::Map(_) => "map",
            Self::Stream(_) => "stream",
            Self::Object(_) => "object",
        }
    }

    /// The text of a text body. Null text is an error here; match on the body to accept it.
    pub fn text(&self) -> Result<&str> {
        match self {
            Self::Text(Some(text)) => Ok(text),
            Self::Text(None) => Err(Error::new(
                ErrorKind::MessageFormat,
                "the text of this message is null; match on `body()` to accept that",
            )),
            other => Err(other.is_not("text")),
        }
    }

    /// The bytes of a bytes body.
    pub fn bytes(&self) -> Result<&Bytes> {
        match self {
            Self::Bytes(bytes) => Ok(bytes),
            other => Err(other.is_not("bytes")),
        }
    }

    /// The entries of a map body.
    pub fn map(&self) -> Result<&MapBody> {
        match self {
            Self::Map(map) => Ok(map),
            other => Err(other.is_not("map")),
        }
    }

    /// A reader at the start of a stream body.
    pub fn stream(&self) -> Result<StreamReader<'_>> {
        match self {
            Self::Stream(stream) => Ok(stream.reader()),
            other => Err(other.is_not("stream")),
        }
    }

    /// Decodes an object body.
    pub fn object<T: serde::de::DeserializeOwned>(&self) -> Result<T> {
        match self {
            Self::Object(object) => object.decode(),
            Self::Text(Some(_)) | Self::Bytes(_) => {
                let found = self.kind_name();
                let description = format!(
                    "the body is of kind {found}, not object; if it is JSON, call `decode`"
                );
                Err(Error::new(ErrorKind::MessageFormat, description))
            }
            other => Err(other.is_not("object")),
        }
    }

    /// Decodes an object body, or JSON in a text or bytes body.
    pub fn decode<T: serde::de::DeserializeOwned>(&self) -> Result<T> {
        let from_json = |json: &[u8]| {
            let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
            serde_json::from_slice(json).map_err(|error| error.to_string())
        };
        let decoded = match self {
            Self::Object(object) => object.decode().map_err(|error| error.to_string()),
            Self::Text(Some(text)) => from_json(text.as_bytes()),
            Self::Bytes(bytes) => from_json(bytes),
            _ => Err("it holds neither an object nor JSON".to_owned()),
        };
        decoded.map_err(|cause| {
            let (kind, wanted) = (self.kind_name(), std::any::type_name::<T>());
            let description = format!("the {kind} body cannot be decoded as {wanted}: {cause}");
            Error::new(ErrorKind::MessageFormat, description)
        })
    }

    fn is_not(&self, wanted: &str) -> Error {
        let found = self.kind_name();
        Error::new(
            ErrorKind::MessageFormat,
            format!("the body is of kind {found}, not {wanted}; match on `body()` to take either"),
        )
    }

    #[inline]
    pub(super) fn trim(&mut self, trim_bytes: impl Fn(&mut Bytes)) {
        let trim_value = |value: &mut Value| match value {
            Value::String(text) => trim_text(text),
            Value::Bytes(bytes) => trim_bytes(bytes),
            _ => {}
        };
        match self {
            Self::Empty | Self::Text(None) => {}
            Self::Text(Some(text)) => trim_text(text),
            Self::Bytes(bytes) => trim_bytes(bytes),
            Self::Map(map) => map.0.values_mut().for_each(trim_value),
            Self::Stream(StreamBody(values)) => {
                trim_vec(values);
                values.iter_mut().for_each(trim_value);
            }
            Self::Object(object) => trim_bytes(object.data_mut()),
        }
    }

    pub(crate) fn size(&self) -> usize {
        match self {
            Self::Empty | Self::Text(None) => 0,
            Self::Text(Some(text)) => text.len(),
            Self::Bytes(bytes) => bytes.len(),
            Self::Map(map) => map.iter().map(|(name, value)| name.len() + value.size()).sum(),
            Self::Stream(stream) => stream.values().iter().map(Value::size).sum(),
            Self::Object(object) => object.content_type().len() + object.data().len(),
        }
    }
}

/// Typed values by name.
///
/// ```
/// # use jms_api::MapBody;
/// let map = MapBody::new().with("item", "tea")?.with("qty", 3)?;
/// assert_eq!(map.get::<i64>("qty")?, Some(3));
/// assert_eq!(map.get::<String>("colour")?, None);
/// # Ok::<(), jms_api::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "BTreeMap<String, Value>")]
pub struct MapBody(BTreeMap<String, Value>);

impl MapBody {
    /// A map with no entries.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets an entry. An empty name fails with `InvalidArgument`.
    pub fn set(&mut self, name: impl Into<String>, value: impl Into<Value>) -> Result<()> {
        let mut name = name.into();
        check_entry_name(&name)?;
        trim_text(&mut name);
        self.0.insert(name, value.into());
        Ok(())
    }

    /// [`set`](Self::set), for chaining.
    pub fn with(mut self, name: impl Into<String>, value: impl Into<Value>) -> Result<Self> {
        self.set(name, value)?;
        Ok(self)
    }

    /// Reads an entry as `T`. A missing or null entry is `None`, and it fails as [`FromValue`] says.
    pub fn get<T: FromValue>(&self, name: &str) -> Result<Option<T>> {
        check_entry_name(name)?;
        self.0.get(name).map_or(Ok(None), Value::read)
    }

    /// Whether there is an entry of this name, even a null one.
    pub fn contains(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// The entries, by name.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Value)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value))
    }
}

impl TryFrom<BTreeMap<String, Value>> for MapBody {
    type Error = Error;

    fn try_from(entries: BTreeMap<String, Value>) -> Result<Self> {
        entries.keys().try_for_each(|name| check_entry_name(name))?;
        Ok(Self(entries))
    }
}

fn check_entry_name(name: &str) -> Result<()> {
    if name.is_empty() {
        let description = "a map entry's name is empty; give at least one character";
        return Err(Error::new(ErrorKind::InvalidArgument, description));
    }
    Ok(())
}

/// Typed values in order.
///
/// ```
/// # use jms_api::StreamBody;
/// let stream = StreamBody::new().with("tea").with(3);
/// let mut reader = stream.reader();
/// assert_eq!(reader.read::<String>()?.as_deref(), Some("tea"));
/// assert_eq!(reader.read::<i32>()?, Some(3));
/// # Ok::<(), jms_api::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StreamBody(Vec<Value>);

impl StreamBody {
    /// A stream with no values.
    pub fn new() -> Self {
        Self::default()
    }

    /// Appends a value.
    pub fn push(&mut self, value: impl Into<Value>) {
        self.0.push(value.into());
    }

    /// [`push`](Self::push), for chaining.
    #[must_use]
    pub fn with(mut self, value: impl Into<Value>) -> Self {
        self.push(value);
        self
    }

    /// The values, as written.
    pub fn values(&self) -> &[Value] {
        &self.0
    }

    /// A reader at the first value.
    pub fn reader(&self) -> StreamReader<'_> {
        StreamReader { remaining: &self.0 }
    }
}

impl<V: Into<Value>> FromIterator<V> for StreamBody {
    fn from_iter<I: IntoIterator<Item = V>>(values: I) -> Self {
        Self(values.into_iter().map(Into::into).collect())
    }
}

/// A position in a [`StreamBody`].
#[derive(Clone, Debug)]
pub struct StreamReader<'a> {
    remaining: &'a [Value],
}

impl<'a> StreamReader<'a> {
    /// Reads the next value as `T`; null is `None`.
    ///
    /// It fails with `MessageEof` at the end, or as [`FromValue`] says, and then does not move on.
    pub fn read<T: FromValue>(&mut self) -> Result<Option<T>> {
        let (next, rest) = self.remaining.split_first().ok_or_else(|| {
            let description = "the stream body has no more values; check `remaining()` first";
            Error::new(ErrorKind::MessageEof, description)
        })?;
        let value = next.read()?;
        self.remaining = rest;
        Ok(value)
    }

    /// The values not read yet.
    pub fn remaining(&self) -> &'a [Value] {
        self.remaining
    }
}

/// A Rust type that a whole body can be received as: `String`, `Bytes`, [`MapBody`], or
/// [`Object<T>`] for a `serde` type.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a kind of body",
    note = "for a serde type, ask for `Object<{Self}>`"
)]
pub trait FromBody: Sized {
    /// Converts the body, or fails with [`ErrorKind::MessageFormat`].
    fn from_body(body: &Body) -> Result<Self>;
}

/// An object body decoded as `T`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Object<T>(pub T);

impl FromBody for String {
    fn from_body(body: &Body) -> Result<Self> {
        body.text().map(str::to_owned)
    }
}

impl FromBody for Bytes {
    fn from_body(body: &Body) -> Result<Self> {
        body.bytes().cloned()
    }
}

impl FromBody for MapBody {
    fn from_body(body: &Body) -> Result<Self> {
        body.map().cloned()
    }
}

impl<T: serde::de::DeserializeOwned> FromBody for Object<T> {
    fn from_body(body: &Body) -> Result<Self> {
        body.object().map(Object)
    }
}
