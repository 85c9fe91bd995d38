//! An admitted message's way into its queues: accepted first, and published once that is safe.
//!
//! No consumer sees a message before its record is on disk. If one could, a crash might undo a
//! transaction whose sends had already had effects.

use std::mem;

use jms_core::backend::{Credit, Outcome, Reply};
use jms_core::{Envelope, Overflow};

use super::Engine;
use crate::format::{MessageRecord, Placement, Record, write_message};
use crate::journal::{Placed, Span};
use crate::state::backlog::{Aside, Entry, SCAN_LIMIT, charge_for};
use crate::state::delay_keys::Unpublished;
use crate::state::groups::Groups;
use crate::state::ids::{Place, QueueId};
use crate::state::invariant::Invariant;
use crate::state::log::Effect;
use crate::state::operation::{Operation, Route, Target, Targets};
use crate::state::queue::Queue;

/// A message that waits longer than this would only push others out of the cache.
const CACHED_DELAY_MILLIS: u64 = 10_000;

pub(super) enum Confirmation {
    Now(Reply),
    WhenSafe(Reply),
}

impl Engine {
    pub(super) fn accept(
        &mut self,
        operation: &mut Operation,
        routes: &mut [Route],
    ) -> Confirmation {
        let (session, records_before) = (operation.session, self.log.records);
        let (mut has_repeat, mut has_replaced) = (false, false);
        for change in operation.transaction.iter().flat_map(|one| &one.rescheduled) {
            self.apply_schedule_change(change);
        }
        for (outgoing, route) in operation.sends.iter().zip(&mut *routes) {
            if outgoing.dedup.is_some() {
                // Asked again, since a transaction can repeat its own send.
                if self.seen.is_repeat(outgoing, self.now.wall) {
                    has_repeat = true;
                    self.unused_queues.extend(route.targets.iter().map(|target| target.queue));
                    continue;
                }
                self.seen.remember(outgoing, self.now.wall, &mut self.log);
            }
            if let Some((destination, key)) = Self::key_of(outgoing) {
                has_replaced |= self.cancel_delayed(destination, key);
            }
            // A crash could bring back a subscription that has just ended, without this message.
            if self.log.rerouted_in > self.log.safe
                && outgoing.envelope.headers().destination.is_topic()
            {
                self.log.rely_on_earlier_record();
            }
            self.accept_message(&outgoing.envelope, route);
        }
        let reply = match (&*operation.sends, &*routes) {
            _ if operation.transaction.is_some() => Reply::Done,
            _ if has_repeat => Reply::Duplicate,
            _ if has_replaced => Reply::Replaced,
            ([one], [route]) if one.wants_credit => Reply::Credit(self.room_in_all(&route.targets)),
            _ => Reply::Done,
        };
        if let Some(transaction) = &operation.transaction {
            self.settle_all(session, &transaction.acknowledged, &Outcome::Acknowledge);
            for change in &transaction.records {
                let (key, value) = (change.key.as_str(), change.value.as_deref());
                self.log.write(&Record::Keyed { key, value });
                self.keyed.set(key, value, self.log.segment);
            }
            if let Some(part) = &transaction.host {
                self.put_note(&part.note_key, Some(&part.note));
            }
        }

        // A repeat is confirmed only when the send that it repeats is safe.
        let waits = self.log.records != records_before || (has_repeat && !self.log.is_idle());
        let sends = mem::take(&mut operation.sends).into_items().zip(routes);
        if self.log.is_enabled()
            && let Some(sender) = self.sessions.get_mut(&session)
            && (waits || sender.unpublished > 0)
        {
            sender.unpublished += 1;
            for (outgoing, route) in sends {
                self.log.when_safe(Effect::Publish(outgoing.envelope, mem::take(route)));
            }
            self.log.when_safe(Effect::Published(session));
            return Confirmation::WhenSafe(reply);
        }
        sends.for_each(|(outgoing, route)| self.publish(outgoing.envelope, route, None));
        Confirmation::Now(reply)
    }

    fn room_in_all(&self, targets: &Targets) -> Credit {
        let bytes = self.settings.max_memory_bytes.saturating_sub(self.usage.memory_bytes);
        let bytes = u32::try_from(bytes / targets.len().max(1) as u64).unwrap_or(u32::MAX);
        let rooms =
            targets.iter().filter_map(|target| self.queues.get(&target.queue)).map(Queue::room);
        rooms.fold(Credit { messages: u32::MAX, bytes }, |least, room| Credit {
            messages: least.messages.min(room.messages),
            bytes: least.bytes.min(room.bytes),
        })
    }

    /// Puts a message into a queue, whatever its bounds, once the records so far are safe.
    pub(super) fn insert_past_bounds(&mut self, envelope: Envelope) {
        let queue = self.named_queue(&envelope.headers().destination);
        let mut route = Targets::from_slice(&[self.target_in(queue, &envelope)]).into();
        self.accept_message(&envelope, &mut route);
        if route.span.is_some() {
            self.log.when_safe(Effect::Publish(envelope, route));
        } else {
            self.publish(envelope, &route, None);
        }
    }

    /// As that, by this route, and behind whatever else waits for the journal.
    pub(super) fn insert_in_order(&mut self, envelope: Envelope, mut route: Route) {
        self.accept_message(&envelope, &mut route);
        if self.log.is_enabled() {
            self.log.when_safe(Effect::Publish(envelope, route));
        } else {
            self.publish(envelope, &route, None);
        }
    }

    fn accept_message(&mut self, envelope: &Envelope, route: &mut Route) {
        if route.is_retained {
            self.retain(envelope);
        }
        self.last_seq += 1;
        let headers = envelope.headers();
        let is_delayed = self.is_delayed(headers);
        let key = if is_delayed { envelope.message().delay_key() } else { None };
        let placement = route.placement.insert(Placement {
            seq: self.last_seq,
            priority: headers.priority.level(),
            moved: false,
            expiration: headers.expiration,
            due: if is_delayed { headers.delivery_time } else { 0 },
            footprint: charge_for(envelope, true),
            group: Groups::hash_of(envelope),
        });
        let (mut at, mut is_stored) = (0, false);
        while let Some(&Target { queue, stored }) = route.targets.get(at) {
            let Some(queue) = self.queues.get_mut(&queue).filter(|queue| !queue.ended) else {
                route.targets.remove(at);
                continue;
            };
            let charge = if stored { placement.footprint } else { charge_for(envelope, false) };
            queue.backlog.usage.add(charge, stored);
            self.usage.add(charge, stored);
            if let Some(key) = key.filter(|_| queue.subscriber.is_none()) {
                let (keys, place) = (
                    queue.backlog.keys.get_or_insert_default(),
                    Place::new(headers.priority, placement.seq),
                );
                keys.insert(key, place);
                keys.unpublished
                    .insert(place, Unpublished { footprint: charge, is_stored: stored });
                route.is_keyed = true;
            }
            (at, is_stored) = (at + 1, is_stored || stored);
        }
        if is_stored {
            route.span = Some(self.write_record(envelope, *placement, &route.targets));
        }
    }

    fn write_record(
        &mut self,
        envelope: &Envelope,
        placement: Placement,
        targets: &[Target],
    ) -> Span {
        let mut queues = smallvec::SmallVec::new();
        for &Target { queue, .. } in targets.iter().filter(|target| target.stored) {
            queues.push(queue.0);
            self.define_queue(queue);
            if let Some(read) = self.queues.get_mut(&queue).filter(|one| one.open_consumers > 0) {
                let place = Place::new(envelope.headers().priority, placement.seq);
                read.backlog.mark_arrival(queue, place, &mut self.log);
            }
        }
        self.log.write_with(|out| {
            MessageRecord { placement, queues, message: &[] }.write(out);
            write_message(out, envelope);
        })
    }

    pub(super) fn publish(&mut self, envelope: Envelope, route: &Route, placed: Option<&Placed>) {
        let Route { targets, placement: Some(placement), span, .. } = route else { return };
        let place = Place::new(envelope.headers().priority, placement.seq);
        if route.is_keyed && self.was_cancelled(targets, place) {
            return;
        }
        let (&Placement { seq, group, .. }, in_memory) = (placement, charge_for(&envelope, false));
        if let (Some(span), Some(placed)) = (span, placed) {
            let holders = targets.iter().filter(|target| target.stored).count();
            self.store.insert(
                seq,
                placed.locate(*span),
                u32::try_from(holders).unwrap_or(u32::MAX),
            );
            if placement.due < self.now.wall + CACHED_DELAY_MILLIS {
                self.store.cache_sent(seq, envelope.clone());
            }
        }
        let copies = std::iter::repeat_n(envelope, targets.len());
        for (target, copy) in targets.iter().zip(copies) {
            let footprint = if target.stored { placement.footprint } else { in_memory };
            let entry =
                Entry { place, in_memory: (!target.stored).then_some(copy), footprint, group };
            self.enter(target.queue, entry, placement);
        }
    }

    /// Whether a message with a key has been cancelled while it waited for the journal.
    fn was_cancelled(&mut self, targets: &[Target], place: Place) -> bool {
        let queue = targets.first().and_then(|only| self.queues.get_mut(&only.queue));
        let Some(keys) = queue.and_then(|queue| queue.backlog.keys.as_mut()) else { return true };
        let was_cancelled = keys.unpublished.remove(&place).is_none();
        if keys.unpublished.is_empty() {
            keys.unpublished.shrink_to(SCAN_LIMIT);
        }
        was_cancelled
    }

    #[inline(always)]
    fn enter(&mut self, id: QueueId, entry: Entry, placement: &Placement) {
        let Some(queue) = self.queues.get_mut(&id).filter(|queue| !queue.ended) else {
            return self.consume(id, &entry);
        };
        let (place, stored) = (entry.place, entry.is_stored());
        let drops = queue.policy.overflow == Overflow::DropOldest && !queue.takes_dead_letters;
        if placement.expiration != 0 {
            self.timers.expiries.add(placement.expiration, (id, place));
        }
        // The engine at the other end of a forwarding queue does the waiting.
        if placement.due > self.now.wall && !queue.is_forwarding {
            self.timers.delays.add(placement.due, (id, place));
            queue.backlog.aside.insert(Aside { entry, held: false });
        } else {
            self.make_ready(id, entry);
        }
        while drops
            && let Some(queue) = self.queues.get_mut(&id)
            && queue.backlog.usage.messages > 1
            && queue.is_over_bound(stored)
            && let Some(oldest) = queue.backlog.oldest()
        {
            self.discard(id, oldest);
        }
    }

    #[inline(always)]
    pub(super) fn make_ready(&mut self, id: QueueId, entry: Entry) {
        let Some(queue) = self.queues.get_mut(&id).asserted() else { return };
        let place = entry.place;
        let (is_new, prefetcher) = (place.seq() > queue.newest_seq, queue.prefetcher);
        if is_new {
            queue.newest_seq = place.seq();
        } else {
            for consumer in &queue.consumers {
                if let Some(consumer) = self.consumers.get_mut(consumer) {
                    consumer.cursor.notice(place);
                }
            }
        }
        queue.backlog.has_groups |= entry.group != 0;
        queue.turns().into_iter().for_each(|turns| turns.insert(&entry));
        queue.backlog.ready.insert(entry);
        self.hosting.notice_arrival(queue);
        if queue.is_topics_own() {
            return self.fan_out_soon(id);
        }
        if !queue.waiting.is_empty() {
            self.wake_one_for(id, place);
        }
        // One that comes back, or whose delay is over, goes before later ones of its own rank too.
        match prefetcher {
            Some((consumer, _)) if !is_new => self.recall(consumer),
            _ => drop(self.recall_if_outranked(prefetcher, place.rank())),
        }
    }
}
