//! Reading and searching messages, which consumes nothing.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::Json;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use jms_core::property_names::DEAD_LETTER_REASON;
use jms_core::{Admin, BrowseOptions, Capability, Destination, ReceivedMessage};
use jms_net::blocking;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::input::{Asked, Named, Subject, literal};
use super::shown::{contents, summary, whole};
use crate::caller::Caller;
use crate::problem::{Answer, Problem};

/// A search that has gone on for this long answers with what it has, and where to go on.
const TURN: Duration = Duration::from_millis(500);
const MOST_MESSAGES: u32 = 1000;
const MOST_REASONS: usize = 200;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Search {
    subscription: Option<u64>,
    retained: bool,
    selector: Option<String>,
    contains: Option<String>,
    from: u64,
    limit: Option<u32>,
}

struct Found {
    message: ReceivedMessage,
    place: Option<u64>,
}

impl Found {
    fn summary(&self) -> Value {
        let mut row = summary(&self.message);
        row["place"] = json!(self.place.map(|place| place.to_string()));
        row
    }
}

struct Scan {
    admin: Box<dyn Admin>,
    destination: Destination,
    options: BrowseOptions,
    /// Where it goes on, unless it has come to the end.
    next: Option<u64>,
    began: Instant,
}

impl Scan {
    async fn new(caller: &Caller, destination: Destination, search: &Search) -> Answer<Self> {
        let connection = caller.connection().await?;
        let options = match search.retained {
            true => BrowseOptions::new().retained(),
            false if connection.metadata().capabilities().has(Capability::OperatorBrowsing) => {
                BrowseOptions::new().operator_view()
            }
            false => BrowseOptions::new(),
        };
        let options = search.subscription.into_iter().fold(options, BrowseOptions::subscription);
        let options = search.selector.iter().fold(options, BrowseOptions::selector);
        Ok(Self {
            admin: connection.admin(),
            destination,
            options,
            next: Some(search.from),
            began: Instant::now(),
        })
    }

    async fn page(&mut self, limit: u32) -> Answer<Option<Vec<Found>>> {
        let Some(from) = self.next else { return Ok(None) };
        let page = self.admin.browse(&self.destination, self.options.clone(), from, limit).await?;
        self.next = page.next;
        let mut places = page.places.into_iter();
        Ok(Some(
            page.messages
                .into_iter()
                .map(|message| Found { message, place: places.next() })
                .collect(),
        ))
    }

    fn has_time(&self) -> bool {
        self.began.elapsed() < TURN
    }

    /// As text, since a browser's numbers have too few digits.
    fn cursor(&self) -> Option<String> {
        self.next.map(|next| next.to_string())
    }
}

pub(super) async fn list(
    caller: Caller,
    Subject(destination): Subject,
    Asked(search): Asked<Search>,
) -> Answer {
    let (mut scan, mut found) = (Scan::new(&caller, destination, &search).await?, Vec::new());
    let limit = search.limit.unwrap_or(50).clamp(1, MOST_MESSAGES);
    while (found.len() as u32) < limit && scan.has_time() {
        let (from, needle) = (scan.cursor(), search.contains.as_deref().map(str::to_lowercase));
        // Most messages lack a text that is searched for, so those are read many at a time.
        let wanted = if needle.is_some() { MOST_MESSAGES } else { limit - found.len() as u32 };
        let Some(page) = scan.page(wanted).await? else { break };
        let show = move || {
            let has = |one: &ReceivedMessage, needle| {
                String::from_utf8_lossy(&contents(one.body()).0).to_lowercase().contains(needle)
            };
            let rows = page
                .iter()
                .filter(|one| needle.as_deref().is_none_or(|needle| has(&one.message, needle)))
                .map(|one| {
                    let mut row = one.summary();
                    row["from"] = json!(row["place"].as_str().or(from.as_deref()));
                    row
                });
            Ok(rows.collect::<Vec<_>>())
        };
        found.extend(blocking(show).await?);
    }
    Ok(Json(json!({"messages": found, "next": scan.cursor()})))
}

#[derive(Deserialize)]
pub(super) struct Identified {
    id: String,
}

async fn find(
    caller: &Caller,
    destination: Destination,
    id: &str,
    search: Search,
) -> Answer<Found> {
    let search = Search { selector: Some(format!("JMSMessageID = {}", literal(id))), ..search };
    let mut scan = Scan::new(caller, destination, &search).await?;
    while let Some(page) = scan.page(1).await? {
        if let Some(found) = page.into_iter().next() {
            return Ok(found);
        }
    }
    Err(Problem::not_found(
        "the message is not here; it has been consumed, moved or deleted, or has expired",
    ))
}

pub(super) async fn message(
    caller: Caller,
    Subject(destination): Subject,
    Named(Identified { id }): Named<Identified>,
    Asked(search): Asked<Search>,
) -> Answer<Response> {
    let found = find(&caller, destination, &id, search).await?;
    let beside = found.summary();
    Ok(whole(found.message, beside).await?)
}

/// Whatever the message claims to be, a browser only saves it.
pub(super) async fn body(
    caller: Caller,
    Subject(destination): Subject,
    Named(Identified { id }): Named<Identified>,
    Asked(search): Asked<Search>,
) -> Answer<Response> {
    let Found { message, .. } = find(&caller, destination, &id, search).await?;
    let headers = [(CONTENT_TYPE, "application/octet-stream"), (CONTENT_DISPOSITION, "attachment")];
    Ok((headers, contents(message.body()).0.into_owned()).into_response())
}

pub(super) async fn reasons(
    caller: Caller,
    Subject(destination): Subject,
    Asked(search): Asked<Search>,
) -> Answer {
    let mut scan = Scan::new(&caller, destination, &search).await?;
    let (mut counts, mut others) = (BTreeMap::<Option<String>, u64>::new(), 0);
    while scan.has_time()
        && let Some(page) = scan.page(u32::MAX).await?
    {
        for reason in page.iter().map(|one| one.message.property(DEAD_LETTER_REASON).ok().flatten())
        {
            if counts.len() < MOST_REASONS || counts.contains_key(&reason) {
                *counts.entry(reason).or_default() += 1;
            } else {
                others += 1;
            }
        }
    }
    let group = |(reason, count): (Option<String>, u64)| {
        let test =
            reason.as_deref().map_or("IS NULL".into(), |reason| format!("= {}", literal(reason)));
        json!({"reason": reason, "count": count, "selector": format!("{DEAD_LETTER_REASON} {test}")})
    };
    Ok(Json(
        json!({"reasons": counts.into_iter().map(group).collect::<Value>(), "others": others, "next": scan.cursor()}),
    ))
}
