//! Sends and commits from their arrival until they are admitted, fail or are withdrawn.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use jms_core::backend::refusals::gone;
use jms_core::backend::{Answer, Commit, Few, OperationId, Outcome, Outgoing, Responder};
use jms_core::internal::Budget;
use jms_core::{Destination, Error, ErrorKind, Result};

use super::Engine;
use super::admission::Admission;
use super::publish::Confirmation;
use crate::state::ids::{ConnectionId, SessionRef};
use crate::state::lines::{Line, Parked};
use crate::state::log::Effect;
use crate::state::operation::{HostsPart, Obstacle, Operation, Transaction};
use crate::state::timers::Timer;

/// The journal always answers, and selectors always finish, so their waits are not a matter for the
/// send timeout. Look again later.
const PATIENCE: Duration = Duration::from_secs(1);
/// Between two slices of work on selectors, so that other commands get the lock.
const EVALUATING_PAUSE: Duration = Duration::from_millis(1);
const MOST_ROUTES_KEPT: usize = 1024;

/// Why parked operations are tried again.
#[derive(Clone, Copy, PartialEq)]
enum Retry {
    ForRoom,
    /// What waits for the disk fails.
    OnAFullDisk,
    /// Only then do those that wait for selectors get more work done, or every command would pay.
    ToEvaluate,
}

impl Engine {
    pub(super) fn send(
        &mut self,
        session: SessionRef,
        id: OperationId,
        outgoing: Outgoing,
    ) -> Result<Answer> {
        if !self.sessions.contains_key(&session) {
            return Err(gone("session"));
        }
        if !self.parked.is_empty()
            && let destination = Some(outgoing.envelope.headers().destination.clone())
            && let Some(obstacle) = self.parked.get(&destination).map(|line| line.obstacle.clone())
        {
            let operation = Operation::new(session, id, Few::one(outgoing), None);
            return Ok(self.park(operation, destination, obstacle));
        }
        Ok(self.submit(Operation::new(session, id, Few::one(outgoing), None)))
    }

    /// A commit does not queue behind sends, since it may be what makes room for them.
    pub(super) fn commit(
        &mut self,
        connection: ConnectionId,
        commit: Commit,
        host: Option<HostsPart>,
    ) -> Result<Answer> {
        let Commit { session, transaction: id, sends, acknowledged, records, rescheduled, .. } =
            commit;
        let session = SessionRef(connection, session);
        let last =
            &mut self.sessions.get_mut(&session).ok_or_else(|| gone("session"))?.last_transaction;
        if Some(id) <= *last {
            let description = "the commit names a transaction that has already ended";
            return Err(Error::new(ErrorKind::IllegalState, description));
        }
        *last = Some(id);
        let transaction = Some(Box::new(Transaction { acknowledged, records, rescheduled, host }));
        Ok(self.submit(Operation::new(session, id, sends.into(), transaction)))
    }

    #[inline(always)]
    fn submit(&mut self, mut operation: Operation) -> Answer {
        let mut routes = std::mem::take(&mut self.routes);
        let answer = match self.admit(&mut operation, &mut routes) {
            Ok(Admission::Admitted) => match self.accept(&mut operation, &mut routes) {
                Confirmation::Now(reply) => Answer::Now(Ok(reply)),
                Confirmation::WhenSafe(reply) => self.log.answer_when_safe(Ok(reply)),
            },
            Ok(Admission::Blocked(destination, obstacle)) => {
                self.park(operation, destination, obstacle)
            }
            Err(error) => {
                self.roll_back(operation);
                Answer::Now(Err(error))
            }
        };
        if routes.capacity() <= MOST_ROUTES_KEPT {
            self.routes = routes;
        }
        answer
    }

    fn park(
        &mut self,
        operation: Operation,
        destination: Option<Destination>,
        obstacle: Obstacle,
    ) -> Answer {
        self.ask_for_room_in(&obstacle);
        let policies = &self.settings.policies;
        let full = match &obstacle {
            Obstacle::Bound { of: Some(queue), .. } => Some(queue),
            _ => destination.as_ref(),
        };
        let timeout =
            full.map_or(policies.fallback(), |one| policies.for_destination(one)).send_timeout;
        let timer = Timer::SendTimeout(operation.session, operation.id);
        self.timers.steady.add(self.now.steady_after(timeout), timer);
        let (responder, pending) = Responder::pair();
        self.join_line(Parked { operation, responder }, destination, obstacle);
        Answer::Later(pending)
    }

    fn join_line(&mut self, parked: Parked, destination: Option<Destination>, obstacle: Obstacle) {
        if let Some(session) = self.sessions.get_mut(&parked.operation.session) {
            session.parked.insert(parked.operation.id, destination.clone());
        }
        let line = self.parked.take(&destination);
        let mut line = line.unwrap_or(Line { obstacle, waiting: VecDeque::new() });
        line.waiting.push_back(parked);
        self.parked.put(destination, line);
    }

    fn leave_line(&mut self, session: SessionRef, id: OperationId) -> Option<(Parked, Obstacle)> {
        let destination = self.sessions.get_mut(&session)?.parked.remove(&id)?;
        let mut line = self.parked.take(&destination)?;
        let is_it = |one: &Parked| one.operation.session == session && one.operation.id == id;
        let parked = line.waiting.iter().position(is_it).and_then(|at| line.waiting.remove(at));
        let obstacle = line.obstacle.clone();
        // What stopped it need not stop the next in line.
        self.parked.are_all_due |= !line.waiting.is_empty();
        self.parked.put(destination, line);
        Some((parked?, obstacle))
    }

    pub(super) fn withdraw(&mut self, session: SessionRef, id: OperationId) {
        if let Some((parked, _)) = self.leave_line(session, id) {
            let description =
                "the call was closed or cancelled while it waited for room; nothing was sent";
            self.refuse(parked, Error::new(ErrorKind::IllegalState, description));
        }
    }

    pub(super) fn time_out_send(&mut self, session: SessionRef, id: OperationId) {
        let destination = self.sessions.get(&session).and_then(|one| one.parked.get(&id));
        let Some(line) = destination.and_then(|destination| self.parked.get(destination)) else {
            return;
        };
        if matches!(line.obstacle, Obstacle::Journal | Obstacle::Selectors | Obstacle::Recall) {
            self.timers
                .steady
                .add(self.now.steady_after(PATIENCE), Timer::SendTimeout(session, id));
        } else if let Some((parked, obstacle)) = self.leave_line(session, id) {
            self.refuse(parked, obstacle.into_error());
        }
    }

    pub(super) fn is_any_waiting_for_a_queue(&self) -> bool {
        !self.parked.stopped_by(&Obstacle::Queues).is_empty()
    }

    pub(super) fn wait_for_selectors(&mut self, outgoing: &Outgoing) -> Admission {
        if !std::mem::replace(&mut self.parked.is_evaluating_due, true) {
            self.timers.steady.add(self.now.steady_after(EVALUATING_PAUSE), Timer::Evaluate);
        }
        let topic = outgoing.envelope.headers().destination.clone();
        Admission::Blocked(Some(topic), Obstacle::Selectors)
    }

    /// Admits whatever the room that has come lets in.
    #[inline]
    pub(super) fn retry_for_room(&mut self) {
        loop {
            let tries_all = std::mem::take(&mut self.parked.are_all_due);
            if self.parked.is_empty() {
                return;
            }
            let relieved = self.parked.take_relieved();
            let names = if tries_all { self.parked.names() } else { relieved };
            if names.is_empty() {
                return;
            }
            self.retry_lines(names, Retry::ForRoom);
        }
    }

    pub(super) fn retry_on_a_full_disk(&mut self) {
        self.retry_lines(self.parked.names(), Retry::OnAFullDisk);
    }

    pub(super) fn evaluate_parked(&mut self) {
        self.parked.is_evaluating_due = false;
        self.retry_lines(self.parked.stopped_by(&Obstacle::Selectors), Retry::ToEvaluate);
    }

    fn retry_lines(&mut self, names: BTreeSet<Option<Destination>>, retry: Retry) {
        let (mut moved, mut routes, lines) = (Vec::new(), Vec::new(), names.len());
        for destination in names {
            let Some(mut line) = self.parked.take(&destination) else { continue };
            if retry == Retry::ToEvaluate {
                self.selector_work.budget = Budget(Budget::SLICE.0.div_ceil(lines));
            } else if line.obstacle == Obstacle::Selectors {
                self.parked.put(destination, line);
                continue;
            }
            while let Some(mut parked) = line.waiting.pop_front() {
                let admission = match self.admit(&mut parked.operation, &mut routes) {
                    Ok(Admission::Blocked(_, Obstacle::Journal)) if retry == Retry::OnAFullDisk => {
                        Err(Obstacle::Journal.into_error())
                    }
                    Ok(Admission::Blocked(at, obstacle)) if at == destination => {
                        line.obstacle = obstacle;
                        line.waiting.push_front(parked);
                        self.parked.put(destination, line);
                        break;
                    }
                    admission => admission,
                };
                if let Some(session) = self.sessions.get_mut(&parked.operation.session) {
                    session.parked.remove(&parked.operation.id);
                }
                match admission {
                    Ok(Admission::Admitted) => {
                        let confirmation = self.accept(&mut parked.operation, &mut routes);
                        self.confirm(parked.responder, confirmation);
                    }
                    Ok(Admission::Blocked(at, obstacle)) => moved.push((parked, at, obstacle)),
                    Err(error) => self.refuse(parked, error),
                }
                self.log.end_step(self.now.steady);
            }
        }
        // Room may have come while they were in no line.
        self.parked.are_all_due |= !moved.is_empty();
        for (parked, destination, obstacle) in moved {
            self.join_line(parked, destination, obstacle);
        }
    }

    fn confirm(&mut self, responder: Responder, confirmation: Confirmation) {
        match confirmation {
            Confirmation::Now(reply) => self.reply(responder, Ok(reply)),
            Confirmation::WhenSafe(reply) => {
                self.log.when_safe(Effect::Reply(responder, Ok(reply)))
            }
        }
    }

    fn refuse(&mut self, parked: Parked, error: Error) {
        self.roll_back(parked.operation);
        self.reply(parked.responder, Err(error));
    }

    fn roll_back(&mut self, operation: Operation) {
        if let Some(transaction) = operation.transaction {
            self.settle_all(operation.session, &transaction.acknowledged, &Outcome::Retry);
        }
    }

    /// Answers whatever waits, and leaves it as if it had never been asked.
    pub(super) fn decline_parked(&mut self, error: &Error) {
        let mut lines = std::mem::take(&mut self.parked);
        let all = lines.names().into_iter().filter_map(|name| lines.take(&name));
        for parked in all.flat_map(|line| line.waiting) {
            let Operation { session, id, transaction, .. } = parked.operation;
            if let Some(session) = self.sessions.get_mut(&session) {
                session.parked.remove(&id);
                session.last_transaction.take_if(|last| transaction.is_some() && *last == id);
            }
            self.reply(parked.responder, Err(error.clone()));
        }
    }
}
