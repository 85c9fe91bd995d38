//! Allocation, rolling, and life on a full disk.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "tests fail by panicking"
)]

mod support;

use jms_core::ErrorKind;
use jms_journal::disk::SimDisk;
use jms_journal::{Batch, Journal, MAX_BATCH_BYTES, Options};
use support::*;

const FRAME: u64 = 10;

fn file_len(disk: &SimDisk, name: &str) -> u64 {
    disk.contents(name).unwrap().len() as u64
}

fn assert_reserve_is_whole(disk: &SimDisk, journal: &Journal) {
    let largest = journal.segments().map(|segment| segment.bytes).max().unwrap();
    assert!(file_len(disk, "reserve") >= largest + small().reserve_slack);
    assert_eq!(journal.spare(), None);
}

/// Appends for as long as the reserve can be kept, as producers do.
fn fill(disk: &SimDisk, journal: &mut Journal) -> Records {
    let mut records = Vec::new();
    while journal.make_room(900 + FRAME).unwrap() {
        assert_reserve_is_whole(disk, journal);
        records.extend(append(journal, &[records.len() as u8; 900]).unwrap());
        journal.sync().unwrap();
    }
    records
}

#[test]
fn a_new_store_takes_seven_syncs_and_little_space() {
    let disk = SimDisk::new(1);
    let (journal, _) = open_with(&disk, Options::default()).unwrap();
    assert_eq!(disk.syncs(), 7);
    assert!(disk.used_bytes() < 408 << 10 && journal.room() > 48 << 10);
}

#[test]
fn room_is_exactly_what_one_write_can_take() {
    for (extra, is_one_write) in [(0, true), (1, false)] {
        let disk = SimDisk::new(1);
        let (mut journal, _) = open(&disk);
        assert!(journal.make_room(3000).unwrap());
        let (room, operations) = (journal.room(), disk.operations());
        assert!(room >= 3000);
        append(&mut journal, &vec![1; (room + extra - FRAME) as usize]).unwrap();
        assert_eq!(disk.operations() == operations + 1, is_one_write);
    }
}

#[test]
fn calls_with_nothing_to_do_leave_the_disk_alone() {
    let disk = SimDisk::new(1);
    let (mut journal, _) = open(&disk);
    assert!(journal.make_room(1000).unwrap());
    let operations = disk.operations();
    assert!(journal.make_room(1000).unwrap());
    assert!(!journal.make_room(MAX_BATCH_BYTES + 1).unwrap());
    journal.append(&mut Batch::default()).unwrap();
    journal.sync().unwrap();
    drop(journal);
    assert_eq!(disk.operations(), operations);
}

#[test]
fn steps_double_and_appends_never_have_to_allocate() {
    let disk = SimDisk::new(1);
    let options = Options { segment_bytes: 1 << 20, largest_allocation: 64 << 10, ..small() };
    let (mut journal, _) = open_with(&disk, options).unwrap();
    let mut lengths = vec![file_len(&disk, &segment_name(1))];
    while journal.used_bytes() < 200 << 10 {
        assert!(journal.make_room(0).unwrap());
        lengths.push(file_len(&disk, &segment_name(1)));
        let operations = disk.operations();
        append(&mut journal, b"small").unwrap();
        assert_eq!(disk.operations(), operations + 1);
    }
    lengths.dedup();
    // Each step may also cover the quarter step that set it off.
    let steps = lengths.windows(2).map(|pair| 1 << ((pair[1] - pair[0]) >> 10).ilog2());
    assert_eq!(steps.take(7).collect::<Vec<_>>(), [2, 4, 8, 16, 32, 64, 64]);
}

#[test]
fn a_refusal_gives_back_what_it_took() {
    let disk = SimDisk::new(1);
    let (mut journal, _) = open(&disk);
    let used = disk.used_bytes();
    disk.set_capacity(Some(used + (30 << 10)));
    for wanted in [20 << 10, 100 << 10] {
        assert!(!journal.make_room(wanted).unwrap());
        assert_eq!(disk.used_bytes(), used);
        assert_reserve_is_whole(&disk, &journal);
    }
    let error = append(&mut journal, &[1; 100 << 10]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ResourceAllocation);
    assert_mentions(&error, &["simulated-disk", "free some space"]);
    assert_eq!(disk.used_bytes(), used);
    assert_reserve_is_whole(&disk, &journal);

    assert!(journal.make_room(10 << 10).unwrap());
    let records = append(&mut journal, b"still works").unwrap();
    journal.close().unwrap();
    assert_eq!(open(&disk).1, records);
}

#[test]
fn a_full_disk_can_be_compacted_drained_and_filled_again() {
    for capacity in (50..80).map(|kib| kib * 1024 + 100) {
        let disk = SimDisk::new(capacity);
        disk.set_capacity(Some(capacity));
        let (mut journal, _) = open(&disk);
        let records = fill(&disk, &mut journal);
        // Someone else takes whatever is left.
        disk.set_capacity(Some(disk.used_bytes()));

        // The worst case for compaction: all of the oldest segment is live.
        let live: Vec<_> = records.iter().filter(|(at, _)| at.segment == 1).collect();
        let copies = live.iter().map(|(_, payload)| payload.clone()).collect();
        append_groups(&mut journal, &[copies]).unwrap();
        assert!(journal.spare().is_some());
        journal.retire_oldest().unwrap();

        journal.roll().unwrap();
        let fresh = journal.active_segment();
        while journal.oldest_segment() < fresh {
            for _ in 0..4 {
                append(&mut journal, b"acknowledgement").unwrap();
                journal.make_room(0).unwrap();
            }
            journal.retire_oldest().unwrap();
        }
        assert!(!fill(&disk, &mut journal).is_empty());
    }
}

#[test]
fn the_reserve_is_spent_to_the_end_while_segments_keep_rolling() {
    let disk = SimDisk::new(1);
    let options = Options { reserve_slack: 64 << 10, ..small() };
    let (mut journal, _) = open_with(&disk, options).unwrap();
    disk.set_capacity(Some(disk.used_bytes()));
    let (mut records, mut estimates) = (Vec::new(), Vec::new());
    let error = loop {
        match append(&mut journal, b"acknowledgement") {
            Ok(appended) => records.extend(appended),
            Err(error) => break error,
        }
        journal.make_room(0).unwrap();
        estimates.extend(journal.spare().map(|spare| (spare, journal.used_bytes())));
    };
    assert_eq!(error.kind(), ErrorKind::ResourceAllocation);
    assert!(journal.used_bytes() > 64 << 10 && estimates.len() > 100);
    assert!(journal.segments().all(|segment| segment.bytes <= (8 << 10) + 4 * SECTOR));
    for (spare, used) in estimates {
        assert!(spare.abs_diff(journal.used_bytes() - used) <= 8 * SECTOR);
    }

    // With nothing left, the store can still retire a segment, close and open.
    let before = journal.spare().unwrap();
    journal.retire_oldest().unwrap();
    assert!(journal.spare().unwrap() >= before + (7 << 10));
    disk.set_capacity(Some(disk.used_bytes()));
    journal.close().unwrap();
    let (mut journal, replayed) = open_with(&disk, options).unwrap();
    records.retain(|(at, _)| at.segment > 1);
    assert_eq!(replayed, records);
    assert!(journal.spare().is_some() && !journal.make_room(0).unwrap());

    disk.set_capacity(None);
    assert!(journal.make_room(0).unwrap());
    assert_eq!(journal.spare(), None);
}

#[test]
fn a_torn_tail_is_saved_at_the_cost_of_the_reserve_or_else_dropped() {
    let disk = SimDisk::new(1);
    let (mut journal, _) = open(&disk);
    let torn = append(&mut journal, &[1; 2000]).unwrap()[0].0;
    drop(journal);
    disk.flip_bit(&segment_name(1), torn.offset.into(), 0);

    let hopeless = disk.snapshot();
    hopeless.delete("reserve");
    hopeless.set_capacity(Some(hopeless.used_bytes()));
    assert_eq!(open(&hopeless).0.torn_tail().unwrap().file, None);
    assert_eq!(open(&hopeless).0.torn_tail(), None);

    disk.set_capacity(Some(disk.used_bytes()));
    let (journal, _) = open(&disk);
    assert_eq!(file_len(&disk, journal.torn_tail().unwrap().file.as_ref().unwrap()), 2048);
    assert!(journal.spare().is_some());
}

#[test]
fn a_store_that_could_not_be_created_for_lack_of_space_can_be_later() {
    let disk = SimDisk::new(1);
    disk.set_capacity(Some(1000));
    assert_eq!(refusal(&disk).kind(), ErrorKind::ResourceAllocation);
    disk.set_capacity(None);
    assert_eq!(open(&disk).1, []);
}

#[test]
fn the_reserve_shrinks_once_a_huge_segment_is_gone() {
    let disk = SimDisk::new(1);
    let (mut journal, _) = open(&disk);
    append(&mut journal, &vec![1; 200 << 10]).unwrap();
    assert!(journal.make_room(0).unwrap());
    assert_reserve_is_whole(&disk, &journal);
    assert_eq!(journal.used_bytes(), journal.segments().map(|segment| segment.bytes).sum::<u64>());
    journal.retire_oldest().unwrap();
    assert!(disk.used_bytes() < 32 << 10);
    assert_eq!(journal.retire_oldest().unwrap_err().kind(), ErrorKind::IllegalState);
}

#[test]
fn extreme_sizes_are_brought_into_range() {
    let disk = SimDisk::new(1);
    let error = open_with(&disk, Options { sector_bytes: 1000, ..small() }).unwrap_err();
    assert_eq!((error.kind(), disk.operations()), (ErrorKind::InvalidConfiguration, 0));

    let least = Options {
        segment_bytes: 0,
        first_allocation: 0,
        largest_allocation: 0,
        sector_bytes: 512,
        reserve_slack: 0,
    };
    let most = Options { segment_bytes: u64::MAX, largest_allocation: u64::MAX, ..small() };
    for options in [least, most] {
        let disk = SimDisk::new(1);
        open_with(&disk, options).unwrap().0.close().unwrap();
        let (mut journal, mut records) = open_with(&disk, options).unwrap();
        for _ in 0..5 {
            records.extend(append(&mut journal, b"record").unwrap());
            assert!(journal.make_room(100).unwrap());
        }
        journal.close().unwrap();
        assert_eq!(open(&disk).1, records);
    }
}
