//! The task that calls a listener, and the guard that controls it.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::Poll;

use futures::FutureExt;
use futures::future::poll_fn;
use tokio::task::JoinHandle;

use super::consumer::{Closer, ConsumerHandle};
use super::context::ListenerContext;
use crate::error::panic_text;
use crate::runtime::current_runtime;
use crate::seam::{Few, Outcome, Tag};
use crate::session::fetching::{ConsumerCore, Want};
use crate::session::lifecycle::{closed, illegal_state};
use crate::session::shared::{LISTENING_SESSION, SessionCore, is_inside_listener_of};
use crate::telemetry::{Failure, Operation};
use crate::{
    AckMode, ConnectionEvent, Consumer, Delivery, DeliveryMode, Error, ErrorKind, ListenOptions,
    MessageListener, ReceivedMessage, Result, Source,
};

/// Keeps a listener running. Dropping it closes the consumer without waiting; a call that is under
/// way still finishes and is settled.
#[must_use = "the listener stops when this guard is dropped"]
pub struct Listening {
    consumer: std::sync::Weak<ConsumerCore>,
    closer: Closer,
    removed: Arc<AtomicBool>,
    task: Option<JoinHandle<Result<Box<ConsumerHandle>>>>,
}

impl Listening {
    pub(super) fn start(
        consumer: Box<ConsumerHandle>,
        listener: Box<dyn MessageListener>,
        options: &ListenOptions,
    ) -> Result<Self> {
        consumer.core.check_open()?;
        let session = consumer.core.session.clone();
        if options.manual_commit && session.mode != AckMode::Transacted {
            return Err(illegal_state("manual_commit needs a session with AckMode::Transacted"));
        }
        let runtime = current_runtime()?;
        let (weak, closer) = (Arc::downgrade(&consumer.core), consumer.closer());
        let removed = Arc::new(AtomicBool::new(false));
        session.listeners.fetch_add(1, SeqCst);
        let dispatcher = Dispatcher {
            context: ListenerContext::new(&consumer),
            session,
            listener,
            manual_commit: options.manual_commit,
            removed: removed.clone(),
            unsettled: None,
        };
        let task = Some(runtime.spawn(dispatcher.run(consumer)));
        Ok(Self { consumer: weak, closer, removed, task })
    }

    /// A handle that closes the consumer from another task.
    pub fn closer(&self) -> Closer {
        self.closer.clone()
    }

    /// Waits until the listener has nothing left to do: it has settled every message that has been
    /// sent, and waits for more. Messages that are delayed or snoozed do not count, and those that
    /// wait for a retry or for a rate limit do.
    ///
    /// It fails with `IllegalState` once the consumer is closed.
    ///
    /// Cancel safety: it changes nothing.
    pub async fn idle(&self) -> Result<()> {
        self.closer.idle().await
    }

    /// Waits until the listener has ended: with `Ok` because its consumer, session or connection
    /// was closed, or with the error that keeps it from receiving.
    ///
    /// Cancel safety: it changes nothing.
    pub async fn finished(&mut self) -> Result<()> {
        if self.task.is_none() { Ok(()) } else { self.join().await.map(drop) }
    }

    /// Closes the consumer, and waits for a call that is under way.
    ///
    /// Cancel safety: as dropping the guard.
    pub async fn close(mut self) -> Result<()> {
        self.closer.close().await?;
        if self.is_inside_listener() { Ok(()) } else { self.finished().await }
    }

    /// Removes the listener, once a call that is under way has finished, and gives the consumer
    /// back. A listener of the same connection gets `IllegalState`.
    ///
    /// Cancel safety: as dropping the guard.
    pub async fn remove(mut self) -> Result<Box<dyn Consumer>> {
        if self.is_inside_listener() {
            return Err(illegal_state(
                "a listener cannot wait for itself; call ListenerContext::close_consumer",
            ));
        }
        self.removed.store(true, SeqCst);
        if let Some(consumer) = self.consumer.upgrade() {
            consumer.interrupt();
        }
        Ok(self.join().await?)
    }

    fn is_inside_listener(&self) -> bool {
        self.consumer.upgrade().is_some_and(|core| is_inside_listener_of(&core.session.connection))
    }

    async fn join(&mut self) -> Result<Box<ConsumerHandle>> {
        let ended = self.task.as_mut().ok_or_else(|| closed("consumer"))?.await;
        self.task = None;
        ended.map_err(|_| illegal_state("the runtime that ran the listener has shut down"))?
    }
}

impl Drop for Listening {
    fn drop(&mut self) {
        if self.task.is_some()
            && let Some(consumer) = self.consumer.upgrade()
        {
            consumer.shut(false);
        }
    }
}

opaque_debug!(Listening);

struct Dispatcher {
    session: Arc<SessionCore>,
    context: ListenerContext,
    listener: Box<dyn MessageListener>,
    manual_commit: bool,
    removed: Arc<AtomicBool>,
    /// The message of the call that is under way.
    unsettled: Option<Tag>,
}

impl Dispatcher {
    async fn run(mut self, consumer: Box<ConsumerHandle>) -> Result<Box<ConsumerHandle>> {
        let (session, mut turn) = (self.session.clone(), None);
        loop {
            // A message is taken only with the turn in hand. Otherwise another listener's commit
            // would acknowledge it unseen.
            if turn.is_none() || session.is_turn_wanted() {
                drop(turn);
                turn = Some(session.take_turn().await);
            }
            let outcome = poll_fn(|cx| {
                Poll::Ready(consumer.core.poll_receive_unless(
                    cx,
                    Want::ONE_UNSETTLED,
                    &self.removed,
                ))
            });
            let Poll::Ready(outcome) = outcome.await else {
                turn = None;
                until_woken().await;
                continue;
            };
            let outcome = outcome.inspect_err(|error| self.report(error.clone()))?;
            let Some(delivery) = outcome.into_received().into_delivery() else {
                return Ok(consumer);
            };
            let dispatching = pin!(self.dispatch(delivery, consumer.source()));
            LISTENING_SESSION.scope(session.listener_mark(), dispatching).await;
        }
    }

    async fn dispatch(&mut self, delivery: Delivery, source: &Source) {
        let session = &self.session;
        let begin = || Operation::processing(&delivery, session.subject_reading(source));
        let Some(operation) = session.is_observed().then(begin).flatten() else {
            return drop(self.call(delivery, None).await);
        };
        let (operation, message) = (operation.handing_over(), delivery.message().clone());
        let failure = Box::pin(operation.around(self.call(delivery, Some(&message)))).await;
        operation.end(failure);
    }

    /// `observed` is the delivery's message, if the call has a span or is measured.
    async fn call(
        &mut self,
        delivery: Delivery,
        observed: Option<&ReceivedMessage>,
    ) -> Option<Failure> {
        self.unsettled = delivery.tag();
        let persistent = delivery.delivery_mode() == DeliveryMode::Persistent;
        let is_last_attempt = delivery.is_last_attempt();
        let (listener, context) = (&mut self.listener, self.context.clone());
        let call = async move { listener.on_message(delivery, context).await };
        let called = AssertUnwindSafe(call).catch_unwind().await;
        let (failure, error) = match called {
            Ok(Ok(())) => {
                let error = self.settle_success(persistent, observed).await.err()?;
                (Failure::of(&error), error)
            }
            Ok(Err(cause)) => {
                let failure = Failure::of_any(&cause);
                (failure, listener_failed(&format!("failed: {cause}")).with_source(cause))
            }
            Err(panic) => {
                let text = panic_text(&*panic);
                (Failure::named("panic", text), listener_failed(&format!("panicked: {text}")))
            }
        };
        self.give_back(self.session.outcome_of_failure(is_last_attempt, &error));
        self.report(error);
        Some(failure)
    }

    async fn settle_success(
        &mut self,
        persistent: bool,
        observed: Option<&ReceivedMessage>,
    ) -> Result<()> {
        let (session, tag) = (&self.session, self.unsettled.take());
        match session.mode {
            AckMode::Transacted if !self.manual_commit => session.commit(None).await,
            AckMode::Auto | AckMode::DupsOk => {
                let Some(tag) = tag.filter(|tag| !session.acknowledge_later(Some(*tag))) else {
                    return Ok(());
                };
                let lazy = !persistent || session.mode == AckMode::DupsOk;
                Box::pin(session.settle_held(Some(tag), observed, Outcome::Acknowledge, lazy))
                    .await
                    .map(drop)
            }
            _ => Ok(()),
        }
    }

    /// Returns the message of a call that has failed, in the modes in which that is the listener's job.
    fn give_back(&mut self, outcome: Outcome) {
        let Some(tag) = self.unsettled.take() else { return };
        let session = &self.session;
        let rolls_back = session.mode == AckMode::Transacted && !self.manual_commit;
        // A rollback returns all its messages at once, which this should leave to it if it can.
        let goes_first = rolls_back && outcome != Outcome::Retry;
        let settles = goes_first || matches!(session.mode, AckMode::Auto | AckMode::DupsOk);
        let was_held = settles && session.unsettled.lock().let_go(tag);
        if was_held {
            session.settle(Few::one(tag), outcome, true);
        }
        if rolls_back {
            session.return_everything();
        }
    }

    fn report(&self, error: Error) {
        tracing::warn!(%error, "listener failure");
        self.session.connection.events.publish(ConnectionEvent::ListenerFailed(error));
    }
}

/// A runtime that shuts down drops the task in the middle of a call, which counts as a failure.
impl Drop for Dispatcher {
    fn drop(&mut self) {
        self.give_back(Outcome::Retry);
        self.session.listeners.fetch_sub(1, SeqCst);
    }
}

/// Waits for whichever waker the last poll left behind.
async fn until_woken() {
    let mut woken = false;
    poll_fn(|_| if std::mem::replace(&mut woken, true) { Poll::Ready(()) } else { Poll::Pending })
        .await;
}

fn listener_failed(how: &str) -> Error {
    Error::new(ErrorKind::Other, format!("the listener {how}"))
}
