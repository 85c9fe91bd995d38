//! Takes for a host that merges one consumer's messages from several engines.
//!
//! A *place* is a number that sorts messages in the order of delivery: by priority, then by age.

use jms_core::Result;
use jms_core::backend::{
    Answer, Browsed, ConsumerId, Few, Offer, Outcome, Reply, SessionId, Tag, Take,
};

use crate::broker::Engine;
use crate::broker::ids::{ConsumerRef, LinkId, SessionRef};
use crate::broker::take::Search;

/// The result of work that may have to wait for the disk, or give way to other work.
#[derive(Debug)]
pub enum Progress<T> {
    /// It is done.
    Done(T),
    /// Nothing was done. Call again once this has answered.
    AskAgainAfter(Answer),
}

/// What an engine has for a consumer.
#[derive(Debug)]
pub enum Lent {
    /// Messages that the consumer now holds.
    Offers(Few<Offer>),
    /// Nothing that was asked for. Its next message has this place.
    Next(u64),
    /// The message at this place waits for its retry, and later ones must not pass it.
    BackingOff(u64),
    /// Nothing.
    Nothing,
}

/// Part of a queue.
#[derive(Debug)]
pub struct Page {
    /// The messages in the order of delivery, each with its place.
    pub messages: Vec<(u64, Browsed)>,
    /// The place at which the next page starts, if there is one.
    pub next: Option<u64>,
}

impl Engine {
    /// A take that never waits for a message, and goes no further than the place `up_to`. With
    /// `None` it only looks.
    pub fn lend(&mut self, link: LinkId, take: Take, up_to: Option<u64>) -> Result<Progress<Lent>> {
        self.check_healthy()?;
        let (id, mut offers) = (ConsumerRef(link, take.consumer), Few::default());
        let ending = self.collect(id, &take, up_to, &mut offers)?;
        Ok(match ending {
            _ if !offers.is_empty() => Progress::Done(Lent::Offers(offers)),
            Search::Found(next) => Progress::Done(Lent::Next(next.place.0)),
            Search::BackingOff(place) => Progress::Done(Lent::BackingOff(place.0)),
            Search::Empty => Progress::Done(Lent::Nothing),
            Search::Disk => Progress::AskAgainAfter(self.wait_for_disk(id)),
            Search::OutOfTime => Progress::AskAgainAfter(Answer::Now(Ok(Reply::AskAgain))),
        })
    }

    /// Answers when the consumer may have a message. `None` if an earlier call still waits.
    pub fn watch(&mut self, link: LinkId, consumer: ConsumerId) -> Option<Answer> {
        let id = ConsumerRef(link, consumer);
        self.consumers.get(&id)?.waiter.is_none().then(|| self.wait_for_message(id))
    }

    /// Puts back, uncounted, what the session took after `last_seen`.
    pub fn release_unseen(&mut self, link: LinkId, session: SessionId, last_seen: Tag) {
        let id = SessionRef(link, session);
        let held = self.sessions.get(&id).into_iter().flat_map(|session| session.held.keys());
        let mut unseen: Vec<Tag> = held.copied().filter(|tag| *tag > last_seen).collect();
        unseen.sort_unstable();
        self.settle_all(id, &unseen, &Outcome::Release);
    }

    /// Whether a consumer of this link holds a message, or might be given one now.
    pub fn has_work_for(&mut self, link: LinkId) -> bool {
        let ids = self.clients.get(&link).into_iter().flat_map(|client| &client.sessions);
        let sessions: Vec<_> =
            ids.filter_map(|id| self.sessions.get(&SessionRef(link, *id))).collect();
        let holds = sessions.iter().any(|session| !session.held.is_empty());
        let consumers: Vec<_> = sessions.iter().flat_map(|one| &one.consumers).copied().collect();
        holds
            || consumers.into_iter().any(|consumer| {
                let (id, look) = (ConsumerRef(link, consumer), Take::new(consumer, 1));
                let found = self.collect(id, &look, None, &mut Few::default());
                !matches!(found, Ok(Search::Empty) | Err(_))
            })
    }
}
