//! Keeping a topic's messages, dropping them when they are old, and moving them to the archive.

use jms_core::{DeliveryMode, Destination, DestinationKind, Envelope, Overflow};

use super::Engine;
use crate::format::{Arrival, Chunk, Record, write_message};
use crate::journal::{ChunkLocation, Location};
use crate::state::backlog::charge_for;
use crate::state::history::{Draft, Item};
use crate::state::ids::QueueId;
use crate::state::log::Effect;
use crate::state::operation::Obstacle;
use crate::state::readers::Replayer;

/// Each may drop many messages.
const TRIMS_PER_STEP: usize = 16;

impl Engine {
    /// A topic that has lost its policy goes on while it is replayed, or new messages would pass old ones.
    #[inline]
    pub(super) fn retains(&self, topic: &Destination) -> bool {
        let has_policy =
            || self.histories.is_enabled && self.settings.policies.for_destination(topic).retains();
        let is_replayed = || {
            self.histories.get(topic).is_some() && self.readers.replayers_of(topic).next().is_some()
        };
        topic.kind() == DestinationKind::Topic && (has_policy() || is_replayed())
    }

    /// A non-durable subscription may fall as far behind in the past as among live messages.
    pub(super) fn obstacle_from_replayers(&mut self, topic: &Destination) -> Option<Obstacle> {
        let too_slow = |(id, replayer): (QueueId, &Replayer)| {
            let queue = self.queues.get(&id).filter(|queue| !queue.is_lasting())?;
            (replayer.arrears >= queue.policy.max_memory_bytes)
                .then_some((id, queue.policy.overflow))
        };
        let is_pinned = self.histories.pinned.contains(topic);
        let (id, overflow) =
            self.readers.replayers_of(topic).filter(|_| is_pinned).find_map(too_slow)?;
        if overflow == Overflow::Block {
            return Some(Obstacle::Retention { of: topic.clone(), name: "max-memory-size" });
        }
        self.end_queue(id);
        None
    }

    /// A topic's bounds count what it retains beyond its `retain-size`.
    pub(super) fn obstacle_to_retaining(&self, topic: &Destination) -> Option<Obstacle> {
        let (history, is_stored) = (self.histories.get(topic), self.log.is_enabled());
        if history.is_none() && self.histories.are_too_many(self.settings.max_memory_bytes) {
            return Some(Obstacle::Bound { of: None, name: "max-total-memory-size" });
        }
        let is_full = history.is_some_and(|history| {
            let policy = &history.policy;
            let bound =
                if is_stored { policy.max_stored_bytes } else { Some(policy.max_memory_bytes) };
            let is_shedding =
                policy.retain_bytes.is_some() && !self.histories.pinned.contains(topic);
            let beyond = history.bytes.saturating_sub(policy.retain_bytes.unwrap_or(0));
            !is_shedding && bound.is_some_and(|bound| beyond >= bound)
        });
        let name = if is_stored { "max-stored-size" } else { "max-memory-size" };
        is_full
            .then(|| Obstacle::Retention { of: topic.clone(), name })
            .or_else(|| self.total_bound_reached(is_stored))
    }

    /// A message that is not persistent is written too, but its send does not wait for that.
    pub(super) fn retain(&mut self, envelope: &Envelope) {
        let (topic, is_stored) = (&envelope.headers().destination, self.log.is_enabled());
        self.last_seq += 1;
        let arrival = Arrival {
            seq: self.last_seq,
            at: self.now.wall,
            footprint: charge_for(envelope, is_stored),
        };
        if is_stored {
            let span = self.log.unawaited(|log| {
                log.write_with(|out| {
                    Record::Retained { topic: topic.name(), arrival }.write(out);
                    write_message(out, envelope);
                })
            });
            self.log.eventually(Effect::Retained { topic: topic.clone(), seq: arrival.seq, span });
            if envelope.headers().delivery_mode == DeliveryMode::Persistent {
                self.log.rely_on_earlier_record();
            }
        }
        if self.histories.pinned.contains(topic) {
            self.readers.fall_behind(topic, arrival.footprint.into());
        }
        let mut item = Item::new(arrival);
        item.entry.in_memory = Some(envelope.clone());
        if self.histories.push(topic, item, &self.settings.policies) {
            self.trim(topic);
        }
    }

    /// The message's record is safe.
    pub(super) fn note_retained(&mut self, topic: &Destination, seq: u64, location: Location) {
        let item = self.histories.item_mut(topic, seq);
        let Some(envelope) = item.and_then(|item| item.entry.in_memory.take()) else { return };
        self.store.insert(seq, location, 1);
        // A subscription can catch up with a busy topic only from memory.
        if !self.readers.replayers.is_empty() {
            self.store.cache_sent(seq, envelope);
        }
    }

    fn trim(&mut self, topic: &Destination) {
        let pin = || self.readers.pin_on(topic);
        if self.histories.trim(topic, self.now.wall, pin, &mut self.store, &mut self.log) {
            self.parked.notice_room(Some(topic));
        }
        self.update_calendar();
    }

    pub(super) fn trim_what_is_due(&mut self) {
        for _ in 0..TRIMS_PER_STEP {
            match self.histories.next_trim().filter(|(due, _)| *due <= self.now.wall).cloned() {
                Some((_, topic)) => self.trim(&topic),
                None => return,
            }
        }
    }

    /// For when a reader has moved on, or has gone.
    pub(super) fn trim_what_was_pinned(&mut self) {
        std::mem::take(&mut self.histories.pinned).iter().for_each(|topic| self.trim(topic));
    }

    /// Gives the number of messages that the topic had.
    pub(super) fn forget_past(&mut self, topic: &Destination) -> u64 {
        let Some(messages) = self.histories.get(topic).map(|history| history.messages) else {
            return 0;
        };
        self.log.write(&Record::Trimmed { topic: topic.name(), seq: self.last_seq });
        self.histories.drop_up_to(topic, self.last_seq, &mut self.store);
        self.parked.notice_room(Some(topic));
        self.update_calendar();
        messages
    }

    /// The bytes of the retained messages that are not in the archive, and the last sequence number.
    pub(crate) fn unarchived(&self) -> (u64, u64) {
        (self.histories.tail_bytes, self.last_seq)
    }

    /// See [`Histories::drafts`](crate::state::history::Histories::drafts).
    pub(crate) fn drafts(
        &self,
        from: &mut Option<Destination>,
        up_to: u64,
        sizes: (u64, u64),
    ) -> Vec<Draft> {
        self.histories.drafts(from, up_to, sizes, &self.store)
    }

    /// A chunk is safe in the archive. Its messages may have been dropped meanwhile.
    pub(crate) fn note_archived(&mut self, topic: &Destination, chunk: Chunk) {
        let is_wanted = self.histories.get(topic).is_some_and(|history| {
            history.tail.get(chunk.last_seq).is_some()
                || history.chunks.contains_key(&chunk.last_seq)
        });
        if is_wanted {
            self.log.write(&Record::Archived { topic: topic.name(), chunk });
            self.log.end_step(self.now.steady);
            self.histories.add_chunk(
                topic,
                chunk,
                self.log.segment,
                &self.settings.policies,
                &mut self.store,
            );
        }
    }

    /// The bytes that are still needed of one of the archive's files.
    pub(crate) fn needed_in_archive(&self, file: u32) -> u64 {
        self.histories.in_files.get(&file).copied().unwrap_or(0)
    }

    /// About so many bytes of the chunks that are in this file.
    pub(crate) fn chunks_in(&self, file: u32, mut bytes: u64) -> Vec<(Destination, Chunk)> {
        let all = self.histories.chunks().filter(|(_, chunk)| chunk.location().file == file);
        let some = all.take_while(|(_, chunk)| {
            let fits = bytes > 0;
            bytes = bytes.saturating_sub(chunk.location().bytes());
            fits
        });
        some.map(|(topic, chunk)| (topic.clone(), *chunk)).collect()
    }

    pub(crate) fn chunk_locations(&self) -> Vec<ChunkLocation> {
        self.histories.locations()
    }
}
