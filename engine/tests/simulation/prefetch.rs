//! The consumers' side of prefetching: leases, buffers, recalls, and a client that dies with them.
//!
//! The model hears of a message only when it leaves its buffer, so each promise is checked as the
//! application would see it.

use std::collections::VecDeque;

use jms_core::backend::{Command, ConsumerId, Credit, Fetch, Outcome, Reply, Tag, Transfer};
use jms_core::{ErrorKind, Priority, Result};

use crate::clients::{Awaited, Consumer, SLOTS, World};
use crate::coverage::Event;
use crate::plan::MAX_DELIVERIES;
use crate::queues::Queue;

#[derive(Default)]
pub(crate) struct Buffer {
    pub(crate) messages: VecDeque<Transfer>,
    pub(crate) unseen_from: u64,
    pub(crate) is_leased: bool,
    /// Rises at each stop. Replies to earlier commands are ignored.
    pub(crate) epoch: u64,
}

impl World {
    pub(crate) fn buffer(&mut self, consumer: ConsumerId) -> &mut Buffer {
        self.buffers.entry(consumer).or_default()
    }

    pub(crate) fn lease(&mut self, consumer: Consumer) {
        let buffer = self.buffer(consumer.id);
        buffer.is_leased = true;
        let awaited = Awaited::Lease(consumer, buffer.epoch);
        self.call(Command::Lease { consumer: consumer.id, priority: Priority::DEFAULT }, awaited);
    }

    pub(crate) fn read_recall(&mut self, consumer: Consumer, reply: Result<Reply>) {
        match reply {
            Ok(Reply::AskAgain) => {
                self.coverage.count(Event::AskedForAcknowledgements);
                self.lease(consumer);
            }
            Ok(Reply::Done) => {
                let had_any = !self.buffer(consumer.id).messages.is_empty();
                self.coverage.count_if(had_any, Event::PrefetchRecalled);
                self.stop_fetching(consumer.id);
            }
            Err(error)
                if error.kind() == ErrorKind::Unsupported && consumer.queue == Queue::Lossy =>
            {
                self.buffer(consumer.id).is_leased = false;
            }
            other => panic!("the lease of {consumer:?} was answered with {other:?}"),
        }
    }

    pub(crate) fn stop_fetching(&mut self, consumer: ConsumerId) {
        let buffer = self.buffer(consumer);
        let (unseen_from, epoch) = (buffer.unseen_from, buffer.epoch + 1);
        *buffer = Buffer { unseen_from, epoch, ..Buffer::default() };
        let stop = Command::StopFetching { consumer, unseen_from: Tag(unseen_from) };
        self.call(stop, Awaited::Done(vec![]));
    }

    /// Takes the next message from the buffer, or fetches with credit if that is empty.
    pub(crate) fn receive(&mut self, consumer: Consumer, mut fetch: Fetch) {
        let (now, buffer) = (self.host.now.wall, self.buffer(consumer.id));
        let Some(next) = buffer.messages.pop_front() else {
            if buffer.is_leased {
                fetch.credit = Credit { messages: 6, bytes: self.dice.pick(&[2 << 10, u32::MAX]) };
            }
            self.acknowledge_with(consumer, &mut fetch);
            return self.fetch(consumer, fetch);
        };
        if next.envelope.headers().is_expired_at(now) {
            return self.stop_fetching(consumer.id);
        }
        self.coverage.count(Event::Prefetched);
        self.read_delivery(consumer, &next);
    }

    fn acknowledge_with(&mut self, consumer: Consumer, fetch: &mut Fetch) {
        if self.dice.one_in(2) {
            return;
        }
        let (change, session) = (self.model.begin(), &mut self.sessions[consumer.slot]);
        let own: Vec<_> = session.held.extract_if(.., |one| one.consumer == consumer.id).collect();
        session.lazy.push(change);
        own.iter().for_each(|holding| self.note_outcome(holding, &Outcome::Acknowledge, change));
        self.coverage.count_if(!own.is_empty(), Event::AcknowledgedInFetch);
        fetch.acknowledged = own.iter().map(|holding| holding.tag).collect();
    }

    /// Ends the connection with its sessions open, and makes another. Whatever it had is flagged.
    pub(crate) fn die(&mut self) {
        let change = self.model.begin();
        for consumer in self.consumers.clone() {
            let buffer = self.buffer(consumer.id);
            buffer.epoch += 1;
            for unseen in std::mem::take(&mut buffer.messages) {
                let key = self.model.identify(consumer.queue, &unseen.envelope);
                let copy = self.model.copies.get_mut(&key).unwrap();
                if consumer.queue == Queue::Dead {
                    copy.note_dead();
                }
                copy.handovers += 1;
                copy.least_counts.push((change, 2));
                self.coverage.count(Event::DiedWithPrefetched);
            }
        }
        let mut confirms = vec![change];
        for slot in 0..SLOTS {
            confirms.append(&mut self.sessions[slot].lazy);
            for mut holding in std::mem::take(&mut self.sessions[slot].held) {
                // Only a message that was in doubt already can lose its last attempt.
                holding.last_attempt &= holding.count > MAX_DELIVERIES;
                self.note_outcome(&holding, &Outcome::Retry, change);
            }
        }
        self.forget_consumers(|_| true);
        self.call(Command::Close, Awaited::Done(confirms));
        self.host.connect_again();
        self.sessions = (0..SLOTS).map(|_| self.open_session()).collect();
    }
}
