//! Small needs of every part: identifiers, quoting, waits, and work too large for a runtime thread.

use std::time::Duration;

use jms_core::internal::random_bytes;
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
    Ok(format!("{:032x}", u128::from_be_bytes(random_bytes()?)))
}

/// 32 hexadecimal digits that stand for these parts.
#[cfg(feature = "server")]
pub(crate) fn hashed_id(parts: &[&str]) -> String {
    let mut hash = ring::digest::Context::new(&ring::digest::SHA256);
    for part in parts {
        hash.update(&(part.len() as u64).to_be_bytes());
        hash.update(part.as_bytes());
    }
    let number = hash.finish().as_ref().iter().fold(0u128, |n, byte| n << 8 | u128::from(*byte));
    format!("{number:032x}")
}

/// One of our ids as a URI, with the bits of a UUID of version 8.
pub(crate) fn uuid_of(id: &str) -> String {
    let part = |range| id.get(range).unwrap_or_default();
    let (time, middle, high) = (part(0..8), part(8..12), part(13..16));
    format!("urn:uuid:{time}-{middle}-8{high}-8{}-{}", part(17..20), part(20..32))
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
    runtime()?.spawn_blocking(work).await.map_err(|error| {
        Error::new(ErrorKind::Other, format!("a background thread gave no result: {error}"))
    })
}

pub(crate) fn runtime() -> Result<tokio::runtime::Handle> {
    tokio::runtime::Handle::try_current().map_err(|_| {
        let description = "SOAP needs a Tokio runtime with its timer and I/O; call this inside one";
        Error::new(ErrorKind::IllegalState, description)
    })
}

/// How long so many bytes may take to cross the slowest link that is waited for.
pub(crate) fn transfer_time(bytes: usize) -> Duration {
    const SLOWEST_BYTES_PER_MILLISECOND: u64 = 64;
    Duration::from_millis(bytes as u64 / SLOWEST_BYTES_PER_MILLISECOND)
}

/// Waits between attempts. The first retry is immediate, since a kept connection may just have
/// been closed.
pub(crate) struct Backoff {
    next: Duration,
    longest: Duration,
}

impl Backoff {
    pub(crate) fn up_to(longest: Duration) -> Self {
        Self { next: Duration::ZERO, longest }
    }

    pub(crate) async fn wait(&mut self) {
        if !self.next.is_zero() {
            tokio::time::sleep(self.next).await;
        }
        let doubled = self.next.saturating_mul(2).min(self.longest);
        self.next = doubled.max(Duration::from_millis(10));
    }
}
