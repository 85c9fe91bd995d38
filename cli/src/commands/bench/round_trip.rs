//! The workloads that time a message's whole journey.

use std::time::{Duration, Instant};

use jms_api::{AckMode, Consumer, DeliveryMode, Destination, Message, Producer, SendOptions};

use super::latency::Latencies;
use super::numbered::{Expected, Label};
use super::report::Measured;
use super::{Bench, PATIENCE, closed, in_time, joined};
use crate::failure::{Failure, Result};

pub(super) async fn one_message(bench: &Bench<'_>) -> Result<Measured> {
    let start = Instant::now();
    let session = bench.connection.create_session(AckMode::Auto).await?;
    let queue = bench.queue()?;
    session.create_producer(&queue).await?.send(Label::new(0, 0).message(bench.size)).await?;
    let mut consumer = session.create_consumer(queue.into()).await?;
    let received = in_time(async { consumer.receive().await?.ok_or_else(closed) }).await?;
    Expected::new(1, 0, 1, bench.size).check(received.body())?;
    let (elapsed, mut latencies) = (start.elapsed(), Latencies::new()?);
    latencies.record(elapsed)?;
    Ok(Measured::new(1, elapsed, latencies))
}

pub(super) async fn requests(bench: &Bench<'_>) -> Result<Measured> {
    let unstored = SendOptions::new().delivery_mode(DeliveryMode::NonPersistent);
    let (requests, replies) = (bench.queue()?, Destination::queue(format!("{}.re", bench.name))?);

    let server = bench.connection.create_session(AckMode::Auto).await?;
    let answering = tokio::spawn(answer(
        server.create_consumer(requests.clone().into()).await?,
        server.create_producer_with(unstored.clone()).await?,
    ));
    let client = bench.connection.create_session(AckMode::Auto).await?;
    let asking = tokio::spawn(ask(
        client.create_producer_with(unstored.to(&requests)).await?,
        client.create_consumer(replies.clone().into()).await?,
        replies,
        bench.size,
        bench.duration,
    ));
    let lost = async {
        tokio::time::sleep(bench.duration.saturating_add(PATIENCE)).await;
        Failure::failed("a request or its reply was lost")
    };
    tokio::select! {
        measured = joined(asking) => measured,
        ended = joined(answering) => ended.and(Err(closed())),
        failure = lost => Err(failure),
    }
}

async fn answer(mut requests: Box<dyn Consumer>, producer: Box<dyn Producer>) -> Result<()> {
    while let Some(request) = requests.receive().await? {
        let to = request.reply_to().ok_or_else(|| Failure::failed("JMSReplyTo was lost"))?;
        producer.send_to(to, Message::new(request.body().clone())).await?;
    }
    Ok(())
}

async fn ask(
    producer: Box<dyn Producer>,
    mut replies: Box<dyn Consumer>,
    reply_to: Destination,
    size: usize,
    duration: Duration,
) -> Result<Measured> {
    let (mut expected, mut latencies) = (Expected::new(1, 0, 1, size), Latencies::new()?);
    let (start, mut asked) = (Instant::now(), 0);
    let mut before = start;
    while before - start < duration {
        producer.send(Label::new(0, asked).message(size).with_reply_to(reply_to.clone())).await?;
        expected.check(replies.receive().await?.ok_or_else(closed)?.body())?;
        let after = Instant::now();
        latencies.record(after - before)?;
        (asked, before) = (asked + 1, after);
    }
    Ok(Measured::new(asked, start.elapsed(), latencies))
}
