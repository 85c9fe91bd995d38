//! A log that has lost its end is damaged, and one that a power cut has shortened is not.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "test helpers")]

#[path = "../../journal/tests/support/mod.rs"]
mod journal_support;
#[allow(dead_code, unused_imports, reason = "the rest is for some repairs")]
mod repair_support;

use jms_core::{ErrorKind, Progress};
use jms_engine::disk::SimDisk;
use jms_engine::journal::back_up;
use jms_engine::maintenance::check;
use jms_engine::{Settings, SyncMode};
use journal_support::{SECTOR, assert_mentions, edited, files, segment_name, small};
use repair_support::{Store, find, repair};

const MODES: [SyncMode; 3] = [SyncMode::Always, SyncMode::Interval, SyncMode::Never];

fn open(disk: &SimDisk, sync: SyncMode) -> Store {
    let mut settings = Settings::default();
    settings.sync = sync;
    Store::open_with(Box::new(disk.clone()), small(), settings, 1000).unwrap()
}

/// A copy with zeros from the batch that holds `text` to the end of its segment.
fn zeroed_from(disk: &SimDisk, text: &str) -> (SimDisk, String) {
    let (name, offset) = find(disk, text.as_bytes(), 0);
    (edited(disk, &name, |bytes| bytes[(offset - offset % SECTOR) as usize..].fill(0)), name)
}

/// Opening, checking and backing up all name the file, and change nothing. A repair admits a loss
/// there, and this gives what it kept.
#[track_caller]
fn assert_reported(disk: &SimDisk, name: &str) -> Vec<String> {
    let before = files(disk);
    let backup = back_up(disk, &SimDisk::new(1), &Progress::new());
    for error in [Store::try_open(disk).err().unwrap(), backup.unwrap_err()] {
        assert_eq!(error.kind(), ErrorKind::StoreDamaged);
        assert_mentions(&error, &[".journal at offset"]);
    }
    assert!(check(disk).unwrap().journal.damage.iter().any(|damage| damage.file == name));
    assert!(files(disk) == before);

    let report = repair(disk).unwrap().unwrap();
    assert!(report.all_flagged && report.lost.iter().any(|lost| lost.file == name), "{report}");
    Store::open(disk).drain("q")
}

#[test]
fn zeros_over_the_end_are_reported_after_a_clean_close() {
    for sync in MODES {
        let disk = SimDisk::new(1);
        for text in ["first", "second", "third"] {
            let mut store = open(&disk, sync);
            store.send("q", &[text]);
            store.close();
        }
        disk.power_loss();
        // What is left ends with the seal of the close before.
        let (harmed, name) = zeroed_from(&disk, "third");
        assert_eq!(assert_reported(&harmed, &name), ["first!", "second!"]);
        assert_eq!(assert_reported(&zeroed_from(&disk, "first").0, &name), [""; 0]);
    }
}

#[test]
fn zeros_over_what_was_confirmed_a_second_before_a_crash_are_reported() {
    for sync in [SyncMode::Always, SyncMode::Interval] {
        let disk = SimDisk::new(1);
        let mut store = open(&disk, sync);
        store.send("q", &["first"]);
        store.pass_time(1100).unwrap();
        store.send("q", &["second"]);
        store.pass_time(1000).unwrap();
        disk.power_loss();
        let (harmed, name) = zeroed_from(&disk, "second");
        assert_eq!(assert_reported(&harmed, &name), ["first!"]);
    }
}

#[test]
fn what_a_recovery_found_is_vouched_for_at_once() {
    let disk = SimDisk::new(1);
    Store::open(&disk).send("q", &["first", "second"]);
    drop(Store::open(&disk));
    disk.power_loss();
    let (harmed, name) = zeroed_from(&disk, "second");
    assert_eq!(assert_reported(&harmed, &name), ["first!"]);
}

#[test]
fn a_last_segment_is_missed_even_if_the_connection_to_it_is_gone_too() {
    let (disk, last) = (SimDisk::new(1), segment_name(2));
    let mut store = Store::open(&disk);
    store.send("q", &["first"]);
    let before_the_roll = disk.contents(&segment_name(1)).unwrap();
    while disk.contents(&last).is_none() {
        store.send("q", &["more"]);
    }
    store.close();
    disk.set_contents(&segment_name(1), &before_the_roll);
    disk.delete(&last);
    assert_eq!(assert_reported(&disk, &last), ["first!"]);
}

#[test]
fn a_backup_is_healthy_and_vouches_for_its_own_end() {
    let (disk, copy) = (SimDisk::new(1), SimDisk::new(2));
    let mut store = Store::open(&disk);
    store.send("q", &["first", "second"]);
    back_up(&disk, &copy, &Progress::new()).unwrap();
    copy.power_loss();
    assert_eq!(Store::open(&copy.snapshot()).drain("q"), ["first", "second"]);
    let (harmed, name) = zeroed_from(&copy, "second");
    assert_eq!(assert_reported(&harmed, &name), ["first!"]);
}

#[test]
fn harm_to_the_synced_file_alone_loses_nothing() {
    let disk = SimDisk::new(1);
    let mut store = Store::open(&disk);
    store.send("q", &["first"]);
    store.close();
    for offset in 0..2 * SECTOR {
        disk.flip_bit("synced", offset, 0);
        assert_eq!(journal_support::check(&disk).damage, []);
        disk.flip_bit("synced", offset, 0);
    }

    let blank = edited(&disk, "synced", |bytes| bytes.fill(0));
    assert_mentions(&Store::try_open(&blank).err().unwrap(), &["synced at offset 0"]);
    assert_eq!(repair(&blank).unwrap().unwrap().lost, []);
    assert_eq!(Store::open(&blank).drain("q"), ["first"]);

    // A full disk has no room for a new one, but the reserve has.
    disk.delete("synced");
    disk.set_capacity(Some(disk.used_bytes()));
    Store::open(&disk).close();
    disk.set_capacity(None);
    assert_reported(&zeroed_from(&disk, "first").0, &segment_name(1));
}

#[test]
fn a_power_cut_is_never_taken_for_damage() {
    for sync in MODES {
        for operation in 0.. {
            let disk = SimDisk::new(operation);
            let mut store = open(&disk, sync);
            disk.crash_at(disk.operations() + operation);
            let lived = (0..24).try_for_each(|_| {
                store.try_send("q", "text")?;
                store.pass_time(300)
            });
            disk.power_loss();
            let checked = check(&disk).unwrap();
            assert!(checked.is_healthy(), "{sync:?}, at operation {operation}: {checked}");
            if lived.is_ok() {
                break;
            }
        }
    }
}

#[test]
fn a_busy_store_adds_two_syncs_a_second_and_an_idle_one_none() {
    let syncs_for_ten_sends = |pause: u64| {
        let disk = SimDisk::new(1);
        let mut store = Store::open(&disk);
        for _ in 0..10 {
            store.send("q", &["text"]);
            store.pass_time(pause).unwrap();
        }
        let busy = disk.syncs();
        store.pass_time(1000).unwrap();
        let operations = disk.operations();
        store.pass_time(60_000).unwrap();
        assert_eq!(disk.operations(), operations);
        busy
    };
    assert_eq!(syncs_for_ten_sends(100), syncs_for_ten_sends(0) + 2);
}
