//! What the client receives, held against what it was told.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use jms_core::backend::{Command, Outcome, Reply, ScheduleChange, Transfer};
use jms_core::property_names::SCHEDULED_TIME;
use jms_core::{Result, Start};

use super::actions::{INTERVAL, KEYED, LONGEST_DELAY};
use super::{Jobs, SPACING, message};
use crate::coverage::Event;

#[derive(Default)]
pub(super) struct Seen {
    pub(super) first_occurrence: u64,
    /// The confirmed snoozes of the one message of `queue:naps`, and when the last ends.
    snoozes: u16,
    awake_at: u64,
    /// When the call began that brought the last message of `queue:slow`.
    last_slow: u64,
    /// What the durable subscription to `topic:past` has given, and how much of that is surely
    /// acknowledged.
    replayed: Vec<u64>,
    acknowledged: usize,
}

/// The messages' numbers, once their bodies are seen to be right.
fn numbers(taken: &[Transfer]) -> Vec<u64> {
    let number_of = |one: &Transfer| {
        let number = one.envelope.headers().message_id.parts().unwrap().1;
        assert_eq!(one.envelope.message().body(), message(number).body());
        number
    };
    taken.iter().map(number_of).collect()
}

impl Jobs {
    pub(super) fn nap(&mut self) -> Result<()> {
        let taken = self.take("queue:naps", None, 1)?;
        let Some(message) = taken.first() else { return Ok(()) };
        let (now, wait) = (self.now(), self.dice.pick(&[1, 20, 900]));
        assert!(now >= self.seen.awake_at, "a snooze ended {} ms early", self.seen.awake_at - now);
        assert!(message.snoozes >= self.seen.snoozes, "snoozes were forgotten: {message:?}");
        self.settle(&taken, Outcome::Snooze(Duration::from_millis(wait)))?;
        (self.seen.snoozes, self.seen.awake_at) = (message.snoozes + 1, now + wait);
        Ok(())
    }

    pub(super) fn take_slowly(&mut self) -> Result<()> {
        self.send("queue:slow")?;
        let (began, taken) = (self.now(), self.take("queue:slow", None, 2)?);
        assert!(taken.len() < 2, "two messages came at once");
        if !taken.is_empty() {
            let gap = self.now() - std::mem::replace(&mut self.seen.last_slow, began);
            assert!(gap >= SPACING, "messages came {gap} ms apart");
        }
        self.settle(&taken, Outcome::Acknowledge)
    }

    /// False if the subscription had nothing.
    pub(super) fn go_on_replaying(&mut self, most: usize) -> Result<bool> {
        // The subscription is made when there is a past to replay.
        if self.last_number < 120 && most < usize::MAX {
            return Ok(false);
        }
        let taken = self.take("topic:past", Some(Start::Beginning), most)?;
        self.note(|| format!("replayed {:?}", numbers(&taken)));
        for (number, one) in numbers(&taken).into_iter().zip(&taken) {
            match self.seen.replayed.iter().position(|seen| *seen == number) {
                None => self.seen.replayed.push(number),
                Some(index) => {
                    assert!(index >= self.seen.acknowledged, "{number} was acknowledged");
                    assert!(one.delivery_count > 1, "{number} came again with no flag");
                }
            }
        }
        self.settle(&taken, Outcome::Acknowledge)?;
        let last = numbers(&taken).pop();
        let index = self.seen.replayed.iter().position(|seen| Some(*seen) == last);
        self.seen.acknowledged = index.map_or(self.seen.acknowledged, |index| index + 1);
        Ok(last.is_some())
    }

    pub(super) fn check_after_a_crash(&mut self) -> Result<()> {
        self.note(|| format!("recovered; several possibilities: {}", self.stored.are_several()));
        let now = self.now();
        self.coverage.count_if(now < self.seen.awake_at, Event::SnoozeOutlivedCrash);
        self.coverage.count_if(now < self.seen.last_slow + SPACING, Event::RateOutlivedCrash);
        self.nap()?;
        self.take_slowly()?;
        self.declare_schedules()?;

        let past =
            self.take("topic:past", Some(Start::Time(SystemTime::UNIX_EPOCH)), usize::MAX)?;
        self.settle(&past, Outcome::Acknowledge)?;
        self.stored.observe(numbers(&past), |stored| stored.past.clone());
        let is_midway = (1..past.len()).contains(&self.seen.replayed.len());
        self.coverage.count_if(is_midway, Event::ReplayOutlivedCrash);

        let Reply::Schedules(all) = self.solo.call(Command::ReadSchedules { after: None })? else {
            panic!("no schedules");
        };
        let idle = all.iter().map(|one| &one.schedule).find(|one| one.name == "never");
        let number = idle.map(|one| one.message.body().text().unwrap().parse().unwrap());
        self.stored.observe(number, |stored| stored.schedule);
        Ok(())
    }

    pub(super) fn check_at_the_end(&mut self) -> Result<()> {
        self.check_occurrences()?;
        while self.go_on_replaying(usize::MAX)? {}
        self.stored.observe(self.seen.replayed.clone(), |stored| stored.past.clone());

        self.solo.host.pass_time(LONGEST_DELAY);
        (0..50).try_for_each(|_| self.solo.work())?;
        let mut delivered = Vec::new();
        for from in KEYED {
            delivered.extend(numbers(&self.take(from, None, usize::MAX)?));
        }
        let distinct = BTreeSet::from_iter(delivered.iter().copied());
        assert_eq!(distinct.len(), delivered.len(), "a keyed message came twice: {delivered:?}");
        self.stored.observe(distinct, |stored| stored.to_deliver.clone());
        assert_eq!(self.take("queue:naps", None, 2)?.len(), 1, "snoozes spent attempts");
        assert_eq!(self.take("topic:brief", Some(Start::Beginning), 1)?.len(), 0);
        Ok(())
    }

    fn check_occurrences(&mut self) -> Result<()> {
        (0..50).try_for_each(|_| self.solo.work())?;
        for name in ["all", "once"] {
            let (change, end) =
                (Box::new(ScheduleChange::Remove { name: name.into() }), self.now());
            self.solo.call(Command::Reschedule { change, dry_run: false })?;
            let time_of = |one: &Transfer| {
                let time: Option<i64> = one.envelope.message().property(SCHEDULED_TIME).unwrap();
                time.unwrap() as u64
            };
            let times: Vec<_> = self.take(name, None, usize::MAX)?.iter().map(time_of).collect();
            let last = *times.last().unwrap();
            assert!(
                last + 2 * INTERVAL > end,
                "the schedule {name} stopped at {last}, before {end}"
            );
            let mut due: Vec<_> =
                (self.seen.first_occurrence..=last).step_by(INTERVAL as usize).collect();
            if name == "once" {
                self.coverage.count_if(times.len() < due.len(), Event::MissedOccurrencesMerged);
                due.retain(|time| times.contains(time));
            }
            assert_eq!(times, due, "of the schedule {name}");
        }
        Ok(())
    }
}
