//! Sends, commits and settlements, gathered into round trips.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jms_core::backend::refusals::{self, deadline_exceeded, gone};
use jms_core::backend::{
    Commit, ConsumerId, Dedup, Opaque, OperationId, Outcome, Outgoing, RecordChange, Reply,
    Responder, ScheduleChange, SessionId,
};
use jms_core::{Destination, Error, ErrorKind, Overflow, Result};
use serde_json::json;
use tokio::time::Instant;
use tokio_postgres::Row;
use uuid::Uuid;

use super::settling::Held;
use super::{Connection, Event};
use crate::database::{Columns, given, is_locked_out, is_lost, is_outdated};
use crate::joining::{Enlisted, Store};
use crate::process::Settings;
use crate::process::bounds::COUNTING_SHARE;
use crate::request::{Request, Route, Target, has_key, reply_to};

/// One job may pass these.
const MOST_JOBS: usize = 1024;
const MOST_BYTES: usize = 4 << 20;
/// How often a full queue is counted, unless counting it is slow.
const ROOM_POLL: Duration = Duration::from_millis(10);

/// How long a job waits for a key at least, whatever its destination's `send-timeout`.
const PATIENCE_FOR_A_KEY: Duration = Duration::from_secs(10);
const LONGEST_KEY_POLL: Duration = Duration::from_secs(2);

/// What one command changes. It commits whole.
#[derive(Default)]
pub(super) struct Job {
    pub(super) operation: Option<(SessionId, OperationId)>,
    is_commit: bool,
    sends: Vec<Outgoing>,
    settled: Vec<(Held, Outcome)>,
    records: Vec<RecordChange>,
    rescheduled: Vec<ScheduleChange>,
    enlisted: Option<Opaque>,
    fetches_next: Option<ConsumerId>,
    responder: Option<Responder>,
    /// The reply, if that does not depend on the database.
    reply: Option<Result<Reply>>,
    waiting: Option<Waiting>,
}

/// A wait for room in a destination, or for one of its keys.
struct Waiting {
    since: Instant,
    destination: Destination,
    is_for_key: bool,
}

impl Job {
    pub(super) fn settling(
        settled: Vec<(Held, Outcome)>,
        responder: Option<Responder>,
        reply: Result<Reply>,
    ) -> Self {
        Self { settled, responder, reply: Some(reply), ..Self::default() }
    }

    pub(super) fn rescheduling(change: ScheduleChange, responder: Responder) -> Self {
        Self { rescheduled: vec![change], responder: Some(responder), ..Self::default() }
    }

    /// The destination of the first key that it names.
    fn keyed_destination(&self) -> Option<&Destination> {
        let sent = self.sends.iter().find(|one| has_key(one));
        let sent = sent.map(|one| &one.envelope.headers().destination);
        sent.or_else(|| self.delay_keys().next().map(|(destination, _)| destination))
    }

    /// The delay keys that it replaces or cancels.
    fn delay_keys(&self) -> impl Iterator<Item = (&Destination, &str)> {
        let cancelled = self.rescheduled.iter().filter_map(|change| match change {
            ScheduleChange::Cancel { destination, key } => Some((destination, key.as_str())),
            _ => None,
        });
        let replacing = self.sends.iter().filter(|one| one.replaces).map(|one| &one.envelope);
        cancelled.chain(
            replacing
                .filter_map(|one| Some((&one.headers().destination, one.message().delay_key()?))),
        )
    }

    /// What it waits for, if `later` has to wait behind it to send to `to`.
    fn holds_up(&self, later: &Self, to: &Destination) -> Option<&Waiting> {
        let session = |job: &Self| job.operation.map(|(session, _)| session);
        let sends_there = self.sends.iter().any(|one| one.envelope.headers().destination == *to);
        let waiting = self.waiting.as_ref().filter(|_| sends_there)?;
        (!waiting.is_for_key || session(self) == session(later)).then_some(waiting)
    }

    /// What returns its messages, and then gives the error.
    fn into_rollback(self, error: Error) -> Self {
        let settled = self.settled.into_iter().map(|(held, _)| (held, Outcome::Retry)).collect();
        Self::settling(settled, self.responder, Err(error))
    }
}

/// The jobs of one round trip, each with the step whose outcome is its reply.
#[derive(Default)]
struct Batch {
    request: Request,
    jobs: Vec<(Job, Option<usize>)>,
    /// The queues that drop their oldest messages, and may be full.
    lossy: BTreeMap<Uuid, Destination>,
}

enum Admission {
    Admitted(Vec<Route>),
    /// Its queue has to be counted once the batch is in it.
    AfterBatch,
    Full(Destination, Error),
    /// An earlier job with the same delay key waits, or an earlier send of its session waits for a key.
    BehindAKey(Destination),
}

impl Connection {
    pub(super) fn accept_send(
        &mut self,
        session: SessionId,
        id: OperationId,
        outgoing: Outgoing,
        responder: Responder,
    ) {
        if !self.sessions.contains_key(&session) {
            return responder.respond(Err(gone("session")));
        }
        let (operation, responder) = (Some((session, id)), Some(responder));
        self.jobs.push_back(Job { operation, sends: vec![outgoing], responder, ..Job::default() });
    }

    pub(super) fn accept_commit(&mut self, commit: Commit, responder: Responder) {
        let Commit {
            session,
            transaction,
            sends,
            acknowledged,
            records,
            rescheduled,
            enlisted,
            ..
        } = commit;
        let Some(own) = self.sessions.get_mut(&session) else {
            return responder.respond(Err(gone("session")));
        };
        let is_next = own.last_transaction < Some(transaction);
        own.last_transaction = own.last_transaction.max(Some(transaction));
        let job = Job {
            operation: Some((session, transaction)),
            is_commit: true,
            settled: self.let_go(session, &acknowledged, &Outcome::Acknowledge),
            sends,
            records,
            rescheduled,
            enlisted,
            fetches_next: commit.fetches_next,
            responder: Some(responder),
            reply: Some(Ok(Reply::Done)),
            waiting: None,
        };
        self.jobs.push_back(if !is_next {
            job.into_rollback(refusals::in_use("the transaction has ended already".into()))
        } else if job.settled.len() < acknowledged.len() {
            job.into_rollback(deadline_exceeded())
        } else {
            job
        });
    }

    /// Fails those of the jobs that wait for room which are meant.
    pub(super) fn withdraw(&mut self, is_meant: impl Fn(&Job) -> bool) {
        let error =
            || refusals::in_use("the call was closed or cancelled while it waited for room".into());
        self.jobs.extend(
            self.parked.extract_if(.., |job| is_meant(job)).map(|job| job.into_rollback(error())),
        );
    }

    /// Carries out the jobs and the fetches that are due. An error ends the connection.
    pub(super) async fn flush(&mut self) -> Result<()> {
        if self.retry_parked.take_if(|time| *time <= Instant::now()).is_some() {
            self.parked.drain(..).rev().for_each(|job| self.jobs.push_front(job));
        }
        let mut most = MOST_JOBS;
        loop {
            let settings = self.process.settings();
            let mut batch = self.gather(most, &settings).await?;
            let has_claims = self.jobs.is_empty() && (most == MOST_JOBS || batch.jobs.is_empty());
            let next: Vec<_> = batch.jobs.iter().filter_map(|(job, _)| job.fetches_next).collect();
            let claims = if has_claims {
                self.add_claims(&mut batch.request, &next, &settings)
            } else {
                Vec::new()
            };
            let began = Instant::now();
            let done = match batch.request.is_empty() {
                true => Ok(Vec::new()),
                false => self.process.exchange(&batch.request, &settings).await,
            };
            match done {
                Ok(rows) => {
                    self.conclude(batch, &rows)?;
                    self.conclude_claims(claims, &rows, &settings)?;
                    if has_claims {
                        break;
                    }
                    most = MOST_JOBS.min(2 * most);
                }
                Err(error) if is_lost(&error) => return Err(error),
                // One job must not fail the others, so they are halved until it is alone.
                Err(error) if is_outdated(&error) || batch.jobs.len() + claims.len().min(1) > 1 => {
                    most = if is_outdated(&error) { most } else { (batch.jobs.len() / 2).max(1) };
                    batch.jobs.into_iter().rev().for_each(|(job, _)| self.jobs.push_front(job));
                    self.claim_again(claims);
                }
                Err(error) => match batch.jobs.pop() {
                    Some((job, _)) => {
                        match job.keyed_destination().filter(|_| is_locked_out(&error)).cloned() {
                            Some(destination) => {
                                self.wait_for_key(job, destination, began, settings.as_ref())
                            }
                            None => self.fail(job, error)?,
                        }
                    }
                    None => self.fail_claims(claims, &error),
                },
            }
        }
        self.search().await?;
        let finished = std::mem::take(&mut self.finished);
        self.detach(&finished).await?;
        self.report_idle();
        Ok(())
    }

    /// A settlement that fails leaves messages held, which only the connection's end can return.
    fn fail(&mut self, job: Job, error: Error) -> Result<()> {
        if !job.is_commit && !job.settled.is_empty() {
            return Err(error);
        }
        self.jobs.push_front(job.into_rollback(error));
        Ok(())
    }

    async fn gather(&mut self, most: usize, settings: &Settings) -> Result<Batch> {
        let mut batch = Batch::default();
        while batch.jobs.len() < most
            && batch.request.bytes < MOST_BYTES
            && let Some(job) = self.jobs.pop_front()
        {
            if job.enlisted.is_some() {
                self.commit_enlisted(job, settings)?;
                continue;
            }
            let began = Instant::now();
            match self.admit(&job, &mut batch, settings).await {
                Ok(Admission::Admitted(routes)) => {
                    // A repeat fails a whole range of numbers, so a job that is alone has no range.
                    let is_alone = batch.jobs.is_empty() && (most == 1 || self.jobs.is_empty());
                    let step = self.add(&mut batch.request, &job, &routes, is_alone, settings)?;
                    batch.jobs.push((job, step));
                }
                Ok(Admission::AfterBatch) => {
                    self.jobs.push_front(job);
                    break;
                }
                Ok(Admission::Full(destination, error)) => {
                    let waiting = Waiting { since: began, destination, is_for_key: false };
                    self.park(job, waiting, error, settings);
                }
                Ok(Admission::BehindAKey(to)) => self.wait_for_key(job, to, began, settings),
                Err(error) if is_lost(&error) => return Err(error),
                Err(error) => self.fail(job, error)?,
            }
        }
        for (queue, destination) in &batch.lossy {
            let policy = settings.policy(destination);
            batch.request.add(json!({
                "do": "drop_oldest", "queue": queue, "messages": policy.max_messages,
                "volatile": policy.max_memory_bytes, "stored": policy.max_stored_bytes,
            }));
        }
        Ok(batch)
    }

    fn wait_for_key(
        &mut self,
        job: Job,
        destination: Destination,
        since: Instant,
        settings: &Settings,
    ) {
        let description = format!(
            "an open transaction has used the same key for {destination}; try again once that has ended"
        );
        let error = Error::new(ErrorKind::ResourceAllocation, description).with_retryable(true);
        self.park(job, Waiting { since, destination, is_for_key: true }, error, settings);
    }

    /// `waiting` is since this try began.
    fn park(&mut self, mut job: Job, mut waiting: Waiting, error: Error, settings: &Settings) {
        let began = waiting.since;
        waiting.since = job.waiting.take().map_or(began, |earlier| earlier.since);
        let least = if waiting.is_for_key { PATIENCE_FOR_A_KEY } else { Duration::ZERO };
        if waiting.since.elapsed() >= settings.policy(&waiting.destination).send_timeout.max(least)
        {
            return self.jobs.push_front(job.into_rollback(error));
        }
        let (now, rest) = (Instant::now(), began.elapsed() * COUNTING_SHARE);
        // Each key takes a try of its own, and together those must leave time for other work.
        let next = match self.retry_parked {
            Some(next) if waiting.is_for_key => (next.max(now) + rest).min(now + LONGEST_KEY_POLL),
            next => next.unwrap_or(began + ROOM_POLL.max(rest)),
        };
        (job.waiting, self.retry_parked) = (Some(waiting), Some(next));
        self.parked.push(job);
    }

    async fn admit(&self, job: &Job, batch: &mut Batch, settings: &Settings) -> Result<Admission> {
        let is_in_use =
            |key: &_| self.parked.iter().flat_map(Job::delay_keys).any(|other| other == *key);
        if let Some((destination, _)) = job.delay_keys().find(is_in_use) {
            return Ok(Admission::BehindAKey(destination.clone()));
        }
        let mut routes: Vec<Route> = Vec::with_capacity(job.sends.len());
        // A transaction passes a bound that its own acknowledgements relieve.
        let mut admitted: BTreeSet<_> =
            job.settled.iter().map(|(held, _)| held.terms.queue).collect();
        for Outgoing { envelope, replaces, .. } in &job.sends {
            let to = &envelope.headers().destination;
            if let Some(same) = routes.last().filter(|route| {
                to.is_queue() && route.targets.iter().any(|one| one.destination == *to)
            }) {
                routes.push(same.clone());
                continue;
            }
            match self.parked.iter().rev().find_map(|other| other.holds_up(job, to)) {
                Some(Waiting { destination, is_for_key: true, .. }) => {
                    return Ok(Admission::BehindAKey(destination.clone()));
                }
                Some(Waiting { destination: full, .. }) => {
                    return Ok(Admission::Full(full.clone(), refusals::full(full, "its bounds")));
                }
                None => {}
            }
            let mut route =
                self.process.route(envelope, *replaces, Some(self.sender), settings).await?;
            let mut ended = Vec::new();
            for target in route.targets.iter().filter(|target| admitted.insert(target.queue)) {
                let (policy, is_volatile) =
                    (settings.policy(&target.destination), target.is_volatile(envelope));
                let is_bounded =
                    is_volatile || policy.max_messages.or(policy.max_stored_bytes).is_some();
                let estimate = self.process.bounds.estimate(target.queue);
                if !is_bounded
                    || estimate.is_some_and(|usage| usage.reached(policy, is_volatile).is_none())
                {
                    continue;
                }
                if policy.overflow == Overflow::DropOldest && estimate.is_some() {
                    batch.lossy.insert(target.queue, target.destination.clone());
                    continue;
                } else if estimate.is_some() && !batch.jobs.is_empty() {
                    return Ok(Admission::AfterBatch);
                }
                let Some(bound) =
                    self.process.count(target.queue).await?.reached(policy, is_volatile)
                else {
                    continue;
                };
                let Target { queue, destination, is_lasting } = target;
                match policy.overflow {
                    Overflow::DropOldest => drop(batch.lossy.insert(*queue, destination.clone())),
                    _ if !batch.jobs.is_empty() => return Ok(Admission::AfterBatch),
                    Overflow::Disconnect if route.basis.is_some() && !is_lasting => {
                        ended.push(*queue)
                    }
                    _ => {
                        return Ok(Admission::Full(
                            destination.clone(),
                            refusals::full(destination, bound),
                        ));
                    }
                }
            }
            for queue in &ended {
                self.process.waking("SELECT $1, jms.overflow($1)", given![*queue]).await?;
            }
            route.targets.retain(|target| !ended.contains(&target.queue));
            routes.push(route);
        }
        Ok(Admission::Admitted(routes))
    }

    /// Gives the step whose outcome is the job's reply.
    fn add(
        &self,
        request: &mut Request,
        job: &Job,
        routes: &[Route],
        is_alone: bool,
        settings: &Settings,
    ) -> Result<Option<usize>> {
        let mut step = None;
        self.add_settlements(request, &job.settled, settings)?;
        request.change_records(&job.records);
        for change in &job.rescheduled {
            step = Some(request.reschedule(change, job.is_commit, self.process.now())?);
        }
        for (outgoing, route) in job.sends.iter().zip(routes) {
            let envelope = &outgoing.envelope;
            for target in &route.targets {
                self.process.bounds.add(
                    target.queue,
                    envelope.stored_size(),
                    target.is_volatile(envelope),
                );
            }
            match outgoing.dedup.as_deref() {
                Some(Dedup::Resend { stream, number, window })
                    if !is_alone && !job.is_commit && !outgoing.replaces =>
                {
                    request.number(stream, *number, *window);
                    request.insert(envelope, route, Some(self.sender))?;
                }
                _ => step = Some(request.send(outgoing, route, Some(self.sender))?),
            }
        }
        Ok(step)
    }

    fn conclude(&mut self, batch: Batch, rows: &[Row]) -> Result<()> {
        let mut outcomes = BTreeMap::new();
        for row in rows {
            outcomes
                .insert(row.read::<i32>("step")? as usize, row.read::<Option<&str>>("outcome")?);
        }
        for (job, step) in batch.jobs {
            self.forget_settled(&job.settled);
            let reply = match reply_to(step.and_then(|step| *outcomes.get(&step)?)) {
                Reply::Done => self.credit_for(&job).unwrap_or(Reply::Done),
                other => other,
            };
            job.responder
                .into_iter()
                .zip([job.reply.unwrap_or(Ok(reply))])
                .for_each(|(to, reply)| to.respond(reply));
        }
        Ok(())
    }

    /// Only for a queue, since a topic has as many bounds as subscriptions.
    fn credit_for(&self, job: &Job) -> Option<Reply> {
        let queue =
            &job.sends.first().filter(|one| one.wants_credit)?.envelope.headers().destination;
        let usage = self
            .process
            .bounds
            .estimate(crate::stored::home_of(queue))
            .filter(|_| queue.is_queue())?;
        Some(Reply::Credit(usage.room(self.process.settings().policy(queue))))
    }

    /// Has the application's transaction do the job and commit, beside whatever else is going on.
    fn commit_enlisted(&mut self, mut job: Job, settings: &Settings) -> Result<()> {
        let sql = job.enlisted.take().and_then(|sql| sql.downcast::<Enlisted>().ok());
        let Some((sql, mailbox)) = sql.zip(self.mailbox.upgrade()) else {
            return self.fail(
                job,
                Error::new(ErrorKind::Unsupported, "the SQL transaction is not PostgreSQL's"),
            );
        };
        let store = Store::of(&self.process, self.sender);
        let mut request = store.request(true);
        let routes: Vec<_> = job
            .sends
            .iter()
            .map(|one| Route::direct(&one.envelope.headers().destination))
            .collect();
        self.add(&mut request, &job, &routes, true, settings)?;
        let process = self.process.clone();
        tokio::spawn(async move {
            let outcome = sql.commit(&store, &request).await;
            process.note_commit(&request);
            drop(mailbox.send(Event::Committed(Box::new(job), outcome)));
        });
        Ok(())
    }

    /// If the outcome is unknown, returning the messages does nothing to those that were consumed.
    pub(super) fn conclude_enlisted(&mut self, mut job: Job, outcome: Result<()>) {
        match outcome {
            Ok(()) => {
                self.forget_settled(&job.settled);
                job.responder.into_iter().for_each(|responder| responder.respond(Ok(Reply::Done)));
            }
            Err(error) => {
                let failed = Outcome::Failed(error.to_string());
                job.settled.iter_mut().for_each(|(_, outcome)| *outcome = failed.clone());
                self.jobs.push_back(Job::settling(job.settled, job.responder, Err(error)));
            }
        }
    }
}
