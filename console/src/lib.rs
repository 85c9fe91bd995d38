//! The web console and the JSON API of `jms-api`. Applications get them with its feature `console`.
//!
//! The console is a page that uses nothing but the API. Each user's requests go through a connection
//! of that user's own, behind the guard that every listener uses.

mod api;
mod assets;
mod caller;
mod connections;
mod diagnosis;
mod history;
mod jobs;
mod leases;
mod monitor;
mod problem;
mod shared;
mod sign_ins;

use std::fmt;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::HeaderValue;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use jms_core::{ConnectionFactory, Result};
use jms_net::admission::Site;
pub use jms_net::admission::{AUDIT_TARGET, Admission};
use jms_net::http::{Serving, check_site};
pub use jms_net::listener::Listener;
use tokio_util::sync::DropGuard;

use self::problem::Problem;
use self::shared::{MOST_REQUESTS, PATIENCE, Shared};

/// The page may load only its own files, may talk only to its own server, and cannot turn text into
/// markup. No other site may frame or read anything.
const HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

/// Settings of a [`Console`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ConsoleOptions {
    admission: Admission,
    public_url: Option<String>,
}

impl ConsoleOptions {
    /// Admits only this system user, over loopback.
    pub fn new() -> Self {
        Self::default()
    }

    /// Has this decide who gets in and what each may do.
    pub fn admission(self, admission: Admission) -> Self {
        Self { admission, ..self }
    }

    /// Sets the URL at which browsers find the server, if a proxy gives it another name.
    pub fn public_url(self, url: impl Into<String>) -> Self {
        Self { public_url: Some(url.into()), ..self }
    }
}

/// A web console at `/console/` and a JSON API at `/api/`.
///
/// Clones are the same console. Dropping the last, and every [`router`](Self::router), stops it and
/// returns the messages that it has lent.
///
/// ```
/// # use jms_console::*;
/// # #[tokio::main] async fn main() -> jms_core::Result<()> {
/// let factory = jms_api::factory("mem://").await?;
/// let console = Console::start(factory, ConsoleOptions::new())?;
/// let listener = Listener::bind("127.0.0.1:0").await?;
/// println!("open {}", listener.url());
/// console.listen(listener)?;
/// # let until_asked_to_stop = async {};
/// until_asked_to_stop.await;
/// console.close().await;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Console {
    shared: Arc<Shared>,
    running: Arc<DropGuard>,
}

impl Console {
    /// Begins to record the provider's rates. Requests come in through [`listen`](Self::listen) or
    /// [`router`](Self::router).
    ///
    /// It fails with `IllegalState` outside a Tokio runtime, and with `Unsupported` if the factory is
    /// closed or lends no [backend](ConnectionFactory::backend).
    pub fn start(factory: Arc<dyn ConnectionFactory>, options: ConsoleOptions) -> Result<Self> {
        let site = Site::new(options.public_url.as_deref());
        let shared = Arc::new(Shared::new(&*factory, options.admission, site)?);
        let own = shared.clone();
        shared.tasks.spawn(async move {
            own.tasks.stopping.run_until_cancelled(own.monitor.record(&own.connections)).await;
        });
        Ok(Self { running: Arc::new(shared.tasks.guard()), shared })
    }

    /// The routes, to nest in your own `axum` 0.8 application. They admit whom
    /// [`listen`](Self::listen) does.
    ///
    /// Serve them with `ConnectInfo<SocketAddr>`. Without that, a console with no users cannot tell its
    /// own system user, and refuses everyone.
    pub fn router(&self) -> Router {
        self.routes(Some(self.running.clone()))
    }

    /// Serves the listener in the background. Off loopback, the admission must have users, or admit
    /// anyone.
    pub fn listen(&self, listener: Listener) -> Result<()> {
        let Shared { admission, tasks, site, .. } = &*self.shared;
        admission.check_listener(listener.local_addr())?;
        admission.warn_if_lax();
        let serving = Serving {
            tasks: tasks.clone(),
            site: site.clone(),
            max_connections: MOST_REQUESTS,
            patience: PATIENCE,
        };
        listener.serve_router(serving, self.routes(None));
        Ok(())
    }

    /// The console's own listener gives no guard, since it must not keep the console running.
    fn routes(&self, running: Option<Arc<DropGuard>>) -> Router {
        let guarding = from_fn_with_state((self.shared.clone(), running), guard);
        api::routes().merge(assets::routes()).route_layer(guarding).with_state(self.shared.clone())
    }

    /// Stops long work after its present step, returns the messages that it has lent, and closes its
    /// connections to the provider. The factory stays open.
    ///
    /// Cancel safety: the rest is done by the next `close`, or when the console is dropped.
    pub async fn close(&self) {
        self.shared.tasks.stop().await;
        self.shared.connections.close_all().await;
    }
}

/// What holds for every request, whoever it is from.
async fn guard(
    State((shared, _)): State<(Arc<Shared>, Option<Arc<DropGuard>>)>,
    request: Request,
    next: Next,
) -> Response {
    let (parts, body) = request.into_parts();
    let mut response = match (
        check_site(&shared.admission, &shared.site, &parts),
        shared.requests.try_acquire(),
    ) {
        (Err(refusal), _) => Problem::from(refusal).into_response(),
        (_, Err(_)) => Problem::busy("too many requests are under way").into_response(),
        _ if shared.tasks.stopping.is_cancelled() => {
            Problem::busy("the server is stopping").into_response()
        }
        (Ok(()), Ok(_place)) => next.run(Request::from_parts(parts, body)).await,
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

impl fmt::Debug for Console {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Console").finish_non_exhaustive()
    }
}
