//! The brokerless provider of `jms-api`: `multicast://GROUP:PORT?dir=PATH`.
//!
//! Every process is a *peer*, with an engine and a journal of its own. Peers on one LAN find each
//! other, and exchange messages over reliable multicast with no server anywhere.
//!
//! ```text
//! application ── dispatcher ── serializer ──┐
//!                  │   │                  carrier ── sockets
//!             engine   └────── composer ────┘
//! ```
//!
//! The dispatcher joins this peer's engine to the others'. The serializer cuts its frames into
//! blocks, the carrier moves and repairs them, and the composer rejoins them. All four are state
//! machines with no socket or clock, which the driver and the simulation both run.
//!
//! Applications turn on the feature `multicast` of `jms-api`, and find [`Peer`] in
//! `jms_api::multicast`. The feature `simulation`, and whatever these pages do not show, are for
//! this project's own tools and tests, and may change in any release.

mod carrier;
mod composer;
mod counters;
mod dispatcher;
mod driver;
#[cfg(feature = "simulation")]
#[doc(hidden)]
pub mod fuzzing;
mod options;
mod peer;
mod serializer;
#[cfg(test)]
mod simulation;
mod time;
mod wire;

use std::sync::Arc;

use jms_core::backend::{Backend, Provider, ProviderUrl};
use jms_core::{Policies, Result, async_trait};

pub use self::counters::Counters;
pub use self::dispatcher::Holding;
#[doc(hidden)]
pub use self::options::directory_of;
pub use self::peer::Peer;

/// Opens `multicast:` URLs.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct MulticastProvider;

impl MulticastProvider {
    /// The provider. It has no settings of its own.
    pub fn new() -> Self {
        Self
    }
}

#[async_trait]
impl Provider for MulticastProvider {
    fn schemes(&self) -> &[&str] {
        &["multicast"]
    }

    async fn open(&self, url: ProviderUrl, policies: Policies) -> Result<Arc<dyn Backend>> {
        Ok(Arc::new(Peer::open_parsed(url, policies).await?))
    }
}
