//! Whoever reads the topics' past: subscriptions that replay it, searches for a message's id, and
//! browsers.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, VecDeque};

use jms_core::backend::{Attach, Browse, Responder};
use jms_core::{Destination, Envelope, MessageId, Result};

use super::delay_keys::KeyHash;
use super::history::Histories;
use super::ids::{ConsumerRef, QueueId};
use super::sorted::Keyed;
use super::store::Store;
use crate::format::{Arrival, Chunk, ChunkContents, Position, Record, read_message};
use crate::journal::{ChunkLocation, Location};

/// One reading brings about this much, and no more than so many messages from tails.
const READING_BYTES: u64 = 1 << 20;
const READING_ITEMS: usize = 2048;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reader {
    Replay(QueueId),
    Seek(ConsumerRef),
    Browser(u64),
}

pub(crate) struct Retained {
    pub(crate) seq: u64,
    pub(crate) at: u64,
    pub(crate) envelope: Envelope,
}

/// A subscription that has not reached the end of its topic's past.
pub(crate) struct Replayer {
    pub(crate) pattern: Destination,
    pub(crate) position: Position,
    /// What it has read and not been fed, and the number from which it reads on.
    pub(crate) unfed: VecDeque<Retained>,
    pub(crate) unread: u64,
    /// While it looks for the last message of each key: the last so far.
    pub(crate) survey: Option<BTreeMap<KeyHash, u64>>,
    /// The numbers of those messages.
    pub(crate) last_values: BTreeSet<u64>,
    /// The rank of the message that it was fed last.
    pub(crate) rank: usize,
    /// The bytes by which it has fallen further behind while a topic kept old messages for it.
    pub(crate) arrears: u64,
}

impl Replayer {
    pub(crate) fn new(pattern: Destination, position: Position) -> Self {
        let (unfed, last_values) = Default::default();
        let survey = position.is_last_only.then(BTreeMap::new);
        let unread = position.next;
        Self { pattern, position, unfed, unread, survey, last_values, rank: 0, arrears: 0 }
    }

    pub(crate) fn wants(&self, Retained { seq, at, .. }: &Retained) -> bool {
        let Position { newest, since, is_last_only, .. } = self.position;
        *seq > newest || (*at >= since && (!is_last_only || self.last_values.contains(seq)))
    }

    /// Moves on to what it reads next, once it has been fed all that it has read.
    pub(crate) fn move_on(&mut self) {
        let Position { next, newest, is_last_only, .. } = self.position;
        if self.survey.take_if(|_| self.unread > newest).is_some() {
            self.unread = next;
        }
        if self.survey.is_none() {
            if is_last_only && self.unread <= newest {
                self.unread =
                    self.last_values.range(self.unread..).next().map_or(newest + 1, |seq| *seq);
            }
            self.position.next = self.unread;
        }
    }
}

/// An attach that waits for the place of its message. That is most often recent, so it looks
/// through ever longer stretches, backwards from the end.
pub(crate) struct Seek {
    pub(crate) attach: Attach,
    pub(crate) id: MessageId,
    pub(crate) responder: Responder,
    /// `next` is the start of the stretch.
    pub(crate) position: Position,
    pub(crate) unread: u64,
    pub(crate) stretch_end: u64,
}

/// The retained messages in a range of numbers, or the way to them.
pub(crate) struct Reading {
    pub(crate) reader: Reader,
    pub(crate) from: u64,
    /// The last number that it covers.
    pub(crate) to: u64,
    /// Each with the arrival before which its messages are too old.
    pub(crate) chunks: Vec<(Chunk, u64)>,
    /// Messages of tails that are not in memory, each with its arrival.
    pub(crate) records: Vec<(Location, u64)>,
    pub(crate) found: Vec<Retained>,
}

impl Reading {
    pub(crate) fn needs_disk(&self) -> bool {
        !(self.chunks.is_empty() && self.records.is_empty())
    }

    /// Decodes no more than a reading should bring, and ends the reading there.
    pub(crate) fn add_chunks(
        &mut self,
        read: impl Fn(ChunkLocation) -> Result<Vec<u8>>,
    ) -> Result<()> {
        let chunks = self.chunks.iter().map(|(chunk, _)| read(chunk.location()));
        let (chunks, mut messages) = (chunks.collect::<Result<Vec<_>>>()?, Vec::new());
        for (chunk, (_, horizon)) in chunks.iter().zip(&self.chunks) {
            let mut contents = ChunkContents::read(chunk)?;
            while let Some((arrival, message)) = contents.next()? {
                if (self.from..=self.to).contains(&arrival.seq) && arrival.at >= *horizon {
                    messages.push((arrival, message));
                }
            }
        }
        messages.sort_by_key(|(arrival, _)| arrival.seq);
        let mut bytes = 0;
        for (Arrival { seq, at, .. }, message) in messages {
            if bytes > READING_BYTES {
                self.to = seq - 1;
                break;
            }
            bytes += message.len() as u64;
            self.found.push(Retained { seq, at, envelope: read_message(message)? });
        }
        Ok(())
    }

    /// Completes the reading. `read` gives each location's payload, with its index.
    pub(crate) fn add_records(
        &mut self,
        read: impl FnOnce(&[Location], &mut dyn FnMut(usize, &[u8]) -> Result<()>) -> Result<()>,
    ) -> Result<()> {
        let Self { records, found, to, .. } = self;
        records.sort_unstable();
        let locations: Vec<_> = records.iter().map(|(location, _)| *location).collect();
        read(&locations, &mut |index, payload| {
            let (seq, envelope) = Record::read_envelope(payload)?;
            found.push(Retained { seq, at: records[index].1, envelope });
            Ok(())
        })?;
        found.retain(|one| one.seq <= *to);
        found.sort_by_key(|one| one.seq);
        Ok(())
    }
}

#[derive(Default)]
pub(crate) struct Readers {
    pub(crate) replayers: BTreeMap<QueueId, Replayer>,
    pub(crate) seeks: BTreeMap<ConsumerRef, Seek>,
    /// The requests for a page that have no answer yet.
    pub(crate) browsers: BTreeMap<u64, (Browse, Position, Responder)>,
    /// Those that wait for the disk, in turn. The first may be being served.
    pub(crate) waiting: VecDeque<Reader>,
}

impl Readers {
    /// The first number of this topic's that somebody has yet to read.
    pub(crate) fn pin_on(&self, topic: &Destination) -> u64 {
        let replays = self.replayers.values().map(|one| (&one.pattern, one.position.next));
        let all = replays.chain(self.seeks.values().map(|one| (&one.attach.destination, 0)));
        all.filter(|(pattern, _)| pattern.matches(topic))
            .map(|(_, next)| next)
            .min()
            .unwrap_or(u64::MAX)
    }

    /// The subscriptions that are still in the past of this topic.
    pub(crate) fn replayers_of(
        &self,
        topic: &Destination,
    ) -> impl Iterator<Item = (QueueId, &Replayer)> {
        let all = self.replayers.iter().filter(|(_, one)| one.pattern.matches(topic));
        all.map(|(id, one)| (*id, one))
    }

    /// Counts a new message against those for whom its topic keeps old ones.
    pub(crate) fn fall_behind(&mut self, topic: &Destination, bytes: u64) {
        let pin = self.pin_on(topic);
        let pins = |one: &&mut Replayer| one.position.next == pin && one.pattern.matches(topic);
        self.replayers.values_mut().filter(pins).for_each(|one| one.arrears += bytes);
    }

    /// The reader's next reading, which goes no further than `last_seq`. `None` if the reader is gone,
    /// or no topic of its has a message from where it is.
    pub(crate) fn plan(
        &self,
        reader: Reader,
        last_seq: u64,
        histories: &Histories,
        store: &Store,
    ) -> Option<Reading> {
        let (pattern, position, from, to) = match reader {
            Reader::Replay(id) => {
                let one = self.replayers.get(&id)?;
                let to = if one.survey.is_some() { one.position.newest } else { last_seq };
                (&one.pattern, one.position, one.unread, to)
            }
            Reader::Browser(number) => {
                let (browse, position, _) = self.browsers.get(&number)?;
                (&browse.queue, *position, browse.from, last_seq)
            }
            Reader::Seek(id) => {
                let one = self.seeks.get(&id)?;
                (&one.attach.destination, one.position, one.unread, one.stretch_end)
            }
        };
        let (chunks, records, found) = Default::default();
        let mut reading = Reading { reader, from, to, chunks, records, found };
        let (mut tails, mut heads) = (Vec::new(), BinaryHeap::new());
        for history in histories.matching(pattern) {
            let horizon = history.horizon(position.began);
            let mut chunks = history.chunks.range(from..).map(|(_, (chunk, _))| chunk);
            if let Some(chunk) = chunks.next() {
                let following = chunks
                    .next()
                    .map(|next| next.first_seq)
                    .or(history.tail.first().map(Keyed::key));
                reading.to = reading.to.min(
                    following.map_or(u64::MAX, |seq| seq.saturating_sub(1).max(chunk.last_seq)),
                );
                reading
                    .chunks
                    .push((*chunk, if chunk.first_seq > position.newest { 0 } else { horizon }));
            } else if let Some(first) = history.tail.first_from(from) {
                heads.push(Reverse((first.key(), tails.len())));
                tails.push((history.tail.iter_from(from).peekable(), horizon));
            }
        }
        if reading.chunks.is_empty() && heads.is_empty() {
            return None;
        }

        // Chunks that reach back to `from` are all needed. They were made at about the same time, and
        // so are no more than the tails were then.
        reading.chunks.sort_unstable_by_key(|(chunk, _)| chunk.first_seq);
        let mut bytes = 0;
        for (chunk, _) in &reading.chunks {
            if bytes >= READING_BYTES && chunk.first_seq > from {
                reading.to = reading.to.min(chunk.first_seq - 1);
                break;
            }
            bytes += chunk.location().bytes();
        }

        let (mut bytes, mut items) = (0, 0);
        while let Some(Reverse((seq, index))) =
            heads.pop().filter(|Reverse((seq, _))| *seq <= reading.to)
        {
            if bytes >= READING_BYTES || items >= READING_ITEMS {
                reading.to = seq - 1;
                break;
            }
            let (tail, horizon) = &mut tails[index];
            let Some(item) = tail.next() else { continue };
            heads.extend(tail.peek().map(|next| Reverse((next.key(), index))));
            (bytes, items) = (bytes + u64::from(item.entry.footprint), items + 1);
            match store.envelope_of(&item.entry) {
                _ if item.at < *horizon && seq <= position.newest => {}
                Some(envelope) => {
                    reading.found.push(Retained { seq, at: item.at, envelope: envelope.clone() })
                }
                None => {
                    reading.records.extend(store.location(seq).map(|location| (location, item.at)))
                }
            }
        }
        reading.chunks.retain(|(chunk, _)| chunk.first_seq <= reading.to);
        Some(reading)
    }
}
