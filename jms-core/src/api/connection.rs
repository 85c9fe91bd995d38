//! Factories and connections.

use std::fmt::Debug;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use async_trait::async_trait;
use futures::stream::{BoxStream, Stream, StreamExt};
use serde::{Deserialize, Serialize};

use super::{AckMode, Admin, Session};
use crate::backend::Backend;
use crate::{Capabilities, ConnectionOptions, Error, Result, property_names};

/// Makes connections to one provider.
///
/// An embedded store stays open while its factory or any of its connections does.
///
/// ```
/// use jms_api::prelude::*;
///
/// # #[tokio::main] async fn main() -> jms_api::Result<()> {
/// let factory = jms_api::factory("mem://").await?;
/// let (one, other) = (factory.connect().await?, factory.connect().await?);
///
/// one.close().await?;
/// other.close().await?;
/// factory.close().await?;
/// # Ok(()) }
/// ```
#[async_trait]
pub trait ConnectionFactory: Debug + Send + Sync {
    /// Opens a connection, and starts it.
    ///
    /// It fails as [`create_connection`](Self::create_connection) does.
    ///
    /// Cancel safety: a connection that was made meanwhile is closed.
    async fn connect(&self) -> Result<Arc<dyn Connection>> {
        let connection = self.create_connection().await?;
        connection.start().await?;
        Ok(connection)
    }

    /// Opens a connection. It is stopped: it can send, and delivers once
    /// [started](Connection::start).
    ///
    /// It fails with `InvalidClientId` if another connection has the client id, `Security` if the
    /// credentials are refused, `ConnectionLost` if the provider cannot be reached, and
    /// `IllegalState` once the factory is closed.
    ///
    /// Cancel safety: a connection that was made meanwhile is closed.
    async fn create_connection(&self) -> Result<Arc<dyn Connection>> {
        self.create_connection_with(ConnectionOptions::new()).await
    }

    /// As [`create_connection`](Self::create_connection), with settings over the factory's own.
    ///
    /// It also fails with `InvalidConfiguration` for a limit that is out of range, and with
    /// `IllegalState` for another client id than the factory's.
    async fn create_connection_with(
        &self,
        options: ConnectionOptions,
    ) -> Result<Arc<dyn Connection>>;

    /// What a server lends to remote clients: the provider, behind checks of this factory's limits.
    /// A factory that wraps another passes this on, unless clients must not bypass it.
    fn backend(&self) -> Option<Arc<dyn Backend>> {
        None
    }

    /// Makes no more connections; those that are open stay so. If none is, this returns when an
    /// embedded store is sealed and unlocked.
    ///
    /// Cancel safety: once begun, the close goes on.
    async fn close(&self) -> Result<()>;
}

/// An open connection, which tasks can share.
///
/// Its sessions keep it alive. Dropping the last handle releases everything without waiting:
/// unacknowledged messages return, and open transactions roll back.
///
/// ```
/// use jms_api::prelude::*;
/// use jms_api::Capability;
///
/// # #[tokio::main] async fn main() -> jms_api::Result<()> {
/// let connection = jms_api::connect("mem://?client-id=billing").await?;
/// assert_eq!(connection.client_id(), Some("billing"));
/// assert!(connection.metadata().capabilities().has(Capability::Transactions));
///
/// let session = connection.create_session(AckMode::Transacted).await?;
/// connection.close().await?; // and with it the session
/// # Ok(()) }
/// ```
#[async_trait]
pub trait Connection: Debug + Send + Sync {
    /// Opens a session. `Transacted` fails with `Unsupported` on a provider without transactions.
    ///
    /// Cancel safety: a session that was made meanwhile is closed.
    async fn create_session(&self, mode: AckMode) -> Result<Box<dyn Session>>;

    /// Starts or resumes delivery to all the connection's consumers.
    ///
    /// Cancel safety: it never waits.
    async fn start(&self) -> Result<()>;

    /// Pauses delivery, and returns when running listeners have finished. Sends go on, and so do
    /// the timeouts of receives. A listener of this connection gets `IllegalState`.
    ///
    /// Cancel safety: delivery is paused from the first poll.
    async fn stop(&self) -> Result<()>;

    /// Waits for running listeners and pipelined sends, ends waiting receives, rolls back open
    /// transactions and returns unacknowledged messages. Closing again does nothing.
    ///
    /// It reports what [`Session::close`] does. A listener of this connection gets `IllegalState`;
    /// it can call [`request_close`](crate::ListenerContext::request_close) instead.
    ///
    /// Cancel safety: the rest is done by the next `close`, or when the last handle is dropped.
    async fn close(&self) -> Result<()>;

    /// The client id, if the connection has one.
    fn client_id(&self) -> Option<&str>;

    /// Who the provider is, and what it offers.
    fn metadata(&self) -> &Metadata;

    /// Whether the provider runs in this process at present, as a `file:` store does in its owner.
    fn is_in_process(&self) -> bool {
        false
    }

    /// Faults and notices from now on: JMS's exception listener. The stream ends with the
    /// connection.
    fn events(&self) -> Events;

    /// An operator's view of the provider. It keeps the connection alive.
    fn admin(&self) -> Box<dyn Admin>;
}

#[async_trait]
impl<C: Connection + ?Sized> Connection for Arc<C> {
    async fn create_session(&self, mode: AckMode) -> Result<Box<dyn Session>> {
        (**self).create_session(mode).await
    }

    async fn start(&self) -> Result<()> {
        (**self).start().await
    }

    async fn stop(&self) -> Result<()> {
        (**self).stop().await
    }

    async fn close(&self) -> Result<()> {
        (**self).close().await
    }

    fn client_id(&self) -> Option<&str> {
        (**self).client_id()
    }

    fn metadata(&self) -> &Metadata {
        (**self).metadata()
    }

    fn is_in_process(&self) -> bool {
        (**self).is_in_process()
    }

    fn events(&self) -> Events {
        (**self).events()
    }

    fn admin(&self) -> Box<dyn Admin> {
        (**self).admin()
    }
}

/// Who a provider is, and what it offers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Metadata {
    provider_name: String,
    provider_version: String,
    capabilities: Capabilities,
}

impl Metadata {
    /// Describes a provider.
    pub fn new(
        provider_name: impl Into<String>,
        provider_version: impl Into<String>,
        capabilities: Capabilities,
    ) -> Self {
        let (provider_name, provider_version) = (provider_name.into(), provider_version.into());
        Self { provider_name, provider_version, capabilities }
    }

    /// The version of Jakarta Messaging whose rules this library follows.
    pub fn jms_version(&self) -> &str {
        "3.1"
    }

    /// The provider's name.
    pub fn provider_name(&self) -> &str {
        &self.provider_name
    }

    /// The provider's version.
    pub fn provider_version(&self) -> &str {
        &self.provider_version
    }

    /// What the provider offers.
    pub fn capabilities(&self) -> Capabilities {
        self.capabilities
    }

    /// The `JMSX` properties that are supported.
    pub fn jmsx_property_names(&self) -> Vec<&'static str> {
        use crate::Capability::{MessageGroups, OperatorBrowsing, Transactions};
        use property_names::*;

        let optional = [
            (GROUP_ID, MessageGroups),
            (GROUP_SEQ, MessageGroups),
            (PRODUCER_TXID, Transactions),
            (CONSUMER_TXID, Transactions),
            (STATE, OperatorBrowsing),
        ];
        let offered = optional.into_iter().filter(|(_, needs)| self.capabilities.has(*needs));
        let always = [DELIVERY_COUNT, APP_ID, USER_ID, RCV_TIMESTAMP];
        always.into_iter().chain(offered.map(|(name, _)| name)).collect()
    }
}

/// Something that happened to a connection outside any call.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ConnectionEvent {
    /// The connection broke for good. Every later call fails.
    Lost(Error),
    /// A listener returned an error or panicked, or its message could not be settled.
    ListenerFailed(Error),
    /// The reader fell behind, and missed this many events.
    Missed(u64),
    /// A brokerless provider has linked with another peer.
    PeerJoined(PeerInfo),
    /// A peer has closed in order, and owed this one nothing.
    PeerLeft(PeerInfo),
    /// A peer fell silent, restarted, or closed while it still had messages for this one.
    /// Non-durable subscriptions may have missed some of its messages, and so may durable ones of
    /// those that were non-persistent. The rest come when it returns.
    PeerLost(PeerInfo),
    /// The connection broke, and is being restored. Calls wait for that. Open transactions roll
    /// back, unsettled messages come again, and non-durable subscriptions and temporary
    /// destinations lose what they held.
    Interrupted(Error),
    /// The connection works again, with its sessions and consumers.
    Restored,
}

/// Another peer of a brokerless provider.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PeerInfo {
    store_id: String,
    name: Option<String>,
}

impl PeerInfo {
    /// Describes a peer.
    pub fn new(store_id: impl Into<String>, name: Option<String>) -> Self {
        Self { store_id: store_id.into(), name }
    }

    /// The id of its directory, which stays the same across restarts.
    pub fn store_id(&self) -> &str {
        &self.store_id
    }

    /// The name that its URL gives it.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }
}

impl std::fmt::Display for PeerInfo {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.name {
            Some(name) => write!(f, "{} {name:?}", self.store_id),
            None => f.write_str(&self.store_id),
        }
    }
}

/// A stream of [`ConnectionEvent`]s. Reading it is cancel safe.
#[must_use = "streams do nothing unless polled"]
pub struct Events(BoxStream<'static, ConnectionEvent>);

impl Events {
    /// Wraps any stream of events.
    pub fn new(events: impl Stream<Item = ConnectionEvent> + Send + 'static) -> Self {
        Self(events.boxed())
    }
}

impl Stream for Events {
    type Item = ConnectionEvent;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(cx)
    }
}

opaque_debug!(Events);
