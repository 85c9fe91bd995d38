//! A store with all that version 2 of the format has added, and its archive.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use jms_api::prelude::*;
use jms_api::{
    BrowseOptions, Recurrence, Schedule, Selection, Start, StoreSettings, Subscription, file_url,
};
use jms_core::backend::{Command, Outcome, Outgoing, ScheduleChange};
use jms_core::property_names::DELAY_KEY;
use jms_core::{Envelope, Headers};
use jms_engine::disk::FsDisk;
use jms_engine::{Settings, maintenance};

use super::by_hand::Store;
use super::{KINDS_OF_RECORD, texts};
use crate::support::{FAR_FUTURE, copy_of, drain, fixture, offer, payloads, small_sectors};

const KINDS_OF_RECORD_IN_2: u8 = 27;
const AN_HOUR: Duration = Duration::from_secs(3600);
const RETAINED: usize = 60;
const ORIGINAL: &[u8] = b"\x00\x53\x77\xa1\x05later";

fn settings() -> StoreSettings {
    "max-deliveries=5\ntopic:past?retain=1d\ntopic:brief?retain-size=1\nqueue:paced?rate=1000/1s"
        .parse()
        .unwrap()
}

fn nightly(name: &str) -> Schedule {
    let recurrence = Recurrence::cron("0 2 * * *", "Europe/Berlin").unwrap();
    Schedule::new(name, recurrence, &Destination::queue("reports").unwrap(), Message::text("sales"))
}

fn write_store(directory: &Path) {
    let open = |segment_bytes| {
        let mut own = Settings::default();
        own.store = Some(settings());
        Store::open_with(
            Box::new(FsDisk::new(directory)),
            small_sectors(segment_bytes),
            own,
            FAR_FUTURE,
        )
        .unwrap()
    };
    let mut store = open(4096);
    (1..RETAINED).for_each(|number| store.send("topic:past", &[&number.to_string()]));
    store.close();

    let mut store = open(1 << 20);
    store.send("topic:past", &[&RETAINED.to_string()]);
    store.send("topic:brief", &["trimmed", "kept"]);
    for (queue, outcome) in [
        ("failed", Outcome::RetryAfter(AN_HOUR)),
        ("snoozed", Outcome::Snooze(AN_HOUR)),
        ("paced", Outcome::Acknowledge),
    ] {
        store.send(queue, &[queue]);
        store.settle(queue, 1, outcome);
    }
    let mut headers =
        Headers::new("ID:keyed".parse().unwrap(), "topic:reminders".parse().unwrap(), 1000);
    let mut message = Message::text("later").with_property(DELAY_KEY, "cart-1").unwrap();
    headers.delivery_time = FAR_FUTURE + 1;
    message.set_original(ORIGINAL.into());
    let mut keyed = Outgoing::from(Envelope::new(headers, message));
    keyed.replaces = true;
    store.submit(keyed);
    let put = |name| ScheduleChange::Put { schedule: Box::new(nightly(name)), origin: [2; 16] };
    for change in [put("nightly"), put("gone"), ScheduleChange::Remove { name: "gone".into() }] {
        store.commit(|_, commit| commit.rescheduled.push(change));
    }
    for (topic, selector) in
        [("topic:past", None), ("topic:news", None), ("topic:news", Some("TRUE = FALSE"))]
    {
        let consumer = store.attach(topic, |attach| {
            attach.subscription = Some(Subscription::SharedDurable { name: topic.into() });
            attach.selector = selector.map(|text| text.parse().unwrap());
            attach.start = (topic == "topic:past").then_some(Start::Beginning);
        });
        store.call(Command::Detach { consumer });
        store.send("topic:news", &["replaced"]);
    }
    // A client dies with a message.
    store.send("doubtful", &["doubtful"]);
    assert_eq!(store.take("doubtful", 1).len(), 1);
    store.call(Command::Close);
    store.close();
}

async fn assert_opens_whole(directory: &Path) -> jms_api::Result<()> {
    let checked = maintenance::check(&FsDisk::new(directory))?;
    assert!(checked.is_healthy(), "{checked}");
    let looking = jms_api::connect(&format!("{}?read-only=true", file_url(directory))).await?;
    let (mut seen, mut next) = (0, Some(0));
    while let Some(from) = next {
        let page = looking
            .admin()
            .browse(&"topic:past".parse()?, BrowseOptions::new().retained(), from, 7)
            .await?;
        (seen, next) = (seen + page.messages.len(), page.next);
    }
    assert_eq!(seen, RETAINED);
    looking.close().await?;

    let connection = jms_api::connect(&file_url(directory)).await?;
    let (admin, session) = (connection.admin(), connection.create_session(AckMode::Auto).await?);
    assert_eq!(admin.settings().await?, settings());

    let past: Vec<_> = (1..=RETAINED).map(|number| format!("{number} 1")).collect();
    assert_eq!(texts(&*session, Source::shared_durable("past", "topic:past")?).await, past);
    assert_eq!(texts(&*session, Source::topic("brief")?.start(Start::Beginning)).await, ["kept 1"]);
    for name in ["failed", "snoozed"] {
        let queue = Destination::queue(name)?;
        assert_eq!(admin.retry(&queue, Selection::new()).await?.messages, 1);
        let again = drain(&*session, queue.into()).await;
        assert_eq!(
            (again[0].delivery_count(), again[0].snoozes()),
            (2, u32::from(name == "snoozed"))
        );
    }
    assert_eq!(texts(&*session, Source::queue("doubtful")?).await, ["doubtful 2"]);
    let replaced = Destination::topic("news")?.dead_letter_queue();
    assert_eq!(texts(&*session, replaced.into()).await, ["replaced 1"]);

    let reminders = Destination::topic("reminders")?;
    let held_back =
        admin.browse(&reminders, BrowseOptions::new().operator_view(), 0, 9).await?.messages;
    assert_eq!(held_back[0].envelope().message().original().unwrap(), ORIGINAL);
    assert!(session.cancel_delayed(&reminders, "cart-1").await?);
    let schedules: Vec<_> =
        session.schedules().await?.into_iter().map(|one| one.schedule).collect();
    assert_eq!(schedules, [nightly("nightly")]);
    connection.close().await
}

#[tokio::test]
async fn the_fixture_opens_whole_and_has_every_new_kind_of_record() -> jms_api::Result<()> {
    let kinds: BTreeSet<_> =
        payloads(&fixture("version-2/jobs")).iter().map(|one| one[0]).collect();
    assert!((KINDS_OF_RECORD..KINDS_OF_RECORD_IN_2).all(|kind| kinds.contains(&kind)), "{kinds:?}");
    assert_opens_whole(copy_of("version-2/jobs").path()).await
}

#[tokio::test]
async fn a_store_that_is_written_today_holds_the_same() -> jms_api::Result<()> {
    let directory = tempfile::tempdir().unwrap();
    write_store(directory.path());
    offer("jobs", directory.path());
    assert_opens_whole(directory.path()).await
}
