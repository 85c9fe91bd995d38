//! What the network providers of `jms-api` share: files of secrets, the credentials in a URL, TLS,
//! listeners, and the users and permissions of their clients.
//!
//! Applications do not use this crate, and it may change in any release. No error that it gives
//! shows a password or a key.

#[cfg(feature = "admission")]
pub mod admission;
pub mod credentials;
pub mod files;
#[cfg(feature = "http")]
pub mod http;
pub mod key;
#[cfg(feature = "listener")]
pub mod listener;
#[cfg(feature = "tls")]
pub mod tls;

use jms_core::{Error, ErrorKind, Result};

fn invalid(description: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidConfiguration, description.into())
}

/// Runs `work` on a thread that may block.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let ended = jms_core::internal::current_runtime()?.spawn_blocking(work).await;
    ended.map_err(|_| Error::new(ErrorKind::IllegalState, "the runtime has shut down"))?
}
