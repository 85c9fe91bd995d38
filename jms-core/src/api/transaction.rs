//! The transaction guard.

use std::time::Duration;

use bytes::Bytes;

use super::{Consumer, Producer, Session};
use crate::{
    AckMode, Delivery, Destination, Error, ErrorKind, Message, Receipt, Received, Result, Schedule,
    SendOptions, SessionKey,
};

/// A session's open transaction, which rolls back unless it is committed.
///
/// It borrows the session, so no other task can end the transaction. Its methods are those of
/// [`Producer`] and [`Consumer`], with the same cancel safety, and also check that these belong to
/// the session. They fail with `IllegalState` if not, or if the session is not transacted.
///
/// ```
/// use jms_api::prelude::*;
///
/// # #[tokio::main] async fn main() -> jms_api::Result<()> {
/// # let connection = jms_api::connect("mem://").await?;
/// # let mut session = connection.create_session(AckMode::Transacted).await?;
/// # let orders = Destination::queue("orders")?;
/// # session.create_producer(&orders).await?.send(Message::text("2 teas")).await?;
/// # session.commit().await?;
/// let mut orders = session.create_consumer(Source::queue("orders")?).await?;
/// let invoices = session.create_producer(&Destination::queue("invoices")?).await?;
///
/// let mut tx = session.transaction();
/// if let Some(order) = tx.receive(&mut orders).await? {
///     tx.send(&invoices, Message::text(format!("bill for {}", order.text()?))).await?;
/// }
/// tx.commit().await?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use = "a transaction rolls back when it is dropped"]
pub struct Transaction<'a> {
    session: &'a mut dyn Session,
    /// Why a commit must roll back instead: a send that never reached the session.
    refused_send: Option<Error>,
    ended: bool,
}

impl<'a> Transaction<'a> {
    /// Guards the session's open transaction, with whatever it has done so far.
    pub fn new(session: &'a mut dyn Session) -> Self {
        Self { session, refused_send: None, ended: false }
    }

    fn check_member(&self, what: &str, key: SessionKey) -> Result<()> {
        let description = if self.session.ack_mode() != AckMode::Transacted {
            "the session has no transactions; open it with AckMode::Transacted".to_owned()
        } else if key != self.session.key() {
            format!("the {what} belongs to another session; create it on the transaction's own")
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::IllegalState, description))
    }

    /// See [`Consumer::receive`].
    pub async fn receive(
        &mut self,
        consumer: &mut (impl Consumer + ?Sized),
    ) -> Result<Option<Delivery>> {
        self.check_member("consumer", consumer.session_key())?;
        consumer.receive().await
    }

    /// See [`Consumer::receive_timeout`].
    pub async fn receive_timeout(
        &mut self,
        consumer: &mut (impl Consumer + ?Sized),
        timeout: Duration,
    ) -> Result<Received> {
        self.check_member("consumer", consumer.session_key())?;
        consumer.receive_timeout(timeout).await
    }

    /// See [`Consumer::try_receive`].
    pub async fn try_receive(
        &mut self,
        consumer: &mut (impl Consumer + ?Sized),
    ) -> Result<Received> {
        self.receive_timeout(consumer, Duration::ZERO).await
    }

    /// See [`Consumer::receive_batch`].
    pub async fn receive_batch(
        &mut self,
        consumer: &mut (impl Consumer + ?Sized),
        max: usize,
        timeout: Duration,
    ) -> Result<Option<Vec<Delivery>>> {
        self.check_member("consumer", consumer.session_key())?;
        consumer.receive_batch(max, timeout).await
    }

    /// See [`Producer::send`].
    pub fn send<'p>(
        &mut self,
        producer: &'p (impl Producer + ?Sized),
        message: Message,
    ) -> impl Future<Output = Result<Receipt>> + Send + 'p {
        self.send_with(producer, message, SendOptions::new())
    }

    /// See [`Producer::send_with`].
    pub fn send_with<'p>(
        &mut self,
        producer: &'p (impl Producer + ?Sized),
        message: Message,
        options: SendOptions,
    ) -> impl Future<Output = Result<Receipt>> + Send + 'p {
        // Made here and not in the future, so that dropping it unpolled counts as a cancelled send.
        let sending = self
            .check_member("producer", producer.session_key())
            .map(|()| producer.send_with(message, options))
            .inspect_err(|error| self.refused_send = Some(error.clone()));
        async move { sending?.await }
    }

    /// See [`Session::put_record`].
    pub fn put_record(&mut self, key: &str, value: impl Into<Bytes>) -> Result<()> {
        self.session.put_record(key, value.into())
    }

    /// See [`Session::delete_record`].
    pub fn delete_record(&mut self, key: &str) -> Result<()> {
        self.session.delete_record(key)
    }

    /// See [`Session::records`]. This transaction's own changes do not show.
    pub async fn records(&self, prefix: &str) -> Result<Vec<(String, Bytes)>> {
        self.session.records(prefix).await
    }

    /// See [`Session::cancel_delayed`].
    pub async fn cancel_delayed(&mut self, destination: &Destination, key: &str) -> Result<bool> {
        self.transacted()?.cancel_delayed(destination, key).await
    }

    /// See [`Session::put_schedule`].
    pub async fn put_schedule(&mut self, schedule: Schedule) -> Result<()> {
        self.transacted()?.put_schedule(schedule).await
    }

    /// See [`Session::remove_schedule`].
    pub async fn remove_schedule(&mut self, name: &str) -> Result<bool> {
        self.transacted()?.remove_schedule(name).await
    }

    fn transacted(&self) -> Result<&dyn Session> {
        self.check_member("session", self.session.key()).map(|()| &*self.session)
    }

    /// See [`Session::commit`].
    pub async fn commit(mut self) -> Result<()> {
        if let Some(cause) = self.refused_send.take() {
            self.rollback().await?;
            return Err(cause.into_rolled_back());
        }
        let committed = self.session.commit().await;
        self.ended = true;
        committed
    }

    /// See [`Session::rollback`].
    pub async fn rollback(mut self) -> Result<()> {
        let rolled_back = self.session.rollback().await;
        self.ended = true;
        rolled_back
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        if !self.ended {
            self.session.abandon_transaction();
        }
    }
}
