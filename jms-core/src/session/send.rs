//! The futures of a send, which allocate nothing unless they have to wait.

use std::ops::Deref;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures::FutureExt;
use futures::future::BoxFuture;

use super::lifecycle::illegal_state;
use super::pipeline::{Pipeline, Waiter};
use super::producer::ProducerCore;
use super::shared::SessionCore;
use crate::runtime::current_runtime;
use crate::seam::{Answer, Command, OperationId, Outgoing, PendingReply, Reply, Responder};
use crate::telemetry::{Kind, Operation};
use crate::{AckMode, DeliveryMode, Error, ErrorKind, Headers, Message, Result, SendOptions};

/// The first stage of every send: waiting for the window, and handing the message over.
struct Submit<'a> {
    producer: &'a ProducerCore,
    unsent: Option<(Message, SendOptions)>,
    room: Option<BoxFuture<'a, ()>>,
}

impl<'a> Submit<'a> {
    fn new(producer: &'a ProducerCore, message: Message, options: SendOptions) -> Self {
        Self { producer, unsent: Some((message, options)), room: None }
    }

    /// It is made before any poll, like one that is not observed, so that dropping it counts as a
    /// cancelled send.
    fn observed(
        producer: &'a ProducerCore,
        mut message: Message,
        options: SendOptions,
    ) -> (Self, Option<Operation>) {
        let destination = options.destination.as_ref().or(producer.defaults.destination.as_ref());
        let operation = Operation::begin(Kind::Send, producer.session.subject(destination));
        if let Some(operation) = &operation {
            // A message that is forwarded stays as it is.
            let room = options.forwarded.is_none().then_some(&producer.session.connection.limits);
            operation.note_sending(&mut message, room);
        }
        (Self::new(producer, message, options), operation)
    }

    #[inline(always)]
    fn poll(&mut self, cx: &mut Context<'_>, pipelined: bool) -> Poll<Result<Stage>> {
        // A send that never waits must still let the runtime's other tasks run.
        let budget = ready!(tokio::task::coop::poll_proceed(cx));
        let ProducerCore { session, pipeline, .. } = self.producer;
        let window = session.connection.limits.send_window_bytes;
        if self.room.is_some() || !pipeline.has_room(window) {
            let room = self.room.get_or_insert_with(|| pipeline.wait_for_room(window).boxed());
            ready!(room.poll_unpin(cx));
            self.room = None;
        }
        budget.made_progress();
        let (message, options) = self.unsent.as_mut().ok_or_else(polled_again)?;
        let operation = session.next_operation();
        let prepared = self.producer.prepare(message, options, operation);
        self.unsent = None;
        Poll::Ready(if session.mode == AckMode::Transacted {
            self.add_to_transaction(prepared)
        } else {
            self.send_now(prepared?, operation, pipelined)
        })
    }

    fn add_to_transaction(&self, prepared: Result<Outgoing>) -> Result<Stage> {
        let session = &self.producer.session;
        session.check_not_owned_by_listeners()?;
        let transaction = &mut session.unsettled.lock().transaction;
        let outgoing = prepared.inspect_err(|error| transaction.doom(error))?;
        transaction
            .charge(|size| size.with_send(&outgoing.envelope), &session.connection)
            .inspect_err(|error| transaction.doom(error))?;
        let headers = outgoing.envelope.headers().clone();
        transaction.sends.push(outgoing);
        Ok(Stage::Confirmed(receipt(headers, &Reply::Done)))
    }

    #[inline(always)]
    fn send_now(
        &self,
        mut outgoing: Outgoing,
        operation: OperationId,
        pipelined: bool,
    ) -> Result<Stage> {
        let ProducerCore { session, pipeline, .. } = self.producer;
        let headers = outgoing.envelope.headers().clone();
        let bytes = outgoing.envelope.footprint();
        let mut waiter = if pipelined { Waiter::Completion } else { Waiter::Caller(operation) };
        let mut request = None;
        if let Some(credit) = &self.producer.credit {
            if let Some(refusal) = pipeline.take_late_refusal() {
                credit.revoke();
                return Err(refusal);
            }
            let is_plain = headers.delivery_mode == DeliveryMode::NonPersistent
                && outgoing.dedup.is_none()
                && !outgoing.replaces;
            if is_plain && !pipelined {
                let terms = credit.spend(bytes, headers.timestamp);
                waiter = if terms.goes_ahead { Waiter::Nobody } else { waiter };
                request = terms.asks_at.map(|position| (credit.clone(), position));
            }
        }
        outgoing.wants_credit = request.is_some();
        let mut answer = session.call(Command::Send { session: session.id, operation, outgoing });
        if let Some((credit, position)) = request {
            answer = answer.inspect(move |reply| match reply {
                Ok(Reply::Credit(granted)) => credit.grant(position, *granted),
                _ => credit.revoke(),
            });
        }
        Ok(match pipeline.submit(answer, bytes, waiter) {
            Answer::Now(reply) => Stage::Confirmed(receipt(headers, &reply?)),
            Answer::Later(reply) => Stage::Unconfirmed(Unconfirmed {
                headers,
                reply,
                session: session.clone(),
                if_dropped: match waiter {
                    Waiter::Completion | Waiter::Nobody => IfDropped::ReportTo(pipeline.clone()),
                    Waiter::Caller(operation) => IfDropped::Withdraw(operation),
                },
            }),
        })
    }
}

impl Drop for Submit<'_> {
    fn drop(&mut self) {
        let session = &self.producer.session;
        if self.unsent.is_some()
            && session.mode == AckMode::Transacted
            && session.check_not_owned_by_listeners().is_ok()
        {
            let cause = Error::new(ErrorKind::IllegalState, "one of its sends was cancelled");
            session.unsettled.lock().transaction.doom(&cause.with_retryable(true));
        }
    }
}

/// The outcome of a send: the [`Headers`] that it assigned, which it dereferences to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Receipt {
    pub(crate) headers: Headers,
    duplicate: bool,
    replaced: bool,
}

impl Receipt {
    /// The headers that the send assigned.
    pub fn headers(&self) -> &Headers {
        &self.headers
    }

    /// Whether the message was dropped as a [repeat](SendOptions::dedup_key). In a transaction, repeats are
    /// dropped at the commit, so this is false.
    pub fn is_duplicate(&self) -> bool {
        self.duplicate
    }

    /// Whether a message still waited under the send's [key](SendOptions::delay_key), and is now
    /// replaced. In a transaction that happens at the commit, so this is false.
    pub fn has_replaced(&self) -> bool {
        self.replaced
    }
}

impl Deref for Receipt {
    type Target = Headers;

    fn deref(&self) -> &Headers {
        &self.headers
    }
}

pub(super) fn receipt(headers: Headers, reply: &Reply) -> Receipt {
    Receipt {
        headers,
        duplicate: matches!(reply, Reply::Duplicate),
        replaced: matches!(reply, Reply::Replaced),
    }
}

fn polled_again() -> Error {
    illegal_state("a future was polled after it had ended")
}

/// The confirmation of a [pipelined send](crate::Producer::start_send).
///
/// Dropping it does not cancel the send. A failure is then reported by the producer's next `flush`
/// or `close`.
#[must_use = "a send is not safe until its completion, or the producer's `flush`, says so"]
pub struct Completion(Stage);

enum Stage {
    Confirmed(Receipt),
    Unconfirmed(Unconfirmed),
    Ended,
}

struct Unconfirmed {
    headers: Headers,
    reply: PendingReply,
    session: Arc<SessionCore>,
    if_dropped: IfDropped,
}

enum IfDropped {
    ReportTo(Arc<Pipeline>),
    Withdraw(OperationId),
}

impl Completion {
    /// Ends `operation` at the confirmation, whether or not anyone awaits that.
    fn ending(mut self, operation: Operation) -> Self {
        match (&mut self.0, current_runtime()) {
            (Stage::Unconfirmed(send), Ok(runtime)) => {
                operation.note_id(&send.headers.message_id);
                let (responder, passed_on) = Responder::pair();
                std::mem::replace(&mut send.reply, passed_on).on_reply(move |reply| {
                    let outcome = reply.as_ref().map(drop).map_err(Error::clone);
                    responder.respond(reply);
                    // A subscriber must not run on the provider's thread, under the pipeline's lock.
                    runtime.spawn(async move { operation.end_with(&outcome) });
                });
            }
            (Stage::Confirmed(Receipt { headers, .. }), _)
            | (Stage::Unconfirmed(Unconfirmed { headers, .. }), Err(_)) => {
                operation.note_id(&headers.message_id);
                operation.end(None);
            }
            (Stage::Ended, _) => {}
        }
        self
    }
}

impl Future for Completion {
    type Output = Result<Receipt>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let reply = match &mut self.0 {
            Stage::Unconfirmed(send) => ready!(send.reply.poll_unpin(cx)),
            Stage::Confirmed(_) | Stage::Ended => Ok(Reply::Done),
        };
        Poll::Ready(match std::mem::replace(&mut self.0, Stage::Ended) {
            Stage::Confirmed(receipt) => Ok(receipt),
            Stage::Unconfirmed(send) => reply.map(|reply| receipt(send.headers, &reply)),
            Stage::Ended => Err(polled_again()),
        })
    }
}

impl Drop for Completion {
    fn drop(&mut self) {
        let Stage::Unconfirmed(send) = std::mem::replace(&mut self.0, Stage::Ended) else { return };
        match send.if_dropped {
            IfDropped::Withdraw(operation) => send.session.withdraw(operation),
            IfDropped::ReportTo(pipeline) => send.reply.on_reply(move |reply| {
                if let Err(error) = reply {
                    pipeline.note_failure(error);
                }
            }),
        }
    }
}

/// The future of [`Producer::start_send`](crate::Producer::start_send).
#[must_use = "nothing is sent unless this is awaited"]
pub struct StartSend<'a>(StartStage<'a>);

#[allow(clippy::large_enum_variant, reason = "a box would cost each send an allocation")]
enum StartStage<'a> {
    Submitting(Submit<'a>),
    Wrapped(BoxFuture<'a, Result<Completion>>),
}

impl<'a> StartSend<'a> {
    /// Wraps any future, for a [`Producer`](crate::Producer) that decorates another.
    pub fn new(future: impl Future<Output = Result<Completion>> + Send + 'a) -> Self {
        Self(StartStage::Wrapped(future.boxed()))
    }

    #[inline]
    pub(crate) fn of(producer: &'a ProducerCore, message: Message, options: SendOptions) -> Self {
        if producer.session.is_observed() {
            return Self::observed(producer, message, options);
        }
        Self(StartStage::Submitting(Submit::new(producer, message, options)))
    }

    #[cold]
    fn observed(producer: &'a ProducerCore, message: Message, options: SendOptions) -> Self {
        let (submit, operation) = Submit::observed(producer, message, options);
        let starting = Self(StartStage::Submitting(submit));
        let Some(operation) = operation else { return starting };
        Self::new(async move {
            match operation.around(starting).await {
                Ok(completion) => Ok(completion.ending(operation)),
                refused => {
                    operation.end_with(&refused);
                    refused
                }
            }
        })
    }
}

impl Future for StartSend<'_> {
    type Output = Result<Completion>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match &mut self.0 {
            StartStage::Submitting(submit) => submit.poll(cx, true).map_ok(Completion),
            StartStage::Wrapped(future) => future.poll_unpin(cx),
        }
    }
}

/// The future of [`Producer::send`](crate::Producer::send).
#[must_use = "nothing is sent unless this is awaited"]
pub struct SendFuture<'a>(SendStage<'a>);

enum SendStage<'a> {
    Submitting(Submit<'a>),
    Confirming(Completion),
    Wrapped(BoxFuture<'a, Result<Receipt>>),
}

impl<'a> SendFuture<'a> {
    /// Wraps any future, for a [`Producer`](crate::Producer) that decorates another.
    pub fn new(future: impl Future<Output = Result<Receipt>> + Send + 'a) -> Self {
        Self(SendStage::Wrapped(future.boxed()))
    }

    #[inline]
    pub(crate) fn of(producer: &'a ProducerCore, message: Message, options: SendOptions) -> Self {
        if producer.session.is_observed() {
            return Self::observed(producer, message, options);
        }
        Self(SendStage::Submitting(Submit::new(producer, message, options)))
    }

    #[cold]
    fn observed(producer: &'a ProducerCore, message: Message, options: SendOptions) -> Self {
        let (submit, operation) = Submit::observed(producer, message, options);
        let sending = Self(SendStage::Submitting(submit));
        let Some(operation) = operation else { return sending };
        Self::new(async move {
            let sent = operation.around(sending).await;
            sent.iter().for_each(|receipt| operation.note_id(&receipt.message_id));
            operation.end_with(&sent);
            sent
        })
    }
}

impl Future for SendFuture<'_> {
    type Output = Result<Receipt>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match &mut self.0 {
            SendStage::Submitting(submit) => {
                let mut completion = match ready!(submit.poll(cx, false))? {
                    Stage::Confirmed(receipt) => return Poll::Ready(Ok(receipt)),
                    unconfirmed => Completion(unconfirmed),
                };
                let confirmed = completion.poll_unpin(cx);
                if confirmed.is_pending() {
                    self.0 = SendStage::Confirming(completion);
                }
                confirmed
            }
            SendStage::Confirming(completion) => completion.poll_unpin(cx),
            SendStage::Wrapped(future) => future.poll_unpin(cx),
        }
    }
}

opaque_debug!(Completion, StartSend<'_>, SendFuture<'_>);
