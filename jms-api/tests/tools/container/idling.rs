//! Waiting until a container has nothing left to do.

use std::time::Duration;

use jms_api::container::{BatchContext, Container, Context, snooze};
use jms_api::prelude::*;
use jms_api::{Capability, ErrorKind, ReceivedMessage};
use tokio::time::sleep;

use super::support::{Broker, Log, queue, soon};

const HOUR: Duration = Duration::from_secs(3600);

#[tokio::test(start_paused = true)]
async fn it_waits_for_every_worker_for_retries_and_for_what_handlers_send_back() {
    let (factory, log) = (jms_api::factory("mem://").await.unwrap(), Log::default());
    let seen = log.clone();
    let handler = async move |message: ReceivedMessage, context: Context| {
        sleep(Duration::from_secs(5)).await;
        match message.text()? {
            "flaky" if !message.is_redelivered() => return Err("not yet".into()),
            "snoozed" => return Err(snooze(HOUR)),
            "parent" => drop(context.send(&queue("in"), Message::text("child")).await?),
            _ => {}
        }
        seen.add(message.text()?);
        Ok(())
    };
    let builder = Container::builder(factory.clone(), queue("in")).concurrency(3);
    let container = builder.start(handler).await.unwrap();
    container.idle().await.unwrap();

    let session = factory.connect().await.unwrap().create_session(AckMode::Auto).await.unwrap();
    let producer = session.create_producer(&queue("in")).await.unwrap();
    for text in ["flaky", "snoozed", "parent", "plain"] {
        producer.send(Message::text(text)).await.unwrap();
    }
    producer
        .send_with(Message::text("late"), SendOptions::new().delivery_delay(HOUR))
        .await
        .unwrap();
    container.idle().await.unwrap();
    let mut done = log.entries();
    done.sort();
    assert_eq!(done, ["child", "flaky", "parent", "plain"]);

    sleep(HOUR).await;
    container.idle().await.unwrap();
    assert_eq!(log.entries()[4..], ["late"]);
}

#[tokio::test(start_paused = true)]
async fn it_waits_for_a_batch_that_lingers() {
    let (broker, log) = (Broker::new().await, Log::default());
    let seen = log.clone();
    let handler = async move |batch: Vec<ReceivedMessage>, _: BatchContext| {
        seen.add(batch.len());
        Ok(())
    };
    let container =
        broker.container().start_batch(10, Duration::from_secs(5), handler).await.unwrap();
    broker.fill("in", 1..=3).await;
    container.idle().await.unwrap();
    assert_eq!(log.entries(), ["3"]);
}

#[tokio::test]
async fn it_goes_on_through_a_lost_connection() {
    let (broker, log) = (Broker::new().await, Log::default());
    let seen = log.clone();
    let handler = async move |message: ReceivedMessage, _: Context| {
        seen.add(message.text()?);
        Ok(())
    };
    let container = broker.container().start(handler).await.unwrap();
    broker.go_down(ErrorKind::ConnectionLost);
    broker.fill("in", ["a"]).await;
    let (idle, ()) = tokio::join!(soon(container.idle()), async { broker.come_up() });
    assert_eq!((idle.is_ok(), broker.depth("in").await), (true, 0));
    assert!(!log.entries().is_empty());
}

#[tokio::test]
async fn a_provider_that_cannot_tell_refuses() {
    let broker = Broker::lacking(&[Capability::IdleWaiting]).await;
    let handler = async |_: ReceivedMessage, _: Context| Ok(());
    let container = broker.container().start(handler).await.unwrap();
    assert_eq!(soon(container.idle()).await.unwrap_err().kind(), ErrorKind::Unsupported);
}
