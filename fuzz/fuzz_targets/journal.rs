//! Writes any records through a real journal, so that they pass its checksums, and then harms the
//! files. Checking and opening must agree, and a repair must give a store that works.

#![no_main]

#[path = "../../journal/tests/support/mod.rs"]
mod journal_support;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../engine/tests/repair_support/mod.rs"]
mod repair_support;

use arbitrary::Arbitrary;
use jms_core::ErrorKind;
use jms_engine::disk::SimDisk;
use jms_engine::journal::Batch;
use jms_engine::maintenance::{QueueName, check};
use repair_support::{Store, repair};

const NAMES: [&str; 4] = ["a", "b", "DLQ.a", "a.>"];

/// Mostly small, so that records refer to each other.
#[derive(Arbitrary, Debug, Clone, Copy)]
enum Number {
    One,
    Two,
    Zero,
    Small(u8),
    Any(u64),
}

impl Number {
    fn get(self) -> u64 {
        match self {
            Self::Zero => 0,
            Self::One => 1,
            Self::Two => 2,
            Self::Small(number) => number.into(),
            Self::Any(number) => number,
        }
    }
}

#[derive(Arbitrary, Debug)]
enum Step<'a> {
    Raw(&'a [u8]),
    Message {
        numbers: [Number; 6],
        moved: bool,
        queues: Vec<Number>,
        content: Content<'a>,
    },
    /// Any kind of record, with these as its fields.
    Numbers {
        kind: u8,
        fields: Vec<Number>,
    },
    Queue {
        queue: Number,
        name: u8,
    },
    Subscription {
        queue: Number,
        names: [u8; 2],
        flags: [bool; 2],
        selector: Option<&'a str>,
    },
    EndGroup,
    EndBatch,
    Roll,
    Retire,
}

#[derive(Arbitrary, Debug)]
enum Content<'a> {
    Text {
        kind: u8,
        name: u8,
        expiration: Number,
    },
    /// Properties and a body, after good headers.
    Tail(&'a [u8]),
    Raw(&'a [u8]),
}

#[derive(Arbitrary, Debug)]
enum Harm<'a> {
    Flip(u8),
    Overwrite(&'a [u8]),
    Zero(u16),
    CopyFrom { file: u8, offset: u16, bytes: u16 },
    Cut,
    Delete,
}

#[derive(Arbitrary, Debug)]
struct Input<'a> {
    sealed: bool,
    /// Each with a file and an offset.
    harms: Vec<(u8, u16, Harm<'a>)>,
    steps: Vec<Step<'a>>,
}

fn name(index: u8) -> &'static str {
    NAMES[usize::from(index) % NAMES.len()]
}

fn put(out: &mut Vec<u8>, value: impl bincode::Encode) {
    bincode::encode_into_std_write(value, out, bincode::config::standard()).unwrap();
}

fn write_content(out: &mut Vec<u8>, content: &Content<'_>) {
    let mut headers = |kind: u8, to, expiration: u64| {
        put(out, ((1u8, "ID:1"), (kind % 4, to), true, 4u8, (0u8, expiration, 0u8), [0u8; 3]));
    };
    match *content {
        Content::Text { kind, name: to, expiration } => {
            headers(kind, name(to), expiration.get());
            put(out, (0u8, 1u8, Some("text")));
        }
        Content::Tail(bytes) => {
            headers(0, "a", 0);
            out.extend(bytes);
        }
        Content::Raw(bytes) => out.extend(bytes),
    }
}

fn write_record(out: &mut Vec<u8>, step: &Step<'_>) {
    match step {
        Step::Raw(bytes) => out.extend(*bytes),
        Step::Message { numbers, moved, queues, content } => {
            let [seq, priority, expiration, due, footprint, group] = numbers.map(Number::get);
            put(out, (0u8, seq, priority as u8, moved, expiration, due));
            let queues: Vec<_> = queues.iter().map(|queue| queue.get()).collect();
            put(out, (footprint as u32, group as u16, queues));
            write_content(out, content);
        }
        Step::Numbers { kind, fields } => {
            put(out, kind % 10);
            fields.iter().for_each(|field| put(out, field.get()));
        }
        Step::Queue { queue, name: index } => put(out, (4u8, queue.get(), name(*index))),
        Step::Subscription { queue, names, flags, selector } => {
            put(out, (5u8, queue.get(), name(names[0]), None::<&str>, name(names[1])));
            put(out, (flags, selector));
        }
        Step::EndGroup | Step::EndBatch | Step::Roll | Step::Retire => {}
    }
}

fn write_store(input: &Input<'_>) -> SimDisk {
    let disk = SimDisk::new(0);
    let (mut journal, mut batch) = (journal_support::open(&disk).0, Batch::default());
    for step in input.steps.iter().take(64).chain([&Step::EndBatch]) {
        match step {
            Step::EndGroup => batch.end_group(),
            Step::EndBatch => {
                journal.append(&mut batch).and_then(|_| journal.sync()).unwrap();
                batch.clear();
            }
            Step::Roll => journal.roll().unwrap(),
            Step::Retire if journal.segments().count() == 1 => {}
            Step::Retire => journal.retire_oldest().unwrap(),
            record => drop(batch.push(|out| write_record(out, record))),
        }
    }
    if input.sealed {
        journal.close().unwrap();
    }
    disk
}

fn apply(disk: &SimDisk, (file, offset, harm): &(u8, u16, Harm<'_>)) {
    let names = disk.file_names();
    let name_of = |file: u8| &names[usize::from(file) % names.len()];
    let rest = |bytes: &[u8], offset: u16| usize::from(offset) % (bytes.len() + 1);
    let mut bytes = disk.contents(name_of(*file)).unwrap();
    let at = rest(&bytes, *offset);
    let patch = match *harm {
        Harm::Flip(bit) => return disk.flip_bit(name_of(*file), at as u64, bit % 8),
        Harm::Delete if names.len() > 1 => return disk.delete(name_of(*file)),
        Harm::Cut | Harm::Delete => return disk.set_contents(name_of(*file), &bytes[..at]),
        Harm::Overwrite(patch) => patch.to_vec(),
        Harm::Zero(len) => vec![0; len.into()],
        Harm::CopyFrom { file, offset, bytes } => {
            let source = disk.contents(name_of(file)).unwrap();
            source.iter().copied().skip(rest(&source, offset)).take(bytes.into()).collect()
        }
    };
    bytes[at..].iter_mut().zip(patch).for_each(|(byte, new)| *byte = new);
    disk.set_contents(name_of(*file), &bytes);
}

libfuzzer_sys::fuzz_target!(|input: Input<'_>| {
    let disk = write_store(&input);
    input.harms.iter().take(4).for_each(|harm| apply(&disk, harm));

    let opens = Store::try_open(&disk.snapshot()).is_ok();
    let checked = match check(&disk) {
        Ok(checked) => checked,
        // What is left looks like someone else's directory, or a newer version's.
        Err(error) => return assert_eq!((error.kind(), opens), (ErrorKind::Storage, false)),
    };
    // Opening leaves messages undecoded, so only checking finds a bad one. It judges what follows
    // without that record, as a repair would.
    match checked.journal.damage.first() {
        Some(first) => assert!(!opens || first.problem.contains("cannot be understood")),
        None => assert!(opens),
    }

    let repaired = repair(&disk).unwrap();
    assert_eq!(repaired.is_none(), checked.is_healthy());
    let holdings = repaired.map_or(checked.holdings, |repaired| repaired.holdings);
    assert_eq!(check(&disk).unwrap().holdings, holdings);

    let mut store = Store::open(&disk);
    for (queue, messages) in &holdings.queues {
        if let QueueName::Queue(name) = queue {
            let taken = store.take(&format!("queue://{name}"), usize::from(u8::MAX)).len();
            assert!(taken as u64 <= *messages || name.starts_with("DLQ."));
        }
    }
    store.close();
    let after = check(&disk).unwrap();
    assert!(after.is_healthy(), "{after}");
});
