//! A producer as its owner holds it.

use std::sync::atomic::Ordering;

use async_trait::async_trait;

use crate::session::joining::Joining;
use crate::session::producer::ProducerCore;
use crate::{
    Destination, Message, Producer, Result, SendFuture, SendOptions, SessionKey, StartSend,
};

#[async_trait]
impl Producer for ProducerCore {
    fn destination(&self) -> Option<&Destination> {
        self.defaults.destination.as_ref()
    }

    fn session_key(&self) -> SessionKey {
        self.session.key
    }

    fn send_with(&self, message: Message, options: SendOptions) -> SendFuture<'_> {
        SendFuture::of(self, message, options)
    }

    fn start_send_with(&self, message: Message, options: SendOptions) -> StartSend<'_> {
        StartSend::of(self, message, options)
    }

    fn joining(&self) -> Joining<'_> {
        Joining(Some(self))
    }

    async fn flush(&self) -> Result<()> {
        self.check_open()?;
        self.pipeline.flush().await
    }

    async fn close(&self) -> Result<()> {
        self.closed.store(true, Ordering::Release);
        self.pipeline.drain(&self.session).await;
        self.pipeline.take_failure().map_or(Ok(()), Err)
    }
}

opaque_debug!(ProducerCore);
