//! Fetches for a host that merges one consumer's messages from several engines.
//!
//! A *place* is a number that sorts messages in the order of delivery: by priority, then by age.

use jms_core::Result;
use jms_core::backend::{
    Answer, ConsumerId, Fetch, Few, Outcome, Reply, Responder, SessionId, Tag, Transfer,
};

use crate::broker::Engine;
use crate::broker::browse::Progress;
use crate::broker::dispatch::Search;
use crate::state::clients::Waiter;
use crate::state::ids::{ConnectionId, ConsumerRef, SessionRef};

/// What an engine has for a consumer.
#[derive(Debug)]
pub enum Fetched {
    /// Messages that the consumer now holds.
    Transfers(Few<Transfer>),
    /// Nothing that was asked for. Its next message has this place.
    Next(u64),
    /// The message at this place waits for its retry, and later ones must not pass it.
    BackingOff(u64),
    /// Nothing.
    Nothing,
}

impl Engine {
    /// A fetch that never waits for a message, and goes no further than the place `up_to`. With
    /// `None` it only looks.
    pub fn fetch_up_to(
        &mut self,
        connection: ConnectionId,
        fetch: &Fetch,
        up_to: Option<u64>,
    ) -> Result<Progress<Fetched>> {
        self.check_healthy()?;
        let (id, mut transfers) = (ConsumerRef(connection, fetch.consumer), Few::default());
        Ok(match self.dispatch(id, fetch, up_to, &mut transfers)? {
            _ if !transfers.is_empty() => Progress::Done(Fetched::Transfers(transfers)),
            Search::Found(next) => Progress::Done(Fetched::Next(next.place.0)),
            Search::BackingOff(place) => Progress::Done(Fetched::BackingOff(place.0)),
            Search::Empty | Search::Throttled => Progress::Done(Fetched::Nothing),
            Search::NotYet => Progress::AskAgainAfter(self.notice(id, Self::wait_to_ask_again)),
            Search::OutOfTime => Progress::AskAgainAfter(Answer::Now(Ok(Reply::AskAgain))),
        })
    }

    /// Answers when the consumer may have a message. `None` if an earlier call still waits.
    pub fn watch(&mut self, connection: ConnectionId, consumer: ConsumerId) -> Option<Answer> {
        let id = ConsumerRef(connection, consumer);
        self.consumers.get(&id)?.waiter.is_none().then(|| self.notice(id, Self::wait_for_message))
    }

    fn notice(&mut self, id: ConsumerRef, wait: fn(&mut Self, ConsumerRef, Waiter)) -> Answer {
        let (responder, pending) = Responder::pair();
        wait(self, id, Waiter { fetch: Fetch::new(id.1, 1), responder });
        Answer::Later(pending)
    }

    /// A tag for a message that the host has from another engine.
    pub fn next_tag(&mut self) -> Tag {
        Tag(self.next_number())
    }

    /// Puts back, uncounted, what the session took after `last_seen`.
    pub fn release_unseen(&mut self, connection: ConnectionId, session: SessionId, last_seen: Tag) {
        let id = SessionRef(connection, session);
        let sessions = self.sessions.get(&id).into_iter();
        let later = sessions.flat_map(|one| one.held.iter_from(last_seen.0.saturating_add(1)));
        let unseen: Vec<Tag> = later.map(|held| held.tag).collect();
        self.settle_all(id, &unseen, &Outcome::Release);
    }

    /// Whether a consumer of this connection holds a message, or might be given one now.
    pub fn has_work_for(&mut self, connection: ConnectionId) -> bool {
        let ids = self.connections.get(&connection).into_iter().flat_map(|client| &client.sessions);
        let sessions: Vec<_> =
            ids.filter_map(|id| self.sessions.get(&SessionRef(connection, *id))).collect();
        let holds = sessions.iter().any(|session| session.held.first().is_some());
        let consumers: Vec<_> = sessions.iter().flat_map(|one| &one.consumers).copied().collect();
        holds
            || consumers.into_iter().any(|consumer| {
                let (id, look) = (ConsumerRef(connection, consumer), Fetch::new(consumer, 1));
                let found = self.dispatch(id, &look, None, &mut Few::default());
                !matches!(found, Ok(Search::Empty) | Err(_))
            })
    }
}
