//! Queues and subscriptions in memory. Every command is carried out at once, under one lock.

use std::collections::{BTreeMap, HashMap};

use jms_core::backend::{
    Answer, Attach, Browse, Browsed, Command, Commit, ConsumerId, DeadLetter, Fetch, Few,
    LastAttempts, MessageState, OperationId, Outcome, Reply, Responder, SessionId, Tag, Transfer,
};
use jms_core::{Destination, Envelope, Error, ErrorKind, Priority, Result, Selector};

pub(super) type LinkId = u64;
/// The ids of sessions and consumers are unique only within a link.
type SessionKey = (LinkId, SessionId);
type ConsumerKey = (LinkId, ConsumerId);

/// Where messages wait.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Queue {
    Queue(Destination),
    Subscription(ConsumerKey),
}

struct Entry {
    envelope: Envelope,
    failures: u32,
}

struct Consumer {
    attach: Attach,
    queue: Queue,
    waiting: Option<Responder>,
}

struct Held {
    session: SessionKey,
    consumer: ConsumerKey,
    queue: Queue,
    place: u64,
    entry: Entry,
}

#[derive(Default)]
pub(super) struct Broker {
    max_deliveries: u32,
    last_number: u64,
    client_ids: HashMap<String, LinkId>,
    temporaries: HashMap<Destination, LinkId>,
    /// Each queue's messages, by their place in the order of delivery.
    queues: HashMap<Queue, BTreeMap<u64, Entry>>,
    consumers: HashMap<ConsumerKey, Consumer>,
    held: HashMap<Tag, Held>,
    last_commits: HashMap<SessionKey, OperationId>,
    /// Fetches to answer once the lock is free.
    pub(super) woken: Vec<Responder>,
}

fn selects(selector: Option<&Selector>, envelope: &Envelope) -> bool {
    selector.is_none_or(|selector| selector.matches(envelope))
}

impl Broker {
    pub(super) fn new(max_deliveries: u32) -> Self {
        Self { max_deliveries, ..Self::default() }
    }

    fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    pub(super) fn connect(&mut self, client_id: Option<String>) -> Result<LinkId> {
        let link = self.next_number();
        if let Some(id) = client_id
            && *self.client_ids.entry(id).or_insert(link) != link
        {
            return Err(Error::new(ErrorKind::InvalidClientId, "the client id is in use"));
        }
        Ok(link)
    }

    pub(super) fn carry_out(&mut self, link: LinkId, command: Command) -> Result<Answer> {
        match command {
            Command::Fetch(fetch) => return self.fetch(link, fetch),
            Command::Browse(browse) => return Ok(Answer::Now(Ok(self.browse(&browse)))),
            // A new session has nothing to note, and no send ever waits.
            Command::OpenSession { .. } | Command::Withdraw { .. } => {}
            Command::Send { outgoing, .. } => {
                self.check_exists(&outgoing.envelope.headers().destination)?;
                self.publish(link, outgoing.envelope);
            }
            Command::Commit(commit) => self.commit(link, *commit)?,
            Command::Attach(attach) => self.attach(link, *attach)?,
            Command::Detach { consumer } => self.detach(|key, _| key == (link, consumer)),
            Command::StopFetching { consumer, unseen_from } => {
                self.stop_fetching((link, consumer), unseen_from);
            }
            Command::Settle { tags, outcome, .. } => self.settle(&tags, &outcome),
            Command::CreateTemporary { destination } => {
                self.temporaries.insert(destination, link);
            }
            Command::DeleteTemporary { destination } => self.delete_temporary(link, destination)?,
            Command::CloseSession { session } => self.close_sessions(|key| key == (link, session)),
            Command::Close => self.close(link),
            _ => return Err(Error::new(ErrorKind::Unsupported, "tiny has no such command")),
        }
        Ok(Answer::Now(Ok(Reply::Done)))
    }

    fn check_exists(&self, destination: &Destination) -> Result<()> {
        if destination.is_temporary() && !self.temporaries.contains_key(destination) {
            let description = format!("{destination} has been deleted");
            return Err(Error::new(ErrorKind::InvalidDestination, description));
        }
        Ok(())
    }

    fn check_owns(&self, link: LinkId, temporary: &Destination) -> Result<()> {
        if self.temporaries.get(temporary) != Some(&link) {
            let description = format!("{temporary} is not this connection's");
            return Err(Error::new(ErrorKind::InvalidDestination, description));
        }
        Ok(())
    }

    fn publish(&mut self, sender: LinkId, envelope: Envelope) {
        let headers = envelope.headers();
        let rank = u64::from(Priority::HIGHEST.level() - headers.priority.level());
        let place = rank << 56 | self.next_number();
        let subscribers = self.consumers.iter().filter(|((link, _), Consumer { attach, .. })| {
            attach.subscription.as_ref().is_some_and(|one| !one.is_no_local() || *link != sender)
                && attach.destination.matches(&headers.destination)
                && selects(attach.selector.as_ref(), &envelope)
        });
        let mut queues: Vec<_> = subscribers.map(|(_, consumer)| consumer.queue.clone()).collect();
        if headers.destination.is_queue() {
            queues.push(Queue::Queue(headers.destination.clone()));
        }
        for queue in queues {
            self.queues.entry(queue.clone()).or_default();
            self.put(&queue, place, Entry { envelope: envelope.clone(), failures: 0 });
        }
    }

    /// Drops the message if the queue has ended.
    fn put(&mut self, queue: &Queue, place: u64, entry: Entry) {
        let Some(entries) = self.queues.get_mut(queue) else { return };
        entries.insert(place, entry);
        let readers = self.consumers.values_mut().filter(|consumer| consumer.queue == *queue);
        self.woken.extend(readers.filter_map(|consumer| consumer.waiting.take()));
    }

    fn commit(&mut self, link: LinkId, commit: Commit) -> Result<()> {
        if let Err(refusal) = self.admit(link, &commit) {
            self.settle(&commit.acknowledged, &Outcome::Retry);
            return Err(refusal);
        }
        self.settle(&commit.acknowledged, &Outcome::Acknowledge);
        commit.sends.into_iter().for_each(|outgoing| self.publish(link, outgoing.envelope));
        Ok(())
    }

    fn admit(&mut self, link: LinkId, commit: &Commit) -> Result<()> {
        let key = (link, commit.session);
        if self.last_commits.get(&key) >= Some(&commit.transaction) {
            return Err(Error::new(ErrorKind::IllegalState, "the transaction has ended already"));
        }
        self.last_commits.insert(key, commit.transaction);
        commit
            .sends
            .iter()
            .try_for_each(|one| self.check_exists(&one.envelope.headers().destination))
    }

    fn attach(&mut self, link: LinkId, attach: Attach) -> Result<()> {
        if attach.destination.is_temporary() {
            self.check_owns(link, &attach.destination)?;
        }
        let key = (link, attach.consumer);
        let queue = match attach.subscription {
            Some(_) => Queue::Subscription(key),
            None => Queue::Queue(attach.destination.clone()),
        };
        self.consumers.insert(key, Consumer { attach, queue, waiting: None });
        Ok(())
    }

    fn detach(&mut self, is_meant: impl Fn(ConsumerKey, &Consumer) -> bool) {
        for (key, consumer) in self.consumers.extract_if(|key, consumer| is_meant(*key, consumer)) {
            self.queues.remove(&Queue::Subscription(key));
            self.woken.extend(consumer.waiting);
        }
    }

    fn stop_fetching(&mut self, consumer: ConsumerKey, unseen_from: Tag) {
        self.woken.extend(self.consumers.get_mut(&consumer).and_then(|one| one.waiting.take()));
        let held = self
            .held
            .iter()
            .filter(|(tag, held)| held.consumer == consumer && **tag >= unseen_from);
        self.settle(&held.map(|(tag, _)| *tag).collect::<Vec<_>>(), &Outcome::Release);
    }

    /// It grants no lease, so a fetch has no credit and no acknowledgements.
    fn fetch(&mut self, link: LinkId, fetch: Fetch) -> Result<Answer> {
        let closed = || Error::new(ErrorKind::IllegalState, "the consumer is closed");
        let consumer = self.consumers.get_mut(&(link, fetch.consumer)).ok_or_else(closed)?;
        let Consumer { attach, queue, waiting } = consumer;
        let (entries, mut offers) = (self.queues.entry(queue.clone()).or_default(), Few::default());
        let is_spared = matches!(queue, Queue::Queue(queue) if queue.is_dead_letter_queue());
        let (mut from, mut is_cut_short) = (0, false);
        while offers.len() < fetch.demand as usize && !is_cut_short {
            let mut rest = entries.range(from..);
            let wanted = rest.find(|(_, entry)| selects(attach.selector.as_ref(), &entry.envelope));
            let Some((&place, entry)) = wanted else { break };
            self.last_number += 1;
            let tag = Tag(self.last_number);
            let mut offer = Transfer::new(entry.envelope.clone(), tag, entry.failures + 1);
            offer.last_attempt = !is_spared && offer.delivery_count >= self.max_deliveries;
            is_cut_short = offer.last_attempt && fetch.last_attempts != LastAttempts::Mixed;
            if is_cut_short && (fetch.last_attempts == LastAttempts::Withheld || !offers.is_empty())
            {
                break;
            }
            let (session, consumer) = ((link, attach.session), (link, attach.consumer));
            let held = entries.remove(&place).map(|entry| Held {
                session,
                consumer,
                queue: queue.clone(),
                place,
                entry,
            });
            self.held.extend(held.map(|held| (tag, held)));
            offers.push(offer);
            from = place;
        }
        if offers.is_empty() && fetch.waits() && !is_cut_short {
            let (responder, pending) = Responder::pair();
            *waiting = Some(responder);
            return Ok(Answer::Later(pending));
        }
        Ok(Answer::Now(Ok(Reply::Fetched(offers))))
    }

    fn settle(&mut self, tags: &[Tag], outcome: &Outcome) {
        for tag in tags {
            let Some(Held { session, queue, place, mut entry, .. }) = self.held.remove(tag) else {
                continue;
            };
            match outcome {
                Outcome::Acknowledge => continue,
                Outcome::Release => {}
                _ => entry.failures += 1,
            }
            let is_spared = entry.envelope.headers().destination.is_dead_letter_queue();
            if entry.failures < self.max_deliveries || is_spared {
                self.put(&queue, place, entry);
            } else {
                let letter = DeadLetter::new(DeadLetter::AT_THE_LIMIT, entry.failures);
                self.publish(session.0, letter.of(&entry.envelope));
            }
        }
    }

    fn browse(&self, browse: &Browse) -> Reply {
        const PAGE: usize = 256;

        let entries = self.queues.get(&Queue::Queue(browse.queue.clone()));
        let mut rest = entries.into_iter().flat_map(|entries| entries.range(browse.from..));
        let messages = (rest.by_ref().take(PAGE).map(|(_, entry)| entry))
            .filter(|entry| selects(browse.selector.as_ref(), &entry.envelope))
            .map(|one| Browsed::new(one.envelope.clone(), one.failures + 1, MessageState::Ready))
            .collect();
        Reply::Page { messages, next: rest.next().map(|(place, _)| *place) }
    }

    fn delete_temporary(&mut self, link: LinkId, temporary: Destination) -> Result<()> {
        self.check_owns(link, &temporary)?;
        if self.consumers.values().any(|consumer| consumer.attach.destination == temporary) {
            return Err(Error::new(ErrorKind::IllegalState, format!("{temporary} has consumers")));
        }
        self.temporaries.remove(&temporary);
        self.queues.remove(&Queue::Queue(temporary));
        Ok(())
    }

    fn close_sessions(&mut self, is_meant: impl Fn(SessionKey) -> bool) {
        self.detach(|(link, _), consumer| is_meant((link, consumer.attach.session)));
        self.last_commits.retain(|session, _| !is_meant(*session));
        let held = self.held.iter().filter(|(_, held)| is_meant(held.session));
        self.settle(&held.map(|(tag, _)| *tag).collect::<Vec<_>>(), &Outcome::Retry);
    }

    fn close(&mut self, link: LinkId) {
        self.close_sessions(|(owner, _)| owner == link);
        self.client_ids.retain(|_, owner| *owner != link);
        for (temporary, _) in self.temporaries.extract_if(|_, owner| *owner == link) {
            self.queues.remove(&Queue::Queue(temporary));
        }
    }
}
