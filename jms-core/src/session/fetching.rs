//! A consumer's side of a receive: whether it may deliver now, and what a delivery does to its
//! session.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Waker, ready};

use parking_lot::Mutex;
use tokio::task::coop::{RestoreOnPending, poll_proceed};

use super::delivery::Delivery;
use super::lifecycle::{Phase, closed, released};
use super::prefetch::{Demand, Polled, PrefetchBuffer};
use super::shared::{Buffer, SessionCore, is_inside_listener_of};
use super::unsettled::Admission;
use crate::property_names::{CONSUMER_TXID, RCV_TIMESTAMP};
use crate::seam::{
    Answer, Command, ConsumerId, Credit, Few, Outcome, Reply, Responder, Transfer, Wait,
};
use crate::{AckMode, Capability, ReceivedMessage, Result};

/// In this process a fetch costs a lock, which a longer batch would hold for too long.
const LOCAL_CREDIT: Credit = Credit { messages: 256, bytes: 1 << 20 };
/// Elsewhere it costs a round trip.
const REMOTE_CREDIT: Credit = Credit { messages: 1024, bytes: 1 << 20 };

/// What a receive is after.
#[derive(Clone, Copy)]
pub(crate) struct Want {
    pub(crate) max: usize,
    pub(crate) wait: bool,
    /// Whether `Auto` and `DupsOk` acknowledge now, or leave that to the caller.
    pub(crate) acknowledge: bool,
    /// Whether the caller can go without a message, so that a last attempt can be kept alone.
    pub(crate) fence: bool,
    /// Whether the caller can stop polling without saying so, as the reader of a stream can.
    pub(crate) may_wander: bool,
}

impl Want {
    pub(crate) const ONE: Self =
        Self { max: 1, wait: true, acknowledge: true, fence: false, may_wander: false };
    pub(crate) const ONE_UNSETTLED: Self = Self { acknowledge: false, ..Self::ONE };
}

pub(crate) enum ReceiveOutcome {
    One(Delivery),
    Several(Vec<Delivery>),
    Nothing,
    Closed,
}

pub(crate) struct ConsumerCore {
    pub(crate) session: Arc<SessionCore>,
    pub(crate) id: ConsumerId,
    pub(crate) buffer: Arc<Buffer>,
    is_remote: bool,
    /// Held from the check of the phase to the hand-over, so once stop or close has had it, nothing
    /// more is delivered.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    closed: bool,
    /// Whether the owner knows of the close, so that another receive is its mistake.
    close_seen: bool,
    /// The session's count of returns, as of the buffer's messages.
    returns: u64,
    waker: Option<Waker>,
    /// Whether the next receive is free of the task's budget.
    is_free: bool,
    /// Whether the provider has asked for another fetch since [`ConsumerCore::is_searching`].
    was_asked_again: bool,
}

impl ConsumerCore {
    pub(crate) fn new(session: &Arc<SessionCore>) -> Arc<Self> {
        let connection = &session.connection;
        let (id, is_remote) =
            (ConsumerId(connection.next_id()), !connection.transport.is_in_process());
        let mut credit = if is_remote { REMOTE_CREDIT } else { LOCAL_CREDIT };
        credit.messages = connection.options.prefetch.unwrap_or(credit.messages);
        let (buffer, state) = (PrefetchBuffer::new(session.clone(), id, credit), Mutex::default());
        session.consumers.adopt(Self { session: session.clone(), id, buffer, is_remote, state })
    }

    /// `beginning` is true on the first poll of a call by the application.
    pub(crate) fn poll_receive(
        &self,
        cx: &mut Context<'_>,
        want: Want,
        beginning: bool,
    ) -> Poll<Result<ReceiveOutcome>> {
        let mut state = self.state.lock();
        if beginning {
            self.session.check_open()?;
            if state.close_seen {
                return Poll::Ready(Err(closed("consumer")));
            }
            self.session.check_not_owned_by_listeners()?;
        }
        let closing = match self.session.phase() {
            Phase::Open => false,
            Phase::Closing if is_inside_listener_of(&self.session.connection) => true,
            Phase::Closing | Phase::Closed => return Poll::Ready(Ok(state.report_close())),
        };
        if state.closed {
            return Poll::Ready(Ok(state.report_close()));
        }
        match self.poll_open(&mut state, cx, Want { wait: want.wait && !closing, ..want }) {
            Poll::Ready(Ok(ReceiveOutcome::Nothing)) if closing => {
                Poll::Ready(Ok(ReceiveOutcome::Closed))
            }
            Poll::Pending => {
                state.waker = Some(cx.waker().clone());
                Poll::Pending
            }
            outcome => outcome,
        }
    }

    /// As `poll_receive`, but yields `Nothing` once `removed` is set. Whoever sets it then
    /// interrupts, so the second look catches a change that came before the waker was in place.
    pub(crate) fn poll_receive_unless(
        &self,
        cx: &mut Context<'_>,
        want: Want,
        removed: &AtomicBool,
    ) -> Poll<Result<ReceiveOutcome>> {
        if !removed.load(SeqCst) {
            let outcome = self.poll_receive(cx, want, false);
            if outcome.is_ready() || !removed.load(SeqCst) {
                return outcome;
            }
        }
        self.cancel();
        Poll::Ready(Ok(ReceiveOutcome::Nothing))
    }

    #[inline(always)]
    fn poll_open(
        &self,
        state: &mut State,
        cx: &mut Context<'_>,
        want: Want,
    ) -> Poll<Result<ReceiveOutcome>> {
        let session = &*self.session;
        let nothing =
            || if want.wait { Poll::Pending } else { Poll::Ready(Ok(ReceiveOutcome::Nothing)) };
        if !session.connection.is_started() {
            return nothing();
        }
        let wait = match want.wait {
            true if self.is_remote && !want.may_wander => Wait::ForMessages,
            true => Wait::ForNotice,
            false => Wait::No,
        };
        loop {
            let budget = ready!(state.poll_budget(cx));
            let mut unsettled = session.unsettled.lock();
            let demand =
                match unsettled.admit(session.mode, &session.connection.limits, want.fence)? {
                    Admission::Granted { max, last_attempts } => {
                        Demand { messages: want.max.min(max), wait, last_attempts }
                    }
                    Admission::Fenced => return Poll::Ready(Ok(ReceiveOutcome::Nothing)),
                    Admission::Full if !want.wait => return nothing(),
                    Admission::Full | Admission::AfterAck => {
                        unsettled.wake_later(self.id, cx.waker());
                        drop(unsettled);
                        self.buffer.cancel();
                        return Poll::Pending;
                    }
                };
            let returns = unsettled.returns;
            drop(unsettled);
            // What was fetched before a message went back would overtake that message.
            if mem::replace(&mut state.returns, returns) != returns {
                self.buffer.stop();
            }
            let polled = ready!(self.buffer.poll(cx.waker(), demand));
            budget.iter().for_each(RestoreOnPending::made_progress);
            match polled? {
                // It has expired in the buffer, and the provider decides what becomes of it.
                Polled::One { transfer, is_prefetched: true } if self.has_expired(&transfer) => {
                    session.settle(Few::one(transfer.tag), Outcome::Release, true);
                }
                Polled::One { transfer, .. } => {
                    let is_settled = self.account_for(std::slice::from_ref(&transfer), want);
                    return Poll::Ready(Ok(ReceiveOutcome::One(
                        self.deliver(transfer, is_settled),
                    )));
                }
                Polled::Batch(transfers) => {
                    let is_settled = self.account_for(&transfers, want);
                    let all = transfers.into_iter().map(|one| self.deliver(one, is_settled));
                    return Poll::Ready(Ok(ReceiveOutcome::Several(all.collect())));
                }
                Polled::Nothing if !want.wait || want.fence => {
                    return Poll::Ready(Ok(ReceiveOutcome::Nothing));
                }
                // The search has had its share of this thread.
                Polled::AskAgain { at_once: true } => {
                    state.was_asked_again = true;
                    cx.waker().wake_by_ref();
                    return Poll::Pending;
                }
                Polled::Nothing | Polled::AskAgain { .. } => state.was_asked_again = true,
            }
        }
    }

    fn has_expired(&self, transfer: &Transfer) -> bool {
        let headers = transfer.envelope.headers();
        headers.expiration != 0
            && headers.is_expired_at(self.session.connection.transport.wall_clock())
    }

    /// Acknowledges the messages, or else has the session hold them. True for the first.
    #[inline(always)]
    fn account_for(&self, transfers: &[Transfer], want: Want) -> bool {
        let session = &self.session;
        if want.acknowledge && matches!(session.mode, AckMode::Auto | AckMode::DupsOk) {
            let is_stored = transfers.iter().any(|transfer| session.is_stored(transfer));
            let tags = transfers.iter().map(|transfer| transfer.tag);
            session.acknowledge_on_receipt(&self.buffer, tags, is_stored);
            return true;
        }
        let mut unsettled = session.unsettled.lock();
        for transfer in transfers {
            unsettled.hold(transfer, &self.buffer, session.may_acknowledge_later(transfer));
        }
        false
    }

    #[inline(always)]
    fn deliver(&self, transfer: Transfer, is_settled: bool) -> Delivery {
        let (session, connection) = (&self.session, &self.session.connection);
        let mut message = ReceivedMessage::new(transfer.envelope, transfer.delivery_count);
        (message.is_last_attempt, message.snoozes) = (transfer.last_attempt, transfer.snoozes);
        if connection.options.receive_timestamps == Some(true) {
            message.stamp(RCV_TIMESTAMP, connection.transport.wall_clock().cast_signed());
        }
        if let Some(label) = session.transaction_label() {
            message.stamp(CONSUMER_TXID, label);
        }
        Delivery::new(message, session, Some(transfer.tag).filter(|_| !is_settled))
    }

    /// Whether the provider has said that it has more to search, since this was last asked.
    pub(crate) fn is_searching(&self) -> bool {
        mem::take(&mut self.state.lock().was_asked_again)
    }

    /// Called when nobody waits for a message any more.
    pub(crate) fn cancel(&self) {
        let mut state = self.state.lock();
        state.waker = None;
        self.buffer.cancel();
    }

    /// Empties the buffer, and makes a waiting receive look again at whether it may deliver.
    pub(crate) fn interrupt(&self) {
        let mut state = self.state.lock();
        self.buffer.stop();
        state.waker.take().into_iter().for_each(Waker::wake);
    }

    /// Gives the provider `command`, if there is one, behind those of the buffer.
    pub(crate) fn call_in_turn(&self, command: Option<Command>) -> Answer {
        let (session, (responder, pending)) = (self.session.clone(), Responder::pair());
        self.buffer.in_turn(move || match command {
            Some(command) => session.call(command).on_reply(|reply| responder.respond(reply)),
            None => responder.respond(Ok(Reply::Done)),
        });
        Answer::Later(pending)
    }

    /// Waits until the provider finds that the consumer has nothing to do.
    pub(crate) async fn idle(&self) -> Result<()> {
        self.session.connection.require(Capability::IdleWaiting)?;
        loop {
            self.check_open()?;
            let reply = self.session.call(Command::AwaitIdle { consumer: self.id }).await?;
            if !matches!(reply, Reply::AskAgain) {
                return Ok(());
            }
        }
    }

    /// Closes without waiting. `by_owner` is true when the holder of the consumer does it.
    pub(crate) fn shut(&self, by_owner: bool) -> Answer {
        {
            let mut state = self.state.lock();
            state.closed = true;
            state.close_seen |= by_owner;
        }
        self.interrupt();
        self.session.unsettled.lock().forget_waker(self.id);
        self.call_in_turn(Some(Command::Detach { consumer: self.id }))
    }

    pub(crate) async fn close(&self, by_owner: bool) -> Result<()> {
        released(self.shut(by_owner).await)
    }

    pub(crate) fn check_open(&self) -> Result<()> {
        self.session.check_open()?;
        if self.state.lock().closed { Err(closed("consumer")) } else { Ok(()) }
    }
}

impl State {
    fn report_close(&mut self) -> ReceiveOutcome {
        self.close_seen |= self.closed;
        ReceiveOutcome::Closed
    }

    /// A receive that never waits must still let the runtime's other tasks run. It costs half of
    /// what a send does, so that a consumer which shares a thread with its producer can catch up.
    #[inline]
    fn poll_budget(&mut self, cx: &mut Context<'_>) -> Poll<Option<RestoreOnPending>> {
        let budget = if self.is_free { None } else { Some(ready!(poll_proceed(cx))) };
        self.is_free = budget.is_some();
        Poll::Ready(budget)
    }
}
