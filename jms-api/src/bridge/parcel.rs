//! A message on its way across.

use std::time::{Duration, SystemTime};

use jms_core::{Capabilities, Capability, Delivery, Error, Headers, Priority, SendOptions};

use super::ledger::Ticket;

pub(super) struct Parcel {
    pub(super) delivery: Delivery,
    /// Where the target detects duplicates.
    pub(super) ticket: Option<Ticket>,
    pub(super) stage: Stage,
}

pub(super) enum Stage {
    Unconfirmed,
    Confirmed,
    Refused(Error),
}

impl Parcel {
    pub(super) fn new(delivery: Delivery) -> Self {
        Self { delivery, ticket: None, stage: Stage::Unconfirmed }
    }

    pub(super) fn is_unconfirmed(&self) -> bool {
        matches!(self.stage, Stage::Unconfirmed)
    }

    pub(super) fn options(&self, target: Capabilities) -> SendOptions {
        let options = keeping(self.delivery.headers(), target);
        match &self.ticket {
            Some(ticket) if target.has(Capability::DuplicateDetection) => {
                options.dedup_sequence(&*ticket.stream, ticket.number)
            }
            _ => options,
        }
    }
}

/// Options that keep as much of these headers as a provider can carry.
pub(super) fn keeping(headers: &Headers, provider: Capabilities) -> SendOptions {
    let priority =
        if provider.has(Capability::Priority) { headers.priority } else { Priority::DEFAULT };
    let options = SendOptions::new().delivery_mode(headers.delivery_mode).priority(priority);
    let expires = headers.expiration != 0 && provider.has(Capability::TimeToLive);
    if provider.has(Capability::Forwarding) {
        let mut kept = headers.clone();
        if !expires {
            kept.expiration = 0;
        }
        // The delay has passed at the source, whatever this host's clock says.
        if !provider.has(Capability::DeliveryDelay) {
            kept.delivery_time = kept.timestamp;
        }
        return options.forward(&kept);
    }
    if !expires {
        return options;
    }
    // Zero would mean for ever.
    let left = headers.expiration.saturating_sub(epoch_millis()).max(1);
    options.time_to_live(Duration::from_millis(left))
}

pub(super) fn epoch_millis() -> u64 {
    let since = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    u64::try_from(since.as_millis()).unwrap_or(u64::MAX)
}
