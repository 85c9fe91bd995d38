//! Transfers to the other end, within its credit and its window, and their outcomes.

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
    pub(super) link: LinkId,
    pub(super) fate: Fate,
}

/// Who is told a transfer's outcome.
pub(super) enum Fate {
    /// Its sender, who waits until the deadline.
    Confirm(Confirm, Option<Instant>),
    /// The server, in a request.
    #[cfg(feature = "server")]
    Held(super::Held),
}

impl Fate {
    fn tell(self, outcome: Result<DeliveryState>) {
        match self {
            Self::Confirm(confirm, _) => confirm(outcome),
            #[cfg(feature = "server")]
            Self::Held(_) => {}
        }
    }
}

#[derive(Default)]
pub(super) struct Outbox {
    waiting: VecDeque<Outbound>,
    unsettled: usize,
    /// Whether a task takes its batches.
    is_batching: bool,
    /// Whether the client waits to be told that there is no more for its credit.
    #[cfg(feature = "server")]
    pub(super) is_draining: bool,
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
            if matches!(one.fate, Fate::Confirm(_, Some(deadline)) if is_overdue(deadline)) {
                let fate = std::mem::replace(&mut one.fate, Fate::Confirm(Box::new(drop), None));
                let description = "the broker has the message, and has neither confirmed nor \
                    refused it; see whether a majority of the queue's replicas is up";
                let error = Error::new(ErrorKind::OutcomeUnknown, description);
                self.effects.push(Box::new(|| fate.tell(Err(error))));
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
            link.outbox.unsettled += usize::from(!outbound.is_settled);
            let Outbound { payload, transaction, is_settled, ticket, confirm, .. } = outbound;
            let fate = if is_settled {
                self.confirm(confirm, Ok(Accepted {}.into()));
                None
            } else {
                Some(Fate::Confirm(confirm, ticket.map(|ticket| ticket.deadline)))
            };
            self.transfer(id, &payload, transaction, is_settled, fate);
        }
    }

    /// Spends a credit, which the link must have.
    pub(super) fn transfer(
        &mut self,
        link: LinkId,
        payload: &[u8],
        transaction: Option<TransactionId>,
        is_settled: bool,
        fate: Option<Fate>,
    ) {
        let Some(own) = self.links.get_mut(&link) else { return };
        (own.credit, own.delivery_count) = (own.credit - 1, own.delivery_count.wrapping_add(1));
        let (channel, handle) = (own.channel, own.handle);
        let session = &mut self.sessions[usize::from(channel)];
        let id = session.next_delivery_id;
        session.next_delivery_id = id.wrapping_add(1);
        session.unsettled.extend(fate.map(|fate| (id, Unsettled { link, fate })));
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
            session.held_bytes += bytes.len();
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
            session.held_bytes -= bytes.len();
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
        #[cfg(feature = "server")]
        if self.requests.is_some() {
            link.outbox.is_draining = flow.drain;
            self.stirred.push(id);
            return self.send_waiting(id);
        }
        self.send_waiting(id);
        if flow.drain {
            self.give_up_credit(id);
        }
    }

    /// Answers a drain.
    pub(super) fn give_up_credit(&mut self, id: LinkId) {
        if let Some(link) = self.links.get_mut(&id).filter(|link| link.is_attached()) {
            link.delivery_count =
                link.delivery_count.wrapping_add(std::mem::take(&mut link.credit));
            self.write_link_flow(id, true, false);
        }
    }

    /// Takes out the transfers that a disposition of the receiver's decides, if it does.
    pub(super) fn take_decided(
        &mut self,
        channel: u16,
        disposition: &Disposition,
    ) -> Option<Vec<Unsettled>> {
        let &Disposition { first, last, settled, ref state, .. } = disposition;
        if !settled && matches!(state, None | Some(DeliveryState::Received(_))) {
            return None;
        }
        let (unsettled, last) =
            (&mut self.sessions[usize::from(channel)].unsettled, last.unwrap_or(first));
        let ids: Vec<u32> = if first <= last {
            unsettled.range(first..=last).map(|(id, _)| *id).collect()
        } else {
            unsettled.range(first..).chain(unsettled.range(..=last)).map(|(id, _)| *id).collect()
        };
        Some(ids.iter().filter_map(|id| unsettled.remove(id)).collect())
    }

    /// Settles what the receiver has decided and left unsettled.
    pub(crate) fn agree(&mut self, channel: u16, disposition: Disposition) {
        self.write(channel, &Disposition { role: Role::Sender, settled: true, ..disposition });
    }

    pub(super) fn on_disposition(&mut self, channel: u16, disposition: Disposition) {
        if disposition.role == Role::Sender {
            return self.on_senders_disposition(channel, &disposition);
        }
        let Some(decided) = self.take_decided(channel, &disposition) else { return };
        for Unsettled { link, fate } in decided {
            let outcome = disposition.state.clone().ok_or_else(|| {
                Error::new(ErrorKind::OutcomeUnknown, "the broker settled the send with no outcome")
            });
            self.effects.push(Box::new(|| fate.tell(outcome)));
            self.links.entry(link).and_modify(|link| link.outbox.unsettled -= 1);
            self.send_waiting(link);
        }
        if !disposition.settled {
            self.agree(channel, disposition);
        }
    }

    pub(super) fn take_unsettled(
        &mut self,
        channel: u16,
        id: LinkId,
    ) -> impl Iterator<Item = Fate> + use<> {
        let unsettled = &mut self.sessions[usize::from(channel)].unsettled;
        let ids: Vec<_> =
            unsettled.iter().filter(|(_, one)| one.link == id).map(|(id, _)| *id).collect();
        ids.iter().filter_map(|id| Some(unsettled.remove(id)?.fate)).collect::<Vec<_>>().into_iter()
    }

    pub(super) fn fail_sends(&mut self, id: LinkId, error: &Error) {
        let Some(link) = self.links.get_mut(&id) else { return };
        let (outbox, channel) = (std::mem::take(&mut link.outbox), link.channel);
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
            for fate in self.take_unsettled(channel, id) {
                let error = in_doubt.clone();
                self.effects.push(Box::new(|| fate.tell(Err(error))));
            }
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
