//! A health service that subscribes to the usage of a CPU service and of a storage service.

use std::fmt::{self, Display};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Args, Parser, Subcommand};
use jms_api::soap::{Endpoint, QName, Resource, ServerOptions, Service, Xml};
use jms_examples::{Host, Stop, Watch, input_lines};
use tokio::sync::watch;

const NAMESPACE: &str = "urn:example:health";
const CPU: Meter = Meter { property: "CpuUsage", most_percent: 95.0 };
const STORAGE: Meter = Meter { property: "StorageUsage", most_percent: 90.0 };

struct Meter {
    property: &'static str,
    most_percent: f64,
}

/// Reports the system unhealthy when CPU usage exceeds 95%, or storage usage 90%.
#[derive(Parser)]
struct Arguments {
    /// The provider that keeps this service's properties and subscriptions.
    #[arg(long, global = true, env = "JMS_URL", hide_env_values = true, default_value = "mem://")]
    url: String,
    /// Port 0 takes any free one.
    #[arg(long, global = true, default_value = "127.0.0.1:0")]
    listen: String,
    #[command(subcommand)]
    role: Role,
}

#[derive(Subcommand)]
enum Role {
    /// Serves `CpuUsage`, and sets it to each percentage on standard input.
    Cpu,
    /// Serves `StorageUsage`, and sets it to each percentage on standard input.
    Storage,
    /// Subscribes to both, prints each verdict, and serves it as `Status`.
    Monitor(Meters),
}

#[derive(Args)]
struct Meters {
    /// The address that the CPU service printed.
    #[arg(long)]
    cpu: String,
    /// The address that the storage service printed.
    #[arg(long)]
    storage: String,
}

/// The standard operations are all that these services need.
struct OnlyProperties;

impl Service for OnlyProperties {}

#[tokio::main]
async fn main() -> ExitCode {
    jms_examples::exit_code(run().await)
}

async fn run() -> Result<()> {
    let Arguments { url, listen, role } = Arguments::parse();
    let stop = Stop::listen()?;
    let (service, property) = match role {
        Role::Cpu => ("cpu", CPU.property),
        Role::Storage => ("storage", STORAGE.property),
        Role::Monitor(_) => ("health", "Status"),
    };
    let options = ServerOptions::new().name(service).service(service, OnlyProperties);
    let host = Host::start(&url, &listen, options).await?;
    let resource = host.server.service_resource(service, Vec::new()).await?;
    // What an earlier run has stored is out of date.
    resource.set(element(property, "unknown")?).await?;
    eprintln!("ready at {}", resource.endpoint().address());
    match role {
        Role::Monitor(meters) => host.run(stop.or(monitor(&resource, meters))).await,
        Role::Cpu | Role::Storage => host.run(stop.or(measure(&resource, property))).await,
    }
}

fn element(local: &str, text: impl Display) -> jms_api::Result<Xml> {
    Xml::element(&QName::new(NAMESPACE, local)?, text)
}

fn percentage(text: &str) -> Option<f64> {
    text.trim().trim_end_matches('%').parse().ok().filter(|number| (0.0..=100.0).contains(number))
}

async fn measure(resource: &Resource, property: &str) -> Result<()> {
    let mut lines = input_lines();
    while let Some(line) = lines.recv().await {
        let line = line.context("cannot read the input")?;
        match percentage(&line) {
            Some(usage) => resource.set(element(property, usage)?).await?,
            None => eprintln!("{line:?} is not a percentage from 0 to 100"),
        }
    }
    // The last reading stays on show.
    std::future::pending().await
}

/// A meter's last percentage, if it has one and can be reached.
#[derive(Clone, Copy, PartialEq)]
struct Usage(Option<f64>);

impl Usage {
    fn exceeds(self, meter: &Meter) -> bool {
        self.0.is_some_and(|percent| percent > meter.most_percent)
    }
}

impl Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(percent) => write!(f, "{percent}%"),
            None => f.write_str("unknown"),
        }
    }
}

async fn monitor(resource: &Resource, meters: Meters) -> Result<()> {
    let (set_cpu, mut cpu) = watch::channel(Usage(None));
    let (set_storage, mut storage) = watch::channel(Usage(None));
    let report = async {
        loop {
            tokio::select! {
                changed = cpu.changed() => changed?,
                changed = storage.changed() => changed?,
            }
            let (cpu, storage) = (*cpu.borrow_and_update(), *storage.borrow_and_update());
            let status = match (cpu.0, storage.0) {
                _ if cpu.exceeds(&CPU) || storage.exceeds(&STORAGE) => "unhealthy",
                (Some(_), Some(_)) => "healthy",
                _ => "unknown",
            };
            resource.set(element("Status", status)?).await?;
            println!("{status}: CPU {cpu}, storage {storage}");
        }
    };
    tokio::select! {
        outcome = report => outcome,
        outcome = follow(&CPU, meters.cpu, &set_cpu) => outcome,
        outcome = follow(&STORAGE, meters.storage, &set_storage) => outcome,
    }
}

/// Keeps `usage` up to date. A wrong address ends the monitor, and a later outage does not.
async fn follow(meter: &Meter, address: String, usage: &watch::Sender<Usage>) -> Result<()> {
    let (service, property) = (Endpoint::new(address), QName::new(NAMESPACE, meter.property)?);
    let subscribe = || Watch::start(&service, property.clone());
    let set = |new| usage.send_if_modified(|old| std::mem::replace(old, new) != new);
    let mut watch = subscribe().await.with_context(|| format!("cannot subscribe to {property}"))?;
    loop {
        match watch.next().await {
            Ok(values) => _ = set(Usage(values.first().and_then(|one| percentage(&one.text())))),
            Err(error) => {
                eprintln!("lost {property}, and trying again: {error:#}");
                set(Usage(None));
                watch = loop {
                    match subscribe().await {
                        Ok(watch) => break watch,
                        Err(_) => tokio::time::sleep(Duration::from_millis(500)).await,
                    }
                };
            }
        }
    }
}
