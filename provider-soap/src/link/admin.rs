//! An operator's requests and their replies, as XML.

use std::collections::BTreeSet;

use jms_core::backend::{Administer, BulkAction, BulkCursor, BulkOperation, BulkStep, Reply};
use jms_core::{ConnectionStats, ConsumerStats, Stats};

use super::attributes::{Attributes, Exact, Read, Seconds, flag};
use super::calls::{read_selector, read_subscription, write_subscription};
use crate::support::excerpt;
use crate::xml::{Node, NodeExt, Writer};

pub(super) fn write_request<'w>(
    w: &'w mut Writer,
    id: u64,
    request: &Administer,
) -> Option<&'w mut Writer> {
    let open = |w: &'w mut Writer, name| w.open(name).attribute("id", id);
    Some(match request {
        Administer::Stats { from } => open(w, "GetStats").attribute("from", from),
        Administer::Settings => open(w, "GetSettings"),
        Administer::Connections { after } => open(w, "GetConnections").attribute("after", after),
        Administer::CloseConnection { id } => {
            open(w, "CloseConnection").attribute("connection", id)
        }
        Administer::DiskUsage => open(w, "GetDiskUsage"),
        Administer::SetPaused { destination, is_paused } => open(w, "SetPaused")
            .attribute("destination", Exact(destination))
            .optional("paused", flag(*is_paused)),
        Administer::BulkOperation(bulk) => {
            let (action, to) = match &bulk.action {
                BulkAction::Purge => ("purge", None),
                BulkAction::MoveTo(to) => ("move", Some(to)),
                BulkAction::Redrive => ("redrive", None),
                BulkAction::Delete => ("delete", None),
                BulkAction::Retry => ("retry", None),
                _ => return None,
            };
            write_cursor(open(w, "Sweep"), bulk.from)
                .attribute("destination", Exact(&bulk.source))
                .optional("subscription", bulk.subscription)
                .attribute("action", action)
                .optional("to", to.map(Exact))
                .optional("selector", bulk.selector.as_ref().map(|one| Exact(one.as_str())))
                .optional("places", bulk.places.as_ref().map(list_of))
                .attribute("limit", bulk.limit)
                .optional("dryRun", flag(bulk.dry_run))
        }
        _ => return None,
    })
}

/// Gives nothing for an element that is no such request.
pub(super) fn read_request(element: Node<'_, '_>) -> Read<Option<Administer>> {
    let given = Attributes(element);
    Ok(Some(match element.local() {
        "GetStats" => Administer::Stats { from: given.get("from")? },
        "GetSettings" => Administer::Settings,
        "GetConnections" => Administer::Connections { after: given.get("after")? },
        "CloseConnection" => Administer::CloseConnection { id: given.get("connection")? },
        "GetDiskUsage" => Administer::DiskUsage,
        "SetPaused" => Administer::SetPaused {
            destination: given.get("destination")?,
            is_paused: given.flag("paused")?,
        },
        "Sweep" => {
            let action = match given.get::<String>("action")?.as_str() {
                "purge" => BulkAction::Purge,
                "move" => BulkAction::MoveTo(given.get("to")?),
                "redrive" => BulkAction::Redrive,
                "delete" => BulkAction::Delete,
                "retry" => BulkAction::Retry,
                other => return Err(format!("{} is not an action", excerpt(other))),
            };
            let mut bulk = BulkOperation::new(given.get("destination")?, action);
            (bulk.selector, bulk.from) = (read_selector(given)?, read_cursor(given)?);
            (bulk.limit, bulk.dry_run) = (given.get("limit")?, given.flag("dryRun")?);
            bulk.subscription = given.optional("subscription")?;
            bulk.places =
                given.optional::<String>("places")?.as_deref().map(places_in).transpose()?;
            Administer::BulkOperation(bulk)
        }
        _ => return Ok(None),
    }))
}

fn list_of(places: &BTreeSet<u64>) -> String {
    places.iter().map(u64::to_string).collect::<Vec<_>>().join(" ")
}

fn places_in(list: &str) -> Read<BTreeSet<u64>> {
    let read = |one: &str| one.parse().map_err(|_| format!("{} is not a place", excerpt(one)));
    list.split_whitespace().map(read).collect()
}

fn write_cursor(w: &mut Writer, cursor: Option<BulkCursor>) -> &mut Writer {
    w.optional("place", cursor.map(|at| at.place)).optional("newest", cursor.map(|at| at.newest))
}

fn read_cursor(given: Attributes<'_, '_>) -> Read<Option<BulkCursor>> {
    let cursor = |place| Ok(BulkCursor { place, newest: given.get("newest")? });
    given.optional("place")?.map(cursor).transpose()
}

pub(super) fn write_step<'w>(w: &'w mut Writer, step: &BulkStep) -> &'w mut Writer {
    write_cursor(w, step.next)
        .attribute("messages", step.swept.messages)
        .attribute("inFlight", step.swept.in_flight)
        .attribute("stranded", step.swept.stranded)
        .attribute("examined", step.examined)
        .attribute("depth", step.depth)
}

pub(super) fn read_step(given: Attributes<'_, '_>) -> Read<Reply> {
    let mut step = BulkStep::default();
    (step.swept.messages, step.swept.in_flight) = (given.get("messages")?, given.get("inFlight")?);
    (step.swept.stranded, step.examined) = (given.get("stranded")?, given.get("examined")?);
    (step.depth, step.next) = (given.get("depth")?, read_cursor(given)?);
    Ok(Reply::Swept(step))
}

pub(super) fn write_stats<'w>(w: &'w mut Writer, stats: &Stats) -> &'w mut Writer {
    w.open("Entry")
        .attribute("destination", Exact(&stats.destination))
        .optional("clientId", stats.client_id.as_ref().map(Exact))
        .optional("selector", stats.selector.as_ref().map(Exact))
        .attribute("depth", stats.depth)
        .attribute("delayed", stats.delayed)
        .attribute("backingOff", stats.backing_off)
        .optional("nextAttempt", stats.next_attempt.map(Seconds))
        .optional("lastError", stats.last_error.as_ref().map(Exact))
        .attribute("inFlight", stats.in_flight)
        .attribute("bytes", stats.bytes)
        .optional("oldestAge", stats.oldest_age.map(Seconds))
        .optional("paused", flag(stats.is_paused))
        .optional("outbound", flag(stats.is_outbound))
        .optional("replaying", flag(stats.is_replaying))
        .optional("subscriptionId", stats.subscription_id)
        .optional("full", flag(stats.is_full))
        .attribute("departed", stats.departed)
        .when(stats.retained > 0, |w| {
            w.attribute("retained", stats.retained).attribute("retainedBytes", stats.retained_bytes)
        })
        .each(&stats.subscription, write_subscription)
        .each(&stats.consumers, |w, consumer| {
            w.open("Consumer")
                .attribute("holder", Exact(&consumer.holder))
                .optional("selector", consumer.selector.as_ref().map(Exact))
                .attribute("inFlight", consumer.in_flight)
                .close()
        })
        .close()
}

pub(super) fn read_stats(element: Node<'_, '_>) -> Read<Stats> {
    let given = Attributes(element);
    let mut stats = Stats::new(given.get("destination")?);
    (stats.client_id, stats.selector) = (given.optional("clientId")?, given.optional("selector")?);
    (stats.depth, stats.delayed) = (given.get("depth")?, given.get("delayed")?);
    (stats.in_flight, stats.bytes) = (given.get("inFlight")?, given.get("bytes")?);
    (stats.backing_off, stats.last_error) =
        (given.get("backingOff")?, given.optional("lastError")?);
    stats.next_attempt = given.optional("nextAttempt")?.map(|Seconds(wait)| wait);
    stats.oldest_age = given.optional("oldestAge")?.map(|Seconds(age)| age);
    (stats.is_paused, stats.is_outbound) = (given.flag("paused")?, given.flag("outbound")?);
    stats.is_replaying = given.flag("replaying")?;
    stats.retained = given.optional("retained")?.unwrap_or(0);
    stats.retained_bytes = given.optional("retainedBytes")?.unwrap_or(0);
    (stats.subscription_id, stats.is_full) =
        (given.optional("subscriptionId")?, given.flag("full")?);
    stats.departed = given.optional("departed")?.unwrap_or(0);
    stats.subscription = read_subscription(element)?;
    for given in element.all("Consumer").map(Attributes) {
        let mut consumer = ConsumerStats::default();
        (consumer.holder, consumer.selector) = (given.get("holder")?, given.optional("selector")?);
        consumer.in_flight = given.get("inFlight")?;
        stats.consumers.push(consumer);
    }
    Ok(stats)
}

pub(super) fn write_connection<'w>(w: &'w mut Writer, one: &ConnectionStats) -> &'w mut Writer {
    w.open("Connection")
        .attribute("connection", one.id)
        .attribute("holder", Exact(&one.holder))
        .attribute("consumers", one.consumers)
        .attribute("inFlight", one.in_flight)
        .close()
}

pub(super) fn read_connection(element: Node<'_, '_>) -> Read<ConnectionStats> {
    let (given, mut one) = (Attributes(element), ConnectionStats::default());
    (one.id, one.holder) = (given.get("connection")?, given.get("holder")?);
    (one.consumers, one.in_flight) = (given.get("consumers")?, given.get("inFlight")?);
    Ok(one)
}
