//! Links that outlive the transport beneath them.
//!
//! Calls are kept until they are answered. When the inner link breaks, those that are safe to
//! repeat wait for a new one, on which the sessions, temporary destinations and consumers are first
//! made again.

mod calls;
mod link;
mod shortcut;
mod supervisor;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use self::link::{Reconnecting, Shared};
use super::{Backend, Backups, EventSink, Hello, Link, ProviderUrl};
use crate::runtime::{current_runtime, random_bytes};
use crate::{Error, Metadata, Result};

/// The code of an error that [`Reconnection::notice_of_move`] has marked.
const MOVING: &str = "moving";

fn is_notice_of_move(error: &Error) -> bool {
    error.code() == Some(MOVING)
}

/// How long a broken connection is tried again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reconnection {
    timeout: Duration,
    longest_wait: Duration,
    is_resending: bool,
}

/// Five minutes, with at most five seconds between attempts.
impl Default for Reconnection {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(300),
            longest_wait: Duration::from_secs(5),
            is_resending: false,
        }
    }
}

impl Reconnection {
    /// Takes the parameters `reconnect-timeout`, where zero never reconnects, and
    /// `reconnect-max-backoff`.
    pub fn take_from(url: &mut ProviderUrl) -> Result<Self> {
        let Self { timeout, longest_wait, is_resending } = Self::default();
        Ok(Self {
            timeout: url.take_duration("reconnect-timeout")?.unwrap_or(timeout),
            longest_wait: url.take_duration("reconnect-max-backoff")?.unwrap_or(longest_wait),
            is_resending,
        })
    }

    /// Marks an error as a backend's notice that it is ending in order, and that another follows.
    ///
    /// Publish it as [`Interrupted`](crate::ConnectionEvent::Interrupted). The link then holds back
    /// new calls, closes, and reconnects once every call has its answer. Open transactions go on,
    /// unless they have received something. A send that the close refuses with such an error is
    /// repeated, if it is numbered.
    pub fn notice_of_move(cause: Error) -> Error {
        cause.with_code(MOVING)
    }

    /// Repeats an unconfirmed persistent send, under the same session and operation, even if the
    /// provider does not declare duplicate detection. It may then arrive twice.
    #[must_use]
    pub fn resending(self) -> Self {
        Self { is_resending: true, ..self }
    }

    /// Makes the links of `backend` reconnect. A first connection is tried only once.
    pub fn wrap(self, backend: Arc<dyn Backend>) -> Arc<dyn Backend> {
        if self.timeout.is_zero() { backend } else { Arc::new(Wrapped { backend, settings: self }) }
    }
}

struct Wrapped {
    backend: Arc<dyn Backend>,
    settings: Reconnection,
}

#[async_trait]
impl Backend for Wrapped {
    async fn connect(&self, hello: Hello, events: EventSink) -> Result<(Arc<dyn Link>, Metadata)> {
        let runtime = current_runtime()?;
        let hello = Hello { key: Some(u128::from_le_bytes(random_bytes()?)), attempt: 0, ..hello };
        let (first, metadata) = supervisor::connect(&*self.backend, hello.clone()).await?;
        let streams = u128::from_le_bytes(random_bytes()?);
        let shared = Shared::new(first.link.clone(), &metadata, streams, self.settings);
        let supervisor = supervisor::Supervisor {
            backend: self.backend.clone(),
            settings: self.settings,
            shared: shared.clone(),
            hello,
            events,
        };
        runtime.spawn(supervisor.run(first));
        Ok((Arc::new(Reconnecting(shared)), metadata))
    }

    fn backups(&self) -> Option<Arc<dyn Backups>> {
        self.backend.backups()
    }

    async fn close(&self) -> Result<()> {
        self.backend.close().await
    }
}
