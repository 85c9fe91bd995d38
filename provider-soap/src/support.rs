//! Small needs of every part: identifiers, quoting, waits, and work too large for a runtime thread.

use std::time::Duration;

use jms_core::internal::{current_runtime, random_bytes};
use jms_core::{Error, ErrorKind, Result};

/// Up to about a millisecond of parsing or writing.
pub(crate) const INLINE_BYTES: usize = 128 << 10;

fn start_of(text: &str, chars: usize) -> (&str, &str) {
    text.char_indices().nth(chars).map_or((text, ""), |(end, _)| (&text[..end], "…"))
}

/// The start of someone's text, quoted for an error.
pub(crate) fn excerpt(text: &str) -> String {
    let (start, more) = start_of(text, 100);
    format!("{start:?}{more}")
}

/// The start of a description that may hold someone's text.
pub(crate) fn shortened(text: &str) -> String {
    let (start, more) = start_of(text, 500);
    [start, more].concat()
}

/// 32 hexadecimal digits that nobody can guess.
pub(crate) fn random_id() -> Result<String> {
    Ok(hex::encode(random_bytes::<16>()?))
}

/// 32 hexadecimal digits that stand for these parts.
#[cfg(feature = "server")]
pub(crate) fn hashed_id(parts: &[&str]) -> String {
    let mut hash = ring::digest::Context::new(&ring::digest::SHA256);
    for part in parts {
        hash.update(&(part.len() as u64).to_be_bytes());
        hash.update(part.as_bytes());
    }
    hex::encode(&hash.finish().as_ref()[16..])
}

/// One of our ids as a URI, with the bits of a UUID of version 8. Its variant takes a whole digit,
/// and consumers know a repeated notification by the result, so that must stay.
pub(crate) fn uuid_of(id: &str) -> String {
    let mut bytes = uuid::Uuid::try_parse(id).unwrap_or_default().into_bytes();
    bytes[8] &= 0x0F;
    uuid::Builder::from_custom_bytes(bytes).into_uuid().urn().to_string()
}

#[cfg(feature = "server")]
pub(crate) fn to_json(value: &impl serde::Serialize) -> Result<bytes::Bytes> {
    let unwritten =
        |error| Error::new(ErrorKind::Other, format!("a record cannot be written: {error}"));
    serde_json::to_vec(value).map(Into::into).map_err(unwritten)
}

#[cfg(feature = "server")]
pub(crate) fn from_json<T: serde::de::DeserializeOwned>(record: &[u8]) -> Result<T> {
    serde_json::from_slice(record).map_err(|error| {
        Error::new(
            ErrorKind::StoreDamaged,
            format!("a record of the SOAP server cannot be read: {error}"),
        )
    })
}

/// Runs `work` here if it concerns few `bytes`, and otherwise on a thread that may block.
pub(crate) async fn sized<T: Send + 'static>(
    bytes: usize,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    if bytes <= INLINE_BYTES { Ok(work()) } else { blocking(work).await }
}

pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    current_runtime()?.spawn_blocking(work).await.map_err(|error| {
        Error::new(ErrorKind::Other, format!("a background thread gave no result: {error}"))
    })
}

/// How long so many bytes may take to cross the slowest link that is waited for.
pub(crate) fn transfer_time(bytes: usize) -> Duration {
    const SLOWEST_BYTES_PER_MILLISECOND: u64 = 64;
    Duration::from_millis(bytes as u64 / SLOWEST_BYTES_PER_MILLISECOND)
}
