//! A container's settings, and starting it.

use std::sync::Arc;
use std::time::Duration;

use jms_core::internal::current_runtime;
use jms_core::{
    AckMode, ConnectionFactory, ConnectionOptions, Error, ErrorKind, ReceivedMessage, Result,
    Source,
};
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;

use super::batch::Batching;
use super::handler::{Closure, Maker};
use super::supervisor::{Control, Supervisor};
use super::{Container, Context, Handler, HandlerResult};

/// Each worker is a session, and a remote connection has no more sessions than this.
const MOST_WORKERS: usize = 65_536;

/// The settings of a [`Container`].
///
/// Starting connects once, and fails if that or anything else does: a bad selector, a missing
/// capability, a create hook. From then on the container restores its connection by itself.
///
/// Cancel safety: if a start is dropped, what it has started is shut down.
#[derive(Clone, Debug)]
#[must_use]
pub struct ContainerBuilder {
    pub(super) factory: Arc<dyn ConnectionFactory>,
    pub(super) source: Source,
    pub(super) ack_mode: AckMode,
    pub(super) concurrency: usize,
    pub(super) connection: ConnectionOptions,
    pub(super) max_backoff: Duration,
    pub(super) batching: Option<Batching>,
}

impl ContainerBuilder {
    pub(super) fn new(factory: Arc<dyn ConnectionFactory>, source: Source) -> Self {
        Self {
            factory,
            source,
            ack_mode: AckMode::Transacted,
            concurrency: 1,
            connection: ConnectionOptions::new(),
            max_backoff: Duration::from_secs(5),
            batching: None,
        }
    }

    /// Sets the mode of the sessions. In every mode, a message is consumed only once its handler
    /// has returned `Ok`.
    ///
    /// The default is `Transacted`, where the handler's sends commit with its message. In the other
    /// modes, and on a provider without transactions, they leave at once, so a message that comes
    /// again repeats them.
    pub fn ack_mode(mut self, mode: AckMode) -> Self {
        self.ack_mode = mode;
        self
    }

    /// Sets how many messages are handled at a time. Default: 1, which keeps their order.
    ///
    /// More need a queue or a [shared subscription](Source::shared).
    pub fn concurrency(mut self, workers: usize) -> Self {
        self.concurrency = workers;
        self
    }

    /// Sets the options of the connection, such as its client id.
    pub fn connection(mut self, options: ConnectionOptions) -> Self {
        self.connection = options;
        self
    }

    /// Sets the longest wait between attempts to connect again, or to replace a handler that has
    /// panicked. Default: 5 s.
    pub fn max_backoff(mut self, longest: Duration) -> Self {
        self.max_backoff = longest;
        self
    }

    /// Starts the container with an async closure. The closure is cloned for each message, so it
    /// can move what it captures into its future.
    pub async fn start<F, Fut>(self, handler: F) -> Result<Container>
    where
        F: FnOnce(ReceivedMessage, Context) -> Fut + Clone + Send + 'static,
        Fut: Future<Output = HandlerResult> + Send,
    {
        self.start_with(move || Closure(handler.clone())).await
    }

    /// As [`start`](Self::start), with each body [decoded](Context::decode) as `T`. A message that
    /// cannot be is dead-lettered with the reason.
    pub async fn start_typed<T, F, Fut>(self, handler: F) -> Result<Container>
    where
        T: DeserializeOwned + Send,
        F: FnOnce(T, Context) -> Fut + Clone + Send + 'static,
        Fut: Future<Output = HandlerResult> + Send,
    {
        self.start(|_, context| async move { handler(context.decode()?, context).await }).await
    }

    /// Starts the container with a [`Handler`] for each worker, which `make` makes.
    pub async fn start_with<H: Handler>(
        self,
        mut make: impl FnMut() -> H + Send + 'static,
    ) -> Result<Container> {
        self.launch(Maker::new(move || Box::new(make()))).await
    }

    async fn launch(self, maker: Maker) -> Result<Container> {
        self.validate()?;
        let runtime = current_runtime()?;
        let control = Arc::new(Control::default());
        let (started, has_started) = oneshot::channel();
        let task = runtime.spawn(Supervisor::new(self, maker, control.clone()).run(started));
        let mut container = Container { control, task, outcome: None };
        if has_started.await.is_err() {
            container.finished().await?;
        }
        Ok(container)
    }

    fn validate(&self) -> Result<()> {
        let (workers, destination) = (self.concurrency, self.source.destination());
        let is_exclusive = self.source.subscription_kind().is_some_and(|kind| !kind.is_shared());
        let problem = if !(1..=MOST_WORKERS).contains(&workers) {
            format!("a concurrency of {workers} is out of range; use 1 to {MOST_WORKERS}")
        } else if self.batching.is_some_and(|batching| batching.max == 0) {
            "a batch of 0 messages is always empty; ask for at least 1".to_owned()
        } else if workers > 1 && is_exclusive {
            format!(
                "{workers} workers cannot share this subscription to {destination}; use \
                 Source::shared or Source::shared_durable, or a concurrency of 1"
            )
        } else if destination.is_temporary() {
            format!(
                "only the connection that made {destination} can read it, and a container has its \
                 own; use a listener, or a lasting destination"
            )
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::InvalidConfiguration, problem))
    }
}
