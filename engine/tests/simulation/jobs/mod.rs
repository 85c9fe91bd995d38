//! Keyed delays, schedules, snoozes, rates and retained topics, through crashes at random operations.

mod actions;
mod checks;
mod stored;

use std::collections::BTreeSet;

use jms_core::backend::{Command, OperationId};
use jms_core::{Destination, Envelope, Headers, Message, MessageId, Result, StoreSettings};
use jms_engine::disk::SimDisk;
use jms_engine::journal::Options;
use jms_engine::{Engine, EngineAccess, JournalWriter, Now, Settings};

use self::checks::Seen;
use self::stored::Possibilities;
use crate::coverage::{Coverage, Event};
use crate::journal_support::{Dice, ENTROPY};
use crate::plan::Plan;
use crate::solo::{Meanwhile, SESSION, Solo};

const LIVES: usize = 6;
const MOST_ACTIONS: u64 = 80;
/// Of `queue:slow`.
const SPACING: u64 = 400;

struct Jobs {
    disk: SimDisk,
    dice: Dice,
    options: Options,
    cache_bytes: u64,
    solo: Solo,
    stored: Possibilities,
    seen: Seen,
    last_number: u64,
    archive_files: BTreeSet<String>,
    coverage: Coverage,
    is_traced: bool,
}

fn to(name: &str) -> Destination {
    name.parse().unwrap()
}

fn settings(cache_bytes: u64) -> Settings {
    use std::time::Duration;
    let plain = jms_core::DestinationPolicy::new;
    let rules = [
        ("topic:past", plain().retain(Duration::from_secs(365 * 86_400))),
        ("topic:brief", plain().retain(Duration::from_millis(300))),
        ("queue:slow", plain().rate(format!("1/{SPACING}ms").parse().unwrap())),
    ];
    let (mut settings, mut store) = (Settings::default(), StoreSettings::default());
    for (pattern, policy) in rules {
        store.policies = store.policies.with(pattern, policy).unwrap();
    }
    store.cache_bytes = cache_bytes;
    settings.store = Some(store);
    settings
}

/// Its size and contents follow from its number.
fn message(number: u64) -> Message {
    Message::bytes(vec![number as u8; (number * 37 % 700) as usize])
}

fn headers(number: u64, destination: &str, now: u64) -> Headers {
    Headers::new(MessageId::from_parts([1; 16], number), to(destination), now)
}

/// Time passes between the writer's steps, and a topic that soon drops its messages gets more.
fn traffic(mut dice: Dice) -> Meanwhile {
    Box::new(move |host| {
        if dice.one_in(6) && host.is_healthy() {
            host.pass_time(dice.below(3));
            let number = host.next_number();
            let headers = headers(number, "topic:brief", host.now.wall);
            let outgoing = Envelope::new(headers, message(number)).into();
            host.call(Command::Send { session: SESSION, operation: OperationId(number), outgoing });
        }
    })
}

pub(crate) fn run(seed: u64, is_traced: bool) -> Result<Coverage> {
    let (disk, mut dice) = (SimDisk::new(seed), Dice::seeded(seed));
    let Plan { options, cache_bytes, .. } = Plan::new(&mut dice);
    let start = Now { wall: 1_800_000_000_000, steady: 0 };
    let mut jobs = Jobs {
        solo: Solo::open(&disk, options, settings(cache_bytes), start)?,
        disk,
        dice,
        options,
        cache_bytes,
        stored: Possibilities::default(),
        seen: Seen::default(),
        last_number: 0,
        archive_files: BTreeSet::new(),
        coverage: Coverage::default(),
        is_traced,
    };
    jobs.set_up()?;
    for _ in 0..LIVES {
        jobs.live()?;
        jobs.recover()?;
    }
    jobs.check_at_the_end()?;
    Ok(jobs.coverage)
}

impl Jobs {
    fn note(&self, line: impl FnOnce() -> String) {
        if self.is_traced {
            println!("{}: {}", self.now(), line());
        }
    }

    fn now(&self) -> u64 {
        self.solo.host.now.wall
    }

    /// Runs `act` with a crash due in some operations, and says whether that came.
    fn crashes_in(&mut self, most: u64, act: impl FnOnce(&mut Self) -> Result<()>) -> Result<bool> {
        self.disk.crash_at(self.disk.operations() + self.dice.below(most));
        let outcome = act(self);
        if self.disk.has_crashed() {
            return Ok(true);
        }
        self.disk.crash_at(u64::MAX);
        outcome.map(|()| false)
    }

    fn live(&mut self) -> Result<()> {
        self.be_busy()?;
        if self.dice.one_in(3) {
            self.hand_over()?;
        }
        if !self.crashes_in(150, Self::be_busy)? && self.dice.one_in(2) {
            self.solo.meanwhile = Box::new(|_| ());
            self.solo.call(Command::Close)?;
            self.close()?;
            self.coverage.count(Event::CleanClose);
        }
        self.end_the_process();
        Ok(())
    }

    fn be_busy(&mut self) -> Result<()> {
        self.solo.meanwhile = traffic(Dice::seeded(self.dice.below(1 << 30)));
        for _ in 0..self.dice.below(MOST_ACTIONS) {
            self.act()?;
            let mut files = self.disk.file_names();
            files.retain(|name| name.ends_with(".retained"));
            let files = BTreeSet::from_iter(files);
            self.coverage.count_if(!files.is_subset(&self.archive_files), Event::Archived);
            self.coverage
                .count_if(!self.archive_files.is_subset(&files), Event::ArchiveFileDeleted);
            self.archive_files = files;
        }
        Ok(())
    }

    /// Closes the store, and leaves an empty one's writer in its place.
    fn close(&mut self) -> Result<()> {
        let (spare, now) = (Box::new(SimDisk::new(0)), self.solo.host.now);
        let (idle, _) =
            JournalWriter::open(spare, self.options, Settings::default(), ENTROPY, now)?;
        std::mem::replace(&mut self.solo.writer, idle).close(&mut self.solo.host)
    }

    fn end_the_process(&mut self) {
        let is_kill = self.dice.one_in(3);
        self.note(|| format!("{} on {:?}", if is_kill { "kill" } else { "power loss" }, self.disk));
        self.coverage.count(if is_kill { Event::Kill } else { Event::PowerLoss });
        if is_kill { self.disk.kill() } else { self.disk.power_loss() }
    }

    fn later(&mut self) -> Now {
        Now { wall: self.now() + self.dice.pick(&[0, 10, 200, 1500]), steady: 0 }
    }

    fn open(&mut self) -> Result<()> {
        let now = self.later();
        // A life that fails has had its time too.
        self.solo.host.now.wall = now.wall;
        self.solo = Solo::open(&self.disk, self.options, settings(self.cache_bytes), now)?;
        Ok(())
    }

    fn recover(&mut self) -> Result<()> {
        while self.crashes_in(40, Self::open)? {
            self.coverage.count(Event::CrashInRecovery);
            self.end_the_process();
        }
        self.check_after_a_crash()
    }

    fn hand_over(&mut self) -> Result<()> {
        self.note(|| "hand over".into());
        self.solo.meanwhile = Box::new(|_| ());
        self.solo.host.step(Engine::begin_handover);
        let saved = rmp_serde::to_vec_named(&self.solo.writer.hand_over(&mut self.solo.host)?);
        self.close()?;
        while self.solo.host.next_reply().is_some() {}

        let (disk, now) = (Box::new(self.disk.clone()), self.later());
        let (writer, mut engine) =
            JournalWriter::open(disk, self.options, Settings::default(), ENTROPY, now)?;
        engine.take_over(rmp_serde::from_slice(&saved.unwrap()).unwrap(), now)?;
        self.solo.host.resume(engine, now);
        self.solo.writer = writer;
        self.coverage.count(Event::Handover);
        Ok(())
    }
}
