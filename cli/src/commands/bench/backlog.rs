//! The workloads that move a given number of persistent messages in bulk.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

use jms_api::{AckMode, Destination, SendOptions, Source, Start};

use super::latency::Latencies;
use super::numbered::{Expected, Label};
use super::report::Measured;
use super::{Bench, PATIENCE, closed};
use crate::failure::{Failure, Result};

/// These are the same in every run, since one process fills each and another takes from it.
const BACKLOG: &str = "bench.backlog";
const KEYED: &str = "bench.keyed";
const HISTORY: &str = "bench.history";
const A_DAY: Duration = Duration::from_secs(24 * 60 * 60);
const IDLE: &str = "bench.idle";
const MOST_UNCONFIRMED: usize = 8192;
/// Messages that share one acknowledgement.
const BATCH: u64 = 1024;

pub(super) async fn fill(bench: &Bench<'_>, numbers: Range<u64>) -> Result<Measured> {
    let queue = Destination::queue(BACKLOG)?;
    timed(&numbers, send_all(bench, &queue, numbers.clone(), plainly)).await
}

pub(super) async fn drain(bench: &Bench<'_>, numbers: Range<u64>) -> Result<Measured> {
    timed(&numbers, receive_all(bench, Source::queue(BACKLOG)?, numbers.clone())).await
}

pub(super) async fn fill_keyed(bench: &Bench<'_>, numbers: Range<u64>) -> Result<Measured> {
    let queue = Destination::queue(KEYED)?;
    let keyed = |number| SendOptions::new().delivery_delay(A_DAY).delay_key(key_of(number));
    timed(&numbers, send_all(bench, &queue, numbers.clone(), keyed)).await
}

pub(super) async fn cancel(bench: &Bench<'_>, numbers: Range<u64>) -> Result<Measured> {
    let (queue, mut latencies) = (Destination::queue(KEYED)?, Latencies::new()?);
    let session = bench.connection.create_session(AckMode::Auto).await?;
    let start = Instant::now();
    for key in numbers.clone().map(key_of) {
        let began = Instant::now();
        if !session.cancel_delayed(&queue, &key).await? {
            return Err(Failure::failed(format!("no message waits under the key {key}")));
        }
        latencies.record(began.elapsed())?;
    }
    Ok(Measured::new(numbers.end - numbers.start, start.elapsed(), latencies))
}

pub(super) async fn fill_topic(bench: &Bench<'_>, numbers: Range<u64>) -> Result<Measured> {
    let topic = Destination::topic(HISTORY)?;
    if !bench.connection.admin().settings().await?.policies.for_destination(&topic).retains() {
        return Err(Failure::bad_input(format!(
            "{topic} retains nothing; add retain=7d to the URL"
        )));
    }
    timed(&numbers, send_all(bench, &topic, numbers.clone(), plainly)).await
}

pub(super) async fn replay(bench: &Bench<'_>, numbers: Range<u64>) -> Result<Measured> {
    let source = Source::topic(HISTORY)?.start(Start::Beginning);
    timed(&numbers, receive_all(bench, source, numbers.clone())).await
}

async fn timed(numbers: &Range<u64>, work: impl Future<Output = Result<()>>) -> Result<Measured> {
    let start = Instant::now();
    work.await?;
    Ok(Measured::new(numbers.end - numbers.start, start.elapsed(), Latencies::new()?))
}

fn key_of(number: u64) -> String {
    format!("reminder-for-order-{number:012}")
}

fn plainly(_number: u64) -> SendOptions {
    SendOptions::new()
}

/// The subscription keeps its message, so that the directory can be measured afterwards.
pub(super) async fn pass_an_idle_subscription(bench: &Bench<'_>, count: u64) -> Result<Measured> {
    let (queue, subscription) = (bench.queue()?, Source::shared_durable(IDLE, IDLE)?);
    let session = bench.connection.create_session(AckMode::Client).await?;
    session.create_consumer(subscription.clone()).await?.close().await?;
    send_all(bench, &Destination::topic(IDLE)?, 0..1, plainly).await?;

    let start = Instant::now();
    tokio::try_join!(
        send_all(bench, &queue, 0..count, plainly),
        receive_all(bench, Source::from(&queue), 0..count),
    )?;
    let measured = Measured::new(count, start.elapsed(), Latencies::new()?);
    match session.create_consumer(subscription).await?.try_receive().await?.into_delivery() {
        Some(_) => Ok(measured),
        None => Err(Failure::failed("the idle subscription lost its message")),
    }
}

async fn send_all(
    &Bench { connection, size, .. }: &Bench<'_>,
    destination: &Destination,
    numbers: Range<u64>,
    options_for: impl Fn(u64) -> SendOptions,
) -> Result<()> {
    let session = connection.create_session(AckMode::Auto).await?;
    let producer = session.create_producer(destination).await?;
    let mut unconfirmed = VecDeque::new();
    for number in numbers {
        if unconfirmed.len() == MOST_UNCONFIRMED
            && let Some(oldest) = unconfirmed.pop_front()
        {
            oldest.await?;
        }
        let message = Label::new(0, number).message(size);
        unconfirmed.push_back(producer.start_send_with(message, options_for(number)).await?);
    }
    for completion in unconfirmed {
        completion.await?;
    }
    Ok(session.close().await?)
}

async fn receive_all(
    &Bench { connection, size, .. }: &Bench<'_>,
    source: Source,
    numbers: Range<u64>,
) -> Result<()> {
    let mut session = connection.create_session(AckMode::Client).await?;
    let mut consumer = session.create_consumer(source).await?;
    let mut expected = Expected::new(1, numbers.start, 1, size);
    let mut remaining = numbers.end - numbers.start;
    while remaining > 0 {
        let wanted = remaining.min(BATCH) as usize;
        let batch = consumer.receive_batch(wanted, PATIENCE).await?.ok_or_else(closed)?;
        if batch.is_empty() {
            return Err(Failure::failed(format!("{remaining} messages did not come")));
        }
        batch.iter().try_for_each(|message| expected.check(message.body()))?;
        session.acknowledge().await?;
        remaining = remaining.saturating_sub(batch.len() as u64);
    }
    Ok(session.close().await?)
}
