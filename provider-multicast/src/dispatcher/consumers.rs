//! How the application's consumers begin and end, and which peers each one reads from.

use jms_core::backend::{
    Answer, Attach, Command, ConsumerId, Fetch, Reply, Responder, SessionId, Tag,
};
use jms_core::{Error, ErrorKind, Result, Subscription};

use super::fetching::{Holder, OpenFetch};
use super::interests::key_of;
use super::leases::Lease;
use super::subscribing::Resolved;
use super::{Dispatcher, gone};
use crate::wire::{
    ConnectionNo, ConsumerNo, Fact, Id, Interest, LinkNo, Request, SessionNo, Want, Wanted,
};

pub(super) struct Consumer {
    pub(super) session: SessionId,
    pub(super) reach: Reach,
    /// The durable subscription that it reads.
    pub(super) subscription: Option<Id>,
    interest: Option<Id>,
    pub(super) open_fetch: Option<OpenFetch>,
    /// A fetch that waits for the round of one that was stopped.
    pub(super) next_fetch: Option<(Fetch, Responder)>,
    /// How often it has stopped fetching.
    pub(super) stops: u64,
    pub(super) lease: Lease,
    /// Where its last message was, and so where the next probably is.
    pub(super) favourite: Option<Holder>,
}

/// Where a consumer's messages are.
pub(super) enum Reach {
    /// In this queue here, to which other peers forward them.
    Here(Id),
    /// In a queue at another peer.
    Owner { store: Id, queue: Id, want: Want },
    /// At whichever peers they were sent from.
    Everywhere(Want),
}

impl Reach {
    pub(super) fn want_at(&self, store: Id) -> Option<&Want> {
        match self {
            Self::Owner { store: owner, want, .. } => Some(want).filter(|_| *owner == store),
            Self::Everywhere(want) => Some(want),
            Self::Here(_) => None,
        }
    }
}

impl Dispatcher {
    pub(super) fn consumer(
        &mut self,
        connection: ConnectionNo,
        id: ConsumerId,
    ) -> Result<&mut Consumer> {
        self.connection(connection)?.consumers.get_mut(&id).ok_or_else(|| gone("consumer"))
    }

    pub(super) fn attach(&mut self, number: ConnectionNo, attach: Attach) -> Result<Answer> {
        let consumer_no = ConsumerNo(SessionNo(number, attach.session), attach.consumer);
        self.session(consumer_no.0)?;
        let connection = self.connection(number)?;
        let (link, destination) = (connection.link, attach.destination.clone());
        let temporary = connection.temporaries.get(&destination).copied();
        if destination.is_temporary() && temporary.is_none() {
            let description = format!(
                "{destination} is deleted, or belongs to another connection; others can only send to it"
            );
            return Err(Error::new(ErrorKind::InvalidDestination, description));
        }
        let want =
            |source| Want { source, redelivery: attach.redelivery, deadline: attach.deadline };

        let (mut facts, mut interest) = (Vec::new(), None);
        let reach = match (attach.subscription.clone(), temporary) {
            (None, Some(queue)) => Reach::Here(queue),
            (None, None) => {
                Reach::Everywhere(want(Wanted::Queue(destination, attach.selector.clone())))
            }
            (Some(Subscription::Plain { no_local }), _) => {
                let (id, selector) = (self.new_id(), attach.selector.clone());
                let no_local = no_local.then_some(number);
                interest =
                    Some((id, Interest::Subscriber { topic: destination, selector, no_local }));
                Reach::Here(id)
            }
            (Some(kind), _) => {
                let wanted;
                Resolved { wanted, facts } = self.resolve_subscription(number, &attach, &kind)?;
                match &wanted {
                    Wanted::Durable(queue) => {
                        match self.registry.live.get(queue).and_then(|one| one.owner) {
                            Some(store) if store != self.me.store => {
                                Reach::Owner { store, queue: *queue, want: want(wanted) }
                            }
                            _ => Reach::Here(*queue),
                        }
                    }
                    Wanted::Shared(sharing) => {
                        interest = Some((self.new_id(), Interest::Member(sharing.clone())));
                        Reach::Everywhere(want(wanted))
                    }
                    Wanted::Queue(..) => Reach::Everywhere(want(wanted)),
                }
            }
        };

        let interest = interest.map(|(id, interest)| {
            self.declare_interest(id, interest, Some(link));
            id
        });
        let attached = match &reach {
            Reach::Here(queue) if attach.destination.is_topic() => {
                self.with_engine(|engine| engine.attach_to(link, attach, queue.0))
            }
            Reach::Here(_) => self.command_now(link, Command::Attach(Box::new(attach))),
            Reach::Everywhere(want) => self.attach_wanted(link, consumer_no, want.clone()),
            Reach::Owner { .. } => Ok(()),
        };
        let subscription = facts.iter().find_map(|fact| match fact {
            Fact::Subscribed(id, _) => Some(*id),
            _ => None,
        });
        let consumer = Consumer {
            session: consumer_no.0.1,
            reach,
            subscription,
            interest,
            open_fetch: None,
            next_fetch: None,
            stops: 0,
            lease: Lease::None,
            favourite: None,
        };
        self.connection(number)?.consumers.insert(consumer_no.1, consumer);

        let (responder, pending) = Responder::pair();
        if facts.is_empty() {
            self.announce_consumer(consumer_no, facts, attached, responder);
        } else {
            self.after_sync(move |this, synced| match synced {
                Ok(_) => this.announce_consumer(consumer_no, facts, attached, responder),
                Err(error) => this.respond(responder, Err(error)),
            });
        }
        Ok(Answer::Later(pending))
    }

    /// Attaches a consumer, of this peer's or of another's, to what this peer holds for it.
    pub(super) fn attach_wanted(
        &mut self,
        link: jms_engine::ConnectionId,
        consumer_no: ConsumerNo,
        want: Want,
    ) -> Result<()> {
        let ConsumerNo(SessionNo(_, session), consumer) = consumer_no;
        let attach = |destination, selector, subscription| {
            let mut attach = Attach::new(session, consumer, destination);
            (attach.selector, attach.subscription) = (selector, subscription);
            (attach.redelivery, attach.deadline) = (want.redelivery, want.deadline);
            attach
        };
        let deleted = || {
            Error::new(
                ErrorKind::InvalidDestination,
                "the subscription has been deleted; subscribe again",
            )
        };
        let (queue, terms, is_durable) = match want.source {
            Wanted::Queue(queue, selector) if queue.is_queue() => {
                return self
                    .command_now(link, Command::Attach(Box::new(attach(queue, selector, None))));
            }
            Wanted::Queue(..) => return Err(deleted()),
            Wanted::Shared(sharing) if !sharing.is_durable => {
                (key_of(&sharing), sharing.terms, false)
            }
            Wanted::Shared(sharing) => (
                self.shared_durable_queue(&sharing.terms).ok_or_else(deleted)?,
                sharing.terms,
                true,
            ),
            Wanted::Durable(id) => {
                (id, self.registry.live.get(&id).ok_or_else(deleted)?.terms.clone(), true)
            }
        };
        let name = terms.name;
        let kind = if is_durable {
            Subscription::SharedDurable { name }
        } else {
            Subscription::Shared { name }
        };
        self.with_engine(|engine| {
            engine.attach_to(link, attach(terms.topic, None, Some(kind)), queue.0)
        })
    }

    /// The facts are told even if the consumer has failed or closed meanwhile, since they stand.
    fn announce_consumer(
        &mut self,
        consumer_no: ConsumerNo,
        facts: Vec<Fact>,
        attached: Result<()>,
        responder: Responder,
    ) {
        let (connection, id) = (consumer_no.0.0, consumer_no.1);
        if attached.is_err() {
            self.detach(connection, id);
        }
        let mut requests = Vec::new();
        for fact in facts {
            if let Fact::Subscribed(id, _) = fact {
                self.registry.unsynced.remove(&id);
                self.soon(move |this| this.serve_if_owner(id));
            }
            requests.extend(self.to_everyone(&Request::Learn(fact)));
        }
        let consumer = self.consumer(connection, id).ok();
        let has_other_owner =
            consumer.as_ref().is_some_and(|one| matches!(one.reach, Reach::Owner { .. }));
        if let Some(interest) = consumer.and_then(|consumer| consumer.interest) {
            requests.extend(self.announce_interest(interest));
        }
        let wants: Vec<_> = self
            .links()
            .into_iter()
            .filter_map(|link| Some((link, self.want_for(link, consumer_no)?)))
            .collect();
        // A queue's messages wait where they are, so its consumer need not wait for anyone.
        if requests.is_empty()
            && self
                .consumer(connection, id)
                .is_ok_and(|one| one.interest.is_none() && one.subscription.is_none())
        {
            wants.into_iter().for_each(|(link, want)| self.tell(link, want));
            return self.respond(responder, Ok(Reply::Done));
        }
        let owner = wants.first().map(|(link, _)| *link).filter(|_| has_other_owner);
        requests.extend(wants);
        self.barrier(requests, move |this, agreed| {
            let is_ownerless =
                has_other_owner && owner.is_none_or(|link| this.store_at(link).is_none());
            let at_owner = if is_ownerless {
                Err(super::unavailable("the subscription's peer does not answer; start it"))
            } else {
                Ok(())
            };
            let outcome = attached.and(agreed).and(at_owner);
            if outcome.is_err() {
                for (link, request) in this.detach(connection, id) {
                    this.tell(link, request);
                }
            }
            this.respond(responder, outcome.map(|()| Reply::Done));
        });
    }

    /// The request that tells a peer of a consumer, if that peer may hold messages for it.
    fn want_for(&mut self, link: LinkNo, consumer_no: ConsumerNo) -> Option<Request> {
        let store = self.store_at(link)?;
        let want =
            self.consumer(consumer_no.0.0, consumer_no.1).ok()?.reach.want_at(store)?.clone();
        let holders = &mut self.session(consumer_no.0).ok()?.holders;
        holders.entry(link).or_insert(Tag(0));
        Some(Request::Want(consumer_no, want))
    }

    pub(super) fn fetching_consumers(&self) -> Vec<ConsumerNo> {
        let of_connection =
            |(number, connection): (&ConnectionNo, &super::connections::Connection)| {
                let fetching = connection
                    .consumers
                    .iter()
                    .filter(|(_, one)| !matches!(one.reach, Reach::Here(_)));
                fetching
                    .map(|(id, one)| ConsumerNo(SessionNo(*number, one.session), *id))
                    .collect::<Vec<_>>()
            };
        self.connections.iter().flat_map(of_connection).collect()
    }

    pub(super) fn share_wants(&mut self, link: LinkNo) {
        for session in self.connections.values_mut().flat_map(|one| one.sessions.values_mut()) {
            session.holders.retain(|link, _| self.neighbours.contains_key(link));
        }
        for consumer_no in self.fetching_consumers() {
            self.want_for(link, consumer_no).into_iter().for_each(|want| self.tell(link, want));
        }
    }

    /// Ends a consumer, and gives the requests that tell other peers.
    pub(super) fn detach(
        &mut self,
        number: ConnectionNo,
        id: ConsumerId,
    ) -> Vec<(LinkNo, Request)> {
        let Some(connection) = self.connections.get_mut(&number) else { return Vec::new() };
        let (link, Some(consumer)) = (connection.link, connection.consumers.remove(&id)) else {
            return Vec::new();
        };
        let fetches = consumer.open_fetch.map(|open_fetch| open_fetch.responder).into_iter();
        for responder in fetches.chain(consumer.next_fetch.map(|(_, responder)| responder)) {
            self.respond(responder, Ok(Reply::AskAgain));
        }
        if let Lease::Open(Some(call)) = consumer.lease {
            self.respond(call, Ok(Reply::Done));
        }
        drop(self.with_engine(|engine| engine.handle(link, Command::Detach { consumer: id })));
        let unwant = Request::Unwant(ConsumerNo(SessionNo(number, consumer.session), id));
        let holders = self
            .neighbours
            .iter()
            .filter(|(_, one)| consumer.reach.want_at(one.identity.store).is_some());
        let mut requests: Vec<_> = holders.map(|(link, _)| (*link, unwant.clone())).collect();
        requests.extend(
            consumer.interest.into_iter().flat_map(|interest| self.withdraw_interest(interest)),
        );
        requests
    }
}
