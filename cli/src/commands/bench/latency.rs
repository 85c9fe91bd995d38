//! Percentiles of many durations, in bounded memory.

use std::time::Duration;

use hdrhistogram::Histogram;

use crate::failure::{Failure, Result};

const SIGNIFICANT_DIGITS: u8 = 3;

pub(super) struct Latencies(Histogram<u64>);

impl Latencies {
    pub(super) fn new() -> Result<Self> {
        Histogram::new(SIGNIFICANT_DIGITS).map(Self).map_err(Failure::failed)
    }

    pub(super) fn record(&mut self, duration: Duration) -> Result<()> {
        let nanos = duration.as_nanos().try_into().unwrap_or(u64::MAX);
        self.0.record(nanos).map_err(Failure::failed)
    }

    pub(super) fn add(&mut self, other: &Self) -> Result<()> {
        self.0.add(&other.0).map_err(Failure::failed)
    }

    /// 0 if there are none.
    pub(super) fn micros_at(&self, quantile: f64) -> f64 {
        self.0.value_at_quantile(quantile) as f64 / 1000.0
    }
}
