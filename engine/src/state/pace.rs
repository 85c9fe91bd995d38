//! When a queue with a rate limit may deliver next, and whose turn that is.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use jms_core::Destination;

use super::backlog::{Entry, SCAN_LIMIT};
use super::ids::{ConsumerRef, Place};
use super::log::Log;
use super::sorted::Sorted;
use crate::format::Record;
use crate::time::{Now, millis};

/// The journal is told of deliveries this far ahead, so that few of them wait for a sync. After a
/// crash the first delivery can be this much later than it had to be.
const LEAD_MILLIS: u64 = 1000;
const NANOS_PER_MILLI: u128 = 1_000_000;
const LEAST_TO_PRUNE: usize = 1024;
/// More than a meter's record takes beside its name.
const RECORD_BYTES: u64 = 48;

/// Who waits at a queue's limit.
#[derive(Default)]
pub(crate) struct Pace {
    /// The consumers that have a message to take, in the order in which they will.
    pub(crate) line: VecDeque<ConsumerRef>,
    /// The first of those has been woken, and keeps its turn until this steady time.
    pub(crate) called_until: Option<u64>,
    /// The steady time of the earliest timer that is set for it.
    pub(crate) timer: Option<u64>,
    /// Present once its messages have had groups.
    pub(crate) turns: Option<Turns>,
}

/// A queue's ready messages by priority and group, so that the groups can take turns.
pub(crate) struct Turns {
    ready: BTreeSet<(u8, u16, u64)>,
    /// Those that were there before it are added from here on.
    unindexed: Option<Place>,
}

impl Default for Turns {
    fn default() -> Self {
        Self { ready: BTreeSet::new(), unindexed: Some(Place::default()) }
    }
}

fn turn_of(entry: &Entry) -> (u8, u16, u64) {
    (entry.place.rank() as u8, entry.group, entry.place.seq())
}

impl Turns {
    pub(crate) fn insert(&mut self, entry: &Entry) {
        self.ready.insert(turn_of(entry));
    }

    pub(crate) fn remove(&mut self, entry: &Entry) {
        self.ready.remove(&turn_of(entry));
    }

    /// Does one step's work, and says whether it has all of them.
    pub(crate) fn catch_up(&mut self, ready: &Sorted<Entry>) -> bool {
        if let Some(from) = self.unindexed {
            let mut rest = ready.iter_from(from.0);
            self.ready.extend(rest.by_ref().take(SCAN_LIMIT).map(turn_of));
            self.unindexed = rest.next().map(|entry| entry.place);
        }
        self.unindexed.is_none()
    }

    /// The group whose turn follows this one's, with its first message of this rank.
    pub(crate) fn after(&self, rank: usize, group: u16) -> Option<(u16, Place)> {
        let first_from =
            |group| self.ready.range((rank as u8, group, 0)..(rank as u8 + 1, 0, 0)).next();
        let (_, group, seq) =
            group.checked_add(1).and_then(first_from).or_else(|| first_from(0))?;
        Some((*group, Place::in_rank(rank, *seq)))
    }

    /// Whether the group has a message of a higher priority.
    pub(crate) fn is_outranked(&self, rank: usize, group: u16) -> bool {
        (0..rank as u8).any(|rank| {
            self.ready.range((rank, group, 0)..(rank, group, u64::MAX)).next().is_some()
        })
    }
}

/// A destination, with the number of a subscription or 0 for a named queue. That is forgotten
/// whenever it is empty, and its meter must not be.
pub(crate) type MeterName = (Destination, u64);

/// The generic cell rate algorithm, with no burst.
#[derive(Default)]
pub(crate) struct Meter {
    /// The steady time from which the next delivery is allowed, in nanoseconds.
    next: u128,
    /// The time before which a later opening will deliver nothing, with the batch and the segment of
    /// the record that says so.
    recorded: u64,
    recorded_in: u64,
    segment: u32,
    /// Nothing has been delivered since that record, so one delivery is owed however long its sync took.
    is_unspent: bool,
}

impl Meter {
    /// The steady time of the next delivery, unless that is now.
    pub(crate) fn closed_until(&mut self, spacing: Duration, now: Now) -> Option<u64> {
        // The rate may have been raised, or the clock set back between two openings.
        let latest =
            u128::from(now.steady + LEAD_MILLIS + 1) * NANOS_PER_MILLI + spacing.as_nanos();
        self.next = self.next.min(latest);
        Some(self.next_millis()).filter(|next| *next > now.steady)
    }

    fn next_millis(&self) -> u64 {
        u64::try_from(self.next / NANOS_PER_MILLI).unwrap_or(u64::MAX)
    }

    /// Whether a crash after a delivery now would leave the limit kept. If not, the journal is told.
    pub(crate) fn is_recorded(
        &mut self,
        name: &MeterName,
        spacing: Duration,
        now: Now,
        log: &mut Log,
    ) -> bool {
        let needed = now.wall.saturating_add(millis(spacing) + 1);
        let is_just_safe =
            self.is_unspent && self.recorded.saturating_add(10 * LEAD_MILLIS) >= needed;
        if self.recorded < needed && !is_just_safe {
            self.write(name, needed + LEAD_MILLIS, log);
            self.is_unspent = true;
        }
        let is_safe = self.recorded_in <= log.safe;
        if !is_safe {
            log.hurry();
        }
        is_safe
    }

    pub(crate) fn spend(&mut self, spacing: Duration, now: Now) {
        self.next = self.next.max(u128::from(now.steady) * NANOS_PER_MILLI) + spacing.as_nanos();
        self.is_unspent = false;
    }

    fn write(&mut self, (destination, queue): &MeterName, until: u64, log: &mut Log) {
        log.write(&Record::Paced { destination: &destination.to_string(), queue: *queue, until });
        (self.recorded, self.recorded_in, self.segment) = (until, log.open_batch(), log.segment);
    }
}

#[derive(Default)]
pub(crate) struct Meters {
    all: BTreeMap<MeterName, Meter>,
    prune_at: usize,
    /// What the journal needs to keep them, as of the last pruning.
    pub(crate) bytes: u64,
}

impl Meters {
    pub(crate) fn get(&mut self, name: &MeterName, now: Now) -> &mut Meter {
        if self.all.len() >= self.prune_at {
            self.prune(now);
        }
        self.all.entry(name.clone()).or_default()
    }

    fn prune(&mut self, now: Now) {
        self.all.retain(|_, one| one.next_millis() >= now.steady || one.recorded >= now.wall);
        self.prune_at = 2 * self.all.len() + LEAST_TO_PRUNE;
        self.bytes = self.all.keys().map(|(name, _)| RECORD_BYTES + name.name().len() as u64).sum();
    }

    pub(crate) fn restore(&mut self, name: MeterName, until: u64, segment: u32, now: Now) {
        let next =
            u128::from(now.steady.saturating_add(until.saturating_sub(now.wall))) * NANOS_PER_MILLI;
        *self.get(&name, now) = Meter { next, recorded: until, segment, ..Meter::default() };
    }

    /// Writes again whatever was last written in `segment` or an older one.
    pub(crate) fn carry_forward(&mut self, segment: u32, now: Now, log: &mut Log) {
        self.prune(now);
        let needed = |one: &Meter| one.segment <= segment && one.recorded > now.wall;
        for (name, meter) in self.all.iter_mut().filter(|(_, one)| needed(one)) {
            meter.write(name, meter.recorded, log);
        }
    }

    /// For a clean close, when the time of each next delivery is known.
    pub(crate) fn retract(&mut self, now: Now, log: &mut Log) {
        for (name, meter) in self.all.iter_mut().filter(|(_, one)| one.recorded > now.wall) {
            let until = now.wall.saturating_add(meter.next_millis().saturating_sub(now.steady));
            if until < meter.recorded {
                meter.write(name, until, log);
            }
        }
    }
}
