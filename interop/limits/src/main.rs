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
}

#[tokio::main]
async fn main() -> Result<()> {
    let Arguments { workload, dir, seconds, size } = Arguments::parse();
    let duration = Duration::try_from_secs_f64(seconds)?;
    let rate = match workload {
        Workload::Queue => channels::one_to_one(size, duration).await?,
        Workload::Fanout => channels::one_to_all(size, 3, duration).await?,
        Workload::Selectors => channels::by_key(size, 1000, duration).await?,
        Workload::Durable1 => disk::sync_rate(&dir, size, duration)?,
    };
    let name = workload.to_possible_value().map(|value| value.get_name().to_owned());
    let report = serde_json::json!({
        "workload": name, "messages_per_second": rate.round(), "p50_us": null, "p99_us": null,
    });
    println!("{report}");
    Ok(())
}
