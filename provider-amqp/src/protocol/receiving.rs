//! Credit for the other end, its transfers, and their settlement.

use std::collections::VecDeque;

use bytes::Bytes;
use fe2o3_amqp_types::definitions::{Handle, Role};
use fe2o3_amqp_types::messaging::DeliveryState;
use fe2o3_amqp_types::performatives::{Disposition, Flow, Transfer};
use fe2o3_amqp_types::transaction::TransactionId;
use jms_core::Result;

use super::{Endpoint, Link, LinkId, Phase, WINDOW, violation};

/// Half of the commands that RabbitMQ lets be under way for one queue.
const FEW_DISPOSITIONS: u64 = 16;
/// The answers that it takes to end a doubt. The first may be to an earlier drain.
pub(crate) const DOUBTED_DRAINS: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct DeliveryId {
    /// For the receiver to set. Deliveries are settled in this order.
    pub(crate) rank: u64,
    channel: u16,
    number: u32,
}

/// Deliveries that the broker has taken back, and put in their queues again.
pub(crate) struct Revoked {
    channel: u16,
    first: u32,
    last: u32,
}

impl Revoked {
    pub(crate) fn has(&self, id: DeliveryId) -> bool {
        id.channel == self.channel
            && id.number.wrapping_sub(self.first) <= self.last.wrapping_sub(self.first)
    }
}

pub(crate) struct Arrival {
    pub(crate) id: DeliveryId,
    pub(crate) is_settled: bool,
    /// Absent if the message is too large to keep.
    pub(crate) payload: Option<Bytes>,
    #[cfg_attr(not(feature = "server"), expect(dead_code, reason = "only a server is sent one"))]
    pub(crate) transaction: Option<TransactionId>,
}

#[derive(Default)]
pub(crate) struct Inbox {
    pub(crate) arrivals: VecDeque<Arrival>,
    pub(super) partial: Option<(Arrival, Vec<u8>)>,
    is_draining: bool,
    /// The same drain was under way at the last look.
    is_stale: bool,
    /// The answers still to come before one is sure to belong to the latest drain.
    doubts: u8,
    /// A flow of ours has yet to be answered. No other goes meanwhile, so that answers can be told apart.
    awaits_flow: bool,
    /// Echoes that are wanted, that have been asked for, and that have come.
    echoes: [u64; 3],
    /// The connection's count of dispositions when an echo was last wanted.
    echoed_dispositions: u64,
}

impl Link {
    pub(crate) fn credit(&self) -> u32 {
        self.credit
    }

    /// Whether its credit can be changed now.
    pub(crate) fn takes_credit(&self) -> bool {
        self.is_attached()
            && !self.inbox.awaits_flow
            && !(self.inbox.is_draining && self.may_get_more())
    }

    pub(crate) fn may_get_more(&self) -> bool {
        self.credit > 0 || self.inbox.partial.is_some()
    }

    /// Whether the broker may yet act on a drain that is over for us.
    pub(crate) fn is_in_doubt(&self) -> bool {
        self.inbox.doubts > 0
    }

    pub(crate) fn has_echoed(&self, ticket: u64) -> bool {
        self.inbox.echoes[2] >= ticket
    }
}

impl Endpoint {
    /// With `drains`, the broker sends what it has now, and gives up the rest of the credit.
    pub(crate) fn grant(&mut self, id: LinkId, credit: u32, drains: bool) {
        if let Some(link) = self.links.get_mut(&id).filter(|link| link.takes_credit()) {
            (link.credit, link.inbox.is_draining, link.inbox.is_stale) = (credit, drains, false);
            link.inbox.awaits_flow = drains && self.is_rabbitmq;
            self.write_link_flow(id, drains, false);
        }
    }

    /// Asks again for each drain that was already under way at the last call. Artemis ignores one
    /// that comes while it is finishing the one before.
    pub(crate) fn repeat_stale_drains(&mut self) {
        let is_stale = |(id, link): (&LinkId, &mut Link)| {
            let is_waiting = link.is_attached() && link.inbox.is_draining && link.credit > 0;
            (is_waiting && std::mem::replace(&mut link.inbox.is_stale, true)).then(|| {
                link.inbox.doubts = DOUBTED_DRAINS;
                *id
            })
        };
        let stale: Vec<_> = self.links.iter_mut().filter_map(is_stale).collect();
        stale.into_iter().for_each(|id| self.write_link_flow(id, true, false));
    }

    /// Has the broker answer once it has dealt with all that was sent on the link so far. Gives the
    /// ticket for [`Link::has_echoed`].
    pub(crate) fn ask_for_echo(&mut self, id: LinkId) -> u64 {
        let Some(link) = self.links.get_mut(&id) else { return 0 };
        let recent = self.dispositions
            - std::mem::replace(&mut link.inbox.echoed_dispositions, self.dispositions);
        let [wanted, asked, come] = &mut link.inbox.echoes;
        // RabbitMQ parks settlements while many are under way, and an echo passes those. They have gone
        // ahead by the time that it is answered.
        *wanted = *asked + if recent < FEW_DISPOSITIONS && wanted == come { 1 } else { 2 };
        let ticket = *wanted;
        self.send_wanted_echo(id);
        ticket
    }

    fn send_wanted_echo(&mut self, id: LinkId) {
        let Some(link) =
            self.links.get_mut(&id).filter(|link| link.is_attached() && !link.inbox.awaits_flow)
        else {
            return;
        };
        let [wanted, asked, _] = &mut link.inbox.echoes;
        if wanted > asked {
            (*asked, link.inbox.awaits_flow) = (*asked + 1, true);
            self.write_link_flow(id, false, true);
        }
    }

    pub(super) fn write_link_flow(&mut self, id: LinkId, drain: bool, echo: bool) {
        let Some(&Link { channel, handle, delivery_count, credit, .. }) = self.links.get(&id)
        else {
            return;
        };
        let (handle, delivery_count, link_credit) =
            (Some(Handle(handle)), Some(delivery_count), Some(credit));
        let flow =
            Flow { handle, delivery_count, link_credit, drain, echo, ..self.session_flow(channel) };
        // The answer to a drain must not pass the transfers that it counts.
        if self.links.get(&id).is_some_and(|link| link.is_sender) {
            let held = &self.sessions[usize::from(channel)].held_frames;
            let transfers = held.iter().filter(|(is_transfer, _)| *is_transfer).count() as u32;
            let next_outgoing_id = flow.next_outgoing_id.wrapping_add(transfers);
            self.write_behind_transfers(channel, &Flow { next_outgoing_id, ..flow });
        } else {
            self.write(channel, &flow);
        }
    }

    pub(super) fn on_senders_flow(&mut self, id: LinkId, flow: &Flow) {
        let Some(link) = self.links.get_mut(&id) else { return };
        let given_up =
            flow.delivery_count.map_or(0, |count| count.wrapping_sub(link.delivery_count));
        if given_up.cast_signed() > 0 {
            link.delivery_count = link.delivery_count.wrapping_add(given_up);
            link.credit = link.credit.saturating_sub(given_up);
            link.inbox.doubts = link.inbox.doubts.saturating_sub(1);
        }
        if !(link.inbox.is_draining && link.credit > 0) {
            (link.inbox.awaits_flow, link.inbox.is_draining) = (false, false);
            link.inbox.echoes[2] = link.inbox.echoes[1];
        }
        self.send_wanted_echo(id);
        self.stirred.push(id);
    }

    pub(super) fn on_transfer(
        &mut self,
        channel: u16,
        transfer: Transfer,
        payload: Bytes,
    ) -> Result<()> {
        let session = &mut self.sessions[usize::from(channel)];
        session.next_incoming_id = session.next_incoming_id.wrapping_add(1);
        session.incoming_window = session.incoming_window.saturating_sub(1);
        let (id, reopens) = (
            session.remote_handles.get(&transfer.handle.0).copied(),
            session.incoming_window < WINDOW / 2,
        );
        if reopens {
            let flow = self.session_flow(channel);
            self.write(channel, &flow);
        }
        let found =
            id.and_then(|id| Some((id, self.links.get_mut(&id).filter(|link| !link.is_sender)?)));
        let (id, link) = found.ok_or_else(|| violation("a transfer is for no link"))?;
        // It may not have seen yet that the link was refused.
        if matches!(link.phase, Phase::Detaching) && !link.may_get_more() {
            return Ok(());
        }
        let (mut arrival, mut bytes) = match link.inbox.partial.take() {
            Some(partial) => {
                self.partial_bytes -= partial.1.len();
                partial
            }
            None => {
                let number =
                    transfer.delivery_id.ok_or_else(|| violation("a delivery has no id"))?;
                link.credit = link
                    .credit
                    .checked_sub(1)
                    .ok_or_else(|| violation("it sent beyond its credit"))?;
                link.delivery_count = link.delivery_count.wrapping_add(1);
                // RabbitMQ answers a drain that leaves no credit too.
                if link.inbox.is_draining && link.credit == 0 && !self.is_rabbitmq {
                    link.inbox.doubts = DOUBTED_DRAINS;
                }
                (
                    Arrival {
                        id: DeliveryId { rank: 0, channel, number },
                        is_settled: false,
                        payload: Some(Bytes::new()),
                        transaction: match transfer.state {
                            Some(DeliveryState::TransactionalState(state)) => Some(state.txn_id),
                            _ => None,
                        },
                    },
                    Vec::new(),
                )
            }
        };
        arrival.is_settled |= transfer.settled == Some(true);
        if bytes.len() + payload.len() > self.largest_message {
            (arrival.payload, bytes) = (None, Vec::new());
        }
        if arrival.payload.is_some() {
            // A copy, so that a small message does not keep the socket's buffer alive.
            bytes.extend_from_slice(&payload);
        }
        if transfer.more && !transfer.aborted {
            self.partial_bytes += bytes.len();
            link.inbox.partial = Some((arrival, bytes));
            return Ok(());
        }
        if !transfer.aborted {
            arrival.payload = arrival.payload.map(|_| bytes.into());
            link.inbox.arrivals.push_back(arrival);
        }
        if self.stirred.last() != Some(&id) {
            self.stirred.push(id);
        }
        Ok(())
    }

    /// RabbitMQ 4.3 releases what a consumer has held too long, and gives it nothing more until it agrees.
    pub(super) fn on_senders_disposition(&mut self, channel: u16, disposition: &Disposition) {
        let &Disposition { first, last, settled, ref state, .. } = disposition;
        if !settled && matches!(state, Some(DeliveryState::Released(_))) {
            self.revoked.push(Revoked { channel, first, last: last.unwrap_or(first) });
            let agreement =
                Disposition { role: Role::Receiver, settled: true, ..disposition.clone() };
            self.write(channel, &agreement);
        }
    }

    /// Settles deliveries, in as few frames as their numbers allow.
    pub(crate) fn settle(&mut self, mut ids: Vec<DeliveryId>, state: &DeliveryState) {
        ids.sort_unstable();
        let follows = |one: &DeliveryId, next: &DeliveryId| {
            one.channel == next.channel && one.number.checked_add(1) == Some(next.number)
        };
        for run in ids.chunk_by(follows) {
            let [first, ..] = run else { continue };
            let (last, state) = (run.last().map(|last| last.number), Some(state.clone()));
            let disposition = Disposition {
                role: Role::Receiver,
                first: first.number,
                last,
                settled: true,
                state,
                batchable: false,
            };
            self.write(first.channel, &disposition);
            self.dispositions += 1;
        }
    }
}
