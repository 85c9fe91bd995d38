//! The AMQP 1.0 provider of `jms-api`: `amqp://` and `amqps://`, for ActiveMQ Artemis and RabbitMQ.
//! The feature `server` adds a listener, which gives any provider to any AMQP client.
//!
//! | Module | Job |
//! |---|---|
//! | `protocol` | AMQP's sessions, links and credit, as a state machine with no socket or clock |
//! | `mapping` | Messages, as the AMQP JMS mapping writes them |
//! | `wire` | A socket's opening frames, traffic and heartbeats |
//! | `dial` | A client's TCP, TLS and SASL |
//! | `transport` | Carries out a client's commands at another maker's broker |
//! | `tunnel` | Carries them to our own listener |
//! | `server` | The listener |

mod dial;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
mod mapping;
mod options;
mod protocol;
#[cfg(feature = "server")]
mod server;
mod transport;
mod tunnel;
mod wire;

use std::sync::Arc;

use futures::FutureExt;
use jms_core::backend::{
    Backend, EventSink, Hello, Provider, ProviderUrl, Reconnection, Transport,
};
use jms_core::{Metadata, Policies, Result, async_trait};
use jms_net::credentials::PasswordCallback;

#[cfg(feature = "server")]
pub use jms_net::{admission::Admission, listener::Listener};

use self::dial::Dialer;
use self::options::Options;
#[cfg(feature = "server")]
pub use self::server::{Server, ServerOptions};
use self::transport::Legacy;

/// Opens `amqp://[USER[:PASSWORD]@]HOST[:PORT][,HOST[:PORT]…][/VHOST]`, and `amqps://` for TLS.
#[derive(Clone, Default)]
pub struct AmqpProvider {
    password: Option<PasswordCallback>,
}

impl AmqpProvider {
    /// The provider, which takes passwords from URLs and from the files that they name.
    pub fn new() -> Self {
        Self::default()
    }

    /// Asks `callback` for the password of a URL that names a user and no password, at each
    /// connection and reconnection. Reconnection goes on after an error that is retryable.
    #[must_use]
    pub fn with_password<F, Fut>(mut self, callback: F) -> Self
    where
        F: Fn() -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<String>> + Send + 'static,
    {
        self.password = Some(Arc::new(move || callback().boxed()));
        self
    }
}

impl std::fmt::Debug for AmqpProvider {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("AmqpProvider").finish_non_exhaustive()
    }
}

#[async_trait]
impl Provider for AmqpProvider {
    fn schemes(&self) -> &[&str] {
        &["amqp", "amqps"]
    }

    async fn open(&self, mut url: ProviderUrl, policies: Policies) -> Result<Arc<dyn Backend>> {
        let mut reconnection = Reconnection::take_from(&mut url)?;
        let options = Arc::new(Options::of(url, policies, self.password.clone())?);
        if options.resends {
            reconnection = reconnection.resending();
        }
        Ok(Arc::new(Cluster { dialer: Arc::new(Dialer::new(options).await?), reconnection }))
    }
}

struct Cluster {
    dialer: Arc<Dialer>,
    reconnection: Reconnection,
}

#[async_trait]
impl Backend for Cluster {
    async fn connect(
        &self,
        hello: Hello,
        events: EventSink,
    ) -> Result<(Arc<dyn Transport>, Metadata)> {
        let links = Links { dialer: self.dialer.clone(), legacy: Arc::default() };
        self.reconnection.wrap(Arc::new(links)).connect(hello, events).await
    }
}

/// Makes the links of one connection, each after the one before has broken.
struct Links {
    dialer: Arc<Dialer>,
    legacy: Arc<Legacy>,
}

#[async_trait]
impl Backend for Links {
    async fn connect(
        &self,
        hello: Hello,
        events: EventSink,
    ) -> Result<(Arc<dyn Transport>, Metadata)> {
        transport::open(&self.dialer, self.legacy.clone(), hello, events).await
    }
}
