//! A subscription that begins in a topic's past. It is fed the retained messages a page at a time,
//! and its live ones wait behind those.

use jms_core::backend::refusals;
use jms_core::internal::millis_of;
use jms_core::{Destination, Result, Start};
use serde_json::json;
use uuid::Uuid;

use crate::database::{Columns, given};
use crate::process::{Process, Subscriber, decide};
use crate::request::{Request, Route};
use crate::retention::{forget, retaining};
use crate::stored::{decode_or_wrap, home_of, key_of, millis};

async fn topics_of(process: &Process, pattern: &Destination) -> Result<Vec<Destination>> {
    if !pattern.is_wildcard() {
        return Ok(vec![pattern.clone()]);
    }
    Ok(retaining(process).await?.into_iter().filter(|topic| pattern.matches(topic)).collect())
}

/// The id after which a new subscription begins.
pub(super) async fn position(
    process: &Process,
    pattern: &Destination,
    start: &Start,
) -> Result<i64> {
    process.refresh().await?;
    let settings = process.settings();
    let anything_retains =
        pattern.is_wildcard() && settings.store.policies.iter().any(|one| one.retains());
    if !anything_retains && !settings.retains(pattern) {
        return Err(refusals::retains_nothing(pattern));
    }
    let (topics, mut outlived) = (topics_of(process, pattern).await?, Vec::new());
    for topic in &topics {
        outlived.push(forget(process, topic).await?);
    }
    let keys: Vec<Uuid> = topics.iter().map(home_of).collect();
    let asked = match start {
        Start::Time(time) => {
            let statement = "SELECT coalesce(min(id) FILTER (WHERE arrived >= $2) - 1, max(id), 0) \
                             FROM jms.retained WHERE topic = ANY ($1)";
            process.database.value(statement, given![keys, millis(millis_of(*time))]).await?
        }
        Start::After(id) => {
            let statement =
                "SELECT max(id) FROM jms.retained WHERE topic = ANY ($1) AND message_id = $2";
            let found: Option<i64> =
                process.database.value(statement, given![keys, key_of(&[&id.to_string()])]).await?;
            found.ok_or_else(|| refusals::not_retained(id, pattern))?
        }
        _ => 0,
    };
    Ok(asked.max(outlived.into_iter().min().unwrap_or(0)))
}

/// The request that feeds a subscription its next page, or ends its replay.
pub(super) async fn feed(process: &Process, queue: Uuid) -> Result<Request> {
    let (database, mut request) = (&process.database, Request::default());
    let statement = "SELECT * FROM jms.subscriptions WHERE queue = $1 AND replay_to IS NOT NULL";
    let Some(row) = database.query(statement, given![queue]).await?.pop() else {
        return Ok(request);
    };
    let (subscriber, from, to) =
        (Subscriber::of(&row)?, row.read::<i64>("replay_from")?, row.read::<i64>("replay_to")?);
    let keys: Vec<Uuid> =
        topics_of(process, &subscriber.target.destination).await?.iter().map(home_of).collect();
    let (statement, is_last) =
        ("SELECT * FROM jms.replay($1, $2, $3, $4) ORDER BY id", row.read::<bool>("replays_last")?);
    let rows = database.query(statement, given![keys, from, to, is_last]).await?;
    let mut step = json!({"do": "advance_replay", "queue": queue, "from": from});
    if let Some(last) = rows.last() {
        step["to"] = last.read::<i64>("id")?.into();
    }
    request.add(step);
    request.wakes.insert(queue);
    decide(subscriber.selector.is_some(), move || {
        let route = Route { targets: vec![subscriber.target.clone()], ..Route::default() };
        for row in rows {
            let envelope = decode_or_wrap(row.read("destination")?, row.read("message")?)?;
            if subscriber.wants(&envelope, row.read("sender")?) {
                request.replay(&envelope, &route, row.read("id")?)?;
            }
        }
        Ok(request)
    })
    .await
}
