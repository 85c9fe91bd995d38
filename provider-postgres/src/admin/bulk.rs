//! Purging, moving, redriving, retrying and deleting. A step commits whole, so a message is never in both
//! places or in neither.

use std::collections::HashSet;

use jms_core::backend::{
    BulkAction, BulkCursor, BulkOperation, BulkStep, DeadLetter, Reply, refusals,
};
use jms_core::{Envelope, Error, Result};
use uuid::Uuid;

use super::reading::{addressed, entries, number_of};
use super::set_paused;
use crate::database::{Columns, given, is_outdated};
use crate::process::{Process, Settings, decide};
use crate::request::{Request, Route, is_delayed};
use crate::stored::{Entry, Place, home_of, key_of, state};

pub(super) async fn step(process: &Process, bulk: &BulkOperation) -> Result<Reply> {
    let (source, database) =
        (addressed(process, &bulk.source, bulk.subscription).await?, &process.database);
    let mut step = BulkStep::default();
    if bulk.source.is_topic() && bulk.subscription.is_none() {
        let count: Option<i64> =
            database.value("SELECT jms.delete_topic($1)", given![source]).await?;
        step.depth = count.ok_or_else(|| refusals::has_consumers(&bulk.source))?.unsigned_abs();
        (step.swept.messages, step.examined) = (step.depth, step.depth);
    } else {
        let statement = "SELECT FROM jms.consumers WHERE queue = $1 LIMIT 1";
        if bulk.action == BulkAction::Delete
            && !database.query(statement, given![source]).await?.is_empty()
        {
            return Err(refusals::has_consumers(&bulk.source));
        }
        let statement = "SELECT FROM jms.subscriptions WHERE queue = $1 AND replay_to IS NOT NULL";
        if bulk.subscription.is_some()
            && bulk.action != BulkAction::Retry
            && !database.query(statement, given![source]).await?.is_empty()
        {
            return Err(refusals::still_replaying(&bulk.source));
        }
        match step_through(process, bulk, source, &mut step).await {
            Err(error) if is_outdated(&error) => return Ok(Reply::AskAgain),
            done => done?,
        }
    }
    if bulk.action == BulkAction::Delete && step.next.is_none() {
        set_paused(process, &bulk.source, false).await?;
    }
    Ok(Reply::Swept(step))
}

async fn step_through(
    process: &Process,
    bulk: &BulkOperation,
    source: Uuid,
    step: &mut BulkStep,
) -> Result<()> {
    let mut cursor = match bulk.from {
        Some(cursor) => cursor,
        None => {
            // What is found stranded is never written, so nothing else would tell of a new subscription.
            process.refresh().await?;
            step.depth = process.count(source).await?.messages;
            let newest: i64 = process.database.value("SELECT jms.last_id()", &[]).await?;
            BulkCursor { place: 0, newest: newest.unsigned_abs() }
        }
    };
    let Some(from) = bulk.next_place(cursor.place) else { return Ok(()) };
    let rows = entries(process, source, from, cursor.newest.cast_signed(), true).await?;
    let (selector, now) = (bulk.selector.clone(), process.now().cast_signed());
    let is_retry = bulk.action == BulkAction::Retry;
    let page = decide(selector.is_some(), move || {
        let judge = |row| {
            let entry = Entry::of(row)?;
            let is_backing_off = [state::BACKING_OFF, state::SNOOZED].contains(&entry.place.state)
                && row.read::<Option<i64>>("due")? > Some(now);
            let is_selected = || selector.as_ref().is_none_or(|one| one.matches(&entry.envelope));
            Ok(((is_backing_off || !is_retry) && is_selected(), entry))
        };
        rows.iter().map(judge).collect::<Result<Vec<_>>>()
    })
    .await?;
    let (settings, mut counted) = (process.settings(), HashSet::new());
    let (mut request, mut removed) = (Request::default(), Vec::new());
    for (is_meant, Entry { place, envelope, .. }) in page {
        step.next = Some(cursor);
        if step.swept.messages >= bulk.limit {
            break;
        }
        let is_meant = is_meant && bulk.next_place(number_of(&place)) == Some(number_of(&place));
        if is_meant && place.state == state::HELD {
            step.swept.in_flight += 1;
        } else if is_meant {
            match onward(process, &bulk.action, &envelope, &settings).await? {
                Onward::Nowhere => removed.push(place),
                Onward::To(envelope, route)
                    if route.retained.is_some()
                        || route.targets.iter().any(|to| to.queue != source) =>
                {
                    if !bulk.dry_run {
                        match obstacle(process, &envelope, &route, &settings, &mut counted).await? {
                            Some(full) if step.examined == 0 => return Err(full),
                            Some(_) => break,
                            None => {
                                let key = key_to_keep(process, &envelope);
                                request.insert_under(key, &envelope, &route)?;
                            }
                        }
                    }
                    removed.push(place);
                }
                _ => step.swept.stranded += 1,
            }
            step.swept.messages = removed.len() as u64;
        }
        (step.examined, cursor.place) = (step.examined + 1, number_of(&place) + 1);
        step.next = Some(cursor);
    }
    if bulk.dry_run || removed.is_empty() {
        Ok(())
    } else if is_retry {
        cut_backoffs_short(process, source, &removed).await
    } else {
        request.remove(&removed);
        process.exchange(&request, &settings).await.map(drop)
    }
}

async fn cut_backoffs_short(process: &Process, queue: Uuid, places: &[Place]) -> Result<()> {
    let statement = "WITH changed AS (UPDATE jms.entries SET due = jms.clock() \
            WHERE queue = $1 AND state IN (1, 4) AND id = ANY ($2)) \
        SELECT $1, jms.commit_durably()";
    let ids: Vec<_> = places.iter().map(|place| place.id).collect();
    process.waking(statement, given![queue, ids]).await
}

enum Onward {
    Nowhere,
    To(Envelope, Route),
    Stranded,
}

async fn onward(
    process: &Process,
    action: &BulkAction,
    envelope: &Envelope,
    settings: &Settings,
) -> Result<Onward> {
    let moved = match action {
        BulkAction::MoveTo(to) => {
            let mut headers = envelope.headers().clone();
            headers.destination = to.clone();
            Envelope::decoded(headers, envelope.message().clone())
        }
        BulkAction::Redrive => match DeadLetter::original_of(envelope) {
            Some(sent) if sent.headers().destination.is_queue() => sent,
            Some(sent) => return way_back(process, envelope, sent).await,
            None => return Ok(Onward::Stranded),
        },
        _ => return Ok(Onward::Nowhere),
    };
    let key = key_to_keep(process, &moved);
    if let Some(key) = key {
        let statement =
            "SELECT FROM jms.entries WHERE queue = $1 AND delay_key = $2 AND due > jms.clock()";
        let (queue, key) = (home_of(&moved.headers().destination), key_of(&[key]));
        if !process.database.query(statement, given![queue, key]).await?.is_empty() {
            return Ok(Onward::Stranded);
        }
    }
    let route = process.route(&moved, key.is_some(), None, settings).await?;
    Ok(Onward::To(moved, route))
}

fn key_to_keep<'a>(process: &Process, envelope: &'a Envelope) -> Option<&'a str> {
    let headers = envelope.headers();
    envelope
        .message()
        .delay_key()
        .filter(|_| is_delayed(headers) && headers.delivery_time > process.now())
}

/// A topic's dead letter skips the other subscriptions, which have had it.
async fn way_back(process: &Process, letter: &Envelope, sent: Envelope) -> Result<Onward> {
    let Some((name, client_id)) = DeadLetter::subscription_of(letter) else {
        return Ok(Onward::Stranded);
    };
    let subscribers = process.subscribers(&sent.headers().destination).await?;
    decide(true, move || {
        let named = subscribers
            .all
            .iter()
            .filter(|one| one.name.as_ref() == Some(&name) && one.client_id == client_id);
        let own =
            named.filter(|one| one.wants(&sent, None)).max_by_key(|one| one.target.is_lasting);
        let targets = own.map(|one| one.target.clone()).into_iter().collect();
        Ok(Onward::To(sent, Route { targets, basis: Some(subscribers.basis), ..Route::default() }))
    })
    .await
}

/// A move never makes room by dropping messages or subscribers.
async fn obstacle(
    process: &Process,
    envelope: &Envelope,
    route: &Route,
    settings: &Settings,
    counted: &mut HashSet<Uuid>,
) -> Result<Option<Error>> {
    for target in &route.targets {
        let (policy, is_volatile) =
            (settings.policy(&target.destination), target.is_volatile(envelope));
        if !is_volatile && policy.max_messages.or(policy.max_stored_bytes).is_none() {
            continue;
        }
        let usage =
            match process.bounds.estimate(target.queue).filter(|_| !counted.insert(target.queue)) {
                Some(usage) => usage,
                None => process.count(target.queue).await?,
            };
        counted.insert(target.queue);
        if let Some(bound) = usage.reached(policy, is_volatile) {
            return Ok(Some(refusals::full(&target.destination, bound)));
        }
        process.bounds.add(target.queue, envelope.stored_size(), is_volatile);
    }
    Ok(None)
}
