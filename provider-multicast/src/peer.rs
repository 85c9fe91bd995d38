//! The handle to a peer in this process.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use jms_core::backend::{Backend, Backups, EventSink, Hello, ProviderUrl, Transport};
use jms_core::{Error, ErrorKind, Metadata, PeerInfo, Policies, Result, async_trait};
use jms_engine::OpenStores;
use jms_engine::maintenance::StoreBackups;
use parking_lot::Mutex;

use crate::dispatcher::Dispatcher;
use crate::driver::{Running, Shared};
use crate::options::Options;
use crate::{Counters, Holding};

static DIRECTORIES: OpenStores<Running> = OpenStores::new();

/// A peer in this process, for what the messaging API does not cover.
///
/// Whatever names one directory in this process shares one peer, so this can be opened beside
/// `jms_api::connect` with the same URL. The peer runs until its last handle, factory and
/// connection are closed or dropped.
///
/// ```
/// # #[tokio::main] async fn main() -> jms_core::Result<()> {
/// # let directory = tempfile::tempdir().unwrap();
/// # let (directory, key) = (directory.path().join("peer"), directory.path().join("key"));
/// # std::fs::write(&key, "the key of this example").unwrap();
/// # let directory = format!("{}&key-file={}", directory.display(), key.display());
/// use jms_provider_multicast::Peer;
///
/// let peer = Peer::open(&format!("multicast://239.255.77.9:7400?dir={directory}")).await?;
/// println!("{} is linked with {} peers", peer.info(), peer.peers().len());
/// println!("{} blocks were repaired", peer.counters().repairs);
/// peer.close().await?;
/// assert_eq!(peer.holdings(), []);
/// # Ok(()) }
/// ```
pub struct Peer {
    running: Mutex<Option<Arc<Running>>>,
    shared: Arc<Shared>,
    info: PeerInfo,
    address: SocketAddr,
    backups: Arc<StoreBackups>,
}

impl Peer {
    /// Opens the peer that a `multicast:` URL names, and returns once it has met the others.
    ///
    /// Cancel safety: a peer that was opened meanwhile is closed.
    pub async fn open(url: &str) -> Result<Self> {
        Self::open_with(url, Policies::new()).await
    }

    /// As [`open`](Self::open), with the bounds and retry rules of destinations.
    pub async fn open_with(url: &str, policies: Policies) -> Result<Self> {
        let mut url: ProviderUrl = url.parse()?;
        if url.scheme() != "multicast" {
            let description =
                "only a multicast: URL names a peer; write multicast://GROUP:PORT?dir=PATH";
            return Err(Error::new(ErrorKind::InvalidConfiguration, description));
        }
        url.skip_connection_options()?;
        Self::open_parsed(url, policies).await
    }

    pub(crate) async fn open_parsed(url: ProviderUrl, policies: Policies) -> Result<Self> {
        let wanted = Options::of(url, policies)?;
        let options = wanted.clone();
        let open = |directory: &Path| Running::open_blocking(directory, options);
        let running = DIRECTORIES.get_or_open(wanted.directory.clone(), open).await;
        let running = running.map_err(with_remedy_for_a_peer)?;
        let Options { network, peer, engine, .. } = &running.options;
        if (network, peer) != (&wanted.network, &wanted.peer) || !engine.can_serve(&wanted.engine) {
            let directory = wanted.directory.display();
            let description = format!(
                "{directory} is open in this process with other settings; give the same ones everywhere"
            );
            return Err(Error::new(ErrorKind::InvalidConfiguration, description));
        }
        let shared = running.shared.clone();
        if let Err(error) = shared.step(Dispatcher::when_open).await {
            // It has failed for good. Whoever tries again should find the directory free.
            drop(shared.exit.answer().await);
            return Err(error);
        }
        let info = PeerInfo::new(running.identity.store.to_string(), running.identity.name.clone());
        let backups = Arc::new(StoreBackups::new(&wanted.directory));
        Ok(Self {
            backups,
            address: running.address,
            running: Mutex::new(Some(running)),
            shared,
            info,
        })
    }

    /// Who this peer is.
    pub fn info(&self) -> &PeerInfo {
        &self.info
    }

    /// Where its unicast socket is bound, which is what another peer lists in `peers`.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The peers that it is linked with now. A connection's events tell of changes.
    pub fn peers(&self) -> Vec<PeerInfo> {
        self.shared.step(|dispatcher| dispatcher.peers())
    }

    /// What it has sent, repaired and turned away.
    pub fn counters(&self) -> Counters {
        self.shared.lock().counters
    }

    /// The messages that reach their consumers only while this peer runs. Once it has closed,
    /// these are what it was left with.
    pub fn holdings(&self) -> Vec<Holding> {
        self.shared.lock().holdings()
    }

    /// The store ids of the peers whose unfinished transactions have frozen messages here.
    pub fn frozen_by(&self) -> Vec<String> {
        self.shared.step(|dispatcher| dispatcher.coordinators())
    }

    /// Returns once what linked peers have sent to subscriptions here has arrived, as far as there
    /// is room for it. A peer that is silent for the stall limit is not waited for.
    ///
    /// Cancel safety: it changes nothing.
    pub async fn catch_up(&self) -> Result<()> {
        self.shared.step(Dispatcher::catch_up_on_all).await.map(drop)
    }

    /// Gives up for good on a peer that will not return. Every peer then deletes the subscriptions
    /// whose owner it was, with their messages, and frees those that its transactions had frozen,
    /// which may repeat them. That store can never link again. This refuses one that is linked.
    ///
    /// Cancel safety: once polled, it takes effect.
    pub async fn forget(&self, store_id: &str) -> Result<()> {
        let store = store_id.parse().map_err(|_| {
            Error::new(
                ErrorKind::InvalidArgument,
                "a store id is 32 hexadecimal digits; `jms peer` shows them",
            )
        })?;
        self.shared.step(|dispatcher| dispatcher.forget(store))?.await.map(drop)
    }

    /// Lets go of the peer. If nothing else has it open, it lingers while linked peers are taking
    /// its messages, and this returns when it has left and unlocked its directory.
    ///
    /// Cancel safety: once begun, the close goes on.
    pub async fn close(&self) -> Result<()> {
        let running = self.running.lock().take();
        if running.and_then(Arc::into_inner).is_some() {
            self.shared.exit.answer().await?;
        }
        Ok(())
    }

    /// Stops the peer as a crash would: it writes and sends nothing more.
    #[cfg(feature = "simulation")]
    #[doc(hidden)]
    pub async fn kill(&self) {
        self.shared.step(Dispatcher::kill);
        drop(self.shared.exit.answer().await);
    }
}

/// Unlike a `file:` directory, a peer's is never shared between processes.
fn with_remedy_for_a_peer(error: Error) -> Error {
    if error.kind() != ErrorKind::StoreLocked {
        return error;
    }
    let description = format!(
        "{error}. Each process is a peer with a dir of its own, and only `jms check` and \
         `jms backup` work on that of a running one"
    );
    Error::new(error.kind(), description).with_retryable(error.is_retryable())
}

fn metadata() -> Metadata {
    let offered = jms_engine::hosted_capabilities();
    Metadata::new(env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION"), offered)
}

#[async_trait]
impl Backend for Peer {
    async fn connect(
        &self,
        hello: Hello,
        events: EventSink,
    ) -> Result<(Arc<dyn Transport>, Metadata)> {
        let running = self.running.lock().clone().ok_or_else(|| {
            Error::new(ErrorKind::IllegalState, "the connection factory is closed; open a new one")
        })?;
        let (number, claimed) = self.shared.step(|dispatcher| dispatcher.connect(hello, events))?;
        // Made first, so that giving up on the claim closes the connection.
        let link = jms_engine::driver::connect(&self.shared, number, running);
        claimed.await?;
        Ok((link, metadata()))
    }

    fn backups(&self) -> Option<Arc<dyn Backups>> {
        Some(self.backups.clone())
    }

    async fn close(&self) -> Result<()> {
        Self::close(self).await
    }
}

impl std::fmt::Debug for Peer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Peer")
            .field("info", &self.info)
            .field("address", &self.address)
            .finish_non_exhaustive()
    }
}
