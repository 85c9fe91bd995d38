//! The moment at which a store is unlocked, for tasks and threads to wait for.

use jms_core::Result;
use jms_core::backend::{Answer, Reply, Responder};
use parking_lot::{Condvar, Mutex};

/// The moment at which a store is unlocked.
#[derive(Debug, Default)]
pub struct Exit {
    state: Mutex<State>,
    happened: Condvar,
}

#[derive(Debug, Default)]
struct State {
    outcome: Option<Result<()>>,
    waiting: Vec<Responder>,
}

impl Exit {
    /// Says that it has come, and how the close went.
    pub fn announce(&self, outcome: Result<()>) {
        let waiting = {
            let mut state = self.state.lock();
            state.outcome = Some(outcome.clone());
            std::mem::take(&mut state.waiting)
        };
        self.happened.notify_all();
        for responder in waiting {
            responder.respond(outcome.clone().map(|()| Reply::Done));
        }
    }

    /// Answers when it has come.
    pub fn answer(&self) -> Answer {
        let mut state = self.state.lock();
        if let Some(outcome) = &state.outcome {
            return Answer::Now(outcome.clone().map(|()| Reply::Done));
        }
        let (responder, pending) = Responder::pair();
        state.waiting.push(responder);
        Answer::Later(pending)
    }

    pub(super) fn wait(&self) {
        self.happened.wait_while(&mut self.state.lock(), |state| state.outcome.is_none());
    }

    pub(super) fn has_happened(&self) -> bool {
        self.state.lock().outcome.is_some()
    }
}
