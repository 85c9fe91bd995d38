//! Sending requests, and the task that takes their replies.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures::StreamExt;
use jms_core::internal::current_runtime;
use jms_core::{
    AckMode, Connection, ConnectionEvent, Consumer, Destination, Error, ErrorKind, Events, Message,
    Producer, Receipt, ReceivedMessage, Result, SendOptions, Session,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::RequestorBuilder;
use super::pending::{Pending, closed};

/// Sends requests to one destination, and matches the replies to them. Clones share one requestor,
/// so any number of tasks can have requests in flight.
///
/// Replies come to a temporary queue. The first for each request counts, and others are dropped.
/// The requestor lasts as long as its connection; dropping the last clone closes it.
#[derive(Clone)]
pub struct Requestor(Arc<Shared>);

struct Shared {
    settings: RequestorBuilder,
    expires: AtomicBool,
    producer: Box<dyn Producer>,
    reply_to: Destination,
    turns: Semaphore,
    pending: Arc<Pending>,
    stop: CancellationToken,
    closed: watch::Receiver<Option<Result<()>>>,
}

impl Requestor {
    /// Opens a requestor with the [default settings](RequestorBuilder). Replies come once the
    /// connection is started, as one from [`ConnectionFactory::connect`] is.
    ///
    /// It fails with `Unsupported` on a provider without temporary destinations.
    ///
    /// Cancel safety: what was made meanwhile is closed.
    ///
    /// [`ConnectionFactory::connect`]: crate::ConnectionFactory::connect
    pub async fn new(connection: &dyn Connection, destination: &Destination) -> Result<Self> {
        Self::builder(destination).open(connection).await
    }

    /// Begins a requestor for `destination`.
    pub fn builder(destination: &Destination) -> RequestorBuilder {
        RequestorBuilder::new(destination.clone())
    }

    pub(super) async fn open(
        settings: RequestorBuilder,
        session: Box<dyn Session>,
        events: Events,
    ) -> Result<Self> {
        let runtime = current_runtime()?;
        let pending = Arc::new(Pending::new(settings.max_in_flight)?);
        let defaults = settings.send_options.clone().to(&settings.destination);
        let producer = session.create_producer_with(defaults).await?;
        let reply_to = session.create_temporary_queue().await?;
        let consumer = session.create_consumer((&reply_to).into()).await?;

        let (stop, (outcome, closed)) = (CancellationToken::new(), watch::channel(None));
        let replies = Replies { session, consumer, pending: pending.clone() };
        let work = replies.run(events, stop.clone());
        runtime.spawn(async move { outcome.send_replace(Some(work.await)) });

        let (turns, expires) = (Semaphore::new(settings.max_in_flight), settings.expires.into());
        let shared = Shared { settings, expires, producer, reply_to, turns, pending, stop, closed };
        Ok(Self(Arc::new(shared)))
    }

    /// Sends `message` and waits for its reply. This sets its `JMSReplyTo` and `JMSCorrelationID`.
    ///
    /// It fails with `DeadlineExceeded` at the timeout, and at once if the connection is lost,
    /// interrupted or closed. The request may have been handled all the same.
    ///
    /// Cancel safety: the request may have been sent, once. Its reply is dropped.
    pub async fn request(&self, message: Message) -> Result<ReceivedMessage> {
        self.request_within(message, self.0.settings.timeout).await
    }

    /// As [`request`](Self::request), with a timeout of its own.
    pub async fn request_within(
        &self,
        message: Message,
        limit: Duration,
    ) -> Result<ReceivedMessage> {
        current_runtime()?;
        timeout(limit, self.0.exchange(message, limit)).await.unwrap_or_else(|_| {
            let (to, limit) = (&self.0.settings.destination, humantime::format_duration(limit));
            Err(Error::new(
                ErrorKind::DeadlineExceeded,
                format!(
                    "no reply came from {to} within {limit}; check that a responder is running \
                     and that this connection is started, or allow more time"
                ),
            ))
        })
    }

    /// As [`request`](Self::request), with the request as an object message in JSON. The reply may
    /// be an object, or JSON in a text or bytes body; any other fails with `MessageFormat`.
    pub async fn request_typed<R: DeserializeOwned>(
        &self,
        request: &(impl Serialize + ?Sized),
    ) -> Result<R> {
        self.request(Message::object(request)?).await?.decode()
    }

    /// Fails the requests in flight, for all clones, and closes the session and the temporary
    /// queue. Closing again does nothing.
    ///
    /// Cancel safety: once polled, the close goes on.
    pub async fn close(&self) -> Result<()> {
        self.0.pending.end(closed());
        self.0.stop.cancel();
        let mut outcome = self.0.closed.clone();
        let outcome = outcome.wait_for(Option::is_some).await;
        outcome.ok().and_then(|outcome| outcome.clone()).unwrap_or(Ok(()))
    }
}

impl Shared {
    async fn exchange(&self, message: Message, limit: Duration) -> Result<ReceivedMessage> {
        let began = Instant::now();
        let _turn = self.turns.acquire().await.map_err(|_| closed())?;
        let mut ticket = self.pending.begin()?;
        let request = message
            .with_reply_to(self.reply_to.clone())
            .with_correlation_id(ticket.correlation_id());
        // A send waits while the connection is interrupted, and the caller should not.
        let receipt = tokio::select! {
            biased;
            receipt = self.send(request, limit.saturating_sub(began.elapsed())) => receipt?,
            reply = ticket.reply() => return reply,
        };
        ticket.note_sent(receipt.message_id.clone());
        ticket.reply().await
    }

    async fn send(&self, request: Message, time_left: Duration) -> Result<Receipt> {
        if self.expires.load(Relaxed) {
            // Zero would mean for ever.
            let options = SendOptions::new().time_to_live(time_left.max(Duration::from_nanos(1)));
            match self.producer.send_with(request.clone(), options).await {
                Err(error) if error.kind() == ErrorKind::Unsupported => {}
                sent => return sent,
            }
            // A session does not tell what its provider offers, but by refusing.
            let sent = self.producer.send(request).await;
            return sent.inspect(|_| self.expires.store(false, Relaxed));
        }
        self.producer.send(request).await
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}

impl std::fmt::Debug for Requestor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let destination = &self.0.settings.destination;
        f.debug_struct("Requestor").field("destination", destination).finish_non_exhaustive()
    }
}

struct Replies {
    session: Box<dyn Session>,
    consumer: Box<dyn Consumer>,
    pending: Arc<Pending>,
}

impl Replies {
    async fn run(mut self, mut events: Events, stop: CancellationToken) -> Result<()> {
        let pending = self.pending.clone();
        let interruptions = async {
            while let Some(event) = events.next().await {
                // The temporary queue is made again, without what it held or missed.
                if let ConnectionEvent::Interrupted(cause) = event {
                    let description = format!("the connection was interrupted: {cause}");
                    pending.fail_waiting(&Error::new(ErrorKind::Interrupted, description));
                }
            }
            stop.cancelled().await;
        };
        let cause = tokio::select! {
            () = stop.cancelled() => closed(),
            () = interruptions => closed(),
            cause = self.take_all() => cause,
        };
        pending.end(cause);

        let queue = self.consumer.source().destination().clone();
        // These fail only if the connection has ended, and the queue with it.
        if self.consumer.close().await.is_ok() {
            let _ = self.session.delete_temporary(&queue).await;
        }
        self.session.close().await
    }

    /// Gives the reason why no more can be taken.
    async fn take_all(&mut self) -> Error {
        loop {
            match self.take_one().await {
                Err(error) if error.kind() != ErrorKind::Interrupted => return error,
                _ => {}
            }
        }
    }

    async fn take_one(&mut self) -> Result<()> {
        /// Over a network, each take is a round trip.
        const BATCH: usize = 256;

        let batch = self.consumer.receive_batch(BATCH, Duration::MAX).await?.ok_or_else(closed)?;
        batch.iter().for_each(|reply| self.pending.deliver(reply.message().clone()));
        if self.session.ack_mode() == AckMode::Client {
            return self.session.acknowledge().await;
        }
        futures::future::try_join_all(batch.into_iter().map(|reply| reply.ack())).await.map(drop)
    }
}

/// A runtime that shuts down drops the task, while requests may wait on another.
impl Drop for Replies {
    fn drop(&mut self) {
        self.pending.end(closed());
    }
}
