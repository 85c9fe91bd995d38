//! The physical limits that the benchmarks compare with: a bounded channel, and a synced file.

mod channels;
mod disk;

use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, ValueEnum};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[derive(Clone, Copy, ValueEnum)]
enum Workload {
    Queue,
    Fanout,
    Selectors,
    #[value(name = "durable-1")]
    Durable1,
    #[value(name = "durable-16")]
    Durable16,
    DurableTx,
}

/// Measures the limit of one workload, and prints it as a JSON line.
#[derive(Parser)]
struct Arguments {
    workload: Workload,
    /// Where the durable workloads write.
    #[arg(long, default_value = ".")]
    dir: PathBuf,
    #[arg(long, default_value_t = 3.0)]
    seconds: f64,
    #[arg(long, default_value_t = 128)]
    size: usize,
    #[arg(long)]
    subscribers: Option<std::num::NonZeroUsize>,
}

#[tokio::main]
async fn main() -> Result<()> {
    let Arguments { workload, dir, seconds, size, subscribers } = Arguments::parse();
    let duration = Duration::try_from_secs_f64(seconds)?;
    let subscribers = |default| subscribers.map_or(default, usize::from);
    let rate = match workload {
        Workload::Queue => channels::one_to_one(size, duration).await?,
        Workload::Fanout => channels::one_to_all(size, subscribers(3), duration).await?,
        Workload::Selectors => channels::by_key(size, subscribers(1000), duration).await?,
        Workload::Durable1 => disk::synced_batches(&dir, size, 1, duration)?,
        Workload::Durable16 => disk::synced_batches(&dir, size, 16, duration)?,
        Workload::DurableTx => disk::synced_batches(&dir, size, 100, duration)?,
    };
    let name = workload.to_possible_value().map(|value| value.get_name().to_owned());
    let report = serde_json::json!({
        "workload": name, "messages_per_second": rate.round(), "p50_us": null, "p99_us": null,
    });
    println!("{report}");
    Ok(())
}
