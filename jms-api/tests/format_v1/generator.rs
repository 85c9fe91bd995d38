//! What the fixture holds, and how it was written.

#[path = "../../../engine/tests/repair_support/store.rs"]
mod store;

use std::path::Path;
use std::time::Duration;

use jms_core::backend::{Command, Outcome, Outgoing, RecordChange};
use jms_core::{
    Body, Dedup, Envelope, Headers, MapBody, Message, MessageId, ObjectBody, Priority,
    PropertyValue, Subscription, Value,
};
use jms_engine::disk::FsDisk;
use jms_engine::journal::Options;

use self::store::Store;

/// The engine's clock reads the year 3000, so on any real date no key has run out, no stream has
/// been idle, nothing has expired and the delayed message is not due.
const WRITTEN_AT: u64 = 32_503_680_000_000;
const SENT_AT: u64 = 1_000_000_000_000;

fn values() -> [Value; 11] {
    [
        Value::Null,
        true.into(),
        i8::MIN.into(),
        i16::MIN.into(),
        i32::MIN.into(),
        i64::MIN.into(),
        0.1f32.into(),
        0.1f64.into(),
        "thé".into(),
        '€'.into(),
        vec![0, 255].into(),
    ]
}

/// The messages of `queue:bodies`, in the order of delivery.
pub(crate) fn bodies() -> Vec<Envelope> {
    let named = || values().map(|value| (format!("a_{}", value.type_name()), value));
    let mut full = Message::text("everything")
        .with_correlation_id("order-17")
        .with_reply_to("temp-topic:replies".parse().unwrap())
        .with_type("order")
        .with_group("customer-3");
    for (name, value) in named() {
        if let Ok(value) = PropertyValue::try_from(value) {
            full.set_property(name, value).unwrap();
        }
    }
    let messages = [
        full,
        Message::empty(),
        Body::Text(None).into(),
        Message::bytes(vec![0, 1, 255]),
        Message::map(MapBody::try_from(std::collections::BTreeMap::from(named())).unwrap()),
        Message::stream(values().into_iter().collect()),
        Body::Object(ObjectBody::new(ObjectBody::JSON, "[1,2]")).into(),
    ];
    let envelope = |(message, number): (Message, u8)| {
        let id = MessageId::from_parts(*b"format version 1", number.into());
        let mut headers = Headers::new(id, "bodies".parse().unwrap(), SENT_AT);
        headers.priority = Priority::new(9 - number).unwrap();
        if number == 0 {
            headers.message_id = "ID:from other software".parse().unwrap();
            (headers.expiration, headers.delivery_time) = (WRITTEN_AT + 1, SENT_AT + 5);
        }
        Envelope::new(headers, message)
    };
    messages.into_iter().zip(0..).map(envelope).collect()
}

/// The message of `queue:later`.
pub(crate) fn delayed() -> Envelope {
    let mut headers = Headers::new("ID:later".parse().unwrap(), "later".parse().unwrap(), SENT_AT);
    headers.delivery_time = WRITTEN_AT + 1;
    Envelope::new(headers, Message::text("not yet"))
}

fn open(directory: &Path, segment_bytes: u64) -> Store {
    let options = Options {
        segment_bytes,
        first_allocation: 512,
        largest_allocation: 512,
        sector_bytes: 512,
        reserve_slack: 4096,
    };
    Store::open_at(Box::new(FsDisk::new(directory)), options, WRITTEN_AT).unwrap()
}

fn subscribe(store: &mut Store, topic: &str, subscription: Subscription, selector: Option<&str>) {
    let consumer = store.attach(topic, |attach| {
        attach.subscription = Some(subscription);
        attach.selector = selector.map(|text| text.parse().unwrap());
    });
    store.call(Command::Detach { consumer });
}

pub(crate) fn write_store(directory: &Path) {
    // Churn, until compaction has moved these messages and raised the floor.
    let mut store = open(directory, 4096);
    store.commit(|_, commit| commit.sends.extend(bodies().into_iter().map(Outgoing::from)));
    while directory.join("0000000001.journal").exists() {
        store.send("churn", &["gone"]);
        store.settle("churn", 1, Outcome::Acknowledge);
    }
    // A crash with a message in a consumer's hands.
    store.send("crashed", &["in doubt"]);
    store.take("crashed", 1);
    drop(store);

    let mut store = open(directory, 1 << 20);
    store.submit(delayed().into());
    store.send("counts", &["consumed", "failed", "fresh"]);
    store.settle("counts", 1, Outcome::Acknowledge);
    store.settle("counts", 1, Outcome::Retry);
    let window = Duration::from_secs(60);
    let sequence = |number| Dedup::Sequence { stream: "feed".into(), number };
    store.commit(|store, commit| {
        for dedup in [Dedup::Key { key: "order-17".into(), window }, sequence(1), sequence(3)] {
            let mut outgoing = store.outgoing("topic:unheard", "once");
            outgoing.dedup = Some(Box::new(dedup));
            commit.sends.push(outgoing);
        }
        for (key, value) in [("a", Some("1")), ("b", Some("2")), ("a", Some("3")), ("b", None)] {
            commit.records.push(RecordChange { key: key.into(), value: value.map(Into::into) });
        }
    });

    subscribe(
        &mut store,
        "topic:news.eu",
        Subscription::SharedDurable { name: "audit".into() },
        None,
    );
    subscribe(
        &mut store,
        "topic:news.eu",
        Subscription::SharedDurable { name: "gone".into() },
        None,
    );
    store.send("topic:news.eu", &["before"]);
    store.call(Command::Unsubscribe { name: "gone".into() });
    store.connect_as("reader");
    let own = Subscription::Durable { name: "own".into(), no_local: true };
    subscribe(&mut store, "topic:news.>", own, Some("JMSPriority = 4"));
    store.connect_as("writer");
    store.send("topic:news.eu", &["to both"]);
    store.close();
    for unneeded in ["reserve", "lock"] {
        std::fs::remove_file(directory.join(unneeded)).unwrap();
    }
}
