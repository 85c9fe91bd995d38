//! Fetches: which are due, claiming for them from plain queues, and waiting.

use std::collections::{BTreeMap, BTreeSet};

use jms_core::backend::refusals::{self, gone};
use jms_core::backend::{
    ConsumerId, Fetch, Few, LastAttempts, Outcome, Reply, Responder, Transfer, Wait,
};
use jms_core::{Error, Result};
use serde::Deserialize;
use serde_json::json;
use tokio::time::{Duration, Instant};
use tokio_postgres::Row;
use uuid::Uuid;

use super::Connection;
use super::batch::Job;
use crate::database::{Columns, unreadable};
use crate::process::Settings;
use crate::process::hub::Call;
use crate::request::Request;
use crate::stored::{Entry, Place, decode, decode_or_wrap, state};

/// The most messages of one fetch, and of all that share a claim.
pub(super) const MOST_MESSAGES: usize = 1000;

pub(super) struct Waiter {
    pub(super) fetch: Fetch,
    responder: Responder,
    /// Whether it has found nothing, with nothing backing off either.
    is_idle: bool,
    timer: Option<Instant>,
}

/// The waiting fetches that have to look at their queues, now or later.
#[derive(Default)]
pub(super) struct Agenda {
    pub(super) due: BTreeSet<ConsumerId>,
    timers: BTreeSet<(Instant, ConsumerId)>,
    /// Each is passed on unless its queue is found empty.
    calls: Vec<Call>,
    idlers: Vec<(ConsumerId, Responder)>,
}

impl Agenda {
    pub(super) fn is_due(&self) -> bool {
        !self.due.is_empty()
    }

    pub(super) fn next(&self) -> Option<Instant> {
        self.timers.first().map(|(time, _)| *time)
    }

    pub(super) fn pass_calls_on(&mut self) {
        self.calls.clear();
    }
}

/// What `jms.standing` says of a queue.
#[derive(Clone, Default, Deserialize)]
pub(super) struct Standing {
    pub(super) is_paused: bool,
    pub(super) is_plain: bool,
    pub(super) fate: Option<String>,
    pub(super) has_backoff: bool,
    pub(super) next_due: Option<u64>,
}

/// One step that claims for several consumers.
pub(super) struct Claim {
    step: usize,
    queue: Uuid,
    consumers: Vec<ConsumerId>,
}

impl Connection {
    pub(super) fn accept_fetch(&mut self, fetch: Fetch, responder: Responder) {
        let id = fetch.consumer;
        self.end_wait(id);
        let Some(consumer) = self.consumers.get_mut(&id).filter(|one| one.is_open) else {
            return responder.respond(Err(gone("consumer")));
        };
        let (session, acknowledged) = (consumer.session, fetch.acknowledged.clone());
        consumer.waiter = Some(Waiter { fetch, responder, is_idle: false, timer: None });
        self.settle_unasked(session, &acknowledged, &Outcome::Acknowledge);
        self.fetching.due.insert(id);
    }

    pub(super) fn reply_to_fetch(&mut self, id: ConsumerId, reply: Result<Reply>) {
        self.fetching.due.remove(&id);
        if let Some(waiter) =
            self.consumers.get_mut(&id).and_then(|consumer| consumer.waiter.take())
        {
            waiter.timer.map(|time| self.fetching.timers.remove(&(time, id)));
            waiter.responder.respond(reply);
        }
    }

    pub(super) fn end_wait(&mut self, id: ConsumerId) {
        self.reply_to_fetch(id, Ok(Reply::AskAgain));
    }

    /// Has a waiting fetch look again. True if it does so before the next event.
    fn wake(&mut self, id: ConsumerId) -> bool {
        match self.consumers.get_mut(&id).and_then(|consumer| consumer.waiter.as_mut()) {
            Some(waiter)
                if waiter.fetch.wait != Wait::ForNotice || self.fetching.due.contains(&id) =>
            {
                waiter.is_idle = false;
                self.fetching.due.insert(id);
                return true;
            }
            _ => self.end_wait(id),
        }
        false
    }

    fn wake_queue(&mut self, queue: Uuid) -> bool {
        let all: Vec<_> =
            self.queues.get(&queue).into_iter().flat_map(|one| &one.consumers).copied().collect();
        all.into_iter().filter(|id| self.wake(*id)).count() > 0
    }

    pub(super) fn answer_call(&mut self, call: Call) {
        if self.wake_queue(call.queue) {
            self.fetching.calls.push(call);
        }
    }

    pub(super) fn await_idle(&mut self, id: ConsumerId, responder: Responder) {
        self.consumers
            .get(&id)
            .map(|consumer| consumer.terms.queue)
            .map(|queue| self.wake_queue(queue));
        self.fetching.idlers.push((id, responder));
    }

    pub(super) fn report_idle(&mut self) {
        for (id, responder) in std::mem::take(&mut self.fetching.idlers) {
            let own = self.consumers.get(&id).filter(|one| one.is_open);
            let Some(queue) = own.and_then(|one| self.queues.get(&one.terms.queue)) else {
                responder.respond(Err(gone("consumer")));
                continue;
            };
            let mut all = queue.consumers.iter().filter_map(|id| self.consumers.get(id));
            if all.all(|one| {
                one.held == 0 && one.waiter.as_ref().is_some_and(|waiter| waiter.is_idle)
            }) {
                responder.respond(Ok(Reply::Done));
            } else {
                self.fetching.idlers.push((id, responder));
            }
        }
    }

    /// Claims for the due fetches that need no search.
    pub(super) fn add_claims(&mut self, request: &mut Request, settings: &Settings) -> Vec<Claim> {
        while self.fetching.next().is_some_and(|time| time <= Instant::now())
            && let Some((_, id)) = self.fetching.timers.pop_first()
        {
            self.wake(id);
        }
        let mut by_queue = BTreeMap::<_, Vec<_>>::new();
        for consumer in self.fetching.due.iter().filter_map(|id| self.consumers.get(id)) {
            let (terms, Some(Waiter { fetch, .. })) = (&consumer.terms, &consumer.waiter) else {
                continue;
            };
            let retries = terms.retries(settings);
            let is_plain = terms.selector.is_none()
                && !settings.policy(&terms.destination).is_paced()
                && (fetch.last_attempts == LastAttempts::Mixed
                    || retries.max_deliveries != Some(1))
                && self.queues.get(&terms.queue).is_some_and(|queue| !queue.needs_search);
            if is_plain {
                let all =
                    by_queue.entry((terms.queue, terms.home, retries.keep_order)).or_default();
                all.push((consumer.last_served, terms.id, terms.number, fetch.demand as usize));
            }
        }
        let mut claims = Vec::new();
        for ((queue, home, keeps_order), mut all) in by_queue {
            all.sort_unstable();
            let (mut holders, mut consumers) = (Vec::new(), Vec::new());
            for (_, id, number, demand) in all.into_iter().take(MOST_MESSAGES) {
                holders.extend(std::iter::repeat_n(
                    number.to_string(),
                    demand.min(MOST_MESSAGES.saturating_sub(holders.len())).max(1),
                ));
                consumers.push(id);
                self.fetching.due.remove(&id);
            }
            let step = request.add(json!({
                "do": "claim", "queue": queue, "home": home, "keeps_order": keeps_order,
                "floor": self.process.hub.floor(queue), "holders": format!("{{{}}}", holders.join(",")),
            }));
            claims.push(Claim { step, queue, consumers });
        }
        claims
    }

    pub(super) fn claim_again(&mut self, claims: Vec<Claim>) {
        self.fetching.due.extend(claims.into_iter().flat_map(|claim| claim.consumers));
    }

    pub(super) fn fail_claims(&mut self, claims: Vec<Claim>, error: &Error) {
        claims
            .into_iter()
            .flat_map(|claim| claim.consumers)
            .for_each(|id| self.reply_to_fetch(id, Err(error.clone())));
    }

    pub(super) fn conclude_claims(
        &mut self,
        claims: Vec<Claim>,
        rows: &[Row],
        settings: &Settings,
    ) -> Result<()> {
        let (mut claimed, mut standings) = (BTreeMap::<i64, Vec<_>>::new(), BTreeMap::new());
        for row in rows {
            match row.read("number")? {
                Some(holder) => claimed.entry(holder).or_default().push((
                    row.read::<i16>("rank")?,
                    row.read::<i64>("id")?,
                    row,
                )),
                None => drop(
                    standings
                        .insert(row.read::<i32>("step")? as usize, row.read::<&str>("outcome")?),
                ),
            }
        }
        for Claim { step, queue, consumers } in claims {
            let standing = standings
                .get(&step)
                .map(|text| serde_json::from_str::<Standing>(text))
                .transpose()
                .map_err(unreadable)?;
            let is_plain = standing
                .as_ref()
                .is_none_or(|one| one.is_plain || one.is_paused || one.fate.is_some());
            for id in consumers {
                let holder = self.consumers.get(&id).map_or(0, |consumer| consumer.terms.number);
                let mut own = claimed.remove(&holder).unwrap_or_default();
                own.sort_unstable_by_key(|(rank, id, _)| (*rank, *id));
                let (mut entries, mut unreadable) = (Vec::new(), Vec::new());
                for (rank, id, row) in own {
                    let place =
                        Place { queue, state: state::HELD, rank, id, holder, deliveries: 1 };
                    let (destination, line) = (row.read("destination")?, row.read("message")?);
                    let entry = |envelope| Entry { place, envelope, failures: 0, snoozes: 0 };
                    match decode(destination, line) {
                        Ok(envelope) => entries.push(entry(envelope)),
                        Err(error) => {
                            unreadable.push((entry(decode_or_wrap(destination, line)?), error))
                        }
                    }
                }
                let has_discarded = !unreadable.is_empty();
                unreadable
                    .into_iter()
                    .for_each(|(entry, error)| self.discard(id, entry, &error, settings));
                match &standing {
                    _ if !entries.is_empty() => self.hand_over(id, entries, settings),
                    Some(standing) if is_plain && !has_discarded => self.find_nothing(id, standing),
                    _ => drop(self.fetching.due.insert(id)),
                }
            }
            self.queues.entry(queue).and_modify(|queue| queue.needs_search |= !is_plain);
            if standing
                .is_some_and(|one| one.is_plain && one.fate.is_none() && one.next_due.is_none())
            {
                self.fetching.calls.extract_if(.., |call| call.queue == queue).for_each(Call::end);
            }
        }
        Ok(())
    }

    /// Dead-letters a claimed row that holds no message, such as one that was written by hand.
    fn discard(&mut self, id: ConsumerId, entry: Entry, error: &Error, settings: &Settings) {
        let session = self.consumers.get(&id).map(|consumer| consumer.session);
        if let Some((session, transfer)) = session.zip(self.hold(id, entry, settings)) {
            let settled = self.let_go(
                session,
                &[transfer.tag],
                &Outcome::DeadLetter(unreadable_reason(error)),
            );
            self.jobs.push_back(Job::settling(settled, None, Ok(Reply::Done)));
            self.fetching.due.insert(id);
        }
    }

    pub(super) fn hand_over(&mut self, id: ConsumerId, entries: Vec<Entry>, settings: &Settings) {
        let transfers: Few<Transfer> =
            entries.into_iter().filter_map(|entry| self.hold(id, entry, settings)).collect();
        self.reply_to_fetch(id, Ok(Reply::Fetched(transfers)));
    }

    pub(super) fn find_nothing(&mut self, id: ConsumerId, standing: &Standing) {
        let waiter = self.consumers.get_mut(&id).and_then(|consumer| consumer.waiter.as_mut());
        match (standing.fate.as_deref(), waiter.filter(|waiter| waiter.fetch.waits())) {
            (Some("overflowed"), _) => self.reply_to_fetch(id, Err(refusals::too_slow())),
            (Some(_), _) => self.reply_to_fetch(id, Err(refusals::unsubscribed())),
            (None, None) => self.reply_to_fetch(id, Ok(Reply::Fetched(Few::default()))),
            (None, Some(waiter)) => {
                let wait = standing
                    .next_due
                    .filter(|_| !standing.is_paused)
                    .map(|due| due.saturating_sub(self.process.now()).clamp(1, 3_600_000));
                let timer = wait.map(|wait| Instant::now() + Duration::from_millis(wait));
                std::mem::replace(&mut waiter.timer, timer)
                    .map(|old| self.fetching.timers.remove(&(old, id)));
                self.fetching.timers.extend(timer.map(|time| (time, id)));
                waiter.is_idle = !standing.has_backoff && !standing.is_paused;
            }
        }
    }
}

pub(super) fn unreadable_reason(error: &Error) -> String {
    format!("its row in the database holds no message: {error}")
}
