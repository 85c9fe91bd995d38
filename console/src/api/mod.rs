//! The JSON API. `openapi.json` describes it, and a test holds the two together.

mod browsing;
mod input;
mod receiving;
mod sending;
mod session;
mod shown;
mod status;
mod steering;
mod sweeping;

use std::sync::Arc;

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::{any, delete, get, post};

use self::receiving::Verdict;
use self::sweeping::Sweep;
use crate::problem::Problem;
use crate::shared::Shared;

pub(crate) fn routes() -> Router<Arc<Shared>> {
    let unknown = any(async || {
        Problem::not_found("nothing is at this path; /api/openapi.json lists all that there is")
    });
    let mut all = Router::new()
        .route(
            "/api/openapi.json",
            get(async || ([(CONTENT_TYPE, "application/json")], include_str!("openapi.json"))),
        )
        .route(
            "/api/session",
            get(session::describe).post(session::sign_in).delete(session::sign_out),
        )
        .route("/api/overview", get(status::overview))
        .route("/api/destinations", get(status::destinations))
        .route("/api/queues/{name}/leases", post(receiving::receive))
        .route("/api/queues/{name}/reasons", get(browsing::reasons))
        .route("/api/jobs", get(sweeping::jobs))
        .route("/api/jobs/{job}", get(sweeping::job).delete(sweeping::stop))
        .route("/api/schedules", get(steering::schedules))
        .route("/api/schedules/{schedule}", delete(steering::remove_schedule))
        .route("/api/schedules/{schedule}/run", post(steering::run_schedule))
        .route("/api/connections", get(steering::connections))
        .route("/api/connections/{connection}", delete(steering::close_connection))
        .route("/api/", unknown.clone())
        .route("/api/{*rest}", unknown);
    let verdicts = [
        ("ack", Verdict::Acknowledge),
        ("release", Verdict::Release),
        ("fail", Verdict::Fail),
        ("dead-letter", Verdict::DeadLetter),
        ("extend", Verdict::Extend),
    ];
    for (name, verdict) in verdicts {
        let settle = move |caller, lease, terms, body| {
            receiving::settle(verdict, caller, lease, terms, body)
        };
        all = all.route(&format!("/api/leases/{{lease}}/{name}"), post(settle));
    }
    for kind in ["queues", "topics"] {
        let path = |rest: &str| format!("/api/{kind}/{{name}}{rest}");
        all = all
            .route(&path(""), get(status::destination).delete(sweeping::delete))
            .route(&path("/messages"), get(browsing::list).post(sending::send))
            .route(&path("/messages/{id}"), get(browsing::message))
            .route(&path("/messages/{id}/body"), get(browsing::body))
            .route(&path("/delayed/{key}"), delete(sending::cancel));
        for (rest, is_paused) in [("/pause", true), ("/resume", false)] {
            all = all.route(
                &path(rest),
                post(move |caller, subject, query| {
                    steering::set_paused(is_paused, caller, subject, query)
                }),
            );
        }
        for (rest, sweep) in [
            ("/purge", Sweep::Purge),
            ("/move", Sweep::Move),
            ("/redrive", Sweep::Redrive),
            ("/retry", Sweep::Retry),
        ] {
            all = all.route(
                &path(rest),
                post(move |caller, subject, order| sweeping::sweep(sweep, caller, subject, order)),
            );
        }
    }
    all
}
