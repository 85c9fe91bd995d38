//! Rebuilding an engine from its journal.
//!
//! Compaction rewrites old records at the end of the log, so a queue's definition can come after
//! its messages. Backlogs are therefore collected by number, and joined to definitions last.

use std::collections::BTreeMap;

use jms_core::{
    Destination, Error, ErrorKind, Priority, Result, Selector, StoreSettings, Subscription,
};
use rustc_hash::FxHashMap;

use super::Engine;
use crate::Now;
use crate::format::{
    Arrival, HostedRecord, MessageRecord, Position, Record, SubscriptionRecord, read_message,
};
use crate::journal::Location;
use crate::state::backlog::{Backlog, Entry, Failure, Mark};
use crate::state::history::Item;
use crate::state::ids::{HIGHEST_NUMBER, Place, QueueId};
use crate::state::log::{Log, SettingsRecord};
use crate::state::queue::{Queue, Replacement, Subscriber};

pub(crate) struct Replay {
    engine: Engine,
    backlogs: FxHashMap<QueueId, Backlog>,
    definitions: BTreeMap<QueueId, Queue>,
    positions: FxHashMap<QueueId, Position>,
}

fn impossible(what: &str) -> Error {
    Error::new(ErrorKind::StoreDamaged, format!("a record has an impossible {what}"))
}

impl Replay {
    pub(crate) fn new(now: Now) -> Self {
        let engine = Engine { log: Log::enabled(), now, ..Engine::new(StoreSettings::default()) };
        let (backlogs, definitions, positions) = Default::default();
        Self { engine, backlogs, definitions, positions }
    }

    /// Notes the number, so that no new queue is confused with one that old records name.
    fn queue(&mut self, number: u64) -> Result<QueueId> {
        self.engine.last_number = self.engine.last_number.max(number);
        if number > HIGHEST_NUMBER { Err(impossible("queue")) } else { Ok(QueueId(number)) }
    }

    fn place(&mut self, priority: u8, seq: u64) -> Result<Place> {
        self.engine.last_seq = self.engine.last_seq.max(seq);
        let priority = Priority::new(priority).ok().filter(|_| seq <= HIGHEST_NUMBER);
        Ok(Place::new(priority.ok_or_else(|| impossible("place"))?, seq))
    }

    pub(crate) fn apply(&mut self, location: Location, payload: &[u8]) -> Result<()> {
        let segment = location.segment;
        match Record::read(payload)? {
            (Record::Message(placement), rest) => {
                self.add_message(location, &MessageRecord::read_rest(placement, rest)?)?;
            }
            (Record::Consumed { queue, priority, seq }, _) => {
                let (queue, place) = (self.queue(queue)?, self.place(priority, seq)?);
                if let Some(backlog) = self.backlogs.get_mut(&queue)
                    && let Some(entry) = backlog.remove_unheld(place)
                {
                    backlog.usage.subtract(entry.footprint, true);
                    backlog.history.remove(&place);
                    backlog.failures.remove(&place);
                    self.engine.store.release(seq);
                }
            }
            (Record::Deliveries { queue, priority, seq, count }, _) => {
                let (queue, place) = (self.queue(queue)?, self.place(priority, seq)?);
                if let Some(backlog) =
                    self.backlogs.get_mut(&queue).filter(|one| one.contains(place))
                {
                    let history = backlog.history.entry(place).or_default();
                    (history.deliveries, history.recorded) = (count, count);
                }
            }
            (Record::InDoubt { queue, priority, seq }, _) => {
                let (queue, place) = (self.queue(queue)?, self.place(priority, seq)?);
                if let Some(backlog) =
                    self.backlogs.get_mut(&queue).filter(|one| one.contains(place))
                {
                    backlog.history.entry(place).or_default().is_in_doubt = true;
                }
            }
            (Record::Failed { queue, priority, seq, retry_at, wait, error }, _) => {
                let (queue, place) = (self.queue(queue)?, self.place(priority, seq)?);
                if let Some(backlog) =
                    self.backlogs.get_mut(&queue).filter(|one| one.contains(place))
                {
                    backlog.history.entry(place).or_default();
                    let failure = Failure::recalled(retry_at, wait, error, self.engine.now);
                    backlog.failures.insert(place, failure);
                }
            }
            (Record::Snoozed { queue, priority, seq, count, is_latest }, _) => {
                let (queue, place) = (self.queue(queue)?, self.place(priority, seq)?);
                if let Some(backlog) =
                    self.backlogs.get_mut(&queue).filter(|one| one.contains(place))
                {
                    backlog.history.entry(place).or_default().snoozes = count;
                    backlog
                        .failures
                        .entry(place)
                        .and_modify(|failure| failure.is_snooze = is_latest);
                }
            }
            (Record::Topic { queue, name }, _) => {
                self.define(queue, Destination::topic(name)?, None, segment)?;
            }
            (Record::Paced { destination, queue, until }, _) => {
                let name = (destination.parse()?, self.queue(queue)?.0);
                self.engine.meters.restore(name, until, segment, self.engine.now);
            }
            (Record::Schedule(record), _) => {
                let known =
                    self.engine.schedules.get(record.name).map(|one| &one.schedule.recurrence);
                let stored = record.restore(known)?;
                self.engine.schedules.restore(stored, record.origin, segment);
            }
            (Record::Unscheduled { name }, _) => drop(self.engine.schedules.remove(name)),
            (Record::Retained { topic, arrival }, _) => {
                self.add_retained(location, topic, arrival)?
            }
            (Record::Archived { topic, chunk }, _) => {
                self.place(0, chunk.last_seq)?;
                if chunk.first_seq > chunk.last_seq
                    || chunk.messages.max(chunk.bytes) > HIGHEST_NUMBER >> 16
                {
                    return Err(impossible("chunk"));
                }
                let Engine { histories, settings, store, .. } = &mut self.engine;
                histories.add_chunk(
                    &Destination::topic(topic)?,
                    chunk,
                    segment,
                    &settings.policies,
                    store,
                );
            }
            (Record::Trimmed { topic, seq }, _) => {
                self.place(0, seq)?;
                self.engine.histories.drop_up_to(
                    &Destination::topic(topic)?,
                    seq,
                    &mut self.engine.store,
                );
            }
            (Record::Replaying { queue, position: Some(position) }, _) => {
                self.place(0, position.newest.max(position.next.saturating_sub(1)))?;
                let queue = self.queue(queue)?;
                self.positions.insert(queue, position);
            }
            (Record::Replaying { queue, position: None }, _) => {
                self.positions.remove(&QueueId(queue));
            }
            (Record::Mark { queue, priority, suspect, ahead }, _) => {
                let (queue, up_to) =
                    (self.queue(queue)?, self.place(priority, suspect.max(ahead))?);
                let backlog = self.backlogs.entry(queue).or_default();
                *backlog.mark_of(up_to) = Mark { suspect: up_to.seq(), ..Mark::default() };
            }
            (Record::Queue { queue, name }, _) => {
                self.define(queue, Destination::queue(name)?, None, segment)?;
            }
            (Record::Subscription(record), _) => {
                let (topic, subscriber) =
                    (Destination::topic(record.topic)?, subscriber_of(&record)?);
                self.define(record.queue, topic, Some(subscriber), segment)?;
            }
            (Record::Replaced(record), _) => {
                let (topic, subscriber) =
                    (Destination::topic(record.topic)?, subscriber_of(&record)?);
                let queue = self.define(record.queue, topic, Some(subscriber), segment)?;
                queue.replacement = Some(Replacement::default());
            }
            (Record::Hosted(HostedRecord { subscription: record, key, role }), _) => {
                let hosted = Some((key, role));
                let subscriber = Subscriber { hosted, ..subscriber_of(&record)? };
                self.define(
                    record.queue,
                    Destination::topic(record.topic)?,
                    Some(subscriber),
                    segment,
                )?;
            }
            (Record::Note { key, value }, _) => self.engine.hosting.notes.set(key, value, segment),
            (Record::Paused { destination, is_paused }, _) => {
                self.engine.pauses.set(destination, is_paused.then_some(&[]), segment);
            }
            (Record::Settings { text }, _) => {
                self.engine.apply_settings(text.parse().map_err(|_| impossible("setting"))?);
                self.engine.settings_record = Some(SettingsRecord { text: text.into(), segment });
            }
            (Record::Numbered { seq }, _) => drop(self.place(0, seq)?),
            (Record::Unsubscribed { queue }, _) => {
                let queue = self.queue(queue)?;
                self.definitions.remove(&queue);
                if let Some(backlog) = self.backlogs.remove(&queue) {
                    self.release_all(backlog);
                }
            }
            (Record::Keyed { key, value }, _) => self.engine.keyed.set(key, value, segment),
            (Record::SeenKey { key, until }, _) => {
                if until > self.engine.now.wall {
                    self.engine.seen.add_key(key, until, segment);
                }
            }
            (Record::SeenRange { stream, first, last, at }, _) => {
                self.engine.seen.add_range(stream, (first, last.max(first)), at, segment);
            }
        }
        Ok(())
    }

    fn add_retained(&mut self, location: Location, topic: &str, arrival: Arrival) -> Result<()> {
        let topic = Destination::topic(topic)?;
        self.place(0, arrival.seq)?;
        let Engine { histories, settings, store, .. } = &mut self.engine;
        // A crash in compaction leaves both copies.
        match (store.relocate(arrival.seq, location), histories.item_mut(&topic, arrival.seq)) {
            (true, Some(_)) => {}
            (true, None) => return Err(impossible("repeat of a message")),
            (false, _) => {
                store.insert(arrival.seq, location, 1);
                histories.push(&topic, Item::new(arrival), &settings.policies);
            }
        }
        Ok(())
    }

    /// For a second copy too, since that is the one that a repair keeps.
    fn check_queues(&mut self, record: &MessageRecord<'_>) -> Result<()> {
        record.queues.iter().try_for_each(|number| self.queue(*number).map(drop))?;
        if record.queues.len() > 1 {
            let mut sorted = record.queues.clone();
            sorted.sort_unstable();
            if sorted.windows(2).any(|pair| pair[0] == pair[1]) {
                return Err(impossible("repeat of a queue"));
            }
        }
        Ok(())
    }

    fn add_message(&mut self, location: Location, record: &MessageRecord<'_>) -> Result<()> {
        let placement = record.placement;
        let is_newest = placement.seq > self.engine.last_seq;
        let place = self.place(placement.priority, placement.seq)?;
        self.check_queues(record)?;
        // A crash in compaction leaves both copies, and the first has put the message in its queues.
        if !is_newest && self.engine.store.relocate(placement.seq, location) {
            return if placement.moved { Ok(()) } else { Err(impossible("repeat of a message")) };
        }
        // Only a message that still waits has a key, and only one that is in a single queue.
        let is_delayed = placement.due > self.engine.now.wall;
        let envelope = (is_delayed && record.queues.len() == 1)
            .then(|| read_message(record.message))
            .transpose()?;
        let mut holders = 0;
        for queue in record.queues.iter().copied().map(QueueId) {
            let backlog = self.backlogs.entry(queue).or_default();
            let entry = Entry {
                place,
                in_memory: None,
                footprint: placement.footprint,
                group: placement.group,
            };
            backlog.usage.add(entry.footprint, true);
            backlog.has_groups |= entry.group != 0;
            holders += 1;
            if placement.expiration != 0 {
                self.engine.timers.expiries.add(placement.expiration, (queue, place));
            }
            if is_delayed {
                self.engine.timers.delays.add(placement.due, (queue, place));
                backlog.restore_delayed(entry, envelope.as_ref());
            } else {
                backlog.ready.insert(entry);
            }
        }
        if holders > 0 {
            self.engine.store.insert(placement.seq, location, holders);
        }
        Ok(())
    }

    fn define(
        &mut self,
        number: u64,
        destination: Destination,
        subscriber: Option<Subscriber>,
        segment: u32,
    ) -> Result<&mut Queue> {
        let mut queue = Queue::new(destination, subscriber, &self.engine.settings.policies);
        queue.defined_in = Some(segment);
        let id = self.queue(number)?;
        self.definitions.insert(id, queue);
        self.definitions.get_mut(&id).ok_or_else(|| impossible("queue"))
    }

    fn release_all(&mut self, backlog: Backlog) {
        let aside = backlog.aside.into_items().map(|aside| aside.entry);
        for entry in backlog.ready.into_items().chain(aside) {
            self.engine.store.release(entry.place.seq());
        }
    }

    pub(crate) fn finish(mut self) -> Result<Engine> {
        for (id, mut queue) in std::mem::take(&mut self.definitions) {
            queue.backlog = self.backlogs.remove(&id).unwrap_or_default();
            queue.follow(&self.engine.settings.policies);
            let usage = queue.backlog.usage;
            let name_is_taken = match &queue.subscriber {
                None if usage.messages == 0 => continue,
                None => self.engine.queues.named(&queue.destination).is_some(),
                Some(_) if queue.replacement.is_some() => false,
                Some(one) => {
                    one.name().is_some_and(|name| self.engine.queues.subscription(&name).is_some())
                        || one.hosted.is_some_and(|(key, _)| self.engine.has_queue(key))
                }
            };
            if name_is_taken {
                return Err(impossible("second definition of a queue; run `jms repair`"));
            }
            queue.newest_seq = self.engine.last_seq;
            self.engine.usage.messages += usage.messages;
            self.engine.usage.stored_bytes += usage.stored_bytes;
            self.engine.store.definition_bytes += queue.definition_bytes();
            let (is_forwarding, failures) =
                (queue.is_forwarding, std::mem::take(&mut queue.backlog.failures));
            let position = self.positions.remove(&id).filter(|_| queue.replacement.is_none());
            self.engine.add_queue(id, queue);
            position.into_iter().for_each(|position| self.engine.begin_replay(id, position));
            for (place, failure) in failures {
                self.engine.remember_failure(id, place, true, failure);
            }
            if is_forwarding {
                self.engine.make_all_ready(id);
            }
        }
        // What is left was unsubscribed, in a segment that compaction has since removed.
        for backlog in std::mem::take(&mut self.backlogs).into_values() {
            self.release_all(backlog);
        }
        self.engine.restore_prepared();
        self.engine.schedules.notice_jump(self.engine.now);
        self.engine.histories.follow(&self.engine.settings.policies);
        self.engine.update_calendar();
        Ok(self.engine)
    }
}

fn subscriber_of(record: &SubscriptionRecord<'_>) -> Result<Subscriber> {
    let name = record.name.to_owned();
    let kind = if record.shared {
        Subscription::SharedDurable { name }
    } else {
        Subscription::Durable { name, no_local: record.no_local }
    };
    let parse = |text| Selector::parse_within(text, Selector::MAX_BYTES, Selector::MAX_DEPTH);
    let selector = record.selector.map(parse).transpose()?;
    Ok(Subscriber {
        kind,
        client_id: record.client_id.map(str::to_owned),
        selector,
        connection: None,
        hosted: None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::Placement;

    fn apply(replay: &mut Replay, queues: &[u64]) -> Result<()> {
        let placement = Placement {
            seq: 1,
            priority: 4,
            moved: true,
            expiration: 0,
            due: 0,
            footprint: 1,
            group: 0,
        };
        let mut payload = Vec::new();
        MessageRecord { placement, queues: queues.into(), message: &[] }.write(&mut payload);
        replay.apply(Location { segment: 1, offset: 0, len: 1 }, &payload)
    }

    #[test]
    fn impossible_queues_are_refused_in_any_copy_of_a_message() {
        for queues in [&[u64::MAX][..], &[1, 2, 1]] {
            let mut replay = Replay::new(Now::default());
            assert_eq!(apply(&mut replay, queues).unwrap_err().kind(), ErrorKind::StoreDamaged);
            apply(&mut replay, &[1, 2]).unwrap();
            assert_eq!(apply(&mut replay, queues).unwrap_err().kind(), ErrorKind::StoreDamaged);
            apply(&mut replay, &[2]).unwrap();
        }
    }
}
