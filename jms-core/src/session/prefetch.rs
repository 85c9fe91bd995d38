//! A consumer's prefetch buffer: the messages that it holds and the application has not seen, the
//! acknowledgements that it has not reported, and the commands that move both.
//!
//! The application polls the buffer on its own thread. The provider answers on any thread, even
//! inside a call of ours. So commands go through an outbox, in order, and never under the lock.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::task::{Poll, Waker};

use crate::seam::{
    Answer, Command, ConsumerId, Credit, Fetch, Few, LastAttempts, Outcome, Reply, SessionId, Tag,
    Transfer, Wait,
};
use crate::sync::{Mutex, MutexGuard};
use crate::{Error, ErrorKind, Priority, Result};

/// A consumer asks for a lease once this many messages in a row have had the same priority. Until
/// then it holds nothing back, and a provider has nothing to recall.
const STREAK: u32 = 16;

/// The session that a buffer belongs to.
pub(crate) trait Caller: Send + Sync + 'static {
    fn id(&self) -> SessionId;

    fn call(&self, command: Command) -> Answer;
}

/// What the application wants of one poll.
#[derive(Clone, Copy)]
pub(crate) struct Demand {
    pub(crate) messages: usize,
    pub(crate) wait: Wait,
    pub(crate) last_attempts: LastAttempts,
}

pub(crate) enum Polled {
    /// It has just come, unless it `is_prefetched`.
    One { transfer: Transfer, is_prefetched: bool },
    /// These have just come, for a demand of more than one.
    Batch(Vec<Transfer>),
    /// The provider has none for this demand.
    Nothing,
    /// The provider may have some now. If it said so `at_once`, it is in a long search.
    AskAgain { at_once: bool },
}

pub(crate) struct PrefetchBuffer<S> {
    /// Whoever sends the outbox holds this, so the session cannot close ahead of those commands.
    pub(crate) session: Arc<S>,
    consumer: ConsumerId,
    credit: Credit,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    messages: VecDeque<Transfer>,
    /// The application has had every message below this tag.
    unseen_from: u64,
    acknowledged: Few<Tag>,
    fetch: Fetching,
    lease: Lease,
    /// How many messages in a row have had this priority.
    streak: (u32, Priority),
    /// Rises at each stop. Replies to earlier commands are ignored.
    epoch: u64,
    outbox: VecDeque<Call>,
    is_sending: bool,
    waker: Option<Waker>,
}

#[derive(Default)]
enum Fetching {
    #[default]
    No,
    Asked,
    /// The application has not yet looked at the reply. Its messages are in the buffer.
    Answered(Result<Polled>),
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Lease {
    #[default]
    No,
    Open(Priority),
    /// It ends with the fetch that is under way. If the message that is due to the application went
    /// back too, it could reach a competing consumer after later ones.
    Recalled,
    Unsupported,
}

enum Call {
    Command(Command, u64),
    Then(Box<dyn FnOnce() + Send>),
}

impl State {
    fn send(&mut self, command: Command) {
        self.outbox.push_back(Call::Command(command, self.epoch));
    }

    fn is_leased(&self) -> bool {
        matches!(self.lease, Lease::Open(_) | Lease::Recalled)
    }

    /// Gives the task to wake.
    fn fill(&mut self, reply: Result<Reply>, at_once: bool) -> Option<Waker> {
        self.fetch = Fetching::Answered(reply.and_then(|reply| match reply {
            Reply::Fetched(transfers) => {
                self.messages.extend(transfers.into_items());
                Ok(Polled::Nothing)
            }
            Reply::AskAgain => Ok(Polled::AskAgain { at_once }),
            _ => Err(Error::new(ErrorKind::Other, "the provider gave a wrong reply to a fetch")),
        }));
        self.waker.take()
    }
}

impl<S: Caller> PrefetchBuffer<S> {
    pub(crate) fn new(session: Arc<S>, consumer: ConsumerId, credit: Credit) -> Arc<Self> {
        Arc::new(Self { session, consumer, credit, state: Mutex::new(State::default()) })
    }

    /// Gives messages from the buffer, and fetches if that is empty.
    #[inline(always)]
    pub(crate) fn poll(self: &Arc<Self>, waker: &Waker, demand: Demand) -> Poll<Result<Polled>> {
        let mut state = self.state.lock();
        let is_batch = demand.messages > 1;
        // A batch is all that is ready, and the buffer may have only part of that.
        if is_batch && matches!(state.fetch, Fetching::No) && !state.messages.is_empty() {
            self.stop_locked(&mut state);
        }
        if state.messages.is_empty() && matches!(state.fetch, Fetching::No) {
            state = self.fetch(state, demand);
        }
        if is_batch && !state.messages.is_empty() {
            let count = demand.messages.min(state.messages.len());
            let batch: Vec<_> = state.messages.drain(..count).collect();
            state.streak.0 = 0;
            self.note_seen(state, &batch[count - 1]);
            return Poll::Ready(Ok(Polled::Batch(batch)));
        }
        if let Some(transfer) = state.messages.pop_front() {
            let is_prefetched = matches!(state.fetch, Fetching::No);
            self.note_seen(state, &transfer);
            return Poll::Ready(Ok(Polled::One { transfer, is_prefetched }));
        }
        match mem::replace(&mut state.fetch, Fetching::No) {
            Fetching::Answered(outcome) => {
                if state.lease == Lease::Recalled {
                    self.stop_and_send(state);
                }
                Poll::Ready(outcome)
            }
            Fetching::No => Poll::Ready(Ok(Polled::AskAgain { at_once: false })),
            Fetching::Asked => {
                (state.fetch, state.waker) = (Fetching::Asked, Some(waker.clone()));
                Poll::Pending
            }
        }
    }

    fn fetch<'a>(
        self: &'a Arc<Self>,
        mut state: MutexGuard<'a, State>,
        demand: Demand,
    ) -> MutexGuard<'a, State> {
        let count = u32::try_from(demand.messages).unwrap_or(u32::MAX);
        let mut fetch = Fetch::new(self.consumer, count);
        (fetch.wait, fetch.last_attempts) = (demand.wait, demand.last_attempts);
        fetch.acknowledged = mem::take(&mut state.acknowledged);
        if state.is_leased() && count == 1 {
            fetch.credit = self.credit;
        }
        state.fetch = Fetching::Asked;
        self.send_outbox_and(state, Some(Command::Fetch(fetch)))
    }

    #[inline(always)]
    fn note_seen<'a>(self: &'a Arc<Self>, mut state: MutexGuard<'a, State>, last: &Transfer) {
        (state.fetch, state.unseen_from) = (Fetching::No, last.tag.0.saturating_add(1));
        let ((count, usual), priority) = (state.streak, last.envelope.headers().priority);
        let count = if priority == usual { count.saturating_add(1) } else { 0 };
        state.streak = (count, priority);
        if state.lease == Lease::Recalled {
            self.stop_and_send(state);
        } else if count >= STREAK
            && self.credit.messages > 0
            && ![Lease::Open(priority), Lease::Unsupported].contains(&state.lease)
        {
            if state.is_leased() {
                self.stop_locked(&mut state);
            }
            state.lease = Lease::Open(priority);
            state.send(Command::Lease { consumer: self.consumer, priority });
            drop(self.send_outbox(state));
        }
    }

    /// Keeps an acknowledgement for the next fetch. False if the caller has to report it, since the
    /// provider could not ask for it, or no fetch is near.
    #[inline]
    pub(crate) fn acknowledge_later(&self, tags: impl IntoIterator<Item = Tag>) -> bool {
        let mut state = self.state.lock();
        let is_kept = state.is_leased() && matches!(state.fetch, Fetching::No);
        if is_kept {
            tags.into_iter().for_each(|tag| state.acknowledged.push(tag));
        }
        is_kept
    }

    /// For when the application gives up waiting. What a fetch has brought, or may yet, goes back.
    pub(crate) fn cancel(self: &Arc<Self>) {
        let mut state = self.state.lock();
        state.waker = None;
        if !matches!(state.fetch, Fetching::No) {
            self.stop_and_send(state);
        }
    }

    /// Gives back all that the application has not seen, and reports all that it has acknowledged.
    pub(crate) fn stop(self: &Arc<Self>) {
        self.stop_and_send(self.state.lock());
    }

    /// Runs `act` once the provider has been given every command so far.
    pub(crate) fn in_turn(self: &Arc<Self>, act: impl FnOnce() + Send + 'static) {
        let mut state = self.state.lock();
        state.outbox.push_back(Call::Then(Box::new(act)));
        drop(self.send_outbox(state));
    }

    fn stop_and_send<'a>(self: &'a Arc<Self>, mut state: MutexGuard<'a, State>) {
        self.stop_locked(&mut state);
        let waker = state.waker.take();
        drop(self.send_outbox(state));
        waker.into_iter().for_each(Waker::wake);
    }

    fn stop_locked(&self, state: &mut State) {
        let was_asked = matches!(mem::take(&mut state.fetch), Fetching::Asked);
        if was_asked || state.is_leased() || !state.messages.is_empty() {
            self.report_acknowledgements(state);
            let (consumer, unseen_from) = (self.consumer, Tag(state.unseen_from));
            state.send(Command::StopFetching { consumer, unseen_from });
            (state.messages, state.epoch) = (VecDeque::new(), state.epoch + 1);
        }
        if state.lease == Lease::Recalled {
            state.streak.0 = 0;
        }
        if state.is_leased() {
            state.lease = Lease::No;
        }
    }

    fn report_acknowledgements(&self, state: &mut State) {
        if !state.acknowledged.is_empty() {
            let (session, tags) = (self.session.id(), mem::take(&mut state.acknowledged));
            state.send(Command::Settle {
                session,
                tags,
                outcome: Outcome::Acknowledge,
                lazy: true,
            });
        }
    }

    fn send_outbox<'a>(self: &'a Arc<Self>, state: MutexGuard<'a, State>) -> MutexGuard<'a, State> {
        self.send_outbox_and(state, None)
    }

    /// Sends what is in the outbox and then `last`, unless another call of this is doing so. The
    /// usual fetch thus allocates no outbox.
    #[inline(always)]
    fn send_outbox_and<'a>(
        self: &'a Arc<Self>,
        mut state: MutexGuard<'a, State>,
        last: Option<Command>,
    ) -> MutexGuard<'a, State> {
        let mut last = last.map(|command| Call::Command(command, state.epoch));
        if state.is_sending || !state.outbox.is_empty() {
            state.outbox.extend(last.take());
        }
        if mem::replace(&mut state.is_sending, true) {
            return state;
        }
        while let Some(call) = last.take().or_else(|| state.outbox.pop_front()) {
            drop(state);
            let reply = match call {
                Call::Command(command, epoch) => self.call(command, epoch).zip(Some(epoch)),
                Call::Then(act) => {
                    act();
                    None
                }
            };
            state = self.state.lock();
            if let Some((reply, _)) = reply.filter(|(_, epoch)| *epoch == state.epoch)
                && let Some(waker) = state.fill(reply, true)
            {
                state.outbox.push_front(Call::Then(Box::new(|| waker.wake())));
            }
        }
        state.is_sending = false;
        state
    }

    /// Gives the reply to a fetch, if that is known at once.
    fn call(self: &Arc<Self>, command: Command, epoch: u64) -> Option<Result<Reply>> {
        let on_reply = match command {
            Command::Fetch(_) => Self::on_fetched,
            Command::Lease { .. } => Self::on_recall,
            _ => {
                self.session.call(command);
                return None;
            }
        };
        let is_fetch = matches!(command, Command::Fetch(_));
        match self.session.call(command) {
            Answer::Now(reply) if is_fetch => return Some(reply),
            answer => {
                let buffer = Arc::downgrade(self);
                answer.on_reply(move |reply| {
                    buffer.upgrade().inspect(|buffer| on_reply(buffer, epoch, reply));
                });
            }
        }
        None
    }

    fn on_fetched(self: &Arc<Self>, epoch: u64, reply: Result<Reply>) {
        let mut state = self.state.lock();
        if epoch != state.epoch {
            return;
        }
        let waker = state.fill(reply, false);
        self.end_recalled_lease(state);
        waker.into_iter().for_each(Waker::wake);
    }

    fn on_recall(self: &Arc<Self>, epoch: u64, reply: Result<Reply>) {
        let mut state = self.state.lock();
        let (Lease::Open(priority), true) = (state.lease, epoch == state.epoch) else { return };
        match reply {
            Ok(Reply::AskAgain) => {
                self.report_acknowledgements(&mut state);
                state.send(Command::Lease { consumer: self.consumer, priority });
                drop(self.send_outbox(state));
            }
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                state.lease = Lease::Unsupported;
                self.report_acknowledgements(&mut state);
                drop(self.send_outbox(state));
            }
            _ => {
                state.lease = Lease::Recalled;
                self.end_recalled_lease(state);
            }
        }
    }

    /// Does so unless the application is about to get a message or an error.
    fn end_recalled_lease<'a>(self: &'a Arc<Self>, state: MutexGuard<'a, State>) {
        let is_due =
            matches!(state.fetch, Fetching::No | Fetching::Answered(Ok(Polled::AskAgain { .. })));
        if is_due && state.lease == Lease::Recalled {
            self.stop_and_send(state);
        }
    }
}
