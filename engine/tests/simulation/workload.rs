//! What clients choose to do.

use std::time::Duration;

use jms_core::backend::{
    Command, Dedup, Fetch, LastAttempts, Outcome, Outgoing, RecordChange, Wait,
};
use jms_core::{DeliveryMode, Envelope, Headers, Message, MessageId, Priority};

use crate::clients::{Awaited, Consumer, SLOTS, World};
use crate::coverage::Event;
use crate::model::{Change, Sent, Token};
use crate::plan::LONGEST_WAIT_MILLIS;
use crate::queues::{Filter, Queue, Target};

const MOST_CONSUMERS: usize = 7;
/// Stands in for the producers' windows.
const MOST_UNANSWERED: usize = 24;
const TARGETS: [Target; 8] = [
    Target::Queue(Queue::Open),
    Target::Queue(Queue::Open),
    Target::Queue(Queue::Open),
    Target::Queue(Queue::Bounded),
    Target::Queue(Queue::Lossy),
    Target::News,
    Target::News,
    Target::Sport,
];

/// Ends the body of each message for a queue, followed by its number.
pub(crate) const QUEUED_MARK: &[u8] = b"queued";

impl World {
    pub(crate) fn act_at_random(&mut self) {
        let slot = self.dice.index(SLOTS);
        let may_send = self.awaited.len() < MOST_UNANSWERED;
        match self.dice.below(100) {
            0..24 if may_send => self.send_at_random(slot),
            24..32 if may_send => self.commit_at_random(slot),
            32..53 => self.fetch_at_random(),
            53..58 if may_send => self.stream_at_random(),
            58..76 => self.settle_at_random(slot),
            76..85 => self.attach_at_random(slot),
            85..88 if !self.consumers.is_empty() => {
                let consumer = self.dice.pick(&self.consumers);
                self.detach(consumer.id);
            }
            88..90 => self.unsubscribe_at_random(),
            90 => self.replace_session(slot),
            91 => self.withdraw_a_send(),
            92 if self.dice.one_in(2) => self.die(),
            _ => {
                let millis = self.dice.pick(&[1, 3, 20, 60]);
                self.pass_time(millis);
            }
        }
    }

    /// Sends a persistent message with the default headers, and gives its number.
    pub(crate) fn send_plain(&mut self, target: Target) -> usize {
        let (change, number) = (self.model.begin(), self.model.messages.len());
        let outgoing = self.compose(change, target, false, |_, _, message| message);
        self.send(0, change, outgoing);
        number
    }

    /// Like [`send_plain`](Self::send_plain), with this many more bytes.
    pub(crate) fn send_large(&mut self, target: Target, bytes: usize) -> Change {
        let change = self.model.begin();
        let enlarge = |message: Message| message.with_type("x".repeat(bytes));
        let outgoing = self.compose(change, target, false, |_, _, message| enlarge(message));
        self.send(0, change, outgoing);
        change
    }

    fn compose(
        &mut self,
        change: Change,
        target: Target,
        in_transaction: bool,
        vary: impl FnOnce(&mut Self, &mut Headers, Message) -> Message,
    ) -> Outgoing {
        let (number, red) = (self.model.messages.len(), self.dice.one_in(2));
        let id = MessageId::from_parts([7; 16], number as u64);
        let mut headers = Headers::new(id, target.destination(), self.host.now.wall);
        let mut body = self.dice.payload(self.plan.longest_body);
        if matches!(target, Target::Queue(_)) {
            body.extend(QUEUED_MARK.iter().chain(&(number as u32).to_le_bytes()));
        }
        let message = Message::bytes(body).with_property("red", red).unwrap();
        let message = vary(self, &mut headers, message);
        self.note(|| {
            let Headers { delivery_mode: mode, priority, expiration, delivery_time, .. } = headers;
            let (group, times) = (message.group(), (expiration, delivery_time));
            format!("message {number}: {target:?} {mode:?} {priority:?} {times:?} {group:?} {red}")
        });
        let envelope = Envelope::new(headers, message);
        let sent = Sent { envelope: envelope.clone(), target, red, change, in_transaction };
        self.model.add_message(sent);
        envelope.into()
    }

    fn vary(&mut self, headers: &mut Headers, message: Message) -> Message {
        let dice = &mut self.dice;
        if dice.one_in(5) {
            headers.delivery_mode = DeliveryMode::NonPersistent;
        }
        headers.priority = Priority::new(dice.pick(&[0, 4, 4, 4, 4, 9])).unwrap();
        match dice.below(10) {
            0 => headers.expiration = headers.timestamp + 1 + dice.below(5 * LONGEST_WAIT_MILLIS),
            1 => headers.delivery_time += dice.below(LONGEST_WAIT_MILLIS),
            _ => {}
        }
        if dice.one_in(6) { message.with_group(dice.pick(&["left", "right"])) } else { message }
    }

    fn compose_at_random(&mut self, change: Change, in_transaction: bool) -> Outgoing {
        let target = self.dice.pick(&TARGETS);
        let mut outgoing = self.compose(change, target, in_transaction, Self::vary);
        let number = self.model.tokens.len() as u64;
        let dedup = match self.dice.below(10) {
            0 => Dedup::Key { key: number.to_string(), window: Duration::from_secs(24 * 60 * 60) },
            1 | 2 => Dedup::Sequence { stream: self.dice.pick(&["a", "b"]).into(), number },
            _ => return outgoing,
        };
        outgoing.dedup = Some(Box::new(dedup));
        let (first_send, unanswered) = (outgoing.clone(), vec![change]);
        let token = Token { first_send, target, remembered: false, unanswered, in_transaction };
        self.model.tokens.push(token);
        outgoing
    }

    fn send_at_random(&mut self, slot: usize) {
        let change = self.model.begin();
        let Some(index) = self.token_to_repeat() else {
            let outgoing = self.compose_at_random(change, false);
            return self.send(slot, change, outgoing);
        };
        // Under a new number, so that the model can tell which of the sends got in.
        let mut outgoing = self.compose(change, self.model.tokens[index].target, false, Self::vary);
        let token = &mut self.model.tokens[index];
        outgoing.dedup.clone_from(&token.first_send.dedup);
        token.unanswered.push(change);
        token.in_transaction = false;
        self.send(slot, change, outgoing);
    }

    fn token_to_repeat(&mut self) -> Option<usize> {
        let retry = self.to_retry.pop();
        self.coverage.count_if(retry.is_some(), Event::UnknownSendRetried);
        let tokens = &self.model.tokens;
        let index = retry.or_else(|| match self.dice.below(16) {
            0 => tokens.len().checked_sub(1),
            1 if !tokens.is_empty() => Some(self.dice.index(tokens.len())),
            _ => None,
        });
        // A commit's reply would not say whether its send had lost the race.
        index.filter(|index| !tokens[*index].in_transaction || tokens[*index].unanswered.is_empty())
    }

    fn commit_at_random(&mut self, slot: usize) {
        // With one commit at a time on each slot's keys, the order of their changes is known.
        let is_ours =
            |one: &Awaited| matches!(one, Awaited::Commit { slot: of, .. } if *of == slot);
        if self.awaited.values().any(is_ours) {
            return;
        }
        let change = self.model.begin();
        let sends = (0..self.dice.below(4)).map(|_| self.compose_at_random(change, true)).collect();
        let mut records = Vec::new();
        for key in 0..4 {
            if self.dice.one_in(4 << key) {
                let value = [format!("{change:?}").into_bytes(), self.dice.payload(80)].concat();
                let value = (!self.dice.one_in(4)).then(|| value.into());
                records.push(RecordChange::new(format!("{slot}/{key}"), value));
            }
        }
        self.commit(slot, change, sends, records);
    }

    fn idle_consumer(&mut self) -> Option<Consumer> {
        let idle: Vec<_> = self.consumers.iter().filter(|one| !self.is_taking(one.id)).collect();
        (!idle.is_empty()).then(|| *self.dice.pick(&idle))
    }

    fn fetch_at_random(&mut self) {
        let Some(consumer) = self.idle_consumer() else { return };
        let dice = &mut self.dice;
        let mut fetch = Fetch::new(consumer.id, dice.pick(&[1, 1, 2, 5]));
        fetch.wait = dice.pick(&[Wait::No, Wait::No, Wait::ForNotice, Wait::ForMessages]);
        fetch.last_attempts =
            dice.pick(&[LastAttempts::Mixed, LastAttempts::Alone, LastAttempts::Withheld]);
        self.receive(consumer, fetch);
    }

    /// Receives one message after another, which is what earns a consumer its credit.
    fn stream_at_random(&mut self) {
        let Some(consumer) = self.idle_consumer() else { return };
        if !self.buffer(consumer.id).is_leased {
            self.lease(consumer);
        }
        for _ in 0..self.dice.below(5) {
            if !self.is_taking(consumer.id) {
                self.receive(consumer, Fetch::new(consumer.id, 1));
            }
        }
    }

    fn settle_at_random(&mut self, slot: usize) {
        let held = &mut self.sessions[slot].held;
        if held.is_empty() {
            return;
        }
        let start = self.dice.index(held.len());
        let end = start + 1 + self.dice.index(held.len() - start);
        let chosen: Vec<_> = held.drain(start..end).collect();
        let has_dead_letter = chosen.iter().any(|one| self.model.copies[&one.key].dead);
        let outcome = match self.dice.below(12) {
            0 => Outcome::Release,
            1..=2 => Outcome::Retry,
            3 => Outcome::Failed("unlucky".into()),
            4 => Outcome::RetryAfter(Duration::from_millis(self.dice.below(40))),
            5 if !has_dead_letter => Outcome::DeadLetter("unwanted".into()),
            _ => Outcome::Acknowledge,
        };
        let lazy = self.dice.one_in(3);
        self.settle(slot, &chosen, outcome, lazy);
    }

    fn attach_at_random(&mut self, slot: usize) {
        let queue = self.dice.pick(&Queue::all().chain([Queue::Open]).collect::<Vec<_>>());
        let is_in_use = self.consumers.iter().any(|consumer| consumer.queue == queue);
        let is_shared = queue.is_queue() || matches!(queue, Queue::Pool | Queue::Shared);
        if self.consumers.len() >= MOST_CONSUMERS
            || self.model.is_changing(queue)
            || (is_in_use && !is_shared)
        {
            return;
        }
        let filter = match self.model.subscriptions.get(&queue) {
            Some(filter) if is_in_use || self.dice.one_in(2) => *filter,
            _ => self.dice.pick(&[Filter::All, Filter::All, Filter::Red]),
        };
        self.attach(slot, queue, filter);
    }

    fn unsubscribe_at_random(&mut self) {
        let queue = self.dice.pick(&Queue::DURABLE);
        let is_in_use = self.consumers.iter().any(|consumer| consumer.queue == queue)
            || self.model.copies.iter().any(|(key, copy)| key.0 == queue && copy.held);
        if !is_in_use
            && self.model.subscriptions.contains_key(&queue)
            && !self.model.is_changing(queue)
        {
            self.unsubscribe(queue);
        }
    }

    fn withdraw_a_send(&mut self) {
        let oldest = self.awaited.values().find_map(|awaited| match *awaited {
            Awaited::Send { session, operation, .. } => {
                Some(Command::Withdraw { session, operation })
            }
            _ => None,
        });
        if let Some(withdraw) = oldest {
            self.call(withdraw, Awaited::Done(vec![]));
        }
    }
}
