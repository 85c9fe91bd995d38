//! The schedules, in the order in which they are due.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};

use jms_core::backend::ScheduleChange;
use jms_core::{Envelope, Error, ErrorKind, Result, Schedule, StoredSchedule};

use super::log::Log;
use crate::format::{Record, ScheduleRecord};
use crate::time::Now;

/// They all live in memory.
const MOST_BYTES: u64 = 256 << 20;
const PAGE_BYTES: usize = 1 << 20;
/// More than a schedule's record takes beside its message.
const RECORD_BYTES: u64 = 512;
/// If the wall clock gains this much on the steady one, the machine has slept or its clock was set.
const JUMP_MILLIS: i128 = 5000;

pub(crate) struct Planned {
    pub(crate) stored: StoredSchedule,
    origin: [u8; 16],
    /// When it is next looked at. That is later than its occurrence if its destination was full.
    due: u64,
    segment: u32,
    /// The message of an occurrence whose selectors have not finished.
    pub(crate) evaluating: Option<(u64, Envelope)>,
}

impl Planned {
    fn write(&mut self, log: &mut Log) {
        if log.is_enabled() {
            log.write(&Record::Schedule(ScheduleRecord::of(
                &self.stored,
                self.origin,
                &mut Vec::new(),
            )));
        }
        self.segment = log.segment;
    }
}

pub(crate) fn record_bytes_of(schedule: &Schedule) -> u64 {
    let original = schedule.message.original().map_or(0, |original| original.len());
    RECORD_BYTES + (schedule.name.len() + schedule.message.size() + original) as u64
}

/// What a schedule that is due has to do.
pub(crate) enum Occurrence {
    Send(u64, Envelope),
    /// It has missed those up to this one, and leaves them.
    Skip(u64),
}

#[derive(Default)]
pub(crate) struct Schedules {
    by_name: BTreeMap<String, Planned>,
    by_due: BTreeSet<(u64, String)>,
    memory_bytes: u64,
    pub(crate) record_bytes: u64,
    /// The occurrences before this time passed while no engine ran.
    pub(crate) awake_since: u64,
    /// The wall clock less the steady one, when last seen.
    offset: Option<i128>,
}

impl Schedules {
    pub(crate) fn get(&self, name: &str) -> Option<&StoredSchedule> {
        self.by_name.get(name).map(|planned| &planned.stored)
    }

    pub(crate) fn next_due(&self) -> Option<u64> {
        self.by_due.first().map(|(due, _)| *due)
    }

    pub(crate) fn first_due(&self, now: u64) -> Option<String> {
        self.by_due.first().filter(|(due, _)| *due <= now).map(|(_, name)| name.clone())
    }

    pub(crate) fn bytes_to_write(changes: &[ScheduleChange]) -> u64 {
        let bytes = |change: &ScheduleChange| match change {
            ScheduleChange::Put { schedule, .. } => record_bytes_of(schedule),
            _ => 0,
        };
        changes.iter().map(bytes).sum()
    }

    pub(crate) fn check_room(&self, changes: &[ScheduleChange]) -> Result<()> {
        let growth = changes.iter().map(|change| match change {
            ScheduleChange::Put { schedule, .. } => {
                let old = self.get(&schedule.name).map_or(0, |old| old.schedule.footprint());
                schedule.footprint().saturating_sub(old) as u64
            }
            _ => 0,
        });
        if self.memory_bytes + growth.sum::<u64>() > MOST_BYTES.max(self.memory_bytes) {
            let description = format!("schedules would pass {MOST_BYTES} bytes; remove some");
            return Err(Error::new(ErrorKind::ResourceAllocation, description));
        }
        Ok(())
    }

    pub(crate) fn put(&mut self, schedule: &Schedule, origin: [u8; 16], now: Now, log: &mut Log) {
        self.notice_jump(now);
        let (next, origin) = match self.by_name.get(&schedule.name) {
            Some(old) if old.stored.schedule == *schedule => return log.rely_on_earlier_record(),
            Some(old) if old.stored.schedule.recurrence == schedule.recurrence => {
                (old.stored.next, old.origin)
            }
            _ => (schedule.recurrence.millis_after(now.wall).unwrap_or(u64::MAX), origin),
        };
        self.restore(StoredSchedule::new(schedule.clone(), next), origin, log.segment).write(log);
    }

    pub(crate) fn restore(
        &mut self,
        stored: StoredSchedule,
        origin: [u8; 16],
        segment: u32,
    ) -> &mut Planned {
        let (name, due) = (stored.schedule.name.clone(), stored.next);
        self.remove(&name);
        self.memory_bytes += stored.schedule.footprint() as u64;
        self.record_bytes += record_bytes_of(&stored.schedule);
        self.by_due.insert((due, name.clone()));
        self.by_name.entry(name).or_insert(Planned {
            stored,
            origin,
            due,
            segment,
            evaluating: None,
        })
    }

    /// False if there is none of this name.
    pub(crate) fn remove(&mut self, name: &str) -> bool {
        let Some((name, planned)) = self.by_name.remove_entry(name) else { return false };
        self.memory_bytes -= planned.stored.schedule.footprint() as u64;
        self.record_bytes -= record_bytes_of(&planned.stored.schedule);
        self.by_due.remove(&(planned.due, name))
    }

    pub(crate) fn page(&self, after: Option<&str>) -> Vec<StoredSchedule> {
        let later = self.by_name.range::<str, _>((after.map_or(Unbounded, Excluded), Unbounded));
        let mut bytes = 0;
        let fitting = later.map(|(_, planned)| &planned.stored).take_while(|stored| {
            let fits = bytes < PAGE_BYTES;
            bytes += stored.schedule.footprint();
            fits
        });
        fitting.cloned().collect()
    }

    /// What a sleeping machine lets pass is missed too.
    pub(crate) fn notice_jump(&mut self, now: Now) {
        let offset = i128::from(now.wall) - i128::from(now.steady);
        let gain = self.offset.replace(offset).map(|earlier| offset - earlier);
        self.awake_since = match gain {
            Some(gain) if gain < JUMP_MILLIS => self.awake_since.min(now.wall),
            _ => now.wall,
        };
    }

    pub(crate) fn occurrence_of(&mut self, name: &str, now: u64) -> Option<Occurrence> {
        let Planned { stored: StoredSchedule { schedule, next, .. }, origin, evaluating, .. } =
            self.by_name.get_mut(name)?;
        if let Some((scheduled, envelope)) = evaluating.take() {
            return Some(Occurrence::Send(scheduled, envelope));
        }
        let (scheduled, is_sent) = schedule.catch_up_from(*next, self.awake_since);
        if !is_sent {
            return Some(Occurrence::Skip(scheduled));
        }
        Some(Occurrence::Send(scheduled, schedule.occurrence(*origin, scheduled, now)))
    }

    /// Moves a schedule past an occurrence.
    pub(crate) fn advance(&mut self, name: &str, past: u64, log: &mut Log) {
        let Some(Planned { stored, .. }) = self.by_name.get_mut(name) else { return };
        stored.next = stored.schedule.recurrence.millis_after(past).unwrap_or(u64::MAX);
        let next = stored.next;
        self.look_again_at(name, next).into_iter().for_each(|planned| planned.write(log));
    }

    pub(crate) fn look_again_at(&mut self, name: &str, due: u64) -> Option<&mut Planned> {
        let planned = self.by_name.get_mut(name)?;
        let (_, name) = self.by_due.take(&(planned.due, name.to_owned()))?;
        self.by_due.insert((due, name));
        planned.due = due;
        Some(planned)
    }

    /// Writes again whatever was last written in `segment` or an older one.
    pub(crate) fn carry_forward(&mut self, segment: u32, log: &mut Log) {
        self.by_name
            .values_mut()
            .filter(|one| one.segment <= segment)
            .for_each(|one| one.write(log));
    }
}
