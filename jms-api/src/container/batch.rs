//! Handling many messages in one call.
//!
//! A batch that fails does not say which message is to blame. So it goes back whole, and a message
//! that has failed before is always handled alone. That needs no memory of the failure, and
//! so also holds across processes and crashes.

use std::time::Duration;

use jms_core::{
    Bytes, Delivery, Destination, ListenerContext, Message, Receipt, ReceivedMessage, Result,
    Schedule, SendOptions,
};
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::{Container, ContainerBuilder, Context, HandlerResult, reject};

#[derive(Clone, Copy, Debug)]
pub(super) struct Batching {
    pub(super) max: usize,
    linger: Duration,
}

impl Batching {
    /// The messages that join `first`.
    pub(super) async fn fill(self, first: &Delivery, session: &ListenerContext) -> Vec<Delivery> {
        let (began, mut others) = (Instant::now(), Vec::new());
        while !goes_alone(first) && others.len() + 1 < self.max {
            let (room, left) =
                (self.max - 1 - others.len(), self.linger.saturating_sub(began.elapsed()));
            // A session at its limit has a full batch. Any other error comes again at the commit.
            let mut more =
                session.receive_batch(room, left).await.ok().flatten().unwrap_or_default();
            let surplus = more.split_off(more.iter().position(goes_alone).unwrap_or(more.len()));
            let is_over = more.is_empty() || !surplus.is_empty();
            others.append(&mut more);
            // A release that fails has lost its connection, which returns the message too.
            futures::future::join_all(surplus.into_iter().map(Delivery::release)).await;
            if is_over {
                break;
            }
        }
        others
    }
}

fn goes_alone(delivery: &Delivery) -> bool {
    delivery.delivery_count() > 1 + delivery.snoozes() || delivery.is_last_attempt()
}

impl ContainerBuilder {
    /// Starts the container with an async closure that gets up to `max` messages at a time. Once a
    /// worker has one message, it waits for at most `linger` to fill the batch.
    ///
    /// The batch and what the handler sends commit in one transaction. If the handler fails or
    /// rejects, each message comes again in a batch of its own, so only a bad one is retried further
    /// and dead-lettered. A [`snooze`](super::snooze) puts the whole batch off.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// use jms_api::prelude::*;
    ///
    /// # #[tokio::main] async fn main() -> jms_api::Result<()> {
    /// # let factory = jms_api::factory("mem://").await?;
    /// let archive = Container::builder(factory, Source::queue("events")?)
    ///     .start_batch(100, Duration::from_millis(50), |events, _| async move {
    ///         println!("storing {} events", events.len());
    ///         Ok(())
    ///     })
    ///     .await?;
    /// # archive.shutdown().await }
    /// ```
    pub async fn start_batch<F, Fut>(
        mut self,
        max: usize,
        linger: Duration,
        handler: F,
    ) -> Result<Container>
    where
        F: FnOnce(Vec<ReceivedMessage>, BatchContext) -> Fut + Clone + Send + 'static,
        Fut: Future<Output = HandlerResult> + Send,
    {
        self.batching = Some(Batching { max, linger });
        self.start(|_, context| {
            handler(context.messages().cloned().collect(), BatchContext(context))
        })
        .await
    }

    /// As [`start_batch`](Self::start_batch), with each body [decoded](Context::decode) as `T`. A
    /// message that cannot be is dead-lettered with the reason, and the handler never sees it.
    pub async fn start_batch_typed<T, F, Fut>(
        self,
        max: usize,
        linger: Duration,
        handler: F,
    ) -> Result<Container>
    where
        T: DeserializeOwned + Send,
        F: FnOnce(Vec<T>, BatchContext) -> Fut + Clone + Send + 'static,
        Fut: Future<Output = HandlerResult> + Send,
    {
        self.start_batch(max, linger, |messages, context| async move {
            let values: Result<_> = messages.iter().map(ReceivedMessage::decode).collect();
            handler(values.map_err(reject)?, context).await
        })
        .await
    }
}

/// What a handler can do while it handles a batch. Its methods are those of [`Context`].
#[derive(Clone, Debug)]
pub struct BatchContext(Context);

impl BatchContext {
    /// The messages that are being handled, in order, with their headers and properties.
    pub fn messages(&self) -> impl Iterator<Item = &ReceivedMessage> {
        self.0.messages()
    }

    /// Sends a message. In a transaction it commits together with the batch.
    pub async fn send(&self, destination: &Destination, message: Message) -> Result<Receipt> {
        self.0.send(destination, message).await
    }

    /// As [`send`](Self::send), with options that must name the destination.
    pub async fn send_with(&self, message: Message, options: SendOptions) -> Result<Receipt> {
        self.0.send_with(message, options).await
    }

    /// See [`Context::put_record`].
    pub fn put_record(&self, key: &str, value: impl Into<Bytes>) -> Result<()> {
        self.0.put_record(key, value)
    }

    /// See [`Context::delete_record`].
    pub fn delete_record(&self, key: &str) -> Result<()> {
        self.0.delete_record(key)
    }

    /// See [`Context::records`].
    pub async fn records(&self, prefix: &str) -> Result<Vec<(String, Bytes)>> {
        self.0.records(prefix).await
    }

    /// See [`Context::cancel_delayed`].
    pub async fn cancel_delayed(&self, destination: &Destination, key: &str) -> Result<bool> {
        self.0.cancel_delayed(destination, key).await
    }

    /// See [`Context::put_schedule`].
    pub async fn put_schedule(&self, schedule: Schedule) -> Result<()> {
        self.0.put_schedule(schedule).await
    }

    /// See [`Context::remove_schedule`].
    pub async fn remove_schedule(&self, name: &str) -> Result<bool> {
        self.0.remove_schedule(name).await
    }

    /// Moves the deadline of every message in the batch; see [`Delivery::extend_deadline`].
    pub async fn extend_deadline(&self, from_now: Duration) -> Result<()> {
        self.0.extend_deadline(from_now).await
    }
}
