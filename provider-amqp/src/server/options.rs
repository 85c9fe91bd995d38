//! Settings of a listener.

use std::time::Duration;

use jms_core::Result;
use jms_net::admission::Admission;
use jms_net::listener::Listener;

use crate::options::invalid;

/// Settings of a [`Server`](super::Server).
#[derive(Clone, Debug)]
#[must_use]
pub struct ServerOptions {
    pub(super) admission: Admission,
    pub(super) max_connections: usize,
    pub(super) max_buffered_bytes: usize,
    pub(super) idle_timeout: Duration,
    pub(super) handshake_timeout: Duration,
}

impl Default for ServerOptions {
    fn default() -> Self {
        Self {
            admission: Admission::default(),
            max_connections: 10_000,
            max_buffered_bytes: 1 << 30,
            idle_timeout: Duration::from_secs(60),
            handshake_timeout: Duration::from_secs(10),
        }
    }
}

impl ServerOptions {
    /// Admits only this system user, over loopback.
    pub fn new() -> Self {
        Self::default()
    }

    /// Has this decide who gets in, and what each may do.
    pub fn admission(self, admission: Admission) -> Self {
        Self { admission, ..self }
    }

    /// Sets how many connections may be open. As many again may be logging in. Default: 10,000.
    pub fn max_connections(self, count: usize) -> Self {
        Self { max_connections: count, ..self }
    }

    /// Sets the memory that all connections may take for messages on their way in and out. Beyond it,
    /// a connection that wants more than its share is closed. Default: 1 GiB.
    pub fn max_buffered_bytes(self, bytes: usize) -> Self {
        Self { max_buffered_bytes: bytes, ..self }
    }

    /// Sets how long a client may be silent, or may not read, before it is given up. Default: 60 s.
    pub fn idle_timeout(self, timeout: Duration) -> Self {
        Self { idle_timeout: timeout, ..self }
    }

    /// Sets how long a client may take over TLS, its login and its `open`. Default: 10 s.
    pub fn handshake_timeout(self, timeout: Duration) -> Self {
        Self { handshake_timeout: timeout, ..self }
    }

    /// Fails with `InvalidConfiguration` if a server would refuse these options, or this listener under
    /// them: one that others can reach needs users, or [`Admission::anyone`].
    pub fn check(&self, listener: &Listener) -> Result<()> {
        self.validate()?;
        self.admission.check_listener(listener.local_addr())
    }

    pub(super) fn validate(&self) -> Result<()> {
        if self.max_connections == 0 || self.max_buffered_bytes == 0 {
            return Err(invalid(
                "max-connections or max-buffered-size is 0, so nothing fits; raise it",
            ));
        }
        let is_in_range = |timeout: &Duration| (100..=86_400_000).contains(&timeout.as_millis());
        if ![self.idle_timeout, self.handshake_timeout].iter().all(is_in_range) {
            return Err(invalid("idle-timeout and handshake-timeout are from 100ms to 24h"));
        }
        Ok(())
    }
}
