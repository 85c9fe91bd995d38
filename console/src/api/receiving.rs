//! Receiving with a long poll, and settling under a lease.

use std::time::Duration;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use jms_core::{AckMode, Received, Source};
use serde::Deserialize;
use serde_json::json;

use super::input::{Asked, Named, NoBody, Span, Subject};
use super::shown::whole;
use crate::caller::Caller;
use crate::leases::{Loan, Settlement};
use crate::problem::{Answer, Problem};
use crate::sign_ins::unguessable;

const USUAL_WAIT: Duration = Duration::from_secs(20);
const LONGEST_WAIT: Duration = Duration::from_secs(300);
const USUAL_LEASE: Duration = Duration::from_secs(30);
const LONGEST_LEASE: Duration = Duration::from_secs(12 * 3600);

fn length_of(lease: Option<Span>) -> Answer<Duration> {
    let length = lease.map_or(USUAL_LEASE, |Span(length)| length);
    (!length.is_zero() && length <= LONGEST_LEASE)
        .then_some(length)
        .ok_or_else(|| Problem::invalid("a lease is longer than 0, and at most 12h"))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Poll {
    wait: Option<Span>,
    lease: Option<Span>,
    selector: Option<String>,
}

/// A client that goes away while it waits drops this, which receives nothing.
pub(super) async fn receive(
    caller: Caller,
    Subject(queue): Subject,
    Asked(poll): Asked<Poll>,
    _: NoBody,
) -> Answer<Response> {
    let (shared, length, wait) =
        (&caller.shared, length_of(poll.lease)?, poll.wait.map_or(USUAL_WAIT, |Span(wait)| wait));
    if wait > LONGEST_WAIT {
        return Err(Problem::invalid("a wait is at most 5m; ask again after that"));
    }
    let (id, place) = (unguessable()?, shared.leases.reserve()?);
    let session = caller.connection().await?.create_session(AckMode::Individual).await?;
    let mut consumer = session
        .create_consumer(poll.selector.into_iter().fold(Source::from(&queue), Source::selector))
        .await?;
    let received = tokio::select! {
        biased;
        refusal = caller.account.revoked_from(&queue) => return Err(refusal.into()),
        received = shared.tasks.stopping.run_until_cancelled(consumer.receive_timeout(wait)) => received,
    };
    let Some(Received::Message(delivery)) = received.transpose()? else {
        return Ok(StatusCode::NO_CONTENT.into_response());
    };
    let charge = shared.budget.charge(delivery.envelope().footprint());
    if shared.budget.is_exceeded() {
        delivery.release().await?;
        return Err(Problem::busy("too many bytes are lent"));
    }
    let message = delivery.message().clone();
    let beside = json!({"lease": id, "lease_seconds": length.as_secs_f64(), "delivery_count": message.delivery_count()});
    consumer.close().await?;
    shared.leases.lend(
        id,
        &caller.account,
        queue,
        Loan { delivery, session, _room: (place, charge) },
        length,
        &shared.tasks,
    );
    Ok(whole(message, beside).await?)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Terms {
    reason: Option<String>,
    lease: Option<Span>,
}

#[derive(Deserialize)]
pub(super) struct Lent {
    lease: String,
}

#[derive(Clone, Copy)]
pub(super) enum Verdict {
    Acknowledge,
    Release,
    Fail,
    DeadLetter,
    Extend,
}

pub(super) async fn settle(
    verdict: Verdict,
    caller: Caller,
    Named(Lent { lease: id }): Named<Lent>,
    Asked(Terms { reason, lease }): Asked<Terms>,
    _: NoBody,
) -> Answer<StatusCode> {
    let reason = reason.unwrap_or_else(|| "its client gave no reason".into());
    let settlement = match verdict {
        Verdict::Acknowledge => Settlement::Acknowledge,
        Verdict::Release => Settlement::Release,
        Verdict::Fail => Settlement::Fail(reason),
        Verdict::DeadLetter => Settlement::DeadLetter(reason),
        Verdict::Extend => Settlement::Extend(length_of(lease)?),
    };
    caller.shared.leases.settle(&id, &caller.account, settlement).await?;
    caller.shared.monitor.note_change();
    Ok(StatusCode::NO_CONTENT)
}
