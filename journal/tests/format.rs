//! The bytes of each format version. Stores out there hold them, so they never change.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "tests fail by panicking"
)]

mod support;

use jms_journal::disk::SimDisk;
use support::*;

// One entry a sector, without its padding of zeros.

const STORE_1: &[&str] =
    &["4a4d5353 544f5245 01000000 00020000 30313233 34353637 38396162 63646566 \
     0f6228ae"];

const STORE_2: &[&str] =
    &["4a4d5353 544f5245 02000000 00020000 30313233 34353637 38396162 63646566 \
     27cb36f6"];

const SEGMENT_2: &[&str] = &[
    "4a4d534a 4f55524e 01000000 00020000 30313233 34353637 38396162 63646566 \
     02000000 50d564ef 01000000 00020000 3303bfaa",
    "4a4d5342 01000000 24000000 cf900812 01000000 00020000 00000000 613d4fc1 \
     10cb671e 054d0300 00406f6e 65f9b270 57fa6303 00008074 776f7477 07c44aa0 \
     000000c0",
    "4a4d5342 04000000 00000000 00000000 01000000 00040000 613d4fc1 984cd187",
];

const SEGMENT_3: &[&str] = &[
    "4a4d534a 4f55524e 01000000 00020000 30313233 34353637 38396162 63646566 \
     03000000 c1440c41 01000000 00040000 0d13ef01",
    "4a4d5342 02000000 00000000 00000000 02000000 00020000 00000000 1d723805",
    "4a4d5342 03000000 00000000 00000000 02000000 00040000 1d723805 cf0467c9",
    "",
];

const SYNCED: &[&str] = &[
    "4a4d5353 594e4344 01000000 00020000 30313233 34353637 38396162 63646566 \
     01000000 00020000 01000000 c0146636",
    "4a4d5353 594e4344 01000000 00020000 30313233 34353637 38396162 63646566 \
     03000000 00060000 02000000 a201a73c",
];

fn bytes(sectors: &[&str], padded_to: usize) -> Vec<u8> {
    let sector = |text: &&str| {
        let digits: Vec<_> = text.chars().filter_map(|digit| digit.to_digit(16)).collect();
        let mut bytes: Vec<_> =
            digits.chunks(2).map(|pair| (pair[0] * 16 + pair[1]) as u8).collect();
        bytes.resize(padded_to, 0);
        bytes
    };
    sectors.iter().flat_map(sector).collect()
}

fn golden_files(store: &[&str]) -> [(String, Vec<u8>); 3] {
    [
        ("store".to_owned(), bytes(store, 36)),
        (segment_name(2), bytes(SEGMENT_2, 512)),
        (segment_name(3), bytes(SEGMENT_3, 512)),
    ]
}

#[test]
fn version_2_is_what_gets_written() {
    let disk = SimDisk::new(1);
    let (mut journal, _) = open(&disk);
    journal.roll().unwrap();
    append_groups(&mut journal, &[vec![b"one".to_vec(), b"two".to_vec()], vec![vec![]]]).unwrap();
    journal.roll().unwrap();
    journal.retire_oldest().unwrap();
    journal.close().unwrap();
    for (name, golden) in golden_files(STORE_2) {
        let written = disk.contents(&name).unwrap();
        let (start, rest) = written.split_at(golden.len());
        assert_eq!(start, golden, "{name}");
        assert!(rest.iter().all(|byte| *byte == 0));
    }
    assert_eq!(disk.contents("synced").unwrap(), bytes(SYNCED, 512));
}

fn store_of_version_1(seed: u64) -> SimDisk {
    let disk = SimDisk::new(seed);
    for (name, golden) in golden_files(STORE_1) {
        disk.set_contents(&name, &golden);
    }
    disk
}

#[test]
fn version_1_opens_and_is_upgraded_but_not_by_a_check() {
    let disk = store_of_version_1(1);
    assert!(check(&disk).sealed);
    assert_eq!(disk.contents("store").unwrap(), bytes(STORE_1, 36));
    let (journal, records) = open(&disk);
    assert_eq!(disk.contents("store").unwrap(), bytes(STORE_2, 36));
    let found: Vec<_> =
        records.iter().map(|(at, payload)| (at.segment, at.offset, at.len, &payload[..])).collect();
    assert_eq!(found, [(2, 544, 13, &b"one"[..]), (2, 557, 13, b"two"), (2, 570, 10, b"")]);
    assert_eq!((journal.oldest_segment(), journal.active_segment()), (2, 3));
}

#[test]
fn an_upgrade_survives_a_power_loss_at_any_operation() {
    for operation in 0.. {
        let disk = store_of_version_1(operation);
        disk.crash_at(disk.operations() + operation);
        let opened = open_with(&disk, small());
        if !disk.has_crashed() {
            assert!(opened.is_ok() && operation > 0);
            return;
        }
        drop(opened);
        disk.power_loss();
        assert_eq!(open(&disk).1.len(), 3, "operation {operation}");
        assert_eq!(disk.contents("store").unwrap(), bytes(STORE_2, 36));
    }
}
