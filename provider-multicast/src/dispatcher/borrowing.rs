//! A consumer's fetch, when its messages may be at several peers.
//!
//! A *round* looks at the
//! next message of every holder but the likeliest, and borrows from that one whatever comes before
//! all of them. If it has nothing so early, the best of the others is asked, and so on. With one
//! other peer that is one round trip, and with more it is usually two.

use jms_core::backend::{
    Answer, Command, ConsumerId, Fetch, Few, Outcome, Reply, Responder, Tag, Transfer,
};
use jms_core::{Error, ErrorKind, Result};
use jms_engine::hosting::Lent;

use super::Dispatcher;
use super::consumers::Reach;
use super::leases::Lease;
use super::lending::Customer;
use super::requests::{Patience, is_unanswered};
use crate::wire::{Ask, Borrower, ConnectionNo, LinkNo, Recall, Request, Response, SessionNo};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Holder {
    Here,
    There(LinkNo),
}

pub(super) struct Taking {
    pub(super) responder: Responder,
    fetch: Fetch,
    state: State,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// A round is under way. If it is `stirred`, an empty result is already out of date.
    Asking { is_stirred: bool, is_stopped: bool },
    /// No holder had anything, and each will say when it has.
    Waiting,
}

/// A holder's next message.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Head {
    place: u64,
    is_backing_off: bool,
    holder: Holder,
}

type Outcomes = Vec<(Holder, Result<Lent>)>;

impl Dispatcher {
    pub(super) fn fetch(&mut self, number: ConnectionNo, mut fetch: Fetch) -> Result<Answer> {
        let (link, id) = (self.connection(number)?.link, fetch.consumer);
        let consumer = self.consumer(number, id)?;
        let (borrower, stops) = (Borrower(SessionNo(number, consumer.session), id), consumer.stops);
        if let Reach::Here(lane) = consumer.reach {
            let mut again = fetch.clone();
            let answer = self.forward(link, Command::Fetch(fetch));
            let found_none =
                matches!(&answer, Answer::Now(Ok(Reply::Fetched(all))) if all.is_empty());
            if !found_none || again.waits() || self.neighbours.is_empty() {
                return Ok(answer);
            }
            // A receive that does not wait must still find what has been sent.
            again.acknowledged = Few::default();
            return Ok(self.after_catching_up(Some(lane), move |this| {
                if this.consumer(number, id).is_ok_and(|consumer| consumer.stops != stops) {
                    return Answer::Now(Ok(Reply::AskAgain));
                }
                this.with_engine(|engine| engine.handle(link, Command::Fetch(again)))
            }));
        }
        let is_stopped = |one: &Taking| matches!(one.state, State::Asking { is_stopped: true, .. });
        if consumer.next_fetch.is_some()
            || consumer.taking.as_ref().is_some_and(|one| !is_stopped(one))
        {
            return Err(Error::new(
                ErrorKind::IllegalState,
                "the consumer has a fetch under way; wait for it",
            ));
        }
        let (acknowledged, (responder, pending)) =
            (std::mem::take(&mut fetch.acknowledged), Responder::pair());
        consumer.next_fetch = Some((fetch, responder));
        if !acknowledged.is_empty() {
            drop(self.settle(borrower.0, &acknowledged, Outcome::Acknowledge, true));
        }
        self.begin_next_fetch(borrower);
        Ok(Answer::Later(pending))
    }

    fn begin_next_fetch(&mut self, borrower: Borrower) {
        if let Ok(consumer) = self.consumer(borrower.0.0, borrower.1)
            && consumer.taking.is_none()
            && let Some((fetch, responder)) = consumer.next_fetch.take()
        {
            let is_stirred = matches!(consumer.lease, Lease::Recalled);
            let state = State::Asking { is_stirred, is_stopped: false };
            consumer.taking = Some(Taking { responder, fetch, state });
            self.begin_round(borrower);
        }
    }

    fn taking(&mut self, borrower: Borrower) -> Option<&mut Taking> {
        self.consumer(borrower.0.0, borrower.1).ok()?.taking.as_mut()
    }

    fn begin_round(&mut self, borrower: Borrower) {
        let lively = self.lively_links();
        let Some(consumer) =
            self.connections.get(&borrower.0.0).and_then(|one| one.consumers.get(&borrower.1))
        else {
            return;
        };
        let mut holders: Vec<Holder> = match &consumer.reach {
            Reach::Home { lane, .. } if !self.registry.live.contains_key(lane) => {
                let description =
                    "the subscription has been deleted from elsewhere; subscribe again";
                return self.end_take(
                    borrower,
                    Err(Error::new(ErrorKind::InvalidDestination, description)),
                );
            }
            Reach::Home { store, .. } => self
                .link_to(*store)
                .filter(|link| lively.contains(link))
                .map(Holder::There)
                .into_iter()
                .collect(),
            _ => [Holder::Here].into_iter().chain(lively.into_iter().map(Holder::There)).collect(),
        };
        // Looking here costs nothing, so a sole other peer is always the one to borrow from first.
        let favourite = consumer.favourite.filter(|_| holders.len() > 2);
        let likeliest = holders.iter().position(|holder| Some(*holder) == favourite);
        let first = likeliest.map(|at| holders.remove(at)).or_else(|| holders.pop());
        let heads = first
            .map(|holder| Head { place: 0, is_backing_off: false, holder })
            .into_iter()
            .collect();
        self.ask(borrower, holders, None, heads);
    }

    /// Borrows up to a place from each of the holders, or only looks, and goes on with the round.
    fn ask(
        &mut self,
        borrower: Borrower,
        holders: Vec<Holder>,
        up_to: Option<u64>,
        heads: Vec<Head>,
    ) {
        let Some(Taking { fetch, .. }) = self.taking(borrower) else { return };
        let Fetch { demand, credit, last_attempts, .. } = *fetch;
        let ask = Ask { up_to, demand, credit, last_attempts, waits: fetch.waits() };
        let lively = self.lively_links();
        let requests: Vec<_> =
            (lively.into_iter().filter(|link| holders.contains(&Holder::There(*link))))
                .map(|link| (link, Request::Borrow(borrower, ask)))
                .collect();
        let ask_others = move |this: &mut Self, mut outcomes: Outcomes| {
            if requests.is_empty() {
                return this.continue_round(borrower, up_to, heads, outcomes);
            }
            this.gather(requests, Patience::Brief, move |this, replies| {
                for (link, reply) in replies
                    .into_iter()
                    .filter(|(_, reply)| !reply.as_ref().is_err_and(is_unanswered))
                {
                    outcomes.push((
                        Holder::There(link),
                        reply.map(|reply| this.accept_lent(borrower, link, reply)),
                    ));
                }
                this.continue_round(borrower, up_to, heads, outcomes);
            });
        };
        match self.connection(borrower.0.0).map(|connection| connection.link) {
            Ok(link) if holders.contains(&Holder::Here) => {
                let customer = Customer { link, borrower, neighbour: None, fed_lane: None };
                self.lend(
                    customer,
                    ask,
                    Box::new(|this, lent| ask_others(this, vec![(Holder::Here, lent)])),
                );
            }
            _ => ask_others(self, Vec::new()),
        }
    }

    fn accept_lent(&mut self, borrower: Borrower, link: LinkNo, response: Response) -> Lent {
        match response {
            Response::Loans(loans) if self.taking(borrower).is_none() => {
                self.release(link, borrower.0, loans.iter().map(|loan| loan.tag).collect());
                Lent::Nothing
            }
            Response::Loans(loans) => {
                let mut offers = Few::default();
                for loan in loans {
                    let tag = self.note_borrowed(borrower, link, loan.tag);
                    let mut offer = Transfer::new(loan.message.0, tag, loan.delivery_count);
                    offer.last_attempt = loan.last_attempt;
                    offers.push(offer);
                }
                Lent::Offers(offers)
            }
            Response::Next(place) => Lent::Next(place),
            Response::BackingOff(place) => Lent::BackingOff(place),
            Response::Nothing | Response::Done | Response::Page { .. } => Lent::Nothing,
        }
    }

    fn continue_round(
        &mut self,
        borrower: Borrower,
        asked_up_to: Option<u64>,
        mut heads: Vec<Head>,
        outcomes: Outcomes,
    ) {
        for (holder, outcome) in outcomes {
            match outcome {
                Ok(Lent::Offers(offers)) => {
                    self.consumer(borrower.0.0, borrower.1)
                        .into_iter()
                        .for_each(|one| one.favourite = Some(holder));
                    return self.end_take(borrower, Ok(Reply::Fetched(offers)));
                }
                // It was within reach and was not lent, so it is a last attempt that must go alone.
                Ok(Lent::Next(place)) if Some(place) <= asked_up_to => {
                    return self.end_take(borrower, Ok(Reply::Fetched(Few::default())));
                }
                Ok(Lent::Next(place)) => heads.push(Head { place, is_backing_off: false, holder }),
                Ok(Lent::BackingOff(place)) => {
                    heads.push(Head { place, is_backing_off: true, holder })
                }
                Ok(Lent::Nothing) => {}
                Err(error) => return self.end_take(borrower, Err(error)),
            }
        }
        heads.sort_unstable_by(|one, other| other.cmp(one));
        let best = heads.pop().filter(|head| !head.is_backing_off);
        let Some(taking) = self.taking(borrower) else { return };
        match (taking.state, best) {
            (State::Asking { is_stopped: true, .. }, _) => {
                self.end_take(borrower, Ok(Reply::AskAgain))
            }
            (_, Some(best)) => {
                let up_to = heads.last().map_or(u64::MAX, |next| next.place);
                self.ask(borrower, vec![best.holder], Some(up_to), heads);
            }
            _ if !taking.fetch.waits() => {
                self.end_take(borrower, Ok(Reply::Fetched(Few::default())))
            }
            (State::Asking { is_stirred: true, .. }, None) => {
                self.end_take(borrower, Ok(Reply::AskAgain))
            }
            (_, None) => taking.state = State::Waiting,
        }
    }

    fn end_take(&mut self, borrower: Borrower, mut reply: Result<Reply>) {
        let taking = self.consumer(borrower.0.0, borrower.1).ok().and_then(|one| one.taking.take());
        let Some(Taking { responder, state, .. }) = taking else { return };
        if let (State::Asking { is_stopped: true, .. }, Ok(Reply::Fetched(unseen))) =
            (state, &reply)
        {
            let tags: Vec<_> = unseen.iter().map(|transfer| transfer.tag).collect();
            drop(self.settle(borrower.0, &tags, Outcome::Release, true));
            reply = Ok(Reply::AskAgain);
        }
        self.respond(responder, reply);
        self.begin_next_fetch(borrower);
    }

    /// A waiting take is only told to ask again, so a receive that is cancelled has held nothing.
    pub(super) fn stir_take(
        &mut self,
        connection: ConnectionNo,
        id: ConsumerId,
        by: Option<Holder>,
    ) {
        let Ok(consumer) = self.consumer(connection, id) else { return };
        match consumer.taking.as_mut().map(|taking| &mut taking.state) {
            Some(State::Asking { is_stirred, .. }) => *is_stirred = true,
            Some(State::Waiting) => {
                consumer.favourite = by.or(consumer.favourite);
                let borrower = Borrower(SessionNo(connection, consumer.session), id);
                self.end_take(borrower, Ok(Reply::AskAgain));
            }
            None => {}
        }
    }

    /// A round ends at its next step, since a later one must not overtake it.
    pub(super) fn stop_fetching(
        &mut self,
        connection: ConnectionNo,
        id: ConsumerId,
        unseen_from: Tag,
    ) {
        let Ok(consumer) = self.consumer(connection, id) else { return };
        consumer.stops += 1;
        let borrower = Borrower(SessionNo(connection, consumer.session), id);
        if let Some(Taking { state: State::Asking { is_stopped, .. }, .. }) = &mut consumer.taking {
            *is_stopped = true;
        }
        if let Some((_, responder)) = consumer.next_fetch.take() {
            self.respond(responder, Ok(Reply::AskAgain));
        }
        self.stir_take(connection, id, None);
        self.return_unseen(borrower, unseen_from);
    }

    /// For when the set of holders has changed.
    pub(super) fn wake_all_takes(&mut self) {
        for Borrower(session, consumer) in self.borrowers() {
            self.recall(session.0, consumer, Recall::Everything);
            self.stir_take(session.0, consumer, None);
        }
    }
}
