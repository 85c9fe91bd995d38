//! What a consumer gives back to the broker, and in what order.
//!
//! Artemis puts a returned message back in its place. RabbitMQ puts it behind those that were
//! returned earlier, so there these are fetched again first, and all go back together, oldest first.
//!
//! Artemis also holds it back for the address's `redelivery-delay`, even if it was only fetched.
//! It does not do that to what a link leaves unsettled, so where it can, the link is renewed instead.

use std::collections::VecDeque;

use fe2o3_amqp_types::messaging::{DeliveryState, Modified, Released};

use crate::protocol::{DeliveryId, Endpoint, LinkId};

/// Fetched at a time while looking for the end of what other consumers have returned.
const PROBE: u32 = 64;
const MOST_GATHERED: usize = 1 << 16;

#[derive(Default)]
pub(super) struct Returns {
    /// Each with whether it has failed.
    pending: Vec<(DeliveryId, bool)>,
    gathers: bool,
    /// The ranks of the messages that it has returned and not seen since, in the broker's order.
    outstanding: VecDeque<u64>,
    /// Whether messages that someone else returned may be next.
    is_among_others: bool,
    /// How many were pending when it last asked for more, and how many it asked for.
    asked: Option<(usize, u32)>,
    last_rank: u64,
}

pub(super) fn modified(has_failed: bool, is_unwanted_here: bool) -> DeliveryState {
    DeliveryState::Modified(Modified {
        delivery_failed: Some(has_failed),
        undeliverable_here: Some(is_unwanted_here),
        message_annotations: None,
    })
}

impl Returns {
    pub(super) fn new(gathers: bool) -> Self {
        Self { gathers, ..Self::default() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    pub(super) fn deliveries(&self) -> impl Iterator<Item = &DeliveryId> {
        self.pending.iter().map(|(delivery, _)| delivery)
    }

    pub(super) fn push(&mut self, delivery: DeliveryId, has_failed: bool) {
        self.pending.push((delivery, has_failed));
    }

    /// Gives an arrival the rank that it first had.
    pub(super) fn rank(&mut self, delivery: &mut DeliveryId, is_first: impl FnOnce() -> bool) {
        let is_fresh = !self.gathers || is_first();
        if is_fresh {
            self.outstanding.clear();
        }
        let known = self.outstanding.pop_front();
        self.is_among_others = !is_fresh && (self.is_among_others || known.is_none());
        self.last_rank += 1;
        delivery.rank = known.unwrap_or(self.last_rank);
    }

    /// The credit to drain before the pending ones can go back. Ask when nothing is on its way.
    pub(super) fn next_gathering(&mut self) -> Option<u32> {
        let count = self.pending.len();
        if self.asked.take().is_some_and(|(before, asked)| count < before + asked as usize) {
            self.outstanding.clear();
            self.is_among_others = false;
        }
        let wanted = if self.outstanding.is_empty() && self.is_among_others {
            PROBE
        } else {
            self.outstanding.len() as u32
        };
        self.asked = (wanted > 0 && (1..MOST_GATHERED).contains(&count)).then_some((count, wanted));
        self.asked.map(|(_, wanted)| wanted)
    }

    /// `renewable` is the link, if renewing it would return only these. Gives whether it is renewed.
    pub(super) fn send(&mut self, endpoint: &mut Endpoint, renewable: Option<LinkId>) -> bool {
        let mut pending = std::mem::take(&mut self.pending);
        let renewed = renewable.filter(|_| pending.iter().any(|(_, has_failed)| !has_failed));
        pending.retain(|(_, has_failed)| *has_failed || renewed.is_none());
        pending.sort_unstable();
        if self.gathers {
            self.outstanding.extend(pending.iter().map(|(delivery, _)| delivery.rank));
        }
        for run in pending.chunk_by(|one, next| one.1 == next.1) {
            let state = if matches!(run, [(_, true), ..]) {
                modified(true, false)
            } else {
                Released {}.into()
            };
            endpoint.settle(run.iter().map(|(delivery, _)| *delivery).collect(), &state);
        }
        renewed.map(|id| endpoint.renew(id)).is_some()
    }
}
