//! Fetches: which are due, and how they wait.

use std::collections::BTreeSet;

use jms_core::backend::refusals::{self, gone};
use jms_core::backend::{ConsumerId, Fetch, Few, Outcome, Reply, Responder, Transfer, Wait};
use jms_core::{Error, Result};
use serde::Deserialize;
use tokio::time::{Duration, Instant};
use uuid::Uuid;

use super::Connection;
use crate::process::Settings;
use crate::process::hub::Call;
use crate::stored::Entry;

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

    /// For a queue that is empty.
    pub(super) fn end_calls(&mut self, queue: Uuid) {
        self.calls.extract_if(.., |call| call.queue == queue).for_each(Call::end);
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
    pub(super) has_returns: bool,
    pub(super) fate: Option<String>,
    pub(super) has_backoff: bool,
    pub(super) next_due: Option<u64>,
}

impl Connection {
    pub(super) fn accept_fetch(&mut self, fetch: Fetch, responder: Responder) {
        let id = fetch.consumer;
        self.end_wait(id);
        let Some(consumer) = self.consumers.get_mut(&id).filter(|one| one.is_open) else {
            return responder.respond(Err(gone("consumer")));
        };
        let (session, acknowledged) = (consumer.session, fetch.acknowledged.clone());
        let demand = fetch.demand as usize;
        consumer.appetite = consumer
            .appetite
            .max((consumer.held + demand).saturating_sub(self.ahead.count(session)));
        consumer.waiter = Some(Waiter { fetch, responder, is_idle: false, timer: None });
        self.settle_unasked(session, &acknowledged, &Outcome::Acknowledge);
        match self.ahead.take(session, id, demand) {
            Some(transfers) => self.reply_to_fetch(id, Ok(Reply::Fetched(transfers))),
            None => self.fetching.due.extend([id]),
        }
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

    /// Has the fetches whose time has come look again.
    pub(super) fn wake_on_time(&mut self) {
        while self.fetching.next().is_some_and(|time| time <= Instant::now())
            && let Some((_, id)) = self.fetching.timers.pop_first()
        {
            self.wake(id);
        }
    }

    pub(super) fn hand_over(&mut self, id: ConsumerId, entries: Vec<Entry>, settings: &Settings) {
        let transfers: Few<Transfer> =
            entries.into_iter().filter_map(|entry| self.hold(id, entry, settings)).collect();
        match self.consumers.get(&id).filter(|consumer| consumer.waiter.is_none()) {
            Some(consumer) => self.ahead.keep(consumer.session, id, transfers),
            None => self.reply_to_fetch(id, Ok(Reply::Fetched(transfers))),
        }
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
