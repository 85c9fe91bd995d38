//! A consumer's fetch, when its messages may be at several peers.
//!
//! A *round* looks at the
//! next message of every holder but the likeliest, and fetches from that one whatever comes before
//! all of them. If it has nothing so early, the best of the others is asked, and so on. With one
//! other peer that is one round trip, and with more it is usually two.

use jms_core::backend::{
    Answer, Command, ConsumerId, Fetch, Few, Outcome, Reply, Responder, Tag, Transfer,
};
use jms_core::{Error, ErrorKind, Result};
use jms_engine::hosting::Fetched;

use super::Dispatcher;
use super::consumers::Reach;
use super::leases::Lease;
use super::requests::{Patience, is_unanswered};
use super::serving::ServedConsumer;
use crate::wire::{
    Ask, ConnectionNo, ConsumerNo, LinkNo, Recall, Request, Response, SessionNo, Transferred,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Holder {
    Here,
    There(LinkNo),
}

pub(super) struct OpenFetch {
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

type Outcomes = Vec<(Holder, Result<Fetched>)>;

impl Dispatcher {
    pub(super) fn fetch(&mut self, number: ConnectionNo, mut fetch: Fetch) -> Result<Answer> {
        let (link, id) = (self.connection(number)?.link, fetch.consumer);
        let consumer = self.consumer(number, id)?;
        let (consumer_no, stops) =
            (ConsumerNo(SessionNo(number, consumer.session), id), consumer.stops);
        if let Reach::Here(queue) = consumer.reach {
            let mut again = fetch.clone();
            let answer = self.forward(link, Command::Fetch(fetch));
            let found_none =
                matches!(&answer, Answer::Now(Ok(Reply::Fetched(all))) if all.is_empty());
            if !found_none || again.waits() || self.neighbours.is_empty() {
                return Ok(answer);
            }
            // A receive that does not wait must still find what has been sent.
            again.acknowledged = Few::default();
            return Ok(self.after_catching_up(Some(queue), move |this| {
                if this.consumer(number, id).is_ok_and(|consumer| consumer.stops != stops) {
                    return Answer::Now(Ok(Reply::AskAgain));
                }
                this.with_engine(|engine| engine.handle(link, Command::Fetch(again)))
            }));
        }
        let is_stopped =
            |one: &OpenFetch| matches!(one.state, State::Asking { is_stopped: true, .. });
        if consumer.next_fetch.is_some()
            || consumer.open_fetch.as_ref().is_some_and(|one| !is_stopped(one))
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
            drop(self.settle(consumer_no.0, &acknowledged, Outcome::Acknowledge, true));
        }
        self.begin_next_fetch(consumer_no);
        Ok(Answer::Later(pending))
    }

    fn begin_next_fetch(&mut self, consumer_no: ConsumerNo) {
        if let Ok(consumer) = self.consumer(consumer_no.0.0, consumer_no.1)
            && consumer.open_fetch.is_none()
            && let Some((fetch, responder)) = consumer.next_fetch.take()
        {
            let is_stirred = matches!(consumer.lease, Lease::Recalled);
            let state = State::Asking { is_stirred, is_stopped: false };
            consumer.open_fetch = Some(OpenFetch { responder, fetch, state });
            self.begin_round(consumer_no);
        }
    }

    fn open_fetch(&mut self, consumer_no: ConsumerNo) -> Option<&mut OpenFetch> {
        self.consumer(consumer_no.0.0, consumer_no.1).ok()?.open_fetch.as_mut()
    }

    fn begin_round(&mut self, consumer_no: ConsumerNo) {
        let lively = self.lively_links();
        let Some(consumer) = self
            .connections
            .get(&consumer_no.0.0)
            .and_then(|one| one.consumers.get(&consumer_no.1))
        else {
            return;
        };
        let mut holders: Vec<Holder> = match &consumer.reach {
            Reach::Owner { queue, .. } if !self.registry.live.contains_key(queue) => {
                let description =
                    "the subscription has been deleted from elsewhere; subscribe again";
                return self.end_fetch(
                    consumer_no,
                    Err(Error::new(ErrorKind::InvalidDestination, description)),
                );
            }
            Reach::Owner { store, .. } => self
                .link_to(*store)
                .filter(|link| lively.contains(link))
                .map(Holder::There)
                .into_iter()
                .collect(),
            _ => [Holder::Here].into_iter().chain(lively.into_iter().map(Holder::There)).collect(),
        };
        // Looking here costs nothing, so a sole other peer is always the one to fetch from first.
        let favourite = consumer.favourite.filter(|_| holders.len() > 2);
        let likeliest = holders.iter().position(|holder| Some(*holder) == favourite);
        let first = likeliest.map(|at| holders.remove(at)).or_else(|| holders.pop());
        let heads = first
            .map(|holder| Head { place: 0, is_backing_off: false, holder })
            .into_iter()
            .collect();
        self.ask(consumer_no, holders, None, heads);
    }

    /// Fetches up to a place from each of the holders, or only looks, and goes on with the round.
    fn ask(
        &mut self,
        consumer_no: ConsumerNo,
        holders: Vec<Holder>,
        up_to: Option<u64>,
        heads: Vec<Head>,
    ) {
        let Some(OpenFetch { fetch, .. }) = self.open_fetch(consumer_no) else { return };
        let Fetch { demand, credit, last_attempts, .. } = *fetch;
        let ask = Ask { up_to, demand, credit, last_attempts, waits: fetch.waits() };
        let lively = self.lively_links();
        let requests: Vec<_> =
            (lively.into_iter().filter(|link| holders.contains(&Holder::There(*link))))
                .map(|link| (link, Request::Fetch(consumer_no, ask)))
                .collect();
        let ask_others = move |this: &mut Self, mut outcomes: Outcomes| {
            if requests.is_empty() {
                return this.continue_round(consumer_no, up_to, heads, outcomes);
            }
            this.gather(requests, Patience::Brief, move |this, replies| {
                for (link, reply) in replies
                    .into_iter()
                    .filter(|(_, reply)| !reply.as_ref().is_err_and(is_unanswered))
                {
                    outcomes.push((
                        Holder::There(link),
                        reply.map(|reply| this.accept_fetched(consumer_no, link, reply)),
                    ));
                }
                this.continue_round(consumer_no, up_to, heads, outcomes);
            });
        };
        match self.connection(consumer_no.0.0).map(|connection| connection.link) {
            Ok(link) if holders.contains(&Holder::Here) => {
                let served =
                    ServedConsumer { link, consumer_no, neighbour: None, forwarded_queue: None };
                self.fetch_up_to(
                    served,
                    ask,
                    Box::new(|this, fetched| ask_others(this, vec![(Holder::Here, fetched)])),
                );
            }
            _ => ask_others(self, Vec::new()),
        }
    }

    fn accept_fetched(
        &mut self,
        consumer_no: ConsumerNo,
        link: LinkNo,
        response: Response,
    ) -> Fetched {
        match response {
            Response::Transfers(transfers) if self.open_fetch(consumer_no).is_none() => {
                self.release(
                    link,
                    consumer_no.0,
                    transfers.iter().map(|transferred| transferred.tag).collect(),
                );
                Fetched::Nothing
            }
            Response::Transfers(transfers) => {
                let accept = |one: Transferred| {
                    let tag = self.note_remote_tag(consumer_no, link, one.tag);
                    let mut transfer = Transfer::new(one.message.0, tag, one.delivery_count);
                    transfer.last_attempt = one.last_attempt;
                    transfer
                };
                Fetched::Transfers(transfers.into_iter().map(accept).collect())
            }
            Response::Next(place) => Fetched::Next(place),
            Response::BackingOff(place) => Fetched::BackingOff(place),
            Response::Nothing | Response::Done | Response::Page { .. } => Fetched::Nothing,
        }
    }

    fn continue_round(
        &mut self,
        consumer_no: ConsumerNo,
        asked_up_to: Option<u64>,
        mut heads: Vec<Head>,
        outcomes: Outcomes,
    ) {
        for (holder, outcome) in outcomes {
            match outcome {
                Ok(Fetched::Transfers(transfers)) => {
                    self.consumer(consumer_no.0.0, consumer_no.1)
                        .into_iter()
                        .for_each(|one| one.favourite = Some(holder));
                    return self.end_fetch(consumer_no, Ok(Reply::Fetched(transfers)));
                }
                // It was within reach and was not transferred, so it is a last attempt that must go alone.
                Ok(Fetched::Next(place)) if Some(place) <= asked_up_to => {
                    return self.end_fetch(consumer_no, Ok(Reply::Fetched(Few::default())));
                }
                Ok(Fetched::Next(place)) => {
                    heads.push(Head { place, is_backing_off: false, holder })
                }
                Ok(Fetched::BackingOff(place)) => {
                    heads.push(Head { place, is_backing_off: true, holder })
                }
                Ok(Fetched::Nothing) => {}
                Err(error) => return self.end_fetch(consumer_no, Err(error)),
            }
        }
        heads.sort_unstable_by(|one, other| other.cmp(one));
        let best = heads.pop().filter(|head| !head.is_backing_off);
        let Some(open_fetch) = self.open_fetch(consumer_no) else { return };
        match (open_fetch.state, best) {
            (State::Asking { is_stopped: true, .. }, _) => {
                self.end_fetch(consumer_no, Ok(Reply::AskAgain))
            }
            (_, Some(best)) => {
                let up_to = heads.last().map_or(u64::MAX, |next| next.place);
                self.ask(consumer_no, vec![best.holder], Some(up_to), heads);
            }
            _ if !open_fetch.fetch.waits() => {
                self.end_fetch(consumer_no, Ok(Reply::Fetched(Few::default())))
            }
            (State::Asking { is_stirred: true, .. }, None) => {
                self.end_fetch(consumer_no, Ok(Reply::AskAgain))
            }
            (_, None) => open_fetch.state = State::Waiting,
        }
    }

    fn end_fetch(&mut self, consumer_no: ConsumerNo, mut reply: Result<Reply>) {
        let open_fetch = self
            .consumer(consumer_no.0.0, consumer_no.1)
            .ok()
            .and_then(|one| one.open_fetch.take());
        let Some(OpenFetch { responder, state, .. }) = open_fetch else { return };
        if let (State::Asking { is_stopped: true, .. }, Ok(Reply::Fetched(unseen))) =
            (state, &reply)
        {
            let tags: Vec<_> = unseen.iter().map(|transfer| transfer.tag).collect();
            drop(self.settle(consumer_no.0, &tags, Outcome::Release, true));
            reply = Ok(Reply::AskAgain);
        }
        self.respond(responder, reply);
        self.begin_next_fetch(consumer_no);
    }

    /// A waiting fetch is only told to ask again, so a receive that is cancelled has held nothing.
    pub(super) fn stir_fetch(
        &mut self,
        connection: ConnectionNo,
        id: ConsumerId,
        by: Option<Holder>,
    ) {
        let Ok(consumer) = self.consumer(connection, id) else { return };
        match consumer.open_fetch.as_mut().map(|open_fetch| &mut open_fetch.state) {
            Some(State::Asking { is_stirred, .. }) => *is_stirred = true,
            Some(State::Waiting) => {
                consumer.favourite = by.or(consumer.favourite);
                let consumer_no = ConsumerNo(SessionNo(connection, consumer.session), id);
                self.end_fetch(consumer_no, Ok(Reply::AskAgain));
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
        let consumer_no = ConsumerNo(SessionNo(connection, consumer.session), id);
        if let Some(OpenFetch { state: State::Asking { is_stopped, .. }, .. }) =
            &mut consumer.open_fetch
        {
            *is_stopped = true;
        }
        if let Some((_, responder)) = consumer.next_fetch.take() {
            self.respond(responder, Ok(Reply::AskAgain));
        }
        self.stir_fetch(connection, id, None);
        self.return_unseen(consumer_no, unseen_from);
    }

    /// For when the set of holders has changed.
    pub(super) fn wake_all_fetches(&mut self) {
        for ConsumerNo(session, consumer) in self.fetching_consumers() {
            self.recall(session.0, consumer, Recall::Everything);
            self.stir_fetch(session.0, consumer, None);
        }
    }
}
