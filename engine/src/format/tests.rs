//! The golden bytes are the records as `docs/journal.md` gives them. Stores in the field hold
//! them, so a failure here is never fixed by changing them.

#[path = "../../../jms-core/tests/message_strategies/mod.rs"]
mod message_strategies;

use jms_core::{
    Body, DeliveryMode, Destination, Envelope, ErrorKind, Headers, MapBody, Message, MessageId,
    ObjectBody, Priority, Result, StreamBody, Value,
};
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;

use self::message_strategies::{bytes, edited, edits, envelope, number, seeded, text};
use super::*;

/// Words are hexadecimal, or text if they begin with a quote.
fn golden(words: &str) -> Vec<u8> {
    let bytes_of = |word: &str| match word.strip_prefix('\'') {
        Some(text) => text.as_bytes().to_vec(),
        None => (0..word.len())
            .step_by(2)
            .map(|at| u8::from_str_radix(&word[at..at + 2], 16).unwrap())
            .collect(),
    };
    words.split_whitespace().flat_map(bytes_of).collect()
}

fn written(write: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut out = Vec::new();
    write(&mut out);
    out
}

fn encoded(envelope: &Envelope) -> Vec<u8> {
    written(|out| write_message(out, envelope))
}

#[track_caller]
fn assert_golden_message(envelope: &Envelope, words: &str) {
    assert_eq!(encoded(envelope), golden(words));
    assert_eq!(&read_message(&golden(words)).unwrap(), envelope);
}

#[track_caller]
fn assert_damaged<T: std::fmt::Debug>(read: Result<T>) {
    assert_eq!(read.unwrap_err().kind(), ErrorKind::StoreDamaged);
}

const PLAIN_HEADERS: &str = "01 04 'ID:x  00 01 'q  01 04 07 00 00  00 00 00";

fn plain(message: Message) -> Envelope {
    let headers = Headers::new("ID:x".parse().unwrap(), Destination::queue("q").unwrap(), 7);
    Envelope::new(headers, message)
}

const ARRIVAL: Arrival = Arrival { seq: 1, at: 2, footprint: 3 };

#[test]
fn a_chunk_and_its_record_have_their_golden_bytes() {
    let mut contents = ChunkContents::begin("t");
    ChunkContents::push(&mut contents, ARRIVAL, b"one");
    ChunkContents::push(&mut contents, Arrival { seq: 9, at: 8, footprint: 4 }, b"two");
    assert_eq!(contents, golden("01 't  01 02 03 03 'one  09 08 04 03 'two"));

    let location = crate::journal::ChunkLocation { file: 10, offset: 11, len: 12, checksum: 13 };
    let chunk = ChunkContents::read(&contents).unwrap().sum_up(location).unwrap();
    let bytes = golden("18 01 't  01 09 08 02 07  0a 0b 0c 0d");
    assert_eq!(written(|out| Record::Archived { topic: "t", chunk }.write(out)), bytes);
    assert_eq!(Record::read(&bytes).unwrap().0, Record::Archived { topic: "t", chunk });
}

#[test]
fn schedules_have_their_golden_bytes() {
    use std::time::Duration;

    use jms_core::{CatchUp, Recurrence, Schedule, StoredSchedule};
    for (recurrence, words) in [
        (Recurrence::every(Duration::from_secs(5)), "00 05 00"),
        (Recurrence::cron("0 2 * * *", "UTC"), "01 09 302032202a202a202a 03 'UTC"),
    ] {
        let to = Destination::queue("q").unwrap();
        let schedule = Schedule::new("s", recurrence.unwrap(), &to, Message::text("x"));
        let schedule = schedule.catch_up(CatchUp::All).time_to_live(Duration::from_secs(6));
        let (stored, mut buffer) = (StoredSchedule::new(schedule, 251), Vec::new());
        let record = Record::Schedule(ScheduleRecord::of(&stored, [7; 16], &mut buffer));
        let origin = "07".repeat(16);
        let bytes = golden(&format!(
            "15 01 's {words} 00 01 'q 03 'all 04 06 00 {origin} fbfb00  08 00 00 00 00 01 01 01 'x"
        ));
        assert_eq!(written(|out| record.write(out)), bytes);
        let Ok((Record::Schedule(read), _)) = Record::read(&bytes) else { panic!("{words}") };
        assert_eq!(read.restore(None).unwrap(), stored);
    }
}

#[test]
fn records_have_their_golden_bytes() {
    let unshared = SubscriptionRecord {
        queue: 6,
        topic: "a.>",
        client_id: Some("me"),
        name: "audit",
        shared: false,
        no_local: true,
        selector: Some("n>1"),
    };
    let shared = SubscriptionRecord {
        client_id: None,
        shared: true,
        no_local: false,
        selector: None,
        ..unshared
    };
    let hosted =
        |role| Record::Hosted(HostedRecord { subscription: shared.clone(), key: [7; 16], role });
    let hosted_words =
        |role| format!("0a 06 03 'a.> 00 05 'audit 01 00 00 {} {role}", "07".repeat(16));
    let position = Position { next: 1, newest: 2, began: 3, since: 4, is_last_only: true };
    for (record, words) in [
        (hosted(QueueRole::Local), &*hosted_words("00")),
        (hosted(QueueRole::Forwarding), &*hosted_words("01")),
        (hosted(QueueRole::Uplink), &*hosted_words("02")),
        (Record::Note { key: "k", value: Some(&[1]) }, "0b 01 'k 01 01 01"),
        (Record::Note { key: "k", value: None }, "0b 01 'k 00"),
        (Record::Numbered { seq: 251 }, "0c fbfb00"),
        (Record::Paused { destination: "queue:q", is_paused: true }, "0d 07 71756575653a71 01"),
        (Record::Consumed { queue: 250, priority: 9, seq: 251 }, "01 fa 09 fbfb00"),
        (
            Record::Deliveries { queue: 2, priority: 4, seq: 1 << 16, count: 3 },
            "02 02 04 fc00000100 03",
        ),
        (Record::InDoubt { queue: 2, priority: 4, seq: 5 }, "11 02 04 05"),
        (
            Record::Mark { queue: 2, priority: 0, suspect: 5, ahead: 1 << 32 },
            "03 02 00 05 fd0000000001000000",
        ),
        (Record::Queue { queue: 2, name: "thé" }, "04 02 04 'thé"),
        (
            Record::Failed {
                queue: 2,
                priority: 4,
                seq: 5,
                retry_at: 251,
                wait: 6,
                error: Some("e"),
            },
            "0e 02 04 05 fbfb00 06 01 01 'e",
        ),
        (Record::Topic { queue: 2, name: "t" }, "12 02 01 't"),
        (
            Record::Snoozed { queue: 2, priority: 4, seq: 5, count: 3, is_latest: true },
            "13 02 04 05 03 01",
        ),
        (
            Record::Paced { destination: "queue:q", queue: 0, until: 251 },
            "14 07 'queue:q 00 fbfb00",
        ),
        (Record::Unscheduled { name: "s" }, "16 01 's"),
        (Record::Retained { topic: "t", arrival: ARRIVAL }, "17 01 't 01 02 03"),
        (Record::Trimmed { topic: "t", seq: 5 }, "19 01 't 05"),
        (Record::Replaying { queue: 6, position: None }, "1a 06 00"),
        (Record::Replaying { queue: 6, position: Some(position) }, "1a 06 01 01 02 03 04 01"),
        (Record::Settings { text: "a=1" }, "10 03 'a=1"),
        (Record::Replaced(shared.clone()), "0f 06 03 'a.> 00 05 'audit 01 00 00"),
        (Record::Subscription(unshared), "05 06 03 'a.> 01 02 'me 05 'audit 00 01 01 03 'n>1"),
        (Record::Subscription(shared.clone()), "05 06 03 'a.> 00 05 'audit 01 00 00"),
        (Record::Unsubscribed { queue: 6 }, "06 06"),
        (Record::Keyed { key: "k", value: Some(&[0, 255]) }, "07 01 'k 01 02 00ff"),
        (Record::Keyed { key: "k", value: None }, "07 01 'k 00"),
        (Record::SeenKey { key: "queue:q\nk", until: 1000 }, "08 09 'queue:q 0a 'k fbe803"),
        (Record::SeenRange { stream: "s", first: 1, last: 2, at: 3 }, "09 01 's 01 02 03"),
    ] {
        assert_eq!(written(|out| record.write(out)), golden(words), "{record:?}");
        assert_eq!(Record::read(&golden(words)).unwrap(), (record, &[][..]));
    }
}

#[test]
fn a_message_record_has_its_golden_bytes() {
    let placement = Placement {
        seq: 1,
        priority: 2,
        moved: true,
        expiration: 3,
        due: 4,
        footprint: 300,
        group: 0xBEEF,
    };
    let record = MessageRecord { placement, queues: [5, 6][..].into(), message: b"rest" };
    let bytes = golden("00  01 02 01 03 04 fb2c01 fbefbe  02 05 06  'rest");
    assert_eq!(written(|out| record.write(out)), bytes);
    assert_eq!(MessageRecord::read(&bytes).unwrap(), record);
}

#[test]
fn headers_have_their_golden_bytes() {
    let id = MessageId::from_parts(*b"0123456789abcdef", 300);
    for (kind, tag) in [("queue", 0), ("topic", 1), ("temp-queue", 2), ("temp-topic", 3)] {
        let mut headers = Headers::new(id.clone(), format!("{kind}:to").parse().unwrap(), 100);
        headers.delivery_mode = DeliveryMode::NonPersistent;
        (headers.priority, headers.expiration, headers.delivery_time) =
            (Priority::HIGHEST, 200, 105);
        let message = Message::empty()
            .with_correlation_id("c")
            .with_reply_to(format!("{kind}:back").parse().unwrap())
            .with_type("t");
        let words = format!(
            "00 '0123456789abcdef fb2c01  0{tag} 02 'to  00 09 64 c8 05  \
             01 01 'c  01 0{tag} 04 'back  01 01 't  00  00"
        );
        assert_golden_message(&Envelope::new(headers, message), &words);
    }
}

#[test]
fn bodies_have_their_golden_bytes() {
    let map = MapBody::new().with("b", true).unwrap().with("a", Value::Null).unwrap();
    for (body, words) in [
        (Body::Empty, "00"),
        (Body::Text(None), "01 00"),
        (Body::Text(Some("tea".into())), "01 01 03 'tea"),
        (Body::Bytes(vec![0, 255].into()), "02 02 00ff"),
        (Body::Map(map), "03 02  01 'a 00  01 'b 01 01"),
        (Body::Stream(StreamBody::new().with(true).with(Value::Null)), "04 02  01 01  00"),
        (Body::Object(ObjectBody::json(&[1]).unwrap()), "05 10 'application/json 03 '[1]"),
    ] {
        assert_golden_message(&plain(body.into()), &format!("{PLAIN_HEADERS} 00 {words}"));
    }
}

#[test]
fn values_have_their_golden_bytes_in_bodies_and_properties() {
    for (value, words) in [
        (Value::Null, "00"),
        (Value::Boolean(true), "01 01"),
        (Value::Byte(-2), "02 fe"),
        (Value::Short(-2), "03 03"),
        (Value::Int(1000), "04 fbd007"),
        (Value::Long(i64::MIN), "05 fdffffffffffffffff"),
        (Value::Float(1.5), "06 0000c03f"),
        (Value::Double(-2.0), "07 00000000000000c0"),
        (Value::String("tea".into()), "08 03 'tea"),
        (Value::Char('€'), "09 e282ac"),
        (Value::Bytes(vec![7].into()), "0a 01 07"),
    ] {
        let in_body = Message::stream(StreamBody::new().with(value.clone()));
        assert_golden_message(&plain(in_body), &format!("{PLAIN_HEADERS} 00 04 01 {words}"));

        let as_property = format!("{PLAIN_HEADERS} 01 01 'p {words} 00");
        match jms_core::PropertyValue::try_from(value) {
            Ok(value) => {
                let message = Message::empty().with_property("p", value).unwrap();
                assert_golden_message(&plain(message), &as_property);
            }
            Err(_) => assert_damaged(read_message(&golden(&as_property))),
        }
    }
}

#[test]
fn what_no_writer_gives_is_damage() {
    let huge = "fdffffffffffffff7f";
    for words in ["", "0a", "06 06 00", "04 02 01 ff", &format!("07 01 'k 01 {huge}")] {
        assert_damaged(Record::read(&golden(words)));
    }
    assert_damaged(MessageRecord::read(&golden("06 06")));
    assert_damaged(MessageRecord::read(&golden(&format!("00 01 04 00 00 00 00 00 {huge}"))));
    for words in [
        format!("{PLAIN_HEADERS} {huge}"),
        format!("{PLAIN_HEADERS} 00 04 {huge}"),
        format!("{PLAIN_HEADERS} 00 00 00"),
        format!("{PLAIN_HEADERS} 01 07 'JMSType 01 01 00"),
        format!("{} 00 00", PLAIN_HEADERS.replace("04 07", "0a 07")),
        format!("{} 00 00", PLAIN_HEADERS.replace("01 'q", "00")),
        format!("{} 00 00", PLAIN_HEADERS.replace("ID:x", "id:x")),
    ] {
        assert_damaged(read_message(&golden(&words)));
    }
}

fn assert_refused_or_stable(bytes: &[u8]) {
    match read_message(bytes).map(|envelope| encoded(&envelope)) {
        Ok(again) => assert_eq!(encoded(&read_message(&again).unwrap()), again),
        refused => assert_damaged(refused),
    }
    match Record::read(bytes) {
        Ok((record, _)) => {
            assert_eq!(Record::read(&written(|out| record.write(out))).unwrap().0, record);
        }
        refused => assert_damaged(refused),
    }
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn records_round_trip(
        [queue, seq, time] in [number(), number(), number()],
        (priority, count, shared, no_local) in any::<(u8, u32, bool, bool)>(),
        [name, topic] in [text(), text()],
        (client_id, selector, value) in (option::of(text()), option::of(text()), option::of(bytes())),
        edits in edits(),
    ) {
        let (name, topic) = (name.as_str(), topic.as_str());
        let (client_id, selector) = (client_id.as_deref(), selector.as_deref());
        let subscription =
            SubscriptionRecord { queue, topic, client_id, name, shared, no_local, selector };
        for record in [
            Record::Consumed { queue, priority, seq },
            Record::Deliveries { queue, priority, seq, count },
            Record::InDoubt { queue, priority, seq },
            Record::Mark { queue, priority, suspect: seq, ahead: time },
            Record::Queue { queue, name },
            Record::Subscription(subscription),
            Record::Unsubscribed { queue },
            Record::Keyed { key: name, value: value.as_deref() },
            Record::SeenKey { key: name, until: time },
            Record::SeenRange { stream: name, first: queue, last: seq, at: time },
        ] {
            let bytes = written(|out| record.write(out));
            prop_assert_eq!(Record::read(&bytes)?, (record, &[][..]));
            (0..bytes.len()).for_each(|cut| assert_damaged(Record::read(&bytes[..cut])));
            assert_refused_or_stable(&edited(bytes, &edits));
        }
    }

    #[test]
    fn message_records_round_trip(
        [seq, expiration, due] in [number(), number(), number()],
        (priority, moved, footprint, group) in any::<(u8, bool, u32, u16)>(),
        queues in vec(number(), 0..8),
        message in bytes(),
    ) {
        let placement = Placement { seq, priority, moved, expiration, due, footprint, group };
        let record = MessageRecord { placement, queues: queues.into(), message: &message };
        let bytes = written(|out| record.write(out));
        prop_assert_eq!(MessageRecord::read(&bytes)?, record);
    }

    #[test]
    fn messages_round_trip(envelope in envelope(), edits in edits()) {
        let bytes = encoded(&envelope);
        let back = read_message(&bytes)?;
        // NaN is not equal to itself, but its text is, and the bytes show its exact bits.
        prop_assert_eq!(format!("{back:?}"), format!("{envelope:?}"));
        prop_assert_eq!(&encoded(&back), &bytes);
        assert_damaged(read_message(&bytes[..edits[0].0.index(bytes.len())]));
        assert_refused_or_stable(&edited(bytes, &edits));
    }

    #[test]
    fn noise_is_refused_or_stable(kind in 0..10u8, noise in bytes()) {
        assert_refused_or_stable(&[&[kind], &noise[..]].concat());
    }
}

/// Every kind reads from zeros, if there are as many as it wants.
#[test]
fn every_kind_of_record_is_accounted_for() {
    let is_known =
        |kind| (0..200).any(|zeros| Record::read(&[vec![kind], vec![0; zeros]].concat()).is_ok());
    let kinds: Vec<u8> = (0..=250).filter(|kind| is_known(*kind)).collect();
    assert_eq!(kinds, Vec::from_iter(0..27), "a new kind needs golden bytes, and a new version");
}
