//! JMS for async Rust. Write against one trait API, and pick the provider by Cargo feature and URL.
//!
//! | Feature | URL | Provider |
//! |---|---|---|
//! | `mem` | `file:PATH` | in this process, durable in that directory |
//! | `mem` | `mem://`, `mem://NAME` | in this process, nothing kept |
//! | `multicast` | `multicast://GROUP:PORT?dir=PATH` | between processes and hosts, durable, with no server |
//! | `postgres` | `postgres://USER:PASSWORD@HOST:PORT/DATABASE` | in your PostgreSQL database, and in its transactions |
//! | `soap` | `soap://HOST:PORT`, `soaps://…` | any of these behind a server, which `soap-server` adds |
//! | `amqp` | `amqp://USER:PASSWORD@HOST:PORT`, `amqps://…` | ActiveMQ Artemis, RabbitMQ, or any of these behind the listener that `amqp-server` adds |
//!
//! ```
//! use jms_api::prelude::*;
//!
//! # #[tokio::main] async fn main() -> jms_api::Result<()> {
//! let connection = jms_api::connect("mem://").await?;
//! let session = connection.create_session(AckMode::Auto).await?;
//! let orders = Destination::queue("orders")?;
//!
//! session.create_producer(&orders).await?.send(Message::text("2 teas")).await?;
//!
//! let mut consumer = session.create_consumer(orders.into()).await?;
//! if let Some(order) = consumer.receive().await? {
//!     assert_eq!(order.text()?, "2 teas");
//! }
//! connection.close().await
//! # }
//! ```
//!
//! Start at [`connect`], then [`Session`], [`Producer`] and [`Consumer`]. Timeouts and listeners
//! need a Tokio runtime with its timer enabled.
//!
//! A service is built on a [`container`], and asks others through [`request`]. Every operation has a
//! `tracing` span. The feature `opentelemetry` carries traces from sender to handler, and `metrics`
//! adds metrics. With `console`, a program can serve a web console and a JSON API.
//!
//! # Errors
//!
//! Every call fails with one [`Error`] type. Each names the [kinds](ErrorKind) that are its own,
//! and any that reaches a provider can also give these:
//!
//! | Kind | When |
//! |---|---|
//! | `IllegalState` | the object, its session or its connection is closed |
//! | `Unsupported` | the provider lacks a [`Capability`] that the call needs |
//! | `ConnectionLost` | the connection has broken for good |
//! | `OutcomeUnknown` | it broke during a call that changes something |
//! | `Storage` | an embedded store's disk has failed |
//!
//! # Stability
//!
//! What these pages show keeps working in later releases, unless users gain by a change, and the
//! changelog then gives the upgrade step. The provider seam in [`backend`] can change in any release.
//!
//! - `#[non_exhaustive]` types gain fields and variants, and the [`prelude`] gains names.
//! - The traits are open, so that you can wrap them, and gain only methods that have a default. A
//!   wrapper need implement only the required ones. A new provider implements those in [`backend`]
//!   instead, and a test needs no fake, since it has `mem://`.
//! - The wording of errors, logs, `Debug` output and dead letters' reasons may change.
//! - `#[doc(hidden)]` items and the crates `jms-engine` and `jms-net` are for this project's own
//!   crates, and may change in any release.
//! - The signatures here name no other crate's types but those of `bytes` 1, `serde` 1 and
//!   `futures` 0.3. The exceptions are the servers' `router`, which is for `axum` 0.8, and the
//!   transactions of `sqlx` 0.8, `tokio-postgres` 0.7 and `deadpool-postgres` 0.15.

pub mod bridge;
pub mod container;
mod copies;
pub mod directory;
mod registry;
pub mod request;

use std::sync::Arc;

pub use jms_core::*;
#[cfg(feature = "mem")]
pub use jms_provider_mem::file_url;
pub use registry::{FactoryOptions, Registry};

/// The provider behind an `amqp:` URL, and with the feature `amqp-server`, the listener.
#[cfg(feature = "amqp")]
pub mod amqp {
    pub use jms_provider_amqp::AmqpProvider;
    #[cfg(feature = "amqp-server")]
    pub use jms_provider_amqp::{Admission, Listener, Server, ServerOptions};
}

/// The web console and the JSON API, over any provider.
#[cfg(feature = "console")]
pub mod console {
    pub use jms_console::{AUDIT_TARGET, Admission, Console, ConsoleOptions, Listener};
}

/// The peer behind a `multicast:` URL: its neighbours, its counters and what it holds.
#[cfg(feature = "multicast")]
pub mod multicast {
    pub use jms_provider_multicast::{Counters, Holding, Peer};
}

/// Sending in the transactions of the database behind a `postgres:` URL.
#[cfg(feature = "postgres")]
pub mod postgres {
    pub use jms_provider_postgres::{
        PooledTransaction, PostgresProvider, ProducerExt, SqlPool, SqlTransaction, schema_sql,
    };
}

/// WS-Notification and PFJM WS: their clients, and with the feature `soap-server`, the server.
#[cfg(feature = "soap")]
pub mod soap {
    #[cfg(feature = "soap-server")]
    pub use jms_provider_soap::{
        Admission, Call, Listener, NotificationConsumer, RequestLimits, Resource, Server,
        ServerOptions, Service,
    };
    pub use jms_provider_soap::{
        Client, Edition, Endpoint, Fault, Notification, Payload, PropertyChange, QName,
        Reliability, SoapVersion, Subscribe, Topic, ValueChange, Xml, pfjm,
    };
}

/// The traits, and the types that nearly every program names.
pub mod prelude {
    #[doc(no_inline)]
    pub use crate::container::Container;
    #[doc(no_inline)]
    pub use crate::request::Requestor;
    #[doc(no_inline)]
    pub use crate::{
        AckMode, Browser, Connection, ConnectionFactory, Consumer, ConsumerExt, Delivery,
        DeliveryMode, Destination, Message, MessageListener, Priority, Producer, Received,
        ReceivedMessage, RedeliveryPolicy, SendOptions, Session, SessionExt, Source,
    };
}

/// Opens a connection to the provider that `url` names, and starts it.
///
/// It fails as [`factory`] and [`ConnectionFactory::create_connection`] do.
///
/// Cancel safety: whatever was opened meanwhile is closed.
pub async fn connect(url: &str) -> Result<Arc<dyn Connection>> {
    Registry::new().connect(url).await
}

/// Opens a factory for the provider that `url` names. [`ConnectionFactory::connect`] gives started
/// connections.
///
/// It fails with `InvalidConfiguration` for a malformed URL, an unknown parameter or a scheme whose
/// feature is off. A directory can also give `Storage`, `StoreLocked` or `StoreDamaged`.
///
/// Cancel safety: whatever was opened meanwhile is closed.
pub async fn factory(url: &str) -> Result<Arc<dyn ConnectionFactory>> {
    factory_with(url, FactoryOptions::new()).await
}

/// As [`factory`], with settings that a URL cannot hold. Where both set something, the URL wins.
///
/// ```
/// use jms_api::{DestinationPolicy, FactoryOptions, Overflow, Policies};
///
/// # #[tokio::main] async fn main() -> jms_api::Result<()> {
/// let lossy = DestinationPolicy::new().max_messages(1000).overflow(Overflow::DropOldest);
/// let options = FactoryOptions::new().policies(Policies::new().with("topic:prices.>", lossy)?);
/// let factory = jms_api::factory_with("mem://", options).await?;
/// # factory.close().await }
/// ```
pub async fn factory_with(
    url: &str,
    options: FactoryOptions,
) -> Result<Arc<dyn ConnectionFactory>> {
    Registry::new().factory_with(url, options).await
}
