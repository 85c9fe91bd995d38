//! What this peer holds, as other peers' consumers see it.
//!
//! Each is an ordinary consumer of this engine, so it alone decides whether an acknowledgement
//! counts. A loan has no timer: it ends with its session or its link.

use std::collections::BTreeMap;

use jms_core::backend::{Answer, Command, ConsumerId, EventSink, Fetch, Hello, SessionId, Tag};
use jms_core::{Error, ErrorKind, Priority, Result};
use jms_engine::LinkId;
use jms_engine::hosting::{Lent, Progress};

use super::borrowing::Holder;
use super::neighbours::{Caller, weight_of};
use super::{Dispatcher, Safeguard, gone};
use crate::wire::{
    Ask, Borrower, ConnectionNo, Id, LinkNo, Loan, Notice, Response, SessionNo, Want, Wanted, Whole,
};

const SESSION_WEIGHT: u64 = 1024;

/// One neighbour's connections that have wanted something here.
#[derive(Default)]
pub(super) struct Guests(BTreeMap<ConnectionNo, Guest>);

struct Guest {
    link: LinkId,
    sessions: BTreeMap<SessionId, BTreeMap<ConsumerId, GuestConsumer>>,
}

struct GuestConsumer {
    weight: u64,
    /// Its lane, if other peers feed that; or why it could not be attached.
    fed_lane: Result<Option<Id>>,
}

impl Guests {
    pub(super) fn links(&self) -> impl Iterator<Item = LinkId> {
        self.0.values().map(|guest| guest.link)
    }

    fn consumers(
        &mut self,
        session: SessionNo,
    ) -> Option<(LinkId, &mut BTreeMap<ConsumerId, GuestConsumer>)> {
        let guest = self.0.get_mut(&session.0)?;
        Some((guest.link, guest.sessions.get_mut(&session.1)?))
    }
}

/// A consumer of this engine, which is this peer's own or a neighbour's.
#[derive(Clone, Copy)]
pub(super) struct Customer {
    pub(super) link: LinkId,
    pub(super) borrower: Borrower,
    pub(super) neighbour: Option<LinkNo>,
    /// A lane to catch up on before saying that there is nothing.
    pub(super) fed_lane: Option<Id>,
}

type Then = Box<dyn FnOnce(&mut Dispatcher, Result<Lent>) + Send>;

impl Dispatcher {
    pub(super) fn lend(&mut self, mut customer: Customer, ask: Ask, then: Then) {
        let Borrower(SessionNo(connection, _), consumer) = customer.borrower;
        let mut fetch = Fetch::new(consumer, ask.demand.max(1));
        (fetch.credit, fetch.last_attempts) = (ask.credit, ask.last_attempts);
        let lent = self.with_engine(|engine| {
            let lent = engine.lend(customer.link, &fetch, ask.up_to)?;
            let watches =
                ask.waits && matches!(lent, Progress::Done(Lent::Nothing | Lent::BackingOff(_)));
            Ok((lent, watches.then(|| engine.watch(customer.link, consumer)).flatten()))
        });
        match lent {
            Ok((Progress::AskAgainAfter(answer), _)) => {
                self.again_after(answer, move |this| this.lend(customer, ask, then));
            }
            Ok((Progress::Done(Lent::Nothing), _)) if !ask.waits && customer.fed_lane.is_some() => {
                self.catch_up(customer.fed_lane.take(), move |this| this.lend(customer, ask, then));
            }
            Ok((Progress::Done(lent), watch)) => {
                if let Some(watch) = watch {
                    self.after(watch, move |this, _| match customer.neighbour {
                        Some(link) => this.notify(link, &Notice::Ready { connection, consumer }),
                        None => this.stir_take(connection, consumer, Some(Holder::Here)),
                    });
                }
                then(self, Ok(lent));
            }
            Err(error) => then(self, Err(error)),
        }
    }

    /// An answer that has come already means that the work has had its share of the lock.
    pub(super) fn again_after(
        &mut self,
        answer: Answer,
        job: impl FnOnce(&mut Self) + Send + 'static,
    ) {
        match answer {
            Answer::Now(_) => self.next_turn.push(Box::new(job)),
            later => self.after(later, |this, _| job(this)),
        }
    }

    pub(super) fn admit_guest(
        &mut self,
        link: LinkNo,
        borrower: Borrower,
        want: Want,
    ) -> Result<()> {
        let engine_link = self.open_guest_session(link, borrower.0)?;
        self.detach_guest_if_refused(link, borrower);
        let neighbour = self.neighbours.get_mut(&link).ok_or_else(|| gone("link"))?;
        if neighbour
            .guests
            .consumers(borrower.0)
            .is_some_and(|(_, all)| all.contains_key(&borrower.1))
        {
            return Ok(());
        }
        let weight = weight_of(&want);
        neighbour.charge(weight)?;
        let fed_lane = match want.source {
            Wanted::Durable(lane) => Some(lane),
            Wanted::Queue(..) | Wanted::Shared(_) => None,
        };
        let attached = self.attach_wanted(engine_link, borrower, want);
        if let Some((_, consumers)) = self.guest_consumers(link, borrower.0) {
            consumers.insert(
                borrower.1,
                GuestConsumer { weight, fed_lane: attached.clone().map(|()| fed_lane) },
            );
        }
        attached
    }

    /// A consumer can be announced before its subscription is, and then again after it.
    fn detach_guest_if_refused(&mut self, link: LinkNo, borrower: Borrower) {
        let consumers = self.guest_consumers(link, borrower.0);
        if consumers
            .is_some_and(|(_, all)| all.get(&borrower.1).is_some_and(|one| one.fed_lane.is_err()))
        {
            self.detach_guest(link, borrower);
        }
    }

    fn guest_consumers(
        &mut self,
        link: LinkNo,
        session: SessionNo,
    ) -> Option<(LinkId, &mut BTreeMap<ConsumerId, GuestConsumer>)> {
        self.neighbours.get_mut(&link)?.guests.consumers(session)
    }

    pub(super) fn guest_link(&mut self, link: LinkNo, session: SessionNo) -> Result<LinkId> {
        self.guest_consumers(link, session).map(|(link, _)| link).ok_or_else(|| gone("session"))
    }

    fn open_guest_session(&mut self, link: LinkNo, session: SessionNo) -> Result<LinkId> {
        if let Ok(engine_link) = self.guest_link(link, session) {
            return Ok(engine_link);
        }
        let neighbour = self.neighbours.get_mut(&link).ok_or_else(|| gone("link"))?;
        neighbour.charge(SESSION_WEIGHT)?;
        let engine_link = match neighbour.guests.0.get(&session.0) {
            Some(guest) => guest.link,
            None => {
                let mut hello = Hello::default();
                hello.process = Some(format!("the peer {}", neighbour.identity.store));
                self.with_engine(|engine| engine.connect(hello, EventSink::default()))?
            }
        };
        self.command_now(engine_link, Command::OpenSession { session: session.1 })?;
        if let Some(neighbour) = self.neighbours.get_mut(&link) {
            let guest = Guest { link: engine_link, sessions: BTreeMap::new() };
            neighbour
                .guests
                .0
                .entry(session.0)
                .or_insert(guest)
                .sessions
                .insert(session.1, BTreeMap::new());
        }
        Ok(engine_link)
    }

    pub(super) fn detach_guest(&mut self, link: LinkNo, Borrower(session, consumer): Borrower) {
        let Some(neighbour) = self.neighbours.get_mut(&link) else { return };
        let Some((engine_link, consumers)) = neighbour.guests.consumers(session) else { return };
        let Some(detached) = consumers.remove(&consumer) else { return };
        neighbour.refund(detached.weight);
        drop(self.with_engine(|engine| engine.handle(engine_link, Command::Detach { consumer })));
    }

    pub(super) fn lend_to_guest(&mut self, caller: Caller, borrower: Borrower, ask: Ask) {
        let known = self.guest_consumers(caller.link, borrower.0).and_then(|(link, consumers)| {
            Some(consumers.get(&borrower.1)?.fed_lane.clone().map(|fed_lane| (link, fed_lane)))
        });
        let unknown = "a peer that may hold messages for this consumer has no room for it; close some consumers";
        let (link, fed_lane) = match known
            .unwrap_or_else(|| Err(Error::new(ErrorKind::ResourceAllocation, unknown)))
        {
            Ok(known) => known,
            Err(error) => return self.answer(caller, Err(error)),
        };
        let customer = Customer { link, borrower, neighbour: Some(caller.link), fed_lane };
        let then: Then = Box::new(move |this, lent| this.answer(caller, lent.map(response_of)));
        match ask.up_to {
            Some(_) => self.when_uncongested(
                caller.link,
                Box::new(move |this| this.lend(customer, ask, then)),
            ),
            None => self.lend(customer, ask, then),
        }
    }

    pub(super) fn lease_to_guest(
        &mut self,
        link: LinkNo,
        borrower: Borrower,
        priority: Priority,
    ) -> Result<()> {
        self.guest_link(link, borrower.0)
            .map(|own| self.lease_to(own, borrower, priority, Some(link)))
    }

    pub(super) fn command_for_guest(
        &mut self,
        caller: Caller,
        session: SessionNo,
        command: Command,
    ) {
        let answer = match self.guest_link(caller.link, session) {
            Ok(link) => self.with_engine(|engine| engine.handle(link, command)),
            Err(error) => Answer::Now(Err(error)),
        };
        self.after(answer, move |this, reply| this.answer_done(caller, reply));
    }

    pub(super) fn end_guest_session(&mut self, caller: Caller, session: SessionNo, last_seen: Tag) {
        let Some(neighbour) = self.neighbours.get_mut(&caller.link) else { return };
        let Some(guest) = neighbour.guests.0.get_mut(&session.0) else {
            return self.answer_done(caller, Ok(()));
        };
        let (link, consumers) = (guest.link, guest.sessions.remove(&session.1));
        let was_last = guest.sessions.is_empty();
        if was_last {
            neighbour.guests.0.remove(&session.0);
        }
        if let Some(consumers) = consumers {
            neighbour
                .refund(SESSION_WEIGHT + consumers.values().map(|one| one.weight).sum::<u64>());
        }
        let closed = self.with_engine(|engine| {
            engine.release_unseen(link, session.1, last_seen);
            let closed = engine.handle(link, Command::CloseSession { session: session.1 });
            if was_last { engine.handle(link, Command::Close) } else { closed }
        });
        self.after(closed, move |this, reply| this.answer_done(caller, reply));
    }

    /// Their loans go back to their places, flagged, since the application may have seen them.
    pub(super) fn dismiss_guests(&mut self, store: Id, guests: Guests) {
        for link in guests.links() {
            drop(self.with_engine(|engine| engine.handle(link, Command::Close)));
        }
        if !self.has(Safeguard::Pin) {
            self.abort_pins_of(store);
        }
    }
}

fn response_of(lent: Lent) -> Response {
    let loan = |offer: jms_core::backend::Transfer| {
        let (delivery_count, last_attempt) = (offer.delivery_count, offer.last_attempt);
        Loan { tag: offer.tag, delivery_count, last_attempt, message: Whole(offer.envelope) }
    };
    match lent {
        Lent::Offers(offers) => Response::Loans(offers.into_items().map(loan).collect()),
        Lent::Next(place) => Response::Next(place),
        Lent::BackingOff(place) => Response::BackingOff(place),
        Lent::Nothing => Response::Nothing,
    }
}
