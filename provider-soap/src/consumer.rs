//! A notification consumer: it listens, and calls the application back.

use std::collections::HashMap;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::response::Response;
use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use hyper::Request;
use hyper::http::request::Parts;
use jms_core::{Error, ErrorKind, Result, async_trait};
use jms_net::admission::{Admission, Site};
use parking_lot::Mutex;
use tokio_util::sync::DropGuard;

use crate::http::Target;
use crate::inbound::{
    Caller, Front, Head, Identity, Listener, Quota, Received, Reply, RequestLimits,
    basic_credentials_in, failed_authentication,
};
use crate::reliable::Control;
use crate::sequences::{Context, SequenceStore, Sequences};
use crate::soap::{Endpoint, Envelope, Fault};
use crate::support::{hashed_id, random_id};
use crate::wsn::{Notification, Operation, Payload};

const MOST_SEQUENCES: usize = 10_000;
const HOUSEKEEPING: Duration = Duration::from_secs(60);

type Handler = Box<dyn Fn(Notification) -> BoxFuture<'static, Result<(), Fault>> + Send + Sync>;

/// Listens for notifications in either edition, raw ones too, and gives each to a handler.
///
/// A request is answered once the handler has returned for all its messages. An error or a panic
/// becomes a fault, after which a server of ours sends the message again. Requests from different
/// subscriptions are handled side by side. Under a reliable protocol, repeats are dropped for as
/// long as this consumer lives.
///
/// Dropping it stops it at once.
///
/// ```
/// # use jms_provider_soap::*;
/// # use jms_core::{ConnectionOptions, Policies, backend::open_factory};
/// # #[tokio::main] async fn main() -> jms_core::Result<()> {
/// # let (provider, options) = (jms_provider_mem::MemProvider::new(), ConnectionOptions::new());
/// # let factory = open_factory(&provider, "mem://".parse()?, &options, Policies::new()).await?;
/// # let (server, listener) = (Server::start(factory, ServerOptions::new()).await?, Listener::bind("127.0.0.1:0").await?);
/// # let url = listener.url();
/// # server.listen(listener)?;
/// # let broker = Endpoint::new(format!("{url}/broker"));
/// let (arrived, mut arrivals) = tokio::sync::mpsc::channel(16);
/// let listener = Listener::bind("127.0.0.1:0").await?;
/// let consumer = NotificationConsumer::start(listener, move |notification| {
///     let arrived = arrived.clone();
///     async move { arrived.send(notification.payload).await.map_err(|_| Fault::receiver("closing")) }
/// })?;
///
/// let client = Client::new();
/// client.subscribe(&broker, Subscribe::new(consumer.endpoint().clone())).await?;
/// client.notify(&broker, &[Notification::new("news".parse()?, "hello")]).await?;
/// assert_eq!(arrivals.recv().await, Some("hello".into()));
/// # server.close().await }
/// ```
pub struct NotificationConsumer {
    shared: Arc<Shared>,
    endpoint: Endpoint,
    _running: DropGuard,
}

struct Shared {
    front: Front,
    /// Hashed, so that comparing it takes no time that tells of it.
    path: String,
    handler: Handler,
    sequences: Sequences,
    records: Mutex<HashMap<String, Bytes>>,
}

enum Call {
    Deliver(Vec<Notification>),
    Control(Control),
}

impl NotificationConsumer {
    /// Listens at an unguessable path of the listener's address.
    pub fn start<F>(
        listener: Listener,
        handler: impl Fn(Notification) -> F + Send + Sync + 'static,
    ) -> Result<Self>
    where
        F: Future<Output = Result<(), Fault>> + Send + 'static,
    {
        if listener.local_addr().ip().is_unspecified() {
            let description =
                "nobody can post to 0.0.0.0; bind one address, or give a URL to start_at";
            return Err(Error::new(ErrorKind::InvalidConfiguration, description));
        }
        let url = format!("{}/{}", listener.url(), random_id()?);
        Self::start_at(listener, &url, handler)
    }

    /// Listens at the path of `url`, which is how others reach this listener. Use it to keep an
    /// address across restarts.
    ///
    /// Whoever knows the URL can notify if it holds a secret: `user:password@`, or a step of at least
    /// 32 random hexadecimal digits, such as a UUID. Otherwise only this system user can, over
    /// loopback.
    pub fn start_at<F>(
        listener: Listener,
        url: &str,
        handler: impl Fn(Notification) -> F + Send + Sync + 'static,
    ) -> Result<Self>
    where
        F: Future<Output = Result<(), Fault>> + Send + 'static,
    {
        let endpoint = Endpoint::new(url);
        let target = Target::new(&endpoint, Duration::ZERO, 0)?;
        let admission = admission_at(&target)?;
        admission.check_listener(listener.local_addr()).map_err(|_| {
            let description = "others can reach the consumer, and could guess its URL; give that \
                               user:password@, or a step of 32 random hexadecimal digits";
            Error::new(ErrorKind::InvalidConfiguration, description)
        })?;
        let site = Site::new(Some(&endpoint.public_address()));
        let front = Front::new(RequestLimits::default(), (admission, site), Default::default())?;
        let shared = Arc::new(Shared {
            path: hashed_id(&[target.uri.path()]),
            front,
            handler: Box::new(move |notification| handler(notification).boxed()),
            sequences: Sequences::new(Quota::new(MOST_SEQUENCES)),
            records: Mutex::default(),
        });
        let (serving, keeping) = (shared.clone(), shared.clone());
        listener.serve(shared.front.serving(), move |request| serving.clone().handle(request));
        shared.front.tasks.spawn(async move {
            let stopping = &keeping.front.tasks.stopping;
            while stopping.run_until_cancelled(tokio::time::sleep(HOUSEKEEPING)).await.is_some() {
                keeping.sequences.keep_house(&*keeping).await;
            }
        });
        Ok(Self { _running: shared.front.tasks.guard(), shared, endpoint })
    }

    /// The reference to subscribe with.
    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// Stops listening, and gives handlers that are running five seconds to finish.
    ///
    /// Cancel safety: as dropping the consumer.
    pub async fn close(self) {
        self.shared.front.tasks.stop().await;
    }
}

/// A path that nobody can guess is as good as a password.
fn admission_at(target: &Target) -> Result<Admission> {
    let is_unguessable = |step: &str| {
        let digits = step.replace('-', "");
        digits.len() >= 32 && digits.bytes().all(|digit| digit.is_ascii_hexdigit())
    };
    let user = basic_credentials_in(&target.headers);
    let is_open = user.is_none() && target.uri.path().split('/').any(is_unguessable);
    Admission::new(user.into_iter().collect(), is_open)
}

fn decode(envelope: &Envelope<'_, '_>) -> Result<Call, Fault> {
    let Some(body) = envelope.body else { return Ok(Call::Deliver(Vec::new())) };
    if let Some(control) = Control::read(body)? {
        return Ok(Call::Control(control));
    }
    Ok(Call::Deliver(match Operation::of(body).filter(|operation| operation.name == "Notify") {
        Some(notify) => Notification::read_all(body, notify.edition)?,
        None => vec![Notification::raw(Payload::of_element(body).map_err(Fault::sender)?)],
    }))
}

impl Shared {
    async fn admit(&self, request: &Parts) -> Result<(), Fault> {
        self.front.check_site(request)?;
        if hashed_id(&[request.uri.path()]) != self.path {
            return Err(Fault::sender("no consumer is at this path").with_status(404));
        }
        match self.front.identify(request).await? {
            Identity::Admitted(_) => Ok(()),
            Identity::Stranger => {
                Err(failed_authentication("give HTTP Basic credentials").with_status(401))
            }
        }
    }

    async fn handle(self: Arc<Self>, request: Request<Body>) -> Response {
        let (parts, body) = request.into_parts();
        if let Err(fault) = self.admit(&parts).await {
            return self.front.turn_away(&parts, body, fault);
        }
        let Received { mut head, peer, body, slot } =
            self.front.receive((&parts, body), None, decode).await;
        // Faults go back on the connection, since a consumer posts nowhere on a stranger's word.
        (head.routing.reply_to, head.routing.fault_to) = (None, None);
        let shared = self.clone();
        let caller =
            Caller { user: None, client: peer.map(|ip| ip.to_string()).unwrap_or_default() };
        let answering = async move {
            let outcome = async { shared.carry_out(&head, &caller, body?).await }.await;
            drop(slot);
            shared.front.respond(&head, outcome)
        };
        self.front.tasks.seen_through(answering).await
    }

    async fn carry_out(&self, head: &Head, caller: &Caller, call: Call) -> Result<Reply, Fault> {
        let context = Context::new(&self.sequences, self, &self.front, caller, head);
        match call {
            Call::Control(control) => context.control(control).await,
            Call::Deliver(mut notifications) => {
                notifications
                    .iter_mut()
                    .for_each(|one| one.message_id.clone_from(&head.routing.message_id));
                Ok(context.receive(&head.reliable, notifications).await?.reply)
            }
        }
    }
}

#[async_trait]
impl SequenceStore for Shared {
    type Item = Notification;
    type Receipt = ();

    async fn read(&self, key: &str) -> Result<Option<Bytes>, Fault> {
        Ok(self.records.lock().get(key).cloned())
    }

    async fn commit(
        &self,
        items: Vec<Notification>,
        changes: Vec<(String, Option<Bytes>)>,
    ) -> Result<(), Fault> {
        for notification in items {
            let handled =
                AssertUnwindSafe(async { (self.handler)(notification).await }).catch_unwind().await;
            handled.map_err(|_| Fault::receiver("the consumer's handler panicked"))??;
        }
        for (key, value) in changes {
            match value {
                Some(value) => self.records.lock().insert(key, value),
                None => self.records.lock().remove(&key),
            };
        }
        Ok(())
    }

    /// What is only in memory must not be acknowledged.
    async fn may_hold(&self, _: &[Notification]) -> Result<bool, Fault> {
        Ok(false)
    }
}

impl fmt::Debug for NotificationConsumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NotificationConsumer").finish_non_exhaustive()
    }
}
