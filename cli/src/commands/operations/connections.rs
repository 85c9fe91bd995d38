//! `jms connections` and `jms disconnect`.

use jms_api::json::describe_connection;
use jms_api::{Admin, ConnectionStats};
use serde_json::Value;

use crate::failure::{Failure, Result};
use crate::table::{aligned, printable};

pub(super) async fn list(admin: &dyn Admin, as_json: bool) -> Result<String> {
    let all = admin.connections().await?;
    if as_json {
        return Ok(all.iter().map(describe_connection).collect::<Value>().to_string());
    }
    let row = |one: &ConnectionStats| {
        [
            one.id.to_string(),
            one.consumers.to_string(),
            one.in_flight.to_string(),
            printable(&one.holder),
        ]
    };
    Ok(aligned(["ID", "CONSUMERS", "IN FLIGHT", "CLIENT"], all.iter().map(row), 0..3))
}

pub(super) async fn close(admin: &dyn Admin, id: u64) -> Result<String> {
    if admin.close_connection(id).await? {
        return Ok(format!("closed the connection {id}"));
    }
    Err(Failure::bad_input(format!("there is no connection {id}; `jms connections` shows all")))
}
