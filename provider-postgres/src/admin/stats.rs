//! Describing queues, subscriptions and topics.

use std::time::Duration;

use jms_core::backend::Reply;
use jms_core::{ConsumerStats, Destination, Overflow, Result, Stats, Subscription};
use serde::Deserialize;
use uuid::Uuid;

use crate::database::{Columns, given, unreadable};
use crate::process::bounds::Usage;
use crate::process::{Process, Settings};

/// As many as `jms.stats` gives at a time.
const PAGE: usize = 1000;

#[derive(Deserialize)]
struct Described {
    destination: Destination,
    subscription: Option<Subscribed>,
    is_paused: bool,
    depth: u64,
    bytes: u64,
    volatile_bytes: u64,
    departed: u64,
    delayed: u64,
    backing_off: u64,
    next_attempt: Option<u64>,
    last_error: Option<String>,
    oldest: Option<u64>,
    retained: u64,
    retained_bytes: u64,
    /// The label of each, its selector in hex, and how many messages it holds.
    consumers: Vec<(String, Option<String>, u64)>,
}

#[derive(Deserialize)]
struct Subscribed {
    number: u64,
    name: Option<String>,
    client_id: Option<String>,
    is_durable: bool,
    is_shared: bool,
    no_local: Option<Uuid>,
    selector: Option<String>,
    replay_to: Option<i64>,
    fate: Option<String>,
}

fn text_of(hex: Option<String>) -> Option<String> {
    String::from_utf8(hex::decode(hex?).ok()?).ok()
}

impl Described {
    fn into_stats(self, now: u64, settings: &Settings) -> Option<Stats> {
        let mut stats = Stats::new(self.destination);
        if let Some(own) = self.subscription {
            own.fate.is_none().then_some(())?;
            let no_local = own.no_local.is_some();
            stats.subscription = Some(match (own.name, own.is_durable, own.is_shared) {
                (None, ..) => Subscription::Plain { no_local },
                (Some(name), _, false) => Subscription::Durable { name, no_local },
                (Some(name), false, true) => Subscription::Shared { name },
                (Some(name), true, true) => Subscription::SharedDurable { name },
            });
            (stats.client_id, stats.selector) = (own.client_id, text_of(own.selector));
            (stats.is_replaying, stats.subscription_id) =
                (own.replay_to.is_some(), Some(own.number));
        } else if self.depth + self.retained == 0 && self.consumers.is_empty() && !self.is_paused {
            return None;
        }
        for (holder, selector, in_flight) in self.consumers {
            let mut one = ConsumerStats::default();
            (one.holder, one.selector, one.in_flight) = (holder, text_of(selector), in_flight);
            stats.in_flight += in_flight;
            stats.consumers.push(one);
        }
        (stats.depth, stats.bytes, stats.delayed) = (self.depth, self.bytes, self.delayed);
        (stats.backing_off, stats.last_error) = (self.backing_off, self.last_error);
        stats.next_attempt =
            self.next_attempt.map(|due| Duration::from_millis(due.saturating_sub(now)));
        stats.oldest_age =
            self.oldest.map(|since| Duration::from_millis(now.saturating_sub(since)));
        (stats.retained, stats.retained_bytes, stats.is_paused) =
            (self.retained, self.retained_bytes, self.is_paused);
        let (policy, volatile_bytes) = (settings.policy(&stats.destination), self.volatile_bytes);
        let usage = Usage {
            messages: self.depth,
            volatile_bytes,
            stored_bytes: self.bytes - volatile_bytes,
        };
        let bound = usage.reached(policy, true).or(usage.reached(policy, false));
        (stats.is_full, stats.departed) =
            (bound.is_some() && policy.overflow != Overflow::DropOldest, self.departed);
        Some(stats)
    }
}

/// `from` is the first half of a queue's key.
pub(super) async fn page(process: &Process, from: u64) -> Result<Reply> {
    let first = Uuid::from_u64_pair(from, 0);
    let rows =
        process.database.query("SELECT key, stats::text FROM jms.stats($1)", given![first]).await?;
    let (mut entries, now) = (Vec::new(), process.now());
    for row in &rows {
        entries.extend(
            serde_json::from_str::<Described>(row.read("stats")?)
                .map_err(unreadable)?
                .into_stats(now, &process.settings()),
        );
    }
    let last = rows.get(PAGE - 1).map(|row| row.read::<Uuid>("key")).transpose()?;
    Ok(Reply::Stats { entries, next: last.and_then(|key| key.as_u64_pair().0.checked_add(1)) })
}
