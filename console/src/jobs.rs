//! Work on many messages, which goes on while its progress is asked for.

use std::collections::VecDeque;
use std::sync::Arc;

use jms_core::{Progress, Result, Swept};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::SetOnce;

use crate::problem::{Answer, Problem};
use crate::sign_ins::unguessable;

const MOST_RUNNING: usize = 32;
const MOST_KEPT: usize = 256;

pub(crate) struct Job {
    id: String,
    user: Option<String>,
    pub(crate) action: String,
    pub(crate) progress: Progress,
    pub(crate) outcome: SetOnce<Result<Swept>>,
}

impl Job {
    pub(crate) fn as_json(&self) -> Value {
        let (swept, failure) = match self.outcome.get() {
            Some(outcome) => (outcome.as_ref().ok(), outcome.as_ref().err()),
            None => (None, None),
        };
        let state = match (swept, failure) {
            (_, Some(_)) => "failed",
            (Some(_), _) if self.progress.is_stopped() => "stopped",
            (Some(_), _) => "done",
            (None, None) => "running",
        };
        json!({
            "id": self.id,
            "action": self.action,
            "state": state,
            "examined": self.progress.done(),
            "total": self.progress.total(),
            "messages": swept.map(|swept| swept.messages),
            "in_flight": swept.map(|swept| swept.in_flight),
            "stranded": swept.map(|swept| swept.stranded),
            "error": failure.map(ToString::to_string),
        })
    }
}

#[derive(Default)]
pub(crate) struct Jobs(Mutex<VecDeque<Arc<Job>>>);

impl Jobs {
    pub(crate) fn add(&self, user: Option<&str>, action: String) -> Answer<Arc<Job>> {
        let (id, mut all) = (unguessable()?, self.0.lock());
        if all.iter().filter(|job| !job.outcome.initialized()).count() >= MOST_RUNNING {
            return Err(Problem::busy("too many jobs are running"));
        }
        if all.len() >= MOST_KEPT
            && let Some(oldest) = all.iter().position(|job| job.outcome.initialized())
        {
            all.remove(oldest);
        }
        let job = Arc::new(Job {
            id,
            user: user.map(Into::into),
            action,
            progress: Progress::new(),
            outcome: SetOnce::new(),
        });
        all.push_back(job.clone());
        Ok(job)
    }

    /// The user's own, oldest first.
    pub(crate) fn of(&self, user: Option<&str>) -> Vec<Arc<Job>> {
        self.0.lock().iter().filter(|job| job.user.as_deref() == user).cloned().collect()
    }

    pub(crate) fn find(&self, user: Option<&str>, id: &str) -> Answer<Arc<Job>> {
        let found = self.of(user).into_iter().find(|job| job.id == id);
        found.ok_or_else(|| {
            Problem::not_found("there is no such job; it is old, or the server has restarted")
        })
    }
}
