//! What the consumers of a run have had between them.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use jms_api::ReceivedMessage;
use parking_lot::Mutex;

use super::in_time;
use super::latency::Latencies;
use super::numbered::{Expected, Label};
use super::shape::{Sending, Shape};
use crate::failure::{Failure, Result};

/// When a message that is offered at a fixed rate was due, by [`Tally::nanos_at`].
pub(super) const DUE_PROPERTY: &str = "due";
const POLL: Duration = Duration::from_millis(1);

pub(super) struct Tally {
    deliveries: AtomicU64,
    /// How many consumers each message is for.
    copies: u64,
    /// For each consumer. Competing ones have no order to check, so their numbers are added up.
    orders: Vec<Mutex<Expected>>,
    sum: AtomicU64,
    size: usize,
    start: Instant,
    latencies: Option<Mutex<Latencies>>,
    fault: OnceLock<String>,
}

impl Tally {
    pub(super) fn new(shape: Shape, size: usize) -> Result<Self> {
        let keys = if shape.is_keyed() { shape.consumers } else { 1 };
        let ordered = if shape.is_topic || shape.consumers == 1 { shape.consumers } else { 0 };
        let order = |consumer| Expected::new(shape.producers, consumer % keys, keys, size).into();
        let is_paced = matches!(shape.sending, Sending::AtRate(_));
        Ok(Self {
            deliveries: AtomicU64::new(0),
            copies: if shape.is_topic { shape.consumers / keys } else { 1 },
            orders: (0..ordered).map(order).collect(),
            sum: AtomicU64::new(0),
            size,
            start: Instant::now(),
            latencies: is_paced.then(Latencies::new).transpose()?.map(Mutex::new),
            fault: OnceLock::new(),
        })
    }

    pub(super) fn nanos_at(&self, instant: Instant) -> i64 {
        (instant - self.start).as_nanos().try_into().unwrap_or(i64::MAX)
    }

    /// Gives how many deliveries there have been.
    pub(super) fn count(&self, consumer: usize, message: &ReceivedMessage) -> u64 {
        self.note(self.check(consumer, message));
        self.deliveries.fetch_add(1, Relaxed) + 1
    }

    fn check(&self, consumer: usize, message: &ReceivedMessage) -> Result<()> {
        if let Some(latencies) = &self.latencies {
            let due: i64 = message.property(DUE_PROPERTY)?.unwrap_or_default();
            let late = self.nanos_at(Instant::now()).abs_diff(due);
            latencies.lock().record(Duration::from_nanos(late))?;
        }
        if let Some(order) = self.orders.get(consumer) {
            return order.lock().check(message.body());
        }
        self.sum.fetch_add(Label::of(message.body(), self.size)?.number(), Relaxed);
        Ok(())
    }

    pub(super) fn note(&self, outcome: Result<()>) {
        if let Err(failure) = outcome {
            self.fault.get_or_init(|| failure.to_string());
        }
    }

    fn check_fault(&self) -> Result<()> {
        self.fault.get().map_or(Ok(()), |fault| Err(Failure::failed(fault)))
    }

    /// Polls, so that no consumer pays for waking anyone.
    pub(super) async fn reach(&self, messages: u64) -> Result<()> {
        in_time(async {
            while self.fault.get().is_none()
                && self.deliveries.load(Relaxed) < messages * self.copies
            {
                tokio::time::sleep(POLL).await;
            }
            self.check_fault()
        })
        .await
    }

    /// Checks that exactly these messages have come, and gives the latencies of those on a schedule.
    pub(super) fn finish(&self, messages: u64) -> Result<Latencies> {
        self.check_fault()?;
        let sum = (0..messages).fold(0, u64::wrapping_add);
        if self.deliveries.load(Relaxed) != messages * self.copies
            || (self.orders.is_empty() && self.sum.load(Relaxed) != sum)
        {
            return Err(Failure::failed("a message was lost or repeated"));
        }
        let mut latencies = Latencies::new()?;
        self.latencies.iter().try_for_each(|own| latencies.add(&own.lock()))?;
        Ok(latencies)
    }
}
