//! A consumer's side of a take: asking, handing over, and giving back what nobody waits for.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Waker, ready};

use futures::FutureExt;
use futures::future::poll_fn;
use parking_lot::Mutex;
use tokio::task::coop::{RestoreOnPending, poll_proceed};

use super::delivery::Delivery;
use super::ledger::Admission;
use super::lifecycle::{Phase, closed, released};
use super::listener::is_inside_listener_of;
use super::shared::SessionCore;
use crate::backend::{
    Answer, Command, ConsumerId, Few, LastAttempts, Link, Offer, Outcome, PendingReply, Presettle,
    Reply, Responder, SessionId, Tag, Take, TakeShortcut,
};
use crate::property_names::{CONSUMER_TXID, RCV_TIMESTAMP};
use crate::{AckMode, DeliveryMode, ReceivedMessage, Result};

/// What a receive is after.
#[derive(Clone, Copy)]
pub(super) struct Want {
    pub(super) max: usize,
    pub(super) wait: bool,
    /// Whether `Auto` and `DupsOk` acknowledge now, or leave that to the caller.
    pub(super) acknowledge: bool,
    /// Whether the caller can go without a message, so that a last attempt can be kept alone.
    pub(super) fence: bool,
}

impl Want {
    pub(super) const ONE: Self = Self { max: 1, wait: true, acknowledge: true, fence: false };
    pub(super) const ONE_UNSETTLED: Self = Self { acknowledge: false, ..Self::ONE };
}

pub(super) enum Took {
    One(Delivery),
    Several(Vec<Delivery>),
    Nothing,
    Closed,
}

pub(super) struct ConsumerCore {
    pub(super) session: Arc<SessionCore>,
    pub(super) id: ConsumerId,
    /// Held from the check of the phase to the hand-over, so once stop or close has had it, nothing
    /// more is delivered.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    closed: bool,
    /// Whether the owner knows of the close, so that another receive is its mistake.
    close_seen: bool,
    asking: Asking,
    shortcut: Option<Box<dyn TakeShortcut>>,
    waker: Option<Waker>,
    /// Whether the next take is free of the task's budget.
    is_free: bool,
    /// Whether the provider has asked for another take since [`ConsumerCore::is_searching`].
    was_asked_again: bool,
}

#[derive(Default)]
enum Asking {
    #[default]
    No,
    /// The link has the task's waker, and no message can be on its way.
    Shortcut,
    Yes {
        reply: PendingReply,
        rewinds: u64,
    },
    /// The next take must wait until this one's messages are back, or it would overtake them.
    Abandoned {
        given_back: PendingReply,
        waiters: Vec<Waker>,
    },
}

impl ConsumerCore {
    pub(super) fn new(session: &Arc<SessionCore>) -> Arc<Self> {
        let id = ConsumerId(session.connection.next_id());
        let presettles = matches!(session.mode, AckMode::Auto | AckMode::DupsOk);
        let shortcut = presettles.then(|| session.connection.link.take_shortcut(id)).flatten();
        let state = Mutex::new(State { shortcut, ..State::default() });
        session.consumers.adopt(Self { session: session.clone(), id, state })
    }

    /// `beginning` is true on the first poll of a call by the application.
    pub(super) fn poll_take(
        &self,
        cx: &mut Context<'_>,
        want: Want,
        beginning: bool,
    ) -> Poll<Result<Took>> {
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
            Poll::Ready(Ok(Took::Nothing)) if closing => Poll::Ready(Ok(Took::Closed)),
            Poll::Pending => {
                if !matches!(state.asking, Asking::Shortcut) {
                    state.waker = Some(cx.waker().clone());
                }
                Poll::Pending
            }
            took => took,
        }
    }

    /// As `poll_take`, but yields `Nothing` once `removed` is set. Whoever sets it then interrupts,
    /// so the second look catches a change that came before the waker was in place.
    pub(super) fn poll_take_unless(
        &self,
        cx: &mut Context<'_>,
        want: Want,
        removed: &AtomicBool,
    ) -> Poll<Result<Took>> {
        if !removed.load(SeqCst) {
            let took = self.poll_take(cx, want, false);
            if took.is_ready() || !removed.load(SeqCst) {
                return took;
            }
        }
        self.cancel();
        Poll::Ready(Ok(Took::Nothing))
    }

    fn poll_open(&self, state: &mut State, cx: &mut Context<'_>, want: Want) -> Poll<Result<Took>> {
        let nothing = || if want.wait { Poll::Pending } else { Poll::Ready(Ok(Took::Nothing)) };
        if !self.session.connection.is_started() {
            self.abandon_shortcut(state);
            return nothing();
        }
        loop {
            ready!(state.poll_given_back(cx));
            let budget = ready!(state.poll_budget(cx));
            let made_progress = || budget.iter().for_each(RestoreOnPending::made_progress);
            if let Some(delivery) = ready!(self.poll_shortcut(state, cx, want)) {
                made_progress();
                return Poll::Ready(Ok(Took::One(delivery)));
            }
            let reply = if let Asking::Yes { reply, rewinds } = &mut state.asking {
                let reply = ready!(reply.poll_unpin(cx));
                let overtakes = *rewinds != self.session.ledger.lock().rewinds;
                state.asking = Asking::No;
                if overtakes && reply.is_ok() {
                    give_back(&*self.session.connection.link, self.session.id, reply);
                    continue;
                }
                reply
            } else {
                let mut ledger = self.session.ledger.lock();
                let limits = &self.session.connection.limits;
                let take = match ledger.admit(self.session.mode, limits, want.fence)? {
                    Admission::Granted { max, last_attempts } => {
                        self.take(want, max, last_attempts)
                    }
                    Admission::Fenced => return Poll::Ready(Ok(Took::Nothing)),
                    Admission::Full if !want.wait => return nothing(),
                    Admission::Full | Admission::AfterAck => {
                        ledger.wake_later(self.id, cx.waker());
                        return Poll::Pending;
                    }
                };
                let rewinds = ledger.rewinds;
                drop(ledger);
                match self.session.call(Command::Take(take)) {
                    // The search has had its share of this thread.
                    Answer::Now(Ok(Reply::AskAgain)) => {
                        state.was_asked_again = true;
                        cx.waker().wake_by_ref();
                        return Poll::Pending;
                    }
                    Answer::Now(reply) => reply,
                    Answer::Later(reply) => {
                        state.asking = Asking::Yes { reply, rewinds };
                        continue;
                    }
                }
            };
            made_progress();
            match reply? {
                Reply::Taken(offers) if offers.len() > want.max => {
                    give_back(
                        &*self.session.connection.link,
                        self.session.id,
                        Ok(Reply::Taken(offers)),
                    );
                    return Poll::Ready(Err(Reply::unexpected("a take")));
                }
                Reply::Taken(offers) if !offers.is_empty() => {
                    return Poll::Ready(Ok(self.hand_over(offers, want)));
                }
                Reply::Taken(_) if !want.wait || want.fence => {
                    return Poll::Ready(Ok(Took::Nothing));
                }
                Reply::Taken(_) | Reply::AskAgain => state.was_asked_again = true,
                _ => return Poll::Ready(Err(Reply::unexpected("a take"))),
            }
        }
    }

    /// Gives `None` where only a command will do.
    #[inline]
    fn poll_shortcut(
        &self,
        state: &mut State,
        cx: &Context<'_>,
        want: Want,
    ) -> Poll<Option<Delivery>> {
        let is_idle = matches!(state.asking, Asking::No | Asking::Shortcut);
        let Some(shortcut) = state.shortcut.as_mut().filter(|_| is_idle) else {
            return Poll::Ready(None);
        };
        if !(want.max == 1 && want.acknowledge && self.session.are_acks_safe()) {
            self.abandon_shortcut(state);
            return Poll::Ready(None);
        }
        let taken = shortcut.try_take(want.wait.then(|| cx.waker()));
        state.asking = if taken.is_pending() { Asking::Shortcut } else { Asking::No };
        taken.map(|envelope| Some(self.deliver(ReceivedMessage::new(envelope?, 1), None)))
    }

    fn take(&self, want: Want, room: usize, last_attempts: LastAttempts) -> Take {
        let presettle = match self.session.mode {
            AckMode::Auto if want.acknowledge => Presettle::Unstored,
            AckMode::DupsOk if want.acknowledge => Presettle::Always,
            _ => Presettle::Never,
        };
        let max = u32::try_from(want.max.min(room)).unwrap_or(u32::MAX);
        Take { consumer: self.id, max, wait: want.wait, presettle, last_attempts }
    }

    fn hand_over(&self, offers: Few<Offer>, want: Want) -> Took {
        let session = &self.session;
        let acknowledge =
            want.acknowledge && matches!(session.mode, AckMode::Auto | AckMode::DupsOk);
        if !acknowledge {
            let mut ledger = session.ledger.lock();
            for offer in offers.iter() {
                offer.tag.into_iter().for_each(|tag| ledger.hold(tag, offer));
            }
        } else if offers.iter().any(|offer| offer.tag.is_some()) {
            let persistent = offers
                .iter()
                .any(|offer| offer.envelope.headers().delivery_mode == DeliveryMode::Persistent);
            let tags = offers.iter().filter_map(|offer| offer.tag).collect();
            session.acknowledge_on_receipt(tags, persistent);
        }
        let mut deliveries = offers.into_items().map(|offer| {
            let mut message = ReceivedMessage::new(offer.envelope, offer.delivery_count);
            message.is_last_attempt = offer.last_attempt;
            self.deliver(message, offer.tag.filter(|_| !acknowledge))
        });
        if want.max == 1 {
            deliveries.next().map_or(Took::Nothing, Took::One)
        } else {
            Took::Several(deliveries.collect())
        }
    }

    #[inline]
    fn deliver(&self, mut message: ReceivedMessage, tag: Option<Tag>) -> Delivery {
        if self.session.connection.options.receive_timestamps == Some(true) {
            message.stamp(RCV_TIMESTAMP, self.session.connection.link.wall_clock().cast_signed());
        }
        if let Some(label) = self.session.transaction_label() {
            message.stamp(CONSUMER_TXID, label);
        }
        Delivery::new(message, &self.session, tag)
    }

    /// Whether the provider has said that it has more to search, since this was last asked.
    pub(super) fn is_searching(&self) -> bool {
        mem::take(&mut self.state.lock().was_asked_again)
    }

    /// Called when nobody waits for the take any more.
    pub(super) fn cancel(&self) {
        let mut state = self.state.lock();
        state.waker = None;
        self.abandon_take(&mut state);
    }

    /// Makes a waiting receive look again at whether it may deliver.
    pub(super) fn interrupt(&self) {
        let mut state = self.state.lock();
        self.abandon_take(&mut state);
        if let Some(waker) = state.waker.take() {
            waker.wake();
        }
    }

    /// This wakes the task, if the link has not done so already.
    fn abandon_shortcut(&self, state: &mut State) {
        if matches!(state.asking, Asking::Shortcut) {
            state.asking = Asking::No;
            self.session.call(Command::StopTaking { consumer: self.id });
        }
    }

    fn abandon_take(&self, state: &mut State) {
        if !matches!(state.asking, Asking::Yes { .. }) {
            return self.abandon_shortcut(state);
        }
        let (responder, given_back) = Responder::pair();
        let abandoned = Asking::Abandoned { given_back, waiters: Vec::new() };
        if let Asking::Yes { reply, .. } = mem::replace(&mut state.asking, abandoned) {
            let (link, session) = (self.session.connection.link.clone(), self.session.id);
            reply.on_reply(move |reply| {
                give_back(&*link, session, reply);
                responder.respond(Ok(Reply::Done));
            });
            self.session.call(Command::StopTaking { consumer: self.id });
        }
    }

    pub(super) async fn wait_for_abandoned_take(&self) {
        poll_fn(|cx| self.state.lock().poll_given_back(cx)).await;
    }

    /// Closes without waiting. `by_owner` is true when the holder of the consumer does it.
    pub(super) fn shut(&self, by_owner: bool) -> Answer {
        {
            let mut state = self.state.lock();
            state.closed = true;
            state.close_seen |= by_owner;
        }
        self.interrupt();
        self.session.ledger.lock().forget_waker(self.id);
        self.session.call(Command::Detach { consumer: self.id })
    }

    pub(super) async fn close(&self, by_owner: bool) -> Result<()> {
        let detached = released(self.shut(by_owner).await);
        self.wait_for_abandoned_take().await;
        detached
    }

    pub(super) fn check_open(&self) -> Result<()> {
        self.session.check_open()?;
        if self.state.lock().closed { Err(closed("consumer")) } else { Ok(()) }
    }
}

impl State {
    fn report_close(&mut self) -> Took {
        self.close_seen |= self.closed;
        Took::Closed
    }

    /// A receive that never waits must still let the runtime's other tasks run. It costs half of
    /// what a send does, so that a consumer which shares a thread with its producer can catch up.
    #[inline]
    fn poll_budget(&mut self, cx: &mut Context<'_>) -> Poll<Option<RestoreOnPending>> {
        let budget = if self.is_free { None } else { Some(ready!(poll_proceed(cx))) };
        self.is_free = budget.is_some();
        Poll::Ready(budget)
    }

    /// A receive and a close can both wait here, and the reply wakes only the last to poll it.
    #[inline]
    fn poll_given_back(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Asking::Abandoned { given_back, waiters } = &mut self.asking else {
            return Poll::Ready(());
        };
        waiters.retain(|waiter| !waiter.will_wake(cx.waker()));
        waiters.push(cx.waker().clone());
        let everyone = Waker::from(Arc::new(WakeAll(waiters.clone())));
        ready!(given_back.poll_unpin(&mut Context::from_waker(&everyone))).ok();
        self.asking = Asking::No;
        Poll::Ready(())
    }
}

struct WakeAll(Vec<Waker>);

impl std::task::Wake for WakeAll {
    fn wake(self: Arc<Self>) {
        self.0.iter().for_each(Waker::wake_by_ref);
    }
}

/// Releases the messages of a take that no application has seen.
fn give_back(link: &dyn Link, session: SessionId, reply: Result<Reply>) {
    if let Ok(Reply::Taken(offers)) = reply
        && !offers.is_empty()
    {
        let tags = offers.iter().filter_map(|offer| offer.tag).collect();
        link.call(Command::Settle { session, tags, outcome: Outcome::Release, lazy: true });
    }
}
