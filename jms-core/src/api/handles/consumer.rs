//! A consumer as its owner holds it, and the closer that other tasks hold.

use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;

use super::listener::Listening;
use super::stream::Deliveries;
use crate::seam::{Attach, Command, Few, Outcome, Reply};
use crate::session::fetching::{ConsumerCore, Want};
use crate::session::lifecycle::{closed, illegal_state};
use crate::session::receive::{ReceiveFuture, Receiving, TimedReceiveFuture};
use crate::session::shared::{SessionCore, is_inside_listener_of};
use crate::{
    AckMode, Backlog, Body, Capability, Consumer, Delivery, DeliveryMode, ListenOptions,
    MessageListener, Result, SessionKey, Source,
};

pub(super) struct ConsumerHandle {
    pub(super) core: Arc<ConsumerCore>,
    source: Source,
}

impl ConsumerHandle {
    pub(super) async fn open(session: &Arc<SessionCore>, source: Source) -> Result<Self> {
        session.check_open()?;
        let selector = session.connection.limits.parse_selector(source.selector_text())?;
        let consumer = Self { core: ConsumerCore::new(session), source };
        let Source { destination, subscription, redelivery, deadline, start, .. } =
            consumer.source.clone();
        let attach = Attach {
            session: session.id,
            consumer: consumer.core.id,
            destination,
            subscription,
            selector,
            redelivery,
            deadline,
            keep_existing: consumer.source.keep_existing,
            discard_backlog: consumer.source.discard_backlog,
            discard_dead_letters: false,
            start,
        };
        session.connection.rules().check_attach(&attach)?;
        session.call(Command::Attach(Box::new(attach))).await?;
        Ok(consumer)
    }
}

#[async_trait]
impl Consumer for ConsumerHandle {
    fn source(&self) -> &Source {
        &self.source
    }

    fn session_key(&self) -> SessionKey {
        self.core.session.key
    }

    fn receive(&mut self) -> ReceiveFuture<'_> {
        ReceiveFuture::of(&self.core, &self.source)
    }

    fn receive_timeout(&mut self, timeout: Duration) -> TimedReceiveFuture<'_> {
        TimedReceiveFuture::of(&self.core, &self.source, timeout)
    }

    async fn receive_batch(
        &mut self,
        max: usize,
        timeout: Duration,
    ) -> Result<Option<Vec<Delivery>>> {
        self.core.receive_batch(&self.source, max, timeout).await
    }

    async fn receive_body_with(
        &mut self,
        accept: &mut (dyn for<'b> FnMut(&'b Body) -> Result<()> + Send),
    ) -> Result<bool> {
        let session = &self.core.session;
        if session.mode == AckMode::Individual {
            return Err(illegal_state("a body alone cannot be acknowledged; use receive"));
        }
        let outcome =
            Receiving::new(&self.core, Want::ONE_UNSETTLED).observed(&self.source).await?;
        let Some(delivery) = outcome.into_received().into_delivery() else { return Ok(false) };
        let accepted = accept(delivery.body());
        if matches!(session.mode, AckMode::Auto | AckMode::DupsOk)
            && let Some(tag) = delivery.tag().filter(|tag| session.unsettled.lock().let_go(*tag))
        {
            if accepted.is_ok() {
                let persistent = delivery.delivery_mode() == DeliveryMode::Persistent;
                session.acknowledge_on_receipt(&self.core.buffer, std::iter::once(tag), persistent);
            } else {
                session.settle(Few::one(tag), Outcome::Release, true);
            }
        }
        accepted.map(|()| true)
    }

    fn into_stream(self: Box<Self>) -> Result<Deliveries> {
        self.core.check_open()?;
        if self.core.session.mode != AckMode::Individual {
            return Err(illegal_state(
                "a stream's deliveries are acknowledged one by one; open its session with \
                 AckMode::Individual",
            ));
        }
        Ok(Deliveries::new(*self))
    }

    fn listen_with(
        self: Box<Self>,
        listener: Box<dyn MessageListener>,
        options: ListenOptions,
    ) -> Result<Listening> {
        Listening::start(self, listener, &options)
    }

    async fn backlog(&self) -> Result<Backlog> {
        self.core.check_open()?;
        self.core.session.connection.require(Capability::Backlogs)?;
        match self.core.session.call(Command::Measure { consumer: self.core.id }).await? {
            Reply::Backlog(backlog) => Ok(backlog),
            _ => Err(Reply::unexpected("a measurement")),
        }
    }

    fn closer(&self) -> Closer {
        Closer(Arc::downgrade(&self.core))
    }

    async fn close(&mut self) -> Result<()> {
        self.core.close(true).await
    }
}

impl Drop for ConsumerHandle {
    fn drop(&mut self) {
        self.core.shut(true);
    }
}

/// Closes a [`Consumer`] from another task. It does not keep the consumer alive.
#[derive(Clone)]
pub struct Closer(Weak<ConsumerCore>);

impl Closer {
    /// Ends the consumer, and a receive that is waiting on it. This returns when its listener, if
    /// one is running, has finished; called from a listener, it does not wait for that.
    ///
    /// Cancel safety: once polled, it takes effect.
    pub async fn close(&self) -> Result<()> {
        let Some(consumer) = self.0.upgrade() else { return Ok(()) };
        let closed = consumer.close(false).await;
        if !is_inside_listener_of(&consumer.session.connection) {
            consumer.session.wait_for_listener().await;
        }
        closed
    }

    /// As [`Listening::idle`]. It is for the container, which keeps its listeners on another task.
    #[doc(hidden)]
    pub async fn idle(&self) -> Result<()> {
        let consumer = self.0.upgrade().ok_or_else(|| closed("consumer"))?;
        if is_inside_listener_of(&consumer.session.connection) {
            return Err(illegal_state(
                "a listener cannot wait until it is idle; wait on another task",
            ));
        }
        consumer.idle().await
    }
}

opaque_debug!(ConsumerHandle, Closer);
