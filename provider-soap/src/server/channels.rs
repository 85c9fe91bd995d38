//! The two channels of one `soap://` connection. Each keeps its last response, to give it again.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use jms_core::backend::remote::Response;
use jms_core::backend::{Command, Outgoing, RecordChange, Reply, ScheduleChange, Transport};
use jms_core::{Error, ErrorKind, Result, Stats};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use crate::inbound::{Budget, Charge, Share, Socket};
use crate::link::Step;
use crate::support::transfer_time;

/// How long a Call waits for its replies. It holds up the next, so this is about a slow sync.
const HOLD: Duration = Duration::from_millis(10);
/// A response ends with the reply that passes this.
const RESPONSE_BYTES: usize = 4 << 20;
/// For one connection: of unconfirmed sends and an unfinished transaction; and again, of replies not yet fetched.
const MOST_BYTES: usize = 576 << 20;
/// What a call or a reply takes, beside its messages.
const ITEM_BYTES: usize = 256;

pub(super) fn ended() -> Error {
    let description =
        "the server no longer has the connection; it has restarted, or the lease has run out";
    Error::new(ErrorKind::ConnectionLost, description).with_retryable(false)
}

pub(super) struct Batch {
    pub(super) responses: Vec<Response>,
    pub(super) charge: Charge,
}

#[derive(Default)]
struct Channel {
    number: u64,
    response: Option<Arc<Batch>>,
}

struct State {
    is_ended: bool,
    deadline: Instant,
    /// The latest poll's. A client that loses it polls again at once, unless it is gone.
    poll_socket: Socket,
    /// When the latest request came.
    heard_at: Instant,
    /// When the latest poll's response has surely crossed.
    crossed_at: Instant,
    call: Channel,
    poll: Channel,
    /// Replies that the present Call waits for.
    expected: usize,
    is_closing: bool,
    /// For the present Call.
    prompt: VecDeque<Response>,
    late: VecDeque<Response>,
    unfetched: Charge,
    unanswered: Charge,
}

/// The parts of the next commit.
struct Staged {
    sends: Vec<Outgoing>,
    records: Vec<RecordChange>,
    rescheduled: Vec<ScheduleChange>,
    charge: Charge,
    /// A part found no room, so none is kept and the commit will be refused.
    is_refused: bool,
}

impl Staged {
    fn new(budget: &Budget) -> Self {
        let (sends, records, rescheduled) = Default::default();
        Self { sends, records, rescheduled, charge: budget.charge(0), is_refused: false }
    }

    /// Whether a part of this size is to be kept.
    fn make_room(&mut self, bytes: usize, budget: &Budget) -> bool {
        self.charge.add(bytes);
        if self.is_refused || self.charge.bytes() > MOST_BYTES || budget.is_exceeded() {
            *self = Self { is_refused: true, ..Self::new(budget) };
        }
        !self.is_refused
    }
}

pub(super) struct Connection {
    link: Arc<dyn Transport>,
    lease: Duration,
    /// What all connections hold.
    budget: Budget,
    state: Mutex<State>,
    /// Held while a Call's steps are carried out, so that a repeat cannot let the next overtake.
    staged: tokio::sync::Mutex<Staged>,
    call_is_ready: Notify,
    poll_is_ready: Notify,
    _share: Share,
}

fn size_of_response(response: &Response) -> usize {
    ITEM_BYTES
        + match response {
            Response::Reply { reply: Ok(Reply::Fetched(offers)), .. } => {
                offers.iter().map(|one| one.envelope.footprint()).sum()
            }
            Response::Reply { reply: Ok(Reply::Page { messages, .. }), .. } => {
                messages.iter().map(|one| one.envelope.footprint()).sum()
            }
            Response::Reply { reply: Ok(Reply::Records(all)), .. } => {
                all.iter().map(|(key, value)| key.len() + value.len()).sum()
            }
            Response::Reply { reply: Ok(Reply::Stats { entries, .. }), .. } => {
                entries.iter().map(Stats::footprint).sum()
            }
            Response::Reply { reply: Ok(Reply::Schedules(all)), .. } => {
                all.iter().map(|one| one.schedule.footprint()).sum()
            }
            _ => 0,
        }
}

impl Channel {
    /// Whether the request is new, and not a repeat.
    fn begin(&mut self, number: u64) -> Result<bool> {
        if number == self.number + 1 {
            *self = Self { number, response: None };
            return Ok(true);
        }
        if number == self.number && number > 0 { Ok(false) } else { Err(out_of_turn()) }
    }
}

fn out_of_turn() -> Error {
    Error::new(ErrorKind::InvalidArgument, "the request's number is neither the last nor the next")
}

impl State {
    fn collect(&mut self) -> Arc<Batch> {
        let (mut responses, mut bytes) = (Vec::new(), 0);
        while bytes < RESPONSE_BYTES
            && let Some(response) = self.late.pop_front()
        {
            bytes += size_of_response(&response);
            responses.push(response);
        }
        Arc::new(Batch { responses, charge: self.unfetched.split_off(bytes) })
    }

    /// A reply cannot be refused, so a connection that lets too many pile up is ended.
    fn note_unfetched(&mut self, response: &Response, budget: &Budget) {
        self.unfetched.add(size_of_response(response));
        self.is_ended |= self.unfetched.bytes() > MOST_BYTES || budget.used() / 2 > budget.limit;
    }
}

impl Connection {
    pub(super) fn new(
        link: Arc<dyn Transport>,
        lease: Duration,
        share: Share,
        budget: &Budget,
    ) -> Arc<Self> {
        let (is_ended, poll_socket, call, poll, expected, is_closing, prompt, late) =
            Default::default();
        let now = Instant::now();
        let state = State {
            is_ended,
            deadline: now + lease,
            poll_socket,
            heard_at: now,
            crossed_at: now,
            call,
            poll,
            expected,
            is_closing,
            prompt,
            late,
            unfetched: budget.charge(0),
            unanswered: budget.charge(0),
        };
        let (call_is_ready, poll_is_ready) = Default::default();
        Arc::new(Self {
            link,
            lease,
            budget: budget.clone(),
            state: state.into(),
            staged: Staged::new(budget).into(),
            call_is_ready,
            poll_is_ready,
            _share: share,
        })
    }

    /// No reply is passed on from here on, since those that closing causes would mislead.
    fn end(&self) {
        self.state.lock().is_ended = true;
        self.call_is_ready.notify_waiters();
        self.poll_is_ready.notify_waiters();
    }

    pub(super) async fn close(&self) {
        self.end();
        let _no_call_is_under_way = self.staged.lock().await;
        // It fails only if the link was closed or broken already.
        _ = self.link.call(Command::Close).await;
    }

    pub(super) async fn until_over(&self) {
        let is_over = || {
            let (state, now) = (self.state.lock(), Instant::now());
            let silent_since = state
                .poll_socket
                .closed_at()
                .map(|at| at.max(state.heard_at).max(state.crossed_at));
            state.is_ended
                || state.deadline <= now
                || silent_since.is_some_and(|since| since + self.lease / 10 <= now)
        };
        while !is_over() {
            sleep(self.lease / 20).await;
        }
    }

    fn begin(&self, number: u64, channel: fn(&mut State) -> &mut Channel) -> Result<bool> {
        let mut state = self.state.lock();
        if state.is_ended {
            return Err(ended());
        }
        let is_new = channel(&mut state).begin(number)?;
        state.heard_at = Instant::now();
        state.deadline = state.deadline.max(state.heard_at + self.lease);
        Ok(is_new)
    }

    /// Waits until `is_ready`, or for `patience`, and gives the channel's response.
    async fn respond(
        &self,
        (number, channel): (u64, fn(&mut State) -> &mut Channel),
        (signal, patience): (&Notify, Duration),
        is_ready: fn(&State) -> bool,
        collect: fn(&mut State) -> Arc<Batch>,
    ) -> Result<Arc<Batch>> {
        let ready = async {
            loop {
                let signalled = signal.notified();
                {
                    let state = &mut *self.state.lock();
                    if state.is_ended || is_ready(state) || channel(state).response.is_some() {
                        return;
                    }
                }
                signalled.await;
            }
        };
        _ = timeout(patience, ready).await;
        let state = &mut *self.state.lock();
        if state.is_ended {
            return Err(ended());
        }
        if channel(state).number != number {
            return Err(out_of_turn());
        }
        let batch = channel(state).response.clone().unwrap_or_else(|| collect(state));
        channel(state).response = Some(batch.clone());
        // The client may be silent while this crosses.
        state.deadline =
            state.deadline.max(Instant::now() + self.lease + transfer_time(batch.charge.bytes()));
        if !state.late.is_empty() {
            self.poll_is_ready.notify_waiters();
        }
        Ok(batch)
    }

    pub(super) async fn poll(&self, number: u64, socket: &Socket) -> Result<Arc<Batch>> {
        self.begin(number, |state| &mut state.poll)?;
        self.state.lock().poll_socket = socket.clone();
        let mut farewell = Farewell(Some(socket));
        let waiting = (&self.poll_is_ready, self.lease / 4);
        let batch = self
            .respond(
                (number, |state| &mut state.poll),
                waiting,
                |state| !state.late.is_empty(),
                State::collect,
            )
            .await;
        farewell.0 = None;
        // A proxy may close its socket while it still passes this on.
        batch.inspect(|batch| {
            self.state.lock().crossed_at = Instant::now() + transfer_time(batch.charge.bytes());
        })
    }

    pub(super) async fn call(
        self: &Arc<Self>,
        number: u64,
        steps: Vec<Step>,
    ) -> Result<Arc<Batch>> {
        let mut staged = self.staged.lock().await;
        if self.begin(number, |state| &mut state.call)? {
            // Only a client that did not wait for the last response leaves any.
            self.state.lock().expected = 0;
            for step in steps {
                self.carry_out(number, step, &mut staged);
            }
        }
        drop(staged);
        let is_closing = self.state.lock().is_closing;
        let waiting = (&self.call_is_ready, if is_closing { self.lease / 2 } else { HOLD });
        let collect = |state: &mut State| {
            state.expected = 0;
            state.late.append(&mut state.prompt);
            state.collect()
        };
        let batch = self
            .respond(
                (number, |state| &mut state.call),
                waiting,
                |state| state.expected == 0,
                collect,
            )
            .await;
        if is_closing {
            // Its poll may still be fetching replies, and its client may ask for this response again.
            self.state.lock().deadline = Instant::now() + self.lease / 10;
        }
        batch
    }

    fn carry_out(self: &Arc<Self>, number: u64, step: Step, staged: &mut Staged) {
        let (id, mut command) = match step {
            Step::Command(id, command) => (id, command),
            Step::Add(outgoing) => {
                let is_kept = staged.make_room(outgoing.envelope.footprint(), &self.budget);
                return staged.sends.extend(is_kept.then_some(outgoing));
            }
            Step::Change(change) => {
                let is_kept = staged.make_room(change.footprint(), &self.budget);
                return staged.records.extend(is_kept.then_some(change));
            }
            Step::Reschedule(change) => {
                let is_kept = staged.make_room(change.footprint(), &self.budget);
                return staged.rescheduled.extend(is_kept.then_some(change));
            }
        };
        // The parts are for the very next command, so any other drops them.
        let Staged { sends, records, rescheduled, charge, is_refused } =
            std::mem::replace(staged, Staged::new(&self.budget));
        let mut bytes = ITEM_BYTES;
        match &mut command {
            Command::Send { outgoing, .. } => bytes += outgoing.envelope.footprint(),
            Command::Commit(commit) => {
                (commit.sends, commit.records, bytes) = (sends, records, bytes + charge.bytes());
                commit.rescheduled = rescheduled;
            }
            Command::Reschedule { change, .. } => bytes += change.footprint(),
            _ => {}
        }
        drop(charge);
        let is_incomplete = is_refused && matches!(command, Command::Commit(_));
        let is_expected = match &command {
            Command::Fetch(fetch) => !fetch.waits(),
            command => !matches!(command, Command::Lease { .. } | Command::AwaitIdle { .. }),
        };
        let has_room = {
            let mut state = self.state.lock();
            state.expected += usize::from(is_expected);
            state.is_closing |= matches!(command, Command::Close);
            state.unanswered.add(bytes);
            // What carries no message can still pass, since it may be what makes room.
            let leeway = if bytes == ITEM_BYTES { 2 } else { 1 };
            !is_incomplete
                && state.unanswered.bytes() / leeway <= MOST_BYTES
                && self.budget.used() / leeway <= self.budget.limit
        };
        // Weak, since the link holds this until it answers, and closes when the connection is dropped.
        let connection = Arc::downgrade(self);
        let finish = move |reply| {
            if let Some(connection) = connection.upgrade() {
                connection.finish(number, Response::Reply { id, reply }, is_expected, bytes);
            }
        };
        if !has_room {
            if let Command::Commit(commit) = command {
                self.link.call(commit.into_rollback());
            }
            let description = format!(
                "a connection may have {MOST_BYTES} bytes of sends under way, and all together {} \
                 (four times max-buffered-size); wait for sends to finish, or commit fewer at once",
                self.budget.limit
            );
            return finish(Err(Error::new(ErrorKind::ResourceAllocation, description)));
        }
        self.link.call(command).on_reply(finish);
    }

    fn finish(&self, number: u64, response: Response, is_expected: bool, bytes: usize) {
        let mut state = self.state.lock();
        drop(state.unanswered.split_off(bytes));
        let is_present = state.call.number == number && state.call.response.is_none();
        if !is_present {
            drop(state);
            return self.add_late(response);
        }
        state.note_unfetched(&response, &self.budget);
        state.prompt.push_back(response);
        state.expected -= usize::from(is_expected);
        if state.expected == 0 {
            self.call_is_ready.notify_waiters();
        }
    }

    pub(super) fn add_late(&self, response: Response) {
        let mut state = self.state.lock();
        state.note_unfetched(&response, &self.budget);
        state.late.push_back(response);
        self.poll_is_ready.notify_waiters();
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.link.call(Command::Close);
    }
}

/// A poll is dropped when its socket closes, which is all that another's listener tells of that.
struct Farewell<'a>(Option<&'a Socket>);

impl Drop for Farewell<'_> {
    fn drop(&mut self) {
        self.0.into_iter().for_each(Socket::note_closed);
    }
}
