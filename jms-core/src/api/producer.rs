//! Producers.

use std::fmt::Debug;

use async_trait::async_trait;

use crate::session::joining::Joining;
use crate::{Destination, Message, Result, SendFuture, SendOptions, SessionKey, StartSend};

/// Sends messages. Tasks can share one.
///
/// In a transacted session a send only adds to the transaction, and one that fails or is cancelled
/// makes the commit roll back.
///
/// ```
/// use jms_api::prelude::*;
///
/// # #[tokio::main] async fn main() -> jms_api::Result<()> {
/// # let connection = jms_api::connect("mem://").await?;
/// # let session = connection.create_session(AckMode::Auto).await?;
/// let producer = session.create_producer(&Destination::queue("orders")?).await?;
/// let receipt = producer.send(Message::text("2 teas")).await?;
/// println!("sent {}", receipt.message_id);
///
/// let urgent = SendOptions::new().priority(Priority::HIGHEST);
/// producer.send_with(Message::text("1 coffee"), urgent).await?;
/// # Ok(()) }
/// ```
#[async_trait]
pub trait Producer: Debug + Send + Sync {
    /// The destination, unless each send names its own.
    fn destination(&self) -> Option<&Destination>;

    /// The identity of the producer's session.
    fn session_key(&self) -> SessionKey;

    /// Sends a message. `Ok` means that it is as safe as its delivery mode asks: a persistent
    /// message is on disk. If the destination is full, the send waits for room.
    ///
    /// It fails with `LimitExceeded` for a message that is too large, `ResourceAllocation` if no
    /// room comes in time, and `InvalidDestination` for a temporary destination that has gone. After
    /// `OutcomeUnknown` the message may have been sent; a [key](SendOptions::dedup_key) makes it
    /// safe to send again.
    ///
    /// Cancel safety: a send that is dropped unpolled, or while it waits for room, sends nothing.
    /// One that is dropped later may have been sent, once.
    fn send(&self, message: Message) -> SendFuture<'_> {
        self.send_with(message, SendOptions::new())
    }

    /// As [`send`](Self::send), from a producer that has no destination of its own.
    fn send_to(&self, destination: &Destination, message: Message) -> SendFuture<'_> {
        self.send_with(message, SendOptions::new().to(destination))
    }

    /// As [`send`](Self::send), with settings for this message alone.
    fn send_with(&self, message: Message, options: SendOptions) -> SendFuture<'_>;

    /// Sends without waiting for the confirmation, so that many messages share one disk sync or
    /// round trip.
    ///
    /// Awaiting this fixes the message's place in the order, and waits while too much is
    /// unconfirmed. It gives a [`Completion`](crate::Completion), which ends as
    /// [`send`](Self::send) would have. A producer's completions end in the order of its sends.
    ///
    /// ```
    /// use jms_api::prelude::*;
    ///
    /// # #[tokio::main] async fn main() -> jms_api::Result<()> {
    /// # let connection = jms_api::connect("mem://").await?;
    /// # let session = connection.create_session(AckMode::Auto).await?;
    /// # let orders = Destination::queue("orders")?;
    /// # let producer = session.create_producer(&orders).await?;
    /// let mut completions = Vec::new();
    /// for n in 0..1000 {
    ///     completions.push(producer.start_send(Message::text(n.to_string())).await?);
    /// }
    /// for completion in completions {
    ///     completion.await?;
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// Cancel safety: if this is dropped before it gives the completion, nothing is sent.
    fn start_send(&self, message: Message) -> StartSend<'_> {
        self.start_send_with(message, SendOptions::new())
    }

    /// As [`start_send`](Self::start_send), with settings for this message alone.
    fn start_send_with(&self, message: Message, options: SendOptions) -> StartSend<'_>;

    /// Waits for every send so far, and reports the first failure whose completion was dropped.
    ///
    /// Cancel safety: it changes nothing.
    async fn flush(&self) -> Result<()>;

    /// Refuses further sends, and [flushes](Self::flush). Closing again does nothing.
    ///
    /// Cancel safety: the producer is closed from the first poll, and its sends go on.
    async fn close(&self) -> Result<()>;

    /// For sending in an SQL transaction.
    #[doc(hidden)]
    fn joining(&self) -> Joining<'_> {
        Joining::default()
    }
}

#[async_trait]
impl<P: Producer + ?Sized> Producer for Box<P> {
    fn destination(&self) -> Option<&Destination> {
        (**self).destination()
    }

    fn session_key(&self) -> SessionKey {
        (**self).session_key()
    }

    fn send_with(&self, message: Message, options: SendOptions) -> SendFuture<'_> {
        (**self).send_with(message, options)
    }

    fn start_send_with(&self, message: Message, options: SendOptions) -> StartSend<'_> {
        (**self).start_send_with(message, options)
    }

    async fn flush(&self) -> Result<()> {
        (**self).flush().await
    }

    async fn close(&self) -> Result<()> {
        (**self).close().await
    }

    fn joining(&self) -> Joining<'_> {
        (**self).joining()
    }
}
