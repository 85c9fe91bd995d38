//! `jms stats`.

use std::io::IsTerminal;
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use jms_api::json::describe_stats;
use jms_api::{
    Admin, Connection, ConnectionFactory, Destination, Stats, StoreSettings, Subscription,
};
use serde_json::Value;

use super::settings;
use crate::diagnostics::messages;
use crate::failure::{Failure, Result};
use crate::interrupt::Interrupt;
use crate::options;
use crate::output::{Output, Unwritten};
use crate::provider::Provider;
use crate::table::{aligned, printable};

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";
const HEADINGS: [&str; 9] = [
    "DESTINATION",
    "SUBSCRIPTION",
    "DEPTH",
    "DELAYED",
    "BACKING OFF",
    "IN FLIGHT",
    "CONSUMERS",
    "OLDEST",
    "STATE",
];
const NUMBER_COLUMNS: std::ops::Range<usize> = 2..8;

#[derive(Args)]
pub(crate) struct Arguments {
    /// Print one line of JSON: an array with an object for each queue and subscription
    #[arg(long)]
    json: bool,

    /// Print only the store's settings, with those that are the defaults
    #[arg(long, conflicts_with = "watch")]
    settings: bool,

    /// Print only the bytes that the store takes on disk
    #[arg(long, conflicts_with = "settings")]
    disk: bool,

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
    let (provider, mut output) = (provider.looking_at_the_store()?, Output::new(interrupt));
    // A connection shows a store that nobody has open as it was when that connection was made.
    let reconnects = provider.directory().is_ok();
    let watch = async |factory: &Arc<dyn ConnectionFactory>| {
        let mut goes_on = true;
        while goes_on {
            let show_some = async |connection: &dyn Connection| loop {
                let admin = connection.admin();
                match interrupt.unless_requested(show(&*admin, &arguments, &mut output)).await {
                    Some(Ok(true)) if !reconnects => {}
                    shown => return shown.unwrap_or(Ok(false)),
                }
            };
            goes_on = provider.connected(factory, None, show_some).await?;
        }
        Ok(())
    };
    provider.with_factory(watch).await
}

/// Prints once. Gives whether to print again, after it has waited for that.
async fn show(admin: &dyn Admin, arguments: &Arguments, output: &mut Output) -> Result<bool> {
    let settings = admin.settings().await?;
    let clear = if arguments.watch && std::io::stdout().is_terminal() { CLEAR_SCREEN } else { "" };
    match (arguments.settings, arguments.json) {
        _ if arguments.disk => output.line(admin.disk_usage().await?),
        (true, true) => output.line(settings::as_json(&settings)),
        (true, false) => output.line(settings::lines(&settings, true).join("\n")),
        (false, true) => {
            let all = admin.stats().await?;
            output.line(all.iter().map(|one| as_json(one, &settings)).collect::<Value>());
        }
        (false, false) => {
            output.line(format_args!("{clear}{}", table(&admin.stats().await?, &settings)));
        }
    }
    match output.flush().await {
        Ok(()) if arguments.watch => tokio::time::sleep(arguments.interval).await,
        flushed => return flushed.or_else(Unwritten::unless_unwanted).map(|()| false),
    }
    Ok(true)
}

fn as_json(stats: &Stats, settings: &StoreSettings) -> Value {
    let mut described = describe_stats(stats);
    described["settings"] = settings::of_destination(settings, &stats.destination);
    described
}

fn table(all: &[Stats], settings: &StoreSettings) -> String {
    let mut lines = vec![aligned(HEADINGS, all.iter().map(row), NUMBER_COLUMNS)];
    let notes = [
        all.iter().flat_map(holder_lines).collect(),
        all.iter().filter_map(backoff_line).collect(),
        all.iter().filter_map(retained_line).collect(),
        settings::lines(settings, false),
    ];
    for paragraph in notes.into_iter().filter(|paragraph| !paragraph.is_empty()) {
        lines.push(String::new());
        lines.extend(paragraph);
    }
    lines.join("\n")
}

fn row(stats: &Stats) -> [String; HEADINGS.len()] {
    let state = [
        (stats.is_paused, "paused"),
        (stats.is_full, "full"),
        (stats.is_replaying, "replaying"),
        (stats.is_outbound, "outbound"),
    ];
    [
        printable(&stats.destination.to_string()),
        subscription(stats).unwrap_or_else(|| "-".into()),
        stats.depth.to_string(),
        stats.delayed.to_string(),
        stats.backing_off.to_string(),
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
    let holding = stats.consumers.iter().filter(|one| one.in_flight > 0);
    holding
        .map(|one| printable(&format!("{} holds {} of {}", one.holder, one.in_flight, name(stats))))
}

fn name(stats: &Stats) -> String {
    let of = subscription(stats).map(|name| format!(" for {name}")).unwrap_or_default();
    format!("{}{of}", stats.destination)
}

fn backoff_line(stats: &Stats) -> Option<String> {
    let backoff = describe_backoff(stats.next_attempt?, stats.last_error.as_deref());
    Some(format!("{} has {} backing off; {backoff}", printable(&name(stats)), stats.backing_off))
}

fn retained_line(stats: &Stats) -> Option<String> {
    let (count, bytes) = (messages(stats.retained), bytesize::ByteSize(stats.retained_bytes));
    (stats.retained > 0).then(|| format!("{} retains {count} in {bytes}", printable(&name(stats))))
}

pub(in crate::commands) fn describe_backoff(wait: Duration, error: Option<&str>) -> String {
    let error = error.map(|error| format!("; last error: {}", printable(error)));
    let wait = wait.saturating_add(Duration::from_millis(999));
    format!("next attempt in {}{}", roughly(wait), error.unwrap_or_default())
}

fn roughly(age: Duration) -> String {
    let units = [(86_400, "d"), (3600, "h"), (60, "m")];
    let (seconds, unit) =
        units.into_iter().find(|(seconds, _)| age.as_secs() >= 2 * seconds).unwrap_or((1, "s"));
    format!("{}{unit}", age.as_secs() / seconds)
}

/// The id of the topic's subscription that has this name, as the table shows it or without its client
/// id, or that has this id.
pub(in crate::commands) async fn subscription_id(
    admin: &dyn Admin,
    topic: &Destination,
    wanted: &str,
) -> Result<u64> {
    let all = admin.stats().await?;
    let of_topic = all
        .iter()
        .filter(|one| one.destination == *topic)
        .filter_map(|one| Some((one.subscription_id?, one)));
    let is_meant = |(id, one): &(u64, &Stats)| {
        [
            subscription(one).as_deref(),
            one.subscription.as_ref().and_then(Subscription::name),
            Some(&id.to_string()),
        ]
        .contains(&Some(wanted))
    };
    let problem = match of_topic.clone().filter(is_meant).collect::<Vec<_>>()[..] {
        [(id, _)] => return Ok(id),
        [] => "no subscription",
        _ => "more than one subscription",
    };
    let known: Vec<_> = of_topic
        .map(|(id, one)| format!("{} with the id {id}", subscription(one).unwrap_or_default()))
        .collect();
    let known = if known.is_empty() { "none".into() } else { known.join(", ") };
    Err(Failure::bad_input(format!("{topic} has {problem} {wanted:?}; it has {known}")))
}
