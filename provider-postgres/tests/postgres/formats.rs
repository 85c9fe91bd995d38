//! What a release has stored opens whole in every later one. `format-1.sql` is a dump of a store, and
//! is never written again. `JMS_WRITE_FIXTURES=DIRECTORY` keeps the dump of one that is made today.

use std::time::Duration;

use jms_api::container::HandlerResult;
use jms_api::prelude::*;
use jms_api::{Recurrence, Schedule, Selection, Start};

use crate::servers::connect;
use crate::{App, next, ready};

const AGES: Duration = Duration::from_secs(500 * 365 * 86_400);

fn rare() -> jms_api::Result<Schedule> {
    let leap_day = Recurrence::cron("0 2 29 2 *", "Europe/Berlin")?;
    Ok(Schedule::new("rare", leap_day, &Destination::queue("reports")?, Message::text("sales")))
}

fn rich() -> jms_api::Result<Message> {
    Message::bytes(&b"\0\xff"[..]).with_group("g").with_correlation_id("c").with_property("n", 3i16)
}

async fn fill(url: &str) -> HandlerResult {
    let app = App::at(&format!("{url}?retain-size=1MiB"), AckMode::Individual).await?;
    app.session
        .consumer(Source::shared_durable("news.>", "audit")?.selector("JMSPriority = 4"))
        .await?
        .close()
        .await?;
    app.send("topic:news.eu", "first second").await?;
    app.send("work", "refused snoozed fresh").await?;
    let mut consumer = app.consumer("work").await?;
    next(&mut consumer).await?.dead_letter("no stock").await?;
    next(&mut consumer).await?.snooze(AGES).await?;
    let producer = app.producer("held").await?;
    producer.send_with(rich()?, SendOptions::new().dedup_key("order-17", AGES)).await?;
    producer
        .send_with(Message::empty(), SendOptions::new().delivery_delay(AGES).delay_key("cart"))
        .await?;
    app.connection.admin().pause(&"held".parse()?).await?;
    app.session.put_schedule(rare()?).await?;
    let mut transacted = app.connection.create_session(AckMode::Transacted).await?;
    transacted.put_record("a", "1".into())?;
    transacted.commit().await?;
    Ok(app.connection.close().await?)
}

async fn assert_opens_whole(url: &str) -> HandlerResult {
    let (app, held) = (App::at(url, AckMode::Auto).await?, "held".parse()?);
    let (admin, session) = (app.connection.admin(), &app.session);
    let audit = Source::shared_durable("news.>", "audit")?.selector("JMSPriority = 4");
    for source in [audit, Source::topic("news.eu")?.start(Start::Beginning)] {
        assert_eq!(ready(&mut session.consumer(source).await?).await?, "first second");
    }
    assert_eq!(ready(&mut app.consumer("work").await?).await?, "fresh");
    assert_eq!(admin.retry(&"work".parse()?, Selection::new()).await?.messages, 1);
    assert_eq!(admin.redrive(&"DLQ.work".parse()?, Selection::new()).await?.messages, 1);
    assert_eq!(ready(&mut app.consumer("work").await?).await?, "snoozed refused");

    let mut consumer = app.consumer("held").await?;
    assert!(consumer.try_receive().await?.into_delivery().is_none());
    admin.resume(&held).await?;
    assert_eq!(next(&mut consumer).await?.to_message(), rich()?);
    let again = SendOptions::new().dedup_key("order-17", AGES);
    assert!(app.producer("held").await?.send_with(Message::empty(), again).await?.is_duplicate());
    assert!(session.cancel_delayed(&held, "cart").await?);
    assert_eq!(session.schedules().await?[0].schedule, rare()?);
    assert_eq!(session.records("").await?, [("a".to_owned(), "1".into())]);
    Ok(app.connection.close().await?)
}

with_a_server! {
    async fn a_store_of_format_1_opens_whole(server) {
        connect(&server.url()).await.batch_execute(include_str!("format-1.sql")).await?;
        assert_opens_whole(&server.url()).await?;
    }

    async fn a_store_that_is_made_today_holds_the_same_after_a_dump(server) {
        fill(&server.url()).await?;
        let dump = server.dump();
        if let Some(directory) = std::env::var_os("JMS_WRITE_FIXTURES") {
            std::fs::write(std::path::Path::new(&directory).join("postgres.sql"), &dump)?;
        }
        connect(&server.url()).await.batch_execute(&format!("DROP SCHEMA jms CASCADE; {dump}")).await?;
        assert_opens_whole(&server.url()).await?;
    }
}
