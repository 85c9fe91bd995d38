//! Sending. Each destination has a link of its own, so that a full one holds up no other.

use std::time::Duration;

use fe2o3_amqp_types::definitions;
use fe2o3_amqp_types::messaging::{DeliveryState, Outcome, Rejected};
use fe2o3_amqp_types::transaction::TransactionId;
use futures::future::join_all;
use jms_core::backend::{Answer, Credit, OperationId, Outgoing, Reply, Responder, SessionId};
use jms_core::{DeliveryMode, Destination, DestinationKind, Envelope, Error, ErrorKind, Result};
use tokio::time::Instant;

use super::settling::Lettering;
use super::state::{LONGEST_WAIT, Shared, State, outcome_channel, wall_clock};
use super::{gone, illegal_state};
use crate::mapping::{self, Extras};
use crate::protocol::{self, Confirm, Grouping, LinkId, Outbound, Ticket, refusal_of};
use crate::transport::brokers::Broker;

/// A broker does not say how much room a destination has, and a link's credit is only a window.
const SEND_AHEAD: Credit = Credit { messages: 1024, bytes: 1 << 20 };
/// Beyond this many, the link that has been idle longest is detached.
const KEPT_SENDERS: usize = 128;
/// All the patience that is left to a commit which was withdrawn before its sends were made.
const TIME_TO_ATTACH: Duration = Duration::from_secs(5);
const LONGEST_SEND_TIMEOUT: Duration = Duration::from_secs(86_400 * 365);

impl Shared {
    pub(super) fn send(
        &self,
        session: SessionId,
        operation: OperationId,
        Outgoing { envelope, wants_credit, .. }: &Outgoing,
    ) -> Result<Answer> {
        let headers = envelope.headers();
        let is_persistent = headers.delivery_mode == DeliveryMode::Persistent;
        let (destination, payload) = self.encode(envelope)?;
        let (responder, pending) = Responder::pair();
        let to = destination.clone();
        let reply = if *wants_credit { Reply::Credit(SEND_AHEAD) } else { Reply::Done };
        let confirm: Confirm =
            Box::new(move |outcome| responder.respond(judge(outcome, &to).map(|()| reply)));
        let is_settled = !is_persistent && !self.options.confirms_non_persistent;
        let ticket = Some(self.ticket(session, operation, &destination));
        let mut outbound = Some(Outbound { is_settled, ticket, ..Outbound::new(payload, confirm) });
        let must_arrive_once = is_persistent
            && self.broker == Broker::Artemis
            && self.options.resends
            && self.batches.are_possible();
        self.if_open(|state| {
            state.sessions.get(&session).ok_or_else(|| gone("session"))?;
            let link = state.sender_for(&destination)?;
            // Outside the batches, it would pass the sends that are in them.
            let grouping = if !must_arrive_once && !state.endpoint.is_batching(link) {
                Grouping::None
            } else if mapping::has_duplicate_id(envelope.message()) {
                // A repeat fails its whole transaction.
                Grouping::Alone
            } else {
                Grouping::Together
            };
            let outbound = outbound.take().map(|outbound| Outbound { grouping, ..outbound });
            outbound.into_iter().for_each(|outbound| state.endpoint.send(link, outbound));
            if must_arrive_once && state.endpoint.begin_batching(link) {
                state.spawn(async move |shared| shared.send_batches(link, &destination).await);
            }
            Ok(Answer::Later(pending))
        })
    }

    /// Sends in order, and waits for every outcome.
    pub(super) async fn send_all(
        &self,
        session: SessionId,
        operation: OperationId,
        envelopes: &[Envelope],
        transaction: Option<&TransactionId>,
    ) -> Result<()> {
        let (mut outcomes, mut started) = (Vec::with_capacity(envelopes.len()), Ok(()));
        for envelope in envelopes {
            tokio::task::coop::consume_budget().await;
            started = self.encode(envelope).and_then(|(destination, payload)| {
                let (confirm, outcome) = outcome_channel();
                let mut ticket = self.ticket(session, operation, &destination);
                self.with(|state| {
                    if state.is_withdrawn(&ticket) {
                        ticket.deadline = ticket.deadline.min(Instant::now() + TIME_TO_ATTACH);
                    }
                    let (transaction, ticket) = (transaction.cloned(), Some(ticket));
                    let outbound =
                        Outbound { transaction, ticket, ..Outbound::new(payload, confirm) };
                    state.sender_for(&destination).map(|link| state.endpoint.send(link, outbound))
                })?;
                outcomes.push(async move { judge(outcome.await, &destination) });
                Ok(())
            });
            if started.is_err() {
                break;
            }
        }
        started.and(join_all(outcomes).await.into_iter().collect())
    }

    fn encode(&self, envelope: &Envelope) -> Result<(Destination, Vec<u8>)> {
        let named = [Some(&envelope.headers().destination), envelope.message().reply_to()];
        let renamed = (named.into_iter().flatten().any(Destination::is_temporary))
            .then(|| self.with(|state| state.temporaries.as_addressed(envelope)));
        let envelope = renamed.as_ref().unwrap_or(envelope);
        let destination = &envelope.headers().destination;
        let origin = destination.is_topic().then_some(&*self.identity.container);
        Ok((
            destination.clone(),
            mapping::write(
                envelope,
                Extras { now: wall_clock(), origin, failures: 0 },
                &self.broker,
            )?,
        ))
    }

    fn ticket(
        &self,
        session: SessionId,
        operation: OperationId,
        destination: &Destination,
    ) -> Ticket {
        let patience = self.options.policies.for_destination(destination).send_timeout;
        Ticket { session, operation, deadline: Instant::now() + patience.min(LONGEST_SEND_TIMEOUT) }
    }
}

/// RabbitMQ rejects a send if any one queue does. From 4.3 on, it names that queue in an error.
fn is_by_one_queue(rejected: &Rejected) -> bool {
    let names_a_queue = |error: &definitions::Error| {
        error.info.as_ref().is_some_and(|info| info.get("queue").is_some())
    };
    rejected.error.as_ref().is_none_or(names_a_queue)
}

pub(super) fn judge(outcome: Result<DeliveryState>, destination: &Destination) -> Result<()> {
    let outcome = match outcome? {
        DeliveryState::TransactionalState(state) => state.outcome,
        DeliveryState::Accepted(accepted) => Some(Outcome::Accepted(accepted)),
        DeliveryState::Rejected(rejected) => Some(Outcome::Rejected(rejected)),
        DeliveryState::Released(released) => Some(Outcome::Released(released)),
        _ => None,
    };
    match outcome {
        Some(Outcome::Accepted(_)) => Ok(()),
        // RabbitMQ's word for a message that was routed nowhere.
        Some(Outcome::Released(_)) if destination.kind() == DestinationKind::Topic => Ok(()),
        Some(Outcome::Released(_)) => Err(Error::new(
            ErrorKind::InvalidDestination,
            format!("{destination} no longer exists at the broker"),
        )),
        Some(Outcome::Rejected(rejected)) if !is_by_one_queue(&rejected) => {
            Err(refusal_of(rejected.error.as_ref()))
        }
        _ if destination.is_topic() => Err(Error::new(
            ErrorKind::OutcomeUnknown,
            format!(
                "a subscription to {destination} is full or was ending, and only the others have the message"
            ),
        )),
        _ => Err(Error::new(
            ErrorKind::ResourceAllocation,
            format!(
                "the broker did not take the message for {destination}; see whether that is full"
            ),
        )),
    }
}

impl State {
    /// The link takes sends at once, and they wait until it is attached.
    pub(super) fn sender_for(&mut self, destination: &Destination) -> Result<LinkId> {
        self.sends += 1;
        if let Some((id, used)) = self.senders.get_mut(destination)
            && self.endpoint.link(*id).is_some_and(|link| !link.has_ended())
        {
            *used = self.sends;
            return Ok(*id);
        }
        let target = self.broker.target_of(destination)?;
        self.drop_sender(destination);
        if self.senders.len() >= KEPT_SENDERS {
            let idle = self.senders.iter().filter(|(_, (id, _))| self.endpoint.is_idle(*id));
            let oldest =
                idle.min_by_key(|(_, (_, used))| *used).map(|(destination, _)| destination.clone());
            oldest.iter().for_each(|destination| self.drop_sender(destination));
        }
        let (id, destination) = (self.endpoint.reserve(), destination.clone());
        self.senders.insert(destination.clone(), (id, self.sends));
        self.spawn(async move |shared| {
            let declared = shared.broker.declare(&shared, &destination).await;
            let attach = protocol::sender(format!("sender-{}", id.0), target);
            shared.with(|state| match declared {
                Ok(()) => state.endpoint.attach(id, attach),
                Err(error) => state.endpoint.end_link(id, error),
            });
        });
        Ok(id)
    }

    pub(super) fn drop_sender(&mut self, destination: &Destination) {
        if let Some((id, _)) = self.senders.remove(destination) {
            self.retire(id);
        }
    }

    pub(super) fn withdraw_operation(&mut self, id: SessionId, operation: OperationId) {
        if let Some(session) = self.sessions.get_mut(&id)
            && Some(operation) <= session.last_transaction
        {
            session.withdrawn = session.withdrawn.max(Some(operation));
        }
        self.withdraw(|ticket| (ticket.session, ticket.operation) == (id, operation));
    }

    fn is_withdrawn(&self, ticket: &Ticket) -> bool {
        let session = self.sessions.get(&ticket.session);
        ticket.operation != Lettering::OPERATION
            && session.is_none_or(|session| Some(ticket.operation) <= session.withdrawn)
    }

    pub(super) fn withdraw(&mut self, is_meant: impl Fn(&Ticket) -> bool) {
        for (id, _) in self.senders.values() {
            self.endpoint.withdraw(*id, &is_meant, || {
                illegal_state("the send was withdrawn while it waited for room")
            });
        }
    }

    pub(super) fn time_out_sends(&mut self, now: Instant) {
        for (destination, (id, _)) in &self.senders {
            let full = || {
                let description = format!(
                    "the broker gave no room for {destination} in time; consume from it, or see whether the broker is short of memory or disk"
                );
                Error::new(ErrorKind::ResourceAllocation, description)
            };
            if !self.endpoint.is_between_batches(*id) {
                self.endpoint.withdraw(*id, |ticket| ticket.deadline <= now, full);
            }
        }
        self.endpoint.give_up_on_outcomes(|deadline| deadline + LONGEST_WAIT <= now);
    }
}
