//! A consumer as a `Stream`.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures::stream::{FusedStream, Stream};

use super::consumer::{Closer, ConsumerHandle};
use crate::session::fetching::Want;
use crate::{Consumer, Delivery, Result};

/// A consumer's messages as a `Stream`. Each must be [acknowledged](Delivery::ack), and one that is
/// dropped is redelivered.
///
/// The stream ends when the consumer closes, and after its first error. Reading it is cancel safe,
/// and dropping it closes the consumer.
///
/// ```
/// # use jms_api::{Consumer, Result};
/// # use futures::TryStreamExt;
/// # async fn example(consumer: Box<dyn Consumer>) -> Result<()> {
/// consumer
///     .into_stream()?
///     .try_for_each_concurrent(16, |delivery| async move {
///         println!("{}", delivery.text()?);
///         delivery.ack().await
///     })
///     .await
/// # }
/// ```
#[must_use = "streams do nothing unless polled"]
pub struct Deliveries {
    consumer: ConsumerHandle,
    ended: bool,
}

impl Deliveries {
    pub(super) fn new(consumer: ConsumerHandle) -> Self {
        Self { consumer, ended: false }
    }

    /// A handle that ends the stream from another task.
    pub fn closer(&self) -> Closer {
        self.consumer.closer()
    }
}

impl Stream for Deliveries {
    type Item = Result<Delivery>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.ended {
            return Poll::Ready(None);
        }
        let want = Want { may_wander: true, ..Want::ONE };
        let outcome = ready!(self.consumer.core.poll_receive(cx, want, false));
        let item = outcome.map(|outcome| outcome.into_received().into_delivery()).transpose();
        // A stream's reader may pause between polls, so the span does not cover the wait.
        if let Some(item) = &item
            && let Some(mut operation) = self.consumer.core.begin_receiving(self.consumer.source())
        {
            item.iter().for_each(|delivery| operation.note_delivered(delivery));
            operation.end_with(item);
        }
        self.ended = !matches!(item, Some(Ok(_)));
        Poll::Ready(item)
    }
}

impl FusedStream for Deliveries {
    fn is_terminated(&self) -> bool {
        self.ended
    }
}

opaque_debug!(Deliveries);
