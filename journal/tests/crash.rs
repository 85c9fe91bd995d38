//! Crashes and failed syncs at every step of a workload, and again during recovery.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "tests fail by panicking"
)]

mod support;

use jms_core::{ErrorKind, Result};
use jms_journal::Journal;
use jms_journal::disk::{SimDisk, SyncFailure};
use support::*;

/// What the journal has been told, and what it has promised.
#[derive(Clone, Default)]
struct Model {
    /// The payloads of each batch. The segment is unknown until `append` returns.
    batches: Vec<(Option<u32>, Vec<Vec<u8>>)>,
    synced: usize,
    /// The floor that is promised, and the one that was last asked for.
    floor: u32,
    asked_floor: u32,
}

impl Model {
    /// Checks what an opening replayed, and takes it as promised from here on.
    fn verify(&mut self, journal: &mut Journal, records: &Records) {
        let floor = journal.oldest_segment();
        assert!((self.floor..=self.asked_floor.max(1)).contains(&floor), "floor {floor}");
        if floor > self.floor.max(1) {
            // A new floor must never outlive the copies that were made for it.
            self.synced = self.batches.len();
        }
        let mut rest = records.as_slice();
        let mut survivors = Vec::new();
        for (index, (segment, payloads)) in self.batches.iter().enumerate() {
            if segment.is_some_and(|segment| segment < floor) {
                continue;
            }
            if rest.is_empty() {
                assert!(index >= self.synced, "synced batch {index} is lost");
                break;
            }
            let (found, after) = rest.split_at_checked(payloads.len()).expect("half a batch");
            assert!(found.iter().map(|(_, payload)| payload).eq(payloads), "batch {index} differs");
            survivors.push((Some(found[0].0.segment), payloads.clone()));
            rest = after;
        }
        assert!(rest.is_empty(), "records appeared from nowhere");
        assert_eq!(&read(journal, &locations(records)).unwrap(), records);
        *self = Self { synced: survivors.len(), batches: survivors, floor, asked_floor: floor };
    }

    fn open(&mut self, disk: &SimDisk) -> Result<Journal> {
        let (mut journal, records) = open_with(disk, small())?;
        self.verify(&mut journal, &records);
        Ok(journal)
    }

    fn append(&mut self, journal: &mut Journal, dice: &mut Dice) -> Result<()> {
        let longest = [20, 300, 1500][dice.below(3) as usize];
        let payloads: Vec<_> = (0..=dice.below(3)).map(|_| dice.payload(longest)).collect();
        self.batches.push((None, payloads.clone()));
        let outcome = append_groups(journal, &[payloads]);
        match &outcome {
            Ok(records) => self.batches.last_mut().unwrap().0 = Some(records[0].0.segment),
            Err(error) if error.kind() == ErrorKind::ResourceAllocation => drop(self.batches.pop()),
            Err(_) => {}
        }
        outcome.map(drop)
    }

    fn work(&mut self, disk: &SimDisk, seed: u64, steps: usize) -> Result<()> {
        let mut dice = Dice(seed);
        let mut journal = self.open(disk)?;
        for _ in 0..steps {
            match dice.below(17) {
                0..=6 => self.append(&mut journal, &mut dice)?,
                7..=9 => {
                    journal.sync()?;
                    self.synced = self.batches.len();
                }
                10 => journal.note_synced()?,
                11 | 16 => drop(journal.make_room(dice.below(3000))?),
                12 => journal.roll()?,
                13 | 14 if journal.segments().count() > 1 => {
                    self.asked_floor = journal.oldest_segment() + 1;
                    journal.retire_oldest()?;
                    (self.floor, self.synced) = (self.asked_floor, self.batches.len());
                }
                13 | 14 => {}
                _ => {
                    journal.close()?;
                    self.synced = self.batches.len();
                    journal = self.open(disk)?;
                }
            }
        }
        Ok(())
    }

    /// The store recovers, what it recovered survives a power loss, and it goes on working.
    fn assert_recovers(mut self, disk: &SimDisk, seed: u64) {
        disk.set_capacity(None);
        let report = journal_check(disk);
        let journal = self.open(disk).unwrap();
        assert_eq!(report.is_some_and(|torn| torn), journal.torn_tail().is_some());
        disk.power_loss();
        drop(journal);
        self.work(disk, seed, 4).unwrap();
        disk.power_loss();
        self.open(disk).unwrap();
    }
}

/// Whether the store has a torn tail, if there is a store yet.
fn journal_check(disk: &SimDisk) -> Option<bool> {
    let report = jms_journal::check(disk, &mut |_, _| Ok(())).ok()?;
    assert_eq!(report.damage, []);
    Some(report.torn_tail.is_some())
}

const STEPS: usize = 40;
const ENDINGS: [fn(&SimDisk); 2] = [SimDisk::kill, SimDisk::power_loss];

/// The number of seeds to run; `JMS_JOURNAL_SEEDS` multiplies it.
fn seeds(count: u64) -> std::ops::Range<u64> {
    0..count * std::env::var("JMS_JOURNAL_SEEDS").map_or(1, |factor| factor.parse().unwrap())
}

/// Runs the workload once for each operation that it can die in.
fn at_every_crash(seed: u64, capacity: Option<u64>, mut then: impl FnMut(&SimDisk, Model, u64)) {
    for operation in 0.. {
        println!("seed {seed}, crash at operation {operation}");
        let disk = SimDisk::new(seed << 32 | operation);
        disk.set_capacity(capacity);
        disk.crash_at(operation);
        let mut model = Model::default();
        let outcome = model.work(&disk, seed, STEPS);
        if !disk.has_crashed() {
            assert!(outcome.err().is_none_or(|e| e.kind() == ErrorKind::ResourceAllocation));
            return;
        }
        then(&disk, model, operation);
    }
}

fn assert_recovers_from_either_ending(disk: &SimDisk, model: &Model, seed: u64) {
    for end in ENDINGS {
        let disk = disk.snapshot();
        end(&disk);
        model.clone().assert_recovers(&disk, seed);
    }
}

#[test]
fn a_crash_at_any_operation_keeps_what_was_synced() {
    for seed in seeds(8) {
        at_every_crash(seed, None, |disk, model, operation| {
            assert_recovers_from_either_ending(disk, &model, operation);
        });
    }
}

#[test]
fn a_crash_while_the_reserve_is_being_spent_keeps_what_was_synced() {
    for seed in seeds(3) {
        at_every_crash(100 + seed, Some(18 << 10), |disk, model, operation| {
            assert_recovers_from_either_ending(disk, &model, operation);
        });
    }
}

#[test]
fn a_second_crash_at_any_operation_of_recovery_is_safe() {
    for seed in seeds(1) {
        at_every_crash(200 + seed, None, |crashed, model, first| {
            for end in ENDINGS {
                let ended = crashed.snapshot();
                end(&ended);
                for second in 0.. {
                    let (disk, mut model) = (ended.snapshot(), model.clone());
                    disk.reseed(first << 32 | second);
                    disk.crash_at(disk.operations() + second);
                    if let Err(error) = model.open(&disk) {
                        assert!(disk.has_crashed(), "{error}");
                    }
                    if !disk.has_crashed() {
                        break;
                    }
                    assert_recovers_from_either_ending(&disk, &model, second);
                }
            }
        });
    }
}

#[test]
fn any_failed_sync_is_survived_with_or_without_a_reboot() {
    for seed in seeds(5) {
        for failure in [SyncFailure::DropPages, SyncFailure::MarkClean] {
            for sync in 0.. {
                println!("seed {seed}, {failure:?} at sync {sync}");
                let disk = SimDisk::new(seed << 32 | sync);
                disk.fail_sync_at(sync, failure);
                let mut model = Model::default();
                let outcome = model.work(&disk, 300 + seed, STEPS);
                if disk.syncs() <= sync {
                    break;
                }
                assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Storage);
                assert_recovers_from_either_ending(&disk, &model, sync);
            }
        }
    }
}

#[test]
fn one_store_lives_through_a_long_series_of_faults() {
    for seed in seeds(40) {
        println!("seed {seed}");
        let (disk, mut dice, mut model) = (SimDisk::new(seed), Dice(seed), Model::default());
        for _ in 0..40 {
            match dice.below(4) {
                0 => disk.fail_sync_at(disk.syncs() + dice.below(8), SyncFailure::MarkClean),
                1 => disk.fail_sync_at(disk.syncs() + dice.below(8), SyncFailure::DropPages),
                _ => disk.crash_at(disk.operations() + dice.below(40)),
            }
            if let Err(error) = model.work(&disk, dice.below(1 << 30), STEPS) {
                assert_mentions(&error, &["simulated "]);
            }
            ENDINGS[dice.below(2) as usize](&disk);
        }
    }
}

#[test]
fn a_failed_sync_poisons_the_journal() {
    let disk = SimDisk::new(1);
    let (mut journal, _) = open(&disk);
    journal.roll().unwrap();
    append(&mut journal, b"unsure").unwrap();
    disk.fail_sync_at(disk.syncs(), SyncFailure::MarkClean);
    let error = journal.sync().unwrap_err();
    assert_eq!((error.kind(), error.is_retryable()), (ErrorKind::Storage, false));
    assert_mentions(&error, &[&segment_name(2), "open the store again"]);

    let operations = disk.operations();
    assert!(journal.sync().is_err());
    assert!(append(&mut journal, b"more").is_err());
    assert!(journal.make_room(0).is_err());
    assert!(journal.roll().is_err());
    assert!(journal.retire_oldest().is_err());
    assert!(journal.close().is_err());
    assert_eq!(disk.operations(), operations);
}

#[test]
fn a_batch_from_before_a_crash_cannot_follow_a_newer_one() {
    let disk = SimDisk::new(1);
    let (mut journal, _) = open(&disk);
    let before = disk.snapshot();
    append(&mut journal, b"lost").unwrap();
    append(&mut journal, b"stale").unwrap();
    let stale = disk.contents(&segment_name(1)).unwrap();

    let (mut journal, _) = open(&before);
    let newer = append(&mut journal, b"newer").unwrap();
    drop(journal);
    let mut bytes = before.contents(&segment_name(1)).unwrap();
    bytes[1024..1536].copy_from_slice(&stale[1024..1536]);
    before.set_contents(&segment_name(1), &bytes);
    assert_eq!(open(&before).1, newer);
}
