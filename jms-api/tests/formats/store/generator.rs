//! What the fixture holds, and how it was written.

use std::path::Path;
use std::time::Duration;

use jms_core::backend::{Administer, Command, Dedup, Outcome, Outgoing, RecordChange};
use jms_core::{Envelope, Headers, Message, Subscription};
use jms_engine::disk::FsDisk;

use super::by_hand::Store;
use crate::messages::{SENT_AT, bodies};
use crate::support::{FAR_FUTURE, small_sectors};

/// The message of `queue:later`.
pub(crate) fn delayed() -> Envelope {
    let mut headers = Headers::new("ID:later".parse().unwrap(), "later".parse().unwrap(), SENT_AT);
    headers.delivery_time = FAR_FUTURE + 1;
    Envelope::new(headers, Message::text("not yet"))
}

/// The engine's clock reads the far future, so on any real date no key has run out, no stream has
/// been idle, nothing has expired and the delayed message is not due.
fn open(directory: &Path, segment_bytes: u64) -> Store {
    let disk = Box::new(FsDisk::new(directory));
    Store::open_at(disk, small_sectors(segment_bytes), FAR_FUTURE).unwrap()
}

/// Until compaction has moved what the first segment held, and raised the floor.
fn churn(store: &mut Store, directory: &Path) {
    while directory.join("0000000001.journal").exists() {
        store.send("churn", &["gone"]);
        store.settle("churn", 1, Outcome::Acknowledge);
    }
}

/// Gives a closed store the records that only compaction writes.
pub(crate) fn compact(directory: &Path) {
    let mut store = open(directory, 4096);
    churn(&mut store, directory);
    store.close();
}

fn subscribe(store: &mut Store, topic: &str, subscription: Subscription, selector: Option<&str>) {
    let consumer = store.attach(topic, |attach| {
        attach.subscription = Some(subscription);
        attach.selector = selector.map(|text| text.parse().unwrap());
    });
    store.call(Command::Detach { consumer });
}

pub(crate) fn write_store(directory: &Path) {
    let mut store = open(directory, 4096);
    store.commit(|_, commit| commit.sends.extend(bodies().into_iter().map(Outgoing::from)));
    churn(&mut store, directory);
    // A crash with a message in a consumer's hands.
    store.send("crashed", &["in doubt"]);
    store.take("crashed", 1);
    drop(store);

    let mut store = open(directory, 1 << 20);
    store.submit(delayed().into());
    store.send("counts", &["consumed", "failed", "fresh"]);
    store.settle("counts", 1, Outcome::Acknowledge);
    store.settle("counts", 1, Outcome::Retry);
    store.send("held", &["paused"]);
    for (queue, is_paused) in [("held", true), ("counts", true), ("counts", false)] {
        let request = Administer::SetPaused { destination: queue.parse().unwrap(), is_paused };
        store.call(Command::Administer(Box::new(request)));
    }
    store.send("picky", &["refused"]);
    store.settle("picky", 1, Outcome::DeadLetter("no stock".into()));
    let window = Duration::from_secs(60);
    let sequence = |number| Dedup::Sequence { stream: "feed".into(), number };
    store.commit(|store, commit| {
        for dedup in [Dedup::Key { key: "order-17".into(), window }, sequence(1), sequence(3)] {
            let mut outgoing = store.outgoing("topic:unheard", "once");
            outgoing.dedup = Some(Box::new(dedup));
            commit.sends.push(outgoing);
        }
        for (key, value) in [("a", Some("1")), ("b", Some("2")), ("a", Some("3")), ("b", None)] {
            commit.records.push(RecordChange::new(key, value.map(Into::into)));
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
    store.send("topic:news.eu", &["given up", "before"]);
    store.settle("topic:news.eu", 1, Outcome::DeadLetter("no news".into()));
    store.call(Command::Unsubscribe { name: "gone".into() });
    store.connect_as("reader");
    let own = Subscription::Durable { name: "own".into(), no_local: true };
    subscribe(&mut store, "topic:news.>", own, Some("JMSPriority = 4"));
    store.connect_as("writer");
    store.send("topic:news.eu", &["to both"]);
    store.close();
}
