//! The link that the session layer calls, which hands its calls in order to whichever inner link
//! there is.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use super::calls::{Answers, Calls, Numbering};
use crate::backend::{Answer, Command, Link, Reply, Responder};
use crate::{Capability, Error, ErrorKind, Metadata, Result};

/// For noticing a break, and for a provider's clock that is set forward.
const WINDOW_MARGIN: Duration = Duration::from_secs(300);

pub(super) struct Shared {
    state: Mutex<State>,
    /// Changed under the lock. A reply from before the last interruption is ignored.
    interruptions: AtomicU64,
    /// Tells the supervisor that the condition has changed.
    pub(super) changed: Notify,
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
    Linked(Arc<dyn Link>),
    Interrupted(Error),
    Closed,
    Lost(Error),
}

fn respond(answers: Answers) {
    answers.into_iter().for_each(|(responder, reply)| responder.respond(reply));
}

impl Shared {
    pub(super) fn new(
        link: Arc<dyn Link>,
        metadata: &Metadata,
        prefix: u128,
        timeout: Duration,
    ) -> Arc<Self> {
        let mut calls = Calls::default();
        let window = timeout.saturating_add(WINDOW_MARGIN);
        calls.numbering = (metadata.capabilities().has(Capability::DuplicateDetection))
            .then(|| Numbering { prefix, window, opened: 0, streams: Default::default() });
        let condition = Condition::Linked(link);
        let state = State { condition, calls, is_closing: false, is_sending: false };
        Arc::new(Self { state: state.into(), interruptions: 0.into(), changed: Notify::new() })
    }

    pub(super) fn condition(&self) -> Condition {
        self.state.lock().condition.clone()
    }

    pub(super) fn interruptions(&self) -> u64 {
        self.interruptions.load(SeqCst)
    }

    fn send_waiting<'a>(self: &'a Arc<Self>, mut state: MutexGuard<'a, State>) {
        if std::mem::replace(&mut state.is_sending, true) {
            return;
        }
        while let Condition::Linked(link) = &state.condition {
            let (link, era, mut answers) = (link.clone(), self.interruptions(), Answers::new());
            let next = state.calls.next_to_send(&mut answers);
            if next.is_none() && answers.is_empty() {
                break;
            }
            MutexGuard::unlocked(&mut state, || {
                respond(answers);
                if let Some((id, command)) = next {
                    let (shared, closes) = (self.clone(), matches!(command, Command::Close));
                    link.call(command)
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
            return self.interrupt(era, cause.clone());
        }
        let (mut state, mut answers) = (self.state.lock(), Answers::new());
        if era == self.interruptions() {
            state.calls.answer(id, reply, &mut answers);
            if closes {
                self.enter(&mut state, Condition::Closed);
            }
        }
        drop(state);
        respond(answers);
    }

    fn enter(&self, state: &mut State, condition: Condition) {
        state.condition = condition;
        self.changed.notify_one();
    }

    /// The link of this era has broken.
    pub(super) fn interrupt(&self, era: u64, cause: Error) {
        let (mut state, mut answers) = (self.state.lock(), Answers::new());
        if era == self.interruptions() && matches!(state.condition, Condition::Linked(_)) {
            self.interruptions.fetch_add(1, SeqCst);
            state.calls.interrupt(&cause, &mut answers);
            let is_closing = state.is_closing;
            let next = if is_closing { Condition::Closed } else { Condition::Interrupted(cause) };
            self.enter(&mut state, next);
        }
        drop(state);
        respond(answers);
    }

    pub(super) fn restoration(&self) -> Vec<Command> {
        self.state.lock().calls.restoration()
    }

    /// Takes a link on which the restoration has ended like this.
    pub(super) fn resume(
        self: &Arc<Self>,
        link: &Arc<dyn Link>,
        outcomes: Vec<(Command, Option<Error>)>,
    ) {
        let mut state = self.state.lock();
        if !matches!(state.condition, Condition::Interrupted(_)) {
            return;
        }
        let undoing: Vec<_> = (outcomes.into_iter())
            .filter_map(|(command, failure)| state.calls.restored(&command, failure))
            .collect();
        state.condition = Condition::Linked(link.clone());
        // Ahead of the calls that wait, which may want the same subscription.
        let was_sending = std::mem::replace(&mut state.is_sending, true);
        MutexGuard::unlocked(&mut state, || undoing.into_iter().for_each(|c| drop(link.call(c))));
        if !was_sending {
            state.is_sending = false;
            self.send_waiting(state);
        }
    }

    /// Gives up, unless the link was closed. Returns whether it did.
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

impl Link for Reconnecting {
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
        } else {
            let mut answers = Answers::new();
            state.calls.answer_without_a_link(id, &mut answers);
            if state.is_closing {
                self.0.enter(&mut state, Condition::Closed);
            }
            drop(state);
            respond(answers);
        }
        Answer::Later(pending)
    }

    fn interruptions(&self) -> u64 {
        self.0.interruptions()
    }
}

impl Drop for Reconnecting {
    fn drop(&mut self) {
        self.call(Command::Close);
    }
}
