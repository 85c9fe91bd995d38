//! Sends and commits from their arrival until they are admitted, fail or are withdrawn.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use jms_core::backend::{Answer, Commit, Few, OperationId, Outcome, Outgoing, Responder};
use jms_core::{Destination, Error, ErrorKind, Result};

use super::Engine;
use super::admission::{Admission, Obstacle, Operation, Transaction};
use super::clients::gone;
use super::hosting::HostsPart;
use super::ids::{LinkId, SessionRef};
use super::log::Effect;
use super::publish::Confirmation;
use super::timers::Timer;

/// The journal always answers, so its wait is not a matter for the send timeout. Look again later.
const JOURNAL_PATIENCE: Duration = Duration::from_secs(1);

/// One line for each destination. Its length is bounded by the producers' windows.
pub(super) type Lines = BTreeMap<Option<Destination>, Line>;

pub(super) struct Line {
    /// What stopped its head.
    obstacle: Obstacle,
    waiting: VecDeque<Parked>,
}

struct Parked {
    operation: Operation,
    responder: Responder,
}

impl Engine {
    pub(super) fn send(
        &mut self,
        session: SessionRef,
        id: OperationId,
        outgoing: Outgoing,
    ) -> Result<Answer> {
        let mut ahead = None;
        if !self.parked.is_empty() {
            let destination = Some(outgoing.envelope.headers().destination.clone());
            ahead = self.parked.get(&destination).map(|line| (destination, line.obstacle.clone()));
        }
        let operation = Operation { session, id, sends: Few::one(outgoing), transaction: None };
        if !self.sessions.contains_key(&session) {
            return Err(gone("session"));
        }
        Ok(match ahead {
            Some((destination, obstacle)) => self.park(operation, destination, obstacle),
            None => self.submit(operation),
        })
    }

    /// A commit does not queue behind sends, since it may be what makes room for them.
    pub(super) fn commit(
        &mut self,
        link: LinkId,
        commit: Commit,
        host: Option<HostsPart>,
    ) -> Result<Answer> {
        let Commit { session, transaction: id, sends, acknowledged, records, .. } = commit;
        let session = SessionRef(link, session);
        let last =
            &mut self.sessions.get_mut(&session).ok_or_else(|| gone("session"))?.last_transaction;
        if Some(id) <= *last {
            let description = "the commit names a transaction that has already ended";
            return Err(Error::new(ErrorKind::IllegalState, description));
        }
        *last = Some(id);
        let transaction = Some(Box::new(Transaction { acknowledged, records, host }));
        Ok(self.submit(Operation { session, id, sends: sends.into_iter().collect(), transaction }))
    }

    fn submit(&mut self, operation: Operation) -> Answer {
        match self.admit(&operation) {
            Ok(Admission::Admitted(routes)) => match self.accept(operation, routes) {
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
        }
    }

    fn park(
        &mut self,
        operation: Operation,
        destination: Option<Destination>,
        obstacle: Obstacle,
    ) -> Answer {
        let policies = &self.settings.policies;
        let full = match &obstacle {
            Obstacle::Bound { of: Some(lane), .. } => Some(lane),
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
        let line =
            self.parked.entry(destination).or_insert(Line { obstacle, waiting: VecDeque::new() });
        line.waiting.push_back(parked);
    }

    fn leave_line(&mut self, session: SessionRef, id: OperationId) -> Option<(Parked, Obstacle)> {
        let destination = self.sessions.get_mut(&session)?.parked.remove(&id)?;
        let line = self.parked.get_mut(&destination)?;
        let is_it = |one: &Parked| one.operation.session == session && one.operation.id == id;
        let parked = line.waiting.remove(line.waiting.iter().position(is_it)?)?;
        let obstacle = line.obstacle.clone();
        if line.waiting.is_empty() {
            self.parked.remove(&destination);
        }
        // What stopped it need not stop the next in line.
        self.room_was_freed = true;
        Some((parked, obstacle))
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
        if line.obstacle == Obstacle::Journal {
            self.timers
                .steady
                .add(self.now.steady_after(JOURNAL_PATIENCE), Timer::SendTimeout(session, id));
        } else if let Some((parked, obstacle)) = self.leave_line(session, id) {
            self.refuse(parked, obstacle.into_error());
        }
    }

    /// Admits whatever can now go in. If the disk is full, what waits for it fails.
    pub(super) fn retry_parked(&mut self, disk_is_full: bool) {
        let mut moved = Vec::new();
        for (destination, mut line) in std::mem::take(&mut self.parked) {
            while let Some(parked) = line.waiting.pop_front() {
                let admission = match self.admit(&parked.operation) {
                    Ok(Admission::Blocked(_, Obstacle::Journal)) if disk_is_full => {
                        Err(Obstacle::Journal.into_error())
                    }
                    Ok(Admission::Blocked(at, obstacle)) if at == destination => {
                        line.obstacle = obstacle;
                        line.waiting.push_front(parked);
                        self.parked.insert(destination, line);
                        break;
                    }
                    admission => admission,
                };
                if let Some(session) = self.sessions.get_mut(&parked.operation.session) {
                    session.parked.remove(&parked.operation.id);
                }
                match admission {
                    Ok(Admission::Admitted(routes)) => {
                        let confirmation = self.accept(parked.operation, routes);
                        self.confirm(parked.responder, confirmation);
                    }
                    Ok(Admission::Blocked(at, obstacle)) => moved.push((parked, at, obstacle)),
                    Err(error) => self.refuse(parked, error),
                }
                self.log.end_step(self.now.steady);
            }
        }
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
        for parked in std::mem::take(&mut self.parked).into_values().flat_map(|line| line.waiting) {
            let Operation { session, id, transaction, .. } = parked.operation;
            if let Some(session) = self.sessions.get_mut(&session) {
                session.parked.remove(&id);
                session.last_transaction.take_if(|last| transaction.is_some() && *last == id);
            }
            self.reply(parked.responder, Err(error.clone()));
        }
    }
}
