//! The listener: any provider, for any AMQP 1.0 client.
//!
//! Each connection is one task, which owns its socket, its [`Endpoint`](crate::protocol::Endpoint) and
//! one transport to the provider. Replies that come later reach it through a channel.

mod addresses;
mod browsing;
mod connection;
mod consuming;
mod crowd;
mod handshake;
mod links;
mod options;
mod producing;
mod seam;
mod transactions;

use std::sync::Arc;

use futures::StreamExt;
use jms_core::backend::Backend;
use jms_core::{ConnectionEvent, ConnectionFactory, Error, ErrorKind, Events, Limits, Result};
use jms_net::admission::Client;
use jms_net::listener::{Accepted, Budget, Listener, Tasks};
use tokio_util::sync::DropGuard;

use self::crowd::{Crowd, Newcomer};
pub use self::options::ServerOptions;
use crate::protocol::lost;
use crate::wire::Opening;

/// An AMQP 1.0 server over any provider. Dropping it cuts its connections off.
///
/// ```
/// use jms_provider_amqp::{Listener, Server, ServerOptions};
///
/// # async fn serve(factory: std::sync::Arc<dyn jms_core::ConnectionFactory>) -> jms_core::Result<()> {
/// let server = Server::start(factory, ServerOptions::new())?;
/// server.listen(Listener::bind("127.0.0.1:5672").await?)?;
/// // The application goes on using the factory itself.
/// server.close().await;
/// # Ok(()) }
/// ```
pub struct Server {
    core: Arc<Core>,
    _tasks: DropGuard,
}

struct Core {
    backend: Arc<dyn Backend>,
    limits: Limits,
    options: ServerOptions,
    tasks: Tasks,
    crowd: Crowd,
    budget: Budget,
    tunnels: seam::Tunnels,
}

impl Server {
    /// Makes a server that holds its clients to the factory's [`Limits`]. It does not close the factory.
    ///
    /// It fails with `InvalidConfiguration` for an option that is out of range, and with `Unsupported`
    /// for a factory that lends no [backend](ConnectionFactory::backend).
    pub fn start(factory: Arc<dyn ConnectionFactory>, options: ServerOptions) -> Result<Self> {
        options.validate()?;
        let backend = factory.backend().ok_or_else(|| {
            Error::new(
                ErrorKind::Unsupported,
                "the connection factory is closed, or lends no backend to clients",
            )
        })?;
        options.admission.warn_if_lax();
        let core = Core {
            backend,
            limits: factory.limits(),
            tasks: Tasks::new()?,
            crowd: Crowd::new(options.max_connections),
            budget: Budget::new(options.max_buffered_bytes),
            tunnels: Default::default(),
            options,
        };
        Ok(Self { _tasks: core.tasks.guard(), core: Arc::new(core) })
    }

    /// Serves a listener's connections from now on. It fails as [`ServerOptions::check`] does.
    pub fn listen(&self, listener: Listener) -> Result<()> {
        self.core.options.check(&listener)?;
        let core = self.core.clone();
        self.core.tasks.spawn(async move {
            while let Some(accepted) =
                core.tasks.stopping.run_until_cancelled(listener.accept()).await
            {
                core.tasks.spawn(core.clone().serve(accepted, core.crowd.let_in()));
                // Or a flood would keep this thread from those who are in.
                tokio::task::yield_now().await;
            }
        });
        Ok(())
    }

    /// Stops listening, and tells each client that its connection is closed. What clients have not
    /// settled goes back to its queue.
    pub async fn close(self) {
        self.core.tasks.stop().await;
    }
}

impl std::fmt::Debug for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Server").field("options", &self.core.options).finish_non_exhaustive()
    }
}

/// Serves one connection that is no socket.
#[cfg(feature = "fuzzing")]
pub(crate) async fn serve_stream(server: &Server, stream: impl crate::wire::Socket + 'static) {
    let client = Client::new(([127, 0, 0, 1], 0).into(), None);
    let opening = async { Some(Opening::new(Box::new(stream))) };
    server.core.clone().greet_and_serve(opening, client, server.core.crowd.let_in()).await;
}

impl Core {
    async fn serve(self: Arc<Self>, accepted: Accepted, newcomer: Newcomer) {
        let (client, patience) = (accepted.client.clone(), self.options.idle_timeout);
        let opening =
            async move { Some(Opening::new(Box::new(accepted.into_stream(patience).await?))) };
        self.greet_and_serve(opening, client, newcomer).await;
    }

    async fn greet_and_serve(
        self: Arc<Self>,
        opening: impl Future<Output = Option<Opening>>,
        client: Client,
        newcomer: Newcomer,
    ) {
        let greeting = async { handshake::greet(&self, opening.await?, &client).await.ok() };
        // In a box, so that a connection does not keep the room for it.
        let greeting = Box::pin(tokio::time::timeout(self.options.handshake_timeout, greeting));
        let guest = tokio::select! {
            guest = greeting => guest.ok().flatten(),
            () = newcomer.evicted() => None,
            () = self.tasks.stopping.cancelled() => None,
        };
        drop(newcomer);
        let Some(guest) = guest else { return };
        let cause = if guest.wants_the_seam() {
            Box::pin(seam::serve(&self, guest)).await
        } else {
            connection::serve(&self, guest).await
        };
        if let Err(cause) = cause {
            tracing::debug!(client = %client.address(), error = %cause, "an AMQP connection has ended");
        }
    }

    /// A message may be a little larger as AMQP than as JMS.
    fn largest_message(&self) -> usize {
        self.limits.max_message_bytes + (1 << 20)
    }

    async fn stopped(&self) -> Error {
        // A token of its own, so that connections do not share a lock each time they are polled.
        self.tasks.stopping.child_token().cancelled_owned().await;
        lost("the server is shutting down")
    }
}

/// Passes on a transport's events until it breaks. Its client must then connect again, since what it
/// holds has gone back.
async fn until_broken(mut events: Events, pass_on: impl Fn(ConnectionEvent)) -> Error {
    while let Some(event) = events.next().await {
        match event {
            ConnectionEvent::Lost(cause) | ConnectionEvent::Interrupted(cause) => {
                return lost(cause);
            }
            event => pass_on(event),
        }
    }
    std::future::pending().await
}

/// Whether an error leaves open what became of a call, so that no refusal can be told.
fn is_fatal(error: &Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::ConnectionLost
            | ErrorKind::OutcomeUnknown
            | ErrorKind::Interrupted
            | ErrorKind::Storage
    )
}
