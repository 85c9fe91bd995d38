//! A factory's thread, and the process that it runs.
//!
//! The thread is the provider's own, so a consumer that blocks the application's runtime keeps its
//! lease, and a paused clock does not expire it.

use std::sync::{Arc, Weak};
use std::time::Duration;

use jms_core::backend::{Backend, EventSink, Hello, Transport};
use jms_core::{
    Capabilities, Capability, Error, ErrorKind, Metadata, Result, StoreSettings, async_trait,
};
use tokio::runtime::Handle;
use tokio::sync::{Mutex, oneshot};
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use crate::database::{Database, is_lost};
use crate::process::{Process, lease};
use crate::target::Target;
use crate::{admin, connection, upkeep};

/// For a process to take its leave, and for one to open.
const FAREWELL: Duration = Duration::from_secs(5);
const OPENING: Duration = Duration::from_secs(60);

fn metadata() -> Metadata {
    use Capability::*;
    let offered = Capabilities::from([
        Persistence,
        Transactions,
        QueueSelectors,
        TopicSelectors,
        DurableSubscriptions,
        SharedSubscriptions,
        NoLocal,
        Wildcards,
        TemporaryDestinations,
        Browsing,
        OperatorBrowsing,
        Priority,
        TimeToLive,
        DeliveryDelay,
        MessageGroups,
        RedeliveryControl,
        ProcessingDeadlines,
        DuplicateDetection,
        KeyedRecords,
        Forwarding,
        Backlogs,
        Administration,
        DelayKeys,
        Schedules,
        Snoozing,
        Pacing,
        Retention,
        IdleWaiting,
        Inspection,
    ]);
    Metadata::new("jms-provider-postgres", env!("CARGO_PKG_VERSION"), offered)
}

/// The thread ends once this is dropped and the farewells are over.
struct Thread {
    runtime: Handle,
    farewells: TaskTracker,
    _keeper: oneshot::Sender<()>,
}

impl Thread {
    async fn start() -> Result<Arc<Self>> {
        let failed = |error: &dyn std::fmt::Display| {
            Error::new(
                ErrorKind::ResourceAllocation,
                format!("a thread cannot be started: {error}"),
            )
        };
        let ((keeper, dropped), (started, has_started)) = (oneshot::channel(), oneshot::channel());
        let farewells = TaskTracker::new();
        let awaited = farewells.clone();
        let run = move || match tokio::runtime::Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => runtime.block_on(async {
                drop(started.send(Ok(Handle::current())));
                drop(dropped.await);
                awaited.close();
                awaited.wait().await;
            }),
            Err(error) => drop(started.send(Err(error))),
        };
        std::thread::Builder::new()
            .name("jms-postgres".into())
            .spawn(run)
            .map_err(|error| failed(&error))?;
        let runtime =
            has_started.await.map_err(|error| failed(&error))?.map_err(|error| failed(&error))?;
        Ok(Arc::new(Self { runtime, farewells, _keeper: keeper }))
    }

    /// The work goes on if the caller stops waiting.
    async fn run<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let ended = self.runtime.spawn(work).await;
        ended.map_err(|error| {
            Error::new(ErrorKind::Other, format!("the provider has failed: {error}"))
        })?
    }
}

/// Keeps a process in the store. The factory has one share of it, and each connection another.
struct Membership {
    process: Arc<Process>,
    thread: Arc<Thread>,
}

async fn leave(process: Arc<Process>) {
    if process.id.is_some() && !process.has_ended() {
        // If this fails, the lease runs out.
        drop(timeout(FAREWELL, process.reap(process.id)).await);
    }
    process.end(Error::new(ErrorKind::ConnectionLost, "the connection factory has closed"));
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.thread.farewells.spawn_on(leave(self.process.clone()), &self.thread.runtime);
    }
}

#[derive(Default)]
struct Current {
    membership: Weak<Membership>,
    /// Until the factory closes, schedules run and leases are watched with no connection open.
    kept: Option<Arc<Membership>>,
    is_closed: bool,
    last_id: Option<i32>,
}

struct Shared {
    target: Target,
    thread: Arc<Thread>,
    current: Mutex<Current>,
}

impl Shared {
    async fn membership(&self) -> Result<Arc<Membership>> {
        let mut current = self.current.lock().await;
        if let Some(alive) = current.membership.upgrade().filter(|one| !one.process.has_ended()) {
            return Ok(alive);
        }
        let silent =
            |_| Error::new(ErrorKind::ConnectionLost, "PostgreSQL has not answered for a minute");
        let membership = timeout(OPENING, self.join(current.last_id)).await.map_err(silent)??;
        (current.membership, current.last_id) =
            (Arc::downgrade(&membership), membership.process.id);
        current.kept = Some(membership.clone()).filter(|_| !current.is_closed);
        Ok(membership)
    }

    async fn join(&self, predecessor: Option<i32>) -> Result<Arc<Membership>> {
        let (database, thread) = (Database::open(&self.target).await?, self.thread.clone());
        if self.target.is_read_only {
            return Ok(Arc::new(Membership {
                process: Process::new(database, None).await?,
                thread,
            }));
        }
        let (process, listens) = lease::begin(&self.target, database).await?;
        let membership = Arc::new(Membership { process: process.clone(), thread });
        // A store that was made anew gives the same ids out again.
        process.reap(predecessor.filter(|id| Some(*id) < process.id)).await?;
        tokio::spawn(upkeep::run(process, listens));
        Ok(membership)
    }

    async fn connect(&self, hello: &Hello, events: &EventSink) -> Result<Arc<dyn Transport>> {
        let membership = self.membership().await?;
        let process = membership.process.clone();
        tokio::select! {
            opened = connection::open(process.clone(), hello, events.clone(), membership) => {
                opened.inspect_err(|error| process.check(error))
            }
            cause = process.ended() => Err(cause),
        }
    }
}

struct PostgresBackend(Arc<Shared>);

/// Connects, and replaces the store's settings if there are any.
pub(crate) async fn open(
    target: Target,
    settings: Option<StoreSettings>,
) -> Result<Arc<dyn Backend>> {
    let shared =
        Arc::new(Shared { target, thread: Thread::start().await?, current: Mutex::default() });
    let own = shared.clone();
    let opening = async move {
        let membership = own.membership().await?;
        match settings.filter(|_| !own.target.is_read_only) {
            Some(settings) => admin::set_settings(&membership.process, &settings).await,
            None => Ok(()),
        }
    };
    shared.thread.run(opening).await?;
    Ok(Arc::new(PostgresBackend(shared)))
}

#[async_trait]
impl Backend for PostgresBackend {
    async fn connect(
        &self,
        hello: Hello,
        events: EventSink,
    ) -> Result<(Arc<dyn Transport>, Metadata)> {
        let shared = self.0.clone();
        let connecting = async move {
            // The process may have been lost without knowing it yet.
            match shared.connect(&hello, &events).await {
                Err(error) if is_lost(&error) => shared.connect(&hello, &events).await,
                connected => connected,
            }
        };
        Ok((self.0.thread.run(connecting).await?, metadata()))
    }

    async fn close(&self) -> Result<()> {
        let shared = self.0.clone();
        let closing = async move {
            let mut current = shared.current.lock().await;
            current.is_closed = true;
            if let Some(last) = current.kept.take().and_then(Arc::into_inner) {
                leave(last.process.clone()).await;
            }
            Ok(())
        };
        self.0.thread.run(closing).await
    }
}
