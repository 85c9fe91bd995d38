//! Rebuilding an engine from its journal.
//!
//! Compaction rewrites old records at the end of the log, so a lane's definition can come after
//! its messages. Backlogs are therefore collected by number, and joined to definitions last.

use std::collections::BTreeMap;

use jms_core::{
    Destination, Error, ErrorKind, Priority, Result, Selector, StoreSettings, Subscription,
};
use rustc_hash::FxHashMap;

use super::Engine;
use crate::Now;
use crate::format::{HostedRecord, MessageRecord, Record, SubscriptionRecord};
use crate::journal::Location;
use crate::state::backlog::{Aside, Backlog, Entry, Failure, Mark};
use crate::state::ids::{HIGHEST_NUMBER, LaneId, Place};
use crate::state::lane::{Lane, Replacement, Subscriber};
use crate::state::log::{Log, SettingsRecord};

pub(crate) struct Replay {
    engine: Engine,
    backlogs: FxHashMap<LaneId, Backlog>,
    definitions: BTreeMap<LaneId, Lane>,
}

fn impossible(what: &str) -> Error {
    Error::new(ErrorKind::StoreDamaged, format!("a record has an impossible {what}"))
}

impl Replay {
    pub(crate) fn new(now: Now) -> Self {
        let engine = Engine { log: Log::enabled(), now, ..Engine::new(StoreSettings::default()) };
        Self { engine, backlogs: FxHashMap::default(), definitions: BTreeMap::new() }
    }

    /// Notes the number, so that no new lane is confused with one that old records name.
    fn lane(&mut self, number: u64) -> Result<LaneId> {
        self.engine.last_number = self.engine.last_number.max(number);
        if number > HIGHEST_NUMBER { Err(impossible("lane")) } else { Ok(LaneId(number)) }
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
            (Record::Consumed { lane, priority, seq }, _) => {
                let (lane, place) = (self.lane(lane)?, self.place(priority, seq)?);
                if let Some(backlog) = self.backlogs.get_mut(&lane)
                    && let Some(entry) = backlog.remove_unheld(place)
                {
                    backlog.usage.subtract(entry.footprint, true);
                    backlog.history.remove(&place);
                    backlog.failures.remove(&place);
                    self.engine.store.release(seq);
                }
            }
            (Record::Deliveries { lane, priority, seq, count }, _) => {
                let (lane, place) = (self.lane(lane)?, self.place(priority, seq)?);
                if let Some(backlog) =
                    self.backlogs.get_mut(&lane).filter(|one| one.contains(place))
                {
                    let history = backlog.history.entry(place).or_default();
                    (history.deliveries, history.recorded) = (count, count);
                }
            }
            (Record::InDoubt { lane, priority, seq }, _) => {
                let (lane, place) = (self.lane(lane)?, self.place(priority, seq)?);
                if let Some(backlog) =
                    self.backlogs.get_mut(&lane).filter(|one| one.contains(place))
                {
                    backlog.history.entry(place).or_default().is_in_doubt = true;
                }
            }
            (Record::Failed { lane, priority, seq, retry_at, wait, error }, _) => {
                let (lane, place) = (self.lane(lane)?, self.place(priority, seq)?);
                if let Some(backlog) =
                    self.backlogs.get_mut(&lane).filter(|one| one.contains(place))
                {
                    backlog.history.entry(place).or_default();
                    let failure = Failure::recalled(retry_at, wait, error, self.engine.now);
                    backlog.failures.insert(place, failure);
                }
            }
            (Record::Mark { lane, priority, suspect, ahead }, _) => {
                let (lane, up_to) = (self.lane(lane)?, self.place(priority, suspect.max(ahead))?);
                let backlog = self.backlogs.entry(lane).or_default();
                *backlog.mark_of(up_to) = Mark { suspect: up_to.seq(), ..Mark::default() };
            }
            (Record::Queue { lane, name }, _) => {
                self.define(lane, Destination::queue(name)?, None, segment)?;
            }
            (Record::Subscription(record), _) => {
                let (topic, subscriber) =
                    (Destination::topic(record.topic)?, subscriber_of(&record)?);
                self.define(record.lane, topic, Some(subscriber), segment)?;
            }
            (Record::Replaced(record), _) => {
                let (topic, subscriber) =
                    (Destination::topic(record.topic)?, subscriber_of(&record)?);
                let lane = self.define(record.lane, topic, Some(subscriber), segment)?;
                lane.replacement = Some(Replacement::default());
            }
            (Record::Hosted(HostedRecord { subscription: record, key, role }), _) => {
                let hosted = Some((key, role));
                let subscriber = Subscriber { hosted, ..subscriber_of(&record)? };
                self.define(
                    record.lane,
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
            (Record::Unsubscribed { lane }, _) => {
                let lane = self.lane(lane)?;
                self.definitions.remove(&lane);
                if let Some(backlog) = self.backlogs.remove(&lane) {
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

    /// For a second copy too, since that is the one that a repair keeps.
    fn check_lanes(&mut self, record: &MessageRecord<'_>) -> Result<()> {
        record.lanes.iter().try_for_each(|number| self.lane(*number).map(drop))?;
        if record.lanes.len() > 1 {
            let mut sorted = record.lanes.clone();
            sorted.sort_unstable();
            if sorted.windows(2).any(|pair| pair[0] == pair[1]) {
                return Err(impossible("repeat of a lane"));
            }
        }
        Ok(())
    }

    fn add_message(&mut self, location: Location, record: &MessageRecord<'_>) -> Result<()> {
        let placement = record.placement;
        let is_newest = placement.seq > self.engine.last_seq;
        let place = self.place(placement.priority, placement.seq)?;
        self.check_lanes(record)?;
        // A crash in compaction leaves both copies, and the first has put the message in its lanes.
        if !is_newest && self.engine.store.relocate(placement.seq, location) {
            return if placement.moved { Ok(()) } else { Err(impossible("repeat of a message")) };
        }
        let mut holders = 0;
        for lane in record.lanes.iter().copied().map(LaneId) {
            let backlog = self.backlogs.entry(lane).or_default();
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
                self.engine.timers.expiries.add(placement.expiration, (lane, place));
            }
            if placement.due > self.engine.now.wall {
                self.engine.timers.delays.add(placement.due, (lane, place));
                backlog.aside.insert(Aside { entry, held: false });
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
    ) -> Result<&mut Lane> {
        let mut lane = Lane::new(destination, subscriber, &self.engine.settings.policies);
        lane.defined_in = Some(segment);
        let id = self.lane(number)?;
        self.definitions.insert(id, lane);
        self.definitions.get_mut(&id).ok_or_else(|| impossible("lane"))
    }

    fn release_all(&mut self, backlog: Backlog) {
        let aside = backlog.aside.into_items().map(|aside| aside.entry);
        for entry in backlog.ready.into_items().chain(aside) {
            self.engine.store.release(entry.place.seq());
        }
    }

    pub(crate) fn finish(mut self) -> Result<Engine> {
        for (id, mut lane) in std::mem::take(&mut self.definitions) {
            lane.backlog = self.backlogs.remove(&id).unwrap_or_default();
            lane.follow(&self.engine.settings.policies);
            let usage = lane.backlog.usage;
            let name_is_taken = match &lane.subscriber {
                None if usage.messages == 0 => continue,
                None => self.engine.lanes.named(&lane.destination).is_some(),
                Some(_) if lane.replacement.is_some() => false,
                Some(one) => {
                    one.name().is_some_and(|name| self.engine.lanes.subscription(&name).is_some())
                        || one.hosted.is_some_and(|(key, _)| self.engine.has_lane(key))
                }
            };
            if name_is_taken {
                return Err(impossible("second definition of a lane; run `jms repair`"));
            }
            lane.newest_seq = self.engine.last_seq;
            self.engine.usage.messages += usage.messages;
            self.engine.usage.stored_bytes += usage.stored_bytes;
            self.engine.store.definition_bytes += lane.definition_bytes();
            let (is_feed, failures) = (lane.is_feed, std::mem::take(&mut lane.backlog.failures));
            self.engine.add_lane(id, lane);
            for (place, failure) in failures {
                self.engine.remember_failure(id, place, true, failure);
            }
            if is_feed {
                self.engine.make_all_ready(id);
            }
        }
        // What is left was unsubscribed, in a segment that compaction has since removed.
        for backlog in std::mem::take(&mut self.backlogs).into_values() {
            self.release_all(backlog);
        }
        self.engine.restore_pins();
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
        link: None,
        hosted: None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::Placement;

    fn apply(replay: &mut Replay, lanes: &[u64]) -> Result<()> {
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
        MessageRecord { placement, lanes: lanes.into(), message: &[] }.write(&mut payload);
        replay.apply(Location { segment: 1, offset: 0, len: 1 }, &payload)
    }

    #[test]
    fn impossible_lanes_are_refused_in_any_copy_of_a_message() {
        for lanes in [&[u64::MAX][..], &[1, 2, 1]] {
            let mut replay = Replay::new(Now::default());
            assert_eq!(apply(&mut replay, lanes).unwrap_err().kind(), ErrorKind::StoreDamaged);
            apply(&mut replay, &[1, 2]).unwrap();
            assert_eq!(apply(&mut replay, lanes).unwrap_err().kind(), ErrorKind::StoreDamaged);
            apply(&mut replay, &[2]).unwrap();
        }
    }
}
