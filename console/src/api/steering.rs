//! Pauses, schedules and connections.

use axum::Json;
use axum::http::StatusCode;
use jms_core::AckMode;
use jms_core::json::{describe_connection, describe_schedule};
use serde::Deserialize;
use serde_json::{Value, json};

use super::input::{Named, Nothing, Subject};
use crate::caller::Caller;
use crate::problem::{Answer, Problem};

fn found(is_found: bool) -> (bool, &'static str) {
    (is_found, if is_found { "done" } else { "not found" })
}

fn no_such(what: &str) -> Problem {
    Problem::not_found(format_args!("there is no such {what}"))
}

pub(super) async fn set_paused(
    is_paused: bool,
    caller: Caller,
    Subject(destination): Subject,
    _: Nothing,
) -> Answer<StatusCode> {
    let action = format!("{} {destination}", if is_paused { "pause" } else { "resume" });
    let setting = caller.act(action, async move |connection| {
        let admin = connection.admin();
        if is_paused { admin.pause(&destination) } else { admin.resume(&destination) }.await?;
        Ok((StatusCode::NO_CONTENT, "done"))
    });
    Ok(setting.await?)
}

pub(super) async fn schedules(caller: Caller) -> Answer {
    let all = caller.connection().await?.create_session(AckMode::Auto).await?.schedules().await?;
    Ok(Json(json!({"schedules": all.iter().map(describe_schedule).collect::<Value>()})))
}

#[derive(Deserialize)]
pub(super) struct Scheduled {
    schedule: String,
}

pub(super) async fn run_schedule(
    caller: Caller,
    Named(Scheduled { schedule }): Named<Scheduled>,
    _: Nothing,
) -> Answer {
    let running = caller.act(format!("run the schedule {schedule:?}"), async move |connection| {
        let receipt = connection.admin().run_schedule(&schedule).await?;
        let (_, words) = found(receipt.is_some());
        Ok((receipt, words))
    });
    let receipt = running.await?.ok_or_else(|| no_such("schedule"))?;
    Ok(Json(json!({"id": receipt.message_id, "duplicate": false, "replaced": false})))
}

pub(super) async fn remove_schedule(
    caller: Caller,
    Named(Scheduled { schedule }): Named<Scheduled>,
    _: Nothing,
) -> Answer<StatusCode> {
    let removing =
        caller.act(format!("remove the schedule {schedule:?}"), async move |connection| {
            connection
                .create_session(AckMode::Auto)
                .await?
                .remove_schedule(&schedule)
                .await
                .map(found)
        });
    removing.await?.then_some(StatusCode::NO_CONTENT).ok_or_else(|| no_such("schedule"))
}

pub(super) async fn connections(caller: Caller) -> Answer {
    let all = caller.admin().await?.connections().await?;
    Ok(Json(json!({"connections": all.iter().map(describe_connection).collect::<Value>()})))
}

#[derive(Deserialize)]
pub(super) struct Connected {
    connection: u64,
}

pub(super) async fn close_connection(
    caller: Caller,
    Named(Connected { connection: id }): Named<Connected>,
    _: Nothing,
) -> Answer<StatusCode> {
    let closing = caller.act(format!("close the connection {id}"), async move |connection| {
        connection.admin().close_connection(id).await.map(found)
    });
    closing.await?.then_some(StatusCode::NO_CONTENT).ok_or_else(|| no_such("connection"))
}
