//! Asking other peers, and waiting for their replies.

use std::collections::BTreeMap;

use jms_core::backend::Outcome;
use jms_core::{Error, ErrorKind, Result};

use super::{Dispatcher, Safeguard, unavailable};
use crate::time::earliest;
use crate::wire::{ConsumerNo, LinkNo, Notice, Request, Response, SessionNo};

/// How long a request is waited for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Patience {
    /// Until the reply comes or the link ends. A peer that talks and does not reply, as when its
    /// disk hangs, is cut off after twice the peer timeout.
    Full,
    /// Until nothing has moved on the link for the stall limit. The peer is then *silent*, and is
    /// not waited for like this again until it has caught up.
    Brief,
}

/// A reply from each peer that was asked. One that gave none has `PeerUnavailable`.
pub(super) type Replies = Vec<(LinkNo, Result<Response>)>;

type Then = Box<dyn FnOnce(&mut Dispatcher, Replies) + Send>;

pub(super) struct Gather {
    missing: usize,
    replies: Replies,
    then: Then,
}

struct Pending {
    asked_at: u64,
    /// `None` once it is given up on.
    gather: Option<u64>,
    /// Whose transfers a late reply would bring.
    consumer_no: Option<SessionNo>,
}

/// The requests that one neighbour has not yet replied to.
#[derive(Default)]
pub(super) struct Asked {
    pending: BTreeMap<u64, Pending>,
    /// When each that is waited for briefly was sent.
    brief: BTreeMap<u64, u64>,
    overdue: usize,
}

impl Asked {
    pub(super) fn is_silent(&self) -> bool {
        self.overdue > 0
    }

    pub(super) fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }
}

fn no_reply() -> Result<Response> {
    Err(unavailable("a peer did not answer; try again"))
}

pub(super) fn is_unanswered(error: &Error) -> bool {
    error.kind() == ErrorKind::PeerUnavailable
}

/// The first error that a peer really gave.
pub(super) fn first_refusal(replies: Replies) -> Result<()> {
    let mut errors = replies.into_iter().filter_map(|(_, reply)| reply.err());
    errors.find(|error| !is_unanswered(error)).map_or(Ok(()), Err)
}

impl Dispatcher {
    /// Sends a request that wants no reply.
    pub(super) fn tell(&mut self, link: LinkNo, request: Request) {
        self.notify(link, &Notice::Request { id: None, request });
    }

    pub(super) fn to_everyone(&self, request: &Request) -> Vec<(LinkNo, Request)> {
        self.neighbours.keys().map(|link| (*link, request.clone())).collect()
    }

    /// The links that can be expected to answer promptly.
    pub(super) fn lively_links(&self) -> Vec<LinkNo> {
        let lively = self.neighbours.iter().filter(|(_, one)| !one.asked.is_silent());
        lively.map(|(link, _)| *link).collect()
    }

    pub(super) fn gather(
        &mut self,
        requests: Vec<(LinkNo, Request)>,
        patience: Patience,
        then: impl FnOnce(&mut Self, Replies) + Send + 'static,
    ) {
        let number = self.next_number();
        let (mut missing, mut replies) = (0, Vec::with_capacity(requests.len()));
        for (link, request) in requests {
            let id = self.next_number();
            let Some(asked) = self.neighbours.get_mut(&link).map(|one| &mut one.asked) else {
                replies.push((link, no_reply()));
                continue;
            };
            let is_awaited = patience == Patience::Full || !asked.is_silent();
            if is_awaited {
                missing += 1;
                asked.brief.extend((patience == Patience::Brief).then_some((id, self.now.steady)));
            } else {
                asked.overdue += 1;
                replies.push((link, no_reply()));
            }
            let consumer_no = match request {
                Request::Fetch(ConsumerNo(session, _), _) => Some(session),
                _ => None,
            };
            asked.pending.insert(
                id,
                Pending {
                    asked_at: self.now.steady,
                    gather: is_awaited.then_some(number),
                    consumer_no,
                },
            );
            self.notify(link, &Notice::Request { id: Some(id), request });
        }
        if missing == 0 {
            self.soon(|this| then(this, replies));
        } else {
            self.gathers.insert(number, Gather { missing, replies, then: Box::new(then) });
        }
    }

    /// Goes on when every peer that is asked has replied or timed out. It fails if one refuses, or
    /// if a required one is not among those that replied.
    pub(super) fn barrier(
        &mut self,
        requests: Vec<(LinkNo, Request)>,
        then: impl FnOnce(&mut Self, Result<()>) + Send + 'static,
    ) {
        if !self.has(Safeguard::Barrier) {
            requests.into_iter().for_each(|(link, request)| self.tell(link, request));
            return self.soon(|this| then(this, Ok(())));
        }
        let named = self.neighbours.iter().map(|(link, one)| (*link, one.identity.name.clone()));
        let mut names: BTreeMap<_, _> = named.collect();
        self.gather(requests, Patience::Full, move |this, replies| {
            for (link, reply) in &replies {
                if reply.as_ref().is_err_and(is_unanswered) {
                    names.remove(link);
                }
            }
            let present = names.values().flatten().map(String::as_str).collect::<Vec<_>>();
            let complete = this.check_among(&present);
            then(this, first_refusal(replies).and(complete));
        });
    }

    pub(super) fn check_required(&self) -> Result<()> {
        let synced = self.neighbours.values().filter(|one| one.is_synced);
        self.check_among(&synced.filter_map(|one| one.identity.name.as_deref()).collect::<Vec<_>>())
    }

    fn check_among(&self, present: &[&str]) -> Result<()> {
        // So that every peer of a group can have the same list.
        let is_here =
            |name: &String| present.contains(&name.as_str()) || self.me.name.as_ref() == Some(name);
        match self.settings.required.iter().find(|name| !is_here(name)) {
            Some(name) => Err(unavailable(format!(
                "the required peer {name:?} does not answer; start it, or check that it has the \
                 same group, key, interface and release"
            ))),
            None => Ok(()),
        }
    }

    pub(super) fn handle_reply(&mut self, link: LinkNo, id: u64, result: Result<Response>) {
        let Some(asked) = self.neighbours.get_mut(&link).map(|one| &mut one.asked) else { return };
        let Some(pending) = asked.pending.remove(&id) else { return };
        asked.brief.remove(&id);
        if let Some(gather) = pending.gather {
            return self.add_reply(gather, link, result);
        }
        asked.overdue -= 1;
        let has_caught_up = !asked.is_silent();
        if let (Some(session), Ok(Response::Transfers(transfers))) = (pending.consumer_no, result) {
            self.release(
                link,
                session,
                transfers.iter().map(|transferred| transferred.tag).collect(),
            );
        }
        if has_caught_up {
            self.wake_all_fetches();
        }
    }

    /// Returns transfers that no application has seen.
    pub(super) fn release(
        &mut self,
        link: LinkNo,
        session: SessionNo,
        tags: Vec<jms_core::backend::Tag>,
    ) {
        self.tell(link, Request::Settle { session, tags, outcome: Outcome::Release, lazy: true });
    }

    fn add_reply(&mut self, number: u64, link: LinkNo, result: Result<Response>) {
        let Some(gather) = self.gathers.get_mut(&number) else { return };
        gather.replies.push((link, result));
        gather.missing -= 1;
        if gather.missing == 0
            && let Some(Gather { replies, then, .. }) = self.gathers.remove(&number)
        {
            self.soon(|this| then(this, replies));
        }
    }

    pub(super) fn fail_requests(&mut self, link: LinkNo, asked: Asked) {
        for gather in asked.pending.into_values().filter_map(|pending| pending.gather) {
            self.add_reply(gather, link, no_reply());
        }
    }

    fn silent_at(&self, link: LinkNo) -> Option<u64> {
        let neighbour = self.neighbours.get(&link)?;
        let (_, asked_at) = neighbour.asked.brief.first_key_value()?;
        Some(neighbour.gauge.moved_at.max(*asked_at) + self.settings.stall_limit)
    }

    fn hopeless_at(&self, link: LinkNo) -> Option<u64> {
        let (_, oldest) = self.neighbours.get(&link)?.asked.pending.first_key_value()?;
        Some(oldest.asked_at + 2 * self.settings.peer_timeout)
    }

    pub(super) fn next_silence(&self) -> Option<u64> {
        earliest(
            self.neighbours
                .keys()
                .flat_map(|link| [self.silent_at(*link), self.hopeless_at(*link)]),
        )
    }

    pub(super) fn give_up_on_the_silent(&mut self) {
        if self.next_silence().is_none_or(|time| time > self.now.steady) {
            return;
        }
        for link in self.links() {
            if self.hopeless_at(link).is_some_and(|time| time <= self.now.steady) {
                self.expel(link, "it does not reply");
            }
            if self.silent_at(link).is_some_and(|time| time <= self.now.steady)
                && let Some(asked) = self.neighbours.get_mut(&link).map(|one| &mut one.asked)
            {
                let ids = std::mem::take(&mut asked.brief).into_keys();
                let gathers: Vec<_> =
                    ids.filter_map(|id| asked.pending.get_mut(&id)?.gather.take()).collect();
                asked.overdue += gathers.len();
                gathers.into_iter().for_each(|gather| self.add_reply(gather, link, no_reply()));
            }
        }
    }
}
