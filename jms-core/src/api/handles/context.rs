//! What a listener can do with its session.

use std::sync::Arc;
use std::time::Duration;

use super::consumer::ConsumerHandle;
use crate::runtime::current_runtime;
use crate::seam::Opaque;
use crate::session::fetching::ConsumerCore;
use crate::session::lifecycle::Phase;
use crate::session::producer::ProducerCore;
use crate::session::send::SendFuture;
use crate::session::shared::SessionCore;
use crate::{
    Bytes, Consumer, Delivery, Destination, Message, Producer, Result, Schedule, SendOptions,
    Source,
};

/// What a listener can do with its session. A listener that captured the session itself would keep
/// it alive for ever.
///
/// Its methods are those of [`Session`](crate::Session) and [`Producer`], with the same cancel
/// safety. In `Client` and `Transacted` modes, call them from the listener's own task.
#[derive(Clone)]
pub struct ListenerContext(Arc<Inner>);

struct Inner {
    producer: ProducerCore,
    consumer: Arc<ConsumerCore>,
    source: Source,
}

impl ListenerContext {
    pub(super) fn new(handle: &ConsumerHandle) -> Self {
        let (consumer, source) = (handle.core.clone(), handle.source().clone());
        let producer = ProducerCore::of_session(&consumer.session);
        Self(Arc::new(Inner { producer, consumer, source }))
    }

    fn session(&self) -> &SessionCore {
        &self.0.consumer.session
    }

    /// Receives more from the listener's own consumer, as [`Consumer::receive_batch`] does. It is for
    /// the container's batches, in the modes that settle all of a session's messages at once.
    #[doc(hidden)]
    pub async fn receive_batch(
        &self,
        max: usize,
        timeout: Duration,
    ) -> Result<Option<Vec<Delivery>>> {
        self.0.consumer.receive_batch(&self.0.source, max, timeout).await
    }

    /// Has the session's transaction commit together with an SQL transaction of its provider's.
    #[doc(hidden)]
    pub fn is_closing(&self) -> bool {
        self.session().phase() != Phase::Open
    }

    #[doc(hidden)]
    pub fn enlist(&self, sql: Opaque) -> Result<()> {
        self.session().enlist(sql)
    }

    /// Sends a message. In a transacted session it commits together with the listener's message.
    pub fn send(&self, destination: &Destination, message: Message) -> SendFuture<'_> {
        self.0.producer.send_to(destination, message)
    }

    /// As [`send`](Self::send), with options that must name the destination.
    pub fn send_with(&self, message: Message, options: SendOptions) -> SendFuture<'_> {
        self.0.producer.send_with(message, options)
    }

    /// See [`Session::put_record`](crate::Session::put_record).
    pub fn put_record(&self, key: &str, value: impl Into<Bytes>) -> Result<()> {
        self.session().change_record(key, Some(value.into()))
    }

    /// See [`Session::delete_record`](crate::Session::delete_record).
    pub fn delete_record(&self, key: &str) -> Result<()> {
        self.session().change_record(key, None)
    }

    /// See [`Session::records`](crate::Session::records).
    pub async fn records(&self, prefix: &str) -> Result<Vec<(String, Bytes)>> {
        self.session().records(prefix).await
    }

    /// See [`Session::cancel_delayed`](crate::Session::cancel_delayed).
    pub async fn cancel_delayed(&self, destination: &Destination, key: &str) -> Result<bool> {
        self.session().cancel_delayed(destination, key).await
    }

    /// See [`Session::put_schedule`](crate::Session::put_schedule).
    pub async fn put_schedule(&self, schedule: Schedule) -> Result<()> {
        self.session().put_schedule(schedule).await
    }

    /// See [`Session::remove_schedule`](crate::Session::remove_schedule).
    pub async fn remove_schedule(&self, name: &str) -> Result<bool> {
        self.session().remove_schedule(name).await
    }

    /// Discards the transaction, if there is one, and [snoozes](Delivery::snooze) every message that
    /// the session holds.
    pub async fn snooze(&self, wait: Duration) -> Result<()> {
        self.session().snooze_everything(wait).await
    }

    /// See [`Session::acknowledge`](crate::Session::acknowledge).
    pub async fn acknowledge(&self) -> Result<()> {
        self.session().acknowledge_all().await
    }

    /// See [`Session::recover`](crate::Session::recover). The current message returns too.
    pub async fn recover(&self) -> Result<()> {
        self.session().recover().await
    }

    /// See [`Session::commit`](crate::Session::commit).
    pub async fn commit(&self) -> Result<()> {
        self.session().commit(None).await
    }

    /// As [`commit`](Self::commit), as the last thing that the listener does with its message.
    #[doc(hidden)]
    pub async fn commit_last(&self) -> Result<()> {
        self.session().commit(Some(self.0.consumer.id)).await
    }

    /// See [`Session::rollback`](crate::Session::rollback).
    pub async fn rollback(&self) -> Result<()> {
        self.session().rollback().await
    }

    /// Closes the listener's consumer, without waiting. This call is still settled as usual.
    pub fn close_consumer(&self) {
        self.0.consumer.shut(false);
    }

    /// Has the connection closed, without waiting. Listeners that are running finish first, and
    /// their messages are settled as usual.
    pub fn request_close(&self) -> Result<()> {
        let (runtime, connection) = (current_runtime()?, self.session().connection.clone());
        connection.life.advance_to(Phase::Closing);
        runtime.spawn(async move {
            if let Err(error) = connection.close().await {
                tracing::warn!(%error, "the connection did not close cleanly");
            }
        });
        Ok(())
    }
}

opaque_debug!(ListenerContext);
