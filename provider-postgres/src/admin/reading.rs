//! Reading messages, records and schedules without changing them.

use std::time::Duration;

use jms_core::backend::refusals::no_such_subscription_id;
use jms_core::backend::{Browse, Browsed, MessageState, Reply, ScheduleChange};
use jms_core::{Bytes, Destination, Recurrence, Result, Schedule, StoredSchedule};
use tokio_postgres::Row;
use uuid::Uuid;

use crate::database::{Columns, given};
use crate::process::{Process, decide};
use crate::retention::outlived;
use crate::stored::{Entry, Place, decode, decode_or_wrap, home_of, key_of, state};

const ID_BITS: u32 = 56;

/// An entry's rank and id, as one number.
pub(super) fn number_of(place: &Place) -> u64 {
    (u64::from(place.rank.unsigned_abs()) << ID_BITS) + place.id.unsigned_abs()
}

/// The next entries from such a number, each with who holds it. There are none only at the end.
pub(super) async fn entries(
    process: &Process,
    queue: Uuid,
    from: u64,
    newest: i64,
    is_operator: bool,
) -> Result<Vec<Row>> {
    let statement = "SELECT *, (SELECT label FROM jms.consumers JOIN jms.connections ON connections.id = connection \
            WHERE holder <> 0 AND consumers.id = holder) AS label FROM jms.browse($1, $2, $3, $4, $5) ORDER BY rank, id";
    let (rank, id) = ((from >> ID_BITS) as i16, (from & ((1 << ID_BITS) - 1)).cast_signed());
    process.database.query(statement, given![queue, rank, id, newest, is_operator]).await
}

/// The queue of this name, or that of the topic's subscription with this id.
pub(super) async fn addressed(
    process: &Process,
    destination: &Destination,
    subscription: Option<u64>,
) -> Result<Uuid> {
    let home = home_of(destination);
    let Some(id) = subscription else { return Ok(home) };
    let statement =
        "SELECT queue FROM jms.subscriptions WHERE topic = $1 AND number = $2 AND fate IS NULL";
    let found = process.database.query(statement, given![home, id.cast_signed()]).await?;
    found.first().ok_or_else(|| no_such_subscription_id(destination, id))?.read("queue")
}

async fn browse_past(process: &Process, browse: Browse) -> Result<Reply> {
    let statement = "SELECT * FROM jms.replay(ARRAY[$1], $2, $3, false) ORDER BY id";
    let (topic, now) = (home_of(&browse.queue), process.now());
    let after = match browse.from.cast_signed() {
        0 => outlived(process, &browse.queue).await?,
        after => after,
    };
    let rows = process.database.query(statement, given![topic, after, i64::MAX]).await?;
    decide(browse.selector.is_some(), move || {
        let (mut messages, mut next) = (Vec::new(), None);
        for row in rows {
            if messages.len() >= browse.limit.max(1) as usize {
                break;
            }
            next = Some(row.read::<i64>("id")?.unsigned_abs());
            let envelope = decode_or_wrap(row.read("destination")?, row.read("message")?)?;
            if !envelope.headers().is_expired_at(now)
                && browse.selector.as_ref().is_none_or(|one| one.matches(&envelope))
            {
                let mut browsed = Browsed::new(envelope, 1, MessageState::Ready);
                browsed.place = next.map(|id| id.saturating_sub(1));
                messages.push(browsed);
            }
        }
        Ok(Reply::Page { messages, next })
    })
    .await
}

pub(crate) async fn browse(process: &Process, browse: Browse) -> Result<Reply> {
    if browse.retained {
        return browse_past(process, browse).await;
    }
    let queue = addressed(process, &browse.queue, browse.subscription).await?;
    let rows = entries(process, queue, browse.from, i64::MAX, browse.as_operator).await?;
    let now = process.now();
    decide(browse.selector.is_some(), move || {
        let (mut messages, mut next) = (Vec::new(), None);
        for row in rows {
            if messages.len() >= browse.limit.max(1) as usize {
                break;
            }
            let Entry { place, envelope, .. } = Entry::of(&row)?;
            next = Some(number_of(&place) + 1);
            if browse.selector.as_ref().is_some_and(|selector| !selector.matches(&envelope)) {
                continue;
            }
            let due =
                row.read::<Option<i64>>("due")?.map(i64::unsigned_abs).filter(|due| *due > now);
            let (standing, count) = match (place.state, due) {
                (state::HELD, _) => (MessageState::Held, place.deliveries),
                (_, Some(_)) => (MessageState::Waiting, place.deliveries.saturating_add(1)),
                (_, None) => (MessageState::Ready, place.deliveries.saturating_add(1)),
            };
            let mut browsed = Browsed::new(envelope, count.unsigned_abs(), standing);
            (browsed.holder, browsed.last_error) = (row.read("label")?, row.read("error")?);
            browsed.next_attempt = due.filter(|_| place.state < state::DELAYED);
            browsed.place = Some(number_of(&place));
            messages.push(browsed);
        }
        Ok(Reply::Page { messages, next })
    })
    .await
}

pub(crate) async fn records(
    process: &Process,
    prefix: &str,
    after: Option<String>,
) -> Result<Reply> {
    // UTF-8 has no byte 255.
    let statement = "SELECT key, value FROM (SELECT *, sum(length(value)) OVER (ORDER BY key) - length(value) AS before \
            FROM (SELECT * FROM jms.records WHERE key >= $1 AND key > $2 AND key < $1 || decode('ff', 'hex') \
                ORDER BY key LIMIT 1000) AS first \
        ) AS summed WHERE before < 1048576 ORDER BY key";
    let after = after.unwrap_or_default();
    let rows =
        process.database.query(statement, given![prefix.as_bytes(), after.as_bytes()]).await?;
    let record = |row: &Row| {
        Ok((
            String::from_utf8_lossy(row.read("key")?).into_owned(),
            Bytes::from(row.read::<Vec<u8>>("value")?),
        ))
    };
    Ok(Reply::Records(rows.iter().map(record).collect::<Result<_>>()?))
}

pub(crate) fn schedule_of(row: &Row) -> Result<StoredSchedule> {
    let time = |millis: i64| Duration::from_millis(millis.unsigned_abs());
    let recurrence = match row.read("every")? {
        Some(interval) => Recurrence::every(time(interval))?,
        None => Recurrence::cron(row.read("cron")?, row.read("zone")?)?,
    };
    let envelope = decode(row.read("destination")?, row.read("message")?)?;
    let (headers, message) = (envelope.headers(), envelope.message().clone());
    let schedule =
        Schedule::new(row.read::<&str>("name")?, recurrence, &headers.destination, message)
            .catch_up(row.read::<&str>("catch_up")?.parse()?)
            .priority(headers.priority)
            .time_to_live(time(row.read("time_to_live")?));
    Ok(StoredSchedule::new(schedule, row.read::<i64>("next")?.unsigned_abs()))
}

pub(crate) async fn schedules(process: &Process, after: Option<String>) -> Result<Reply> {
    let statement = "SELECT * FROM (SELECT *, sum(octet_length(message)) OVER (ORDER BY name) - octet_length(message) AS before \
            FROM (SELECT * FROM jms.schedules WHERE name > $1 ORDER BY name LIMIT 100) AS first \
        ) AS summed WHERE before < 1048576 ORDER BY name";
    let rows = process.database.query(statement, given![after.unwrap_or_default()]).await?;
    Ok(Reply::Schedules(rows.iter().map(schedule_of).collect::<Result<_>>()?))
}

/// The reply that a cancellation or a removal would have.
pub(crate) async fn would_find(process: &Process, change: &ScheduleChange) -> Result<Reply> {
    let found = match change {
        ScheduleChange::Cancel { destination, key } => {
            let statement =
                "SELECT FROM jms.entries WHERE queue = $1 AND delay_key = $2 AND due > jms.clock()";
            process.database.query(statement, given![home_of(destination), key_of(&[key])]).await?
        }
        ScheduleChange::Remove { name } => {
            process
                .database
                .query("SELECT FROM jms.schedules WHERE name = $1", given![name.as_str()])
                .await?
        }
        ScheduleChange::Put { .. } => return Ok(Reply::Done),
    };
    Ok(if found.is_empty() { Reply::Absent } else { Reply::Done })
}
