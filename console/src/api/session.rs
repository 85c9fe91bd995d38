//! Signing in and out.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use jms_net::admission::Right;
use jms_net::http::authorization_in;
use serde::Deserialize;
use serde_json::json;

use super::input::Given;
use crate::caller::{BEARER, Caller, WRONG_PASSWORD};
use crate::problem::{Answer, Problem};
use crate::shared::Shared;

/// Anyone can send these, so together they must stay far below the budget for bodies.
const LONGEST_BYTES: usize = 4096;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Credentials {
    user: String,
    password: String,
}

pub(super) async fn sign_in(
    State(shared): State<Arc<Shared>>,
    Given(given): Given<Credentials, LONGEST_BYTES>,
) -> Answer {
    let account = shared.admission.log_in(&given.user, &given.password).await?;
    let account = account.ok_or_else(|| Problem::unauthorized(WRONG_PASSWORD, BEARER))?;
    account.audit("sign in", Ok("done"));
    Ok(Json(json!({"token": shared.sign_ins.begin(account)?})))
}

pub(super) async fn sign_out(State(shared): State<Arc<Shared>>, headers: HeaderMap) -> StatusCode {
    shared.sign_ins.end(authorization_in(&headers, "bearer").unwrap_or_default());
    StatusCode::NO_CONTENT
}

pub(super) async fn describe(caller: Caller) -> Answer {
    let connection = caller.connection().await?;
    let everywhere = |right| caller.account.permit_everywhere(right).is_ok();
    Ok(Json(json!({
        "user": caller.account.user(),
        "provider": connection.metadata().provider_name(),
        "capabilities": Vec::from_iter(connection.metadata().capabilities().iter()),
        "views_all": everywhere(Right::View),
        "manages_all": everywhere(Right::Manage),
    })))
}
