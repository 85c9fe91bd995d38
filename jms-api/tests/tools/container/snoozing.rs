//! Handlers that put a message off.

use std::time::Duration;

use jms_api::container::{BatchContext, Container, Context, snooze};
use jms_api::prelude::*;
use jms_api::{Capability, ReceivedMessage};
use tokio::time::Instant;

use super::support::{Broker, queue};

const MINUTE: Duration = Duration::from_secs(60);

async fn local() -> (std::sync::Arc<dyn ConnectionFactory>, Box<dyn Producer>, Box<dyn Consumer>) {
    let factory = jms_api::factory("mem://?max-deliveries=2").await.unwrap();
    let session = factory.connect().await.unwrap().create_session(AckMode::Auto).await.unwrap();
    let producer = session.create_producer(&queue("in")).await.unwrap();
    (factory, producer, session.consumer(queue("out")).await.unwrap())
}

async fn text(consumer: &mut Box<dyn Consumer>) -> String {
    let received = consumer.receive_timeout(1000 * MINUTE).await.unwrap();
    received.into_delivery().unwrap().text().unwrap().to_owned()
}

#[tokio::test(start_paused = true)]
async fn a_snooze_spends_no_attempt_sends_nothing_and_holds_up_no_other_message() {
    let (factory, producer, mut out) = local().await;
    let handler = async |message: ReceivedMessage, context: Context| {
        let text = format!("{} after {}", message.text()?, message.snoozes());
        context.send(&queue("out"), Message::text(text)).await?;
        if message.text()? == "slow" && message.snoozes() < 20 {
            return Err(snooze(10 * MINUTE));
        }
        Ok(())
    };
    let _container = Container::builder(factory, queue("in")).start(handler).await.unwrap();
    let began = Instant::now();
    for text in ["slow", "quick"] {
        producer.send(Message::text(text)).await.unwrap();
    }
    assert_eq!((text(&mut out).await, began.elapsed().as_secs()), ("quick after 0".into(), 0));
    assert_eq!(text(&mut out).await, "slow after 20");
    assert_eq!(began.elapsed().as_secs() / 60, 200);
}

#[tokio::test(start_paused = true)]
async fn a_batch_is_put_off_and_comes_again_whole() {
    let (factory, producer, mut out) = local().await;
    for text in ["a", "b", "c"] {
        producer.send(Message::text(text)).await.unwrap();
    }
    let handler = async |batch: Vec<ReceivedMessage>, context: BatchContext| {
        let texts: Vec<_> = batch.iter().map(|one| one.text().unwrap()).collect();
        let text = format!("{} after {}", texts.concat(), batch[0].snoozes());
        context.send(&queue("out"), Message::text(text)).await?;
        if batch[0].snoozes() < 3 { Err(snooze(MINUTE)) } else { Ok(()) }
    };
    let starting = Container::builder(factory, queue("in")).start_batch(3, MINUTE, handler);
    let _container = starting.await.unwrap();
    assert_eq!(text(&mut out).await, "abc after 3");
}

#[tokio::test]
async fn a_provider_that_cannot_snooze_loses_nothing_and_says_why() {
    let broker = Broker::lacking(&[Capability::Snoozing]).await;
    let handler = async |_: ReceivedMessage, _: Context| Err(snooze(Duration::ZERO));
    let _container = broker.container().start(handler).await.unwrap();
    broker.fill("in", ["a"]).await;
    let letter = broker.next("DLQ.in").await;
    let reason: String =
        letter.property(jms_api::property_names::DEAD_LETTER_REASON).unwrap().unwrap();
    assert!(reason.contains("does not offer snoozing"), "{reason}");
}
