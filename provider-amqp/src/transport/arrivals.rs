//! What becomes of a message as it reaches a consumer.

use fe2o3_amqp_types::messaging::{Accepted, DeliveryState};
use jms_core::backend::DeadLetter;
use tokio::time::Instant;

use super::consumer::{Consumer, Fetched};
use super::memory::History;
use super::returns::modified;
use super::settling::Held;
use super::state::{State, wall_clock};
use crate::mapping;
use crate::protocol::{Arrival, DeliveryId, LinkId};
use crate::transport::brokers::Broker;

/// Fetched messages beyond this are given back unread.
const MOST_READY_BYTES: usize = 16 << 20;

/// Back to the broker, uncounted, and never to this consumer again. RabbitMQ dead-letters it instead.
pub(super) fn not_here() -> DeliveryState {
    modified(false, true)
}

impl Consumer {
    /// Nothing, if another consumer has had it, and may only have fetched it.
    fn failures_of(&self, read: &mapping::Read, history: History) -> Option<u32> {
        let is_only_consumer = self.terms.is_unshared_subscription()
            || self.terms.destination.is_temporary() && !self.terms.is_shared();
        let is_known =
            self.counts_failures || read.is_first || read.failures > 0 || is_only_consumer;
        history.failures.or(is_known.then_some(0)).map(|failures| failures.max(read.failures))
    }
}

impl State {
    /// Makes an arrival ready, unless the application must not have it.
    pub(super) fn admit(&mut self, id: LinkId, Arrival { id: mut delivery, payload, .. }: Arrival) {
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
            if self.broker == Broker::RabbitMq {
                // It goes back when the link ends.
                return consumer.search_again();
            }
            return self.pass_over(id, delivery, &not_here());
        };
        let now = wall_clock();
        let read = mapping::read(&payload, &consumer.terms.destination, now, &self.broker);
        let key = consumer.place.key_of(&read.envelope);
        // A new message can have the id of an earlier one.
        let is_new = read.is_first && self.broker == Broker::RabbitMq;
        let history = if is_new { History::default() } else { key.history() };
        let failures = consumer.failures_of(&read, history);
        let count = failures.unwrap_or(1).saturating_add(1);
        let terms = &consumer.terms;
        if !terms.wants(&read, &self.container) {
            // A queue's message is for some other consumer.
            let state = if terms.subscription.is_some() { Accepted {}.into() } else { not_here() };
            return self.pass_over(id, delivery, &state);
        }
        let envelope = self.temporaries.as_known(read.envelope);
        if envelope.headers().is_expired_at(now) {
            // The broker's own rules then say where it goes.
            return self.pass_over(id, delivery, &not_here());
        }
        let group = envelope.message().group();
        consumer.has_seen_a_group |= group.is_some();
        if consumer.backoffs.set_aside(delivery, group) {
            consumer.pace.note_skipped();
            return consumer.search_again();
        }
        let is_spent = failures.is_some_and(|failures| consumer.is_last_attempt(failures));
        let retry_at = history.retry_at.filter(|time| *time > Instant::now());
        if !is_spent && retry_at.is_none() {
            consumer.pace.note_size(envelope.footprint());
            consumer.ready_bytes += envelope.footprint();
            return consumer.ready.push_back(Fetched { delivery, envelope, key, count });
        }
        let (session, behind, count) = (consumer.session, consumer.behind(&envelope), count - 1);
        let held = Held { link: id, session, delivery, envelope, key, count };
        consumer.unsettled.insert(delivery, (key, count));
        if let Some(until) = retry_at.filter(|_| !is_spent) {
            return self.back_off(&held, until, false, behind);
        }
        consumer.claims += 1;
        consumer.search_again();
        let lettering = self.dead_letter(held, DeadLetter::AT_THE_LIMIT);
        self.spawn(async |shared| drop(lettering.run(&shared).await));
    }

    pub(super) fn pass_over(&mut self, id: LinkId, delivery: DeliveryId, state: &DeliveryState) {
        self.endpoint.settle(vec![delivery], state);
        if let Some(consumer) = self.consumers.get_mut(&id) {
            consumer.search_again();
            consumer.pace.note_skipped();
        }
    }
}
