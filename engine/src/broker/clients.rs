//! Connections, sessions and consumers, and how each begins and ends.

use std::collections::BTreeSet;
use std::time::Duration;

use jms_core::backend::{
    Answer, ConsumerId, EventSink, Hello, OperationId, Outcome, Reply, SessionId, Tag,
};
use jms_core::{Destination, Envelope, Error, ErrorKind, RedeliveryPolicy, Result, Selector};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::Engine;
use super::cursor::Cursor;
use super::ids::{ConsumerRef, LaneId, LinkId, Place, SessionRef};
use super::lease::Window;
use super::sorted::{Keyed, Sorted};
use super::waiting::Waiter;

#[derive(Serialize, Deserialize)]
pub(super) struct Client {
    pub(super) client_id: Option<String>,
    /// By which it can resume at the next engine.
    pub(super) key: Option<u128>,
    /// What an operator is shown.
    pub(super) label: String,
    #[serde(skip)]
    pub(super) events: EventSink,
    pub(super) sessions: BTreeSet<SessionId>,
    pub(super) temporaries: BTreeSet<Destination>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Session {
    pub(super) consumers: BTreeSet<ConsumerId>,
    pub(super) held: Sorted<Held>,
    /// Its sends and commits that wait for room, and the destination that each waits on.
    #[serde(skip)]
    pub(super) parked: FxHashMap<OperationId, Option<Destination>>,
    /// Its sends that wait for the journal. Later ones wait behind them, to keep the order.
    pub(super) unpublished: usize,
    pub(super) last_transaction: Option<OperationId>,
}

/// A message that has been transferred to a session, and is not settled.
#[derive(Serialize, Deserialize)]
pub(super) struct Held {
    pub(super) tag: Tag,
    pub(super) consumer: ConsumerRef,
    pub(super) lane: LaneId,
    pub(super) place: Place,
    pub(super) envelope: Envelope,
    /// The steady time at which it is taken back.
    pub(super) deadline: Option<u64>,
}

impl Keyed for Held {
    fn key(&self) -> u64 {
        self.tag.0
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Consumer {
    pub(super) session: SessionRef,
    pub(super) lane: LaneId,
    /// Only on a queue: a subscription has selected its messages already.
    pub(super) selector: Option<Selector>,
    pub(super) redelivery: RedeliveryPolicy,
    pub(super) has_own_redelivery: bool,
    pub(super) deadline: Option<Duration>,
    #[serde(skip)]
    pub(super) cursor: Cursor,
    #[serde(skip)]
    pub(super) waiter: Option<Waiter>,
    #[serde(skip)]
    pub(super) window: Window,
    pub(super) held: usize,
    pub(super) owns_groups: bool,
    pub(super) closed: bool,
}

impl Consumer {
    /// One that asks for no limit, as a program that only copies messages does, spends none of
    /// their attempts by dying.
    pub(super) fn is_to_blame_for_dying(&self) -> bool {
        !self.has_own_redelivery || self.redelivery.max_deliveries.is_some()
    }
}

pub(super) fn gone(what: &str) -> Error {
    Error::new(ErrorKind::IllegalState, format!("the {what} is closed; create a new one"))
}

/// Short and on one line, whatever a remote client has sent.
fn label_of(hello: &Hello) -> String {
    const LONGEST_PART: usize = 128;
    let part = |text: &str| {
        text.chars().filter(|c| !c.is_control()).take(LONGEST_PART).collect::<String>()
    };
    let process = part(hello.process.as_deref().unwrap_or("an unnamed process"));
    match &hello.client_id {
        Some(id) => format!("{process} as {}", part(id)),
        None => process,
    }
}

impl Engine {
    /// Admits a connection. Its events go to `events`.
    pub fn connect(&mut self, hello: Hello, events: EventSink) -> Result<LinkId> {
        self.check_healthy()?;
        if let Some(link) = self.resume(&hello, &events)? {
            return Ok(link);
        }
        if let Some(id) = &hello.client_id
            && !self.client_ids.insert(id.clone())
        {
            return Err(Error::new(
                ErrorKind::InvalidClientId,
                format!("another connection has the client id {id:?}; close it, or use another id"),
            ));
        }
        let link = LinkId(self.next_number());
        let (sessions, temporaries) = Default::default();
        let label = label_of(&hello);
        self.clients.insert(
            link,
            Client {
                client_id: hello.client_id,
                key: hello.key,
                label,
                events,
                sessions,
                temporaries,
            },
        );
        Ok(link)
    }

    /// A client that closes in order has no session left.
    pub(super) fn disconnect(&mut self, link: LinkId) -> Answer {
        if let Some(client) = self.clients.remove(&link) {
            for session in client.sessions {
                self.end_session(SessionRef(link, session), Self::return_from_the_dead);
            }
            for temporary in &client.temporaries {
                self.end_temporary(temporary);
            }
            if let Some(id) = &client.client_id {
                self.client_ids.remove(id);
            }
        }
        self.log.answer_when_safe(Ok(Reply::Done))
    }

    pub(super) fn open_session(&mut self, session: SessionRef) -> Result<Reply> {
        let client = self.clients.get_mut(&session.0).ok_or_else(|| gone("connection"))?;
        client.sessions.insert(session.1);
        self.sessions.entry(session).or_default();
        Ok(Reply::Done)
    }

    pub(super) fn close_session(&mut self, session: SessionRef) -> Answer {
        if let Some(client) = self.clients.get_mut(&session.0) {
            client.sessions.remove(&session.1);
        }
        self.end_session(session, Self::return_as_failed);
        self.log.answer_when_safe(Ok(Reply::Done))
    }

    fn end_session(&mut self, id: SessionRef, give_back: fn(&mut Self, Held)) {
        let Some(session) = self.sessions.get_mut(&id) else { return };
        let consumers = std::mem::take(&mut session.consumers);
        let mut parked: Vec<_> = session.parked.keys().copied().collect();
        parked.sort_unstable();
        parked.into_iter().for_each(|operation| self.withdraw(id, operation));
        consumers.into_iter().for_each(|consumer| self.detach(ConsumerRef(id.0, consumer)));

        let Some(session) = self.sessions.remove(&id) else { return };
        session.held.into_items().for_each(|held| give_back(self, held));
    }

    /// The consumer that failed is gone, so the next one need not wait.
    fn return_as_failed(&mut self, held: Held) {
        self.settle_one(held, &Outcome::RetryAfter(Duration::ZERO));
    }

    /// Nobody knows whether the application saw the message, so it is flagged and spends no attempt.
    /// It is never prefetched again, and a second death counts against it.
    fn return_from_the_dead(&mut self, held: Held) {
        let is_to_blame =
            self.consumers.get(&held.consumer).is_some_and(Consumer::is_to_blame_for_dying);
        if !self.cast_doubt_on(held.lane, held.place) && is_to_blame {
            return self.return_as_failed(held);
        }
        self.settle_one(held, &Outcome::Release);
    }

    pub(super) fn measure(&self, id: ConsumerRef) -> Result<Reply> {
        let consumer = self.consumers.get(&id).filter(|one| !one.closed);
        let lane = consumer.and_then(|one| self.lanes.get(&one.lane));
        Ok(Reply::Backlog(lane.ok_or_else(|| gone("consumer"))?.measure()))
    }

    pub(super) fn detach(&mut self, id: ConsumerRef) {
        self.ask_again(id);
        self.end_lease(id);
        let Some(consumer) = self.consumers.get_mut(&id).filter(|one| !one.closed) else { return };
        consumer.closed = true;
        let lane_id = consumer.lane;
        if let Some(session) = self.sessions.get_mut(&consumer.session) {
            session.consumers.remove(&id.1);
        }
        if let Some(lane) = self.lanes.get_mut(&lane_id) {
            lane.open_consumers -= 1;
            let is_engines = lane.subscriber.is_some() && lane.hosted().is_none();
            if lane.open_consumers == 0 && is_engines && !lane.is_lasting() {
                self.end_lane(lane_id);
            } else if !lane.backlog.failures.is_empty() {
                self.reconsider_backoffs(lane_id);
            }
        }
        self.forget_consumer_if_done(id);
    }

    /// A closed consumer keeps its groups until what it holds is settled, or a group's next
    /// message could overtake one that comes back.
    pub(super) fn forget_consumer_if_done(&mut self, id: ConsumerRef) {
        if !self.consumers.get(&id).is_some_and(|one| one.closed && one.held == 0) {
            return;
        }
        let Some(consumer) = self.consumers.remove(&id) else { return };
        let Some(lane) = self.lanes.get_mut(&consumer.lane) else { return };
        lane.consumers.remove(&id);
        if consumer.owns_groups {
            lane.groups.release_all_of(id);
            self.reconsider(consumer.lane, Cursor::reconsider_groups);
        }
        self.forget_lane_if_unused(consumer.lane);
    }

    /// What waits for a message that is backing off depends on which consumers there are.
    pub(super) fn reconsider_backoffs(&mut self, id: LaneId) {
        self.reconsider(id, Cursor::reconsider_backoffs);
    }

    /// Has the lane's consumers look again at some of what they have passed over.
    fn reconsider(&mut self, id: LaneId, rewind: fn(&mut Cursor)) {
        for consumer in self.lanes.get(&id).into_iter().flat_map(|lane| &lane.consumers) {
            if let Some(consumer) = self.consumers.get_mut(consumer) {
                rewind(&mut consumer.cursor);
            }
        }
        self.wake_all(id);
    }
}
