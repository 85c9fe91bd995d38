//! A case's view of its provider.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use jms_core::internal::random_bytes;
use jms_core::{
    AckMode, Capabilities, Connection, ConnectionFactory, ConnectionOptions, Destination,
    DestinationPolicy, Policies, Result, Session,
};
use parking_lot::Mutex;
use tokio::time::timeout;

use super::leftovers::Leftovers;
use super::{Checked, Fixture, Hook, Suite};

/// A case's view of its provider. It hands out names that nothing else uses, and
/// [`finish`](Self::finish) removes whatever is left under them.
#[derive(Clone)]
pub(crate) struct Env(Arc<Shared>);

struct Shared {
    suite: Suite,
    fixture: tokio::sync::Mutex<Box<dyn Fixture>>,
    hooks: Vec<Hook>,
    capabilities: Capabilities,
    prefix: String,
    factory: Mutex<Arc<dyn ConnectionFactory>>,
    connections: Mutex<Vec<Arc<dyn Connection>>>,
    leftovers: Mutex<Leftovers>,
}

impl Env {
    pub(super) async fn start(suite: &Suite) -> Checked<Self> {
        let unique = u64::from_le_bytes(random_bytes()?);
        let mut fixture = suite.fixture().await?;
        let factory = fixture.factory().await?;
        let probe = factory.create_connection().await?;
        let capabilities = probe.metadata().capabilities();
        probe.close().await?;
        Ok(Self(Arc::new(Shared {
            suite: suite.clone(),
            hooks: fixture.hooks(),
            fixture: fixture.into(),
            capabilities,
            prefix: format!("conformance.{unique:016x}"),
            factory: factory.into(),
            connections: Mutex::default(),
            leftovers: Mutex::default(),
        })))
    }

    /// Another fixture and other names, for a case with several rounds. The caller finishes it.
    pub(crate) async fn fresh(&self) -> Checked<Self> {
        Self::start(&self.0.suite).await
    }

    pub(crate) fn capabilities(&self) -> Capabilities {
        self.0.capabilities
    }

    pub(crate) fn has_hook(&self, hook: Hook) -> bool {
        self.0.hooks.contains(&hook)
    }

    /// How long to wait for something that must happen.
    pub(crate) fn patience(&self) -> Duration {
        self.0.suite.patience
    }

    /// A name that only this case has: the same label gives the same name.
    pub(crate) fn name(&self, label: &str) -> String {
        format!("{}.{label}", self.0.prefix)
    }

    /// A queue that is drained at the end, with its dead-letter queue.
    pub(crate) fn queue(&self, label: &str) -> Result<Destination> {
        let queue = Destination::queue(self.name(label))?;
        self.0.leftovers.lock().queues.extend([queue.dead_letter_queue(), queue.clone()]);
        Ok(queue)
    }

    /// A topic or a pattern, whose dead-letter queue is drained at the end.
    pub(crate) fn topic(&self, label: &str) -> Result<Destination> {
        let topic = Destination::topic(self.name(label))?;
        self.0.leftovers.lock().queues.insert(topic.dead_letter_queue());
        Ok(topic)
    }

    /// A name for a subscription, which is removed at the end under every [`client_id`] and none.
    ///
    /// [`client_id`]: Self::client_id
    pub(crate) fn subscription_name(&self, label: &str) -> String {
        let name = self.name(label);
        self.0.leftovers.lock().subscriptions.insert(name.clone());
        name
    }

    pub(crate) fn client_id(&self, label: &str) -> String {
        let id = self.name(label);
        self.0.leftovers.lock().client_ids.insert(id.clone());
        id
    }

    /// The key of a record that is deleted at the end.
    pub(crate) fn record_key(&self, label: &str) -> String {
        let key = self.name(label);
        self.0.leftovers.lock().records.insert(key.clone());
        key
    }

    /// The name of a schedule that is removed at the end.
    pub(crate) fn schedule_name(&self, label: &str) -> String {
        let name = self.name(label);
        self.0.leftovers.lock().schedules.insert(name.clone());
        name
    }

    /// Gives `key` back, and cancels what waits under it at the end.
    pub(crate) fn delay_key(&self, destination: &Destination, key: &str) -> String {
        self.0.leftovers.lock().delay_keys.insert((destination.clone(), key.to_owned()));
        key.to_owned()
    }

    /// The factory. Connections made straight from it are the case's to close or drop.
    pub(crate) fn factory(&self) -> Arc<dyn ConnectionFactory> {
        self.0.factory.lock().clone()
    }

    /// A connection that is not started.
    pub(crate) async fn connect_stopped(
        &self,
        options: ConnectionOptions,
    ) -> Result<Arc<dyn Connection>> {
        let connection = self.factory().create_connection_with(options).await?;
        self.0.connections.lock().push(connection.clone());
        Ok(connection)
    }

    /// A started connection, which is closed at the next restart, crash or the end.
    pub(crate) async fn connect_with(
        &self,
        options: ConnectionOptions,
    ) -> Result<Arc<dyn Connection>> {
        let connection = self.connect_stopped(options).await?;
        connection.start().await?;
        Ok(connection)
    }

    pub(crate) async fn connect(&self) -> Result<Arc<dyn Connection>> {
        self.connect_with(ConnectionOptions::new()).await
    }

    /// A started connection with the [`client_id`](Self::client_id) of this label.
    pub(crate) async fn connect_as(&self, label: &str) -> Result<Arc<dyn Connection>> {
        self.connect_with(ConnectionOptions::new().client_id(self.client_id(label))).await
    }

    /// A session on a started connection of its own.
    pub(crate) async fn session(&self, mode: AckMode) -> Result<Box<dyn Session>> {
        self.connect().await?.create_session(mode).await
    }

    /// Closes every connection, and restarts the provider.
    pub(crate) async fn restart(&self) -> Result<()> {
        let mut fixture = self.0.fixture.lock().await;
        self.close_connections().await?;
        self.factory().close().await?;
        fixture.restart().await?;
        self.reopen(&mut **fixture).await
    }

    /// Crashes the provider under its open connections, which are of no use afterwards.
    pub(crate) async fn crash(&self) -> Result<()> {
        let mut fixture = self.0.fixture.lock().await;
        fixture.crash().await?;
        // What they were connected to is gone, so these may well fail.
        let _ = self.close_connections().await;
        let _ = self.factory().close().await;
        self.reopen(&mut **fixture).await
    }

    /// Breaks every open connection.
    pub(crate) async fn cut(&self) -> Result<()> {
        self.0.fixture.lock().await.cut().await?;
        self.0.connections.lock().clear();
        Ok(())
    }

    /// For a case that depends on every message having arrived before the first receive.
    pub(crate) async fn catch_up(&self) -> Result<()> {
        self.0.fixture.lock().await.catch_up().await
    }

    /// Call this before connecting.
    pub(crate) async fn set_policies(&self, policies: Policies) -> Result<()> {
        let mut fixture = self.0.fixture.lock().await;
        self.factory().close().await?;
        fixture.set_policies(policies).await?;
        self.reopen(&mut **fixture).await
    }

    /// As [`set_policies`](Self::set_policies), for one destination or pattern.
    pub(crate) async fn set_policy(
        &self,
        of: &Destination,
        policy: DestinationPolicy,
    ) -> Result<()> {
        self.set_policies(Policies::new().with(&of.to_string(), policy)?).await
    }

    async fn reopen(&self, fixture: &mut dyn Fixture) -> Result<()> {
        let factory = fixture.factory().await?;
        *self.0.factory.lock() = factory;
        Ok(())
    }

    /// Closes every connection, and reports the first that fails.
    pub(crate) async fn close_connections(&self) -> Result<()> {
        let connections = std::mem::take(&mut *self.0.connections.lock());
        join_all(connections.iter().map(|one| one.close())).await.into_iter().collect()
    }

    /// Closes everything, and removes what the case has left with the provider.
    pub(crate) async fn finish(&self) -> Checked {
        // A case that failed may have left a listener that never returns.
        let closed = timeout(self.patience(), self.close_connections()).await;
        let leftovers = std::mem::take(&mut *self.0.leftovers.lock());
        let removed = leftovers.remove(self).await;
        self.close_connections().await?;
        self.factory().close().await?;
        closed??;
        Ok(removed?)
    }
}
