//! Turning a consumer's fetches into credit, and answering them.

use std::cmp::Reverse;

use jms_core::Result;
use jms_core::backend::{Answer, Fetch, Few, LastAttempts, Reply, Responder, Tag, Transfer};
use tokio::time::Instant;

use super::arrivals::not_here;
use super::consumer::{Consumer, Fetched};
use super::gone;
use super::search::{Awaited, Search};
use super::settling::Held;
use super::state::{State, wall_clock};
use crate::protocol::LinkId;

const LARGEST_BATCH: u32 = 4096;

pub(super) struct OpenFetch {
    fetch: Fetch,
    pub(super) responder: Responder,
    pub(super) search: Search,
    /// The ready messages that were kept from earlier fetches. The broker may have more urgent ones.
    kept: u32,
}

impl Consumer {
    /// Takes what the fetch can have of the ready messages.
    fn choose(&mut self, fetch: &Fetch) -> Vec<Fetched> {
        let fenced = |one: &Fetched| {
            fetch.last_attempts != LastAttempts::Mixed && self.is_last_attempt(one.count)
        };
        let count = match self.ready.iter().take(fetch.demand as usize).position(fenced) {
            Some(0) => usize::from(fetch.last_attempts == LastAttempts::Alone),
            Some(at) => at,
            None => self.ready.len().min(fetch.demand as usize),
        };
        let chosen: Vec<_> = self.ready.drain(..count).collect();
        self.ready_bytes -= chosen.iter().map(|one| one.envelope.footprint()).sum::<usize>();
        chosen
    }
}

impl State {
    pub(super) fn fetch(&mut self, mut fetch: Fetch) -> Result<Answer> {
        let found = self
            .open_consumers
            .get(&fetch.consumer)
            .and_then(|id| Some((*id, self.consumers.get_mut(id)?)));
        let (id, consumer) = found.ok_or_else(|| gone("consumer"))?;
        let (responder, pending) = Responder::pair();
        fetch.demand = fetch.demand.clamp(1, LARGEST_BATCH);
        consumer.pace.note_fetch(Instant::now());
        consumer.kept_since.take_if(|_| consumer.ready.is_empty());
        consumer.is_ahead &= !consumer.ready.is_empty();
        let is_kept = consumer.kept_since.is_some() && !consumer.is_ahead;
        let kept = if is_kept { consumer.ready.len() as u32 } else { 0 };
        if let Some(earlier) = consumer.fetching.replace(OpenFetch {
            fetch,
            responder,
            search: Search::default(),
            kept,
        }) {
            self.respond(earlier.responder, Ok(Reply::AskAgain));
        }
        self.endpoint.stirred.push(id);
        Ok(Answer::Later(pending))
    }

    /// Answers the waiting fetch if it can be, and gives the credit that it or the next one needs.
    pub(super) fn serve(&mut self, id: LinkId, now: Instant) {
        let (Some(consumer), Some(link)) = (self.consumers.get_mut(&id), self.endpoint.link(id))
        else {
            return;
        };
        if consumer.is_held_up() || (consumer.ready.is_empty() && consumer.backoffs.are_full()) {
            if let Some(fetching) = consumer.fetching.take_if(|fetching| !fetching.fetch.waits()) {
                self.respond(fetching.responder, Ok(Reply::Fetched(Few::default())));
            }
            return;
        }
        let is_overfull = !consumer.returns.is_empty();
        if is_overfull && consumer.ready.is_empty() {
            consumer.recall();
            return self.endpoint.stirred.push(id);
        }
        let (window, ready) =
            (consumer.pace.window(consumer.prefetch), consumer.ready.len() as u32);
        consumer.is_ahead |= window > 0;
        let (credit, takes_credit) = (link.credit(), link.takes_credit());
        let Some(fetching) = &mut consumer.fetching else { return };
        let (max, wait) = (fetching.fetch.demand, fetching.fetch.waits());
        fetching.kept = fetching.kept.min(ready);
        let fresh = ready - fetching.kept;
        let is_complete = fresh >= max
            || (ready > 0 && (window > 0 || is_overfull))
            || fetching.search.is_over(link);
        if is_complete && (ready > 0 || !wait) {
            if fetching.kept > 0 {
                let turn = |one: &Fetched| {
                    (Reverse(one.envelope.headers().priority.level()), one.delivery)
                };
                consumer.ready.make_contiguous().sort_by_key(turn);
            }
            // It is still at work, and if it is quick again, it wants what it has fetched.
            consumer.kept_since = consumer.kept_since.and(Some(now)).filter(|_| window == 0);
            let left = ready.saturating_sub(max);
            self.hand_over(id, now);
            if !is_overfull && left + credit < window.div_ceil(2) {
                self.endpoint.grant(id, window - left, false);
            }
        } else if takes_credit && consumer.round_trips == 0 {
            let wanted = (max - fresh).max(window).max(credit);
            if ready == 0 && wait {
                fetching.search = Search::default();
                if credit < wanted.div_ceil(2) {
                    self.endpoint.grant(id, wanted, false);
                }
            } else if let Awaited::RoundTrip =
                fetching.search.advance(&mut self.endpoint, id, wanted)
            {
                self.await_round_trip(id);
            }
        }
    }

    fn hand_over(&mut self, id: LinkId, now: Instant) {
        let Some(consumer) = self.consumers.get_mut(&id) else { return };
        let Some(OpenFetch { fetch, responder, .. }) = consumer.fetching.take() else { return };
        let (mut transfers, wall) = (Few::default(), wall_clock());
        let (expired, chosen): (Vec<_>, _) = consumer
            .choose(&fetch)
            .into_iter()
            .partition(|one| one.envelope.headers().is_expired_at(wall));
        for Fetched { delivery, envelope, key, count } in chosen {
            consumer.unsettled.insert(delivery, (key, count));
            self.last_tag += 1;
            let mut transfer = Transfer::new(envelope.clone(), Tag(self.last_tag), count);
            transfer.last_attempt = consumer.is_last_attempt(count);
            transfers.push(transfer);
            self.held.insert(
                Tag(self.last_tag),
                Held { link: id, session: consumer.session, delivery, envelope, key, count },
            );
        }
        consumer.claims += transfers.len();
        consumer.pace.note_given(now, transfers.len());
        expired.iter().for_each(|one| self.pass_over(id, one.delivery, &not_here()));
        let reply = if transfers.is_empty() && !expired.is_empty() {
            Reply::AskAgain
        } else {
            Reply::Fetched(transfers)
        };
        self.respond(responder, Ok(reply));
    }
}
