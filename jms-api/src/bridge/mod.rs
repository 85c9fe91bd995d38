//! Storing and forwarding between two providers.
//!
//! A service sends to a queue in its local store, and a bridge passes the messages on, in order,
//! whenever the other provider is up.
//!
//! ```
//! use jms_api::bridge::Bridge;
//! use jms_api::prelude::*;
//!
//! # #[tokio::main] async fn main() -> jms_api::Result<()> {
//! # let (local_url, remote_url) = ("mem://", "mem://");
//! let (local, remote) = (jms_api::factory(local_url).await?, jms_api::factory(remote_url).await?);
//! let (outbox, orders) = (Source::queue("outbox")?, Destination::queue("orders")?);
//! let bridge = Bridge::new(local.clone(), outbox, remote.clone(), orders).start()?;
//! // …
//! let counters = bridge.shutdown().await?;
//! println!("{} were forwarded", counters.forwarded);
//! # Ok(()) }
//! ```
//!
//! A message leaves the source only once the target has confirmed it, so a kill loses nothing. A
//! kill repeats nothing either, if the target has
//! [`DuplicateDetection`](crate::Capability::DuplicateDetection), and one of the two has
//! [`KeyedRecords`](crate::Capability::KeyedRecords).

mod fault;
mod in_flight;
mod inlet;
mod numbering;
mod outlet;
mod pump;
mod running;
mod transit;

use std::sync::Arc;
use std::time::Duration;

use jms_core::internal::current_runtime;
use jms_core::{ConnectionFactory, Destination, Error, ErrorKind, Result, Source};

pub use self::running::{Counters, Forwarding};

/// A provider tells apart up to 1,024 gaps in a numbered stream, and a batch cannot leave more.
const LARGEST_BATCH: usize = 1024;

/// What to forward, and where to. It does nothing until it is [started](Self::start).
#[derive(Clone, Debug)]
#[must_use]
pub struct Bridge {
    from: Arc<dyn ConnectionFactory>,
    source: Source,
    to: Arc<dyn ConnectionFactory>,
    target: Destination,
    client_id: Option<String>,
    batch_size: usize,
    first_wait: Duration,
    longest_wait: Duration,
    idle_limit: Option<Duration>,
}

impl Bridge {
    /// A bridge from a queue or a durable subscription, with or without a selector. The source's
    /// own retry rules are replaced, so that it never gives up on a message.
    ///
    /// The bridge makes and closes its own connections, and leaves both factories open.
    pub fn new(
        from: Arc<dyn ConnectionFactory>,
        source: Source,
        to: Arc<dyn ConnectionFactory>,
        target: Destination,
    ) -> Self {
        Self {
            from,
            source,
            to,
            target,
            client_id: None,
            batch_size: 512,
            first_wait: Duration::from_millis(100),
            longest_wait: Duration::from_secs(10),
            idle_limit: None,
        }
    }

    /// Sets the client id at the source, which an unshared durable subscription needs.
    ///
    /// Unless it or the factory is given one, a queue's bridge makes one from its route. So a
    /// second bridge on that route waits until the first has gone and its messages are back.
    pub fn client_id(mut self, id: impl Into<String>) -> Self {
        self.client_id = Some(id.into());
        self
    }

    /// Sets the most messages that travel together, from 1 to 1,024. Default: 512.
    pub fn batch_size(mut self, messages: usize) -> Self {
        self.batch_size = messages;
        self
    }

    /// Sets the wait after a failure, which doubles up to `longest`. Default: 100 ms and 10 s.
    pub fn backoff(mut self, first: Duration, longest: Duration) -> Self {
        (self.first_wait, self.longest_wait) = (first, longest);
        self
    }

    /// Ends the bridge once both sides are up and no message has come for this long.
    pub fn stop_when_idle(mut self, limit: Duration) -> Self {
        self.idle_limit = Some(limit);
        self
    }

    /// Starts forwarding, on a new Tokio task. Neither provider has to be up.
    ///
    /// It fails for a setting that is out of range, a subscription that is not durable, a target
    /// that is a pattern, or a bridge that would feed its own source.
    pub fn start(self) -> Result<Forwarding> {
        self.check()?;
        Ok(Forwarding::spawn(self, &current_runtime()?))
    }

    fn check(&self) -> Result<()> {
        let (source, target) = (self.source.destination(), &self.target);
        let refuse = |kind, description: String| Err(Error::new(kind, description));
        if !(1..=LARGEST_BATCH).contains(&self.batch_size) {
            let size = self.batch_size;
            let description = format!("the batch size is {size}; set it from 1 to {LARGEST_BATCH}");
            return refuse(ErrorKind::InvalidConfiguration, description);
        }
        if self.first_wait.is_zero() || self.longest_wait < self.first_wait {
            let description = "the backoff is zero, or above its ceiling; give two rising waits";
            return refuse(ErrorKind::InvalidConfiguration, description.to_owned());
        }
        // A provider's refusal would be taken for another bridge's claim, and waited out.
        if self.client_id.as_ref().is_some_and(|id| id.is_empty() || id.trim() != id) {
            let description = "the client id is empty, or has a blank at one end; give another";
            return refuse(ErrorKind::InvalidClientId, description.to_owned());
        }
        if self.source.subscription_kind().is_some_and(|kind| !kind.is_durable()) {
            let description = format!(
                "what is sent to {source} while the bridge is down would be lost; read it through \
                 a durable subscription"
            );
            return refuse(ErrorKind::InvalidDestination, description);
        }
        if target.is_wildcard() {
            let description = format!("{target} is a pattern for subscribing; name one topic");
            return refuse(ErrorKind::InvalidDestination, description);
        }
        if self.could_feed_itself() && Arc::ptr_eq(&self.from, &self.to) {
            return Err(self.feeds_itself());
        }
        Ok(())
    }

    /// Whether it does depends on the two providers being one.
    fn could_feed_itself(&self) -> bool {
        self.source.destination().matches(&self.target)
    }

    fn feeds_itself(&self) -> Error {
        let (source, target) = (self.source.destination(), &self.target);
        Error::new(
            ErrorKind::InvalidConfiguration,
            format!(
                "the bridge would feed its own source, since {source} and {target} are at one \
                 provider; choose another target"
            ),
        )
    }

    /// A short name for what is read and where it goes, which stays the same across restarts.
    fn route(&self, client_id: Option<&str>, selector: Option<&str>) -> String {
        let subscription = self.source.subscription_kind().and_then(|kind| kind.name());
        let (source, target) = (self.source.destination().to_string(), self.target.to_string());
        let parts = [Some(&*source), Some(&*target), subscription, client_id, selector];
        let text = parts.map(Option::unwrap_or_default).join("\n");
        format!("{:08x}", crc32fast::hash(text.as_bytes()))
    }
}
