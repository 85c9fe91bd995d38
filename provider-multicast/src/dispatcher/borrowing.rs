//! A consumer's take, when its messages may be at several peers.
//!
//! Nothing is fetched ahead, so an idle consumer never sits on messages. A *round* looks at the
//! next message of every holder but the likeliest, and borrows from that one whatever comes before
//! all of them. If it has nothing so early, the best of the others is asked, and so on. With one
//! other peer that is one round trip, and with more it is usually two.

use jms_core::backend::{
    Answer, Command, ConsumerId, Few, Offer, Presettle, Reply, Responder, Take,
};
use jms_core::{Error, ErrorKind, Result};
use jms_engine::hosting::Lent;

use super::Dispatcher;
use super::consumers::{Consumer, Reach};
use super::lending::Customer;
use super::requests::{Patience, is_unanswered};
use crate::wire::{Ask, Borrower, ConnectionNo, LinkNo, Request, Response, SessionNo};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Holder {
    Here,
    There(LinkNo),
}

pub(super) struct Taking {
    pub(super) responder: Responder,
    take: Take,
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
    pub(super) fn take(&mut self, number: ConnectionNo, mut take: Take) -> Result<Answer> {
        let (link, is_alone) = (self.connection(number)?.link, self.neighbours.is_empty());
        let consumer = self.consumer(number, take.consumer)?;
        let borrower = Borrower(SessionNo(number, consumer.session), take.consumer);
        if let Reach::Here(lane) = consumer.reach {
            self.close_tap(lane);
            let answer = self.forward(link, Command::Take(take));
            let found_none =
                matches!(&answer, Answer::Now(Ok(Reply::Taken(offers))) if offers.is_empty());
            if !found_none || take.wait || is_alone {
                return Ok(answer);
            }
            // A receive that does not wait must still find what has been sent.
            take.presettle = Presettle::Never;
            return Ok(self.after_catching_up(Some(lane), link, Command::Take(take)));
        }
        if consumer.taking.is_some() {
            return Err(Error::new(
                ErrorKind::IllegalState,
                "the consumer has a take under way; wait for it",
            ));
        }
        let (responder, pending) = Responder::pair();
        let state = State::Asking { is_stirred: false, is_stopped: false };
        consumer.taking = Some(Taking { responder, take, state });
        self.begin_round(borrower);
        Ok(Answer::Later(pending))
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
        let Some(Taking { take, .. }) = self.taking(borrower) else { return };
        let ask = Ask { up_to, max: take.max, last_attempts: take.last_attempts, waits: take.wait };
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
                    let mut offer = Offer::new(loan.message.0, Some(tag), loan.delivery_count);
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
                    return self.end_take(borrower, Ok(Reply::Taken(offers)));
                }
                // It was within reach and was not lent, so it is a last attempt that must go alone.
                Ok(Lent::Next(place)) if Some(place) <= asked_up_to => {
                    return self.end_take(borrower, Ok(Reply::Taken(Few::default())));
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
            _ if !taking.take.wait => self.end_take(borrower, Ok(Reply::Taken(Few::default()))),
            (State::Asking { is_stirred: true, .. }, None) => {
                self.end_take(borrower, Ok(Reply::AskAgain))
            }
            (_, None) => taking.state = State::Waiting,
        }
    }

    fn end_take(&mut self, borrower: Borrower, reply: Result<Reply>) {
        let taking = self.consumer(borrower.0.0, borrower.1).ok().and_then(|one| one.taking.take());
        if let Some(taking) = taking {
            self.respond(taking.responder, reply);
        }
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
    pub(super) fn stop_taking(&mut self, connection: ConnectionNo, id: ConsumerId) {
        if let Ok(&mut Consumer { reach: Reach::Here(lane), .. }) = self.consumer(connection, id) {
            return self.close_tap(lane);
        }
        let taking = self.consumer(connection, id).ok().and_then(|one| one.taking.as_mut());
        if let Some(Taking { state: State::Asking { is_stopped, .. }, .. }) = taking {
            *is_stopped = true;
        }
        self.stir_take(connection, id, None);
    }

    /// For when the set of holders has changed.
    pub(super) fn wake_all_takes(&mut self) {
        for Borrower(session, consumer) in self.borrowers() {
            self.stir_take(session.0, consumer, None);
        }
    }
}
