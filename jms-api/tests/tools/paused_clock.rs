//! `mem://` under Tokio's paused clock. The times here are that clock's, and so are exact.

use std::time::Duration;

use jms_api::prelude::*;
use jms_api::{ErrorKind, Received};
use tokio::time::{Instant, sleep};

const HOUR: Duration = Duration::from_secs(3600);

async fn open(url: &str, source: Source) -> (Box<dyn Producer>, Box<dyn Consumer>) {
    let connection = jms_api::connect(url).await.unwrap();
    let session = connection.create_session(AckMode::Individual).await.unwrap();
    let producer = session.create_producer(source.destination()).await.unwrap();
    (producer, session.create_consumer(source).await.unwrap())
}

async fn within(consumer: &mut Box<dyn Consumer>, limit: Duration) -> Option<Delivery> {
    match consumer.receive_timeout(limit).await.unwrap() {
        Received::Message(delivery) => Some(delivery),
        _ => None,
    }
}

fn queue() -> Source {
    Source::queue("q").unwrap()
}

#[tokio::test(start_paused = true)]
async fn delays_and_expiry_follow_it() {
    let (producer, mut consumer) = open("mem://", queue()).await;
    sleep(100 * HOUR).await;
    let (began, later) = (Instant::now(), SendOptions::new().delivery_delay(24 * HOUR));
    producer.send_with(Message::text("reminder"), later).await.unwrap();
    assert!(within(&mut consumer, 23 * HOUR).await.is_none());
    within(&mut consumer, 2 * HOUR).await.unwrap().ack().await.unwrap();
    assert_eq!(began.elapsed(), 24 * HOUR);

    for (text, hours) in [("short", 1), ("long", 3)] {
        let options = SendOptions::new().time_to_live(hours * HOUR);
        producer.send_with(Message::text(text), options).await.unwrap();
    }
    sleep(2 * HOUR).await;
    assert_eq!(within(&mut consumer, HOUR).await.unwrap().text().unwrap(), "long");
}

#[tokio::test(start_paused = true)]
async fn retries_deadlines_and_send_timeouts_follow_it() {
    let url = "mem://?max-messages=1&send-timeout=1h";
    let (producer, mut consumer) = open(url, queue().processing_deadline(5 * HOUR)).await;
    producer.send(Message::empty()).await.unwrap();
    let refusal = producer.send(Message::empty()).await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::ResourceAllocation);

    within(&mut consumer, HOUR).await.unwrap().retry_after(10 * HOUR).await.unwrap();
    assert!(within(&mut consumer, 9 * HOUR).await.is_none());
    let held = within(&mut consumer, 2 * HOUR).await.unwrap();
    assert!(within(&mut consumer, 4 * HOUR).await.is_none());
    assert_eq!(within(&mut consumer, 2 * HOUR).await.unwrap().delivery_count(), 3);
    assert_eq!(held.ack().await.unwrap_err().kind(), ErrorKind::DeadlineExceeded);
}

#[test]
fn a_broker_that_outlives_its_paused_runtime_goes_on_in_real_time() {
    let run = |is_paused| {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        builder.enable_time().start_paused(is_paused).build().unwrap().block_on(async {
            let (producer, mut consumer) = open("mem://outlives-its-runtime", queue()).await;
            let soon = SendOptions::new().delivery_delay(Duration::from_millis(5));
            producer.send_with(Message::empty(), soon).await.unwrap();
            within(&mut consumer, HOUR / 60).await.unwrap().ack().await.unwrap();
        });
    };
    run(true);
    run(false);
}
