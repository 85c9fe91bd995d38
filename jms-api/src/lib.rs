//! JMS for async Rust. Write against one trait API, and pick the provider by Cargo feature and URL.
//!
//! | Feature | URL | Provider |
//! |---|---|---|
//! | `mem` | `file:PATH` | in this process, durable in that directory |
//! | `mem` | `mem://`, `mem://NAME` | in this process, nothing kept |
//! | `multicast` | `multicast://GROUP:PORT?dir=PATH` | between processes and hosts, durable, with no server |
//! | `soap` | `soap://HOST:PORT`, `soaps://…` | any of these behind a server, which `soap-server` adds |
//! | `amqp` | `amqp://USER:PASSWORD@HOST:PORT`, `amqps://…` | an ActiveMQ Artemis or RabbitMQ cluster |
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
//! adds metrics.

pub mod bridge;
pub mod container;
pub mod directory;
mod registry;
pub mod request;

use std::sync::Arc;

pub use jms_core::*;
#[cfg(feature = "mem")]
pub use jms_provider_mem::file_url;
pub use registry::{FactoryOptions, Registry};

/// The provider behind an `amqp:` URL, for giving it a callback for passwords.
#[cfg(feature = "amqp")]
pub mod amqp {
    pub use jms_provider_amqp::AmqpProvider;
}

/// The peer behind a `multicast:` URL: its neighbours, its counters and what it holds.
#[cfg(feature = "multicast")]
pub mod multicast {
    pub use jms_provider_multicast::{Counters, Holding, Peer};
}

/// WS-Notification and PFJM WS: their clients, and with the feature `soap-server`, the server.
#[cfg(feature = "soap")]
pub mod soap {
    #[cfg(feature = "soap-server")]
    pub use jms_provider_soap::{
        Call, Listener, NotificationConsumer, RequestLimits, Resource, Server, ServerOptions,
        Service,
    };
    pub use jms_provider_soap::{
        Client, Edition, Endpoint, Fault, Notification, Payload, PropertyChange, QName,
        Reliability, SoapVersion, Subscribe, Topic, ValueChange, Xml, pfjm,
    };
}

/// The traits, and the types that nearly every program names.
pub mod prelude {
    pub use jms_core::{
        AckMode, Browser, Connection, ConnectionFactory, Consumer, ConsumerExt, Delivery,
        DeliveryMode, Destination, Message, MessageListener, Priority, Producer, Received,
        SendOptions, Session, Source,
    };
}

/// Opens a connection to the provider that `url` names, and starts it.
///
/// Cancel safety: whatever was opened meanwhile is closed.
pub async fn connect(url: &str) -> Result<Arc<dyn Connection>> {
    Registry::new().connect(url).await
}

/// Opens a factory for the provider that `url` names. Its connections begin stopped.
///
/// Cancel safety: whatever was opened meanwhile is closed.
pub async fn factory(url: &str) -> Result<Arc<dyn ConnectionFactory>> {
    factory_with(url, FactoryOptions::new()).await
}

/// As [`factory`], with settings that a URL cannot hold. Where both set something, the URL wins.
pub async fn factory_with(
    url: &str,
    options: FactoryOptions,
) -> Result<Arc<dyn ConnectionFactory>> {
    Registry::new().factory(url, options).await
}

fn current_runtime() -> Result<tokio::runtime::Handle> {
    tokio::runtime::Handle::try_current().map_err(|_| {
        let description = "this call needs a Tokio runtime with its timer; make it inside one";
        Error::new(ErrorKind::IllegalState, description)
    })
}
