//! Finding a directory's owner, or becoming it.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use jms_core::backend::{Backend, EventSink, Hello, Transport};
use jms_core::internal::Backoff;
use jms_core::internal::random_bytes;
use jms_core::{Error, ErrorKind, Metadata, Result, async_trait};
use jms_engine::disk::FsDisk;
use jms_engine::journal::STORE_FILE;
use jms_engine::{Broker, Shareable, Syncing};
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::attach::{Attachment, Miss, attach, silence};
use super::handover;
use super::host::{Host, Served};
use super::presence::Presence;
use super::process::Process;
use crate::opening::Opening;

/// An owner has a socket for all but an instant at each end of its time. Whoever holds the lock
/// for this long without one is not going to share.
const PATIENCE: Duration = Duration::from_secs(2);
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);
/// Owners that may end, one after another, between admitting a client and opening its link.
const MOST_OWNERS: usize = 64;

pub(super) struct Site {
    opening: Opening,
    runtime: Handle,
    /// The safest that any URL in this process has asked for.
    syncing: Mutex<Syncing>,
    host: Mutex<Option<Host>>,
    /// Whether an owner has admitted this process, or it has been one.
    has_met_the_store: AtomicBool,
    /// This process's own, and those of its connections as a client.
    presences: Mutex<BTreeMap<u128, Presence>>,
    key: u128,
    /// One search at a time, or this process could become its own client.
    search: Arc<tokio::sync::Mutex<()>>,
}

pub(super) enum Found {
    /// This process's own broker or, for a reader, its view of a store that has no owner.
    Here(Arc<Broker>),
    There(Box<Attachment>),
}

impl Site {
    pub(super) fn new(opening: Opening, runtime: Handle) -> Result<Self> {
        let syncing =
            if opening.is_read_only { Syncing::WEAKEST } else { opening.settings.syncing() };
        let (host, has_met_the_store, presences, search) = Default::default();
        let (syncing, key) = (Mutex::new(syncing), u128::from_le_bytes(random_bytes()?));
        Ok(Self { opening, runtime, syncing, host, has_met_the_store, presences, key, search })
    }

    pub(super) fn runtime(&self) -> &Handle {
        &self.runtime
    }

    pub(super) fn is_read_only(&self) -> bool {
        self.opening.is_read_only
    }

    /// Has the store sync at least this well, for the connections that are made from now on.
    pub(super) fn require(&self, wanted: Syncing) {
        let mut syncing = self.syncing.lock();
        *syncing = wanted.min(*syncing);
        self.host.lock().iter().for_each(|host| host.require(*syncing));
    }

    /// The broker, if this process is the owner and the store has not failed.
    pub(super) fn broker(&self) -> Option<Arc<Broker>> {
        let broker = self.host.lock().as_ref().map(|host| host.broker().clone());
        broker.filter(|broker| broker.is_healthy())
    }

    pub(super) fn own_blocking(&self) -> Result<Arc<Broker>> {
        let Opening { path, settings, .. } = &self.opening;
        let host = Host::open_blocking(path, settings.clone(), &self.runtime)?;
        let broker = host.broker().clone();
        self.has_met_the_store.store(true, SeqCst);
        *self.host.lock() = Some(host);
        self.require(Syncing::WEAKEST);
        Ok(broker)
    }

    /// Cancel safety: a recovery that has begun goes on, and makes this process the owner.
    pub(super) async fn find_owner(self: Arc<Self>) -> Result<Found> {
        let turn = Arc::new(self.search.clone().lock_owned().await);
        if let Some(broker) = self.broker() {
            return Ok(Found::Here(broker));
        }
        self.clear_failed_host().await;
        let Opening { path, owner_timeout, is_read_only, .. } = &self.opening;
        let (mut backoff, mut locked_out_since) =
            (Backoff::between(FIRST_PAUSE, LONGEST_PAUSE), None);
        loop {
            let syncing = *self.syncing.lock();
            let miss = match attach(path, syncing, *owner_timeout).await {
                Ok(attachment) => {
                    self.has_met_the_store.store(true, SeqCst);
                    self.show(self.key);
                    return Ok(Found::There(Box::new(attachment)));
                }
                Err(Miss::Refused(error)) => return Err(error),
                Err(miss) => miss,
            };
            if !is_read_only || matches!(miss, Miss::Absent(_)) {
                let (site, turn) = (self.clone(), turn.clone());
                let opened = self.runtime.spawn_blocking(move || {
                    let _turn = turn;
                    site.open_here_blocking()
                });
                let fault =
                    |_| Error::new(ErrorKind::Storage, "opening the store met an internal fault");
                match opened.await.map_err(fault)? {
                    Err(error) if error.kind() == ErrorKind::StoreLocked => {}
                    opened => return opened.map(Found::Here),
                }
            }
            let waited = locked_out_since.get_or_insert_with(Instant::now).elapsed();
            match miss {
                Miss::Absent(cause) if waited > PATIENCE => return Err(self.not_shared(cause)),
                Miss::Crowded if waited > *owner_timeout => {
                    return Err(silence(ErrorKind::StoreLocked, path, self.locker()));
                }
                Miss::Ended => locked_out_since = None,
                _ => {}
            }
            backoff.wait().await;
        }
    }

    async fn clear_failed_host(&self) {
        let Some(host) = self.host.lock().take() else { return };
        // The failure has been reported to the connections that met it.
        let _ = host.broker().exit().answer().await;
    }

    /// An empty store in the place of one that was there a moment ago would hide a loss.
    fn open_here_blocking(&self) -> Result<Arc<Broker>> {
        let path = &self.opening.path;
        // Until then, the first owner may still be making the store's files.
        let sign = if self.has_met_the_store.load(SeqCst) { STORE_FILE } else { "" };
        if path.join(sign).try_exists().is_ok_and(|exists| !exists) {
            let path = path.display();
            let description =
                format!("the store {path} was moved or deleted while it was open; open it again");
            return Err(Error::new(ErrorKind::Storage, description));
        }
        if !self.opening.is_read_only {
            return self.own_blocking();
        }
        let disk = FsDisk::new(path);
        // One that cannot be read is still being written, or will be lost to the next owner too.
        let handover = handover::peek(&disk, path).unwrap_or_default();
        Broker::view_blocking(disk, handover)
    }

    fn locker(&self) -> Process {
        Process(FsDisk::new(&self.opening.path).last_locker())
    }

    fn not_shared(&self, cause: io::Error) -> Error {
        let description = format!(
            "the store {} is locked by {}, which does not share it: it is a repair or a multicast \
             peer, or could not make a socket there (no socket answers: {cause}); wait for it to \
             end, or use another directory",
            self.opening.path.display(),
            self.locker()
        );
        Error::new(ErrorKind::StoreLocked, description).with_source(cause)
    }

    /// Lets owners see that whatever has this key is alive. A reader leaves no trace, and has
    /// nothing to be handed over.
    fn show(&self, key: u128) {
        let mut presences = self.presences.lock();
        if self.opening.is_read_only || presences.contains_key(&key) {
            return;
        }
        match Presence::show(&self.opening.path, key) {
            Ok(presence) => drop(presences.insert(key, presence)),
            // It may be here to drain a store that has filled its disk.
            Err(error) => {
                tracing::warn!(%error, "a change of the store's owner will interrupt this process")
            }
        }
    }

    /// Lets go of the directory, and hands the store over if this process is its owner.
    pub(super) async fn leave(&self) -> Result<()> {
        let _turn = self.search.lock().await;
        self.presences.lock().clear();
        let host = self.host.lock().take();
        match host {
            Some(host) => host.hand_over().await,
            None => Ok(()),
        }
    }
}

/// Makes one connection's links, to whichever process is the owner at the time, this one included.
pub(super) struct Visitor {
    site: Arc<Site>,
    key: OnceLock<u128>,
}

impl Visitor {
    pub(super) fn new(site: Arc<Site>) -> Self {
        Self { site, key: OnceLock::new() }
    }
}

#[async_trait]
impl Backend for Visitor {
    async fn connect(
        &self,
        mut hello: Hello,
        events: EventSink,
    ) -> Result<(Arc<dyn Transport>, Metadata)> {
        // A reader holds nothing at an owner, so a fresh link serves as well as its last one.
        hello.resumes &= !self.site.is_read_only();
        let mut owners = 0;
        loop {
            let (hello, events) = (hello.clone(), events.clone());
            let connected = match self.site.clone().find_owner().await? {
                Found::Here(broker) => Served(broker).connect(hello, events).await,
                Found::There(owner) => {
                    hello.key.iter().for_each(|key| self.site.show(*self.key.get_or_init(|| *key)));
                    owner.connect(hello, events).await
                }
            };
            owners += 1;
            match connected {
                Err(error) if error.kind() == ErrorKind::ConnectionLost && owners < MOST_OWNERS => {
                }
                connected => return connected,
            }
        }
    }
}

impl Drop for Visitor {
    fn drop(&mut self) {
        self.key.get().and_then(|key| self.site.presences.lock().remove(key));
    }
}
