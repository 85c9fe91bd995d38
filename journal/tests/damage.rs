//! Damage is reported and changes nothing; salvage gets back what is whole.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "tests fail by panicking"
)]

mod support;

use jms_core::{Error, ErrorKind};
use jms_journal::disk::SimDisk;
use jms_journal::{self as journal, ByteRange, Journal, Options};
use support::*;

/// A sealed store whose live segments are 2, 3 and 4. Each has two batches of three groups of two
/// records. Returns the groups.
fn sealed_store() -> (SimDisk, Vec<Records>) {
    let (disk, mut dice, mut groups) = (SimDisk::new(1), Dice(1), Vec::new());
    let (mut journal, _) = open(&disk);
    append(&mut journal, b"retired").unwrap();
    for _ in 0..3 {
        journal.roll().unwrap();
        for _ in 0..2 {
            let batch = [(); 3].map(|()| vec![dice.payload(150), dice.payload(150)]);
            let records = append_groups(&mut journal, &batch).unwrap();
            groups.extend(records.chunks(2).map(<[_]>::to_vec));
            journal.sync().unwrap();
        }
    }
    journal.retire_oldest().unwrap();
    journal.close().unwrap();
    (disk, groups)
}

fn used_bytes(disk: &SimDisk) -> Vec<(u32, u64)> {
    open(&disk.snapshot()).0.segments().map(|info| (info.number, info.bytes)).collect()
}

/// Opening fails and changes nothing, and `check` names the same place. Returns the offset.
#[track_caller]
fn assert_damaged(disk: &SimDisk, file: &str) -> u64 {
    let operations = disk.operations();
    let (error, report) = (refusal(disk), check(disk));
    assert_eq!(error.kind(), ErrorKind::StoreDamaged, "{error}");
    assert!(report.damage.iter().all(|damage| damage.file == file), "{:?}", report.damage);
    let damage = &report.damage[0];
    assert_mentions(&error, &[&format!("{file} at offset {}:", damage.offset), "`jms repair`"]);
    assert_eq!(disk.operations(), operations);
    damage.offset
}

#[test]
fn check_describes_a_sound_store() {
    let (disk, groups) = sealed_store();
    let operations = disk.operations();
    let report = check(&disk);
    assert_eq!((report.segments, report.batches, report.records), (3, 6, 36));
    assert_eq!((report.sealed, report.store_id), (true, Some(ENTROPY)));
    assert!(report.torn_tail.is_none() && report.damage.is_empty() && report.lost.is_empty());
    assert_eq!(salvage(&disk), (report, groups.concat()));
    assert_eq!(disk.operations(), operations);
}

#[test]
fn a_flipped_bit_in_any_vouched_byte_is_reported_and_costs_at_most_its_group() {
    let (disk, groups) = sealed_store();
    for (number, used) in used_bytes(&disk) {
        let name = segment_name(number);
        for offset in 0..used {
            let bit = (offset % 7 + offset % 2) as u8;
            disk.flip_bit(&name, offset, bit);
            let reported = assert_damaged(&disk, &name);
            assert!(reported <= offset && offset - reported < 3 * SECTOR);

            let (hit, spared): (Vec<_>, Vec<_>) = groups.iter().cloned().partition(|group| {
                let bytes = group[0].0.offset..group[1].0.offset + group[1].0.len;
                group[0].0.segment == number && bytes.contains(&(offset as u32))
            });
            let (report, records) = salvage(&disk);
            assert_eq!((records, report.damage.len()), (spared.concat(), 1), "{name} at {offset}");
            if let [group] = &hit[..] {
                let (offset, bytes) = (group[0].0.offset, group[0].0.len + group[1].0.len);
                let (file, offset, bytes) = (name.clone(), offset.into(), bytes.into());
                assert_eq!(report.lost, [ByteRange { file, offset, bytes }]);
            }
            disk.flip_bit(&name, offset, bit);
        }
    }
}

#[test]
fn a_flipped_bit_in_the_store_file_is_damage_and_costs_nothing() {
    let (disk, groups) = sealed_store();
    for bit in 0..disk.contents("store").unwrap().len() as u64 * 8 {
        disk.flip_bit("store", bit / 8, bit as u8);
        assert_damaged(&disk, "store");
        assert_eq!(salvage(&disk).1, groups.concat());
        disk.flip_bit("store", bit / 8, bit as u8);
    }
}

#[test]
fn any_missing_file_is_reported() {
    let (whole, groups) = sealed_store();
    for (name, number) in
        [2, 3, 4].map(|n| (segment_name(n), n)).into_iter().chain([("store".into(), 0)])
    {
        let disk = whole.snapshot();
        disk.delete(&name);
        assert_damaged(&disk, &name);
        let mut others = groups.concat();
        others.retain(|(location, _)| location.segment != number);
        assert_eq!(salvage(&disk).1, others);
    }
}

#[test]
fn an_empty_store_that_lost_files_is_not_made_again() {
    let first = segment_name(1);
    for deleted in [vec!["store"], vec![&first], vec!["store", &first], vec!["store", "reserve"]] {
        let disk = SimDisk::new(1);
        drop(open(&disk));
        deleted.iter().for_each(|name| disk.delete(name));
        let before = files(&disk);
        assert_eq!(refusal(&disk).kind(), ErrorKind::StoreDamaged, "{deleted:?}");
        assert!(!check(&disk).damage.is_empty());
        assert_eq!(files(&disk), before);
    }
}

#[test]
fn a_segment_that_is_cut_short_is_reported() {
    let (disk, _) = sealed_store();
    for (number, used) in used_bytes(&disk) {
        let name = segment_name(number);
        let longest = if number == 4 { used } else { used - 1 };
        for len in (0..=longest).rev().step_by(128) {
            let disk = edited(&disk, &name, |bytes| bytes.truncate(len as usize));
            let error = refusal(&disk);
            assert_eq!(error.kind(), ErrorKind::StoreDamaged);
            assert_mentions(&error, &[&name]);
            assert!(salvage(&disk).0.lost.iter().any(|range| range.file == name));
        }
    }
}

#[test]
fn a_zeroed_end_of_any_segment_is_reported() {
    let (disk, _) = sealed_store();
    for (number, used) in used_bytes(&disk) {
        let name = segment_name(number);
        for from in (SECTOR as usize..used as usize).step_by(SECTOR as usize) {
            assert_damaged(&edited(&disk, &name, |bytes| bytes[from..].fill(0)), &name);
        }
    }
}

#[test]
fn a_new_segment_vouches_for_the_old_one_before_it_has_any_batch() {
    let disk = SimDisk::new(1);
    let (mut journal, _) = open(&disk);
    append(&mut journal, b"confirmed").unwrap();
    journal.roll().unwrap();
    let name = segment_name(1);
    assert_eq!(assert_damaged(&edited(&disk, &name, |bytes| bytes[512..].fill(0)), &name), 512);
}

#[test]
fn a_segment_in_the_wrong_place_is_reported() {
    let (disk, _) = sealed_store();
    let other = SimDisk::new(2);
    let mut journal =
        Journal::open(Box::new(other.clone()), small(), [7; 16], &mut |_, _| Ok(())).unwrap();
    (0..3).for_each(|_| journal.roll().unwrap());
    let name = segment_name(3);
    for stranger in [other.contents(&name), disk.contents(&segment_name(2))] {
        assert_damaged(&edited(&disk, &name, |bytes| *bytes = stranger.unwrap()), &name);
    }
}

#[test]
fn a_retired_segment_that_comes_back_is_deleted_unread() {
    let (disk, groups) = sealed_store();
    disk.set_contents(&segment_name(1), b"anything at all");
    assert_eq!(check(&disk).damage, []);
    assert_eq!(open(&disk).1, groups.concat());
    assert_eq!(disk.contents(&segment_name(1)), None);
}

#[test]
fn an_unvouched_bad_batch_is_saved_aside_once() {
    let disk = SimDisk::new(1);
    let (mut journal, _) = open(&disk);
    let kept = append(&mut journal, b"kept").unwrap();
    journal.sync().unwrap();
    append(&mut journal, b"torn").unwrap();
    append(&mut journal, b"after the tear").unwrap();
    drop(journal);
    disk.flip_bit(&segment_name(1), 1024 + 42, 0);
    let tail = disk.contents(&segment_name(1)).unwrap()[1024..2048].to_vec();

    let report = check(&disk);
    assert_eq!((report.damage, report.sealed), (vec![], false));
    let file = segment_name(1);
    assert_eq!(report.torn_tail, Some(ByteRange { file, offset: 1024, bytes: 1024 }));
    assert_eq!(salvage(&disk).1.last().unwrap().1, b"after the tear");

    let (journal, records) = open(&disk);
    let torn = journal.torn_tail().unwrap().clone();
    assert_eq!((records, torn.segment, torn.offset, torn.bytes), (kept, 1, 1024, 1024));
    disk.power_loss();
    assert_eq!(disk.contents(&torn.file.unwrap()), Some(tail));
    assert_eq!(open(&disk).0.torn_tail(), None);
}

#[test]
fn a_record_that_the_visitor_refuses_is_damage() {
    let (disk, groups) = sealed_store();
    let refused = groups[7][1].0;
    let mut visit = |at, _: &[u8]| match at == refused {
        true => Err(Error::new(ErrorKind::Other, "unknown record type")),
        false => Ok(()),
    };
    let error = Journal::open(Box::new(disk.clone()), small(), ENTROPY, &mut visit).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::StoreDamaged);
    let place = format!("{} at offset {}", segment_name(refused.segment), refused.offset);
    assert_mentions(&error, &[&place, "unknown record type"]);
    assert!(journal::check(&disk, &mut visit).unwrap().damage[0].to_string().contains(&place));
    assert_eq!(journal::salvage(&disk, &mut visit).unwrap_err().kind(), ErrorKind::Other);
}

#[test]
fn a_read_verifies_each_record() {
    let (disk, groups) = sealed_store();
    let (mut journal, _) = open(&disk);
    let (bad, neighbour) = (groups[0][1].0, groups[0][0].0);
    disk.flip_bit(&segment_name(2), (bad.offset + bad.len - 1).into(), 3);
    let error = read(&mut journal, &[neighbour, bad]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::StoreDamaged);
    assert_mentions(&error, &[&format!("{} at offset {}", segment_name(2), bad.offset)]);
    assert_eq!(read(&mut journal, &[neighbour]).unwrap(), groups[0][..1]);
}

#[test]
fn salvage_works_out_a_lost_salt() {
    let (disk, groups) = sealed_store();
    for number in [2, 4] {
        let disk = edited(&disk, &segment_name(number), |bytes| bytes[..512 + 32].fill(0xAA));
        assert_eq!(salvage(&disk).1, groups.concat());
    }
}

#[test]
fn salvage_needs_no_header_at_all() {
    let disk = SimDisk::new(1);
    let (mut journal, _) = open_with(&disk, Options::default()).unwrap();
    let records = [b"one", b"two"].map(|payload| append(&mut journal, payload).unwrap()).concat();
    journal.close().unwrap();
    disk.delete("store");
    let disk = edited(&disk, &segment_name(1), |bytes| bytes[..512].fill(0));
    assert_eq!(salvage(&disk).1, records);
}

#[test]
fn journal_bytes_inside_a_message_are_not_mistaken_for_records() {
    let disk = SimDisk::new(1);
    let (mut journal, _) = open(&disk);
    let inner = append(&mut journal, b"inner").unwrap();
    let mut copy = vec![1; 512 - 42];
    copy.extend(&disk.contents(&segment_name(1)).unwrap()[512..1024]);
    let outer = append(&mut journal, &copy).unwrap()[0].0;
    journal.close().unwrap();
    let until = outer.offset as usize + 10;
    let disk = edited(&disk, &segment_name(1), |bytes| bytes[1024..until].fill(0xFF));
    assert_eq!(salvage(&disk).1, inner);
}

#[test]
fn mangled_files_never_panic_or_invent_records() {
    let (whole, groups) = sealed_store();
    let (names, records) = (whole.file_names(), groups.concat());
    for seed in 0..2000 {
        let (mut dice, mut disk) = (Dice(seed), whole.snapshot());
        for _ in 0..=dice.below(3) {
            disk = edited(&disk, &names[dice.below(names.len() as u64) as usize], |bytes| {
                let mut place = || dice.below(bytes.len() as u64 + 1) as usize;
                let (from, to, elsewhere) = (place(), place(), place());
                let range = from.min(to)..from.max(to);
                match dice.below(6) {
                    0 => bytes.truncate(from),
                    1 => bytes[range].fill(0),
                    2 => bytes[range].fill(0xFF),
                    3 => drop(bytes.drain(range)),
                    4 => drop(bytes.splice(range, dice.payload(600))),
                    _ => drop(bytes.splice(elsewhere..elsewhere, bytes[range].to_vec())),
                }
            });
        }
        let Ok(report) = journal::check(&disk, &mut |_, _| Ok(())) else {
            // Some ruins of the store file cannot be told from a newer version.
            assert_mentions(&refusal(&disk), &["format version"]);
            continue;
        };
        let salvaged = salvage(&disk).1;
        assert!(salvaged.iter().all(|record| records.contains(record)), "seed {seed}");
        assert!(locations(&salvaged).is_sorted());
        assert_eq!(open_with(&disk, small()).is_ok(), report.damage.is_empty(), "seed {seed}");
    }
}
