//! What the connections of one factory share for as long as they keep their lease.
//!
//! A failure that leaves a statement in doubt ends the process and all its connections. The next
//! process evicts it, which waits for that statement and returns all that it held.

pub(crate) mod bounds;
pub(crate) mod hub;
pub(crate) mod lease;
mod routing;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use jms_core::internal::epoch_millis;
use jms_core::{Destination, DestinationPolicy, Error, Result, StoreSettings};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_postgres::Row;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use self::bounds::Bounds;
use self::hub::Hub;
pub(crate) use self::routing::{Subscriber, decide};
use crate::database::{Columns, Database, Typed, given, is_lost, is_outdated, unreadable};
use crate::request::Request;

pub(crate) const EXCHANGE: &str = "SELECT * FROM jms.exchange($1, $2, $3::jsonb, $4)";

#[derive(Default)]
pub(crate) struct Settings {
    pub(crate) version: i64,
    pub(crate) store: StoreSettings,
}

impl Settings {
    pub(crate) fn policy(&self, destination: &Destination) -> &DestinationPolicy {
        self.store.policies.for_destination(destination)
    }

    /// A temporary topic never does.
    pub(crate) fn retains(&self, topic: &Destination) -> bool {
        topic.is_topic() && !topic.is_temporary() && self.policy(topic).retains()
    }
}

pub(crate) struct Process {
    pub(crate) database: Database,
    /// A process that only looks has none.
    pub(crate) id: Option<i32>,
    pub(crate) store: Uuid,
    pub(crate) hub: Hub,
    pub(crate) bounds: Bounds,
    /// Its connections that an operator has closed.
    pub(crate) evicted: watch::Sender<Vec<i64>>,
    departures: Mutex<BTreeMap<Uuid, i64>>,
    settings: Mutex<Arc<Settings>>,
    routes: routing::Cache,
    /// The database's clock less this host's.
    clock_offset: AtomicI64,
    loss: OnceLock<Error>,
    ended: CancellationToken,
}

impl Process {
    pub(crate) async fn new(database: Database, id: Option<i32>) -> Result<Arc<Self>> {
        let sent = epoch_millis();
        let row = database.row("SELECT id, jms.clock() AS now FROM jms.store", &[]).await?;
        let process = Self {
            database,
            id,
            store: row.read("id")?,
            hub: Hub::default(),
            bounds: Bounds::default(),
            evicted: watch::Sender::default(),
            departures: Mutex::default(),
            settings: Mutex::default(),
            routes: routing::Cache::default(),
            clock_offset: AtomicI64::new(0),
            loss: OnceLock::new(),
            ended: CancellationToken::new(),
        };
        process.set_clock(sent, row.read("now")?);
        process.refresh().await?;
        Ok(Arc::new(process))
    }

    /// The database's time, in milliseconds since the Unix epoch.
    pub(crate) fn now(&self) -> u64 {
        epoch_millis().saturating_add_signed(self.clock_offset.load(Relaxed))
    }

    /// Corrects the clock by as little as fits a time that the database gave after `sent`.
    fn set_clock(&self, sent: u64, theirs: i64) {
        let (least, most) = (theirs - epoch_millis().cast_signed(), theirs - sent.cast_signed());
        self.clock_offset.store(self.clock_offset.load(Relaxed).max(least).min(most), Relaxed);
    }

    pub(crate) fn settings(&self) -> Arc<Settings> {
        self.settings.lock().clone()
    }

    /// Reads the settings again, and forgets what is known of subscriptions.
    pub(crate) async fn refresh(&self) -> Result<()> {
        self.routes.clear();
        let row =
            self.database.row("SELECT settings, settings_version FROM jms.store", &[]).await?;
        let version = row.read("settings_version")?;
        let store = row.read::<Option<&str>>("settings")?.map(str::parse).transpose()?;
        let mut settings = self.settings.lock();
        if version > settings.version {
            *settings = Arc::new(Settings { version, store: store.unwrap_or_default() });
            // A limit may have been lifted.
            self.hub.wake_all_here();
        }
        Ok(())
    }

    /// Carries out a request that was built under these settings. After an error that
    /// [is outdated](is_outdated), building it again gives a different one.
    pub(crate) async fn exchange(
        &self,
        request: &Request,
        settings: &Settings,
    ) -> Result<Vec<Row>> {
        let steps = request.steps()?;
        let parameters = given![self.id, settings.version, steps, request.messages];
        let done = self.database.query(EXCHANGE, parameters).await;
        match &done {
            Ok(_) => self.note_commit(request),
            Err(error) if is_outdated(error) => self.refresh().await?,
            Err(_) => {}
        }
        done
    }

    pub(crate) fn note_commit(&self, request: &Request) {
        self.hub.wake(request.wakes.iter().copied());
        let mut departures = self.departures.lock();
        request
            .departures
            .iter()
            .for_each(|(queue, count)| *departures.entry(*queue).or_default() += count);
    }

    /// Adds what has left each queue since the last call to the store's counts. That is done apart
    /// from the commits, which would otherwise all wait for one row.
    pub(crate) async fn report_departures(&self) -> Result<()> {
        let (queues, counts): (Vec<Uuid>, Vec<i64>) =
            std::mem::take(&mut *self.departures.lock()).into_iter().unzip();
        if queues.is_empty() {
            return Ok(());
        }
        let statement = "INSERT INTO jms.departures AS old SELECT *, jms.clock() FROM unnest($1, $2) \
            ON CONFLICT (queue) DO UPDATE SET count = old.count + excluded.count, noted = excluded.noted";
        self.database.query(statement, given![queues, counts]).await.map(drop)
    }

    /// Runs a statement that gives queues, and wakes those.
    pub(crate) async fn waking(&self, statement: &str, parameters: &[Typed<'_>]) -> Result<()> {
        let rows = loop {
            match self.database.query(statement, parameters).await {
                Err(error) if is_outdated(&error) => {}
                rows => break rows?,
            }
        };
        self.hub.wake(rows.iter().filter_map(|row| row.try_get(0).ok()));
        Ok(())
    }

    /// Evicts the processes that have died, and this one too if it is given.
    pub(crate) async fn reap(&self, given_up: Option<i32>) -> Result<()> {
        self.waking("SELECT jms.reap($1)", given![given_up]).await
    }

    /// Tells the other processes of what this one has done, ahead of the task that usually does.
    pub(crate) async fn announce(&self) -> Result<()> {
        let notices = self.hub.take_notices(self.id.unwrap_or_default());
        if !notices.is_empty() {
            let channel = self.database.schema.name();
            self.database.query(lease::NOTIFY, given![channel, notices]).await?;
        }
        Ok(())
    }

    /// Ends the process if the error is of a connection to the database.
    pub(crate) fn check(&self, error: &Error) {
        if is_lost(error) {
            self.end(error.clone());
        }
    }

    pub(crate) fn end(&self, cause: Error) {
        self.loss.get_or_init(|| cause);
        self.ended.cancel();
        self.database.close();
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.ended.is_cancelled()
    }

    /// Gives why.
    pub(crate) async fn ended(&self) -> Error {
        self.ended.cancelled().await;
        self.loss.get().cloned().unwrap_or_else(|| unreadable("a process has ended"))
    }

    /// Runs a task that the process cannot do without, until either ends.
    pub(crate) async fn depend_on(&self, task: impl Future<Output = Error>) {
        self.ended.run_until_cancelled(task).await.into_iter().for_each(|cause| self.end(cause));
    }
}
