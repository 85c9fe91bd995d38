//! Purging, moving, redriving, retrying and deleting, each as a job.

use std::time::Duration;

use axum::Json;
use axum::http::StatusCode;
use jms_core::{Admin, Destination, Progress, Result, Selection, Swept};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::input::{Given, Named, Nothing, Subject, literal};
use crate::caller::Caller;
use crate::problem::{Answer, Problem};

/// A job that ends within this long needs no second request.
const FIRST_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sweep {
    Purge,
    Move,
    Redrive,
    Retry,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Order {
    subscription: Option<u64>,
    selector: Option<String>,
    ids: Option<Vec<String>>,
    places: Option<Vec<String>>,
    limit: Option<u64>,
    dry_run: bool,
    to: Option<String>,
}

impl Order {
    /// An empty selector or list is more likely a mistake than a wish for everything.
    fn selector(&self) -> Answer<Option<String>> {
        match (&self.selector, &self.ids) {
            (Some(_), Some(_)) => Err(Problem::invalid("give a selector or ids, and not both")),
            (Some(blank), _) if blank.trim().is_empty() => {
                Err(Problem::invalid("the selector is blank; leave it out to mean every message"))
            }
            (_, Some(ids)) if ids.is_empty() => Err(Problem::invalid(
                "the list of ids is empty; leave it out to mean every message",
            )),
            (_, Some(ids)) => Ok(Some(format!(
                "JMSMessageID IN ({})",
                ids.iter().map(|id| literal(id)).collect::<Vec<_>>().join(", ")
            ))),
            (selector, None) => Ok(selector.clone()),
        }
    }

    fn places(&self) -> Answer<Option<Vec<u64>>> {
        let read = |text: &String| {
            text.parse()
                .map_err(|_| Problem::invalid(format_args!("{text:?} is no message's place")))
        };
        self.places.as_ref().map(|all| all.iter().map(read).collect()).transpose()
    }
}

pub(super) async fn sweep(
    kind: Sweep,
    caller: Caller,
    Subject(source): Subject,
    Given(order): Given<Order>,
) -> Answer<(StatusCode, Json<Value>)> {
    let to = order.to.as_deref().map(str::parse::<Destination>).transpose()?;
    let mut action = match (kind, &to) {
        (Sweep::Move, Some(to)) => format!("move from {source} to {to}"),
        (Sweep::Move, None) => {
            return Err(Problem::invalid(
                "a move needs a destination, such as {\"to\": \"queue:other\"}",
            ));
        }
        (_, Some(_)) => return Err(Problem::invalid("only a move takes a destination")),
        (Sweep::Purge, _) => format!("purge {source}"),
        (Sweep::Redrive, _) => format!("redrive {source}"),
        (Sweep::Retry, _) => format!("retry {source}"),
    };
    let (selector, places) = (order.selector()?, order.places()?);
    action.extend(order.subscription.map(|id| format!(", subscription {id}")));
    action.extend(selector.as_ref().map(|selector| format!(", where {selector}")));
    action.extend(places.as_ref().map(|places| format!(", at {places:?}")));
    let selection = selector.into_iter().fold(Selection::new(), Selection::selector);
    let selection = order.subscription.into_iter().fold(selection, Selection::subscription);
    let selection = places.into_iter().fold(selection, Selection::places);
    let selection = order.limit.into_iter().fold(selection, Selection::limit);
    let selection = if order.dry_run { selection.dry_run() } else { selection };
    let work =
        async move |admin: Box<dyn Admin>, progress| match (kind, to, selection.progress(progress))
        {
            (_, Some(to), selection) => admin.move_messages(&source, &to, selection).await,
            (Sweep::Redrive, _, selection) => admin.redrive(&source, selection).await,
            (Sweep::Retry, _, selection) => admin.retry(&source, selection).await,
            (_, _, selection) => admin.purge(&source, selection).await,
        };
    run(caller, action, order.dry_run, work).await
}

pub(super) async fn delete(
    caller: Caller,
    Subject(destination): Subject,
    _: Nothing,
) -> Answer<(StatusCode, Json<Value>)> {
    let action = format!("delete {destination}");
    let work = async move |admin: Box<dyn Admin>, progress| {
        let mut swept = Swept::default();
        swept.messages = admin.delete(&destination, progress).await?;
        Ok(swept)
    };
    run(caller, action, false, work).await
}

async fn run<F: Future<Output = Result<Swept>> + Send + 'static>(
    caller: Caller,
    action: String,
    is_dry_run: bool,
    work: impl FnOnce(Box<dyn Admin>, Progress) -> F,
) -> Answer<(StatusCode, Json<Value>)> {
    let (admin, Caller { shared, account }) = (caller.admin().await?, caller);
    let job = shared
        .jobs
        .add(account.user(), if is_dry_run { format!("count for: {action}") } else { action })?;
    let (own, mut working) = (job.clone(), Box::pin(work(admin, job.progress.clone())));
    shared.tasks.clone().spawn(async move {
        if !is_dry_run {
            account.audit(&own.action, Ok("begun"));
        }
        let outcome = match shared.tasks.stopping.run_until_cancelled(&mut working).await {
            Some(outcome) => outcome,
            None => {
                own.progress.stop();
                working.await
            }
        };
        if !is_dry_run {
            account.audit(
                &own.action,
                outcome.as_ref().map(|swept| format!("messages: {}", swept.messages)),
            );
            shared.monitor.note_change();
        }
        drop(own.outcome.set(outcome));
    });
    match timeout(FIRST_WAIT, job.outcome.wait()).await {
        Ok(Err(error)) => Err(error.clone().into()),
        Ok(Ok(_)) => Ok((StatusCode::OK, Json(job.as_json()))),
        Err(_) => Ok((StatusCode::ACCEPTED, Json(job.as_json()))),
    }
}

pub(super) async fn jobs(Caller { shared, account }: Caller) -> Json<Value> {
    Json(
        json!({"jobs": shared.jobs.of(account.user()).iter().map(|job| job.as_json()).collect::<Value>()}),
    )
}

#[derive(Deserialize)]
pub(super) struct Identified {
    job: String,
}

pub(super) async fn job(
    Caller { shared, account }: Caller,
    Named(Identified { job }): Named<Identified>,
) -> Answer {
    Ok(Json(shared.jobs.find(account.user(), &job)?.as_json()))
}

pub(super) async fn stop(
    Caller { shared, account }: Caller,
    Named(Identified { job }): Named<Identified>,
    _: Nothing,
) -> Answer {
    let job = shared.jobs.find(account.user(), &job)?;
    if !job.outcome.initialized() {
        job.progress.stop();
    }
    Ok(Json(job.as_json()))
}
