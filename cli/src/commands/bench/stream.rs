//! One publisher and its subscribers, each in a process of its own.
//!
//! The publisher sends a warm-up as producer 0, pauses, and sends the run as producer 1. A
//! subscriber's time starts at the timestamp of the run's first message, so the clocks must agree.

use std::time::{Duration, Instant, SystemTime};

use jms_api::{AckMode, Consumer, DeliveryMode, Destination, Producer, SendOptions, Source};

use super::latency::Latencies;
use super::numbered::{Expected, Label};
use super::report::Measured;
use super::{Bench, closed};
use crate::diagnostics;
use crate::failure::Result;

const TOPIC: &str = "bench.stream";
const PAUSE: Duration = Duration::from_secs(1);
/// Sends between looks at the clock.
const STRIDE: u64 = 256;

pub(super) async fn publish(
    bench: &Bench<'_>,
    mode: DeliveryMode,
    warm_up: Option<Duration>,
) -> Result<Measured> {
    let session = bench.connection.create_session(AckMode::Auto).await?;
    let options = SendOptions::new().to(&Destination::topic(TOPIC)?).delivery_mode(mode);
    let producer = session.create_producer_with(options).await?;
    send_for(&*producer, mode, 0, warm_up.unwrap_or_default(), bench.size).await?;
    if warm_up.is_some() {
        tokio::time::sleep(PAUSE).await;
    }
    let start = Instant::now();
    let sent = send_for(&*producer, mode, 1, bench.duration, bench.size).await?;
    Ok(Measured::new(sent, start.elapsed(), Latencies::new()?))
}

async fn send_for(
    producer: &dyn Producer,
    mode: DeliveryMode,
    index: u8,
    duration: Duration,
    size: usize,
) -> Result<u64> {
    let (start, mut sent) = (Instant::now(), 0);
    while start.elapsed() < duration {
        for number in sent..sent + STRIDE {
            let message = Label::new(index, number).message(size);
            match mode {
                DeliveryMode::Persistent => drop(producer.start_send(message).await?),
                DeliveryMode::NonPersistent => drop(producer.send(message).await?),
            }
        }
        sent += STRIDE;
    }
    drop(producer.start_send(Label::new(index, sent).last_if(true).message(size)).await?);
    producer.flush().await?;
    Ok(sent + 1)
}

pub(super) async fn subscribe(bench: &Bench<'_>) -> Result<Measured> {
    let session = bench.connection.create_session(AckMode::Auto).await?;
    receive_run(&mut *session.create_consumer(Source::topic(TOPIC)?).await?, bench.size).await
}

pub(super) async fn subscribe_durably(bench: &Bench<'_>) -> Result<Measured> {
    let session = bench.connection.create_session(AckMode::DupsOk).await?;
    let mut consumer = session.create_consumer(Source::durable(TOPIC, &bench.name)?).await?;
    let measured = receive_run(&mut *consumer, bench.size).await;
    consumer.close().await?;
    session.unsubscribe(&bench.name).await?;
    measured
}

async fn receive_run(consumer: &mut dyn Consumer, size: usize) -> Result<Measured> {
    diagnostics::say("ready");
    let (mut expected, mut first_sent, mut messages) = (Expected::new(2, 0, 1, size), None, 0);
    while !expected.is_finished() {
        let message = consumer.receive().await?.ok_or_else(closed)?;
        if expected.unfinished() == 1 {
            first_sent.get_or_insert(message.headers().timestamp);
            messages += 1;
        }
        expected.check(message.body())?;
    }
    let start = SystemTime::UNIX_EPOCH + Duration::from_millis(first_sent.unwrap_or_default());
    Ok(Measured::new(messages, start.elapsed().unwrap_or_default(), Latencies::new()?))
}
