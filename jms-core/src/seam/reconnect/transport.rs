//! The transport that the session layer calls, which hands its calls in order to whichever inner transport
//! there is.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use super::calls::{Answers, Calls, Numbering};
use super::{Reconnection, is_notice_of_move, is_notice_of_silence};
use crate::runtime::epoch_millis;
use crate::seam::{Answer, Command, Opaque, Reply, Responder, Transport};
use crate::{Capability, Error, ErrorKind, Metadata, Result};

/// For noticing a break, and for a provider's clock that is set forward.
const WINDOW_MARGIN: Duration = Duration::from_secs(300);

pub(super) struct Shared {
    state: Mutex<State>,
    /// Counts the transports that have ended, under the lock. A reply from one of those is ignored.
    era: AtomicU64,
    /// Counts those that broke.
    interruptions: AtomicU64,
    /// Tells the supervisor that the condition has changed.
    pub(super) changed: Notify,
    database: Option<Opaque>,
}

struct State {
    condition: Condition,
    calls: Calls,
    is_closing: bool,
    /// One thread at a time hands calls over, with no lock held, since replies can come on it.
    is_sending: bool,
}

#[derive(Clone)]
pub(super) enum Condition {
    Linked(Arc<dyn Transport>),
    /// The next transport will go on where the last one stopped, so every call waits for it.
    Moving,
    Interrupted(Error),
    Closed,
    Lost(Error),
}

fn respond(answers: Answers) {
    answers.into_iter().for_each(|(responder, reply)| responder.respond(reply));
}

impl Shared {
    pub(super) fn new(
        transport: Arc<dyn Transport>,
        metadata: &Metadata,
        prefix: u128,
        settings: Reconnection,
    ) -> Arc<Self> {
        let mut calls = Calls::default();
        calls.is_resending = settings.is_resending;
        let window = settings.timeout.saturating_add(WINDOW_MARGIN);
        calls.numbering = (metadata.capabilities().has(Capability::DuplicateDetection))
            .then(|| Numbering { prefix, window, opened: 0, streams: Default::default() });
        let (database, condition) = (transport.database(), Condition::Linked(transport));
        let state = State { condition, calls, is_closing: false, is_sending: false };
        let (era, interruptions, changed) = Default::default();
        Arc::new(Self { state: state.into(), era, interruptions, changed, database })
    }

    pub(super) fn condition(&self) -> Condition {
        self.state.lock().condition.clone()
    }

    pub(super) fn era(&self) -> u64 {
        self.era.load(SeqCst)
    }

    fn send_waiting<'a>(self: &'a Arc<Self>, mut state: MutexGuard<'a, State>) {
        if std::mem::replace(&mut state.is_sending, true) {
            return;
        }
        while let Condition::Linked(transport) = &state.condition {
            let (transport, era, mut answers) = (transport.clone(), self.era(), Answers::new());
            let next = state.calls.next_to_send(&mut answers);
            if next.is_none() && answers.is_empty() {
                break;
            }
            MutexGuard::unlocked(&mut state, || {
                respond(answers);
                if let Some((id, command)) = next {
                    let (shared, closes) = (self.clone(), matches!(command, Command::Close));
                    transport
                        .call(command)
                        .on_reply(move |reply| shared.replied(era, id, closes, reply));
                }
            });
        }
        state.is_sending = false;
    }

    fn replied(&self, era: u64, id: u64, closes: bool, reply: Result<Reply>) {
        if let Err(cause) = &reply
            && cause.kind() == ErrorKind::ConnectionLost
        {
            return self.end_era(era, cause);
        }
        self.answering(|state, answers| {
            if era == self.era() {
                state.calls.answer(id, reply, answers);
                if closes {
                    self.enter(state, Condition::Closed);
                }
            }
        });
    }

    /// Runs `act` under the lock, and then gives its answers.
    fn answering(&self, act: impl FnOnce(&mut State, &mut Answers)) {
        let mut answers = Answers::new();
        act(&mut self.state.lock(), &mut answers);
        respond(answers);
    }

    fn enter(&self, state: &mut State, condition: Condition) {
        state.condition = condition;
        self.changed.notify_one();
    }

    /// The transport of this era has broken, or has moved.
    pub(super) fn end_era(&self, era: u64, cause: &Error) {
        self.answering(|state, answers| {
            if era != self.era() || !matches!(state.condition, Condition::Linked(_)) {
                return;
            }
            self.era.fetch_add(1, SeqCst);
            if is_notice_of_move(cause) {
                state.calls.take_back();
                self.enter(state, Condition::Moving);
            } else {
                self.interrupt(state, cause, answers);
            }
        });
    }

    fn interrupt(&self, state: &mut State, cause: &Error, answers: &mut Answers) {
        self.interruptions.fetch_add(1, SeqCst);
        state.calls.interrupt(cause, answers);
        let interrupted = Condition::Interrupted(cause.clone());
        self.enter(state, if state.is_closing { Condition::Closed } else { interrupted });
    }

    /// An attempt to make the next transport has failed. A move that fails is a break.
    pub(super) fn note_failed_attempt(&self, cause: &Error) {
        self.answering(|state, answers| match &state.condition {
            Condition::Moving => self.interrupt(state, cause, answers),
            Condition::Interrupted(_) if is_notice_of_silence(cause) => {
                state.calls.note_cause(cause, answers);
            }
            _ => {}
        });
    }

    pub(super) fn restoration(&self) -> Vec<Command> {
        self.state.lock().calls.restoration()
    }

    /// Takes a transport on which the restoration has ended like this.
    pub(super) fn resume(
        self: &Arc<Self>,
        transport: &Arc<dyn Transport>,
        outcomes: Vec<(Command, Option<Error>)>,
    ) {
        let mut state = self.state.lock();
        if !matches!(state.condition, Condition::Moving | Condition::Interrupted(_)) {
            return;
        }
        let undoing: Vec<_> = (outcomes.into_iter())
            .filter_map(|(command, failure)| state.calls.restored(&command, failure))
            .collect();
        state.condition = Condition::Linked(transport.clone());
        // Ahead of the calls that wait, which may want the same subscription.
        let was_sending = std::mem::replace(&mut state.is_sending, true);
        MutexGuard::unlocked(&mut state, || {
            undoing.into_iter().for_each(|c| drop(transport.call(c)))
        });
        if !was_sending {
            state.is_sending = false;
            self.send_waiting(state);
        }
    }

    /// Gives up, unless the transport was closed. Returns whether it did.
    pub(super) fn lose(&self, cause: &Error) -> bool {
        let (mut state, mut answers) = (self.state.lock(), Answers::new());
        let is_open = !matches!(state.condition, Condition::Closed | Condition::Lost(_));
        if is_open {
            state.condition = Condition::Lost(cause.clone());
        }
        state.calls.fail_all(cause, &mut answers);
        drop(state);
        respond(answers);
        is_open
    }
}

pub(super) struct Reconnecting(pub(super) Arc<Shared>);

impl Transport for Reconnecting {
    fn call(&self, command: Command) -> Answer {
        let mut state = self.0.state.lock();
        if let Condition::Lost(cause) = &state.condition {
            return Answer::Now(Err(cause.clone()));
        }
        if state.is_closing {
            let description = "the connection is closed; create a new one";
            return Answer::Now(Err(Error::new(ErrorKind::IllegalState, description)));
        }
        state.is_closing = matches!(command, Command::Close);
        let (responder, pending) = Responder::pair();
        let id = match state.calls.add(command, responder) {
            Ok(id) => id,
            Err(refusal) => return Answer::Now(Err(refusal)),
        };
        if matches!(state.condition, Condition::Linked(_)) {
            self.0.send_waiting(state);
        } else if !matches!(state.condition, Condition::Moving) {
            let mut answers = Answers::new();
            state.calls.answer_without_a_transport(id, &mut answers);
            if state.is_closing {
                self.0.enter(&mut state, Condition::Closed);
            }
            drop(state);
            respond(answers);
        }
        Answer::Later(pending)
    }

    fn is_in_process(&self) -> bool {
        matches!(self.0.condition(), Condition::Linked(transport) if transport.is_in_process())
    }

    fn wall_clock(&self) -> u64 {
        match self.0.condition() {
            Condition::Linked(transport) => transport.wall_clock(),
            _ => epoch_millis(),
        }
    }

    fn database(&self) -> Option<Opaque> {
        self.0.database.clone()
    }

    fn interruptions(&self) -> u64 {
        self.0.interruptions.load(SeqCst)
    }
}

impl Drop for Reconnecting {
    fn drop(&mut self) {
        self.call(Command::Close);
    }
}
