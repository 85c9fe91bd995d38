//! Finding a directory's owner, or becoming it.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use jms_core::backend::{Backend, EventSink, Hello, Link};
use jms_core::{Error, ErrorKind, Metadata, Result, async_trait};
use jms_engine::journal::STORE_FILE;
use jms_engine::{Broker, Settings, Shareable};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::time::sleep;

use super::attach::{Attachment, Miss, attach};
use super::host::Host;
use super::terms::Terms;
use crate::metadata;

/// An owner has a socket for all but an instant at each end of its time. Whoever holds the lock
/// for this long without one is not going to share.
const PATIENCE: Duration = Duration::from_secs(2);
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);
/// Owners that may end, one after another, between admitting a guest and opening its link.
const MOST_OWNERS: usize = 16;

pub(super) struct Site {
    directory: PathBuf,
    asked: Settings,
    runtime: Handle,
    host: Mutex<Option<Host>>,
    /// What the last owner said that the next should have.
    pub(super) bequest: Arc<Mutex<Option<Terms>>>,
    /// One search at a time, or this process could become its own guest.
    search: Arc<tokio::sync::Mutex<()>>,
}

pub(super) enum Found {
    Here(Arc<Broker>),
    There(Attachment),
}

impl Site {
    pub(super) fn new(directory: &Path, asked: Settings, runtime: Handle) -> Self {
        let (host, bequest, search) = Default::default();
        Self { directory: directory.to_owned(), asked, runtime, host, bequest, search }
    }

    pub(super) fn asked(&self) -> &Settings {
        &self.asked
    }

    pub(super) fn runtime(&self) -> &Handle {
        &self.runtime
    }

    /// The broker, if this process is the owner and the store has not failed.
    pub(super) fn broker(&self) -> Option<Arc<Broker>> {
        let broker = self.host.lock().as_ref().map(|host| host.broker().clone());
        broker.filter(|broker| broker.is_healthy())
    }

    pub(super) fn own_blocking(&self) -> Result<Arc<Broker>> {
        let bequest = self.bequest.lock().clone();
        let settings = match bequest {
            Some(bequest) => bequest.inherited_by(&self.asked),
            None => self.asked.clone(),
        };
        let host = Host::open_blocking(&self.directory, settings, &self.asked, &self.runtime)?;
        let broker = host.broker().clone();
        *self.host.lock() = Some(host);
        Ok(broker)
    }

    /// Cancel safety: a recovery that has begun goes on, and makes this process the owner.
    pub(super) async fn find_owner(self: Arc<Self>) -> Result<Found> {
        let turn = Arc::new(self.search.clone().lock_owned().await);
        if let Some(broker) = self.broker() {
            return Ok(Found::Here(broker));
        }
        self.clear_failed_host().await;
        let (mut pause, mut absent_since) = (FIRST_PAUSE, None);
        loop {
            let absence = match attach(&self.directory, &Terms::of(&self.asked)).await {
                Ok((attachment, bequest)) => {
                    *self.bequest.lock() = Some(bequest);
                    return Ok(Found::There(attachment));
                }
                Err(Miss::Refused(error)) => return Err(error),
                Err(Miss::Absent(cause)) => Some(cause),
                Err(Miss::Ended) => None,
            };
            let (site, turn) = (self.clone(), turn.clone());
            let owned = self.runtime.spawn_blocking(move || {
                let _turn = turn;
                site.take_over_blocking()
            });
            let fault =
                |_| Error::new(ErrorKind::Storage, "opening the store met an internal fault");
            match owned.await.map_err(fault)? {
                Err(error) if error.kind() == ErrorKind::StoreLocked => {}
                owned => return owned.map(Found::Here),
            }
            match absence {
                Some(cause)
                    if absent_since.get_or_insert_with(Instant::now).elapsed() > PATIENCE =>
                {
                    return Err(self.not_shared(cause));
                }
                Some(_) => {}
                None => absent_since = None,
            }
            sleep(pause).await;
            pause = (2 * pause).min(LONGEST_PAUSE);
        }
    }

    async fn clear_failed_host(&self) {
        let Some(host) = self.host.lock().take() else { return };
        *self.bequest.lock() = Some(host.terms());
        // The failure has been reported to the connections that met it.
        let _ = host.broker().exit().answer().await;
    }

    /// An empty store in the place of one that was there a moment ago would hide a loss.
    fn take_over_blocking(&self) -> Result<Arc<Broker>> {
        // With no bequest, the first owner may still be making the store's files.
        let sign = if self.bequest.lock().is_some() { STORE_FILE } else { "" };
        if self.directory.join(sign).try_exists().is_ok_and(|exists| !exists) {
            let path = self.directory.display();
            let description =
                format!("the store {path} was moved or deleted while it was open; open it again");
            return Err(Error::new(ErrorKind::Storage, description));
        }
        self.own_blocking()
    }

    fn not_shared(&self, cause: io::Error) -> Error {
        let description = format!(
            "the store {} is locked by a process that does not share it, such as a repair, a \
             multicast peer, or one that could not make a socket there (no socket answers: \
             {cause}); wait for it to end, or use another directory",
            self.directory.display()
        );
        Error::new(ErrorKind::StoreLocked, description).with_source(cause)
    }

    /// Sees the guests off, if this process is the owner, and gives the broker.
    pub(super) async fn leave(&self) -> Option<Arc<Broker>> {
        let _turn = self.search.lock().await;
        let host = self.host.lock().take()?;
        Some(host.hand_over().await)
    }
}

/// Makes links to whichever process is the owner at the time, this one included.
pub(super) struct Visitor(pub(super) Arc<Site>);

#[async_trait]
impl Backend for Visitor {
    async fn connect(&self, hello: Hello, events: EventSink) -> Result<(Arc<dyn Link>, Metadata)> {
        let mut owners = 0;
        loop {
            let (hello, events) = (hello.clone(), events.clone());
            let connected = match self.0.clone().find_owner().await? {
                Found::Here(broker) => {
                    link_to(&broker, hello, events).map(|link| (link, metadata(true)))
                }
                Found::There(owner) => owner.connect(hello, events, self.0.bequest.clone()).await,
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

/// A store that has just failed counts as a lost connection, since the next attempt recovers it.
pub(super) fn link_to(
    broker: &Arc<Broker>,
    hello: Hello,
    events: EventSink,
) -> Result<Arc<dyn Link>> {
    broker.connect(hello, events).map_err(|error| match broker.is_healthy() {
        true => error,
        false => Error::new(ErrorKind::ConnectionLost, error.to_string()),
    })
}
