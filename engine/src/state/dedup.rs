//! Memory of past sends, by which repeats are recognised.

use std::collections::BTreeMap;

use jms_core::backend::{Dedup, Outgoing};
use jms_core::{Error, ErrorKind, Result};

use super::log::Log;
use crate::format::Record;
use crate::time::millis;

const STREAM_IDLE_MILLIS: u64 = 30 * 24 * 60 * 60 * 1000;
const MOST_GAPS: usize = 1024;
const MOST_BYTES: u64 = 256 << 20;
/// The map's own cost for a key, which is also more than a record adds to it.
const ENTRY_BYTES: u64 = 96;
/// Likewise for a stream, with the first node of its ranges.
const STREAM_BYTES: u64 = 288;
const RANGE_BYTES: u64 = 48;
const PRUNE_INTERVAL_MILLIS: u64 = 1000;

#[derive(Default)]
pub(crate) struct Seen {
    keys: BTreeMap<Box<str>, SeenKey>,
    streams: BTreeMap<Box<str>, Stream>,
    pub(crate) bytes: u64,
    bytes_after_pruning: u64,
    pruned_at: u64,
}

struct SeenKey {
    until: u64,
    segment: u32,
}

struct Stream {
    /// First and last numbers. A highest number alone would take the retry of a send that failed
    /// for a repeat, once a later send had succeeded.
    ranges: BTreeMap<u64, u64>,
    last_used: u64,
    /// The oldest segment whose records are needed to rebuild `ranges`.
    segment: u32,
}

/// A name has no control characters, so the two parts cannot run together.
fn scoped_key(outgoing: &Outgoing, key: &str) -> String {
    format!("{}\n{key}", outgoing.envelope.headers().destination)
}

impl Seen {
    pub(crate) fn is_repeat(&self, outgoing: &Outgoing, now: u64) -> bool {
        match outgoing.dedup.as_deref() {
            Some(Dedup::Key { key, .. }) => self
                .keys
                .get(scoped_key(outgoing, key).as_str())
                .is_some_and(|seen| now < seen.until),
            Some(Dedup::Sequence { stream, number } | Dedup::Resend { stream, number, .. }) => {
                let stream = self.streams.get(stream.as_str()).filter(|one| !one.is_forgotten(now));
                let range = stream.and_then(|stream| stream.ranges.range(..=number).next_back());
                range.is_some_and(|(_, last)| number <= last)
            }
            _ => false,
        }
    }

    /// Refuses when full, since forgetting early would let a repeat through unannounced.
    pub(crate) fn check_room(&mut self, now: u64) -> Result<()> {
        let has_grown = self.bytes > 2 * self.bytes_after_pruning + (1 << 20);
        let may_prune = now.abs_diff(self.pruned_at) >= PRUNE_INTERVAL_MILLIS;
        if has_grown || (self.bytes >= MOST_BYTES && may_prune) {
            self.prune(now);
        }
        if self.bytes >= MOST_BYTES {
            return Err(Error::new(
                ErrorKind::ResourceAllocation,
                "too many keys are remembered for duplicate detection; shorten their window, or \
                 number the sends in a stream",
            ));
        }
        Ok(())
    }

    pub(crate) fn remember(&mut self, outgoing: &Outgoing, now: u64, log: &mut Log) {
        match outgoing.dedup.as_deref() {
            Some(Dedup::Key { key, window }) => {
                let (key, until) = (scoped_key(outgoing, key), now.saturating_add(millis(*window)));
                log.write(&Record::SeenKey { key: &key, until });
                self.add_key(&key, until, log.segment);
            }
            Some(Dedup::Sequence { stream, number }) => self.note_number(stream, *number, now, log),
            Some(Dedup::Resend { stream, number, window }) => {
                // Backdated, so that it is forgotten when its window has passed.
                let at = now.saturating_sub(STREAM_IDLE_MILLIS.saturating_sub(millis(*window)));
                self.note_number(stream, *number, at, log);
            }
            _ => {}
        }
    }

    fn note_number(&mut self, stream: &str, number: u64, at: u64, log: &mut Log) {
        log.write(&Record::SeenRange { stream, first: number, last: number, at });
        self.add_range(stream, (number, number), at, log.segment);
    }

    pub(crate) fn add_key(&mut self, key: &str, until: u64, segment: u32) {
        if self.keys.insert(key.into(), SeenKey { until, segment }).is_none() {
            self.bytes += ENTRY_BYTES + key.len() as u64;
        }
    }

    pub(crate) fn add_range(&mut self, name: &str, range: (u64, u64), at: u64, segment: u32) {
        let known = self.streams.remove_entry(name);
        self.bytes -= known.as_ref().map_or(0, |(name, stream)| stream.bytes(name));
        let (name, mut stream) =
            known.filter(|(_, stream)| !stream.is_forgotten(at)).unwrap_or_else(|| {
                (name.into(), Stream { ranges: BTreeMap::new(), last_used: at, segment })
            });
        stream.add(range);
        stream.last_used = stream.last_used.max(at);
        self.bytes += stream.bytes(&name);
        self.streams.insert(name, stream);
    }

    pub(crate) fn prune(&mut self, now: u64) {
        self.keys.retain(|_, seen| now < seen.until);
        self.streams.retain(|_, stream| !stream.is_forgotten(now));
        let keys = self.keys.keys().map(|key| ENTRY_BYTES + key.len() as u64);
        self.bytes = keys.chain(self.streams.iter().map(|(name, stream)| stream.bytes(name))).sum();
        (self.bytes_after_pruning, self.pruned_at) = (self.bytes, now);
    }

    /// Writes again whatever depends on `segment` or an older one.
    pub(crate) fn carry_forward(&mut self, segment: u32, now: u64, log: &mut Log) {
        self.prune(now);
        for (key, seen) in self.keys.iter_mut().filter(|(_, seen)| seen.segment <= segment) {
            log.write(&Record::SeenKey { key, until: seen.until });
            seen.segment = log.segment;
        }
        for (name, stream) in self.streams.iter_mut().filter(|(_, one)| one.segment <= segment) {
            for (&first, &last) in &stream.ranges {
                log.write(&Record::SeenRange { stream: name, first, last, at: stream.last_used });
            }
            stream.segment = log.segment;
        }
    }
}

impl Stream {
    fn is_forgotten(&self, now: u64) -> bool {
        now.saturating_sub(self.last_used) > STREAM_IDLE_MILLIS
    }

    fn bytes(&self, name: &str) -> u64 {
        STREAM_BYTES + (RANGE_BYTES + name.len() as u64) * self.ranges.len() as u64
    }

    fn add(&mut self, (mut first, mut last): (u64, u64)) {
        while let Some((&start, &end)) = self.ranges.range(..=last.saturating_add(1)).next_back()
            && end.saturating_add(1) >= first
        {
            self.ranges.remove(&start);
            (first, last) = (first.min(start), last.max(end));
        }
        self.ranges.insert(first, last);
        if self.ranges.len() > MOST_GAPS + 1
            && let (Some((first, _)), Some((_, last))) =
                (self.ranges.pop_first(), self.ranges.pop_first())
        {
            self.ranges.insert(first, last);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use jms_core::{Destination, Envelope, Headers, Message, MessageId};

    use super::*;

    const START: u64 = 1_800_000_000_000;
    const WINDOW: u64 = 60_000;

    fn resend(number: u64) -> Outgoing {
        let id = MessageId::from_parts([1; 16], number);
        let headers = Headers::new(id, Destination::queue("q").unwrap(), START);
        let mut outgoing = Outgoing::from(Envelope::new(headers, Message::empty()));
        let window = Duration::from_millis(WINDOW);
        outgoing.dedup = Some(Box::new(Dedup::Resend { stream: "s".into(), number, window }));
        outgoing
    }

    #[test]
    fn a_stream_of_resends_is_forgotten_once_it_has_been_idle_for_its_window() {
        let (mut seen, mut log) = (Seen::default(), Log::default());
        let last_use = START + WINDOW - 1;
        seen.remember(&resend(1), START, &mut log);
        seen.remember(&resend(2), last_use, &mut log);

        seen.prune(last_use + WINDOW);
        let repeats = |now| [1, 2, 3].map(|number| seen.is_repeat(&resend(number), now));
        assert_eq!(repeats(last_use + WINDOW), [true, true, false]);
        assert_eq!(repeats(last_use + WINDOW + 1), [false; 3]);
        seen.prune(last_use + WINDOW + 1);
        assert_eq!(seen.bytes, 0);
    }
}
