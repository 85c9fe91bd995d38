//! Why messages wait, in words.

use std::collections::BTreeSet;
use std::time::Duration;

use jms_core::property_names::{NEXT_ATTEMPT, STATE};
use jms_core::{Policies, ReceivedMessage, Selector, Stats};
use serde::Serialize;

/// A queue whose consumers have not finished a message in this long has fallen behind.
const BEHIND: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Cause {
    Full,
    DeadLetters,
    Paused,
    NoConsumer,
    NoSelectorMatches,
    BackingOff,
    Behind,
    GroupHeld,
    RateLimit,
    InFlightLimit,
    ConsumersBusy,
    Outbound,
    Delayed,
}

#[derive(Serialize)]
pub(crate) struct Reason {
    pub(crate) cause: Cause,
    /// Whether someone should look at it.
    pub(crate) is_problem: bool,
    text: String,
}

/// Where a message stands, as an operator's browse gives it.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Standing {
    Ready,
    Delayed,
    BackingOff,
    InFlight,
}

impl Standing {
    pub(crate) fn of(message: &ReceivedMessage) -> Option<Self> {
        Some(match message.property::<i32>(STATE).ok()?? {
            1 if matches!(message.property::<i64>(NEXT_ATTEMPT), Ok(Some(_))) => Self::BackingOff,
            1 => Self::Delayed,
            4 => Self::InFlight,
            _ => Self::Ready,
        })
    }
}

/// A count with the right one of two endings.
fn counted(count: u64, one: &str, many: &str) -> String {
    let digits = count.to_string().into_bytes();
    let groups: Vec<_> = digits.rchunks(3).rev().map(String::from_utf8_lossy).collect();
    format!("{} {}", groups.join(","), if count == 1 { one } else { many })
}

fn roughly(wait: Duration) -> String {
    let whole = humantime::format_duration(Duration::from_secs(wait.as_secs().max(1))).to_string();
    whole.split(' ').take(2).collect::<Vec<_>>().join(" ")
}

/// The reasons, the gravest first. Some show only in `head`, which is the first of the messages. With
/// any of those, it can take long.
pub(crate) fn reasons(stats: &Stats, policies: &Policies, head: &[ReceivedMessage]) -> Vec<Reason> {
    let (policy, mut all) = (policies.for_destination(&stats.destination), Vec::new());
    let mut add = |cause, is_problem, text: String| all.push(Reason { cause, is_problem, text });
    let due = stats.depth.saturating_sub(stats.delayed + stats.in_flight);
    let ready = due.saturating_sub(stats.backing_off);
    let waiting = counted(due, "message waits", "messages wait");

    if stats.is_full {
        add(
            Cause::Full,
            true,
            "It is full, so senders have to wait. Consume or delete messages, or raise its bounds."
                .into(),
        );
    }
    if stats.is_paused {
        add(Cause::Paused, true, format!("Delivery is paused, and {waiting} until it is resumed."));
    }
    if stats.backing_off > 0 {
        let count = counted(stats.backing_off, "message is", "messages are");
        let next =
            stats.next_attempt.map(|wait| format!(" The next attempt is in {}.", roughly(wait)));
        let error = stats.last_error.as_ref().map(|error| format!(" Its last error: {error}"));
        let keeps_order = ready > 0
            && stats.consumers.len() == 1
            && policy.redelivery.keep_order
            && error.is_some();
        let order = if keeps_order {
            " A lone consumer keeps the order, so later messages can wait too."
        } else {
            ""
        };
        let is_problem = error.is_some();
        add(
            Cause::BackingOff,
            is_problem,
            format!(
                "{count} backing off.{order}{}{}",
                next.unwrap_or_default(),
                error.unwrap_or_default()
            ),
        );
    }
    if stats.delayed > 0 {
        add(
            Cause::Delayed,
            false,
            format!(
                "{} delayed until a later time.",
                counted(stats.delayed, "message is", "messages are")
            ),
        );
    }
    if policies.is_dead_letter_queue(&stats.destination) && stats.depth > 0 {
        let count = counted(stats.depth, "message was", "messages were");
        add(
            Cause::DeadLetters,
            true,
            format!("{count} given up on. Fix the cause, and then send them back or delete them."),
        );
    } else if stats.is_outbound && due > 0 {
        add(
            Cause::Outbound,
            stats.oldest_age > Some(BEHIND),
            format!("{waiting} to be passed to another peer."),
        );
    } else if stats.consumers.is_empty() {
        if due > 0 && (stats.destination.is_queue() || stats.subscription.is_some()) {
            add(
                Cause::NoConsumer,
                true,
                format!("No consumer is connected, and {waiting} for one."),
            );
        }
    } else if ready > 0 && !stats.is_paused {
        let unmatched = unmatched(stats, head);
        if unmatched > 0 {
            let count = counted(unmatched, "message", "messages");
            add(
                Cause::NoSelectorMatches,
                true,
                format!("No consumer's selector matches {count} at the front."),
            );
        }
        let groups = held_groups(head);
        if let Some(first) = groups.first() {
            let count = counted(groups.len() as u64, "group waits", "groups wait");
            add(
                Cause::GroupHeld,
                false,
                format!(
                    "{count} for an earlier message of the same group, which is in flight or backing off. One is {first:?}."
                ),
            );
        }
        if let Some(rate) = policy.rate {
            add(Cause::RateLimit, false, format!("Delivery is limited to a rate of {rate}."));
        }
        if let Some(limit) =
            policy.max_in_flight.filter(|limit| stats.in_flight >= u64::from(*limit))
        {
            add(
                Cause::InFlightLimit,
                false,
                format!("The consumers hold all that max-in-flight={limit} allows."),
            );
        } else if stats.consumers.iter().all(|one| one.in_flight > 0) {
            add(
                Cause::ConsumersBusy,
                false,
                "Every consumer holds a message that it has not finished.".into(),
            );
        }
    }
    let is_read = !stats.consumers.is_empty() && !stats.is_paused && stats.backing_off == 0;
    if let Some(age) = stats.oldest_age.filter(|age| is_read && *age > BEHIND) {
        let text = format!(
            "It has consumers, but its oldest message has been unfinished for {}.",
            roughly(age)
        );
        add(Cause::Behind, policy.rate.is_none(), text);
    }
    all.sort_by_key(|reason| reason.cause);
    all
}

fn unmatched(stats: &Stats, head: &[ReceivedMessage]) -> u64 {
    let texts: Option<BTreeSet<_>> =
        stats.consumers.iter().map(|one| one.selector.as_deref()).collect();
    let parsed = texts.filter(|_| !head.is_empty()).and_then(|all| {
        all.into_iter().map(|text| Selector::parse(text).ok()).collect::<Option<Vec<_>>>()
    });
    let Some(selectors) = parsed else { return 0 };
    let ready = head.iter().filter(|message| Standing::of(message) == Some(Standing::Ready));
    ready.filter(|message| !selectors.iter().any(|one| one.matches(message.envelope()))).count()
        as u64
}

fn held_groups(head: &[ReceivedMessage]) -> Vec<&str> {
    let of = |wanted: &[Standing]| -> BTreeSet<_> {
        let standing = head
            .iter()
            .filter(|message| Standing::of(message).is_some_and(|one| wanted.contains(&one)));
        standing.filter_map(ReceivedMessage::group).collect()
    };
    of(&[Standing::InFlight, Standing::BackingOff])
        .intersection(&of(&[Standing::Ready]))
        .copied()
        .collect()
}
