//! The futures of a receive, which allocate nothing unless they have to wait.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use tokio::time::Sleep;

use super::fetching::{ConsumerCore, ReceiveOutcome, Want};
use crate::runtime::current_runtime;
use crate::telemetry::{Kind, Operation};
use crate::{Delivery, Error, ErrorKind, Result, Source};

/// How long a remote provider may be silent during the last look of a receive that has timed out.
const LAST_LOOK_SILENCE: Duration = Duration::from_secs(2);

/// The end of a receive that has a time limit. No release adds another.
#[derive(Debug)]
#[must_use]
pub enum Received {
    /// A message came.
    Message(Delivery),
    /// None came in time.
    TimedOut,
    /// The consumer was closed, and none will come.
    Closed,
}

impl Received {
    /// The delivery, if there is one.
    pub fn into_delivery(self) -> Option<Delivery> {
        match self {
            Self::Message(delivery) => Some(delivery),
            Self::TimedOut | Self::Closed => None,
        }
    }
}

/// One call by the application. Dropping it abandons its fetch.
pub(crate) struct Receiving<'a> {
    consumer: &'a ConsumerCore,
    want: Want,
    timeout: Option<Duration>,
    timer: Option<Pin<Box<Sleep>>>,
    waiting: bool,
}

impl<'a> Receiving<'a> {
    pub(crate) fn new(consumer: &'a ConsumerCore, want: Want) -> Self {
        Self { consumer, want, timeout: None, timer: None, waiting: false }
    }

    pub(crate) fn timed(consumer: &'a ConsumerCore, max: usize, timeout: Duration) -> Self {
        let want = Want { max, wait: !timeout.is_zero(), fence: true, ..Want::ONE };
        Self { consumer, want, timeout: want.wait.then_some(timeout), timer: None, waiting: false }
    }

    /// The fetch, in a span and measured if that is wanted.
    pub(crate) async fn observed(self, source: &Source) -> Result<ReceiveOutcome> {
        let Some(mut operation) = self.consumer.begin_receiving(source) else { return self.await };
        let is_batch = self.want.max > 1;
        let outcome = operation.around(self).await;
        match &outcome {
            Ok(ReceiveOutcome::One(delivery)) => operation.note_delivered(delivery),
            Ok(ReceiveOutcome::Several(batch)) => {
                operation.note_batch(batch.iter().map(Delivery::message))
            }
            Ok(ReceiveOutcome::Nothing) if is_batch => operation.note_batch(std::iter::empty()),
            _ => {}
        }
        operation.end_with(&outcome);
        outcome
    }
}

impl ConsumerCore {
    pub(crate) async fn receive_batch(
        &self,
        source: &Source,
        max: usize,
        timeout: Duration,
    ) -> Result<Option<Vec<Delivery>>> {
        if max == 0 {
            let description = "a batch of 0 messages is always empty; ask for at least 1";
            return Err(Error::new(ErrorKind::InvalidArgument, description));
        }
        Ok(match Receiving::timed(self, max, timeout).observed(source).await? {
            ReceiveOutcome::One(delivery) => Some(vec![delivery]),
            ReceiveOutcome::Several(deliveries) => Some(deliveries),
            ReceiveOutcome::Nothing => Some(Vec::new()),
            ReceiveOutcome::Closed => None,
        })
    }

    #[inline]
    pub(crate) fn begin_receiving(&self, source: &Source) -> Option<Operation> {
        let begin = || Operation::begin(Kind::Receive, self.session.subject_reading(source));
        self.session.is_observed().then(begin).flatten()
    }
}

impl Future for Receiving<'_> {
    type Output = Result<ReceiveOutcome>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        loop {
            let outcome = self.consumer.poll_receive(cx, self.want, !self.waiting);
            self.waiting = outcome.is_pending();
            let Some(timeout) = self.timeout.filter(|_| self.waiting) else { return outcome };
            if self.timer.is_none() {
                current_runtime()?;
            }
            let timer = self.timer.get_or_insert_with(|| Box::pin(tokio::time::sleep(timeout)));
            ready!(timer.poll_unpin(cx));
            let (consumer, connection) = (self.consumer, &self.consumer.session.connection);
            let is_answering = consumer.is_searching() || self.want.wait;
            if !is_answering || connection.events.is_interrupted() {
                consumer.cancel();
                return Poll::Ready(Ok(ReceiveOutcome::Nothing));
            }
            // Only the answer to a fetch that does not wait tells an empty queue from a long search.
            if std::mem::take(&mut self.want.wait) {
                consumer.cancel();
            }
            self.timer = None;
            self.timeout = (!connection.transport.is_in_process()).then_some(LAST_LOOK_SILENCE);
        }
    }
}

impl Drop for Receiving<'_> {
    fn drop(&mut self) {
        if self.waiting {
            self.consumer.cancel();
        }
    }
}

impl ReceiveOutcome {
    #[inline]
    pub(crate) fn into_received(self) -> Received {
        match self {
            Self::One(delivery) => Received::Message(delivery),
            Self::Several(deliveries) => {
                deliveries.into_iter().next().map_or(Received::TimedOut, Received::Message)
            }
            Self::Nothing => Received::TimedOut,
            Self::Closed => Received::Closed,
        }
    }
}

enum Stage<'a, T> {
    Receiving(Receiving<'a>),
    Wrapped(BoxFuture<'a, Result<T>>),
}

/// The future of [`Consumer::receive`](crate::Consumer::receive).
#[must_use = "nothing is received unless this is awaited"]
pub struct ReceiveFuture<'a>(Stage<'a, Option<Delivery>>);

impl<'a> ReceiveFuture<'a> {
    /// Wraps any future, for a [`Consumer`](crate::Consumer) that decorates another.
    pub fn new(future: impl Future<Output = Result<Option<Delivery>>> + Send + 'a) -> Self {
        Self(Stage::Wrapped(future.boxed()))
    }

    #[inline]
    pub(crate) fn of(consumer: &'a ConsumerCore, source: &'a Source) -> Self {
        if consumer.session.is_observed() {
            return Self::observed(consumer, source);
        }
        Self(Stage::Receiving(Receiving::new(consumer, Want::ONE)))
    }

    #[cold]
    fn observed(consumer: &'a ConsumerCore, source: &'a Source) -> Self {
        let receiving = Receiving::new(consumer, Want::ONE).observed(source);
        Self::new(receiving.map_ok(|outcome| outcome.into_received().into_delivery()))
    }
}

impl Future for ReceiveFuture<'_> {
    type Output = Result<Option<Delivery>>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match &mut self.0 {
            Stage::Receiving(receiving) => {
                receiving.poll_unpin(cx).map_ok(|outcome| outcome.into_received().into_delivery())
            }
            Stage::Wrapped(future) => future.poll_unpin(cx),
        }
    }
}

/// The future of [`Consumer::receive_timeout`](crate::Consumer::receive_timeout).
#[must_use = "nothing is received unless this is awaited"]
pub struct TimedReceiveFuture<'a>(Stage<'a, Received>);

impl<'a> TimedReceiveFuture<'a> {
    /// Wraps any future, for a [`Consumer`](crate::Consumer) that decorates another.
    pub fn new(future: impl Future<Output = Result<Received>> + Send + 'a) -> Self {
        Self(Stage::Wrapped(future.boxed()))
    }

    #[inline]
    pub(crate) fn of(consumer: &'a ConsumerCore, source: &'a Source, timeout: Duration) -> Self {
        if consumer.session.is_observed() {
            return Self::observed(consumer, source, timeout);
        }
        Self(Stage::Receiving(Receiving::timed(consumer, 1, timeout)))
    }

    #[cold]
    fn observed(consumer: &'a ConsumerCore, source: &'a Source, timeout: Duration) -> Self {
        Self::new(
            Receiving::timed(consumer, 1, timeout)
                .observed(source)
                .map_ok(ReceiveOutcome::into_received),
        )
    }
}

impl Future for TimedReceiveFuture<'_> {
    type Output = Result<Received>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match &mut self.0 {
            Stage::Receiving(receiving) => {
                receiving.poll_unpin(cx).map_ok(ReceiveOutcome::into_received)
            }
            Stage::Wrapped(future) => future.poll_unpin(cx),
        }
    }
}

opaque_debug!(ReceiveFuture<'_>, TimedReceiveFuture<'_>);
