//! What the library takes from its surroundings, with an error where that is missing.

use std::time::{Duration, SystemTime};

use crate::{Error, ErrorKind, Result};

/// The Tokio runtime that the caller is inside.
pub fn current_runtime() -> Result<tokio::runtime::Handle> {
    tokio::runtime::Handle::try_current().map_err(|_| {
        let description = "this call needs a Tokio runtime with its timer; make it inside one";
        Error::new(ErrorKind::IllegalState, description)
    })
}

/// Bytes from the system's generator.
pub fn random_bytes<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|error| {
        Error::new(ErrorKind::Other, format!("the system gives no random numbers: {error}"))
    })?;
    Ok(bytes)
}

/// The wall clock, in milliseconds since the Unix epoch.
pub fn epoch_millis() -> u64 {
    millis_of(SystemTime::now())
}

/// Whole milliseconds since the Unix epoch, or 0 for an earlier time.
pub fn millis_of(time: SystemTime) -> u64 {
    let elapsed = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    elapsed.as_secs().saturating_mul(1000).saturating_add(elapsed.subsec_millis().into())
}

/// The time at so many milliseconds since the Unix epoch, if the system can name it.
pub fn time_of(millis: u64) -> Option<SystemTime> {
    SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(millis))
}

/// Rounds up, so that a short wait is never no wait, and stays within what Java's long can hold.
pub(crate) fn millis_after(start: u64, wait: Duration) -> u64 {
    let millis = u64::try_from(wait.as_nanos().div_ceil(1_000_000)).unwrap_or(u64::MAX);
    start.saturating_add(millis).min(i64::MAX.unsigned_abs())
}
