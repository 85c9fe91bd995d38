//! Links that outlive the transport beneath them.
//!
//! Calls are kept until they are answered. When the inner transport breaks, those that are safe to
//! repeat wait for a new one, on which the sessions, temporary destinations and consumers are first
//! made again. A backend that moves its transports to another keeps all of those, and no call is lost.

mod calls;
mod supervisor;
mod transport;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use self::transport::{Reconnecting, Shared};
use super::{Backend, Backups, EventSink, Hello, ProviderUrl, Transport};
use crate::runtime::{current_runtime, random_bytes};
use crate::{Error, ErrorKind, Metadata, Result};

/// The code of an error that [`Reconnection::notice_of_move`] has marked.
const MOVING: &str = "moving";

/// The code of an error that [`Reconnection::notice_of_silence`] has marked.
const SILENT: &str = "silent";

pub(super) fn is_notice_of_move(error: &Error) -> bool {
    error.code() == Some(MOVING)
}

fn is_notice_of_silence(error: &Error) -> bool {
    error.code() == Some(SILENT)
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

    /// A backend's notice that it is handing its transports to another, with all that they hold.
    ///
    /// Publish it as [`Lost`](crate::ConnectionEvent::Lost) behind [`remote::serve`], and answer
    /// with it every command that is not carried out. The connection then makes a transport that
    /// [resumes](Hello::resumes) this one, and gives it those commands. The application sees none
    /// of that, unless the new transport is refused.
    ///
    /// [`remote::serve`]: super::remote::serve
    pub fn notice_of_move() -> Error {
        let description = "the provider is handing its connections to another";
        Error::new(ErrorKind::ConnectionLost, description).with_code(MOVING)
    }

    /// Marks the cause of a break, or of a failure to connect, as a provider that has left calls
    /// unanswered for as long as they may wait. Until the connection is restored, calls then fail
    /// with this cause. Only a receive that waits for a message goes on waiting.
    pub fn notice_of_silence(cause: Error) -> Error {
        cause.with_code(SILENT).with_retryable(true)
    }

    /// Repeats an unconfirmed persistent send, under the same session and operation, even if the
    /// provider does not declare duplicate detection. It may then arrive twice.
    #[must_use]
    pub fn resending(self) -> Self {
        Self { is_resending: true, ..self }
    }

    /// Makes the transports of `backend` reconnect. A first connection is tried only once.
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
    async fn connect(
        &self,
        hello: Hello,
        events: EventSink,
    ) -> Result<(Arc<dyn Transport>, Metadata)> {
        let runtime = current_runtime()?;
        let hello = Hello { key: Some(u128::from_le_bytes(random_bytes()?)), attempt: 0, ..hello };
        let (first, metadata) = supervisor::connect(&*self.backend, hello.clone(), 0).await?;
        let streams = u128::from_le_bytes(random_bytes()?);
        let shared = Shared::new(first.transport.clone(), &metadata, streams, self.settings);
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
