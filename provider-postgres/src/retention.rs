//! Which topics have a past, and how much of it their policies keep.

use jms_core::{Destination, Result};

use crate::database::{Columns, given};
use crate::process::Process;
use crate::request::whole_millis;
use crate::stored::{home_of, millis};

pub(crate) async fn retaining(process: &Process) -> Result<Vec<Destination>> {
    let rows = process.database.query("SELECT destination FROM jms.retaining()", &[]).await?;
    rows.iter().map(|row| row.read::<&str>("destination")?.parse()).collect()
}

/// Deletes what a topic has outlived, and gives the last id of that. With no policy, that is nothing.
pub(crate) async fn forget(process: &Process, topic: &Destination) -> Result<i64> {
    with_retention(process, topic, "SELECT jms.forget($1, $2, $3)").await
}

/// The same id, with nothing deleted.
pub(crate) async fn outlived(process: &Process, topic: &Destination) -> Result<i64> {
    with_retention(process, topic, "SELECT jms.outlived($1, $2, $3)").await
}

async fn with_retention(process: &Process, topic: &Destination, statement: &str) -> Result<i64> {
    let settings = process.settings();
    let policy = settings.policy(topic);
    let (time, size) = (policy.retain.map(whole_millis), policy.retain_bytes.map(millis));
    process.database.value(statement, given![home_of(topic), time, size]).await
}
