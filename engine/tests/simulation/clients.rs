//! The commands that clients give, each noted in the model first.

use std::collections::BTreeMap;
use std::time::Duration;

use jms_core::backend::{
    Command, Commit, ConsumerId, Fetch, OperationId, Outcome, Outgoing, RecordChange, SessionId,
    Tag,
};
use jms_engine::{Engine, EngineAccess};

use crate::coverage::{Coverage, Event};
use crate::host::{Host, Ticket};
use crate::journal_support::Dice;
use crate::model::{Change, CopyKey, Model};
use crate::plan::{LONGEST_WAIT_MILLIS, Plan};
use crate::prefetch::Buffer;
use crate::queues::{Filter, Queue};

/// Sessions that are open at a time. A closed one is replaced in its slot.
pub(crate) const SLOTS: usize = 3;

pub(crate) struct Session {
    pub(crate) id: SessionId,
    pub(crate) held: Vec<Holding>,
    /// What its close confirms.
    pub(crate) lazy: Vec<Change>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Holding {
    pub(crate) tag: Tag,
    pub(crate) consumer: ConsumerId,
    pub(crate) key: CopyKey,
    pub(crate) count: u32,
    pub(crate) last_attempt: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Consumer {
    pub(crate) id: ConsumerId,
    pub(crate) slot: usize,
    pub(crate) queue: Queue,
    pub(crate) filter: Filter,
}

/// What a reply will mean.
#[derive(Debug)]
pub(crate) enum Awaited {
    /// It cannot be refused, and confirms these.
    Done(Vec<Change>),
    Send {
        change: Change,
        session: SessionId,
        operation: OperationId,
    },
    Commit {
        change: Change,
        slot: usize,
        acknowledged: Vec<Holding>,
    },
    /// Each with the epoch of the consumer's buffer.
    Fetch(Consumer, Fetch, u64),
    Lease(Consumer, u64),
}

/// The engine, its clients, and what they know.
pub(crate) struct World {
    pub(crate) host: Host,
    pub(crate) plan: Plan,
    pub(crate) dice: Dice,
    pub(crate) model: Model,
    pub(crate) coverage: Coverage,
    pub(crate) trace: Option<Vec<String>>,
    pub(crate) sessions: Vec<Session>,
    pub(crate) consumers: Vec<Consumer>,
    pub(crate) buffers: BTreeMap<ConsumerId, Buffer>,
    pub(crate) awaited: BTreeMap<Ticket, Awaited>,
    /// Tokens of sends whose outcome a crash hid.
    pub(crate) to_retry: Vec<usize>,
    /// What clients do between the journal writer's steps, as other threads would.
    pub(crate) meanwhile: Option<fn(&mut Self)>,
}

impl World {
    pub(crate) fn note(&mut self, line: impl FnOnce() -> String) {
        if let Some(trace) = &mut self.trace {
            let line = format!("{:>6} {}", self.host.now.wall % 1_000_000, line());
            println!("{line}");
            trace.push(line);
        }
    }

    /// Forgets the clients of the process before, and opens new sessions.
    pub(crate) fn start_clients(&mut self) {
        self.consumers.clear();
        self.buffers.clear();
        self.awaited.clear();
        self.sessions = (0..SLOTS).map(|_| self.open_session()).collect();
    }

    pub(crate) fn open_session(&mut self) -> Session {
        let id = SessionId(self.host.next_number());
        self.call(Command::OpenSession { session: id }, Awaited::Done(vec![]));
        Session { id, held: Vec::new(), lazy: Vec::new() }
    }

    pub(crate) fn call(&mut self, command: Command, awaited: Awaited) {
        let what = self.trace.is_some().then(|| match &command {
            Command::Send { .. } | Command::Commit(_) | Command::Fetch(_) => format!("{awaited:?}"),
            other => format!("{other:?} for {awaited:?}"),
        });
        let ticket = self.host.call(command);
        self.note(|| format!("call {ticket}: {}", what.unwrap_or_default()));
        self.awaited.insert(ticket, awaited);
        self.read_replies();
    }

    pub(crate) fn pass_time(&mut self, millis: u64) {
        self.host.pass_time(millis);
        self.read_replies();
    }

    pub(crate) fn send(&mut self, slot: usize, change: Change, outgoing: Outgoing) {
        let (session, operation) = (self.sessions[slot].id, OperationId(self.host.next_number()));
        let command = Command::Send { session, operation, outgoing };
        self.call(command, Awaited::Send { change, session, operation });
    }

    pub(crate) fn commit(
        &mut self,
        slot: usize,
        change: Change,
        sends: Vec<Outgoing>,
        records: Vec<RecordChange>,
    ) {
        let acknowledged = std::mem::take(&mut self.sessions[slot].held);
        for holding in &acknowledged {
            self.model.copies.get_mut(&holding.key).unwrap().acknowledged_by = Some(change);
        }
        self.model.unanswered_records.extend(records.iter().map(|one| (change, one.clone())));
        let mut commit = Commit::new(self.sessions[slot].id, OperationId(self.host.next_number()));
        commit.acknowledged = acknowledged.iter().map(|holding| holding.tag).collect();
        (commit.sends, commit.records) = (sends, records);
        self.call(
            Command::Commit(Box::new(commit)),
            Awaited::Commit { change, slot, acknowledged },
        );
    }

    pub(crate) fn attach(&mut self, slot: usize, queue: Queue, filter: Filter) -> Consumer {
        let mut confirms = Vec::new();
        let before = self.model.subscriptions.get(&queue).copied();
        if !queue.is_queue() && before != Some(filter) {
            self.coverage.count_if(before.is_some(), Event::SubscriptionReplaced);
            confirms.extend(queue.is_lasting().then(|| self.model.begin()));
            let change = confirms.first().copied().unwrap_or(Change::CERTAIN);
            self.model.set_subscription(queue, Some(filter), change);
        }
        let consumer = Consumer { id: ConsumerId(self.host.next_number()), slot, queue, filter };
        self.consumers.push(consumer);
        let attach = queue.attach(self.sessions[slot].id, consumer.id, filter);
        self.call(Command::Attach(Box::new(attach)), Awaited::Done(confirms));
        consumer
    }

    pub(crate) fn detach(&mut self, consumer: ConsumerId) {
        self.stop_consumers(|one| one.id == consumer);
        self.call(Command::Detach { consumer }, Awaited::Done(vec![]));
    }

    /// Gives back what they have prefetched, as a consumer that closes in order does.
    fn stop_consumers(&mut self, is_closing: impl Fn(&Consumer) -> bool) {
        for consumer in self.consumers.clone().into_iter().filter(&is_closing) {
            self.stop_fetching(consumer.id);
        }
        self.forget_consumers(is_closing);
    }

    pub(crate) fn forget_consumers(&mut self, is_closing: impl Fn(&Consumer) -> bool) {
        self.consumers.retain(|consumer| !is_closing(consumer));
        for queue in Queue::FLEETING {
            if self.consumers.iter().all(|consumer| consumer.queue != queue) {
                self.model.set_subscription(queue, None, Change::CERTAIN);
            }
        }
    }

    pub(crate) fn unsubscribe(&mut self, queue: Queue) {
        let change = self.model.begin();
        self.model.set_subscription(queue, None, change);
        self.coverage.count(Event::Unsubscribed);
        self.call(Command::Unsubscribe { name: queue.name() }, Awaited::Done(vec![change]));
    }

    pub(crate) fn is_taking(&self, consumer: ConsumerId) -> bool {
        self.awaited.values().any(|one| matches!(one, Awaited::Fetch(by, ..) if by.id == consumer))
    }

    pub(crate) fn fetch(&mut self, consumer: Consumer, fetch: Fetch) {
        let awaited = Awaited::Fetch(consumer, fetch.clone(), self.buffer(consumer.id).epoch);
        self.call(Command::Fetch(fetch), awaited);
        self.coverage.count_if(self.is_taking(consumer.id), Event::TakeWaited);
    }

    pub(crate) fn settle(&mut self, slot: usize, held: &[Holding], outcome: Outcome, lazy: bool) {
        let change = self.model.begin();
        held.iter().for_each(|holding| self.note_outcome(holding, &outcome, change));
        let (session, tags) = (self.sessions[slot].id, held.iter().map(|one| one.tag).collect());
        self.sessions[slot].lazy.extend(lazy.then_some(change));
        let confirms = if lazy { vec![] } else { vec![change] };
        self.call(Command::Settle { session, tags, outcome, lazy }, Awaited::Done(confirms));
    }

    pub(crate) fn note_outcome(&mut self, holding: &Holding, outcome: &Outcome, change: Change) {
        let is_expired = self.model.is_expired(holding.key.1, self.host.now.wall);
        let copy = self.model.copies.get_mut(&holding.key).unwrap();
        copy.held = false;
        if *outcome != Outcome::Release {
            copy.least_counts.push((Change::CERTAIN, 2));
        }
        match outcome {
            Outcome::Release => copy.handovers -= 1,
            Outcome::Acknowledge => copy.acknowledged_by = Some(change),
            Outcome::DeadLetter(_) => copy.dead_lettered_by = Some(change),
            _ if copy.unsubscribed_by.is_some() => {}
            _ if holding.last_attempt && !is_expired => copy.dead_lettered_by = Some(change),
            _ => {
                copy.backs_off_until = self.host.now.wall + LONGEST_WAIT_MILLIS;
                copy.least_counts.push((change, copy.handovers + 1));
            }
        }
    }

    pub(crate) fn replace_session(&mut self, slot: usize) {
        self.stop_consumers(|consumer| consumer.slot == slot);
        let (session, confirms) = (self.sessions[slot].id, self.note_session_end(slot));
        self.call(Command::CloseSession { session }, Awaited::Done(confirms));
        self.sessions[slot] = self.open_session();
    }

    /// Closes every session, as a program that ends in order does.
    pub(crate) fn close_sessions(&mut self) {
        (0..SLOTS).for_each(|slot| self.replace_session(slot));
    }

    fn note_session_end(&mut self, slot: usize) -> Vec<Change> {
        let change = self.model.begin();
        for holding in std::mem::take(&mut self.sessions[slot].held) {
            self.note_outcome(&holding, &Outcome::RetryAfter(Duration::ZERO), change);
        }
        self.sessions[slot].lazy.drain(..).chain([change]).collect()
    }
}

impl EngineAccess for World {
    fn step<T>(&mut self, act: impl FnOnce(&mut Engine) -> T) -> T {
        let outcome = self.host.step(act);
        self.read_replies();
        while let Some(meanwhile) = self.meanwhile
            && self.host.is_healthy()
            && self.dice.one_in(self.plan.interleaving)
        {
            self.coverage.count(Event::CommandBetweenKeeperSteps);
            meanwhile(self);
        }
        outcome
    }
}
