//! The simulated disk really does the harm that the other tests count on.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "tests fail by panicking"
)]

use std::collections::BTreeSet;

use jms_journal::disk::{Disk, DiskFile, SimDisk, SyncFailure};

/// A durable file of two sectors of ones, overwritten with twos that are not synced.
fn overwritten(seed: u64) -> (SimDisk, Box<dyn DiskFile>) {
    let disk = SimDisk::new(seed);
    let file = disk.create("file").unwrap();
    file.write_at(0, &[1; 1024]).unwrap();
    file.sync().unwrap();
    disk.sync_dir().unwrap();
    file.write_at(0, &[2; 1024]).unwrap();
    (disk, file)
}

fn fates(disk: &SimDisk) -> Vec<&'static str> {
    let fate = |sector: &[u8]| match sector {
        _ if sector == [1; 512] => "lost",
        _ if sector == [2; 512] => "kept",
        _ => "torn",
    };
    disk.contents("file").unwrap().chunks(512).map(fate).collect()
}

#[test]
fn unsynced_sectors_outlive_a_kill_and_meet_every_fate_in_a_power_loss() {
    let outcomes = (0..300).map(|seed| {
        let (disk, file) = overwritten(seed);
        disk.kill();
        assert!(file.sync().is_err());
        assert_eq!(fates(&disk), ["kept", "kept"]);
        let twin = disk.snapshot();
        disk.power_loss();
        twin.power_loss();
        assert_eq!(disk.contents("file"), twin.contents("file"));
        fates(&disk)
    });
    assert_eq!(outcomes.collect::<BTreeSet<_>>().len(), 9);
}

#[test]
fn unsynced_names_are_kept_or_lost_independently() {
    let outcomes = (0..100).map(|seed| {
        let (disk, _) = overwritten(seed);
        disk.rename("file", "renamed").unwrap();
        disk.create("new").unwrap();
        disk.power_loss();
        disk.file_names().join(" ")
    });
    let outcomes: BTreeSet<_> = outcomes.collect();
    assert_eq!(Vec::from_iter(outcomes), ["file", "file new", "new renamed", "renamed"]);
}

#[test]
fn a_second_sync_does_not_make_up_for_a_failed_one() {
    for failure in [SyncFailure::DropPages, SyncFailure::MarkClean] {
        let outcomes = (0..50).map(|seed| {
            let (disk, file) = overwritten(seed);
            disk.fail_sync_at(disk.syncs(), failure);
            assert!(file.sync().is_err());
            file.sync().unwrap();
            let cached = fates(&disk);
            disk.power_loss();
            match failure {
                SyncFailure::DropPages => assert_eq!(cached, fates(&disk)),
                SyncFailure::MarkClean => assert_eq!(cached, ["kept", "kept"]),
            }
            fates(&disk)
        });
        assert_eq!(outcomes.collect::<BTreeSet<_>>().len(), 4);
    }
}
