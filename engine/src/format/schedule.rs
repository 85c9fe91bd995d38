//! A schedule on disk.

use std::time::Duration;

use bincode::{BorrowDecode, Encode};
use jms_core::{CatchUp, Priority, Recurrence, Result, Schedule, StoredSchedule};

use super::codec::malformed;
use super::message::{StoredDestination, read_content, write_content};

/// It is written again with each message that it sends.
#[derive(Clone, Debug, PartialEq, Encode, BorrowDecode)]
pub(crate) struct ScheduleRecord<'a> {
    pub(crate) name: &'a str,
    recurrence: StoredRecurrence<'a>,
    destination: StoredDestination<'a>,
    catch_up: &'a str,
    priority: u8,
    time_to_live: Duration,
    pub(crate) origin: [u8; 16],
    /// The first occurrence that has not been sent.
    next: u64,
    content: &'a [u8],
}

#[derive(Clone, Debug, PartialEq, Encode, BorrowDecode)]
enum StoredRecurrence<'a> {
    Every(Duration),
    Cron { line: &'a str, zone: &'a str },
}

impl<'a> ScheduleRecord<'a> {
    /// `buffer` must be empty, and takes the message.
    pub(crate) fn of(
        stored: &'a StoredSchedule,
        origin: [u8; 16],
        buffer: &'a mut Vec<u8>,
    ) -> Self {
        let schedule = &stored.schedule;
        write_content(buffer, &schedule.message);
        Self {
            name: &schedule.name,
            recurrence: match schedule.recurrence.line_and_zone() {
                Some((line, zone)) => StoredRecurrence::Cron { line, zone },
                None => StoredRecurrence::Every(schedule.recurrence.interval().unwrap_or_default()),
            },
            destination: (&schedule.destination).into(),
            catch_up: schedule.catch_up.as_str(),
            priority: schedule.priority.level(),
            time_to_live: schedule.time_to_live,
            origin,
            next: stored.next,
            content: buffer,
        }
    }

    /// `known` saves parsing a cron line again for each of its records.
    pub(crate) fn restore(&self, known: Option<&Recurrence>) -> Result<StoredSchedule> {
        let recurrence = match self.recurrence {
            StoredRecurrence::Every(interval) => Recurrence::every(interval),
            StoredRecurrence::Cron { line, zone } => known
                .filter(|known| known.line_and_zone() == Some((line, zone)))
                .map_or_else(|| Recurrence::cron(line, zone), |known| Ok(known.clone())),
        };
        let (destination, message) = (self.destination.restore()?, read_content(self.content)?);
        let schedule =
            Schedule::new(self.name, recurrence.map_err(malformed)?, &destination, message)
                .catch_up(self.catch_up.parse::<CatchUp>().map_err(malformed)?)
                .priority(Priority::new(self.priority).map_err(malformed)?)
                .time_to_live(self.time_to_live);
        Ok(StoredSchedule::new(schedule, self.next))
    }
}
