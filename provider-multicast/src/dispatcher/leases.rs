//! A consumer's lease, when its messages may be at several peers. It has one at each of them, and
//! the first to recall its own recalls them all.

use std::collections::BTreeMap;

use jms_core::backend::{Answer, Command, ConsumerId, Reply, Responder, Tag};
use jms_core::{Priority, Result};
use jms_engine::ConnectionId;

use super::Dispatcher;
use super::consumers::Reach;
use crate::wire::{ConnectionNo, ConsumerNo, LinkNo, Notice, Recall, Request, SessionNo};

pub(super) enum Lease {
    None,
    /// With the application's call, unless it is reporting its acknowledgements.
    Open(Option<Responder>),
    /// The application has yet to stop fetching.
    Recalled,
}

impl Dispatcher {
    pub(super) fn lease(
        &mut self,
        number: ConnectionNo,
        id: ConsumerId,
        priority: Priority,
    ) -> Result<Answer> {
        let link = self.connection(number)?.link;
        let consumer = self.consumer(number, id)?;
        if matches!(consumer.reach, Reach::Here(_)) {
            return Ok(self.forward(link, Command::Lease { consumer: id, priority }));
        }
        if matches!(consumer.lease, Lease::Recalled | Lease::Open(Some(_))) {
            return Ok(Answer::Now(Ok(Reply::Done)));
        }
        let consumer_no = ConsumerNo(SessionNo(number, consumer.session), id);
        let (is_held_here, (call, pending)) =
            (matches!(consumer.reach, Reach::Everywhere(_)), Responder::pair());
        if matches!(std::mem::replace(&mut consumer.lease, Lease::Open(Some(call))), Lease::None) {
            if is_held_here {
                self.lease_to(link, consumer_no, priority, None);
            }
            for holder in self.holders_for(consumer_no) {
                self.tell(holder, Request::Lease(consumer_no, priority));
            }
        }
        Ok(Answer::Later(pending))
    }

    /// The linked peers that know of a consumer.
    fn holders_for(&self, ConsumerNo(SessionNo(number, _), id): ConsumerNo) -> Vec<LinkNo> {
        let consumer = self.connections.get(&number).and_then(|one| one.consumers.get(&id));
        let knows = |store| consumer.is_some_and(|one| one.reach.want_at(store).is_some());
        let all = self.neighbours.iter().filter(|(_, one)| knows(one.identity.store));
        all.map(|(link, _)| *link).collect()
    }

    /// Opens a lease in this engine, for a consumer of this peer's or of a `neighbour`'s.
    pub(super) fn lease_to(
        &mut self,
        link: ConnectionId,
        consumer_no: ConsumerNo,
        priority: Priority,
        neighbour: Option<LinkNo>,
    ) {
        let ConsumerNo(SessionNo(connection, _), consumer) = consumer_no;
        let lease = Command::Lease { consumer, priority };
        let answer = self.with_engine(|engine| engine.handle(link, lease));
        self.after(answer, move |this, reply| {
            let mut recall = Recall::Everything;
            if matches!(reply, Ok(Reply::AskAgain)) {
                this.lease_to(link, consumer_no, priority, neighbour);
                recall = Recall::Acknowledgements;
            }
            match neighbour {
                Some(link) => this.notify(link, &Notice::Recall { connection, consumer, recall }),
                None => this.recall(connection, consumer, recall),
            }
        });
    }

    pub(super) fn recall(&mut self, number: ConnectionNo, id: ConsumerId, recall: Recall) {
        let Ok(consumer) = self.consumer(number, id) else { return };
        let Lease::Open(call) = &mut consumer.lease else { return };
        let call = call.take();
        let reply = match recall {
            Recall::Acknowledgements => Reply::AskAgain,
            Recall::Everything => {
                consumer.lease = Lease::Recalled;
                Reply::Done
            }
        };
        call.into_iter().for_each(|call| self.respond(call, Ok(reply.clone())));
        if matches!(recall, Recall::Everything) {
            self.stir_fetch(number, id, None);
        }
    }

    /// Gives other peers back what the application has not seen, and ends their leases.
    pub(super) fn return_unseen(&mut self, consumer_no: ConsumerNo, unseen_from: Tag) {
        self.recall(consumer_no.0.0, consumer_no.1, Recall::Everything);
        let Ok(consumer) = self.consumer(consumer_no.0.0, consumer_no.1) else { return };
        let was_leased =
            !matches!(std::mem::replace(&mut consumer.lease, Lease::None), Lease::None);
        let holders = if was_leased { self.holders_for(consumer_no) } else { Vec::new() };
        let Ok(session) = self.session(consumer_no.0) else { return };
        // What is still on its way has a higher tag than all that has come.
        let next_from =
            |link| Tag(session.holders.get(&link).map_or(0, |tag| tag.0.saturating_add(1)));
        let mut firsts: BTreeMap<_, _> =
            holders.into_iter().map(|link| (link, next_from(link))).collect();
        for (own, one) in session.remote_tags.split_off(&unseen_from) {
            if one.consumer == consumer_no.1 {
                let first = firsts.entry(one.link).or_insert(one.tag);
                *first = one.tag.min(*first);
            } else {
                session.remote_tags.insert(own, one);
            }
        }
        for (link, unseen_from) in firsts {
            self.tell(link, Request::StopFetching { consumer_no, unseen_from });
        }
    }
}
