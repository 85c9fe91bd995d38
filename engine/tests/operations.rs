//! An operator's work on a simulated disk: moves through crashes, and backups beside a writer.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "test helpers")]

#[path = "../../journal/tests/support/mod.rs"]
mod journal_support;
#[allow(dead_code, unused_imports, reason = "the rest is for repairs")]
mod repair_support;

use std::io;
use std::sync::{Arc, Mutex};

use jms_core::backend::{Administer, BulkAction, BulkOperation, Command, Outcome, Reply};
use jms_core::{ErrorKind, Progress};
use jms_engine::disk::{Access, DirectoryLock, Disk, DiskFile, SimDisk};
use jms_engine::journal::{Options, back_up};
use jms_engine::maintenance::check;
use repair_support::{Store, repair, spoil};

fn administer(store: &mut Store, request: Administer) -> jms_core::Result<Reply> {
    store.try_call(Command::Administer(Box::new(request)))
}

fn move_in_fives(store: &mut Store) -> jms_core::Result<()> {
    let mut bulk = BulkOperation::new("from".parse()?, BulkAction::MoveTo("to".parse()?));
    bulk.limit = 5;
    loop {
        match administer(store, Administer::BulkOperation(bulk.clone()))? {
            Reply::Swept(step) if step.next.is_none() => return Ok(()),
            Reply::Swept(step) => bulk.from = step.next,
            _ => {}
        }
    }
}

fn texts() -> Vec<String> {
    (0..30).map(|n| format!("{n:0200}")).collect()
}

fn filled() -> SimDisk {
    let disk = SimDisk::new(1);
    let mut store = Store::open(&disk);
    texts().iter().for_each(|text| store.send("from", &[text]));
    store.close();
    disk
}

fn drained(store: &mut Store, queue: &str) -> Vec<String> {
    store.drain(queue).iter().map(|text| text.trim_end_matches('!').to_owned()).collect()
}

#[test]
fn a_power_loss_anywhere_in_a_move_leaves_each_message_in_one_queue() {
    let (original, mut cut_midway) = (filled(), 0);
    for operation in 0.. {
        let disk = original.snapshot();
        disk.reseed(operation);
        let mut store = Store::open(&disk);
        disk.crash_at(disk.operations() + operation);
        if move_in_fives(&mut store).is_ok() {
            break;
        }
        drop(store);
        disk.power_loss();
        let mut store = Store::open(&disk);
        let (moved, left) = (drained(&mut store, "to"), drained(&mut store, "from"));
        cut_midway += usize::from(!moved.is_empty() && !left.is_empty());
        assert_eq!([moved, left].concat(), texts(), "at operation {operation}");
    }
    assert!(cut_midway > 5, "only {cut_midway} crashes came in the middle");
}

#[test]
fn a_full_disk_refuses_a_move_and_allows_a_purge() {
    let disk = filled();
    let mut store = Store::open(&disk);
    disk.set_capacity(Some(disk.used_bytes()));
    let filler = "x".repeat(200);
    while store.try_send("filler", &filler).is_ok() {}
    assert_eq!(move_in_fives(&mut store).unwrap_err().kind(), ErrorKind::ResourceAllocation);
    let purge = BulkOperation::new("filler".parse().unwrap(), BulkAction::Purge);
    administer(&mut store, Administer::BulkOperation(purge)).unwrap();
    assert_eq!([drained(&mut store, "to"), drained(&mut store, "from")].concat(), texts());
    assert_eq!(store.drain("filler"), [""; 0]);
}

#[test]
fn a_pause_outlasts_compaction_and_repair() {
    let disk = SimDisk::new(1);
    let mut store = Store::open(&disk);
    let destination = "held".parse().unwrap();
    administer(&mut store, Administer::SetPaused { destination, is_paused: true }).unwrap();
    store.send("held", &["waiting"]);
    let first_segment = journal_support::segment_name(1);
    while disk.file_names().contains(&first_segment) {
        store.send("busy", &[&"x".repeat(500)]);
        store.settle("busy", 1, Outcome::Acknowledge);
    }
    store.send("other", &["spoilt"]);
    store.close();
    spoil(&disk, b"spoilt", 0);
    repair(&disk).unwrap().unwrap();
    assert_eq!(Store::open(&disk).drain("held"), [""; 0]);
}

/// Keeps ten numbers in a queue: each transaction takes the lowest, and adds the next.
struct Writer {
    store: Store,
    next: u64,
    /// The reads for each of its transactions, on average.
    pace: u64,
    reads: u64,
}

const WINDOW: u64 = 10;
/// Enough for the writer to overtake the reader.
const BURST: u64 = 8;

impl Writer {
    fn start(disk: &SimDisk, pace: u64) -> Self {
        let options = Options { segment_bytes: 128 << 10, ..journal_support::small() };
        let mut store = Store::open_at(Box::new(disk.clone()), options, 1000).unwrap();
        (0..WINDOW).for_each(|n| store.send("q", &[&format!("{n:0700}")]));
        Self { store, next: WINDOW, pace, reads: 0 }
    }

    fn notice_read(&mut self) {
        self.reads += 1;
        for _ in 0..if self.reads.is_multiple_of(self.pace * BURST) { BURST } else { 0 } {
            let (taken, text) = (self.store.take("q", 1), format!("{:0700}", self.next));
            self.store.commit(|store, commit| {
                commit.acknowledged.push(taken[0].tag);
                commit.sends.push(store.outgoing("q", &text));
            });
            self.next += 1;
        }
    }
}

/// A disk, or one of its files, on which the writer goes on between reads.
struct Busy<T>(T, Arc<Mutex<Writer>>);

impl<T> Busy<T> {
    fn after_the_writer(&self) -> &T {
        self.1.lock().unwrap().notice_read();
        &self.0
    }
}

fn unexpected<T>() -> io::Result<T> {
    panic!("a reader changed the store")
}

impl Disk for Busy<SimDisk> {
    fn display_name(&self) -> String {
        self.0.display_name()
    }

    fn list(&self) -> io::Result<Vec<String>> {
        self.after_the_writer().list()
    }

    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(Busy(self.after_the_writer().open(name, access)?, self.1.clone())))
    }

    fn lock(&self, access: Access) -> io::Result<DirectoryLock> {
        self.0.lock(access)
    }

    fn create_dir(&self) -> io::Result<()> {
        unexpected()
    }

    fn create(&self, _: &str) -> io::Result<Box<dyn DiskFile>> {
        unexpected()
    }

    fn remove(&self, _: &str) -> io::Result<()> {
        unexpected()
    }

    fn rename(&self, _: &str, _: &str) -> io::Result<()> {
        unexpected()
    }

    fn sync_dir(&self) -> io::Result<()> {
        unexpected()
    }
}

impl DiskFile for Busy<Box<dyn DiskFile>> {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.after_the_writer().read_at(offset, buffer)
    }

    fn len(&self) -> io::Result<u64> {
        self.after_the_writer().len()
    }

    fn write_at(&self, _: u64, _: &[u8]) -> io::Result<()> {
        unexpected()
    }

    fn set_len(&self, _: u64) -> io::Result<()> {
        unexpected()
    }

    fn sync(&self) -> io::Result<()> {
        unexpected()
    }
}

#[test]
fn a_backup_beside_a_writer_has_whole_transactions_and_all_that_was_confirmed() {
    for pace in [11, 17, 29] {
        let disk = SimDisk::new(pace);
        let writer = Arc::new(Mutex::new(Writer::start(&disk, pace)));
        let busy = Busy(disk.clone(), writer.clone());
        for round in 0..25 {
            let (confirmed, copy) = (writer.lock().unwrap().next, SimDisk::new(round));
            back_up(&busy, &copy, &Progress::new()).unwrap();
            copy.power_loss();
            assert_eq!(check(&copy).unwrap().journal.torn_tail, None);
            let numbers: Vec<u64> =
                drained(&mut Store::open(&copy), "q").iter().map(|n| n.parse().unwrap()).collect();
            assert_eq!(numbers, Vec::from_iter(numbers[0]..numbers[0] + WINDOW));
            assert!(numbers[0] + WINDOW >= confirmed, "{numbers:?} lacks {confirmed}");
            let checked = check(&busy).unwrap();
            assert!(checked.is_healthy(), "{checked}");
        }
        let first_segment = journal_support::segment_name(1);
        assert!(!disk.file_names().contains(&first_segment), "nothing was compacted");
    }
}

#[test]
fn a_backup_that_is_cut_short_never_opens_as_a_smaller_store() {
    let original = filled();
    for operation in 0.. {
        let copy = SimDisk::new(operation);
        copy.crash_at(operation);
        let is_whole = back_up(&original, &copy, &Progress::new()).is_ok();
        copy.power_loss();
        if check(&copy).is_ok_and(|checked| checked.is_healthy()) {
            assert_eq!(drained(&mut Store::open(&copy), "from"), texts());
        } else {
            assert!(!is_whole);
        }
        if is_whole {
            break;
        }
    }
}

#[test]
fn a_damaged_or_stopped_backup_is_removed() {
    let (original, copy, stopped) = (filled(), SimDisk::new(1), Progress::new());
    stopped.stop();
    assert_eq!(back_up(&original, &copy, &stopped).unwrap_err().kind(), ErrorKind::IllegalState);
    spoil(&original, texts()[7].as_bytes(), 0);
    assert_eq!(
        back_up(&original, &copy, &Progress::new()).unwrap_err().kind(),
        ErrorKind::StoreDamaged
    );
    assert!(copy.file_names().iter().all(|name| name == "lock"), "{:?}", copy.file_names());
}
