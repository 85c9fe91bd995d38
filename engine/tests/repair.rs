//! Checking and repairing stores that a real engine wrote.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "test helpers")]

#[path = "../../journal/tests/support/mod.rs"]
mod journal_support;
mod repair_support;

use jms_core::backend::{Command, Dedup, Outcome, RecordChange, Reply, ScheduleChange};
use jms_core::{ErrorKind, Message, Recurrence, Schedule, Start, Subscription};
use jms_engine::disk::{Disk, FsDisk, SimDisk};
use jms_engine::maintenance::{self, Change, QueueName, Repaired, check};
use journal_support::{append_groups, assert_mentions, files, salvage, segment_name};
use repair_support::{Store, repair, spoil};

const TRANSFERS: usize = 12;

fn store_with(fill: impl FnOnce(&mut Store)) -> SimDisk {
    let disk = SimDisk::new(1);
    let mut store = Store::open(&disk);
    fill(&mut store);
    store.close();
    disk
}

fn repaired(disk: &SimDisk) -> (Repaired, Store) {
    assert!(!check(disk).unwrap().is_healthy());
    let report = repair(disk).unwrap().expect("a repair");
    let checked = check(disk).unwrap();
    assert_eq!((checked.is_healthy(), &checked.holdings), (true, &report.holdings));
    (report, Store::open(disk))
}

/// Several segments, in which each transaction takes `n` from one queue and puts two in another.
fn store_of_transfers() -> SimDisk {
    store_with(|store| {
        (0..TRANSFERS + 2).for_each(|n| store.send("in", &[&n.to_string()]));
        for n in 0..TRANSFERS {
            store.commit(|store, commit| {
                commit.acknowledged.push(store.take("in", 1)[0].tag);
                commit.sends.extend(["a", "b"].map(|x| store.outgoing("out", &format!("{n}{x}"))));
            });
        }
    })
}

fn assert_originals_kept(disk: &SimDisk, before: &[(String, Option<Vec<u8>>)]) {
    let kept = files(disk).into_iter().filter_map(|(name, contents)| {
        Some((name.strip_prefix("damaged-1/")?.to_owned(), contents))
    });
    assert!(kept.eq(before.iter().cloned()), "the originals differ in {disk:?}");
}

#[test]
fn a_healthy_store_is_described_and_left_alone() {
    let disk = store_with(|store| {
        store.take("topic:news", 0);
        store.send("orders", &["1", "2", "3"]);
        store.send("topic:news", &["4"]);
        store.settle("orders", 1, Outcome::Acknowledge);
    });
    let operations = disk.operations();
    let checked = check(&disk).unwrap();
    assert!(checked.is_healthy() && checked.journal.sealed);
    let audit =
        QueueName::Subscription { name: "audit".into(), client_id: None, topic: "news".into() };
    assert_eq!(checked.holdings.queues, [(QueueName::Queue("orders".into()), 2), (audit, 1)]);
    assert_eq!(repair(&disk).unwrap(), None);
    assert_eq!(disk.operations(), operations);
}

#[test]
fn a_torn_tail_is_not_damage() {
    let disk = SimDisk::new(1);
    Store::open(&disk).send("orders", &["first", "second"]);
    spoil(&disk, b"second", 0);
    let checked = check(&disk).unwrap();
    assert!(checked.is_healthy() && checked.to_string().contains("unfinished write"));
    assert_eq!(repair(&disk).unwrap(), None);
}

#[test]
fn a_store_that_is_open_or_absent_is_not_repaired() {
    let disk = store_with(|store| store.send("orders", &["first"]));
    let _open = Store::open(&disk);
    spoil(&disk, b"first", 0);
    let operations = disk.operations();
    assert_eq!(repair(&disk).unwrap_err().kind(), ErrorKind::StoreLocked);
    assert_eq!(disk.operations(), operations);

    let directory = tempfile::tempdir().unwrap();
    assert_mentions(&maintenance::repair(directory.path()).unwrap_err(), &["no store"]);
    std::fs::write(directory.path().join("notes"), "mine").unwrap();
    assert_mentions(&maintenance::repair(directory.path()).unwrap_err(), &["not a message store"]);
    assert_eq!(directory.path().read_dir().unwrap().count(), 1);
}

#[test]
fn a_bad_message_is_located_and_lost_alone() {
    let disk = store_with(|store| store.send("orders", &["first", "second", "third"]));
    let (file, offset) = spoil(&disk, b"second", 0);
    let (before, checked) = (files(&disk), check(&disk).unwrap());
    let [damage] = &checked.journal.damage[..] else { panic!("{checked}") };
    assert_eq!((&damage.file, damage.offset), (&file, offset / 512 * 512));

    let (report, mut store) = repaired(&disk);
    let [lost] = &report.lost[..] else { panic!("{report}") };
    assert!(lost.file == file && (lost.offset..lost.offset + lost.bytes).contains(&offset));
    assert_eq!(store.drain("orders"), ["first!", "third!"]);
    assert_originals_kept(&disk, &before);
    assert_eq!(disk.contents("damaged-1.txt").unwrap(), report.to_string().as_bytes());
}

#[test]
fn when_no_record_is_lost_everything_is_as_it_was() {
    let dedups = [
        Dedup::Key { key: "k".into(), window: std::time::Duration::from_secs(60) },
        Dedup::Sequence { stream: "s".into(), number: 7 },
    ];
    let send_once = |store: &mut Store, dedup: &Dedup| {
        let mut outgoing = store.outgoing("orders", "once");
        outgoing.dedup = Some(Box::new(dedup.clone()));
        store.submit(outgoing)
    };
    let disk = store_with(|store| {
        store.take("topic:news", 0);
        store.send("topic:news", &["seen"]);
        store.send("orders", &["done", "failed"]);
        dedups.iter().for_each(|dedup| drop(send_once(store, dedup)));
        store.settle("orders", 1, Outcome::Acknowledge);
        store.settle("orders", 1, Outcome::Retry);
        for (key, value) in [("a", Some("1")), ("b", Some("2")), ("a", Some("3")), ("b", None)] {
            let change = RecordChange::new(key, value.map(Into::into));
            store.commit(|_, commit| commit.records.push(change));
        }
    });
    Store::open(&disk).take("topic:news", 1);
    let store_id = check(&disk).unwrap().journal.store_id;
    disk.delete("store");

    let (report, mut store) = repaired(&disk);
    assert_eq!((report.lost, report.changes), (vec![], vec![]));
    assert!(dedups.iter().all(|dedup| matches!(send_once(&mut store, dedup), Reply::Duplicate)));
    assert_eq!(store.drain("orders"), ["failed!", "once", "once"]);
    assert_eq!(store.drain("topic:news"), ["seen!"]);
    let records = store.call(Command::ReadRecords { prefix: String::new(), after: None });
    assert!(matches!(records, Reply::Records(all) if all == [("a".into(), "3".into())]));
    store.close();
    assert_eq!(check(&disk).unwrap().journal.store_id, store_id);
}

#[test]
fn a_queue_survives_the_loss_of_its_definition() {
    let disk = store_with(|store| store.send("orders", &["with the definition", "2", "3"]));
    spoil(&disk, b"orders", 0);
    let (report, mut store) = repaired(&disk);
    assert_eq!(report.changes, [Change::QueueRestored { queue: "orders".into(), messages: 2 }]);
    assert_eq!(store.drain("orders"), ["2!", "3!"]);
}

#[test]
fn the_messages_of_a_lost_subscription_go_to_a_queue_of_their_own() {
    let disk = store_with(|store| {
        store.take("topic:news", 0);
        store.send("topic:news", &["1", "2", "3"]);
        store.settle("topic:news", 1, Outcome::Acknowledge);
        (0..20).for_each(|n| store.send(&format!("recovered.{n}"), &["mine"]));
    });
    spoil(&disk, b"audit", 0);
    let (report, mut store) = repaired(&disk);
    let [Change::MovedToQueue { subscription: None, topic, queue, messages: 2 }] =
        &report.changes[..]
    else {
        panic!("{report}")
    };
    assert_eq!(topic, "news");
    assert_eq!(store.drain(queue), ["2!", "3!"]);
}

/// Rewrites the log, validly, with each record in a group of its own unless `edit` joins some.
fn rewritten(disk: &SimDisk, edit: impl FnOnce(&mut Vec<Vec<Vec<u8>>>)) -> SimDisk {
    let mut groups = salvage(disk).1.into_iter().map(|(_, payload)| vec![payload]).collect();
    edit(&mut groups);
    let disk = SimDisk::new(2);
    let (mut journal, _) = journal_support::open(&disk);
    append_groups(&mut journal, &groups).unwrap();
    journal.close().unwrap();
    disk
}

#[test]
fn two_definitions_of_one_name_are_reconciled() {
    const ENDINGS: [u8; 3] = [1, 6, 15]; // Consumed, Unsubscribed and Replaced
    let disk = store_with(|store| {
        store.send("orders", &["old"]);
        store.settle("orders", 1, Outcome::Acknowledge);
        store.send("orders", &["new"]);
        for topic in ["topic:old", "topic:new"] {
            store.take(topic, 0);
            store.send(topic, &[topic]);
        }
    });
    let disk = rewritten(&disk, |groups| groups.retain(|group| !ENDINGS.contains(&group[0][0])));
    assert_eq!(Store::try_open(&disk).err().unwrap().kind(), ErrorKind::StoreDamaged);
    assert_eq!(check(&disk).unwrap().journal.damage[0].file, segment_name(1));

    let (report, mut store) = repaired(&disk);
    let [Change::QueueMerged { messages: 1, .. }, Change::MovedToQueue { subscription, queue, .. }] =
        &report.changes[..]
    else {
        panic!("{report}")
    };
    assert!(matches!(subscription, Some(QueueName::Subscription { topic, .. }) if topic == "old"));
    assert_eq!(store.drain("orders"), ["old!", "new!"]);
    assert_eq!(store.drain("topic:new"), ["topic:new!"]);
    assert_eq!(store.drain(queue), ["topic:old!"]);
}

#[test]
fn a_message_that_verifies_but_does_not_decode_takes_its_transaction_with_it() {
    let disk = store_with(|store| store.send("orders", &["1", "2", "3", "4", "5"]));
    let disk = rewritten(&disk, |groups| {
        let mut transaction = groups.drain(2..5).flatten().collect::<Vec<_>>();
        transaction[1].pop();
        groups.insert(2, transaction);
    });
    assert!(check(&disk).unwrap().journal.damage[0].problem.contains("cannot be understood"));
    let (report, mut store) = repaired(&disk);
    assert_eq!((report.damage.len(), report.lost.len()), (1, 1));
    assert_eq!(store.drain("orders"), ["1!", "5!"]);
}

/// Gives how many sends to `in` and how many transfers were lost.
fn assert_transfers_whole(store: &mut Store) -> (usize, usize) {
    let (waiting, moved) = (store.drain("in"), store.drain("out"));
    let copies = |all: &[String], text: String| {
        all.iter().filter(|one| one.trim_end_matches('!') == text).count()
    };
    let (mut gone, mut undone) = (0, 0);
    for n in 0..TRANSFERS + 2 {
        let outputs = ["a", "b"].map(|x| copies(&moved, format!("{n}{x}")));
        match (copies(&waiting, n.to_string()), outputs) {
            (0, [1, 1]) => {}
            (1, [0, 0]) if n >= TRANSFERS => {}
            (1, [0, 0]) if waiting.contains(&format!("{n}!")) => undone += 1,
            (0, [0, 0]) => gone += 1,
            _ => panic!("transfer {n} is not whole: {waiting:?}, {moved:?}"),
        }
    }
    (gone, undone)
}

#[test]
fn a_flipped_bit_anywhere_costs_at_most_one_transaction() {
    let original = store_of_transfers();
    let mut undone_in_all = 0;
    for (name, contents) in files(&original).into_iter().filter(|(name, _)| name != "reserve") {
        let contents = contents.unwrap();
        for offset in (0..contents.len()).filter(|at| contents[*at] != 0).step_by(7) {
            let disk = original.snapshot();
            disk.flip_bit(&name, offset as u64, (offset % 8) as u8);
            let opens = Store::try_open(&disk.snapshot()).is_ok();
            let report = repair(&disk).unwrap();
            assert_eq!(report.is_none(), opens, "{name} at {offset}");
            let (gone, undone) = assert_transfers_whole(&mut Store::open(&disk));
            let admitted = report.map_or(0, |report| report.lost.len().min(1));
            assert!(gone + undone <= admitted, "{name} at {offset}");
            undone_in_all += undone;
        }
    }
    assert!(undone_in_all > TRANSFERS);
}

#[test]
fn a_file_that_is_missing_cut_or_overwritten_is_repaired() {
    let original = store_of_transfers();
    let segments: Vec<_> =
        original.file_names().into_iter().filter(|n| n.starts_with('0')).collect();
    assert!(segments.len() >= 2);
    let harms: [fn(&SimDisk, &str); 3] = [
        |disk, name| disk.delete(name),
        |disk, name| disk.set_contents(name, &disk.contents(name).unwrap()[..700]),
        |disk, name| disk.set_contents(name, &[0xA5; 4096]),
    ];
    for (name, harm) in segments.iter().flat_map(|name| harms.map(|harm| (name, harm))) {
        let disk = original.snapshot();
        harm(&disk, name);
        let (report, mut store) = repaired(&disk);
        assert!(report.lost.iter().any(|lost| lost.file == *name), "{report}");
        assert_transfers_whole(&mut store);
    }

    segments.iter().for_each(|name| original.delete(name));
    original.delete("store");
    assert_eq!(repaired(&original).0.holdings.queues, []);
}

#[test]
fn a_crash_at_any_moment_is_finished_by_the_next_repair() {
    let original = store_of_transfers();
    // Settles what the journal never syncs, such as its reserve.
    original.power_loss();
    spoil(&original, b"5a", 0);
    let (before, finished) = (files(&original), original.snapshot());
    let report = repair(&finished).unwrap().unwrap();
    let operations = finished.operations() - original.operations();
    let contents = |mut store: Store| (store.drain("in"), store.drain("out"));
    let expected = contents(Store::open(&finished));
    assert_eq!(expected.0, ["5!", "12!", "13!"]);

    for (step, seed) in (0..operations).flat_map(|step| (0..4).map(move |seed| (step, seed))) {
        let disk = original.snapshot();
        disk.reseed(step * 4 + seed);
        // The second crash is in the repair that resumes.
        for steps in [step, (step * 7 + seed * 13) % operations] {
            disk.crash_at(disk.operations() + steps);
            assert_eq!(repair(&disk).is_err(), disk.has_crashed());
            if seed == 0 {
                disk.kill()
            } else {
                disk.power_loss()
            }
            let is_healthy = check(&disk).unwrap().is_healthy();
            match Store::try_open(&disk.snapshot()) {
                Ok(store) => assert_eq!((is_healthy, &contents(store)), (true, &expected)),
                Err(error) => {
                    assert_eq!((is_healthy, error.kind()), (false, ErrorKind::StoreDamaged))
                }
            }
        }
        assert!(repair(&disk).unwrap().is_none_or(|again| again == report));
        assert_eq!(disk.contents("damaged-1.txt").unwrap(), report.to_string().as_bytes());
        assert_originals_kept(&disk, &before);
        assert_eq!(contents(Store::open(&disk)), expected);
    }
}

#[test]
fn a_repair_that_fills_the_disk_is_finished_once_there_is_room() {
    let disk = store_with(|store| store.send("orders", &["first", "second"]));
    spoil(&disk, b"second", 0);
    disk.set_capacity(Some(disk.used_bytes() + 1000));
    assert_mentions(&repair(&disk).unwrap_err(), &["free some space"]);
    assert!(check(&disk).unwrap().to_string().contains("has not finished"));
    disk.set_capacity(None);
    assert_eq!(repaired(&disk).1.drain("orders"), ["first!"]);
}

#[test]
fn each_repair_of_a_real_directory_keeps_its_own_originals() {
    let directory = tempfile::tempdir().unwrap();
    let (path, disk) = (directory.path(), FsDisk::new(directory.path()));
    for round in 1..=2 {
        let mut store = Store::open(&disk);
        store.send("orders", &[&round.to_string()]);
        store.close();
        std::fs::write(path.join("store"), "scribble").unwrap();
        let name =
            disk.list().unwrap().into_iter().find(|name| name.ends_with(".journal")).unwrap();
        let segment = std::fs::read(path.join(&name)).unwrap();

        let kept = path.join(format!("damaged-{round}"));
        assert_eq!(maintenance::repair(path).unwrap().unwrap().originals, kept.to_str().unwrap());
        assert_eq!(std::fs::read(kept.join("store")).unwrap(), b"scribble");
        assert!(std::fs::read(kept.join(name)).unwrap() == segment);
    }
    assert_eq!(Store::open(&disk).drain("orders"), ["1", "2"]);
}

/// A store whose `topic:past` retains 200 messages, most of them in the archive, and that has a
/// schedule.
fn store_with_a_past() -> SimDisk {
    let (disk, mut settings) = (SimDisk::new(1), jms_engine::Settings::default());
    settings.store = "retain=7d".parse().ok();
    let options = journal_support::small();
    let mut store = Store::open_with(Box::new(disk.clone()), options, settings, 1000).unwrap();
    (0..200).for_each(|n| store.send("topic:past", &[&format!("<{n}>")]));
    let daily = Recurrence::cron("0 2 * * *", "UTC").unwrap();
    let schedule = Schedule::new("s", daily, &"q".parse().unwrap(), Message::empty()).into();
    let change = ScheduleChange::Put { schedule, origin: [0; 16] }.into();
    store.call(Command::Reschedule { change, dry_run: false });
    store.send("orders", &["spoilable", "last"]);
    store.close();
    disk
}

fn past_of(store: &mut Store) -> Vec<String> {
    store.attach("topic:past", |attach| {
        attach.subscription = Some(Subscription::SharedDurable { name: "audit".into() });
        attach.start = Some(Start::Beginning);
    });
    store.drain("topic:past")
}

#[test]
fn a_repair_of_the_journal_keeps_pasts_and_schedules() {
    let disk = store_with_a_past();
    spoil(&disk, b"spoilable", 0);
    let (report, mut store) = repaired(&disk);
    assert_eq!(
        (report.holdings.retained, report.holdings.schedules),
        (vec![("past".into(), 200)], 1)
    );
    assert_eq!(past_of(&mut store), (0..200).map(|n| format!("<{n}>")).collect::<Vec<_>>());
}

#[test]
fn damage_in_the_archive_is_reported_and_costs_one_chunk() {
    let disk = store_with_a_past();
    let (file, _) = spoil(&disk, b"<20>", 0);
    assert!(file.ends_with(".retained"), "{file}");
    assert!(check(&disk).unwrap().to_string().contains(&file));
    let (report, mut store) = repaired(&disk);
    assert!(report.to_string().contains(&file), "{report}");

    let past = past_of(&mut store);
    let lost: Vec<_> = (0..200).filter(|n| !past.contains(&format!("<{n}>"))).collect();
    assert!(lost.contains(&20) && lost[lost.len() - 1] - lost[0] < 10, "{lost:?}");
    assert_eq!(past.len() + lost.len(), 200);
    assert_eq!(store.drain("orders"), ["spoilable", "last"]);
}
