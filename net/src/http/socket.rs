//! The socket that a request came on.

use std::sync::{Arc, OnceLock};

use hyper::header::CONNECTION;
use hyper::{Request, Version};
use tokio::time::Instant;

/// Tells when it closed. Our own listener puts one in a request's extensions.
#[derive(Clone, Debug, Default)]
pub struct Socket(Arc<OnceLock<Instant>>);

impl Socket {
    /// When it closed, if it has.
    pub fn closed_at(&self) -> Option<Instant> {
        self.0.get().copied()
    }

    /// Counts it as closed from now on.
    pub fn note_closed(&self) {
        self.0.get_or_init(Instant::now);
    }

    /// A socket that is meant for one request, as some proxies' are, tells nothing by closing.
    pub(super) fn label<B>(&self, request: &mut Request<B>) {
        let asks_to_close = (request.headers().get_all(CONNECTION).iter())
            .flat_map(|value| value.as_bytes().split(|byte| *byte == b','))
            .any(|option| option.trim_ascii().eq_ignore_ascii_case(b"close"));
        if request.version() == Version::HTTP_11 && !asks_to_close {
            request.extensions_mut().insert(self.clone());
        }
    }
}
