//! The tasks that await an answer. Neither SOAP style has replies, so the service pairs them up.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tokio::sync::{oneshot, watch};

use crate::work::{Operation, Outcome, Task};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Job {
    pub(crate) id: u64,
    pub(crate) task: Task,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Answer {
    id: u64,
    outcome: Outcome,
}

impl Job {
    pub(crate) async fn answer(self, delay: Duration) -> Answer {
        Answer { id: self.id, outcome: self.task.work(delay).await }
    }
}

type Open = BTreeMap<u64, (Job, oneshot::Sender<Outcome>)>;

pub(crate) struct Board {
    open: watch::Sender<Open>,
    next_id: AtomicU64,
}

impl Board {
    /// Ids begin at random, so that a late answer to an earlier run fits nothing.
    pub(crate) fn new() -> Self {
        Self { open: watch::Sender::default(), next_id: fastrand::u64(..1 << 52).into() }
    }

    pub(crate) fn post(&self, task: Task) -> Posted<'_> {
        let job = Job { id: self.next_id.fetch_add(1, Ordering::Relaxed), task };
        let (sender, outcome) = oneshot::channel();
        self.open.send_modify(|open| _ = open.insert(job.id, (job, sender)));
        Posted { board: self, job, outcome }
    }

    /// The first answer counts, and a repeat finds nobody waiting.
    pub(crate) fn settle(&self, answer: Answer) {
        if let Some(waiting) = self.remove(answer.id) {
            _ = waiting.send(answer.outcome);
        }
    }

    pub(crate) fn oldest(&self, operation: Operation, count: usize) -> Vec<Job> {
        let open = self.open.borrow();
        let jobs = open.values().map(|(job, _)| *job);
        jobs.filter(|job| job.task.operation == operation).take(count).collect()
    }

    pub(crate) fn changes(&self) -> watch::Receiver<Open> {
        self.open.subscribe()
    }

    fn remove(&self, id: u64) -> Option<oneshot::Sender<Outcome>> {
        let mut removed = None;
        self.open.send_if_modified(|open| {
            removed = open.remove(&id);
            removed.is_some()
        });
        removed.map(|(_, waiting)| waiting)
    }
}

/// A job on the board. Dropping this withdraws it.
pub(crate) struct Posted<'a> {
    board: &'a Board,
    pub(crate) job: Job,
    outcome: oneshot::Receiver<Outcome>,
}

impl Posted<'_> {
    pub(crate) async fn outcome(mut self) -> Result<Outcome> {
        Ok((&mut self.outcome).await?)
    }
}

impl Drop for Posted<'_> {
    fn drop(&mut self) {
        self.board.remove(self.job.id);
    }
}
