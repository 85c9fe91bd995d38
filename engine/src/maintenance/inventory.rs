//! What a log's records add up to. Unlike replay, it keeps messages whose queue has no definition.

use std::collections::{BTreeMap, BTreeSet};

use jms_core::{Destination, Result};
use smallvec::SmallVec;

use super::QueueName;
use super::pasts::Pasts;
use crate::format::{HostedRecord, MessageRecord, Record, SubscriptionRecord, read_message};
use crate::journal::Location;

#[derive(Default)]
pub(super) struct Inventory {
    pub(super) queues: BTreeMap<u64, Queue>,
    /// By sequence number.
    pub(super) messages: BTreeMap<u64, Message>,
    /// By sequence number and queue, the latest records of a failure and of a snooze.
    pub(super) waits: BTreeMap<(u64, u64), [Option<Location>; 2]>,
    pub(super) keyed: BTreeMap<String, Location>,
    pub(super) notes: BTreeMap<String, Location>,
    pub(super) pauses: BTreeMap<String, Location>,
    pub(super) settings: Option<Location>,
    pub(super) last_seq: u64,
    pub(super) seen_keys: BTreeMap<String, Location>,
    pub(super) streams: BTreeSet<String>,
    pub(super) seen_ranges: Vec<Location>,
    pub(super) schedules: BTreeMap<String, Location>,
    pub(super) meters: BTreeMap<(String, u64), Location>,
    pub(super) pasts: Pasts,
}

#[derive(Default)]
pub(super) struct Queue {
    pub(super) definition: Option<(QueueName, Location)>,
    /// Where its first message was sent.
    pub(super) origin: Option<Destination>,
    /// By priority, the sequence number up to which messages may have been delivered.
    pub(super) marks: BTreeMap<u8, u64>,
    /// The same for the messages that a client has died with.
    pub(super) doubted: BTreeMap<u8, u64>,
    pub(super) unsubscribed: bool,
    /// How far it has come through its topic's past, unless that is to the end.
    pub(super) position: Option<Location>,
}

pub(super) struct Message {
    pub(super) location: Location,
    pub(super) priority: u8,
    pub(super) holders: SmallVec<[Holder; 1]>,
}

#[derive(Clone, Copy)]
pub(super) struct Holder {
    pub(super) queue: u64,
    pub(super) deliveries: u32,
}

impl Inventory {
    /// The record must have been vetted.
    pub(super) fn enter(&mut self, location: Location, payload: &[u8]) -> Result<()> {
        match Record::read(payload)? {
            (Record::Message(placement), rest) => {
                self.add_message(location, &MessageRecord::read_rest(placement, rest)?)?;
            }
            (Record::Consumed { queue, priority, seq }, _) => {
                self.waits.remove(&(seq, queue));
                if let Some(holders) = self.holders(priority, seq) {
                    holders.retain(|holder| holder.queue != queue);
                    if holders.is_empty() {
                        self.messages.remove(&seq);
                    }
                }
            }
            (Record::Deliveries { queue, priority, seq, count }, _) => {
                let holders = self.holders(priority, seq).into_iter().flatten();
                holders.filter(|one| one.queue == queue).for_each(|one| one.deliveries = count);
            }
            (Record::Mark { queue, priority, suspect, ahead }, _) => {
                self.queue(queue).marks.insert(priority, suspect.max(ahead));
            }
            (Record::InDoubt { queue, priority, seq }, _) => {
                let doubted = self.queue(queue).doubted.entry(priority).or_default();
                *doubted = seq.max(*doubted);
            }
            (Record::Queue { queue, name }, _) => {
                self.queue(queue).definition = Some((QueueName::Queue(name.to_owned()), location));
            }
            (Record::Subscription(record), _) => self.define(&record, record.name.into(), location),
            // Hosted queues can share a name, and differ in their keys.
            (Record::Hosted(HostedRecord { subscription, key, .. }), _) => {
                let name = format!("{} ({:032x})", subscription.name, u128::from_be_bytes(key));
                self.define(&subscription, name, location);
            }
            (Record::Replaced(record), _) => {
                let name = format!("{} (replaced, {})", record.name, record.queue);
                self.define(&record, name, location);
            }
            (Record::Settings { .. }, _) => self.settings = Some(location),
            (Record::Failed { queue, seq, .. }, _) => {
                self.waits.entry((seq, queue)).or_default()[0] = Some(location);
            }
            (Record::Snoozed { queue, seq, .. }, _) => {
                self.waits.entry((seq, queue)).or_default()[1] = Some(location);
            }
            (Record::Topic { queue, name }, _) => {
                self.queue(queue).definition = Some((QueueName::Topic(name.to_owned()), location));
            }
            (Record::Paced { destination, queue, .. }, _) => {
                self.meters.insert((destination.to_owned(), queue), location);
            }
            (Record::Schedule(record), _) => {
                self.schedules.insert(record.name.to_owned(), location);
            }
            (Record::Unscheduled { name }, _) => drop(self.schedules.remove(name)),
            (Record::Retained { topic, arrival }, _) => {
                self.pasts.of(topic).tail.insert(arrival.seq, location);
            }
            (Record::Archived { topic, chunk }, _) => self.pasts.of(topic).add_chunk(chunk),
            (Record::Trimmed { topic, seq }, _) => self.pasts.of(topic).trim(seq),
            (Record::Replaying { queue, position }, _) => {
                self.queue(queue).position = position.map(|_| location)
            }
            (Record::Note { key, value: Some(_) }, _) => {
                self.notes.insert(key.to_owned(), location);
            }
            (Record::Note { key, value: None }, _) => drop(self.notes.remove(key)),
            (Record::Paused { destination, is_paused: true }, _) => {
                self.pauses.insert(destination.to_owned(), location);
            }
            (Record::Paused { destination, .. }, _) => drop(self.pauses.remove(destination)),
            (Record::Numbered { seq }, _) => self.last_seq = self.last_seq.max(seq),
            (Record::Unsubscribed { queue }, _) => self.queue(queue).unsubscribed = true,
            (Record::Keyed { key, value: Some(_) }, _) => {
                self.keyed.insert(key.to_owned(), location);
            }
            (Record::Keyed { key, value: None }, _) => drop(self.keyed.remove(key)),
            (Record::SeenKey { key, .. }, _) => {
                self.seen_keys.insert(key.to_owned(), location);
            }
            (Record::SeenRange { stream, .. }, _) => {
                self.streams.insert(stream.to_owned());
                self.seen_ranges.push(location);
            }
        }
        Ok(())
    }

    fn define(&mut self, record: &SubscriptionRecord<'_>, name: String, location: Location) {
        let (client_id, topic) = (record.client_id.map(str::to_owned), record.topic.to_owned());
        let name = QueueName::Subscription { name, client_id, topic };
        self.queue(record.queue).definition = Some((name, location));
    }

    fn add_message(&mut self, location: Location, record: &MessageRecord<'_>) -> Result<()> {
        self.last_seq = self.last_seq.max(record.placement.seq);
        let mut holders = SmallVec::new();
        for &queue in &record.queues {
            holders.push(Holder { queue, deliveries: 0 });
            let origin = &mut self.queue(queue).origin;
            if origin.is_none() {
                *origin = Some(read_message(record.message)?.headers().destination.clone());
            }
        }
        if !holders.is_empty() {
            // Compaction's copy adds nothing to an original that is still there.
            let message = Message { location, priority: record.placement.priority, holders };
            self.messages.entry(record.placement.seq).or_insert(message);
        }
        Ok(())
    }

    fn queue(&mut self, number: u64) -> &mut Queue {
        self.queues.entry(number).or_default()
    }

    fn holders(&mut self, priority: u8, seq: u64) -> Option<&mut SmallVec<[Holder; 1]>> {
        let message = self.messages.get_mut(&seq).filter(|one| one.priority == priority)?;
        Some(&mut message.holders)
    }
}
