//! Factories and connections.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;

use super::{Admin, Session};
use crate::seam::Backend;
use crate::{AckMode, ConnectionOptions, Events, Metadata, Result};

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

    /// The limits of its connections, to which a server holds its clients too.
    fn limits(&self) -> crate::Limits {
        crate::Limits::default()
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

    /// The time by which messages are stamped. It is the system's, except that a `mem://` provider
    /// follows a Tokio clock that was paused when it opened.
    fn now(&self) -> SystemTime {
        SystemTime::now()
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

    fn now(&self) -> SystemTime {
        (**self).now()
    }

    fn events(&self) -> Events {
        (**self).events()
    }

    fn admin(&self) -> Box<dyn Admin> {
        (**self).admin()
    }
}
