//! What a handler can do while it handles a message.

use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use jms_core::{
    Bytes, Delivery, Destination, Error, ErrorKind, ListenerContext, Message, Receipt,
    ReceivedMessage, Result, Schedule, SendOptions,
};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use super::{HandlerResult, reject};

/// What a handler can do while it handles one message.
///
/// It works until the handler returns. In `Transacted` and `Client` modes, use it from the
/// handler's own task.
#[derive(Clone, Debug)]
pub struct Context(Arc<Call>);

#[derive(Debug)]
struct Call {
    session: ListenerContext,
    message: ReceivedMessage,
    delivery: tokio::sync::Mutex<Option<Delivery>>,
    /// The rest of a batch. The session settles them.
    others: Vec<Delivery>,
    /// Gone once the handler has returned.
    work: Mutex<Option<Work>>,
}

/// What a handler has asked for.
#[derive(Debug, Default)]
pub(super) struct Work {
    /// Whether it has sent or changed something.
    pub(super) has_effects: bool,
    pub(super) reply: Option<Box<(Destination, Message)>>,
}

impl Context {
    pub(super) fn new(delivery: Delivery, others: Vec<Delivery>, session: ListenerContext) -> Self {
        Self(Arc::new(Call {
            session,
            message: delivery.message().clone(),
            delivery: Some(delivery).into(),
            others,
            work: Mutex::new(Some(Work::default())),
        }))
    }

    /// Ends the call, so that a context that was kept cannot add to another message's transaction.
    pub(super) async fn end(&mut self) -> Result<(Delivery, Work)> {
        if let Some(call) = Arc::get_mut(&mut self.0) {
            return call
                .delivery
                .get_mut()
                .take()
                .zip(call.work.get_mut().take())
                .ok_or_else(ended);
        }
        let work = self.0.work.lock().take();
        Box::pin(self.0.delivery.lock()).await.take().zip(work).ok_or_else(ended)
    }

    pub(super) fn session_for_effect(&self) -> Result<&ListenerContext> {
        self.0.work.lock().as_mut().ok_or_else(ended)?.has_effects = true;
        Ok(&self.0.session)
    }

    /// The message that is being handled, with its headers and properties.
    pub fn message(&self) -> &ReceivedMessage {
        &self.0.message
    }

    pub(super) fn messages(&self) -> impl Iterator<Item = &ReceivedMessage> {
        std::iter::once(self.message()).chain(self.0.others.iter().map(Delivery::message))
    }

    /// Decodes an object body, or JSON in a text or bytes body. The error is a [`reject`], so `?`
    /// dead-letters the message with the reason.
    pub fn decode<T: DeserializeOwned>(&self) -> HandlerResult<T> {
        self.message().decode().map_err(reject)
    }

    /// Sends a message. In a transaction it commits together with the one that is being handled.
    ///
    /// Cancel safety: as [`Producer::send`](crate::Producer::send).
    pub async fn send(&self, destination: &Destination, message: Message) -> Result<Receipt> {
        self.send_with(message, SendOptions::new().to(destination)).await
    }

    /// As [`send`](Self::send), with options that must name the destination.
    pub async fn send_with(&self, message: Message, options: SendOptions) -> Result<Receipt> {
        self.session_for_effect()?.send_with(message, options).await
    }

    /// Sets the reply, which goes to the message's `JMSReplyTo` if the handler returns `Ok`. Its
    /// correlation id is the request's, or else the request's message id, unless it has its own.
    ///
    /// If the message names nowhere to reply to, the error is a [`reject`].
    pub fn reply(&self, mut reply: Message) -> HandlerResult {
        let (request, destination) = (self.message(), self.reply_to()?.clone());
        if reply.correlation_id().is_none() {
            let given = request.correlation_id().filter(|id| !id.is_empty());
            let id = given.map_or_else(|| request.message_id().to_string(), str::to_owned);
            reply = reply.with_correlation_id(id);
        }
        self.0.work.lock().as_mut().ok_or_else(ended)?.reply = Some(Box::new((destination, reply)));
        Ok(())
    }

    pub(crate) fn reply_to(&self) -> HandlerResult<&Destination> {
        let missing = || reject("the request has no JMSReplyTo, so it cannot be answered");
        self.message().reply_to().ok_or_else(missing)
    }

    /// See [`Session::put_record`](crate::Session::put_record). It needs a transaction.
    pub fn put_record(&self, key: &str, value: impl Into<Bytes>) -> Result<()> {
        self.session_for_effect()?.put_record(key, value)
    }

    /// See [`Session::delete_record`](crate::Session::delete_record). It needs a transaction.
    pub fn delete_record(&self, key: &str) -> Result<()> {
        self.session_for_effect()?.delete_record(key)
    }

    /// See [`Session::records`](crate::Session::records).
    ///
    /// Cancel safety: it changes nothing.
    pub async fn records(&self, prefix: &str) -> Result<Vec<(String, Bytes)>> {
        self.0.session.records(prefix).await
    }

    /// See [`Session::cancel_delayed`](crate::Session::cancel_delayed).
    pub async fn cancel_delayed(&self, destination: &Destination, key: &str) -> Result<bool> {
        self.session_for_effect()?.cancel_delayed(destination, key).await
    }

    /// See [`Session::put_schedule`](crate::Session::put_schedule).
    pub async fn put_schedule(&self, schedule: Schedule) -> Result<()> {
        self.session_for_effect()?.put_schedule(schedule).await
    }

    /// See [`Session::remove_schedule`](crate::Session::remove_schedule).
    pub async fn remove_schedule(&self, name: &str) -> Result<bool> {
        self.session_for_effect()?.remove_schedule(name).await
    }

    /// See [`Delivery::extend_deadline`].
    ///
    /// Cancel safety: if it is dropped, the deadline may or may not have moved.
    pub async fn extend_deadline(&self, from_now: Duration) -> Result<()> {
        let first = self.0.delivery.lock().await;
        let all = std::iter::once(first.as_ref().ok_or_else(ended)?).chain(&self.0.others);
        let extensions: Vec<_> = all.map(|delivery| delivery.extend_deadline(from_now)).collect();
        try_join_all(extensions).await.map(drop)
    }
}

fn ended() -> Error {
    let description = "this context's handler has returned; finish with a context before that";
    Error::new(ErrorKind::IllegalState, description)
}
