//! The workloads that move a given number of persistent messages in bulk.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Instant;

use jms_api::{AckMode, Connection, Destination, Source};

use super::latency::Latencies;
use super::numbered::{Expected, Label};
use super::report::Measured;
use super::{Bench, PATIENCE, closed};
use crate::failure::{Failure, Result};

/// The same in every run, since one process fills it and another drains it.
const BACKLOG: &str = "bench.backlog";
const IDLE: &str = "bench.idle";
const MOST_UNCONFIRMED: usize = 8192;
/// Messages that share one acknowledgement.
const BATCH: u64 = 1024;

pub(super) async fn fill(bench: &Bench<'_>, numbers: Range<u64>) -> Result<Measured> {
    let (start, count) = (Instant::now(), numbers.end - numbers.start);
    send_all(bench.connection, &Destination::queue(BACKLOG)?, numbers, bench.size).await?;
    Ok(Measured::new(count, start.elapsed(), Latencies::new()?))
}

pub(super) async fn drain(bench: &Bench<'_>, numbers: Range<u64>) -> Result<Measured> {
    let (start, count) = (Instant::now(), numbers.end - numbers.start);
    receive_all(bench.connection, Source::queue(BACKLOG)?, numbers, bench.size).await?;
    Ok(Measured::new(count, start.elapsed(), Latencies::new()?))
}

/// The subscription keeps its message, so that the directory can be measured afterwards.
pub(super) async fn pass_an_idle_subscription(bench: &Bench<'_>, count: u64) -> Result<Measured> {
    let Bench { connection, size, .. } = *bench;
    let (queue, subscription) = (bench.queue()?, Source::shared_durable(IDLE, IDLE)?);
    let session = connection.create_session(AckMode::Client).await?;
    session.create_consumer(subscription.clone()).await?.close().await?;
    send_all(connection, &Destination::topic(IDLE)?, 0..1, size).await?;

    let start = Instant::now();
    tokio::try_join!(
        send_all(connection, &queue, 0..count, size),
        receive_all(connection, Source::from(&queue), 0..count, size),
    )?;
    let measured = Measured::new(count, start.elapsed(), Latencies::new()?);
    match session.create_consumer(subscription).await?.try_receive().await?.into_delivery() {
        Some(_) => Ok(measured),
        None => Err(Failure::failed("the idle subscription lost its message")),
    }
}

async fn send_all(
    connection: &dyn Connection,
    destination: &Destination,
    numbers: Range<u64>,
    size: usize,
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
        unconfirmed.push_back(producer.start_send(Label::new(0, number).message(size)).await?);
    }
    for completion in unconfirmed {
        completion.await?;
    }
    Ok(session.close().await?)
}

async fn receive_all(
    connection: &dyn Connection,
    source: Source,
    numbers: Range<u64>,
    size: usize,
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
