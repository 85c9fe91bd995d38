//! A workload's figures, as text or JSON.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

use super::latency::Latencies;
use super::process;

pub(super) struct Measured {
    /// Each is counted once, however many consumers got it.
    pub(super) messages: u64,
    pub(super) elapsed: Duration,
    pub(super) latencies: Latencies,
    pub(super) cpu_time: Option<Duration>,
}

impl Measured {
    pub(super) fn new(messages: u64, elapsed: Duration, latencies: Latencies) -> Self {
        Self { messages, elapsed, latencies, cpu_time: None }
    }
}

#[derive(Serialize)]
pub(super) struct Report {
    workload: String,
    messages_per_second: f64,
    p50_us: f64,
    p99_us: f64,
    messages: u64,
    open_seconds: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    peak_memory_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cpu_seconds: Option<f64>,
}

impl Report {
    pub(super) fn new(workload: String, opening: Duration, measured: Measured) -> Self {
        let Measured { messages, elapsed, latencies, cpu_time } = measured;
        Self {
            workload,
            messages_per_second: (messages as f64 / elapsed.as_secs_f64()).round(),
            p50_us: latencies.micros_at(0.5),
            p99_us: latencies.micros_at(0.99),
            messages,
            open_seconds: opening.as_secs_f64(),
            peak_memory_bytes: process::peak_memory_bytes(),
            cpu_seconds: cpu_time.map(|time| time.as_secs_f64()),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { workload, messages_per_second: rate, p50_us, p99_us, .. } = self;
        write!(f, "{workload}: {rate} messages/s, p50 {p50_us:.1} µs, p99 {p99_us:.1} µs")?;
        write!(f, ", opened in {:.1} ms", self.open_seconds * 1e3)?;
        if let Some(bytes) = self.peak_memory_bytes {
            write!(f, ", peak memory {:.1} MB", bytes as f64 / 1e6)?;
        }
        self.cpu_seconds.iter().try_for_each(|seconds| write!(f, ", CPU {:.1} ms", seconds * 1e3))
    }
}
