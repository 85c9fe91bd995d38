//! The clients of the SOAP benchmark, which print one line of JSON, and its two small servers,
//! which print their URL.

mod callbacks;
mod round_trips;
mod servers;

use std::time::Duration;

use clap::Parser;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[derive(Parser)]
enum Command {
    /// Serve a bare hyper echo
    Echo,
    /// Serve a resource with one writable property, on this provider
    Resource { provider: String },
    /// Post one publish at a time to this URL; with --factory, to a publisher of the server there
    RoundTrips {
        url: String,
        seconds: f64,
        #[arg(long)]
        factory: bool,
    },
    /// Send without waiting, through this soap:// URL
    Pipelined { url: String, seconds: f64 },
    /// Publish, and time the callbacks from the first to the last
    Callbacks(callbacks::Arguments),
}

#[tokio::main]
async fn main() -> Result<()> {
    let rate = match Command::parse() {
        Command::Echo => return servers::echo().await,
        Command::Resource { provider } => return servers::resource(&provider).await,
        Command::RoundTrips { url, seconds, factory } => {
            // On a worker, beside its connection's task.
            tokio::spawn(round_trips::one_at_a_time(
                url,
                Duration::try_from_secs_f64(seconds)?,
                factory,
            ))
            .await??
        }
        Command::Pipelined { url, seconds } => {
            tokio::spawn(round_trips::pipelined(url, Duration::try_from_secs_f64(seconds)?))
                .await??
        }
        Command::Callbacks(arguments) => tokio::spawn(callbacks::run(arguments)).await??,
    };
    println!("{}", serde_json::json!({ "messages_per_second": rate }));
    Ok(())
}
