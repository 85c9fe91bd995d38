//! Listing the connections of every process, and closing one.

use jms_core::backend::Reply;
use jms_core::{ConnectionStats, Result};
use tokio_postgres::Row;

use crate::database::{Columns, given};
use crate::process::Process;

pub(super) async fn page(process: &Process, after: u64) -> Result<Reply> {
    let statement = "SELECT id, label, \
            (SELECT count(*) FROM jms.consumers WHERE connection = own.id AND is_open) AS consumers, \
            (SELECT count(*) FROM jms.consumers JOIN jms.entries USING (queue) \
                WHERE connection = own.id AND state = 3 AND holder = consumers.id) AS held \
        FROM jms.connections AS own WHERE id > $1 AND NOT is_evicted ORDER BY id LIMIT 1000";
    let describe = |row: &Row| {
        let (mut one, count) =
            (ConnectionStats::default(), |name| row.read(name).map(i64::unsigned_abs));
        (one.id, one.holder) = (count("id")?, row.read("label")?);
        (one.consumers, one.in_flight) = (count("consumers")?, count("held")?);
        Ok(one)
    };
    let rows = process.database.query(statement, given![after.cast_signed()]).await?;
    Ok(Reply::Connections(rows.iter().map(describe).collect::<Result<_>>()?))
}

pub(super) async fn evict(process: &Process, id: u64) -> Result<Reply> {
    let statement = "UPDATE jms.connections SET is_evicted = true WHERE id = $1 AND NOT is_evicted RETURNING id";
    let found = process.database.query(statement, given![id.cast_signed()]).await?;
    Ok(if found.is_empty() { Reply::Absent } else { Reply::Done })
}
