//! Commands that need nothing of their connection: reading, and an operator's requests.

mod bulk;
mod connections;
mod reading;
mod stats;

use jms_core::backend::{Administer, Reply};
use jms_core::{Destination, Error, ErrorKind, Result, StoreSettings};

pub(crate) use self::reading::{browse, records, schedule_of, schedules, would_find};
use crate::database::given;
use crate::invalid;
use crate::process::Process;
use crate::stored::home_of;

pub(crate) async fn administer(process: &Process, request: Administer) -> Result<Reply> {
    match request {
        Administer::Stats { from } => stats::page(process, from).await,
        Administer::BulkOperation(bulk) => bulk::step(process, &bulk).await,
        Administer::SetPaused { destination, is_paused } => {
            set_paused(process, &destination, is_paused).await.map(|()| Reply::Done)
        }
        Administer::Settings => {
            process.refresh().await?;
            Ok(Reply::Settings(Box::new(process.settings().store.clone())))
        }
        Administer::SetSettings(settings) => {
            set_settings(process, &settings).await.map(|()| Reply::Done)
        }
        Administer::Connections { after } => connections::page(process, after).await,
        Administer::CloseConnection { id } => connections::evict(process, id).await,
        Administer::DiskUsage => {
            let statement = "SELECT sum(pg_total_relation_size(oid))::bigint FROM pg_class WHERE relkind = 'r' \
                AND relnamespace = (SELECT relnamespace FROM pg_class WHERE oid = 'jms.store'::regclass)";
            let bytes: i64 = process.database.value(statement, &[]).await?;
            Ok(Reply::DiskUsage(bytes.unsigned_abs()))
        }
        _ => Err(Error::new(
            ErrorKind::Unsupported,
            "the PostgreSQL provider does not know this request",
        )),
    }
}

async fn set_paused(process: &Process, destination: &Destination, is_paused: bool) -> Result<()> {
    let change = match is_paused {
        true => "INSERT INTO jms.pauses VALUES ($1, $2) ON CONFLICT DO NOTHING",
        false => "DELETE FROM jms.pauses WHERE key = $1",
    };
    let statement = format!(
        "WITH changed AS ({change}) SELECT $1, jms.commit_durably() \
         UNION ALL SELECT queue, NULL FROM jms.subscriptions WHERE topic = $1 AND fate IS NULL"
    );
    process.waking(&statement, given![home_of(destination), destination.to_string()]).await
}

pub(crate) fn check_settings(settings: &StoreSettings) -> Result<()> {
    let mut of_destinations = StoreSettings::default();
    of_destinations.policies = settings.policies.clone();
    if *settings != of_destinations {
        return Err(invalid(
            "a database has no max-total-memory-size, max-total-stored-size or cache-size; bound each \
             destination instead",
        ));
    }
    Ok(())
}

pub(crate) async fn set_settings(process: &Process, settings: &StoreSettings) -> Result<()> {
    check_settings(settings)?;
    let (old, new) = (process.settings().store.to_string(), settings.to_string());
    if old != new && old != StoreSettings::default().to_string() {
        tracing::warn!(?old, ?new, "the store's settings are replaced");
    }
    let statement = "UPDATE jms.store SET settings = $1, settings_version = settings_version + 1 \
                     WHERE settings IS DISTINCT FROM $1 RETURNING jms.commit_durably()";
    process.database.query(statement, given![new]).await?;
    process.refresh().await
}
