//! Where each stored message is in the journal, and copies of some in memory.

use std::collections::BTreeMap;
use std::mem;

use jms_core::Envelope;
use rustc_hash::FxHashMap;

use super::backlog::Entry;
use super::invariant::Invariant;
use super::sorted::{Keyed, Sorted};
use crate::journal::Location;

const READ_AHEAD_MESSAGES: usize = 512;

struct Slot {
    seq: u64,
    location: Location,
    /// The queues that hold the message.
    holders: u32,
}

impl Keyed for Slot {
    fn key(&self) -> u64 {
        self.seq
    }
}

/// What still lives in one segment.
#[derive(Clone, Copy)]
pub(crate) struct Live {
    pub(crate) bytes: u64,
    pub(crate) lowest_seq: u64,
    pub(crate) highest_seq: u64,
}

#[derive(Default)]
pub(crate) struct Store {
    index: Sorted<Slot>,
    segments: BTreeMap<u32, Live>,
    pub(crate) live_bytes: u64,
    /// What the journal needs to keep the definitions of queues, and the failures of stored messages.
    pub(crate) definition_bytes: u64,
    pub(crate) failure_bytes: u64,
    /// Two caches, so that a flood of sends cannot evict what a consumer has just had loaded.
    sent: Cache,
    loaded: Cache,
    /// Messages to load, and whether each is needed now or only read ahead.
    pub(crate) wanted: BTreeMap<u64, bool>,
    /// The bytes of their records: of those that are read ahead, and of those that are needed.
    wanted_bytes: [u64; 2],
    is_being_loaded: bool,
}

/// One round of loading. It takes no more than the cache keeps, however many wait and whatever
/// their messages grow to in memory. Those who are left out ask again.
pub(crate) struct Loading {
    /// In the order of the journal.
    wanted: Vec<(Location, u64, bool)>,
    /// The messages that are read ahead, and those that are needed, each with the room that is left.
    loaded: [(Vec<(u64, Envelope)>, u64); 2],
}

impl Loading {
    pub(crate) fn locations(&self) -> Vec<Location> {
        self.wanted.iter().map(|(location, ..)| *location).collect()
    }

    /// Decodes the message at this index of the locations, if there is room. `decode` is given its
    /// sequence number.
    pub(crate) fn add<E>(
        &mut self,
        index: usize,
        decode: impl FnOnce(u64) -> Result<Envelope, E>,
    ) -> Result<(), E> {
        let (_, seq, is_needed) = self.wanted[index];
        let (loaded, room) = &mut self.loaded[usize::from(is_needed)];
        if *room > 0 {
            let envelope = decode(seq)?;
            *room = room.saturating_sub(envelope.footprint() as u64);
            loaded.push((seq, envelope));
        }
        Ok(())
    }
}

impl Store {
    pub(crate) fn set_cache_bytes(&mut self, bytes: u64) {
        (self.sent.generation_bytes, self.loaded.generation_bytes) = (bytes / 4, bytes / 4);
    }

    /// The entry's message, if that is in memory.
    #[inline]
    pub(crate) fn envelope_of<'a>(&'a self, entry: &'a Entry) -> Option<&'a Envelope> {
        entry.in_memory.as_ref().or_else(|| self.cached(entry.place.seq()))
    }

    /// Asks for the first of `entries` to be loaded, and those after it that will be wanted next.
    pub(crate) fn read_ahead<'a>(&mut self, entries: impl Iterator<Item = &'a Entry>) {
        // Well within what the cache keeps.
        let (most, mut bytes) = ((self.loaded.generation_bytes / 4).min(1 << 20), 0);
        for entry in entries.take(READ_AHEAD_MESSAGES) {
            if self.envelope_of(entry).is_some() {
                continue;
            }
            // Checked before adding, or a large message could evict the one that is needed now.
            if bytes > 0 && bytes + u64::from(entry.footprint) > most {
                return;
            }
            self.want(entry.place.seq(), bytes == 0);
            bytes += u64::from(entry.footprint).max(1);
        }
    }

    pub(crate) fn is_loading(&self) -> bool {
        self.is_being_loaded || !self.wanted.is_empty()
    }

    fn round_bytes(&self) -> u64 {
        (self.loaded.generation_bytes / 2).max(1)
    }

    fn want(&mut self, seq: u64, is_needed: bool) {
        let Some(location) = self.location(seq) else { return };
        let is_known = self.wanted.get(&seq).is_some_and(|known| *known || !is_needed);
        if !is_known && self.wanted_bytes[usize::from(is_needed)] < self.round_bytes() {
            self.wanted_bytes[usize::from(is_needed)] += u64::from(location.len);
            self.wanted.insert(seq, is_needed);
        }
    }

    /// `None` if nothing was asked for.
    pub(crate) fn begin_loading(&mut self) -> Option<Loading> {
        self.wanted_bytes = [0; 2];
        let all = Some(mem::take(&mut self.wanted)).filter(|all| !all.is_empty())?;
        let located = |(seq, is_needed)| Some((self.location(seq)?, seq, is_needed));
        let mut wanted: Vec<_> = all.into_iter().filter_map(located).collect();
        wanted.sort_unstable();
        self.is_being_loaded = true;
        Some(Loading { wanted, loaded: [(); 2].map(|()| (Vec::new(), self.round_bytes())) })
    }

    /// Those that are needed go in last, so that nothing of this round can push them out.
    pub(crate) fn end_loading(&mut self, loading: Loading) {
        self.is_being_loaded = false;
        for (seq, envelope) in loading.loaded.into_iter().flat_map(|(loaded, _)| loaded) {
            self.wanted.remove(&seq);
            if self.index.get(seq).is_some() && self.cached(seq).is_none() {
                self.loaded.insert(seq, envelope);
            }
        }
        if self.wanted.is_empty() {
            self.wanted_bytes = [0; 2];
        }
    }

    pub(crate) fn insert(&mut self, seq: u64, location: Location, holders: u32) {
        self.index.insert(Slot { seq, location, holders });
        self.count(seq, location);
    }

    /// False if the message is not stored.
    pub(crate) fn relocate(&mut self, seq: u64, location: Location) -> bool {
        let Some(slot) = self.index.get_mut(seq) else { return false };
        let old = mem::replace(&mut slot.location, location);
        self.discount(old);
        self.count(seq, location);
        true
    }

    /// One queue no longer holds the message.
    pub(crate) fn release(&mut self, seq: u64) {
        let Some(slot) = self.index.get_mut(seq).asserted() else { return };
        slot.holders -= 1;
        if slot.holders == 0 {
            let location = slot.location;
            self.index.remove(seq);
            self.discount(location);
            if !self.sent.remove(seq) {
                self.loaded.remove(seq);
            }
        }
    }

    fn count(&mut self, seq: u64, location: Location) {
        let empty = Live { bytes: 0, lowest_seq: seq, highest_seq: seq };
        let live = match self.segments.last_entry() {
            Some(last) if *last.key() == location.segment => last.into_mut(),
            _ => self.segments.entry(location.segment).or_insert(empty),
        };
        live.bytes += u64::from(location.len);
        (live.lowest_seq, live.highest_seq) = (live.lowest_seq.min(seq), live.highest_seq.max(seq));
        self.live_bytes += u64::from(location.len);
    }

    fn discount(&mut self, location: Location) {
        self.live_bytes -= u64::from(location.len);
        if let Some(live) = self.segments.get_mut(&location.segment) {
            live.bytes -= u64::from(location.len);
            if live.bytes == 0 {
                self.segments.remove(&location.segment);
            }
        }
    }

    pub(crate) fn location(&self, seq: u64) -> Option<Location> {
        self.index.get(seq).map(|slot| slot.location)
    }

    pub(crate) fn live_in(&self, segment: u32) -> Option<Live> {
        self.segments.get(&segment).copied()
    }

    pub(crate) fn locations_from(&self, seq: u64) -> impl Iterator<Item = (u64, Location)> {
        self.index.iter_from(seq).map(|slot| (slot.seq, slot.location))
    }

    fn cached(&self, seq: u64) -> Option<&Envelope> {
        self.sent.get(seq).or_else(|| self.loaded.get(seq))
    }

    pub(crate) fn cache_sent(&mut self, seq: u64, envelope: Envelope) {
        self.sent.insert(seq, envelope);
    }
}

/// Two generations: when the young one is full, the old one is dropped whole.
#[derive(Default)]
struct Cache {
    young: FxHashMap<u64, Envelope>,
    old: FxHashMap<u64, Envelope>,
    young_bytes: u64,
    generation_bytes: u64,
}

impl Cache {
    fn get(&self, seq: u64) -> Option<&Envelope> {
        self.young.get(&seq).or_else(|| self.old.get(&seq))
    }

    fn insert(&mut self, seq: u64, envelope: Envelope) {
        if self.young_bytes > self.generation_bytes {
            mem::swap(&mut self.young, &mut self.old);
            self.young.clear();
            self.young_bytes = 0;
        }
        self.young_bytes += envelope.footprint() as u64;
        self.young.insert(seq, envelope);
    }

    fn remove(&mut self, seq: u64) -> bool {
        match self.young.remove(&seq) {
            Some(envelope) => self.young_bytes -= envelope.footprint() as u64,
            None => return self.old.remove(&seq).is_some(),
        }
        true
    }
}
