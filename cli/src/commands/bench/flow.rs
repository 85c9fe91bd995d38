//! The workloads that send for a while, and are timed until every consumer has every message.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jms_api::{AckMode, DeliveryMode, Message, Producer, SendOptions, Session};
use tokio::runtime::Handle;
use tokio::task::JoinSet;

use super::Bench;
use super::consumers::Consumers;
use super::latency::Latencies;
use super::numbered::Label;
use super::report::Measured;
use super::shape::{Decoration, Sending, Shape, TRANSACTION_SIZE};
use super::tally::{DUE_PROPERTY, Tally};
use crate::failure::{Failure, Result};

/// Sends between looks at the clock, where a send is too quick to afford one.
const QUICK_STRIDE: u64 = 256;
/// How far a producer may run ahead of the consumers, in memory and on disk.
const WINDOWS: [u64; 2] = [8000, 1000];
const GROUPS: u64 = 1000;
const TIME_TO_LIVE: Duration = Duration::from_secs(3600);

pub(super) async fn run(bench: &Bench<'_>, shape: Shape) -> Result<Measured> {
    let destination = if shape.is_topic { bench.topic()? } else { bench.queue()? };
    let tally = Arc::new(Tally::new(shape, bench.size)?);
    let consumers = Consumers::start(bench, shape, &destination, &tally).await?;
    let mut options = SendOptions::new().to(&destination).delivery_mode(shape.delivery_mode);
    if shape.decoration == Decoration::TimeToLive {
        options = options.time_to_live(TIME_TO_LIVE);
    }
    let is_transacted = shape.sending == Sending::InTransactions;
    let mode = if is_transacted { AckMode::Transacted } else { AckMode::Auto };
    let mut senders = Vec::new();
    for index in 0..shape.producers {
        let session = bench.connection.create_session(mode).await?;
        let producer = session.create_producer_with(options.clone()).await?;
        let (tally, size) = (tally.clone(), bench.size);
        senders.push(Sender { index, shape, size, session, producer, tally });
    }

    let (start, mut sending) = (Instant::now(), JoinSet::new());
    let end = start + bench.duration;
    for sender in senders {
        match shape.sending {
            Sending::AtRate(rate) => sending.spawn_blocking(move || sender.offer(rate, end)),
            _ => sending.spawn(sender.flood(end)),
        };
    }
    let (mut messages, mut latencies) = (0, Latencies::new()?);
    while let Some(ended) = sending.join_next().await {
        let (sent, waits) = ended.map_err(Failure::failed)??;
        messages += sent;
        latencies.add(&waits)?;
    }
    tally.reach(messages).await?;
    let elapsed = start.elapsed();
    consumers.close().await?;
    latencies.add(&tally.finish(messages)?)?;
    Ok(Measured::new(messages, elapsed, latencies))
}

struct Sender {
    index: u8,
    shape: Shape,
    size: usize,
    session: Box<dyn Session>,
    producer: Box<dyn Producer>,
    tally: Arc<Tally>,
}

impl Sender {
    fn message(&self, number: u64) -> Result<Message> {
        let message = Label::new(self.index, number).message(self.size);
        Ok(match self.shape.decoration {
            Decoration::Group => message.with_group(format!("customer-{}", number % GROUPS)),
            Decoration::Key | Decoration::KeyInRange => {
                message.with_property("k", (number % self.shape.consumers).cast_signed())?
            }
            Decoration::Nothing | Decoration::TimeToLive => message,
        })
    }

    /// Gives the number sent, and how long some of the sends, or all the commits, took.
    async fn flood(mut self, end: Instant) -> Result<(u64, Latencies)> {
        let is_transacted = self.shape.sending == Sending::InTransactions;
        let is_persistent = self.shape.delivery_mode == DeliveryMode::Persistent;
        let stride = match is_persistent {
            _ if is_transacted => TRANSACTION_SIZE,
            true => 1,
            false => QUICK_STRIDE,
        };
        let (mut sent, mut latencies) = (0, Latencies::new()?);
        loop {
            for number in sent..sent + stride - 1 {
                self.producer.send(self.message(number)?).await?;
            }
            sent += stride;
            let before = Instant::now();
            self.producer.send(self.message(sent - 1)?).await?;
            if is_transacted {
                self.session.commit().await?;
            }
            let after = Instant::now();
            latencies.record(after - before)?;
            if after >= end {
                self.producer.flush().await?;
                return Ok((sent, latencies));
            }
            self.tally.reach(sent.saturating_sub(WINDOWS[usize::from(is_persistent)])).await?;
        }
    }

    /// Each message says when it was due, so a slow send counts against those that it delays. This
    /// has a thread of its own, since Tokio's timer knows only whole milliseconds.
    fn offer(self, rate: u32, end: Instant) -> Result<(u64, Latencies)> {
        let (runtime, interval) = (Handle::current(), Duration::from_secs(1) / rate);
        let (mut sent, mut due, mut woken) = (0, Instant::now(), Instant::now());
        while due < end && Instant::now() < end {
            if let Some(wait) = due.checked_duration_since(Instant::now()) {
                std::thread::sleep(wait);
                woken = Instant::now();
            }
            let stamp = self.tally.nanos_at(due.max(woken));
            let message = self.message(sent)?.with_property(DUE_PROPERTY, stamp)?;
            drop(runtime.block_on(self.producer.start_send(message))?);
            (sent, due) = (sent + 1, due + interval);
        }
        runtime.block_on(self.producer.flush())?;
        Ok((sent, Latencies::new()?))
    }
}
