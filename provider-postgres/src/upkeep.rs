//! What a process does beside serving its connections. Any process does each chore for all, and a
//! second one that tries the same step fails as outdated.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use jms_core::backend::DeadLetter;
use jms_core::{Error, Result};
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};
use uuid::Uuid;

use crate::admin::schedule_of;
use crate::database::{Columns, given, is_lost, is_outdated};
use crate::process::bounds::COUNTING_SHARE;
use crate::process::{Process, Subscriber};
use crate::request::{Request, Route};
use crate::retention::{forget, retaining};
use crate::stored::{Entry, millis};

/// How often a busy queue's floor is raised, and all are polled by a process that cannot listen.
const QUICK: Duration = Duration::from_millis(100);
/// How often a process looks for what no notice has told it of.
const SLOW: Duration = Duration::from_secs(1);
const TIDYING: Duration = Duration::from_secs(15);
const ECHO: Duration = Duration::from_millis(10);
const OCCURRENCES_PER_ROUND: usize = 64;

pub(crate) async fn run(process: Arc<Process>, listens: bool) {
    let (process, hub) = (&*process, &process.hub);
    let poll = if listens { SLOW } else { QUICK };
    let busy_floors = async || {
        hub.has_become_busy.notified().await;
        sleep(QUICK).await;
        look(process, false).await.map(|()| Duration::ZERO)
    };
    let echoes = async || {
        hub.has_echoes.notified().await;
        while {
            sleep(ECHO).await;
            hub.echo()
        } {}
        Ok(Duration::ZERO)
    };
    let on_time = async || {
        let wait = send_what_is_due(process).await?;
        drop(timeout(wait.min(poll), hub.has_upkeep.notified()).await);
        Ok(Duration::ZERO)
    };
    let chores = async {
        tokio::select! {
            error = repeat(busy_floors) => error,
            error = repeat(echoes) => error,
            error = repeat(on_time) => error,
            error = repeat(|| sparingly(poll, look(process, true))) => error,
            error = repeat(|| sparingly(SLOW, process.reap(None))) => error,
            error = repeat(|| sparingly(SLOW, sweep(process))) => error,
            error = repeat(|| sparingly(SLOW, process.report_departures())) => error,
            error = async { sleep(TIDYING).await; repeat(|| sparingly(TIDYING, tidy(process))).await } => error,
        }
    };
    process.depend_on(chores).await;
}

/// Does a chore again after the wait that it gives, until the database is lost.
async fn repeat<F: Future<Output = Result<Duration>>>(chore: impl Fn() -> F) -> Error {
    loop {
        match chore().await {
            Ok(Duration::ZERO) => {}
            Ok(wait) => sleep(wait).await,
            Err(error) if is_lost(&error) => return error,
            Err(error) if is_outdated(&error) => {}
            Err(error) => {
                tracing::warn!(%error, "the upkeep of the store has failed, and will be tried again");
                sleep(SLOW).await;
            }
        }
    }
}

/// Waits longer after a chore that has taken long, up to a minute more.
async fn sparingly(least: Duration, chore: impl Future<Output = Result<()>>) -> Result<Duration> {
    let began = Instant::now();
    chore.await.map(|()| least.max((began.elapsed() * COUNTING_SHARE).min(60 * least)))
}

/// Raises floors, and with `all` also wakes the queues that have something.
async fn look(process: &Process, all: bool) -> Result<()> {
    let (hub, (queues, floors)) = (&process.hub, process.hub.take_floors(all));
    if queues.is_empty() {
        return Ok(());
    }
    for row in
        process.database.query("SELECT * FROM jms.look($1, $2)", given![queues, floors]).await?
    {
        let floor = row.read("its_floor")?;
        match row.read::<Option<Uuid>>("its_queue")? {
            None => hub.horizon.store(floor, Relaxed),
            Some(queue) => {
                hub.raise_floor(queue, floor);
                if all && row.read("has_work")? {
                    hub.wake_here(queue);
                }
            }
        }
    }
    Ok(())
}

/// Routes topics' own messages and runs schedules. Gives how long it is until there is more of either.
async fn send_what_is_due(process: &Process) -> Result<Duration> {
    let statement = "SELECT jms.clock() AS now, (SELECT min(due) FROM jms.entries WHERE state = 6) AS message, \
                     (SELECT min(next) FROM jms.schedules) AS schedule";
    let row = process.database.row(statement, &[]).await?;
    let (now, message, schedule): (i64, Option<i64>, Option<i64>) =
        (row.read("now")?, row.read("message")?, row.read("schedule")?);
    if message.is_some_and(|due| due <= now) {
        route_due(process, now).await?;
    }
    if schedule.is_some_and(|due| due <= now) {
        run_schedules(process, now).await?;
    }
    let next = message.into_iter().chain(schedule).min();
    Ok(next.map_or(SLOW, |due| Duration::from_millis((due - now).max(0).unsigned_abs())))
}

async fn route_due(process: &Process, now: i64) -> Result<()> {
    let statement = "SELECT * FROM (SELECT *, sum(size) OVER (ORDER BY due, id) - size AS before FROM ( \
            SELECT * FROM jms.entries WHERE state = 6 AND due <= $1 ORDER BY due, id LIMIT 1000) AS first \
        ) AS summed WHERE before < 4194304 ORDER BY due, id";
    let (rows, settings) =
        (process.database.query(statement, given![now]).await?, process.settings());
    let entries = rows.iter().map(Entry::of).collect::<Result<Vec<_>>>()?;
    let mut request = Request::default();
    request.remove(&entries.iter().map(|entry| entry.place).collect::<Vec<_>>());
    for (Entry { envelope, .. }, row) in entries.iter().zip(&rows) {
        let sender = row.read("sender")?;
        request.insert(envelope, &process.route_now(envelope, sender, &settings).await?, sender)?;
    }
    match process.exchange(&request, &settings).await {
        // A temporary topic has gone since they were read, and taken its messages with it.
        Err(error) if error.kind() == jms_core::ErrorKind::InvalidDestination => Ok(()),
        done => done.map(drop),
    }
}

/// A message and its schedule's next time commit together, so each occurrence is sent once.
async fn run_schedules(process: &Process, now: i64) -> Result<()> {
    let statement = "SELECT *, (SELECT coalesce(min(started), $1) FROM jms.processes JOIN jms.leases ON process = id \
            WHERE until > $1) AS awake_since FROM jms.schedules WHERE next <= $1 ORDER BY next LIMIT 16";
    let (rows, settings) =
        (process.database.query(statement, given![now]).await?, process.settings());
    let (mut request, now) = (Request::default(), now.unsigned_abs());
    for row in rows {
        let (stored, origin) = (schedule_of(&row)?, row.read::<Uuid>("origin")?);
        let (schedule, mut next, mut envelopes) = (&stored.schedule, stored.next, Vec::new());
        while next <= now && envelopes.len() < OCCURRENCES_PER_ROUND {
            let (scheduled, is_sent) = schedule
                .catch_up_from(next, row.read::<i64>("awake_since")?.unsigned_abs().min(now));
            envelopes
                .extend(is_sent.then(|| schedule.occurrence(origin.into_bytes(), scheduled, now)));
            next = schedule.recurrence.millis_after(scheduled).unwrap_or(u64::MAX);
        }
        request.add(json!({
            "do": "advance_schedule", "name": schedule.name, "origin": origin, "from": stored.next, "to": millis(next),
        }));
        for envelope in &envelopes {
            request.insert(
                envelope,
                &process.route(envelope, false, None, &settings).await?,
                None,
            )?;
        }
    }
    process.exchange(&request, &settings).await.map(drop)
}

async fn sweep(process: &Process) -> Result<()> {
    while process.database.value("SELECT jms.sweep()", &[]).await? {}
    dead_letter_replaced(process).await
}

/// Dead-letters the backlogs of subscriptions that were opened on other terms.
pub(crate) async fn dead_letter_replaced(process: &Process) -> Result<()> {
    for row in process
        .database
        .query("SELECT * FROM jms.subscriptions WHERE fate = 'replaced'", &[])
        .await?
    {
        let subscriber = Subscriber::of(&row)?;
        loop {
            let statement = "SELECT * FROM jms.browse($1, 0::smallint, 0, jms.last_id(), true) WHERE state <> 3";
            let rows = process.database.query(statement, given![subscriber.target.queue]).await?;
            if rows.is_empty() {
                break;
            }
            let entries = rows.iter().map(Entry::of).collect::<Result<Vec<_>>>()?;
            let (mut request, settings) = (Request::default(), process.settings());
            request.remove(&entries.iter().map(|entry| entry.place).collect::<Vec<_>>());
            for entry in entries {
                let mut letter = DeadLetter::new(DeadLetter::REPLACED, entry.failures);
                letter.queue =
                    settings.policy(&subscriber.target.destination).dead_letter_queue.as_ref();
                (letter.subscription, letter.client_id) =
                    (subscriber.name.as_deref(), subscriber.client_id.as_deref());
                let letter = letter.of(&entry.envelope);
                request.insert(&letter, &Route::direct(&letter.headers().destination), None)?;
            }
            match process.exchange(&request, &settings).await {
                Err(error) if !is_outdated(&error) => return Err(error),
                _ => {}
            }
        }
    }
    Ok(())
}

/// Only the oldest process does this. It vacuums too, since the server's workers can all be busy with
/// other tables.
async fn tidy(process: &Process) -> Result<()> {
    let database = &process.database;
    if database.value::<Option<i32>>("SELECT min(id) FROM jms.processes", &[]).await? != process.id
    {
        return Ok(());
    }
    process.refresh().await?;
    for topic in retaining(process).await? {
        forget(process, &topic).await?;
    }
    for table in ["jms.entries", "jms.seen"] {
        let question = format!(
            "SELECT pg_stat_get_dead_tuples(oid) > 10000 + pg_stat_get_live_tuples(oid) / 5 \
                 OR pg_stat_get_live_tuples(oid) < 1000 AND pg_relation_size(oid) > 4194304 \
             FROM pg_class WHERE oid = '{table}'::regclass"
        );
        if database.value(&question, &[]).await? {
            database.query(&format!("VACUUM (SKIP_LOCKED) {table}"), &[]).await?;
        }
        database.query(&format!("SELECT jms.shrink('{table}')"), &[]).await?;
    }
    Ok(())
}
