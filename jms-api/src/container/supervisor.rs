//! The task that keeps a container connected, and ends it in order.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures::StreamExt;
use futures::future::{join, join_all, select_all};
use jms_core::internal::Backoff;
use jms_core::{
    AckMode, Capability, Closer, Connection, ConnectionEvent, Destination, Error, ErrorKind,
    Events, ListenOptions, Listening, MessageId, Result,
};
use tokio::sync::{Mutex, oneshot, watch};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::handler::{Maker, caught};
use super::recent::Recent;
use super::worker::{Settler, Worker};
use super::{ContainerBuilder, Handler};

const GRACE_AFTER_ABORT: Duration = Duration::from_secs(1);

/// What the [`Container`](super::Container) and its task tell each other.
#[derive(Debug, Default)]
pub(super) struct Control {
    pub(super) stop: CancellationToken,
    /// Follows `stop`, when running handlers have had their time.
    pub(super) time_is_up: CancellationToken,
    /// Follows that once the connection is closing, or a freed worker would take more messages.
    pub(super) abort: CancellationToken,
    pub(super) cancelled_calls: AtomicUsize,
    pub(super) is_connected: AtomicBool,
    /// The consumer of one of the workers, on the latest connection.
    pub(super) consumer: watch::Sender<Option<Closer>>,
}

/// A worker's handler, which outlives connections. It is empty after a panic.
pub(super) type Held = Option<Box<dyn Handler>>;
pub(super) type Slot = Arc<Mutex<Held>>;

/// What all workers share.
pub(super) struct Pool {
    pub(super) settings: ContainerBuilder,
    pub(super) control: Arc<Control>,
    /// Messages to dead-letter when they come again, and why.
    pub(super) rejected: Recent<MessageId, String>,
    /// Temporary destinations that a reply could not be committed to.
    pub(super) doubtful_requestors: Recent<Destination, ()>,
    maker: Maker,
}

impl Pool {
    pub(super) async fn fill(&self, held: &mut Held) -> Result<()> {
        if held.is_none() {
            *held = Some(self.maker.create().await?);
        }
        Ok(())
    }
}

/// One connection, and the listeners on it.
struct Attachment {
    connection: Arc<dyn Connection>,
    events: Events,
    listeners: Vec<Listening>,
    closing: CancellationToken,
}

pub(super) struct Supervisor {
    pool: Arc<Pool>,
    slots: Vec<Slot>,
    attachment: Option<Attachment>,
}

impl Supervisor {
    pub(super) fn new(settings: ContainerBuilder, maker: Maker, control: Arc<Control>) -> Self {
        let slots = (0..settings.concurrency).map(|_| Slot::default()).collect();
        let (rejected, doubtful_requestors) = Default::default();
        let pool = Arc::new(Pool { settings, control, rejected, doubtful_requestors, maker });
        Self { pool, slots, attachment: None }
    }

    /// If the start fails, `started` is dropped and the result says why.
    pub(super) async fn run(mut self, started: oneshot::Sender<()>) -> Result<()> {
        let control = self.pool.control.clone();
        let served = control.stop.run_until_cancelled(self.serve(started)).await.unwrap_or(Ok(()));
        control.stop.cancel();
        let out_of_time = async {
            control.time_is_up.cancelled().await;
            control.abort.cancel();
            sleep(GRACE_AFTER_ABORT).await;
        };
        let ended = tokio::select! {
            biased;
            ended = self.end() => ended,
            () = out_of_time => Err(Error::new(
                ErrorKind::DeadlineExceeded,
                "the container's connection or a remove hook did not end in time; allow more",
            )),
        };
        served.and(ended)
    }

    /// Goes on until connecting again cannot help.
    async fn serve(&mut self, started: oneshot::Sender<()>) -> Result<()> {
        self.connect().await.map_err(with_remedy)?;
        self.attach().await?;
        let _ = started.send(());
        let longest = self.pool.settings.max_backoff;
        let mut backoff = Backoff::up_to(longest);
        loop {
            let attached_at = Instant::now();
            let cause = self.watch().await;
            // A connection that fails as soon as it is made keeps backing off.
            if attached_at.elapsed() > longest {
                backoff = Backoff::up_to(longest);
            }
            self.restore(cause, &mut backoff).await?;
        }
    }

    async fn restore(&mut self, mut cause: Error, backoff: &mut Backoff) -> Result<()> {
        use ErrorKind::{IllegalState, InvalidConfiguration, InvalidSelector, Unsupported};
        let source = self.pool.settings.source.destination().clone();
        loop {
            tracing::warn!(error = %cause, %source, "the container is connecting again");
            if let Err(error) = self.detach().await {
                tracing::debug!(%error, "a broken connection did not close cleanly");
            }
            backoff.wait().await;
            let (attempt, is_factory_closed) = match self.connect().await {
                Ok(()) => (self.attach().await, false),
                Err(error) => (Err(error.clone()), error.kind() == IllegalState),
            };
            let Err(error) = attempt else {
                tracing::info!(%source, "the container is connected again");
                return Ok(());
            };
            if is_factory_closed
                || matches!(error.kind(), InvalidConfiguration | InvalidSelector | Unsupported)
            {
                tracing::error!(%error, %source, "the container gives up");
                return Err(error);
            }
            cause = error;
        }
    }

    async fn connect(&mut self) -> Result<()> {
        let ContainerBuilder { factory, connection, .. } = &self.pool.settings;
        let connection = factory.create_connection_with(connection.clone()).await?;
        let (events, closing) = (connection.events(), CancellationToken::new());
        self.attachment = Some(Attachment { connection, events, listeners: Vec::new(), closing });
        Ok(())
    }

    /// Nothing is delivered until every worker is ready.
    async fn attach(&mut self) -> Result<()> {
        let Some(Attachment { connection, listeners, closing, .. }) = &mut self.attachment else {
            return Ok(());
        };
        let (pool, offered) = (&self.pool, connection.metadata().capabilities());
        let (mode, options) = match pool.settings.ack_mode {
            AckMode::Transacted if offered.has(Capability::Transactions) => {
                (AckMode::Transacted, ListenOptions::new().manual_commit())
            }
            // No other mode without a transaction settles a batch as one.
            _ if pool.settings.batching.is_some() => (AckMode::Client, ListenOptions::new()),
            AckMode::Transacted => (AckMode::Auto, ListenOptions::new()),
            mode => (mode, ListenOptions::new()),
        };
        for slot in &self.slots {
            let session = connection.create_session(mode).await?;
            let consumer = session.create_consumer(pool.settings.source.clone()).await?;
            let (pool, connection, closing) = (pool.clone(), connection.clone(), closing.clone());
            let settler = Settler { pool, mode, connection, closing };
            let worker = Worker { slot: slot.clone(), handler: None, settler };
            listeners.push(consumer.listen_with(Box::new(worker), options.clone())?);
        }
        let filled =
            join_all(self.slots.iter().map(async |slot| pool.fill(&mut *slot.lock().await).await))
                .await;
        filled.into_iter().collect::<Result<()>>()?;
        connection.start().await?;
        pool.control.is_connected.store(true, SeqCst);
        pool.control.consumer.send_replace(listeners.first().map(Listening::closer));
        Ok(())
    }

    /// Waits until the connection is of no more use, and says why. One that is only interrupted
    /// restores itself.
    async fn watch(&mut self) -> Error {
        let ended = |what| Error::new(ErrorKind::ConnectionLost, format!("its {what} has ended"));
        let Some(Attachment { events, listeners, .. }) = &mut self.attachment else {
            return ended("connection");
        };
        let is_connected = &self.pool.control.is_connected;
        let mut first_to_end = select_all(listeners.iter_mut().map(|one| Box::pin(one.finished())));
        loop {
            tokio::select! {
                event = events.next() => match event {
                    Some(ConnectionEvent::Lost(cause)) => return cause,
                    Some(ConnectionEvent::Interrupted(_)) => is_connected.store(false, SeqCst),
                    Some(ConnectionEvent::Restored) => is_connected.store(true, SeqCst),
                    Some(_) => {}
                    None => return ended("connection"),
                },
                (end, ..) = &mut first_to_end => return end.err().unwrap_or_else(|| ended("consumer")),
            }
        }
    }

    /// Waits for running handlers. If it is cancelled, the next call does the rest.
    async fn detach(&mut self) -> Result<()> {
        self.pool.control.is_connected.store(false, SeqCst);
        let Some(Attachment { connection, listeners, closing, .. }) = &mut self.attachment else {
            return Ok(());
        };
        // The close is polled first, so a worker that this releases takes no other message.
        let (closed, ()) = join(connection.close(), async { closing.cancel() }).await;
        // A listener's task holds the connection, and through it the store.
        join_all(listeners.iter_mut().map(Listening::finished)).await;
        self.attachment = None;
        closed
    }

    async fn end(&mut self) -> Result<()> {
        let closed = self.detach().await;
        let removals = self.slots.iter().map(async |slot| {
            let Some(mut handler) = slot.lock().await.take() else { return };
            if let Err(panic) = caught(async move { handler.remove().await }).await {
                tracing::warn!(panic, "a handler's remove hook panicked");
            }
        });
        join_all(removals).await;
        closed
    }
}

/// Two containers on a factory that has a client id both claim it.
fn with_remedy(error: Error) -> Error {
    if error.kind() != ErrorKind::InvalidClientId {
        return error;
    }
    let description = format!(
        "{error} (each container has a connection of its own, so give it an id of its own with \
         ContainerBuilder::connection, or use Source::shared_durable, which needs none)"
    );
    Error::new(error.kind(), description).with_retryable(error.is_retryable()).with_source(error)
}
