//! Object bodies: any `serde` value, with a content type.

use bincode::config::standard;
use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::quoted;
use crate::{Error, ErrorKind, Result};

/// A serialised value and the content type that says how to read it.
///
/// A value that cannot be written or read fails with `MessageFormat`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ObjectBody {
    content_type: Box<str>,
    data: Bytes,
}

impl ObjectBody {
    /// The content type of JSON.
    pub const JSON: &'static str = "application/json";
    /// The content type of bincode 2 in its standard configuration.
    pub const BINCODE: &'static str = "application/x-bincode";

    /// Wraps bytes that are already serialised.
    pub fn new(content_type: impl Into<String>, data: impl Into<Bytes>) -> Self {
        Self { content_type: content_type.into().into(), data: data.into() }
    }

    /// Serialises a value as JSON, which any language can read.
    pub fn json<T: Serialize + ?Sized>(value: &T) -> Result<Self> {
        let data = serde_json::to_vec(value).map_err(|error| failed("written as JSON", error))?;
        Ok(Self::new(Self::JSON, data))
    }

    /// Serialises a value with bincode, which is compact but needs the same type at both ends.
    /// Its decoder has no limit on nesting, so keep recursive types to senders that you trust.
    pub fn bincode<T: Serialize + ?Sized>(value: &T) -> Result<Self> {
        let data = bincode::serde::encode_to_vec(value, standard())
            .map_err(|error| failed("written with bincode", error))?;
        Ok(Self::new(Self::BINCODE, data))
    }

    /// The content type.
    pub fn content_type(&self) -> &str {
        &self.content_type
    }

    /// The serialised bytes.
    pub fn data(&self) -> &Bytes {
        &self.data
    }

    pub(super) fn data_mut(&mut self) -> &mut Bytes {
        &mut self.data
    }

    /// Deserialises the value, by its content type.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T> {
        let media_type = self.content_type.split(';').next().unwrap_or_default().trim();
        if media_type.eq_ignore_ascii_case(Self::JSON) {
            serde_json::from_slice(&self.data).map_err(|error| failed("read from JSON", error))
        } else if media_type.eq_ignore_ascii_case(Self::BINCODE) {
            decode_bincode(&self.data)
        } else {
            let content_type = quoted(&self.content_type);
            Err(Error::new(
                ErrorKind::MessageFormat,
                format!("the object's content type {content_type} is unknown; decode `data()`"),
            ))
        }
    }
}

/// A length in the data is a claim, and bincode allocates for it before it reads. Its limit is a
/// constant, so take the smallest of a few that honest data of this size cannot reach.
fn decode_bincode<T: DeserializeOwned>(data: &[u8]) -> Result<T> {
    use bincode::serde::decode_from_slice;
    const MIB: usize = 1 << 20;

    let decoded = match data.len() {
        0..=0xFFFF => decode_from_slice(data, standard().with_limit::<{ 2 * MIB }>()),
        0x1_0000..=0x3F_FFFF => decode_from_slice(data, standard().with_limit::<{ 128 * MIB }>()),
        _ => decode_from_slice(data, standard().with_limit::<{ 2047 * MIB }>()),
    };
    match decoded {
        Ok((value, used)) if used == data.len() => Ok(value),
        Ok(_) => Err(failed("read with bincode", "bytes are left over")),
        Err(error) => Err(failed("read with bincode", error)),
    }
}

fn failed(action: &str, cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    let cause = cause.into();
    Error::new(ErrorKind::MessageFormat, format!("the object cannot be {action}: {cause}"))
        .with_source(cause)
}
