//! `/health` and `/metrics`.

mod gauges;

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::response::Response;
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use hyper::header::{ALLOW, CACHE_CONTROL, CONTENT_TYPE, HeaderValue, WWW_AUTHENTICATE};
use hyper::http::request::Parts;
use hyper::{Method, StatusCode};
use jms_core::{AckMode, Connection, Destination, Error, ErrorKind, Result};
use jms_net::admission::Right;
use parking_lot::Mutex;
use tokio::time::timeout;

use super::Core;
use crate::inbound::Identity;

const LONGEST_CHECK: Duration = Duration::from_secs(2);
const LONGEST_SCRAPE: Duration = Duration::from_secs(5);
const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

type Check = Shared<BoxFuture<'static, Result<()>>>;

#[derive(Default)]
pub(super) struct Monitor {
    /// Anyone may ask, so all share one check, also while the provider does not answer it.
    check: Mutex<Option<Check>>,
    scraping: tokio::sync::Mutex<()>,
}

/// Nothing, if the request is for another path.
pub(super) async fn answer(core: &Core, request: &Parts) -> Option<Response> {
    let is_health = match request.uri.path().trim_end_matches('/') {
        "/health" => true,
        "/metrics" => false,
        _ => return None,
    };
    if !matches!(request.method, Method::GET | Method::HEAD) {
        let mut refusal = text(StatusCode::METHOD_NOT_ALLOWED, "use GET\n");
        refusal.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
        return Some(refusal);
    }
    let identity = core.front.identify(request).await;
    let user =
        if let Ok(Identity::Admitted(user)) = &identity { Some(user.as_deref()) } else { None };
    Some(match (is_health, user) {
        (true, user) => health(core, user.is_some()).await,
        (false, Some(user)) => metrics(core, user).await,
        (false, None) if !core.front.admission.has_users() => {
            text(StatusCode::FORBIDDEN, format!("{}\n", identity.err()?))
        }
        (false, None) => {
            let mut refusal = text(StatusCode::UNAUTHORIZED, "give a user's Basic credentials\n");
            let challenge = HeaderValue::from_static("Basic realm=\"jms\", charset=\"UTF-8\"");
            refusal.headers_mut().insert(WWW_AUTHENTICATE, challenge);
            refusal
        }
    })
}

/// A load balancer has no password. A cause can name paths and hosts, so it is only for users.
async fn health(core: &Core, is_known: bool) -> Response {
    match check(core).await {
        Ok(()) => text(StatusCode::OK, "ok\n"),
        Err(cause) if is_known => {
            text(StatusCode::SERVICE_UNAVAILABLE, format!("unavailable: {cause}\n"))
        }
        Err(_) => text(StatusCode::SERVICE_UNAVAILABLE, "unavailable\n"),
    }
}

async fn check(core: &Core) -> Result<()> {
    let check = {
        let mut latest = core.monitor.check.lock();
        latest.take_if(|check| check.peek().is_some());
        let begin = || {
            let check = round_trips(core.store.connections()).boxed().shared();
            // It goes on when those who asked have given up, so that no later one gets an old answer.
            let stopping = core.front.tasks.stopping.clone();
            core.front.tasks.spawn(stopping.run_until_cancelled_owned(check.clone()).map(drop));
            check
        };
        latest.get_or_insert_with(begin).clone()
    };
    timeout(LONGEST_CHECK, check).await.unwrap_or_else(|_| {
        let description = format!("the provider has not answered within {LONGEST_CHECK:?}");
        Err(Error::new(ErrorKind::Other, description))
    })
}

/// A provider opens a session only while it is reachable and its store works.
async fn round_trips(connections: Vec<Arc<dyn Connection>>) -> Result<()> {
    for connection in connections {
        connection.create_session(AckMode::Auto).await?.close().await?;
    }
    Ok(())
}

async fn metrics(core: &Core, user: Option<&str>) -> Response {
    let may_view =
        |what: &Destination| core.front.admission.permit(user, Right::View, what).is_ok();
    let is_up = check(core).await.is_ok();
    let mut page = gauges::of_provider(is_up);
    if is_up {
        let scrape = async {
            let _one_at_a_time = core.monitor.scraping.lock().await;
            core.store.connection().admin().stats().await
        };
        match timeout(LONGEST_SCRAPE, scrape).await {
            Ok(Ok(mut stats)) => {
                stats.retain(|one| may_view(&one.destination));
                page += &gauges::of_destinations(&stats);
            }
            Ok(Err(error)) if error.kind() == ErrorKind::Unsupported => {}
            // Without its gauges, the page would say that every queue is empty.
            Ok(Err(error)) => return text(StatusCode::SERVICE_UNAVAILABLE, format!("{error}\n")),
            Err(_) => {
                let cause = format!("the provider gave no statistics within {LONGEST_SCRAPE:?}\n");
                return text(StatusCode::SERVICE_UNAVAILABLE, cause);
            }
        }
    }
    // These name destinations of every kind.
    let sees_all = core.front.admission.account(user).permit_everywhere(Right::View).is_ok();
    page.extend(core.options.metrics.as_ref().filter(|_| sees_all).map(|render| render()));
    let mut response = text(StatusCode::OK, page);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(PROMETHEUS_TEXT));
    response
}

fn text(status: StatusCode, body: impl Into<Body>) -> Response {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}
