//! What an operator is shown of statistics and schedules.

use std::time::SystemTime;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{ConnectionStats, Schedule, Stats, StoredSchedule};

/// The occurrences that are shown of each schedule.
const UPCOMING: usize = 3;

/// A queue or a subscription.
pub fn describe_stats(stats: &Stats) -> Value {
    let subscription = stats.subscription.as_ref().map(|kind| {
        json!({
            "id": stats.subscription_id,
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
        "backing_off": stats.backing_off,
        "next_attempt_seconds": stats.next_attempt.map(|wait| wait.as_secs_f64()),
        "last_error": stats.last_error,
        "in_flight": stats.in_flight,
        "bytes": stats.bytes,
        "consumers": stats.consumers.len(),
        "holders": holders.collect::<Value>(),
        "oldest_age_seconds": stats.oldest_age.map(|age| age.as_secs_f64()),
        "paused": stats.is_paused,
        "full": stats.is_full,
        "retained": stats.retained,
        "retained_bytes": stats.retained_bytes,
        "replaying": stats.is_replaying,
        "outbound": stats.is_outbound,
    })
}

/// A connection.
pub fn describe_connection(one: &ConnectionStats) -> Value {
    json!({"id": one.id, "holder": one.holder, "consumers": one.consumers, "in_flight": one.in_flight})
}

/// A schedule, with its next times.
pub fn describe_schedule(stored: &StoredSchedule) -> Value {
    let Schedule { name, destination, recurrence, message, catch_up, .. } = &stored.schedule;
    let (cron, zone) = recurrence.line_and_zone().unzip();
    json!({
        "name": name,
        "destination": destination.to_string(),
        "cron": cron,
        "zone": zone,
        "every_seconds": recurrence.interval().map(|interval| interval.as_secs_f64()),
        "catch_up": catch_up.as_str(),
        "text": message.body().text().ok(),
        "next": next_times(stored),
    })
}

/// In RFC 3339, as the clocks of the schedule's zone show them.
pub fn next_times(stored: &StoredSchedule) -> Vec<String> {
    let recurrence = &stored.schedule.recurrence;
    let precision = match recurrence.interval() {
        Some(interval) if interval.subsec_nanos() > 0 => 3,
        _ => 0,
    };
    let written = |time: SystemTime| {
        let time = Timestamp::try_from(time).ok()?;
        let Some((_, zone)) = recurrence.line_and_zone().filter(|(_, zone)| *zone != "UTC") else {
            return Some(format!("{time:.precision$}"));
        };
        Some(time.display_with_offset(time.in_tz(zone).ok()?.offset()).to_string())
    };
    stored.upcoming().take(UPCOMING).map_while(written).collect()
}
