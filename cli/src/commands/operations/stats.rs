//! `jms stats`.

use std::io::IsTerminal;
use std::time::Duration;

use clap::Args;
use jms_api::{Admin, Stats, Subscription};
use serde_json::{Value, json};

use super::with_admin;
use crate::failure::Result;
use crate::interrupt::Interrupt;
use crate::options;
use crate::output::{Output, Unwritten};
use crate::provider::Provider;

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";
const HEADINGS: [&str; 8] = [
    "DESTINATION",
    "SUBSCRIPTION",
    "DEPTH",
    "DELAYED",
    "IN FLIGHT",
    "CONSUMERS",
    "OLDEST",
    "STATE",
];
const NUMBER_COLUMNS: std::ops::Range<usize> = 2..7;

#[derive(Args)]
pub(crate) struct Arguments {
    /// Print one line of JSON: an array with an object for each queue and subscription
    #[arg(long)]
    json: bool,

    /// Print again at each interval, until Ctrl-C
    #[arg(long)]
    watch: bool,

    /// How often to print with --watch
    #[arg(long, value_name = "DURATION", default_value = "1s", requires = "watch", value_parser = options::pause)]
    interval: Duration,
}

pub(super) async fn run(
    arguments: Arguments,
    provider: &Provider,
    interrupt: &Interrupt,
) -> Result<()> {
    with_admin(provider, async |admin| {
        interrupt
            .unless_requested(show(admin, &arguments, Output::new(interrupt)))
            .await
            .unwrap_or(Ok(()))
    })
    .await
}

async fn show(admin: &dyn Admin, arguments: &Arguments, mut output: Output) -> Result<()> {
    let redraws = arguments.watch && std::io::stdout().is_terminal();
    loop {
        let all = admin.stats().await?;
        if arguments.json {
            output.line(all.iter().map(as_json).collect::<Value>());
        } else {
            output.line(format_args!("{}{}", if redraws { CLEAR_SCREEN } else { "" }, table(&all)));
        }
        match output.flush().await {
            Ok(()) if arguments.watch => tokio::time::sleep(arguments.interval).await,
            flushed => return flushed.or_else(Unwritten::unless_unwanted),
        }
    }
}

fn as_json(stats: &Stats) -> Value {
    let subscription = stats.subscription.as_ref().map(|kind| {
        json!({
            "name": kind.name(),
            "client_id": stats.client_id,
            "durable": kind.is_durable(),
            "shared": kind.is_shared(),
            "selector": stats.selector,
        })
    });
    let holders = stats.consumers.iter().map(
        |one| json!({"holder": one.holder, "selector": one.selector, "in_flight": one.in_flight}),
    );
    json!({
        "destination": stats.destination.to_string(),
        "subscription": subscription,
        "depth": stats.depth,
        "delayed": stats.delayed,
        "in_flight": stats.in_flight,
        "bytes": stats.bytes,
        "consumers": stats.consumers.len(),
        "holders": holders.collect::<Value>(),
        "oldest_age_seconds": stats.oldest_age.map(|age| age.as_secs_f64()),
        "paused": stats.is_paused,
        "outbound": stats.is_outbound,
    })
}

fn table(all: &[Stats]) -> String {
    let rows: Vec<_> =
        std::iter::once(HEADINGS.map(String::from)).chain(all.iter().map(row)).collect();
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: [usize; HEADINGS.len()] = std::array::from_fn(width);
    let line = |row: &[String; HEADINGS.len()]| {
        let cells = row.iter().zip(widths).enumerate().map(|(column, (cell, width))| {
            let padding = " ".repeat(width - cell.chars().count());
            if NUMBER_COLUMNS.contains(&column) { padding + cell } else { cell.clone() + &padding }
        });
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    let mut lines: Vec<_> = rows.iter().map(line).collect();
    let holders: Vec<_> = all.iter().flat_map(holder_lines).collect();
    if !holders.is_empty() {
        lines.push(String::new());
        lines.extend(holders);
    }
    lines.join("\n")
}

fn row(stats: &Stats) -> [String; HEADINGS.len()] {
    let state = [(stats.is_paused, "paused"), (stats.is_outbound, "outbound")];
    [
        printable(&stats.destination.to_string()),
        subscription(stats).unwrap_or_else(|| "-".into()),
        stats.depth.to_string(),
        stats.delayed.to_string(),
        stats.in_flight.to_string(),
        stats.consumers.len().to_string(),
        stats.oldest_age.map_or_else(|| "-".into(), roughly),
        state.into_iter().find(|(is, _)| *is).map_or("", |(_, word)| word).to_owned(),
    ]
}

fn subscription(stats: &Stats) -> Option<String> {
    let kind = stats.subscription.as_ref()?;
    let name = Subscription::name(kind).unwrap_or("(plain)");
    let owner = stats.client_id.as_ref().filter(|_| kind.name().is_some());
    Some(printable(&owner.map_or_else(|| name.to_owned(), |id| format!("{id}/{name}"))))
}

fn holder_lines(stats: &Stats) -> impl Iterator<Item = String> {
    let of = subscription(stats).map(|name| format!(" for {name}")).unwrap_or_default();
    let holding = stats.consumers.iter().filter(|one| one.in_flight > 0);
    holding.map(move |one| {
        printable(&format!("{} holds {} of {}{of}", one.holder, one.in_flight, stats.destination))
    })
}

/// Names come from any client, and must not steer the operator's terminal.
fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { char::REPLACEMENT_CHARACTER } else { c }).collect()
}

fn roughly(age: Duration) -> String {
    let units = [(86_400, "d"), (3600, "h"), (60, "m")];
    let (seconds, unit) =
        units.into_iter().find(|(seconds, _)| age.as_secs() >= 2 * seconds).unwrap_or((1, "s"));
    format!("{}{unit}", age.as_secs() / seconds)
}
