//! The workloads that send for a while, and are timed until every consumer has every message.

use std::time::{Duration, Instant};

use jms_api::{
    AckMode, Consumer, DeliveryMode, Destination, Producer, SendOptions, Session, Source,
};
use tokio::task::JoinSet;

use super::latency::Latencies;
use super::numbered::{Expected, Label};
use super::report::Measured;
use super::{Bench, closed, in_time};
use crate::failure::{Failure, Result};

const TRANSACTION_SIZE: u64 = 100;
/// Sends between looks at the clock, where a send is too quick to afford one.
const QUICK_STRIDE: u64 = 256;

#[derive(Clone)]
pub(super) struct Flow {
    destination: Destination,
    delivery_mode: DeliveryMode,
    ack_mode: AckMode,
    producers: u8,
    consumers: u64,
    /// Whether each message is for one consumer, which selects it by its property `k`.
    is_keyed: bool,
    size: usize,
    duration: Duration,
}

impl Flow {
    pub(super) fn queue(bench: &Bench<'_>) -> Result<Self> {
        Ok(Self {
            destination: bench.queue()?,
            delivery_mode: DeliveryMode::NonPersistent,
            ack_mode: AckMode::Auto,
            producers: 1,
            consumers: 1,
            is_keyed: false,
            size: bench.size,
            duration: bench.duration,
        })
    }

    pub(super) fn fanout(bench: &Bench<'_>, subscribers: usize) -> Result<Self> {
        Ok(Self {
            destination: bench.topic()?,
            consumers: subscribers as u64,
            ..Self::queue(bench)?
        })
    }

    pub(super) fn selectors(bench: &Bench<'_>, subscribers: usize) -> Result<Self> {
        Ok(Self { is_keyed: true, ..Self::fanout(bench, subscribers)? })
    }

    pub(super) fn durable(bench: &Bench<'_>, producers: u8) -> Result<Self> {
        let (delivery_mode, ack_mode) = (DeliveryMode::Persistent, AckMode::DupsOk);
        Ok(Self { delivery_mode, ack_mode, producers, ..Self::queue(bench)? })
    }

    pub(super) fn transacted(bench: &Bench<'_>) -> Result<Self> {
        Ok(Self { ack_mode: AckMode::Transacted, ..Self::durable(bench, 1)? })
    }

    fn is_transacted(&self) -> bool {
        self.ack_mode == AckMode::Transacted
    }

    /// How many consumers the messages are dealt among.
    fn keys(&self) -> u64 {
        if self.is_keyed { self.consumers } else { 1 }
    }

    pub(super) async fn run(self, bench: &Bench<'_>) -> Result<Measured> {
        let mut consuming = JoinSet::new();
        for key in 0..self.consumers {
            let session = bench.connection.create_session(self.ack_mode).await?;
            let source = Source::from(&self.destination);
            let source = if self.is_keyed { source.selector(format!("k = {key}")) } else { source };
            let consumer = session.create_consumer(source).await?;
            let expected = Expected::new(self.producers, key % self.keys(), self.keys(), self.size);
            consuming.spawn(consume(session, consumer, expected));
        }
        let mut senders = Vec::new();
        for _ in 0..self.producers {
            let session = bench.connection.create_session(self.ack_mode).await?;
            let options =
                SendOptions::new().to(&self.destination).delivery_mode(self.delivery_mode);
            senders.push((session.create_producer_with(options).await?, session));
        }

        let (start, mut producing) = (Instant::now(), JoinSet::new());
        for (index, (producer, session)) in (0..).zip(senders) {
            producing.spawn(self.clone().produce(index, session, producer, start));
        }
        let (mut messages, mut latencies) = (0, Latencies::new()?);
        while !producing.is_empty() {
            tokio::select! {
                Some(produced) = producing.join_next() => {
                    let (sent, waits) = produced.map_err(Failure::failed)??;
                    messages += sent;
                    latencies.add(&waits)?;
                }
                Some(consumed) = consuming.join_next() => consumed.map_err(Failure::failed)??,
            }
        }
        in_time(async {
            while let Some(consumed) = consuming.join_next().await {
                consumed.map_err(Failure::failed)??;
            }
            Ok(Measured::new(messages, start.elapsed(), latencies))
        })
        .await
    }

    /// Gives the number sent, and how long some of the sends, or all the commits, took.
    async fn produce(
        self,
        index: u8,
        mut session: Box<dyn Session>,
        producer: Box<dyn Producer>,
        start: Instant,
    ) -> Result<(u64, Latencies)> {
        let stride = match self.delivery_mode {
            _ if self.is_transacted() => TRANSACTION_SIZE,
            DeliveryMode::Persistent => 1,
            DeliveryMode::NonPersistent => QUICK_STRIDE,
        };
        let keys = self.keys();
        let send = async |number, is_last| {
            let mut message = Label::new(index, number).last_if(is_last).message(self.size);
            if self.is_keyed {
                message.set_property("k", (number % keys).cast_signed())?;
            }
            producer.send(message).await.map(drop)
        };
        let (mut sent, mut latencies) = (0, Latencies::new()?);
        loop {
            for number in sent..sent + stride - 1 {
                send(number, false).await?;
            }
            sent += stride;
            let before = Instant::now();
            send(sent - 1, false).await?;
            commit_if_transacted(&mut *session).await?;
            let after = Instant::now();
            latencies.record(after - before)?;
            if after - start >= self.duration {
                break;
            }
        }
        for number in sent..sent + keys {
            send(number, true).await?;
        }
        commit_if_transacted(&mut *session).await?;
        Ok((sent + keys, latencies))
    }
}

async fn consume(
    mut session: Box<dyn Session>,
    mut consumer: Box<dyn Consumer>,
    mut expected: Expected,
) -> Result<()> {
    while !expected.is_finished() {
        for _ in 0..TRANSACTION_SIZE {
            expected.check(consumer.receive().await?.ok_or_else(closed)?.body())?;
            if expected.is_finished() {
                break;
            }
        }
        commit_if_transacted(&mut *session).await?;
    }
    match consumer.try_receive().await?.into_delivery() {
        Some(_) => Err(Failure::failed("a message was repeated: one came after the last")),
        None => Ok(()),
    }
}

async fn commit_if_transacted(session: &mut dyn Session) -> Result<()> {
    if session.ack_mode() == AckMode::Transacted {
        session.commit().await?;
    }
    Ok(())
}
