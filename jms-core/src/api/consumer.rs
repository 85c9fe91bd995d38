//! Consumers.

use std::fmt::Debug;
use std::time::Duration;

use async_trait::async_trait;

use super::listener::Closure;
use super::{ListenOptions, ListenerResult, MessageListener};
use crate::{
    Backlog, Body, Closer, Deliveries, Delivery, FromBody, ListenerContext, Listening,
    ReceiveFuture, Result, SessionKey, Source, TimedReceiveFuture,
};

/// Receives messages from a queue or a subscription. A message is assigned to a consumer only when
/// it asks, so an idle consumer never waits behind a busy one.
///
/// Cancel safety: dropping any receive consumes, acknowledges and counts nothing, so all are safe
/// in `select!`.
///
/// A receive that is under way when the consumer, its session or its connection closes yields no
/// message, and so does the first one after a [`Closer`] has acted. Any other receive on a closed
/// consumer fails with `IllegalState`, so a loop cannot spin. In `Client` and `Transacted` modes, one
/// fails with `LimitExceeded` once the session holds all that its [`Limits`](crate::Limits) allow.
///
/// ```
/// use jms_api::prelude::*;
///
/// # #[tokio::main] async fn main() -> jms_api::Result<()> {
/// # let connection = jms_api::connect("mem://").await?;
/// # let session = connection.create_session(AckMode::Auto).await?;
/// # let orders = Destination::queue("orders")?;
/// # session.create_producer(&orders).await?.send(Message::text("2 teas")).await?;
/// let mut consumer = session.create_consumer(Source::queue("orders")?).await?;
/// while let Received::Message(order) = consumer.try_receive().await? {
///     assert_eq!(order.text()?, "2 teas");
/// }
/// # Ok(()) }
/// ```
#[async_trait]
pub trait Consumer: Debug + Send + Sync {
    /// What the consumer reads.
    fn source(&self) -> &Source;

    /// The identity of the consumer's session.
    fn session_key(&self) -> SessionKey;

    /// Waits for a message. `None` means that the consumer was closed.
    fn receive(&mut self) -> ReceiveFuture<'_>;

    /// Waits for a message, up to `timeout`. A provider that is still searching its queue by then
    /// may finish, so a timeout means that it had nothing, or that it is down or silent.
    ///
    /// In a transaction, a message's last attempt goes alone: this times out at once rather than
    /// put it with others. Commit, and receive again.
    fn receive_timeout(&mut self, timeout: Duration) -> TimedReceiveFuture<'_>;

    /// Takes a message if one is ready. It sees every send that has completed.
    fn try_receive(&mut self) -> TimedReceiveFuture<'_> {
        self.receive_timeout(Duration::ZERO)
    }

    /// Waits up to `timeout` for one message, and takes with it those that are ready, up to `max`
    /// in all and a few megabytes. The list is empty after a timeout, and `None` means that the
    /// consumer was closed. A `max` of 0 fails with `InvalidArgument`.
    async fn receive_batch(
        &mut self,
        max: usize,
        timeout: Duration,
    ) -> Result<Option<Vec<Delivery>>>;

    /// What [`ConsumerExt::receive_body`] is built on: waits for a message, and shows its body to
    /// `accept`. False means that the consumer was closed.
    async fn receive_body_with(
        &mut self,
        accept: &mut (dyn for<'b> FnMut(&'b Body) -> Result<()> + Send),
    ) -> Result<bool>;

    /// Turns the consumer into a `Stream`. Its session must be in
    /// [`AckMode::Individual`](crate::AckMode::Individual), so that what a pipeline of tasks has
    /// taken and not finished is never lost. Any other mode fails with `IllegalState`.
    fn into_stream(self: Box<Self>) -> Result<Deliveries>;

    /// Calls `listener` with each message, on a new Tokio task, for as long as the guard lives.
    /// [`ConsumerExt::listen`] takes a closure.
    ///
    /// It fails with `IllegalState` outside a Tokio runtime.
    fn listen_with(
        self: Box<Self>,
        listener: Box<dyn MessageListener>,
        options: ListenOptions,
    ) -> Result<Listening>;

    /// What the consumer's queue or subscription holds, whatever the consumer's selector. On
    /// `multicast://` that is only what this peer holds.
    ///
    /// Cancel safety: it changes nothing.
    async fn backlog(&self) -> Result<Backlog>;

    /// A handle that closes this consumer from another task.
    fn closer(&self) -> Closer;

    /// Ends the consumer. What it has received can still be acknowledged, committed or rolled
    /// back. Closing again does nothing.
    ///
    /// Cancel safety: once polled, it takes effect.
    async fn close(&mut self) -> Result<()>;
}

#[async_trait]
impl<C: Consumer + ?Sized> Consumer for Box<C> {
    fn source(&self) -> &Source {
        (**self).source()
    }

    fn session_key(&self) -> SessionKey {
        (**self).session_key()
    }

    fn receive(&mut self) -> ReceiveFuture<'_> {
        (**self).receive()
    }

    fn receive_timeout(&mut self, timeout: Duration) -> TimedReceiveFuture<'_> {
        (**self).receive_timeout(timeout)
    }

    async fn receive_batch(
        &mut self,
        max: usize,
        timeout: Duration,
    ) -> Result<Option<Vec<Delivery>>> {
        (**self).receive_batch(max, timeout).await
    }

    async fn receive_body_with(
        &mut self,
        accept: &mut (dyn for<'b> FnMut(&'b Body) -> Result<()> + Send),
    ) -> Result<bool> {
        (**self).receive_body_with(accept).await
    }

    fn into_stream(self: Box<Self>) -> Result<Deliveries> {
        (*self).into_stream()
    }

    fn listen_with(
        self: Box<Self>,
        listener: Box<dyn MessageListener>,
        options: ListenOptions,
    ) -> Result<Listening> {
        (*self).listen_with(listener, options)
    }

    async fn backlog(&self) -> Result<Backlog> {
        (**self).backlog().await
    }

    fn closer(&self) -> Closer {
        (**self).closer()
    }

    async fn close(&mut self) -> Result<()> {
        (**self).close().await
    }
}

/// The generic methods of every [`Consumer`].
pub trait ConsumerExt: Consumer {
    /// Waits for a message and gives its body as `T`. `None` means that the consumer was closed.
    ///
    /// A body of another kind fails with `MessageFormat`. In `Auto` and `DupsOk` modes that
    /// message stays next in line, uncounted; in `Client` and `Transacted` modes it counts as
    /// received. `Individual` mode refuses this call, which gives nothing to acknowledge.
    ///
    /// ```
    /// use jms_api::prelude::*;
    /// use jms_api::Object;
    ///
    /// # #[tokio::main] async fn main() -> jms_api::Result<()> {
    /// # let connection = jms_api::connect("mem://").await?;
    /// # let session = connection.create_session(AckMode::Auto).await?;
    /// # let orders = Destination::queue("orders")?;
    /// session.create_producer(&orders).await?.send(Message::object(&[2, 3])?).await?;
    ///
    /// let mut consumer = session.create_consumer(orders.into()).await?;
    /// assert_eq!(consumer.receive_body().await?, Some(Object(vec![2, 3])));
    /// # Ok(()) }
    /// ```
    fn receive_body<T: FromBody + Send>(
        &mut self,
    ) -> impl Future<Output = Result<Option<T>>> + Send {
        async move {
            let mut value = None;
            let mut accept = |body: &Body| T::from_body(body).map(|read| value = Some(read));
            self.receive_body_with(&mut accept).await?;
            Ok(value)
        }
    }

    /// Calls an async closure with each message; see [`MessageListener`]. The closure is cloned
    /// for each call, so it can move what it captures into its future.
    ///
    /// ```
    /// use jms_api::prelude::*;
    ///
    /// # #[tokio::main] async fn main() -> jms_api::Result<()> {
    /// # let connection = jms_api::connect("mem://").await?;
    /// # let session = connection.create_session(AckMode::Auto).await?;
    /// # let orders = Destination::queue("orders")?;
    /// # session.create_producer(&orders).await?.send(Message::text("2 teas")).await?;
    /// let invoices = Destination::queue("invoices")?;
    /// # let mut billed = session.create_consumer((&invoices).into()).await?;
    /// let consumer = session.create_consumer(orders.into()).await?;
    /// let listening = consumer.listen(|order, context| async move {
    ///     context.send(&invoices, Message::text(order.text()?)).await?;
    ///     Ok(())
    /// })?;
    /// // …
    /// # assert_eq!(billed.receive_body::<String>().await?.as_deref(), Some("2 teas"));
    /// listening.close().await?;
    /// # Ok(()) }
    /// ```
    fn listen<F, Fut>(self: Box<Self>, handler: F) -> Result<Listening>
    where
        F: FnOnce(Delivery, ListenerContext) -> Fut + Clone + Send + 'static,
        Fut: Future<Output = ListenerResult> + Send,
    {
        self.listen_with(Box::new(Closure(handler)), ListenOptions::new())
    }
}

impl<C: Consumer + ?Sized> ConsumerExt for C {}
