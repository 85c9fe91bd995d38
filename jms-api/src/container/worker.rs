//! One worker: it calls its handler with a message, and settles that message.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use jms_core::internal::{reason_at_the_limit, shortened_reason};
use jms_core::{
    AckMode, Capability, Connection, Delivery, Destination, Error, ErrorKind,
    ListenerContext as Session, ListenerResult, Message, MessageListener, SendOptions, async_trait,
};
use tokio_util::sync::CancellationToken;

use super::handler::{caught, rejection_in};
use super::supervisor::{Backoff, Pool, Slot};
use super::{Context, HandlerResult, reject};
use crate::copies::dead_letter;

/// For a rejected message that can only stay where it is, at a provider that may not back off.
const PAUSE_BEFORE_RETURN: Duration = Duration::from_secs(1);

/// Other processes do not know what this one has found out about a requestor. After this many
/// deliveries of a request, none of them lets the reply hold up the commit.
const DELIVERIES_WITH_ATOMIC_REPLY: u32 = 2;

/// In a transaction it commits and rolls back itself. In `Auto` and `DupsOk` modes the listener's
/// result settles the message.
pub(super) struct Worker {
    pub(super) pool: Arc<Pool>,
    pub(super) slot: Slot,
    pub(super) mode: AckMode,
    pub(super) connection: Arc<dyn Connection>,
    pub(super) closing: CancellationToken,
}

#[async_trait]
impl MessageListener for Worker {
    async fn on_message(&mut self, delivery: Delivery, session: Session) -> ListenerResult {
        let control = &self.pool.control;
        let work = async {
            let outcome = self.process(delivery, &session).await;
            if outcome.is_err() {
                self.give_back(&session).await;
            }
            outcome
        };
        // The connection is closing by then, which returns the message.
        let Some(outcome) = control.abort.run_until_cancelled(work).await else {
            control.cancelled_calls.fetch_add(1, SeqCst);
            return Err("it was cancelled by the shutdown".into());
        };
        if outcome.is_err() {
            self.closing.run_until_cancelled(self.replace_handler()).await;
        }
        outcome
    }
}

impl Worker {
    async fn process(&self, delivery: Delivery, session: &Session) -> HandlerResult {
        if let Some(reason) = self.pool.rejected.remove(delivery.message_id()) {
            return self.dead_letter(delivery, &reason, false, session).await;
        }
        let context = Context::new(delivery, session.clone());
        let handled = self.call_handler(&context).await;
        let (delivery, mut work) = context.end().await?;
        let failure = match (handled, work.reply.take()) {
            (Ok(()), None) => return self.consume(delivery, session).await,
            (Ok(()), Some((to, reply))) if to.is_temporary() => {
                return self.reply_to_temporary(delivery, to, reply, session).await;
            }
            (Ok(()), Some((to, reply))) => {
                work.has_effects = true;
                match session.send_with(reply, reply_options(&delivery, &to)).await {
                    Ok(_) => return self.consume(delivery, session).await,
                    Err(error) if error.kind() == ErrorKind::InvalidDestination => {
                        reject(format!("its JMSReplyTo cannot be sent to: {error}"))
                    }
                    Err(error) => error.into(),
                }
            }
            (Err(failure), _) => failure,
        };
        match rejection_in(&failure) {
            Some(reason) => self.dead_letter(delivery, reason, work.has_effects, session).await,
            None if delivery.is_last_attempt() && self.controls_redelivery() => {
                // If this fails, giving the message back dead-letters it without the failure.
                if let Err(error) = delivery.dead_letter(reason_at_the_limit(&failure)).await {
                    tracing::debug!(%error, "a last attempt is left to the provider");
                }
                Err(failure)
            }
            None => Err(failure),
        }
    }

    fn controls_redelivery(&self) -> bool {
        self.connection.metadata().capabilities().has(Capability::RedeliveryControl)
    }

    async fn call_handler(&self, context: &Context) -> HandlerResult {
        let mut slot = self.slot.lock().await;
        let handler = slot.as_mut().ok_or("its handler has not been replaced since a panic")?;
        let call = async { handler.handle(context.message().clone(), context.clone()).await };
        caught(call).await.unwrap_or_else(|panic| {
            *slot = None;
            let description = format!("its handler panicked: {panic}");
            Err(Error::new(ErrorKind::Other, description).with_code("panic").into())
        })
    }

    async fn replace_handler(&self) {
        let mut backoff = Backoff::up_to(self.pool.settings.max_backoff);
        while let Err(error) = self.pool.fill(&self.slot).await {
            tracing::warn!(%error, "a handler that panicked is not replaced yet");
            backoff.wait().await;
        }
    }

    async fn consume(&self, delivery: Delivery, session: &Session) -> HandlerResult {
        match self.mode {
            AckMode::Transacted => session.commit().await?,
            AckMode::Client => session.acknowledge().await?,
            _ => delivery.ack().await?,
        }
        Ok(())
    }

    async fn give_back(&self, session: &Session) {
        let returned = match self.mode {
            AckMode::Transacted => session.rollback().await,
            AckMode::Client => session.recover().await,
            _ => Ok(()),
        };
        if let Err(error) = returned {
            tracing::warn!(%error, "a failed message was not given back cleanly");
        }
    }

    /// The requestor may have gone, and its queue with it. A reply that fails the commit costs the
    /// request one delivery; later replies to that queue follow the commit, and may be dropped.
    async fn reply_to_temporary(
        &self,
        request: Delivery,
        to: Destination,
        reply: Message,
        session: &Session,
    ) -> HandlerResult {
        let options = reply_options(&request, &to);
        let dropped = |error| tracing::debug!(%error, %to, "a reply is dropped");
        if self.mode != AckMode::Transacted {
            match session.send_with(reply, options).await {
                Err(error) if means_gone(&error) => dropped(error),
                sent => drop(sent?),
            }
            return self.consume(request, session).await;
        }
        if request.delivery_count() <= DELIVERIES_WITH_ATOMIC_REPLY
            && !self.pool.doubtful_requestors.contains(&to)
        {
            session.send_with(reply, options).await?;
            let committed = session.commit().await;
            if committed.as_ref().is_err_and(is_refusal) {
                self.pool.doubtful_requestors.insert(to, ());
            }
            return Ok(committed?);
        }
        session.commit().await?;
        // A send that fails makes this second commit fail too, which leaves the session clean.
        let sent = session.send_with(reply, options).await.map(drop);
        match session.commit().await.and(sent) {
            Err(error) if is_refusal(&error) => dropped(error),
            Err(error) => tracing::warn!(%error, %to, "a request is handled, but not answered"),
            Ok(()) => {}
        }
        Ok(())
    }

    async fn dead_letter(
        &self,
        delivery: Delivery,
        reason: &str,
        has_effects: bool,
        session: &Session,
    ) -> HandlerResult {
        let reason = shortened_reason(reason);
        let stays = |why: &dyn std::fmt::Display| {
            Err(format!("a rejected message ({reason}) is not dead-lettered: {why}").into())
        };
        if self.controls_redelivery() {
            // The error rolls back what the handler sent.
            return match delivery.dead_letter(reason).await {
                Ok(()) => Err(reject(reason)),
                Err(error) => stays(&error),
            };
        }
        if delivery.destination().is_dead_letter_queue() {
            self.closing.run_until_cancelled(tokio::time::sleep(PAUSE_BEFORE_RETURN)).await;
            return stays(&"it is in a dead-letter queue already");
        }
        let id = delivery.message_id().clone();
        if has_effects && self.mode == AckMode::Transacted {
            // Only a rollback discards those, so the message is dead-lettered when it comes again.
            self.pool.rejected.insert(id, reason.to_owned());
            return Err(reject(reason));
        }
        let source = &self.pool.settings.source;
        let (letter, options) = dead_letter(&delivery, reason, source, &self.connection);
        if let Err(error) = session.send_with(letter, options).await {
            return stays(&error);
        }
        tracing::warn!(%id, reason, "dead-lettered");
        self.consume(delivery, session).await
    }
}

fn reply_options(request: &Delivery, to: &Destination) -> SendOptions {
    SendOptions::new().to(to).delivery_mode(request.delivery_mode())
}

/// Whether a send failed because its temporary destination is gone, or is not being read.
fn means_gone(error: &Error) -> bool {
    use ErrorKind::{InvalidDestination, PeerUnavailable, ResourceAllocation};
    matches!(error.kind(), InvalidDestination | PeerUnavailable | ResourceAllocation)
}

/// Whether the same commit would fail again. It does not say which of its sends is to blame.
fn is_refusal(commit: &Error) -> bool {
    commit.kind() == ErrorKind::TransactionRolledBack && !commit.is_retryable()
}
