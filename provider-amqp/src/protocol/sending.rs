//! Transfers to the broker, within its credit and its window, and their outcomes.

use std::collections::VecDeque;

use fe2o3_amqp_types::definitions::{Handle, Role};
use fe2o3_amqp_types::messaging::{Accepted, DeliveryState};
use fe2o3_amqp_types::performatives::{Disposition, Flow, Transfer};
use fe2o3_amqp_types::transaction::{TransactionId, TransactionalState};
use jms_core::backend::{OperationId, SessionId};
use jms_core::{Error, ErrorKind, Result};
use tokio::time::Instant;

use super::frame::{self, HEADER_BYTES, Kind};
use super::{Endpoint, LinkId, Phase, lost};

/// Is told a transfer's outcome.
pub(crate) type Confirm = Box<dyn FnOnce(Result<DeliveryState>) + Send>;

/// Whose send a message is, and how long it may wait for credit.
#[derive(Clone, Copy)]
pub(crate) struct Ticket {
    pub(crate) session: SessionId,
    pub(crate) operation: OperationId,
    pub(crate) deadline: Instant,
}

/// Whether a message waits to be [taken for a transaction](Endpoint::take_batch), and with what.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Grouping {
    None,
    Together,
    Alone,
}

pub(crate) struct Outbound {
    pub(crate) payload: Vec<u8>,
    pub(crate) transaction: Option<TransactionId>,
    /// Whether it counts as accepted once it is on its way.
    pub(crate) is_settled: bool,
    pub(crate) ticket: Option<Ticket>,
    pub(crate) grouping: Grouping,
    pub(crate) confirm: Confirm,
}

impl Outbound {
    pub(crate) fn new(payload: Vec<u8>, confirm: Confirm) -> Self {
        let (transaction, ticket, grouping) = (None, None, Grouping::None);
        Self { payload, transaction, is_settled: false, ticket, grouping, confirm }
    }

    fn is_for_a_batch(&self) -> bool {
        self.grouping != Grouping::None
    }
}

/// A transfer that awaits its outcome.
pub(super) struct Unsettled {
    link: LinkId,
    deadline: Option<Instant>,
    confirm: Confirm,
}

#[derive(Default)]
pub(super) struct Outbox {
    waiting: VecDeque<Outbound>,
    unsettled: usize,
    /// Whether a task takes its batches.
    is_batching: bool,
}

/// It bounds what a break leaves in doubt.
const MOST_UNSETTLED: usize = 2048;
/// Settled sends wait for nothing else, so they wait while this much is unwritten.
const MOST_OUTPUT_BYTES: usize = 1 << 20;

impl Endpoint {
    pub(crate) fn send(&mut self, id: LinkId, outbound: Outbound) {
        match self.links.get_mut(&id) {
            Some(link) if !link.has_ended() => {
                link.outbox.waiting.push_back(outbound);
                self.send_waiting(id);
            }
            link => {
                let error = match link.map(|link| &link.phase) {
                    Some(Phase::Ended(Some(error))) => error.clone(),
                    _ => lost("the link has ended"),
                };
                self.confirm(outbound.confirm, Err(error));
            }
        }
    }

    fn confirm(&mut self, confirm: Confirm, outcome: Result<DeliveryState>) {
        self.effects.push(Box::new(|| confirm(outcome)));
    }

    /// Whether the link has no send waiting or unsettled.
    pub(crate) fn is_idle(&self, id: LinkId) -> bool {
        self.links.get(&id).is_none_or(|link| {
            link.outbox.waiting.is_empty() && link.outbox.unsettled == 0 && !link.outbox.is_batching
        })
    }

    pub(crate) fn is_batching(&self, id: LinkId) -> bool {
        self.links.get(&id).is_some_and(|link| link.outbox.is_batching)
    }

    /// Gives whether a task must be started for it.
    pub(crate) fn begin_batching(&mut self, id: LinkId) -> bool {
        let link = self.links.get_mut(&id).filter(|link| !link.has_ended());
        link.is_some_and(|link| !std::mem::replace(&mut link.outbox.is_batching, true))
    }

    /// Gives whether no message waits for a batch.
    pub(crate) fn end_batching_if_idle(&mut self, id: LinkId) -> bool {
        self.links.get_mut(&id).is_none_or(|link| {
            link.outbox.is_batching = link.outbox.waiting.iter().any(Outbound::is_for_a_batch);
            !link.outbox.is_batching
        })
    }

    /// Whether there is a batch to take, or else none to wait for.
    pub(crate) fn is_batch_due(&self, id: LinkId) -> bool {
        self.links.get(&id).is_none_or(|link| {
            match link.outbox.waiting.iter().position(Outbound::is_for_a_batch) {
                Some(at) => at == 0 && link.is_attached() && link.credit > 0,
                None => true,
            }
        })
    }

    /// Whether the link's next send waits only for the batch before it.
    pub(crate) fn is_between_batches(&self, id: LinkId) -> bool {
        self.is_batching(id) && self.is_batch_due(id)
    }

    /// Takes no more than the broker has room for, so that no send's commit waits for another's room.
    pub(crate) fn take_batch(&mut self, id: LinkId) -> Vec<Outbound> {
        let Some(link) = self.links.get_mut(&id) else { return Vec::new() };
        let waiting = &mut link.outbox.waiting;
        let count = match waiting.front().map(|first| first.grouping) {
            Some(Grouping::Alone) => 1,
            _ => waiting
                .iter()
                .take(MOST_UNSETTLED)
                .take_while(|one| one.grouping == Grouping::Together)
                .count(),
        };
        waiting.drain(..count.min(link.credit as usize)).collect()
    }

    /// Sends what was just taken, ahead of all that waits.
    pub(crate) fn send_batch(&mut self, id: LinkId, batch: Vec<Outbound>, txn_id: &TransactionId) {
        let Some(link) = self.links.get_mut(&id) else { return };
        for outbound in batch.into_iter().rev() {
            let (transaction, grouping) = (Some(txn_id.clone()), Grouping::None);
            link.outbox.waiting.push_front(Outbound {
                transaction,
                grouping,
                is_settled: false,
                ..outbound
            });
        }
        self.send_waiting(id);
    }

    /// Fails the link's sends that still wait, and whose ticket `is_meant`.
    pub(crate) fn withdraw(
        &mut self,
        id: LinkId,
        is_meant: impl Fn(&Ticket) -> bool,
        error: impl Fn() -> Error,
    ) {
        let is_meant = |outbound: &Outbound| outbound.ticket.as_ref().is_some_and(&is_meant);
        let Some(link) =
            self.links.get_mut(&id).filter(|link| link.outbox.waiting.iter().any(is_meant))
        else {
            return;
        };
        let withdrawn;
        (withdrawn, link.outbox.waiting) =
            std::mem::take(&mut link.outbox.waiting).into_iter().partition(is_meant);
        withdrawn.into_iter().for_each(|outbound| self.confirm(outbound.confirm, Err(error())));
        self.send_waiting(id);
    }

    /// Answers the overdue sends that the broker has. They count as unsettled until it answers too.
    pub(crate) fn give_up_on_outcomes(&mut self, is_overdue: impl Fn(Instant) -> bool) {
        for one in self.sessions.iter_mut().flat_map(|session| session.unsettled.values_mut()) {
            if one.deadline.take_if(|deadline| is_overdue(*deadline)).is_some() {
                let confirm = std::mem::replace(&mut one.confirm, Box::new(drop));
                let description = "the broker has the message, and has neither confirmed nor \
                    refused it; see whether a majority of the queue's replicas is up";
                let error = Error::new(ErrorKind::OutcomeUnknown, description);
                self.effects.push(Box::new(|| confirm(Err(error))));
            }
        }
    }

    /// Whether the broker takes no transfers at all, as RabbitMQ during an alarm.
    pub(crate) fn is_blocked(&self) -> bool {
        self.sessions.first().is_some_and(|first| first.is_begun && first.remote_window == 0)
    }

    pub(crate) fn send_waiting(&mut self, id: LinkId) {
        while let Some(link) = self.links.get_mut(&id)
            && let Phase::Attached(remote) = &link.phase
            && link.credit > 0
            && link.outbox.unsettled < MOST_UNSETTLED
            && self.output.len() < MOST_OUTPUT_BYTES
            && self.sessions[usize::from(link.channel)].remote_window > 0
            && link.outbox.waiting.front().is_some_and(|next| !next.is_for_a_batch())
            && let Some(outbound) = link.outbox.waiting.pop_front()
        {
            if let Some(limit) = remote
                .max_message_size
                .filter(|limit| (1..outbound.payload.len() as u64).contains(limit))
            {
                let description = format!(
                    "the message is {} bytes, and the broker takes at most {limit}; split it, or raise that",
                    outbound.payload.len()
                );
                self.confirm(
                    outbound.confirm,
                    Err(Error::new(ErrorKind::LimitExceeded, description)),
                );
                continue;
            }
            (link.credit, link.delivery_count) =
                (link.credit - 1, link.delivery_count.wrapping_add(1));
            link.outbox.unsettled += usize::from(!outbound.is_settled);
            let (channel, handle) = (link.channel, link.handle);
            self.transfer(id, channel, handle, outbound);
        }
    }

    fn transfer(&mut self, link: LinkId, channel: u16, handle: u32, outbound: Outbound) {
        let Outbound { payload, transaction, is_settled, ticket, confirm, .. } = outbound;
        let session = &mut self.sessions[usize::from(channel)];
        let id = session.next_delivery_id;
        session.next_delivery_id = id.wrapping_add(1);
        if is_settled {
            self.confirm(confirm, Ok(Accepted {}.into()));
        } else {
            let deadline = ticket.map(|ticket| ticket.deadline);
            session.unsettled.insert(id, Unsettled { link, deadline, confirm });
        }
        let mut transfer = Transfer {
            handle: Handle(handle),
            delivery_id: Some(id),
            delivery_tag: Some(id.to_be_bytes().to_vec().into()),
            message_format: Some(0),
            settled: Some(is_settled),
            more: false,
            rcv_settle_mode: None,
            state: transaction.map(|txn_id| {
                DeliveryState::TransactionalState(TransactionalState { txn_id, outcome: None })
            }),
            resume: false,
            aborted: false,
            batchable: false,
        };
        /// More than any transfer performative of ours.
        const PERFORMATIVE_BYTES: usize = 128;
        let mut chunks =
            payload.chunks(self.largest_frame - HEADER_BYTES - PERFORMATIVE_BYTES).peekable();
        while let Some(chunk) = chunks.next() {
            transfer.more = chunks.peek().is_some();
            self.write_in_line(channel, true, &transfer, chunk);
        }
    }

    pub(super) fn write_behind_transfers(
        &mut self,
        channel: u16,
        performative: &impl serde::Serialize,
    ) {
        self.write_in_line(channel, false, performative, &[]);
    }

    fn write_in_line(
        &mut self,
        channel: u16,
        is_transfer: bool,
        performative: &impl serde::Serialize,
        payload: &[u8],
    ) {
        let performative = match frame::encode(performative) {
            Ok(bytes) => bytes,
            Err(error) => return self.fail(lost(error)),
        };
        let session = &mut self.sessions[usize::from(channel)];
        if session.held_frames.is_empty() && session.admits(is_transfer) {
            frame::write(&mut self.output, Kind::Amqp, channel, &performative, payload);
        } else {
            let mut bytes = Vec::new();
            frame::write(&mut bytes, Kind::Amqp, channel, &performative, payload);
            session.held_frames.push_back((is_transfer, bytes));
        }
    }

    /// The broker's window has opened.
    pub(super) fn resume_sending(&mut self, channel: u16) {
        let session = &mut self.sessions[usize::from(channel)];
        while let Some(&(is_transfer, _)) = session.held_frames.front()
            && session.admits(is_transfer)
            && let Some((_, bytes)) = session.held_frames.pop_front()
        {
            self.output.extend_from_slice(&bytes);
        }
        for id in session.handles.values().copied().collect::<Vec<_>>() {
            self.send_waiting(id);
        }
    }

    /// Gives the bytes to write, in exchange for an empty buffer.
    pub(crate) fn take_output(&mut self, empty: &mut Vec<u8>) {
        std::mem::swap(&mut self.output, empty);
        if empty.len() >= MOST_OUTPUT_BYTES {
            (0..self.sessions.len()).for_each(|channel| self.resume_sending(channel as u16));
        }
    }

    pub(super) fn on_credit(&mut self, id: LinkId, flow: &Flow) {
        let Some(link) = self.links.get_mut(&id) else { return };
        let in_transit = link.delivery_count.wrapping_sub(flow.delivery_count.unwrap_or(0));
        link.credit = flow.link_credit.unwrap_or(0).saturating_sub(in_transit);
        self.send_waiting(id);
        if let Some(link) = self.links.get_mut(&id).filter(|link| flow.drain && link.is_attached())
        {
            link.delivery_count =
                link.delivery_count.wrapping_add(std::mem::take(&mut link.credit));
            self.write_link_flow(id, true, false);
        }
    }

    pub(super) fn on_disposition(&mut self, channel: u16, disposition: &Disposition) -> Result<()> {
        let Disposition { first, last, settled, state, .. } = disposition;
        if disposition.role == Role::Sender {
            self.on_senders_disposition(channel, disposition);
            return Ok(());
        }
        if !settled && matches!(state, None | Some(DeliveryState::Received(_))) {
            return Ok(());
        }
        let (unsettled, last) =
            (&self.sessions[usize::from(channel)].unsettled, last.unwrap_or(*first));
        let ids: Vec<u32> = if *first <= last {
            unsettled.range(*first..=last).map(|(id, _)| *id).collect()
        } else {
            unsettled.range(*first..).chain(unsettled.range(..=last)).map(|(id, _)| *id).collect()
        };
        for id in ids {
            let Some(Unsettled { link, confirm, .. }) =
                self.sessions[usize::from(channel)].unsettled.remove(&id)
            else {
                continue;
            };
            let unsaid = || {
                Error::new(ErrorKind::OutcomeUnknown, "the broker settled the send with no outcome")
            };
            self.confirm(confirm, state.clone().ok_or_else(unsaid));
            self.links.entry(link).and_modify(|link| link.outbox.unsettled -= 1);
            self.send_waiting(link);
        }
        if !settled {
            self.write(
                channel,
                &Disposition { role: Role::Sender, settled: true, ..disposition.clone() },
            );
        }
        Ok(())
    }

    pub(super) fn fail_sends(&mut self, id: LinkId, error: &Error) {
        let Some(link) = self.links.get_mut(&id) else { return };
        let (outbox, channel) = (std::mem::take(&mut link.outbox), usize::from(link.channel));
        if outbox.unsettled > 0 {
            let in_doubt = match error.kind() {
                ErrorKind::ConnectionLost | ErrorKind::InvalidDestination | ErrorKind::Security => {
                    error.clone()
                }
                _ => Error::new(
                    ErrorKind::OutcomeUnknown,
                    format!("the send may or may not have taken effect: {error}"),
                ),
            };
            let own;
            let unsettled = &mut self.sessions[channel].unsettled;
            (own, *unsettled) =
                std::mem::take(unsettled).into_iter().partition(|(_, one)| one.link == id);
            own.into_values().for_each(|one| self.confirm(one.confirm, Err(in_doubt.clone())));
        }
        outbox
            .waiting
            .into_iter()
            .for_each(|outbound| self.confirm(outbound.confirm, Err(error.clone())));
    }
}

impl super::Session {
    /// Spends a place in the broker's window, if the frame needs one.
    fn admits(&mut self, is_transfer: bool) -> bool {
        if is_transfer && self.remote_window > 0 {
            self.remote_window -= 1;
            self.next_outgoing_id = self.next_outgoing_id.wrapping_add(1);
            return true;
        }
        !is_transfer
    }
}
