//! Outliving a connection.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use jms_api::container::{Context, HandlerResult};
use jms_api::prelude::*;
use jms_api::{ErrorKind, file_url};
use tempfile::TempDir;
use tokio::sync::Semaphore;

use super::life_cycle::beans;
use super::support::{Broker, Log, queue, soon, started, until};

async fn pass_on_and_wait(context: Context, seen: Log, gate: Arc<Semaphore>) -> HandlerResult {
    context.send(&queue("out"), context.message().to_message()).await?;
    seen.add(context.message().text()?);
    drop(gate.acquire().await?);
    Ok(())
}

#[tokio::test]
async fn a_connection_that_breaks_under_a_handler_loses_and_repeats_nothing() {
    for factory in [Broker::factory, Broker::restoring_factory] {
        let (broker, log) = (Broker::new().await, Log::default());
        broker.fill("in", ["a", "b"]).await;
        let gate = Arc::new(Semaphore::new(0));
        let (seen, passage) = (log.clone(), gate.clone());
        let container = Container::builder(factory(&broker), queue("in"))
            .start(|_, context| pass_on_and_wait(context, seen, passage))
            .await
            .unwrap();
        log.wait_for(1).await;
        assert!(container.is_connected());

        broker.go_down(ErrorKind::ConnectionLost);
        until(|| !container.is_connected()).await;
        gate.add_permits(1);
        until(|| broker.refusals() >= 2).await;
        broker.come_up();

        assert_eq!(broker.texts("out", 2).await, ["a", "b"]);
        until(|| container.is_connected()).await;
        container.shutdown().await.unwrap();
        assert_eq!(log.entries(), ["a", "a", "b"]);
        assert_eq!((broker.depth("in").await, broker.depth("out").await), (0, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn it_backs_off_for_as_long_as_it_takes_and_keeps_its_handlers() {
    // A connection that restores itself gives up after five minutes, or at once for the last two.
    for kind in [ErrorKind::ConnectionLost, ErrorKind::Security, ErrorKind::Storage] {
        let (broker, log) = (Broker::new().await, Log::default());
        let builder = Container::builder(broker.restoring_factory(), queue("in"));
        let container = builder.start_with(beans(&log, &[])).await.unwrap();
        broker.go_down(kind);
        tokio::time::sleep(Duration::from_secs(1000)).await;
        assert!((200..450).contains(&broker.refusals()), "{}", broker.refusals());
        broker.come_up();
        broker.fill("in", ["a"]).await;
        assert_eq!(broker.texts("out", 1).await, ["a"]);
        container.shutdown().await.unwrap();
        assert_eq!(log.entries(), ["1 create", "1 a", "1 remove"]);
    }
}

#[tokio::test]
async fn it_shuts_down_during_an_outage() {
    for factory in [Broker::factory, Broker::restoring_factory] {
        let (broker, log) = (Broker::new().await, Log::default());
        let builder = Container::builder(factory(&broker), queue("in"));
        let container = builder.start_with(beans(&log, &[])).await.unwrap();
        broker.go_down(ErrorKind::ConnectionLost);
        until(|| broker.refusals() > 0).await;
        soon(container.shutdown()).await.unwrap();
        assert_eq!(log.entries(), ["1 create", "1 remove"]);
    }
}

#[tokio::test]
async fn it_gives_up_when_its_factory_is_closed_and_says_so() {
    let (broker, log) = (Broker::new().await, Log::default());
    let factory = broker.factory();
    let builder = Container::builder(factory.clone(), queue("in"));
    let mut container = builder.start_with(beans(&log, &[])).await.unwrap();
    factory.close().await.unwrap();
    broker.go_down(ErrorKind::ConnectionLost);
    let error = soon(container.finished()).await.unwrap_err();
    assert!(error.to_string().contains("factory is closed"), "{error}");
    assert_eq!(log.entries(), ["1 create", "1 remove"]);
    assert_eq!(container.shutdown().await.unwrap_err().kind(), ErrorKind::IllegalState);
}

#[cfg(unix)]
#[tokio::test]
async fn it_recovers_a_store_that_fails_under_a_handler() {
    use std::os::unix::fs::FileExt;

    const MARK: &str = "to be damaged";
    let (directory, log) = (TempDir::new().unwrap(), Log::default());
    let url = file_url(&directory);
    let filler = jms_api::connect(&url).await.unwrap();
    let session = filler.create_session(AckMode::Auto).await.unwrap();
    for (to, text) in [("in", "a"), ("in", "b"), ("unread", MARK)] {
        let producer = session.create_producer(&queue(to)).await.unwrap();
        producer.send(Message::text(text)).await.unwrap();
    }
    filler.close().await.unwrap();

    let (factory, gate) = (jms_api::factory(&url).await.unwrap(), Arc::new(Semaphore::new(0)));
    let (seen, passage) = (log.clone(), gate.clone());
    let container = Container::builder(factory.clone(), queue("in"))
        .max_backoff(Duration::from_millis(20))
        .start(|_, context| pass_on_and_wait(context, seen, passage))
        .await
        .unwrap();
    log.wait_for(1).await;

    // A message that cannot be read back stops the store.
    let segment = directory.path().join("0000000001.journal");
    let file = fs::File::options().write(true).open(&segment).unwrap();
    let at =
        fs::read(&segment).unwrap().windows(MARK.len()).position(|bytes| bytes == MARK.as_bytes());
    let overwrite = |text: &str| file.write_all_at(text.as_bytes(), at.unwrap() as u64).unwrap();
    overwrite("?");
    let session = started(&*factory).await.create_session(AckMode::Auto).await.unwrap();
    session.create_browser(&queue("unread")).await.unwrap().next().await.unwrap_err();
    until(|| !container.is_connected()).await;
    gate.add_permits(1);
    assert_eq!(factory.create_connection().await.unwrap_err().kind(), ErrorKind::StoreDamaged);
    overwrite(MARK);

    assert_eq!(log.wait_for(3).await, ["a", "a", "b"]);
    container.shutdown().await.unwrap();
    let session = started(&*factory).await.create_session(AckMode::Auto).await.unwrap();
    for (name, expected) in [("out", &["a", "b"][..]), ("in", &[])] {
        let mut consumer = session.create_consumer(queue(name).into()).await.unwrap();
        let mut texts = Vec::new();
        while let Some(delivery) = consumer.try_receive().await.unwrap().into_delivery() {
            texts.push(delivery.text().unwrap().to_owned());
        }
        assert_eq!(texts, expected);
    }
}
