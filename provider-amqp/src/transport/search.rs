//! Making sure that the broker has no more messages for a link.
//!
//! A drain shows that, but Artemis ends each one with a task that runs a little later. If messages
//! have used up the credit by then, nothing tells us when the task has run, and it can end the next
//! drain before the queue has been looked at. So on a link that is in doubt, the credit goes first
//! without a drain, which such a task leaves alone, and the drain follows after a round trip.

use std::collections::VecDeque;

use jms_core::Result;

use super::state::Shared;
use crate::protocol::{Arrival, DOUBTED_DRAINS, Endpoint, Link, LinkId, Phase};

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

impl Shared {
    /// For a link that is no consumer's. It gives fewer than `size` only where the queue ends.
    pub(super) async fn fetch(&self, id: LinkId, size: u32) -> Result<VecDeque<Arrival>> {
        let mut search = Search::default();
        while let Some(awaited) = self.with(|state| {
            let link = state.endpoint.link(id).filter(|link| !search.is_over(link))?;
            let wanted = size.saturating_sub(link.inbox.arrivals.len() as u32);
            (wanted > 0).then(|| search.advance(&mut state.endpoint, id, wanted))
        }) {
            if let Awaited::RoundTrip = awaited {
                self.with(|state| state.settlements += 1);
                self.until_dealt_with(&[id]).await?;
                continue;
            }
            self.until(|state| match state.endpoint.link(id).map(|link| (link, &link.phase))? {
                (_, Phase::Ended(error)) => error.clone().map(Err),
                (link, _) => (link.takes_credit() && !link.may_get_more()).then_some(Ok(())),
            })
            .await??;
        }
        Ok(self.with(|state| {
            let link = state.endpoint.link_mut(id);
            link.map(|link| std::mem::take(&mut link.inbox.arrivals)).unwrap_or_default()
        }))
    }
}
