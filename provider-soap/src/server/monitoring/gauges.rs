//! A provider's statistics in Prometheus's text format. They are written afresh for each scrape,
//! since a recorder would go on showing a queue that is gone.

use std::collections::BTreeMap;

use jms_core::{Stats, Subscription};

const MOST_SERIES: usize = 10_000;

/// The end of a name, its help, and its value for the entries that share their labels.
type Gauge = (&'static str, &'static str, fn(&[&Stats]) -> f64);

const GAUGES: [Gauge; 8] = [
    ("depth", "Messages that are not yet acknowledged", |all| sum(all, |one| one.depth)),
    ("delayed", "Messages that wait for their time", |all| sum(all, |one| one.delayed)),
    ("backing_off", "Messages that wait for a retry", |all| sum(all, |one| one.backing_off)),
    ("in_flight", "Messages that consumers hold", |all| sum(all, |one| one.in_flight)),
    ("size_bytes", "The room that the messages take", |all| sum(all, |one| one.bytes)),
    ("consumers", "Consumers", |all| sum(all, |one| one.consumers.len() as u64)),
    ("paused", "Whether delivery is paused", |all| all.iter().any(|one| one.is_paused).into()),
    ("oldest_age_seconds", "How long the oldest message has been due", |all| {
        all.iter().filter_map(|one| one.oldest_age).max().unwrap_or_default().as_secs_f64()
    }),
];

fn sum(all: &[&Stats], value: fn(&Stats) -> u64) -> f64 {
    all.iter().map(|one| value(one) as f64).sum()
}

fn heading(name: &str, help: &str) -> String {
    format!("# HELP {name} {help}\n# TYPE {name} gauge\n")
}

pub(super) fn of_provider(is_up: bool) -> String {
    let heading = heading("jms_provider_up", "Whether the provider answers");
    format!("{heading}jms_provider_up {}\n", u8::from(is_up))
}

pub(super) fn of_destinations(stats: &[Stats]) -> String {
    let mut series: BTreeMap<String, Vec<&Stats>> = BTreeMap::new();
    for one in stats {
        let mut labels = labels_of(one);
        if series.len() >= MOST_SERIES && !series.contains_key(&labels) {
            labels = "destination=\"(other)\"".to_owned();
        }
        series.entry(labels).or_default().push(one);
    }
    let mut page = String::new();
    for (name, help, value) in GAUGES {
        let name = format!("jms_destination_{name}");
        page += &heading(&name, help);
        page.extend(
            series.iter().map(|(labels, all)| format!("{name}{{{labels}}} {}\n", value(all))),
        );
    }
    page
}

fn labels_of(stats: &Stats) -> String {
    let Stats { destination, client_id, .. } = stats;
    let is_lasting = !destination.is_temporary();
    let subscription = stats.subscription.as_ref().and_then(Subscription::name);
    let subscription = subscription.filter(|_| is_lasting);
    let labels = [
        ("destination", Some(if is_lasting { destination.name() } else { "(temporary)" })),
        ("kind", Some(if destination.is_queue() { "queue" } else { "topic" })),
        ("subscription", subscription),
        ("client_id", subscription.and(client_id.as_deref())),
        ("outbound", stats.is_outbound.then_some("true")),
    ];
    let given = labels.into_iter().filter_map(|(name, value)| {
        let value = value?.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
        Some(format!("{name}=\"{value}\""))
    });
    given.collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use jms_core::{Destination, DestinationKind};

    use super::*;

    #[test]
    fn temporary_destinations_share_a_series_and_so_do_those_past_the_bound() {
        let holding_one = |kind, n: usize| {
            let mut stats = Stats::new(Destination::new(kind, n.to_string()).unwrap());
            stats.depth = 1;
            stats
        };
        let temporary = (0..3).map(|n| holding_one(DestinationKind::TemporaryQueue, n));
        let lasting = (0..=MOST_SERIES).map(|n| holding_one(DestinationKind::Queue, n));
        let page = of_destinations(&temporary.chain(lasting).collect::<Vec<_>>());
        assert!(page.contains("_depth{destination=\"(temporary)\",kind=\"queue\"} 3\n"));
        assert!(page.contains("_depth{destination=\"(other)\"} 2\n"));
        assert_eq!(page.matches("_depth{").count(), MOST_SERIES + 1);
    }
}
