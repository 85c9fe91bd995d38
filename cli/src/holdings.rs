//! What a multicast peer holds for others, in words.

use jms_api::Destination;
use jms_api::multicast::{Holding, Peer};

use crate::diagnostics;
use crate::failure::{Failure, Result};

pub(crate) fn describe(holding: &Holding) -> String {
    let Holding { destination, name, waits_for, messages, has_unstored, .. } = holding;
    let place = match (destination, name) {
        (Some(topic), Some(name)) => format!("the subscription {name:?} to {topic}"),
        (Some(destination), None) => destination.to_string(),
        (None, relay) => format!("the relay {:?}", relay.as_deref().unwrap_or_default()),
    };
    let owner = waits_for.as_ref().map(|store| format!(" at the peer {store}")).unwrap_or_default();
    let unstored =
        if *has_unstored { "; those that are not stored end with this process" } else { "" };
    format!("{} for {place}{owner}{unstored}", diagnostics::messages(*messages))
}

/// Fails if a peer that has closed was left with messages that were sent to this destination.
pub(crate) fn check_none_for(peer: &Peer, destination: &Destination) -> Result<()> {
    let is_for_it =
        |one: &&Holding| one.destination.as_ref().is_none_or(|queue| queue.matches(destination));
    let left: Vec<_> = peer.holdings().iter().filter(is_for_it).map(describe).collect();
    if left.is_empty() {
        return Ok(());
    }
    Err(Failure::still_waiting("sent, but this peer's directory still holds")
        .with_note(format_args!("  {}", left.join("\n  ")))
        .with_note("They are delivered only while it is open: run `jms peer` with this URL, or send with via=RELAY."))
}
