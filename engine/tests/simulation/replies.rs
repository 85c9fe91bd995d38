//! Checks each reply of the running engine against the model, and notes what it promises.

use jms_core::backend::{Outcome, Reply, Transfer};
use jms_core::{Error, ErrorKind, Result};

use crate::clients::{Awaited, Consumer, Holding, World};
use crate::coverage::Event;
use crate::model::{Change, CopyKey};
use crate::plan::MAX_DELIVERIES;
use crate::queues::Queue;

impl World {
    pub(crate) fn read_replies(&mut self) {
        while let Some((ticket, reply)) = self.host.next_reply() {
            self.note(|| match &reply {
                Ok(Reply::Fetched(offers)) => format!("reply {ticket}: {} taken", offers.len()),
                Ok(reply) => format!("reply {ticket}: {reply:?}"),
                Err(error) => format!("reply {ticket}: {error}"),
            });
            let awaited = self.awaited.remove(&ticket).expect("a command has one reply");
            self.read_reply(awaited, reply);
        }
    }

    fn read_reply(&mut self, awaited: Awaited, reply: Result<Reply>) {
        match (awaited, reply) {
            (_, Err(error)) if error.kind() == ErrorKind::OutcomeUnknown => {
                assert!(!self.host.is_healthy(), "a healthy engine said: {error}");
            }
            // What a client gives back as the engine fails.
            (Awaited::Done(changes), Err(_)) if changes.is_empty() && !self.host.is_healthy() => {}
            (Awaited::Done(changes), Ok(Reply::Done)) => {
                changes.into_iter().for_each(|change| self.model.confirm(change));
            }
            (Awaited::Send { change, .. } | Awaited::Commit { change, .. }, Ok(Reply::Done)) => {
                self.model.confirm(change);
            }
            (Awaited::Send { change, .. }, Ok(Reply::Duplicate)) => {
                let token = self.model.tokens.iter().find(|one| one.unanswered.contains(&change));
                let is_repeat = token.is_some_and(|token| token.remembered);
                assert!(is_repeat, "{change:?} was dropped, but repeats nothing that is safe");
                self.coverage.count(Event::RepeatDropped);
                self.model.refuse(change);
            }
            (Awaited::Send { change, .. }, Err(error)) => self.read_refusal(change, &error),
            (Awaited::Commit { change, acknowledged, .. }, Err(error)) => {
                self.read_refusal(change, &error);
                let rollback = self.model.begin();
                for holding in &acknowledged {
                    self.note_outcome(holding, &Outcome::Retry, rollback);
                }
            }
            (Awaited::Fetch(consumer, _, epoch) | Awaited::Lease(consumer, epoch), _)
                if epoch != self.buffer(consumer.id).epoch => {}
            (Awaited::Lease(consumer, _), reply) => self.read_recall(consumer, reply),
            (Awaited::Fetch(..), Ok(Reply::AskAgain)) => {}
            (Awaited::Fetch(consumer, fetch, _), Ok(Reply::Fetched(transfers))) => {
                let (demanded, ahead) =
                    transfers.split_at(transfers.len().min(fetch.demand as usize));
                assert!(ahead.len() <= fetch.credit.messages as usize, "{fetch:?} got too many");
                demanded.iter().for_each(|transfer| self.read_delivery(consumer, transfer));
                self.buffer(consumer.id).messages.extend(ahead.iter().cloned());
            }
            (awaited, reply) => panic!("{awaited:?} was answered with {reply:?}"),
        }
    }

    fn read_refusal(&mut self, change: Change, error: &Error) {
        match error.kind() {
            _ if !self.host.is_healthy() => {}
            ErrorKind::ResourceAllocation if error.to_string().contains("disk is full") => {
                assert!(self.plan.capacity.is_some(), "a disk with no limit was full");
                self.coverage.count(Event::RefusedByFullDisk);
            }
            ErrorKind::ResourceAllocation => self.coverage.count(Event::RefusedByBound),
            ErrorKind::IllegalState => self.coverage.count(Event::Withdrawn),
            _ => panic!("{change:?} was refused with {error:?}"),
        }
        self.model.refuse(change);
    }

    pub(crate) fn read_delivery(&mut self, consumer: Consumer, offer: &Transfer) {
        let key = self.model.identify(consumer.queue, &offer.envelope);
        let Transfer { tag, delivery_count: count, last_attempt, .. } = *offer;
        self.note(|| format!("  {key:?} with count {count} as {tag:?}"));
        let sent = &self.model.messages[key.1];
        assert!(self.model.is_confirmed(sent.change), "{key:?} was delivered before it was safe");
        assert!(consumer.filter.passes(sent.red), "{key:?} does not match the selector");
        if consumer.queue != Queue::Dead {
            self.check_turn(consumer, key);
            // A crash adds one to the count, but spends no attempt.
            let counts = if last_attempt {
                MAX_DELIVERIES..MAX_DELIVERIES + 2
            } else {
                1..MAX_DELIVERIES + 1
            };
            assert!(counts.contains(&count), "{key:?} has count {count}; last: {last_attempt}");
        }

        let copy = self.model.copies.get_mut(&key).unwrap();
        assert!(!copy.held && copy.acknowledged_by.is_none(), "{key:?} came twice: {copy:?}");
        if consumer.queue == Queue::Dead {
            assert!(copy.may_be_dead(), "{key:?} was dead-lettered for no reason: {copy:?}");
            copy.note_dead();
        } else {
            let has_left = copy.dead || copy.dead_lettered_by.or(copy.unsubscribed_by).is_some();
            assert!(!has_left, "{key:?} had left its queue: {copy:?}");
        }
        (copy.held, copy.optional, copy.handovers) = (true, false, copy.handovers + 1);
        assert_eq!(count, copy.handovers, "{key:?} has the wrong delivery count");

        self.buffer(consumer.id).unseen_from = tag.0 + 1;
        let holding = Holding { tag, consumer: consumer.id, key, count, last_attempt };
        self.sessions[consumer.slot].held.push(holding);
    }

    /// The message is within its times, and has overtaken nothing.
    fn check_turn(&self, consumer: Consumer, (queue, number): CopyKey) {
        let (model, now) = (&self.model, self.host.now.wall);
        let sent = &model.messages[number];
        assert!(!model.is_expired(number, now), "{number} was delivered after it expired");
        assert!(sent.envelope.headers().delivery_time <= now, "{number} was delivered early");
        let is_alone = self.consumers.iter().filter(|one| one.queue == queue).count() == 1;
        let is_in_order = self.plan.keep_order && is_alone;
        // Where order is kept, a message with no group also waits for those before it.
        let waits_in_line = self.plan.keep_order
            && (model.copies.iter())
                .any(|(key, copy)| key.0 == queue && copy.backs_off_until > now);
        for (other, copy) in model.surely_waiting(queue, consumer.filter, now) {
            let waiting = &model.messages[other];
            let is_for_this_consumer = match waiting.envelope.message().group() {
                None if sent.envelope.message().group().is_none() && is_in_order => true,
                None => copy.backs_off_until <= now && !waits_in_line,
                group => group == sent.envelope.message().group() && waiting.red == sent.red,
            };
            let overtook = is_for_this_consumer && model.must_precede(other, number);
            assert!(!overtook, "{number} overtook {other} in {queue:?}");
        }
    }

    /// For when every wait has had time to end: only a fetch with nothing to take may still wait.
    pub(crate) fn check_all_answered(&self) {
        for awaited in self.awaited.values() {
            let consumer = match awaited {
                Awaited::Fetch(consumer, fetch, _) if fetch.waits() => consumer,
                Awaited::Lease(..) => continue,
                _ => panic!("{awaited:?} was never answered"),
            };
            let missed = self
                .model
                .surely_waiting(consumer.queue, consumer.filter, self.host.now.wall)
                .find(|(one, _)| self.model.messages[*one].envelope.message().group().is_none());
            assert!(missed.is_none(), "{consumer:?} was not woken for {missed:?}");
        }
    }
}
