//! A consumer's link: its life, and giving back what was fetched in vain.
//!
//! Credit is only ever taken back by a drain, after which nothing is on its way. A message is
//! returned only then, with all that was fetched behind it, so that nothing overtakes it.

use std::collections::VecDeque;
use std::time::Duration;

use jms_core::backend::{ConsumerId, Few, Outcome, Reply, SessionId, Tag};
use jms_core::{Envelope, Error, RedeliveryPolicy};
use tokio::time::Instant;

use super::backoffs::{Backoff, Backoffs, Behind};
use super::fetching::OpenFetch;
use super::memory::{Key, Place, Presence, Unsettled};
use super::pace::Pace;
use super::returns::Returns;
use super::search::Search;
use super::settling::Held;
use super::state::State;
use super::{Terms, gone};
use crate::protocol::{DeliveryId, LinkId, Phase};
use crate::transport::brokers::{Subscribed, has_several_consumers, unbind};

/// How long another process may have to wait for messages that cannot be returned in their order.
const LONGEST_KEPT: Duration = Duration::from_secs(10);

pub(super) struct Consumer {
    pub(super) terms: Terms,
    pub(super) session: SessionId,
    pub(super) is_closed: bool,
    /// Messages below this tag went to an earlier consumer that had the same link.
    first_tag: Tag,
    pub(super) redelivery: RedeliveryPolicy,
    pub(super) discards_dead_letters: bool,
    /// The messages that the application holds, and the tasks that still need the link.
    pub(super) claims: usize,
    pub(super) place: Place,
    pub(super) counts_failures: bool,
    pub(super) has_seen_a_group: bool,
    pub(super) unsettled: Unsettled,
    /// To give back after the next drain.
    pub(super) returns: Returns,
    pub(super) is_recalling: bool,
    /// The recall goes on until the link is attached again.
    is_renewing: bool,
    /// It gives no credit while any is under way.
    pub(super) round_trips: u32,
    pub(super) backoffs: Backoffs,
    pub(super) ready: VecDeque<Fetched>,
    pub(super) ready_bytes: usize,
    /// Since when it would have given back what it has fetched, had it been able to keep the order.
    pub(super) kept_since: Option<Instant>,
    /// Whether the ready messages were fetched ahead, and not for a fetch that was then given up.
    pub(super) is_ahead: bool,
    pub(super) fetching: Option<OpenFetch>,
    pub(super) pace: Pace,
    pub(super) prefetch: u32,
    presence: Option<Presence>,
    /// What the broker said at the last backoff, if it can say.
    has_rivals_elsewhere: bool,
    may_delay_returns: bool,
    binding: Option<String>,
    queue: Option<String>,
}

pub(super) struct Fetched {
    pub(super) delivery: DeliveryId,
    pub(super) envelope: Envelope,
    pub(super) key: Key,
    pub(super) count: u32,
}

impl Consumer {
    pub(super) fn new(
        subscribed: Subscribed,
        place: Place,
        session: SessionId,
        redelivery: RedeliveryPolicy,
    ) -> Self {
        Self {
            presence: Some(Presence::new(place, &subscribed.terms)),
            terms: subscribed.terms,
            session,
            is_closed: false,
            first_tag: Tag(0),
            redelivery,
            discards_dead_letters: false,
            claims: 0,
            place,
            counts_failures: subscribed.counts_failures,
            has_seen_a_group: false,
            unsettled: Unsettled::default(),
            returns: Returns::new(subscribed.gathers_returns),
            is_recalling: false,
            is_renewing: false,
            round_trips: 0,
            backoffs: Backoffs::default(),
            ready: VecDeque::new(),
            ready_bytes: 0,
            kept_since: None,
            is_ahead: false,
            fetching: None,
            pace: Pace::default(),
            prefetch: subscribed.prefetch,
            has_rivals_elsewhere: false,
            may_delay_returns: subscribed.may_delay_returns,
            binding: subscribed.binding,
            queue: subscribed.queue,
        }
    }

    pub(super) fn give_back(&mut self, delivery: DeliveryId, has_failed: bool) {
        self.returns.push(delivery, has_failed);
        self.recall();
    }

    /// For a message that the application never saw.
    pub(super) fn release(&mut self, Held { delivery, envelope, key, count, .. }: Held) {
        self.unsettled.remove(&delivery);
        if self.is_recalling || !self.must_keep() {
            return self.give_back(delivery, false);
        }
        self.kept_since.get_or_insert_with(Instant::now);
        self.ready_bytes += envelope.footprint();
        let at = self.ready.partition_point(|one| one.delivery < delivery);
        self.ready.insert(at, Fetched { delivery, envelope, key, count });
    }

    /// Notes how many of a message's deliveries have failed, unless the broker's count will do.
    pub(super) fn note_failures(&self, key: Key, failures: u32) {
        if !self.counts_failures || key.history().failures.is_some() {
            key.note_failures(failures);
        }
    }

    /// For deliveries that the broker has taken back, and may not count.
    pub(super) fn give_up(&mut self, is_meant: impl Fn(DeliveryId) -> bool) {
        let seen = self.unsettled.extract_if(|delivery, _| is_meant(*delivery));
        seen.for_each(|(_, (key, count))| key.note_failures(count));
        let ended = self.backoffs.end(|one| is_meant(one.delivery));
        if !ended.is_empty() || self.ready.iter().any(|one| is_meant(one.delivery)) {
            let set_aside = ended.into_iter().flat_map(|one| one.set_aside);
            set_aside.for_each(|later| self.returns.push(later, false));
            self.ready.retain(|one| !is_meant(one.delivery));
            self.recall();
        }
    }

    /// What must wait while this message backs off.
    pub(super) fn behind(&self, envelope: &Envelope) -> Behind {
        match envelope.message().group() {
            Some(group) => Behind::Group(group.to_owned()),
            None if self.redelivery.keep_order => Behind::Everything,
            None => Behind::Nothing,
        }
    }

    fn has_rivals(&self) -> bool {
        self.has_rivals_elsewhere || self.presence.as_ref().is_some_and(Presence::has_rivals)
    }

    /// Whether it may give the application nothing until a backoff is over.
    pub(super) fn is_held_up(&self) -> bool {
        self.backoffs.hold_up_a_lone_consumer() && !self.has_rivals()
    }

    /// Whether to return messages by renewing the link, which would also end a subscription that is
    /// not durable, and move the consumer's groups.
    fn can_renew(&self) -> bool {
        self.may_delay_returns
            && self.unsettled.is_empty()
            && (self.terms.subscription.is_none() || self.terms.is_durable())
            && (self.is_closed || !self.has_seen_a_group)
    }

    /// Whether giving back now could put a lone consumer's messages out of order.
    fn must_keep(&self) -> bool {
        self.may_delay_returns && !self.is_closed && !self.can_renew() && !self.has_rivals()
    }

    /// The application does not want what is fetched for now, and another consumer may.
    fn stop_fetching(&mut self, now: Instant) {
        let since = *self.kept_since.get_or_insert(now);
        let is_overdue = now - since >= LONGEST_KEPT && !self.terms.is_unshared_subscription();
        if is_overdue || !self.must_keep() {
            self.recall();
        }
    }

    pub(super) fn recall(&mut self) {
        self.ready.drain(..).for_each(|one| self.returns.push(one.delivery, false));
        (self.is_recalling, self.ready_bytes, self.kept_since) = (true, 0, None);
        self.pace = Pace::default();
        self.search_again();
    }

    /// For when a message has come, or gone back, that the waiting fetch does not get.
    pub(super) fn search_again(&mut self) {
        self.fetching.iter_mut().for_each(|fetching| fetching.search = Search::default());
    }

    /// Whether the broker has been sent all that is to go back now.
    pub(super) fn is_recalled(&self) -> bool {
        !self.is_recalling
    }

    pub(super) fn is_last_attempt(&self, count: u32) -> bool {
        self.redelivery.max_deliveries.is_some_and(|limit| count >= limit)
    }
}

impl State {
    pub(super) fn release_unseen(&mut self, consumer: ConsumerId, unseen_from: Tag) {
        let Some(&link) = self.open_consumers.get(&consumer) else { return };
        let first =
            self.consumers.get(&link).map_or(unseen_from, |one| one.first_tag.max(unseen_from));
        let later = self.held.range(first..).filter(|(_, held)| held.link == link);
        let unseen: Vec<_> = later.map(|(tag, _)| *tag).collect();
        self.settle(&unseen, &Outcome::Release, true);
    }

    pub(super) fn end_fetch(&mut self, consumer: ConsumerId) {
        let Some(&id) = self.open_consumers.get(&consumer) else { return };
        let Some(consumer) = self.consumers.get_mut(&id) else { return };
        consumer.stop_fetching(Instant::now());
        if let Some(fetching) = consumer.fetching.take() {
            self.respond(fetching.responder, Ok(Reply::Fetched(Few::default())));
        }
        self.endpoint.stirred.push(id);
    }

    pub(super) fn recall(&mut self, id: LinkId) {
        self.consumers.entry(id).and_modify(Consumer::recall);
        self.endpoint.stirred.push(id);
    }

    pub(super) fn back_off(
        &mut self,
        held: &Held,
        until: Instant,
        has_failed: bool,
        behind: Behind,
    ) {
        let &Held { link, delivery, key, .. } = held;
        let Some(consumer) = self.consumers.get_mut(&link) else { return };
        let holds_up_everything = behind == Behind::Everything;
        let set_aside = Vec::new();
        consumer.backoffs.add(Backoff { delivery, key, until, has_failed, behind, set_aside });
        let Consumer { ready, backoffs, .. } = consumer;
        ready.retain(|one| !backoffs.set_aside(one.delivery, one.envelope.message().group()));
        consumer.ready_bytes = ready.iter().map(|one| one.envelope.footprint()).sum();
        consumer.search_again();
        if !holds_up_everything {
            return;
        }
        consumer.has_rivals_elsewhere = false;
        let may_have_rivals = consumer.is_held_up() && !consumer.terms.is_unshared_subscription();
        if let Some(queue) = consumer.queue.clone().filter(|_| may_have_rivals) {
            self.look_for_rivals(link, queue);
        }
    }

    fn look_for_rivals(&mut self, id: LinkId, queue: String) {
        self.spawn(async move |shared| {
            let has_rivals = has_several_consumers(&shared, &queue).await;
            shared.with(|state| {
                state.consumers.entry(id).and_modify(|one| one.has_rivals_elsewhere = has_rivals);
                state.endpoint.stirred.push(id);
            });
        });
    }

    /// Puts a closed consumer's link to use again, unless it is being detached.
    pub(super) fn reopen(&mut self, id: LinkId) -> bool {
        let is_attached = self.endpoint.link(id).is_some_and(|link| link.is_attached());
        let Some(consumer) = self.consumers.get_mut(&id).filter(|_| is_attached) else {
            return false;
        };
        (consumer.is_closed, consumer.has_seen_a_group) = (false, false);
        consumer.first_tag = Tag(self.last_tag + 1);
        true
    }

    pub(super) fn close_consumer(&mut self, consumer: ConsumerId) {
        self.end_fetch(consumer);
        self.attaching.remove(&consumer);
        let Some(id) = self.open_consumers.remove(&consumer) else { return };
        let Some(consumer) = self.consumers.get_mut(&id) else { return };
        (consumer.is_closed, consumer.presence) = (true, None);
        consumer.recall();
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
        for due in consumer.backoffs.end(|one| is_closed || one.until <= now) {
            due.set_aside.into_iter().for_each(|later| consumer.returns.push(later, false));
            consumer.give_back(due.delivery, due.has_failed);
        }
        let has_paused = consumer.fetching.is_none() && consumer.pace.has_paused(now);
        if !link.may_get_more() && consumer.ready.is_empty() {
            consumer.kept_since = None;
        } else if !consumer.is_recalling
            && (has_paused || consumer.kept_since.is_some() || consumer.is_held_up())
        {
            consumer.stop_fetching(now);
        }
        if consumer.is_recalling && !self.finish_recall(id) {
            return;
        }
        let Some(consumer) = self.consumers.get(&id) else { return };
        if !is_closed {
            self.serve(id, now);
        } else if consumer.claims == 0 {
            self.endpoint.detach(id, !consumer.terms.is_durable());
        }
        let is_ahead = self.endpoint.link(id).is_some_and(|link| link.may_get_more());
        let waits = |one: &Consumer| {
            let keeps_for_good = one.kept_since.is_some() && one.terms.is_unshared_subscription();
            !one.backoffs.is_empty()
                || (one.fetching.is_none()
                    && !keeps_for_good
                    && (is_ahead || !one.ready.is_empty()))
        };
        if self.consumers.get(&id).is_some_and(waits) {
            self.timed.insert(id);
        } else {
            self.timed.remove(&id);
        }
    }

    /// Takes the next step of a recall, and gives whether that was the last.
    fn finish_recall(&mut self, id: LinkId) -> bool {
        let (Some(consumer), Some(link)) = (self.consumers.get_mut(&id), self.endpoint.link(id))
        else {
            return false;
        };
        if consumer.is_renewing {
            if !link.is_attached() {
                return false;
            }
            // Artemis begins to put the messages back only after it has answered the detach.
            consumer.is_renewing = false;
            self.await_round_trip(id);
            return self.finish_recall(id);
        }
        if link.may_get_more() {
            self.endpoint.grant(id, link.credit(), true);
            return false;
        }
        if consumer.returns.is_empty() {
            consumer.is_recalling = false;
            return true;
        }
        if !link.takes_credit() {
            return false;
        }
        if let Some(credit) = consumer.returns.next_gathering() {
            self.endpoint.grant(id, credit, true);
            return false;
        }
        let seen: Vec<_> = consumer
            .returns
            .deliveries()
            .filter_map(|one| consumer.unsettled.remove(one))
            .collect();
        let renewable = consumer.can_renew().then_some(id);
        let is_renewing = consumer.returns.send(&mut self.endpoint, renewable);
        (consumer.is_recalling, consumer.is_renewing) = (is_renewing, is_renewing);
        // Brokers put messages back in the background, and new credit could pass them.
        self.await_round_trip(id);
        seen.into_iter().for_each(|sighting| self.await_confirmation(sighting));
        !is_renewing
    }

    pub(super) fn await_round_trip(&mut self, id: LinkId) {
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
        consumer.give_up(|_| true);
        consumer.recall();
        (consumer.is_recalling, consumer.returns, consumer.presence) =
            (false, Returns::default(), None);
        let fetching = consumer.fetching.take();
        if consumer.is_closed && consumer.claims == 0 {
            let is_passing = consumer.terms.is_shared() && !consumer.terms.is_durable();
            self.departed.extend(
                self.consumers.remove(&id).and_then(|gone| gone.queue).filter(|_| is_passing),
            );
            self.endpoint.forget(id);
        }
        if let Some(fetching) = fetching {
            self.respond(fetching.responder, Err(error.unwrap_or_else(|| gone("consumer"))));
        }
    }
}
