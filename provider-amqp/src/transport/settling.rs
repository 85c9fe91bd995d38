//! The fate of taken messages. Backoff and dead letters are carried out here, so that they are the
//! same on every broker.

use std::collections::BTreeMap;
use std::time::Duration;

use fe2o3_amqp_types::messaging::Accepted;
use jms_core::backend::{Answer, DeadLetter, OperationId, Outcome, Reply, SessionId, Tag};
use jms_core::{Envelope, Error, ErrorKind, Result};
use tokio::time::Instant;

use super::backoffs::Behind;
use super::memory::{Key, Sighting};
use super::state::{Shared, State};
use super::{DONE, Terms, illegal_state};
use crate::protocol::{DeliveryId, LinkId, Revoked};
use crate::transport::brokers::Broker;

/// Longer than anyone waits, and short enough to add to an instant.
const LONGEST_BACKOFF: Duration = Duration::from_secs(86_400 * 365);
/// Each try counts against the broker's own delivery limit.
const AFTER_A_REFUSED_LETTER: Duration = Duration::from_secs(5);

/// A message that the application holds. It counts among its consumer's claims.
pub(super) struct Held {
    pub(super) link: LinkId,
    pub(super) session: SessionId,
    pub(super) delivery: DeliveryId,
    pub(super) envelope: Envelope,
    pub(super) key: Key,
    pub(super) count: u32,
}

/// A message on its way to its dead-letter queue.
pub(super) struct Lettering {
    original: Held,
    /// Absent if its consumer discards its dead letters.
    letter: Option<Envelope>,
}

impl State {
    pub(super) fn settle(&mut self, tags: &[Tag], outcome: &Outcome, lazy: bool) -> Answer {
        let all: Vec<_> = tags.iter().filter_map(|tag| self.held.remove(tag)).collect();
        let mut links: Vec<_> = all.iter().map(|held| held.link).collect();
        links.sort_unstable();
        links.dedup();
        let is_acknowledgement = *outcome == Outcome::Acknowledge;
        let (mut reply, mut letterings) = (Ok(Reply::Done), Vec::new());
        if is_acknowledgement {
            let are_ours = all.iter().all(|held| self.is_ours(held));
            self.accept(all);
            if !are_ours {
                return Answer::Now(Err(orphaned()));
            }
            if lazy {
                return DONE;
            }
        } else {
            for held in all {
                if matches!(outcome, Outcome::DeadLetter(_)) && self.is_dead_letter(&held) {
                    reply = Err(illegal_state(
                        "the message is in a dead-letter queue already, and stays there",
                    ));
                }
                if matches!(outcome, Outcome::DeadLetter(_)) && !self.is_ours(&held) {
                    reply = Err(orphaned());
                }
                letterings.extend(self.give_up_or_back(held, outcome));
            }
        }
        if links.is_empty() {
            return DONE;
        }
        // The answer has to come by way of the links, so they stay until then.
        links.iter().for_each(|id| self.claim(*id));
        self.answer_later(async move |shared| {
            for lettering in letterings {
                reply = reply.and(lettering.run(&shared).await.map(|()| Reply::Done));
            }
            let settled = shared.until_settled(&links).await;
            shared.with(|state| {
                if is_acknowledgement && state.has_any_ended(&links) {
                    reply = Err(orphaned());
                }
                links.iter().for_each(|id| state.let_go(*id));
            });
            settled.and(reply)
        })
    }

    fn has_any_ended(&self, links: &[LinkId]) -> bool {
        links.iter().any(|id| self.endpoint.link(*id).is_none_or(|link| link.has_ended()))
    }

    /// Whether the broker still waits for its settlement.
    pub(super) fn is_ours(&self, held: &Held) -> bool {
        self.consumers.get(&held.link).is_some_and(|one| one.unsettled.contains_key(&held.delivery))
    }

    pub(super) fn accept(&mut self, all: Vec<Held>) {
        let ours: Vec<_> = all.iter().filter(|held| self.is_ours(held)).collect();
        self.endpoint.settle(ours.iter().map(|held| held.delivery).collect(), &Accepted {}.into());
        self.settlements += 1;
        ours.iter().for_each(|held| self.await_confirmation((held.key, held.count)));
        all.iter().for_each(|held| self.conclude(held, true));
    }

    /// For a delivery that has just been settled. RabbitMQ flags by itself what comes again.
    pub(super) fn await_confirmation(&mut self, sighting: Sighting) {
        if self.broker != Broker::RabbitMq {
            self.unconfirmed.add(self.settlements, sighting);
        }
    }

    /// The message has been acknowledged, or else the broker has put it back.
    pub(super) fn conclude(&mut self, held: &Held, is_consumed: bool) {
        let consumer = self.consumers.get_mut(&held.link);
        if consumer.and_then(|one| one.unsettled.remove(&held.delivery)).is_some() && is_consumed {
            held.key.forget();
        }
        self.let_go(held.link);
    }

    pub(super) fn revoke(&mut self, revoked: &Revoked) {
        for (id, consumer) in &mut self.consumers {
            consumer.give_up(|delivery| revoked.has(delivery));
            self.endpoint.stirred.push(*id);
        }
    }

    fn claim(&mut self, id: LinkId) {
        self.consumers.entry(id).and_modify(|consumer| consumer.claims += 1);
    }

    pub(super) fn let_go(&mut self, id: LinkId) {
        if let Some(consumer) = self.consumers.get_mut(&id) {
            consumer.claims -= 1;
            if consumer.is_closed {
                self.endpoint.stirred.push(id);
            }
        }
    }

    fn is_dead_letter(&self, held: &Held) -> bool {
        self.options.policies.is_dead_letter_queue(&held.envelope.headers().destination)
    }

    pub(super) fn give_up_or_back(&mut self, held: Held, outcome: &Outcome) -> Option<Lettering> {
        if !self.is_ours(&held) {
            self.let_go(held.link);
            return None;
        }
        let is_dead_letter = self.is_dead_letter(&held);
        let consumer = self.consumers.get_mut(&held.link)?;
        let policy = consumer.redelivery;
        let is_spent = policy.max_deliveries.is_some_and(|limit| held.count >= limit);
        let wait = match outcome {
            Outcome::DeadLetter(reason) if !is_dead_letter => {
                return Some(self.dead_letter(held, reason));
            }
            Outcome::Release => None,
            _ if is_spent => return Some(self.dead_letter(held, DeadLetter::AT_THE_LIMIT)),
            Outcome::RetryAfter(wait) => Some(*wait),
            _ => Some(policy.delay_after(held.count)),
        };
        consumer.note_failures(held.key, held.count - u32::from(wait.is_none()));
        let link = held.link;
        match wait {
            Some(wait) if wait.is_zero() => consumer.give_back(held.delivery, true),
            Some(wait) => {
                let behind = consumer.behind(&held.envelope);
                self.back_off(&held, Instant::now() + wait.min(LONGEST_BACKOFF), true, behind);
            }
            None => consumer.release(held),
        }
        self.endpoint.stirred.push(link);
        self.let_go(link);
        None
    }

    /// Returns a message whose commit or dead letter has failed.
    pub(super) fn return_failed(&mut self, held: &Held, operation: OperationId) {
        let is_ours = self.is_ours(held);
        if let Some(consumer) = self.consumers.get_mut(&held.link).filter(|_| is_ours) {
            consumer.note_failures(held.key, held.count);
            if operation == Lettering::OPERATION {
                self.back_off(held, Instant::now() + AFTER_A_REFUSED_LETTER, true, Behind::Nothing);
            } else {
                consumer.give_back(held.delivery, true);
            }
        }
        self.endpoint.stirred.push(held.link);
        self.let_go(held.link);
    }

    pub(super) fn dead_letter(&mut self, original: Held, reason: &str) -> Lettering {
        let consumer = self.consumers.get(&original.link);
        let terms = consumer.map(|consumer| &consumer.terms);
        let letter = (consumer.is_none_or(|consumer| !consumer.discards_dead_letters))
            .then(|| self.letter_of(&original.envelope, terms, reason, original.count));
        *self.unfinished.entry(original.session).or_default() += 1;
        Lettering { original, letter }
    }

    pub(super) fn letter_of(
        &self,
        original: &Envelope,
        terms: Option<&Terms>,
        reason: &str,
        deliveries: u32,
    ) -> Envelope {
        let source = terms.map_or(&original.headers().destination, |terms| &terms.destination);
        let client_id = self.shared.upgrade().and_then(|shared| shared.identity.client_id.clone());
        let mut letter = DeadLetter::new(reason, deliveries);
        letter.queue = self.options.policies.for_destination(source).dead_letter_queue.as_ref();
        letter.subscription = terms.and_then(|terms| terms.name());
        letter.client_id = client_id.as_deref();
        letter.of(original)
    }

    pub(super) fn finish_work_of(&mut self, session: SessionId) {
        self.unfinished.entry(session).and_modify(|count| *count -= 1);
        self.unfinished.retain(|_, count| *count > 0);
    }

    pub(super) fn close_session(&mut self, session: SessionId) {
        self.sessions.remove(&session);
        self.attaching.retain(|_, owner| *owner != session);
        self.withdraw(|ticket| {
            ticket.session == session && ticket.operation != Lettering::OPERATION
        });
        let is_own =
            |id| self.consumers.get(id).is_some_and(|consumer| consumer.session == session);
        let own =
            self.open_consumers.iter().filter(|(_, id)| is_own(id)).map(|(consumer, _)| *consumer);
        own.collect::<Vec<_>>().into_iter().for_each(|consumer| self.close_consumer(consumer));
        let (own, others): (BTreeMap<_, _>, _) = std::mem::take(&mut self.held)
            .into_iter()
            .partition(|(_, held)| held.session == session);
        self.held = others;
        for held in own.into_values() {
            if let Some(lettering) =
                self.give_up_or_back(held, &Outcome::RetryAfter(Duration::ZERO))
            {
                self.spawn(async |shared| drop(lettering.run(&shared).await));
            }
        }
    }
}

pub(super) fn orphaned() -> Error {
    Error::new(
        ErrorKind::Interrupted,
        "the broker has taken the message back, since it ended the consumer or the message was held \
         too long, so it may be delivered again",
    )
}

impl Lettering {
    /// No send or transaction has it.
    pub(super) const OPERATION: OperationId = OperationId(u64::MAX);

    /// If it fails, the message goes back to where it was.
    pub(super) async fn run(self, shared: &Shared) -> Result<()> {
        let Self { original, letter } = self;
        let session = original.session;
        let Some(letter) = letter else {
            shared.with(|state| {
                state.accept(vec![original]);
                state.finish_work_of(session);
            });
            return Ok(());
        };
        let (id, to) = (letter.headers().message_id.clone(), letter.headers().destination.clone());
        let lettered = if shared.broker == Broker::Artemis {
            shared.transact(session, Self::OPERATION, &[letter], vec![original]).await
        } else {
            let sent = shared.send_all(session, Self::OPERATION, &[letter], None).await;
            shared.with(|state| {
                if sent.is_ok() {
                    state.accept(vec![original])
                } else {
                    state.return_failed(&original, Self::OPERATION)
                }
            });
            sent
        };
        shared.with(|state| state.finish_work_of(session));
        match &lettered {
            Ok(()) => tracing::warn!(%id, %to, "dead-lettered"),
            Err(error) => tracing::error!(%id, %to, %error, "a message cannot be dead-lettered"),
        }
        lettered
    }
}

impl Shared {
    /// Waits until what is to go back on these links has been sent, and dealt with.
    pub(super) async fn until_settled(&self, links: &[LinkId]) -> Result<()> {
        self.until(|state| {
            links
                .iter()
                .filter_map(|id| state.consumers.get(id))
                .all(|one| one.is_recalled())
                .then_some(())
        })
        .await?;
        self.until_dealt_with(links).await
    }

    /// AMQP confirms no settlement, so this asks for something that the broker answers only after them.
    pub(super) async fn until_dealt_with(&self, links: &[LinkId]) -> Result<()> {
        match self.broker {
            Broker::Artemis => self.barrier().await,
            Broker::RabbitMq => {
                let tickets: Vec<_> = self.with(|state| {
                    links.iter().map(|id| (*id, state.endpoint.ask_for_echo(*id))).collect()
                });
                self.until(|state| {
                    let has_echoed = |(id, ticket): &(LinkId, u64)| {
                        state.endpoint.link(*id).is_none_or(|link| {
                            link.has_echoed(*ticket)
                                || (link.has_ended() && state.endpoint.failure.is_none())
                        })
                    };
                    tickets.iter().all(has_echoed).then_some(())
                })
                .await
            }
            Broker::Other => Ok(()),
        }
    }
}
