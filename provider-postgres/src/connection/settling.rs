//! What sessions hold, and the fate of each message: consumed, put back, or dead-lettered.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jms_core::backend::refusals::{dead_letter_already, deadline_exceeded, gone};
use jms_core::backend::{
    ConsumerId, DeadLetter, OperationId, Outcome, Reply, Responder, SessionId, Tag, Transfer,
};
use jms_core::{Envelope, Result};
use tokio::time::Instant;

use super::Connection;
use super::batch::Job;
use super::consumers::Terms;
use crate::process::Settings;
use crate::request::{Request, Return, Route, whole_millis};
use crate::stored::{Entry, printable, state};

/// A deadline that is further off than this never comes.
const LONGEST_DEADLINE: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);

pub(super) struct Held {
    pub(super) terms: Arc<Terms>,
    pub(super) entry: Entry,
    deadline: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Session {
    held: BTreeMap<Tag, Held>,
    pub(super) last_transaction: Option<OperationId>,
}

#[derive(Default)]
pub(super) struct Deadlines(BTreeSet<(Instant, SessionId, Tag)>);

impl Deadlines {
    pub(super) fn next(&self) -> Option<Instant> {
        self.0.first().map(|(time, ..)| *time)
    }

    fn set(&mut self, session: SessionId, tag: Tag, held: &mut Held, from_now: Option<Duration>) {
        let new = from_now.map(|wait| Instant::now() + wait.min(LONGEST_DEADLINE));
        if let Some(old) = std::mem::replace(&mut held.deadline, new) {
            self.0.remove(&(old, session, tag));
        }
        self.0.extend(new.map(|time| (time, session, tag)));
    }
}

impl Connection {
    /// Has a consumer's session hold an entry that it has claimed.
    pub(super) fn hold(
        &mut self,
        id: ConsumerId,
        entry: Entry,
        settings: &Settings,
    ) -> Option<Transfer> {
        let consumer = self.consumers.get_mut(&id)?;
        self.last_tag += 1;
        let (tag, terms) = (Tag(self.last_tag), consumer.terms.clone());
        (consumer.held, consumer.last_served) = (consumer.held + 1, tag.0);
        let mut transfer =
            Transfer::new(entry.envelope.clone(), tag, entry.place.deliveries.unsigned_abs());
        transfer.last_attempt =
            terms.retries(settings).max_deliveries.is_some_and(|limit| entry.failures + 1 >= limit);
        transfer.snoozes = entry.snoozes;
        let (deadline, mut held) = (terms.deadline, Held { terms, entry, deadline: None });
        self.deadlines.set(consumer.session, tag, &mut held, deadline);
        self.sessions.get_mut(&consumer.session)?.held.insert(tag, held);
        Some(transfer)
    }

    /// Those of the messages that the session still holds, each with this outcome.
    pub(super) fn let_go(
        &mut self,
        id: SessionId,
        tags: &[Tag],
        outcome: &Outcome,
    ) -> Vec<(Held, Outcome)> {
        let Some(session) = self.sessions.get_mut(&id) else { return Vec::new() };
        let take = |tag: &Tag| {
            let mut held = session.held.remove(tag)?;
            self.deadlines.set(id, *tag, &mut held, None);
            Some((held, outcome.clone()))
        };
        tags.iter().filter_map(take).collect()
    }

    pub(super) fn accept_settlement(
        &mut self,
        id: SessionId,
        tags: &[Tag],
        outcome: &Outcome,
        responder: Responder,
    ) {
        if !self.sessions.contains_key(&id) {
            return responder.respond(Err(gone("session")));
        }
        // Nothing may overtake a message that goes back.
        self.release_ahead(|other, _| other == id && *outcome != Outcome::Acknowledge);
        let (settled, settings) = (self.let_go(id, tags, outcome), self.process.settings());
        let is_dead_letter = |(held, _): &(Held, _)| held.terms.takes_dead_letters(&settings);
        let reply = match outcome {
            _ if settled.len() < tags.len() => Err(deadline_exceeded()),
            Outcome::DeadLetter(_) if settled.iter().any(is_dead_letter) => {
                Err(dead_letter_already())
            }
            _ => Ok(Reply::Done),
        };
        self.jobs.push_back(Job::settling(settled, Some(responder), reply));
    }

    pub(super) fn settle_unasked(&mut self, id: SessionId, tags: &[Tag], outcome: &Outcome) {
        let settled = self.let_go(id, tags, outcome);
        if !settled.is_empty() {
            self.jobs.push_back(Job::settling(settled, None, Ok(Reply::Done)));
        }
    }

    pub(super) fn stop_fetching(&mut self, id: ConsumerId, unseen_from: Tag, responder: Responder) {
        self.end_wait(id);
        let Some(session) = self.consumers.get(&id).map(|consumer| consumer.session) else {
            return responder.respond(Ok(Reply::Done));
        };
        self.release_ahead(|other, _| other == session);
        let later =
            self.sessions.get(&session).into_iter().flat_map(|one| one.held.range(unseen_from..));
        let unseen: Vec<_> =
            later.filter(|(_, held)| held.terms.id == id).map(|(tag, _)| *tag).collect();
        self.accept_settlement(session, &unseen, &Outcome::Release, responder);
    }

    /// Ends the session.
    pub(super) fn return_all_of(&mut self, id: SessionId) {
        let tags: Vec<_> =
            self.sessions.get(&id).into_iter().flat_map(|one| one.held.keys()).copied().collect();
        self.settle_unasked(id, &tags, &Outcome::Retry);
        self.sessions.remove(&id);
    }

    pub(super) fn extend_deadline(
        &mut self,
        id: SessionId,
        tag: Tag,
        from_now: Duration,
    ) -> Result<Reply> {
        let session = self.sessions.get_mut(&id).ok_or_else(|| gone("session"))?;
        self.deadlines.set(
            id,
            tag,
            session.held.get_mut(&tag).ok_or_else(deadline_exceeded)?,
            Some(from_now),
        );
        Ok(Reply::Done)
    }

    pub(super) fn take_back_what_is_overdue(&mut self) {
        while self.deadlines.next().is_some_and(|time| time <= Instant::now())
            && let Some((_, session, tag)) = self.deadlines.0.pop_first()
        {
            self.settle_unasked(session, &[tag], &Outcome::Retry);
        }
    }

    /// For messages whose settlement has committed.
    pub(super) fn forget_settled(&mut self, settled: &[(Held, Outcome)]) {
        for (Held { terms, .. }, _) in settled {
            let Some(consumer) = self.consumers.get_mut(&terms.id) else { continue };
            consumer.held -= 1;
            self.finished.extend((consumer.held == 0 && !consumer.is_open).then_some(terms.id));
        }
    }

    pub(super) fn add_settlements(
        &self,
        request: &mut Request,
        settled: &[(Held, Outcome)],
        settings: &Settings,
    ) -> Result<()> {
        let mut returns = Vec::new();
        for (Held { terms, entry, .. }, outcome) in settled {
            let (policy, failures) = (terms.retries(settings), entry.failures.saturating_add(1));
            let back = |becomes, wait: Duration| Return {
                place: entry.place,
                becomes: if wait.is_zero() { state::RETURNED } else { becomes },
                wait: Some(whole_millis(wait)).filter(|wait| *wait > 0),
                was_seen: true,
                failures: entry.failures,
                snoozes: entry.snoozes,
                error: None,
            };
            let reason = match outcome {
                Outcome::Acknowledge => None,
                Outcome::DeadLetter(reason) if !terms.takes_dead_letters(settings) => {
                    Some(reason.as_str())
                }
                _ if entry.envelope.headers().is_expired_at(self.process.now()) => None,
                Outcome::Release => {
                    returns
                        .push(Return { was_seen: false, ..back(state::RETURNED, Duration::ZERO) });
                    continue;
                }
                Outcome::Snooze(wait) => {
                    let becomes = entry
                        .envelope
                        .message()
                        .group()
                        .map_or(state::SNOOZED, |_| state::BACKING_OFF);
                    returns.push(Return {
                        snoozes: entry.snoozes.saturating_add(1),
                        ..back(becomes, *wait)
                    });
                    continue;
                }
                _ if policy.max_deliveries.is_some_and(|limit| failures >= limit) => {
                    Some(DeadLetter::AT_THE_LIMIT)
                }
                _ => {
                    let wait = if let Outcome::RetryAfter(wait) = outcome {
                        *wait
                    } else {
                        policy.delay_after(failures)
                    };
                    let error = if let Outcome::Failed(error) = outcome {
                        Some(printable(error))
                    } else {
                        None
                    };
                    returns.push(Return { failures, error, ..back(state::BACKING_OFF, wait) });
                    continue;
                }
            };
            request.acknowledge(entry.place);
            if let Some(reason) = reason {
                self.add_dead_letter(
                    request,
                    terms,
                    &entry.envelope,
                    DeadLetter::new(reason, failures),
                    settings,
                )?;
            }
            if settings.policy(&terms.destination).max_in_flight.is_some() {
                request.wakes.insert(terms.queue);
            }
        }
        if !returns.is_empty() {
            request.give_back(&returns);
        }
        Ok(())
    }

    pub(super) fn add_dead_letter(
        &self,
        request: &mut Request,
        terms: &Terms,
        envelope: &Envelope,
        letter: DeadLetter<'_>,
        settings: &Settings,
    ) -> Result<()> {
        if terms.discards_dead_letters && terms.destination.is_temporary() {
            return Ok(());
        }
        let mut letter = letter;
        letter.queue = settings.policy(&terms.destination).dead_letter_queue.as_ref();
        (letter.subscription, letter.client_id) =
            (terms.subscription_name.as_deref(), self.client_id.as_deref());
        let (reason, letter) = (letter.reason, letter.of(envelope));
        let headers = letter.headers();
        tracing::warn!(id = %headers.message_id, to = %headers.destination, reason, "dead-lettered");
        request.insert(&letter, &Route::direct(&headers.destination), None)
    }
}
