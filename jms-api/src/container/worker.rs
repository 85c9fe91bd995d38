//! One worker: it calls its handler with a message, and settles that message.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use jms_core::internal::{Backoff, shortened_reason};
use jms_core::{
    AckMode, Capability, Connection, Delivery, DeliveryMode, Destination, Error, ErrorKind,
    Headers, ListenerContext as Session, ListenerResult, Message, MessageId, MessageListener,
    Result, SendOptions, async_trait,
};
use tokio::sync::OwnedMutexGuard;
use tokio_util::sync::CancellationToken;

use super::context::Work;
use super::handler::{caught, rejection_in, snooze_in};
use super::supervisor::{Held, Pool, Slot};
use super::{Context, HandlerResult, reject};
use crate::copies::{dead_letter, keeping};

/// For a rejected message that can only stay where it is, at a provider that may not back off.
const PAUSE_BEFORE_RETURN: Duration = Duration::from_secs(1);

/// Other processes do not know what this one has found out about a requestor. After this many
/// deliveries of a request, each of them asks whether the requestor is still there.
const DELIVERIES_WITHOUT_DOUBT: u32 = 2;

pub(super) struct Worker {
    pub(super) slot: Slot,
    /// The slot, from the first message until the worker's connection ends.
    pub(super) handler: Option<OwnedMutexGuard<Held>>,
    pub(super) settler: Settler,
}

/// In a transaction it commits and rolls back itself. In `Auto` and `DupsOk` modes the listener's
/// result settles the message.
pub(super) struct Settler {
    pub(super) pool: Arc<Pool>,
    pub(super) mode: AckMode,
    pub(super) connection: Arc<dyn Connection>,
    pub(super) closing: CancellationToken,
}

#[async_trait]
impl MessageListener for Worker {
    async fn on_message(&mut self, delivery: Delivery, session: Session) -> ListenerResult {
        if self.handler.is_none() {
            self.handler = Some(self.slot.clone().lock_owned().await);
        }
        let Self { settler, handler: Some(handler), .. } = self else { return Ok(()) };
        let control = &settler.pool.control;
        // The connection is closing by then, which returns the message.
        let outcome = tokio::select! {
            biased;
            outcome = settler.process(handler, delivery, &session) => outcome,
            () = control.abort.cancelled() => {
                control.cancelled_calls.fetch_add(1, SeqCst);
                return Err("it was cancelled by the shutdown".into());
            }
        };
        if outcome.is_err() {
            Box::pin(settler.recover(handler, &session)).await;
        }
        outcome
    }
}

// What follows a failure is boxed, since the future of each call is allocated and moved whole.
impl Settler {
    async fn process(
        &self,
        handler: &mut Held,
        delivery: Delivery,
        session: &Session,
    ) -> HandlerResult {
        if let Some(reason) = self.pool.rejected.remove(delivery.message_id()) {
            return Box::pin(self.dead_letter(delivery, &reason, false, session)).await;
        }
        let others = match self.pool.settings.batching {
            Some(batching) => Box::pin(batching.fill(&delivery, session)).await,
            None => Vec::new(),
        };
        let is_alone = others.is_empty();
        let mut context = Context::new(delivery, others, session.clone());
        let mut handled = call(handler, &context).await;
        let ended = context.end().await?;
        if let Some(wait) = handled.as_ref().err().and_then(snooze_in) {
            match Box::pin(session.snooze(wait)).await {
                Err(refusal) if refusal.kind() == ErrorKind::Unsupported => {
                    handled = Err(refusal.into());
                }
                snoozed => return Ok(snoozed?),
            }
        }
        match (handled, ended) {
            (Ok(()), (delivery, Work { reply: None, .. })) => self.consume(delivery, session).await,
            (Err(failure), _) if !is_alone => Err(failure),
            (handled, (delivery, work)) => {
                Box::pin(self.conclude(handled, delivery, work, session)).await
            }
        }
    }

    /// Settles a message that has a reply, or has failed.
    async fn conclude(
        &self,
        handled: HandlerResult,
        delivery: Delivery,
        mut work: Work,
        session: &Session,
    ) -> HandlerResult {
        let failure = match (handled, work.reply.take().map(|reply| *reply)) {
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
            None if delivery.is_last_attempt() || self.shows_failures() => {
                // If this fails, the message is still given back, but without its error.
                if let Err(error) = delivery.fail(&failure).await {
                    tracing::debug!(%error, "a failure is left to the provider");
                }
                Err(failure)
            }
            None => Err(failure),
        }
    }

    fn shows_failures(&self) -> bool {
        self.connection.metadata().capabilities().has(Capability::OperatorBrowsing)
    }

    fn controls_redelivery(&self) -> bool {
        self.connection.metadata().capabilities().has(Capability::RedeliveryControl)
    }

    /// Gives back what a failed call holds, and replaces a handler that has panicked.
    async fn recover(&self, handler: &mut Held, session: &Session) {
        self.pool.control.abort.run_until_cancelled(self.give_back(session)).await;
        let replacing = async {
            let mut backoff = Backoff::up_to(self.pool.settings.max_backoff);
            while let Err(error) = self.pool.fill(handler).await {
                tracing::warn!(%error, "a handler that panicked is not replaced yet");
                backoff.wait().await;
            }
        };
        self.closing.run_until_cancelled(replacing).await;
    }

    async fn consume(&self, delivery: Delivery, session: &Session) -> HandlerResult {
        match self.mode {
            AckMode::Transacted => session.commit_last().await?,
            AckMode::Client => Box::pin(session.acknowledge()).await?,
            _ => Box::pin(delivery.ack()).await?,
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

    /// A reply commits with its request, unless the requestor has gone, and its queue with it. The
    /// first reply to such a queue fails the commit, which costs that request one delivery.
    async fn reply_to_temporary(
        &self,
        request: Delivery,
        to: Destination,
        reply: Message,
        session: &Session,
    ) -> HandlerResult {
        let options = reply_options(&request, &to);
        let dropped = || tracing::debug!(%to, "a reply is dropped, as its requestor has gone");
        if self.mode != AckMode::Transacted {
            match session.send_with(reply, options).await {
                Err(error) if means_gone(&error) => dropped(),
                sent => drop(sent?),
            }
            return self.consume(request, session).await;
        }
        let doubtful = &self.pool.doubtful_requestors;
        if request.delivery_count() > DELIVERIES_WITHOUT_DOUBT || doubtful.contains(&to) {
            if self.has_gone(&to).await? {
                dropped();
                return self.consume(request, session).await;
            }
            doubtful.remove(&to);
        }
        session.send_with(reply, options).await?;
        let committed = session.commit().await;
        if committed.as_ref().is_err_and(is_refusal) {
            doubtful.insert(to, ());
        }
        Ok(committed?)
    }

    /// Finds out by a send outside the transaction, of a message that expired long ago and so
    /// reaches nobody.
    async fn has_gone(&self, temporary: &Destination) -> Result<bool> {
        let mut headers = Headers::new(MessageId::from_parts([0; 16], 0), temporary.clone(), 1);
        (headers.delivery_mode, headers.expiration) = (DeliveryMode::NonPersistent, 2);
        let options = keeping(&headers, self.connection.metadata().capabilities());
        let session = self.connection.create_session(AckMode::Auto).await?;
        let sending = async {
            session.create_producer(temporary).await?.send_with(Message::empty(), options).await
        };
        match sending.await {
            Err(error) if means_gone(&error) => Ok(true),
            sent => sent.map(|_| false),
        }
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

async fn call(held: &mut Held, context: &Context) -> HandlerResult {
    let handler = held.as_mut().ok_or("its handler has not been replaced since a panic")?;
    let call = async { handler.handle(context.message().clone(), context.clone()).await };
    caught(call).await.unwrap_or_else(|panic| {
        *held = None;
        let description = format!("its handler panicked: {panic}");
        Err(Error::new(ErrorKind::Other, description).with_code("panic").into())
    })
}

fn reply_options(request: &Delivery, to: &Destination) -> SendOptions {
    SendOptions::new().to(to).delivery_mode(request.delivery_mode())
}

/// Whether a send failed because its temporary destination is gone, or the peer that had it.
fn means_gone(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::InvalidDestination | ErrorKind::PeerUnavailable)
}

/// Whether the same commit would fail again. It does not say which of its sends is to blame.
fn is_refusal(commit: &Error) -> bool {
    commit.kind() == ErrorKind::TransactionRolledBack && !commit.is_retryable()
}
