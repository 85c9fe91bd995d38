//! This process's hold on a directory, and the thread that does its sharing.
//!
//! Sockets and reconnection run on that thread, so they need nothing of the application's runtime.
//! An owner's own connections never touch it.

use std::io;
use std::sync::Arc;
use std::thread;

use futures::FutureExt;
use jms_core::backend::{Answer, Command, EventSink, Hello, Reconnection, Responder, Transport};
use jms_core::{Error, ErrorKind, Metadata, Result};
use jms_engine::{Broker, Exit, Shareable, Syncing};
use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::site::{Found, Site, Visitor};
use crate::metadata;
use crate::opening::Opening;

/// The thread runs until the last of these is dropped.
type Tenure = mpsc::Sender<()>;

/// Factories and connections share it, and the last of them lets go of the directory.
pub(super) struct Store {
    site: Arc<Site>,
    exit: Arc<Exit>,
    tenure: Tenure,
}

impl Store {
    pub(super) fn start(opening: Opening) -> Result<Arc<Self>> {
        let runtime = Builder::new_current_thread().thread_name("jms-open").enable_all().build();
        let runtime = runtime.map_err(cannot_start)?;
        let site = Arc::new(Site::new(opening, runtime.handle().clone())?);
        let (tenure, ended) = mpsc::channel(1);
        let store = Self { site: site.clone(), exit: Arc::default(), tenure };
        let exit = store.exit.clone();
        let work = move || exit.announce(share(runtime, &site, ended));
        thread::Builder::new().name("jms-share".into()).spawn(work).map_err(cannot_start)?;
        Ok(Arc::new(store))
    }

    /// Becomes the owner if there is none.
    pub(super) fn open_blocking(opening: Opening) -> Result<Arc<Self>> {
        let store = Self::start(opening)?;
        match store.site.own_blocking() {
            Err(error) if error.kind() != ErrorKind::StoreLocked => Err(error),
            _ => Ok(store),
        }
    }

    /// Has the store sync at least this well.
    pub(super) fn require(&self, syncing: Syncing) {
        self.site.require(syncing);
    }

    /// Makes sure that the store has an owner that admits this process. Gives its broker if that is
    /// here.
    pub(super) async fn reach(&self) -> Result<Option<Arc<Broker>>> {
        if let Some(broker) = self.site.broker() {
            return Ok(Some(broker));
        }
        let found = self.on_thread(self.site.clone().find_owner().map(|found| match found? {
            Found::Here(broker) => Ok(Some(broker)),
            Found::There(_) => Ok(None),
        }));
        found.await
    }

    pub(super) async fn connect(
        self: Arc<Self>,
        hello: Hello,
        events: EventSink,
    ) -> Result<(Arc<dyn Transport>, Metadata)> {
        let broker = if self.site.is_read_only() { None } else { self.reach().await? };
        let (transport, metadata) = match broker {
            Some(broker) => (broker.connect(hello, events)?, metadata(true)),
            None => {
                let backend =
                    Reconnection::default().wrap(Arc::new(Visitor::new(self.site.clone())));
                self.on_thread(async move { backend.connect(hello, events).await }).await?
            }
        };
        Ok((Arc::new(HoldingTransport { transport, hold: Mutex::new(Hold::Held(self)) }), metadata))
    }

    /// Dropping the future cancels the work.
    async fn on_thread<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let mut task = JoinSet::new();
        task.spawn_on(work, self.site.runtime());
        task.join_next().await.and_then(|joined| joined.ok()).unwrap_or_else(|| {
            Err(Error::new(ErrorKind::Storage, "reaching the store met an internal fault"))
        })
    }

    /// For the last holder, gives the moment at which the directory is let go.
    pub(super) fn release(self: Arc<Self>) -> Option<Arc<Exit>> {
        Arc::into_inner(self).map(|store| store.exit)
    }
}

impl Shareable for Store {
    fn exit(&self) -> Arc<Exit> {
        self.exit.clone()
    }

    /// It replaces a broker that has failed.
    fn is_healthy(&self) -> bool {
        true
    }
}

fn cannot_start(error: io::Error) -> Error {
    let description = format!(
        "the thread that shares the store cannot be started: {error}; check the process's limits"
    );
    Error::new(ErrorKind::ResourceAllocation, description).with_source(error)
}

/// Returns once the directory is let go, and the runtime's tasks have ended.
fn share(runtime: Runtime, site: &Site, mut ended: mpsc::Receiver<()>) -> Result<()> {
    runtime.block_on(async {
        ended.recv().await;
        site.leave().await
    })
}

/// A transport that holds the store until it is closed.
struct HoldingTransport {
    transport: Arc<dyn Transport>,
    hold: Mutex<Hold>,
}

enum Hold {
    Held(Arc<Store>),
    /// With the exit, if it was the last hold.
    Released(Option<Arc<Exit>>),
}

impl HoldingTransport {
    fn close(&self) -> Answer {
        let closed = self.transport.call(Command::Close);
        let mut hold = self.hold.lock();
        let (tenure, exit) = match std::mem::replace(&mut *hold, Hold::Released(None)) {
            // The thread may have to carry the close.
            Hold::Held(store) => (Some(store.tenure.clone()), store.release()),
            Hold::Released(exit) => (None, exit),
        };
        *hold = Hold::Released(exit.clone());
        drop(hold);
        let (responder, pending) = Responder::pair();
        closed.on_reply(move |closed| {
            drop(tenure);
            match exit {
                Some(exit) => exit.answer().on_reply(|end| responder.respond(end.and(closed))),
                None => responder.respond(closed),
            }
        });
        Answer::Later(pending)
    }
}

impl Transport for HoldingTransport {
    fn call(&self, command: Command) -> Answer {
        if matches!(command, Command::Close) { self.close() } else { self.transport.call(command) }
    }

    fn is_in_process(&self) -> bool {
        self.transport.is_in_process()
    }

    fn interruptions(&self) -> u64 {
        self.transport.interruptions()
    }
}

impl Drop for HoldingTransport {
    fn drop(&mut self) {
        self.close();
    }
}
