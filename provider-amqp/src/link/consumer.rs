//! A consumer's link: turning takes into credit, and giving back what was fetched in vain.
//!
//! Credit is only ever taken back by a drain, after which nothing is on its way. A message is
//! returned only then, with all that was fetched behind it, so that nothing overtakes it.

use std::collections::VecDeque;

use fe2o3_amqp_types::messaging::{Accepted, DeliveryState};
use jms_core::backend::{
    Answer, ConsumerId, DeadLetter, Few, LastAttempts, Offer, Reply, Responder, SessionId, Tag,
    Take,
};
use jms_core::{Destination, Envelope, Error, RedeliveryPolicy, Result, Selector, Subscription};
use rustc_hash::FxHashMap;
use tokio::time::Instant;

use super::gone;
use super::pace::Pace;
use super::returns::{Returns, modified};
use super::search::{Awaited, Search};
use super::settling::Held;
use super::state::{State, wall_clock};
use crate::brokers::{Broker, Subscribed, unbind};
use crate::mapping;
use crate::protocol::{Arrival, DeliveryId, LinkId, Phase};

/// Fetched messages beyond this are given back unread.
const MOST_READY_BYTES: usize = 16 << 20;
/// Messages that went to other consumers are never seen again, so counts cannot be kept for ever.
const MOST_COUNTED: usize = 1 << 17;
const LARGEST_BATCH: u32 = 4096;

/// What a consumer reads.
#[derive(Clone, PartialEq)]
pub(crate) struct Terms {
    pub(crate) destination: Destination,
    pub(crate) subscription: Option<Subscription>,
    pub(crate) selector: Option<Selector>,
}

impl Terms {
    pub(crate) fn is_no_local(&self) -> bool {
        self.subscription.as_ref().is_some_and(Subscription::is_no_local)
    }

    pub(crate) fn is_durable(&self) -> bool {
        self.subscription.as_ref().is_some_and(Subscription::is_durable)
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.subscription.as_ref().is_some_and(Subscription::is_shared)
    }

    pub(crate) fn name(&self) -> Option<&str> {
        self.subscription.as_ref()?.name()
    }
}

pub(super) struct Consumer {
    pub(super) terms: Terms,
    pub(super) session: SessionId,
    pub(super) is_closed: bool,
    pub(super) redelivery: RedeliveryPolicy,
    /// The messages that the application holds, and the tasks that still need the link.
    pub(super) claims: usize,
    /// To give back after the next drain.
    returns: Returns,
    binding: Option<String>,
    passing_queue: Option<String>,
    /// How often each returned message has failed, where the broker does not count that.
    failures: Option<FxHashMap<String, u32>>,
    is_recalling: bool,
    /// It gives no credit while any is under way.
    round_trips: u32,
    backoffs: Vec<Backoff>,
    ready: VecDeque<Fetched>,
    ready_bytes: usize,
    taking: Option<Taking>,
    pace: Pace,
}

/// A failed message that is kept from the broker until its retry is due.
pub(super) struct Backoff {
    pub(super) delivery: DeliveryId,
    pub(super) until: Instant,
    pub(super) holds_up_others: bool,
}

struct Fetched {
    delivery: DeliveryId,
    envelope: Envelope,
    count: u32,
}

struct Taking {
    take: Take,
    responder: Responder,
    /// It begins again when a message comes that is not for the take.
    search: Search,
}

impl Consumer {
    pub(super) fn new(
        subscribed: Subscribed,
        session: SessionId,
        redelivery: RedeliveryPolicy,
    ) -> Self {
        let Subscribed { terms, binding, passing_queue, counts_failures, keeps_places, .. } =
            subscribed;
        let failures = (!counts_failures).then(FxHashMap::default);
        let (returns, (backoffs, ready, pace)) = (Returns::new(!keeps_places), Default::default());
        let (is_closed, is_recalling, claims, ready_bytes, taking) = (false, false, 0, 0, None);
        Self {
            terms,
            binding,
            passing_queue,
            failures,
            session,
            is_closed,
            redelivery,
            claims,
            returns,
            is_recalling,
            round_trips: 0,
            backoffs,
            ready,
            ready_bytes,
            taking,
            pace,
        }
    }

    pub(super) fn give_back(&mut self, delivery: DeliveryId, has_failed: bool) {
        self.returns.push(delivery, has_failed);
        self.recall();
    }

    /// Notes how many of a message's deliveries have failed; with none, forgets it.
    pub(super) fn note_failures(&mut self, envelope: &Envelope, count: Option<u32>) {
        let Some(failures) =
            self.failures.as_mut().filter(|all| count.is_some() || !all.is_empty())
        else {
            return;
        };
        let id = mapping::lasting_id(envelope);
        if failures.len() >= MOST_COUNTED {
            failures.clear();
        }
        match count {
            Some(count) => failures.insert(id, count),
            None => failures.remove(&id),
        };
    }

    /// Nothing, if another consumer of the same subscription has had it, and may only have fetched it.
    fn failures_of(&self, read: &mapping::Read) -> Option<u32> {
        let Some(failures) = &self.failures else { return Some(read.failures) };
        if read.is_first {
            return Some(0);
        }
        let counted = failures.get(&mapping::lasting_id(&read.envelope)).copied();
        counted.or((!self.terms.is_shared()).then_some(0))
    }

    pub(super) fn back_off(&mut self, backoff: Backoff) {
        if backoff.holds_up_others {
            self.recall();
        }
        self.backoffs.push(backoff);
    }

    fn recall(&mut self) {
        self.ready.drain(..).for_each(|one| self.returns.push(one.delivery, false));
        (self.is_recalling, self.ready_bytes, self.pace) = (true, 0, Pace::default());
        self.taking.iter_mut().for_each(|taking| taking.search = Search::default());
    }

    /// Whether the broker has been sent all that is to go back now.
    pub(super) fn is_recalled(&self) -> bool {
        !self.is_recalling
    }

    fn is_last_attempt(&self, count: u32) -> bool {
        self.redelivery.max_deliveries.is_some_and(|limit| count >= limit)
    }

    /// Takes what the take can have of the ready messages.
    fn choose(&mut self, take: &Take) -> Vec<Fetched> {
        let fenced = |one: &Fetched| {
            take.last_attempts != LastAttempts::Mixed && self.is_last_attempt(one.count)
        };
        let count = match self.ready.iter().take(take.max as usize).position(fenced) {
            Some(0) => usize::from(take.last_attempts == LastAttempts::Alone),
            Some(at) => at,
            None => self.ready.len().min(take.max as usize),
        };
        let chosen: Vec<_> = self.ready.drain(..count).collect();
        self.ready_bytes -= chosen.iter().map(|one| one.envelope.footprint()).sum::<usize>();
        chosen
    }
}

/// Back to the broker, uncounted, for some other consumer.
fn not_here() -> DeliveryState {
    modified(false, true)
}

impl State {
    pub(super) fn take(&mut self, mut take: Take) -> Result<Answer> {
        let found = self
            .open_consumers
            .get(&take.consumer)
            .and_then(|id| Some((*id, self.consumers.get_mut(id)?)));
        let (id, consumer) = found.ok_or_else(|| gone("consumer"))?;
        let (responder, pending) = Responder::pair();
        take.max = take.max.clamp(1, LARGEST_BATCH);
        consumer.pace.note_take(Instant::now());
        if let Some(earlier) =
            consumer.taking.replace(Taking { take, responder, search: Search::default() })
        {
            self.respond(earlier.responder, Ok(Reply::AskAgain));
        }
        self.endpoint.stirred.push(id);
        Ok(Answer::Later(pending))
    }

    pub(super) fn stop_taking(&mut self, consumer: ConsumerId) {
        let Some(&id) = self.open_consumers.get(&consumer) else { return };
        let Some(consumer) = self.consumers.get_mut(&id) else { return };
        consumer.recall();
        if let Some(taking) = consumer.taking.take() {
            self.respond(taking.responder, Ok(Reply::Taken(Few::default())));
        }
        self.endpoint.stirred.push(id);
    }

    pub(super) fn recall(&mut self, id: LinkId) {
        self.consumers.entry(id).and_modify(Consumer::recall);
        self.endpoint.stirred.push(id);
    }

    /// Puts a closed consumer's link to use again, unless it is being detached.
    pub(super) fn reopen(&mut self, id: LinkId) -> bool {
        let is_attached = self.endpoint.link(id).is_some_and(|link| link.is_attached());
        self.consumers
            .get_mut(&id)
            .filter(|_| is_attached)
            .map(|consumer| consumer.is_closed = false)
            .is_some()
    }

    pub(super) fn close_consumer(&mut self, consumer: ConsumerId) {
        self.stop_taking(consumer);
        self.attaching.remove(&consumer);
        let Some(id) = self.open_consumers.remove(&consumer) else { return };
        let Some(consumer) = self.consumers.get_mut(&id) else { return };
        consumer.is_closed = true;
        if let Some(binding) = consumer.binding.take() {
            consumer.claims += 1;
            self.spawn(async move |shared| {
                drop(unbind(&shared, &binding).await);
                shared.with(|state| state.let_go(id));
            });
        }
    }

    /// Does whatever the consumer's state now calls for.
    pub(super) fn advance_consumer(&mut self, id: LinkId) {
        let now = Instant::now();
        while let Some(arrival) =
            self.endpoint.link_mut(id).and_then(|link| link.inbox.arrivals.pop_front())
        {
            self.admit(id, arrival);
        }
        let (Some(consumer), Some(link)) = (self.consumers.get_mut(&id), self.endpoint.link(id))
        else {
            return;
        };
        if let Phase::Ended(error) = &link.phase {
            return self.end_consumer(id, error.clone());
        }
        let is_closed = consumer.is_closed;
        for due in consumer
            .backoffs
            .extract_if(.., |one| is_closed || one.until <= now)
            .collect::<Vec<_>>()
        {
            consumer.give_back(due.delivery, true);
        }
        let is_ahead = link.may_get_more() || !consumer.ready.is_empty();
        if is_ahead
            && consumer.taking.is_none()
            && !consumer.is_recalling
            && consumer.pace.has_paused(now)
        {
            consumer.recall();
        }
        if consumer.is_recalling && link.may_get_more() {
            return self.endpoint.grant(id, link.credit(), true);
        }
        if consumer.is_recalling {
            if !(link.takes_credit() || consumer.returns.is_empty()) {
                return;
            }
            if let Some(credit) = consumer.returns.next_gathering() {
                return self.endpoint.grant(id, credit, true);
            }
            let has_returns = !consumer.returns.is_empty();
            consumer.is_recalling = false;
            consumer.returns.send(&mut self.endpoint);
            if has_returns {
                // Brokers put messages back in the background, and new credit could pass them.
                self.await_round_trip(id);
            }
        }
        let Some(consumer) = self.consumers.get(&id) else { return };
        if !is_closed {
            self.serve(id, now);
        } else if consumer.claims == 0 {
            self.endpoint.detach(id, !consumer.terms.is_durable());
        }
        let is_ahead = self.endpoint.link(id).is_some_and(|link| link.may_get_more());
        let waits = |one: &Consumer| {
            !one.backoffs.is_empty()
                || (one.taking.is_none() && (is_ahead || !one.ready.is_empty()))
        };
        if self.consumers.get(&id).is_some_and(waits) {
            self.timed.insert(id);
        } else {
            self.timed.remove(&id);
        }
    }

    fn await_round_trip(&mut self, id: LinkId) {
        self.settlements += 1;
        let Some(consumer) = self.consumers.get_mut(&id).filter(|one| !one.is_closed) else {
            return;
        };
        consumer.round_trips += 1;
        self.spawn(async move |shared| {
            drop(shared.until_dealt_with(&[id]).await);
            shared.with(|state| {
                state.consumers.entry(id).and_modify(|consumer| consumer.round_trips -= 1);
                state.endpoint.stirred.push(id);
            });
        });
    }

    fn end_consumer(&mut self, id: LinkId, error: Option<Error>) {
        self.timed.remove(&id);
        let Some(consumer) = self.consumers.get_mut(&id) else { return };
        consumer.recall();
        (consumer.is_recalling, consumer.returns, consumer.backoffs) =
            (false, Returns::default(), Vec::new());
        let taking = consumer.taking.take();
        if consumer.is_closed && consumer.claims == 0 {
            self.departed.extend(self.consumers.remove(&id).and_then(|gone| gone.passing_queue));
            self.endpoint.forget(id);
        }
        if let Some(taking) = taking {
            self.respond(taking.responder, Err(error.unwrap_or_else(|| gone("consumer"))));
        }
    }

    /// Makes an arrival ready, unless the application must not have it.
    fn admit(&mut self, id: LinkId, Arrival { id: mut delivery, payload, .. }: Arrival) {
        let Some(consumer) = self.consumers.get_mut(&id) else { return };
        consumer.returns.rank(&mut delivery, || payload.as_deref().is_none_or(mapping::is_first));
        if consumer.is_recalling || consumer.is_closed {
            return consumer.give_back(delivery, false);
        }
        if consumer.ready_bytes >= MOST_READY_BYTES || !consumer.returns.is_empty() {
            // Those that are ready go to the application first, and then the rest is recalled.
            return consumer.returns.push(delivery, false);
        }
        let Some(payload) = payload else {
            tracing::error!(source = %consumer.terms.destination, "a message is too large to receive, and is left with the broker");
            return self.pass_over(id, delivery, &not_here());
        };
        let read = mapping::read(&payload, &consumer.terms.destination, &self.broker);
        let failures = consumer.failures_of(&read);
        let count = failures.unwrap_or(1).saturating_add(1);
        let envelope = self.temporaries.as_known(read.envelope);
        let terms = &consumer.terms;
        let is_own = terms.is_no_local() && read.origin.as_ref() == Some(&self.container);
        if is_own
            || read.is_overheard
            || terms.selector.as_ref().is_some_and(|selector| !selector.matches(&envelope))
        {
            // A queue's message is for some other consumer.
            let state = if terms.subscription.is_some() { Accepted {}.into() } else { not_here() };
            return self.pass_over(id, delivery, &state);
        }
        if envelope.headers().is_expired_at(wall_clock()) {
            // Artemis then expires it by its own clock and rules.
            let state =
                if self.broker == Broker::Artemis { not_here() } else { Accepted {}.into() };
            return self.pass_over(id, delivery, &state);
        }
        if failures.is_some_and(|failures| consumer.is_last_attempt(failures)) {
            consumer.claims += 1;
            consumer.taking.iter_mut().for_each(|taking| taking.search = Search::default());
            let held =
                Held { link: id, session: consumer.session, delivery, envelope, count: count - 1 };
            let lettering = self.dead_letter(held, DeadLetter::AT_THE_LIMIT);
            return self.spawn(async |shared| drop(lettering.run(&shared).await));
        }
        consumer.pace.note_size(envelope.footprint());
        consumer.ready_bytes += envelope.footprint();
        consumer.ready.push_back(Fetched { delivery, envelope, count });
    }

    fn pass_over(&mut self, id: LinkId, delivery: DeliveryId, state: &DeliveryState) {
        self.endpoint.settle(vec![delivery], state);
        if let Some(consumer) = self.consumers.get_mut(&id) {
            consumer.taking.iter_mut().for_each(|taking| taking.search = Search::default());
            consumer.pace.note_skipped();
        }
    }

    /// Answers the waiting take if it can be, and gives the credit that it or the next one needs.
    fn serve(&mut self, id: LinkId, now: Instant) {
        let (Some(consumer), Some(link)) = (self.consumers.get_mut(&id), self.endpoint.link(id))
        else {
            return;
        };
        let is_held_up = consumer.backoffs.iter().any(|one| one.holds_up_others);
        let is_overfull = !consumer.returns.is_empty();
        if is_overfull && consumer.ready.is_empty() {
            consumer.recall();
            return self.endpoint.stirred.push(id);
        }
        let (window, ready) =
            (consumer.pace.window(self.options.prefetch), consumer.ready.len() as u32);
        let (credit, takes_credit) = (link.credit(), link.takes_credit());
        let Some(taking) = &mut consumer.taking else { return };
        let Take { max, wait, .. } = taking.take;
        let is_complete = ready >= max
            || (ready > 0 && (window > 0 || is_overfull))
            || taking.search.is_over(link);
        if (is_complete && ready > 0) || (!wait && (is_complete || is_held_up)) {
            let left = ready.saturating_sub(max);
            self.hand_over(id, now);
            if !is_overfull && left + credit < window.div_ceil(2) {
                self.endpoint.grant(id, window - left, false);
            }
        } else if takes_credit && !is_held_up && consumer.round_trips == 0 {
            let wanted = (max - ready).max(window).max(credit);
            if ready == 0 && wait {
                taking.search = Search::default();
                if credit < wanted.div_ceil(2) {
                    self.endpoint.grant(id, wanted, false);
                }
            } else if let Awaited::RoundTrip = taking.search.advance(&mut self.endpoint, id, wanted)
            {
                self.await_round_trip(id);
            }
        }
    }

    fn hand_over(&mut self, id: LinkId, now: Instant) {
        let Some(consumer) = self.consumers.get_mut(&id) else { return };
        let Some(Taking { take, responder, .. }) = consumer.taking.take() else { return };
        let (mut offers, wall) = (Few::default(), wall_clock());
        let (expired, chosen): (Vec<_>, _) = consumer
            .choose(&take)
            .into_iter()
            .partition(|one| one.envelope.headers().is_expired_at(wall));
        for Fetched { delivery, envelope, count } in chosen {
            self.last_tag += 1;
            let mut offer = Offer::new(envelope.clone(), Some(Tag(self.last_tag)), count);
            offer.last_attempt = consumer.is_last_attempt(count);
            offers.push(offer);
            self.held.insert(
                Tag(self.last_tag),
                Held { link: id, session: consumer.session, delivery, envelope, count },
            );
        }
        consumer.claims += offers.len();
        consumer.pace.note_given(now, offers.len());
        expired.iter().for_each(|one| consumer.give_back(one.delivery, false));
        self.endpoint.stirred.extend(expired.first().map(|_| id));
        let reply = if offers.is_empty() && !expired.is_empty() {
            Reply::AskAgain
        } else {
            Reply::Taken(offers)
        };
        self.respond(responder, Ok(reply));
    }
}
