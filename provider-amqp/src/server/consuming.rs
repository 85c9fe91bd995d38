//! A client's consumers: its credit becomes fetches, and its outcomes become settlements.

use std::time::Duration;

use fe2o3_amqp_types::messaging::{DeliveryState, Modified, Outcome as Verdict};
use fe2o3_amqp_types::performatives::Disposition;
use jms_core::backend::{
    Answer, Attach, Command, ConsumerId, Fetch, LastAttempts, Outcome, Reply, SessionId, Tag,
    Transfer, Wait,
};
use jms_core::internal::shortened_reason;
use jms_core::{Capability, Envelope, Error, ErrorKind, Result};

use super::addresses::Clients;
use super::connection::{Call, Connection};
use crate::mapping::{self, Extras};
use crate::protocol::{Held, LinkId};

/// Enough to share a write among many messages, and few enough to leave some for other consumers.
const MOST_DEMAND: u32 = 256;

pub(super) struct Consumer {
    session: SessionId,
    id: ConsumerId,
    /// The name of its subscription, if that is durable.
    subscription: Option<String>,
    is_presettled: bool,
    /// What the client has been sent, and the provider not yet been told the fate of.
    held: usize,
    held_bytes: usize,
    /// The lowest tag that the client cannot have been sent.
    next_tag: Tag,
    fetch: Option<Wait>,
    /// Whether that fetch had no answer at once.
    is_waiting: bool,
    /// Counts its fetches, to tell the reply of one that was stopped.
    round: u64,
    /// Whether it gets no more until it has settled some.
    is_blocked: bool,
}

impl Consumer {
    pub(super) fn new(attach: &Attach, is_presettled: bool) -> Self {
        let durable = attach.subscription.as_ref().filter(|kind| kind.is_durable());
        Self {
            session: attach.session,
            id: attach.consumer,
            subscription: durable.and_then(|kind| kind.name()).map(str::to_owned),
            is_presettled,
            held: 0,
            held_bytes: 0,
            next_tag: Tag(0),
            fetch: None,
            is_waiting: false,
            round: 0,
            is_blocked: false,
        }
    }

    fn stop_fetching(&mut self) -> Command {
        (self.fetch, self.round) = (None, self.round + 1);
        Command::StopFetching { consumer: self.id, unseen_from: self.next_tag }
    }
}

impl Connection<'_> {
    pub(super) fn serve_consumer(&mut self, link: LinkId) -> Result<()> {
        let (Some(consumer), Some(own)) = (self.consumers.get_mut(&link), self.endpoint.link(link))
        else {
            return Ok(());
        };
        let (credit, drains, limits) =
            (own.credit(), own.is_drained_by_client(), &self.core.limits);
        if consumer.fetch == Some(Wait::ForNotice) && (drains || credit == 0) {
            self.transport.call(consumer.stop_fetching());
        }
        if consumer.fetch.is_some() {
            return Ok(());
        }
        let room = limits.max_unacknowledged.saturating_sub(consumer.held);
        consumer.is_blocked = room == 0 || consumer.held_bytes >= limits.max_unacknowledged_bytes;
        if credit == 0 || consumer.is_blocked {
            self.endpoint.finish_drain(link);
            return Ok(());
        }
        let mut fetch = Fetch::new(consumer.id, credit.min(room.min(MOST_DEMAND as usize) as u32));
        fetch.wait = if drains { Wait::No } else { Wait::ForNotice };
        // So that a poison message takes none of a transaction's others with it.
        fetch.last_attempts = match (self.is_transacted, consumer.held) {
            (false, _) => LastAttempts::Mixed,
            (true, 0) => LastAttempts::Alone,
            (true, _) => LastAttempts::Withheld,
        };
        (consumer.fetch, consumer.round) = (Some(fetch.wait), consumer.round + 1);
        let answer = self.transport.call(Command::Fetch(fetch));
        consumer.is_waiting = matches!(answer, Answer::Later(_));
        let round = consumer.round;
        self.follow(answer, Call::Fetch { link, round })
    }

    pub(super) fn on_fetched(
        &mut self,
        link: LinkId,
        round: u64,
        reply: Result<Reply>,
    ) -> Result<()> {
        let Some(consumer) = self.consumers.get_mut(&link).filter(|one| one.round == round) else {
            return Ok(());
        };
        let has_waited = consumer.fetch.take() != Some(Wait::No);
        let was_woken = std::mem::take(&mut consumer.is_waiting);
        let served = match reply {
            Ok(Reply::Fetched(transfers)) if !transfers.is_empty() => {
                self.deliver(link, &transfers)?
            }
            // It has stopped short of a last attempt.
            Ok(Reply::Fetched(_)) if has_waited && consumer.held > 0 => {
                consumer.is_blocked = true;
                if !self.endpoint.link(link).is_some_and(|own| own.is_drained_by_client()) {
                    return Ok(());
                }
                Ok(())
            }
            Ok(Reply::Fetched(_)) if !has_waited => {
                self.endpoint.finish_drain(link);
                Ok(())
            }
            Ok(Reply::AskAgain) if was_woken => {
                self.make_due_first(link);
                Ok(())
            }
            reply => reply.map(drop),
        };
        match served {
            Ok(()) => self.make_due(link),
            Err(error) => {
                self.end_consumer(link)?;
                self.endpoint.expel(link, &error);
            }
        }
        Ok(())
    }

    /// The inner error ends the link.
    fn deliver(&mut self, link: LinkId, transfers: &[Transfer]) -> Result<Result<()>> {
        let (now, mut presettled) = (self.transport.wall_clock(), Vec::new());
        let mut outcome = Ok(());
        for Transfer { envelope, tag, delivery_count, .. } in transfers {
            let has_credit = self.endpoint.link(link).is_some_and(|own| own.credit() > 0);
            let payload = has_credit
                .then(|| self.payload_for(link, envelope, *delivery_count, now))
                .transpose();
            let Some(consumer) = self.consumers.get_mut(&link) else { break };
            let Ok(Some(payload)) = payload else {
                self.transport.call(consumer.stop_fetching());
                outcome = payload.map(drop);
                break;
            };
            let held = Held {
                tag: *tag,
                expiration: envelope.headers().expiration,
                bytes: envelope.footprint(),
            };
            (consumer.held, consumer.held_bytes) =
                (consumer.held + 1, consumer.held_bytes + held.bytes);
            consumer.next_tag = Tag(tag.0 + 1);
            self.endpoint.deliver(
                link,
                &payload,
                consumer.is_presettled,
                (!consumer.is_presettled).then_some(held),
            );
            presettled.extend(consumer.is_presettled.then_some((link, held)));
        }
        if let Some(session) = self.consumers.get(&link).map(|consumer| consumer.session)
            && !presettled.is_empty()
        {
            self.settle(session, &presettled, Outcome::Acknowledge, None)?;
        }
        Ok(outcome)
    }

    pub(super) fn payload_for(
        &self,
        link: LinkId,
        envelope: &Envelope,
        delivery_count: u32,
        now: u64,
    ) -> Result<Vec<u8>> {
        let extras = Extras { now, origin: None, failures: delivery_count.saturating_sub(1) };
        let payload = mapping::write(envelope, extras, &Clients)?;
        if self.endpoint.link(link).is_some_and(|own| own.takes(payload.len())) {
            return Ok(payload);
        }
        let description = format!(
            "the next message has {} bytes, which is over the link's max-message-size",
            payload.len()
        );
        Err(Error::new(ErrorKind::LimitExceeded, description)
            .with_code("amqp:link:message-size-exceeded"))
    }

    pub(super) fn wake_blocked_consumers(&mut self) {
        let blocked =
            self.consumers.iter().filter(|(_, one)| one.is_blocked).map(|(link, _)| *link);
        blocked.collect::<Vec<_>>().into_iter().for_each(|link| self.make_due(link));
    }

    pub(super) fn let_go(&mut self, link: LinkId, held: Held) {
        let Some(consumer) = self.consumers.get_mut(&link) else { return };
        (consumer.held, consumer.held_bytes) =
            (consumer.held - 1, consumer.held_bytes - held.bytes);
        if consumer.is_blocked {
            self.make_due(link);
        }
    }

    /// With `awaited`, the client is told when the outcome is safe.
    pub(super) fn settle(
        &mut self,
        session: SessionId,
        held: &[(LinkId, Held)],
        outcome: Outcome,
        awaited: Option<(u16, Disposition)>,
    ) -> Result<()> {
        held.iter().for_each(|(link, one)| self.let_go(*link, *one));
        let (tags, lazy) = (held.iter().map(|(_, one)| one.tag).collect(), awaited.is_none());
        let awaited =
            awaited.map(|(channel, disposition)| (channel, session, Box::new(disposition)));
        self.call(Command::Settle { session, tags, outcome, lazy }, Call::Settle(awaited))
    }

    pub(super) fn on_outcome(
        &mut self,
        channel: u16,
        mut held: Vec<(LinkId, Held)>,
        disposition: Disposition,
    ) -> Result<()> {
        let Some(&session) = self.sessions.get(&channel).filter(|_| !held.is_empty()) else {
            if !disposition.settled {
                self.endpoint.agree(channel, disposition);
            }
            return Ok(());
        };
        let verdict = match disposition.state.clone() {
            Some(DeliveryState::Accepted(one)) => Some(Verdict::Accepted(one)),
            Some(DeliveryState::Rejected(one)) => Some(Verdict::Rejected(one)),
            Some(DeliveryState::Released(one)) => Some(Verdict::Released(one)),
            Some(DeliveryState::Modified(one)) => Some(Verdict::Modified(one)),
            Some(DeliveryState::TransactionalState(state)) => match state.outcome {
                Some(Verdict::Accepted(_))
                    if self.transactions.acknowledge(&state.txn_id, session, &held) =>
                {
                    return self.on_outcome(channel, Vec::new(), disposition);
                }
                Some(Verdict::Accepted(_)) => None,
                other => other,
            },
            _ => None,
        };
        let outcome = match verdict {
            Some(Verdict::Accepted(_)) => Outcome::Acknowledge,
            Some(Verdict::Rejected(rejected)) => {
                let said = rejected.error.and_then(|error| error.description);
                self.giving_up(said.as_deref().unwrap_or("its consumer rejected it"))
            }
            Some(Verdict::Modified(Modified { undeliverable_here: Some(true), .. })) => {
                // That is also how Qpid JMS returns what has expired in its buffer.
                let (now, expired) = (self.transport.wall_clock(), &mut Vec::new());
                expired.extend(held.extract_if(.., |(_, one)| (1..=now).contains(&one.expiration)));
                self.settle(session, expired, Outcome::Release, None)?;
                self.giving_up("its consumer called it undeliverable")
            }
            Some(
                Verdict::Released(_)
                | Verdict::Modified(Modified { delivery_failed: None | Some(false), .. }),
            ) => Outcome::Release,
            _ => Outcome::Retry,
        };
        self.settle(
            session,
            &held,
            outcome,
            (!disposition.settled).then_some((channel, disposition)),
        )
    }

    fn giving_up(&self, reason: &str) -> Outcome {
        if self.offers(Capability::RedeliveryControl) {
            Outcome::DeadLetter(shortened_reason(reason).to_owned())
        } else {
            Outcome::Retry
        }
    }

    /// Gives the provider's answer, and the name of the consumer's durable subscription.
    pub(super) fn end_consumer(
        &mut self,
        link: LinkId,
    ) -> Result<Option<(Answer, Option<String>)>> {
        let Some(mut consumer) = self.consumers.remove(&link) else { return Ok(None) };
        self.transport.call(consumer.stop_fetching());
        let held: Vec<_> =
            self.endpoint.take_held(link).into_iter().map(|one| (link, one)).collect();
        // Most of it was only prefetched, so it spends no attempt. It is flagged if it may have been seen.
        let outcome = match (self.reports_what_it_saw, self.offers(Capability::Snoozing)) {
            (true, _) => Outcome::Release,
            (false, true) => Outcome::Snooze(Duration::ZERO),
            (false, false) => Outcome::Retry,
        };
        if !held.is_empty() {
            self.settle(consumer.session, &held, outcome, None)?;
        }
        Ok(Some((
            self.transport.call(Command::Detach { consumer: consumer.id }),
            consumer.subscription,
        )))
    }
}
