//! A received message, and the right to settle it.

use std::fmt::Display;
use std::ops::Deref;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::lifecycle::{closed, illegal_state};
use super::shared::SessionCore;
use crate::seam::dead_letters::shortened_reason;
use crate::seam::{Command, Few, Outcome, Tag};
use crate::{AckMode, Capability, Error, ReceivedMessage, Result};

/// One hand-over of a message. It dereferences to the [`ReceivedMessage`].
///
/// In [`AckMode::Individual`] it is also the one handle that settles the message: move it to any
/// task, and [`ack`](Self::ack) it there. If it is dropped, the message is redelivered.
///
/// Cancel safety: the methods that settle take effect once polled. Dropped unpolled, they drop the
/// delivery.
///
/// They fail with `IllegalState` if the message is settled already or its session is closed. After
/// `DeadlineExceeded` or `Interrupted`, the message comes again.
///
/// ```
/// use jms_api::prelude::*;
///
/// # #[tokio::main] async fn main() -> jms_api::Result<()> {
/// # let connection = jms_api::connect("mem://").await?;
/// let session = connection.create_session(AckMode::Individual).await?;
/// # let orders = Destination::queue("orders")?;
/// # session.create_producer(&orders).await?.send(Message::text("2 teas")).await?;
/// let mut consumer = session.create_consumer(orders.into()).await?;
/// if let Some(order) = consumer.receive().await? {
///     if order.text()?.is_empty() {
///         order.dead_letter("the order is empty").await?;
///     } else {
///         order.ack().await?;
///     }
/// }
/// # Ok(()) }
/// ```
pub struct Delivery {
    message: ReceivedMessage,
    claim: Claim,
}

enum Claim {
    Settled,
    /// The session settles it, so the delivery must not keep the session alive.
    Sessions(Weak<SessionCore>, Tag),
    Own(Arc<SessionCore>, Tag),
}

impl Delivery {
    #[inline(always)]
    pub(crate) fn new(
        message: ReceivedMessage,
        session: &Arc<SessionCore>,
        tag: Option<Tag>,
    ) -> Self {
        let claim = match (tag, session.mode) {
            (None, _) => Claim::Settled,
            (Some(tag), AckMode::Individual) => Claim::Own(session.clone(), tag),
            (Some(tag), _) => Claim::Sessions(Arc::downgrade(session), tag),
        };
        Self { message, claim }
    }

    pub(crate) fn tag(&self) -> Option<Tag> {
        match self.claim {
            Claim::Settled => None,
            Claim::Sessions(_, tag) | Claim::Own(_, tag) => Some(tag),
        }
    }

    /// The message, which can be cloned and kept.
    pub fn message(&self) -> &ReceivedMessage {
        &self.message
    }

    fn open_claim(&self) -> Result<(Arc<SessionCore>, Tag)> {
        let (session, tag) = match &self.claim {
            Claim::Settled => {
                return Err(illegal_state(
                    "the message was acknowledged as it was received; to decide later, open the \
                     session with AckMode::Individual",
                ));
            }
            Claim::Sessions(session, tag) => {
                (session.upgrade().ok_or_else(|| closed("session"))?, tag)
            }
            Claim::Own(session, tag) => (session.clone(), tag),
        };
        session.check_open()?;
        Ok((session, *tag))
    }

    /// In `Individual` mode, consumes the message and returns when that is safe.
    ///
    /// It does nothing in `Auto`, `DupsOk` and `Transacted` modes. `Client` mode refuses it, since
    /// acknowledging there covers other messages too: call
    /// [`Session::acknowledge`](crate::Session::acknowledge).
    pub async fn ack(self) -> Result<()> {
        let mode = match &self.claim {
            Claim::Settled => return Ok(()),
            Claim::Own(..) => AckMode::Individual,
            Claim::Sessions(..) => self.open_claim()?.0.mode,
        };
        match mode {
            AckMode::Individual => self.settle(Outcome::Acknowledge).await,
            AckMode::Client => Err(illegal_state(
                "this session acknowledges all its messages at once; call Session::acknowledge, or \
                 open it with AckMode::Individual",
            )),
            AckMode::Auto | AckMode::DupsOk | AckMode::Transacted => Ok(()),
        }
    }

    /// Gives the message back as failed, to be retried by its
    /// [`RedeliveryPolicy`](crate::RedeliveryPolicy).
    ///
    /// Like [`retry_after`](Self::retry_after) and [`dead_letter`](Self::dead_letter), it works on
    /// any message that is not acknowledged yet, and takes it out of the session's transaction.
    pub async fn retry(self) -> Result<()> {
        self.settle(Outcome::Retry).await
    }

    /// Gives back a message that nothing has acted on, such as the rest of a batch. It takes its old
    /// place at once, spends no attempt and is not flagged redelivered.
    pub async fn release(self) -> Result<()> {
        self.settle(Outcome::Release).await
    }

    /// As [`retry`](Self::retry), and says what went wrong. An operator sees the error while the
    /// message backs off, and the dead letter quotes the last one.
    pub async fn fail(self, error: impl Display) -> Result<()> {
        let outcome = self.open_claim()?.0.outcome_of_failure(self.is_last_attempt(), error);
        self.settle(outcome).await
    }

    /// As [`retry`](Self::retry), with this wait instead of the policy's. The attempt counts, and
    /// the policy says whether other messages may pass meanwhile.
    pub async fn retry_after(self, wait: Duration) -> Result<()> {
        self.open_claim()?.0.connection.require(Capability::RedeliveryControl)?;
        self.settle(Outcome::RetryAfter(wait)).await
    }

    /// Gives the message back until `wait` has passed, and spends no attempt. Other messages go on
    /// meanwhile, except those of its group. It returns when that is safe, so the wait outlives a
    /// restart.
    pub async fn snooze(self, wait: Duration) -> Result<()> {
        self.open_claim()?.0.connection.require(Capability::Snoozing)?;
        self.settle(Outcome::Snooze(wait)).await
    }

    /// Moves the message to its dead-letter queue, and returns when that is safe. A message that
    /// is in one already stays there, and the call fails.
    pub async fn dead_letter(self, reason: impl Into<String>) -> Result<()> {
        self.open_claim()?.0.connection.require(Capability::RedeliveryControl)?;
        let reason = shortened_reason(&reason.into()).to_owned();
        self.settle(Outcome::DeadLetter(reason)).await
    }

    async fn settle(mut self, outcome: Outcome) -> Result<()> {
        let (session, tag) = self.open_claim()?;
        self.claim = Claim::Settled;
        if outcome == Outcome::Acknowledge && session.acknowledge_later(Some(tag)) {
            return Ok(());
        }
        let was_held =
            Box::pin(session.settle_held(Some(tag), Some(&self.message), outcome, false)).await?;
        if was_held { Ok(()) } else { Err(settled_already()) }
    }

    /// Moves the message's [processing deadline](crate::Source::processing_deadline) to this long
    /// from now. It fails with `DeadlineExceeded` if the deadline has passed.
    ///
    /// Cancel safety: once polled, it takes effect.
    pub async fn extend_deadline(&self, from_now: Duration) -> Result<()> {
        let (session, tag) = self.open_claim()?;
        session.connection.require(Capability::ProcessingDeadlines)?;
        if !session.unsettled.lock().holds(tag) {
            return Err(settled_already());
        }
        session.call(Command::ExtendDeadline { session: session.id, tag, from_now }).await.map(drop)
    }
}

fn settled_already() -> Error {
    illegal_state("the session has already acknowledged or returned this message")
}

impl Deref for Delivery {
    type Target = ReceivedMessage;

    fn deref(&self) -> &ReceivedMessage {
        &self.message
    }
}

/// A delivery that is settled already, for testing a handler without a provider.
impl From<ReceivedMessage> for Delivery {
    fn from(message: ReceivedMessage) -> Self {
        Self { message, claim: Claim::Settled }
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        let Claim::Own(session, tag) = &self.claim else { return };
        let was_held = session.unsettled.lock().let_go(*tag);
        if was_held {
            session.settle(Few::one(*tag), Outcome::Retry, true);
        }
    }
}

impl std::fmt::Debug for Delivery {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Delivery").field(&self.message).finish()
    }
}
