//! The journal on the real file system.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "tests fail by panicking"
)]

mod support;

use std::fs;
use std::path::Path;

use jms_core::ErrorKind;
use jms_journal::disk::{Disk, FsDisk, SimDisk};
use jms_journal::{self as journal, Location, Options};
use support::*;

fn names(path: &Path) -> Vec<String> {
    let mut names = FsDisk::new(path).list().unwrap();
    names.sort();
    names
}

#[test]
fn records_of_every_size_come_back_in_order() {
    let root = tempfile::tempdir().unwrap();
    let disk = FsDisk::new(root.path().join("new/nested"));
    let options = Options { segment_bytes: 1 << 20, ..Options::default() };
    let (mut journal, mut records) = open_with(&disk, options).unwrap();
    let mut dice = Dice(1);
    // The last two batches outgrow the reader's buffer, with many records and with one.
    for (count, len) in [(1, 0), (500, 40), (9, 70_000), (3, 400_000), (50, 100_000), (1, 5 << 20)]
    {
        let payloads = (0..count).map(|_| [dice.payload(8), vec![7; len]].concat()).collect();
        records.extend(append_groups(&mut journal, &[payloads, vec![Vec::new()]]).unwrap());
        assert!(journal.make_room(0).unwrap());
    }
    assert!(read(&mut journal, &locations(&records)).unwrap() == records);
    let segments: Vec<_> = journal.segments().collect();
    journal.close().unwrap();

    // The store keeps the sector size that it was made with.
    let (mut journal, replayed) = open(&disk);
    assert!(replayed == records);
    assert_eq!(journal.store_id(), ENTROPY);
    assert!(journal.segments().zip(&segments).take(3).all(|(now, before)| now == *before));
    records.reverse();
    assert!(read(&mut journal, &locations(&records)).unwrap() == records);
}

#[test]
fn a_location_outside_the_log_is_refused() {
    let root = tempfile::tempdir().unwrap();
    let (mut journal, _) = open(&FsDisk::new(root.path()));
    let retired = append(&mut journal, b"old").unwrap()[0].0;
    read(&mut journal, &[retired]).unwrap();
    journal.roll().unwrap();
    journal.retire_oldest().unwrap();
    for location in [retired, Location { segment: 2, offset: u32::MAX, len: u32::MAX }] {
        assert_eq!(read(&mut journal, &[location]).unwrap_err().kind(), ErrorKind::InvalidArgument);
    }
    assert_eq!(names(root.path()), [&segment_name(2), "lock", "reserve", "store", "synced"]);
}

#[test]
fn a_store_has_one_owner() {
    let root = tempfile::tempdir().unwrap();
    let disk = FsDisk::new(root.path());
    let (journal, _) = open(&disk);
    let error = refusal(&disk);
    assert_eq!(error.kind(), ErrorKind::StoreLocked);
    assert_mentions(&error, &[&disk.display_name(), "already open"]);
    let error = journal::check(&disk, &mut |_, _| Ok(())).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::StoreLocked);

    if cfg!(unix) {
        fs::remove_file(root.path().join("lock")).unwrap();
        assert_eq!(refusal(&disk).kind(), ErrorKind::StoreLocked);
    }
    journal.close().unwrap();
    let before = names(root.path());
    assert!(check(&disk).sealed);
    assert_eq!(names(root.path()), before);
    drop(open(&disk));
    drop(open(&disk));
}

#[test]
fn someone_elses_directory_is_left_untouched() {
    for (name, is_directory) in [("notes.txt", false), ("store", false), ("store", true)] {
        let root = tempfile::tempdir().unwrap();
        let path = root.path().join(name);
        if is_directory { fs::create_dir(path) } else { fs::write(path, "a shopping list") }
            .unwrap();
        let disk = FsDisk::new(root.path());
        let error = refusal(&disk);
        assert_eq!(error.kind(), ErrorKind::Storage);
        assert_mentions(&error, &[&disk.display_name(), "not a message store", name]);
        assert_eq!(names(root.path()), [name]);
    }
}

#[test]
fn a_mount_point_or_a_dot_file_counts_as_empty() {
    let root = tempfile::tempdir().unwrap();
    fs::create_dir(root.path().join("lost+found")).unwrap();
    fs::write(root.path().join(".gitkeep"), "").unwrap();
    open(&FsDisk::new(root.path())).0.close().unwrap();
    fs::write(root.path().join("notes.txt"), "added later").unwrap();
    drop(open(&FsDisk::new(root.path())));
}

#[test]
fn a_path_that_is_a_file_is_refused() {
    let root = tempfile::tempdir().unwrap();
    let file = root.path().join("file");
    fs::write(&file, "precious").unwrap();
    for path in [file.clone(), file.join("below")] {
        let error = refusal(&FsDisk::new(&path));
        assert_eq!(error.kind(), ErrorKind::Storage);
        assert_mentions(&error, &[path.to_str().unwrap(), "not a directory"]);
    }
    assert_eq!(fs::read(file).unwrap(), b"precious");
}

#[test]
fn a_newer_version_is_refused_by_name() {
    let root = tempfile::tempdir().unwrap();
    for rest in [&[][..], &[9; 24], &[9; 100]] {
        fs::write(root.path().join("store"), [b"JMSSTORE\x03\0\0\0", rest].concat()).unwrap();
        let error = refusal(&FsDisk::new(root.path()));
        assert_eq!(error.kind(), ErrorKind::Storage);
        assert_mentions(&error, &["format version 3", "newer release"]);
        assert_eq!(names(root.path()), ["store"]);
    }
}

#[test]
fn checking_does_not_create_a_store() {
    let root = tempfile::tempdir().unwrap();
    for path in [root.path().to_owned(), root.path().join("absent")] {
        let error = journal::check(&FsDisk::new(path), &mut |_, _| Ok(())).unwrap_err();
        assert_mentions(&error, &["there is no store"]);
    }
    assert!(names(root.path()).is_empty());
}

#[test]
fn a_read_only_disk_can_be_checked_but_not_opened() {
    let (empty, used) = (SimDisk::new(1), SimDisk::new(2));
    open(&used).0.close().unwrap();
    for disk in [&empty, &used] {
        disk.set_read_only(true);
        let error = refusal(disk);
        assert_eq!(error.kind(), ErrorKind::Storage);
        assert_mentions(&error, &["cannot write to", "simulated-disk", "mount"]);
    }
    assert!(check(&used).sealed);
}

#[cfg(unix)]
mod unix {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn only_the_owner_can_read_a_new_store() {
        let root = tempfile::tempdir().unwrap();
        let path = root.path().join("data");
        open(&FsDisk::new(&path)).0.roll().unwrap();
        let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
        assert_eq!(mode(&path), 0o700);
        assert!(names(&path).iter().all(|name| mode(&path.join(name)) == 0o600));
    }

    #[test]
    fn a_directory_without_write_permission_is_refused() {
        for has_store in [false, true] {
            let root = tempfile::tempdir().unwrap();
            let disk = FsDisk::new(root.path());
            if has_store {
                open(&disk).0.close().unwrap();
            }
            let set_mode =
                |mode| fs::set_permissions(root.path(), fs::Permissions::from_mode(mode));
            set_mode(0o500).unwrap();
            // Permissions do not stop root, for whom the read-only disk above has to do.
            if disk.create(".probe").is_err() {
                let path = disk.display_name();
                assert_mentions(&refusal(&disk), &["cannot write to", &path, "let this user"]);
            }
            set_mode(0o700).unwrap();
        }
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn few_files_are_open_however_many_segments_there_are() {
        let root = tempfile::tempdir().unwrap();
        let (mut journal, mut records) = open(&FsDisk::new(root.path()));
        for _ in 0..20 {
            records.extend(append(&mut journal, b"record").unwrap());
            journal.roll().unwrap();
        }
        assert_eq!(read(&mut journal, &locations(&records)).unwrap(), records);
        let descriptors = fs::read_dir("/proc/self/fd").unwrap();
        let targets = descriptors.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
        assert!(targets.filter(|target| target.starts_with(root.path())).count() <= 10);
    }
}
