//! Describing queues, and who holds their messages.

use std::time::Duration;

use jms_core::backend::{Answer, Reply};
use jms_core::{ConsumerStats, Destination, Envelope, Selector, Stats};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::broker::Engine;
use crate::state::backlog::SCAN_LIMIT;
use crate::state::clients::ask_again_later;
use crate::state::ids::{ConsumerRef, Place, QueueId, SessionRef};
use crate::state::queue::Queue;

const PAGE_BYTES: usize = 1 << 20;
/// The pages from here on are of retained topics, which are counted and not numbered.
const FIRST_TOPIC: u64 = 1 << 62;

/// Since when each queue's oldest message in flight has been due, in the sessions read so far.
#[derive(Default)]
struct OldestHeld {
    sessions: FxHashSet<SessionRef>,
    since: FxHashMap<QueueId, u64>,
}

fn due_since(envelope: &Envelope) -> u64 {
    envelope.headers().timestamp.max(envelope.headers().delivery_time)
}

fn text_of(selector: Option<&Selector>) -> Option<String> {
    selector.map(|selector| selector.as_str().to_owned())
}

impl Engine {
    pub(super) fn stats(&mut self, from: u64) -> Answer {
        let queues = self.queues.iter_from(QueueId(from)).filter(|(_, queue)| !queue.ended);
        let (mut entries, mut size, mut next) = (Vec::new(), 0, None);
        let mut oldest_held = OldestHeld::default();
        for (id, queue) in queues.clone() {
            let head = queue.backlog.oldest_ready().map(|entry| self.store.envelope_of(entry));
            if size >= PAGE_BYTES || matches!(head, Some(None)) {
                next = Some(id.0);
                break;
            }
            let held = self.oldest_held(id, queue, &mut oldest_held);
            let oldest = head.flatten().map(due_since).into_iter().chain(held).min();
            entries.push(self.describe(id, queue, oldest));
            size += entries.last().map_or(0, Stats::footprint);
        }
        if entries.is_empty() && next.is_some() {
            let heads =
                queues.take(SCAN_LIMIT).filter_map(|(_, queue)| queue.backlog.oldest_ready());
            self.store.read_ahead(heads);
            return ask_again_later(&mut self.askers);
        }
        if next.is_none() {
            let first = from.saturating_sub(FIRST_TOPIC) as usize;
            let mut topics = self.histories.iter().map(|(topic, _)| topic).skip(first);
            let page = topics.by_ref().take(SCAN_LIMIT);
            let unlisted = page.filter(|topic| self.queues.named(topic).is_none());
            entries.extend(unlisted.map(|topic| self.describe_topic(topic)));
            next = topics.next().map(|_| FIRST_TOPIC + (first + SCAN_LIMIT) as u64);
        }
        if next.is_none() {
            entries.extend(self.pauses_with_no_queue());
        }
        Answer::Now(Ok(Reply::Stats { entries, next }))
    }

    fn oldest_held(&self, id: QueueId, queue: &Queue, known: &mut OldestHeld) -> Option<u64> {
        let consumers = queue.consumers.iter().filter_map(|id| self.consumers.get(id));
        let unread = consumers.filter(|one| one.held > 0 && known.sessions.insert(one.session));
        for session in unread.filter_map(|one| self.sessions.get(&one.session)) {
            for held in session.held.iter_from(0) {
                let since = known.since.entry(held.queue).or_insert(u64::MAX);
                *since = due_since(&held.envelope).min(*since);
            }
        }
        known.since.get(&id).copied()
    }

    fn describe(&self, id: QueueId, queue: &Queue, oldest: Option<u64>) -> Stats {
        let own = queue.is_topics_own().then(|| self.describe_topic(&queue.destination));
        let mut stats = own.unwrap_or_else(|| Stats::new(queue.destination.clone()));
        stats.is_replaying = queue.is_replaying;
        if let Some(subscriber) = queue.subscriber.as_ref().filter(|_| queue.destination.is_topic())
        {
            stats.subscription = Some(subscriber.kind.clone());
            stats.subscription_id = subscriber.hosted.is_none().then_some(id.0);
            stats.client_id.clone_from(&subscriber.client_id);
            stats.selector = text_of(subscriber.selector.as_ref());
        }
        for (id, consumer) in
            queue.consumers.iter().filter_map(|id| Some((id, self.consumers.get(id)?)))
        {
            let mut one = ConsumerStats::default();
            (one.holder, one.in_flight) = (self.holder_of(*id).to_owned(), consumer.held as u64);
            one.selector = text_of(consumer.selector.as_ref());
            stats.in_flight += one.in_flight;
            stats.consumers.push(one);
        }
        let backlog = queue.measure();
        (stats.depth, stats.bytes) = (backlog.messages, backlog.bytes);
        (stats.is_full, stats.departed) = (backlog.is_full, queue.backlog.usage.departed);
        let aside = (queue.backlog.aside.len() as u64).saturating_sub(stats.in_flight);
        if queue.is_forwarding {
            stats.in_flight += aside;
        } else {
            stats.delayed = aside;
        }
        let backing_off = (queue.backlog.failures.iter())
            .filter(|(_, failure)| failure.not_before > self.now.steady);
        stats.backing_off = backing_off.clone().count() as u64;
        if let Some((_, first)) = backing_off.min_by_key(|(place, one)| (one.not_before, **place)) {
            stats.next_attempt = Some(Duration::from_millis(first.not_before - self.now.steady));
            stats.last_error = first.error.as_deref().map(Into::into);
        }
        stats.oldest_age =
            oldest.map(|since| Duration::from_millis(self.now.wall.saturating_sub(since)));
        (stats.is_paused, stats.is_outbound) = (queue.is_paused, queue.is_forwarding);
        stats
    }

    fn describe_topic(&self, topic: &Destination) -> Stats {
        let mut stats = Stats::new(topic.clone());
        stats.is_paused = self.is_paused(topic);
        if let Some(history) = self.histories.get(topic) {
            (stats.retained, stats.retained_bytes) = (history.messages, history.bytes);
        }
        stats
    }

    fn pauses_with_no_queue(&self) -> impl Iterator<Item = Stats> {
        let all =
            self.pauses.with_prefix("").filter_map(|(key, _)| key.parse::<Destination>().ok());
        all.filter(|one| !self.has_paused_queue(one) && self.histories.get(one).is_none()).map(
            |destination| {
                let mut stats = Stats::new(destination);
                stats.is_paused = true;
                stats
            },
        )
    }

    fn has_paused_queue(&self, destination: &Destination) -> bool {
        self.queues
            .of(destination)
            .iter()
            .filter_map(|id| self.queues.get(id))
            .any(|queue| queue.is_paused)
    }

    fn holder_of(&self, ConsumerRef(connection, _): ConsumerRef) -> &str {
        self.connections.get(&connection).map_or("a closed connection", |client| &client.label)
    }

    /// Who holds each message of the queue that is in flight.
    pub(in crate::broker) fn holders_in(
        &self,
        id: QueueId,
        queue: &Queue,
    ) -> FxHashMap<Place, &str> {
        let consumers = queue.consumers.iter().filter_map(|id| self.consumers.get(id));
        let sessions: FxHashSet<_> =
            consumers.filter(|one| one.held > 0).map(|one| one.session).collect();
        let held = sessions
            .iter()
            .filter_map(|id| self.sessions.get(id))
            .flat_map(|session| session.held.iter_from(0));
        held.filter(|one| one.queue == id)
            .map(|one| (one.place, self.holder_of(one.consumer)))
            .collect()
    }
}
