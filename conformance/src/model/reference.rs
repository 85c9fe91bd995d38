//! The rules, as plain data. Where they leave a provider a choice, the model accepts any.

use std::collections::BTreeMap;

use jms_core::AckMode;

use super::program::{Interest, Letter, Name, Origin};
use crate::harness::{Checked, Failure};

/// Numbers sessions, consumers, queues and messages. A later one has a higher number.
pub(super) type Id = u32;

const LOWEST_EXPEDITED: u8 = 5;

/// Whether the order of messages is judged, beside their presence and their counts.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Order {
    #[default]
    Judged,
    Free,
}

#[derive(Default)]
pub(super) struct Reference {
    order: Order,
    /// Whether retries after the first wait, because the program cannot turn that off.
    backs_off: bool,
    last_id: Id,
    sessions: BTreeMap<Id, Session>,
    consumers: BTreeMap<Id, Consumer>,
    queues: BTreeMap<Id, Queue>,
}

struct Session {
    mode: AckMode,
    uncommitted: Vec<(Id, Letter)>,
    /// What it acknowledged by itself, and a crash may bring back: by queue and message.
    repeatable: Vec<(Id, Id, Entry)>,
}

#[derive(Clone, Copy)]
struct Consumer {
    session: Id,
    queue: Id,
    interest: Interest,
}

/// A queue or a subscription.
struct Queue {
    interest: Interest,
    entries: BTreeMap<Id, Entry>,
}

/// One queue's copy of a message.
#[derive(Clone, Copy)]
struct Entry {
    letter: Letter,
    sender: Id,
    holder: Option<Id>,
    deliveries: u32,
    /// After a crash the count may be off, and only the flag is owed.
    has_seen_crash: bool,
    may_be_gone: bool,
}

impl Entry {
    fn keeps_order_with(&self, other: &Self) -> bool {
        let class = |one: &Self| (one.sender, one.letter.priority, one.letter.persistent);
        class(self) == class(other)
    }
}

impl Reference {
    pub(super) fn new(order: Order, backs_off: bool) -> Self {
        Self { order, backs_off, ..Self::default() }
    }

    fn next_id(&mut self) -> Id {
        self.last_id += 1;
        self.last_id
    }

    fn entries(&mut self) -> impl Iterator<Item = &mut Entry> {
        self.queues.values_mut().flat_map(|queue| queue.entries.values_mut())
    }

    fn is_active(&self, queue: Id) -> bool {
        self.consumers.values().any(|consumer| consumer.queue == queue)
    }

    fn find_lane(&self, wanted: impl Fn(Origin) -> bool) -> Option<(Id, Interest)> {
        let mut queues = self.queues.iter().map(|(id, queue)| (*id, queue.interest));
        queues.find(|(_, interest)| wanted(interest.origin))
    }

    fn add_lane(&mut self, interest: Interest) -> Id {
        let id = self.next_id();
        self.queues.insert(id, Queue { interest, entries: BTreeMap::new() });
        id
    }

    fn queue(&mut self, name: Name) -> Id {
        let origin = Origin::Queue(name);
        let known = self.find_lane(|other| other == origin);
        known.map_or_else(|| self.add_lane(Interest { origin, colour: None }), |(id, _)| id)
    }

    /// The queues and subscriptions that exist.
    pub(super) fn interests(&self) -> Vec<Interest> {
        self.queues.values().map(|queue| queue.interest).collect()
    }

    pub(super) fn open_session(&mut self, mode: AckMode) -> Id {
        let id = self.next_id();
        self.sessions.insert(id, Session { mode, uncommitted: vec![], repeatable: vec![] });
        id
    }

    pub(super) fn close_session(&mut self, session: Id) {
        self.give_back(session, None);
        self.sessions.remove(&session);
        self.consumers.retain(|_, consumer| consumer.session != session);
        self.notice_idle_lanes();
    }

    /// `None` if the provider must refuse.
    pub(super) fn consume(&mut self, session: Id, interest: Interest) -> Option<Id> {
        let queue = match interest.origin {
            Origin::Queue(name) => self.queue(name),
            Origin::Topic => self.add_lane(interest),
            _ => self.named_subscription(interest)?,
        };
        let id = self.next_id();
        self.consumers.insert(id, Consumer { session, queue, interest });
        Some(id)
    }

    fn named_subscription(&mut self, wanted: Interest) -> Option<Id> {
        let name = wanted.origin.durable_name();
        let has_name =
            |one: Origin| one == wanted.origin || (name.is_some() && one.durable_name() == name);
        if let Some((id, current)) = self.find_lane(has_name) {
            let can_join = current == wanted && !matches!(wanted.origin, Origin::Durable(_));
            if current.origin != wanted.origin || (self.is_active(id) && !can_join) {
                return None;
            }
            if current == wanted {
                return Some(id);
            }
            self.queues.remove(&id);
        }
        Some(self.add_lane(wanted))
    }

    pub(super) fn close_consumer(&mut self, consumer: Id) {
        self.consumers.remove(&consumer);
        self.notice_idle_lanes();
    }

    /// A subscription with no consumer ends, or if durable may lose what is not persistent.
    fn notice_idle_lanes(&mut self) {
        self.queues.retain(|id, queue| {
            let origin = queue.interest.origin;
            if origin.is_queue() || self.consumers.values().any(|one| one.queue == *id) {
                return true;
            }
            queue.entries.values_mut().for_each(|one| one.may_be_gone |= !one.letter.persistent);
            origin.is_lasting()
        });
    }

    /// False if the provider must refuse.
    pub(super) fn unsubscribe(&mut self, name: Name) -> bool {
        let Some((id, _)) = self.find_lane(|one| one.durable_name() == Some(name)) else {
            return false;
        };
        let mut entries = self.queues.get(&id).into_iter().flat_map(|queue| queue.entries.values());
        let is_in_use = self.is_active(id) || entries.any(|entry| entry.holder.is_some());
        !is_in_use && self.queues.remove(&id).is_some()
    }

    /// Gives the message's number.
    pub(super) fn send(&mut self, sender: Id, letter: Letter) -> Id {
        if let Some(name) = letter.queue {
            self.queue(name);
        }
        let message = self.next_id();
        match self.sessions.get_mut(&sender).filter(|one| one.mode == AckMode::Transacted) {
            Some(session) => session.uncommitted.push((message, letter)),
            None => self.publish(sender, message, letter),
        }
        message
    }

    fn publish(&mut self, sender: Id, message: Id, letter: Letter) {
        for (&id, Queue { interest, entries }) in &mut self.queues {
            let takes_it = match letter.queue {
                Some(name) => interest.origin == Origin::Queue(name),
                None => !interest.origin.is_queue() && interest.selects(letter),
            };
            if takes_it {
                // A subscription made between a send and its commit may or may not get the message.
                let may_be_gone = id > message;
                let (holder, deliveries, has_seen_crash) = (None, 0, false);
                let entry =
                    Entry { letter, sender, holder, deliveries, has_seen_crash, may_be_gone };
                entries.insert(message, entry);
            }
        }
        self.notice_idle_lanes();
    }

    fn available(&self, consumer: Id) -> impl Iterator<Item = (Id, Entry)> {
        let found = self.consumers.get(&consumer).into_iter();
        found.flat_map(|consumer| {
            let entries = self.queues.get(&consumer.queue).into_iter().flat_map(|one| &one.entries);
            entries
                .filter(|(_, one)| one.holder.is_none() && consumer.interest.selects(one.letter))
                .map(|(message, entry)| (*message, *entry))
        })
    }

    /// A message that the consumer could be given, and that must still exist.
    pub(super) fn owed(&self, consumer: Id) -> Option<Id> {
        self.available(consumer).find(|(_, entry)| !entry.may_be_gone).map(|(message, _)| message)
    }

    /// Whether the message may be backing off while another consumer competes for it.
    fn may_be_passed(&self, consumer: Id, queue: Id, entry: &Entry) -> bool {
        let competes = |(id, other): (&Id, &Consumer)| {
            *id != consumer && other.queue == queue && other.interest.selects(entry.letter)
        };
        self.backs_off && entry.deliveries > 1 && self.consumers.iter().any(competes)
    }

    /// Judges a receive that gave nothing.
    pub(super) fn receive_nothing(&self, consumer: Id) -> Checked {
        match self.owed(consumer) {
            Some(message) => Err(Failure::new(format!("message {message} is missing"))),
            None => Ok(()),
        }
    }

    /// Judges a receive that gave a message with this delivery count, and gives the message's queue.
    pub(super) fn receive(&mut self, consumer: Id, message: Id, count: u32) -> Checked<Id> {
        let found = self.available(consumer).find(|(other, _)| *other == message);
        let (Some((_, mut entry)), Some(&Consumer { session, queue, .. })) =
            (found, self.consumers.get(&consumer))
        else {
            return Err(Failure::new(format!(
                "message {message} is consumed, held, uncommitted or not for this consumer"
            )));
        };
        let is_ordered = self.order == Order::Judged;
        let (passable, in_line): (BTreeMap<_, _>, BTreeMap<_, _>) =
            self.available(consumer).partition(|(_, one)| self.may_be_passed(consumer, queue, one));
        for (other, waiting) in
            in_line.into_iter().filter(|(_, one)| is_ordered && !one.may_be_gone)
        {
            let is_earlier = other < message && waiting.keeps_order_with(&entry);
            ensure!(!is_earlier, "message {message} overtook message {other} of the same session");
            let expedited = [waiting, entry].map(|one| one.letter.priority >= LOWEST_EXPEDITED);
            ensure!(
                expedited != [true, false],
                "message {message} overtook urgent message {other}"
            );
        }
        let before = entry.deliveries;
        let is_right =
            if entry.has_seen_crash { count > before.min(1) } else { count == before + 1 };
        ensure!(is_right, "message {message} has the count {count} after {before} deliveries");

        entry.deliveries += 1;
        let (Some(state), Some(Queue { entries, .. })) =
            (self.sessions.get_mut(&session), self.queues.get_mut(&queue))
        else {
            return Ok(queue);
        };
        // What it has overtaken is gone, and must not turn up out of order.
        entries.retain(|other, waiting| {
            let is_passed =
                *other < message && waiting.holder.is_none() && !passable.contains_key(other);
            let is_alike = waiting.letter.colour == entry.letter.colour;
            !(is_ordered && is_passed && is_alike && waiting.keeps_order_with(&entry))
        });
        if matches!(state.mode, AckMode::Auto | AckMode::DupsOk) {
            entries.remove(&message);
            state.repeatable.retain(|_| state.mode == AckMode::DupsOk);
            state.repeatable.extend(entry.letter.persistent.then_some((queue, message, entry)));
        } else {
            entries.insert(message, Entry { holder: Some(session), may_be_gone: false, ..entry });
        }
        Ok(queue)
    }

    /// Ends the session's hold on all that it has, or on one queue's copy of one message.
    fn release(&mut self, session: Id, only: Option<(Id, Id)>, keep: bool) {
        for (&id, queue) in &mut self.queues {
            queue.entries.retain(|&message, entry| {
                let is_meant = only.is_none_or(|only| only == (id, message));
                entry.holder.take_if(|holder| is_meant && *holder == session).is_none() || keep
            });
        }
    }

    fn take_uncommitted(&mut self, session: Id) -> Vec<(Id, Letter)> {
        let session = self.sessions.get_mut(&session);
        session.map(|session| std::mem::take(&mut session.uncommitted)).unwrap_or_default()
    }

    /// Acknowledges or commits.
    pub(super) fn confirm(&mut self, session: Id, only: Option<(Id, Id)>) {
        self.release(session, only, false);
        for (message, letter) in self.take_uncommitted(session) {
            self.publish(session, message, letter);
        }
    }

    /// Recovers, rolls back or retries.
    pub(super) fn give_back(&mut self, session: Id, only: Option<(Id, Id)>) {
        self.release(session, only, true);
        self.take_uncommitted(session);
    }

    pub(super) fn close_all_sessions(&mut self) {
        while let Some(&session) = self.sessions.keys().next() {
            self.close_session(session);
        }
    }

    pub(super) fn restart(&mut self) {
        self.close_all_sessions();
        self.entries().for_each(|entry| entry.may_be_gone |= !entry.letter.persistent);
    }

    pub(super) fn crash(&mut self) {
        for &(queue, message, entry) in self.sessions.values().flat_map(|one| &one.repeatable) {
            if let Some(queue) = self.queues.get_mut(&queue) {
                queue.entries.insert(message, Entry { may_be_gone: true, ..entry });
            }
        }
        self.entries().for_each(|entry| entry.has_seen_crash = true);
        self.restart();
    }
}
