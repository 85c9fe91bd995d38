//! What the client does between crashes.

use std::time::Duration;

use jms_core::backend::{
    Attach, Command, Commit, ConsumerId, Fetch, OperationId, Outcome, Outgoing, Reply,
    ScheduleChange, Transfer,
};
use jms_core::property_names::DELAY_KEY;
use jms_core::{
    CatchUp, Envelope, ErrorKind, Message, Recurrence, Result, Schedule, Start, Subscription,
};

use super::stored::{Change, Key, Stored};
use super::{Jobs, headers, message, to};
use crate::coverage::Event;
use crate::solo::SESSION;

pub(super) const KEYED: [&str; 2] = ["queue:keyed", "topic:keyed"];
pub(super) const LONGEST_DELAY: u64 = 3_600_000;
/// Of the schedules that fire.
pub(super) const INTERVAL: u64 = 70;

pub(super) fn put_schedule(
    name: &str,
    interval: u64,
    text: String,
    how: CatchUp,
) -> ScheduleChange {
    let every = Recurrence::every(Duration::from_millis(interval)).unwrap();
    let schedule = Schedule::new(name, every, &to(name), Message::text(text)).catch_up(how);
    ScheduleChange::Put { schedule: Box::new(schedule), origin: [2; 16] }
}

impl Jobs {
    pub(super) fn set_up(&mut self) -> Result<()> {
        self.take(KEYED[1], None, 0)?;
        self.send("queue:naps")?;
        self.seen.first_occurrence = self.now() + INTERVAL;
        self.declare_schedules()
    }

    /// As a program does at each start.
    pub(super) fn declare_schedules(&mut self) -> Result<()> {
        let mut commit = Commit::new(SESSION, self.next_operation());
        for (name, how) in [("all", CatchUp::All), ("once", CatchUp::Once)] {
            commit.rescheduled.push(put_schedule(name, INTERVAL, String::new(), how));
        }
        self.solo.call(Command::Commit(Box::new(commit))).map(drop)
    }

    pub(super) fn act(&mut self) -> Result<()> {
        match self.dice.below(12) {
            0..=4 => self.change_one_thing(),
            5 | 6 => self.commit(),
            7 => self.nap(),
            8 => self.take_slowly(),
            9 => self.go_on_replaying(4).map(drop),
            _ => (0..self.dice.below(20)).try_for_each(|_| self.solo.work()),
        }
    }

    fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    fn next_operation(&mut self) -> OperationId {
        OperationId(self.solo.host.next_number())
    }

    pub(super) fn send(&mut self, destination: &str) -> Result<()> {
        let (number, operation) = (self.next_number(), self.next_operation());
        let outgoing =
            Envelope::new(headers(number, destination, self.now()), message(number)).into();
        self.solo.call(Command::Send { session: SESSION, operation, outgoing }).map(drop)
    }

    fn any_change(&mut self, key: u64) -> Change {
        let (key, number) = ((self.dice.pick(&KEYED), key), self.next_number());
        let due = self.now() + self.dice.pick(&[0, 5, 60, 700, LONGEST_DELAY]);
        match self.dice.below(12) {
            0..=3 => Change::SendKeyed { key, number, due },
            4 | 5 => Change::Cancel(key),
            6 => self.dice.pick(&[Change::PutSchedule(number), Change::RemoveSchedule]),
            _ => Change::Publish(number),
        }
    }

    /// The change as a send, or else as a change to what is scheduled.
    fn spelled(&self, change: &Change) -> std::result::Result<Outgoing, ScheduleChange> {
        match *change {
            Change::SendKeyed { key: (destination, key), number, due } => {
                let mut headers = headers(number, destination, self.now());
                headers.delivery_time = due;
                let message = message(number).with_property(DELAY_KEY, key.to_string()).unwrap();
                let mut outgoing = Outgoing::from(Envelope::new(headers, message));
                outgoing.replaces = true;
                Ok(outgoing)
            }
            Change::Publish(number) => {
                Ok(Envelope::new(headers(number, "topic:past", self.now()), message(number)).into())
            }
            Change::Cancel((name, key)) => {
                Err(ScheduleChange::Cancel { destination: to(name), key: key.to_string() })
            }
            Change::PutSchedule(number) => {
                Err(put_schedule("never", 9 * LONGEST_DELAY, number.to_string(), CatchUp::Once))
            }
            Change::RemoveSchedule => Err(ScheduleChange::Remove { name: "never".into() }),
        }
    }

    fn change_one_thing(&mut self) -> Result<()> {
        let key = self.dice.below(3);
        let (change, now) = (self.any_change(key), self.now());
        let reply = match self.spelled(&change) {
            Ok(outgoing) => {
                let operation = self.next_operation();
                self.solo.call(Command::Send { session: SESSION, operation, outgoing })
            }
            Err(change) => {
                self.solo.call(Command::Reschedule { change: Box::new(change), dry_run: false })
            }
        };
        self.note(|| format!("{change:?} at {now}: {reply:?}"));
        let found = match (&change, &reply) {
            (&Change::SendKeyed { key, .. }, Ok(reply)) => {
                Some((key, matches!(reply, Reply::Replaced), Event::Replaced))
            }
            (&Change::Cancel(key), Ok(reply)) => {
                Some((key, !matches!(reply, Reply::Absent), Event::CancelledInTime))
            }
            _ => None,
        };
        found.into_iter().for_each(|(_, waited, event)| self.coverage.count_if(waited, event));
        let fits = |stored: &Stored, now| {
            found.is_none_or(|(key, waited, _)| stored.waits(key, now) == waited)
        };
        self.stored.apply(&[change], now..=self.now(), reply.is_ok(), fits);
        reply.map(drop)
    }

    fn commit(&mut self) -> Result<()> {
        let changes: Vec<_> = (0..3).map(|key| self.any_change(key)).collect();
        let (mut commit, now) = (Commit::new(SESSION, self.next_operation()), self.now());
        for change in &changes {
            match self.spelled(change) {
                Ok(outgoing) => commit.sends.push(outgoing),
                Err(change) => commit.rescheduled.push(change),
            }
        }
        let reply = self.solo.call(Command::Commit(Box::new(commit)));
        self.note(|| format!("commit {changes:?} at {now}: {reply:?}"));
        let key_of = |one: &Change| if let Change::Cancel(key) = one { Some(*key) } else { None };
        let cancelled: Vec<Key> = changes.iter().filter_map(key_of).collect();
        let is_too_late = !self.disk.has_crashed()
            && reply.as_ref().is_err_and(|error| error.kind() == ErrorKind::TransactionRolledBack);
        let all_wait = |stored: &Stored, now| cancelled.iter().all(|key| stored.waits(*key, now));
        let call = now..=self.now();
        if is_too_late {
            self.coverage.count(Event::CancelledTooLate);
            self.stored.apply(&[], call, true, |stored, now| !all_wait(stored, now));
            return Ok(());
        }
        self.coverage.count_if(reply.is_err(), Event::AtomicityChecked);
        self.stored.apply(&changes, call, reply.is_ok(), all_wait);
        reply.map(drop)
    }

    /// Receives up to `most` messages, and keeps no consumer. Of a topic it reads the durable
    /// subscription, unless it begins at `Start::Time`.
    pub(super) fn take(
        &mut self,
        from: &str,
        start: Option<Start>,
        most: usize,
    ) -> Result<Vec<Transfer>> {
        let consumer = ConsumerId(self.solo.host.next_number());
        let mut attach = Attach::new(SESSION, consumer, to(from));
        if attach.destination.is_topic() && !matches!(start, Some(Start::Time(_))) {
            attach.subscription = Some(Subscription::SharedDurable { name: from.into() });
        }
        attach.start = start;
        self.solo.call(Command::Attach(Box::new(attach)))?;
        let mut taken = Vec::new();
        while taken.len() < most {
            let demand = (most - taken.len()).min(100) as u32;
            match self.solo.call(Command::Fetch(Fetch::new(consumer, demand)))? {
                Reply::Fetched(none) if none.is_empty() => break,
                Reply::Fetched(some) => taken.extend(some.into_items()),
                other => panic!("{other:?}"),
            }
        }
        self.solo.call(Command::Detach { consumer }).map(|_| taken)
    }

    pub(super) fn settle(&mut self, taken: &[Transfer], outcome: Outcome) -> Result<()> {
        let tags = taken.iter().map(|one| one.tag).collect();
        self.solo.call(Command::Settle { session: SESSION, tags, outcome, lazy: false }).map(drop)
    }
}
