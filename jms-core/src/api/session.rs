//! Sessions and their acknowledgement modes.

use std::fmt::Debug;

use async_trait::async_trait;
use bytes::Bytes;

use super::{BrowseOptions, Browser, Consumer, Producer, Transaction};
use crate::{
    AckMode, Destination, Error, ErrorKind, Result, Schedule, SendOptions, SessionKey, Source,
    StoredSchedule,
};

/// One ordered line of work: its sends keep their order, and its receives share one mode of
/// acknowledgement or one transaction. Give each task its own.
///
/// Its producers and consumers keep it alive. Only [`close`](Self::close) ends them.
///
/// Cancel safety: if a `create_` call is dropped, what it made meanwhile is closed. A durable
/// subscription or a temporary destination that it made stays.
///
/// ```
/// use jms_api::prelude::*;
///
/// # #[tokio::main] async fn main() -> jms_api::Result<()> {
/// # let connection = jms_api::connect("mem://").await?;
/// let mut session = connection.create_session(AckMode::Client).await?;
/// let orders = Destination::queue("orders")?;
/// session.create_producer(&orders).await?.send(Message::text("2 teas")).await?;
///
/// let mut consumer = session.create_consumer(orders.into()).await?;
/// consumer.receive().await?;
/// session.recover().await?; // it comes again
/// assert!(consumer.receive().await?.is_some_and(|order| order.is_redelivered()));
/// session.acknowledge().await?;
/// # Ok(()) }
/// ```
#[async_trait]
pub trait Session: Debug + Send + Sync {
    /// The mode that the session was opened with.
    fn ack_mode(&self) -> AckMode;

    /// The session's identity.
    fn key(&self) -> SessionKey;

    /// Makes a producer for one destination. A pattern of topics fails with `InvalidDestination`.
    async fn create_producer(&self, destination: &Destination) -> Result<Box<dyn Producer>> {
        self.create_producer_with(SendOptions::new().to(destination)).await
    }

    /// Makes a producer with these defaults. If they name no destination, each send must.
    async fn create_producer_with(&self, defaults: SendOptions) -> Result<Box<dyn Producer>>;

    /// Makes a consumer. A subscription gets every message that is sent after this returns.
    ///
    /// It fails with `InvalidSelector` for a selector that does not parse, `InvalidDestination` for
    /// a temporary destination that is not this connection's, and `IllegalState` for a durable
    /// subscription that is in use or lacks its client id.
    async fn create_consumer(&self, source: Source) -> Result<Box<dyn Consumer>>;

    /// Makes a browser of a queue's waiting messages. A topic fails with `InvalidDestination`.
    async fn create_browser(&self, queue: &Destination) -> Result<Box<dyn Browser>> {
        self.create_browser_with(queue, BrowseOptions::new()).await
    }

    /// Makes a browser with a selector, for an operator, or of a topic's messages.
    async fn create_browser_with(
        &self,
        queue: &Destination,
        options: BrowseOptions,
    ) -> Result<Box<dyn Browser>>;

    /// Makes a queue that ends with the connection. Anyone can send to it, and only this
    /// connection can consume.
    async fn create_temporary_queue(&self) -> Result<Destination>;

    /// Makes a topic that ends with the connection. Anyone can send to it, and only this
    /// connection can subscribe.
    async fn create_temporary_topic(&self) -> Result<Destination>;

    /// Deletes one of the connection's temporary destinations.
    ///
    /// It fails with `IllegalState` while that has consumers, and with `InvalidDestination` for any
    /// other destination.
    ///
    /// Cancel safety: once polled, it takes effect.
    async fn delete_temporary(&self, destination: &Destination) -> Result<()>;

    /// Deletes a durable subscription and its backlog.
    ///
    /// It fails with `IllegalState` while that has a consumer or an unsettled message, and with
    /// `InvalidDestination` if there is none of this name.
    ///
    /// Cancel safety: once polled, it takes effect.
    async fn unsubscribe(&self, name: &str) -> Result<()>;

    /// In [`AckMode::Client`], acknowledges all that the session has received, on every consumer,
    /// and returns when that is safe. It does nothing in `Auto`, `DupsOk` and `Transacted`, and is
    /// refused in `Individual`.
    ///
    /// Cancel safety: once polled, it takes effect.
    async fn acknowledge(&mut self) -> Result<()>;

    /// Returns every unacknowledged message, to be delivered again from the oldest. It is refused
    /// in a transacted session.
    ///
    /// Cancel safety: once polled, it takes effect.
    async fn recover(&mut self) -> Result<()>;

    /// A guard over the open transaction, which rolls it back if it is dropped uncommitted.
    /// Prefer it to [`commit`](Self::commit): an early return or a cancelled task cannot then
    /// leave half its work for the next commit.
    fn transaction(&mut self) -> Transaction<'_>;

    /// Publishes the transaction's sends and acknowledges its receives, as one.
    ///
    /// It fails with `TransactionRolledBack` if nothing happened, which includes any transaction
    /// with a failed or cancelled send, and with `OutcomeUnknown` if that cannot be told.
    ///
    /// Cancel safety: once polled, the transaction ends whole, but either way.
    async fn commit(&mut self) -> Result<()>;

    /// Discards the transaction's sends and returns its receives.
    ///
    /// Cancel safety: once polled, it takes effect.
    async fn rollback(&mut self) -> Result<()>;

    /// Rolls back without waiting, for code that cannot await, such as `Drop`.
    fn abandon_transaction(&mut self);

    /// Sets a keyed record when the transaction commits. Keys are up to 1 KiB, values up to
    /// 64 KiB, and all clients of a store share them.
    ///
    /// It fails with `IllegalState` unless the session is transacted. A record that is refused, as
    /// with `LimitExceeded`, makes the commit roll back.
    fn put_record(&mut self, key: &str, value: Bytes) -> Result<()>;

    /// Deletes a keyed record when the transaction commits.
    fn delete_record(&mut self, key: &str) -> Result<()>;

    /// The committed keyed records whose keys begin with `prefix`, in key order.
    ///
    /// Cancel safety: it changes nothing.
    async fn records(&self, prefix: &str) -> Result<Vec<(String, Bytes)>>;

    /// Cancels the message that waits in `destination` under this [key](SendOptions::delay_key). True
    /// means that it will never be delivered. False means that none waits: it has become due, or was
    /// never sent.
    ///
    /// In a transacted session it takes effect at the commit. If the message becomes due before that,
    /// the commit rolls back, so the answer always holds.
    ///
    /// Cancel safety: once polled, it may take effect. In a transaction, a call that is dropped or
    /// fails makes the commit roll back.
    async fn cancel_delayed(&self, _destination: &Destination, _key: &str) -> Result<bool> {
        Err(not_passed_on("cancel_delayed"))
    }

    /// Stores a schedule, in place of any with its name. If their recurrences are the same, the next
    /// occurrence stays as it is, so a program can put its schedules at every start.
    ///
    /// In a transacted session it takes effect at the commit.
    ///
    /// Cancel safety: as [`cancel_delayed`](Self::cancel_delayed).
    async fn put_schedule(&self, _schedule: Schedule) -> Result<()> {
        Err(not_passed_on("put_schedule"))
    }

    /// Deletes a schedule, and says whether there was one. What it has sent stays.
    ///
    /// In a transacted session it takes effect at the commit.
    ///
    /// Cancel safety: as [`cancel_delayed`](Self::cancel_delayed).
    async fn remove_schedule(&self, _name: &str) -> Result<bool> {
        Err(not_passed_on("remove_schedule"))
    }

    /// The committed schedules, in the order of their names.
    ///
    /// Cancel safety: it changes nothing.
    async fn schedules(&self) -> Result<Vec<StoredSchedule>> {
        Err(not_passed_on("schedules"))
    }

    /// Waits for a running listener and for pipelined sends, then closes the session's children,
    /// rolls back, and returns unacknowledged messages. Closing again does nothing.
    ///
    /// It reports a failed send or automatic acknowledgement that nothing else has reported. If
    /// the session has listeners, a listener of the same connection gets `IllegalState`.
    ///
    /// Cancel safety: the rest is done by the next `close`, or when the last handle is dropped.
    async fn close(&self) -> Result<()>;
}

fn not_passed_on(method: &str) -> Error {
    let description =
        format!("this wrapper of a session does not pass {method} on; add that to it");
    Error::new(ErrorKind::Unsupported, description)
}

/// The generic methods of every [`Session`].
pub trait SessionExt: Session {
    /// As [`create_consumer`](Session::create_consumer), from a [`Destination`] as well as a
    /// [`Source`]. It takes what `Container::builder` takes.
    fn consumer(
        &self,
        source: impl Into<Source>,
    ) -> impl Future<Output = Result<Box<dyn Consumer>>> + Send {
        self.create_consumer(source.into())
    }
}

impl<S: Session + ?Sized> SessionExt for S {}
