//! The messages that topics retain.
//!
//! A topic's newest messages are its *tail*: each has a record in the journal, or with no journal is
//! in memory. The older ones are in *chunks* of the archive, which compaction leaves alone, and of
//! which only an index is in memory.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Included, Unbounded};

use jms_core::{Destination, DestinationPolicy, Policies};

use super::backlog::{Entry, SCAN_LIMIT};
use super::ids::Place;
use super::log::Log;
use super::sorted::{Keyed, Sorted};
use super::store::Store;
use crate::format::{Arrival, Chunk, Record};
use crate::journal::{ChunkLocation, Location};
use crate::time::millis;

/// Old messages are dropped at most this often. A reader leaves out those that have outstayed.
const TRIM_MILLIS: u64 = 1000;
/// More than the record of a chunk takes beside its topic's name.
const CHUNK_RECORD_BYTES: u64 = 72;
/// More than a topic takes in memory beside its messages.
const TOPIC_BYTES: u64 = 2 << 10;
const LEAST_BOUND: u64 = 8 << 20;

/// A message of a tail. Its entry has the message itself until that is safe in the journal.
pub(crate) struct Item {
    pub(crate) entry: Entry,
    pub(crate) at: u64,
}

impl Item {
    pub(crate) fn new(Arrival { seq, at, footprint }: Arrival) -> Self {
        Self { entry: Entry { place: Place(seq), in_memory: None, footprint, group: 0 }, at }
    }
}

impl Keyed for Item {
    fn key(&self) -> u64 {
        self.entry.key()
    }
}

#[derive(Default)]
pub(crate) struct History {
    /// By their last sequence numbers, each with the segment of its record.
    pub(crate) chunks: BTreeMap<u64, (Chunk, u32)>,
    pub(crate) tail: Sorted<Item>,
    pub(crate) messages: u64,
    pub(crate) bytes: u64,
    pub(crate) policy: DestinationPolicy,
    /// When its oldest message has been kept for long enough.
    trim_at: Option<u64>,
}

impl History {
    /// The last sequence number, the latest arrival and the bytes of each chunk and message, in order.
    fn blocks(&self) -> impl Iterator<Item = (u64, u64, u64)> {
        let chunks = self.chunks.values().map(|(one, _)| (one.last_seq, one.latest, one.bytes));
        chunks.chain(
            self.tail.iter_from(0).map(|one| (one.key(), one.at, one.entry.footprint.into())),
        )
    }

    pub(crate) fn last_seq(&self) -> Option<u64> {
        self.tail.last().map(Item::key).or_else(|| self.chunks.keys().next_back().copied())
    }

    /// No message before this one arrived at `time` or later.
    pub(crate) fn first_since(&self, time: u64) -> Option<u64> {
        let chunk = self.chunks.values().find(|(chunk, _)| chunk.latest >= time);
        let in_tail = || self.tail.iter_from(0).find(|item| item.at >= time).map(Item::key);
        chunk.map(|(chunk, _)| chunk.first_seq).or_else(in_tail)
    }

    /// The time before which an arrival is too old at `now`.
    pub(crate) fn horizon(&self, now: u64) -> u64 {
        self.policy.retain.map_or(0, |retain| now.saturating_add(1).saturating_sub(millis(retain)))
    }

    /// The last message that it has no need to keep, and whether `pin` has kept it from more.
    fn surplus(&self, now: u64, pin: impl FnOnce() -> u64) -> (Option<u64>, bool) {
        let (horizon, mut left) = (self.horizon(now), self.bytes);
        let mut unwanted = self
            .blocks()
            .take(SCAN_LIMIT)
            .take_while(|(_, at, bytes)| {
                left -= bytes;
                *at < horizon || self.policy.retain_bytes.is_some_and(|enough| left >= enough)
            })
            .peekable();
        let (pin, mut last) = (if unwanted.peek().is_some() { pin() } else { 0 }, None);
        for (seq, ..) in unwanted {
            if seq >= pin {
                return (last, true);
            }
            last = Some(seq);
        }
        (last, false)
    }
}

/// Some of a tail, for the writer to make a chunk of.
pub(crate) struct Draft {
    pub(crate) topic: Destination,
    pub(crate) records: Vec<Location>,
}

#[derive(Default)]
pub(crate) struct Histories {
    /// None is empty.
    by_topic: BTreeMap<Destination, History>,
    trims: BTreeSet<(u64, Destination)>,
    /// Those that keep more than they need, for a reader that is behind.
    pub(crate) pinned: BTreeSet<Destination>,
    /// Whether any policy retains.
    pub(crate) is_enabled: bool,
    /// The footprints of all messages, and of those in tails.
    pub(crate) bytes: u64,
    pub(crate) tail_bytes: u64,
    /// What the journal needs to keep the records of the chunks.
    pub(crate) record_bytes: u64,
    /// The bytes that chunks take in each of the archive's files.
    pub(crate) in_files: BTreeMap<u32, u64>,
}

impl Histories {
    pub(crate) fn get(&self, topic: &Destination) -> Option<&History> {
        self.by_topic.get(topic)
    }

    /// Whether one more topic would take more memory than `bound`, apart from its messages.
    pub(crate) fn are_too_many(&self, bound: u64) -> bool {
        self.by_topic.len() as u64 * TOPIC_BYTES >= bound.max(LEAST_BOUND)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Destination, &History)> {
        self.by_topic.iter()
    }

    /// Those of a topic, or of a pattern's topics.
    pub(crate) fn matching<'a>(
        &'a self,
        pattern: &'a Destination,
    ) -> impl Iterator<Item = &'a History> {
        let range = if pattern.is_wildcard() {
            (Unbounded, Unbounded)
        } else {
            (Included(pattern), Included(pattern))
        };
        let all = self.by_topic.range::<Destination, _>(range);
        all.filter(|(topic, _)| pattern.matches(topic)).map(|(_, history)| history)
    }

    pub(crate) fn item_mut(&mut self, topic: &Destination, seq: u64) -> Option<&mut Item> {
        self.by_topic.get_mut(topic)?.tail.get_mut(seq)
    }

    /// Has each looked at soon, by its new policy.
    pub(crate) fn follow(&mut self, policies: &Policies) {
        self.is_enabled = policies.iter().any(DestinationPolicy::retains);
        self.trims = self.by_topic.keys().map(|topic| (0, topic.clone())).collect();
        for (topic, history) in &mut self.by_topic {
            (history.policy, history.trim_at) = (policies.for_destination(topic).clone(), Some(0));
        }
    }

    fn entry(&mut self, topic: &Destination, policies: &Policies) -> &mut History {
        let new =
            || History { policy: policies.for_destination(topic).clone(), ..History::default() };
        self.by_topic.entry(topic.clone()).or_insert_with(new)
    }

    /// Gives whether the history has to be [trimmed](Self::trim) now.
    pub(crate) fn push(&mut self, topic: &Destination, item: Item, policies: &Policies) -> bool {
        let bytes = u64::from(item.entry.footprint);
        (self.bytes, self.tail_bytes) = (self.bytes + bytes, self.tail_bytes + bytes);
        let history = self.entry(topic, policies);
        (history.messages, history.bytes) = (history.messages + 1, history.bytes + bytes);
        history.tail.insert(item);
        history.messages == 1
            || history.policy.retain_bytes.is_some_and(|enough| history.bytes > enough)
    }

    /// Puts a chunk in place of the messages that it has, or of its own earlier copy.
    pub(crate) fn add_chunk(
        &mut self,
        topic: &Destination,
        chunk: Chunk,
        segment: u32,
        policies: &Policies,
        store: &mut Store,
    ) {
        self.drop_from_tail(topic, chunk.last_seq, store);
        let history = self.entry(topic, policies);
        (history.messages, history.bytes) =
            (history.messages + chunk.messages, history.bytes + chunk.bytes);
        let old = history.chunks.insert(chunk.last_seq, (chunk, segment));
        self.bytes += chunk.bytes;
        self.record_bytes += CHUNK_RECORD_BYTES + topic.name().len() as u64;
        *self.in_files.entry(chunk.location().file).or_default() += chunk.location().bytes();
        old.into_iter().for_each(|(old, _)| self.discount(topic, &old));
    }

    fn discount(&mut self, topic: &Destination, chunk: &Chunk) {
        if let Some(history) = self.by_topic.get_mut(topic) {
            (history.messages, history.bytes) =
                (history.messages - chunk.messages, history.bytes - chunk.bytes);
        }
        self.bytes -= chunk.bytes;
        self.record_bytes -= CHUNK_RECORD_BYTES + topic.name().len() as u64;
        let location = chunk.location();
        match self.in_files.get_mut(&location.file) {
            Some(bytes) if *bytes > location.bytes() => *bytes -= location.bytes(),
            _ => drop(self.in_files.remove(&location.file)),
        }
    }

    fn drop_from_tail(&mut self, topic: &Destination, up_to: u64, store: &mut Store) {
        let Some(history) = self.by_topic.get_mut(topic) else { return };
        while history.tail.first().is_some_and(|first| first.key() <= up_to)
            && let Some(Item { entry, .. }) = history.tail.pop_first()
        {
            let bytes = u64::from(entry.footprint);
            (history.messages, history.bytes) = (history.messages - 1, history.bytes - bytes);
            (self.bytes, self.tail_bytes) = (self.bytes - bytes, self.tail_bytes - bytes);
            if entry.is_stored() {
                store.release(entry.key());
            }
        }
    }

    /// Forgets a topic's messages up to this number.
    pub(crate) fn drop_up_to(&mut self, topic: &Destination, seq: u64, store: &mut Store) {
        while let Some(history) = self.by_topic.get_mut(topic)
            && let Some(first) = history.chunks.first_entry().filter(|first| *first.key() <= seq)
        {
            let (chunk, _) = first.remove();
            self.discount(topic, &chunk);
        }
        self.drop_from_tail(topic, seq, store);
        if self.get(topic).is_some_and(|history| history.last_seq().is_none()) {
            self.trim_at(topic, None);
            self.by_topic.remove(topic);
        }
    }

    /// Drops some of what a topic has no need to keep, short of the number that `pin` gives. False if
    /// there was nothing.
    pub(crate) fn trim(
        &mut self,
        topic: &Destination,
        now: u64,
        pin: impl FnOnce() -> u64,
        store: &mut Store,
        log: &mut Log,
    ) -> bool {
        let Some(history) = self.get(topic) else { return false };
        let (surplus, is_pinned) = history.surplus(now, pin);
        if let Some(seq) = surplus {
            log.unawaited(|log| log.write(&Record::Trimmed { topic: topic.name(), seq }));
            self.drop_up_to(topic, seq, store);
        }
        let due = self.get(topic).filter(|_| !is_pinned).and_then(|history| {
            if history.surplus(now, || 0).1 {
                return Some(now + 1);
            }
            let (_, at, _) = history.blocks().next()?;
            at.saturating_add(millis(history.policy.retain?)).checked_next_multiple_of(TRIM_MILLIS)
        });
        self.trim_at(topic, due);
        self.pinned.extend(is_pinned.then(|| topic.clone()));
        surplus.is_some()
    }

    fn trim_at(&mut self, topic: &Destination, due: Option<u64>) {
        let Some(history) = self.by_topic.get_mut(topic).filter(|one| one.trim_at != due) else {
            return;
        };
        std::mem::replace(&mut history.trim_at, due)
            .map(|old| self.trims.remove(&(old, topic.clone())));
        self.trims.extend(due.map(|due| (due, topic.clone())));
    }

    pub(crate) fn next_trim(&self) -> Option<&(u64, Destination)> {
        self.trims.first()
    }

    /// The next of the tails' stored messages up to `up_to`, from the topic `from` on, in chunks and in
    /// all of about so many bytes. It moves `from` on, and gives none at the end.
    pub(crate) fn drafts(
        &self,
        from: &mut Option<Destination>,
        up_to: u64,
        (chunk_bytes, mut bytes): (u64, u64),
        store: &Store,
    ) -> Vec<Draft> {
        let mut drafts = Vec::new();
        for (topic, history) in
            self.by_topic.range((from.clone().map_or(Unbounded, Included), Unbounded))
        {
            *from = Some(topic.clone());
            let items = history.tail.iter_from(0).take_while(|item| item.key() <= up_to);
            let mut records = items.map_while(|item| store.location(item.key())).peekable();
            while records.peek().is_some() {
                if bytes == 0 {
                    return drafts;
                }
                let (mut draft, mut size) =
                    (Draft { topic: topic.clone(), records: Vec::new() }, 0);
                while let Some(record) = records.next_if(|_| size < chunk_bytes) {
                    size += u64::from(record.len);
                    draft.records.push(record);
                }
                bytes = bytes.saturating_sub(size);
                drafts.push(draft);
            }
        }
        drafts
    }

    pub(crate) fn chunks(&self) -> impl Iterator<Item = (&Destination, &Chunk)> {
        self.iter().flat_map(|(topic, history)| {
            history.chunks.values().map(move |(chunk, _)| (topic, chunk))
        })
    }

    pub(crate) fn locations(&self) -> Vec<ChunkLocation> {
        self.chunks().map(|(_, chunk)| chunk.location()).collect()
    }

    /// Writes again the records of chunks that were last written in `segment` or an older one.
    pub(crate) fn carry_forward(&mut self, segment: u32, log: &mut Log) {
        for (topic, history) in &mut self.by_topic {
            for (chunk, written_in) in history.chunks.values_mut().filter(|(_, at)| *at <= segment)
            {
                log.write(&Record::Archived { topic: topic.name(), chunk: *chunk });
                *written_in = log.segment;
            }
        }
    }
}
