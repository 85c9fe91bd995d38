//! The server: any provider behind WS-Notification, PFJM WS and the `soap://` port type.
//!
//! It has no queue of its own. A subscription is a durable JMS subscription, a pull point is a
//! queue, and whatever else must outlive a restart is a keyed record.

mod address;
mod auth;
mod broker;
mod callback;
mod channels;
mod current;
mod demand;
mod dispatch;
mod feed;
mod filter;
mod links;
mod mapping;
mod monitoring;
mod options;
mod permissions;
mod pfjm;
mod properties;
mod publishing;
mod pull;
mod request;
mod resources;
mod routes;
mod service;
mod store;
mod stored;
mod wsdl;
mod wsrf;

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::Router;
use futures::StreamExt;
use jms_core::{ConnectionEvent, ConnectionFactory, Error, ErrorKind, Events, Result};
use jms_net::admission::Site;
use tokio::sync::watch;
use tokio_util::sync::DropGuard;

pub use self::options::ServerOptions;
#[cfg(feature = "fuzzing")]
pub(crate) use self::request::Request;
pub use self::service::{Call, Resource, Service};
use crate::inbound::{Front, Listener, Quota};
use crate::sequences::Sequences;
use crate::xml::Xml;

const HOUSEKEEPING: Duration = Duration::from_secs(1);

/// A provider behind web services: a WS-Notification broker at `/broker`, a PFJM WS factory at
/// `/factory`, and the whole API for `soap://` clients at `/jms`.
///
/// Clones are the same server. Dropping the last, and every [`router`](Self::router), stops it as
/// a crash would, which loses nothing.
///
/// ```
/// # use jms_provider_soap::*;
/// # use jms_core::{ConnectionOptions, Policies, backend::open_factory};
/// # #[tokio::main] async fn main() -> jms_core::Result<()> {
/// # let (provider, options) = (jms_provider_mem::MemProvider::new(), ConnectionOptions::new());
/// # let factory = open_factory(&provider, "mem://".parse()?, &options, Policies::new()).await?;
/// // The factory is any provider's, such as `jms_api::factory("file:./data").await?`.
/// let server = Server::start(factory, ServerOptions::new()).await?;
/// let listener = Listener::bind("127.0.0.1:0").await?;
/// println!("the broker is at {}/broker", listener.url());
/// server.listen(listener)?;
/// # let until_asked_to_stop = async {};
/// until_asked_to_stop.await;
/// server.close().await
/// # }
/// ```
#[derive(Clone)]
pub struct Server {
    core: Arc<Core>,
    _running: Arc<DropGuard>,
}

struct Core {
    options: ServerOptions,
    front: Front,
    store: store::Store,
    tokens: auth::Tokens,
    quota: Quota,
    resources: resources::Resources,
    links: links::Links,
    sequences: Sequences,
    current: current::Current,
    monitor: monitoring::Monitor,
    /// The server's URL, for references that are made outside any request.
    base: OnceLock<String>,
    failure: watch::Sender<Option<Error>>,
}

impl Server {
    /// Connects to the provider, and takes up the resources that it has stored. Deliveries begin at
    /// once; requests come in through [`listen`](Self::listen) or [`router`](Self::router).
    ///
    /// Cancel safety: whatever was started is stopped.
    pub async fn start(
        factory: Arc<dyn ConnectionFactory>,
        options: ServerOptions,
    ) -> Result<Self> {
        options.validate()?;
        let front = Front::new(
            options.limits.clone(),
            (options.rule()?, Site::new(options.public_url.as_deref())),
            (options.allowed.clone(), options.trust.clone()),
        )?;
        let (store, events) = store::Store::open(&*factory, &options).await?;
        let quota = Quota::new(options.max_resources);
        let core = Arc::new(Core {
            tokens: auth::Tokens::default(),
            resources: resources::Resources::default(),
            links: links::Links::new(factory.backend(), &options.limits),
            sequences: Sequences::new(quota.clone()),
            current: current::Current::default(),
            monitor: monitoring::Monitor::default(),
            base: options.public_url.clone().map(OnceLock::from).unwrap_or_default(),
            failure: watch::Sender::new(None),
            options,
            front,
            store,
            quota,
        });
        let server = Self { _running: Arc::new(core.front.tasks.guard()), core: core.clone() };
        for (key, record) in core.store.read_all(Sequences::PREFIX).await? {
            core.sequences.recall(&key, &record)?;
        }
        core.recall_resources().await?;
        core.front.tasks.spawn(core.clone().keep_house(events));
        Ok(server)
    }

    /// The routes, to nest or merge into your own `axum` 0.8 application. They admit whom
    /// [`listen`](Self::listen) does. `/health` and `/metrics` are left to your application.
    ///
    /// Serve them with `ConnectInfo<SocketAddr>`. Without that, a server with no users cannot tell
    /// its own system user and refuses everyone, and one that is
    /// [`without_authentication`](ServerOptions::without_authentication) gives all one quota.
    pub fn router(&self) -> Router {
        routes::router(self.core.clone(), self._running.clone())
    }

    /// Serves the listener in the background, with `/health` and `/metrics`. Off loopback, the
    /// options must name users or say [`without_authentication`](ServerOptions::without_authentication).
    pub fn listen(&self, listener: Listener) -> Result<()> {
        self.listen_with(listener, Router::new())
    }

    /// As [`listen`](Self::listen), with other routes beside the server's, such as a console's. They
    /// admit their clients themselves.
    pub fn listen_with(&self, listener: Listener, others: Router) -> Result<()> {
        self.core.front.admission.check_listener(listener.local_addr())?;
        if !listener.local_addr().ip().is_unspecified() {
            self.core.base.get_or_init(|| listener.url());
        }
        let (core, is_tls) = (self.core.clone(), listener.is_tls());
        let own =
            move |request: axum::extract::Request| routes::handle(core.clone(), is_tls, request);
        listener.serve_router(self.core.front.serving(), others.fallback(own));
        Ok(())
    }

    /// Makes a resource of a [service](ServerOptions::service), at a new unguessable address.
    ///
    /// Cancel safety: once polled, it takes effect.
    pub async fn create_resource(&self, service: &str, properties: Vec<Xml>) -> Result<Resource> {
        self.core.create_resource(service, properties, "", self.core.base_url()?).await
    }

    /// The resource at the service's own address. It gets these properties when it is first made.
    ///
    /// Cancel safety: once polled, it takes effect.
    pub async fn service_resource(&self, service: &str, properties: Vec<Xml>) -> Result<Resource> {
        self.core.service_resource(service, properties).await
    }

    /// The resources of a service, those of earlier runs too.
    pub fn resources(&self, service: &str) -> Vec<Resource> {
        self.core.resources_of(service)
    }

    /// Waits until the connection to the provider is lost for good, and gives the cause. The server
    /// is of no use after that. It is cancel safe.
    pub async fn failed(&self) -> Error {
        let mut failure = self.core.failure.subscribe();
        let failed = failure.wait_for(Option::is_some).await.ok().and_then(|cause| cause.clone());
        failed.unwrap_or_else(|| Error::new(ErrorKind::IllegalState, "the server has ended"))
    }

    /// Takes no more requests, gives those under way and running callbacks five seconds, and closes
    /// its connections to the provider. The factory stays open.
    ///
    /// Cancel safety: the rest is done by the next `close`, or when the server is dropped.
    pub async fn close(&self) -> Result<()> {
        self.core.front.tasks.stop().await;
        self.core.links.close_all().await;
        self.core.resources.clear();
        self.core.store.close().await
    }
}

impl Core {
    fn base_url(&self) -> Result<&str> {
        self.base.get().map(String::as_str).ok_or_else(|| {
            let description = "the server has no address yet; listen on one, or set its public_url";
            Error::new(ErrorKind::IllegalState, description)
        })
    }

    async fn keep_house(self: Arc<Self>, mut events: Events) {
        let watching = async {
            while let Some(event) = events.next().await {
                if let ConnectionEvent::Lost(cause) = event {
                    self.failure.send_replace(Some(cause));
                }
            }
        };
        // Apart, since a held message can wait long for room.
        let sequences = async {
            while self.rests().await {
                self.sequences.keep_house(&publishing::Publisher(&self)).await;
            }
        };
        let resources = async {
            while self.rests().await {
                self.remove_expired().await;
                self.reopen_stalled().await;
            }
        };
        tokio::join!(self.front.tasks.stopping.run_until_cancelled(watching), sequences, resources);
    }

    /// False once the server stops.
    async fn rests(&self) -> bool {
        self.front
            .tasks
            .stopping
            .run_until_cancelled(tokio::time::sleep(HOUSEKEEPING))
            .await
            .is_some()
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("name", &self.core.options.name).finish_non_exhaustive()
    }
}
