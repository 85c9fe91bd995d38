//! A message on its way across.

use jms_core::{Capabilities, Capability, Delivery, Error, SendOptions};

use super::numbering::Ticket;
use crate::copies::keeping;

pub(super) struct InFlight {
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

impl InFlight {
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
