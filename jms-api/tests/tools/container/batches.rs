//! Handlers that get many messages at a time.

use std::time::Duration;

use jms_api::container::{BatchContext, Container, HandlerResult, reject};
use jms_api::prelude::*;
use jms_api::{Capability, ErrorKind, ReceivedMessage, RedeliveryPolicy};
use tokio::time::{Instant, sleep};

use super::support::{Broker, Log, queue};

const SECOND: Duration = Duration::from_secs(1);
const FOR_EVER: Duration = Duration::MAX;

/// Logs the batch and sends it on. Then it fails in the way that a message names, if one does.
async fn pass_on(batch: Vec<ReceivedMessage>, context: BatchContext, log: Log) -> HandlerResult {
    let texts: Vec<_> = batch.iter().map(|message| message.text().unwrap()).collect();
    log.add(texts.join(" "));
    context.send(&queue("out"), Message::text(texts.join(" "))).await?;
    match texts.into_iter().find(|text| text.len() > 1) {
        Some("fail") => Err("no".into()),
        Some("reject") => Err(reject("never")),
        Some(text) => panic!("{text}"),
        None => Ok(()),
    }
}

async fn start(broker: &Broker, source: Source, max: usize, linger: Duration) -> (Container, Log) {
    let (log, builder) = (Log::default(), Container::builder(broker.factory(), source));
    let seen = log.clone();
    let starting = builder.start_batch(max, linger, |batch, context| pass_on(batch, context, seen));
    (starting.await.unwrap(), log)
}

#[tokio::test(start_paused = true)]
async fn a_full_batch_goes_at_once_and_another_waits_its_time() {
    let broker = Broker::new().await;
    broker.fill("in", 1..=4).await;
    let began = Instant::now();
    let (container, log) = start(&broker, queue("in").into(), 3, 5 * SECOND).await;
    sleep(4 * SECOND).await;
    assert_eq!(log.entries(), ["1 2 3"]);
    broker.fill("in", [5]).await;
    assert_eq!(broker.texts("out", 2).await, ["1 2 3", "4 5"]);
    assert_eq!(began.elapsed().as_secs(), 5, "the wait counts from the batch's first message");
    container.shutdown().await.unwrap();
    assert_eq!(broker.depth("in").await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_ends_the_wait_and_handles_what_has_come() {
    let broker = Broker::new().await;
    broker.fill("in", 1..=2).await;
    let (container, log) = start(&broker, queue("in").into(), 100, FOR_EVER).await;
    sleep(SECOND).await;
    container.shutdown().await.unwrap();
    assert_eq!((log.entries(), broker.depth("in").await), (vec!["1 2".to_owned()], 0));
}

#[tokio::test]
async fn a_poison_message_takes_no_good_one_with_it() {
    for poison in ["fail", "reject", "panic"] {
        for attempts in 1..=3 {
            let broker = Broker::new().await;
            broker.fill("in", ["1", poison, "2", "3", "4"]).await;
            let retries = RedeliveryPolicy::new().max_deliveries(attempts);
            let source = Source::from(queue("in")).redelivery(retries);
            let (container, _) = start(&broker, source, 3, Duration::ZERO).await;
            let expected: &[_] =
                if attempts == 1 { &["1", "2", "3", "4"] } else { &["1", "2", "3 4"] };
            assert_eq!(broker.texts("out", expected.len()).await, expected, "{poison}");
            assert_eq!(broker.texts("DLQ.in", 1).await, [poison]);
            container.shutdown().await.unwrap();
            for name in ["in", "out", "DLQ.in"] {
                assert_eq!(broker.depth(name).await, 0, "{name}, {poison}, {attempts} attempts");
            }
        }
    }
}

#[tokio::test]
async fn a_message_that_has_failed_before_never_joins_a_batch() {
    let broker = Broker::new().await;
    broker.fill("in", 1..=4).await;
    let connection = broker.factory().connect().await.unwrap();
    let session = connection.create_session(AckMode::Individual).await.unwrap();
    let mut consumer = session.create_consumer(queue("in").into()).await.unwrap();
    let mut held = consumer.receive_batch(2, FOR_EVER).await.unwrap().unwrap();
    held.pop().unwrap().retry().await.unwrap();
    held.pop().unwrap().release().await.unwrap();
    connection.close().await.unwrap();

    let (_container, log) = start(&broker, queue("in").into(), 10, Duration::ZERO).await;
    assert_eq!(log.wait_for(3).await, ["1", "2", "3 4"]);
}

#[tokio::test]
async fn without_transactions_a_batch_is_still_settled_as_one() {
    let broker = Broker::lacking(&[Capability::Transactions]).await;
    broker.fill("in", ["1", "reject", "2", "3", "4"]).await;
    let (container, log) = start(&broker, queue("in").into(), 3, Duration::ZERO).await;
    assert_eq!(log.wait_for(5).await, ["1 reject 2", "1", "reject", "2", "3 4"]);
    container.shutdown().await.unwrap();
    assert_eq!((broker.depth("in").await, broker.depth("DLQ.in").await), (0, 1));
}

#[tokio::test]
async fn a_typed_handler_never_sees_what_cannot_be_decoded() {
    let (broker, log) = (Broker::new().await, Log::default());
    broker.fill("in", ["1", "two", "3", "4", "5"]).await;
    let seen = log.clone();
    let source = Source::from(queue("in")).processing_deadline(600 * SECOND);
    let _container = Container::builder(broker.factory(), source)
        .start_batch_typed(3, Duration::ZERO, |numbers: Vec<u8>, context| async move {
            context.extend_deadline(900 * SECOND).await?;
            seen.add(format!("{numbers:?} of {}", context.messages().count()));
            Ok(())
        })
        .await
        .unwrap();
    assert_eq!(log.wait_for(3).await, ["[1] of 1", "[3] of 1", "[4, 5] of 2"]);
    assert_eq!(broker.texts("DLQ.in", 1).await, ["two"]);
}

#[tokio::test]
async fn a_batch_of_nothing_is_refused() {
    let builder = Broker::new().await.container();
    let refusal = builder.start_batch(0, SECOND, |_, _| async { Ok(()) }).await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::InvalidConfiguration);
}
