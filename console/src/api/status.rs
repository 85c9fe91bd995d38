//! How the store and its destinations stand.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use axum::Json;
use jms_core::json::describe_stats;
use jms_core::{BrowseOptions, Destination, ReceivedMessage, Stats};
use jms_net::admission::{Account, Right};
use jms_net::blocking;
use serde::Deserialize;
use serde_json::{Value, json};

use super::input::{Asked, Subject};
use crate::caller::Caller;
use crate::diagnosis::reasons;
use crate::history::{History, Key, Rates};
use crate::monitor::Snapshot;
use crate::problem::{Answer, Problem};

const PROBLEMS_SHOWN: usize = 12;
const MOST_ROWS: usize = 1000;
/// The messages at the front that are looked at for why they wait.
const HEAD: u32 = 200;

/// What one user may see of the statistics.
struct View {
    account: Account,
    snapshot: Arc<Snapshot>,
    history: History,
    rates: HashMap<Arc<Key>, Rates>,
}

impl View {
    /// With many destinations this takes long, so `look` has a thread of its own.
    async fn of(caller: Caller, look: impl FnOnce(Self) -> Value + Send + 'static) -> Answer {
        let Caller { shared, account } = caller;
        let (snapshot, history) =
            (shared.monitor.snapshot(&shared.connections).await?, shared.monitor.history());
        Ok(Json(
            blocking(move || Ok(look(Self { rates: history.rates(), account, snapshot, history })))
                .await?,
        ))
    }

    fn shows(&self, destination: &Destination) -> bool {
        self.account.may(Right::View, destination)
    }

    fn entries(&self) -> impl Iterator<Item = &Stats> {
        self.snapshot.stats.iter().filter(|one| self.shows(&one.destination))
    }

    fn rates_of(&self, stats: &Stats) -> Rates {
        self.rates.get(&Key::of(stats)).copied().unwrap_or_default()
    }

    fn takes_dead_letters(&self, stats: &Stats) -> bool {
        self.snapshot.settings.policies.is_dead_letter_queue(&stats.destination)
    }

    fn row(&self, stats: &Stats, head: &[ReceivedMessage]) -> Value {
        let (mut row, rates) = (describe_stats(stats), self.rates_of(stats));
        row["in_per_second"] = rates.arriving.into();
        row["out_per_second"] = rates.departing.into();
        row["takes_dead_letters"] = self.takes_dead_letters(stats).into();
        row["reasons"] = json!(reasons(stats, &self.snapshot.settings.policies, head));
        row
    }
}

pub(super) async fn overview(caller: Caller) -> Answer {
    View::of(caller, |view| {
        let all: Vec<_> = view.entries().collect();
        let sum = |count: &dyn Fn(&Stats) -> u64| all.iter().map(|one| count(one)).sum::<u64>();
        let rates = || view.rates.iter().filter(|(key, _)| view.shows(&key.destination)).map(|(_, rates)| rates);
        let living = all.iter().filter(|one| !view.takes_dead_letters(one));
        let gravest = |stats| reasons(stats, &view.snapshot.settings.policies, &[]).into_iter().find(|one| one.is_problem);
        let mut problems: Vec<_> = all.iter().filter_map(|one| Some((gravest(one)?.cause, *one))).collect();
        problems.sort_by_key(|(cause, one)| (*cause, Reverse(one.depth)));
        json!({
            "time": view.snapshot.time,
            "destinations": all.len(),
            "depth": sum(&|one| one.depth),
            "in_flight": sum(&|one| one.in_flight),
            "consumers": sum(&|one| one.consumers.len() as u64),
            "dead_letters": sum(&|one| if view.takes_dead_letters(one) { one.depth } else { 0 }),
            "oldest_age_seconds": living.filter_map(|one| one.oldest_age).max().map(|age| age.as_secs_f64()),
            "in_per_second": rates().fold(0., |sum, one| sum + one.arriving),
            "out_per_second": rates().fold(0., |sum, one| sum + one.departing),
            "disk_bytes": view.snapshot.disk_bytes.filter(|_| view.account.permit_everywhere(Right::View).is_ok()),
            "problem_count": problems.len(),
            "problems": problems.iter().take(PROBLEMS_SHOWN).map(|(_, one)| view.row(one, &[])).collect::<Value>(),
            "history": view.history.points(|key| view.shows(&key.destination)),
        })
    })
    .await
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Order {
    #[default]
    Name,
    Depth,
    Oldest,
    In,
    Out,
    Consumers,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Listing {
    search: String,
    sort: Order,
    problems: bool,
    offset: usize,
    limit: Option<usize>,
}

pub(super) async fn destinations(caller: Caller, Asked(asked): Asked<Listing>) -> Answer {
    View::of(caller, move |view| {
        let search = asked.search.trim().to_lowercase();
        let is_wanted = |one: &&Stats| {
            let subscription = one.subscription.as_ref().and_then(|kind| kind.name()).unwrap_or_default();
            format!("{} {subscription}", one.destination).to_lowercase().contains(&search)
                && (!asked.problems || reasons(one, &view.snapshot.settings.policies, &[]).iter().any(|one| one.is_problem))
        };
        let mut all: Vec<_> = view.entries().filter(is_wanted).collect();
        all.sort_by_cached_key(|one| {
            Reverse(match asked.sort {
                Order::Name => 0,
                Order::Depth => one.depth,
                Order::Oldest => one.oldest_age.map_or(0, |age| age.as_millis() as u64),
                Order::In => view.rates_of(one).arriving.to_bits(),
                Order::Out => view.rates_of(one).departing.to_bits(),
                Order::Consumers => one.consumers.len() as u64,
            })
        });
        let page = all.iter().skip(asked.offset).take(asked.limit.unwrap_or(100).min(MOST_ROWS));
        json!({"total": all.len(), "destinations": page.map(|one| view.row(one, &[])).collect::<Value>()})
    })
    .await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Which {
    subscription: Option<u64>,
}

pub(super) async fn destination(
    caller: Caller,
    Subject(destination): Subject,
    Asked(Which { subscription }): Asked<Which>,
) -> Answer {
    caller.account.permit(Right::View, &destination)?;
    let snapshot = caller.shared.monitor.snapshot(&caller.shared.connections).await?;
    let same = || snapshot.stats.iter().filter(|one| one.destination == destination);
    let is_it = |one: &&Stats| {
        one.subscription_id == subscription && one.subscription.is_some() == subscription.is_some()
    };
    let stats = match same().find(is_it) {
        Some(stats) => stats.clone(),
        None if subscription.is_some() => {
            return Err(Problem::not_found("there is no such subscription; it may have ended"));
        }
        None => {
            let mut stats = Stats::new(destination.clone());
            stats.is_paused = same().any(|one| one.is_paused);
            stats
        }
    };
    let head = if stats.depth > 0 && !stats.consumers.is_empty() {
        let options = subscription
            .into_iter()
            .fold(BrowseOptions::new().operator_view(), BrowseOptions::subscription);
        caller.admin().await?.browse(&destination, options, 0, HEAD).await?.messages
    } else {
        Vec::new()
    };
    View::of(caller, move |view| {
        let (mut page, policy) = (
            view.row(&stats, &head),
            view.snapshot.settings.policies.for_destination(&destination),
        );
        let is_whole_topic = destination.is_topic() && subscription.is_none();
        let subscriptions =
            view.entries().filter(|one| is_whole_topic && one.destination.covers(&destination));
        let rights =
            [("send", Right::Send), ("receive", Right::Receive), ("manage", Right::Manage)];
        page["time"] = view.snapshot.time.into();
        page["policy"] = policy.parameters().into_iter().collect();
        page["dead_letter_queue"] = json!(
            policy.dead_letter_queue.clone().unwrap_or_else(|| destination.dead_letter_queue())
        );
        page["may"] = rights
            .into_iter()
            .map(|(name, right)| (name, view.account.may(right, &destination)))
            .collect();
        page["subscriptions"] = subscriptions
            .filter(|one| one.subscription.is_some())
            .take(MOST_ROWS)
            .map(|one| view.row(one, &[]))
            .collect();
        page["history"] = json!(view.history.points(|key| key.destination == destination
            && (is_whole_topic || key.subscription == subscription)));
        page
    })
    .await
}
