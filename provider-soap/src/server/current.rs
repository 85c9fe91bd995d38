//! The last message on each topic that has passed through the server. It is kept only in memory.

use std::collections::HashMap;
use std::time::SystemTime;

use jms_core::Destination;
use parking_lot::Mutex;

use crate::wsn::{Payload, Topic};

const MOST_TOPICS: usize = 4096;
const MOST_BYTES: usize = 16 << 20;
/// A topic whose last message is larger has none.
const LARGEST_BYTES: usize = 1 << 20;

/// With the exact topic, if the message has one.
type Key = (Destination, Option<Topic>);

struct Last {
    payload: Option<Payload>,
    /// In milliseconds, as JMSTimestamp is, and then in the order of noting.
    when: (u64, u64),
    was_delivered: bool,
    bytes: usize,
}

#[derive(Default)]
pub(super) struct Current(Mutex<Topics>);

#[derive(Default)]
struct Topics {
    last: HashMap<Key, Last>,
    bytes: usize,
    notes: u64,
}

impl Topics {
    fn note(&mut self, key: Key, payload: Payload, millis: u64, was_delivered: bool) {
        self.notes += 1;
        let payload = Some(payload).filter(|payload| payload.len() <= LARGEST_BYTES);
        let steps = key
            .1
            .iter()
            .flat_map(Topic::steps)
            .map(|step| step.namespace().len() + step.local().len());
        let bytes = payload.as_ref().map_or(0, Payload::len) + steps.sum::<usize>();
        let replaced = self
            .last
            .insert(key, Last { payload, when: (millis, self.notes), was_delivered, bytes });
        self.bytes = self.bytes + bytes - replaced.map_or(0, |old| old.bytes);
        while self.last.len() > MOST_TOPICS || self.bytes > MOST_BYTES {
            let mut times: Vec<_> = self.last.values().map(|last| last.when).collect();
            let quarter = times.len() / 4;
            let (_, &mut oldest_quarter, _) = times.select_nth_unstable(quarter);
            self.last.retain(|_, last| last.when > oldest_quarter);
            self.bytes = self.last.values().map(|last| last.bytes).sum();
        }
    }
}

impl Current {
    pub(super) fn note_published(
        &self,
        destination: &Destination,
        topic: Option<Topic>,
        payload: Payload,
    ) {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
        self.0.lock().note(
            (destination.clone(), topic),
            payload,
            now.try_into().unwrap_or(u64::MAX),
            false,
        );
    }

    /// For a message that some subscription is given, which may be an old one.
    pub(super) fn note_delivered(
        &self,
        destination: &Destination,
        topic: Option<Topic>,
        payload: &Payload,
        sent: u64,
    ) {
        let (key, mut topics) = ((destination.clone(), topic), self.0.lock());
        let is_newer =
            |last: &Last| sent > last.when.0 || (sent == last.when.0 && last.was_delivered);
        if payload.len() <= LARGEST_BYTES && topics.last.get(&key).is_none_or(is_newer) {
            topics.note(key, payload.clone(), sent, true);
        }
    }

    pub(super) fn get(&self, destination: &Destination, topic: &Topic) -> Option<Payload> {
        let (topics, keys) =
            (self.0.lock(), [Some(topic.clone()), None].map(|topic| (destination.clone(), topic)));
        keys.iter()
            .filter_map(|key| topics.last.get(key))
            .max_by_key(|last| last.when)?
            .payload
            .clone()
    }

    /// Those of the broker, and not those of resources.
    pub(super) fn topics(&self) -> Vec<Topic> {
        let topic = |(destination, topic): &Key| match topic {
            Some(topic) => {
                Some(topic.clone()).filter(|topic| topic.jms_name() == destination.name())
            }
            None => Some(Topic::of_destination("", destination)),
        };
        self.0.lock().last.keys().filter_map(topic).collect()
    }
}
