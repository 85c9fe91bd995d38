//! Containers whose handlers return a reply.

use jms_core::{Body, Message, ReceivedMessage, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::container::{Container, ContainerBuilder, Context, HandlerResult};

impl ContainerBuilder {
    /// As [`start`](Self::start), with a closure that returns the [reply](Context::reply). A
    /// request without `JMSReplyTo` is dead-lettered unhandled, and the reply to a requestor that
    /// has gone is dropped.
    pub async fn respond<F, Fut>(self, handler: F) -> Result<Container>
    where
        F: FnOnce(ReceivedMessage, Context) -> Fut + Clone + Send + 'static,
        Fut: Future<Output = HandlerResult<Message>> + Send,
    {
        self.start(|request, context| async move {
            context.reply_to()?;
            context.reply(handler(request, context.clone()).await?)
        })
        .await
    }

    /// As [`respond`](Self::respond), with each request [decoded](Context::decode). The reply is
    /// JSON, in the kind of body that the request had: an object, text or bytes.
    pub async fn respond_typed<T, R, F, Fut>(self, handler: F) -> Result<Container>
    where
        T: DeserializeOwned + Send,
        R: Serialize,
        F: FnOnce(T, Context) -> Fut + Clone + Send + 'static,
        Fut: Future<Output = HandlerResult<R>> + Send,
    {
        self.respond(|request, context| async move {
            let value = context.decode()?;
            let reply = handler(value, context).await?;
            Ok(match request.body() {
                Body::Text(_) => Message::text(serde_json::to_string(&reply)?),
                Body::Bytes(_) => Message::bytes(serde_json::to_vec(&reply)?),
                _ => Message::object(&reply)?,
            })
        })
        .await
    }
}
