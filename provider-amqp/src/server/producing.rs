//! A client's sends: credit for them, and their outcomes.

use std::collections::hash_map::Entry;

use fe2o3_amqp_types::messaging::DeliveryState;
use jms_core::backend::{Command, OperationId, Outgoing, Reply, ScheduleChange, SessionId};
use jms_core::{Capability, Destination, Error, ErrorKind, MessageId, Result};

use super::addresses::Clients;
use super::connection::{Call, Connection};
use crate::mapping::{self, Sent};
use crate::protocol::{Arrival, DeliveryId, LinkId};

/// A link may have this many sends under way, or fewer if they are large.
const WINDOW: usize = 1000;
const WINDOW_BYTES: usize = 8 << 20;

pub(super) enum Target {
    /// With no destination, each message names its own.
    Messages(Option<Destination>),
    Coordinator,
}

pub(super) struct Producer {
    session: SessionId,
    target: Target,
    pending: u32,
    window: u32,
    /// Its link has ended, and it stays only until its sends have.
    is_detached: bool,
}

impl Producer {
    pub(super) fn new(session: SessionId, target: Target) -> Self {
        Self { session, target, pending: 0, window: WINDOW as u32, is_detached: false }
    }

    pub(super) fn has_pending(&self) -> bool {
        self.pending > 0
    }
}

/// What it takes to tell a transfer's outcome.
#[derive(Clone, Copy)]
pub(super) struct Receipt {
    pub(super) link: LinkId,
    /// Absent if the client has settled it, and waits for none.
    delivery: Option<DeliveryId>,
    pub(super) bytes: usize,
    pub(super) is_commit: bool,
}

/// What a client's message asks for.
pub(super) enum Order {
    Send(Outgoing),
    Cancel(ScheduleChange),
}

impl Connection<'_> {
    pub(super) fn top_up(&mut self, link: LinkId) {
        let (Some(producer), Some(own)) = (self.producers.get(&link), self.endpoint.link(link))
        else {
            return;
        };
        let room = producer.window.saturating_sub(producer.pending);
        if own.credit() < room.div_ceil(2) {
            self.endpoint.grant(link, room, false);
        }
    }

    pub(super) fn on_arrival(&mut self, link: LinkId, arrival: Arrival) -> Result<()> {
        let number = self.next_number();
        let Some(producer) = self.producers.get_mut(&link) else { return Ok(()) };
        let (session, bytes) =
            (producer.session, arrival.payload.as_ref().map_or(0, |payload| payload.len()));
        let receipt = Receipt {
            link,
            delivery: (!arrival.is_settled).then_some(arrival.id),
            bytes,
            is_commit: false,
        };
        producer.window = (WINDOW_BYTES / bytes.max(1)).clamp(2, WINDOW) as u32;
        let sent = match (&producer.target, &arrival.payload) {
            (Target::Coordinator, Some(payload)) => {
                return self.on_control(session, receipt, payload);
            }
            (Target::Messages(target), Some(payload)) => {
                let stamp =
                    (self.transport.wall_clock(), MessageId::from_parts(self.origin, number));
                mapping::read_sent(payload, target.as_ref(), stamp, &Clients)
            }
            (_, None) => Err(too_large(self.core.limits.max_message_bytes)),
        };
        let order = sent.and_then(|sent| self.order_of(sent));
        match (arrival.transaction, order) {
            (Some(transaction), order) => self.add_to_transaction(transaction, receipt, order),
            (None, Ok(Order::Send(outgoing))) => {
                return self.store(
                    Command::Send { session, operation: OperationId(number), outgoing },
                    receipt,
                );
            }
            (None, Ok(Order::Cancel(change))) => {
                return self.store(
                    Command::Reschedule { change: Box::new(change), dry_run: false },
                    receipt,
                );
            }
            (None, Err(error)) => self.reject(receipt, &error),
        }
        Ok(())
    }

    fn order_of(&self, sent: Sent) -> Result<Order> {
        let (envelope, replaces) = match sent {
            Sent::Cancellation(destination, key) => {
                return Ok(Order::Cancel(ScheduleChange::Cancel { destination, key }));
            }
            Sent::Message(envelope, replaces) => (envelope, replaces),
        };
        let headers = envelope.headers();
        if headers.delivery_time > headers.timestamp.max(self.transport.wall_clock()) {
            self.require(Capability::DeliveryDelay)?;
        }
        let mut outgoing = Outgoing::from(envelope);
        outgoing.replaces = replaces;
        Ok(Order::Send(outgoing))
    }

    /// The client is told the outcome once the provider has made the command safe.
    pub(super) fn store(&mut self, command: Command, receipt: Receipt) -> Result<()> {
        self.producers.entry(receipt.link).and_modify(|producer| producer.pending += 1);
        self.pending_bytes += receipt.bytes;
        self.call(command, Call::Transfer(receipt))
    }

    pub(super) fn on_stored(&mut self, receipt: Receipt, reply: Result<Reply>) {
        self.pending_bytes -= receipt.bytes;
        let Some(producer) = self.producers.get_mut(&receipt.link) else { return };
        producer.pending -= 1;
        if producer.is_detached {
            if let Err(error) = reply {
                tracing::warn!(%error, "a send is refused after its link has ended");
            }
            return self.forget_producer_if_done(receipt.link);
        }
        match reply {
            Ok(Reply::Absent) => {
                let description =
                    "no message waits under that key; it has been delivered or cancelled";
                self.reject(receipt, &Error::new(ErrorKind::InvalidDestination, description));
            }
            Ok(_) => self.accepted.extend(receipt.delivery),
            Err(error) if receipt.is_commit => {
                self.reject(receipt, &error.with_code("amqp:transaction:rollback"))
            }
            Err(error) => self.reject(receipt, &error),
        }
        self.top_up(receipt.link);
    }

    /// Lets the sends that are under way go on without their link. Gives what to tell the client of them.
    pub(super) fn detach_producer(&mut self, link: LinkId) -> Option<Error> {
        let producer = self.producers.get_mut(&link)?;
        producer.is_detached = true;
        let pending = producer.pending;
        self.forget_producer_if_done(link);
        let description =
            format!("{pending} of a link's sends still wait for the store, and may yet be refused");
        (pending > 0).then(|| Error::new(ErrorKind::OutcomeUnknown, description))
    }

    /// The last producer of a session that has ended closes it.
    fn forget_producer_if_done(&mut self, link: LinkId) {
        let Entry::Occupied(producer) = self.producers.entry(link) else { return };
        if producer.get().has_pending() {
            return;
        }
        let session = producer.remove().session;
        if !self.sessions.values().any(|open| *open == session) && !self.has_sends_in(session) {
            self.transport.call(Command::CloseSession { session });
        }
    }

    pub(super) fn has_sends_in(&self, session: SessionId) -> bool {
        self.producers.values().any(|one| one.session == session && one.has_pending())
    }

    pub(super) fn tell(&mut self, receipt: Receipt, state: &DeliveryState) {
        self.endpoint.settle(receipt.delivery.into_iter().collect(), state);
    }

    /// A client that waits for no outcome would not notice, so it loses its link.
    pub(super) fn reject(&mut self, receipt: Receipt, error: &Error) {
        if receipt.delivery.is_some() {
            self.tell(receipt, &DeliveryState::Rejected(self.endpoint.rejection(error)));
        } else {
            self.tell_accepted();
            self.producers.remove(&receipt.link);
            self.endpoint.expel(receipt.link, error);
        }
    }
}

fn too_large(limit: usize) -> Error {
    let description = format!(
        "the message is over the limit of {limit} bytes; split it, or raise max-message-size"
    );
    Error::new(ErrorKind::LimitExceeded, description).with_code("amqp:link:message-size-exceeded")
}
