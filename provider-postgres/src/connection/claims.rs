//! Claiming from plain queues, for fetches and ahead of them.

use std::collections::{BTreeMap, VecDeque};

use jms_core::backend::{ConsumerId, Few, LastAttempts, Outcome, Reply, SessionId, Transfer};
use jms_core::{Error, Result};
use serde_json::json;
use tokio::time::{Duration, Instant};
use tokio_postgres::Row;
use uuid::Uuid;

use super::Connection;
use super::batch::Job;
use super::consumers::Consumer;
use super::fetching::{MOST_MESSAGES, Standing, unreadable_reason};
use crate::database::{Columns, unreadable};
use crate::process::Settings;
use crate::request::{Request, array};
use crate::stored::{Entry, Place, decode, decode_or_wrap, snoozes_of, state};

/// A consumer that has not come for its messages after this long is stopping, or starved of time.
const PATIENCE: Duration = Duration::from_millis(50);

/// One step that claims for several consumers.
pub(super) struct Claim {
    step: usize,
    queue: Uuid,
    consumers: Vec<ConsumerId>,
}

/// What was claimed with a session's commit, for the fetch that follows it.
#[derive(Default)]
pub(super) struct Ahead(BTreeMap<SessionId, (ConsumerId, Instant, VecDeque<Transfer>)>);

impl Ahead {
    pub(super) fn keep(&mut self, session: SessionId, id: ConsumerId, transfers: Few<Transfer>) {
        self.0.insert(session, (id, Instant::now() + PATIENCE, transfers.into_items().collect()));
    }

    pub(super) fn count(&self, session: SessionId) -> usize {
        self.0.get(&session).map_or(0, |(.., transfers)| transfers.len())
    }

    pub(super) fn take(
        &mut self,
        session: SessionId,
        id: ConsumerId,
        most: usize,
    ) -> Option<Few<Transfer>> {
        let (.., transfers) = self.0.get_mut(&session).filter(|(own, ..)| *own == id)?;
        let taken = transfers.drain(..most.min(transfers.len())).collect();
        if transfers.is_empty() {
            self.0.remove(&session);
        }
        Some(taken)
    }

    pub(super) fn next(&self) -> Option<Instant> {
        self.0.values().map(|(_, until, _)| *until).min()
    }
}

impl Connection {
    /// Puts back what was claimed ahead for the sessions that are meant, by their ids and the ends of
    /// their patience.
    pub(super) fn release_ahead(&mut self, is_meant: impl Fn(SessionId, Instant) -> bool) {
        let meant =
            self.ahead.0.iter().filter(|(session, (_, until, _))| is_meant(**session, *until));
        for session in meant.map(|(session, _)| *session).collect::<Vec<_>>() {
            let transfers = self.ahead.0.remove(&session).into_iter().flat_map(|(.., all)| all);
            self.settle_unasked(
                session,
                &transfers.map(|one| one.tag).collect::<Vec<_>>(),
                &Outcome::Release,
            );
        }
    }

    pub(super) fn needs_search(
        &self,
        Consumer { terms, waiter, .. }: &Consumer,
        settings: &Settings,
    ) -> bool {
        let minds_last_attempts =
            waiter.as_ref().is_none_or(|one| one.fetch.last_attempts != LastAttempts::Mixed);
        terms.selector.is_some()
            || settings.policy(&terms.destination).is_paced()
            || (minds_last_attempts && terms.retries(settings).max_deliveries == Some(1))
            || self.queues.get(&terms.queue).is_none_or(|queue| queue.needs_search)
    }

    /// Claims for the due fetches that need no search, and for the consumers that will fetch once the
    /// request has committed.
    pub(super) fn add_claims(
        &mut self,
        request: &mut Request,
        next: &[ConsumerId],
        settings: &Settings,
    ) -> Vec<Claim> {
        let mut by_queue = BTreeMap::<_, Vec<_>>::new();
        let fetching = self.fetching.due.iter().filter_map(|id| {
            let consumer = self.consumers.get(id)?;
            Some((consumer, consumer.waiter.as_ref()?.fetch.demand as usize))
        });
        let is_ready = |one: &&Consumer| {
            one.is_open && one.waiter.is_none() && self.ahead.count(one.session) == 0
        };
        let coming = next
            .iter()
            .filter_map(|id| self.consumers.get(id))
            .filter(is_ready)
            .map(|one| (one, one.appetite));
        for (consumer, demand) in
            fetching.chain(coming).filter(|(one, _)| !self.needs_search(one, settings))
        {
            let terms = &consumer.terms;
            let all = by_queue
                .entry((terms.queue, terms.home, terms.retries(settings).keep_order))
                .or_default();
            all.push((
                consumer.waiter.is_none(),
                consumer.last_served,
                terms.id,
                terms.number,
                demand,
            ));
        }
        let mut claims = Vec::new();
        for ((queue, home, keeps_order), mut all) in by_queue {
            all.sort_unstable();
            let (mut holders, mut consumers) = (Vec::new(), Vec::new());
            for (.., id, number, demand) in all.into_iter().take(MOST_MESSAGES) {
                let share = demand.min(MOST_MESSAGES.saturating_sub(holders.len())).max(1);
                holders.extend(std::iter::repeat_n(number, share));
                consumers.push(id);
                self.fetching.due.remove(&id);
            }
            let step = request.add(json!({
                "do": "claim", "queue": queue, "home": home, "keeps_order": keeps_order,
                "are_single": holders.len() == consumers.len(),
                "floor": self.process.hub.floor(queue), "holders": array(&holders),
            }));
            claims.push(Claim { step, queue, consumers });
        }
        claims
    }

    fn fetch_again(&mut self, id: ConsumerId) {
        self.fetching
            .due
            .extend(self.consumers.get(&id).and_then(|one| one.waiter.as_ref()).map(|_| id));
    }

    pub(super) fn claim_again(&mut self, claims: Vec<Claim>) {
        claims.into_iter().flat_map(|claim| claim.consumers).for_each(|id| self.fetch_again(id));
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
        let (mut claimed, mut standings) =
            (BTreeMap::<i64, BTreeMap<_, _>>::new(), BTreeMap::new());
        for row in rows {
            if let Some(holder) = row.read("number")? {
                claimed
                    .entry(holder)
                    .or_default()
                    .insert((row.read::<i16>("rank")?, row.read::<i64>("id")?), row);
            } else {
                standings.insert(row.read::<i32>("step")? as usize, row.read::<&str>("outcome")?);
            }
        }
        for Claim { step, queue, consumers } in claims {
            // There is none if every holder has got a message.
            let standing = standings.get(&step).map(|text| serde_json::from_str::<Standing>(text));
            let standing = standing.transpose().map_err(unreadable)?;
            let is_shut = standing.as_ref().is_some_and(|one| one.is_paused || one.fate.is_some());
            let is_plain = is_shut || standing.as_ref().is_none_or(|one| one.is_plain);
            let drained = standing.filter(|one| is_shut || (one.is_plain && !one.has_returns));
            for id in consumers {
                let holder = self.consumers.get(&id).map_or(0, |consumer| consumer.terms.number);
                let (own, mut entries) = (claimed.remove(&holder).unwrap_or_default(), Vec::new());
                for (&(rank, entry_id), row) in &own {
                    let deliveries = row.read("deliveries")?;
                    let place =
                        Place { queue, state: state::HELD, rank, id: entry_id, holder, deliveries };
                    entries.extend(self.read_or_discard(id, place, row, settings)?);
                }
                match &drained {
                    _ if !entries.is_empty() => self.hand_over(id, entries, settings),
                    Some(standing) if own.is_empty() => self.find_nothing(id, standing),
                    _ => self.fetch_again(id),
                }
            }
            self.queues.entry(queue).and_modify(|queue| queue.needs_search |= !is_plain);
            if drained.is_some_and(|one| !is_shut && one.next_due.is_none()) {
                self.fetching.end_calls(queue);
            }
        }
        Ok(())
    }

    /// Dead-letters a claimed row that holds no message, such as one that was written by hand.
    fn read_or_discard(
        &mut self,
        id: ConsumerId,
        place: Place,
        row: &Row,
        settings: &Settings,
    ) -> Result<Option<Entry>> {
        let (destination, line, snoozes) =
            (row.read("destination")?, row.read("message")?, snoozes_of(row)?);
        let entry = |envelope| Entry { place, envelope, failures: 0, snoozes };
        let outcome = match decode(destination, line) {
            Ok(envelope) => return Ok(Some(entry(envelope))),
            Err(error) => Outcome::DeadLetter(unreadable_reason(&error)),
        };
        let wrapped = entry(decode_or_wrap(destination, line)?);
        let Some(consumer) = self.consumers.get(&id) else { return Ok(None) };
        let session = consumer.session;
        // A dead-letter queue is where it is looked at.
        if consumer.terms.takes_dead_letters(settings) {
            return Ok(Some(wrapped));
        }
        let tags = Vec::from_iter(self.hold(id, wrapped, settings).map(|transfer| transfer.tag));
        let settled = self.let_go(session, &tags, &outcome);
        self.jobs.push_back(Job::settling(settled, None, Ok(Reply::Done)));
        Ok(None)
    }
}
