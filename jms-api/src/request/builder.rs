//! A requestor's settings.

use std::time::Duration;

use jms_core::{
    AckMode, Capability, Connection, Destination, Error, ErrorKind, Events, Result, SendOptions,
    Session,
};
use tokio::sync::Semaphore;

use super::Requestor;

/// The settings of a [`Requestor`].
#[derive(Clone, Debug)]
#[must_use]
pub struct RequestorBuilder {
    pub(super) destination: Destination,
    pub(super) timeout: Duration,
    pub(super) max_in_flight: usize,
    pub(super) send_options: SendOptions,
    pub(super) expires: bool,
}

impl RequestorBuilder {
    pub(super) fn new(destination: Destination) -> Self {
        Self {
            destination,
            timeout: Duration::from_secs(30),
            max_in_flight: 1024,
            send_options: SendOptions::new(),
            expires: true,
        }
    }

    /// Sets how long a request may take in all. Default: 30 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Sets how many requests may be unanswered; more wait their turn. Default: 1,024.
    pub fn max_in_flight(mut self, requests: usize) -> Self {
        self.max_in_flight = requests;
        self
    }

    /// Sets the delivery mode and the priority of requests. Default: persistent.
    pub fn send_options(mut self, options: SendOptions) -> Self {
        self.send_options = options;
        self
    }

    /// Sets whether a request expires with its timeout, so that no responder takes one that nobody
    /// waits for. Default: true, where the provider has a time to live. Turn it off if every
    /// request must be carried out, or if the hosts' clocks disagree.
    pub fn expire_requests(mut self, expire: bool) -> Self {
        self.expires = expire;
        self
    }

    /// Opens the requestor on a session of its own. Replies come once the connection is started.
    ///
    /// Cancel safety: what was made meanwhile is closed.
    pub async fn open(mut self, connection: &dyn Connection) -> Result<Requestor> {
        self.validate()?;
        self.expires &= connection.metadata().capabilities().has(Capability::TimeToLive);
        let events = connection.events();
        Requestor::open(self, connection.create_session(AckMode::DupsOk).await?, events).await
    }

    /// Opens the requestor on `session`, which it takes over. A transacted session is refused.
    ///
    /// A session does not tell when its connection is interrupted, so a request whose reply is lost
    /// that way waits for its timeout. Prefer [`open`](Self::open).
    ///
    /// Cancel safety: the session is dropped.
    pub async fn open_on(self, session: Box<dyn Session>) -> Result<Requestor> {
        self.validate()?;
        if session.ack_mode() == AckMode::Transacted {
            return Err(Error::new(
                ErrorKind::IllegalState,
                "a transacted session holds a request back until the commit, so its reply could \
                 never come; give the requestor a session with AckMode::Auto",
            ));
        }
        Requestor::open(self, session, Events::new(futures::stream::empty())).await
    }

    fn validate(&self) -> Result<()> {
        let problem = if self.timeout.is_zero() {
            "no reply can come within a timeout of zero; lengthen it"
        } else if !(1..=Semaphore::MAX_PERMITS).contains(&self.max_in_flight) {
            "max_in_flight is out of range; allow at least 1 request, and no more than fit in memory"
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::InvalidConfiguration, problem))
    }
}
