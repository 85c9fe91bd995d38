//! Making sure that the broker has no more messages for a link.
//!
//! A drain shows that, but Artemis ends each one with a task that runs a little later. If messages
//! have used up the credit by then, nothing tells us when the task has run, and it can end the next
//! drain before the queue has been looked at. So on a link that is in doubt, the credit goes first
//! without a drain, which such a task leaves alone, and the drain follows after a round trip.

use crate::protocol::{DOUBTED_DRAINS, Endpoint, Link, LinkId};

#[derive(Default)]
pub(super) struct Search {
    drains: u8,
    has_credit_ahead: bool,
}

pub(super) enum Awaited {
    RoundTrip,
    Drain,
}

impl Search {
    pub(super) fn is_over(&self, link: &Link) -> bool {
        !link.may_get_more() && self.drains >= if link.is_in_doubt() { DOUBTED_DRAINS } else { 1 }
    }

    /// Takes the next step, on a link that takes credit. Gives what must end before the one after.
    pub(super) fn advance(&mut self, endpoint: &mut Endpoint, id: LinkId, credit: u32) -> Awaited {
        self.has_credit_ahead =
            !self.has_credit_ahead && endpoint.link(id).is_some_and(Link::is_in_doubt);
        endpoint.grant(id, credit, !self.has_credit_ahead);
        if self.has_credit_ahead {
            return Awaited::RoundTrip;
        }
        self.drains = self.drains.saturating_add(1);
        Awaited::Drain
    }
}
