//! `strict = true`, on every way to a destination.

use jms_api::directory::Directory;
use jms_api::prelude::*;
use jms_api::{ConnectionOptions, ErrorKind, Progress, Result, Selection, backend};

use super::{Folder, assert_mentions, directory, named};

async fn strict() -> Directory {
    directory(
        r#"strict = true
        factories.main = { url = "mem://", dead-letter-queue = "graveyard" }
        [destinations]
        orders = { name = "shop.orders", max-deliveries = 1, dead-letter-queue = "failed" }
        prices = "topic:prices.*"
        work = "work.>""#,
    )
    .await
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T>) {
    let error = outcome.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidDestination);
    assert_mentions(&error, &["jms.toml is strict"]);
}

#[tokio::test]
async fn what_is_listed_can_be_used_and_nothing_else() {
    let directory = strict().await;
    let connection = directory.connect("main").await.unwrap();
    let session = connection.create_session(AckMode::Auto).await.unwrap();
    let listed = ["shop.orders", "topic:prices.gold", "topic:prices.*", "work.a.b"];
    let dead = ["failed", "graveyard", "DLQ.shop.orders", "DLQ.prices.tin", "DLQ.temporary"];
    for name in listed.into_iter().chain(dead) {
        session.create_consumer(directory.destination(name).unwrap().into()).await.unwrap();
    }
    for name in [
        "queue:orders",
        "topic:shop.orders",
        "prices.gold",
        "topic:prices.>",
        "queue:work",
        "DLQ.x",
    ] {
        assert_refused(directory.destination(name));
        assert_refused(session.create_consumer(named(name).into()).await);
    }
    assert_mentions(&directory.destination("ordres").unwrap_err(), &["look up orders"]);
}

#[tokio::test]
async fn producers_sends_and_browsers_are_held_to_the_list() {
    let factory = strict().await.factory("main").await.unwrap();
    let served = backend::factory(factory.backend().unwrap(), ConnectionOptions::new());
    let stray = named("stray");
    for (factory, is_direct) in [(factory, true), (served, false)] {
        let connection = factory.create_connection().await.unwrap();
        let session = connection.create_session(AckMode::Auto).await.unwrap();
        let producer = session.create_producer_with(SendOptions::new()).await.unwrap();
        for options in [SendOptions::new(), SendOptions::new().non_persistent()] {
            assert_refused(producer.send_with(Message::empty(), options.to(&stray)).await);
        }
        producer.send_to(&named("work.a"), Message::empty()).await.unwrap();
        if is_direct {
            assert_refused(session.create_producer(&stray).await);
            assert_refused(session.create_browser(&stray).await);
        } else {
            assert_refused(session.create_browser(&stray).await.unwrap().next().await);
        }
    }
}

#[tokio::test]
async fn a_listeners_stray_send_rolls_its_transaction_back_into_the_dead_letter_queue() {
    let connection = strict().await.connect("main").await.unwrap();
    let session = connection.create_session(AckMode::Auto).await.unwrap();
    let orders = named("shop.orders");
    session.create_producer(&orders).await.unwrap().send(Message::text("a")).await.unwrap();

    let listening = connection.create_session(AckMode::Transacted).await.unwrap();
    let consumer = listening.create_consumer(orders.into()).await.unwrap();
    let _guard = consumer.listen(|_, context| async move {
        context.send(&named("work.done"), Message::empty()).await?;
        context.send(&named("stray"), Message::empty()).await?;
        Ok(())
    });
    let mut failed = session.create_consumer(named("failed").into()).await.unwrap();
    assert_eq!(failed.receive().await.unwrap().unwrap().text().unwrap(), "a");
    let mut done = session.create_browser(&named("work.done")).await.unwrap();
    assert!(done.next().await.unwrap().is_none());
}

#[tokio::test]
async fn temporary_destinations_need_no_listing() {
    let connection = strict().await.connect("main").await.unwrap();
    let session = connection.create_session(AckMode::Auto).await.unwrap();
    for temporary in
        [session.create_temporary_queue().await, session.create_temporary_topic().await]
    {
        let temporary = temporary.unwrap();
        let mut consumer = session.create_consumer(temporary.clone().into()).await.unwrap();
        session.create_producer(&temporary).await.unwrap().send(Message::text("a")).await.unwrap();
        assert_eq!(consumer.receive().await.unwrap().unwrap().text().unwrap(), "a");
    }
}

#[tokio::test]
async fn an_operator_is_held_to_the_list_and_can_back_the_store_up() {
    let folder = Folder::with("strict = true\nfactories.main = 'file:data'\n[destinations.q]");
    let connection = folder.load(&[]).await.unwrap().connect("main").await.unwrap();
    let (admin, listed, stray) = (connection.admin(), named("q"), named("stray"));
    assert_refused(admin.move_messages(&listed, &stray, Selection::new()).await);
    assert_refused(admin.pause(&stray).await);
    admin.purge(&listed, Selection::new()).await.unwrap();
    admin.backup(&folder.0.path().join("copy"), Progress::new()).await.unwrap();
    connection.close().await.unwrap();
}
