//! Settling a session's messages, each at the peer that transferred it.

use std::collections::BTreeMap;
use std::time::Duration;

use jms_core::backend::{Answer, Command, ConsumerId, Outcome, Reply, Responder, Tag};
use jms_core::{Error, Result};

use super::requests::{Patience, is_unanswered};
use super::{Dispatcher, unavailable};
use crate::wire::{ConsumerNo, Id, LinkNo, Request, SessionNo};

/// A message that another peer has transferred.
pub(super) struct RemoteTag {
    pub(super) link: LinkNo,
    /// The holder's tag for it.
    pub(super) tag: Tag,
    pub(super) consumer: ConsumerId,
    pub(super) subscription: Option<Id>,
}

/// A session's tags, sorted by who gave them.
#[derive(Default)]
pub(super) struct Split {
    pub(super) own: Vec<Tag>,
    pub(super) remote_tags: BTreeMap<LinkNo, Vec<Tag>>,
}

pub(super) fn holder_lost() -> Error {
    unavailable("the peer that holds the message was lost, so it may be delivered again, flagged")
}

impl Dispatcher {
    /// Gives the tag by which the application knows the transfer.
    pub(super) fn note_remote_tag(
        &mut self,
        consumer_no: ConsumerNo,
        link: LinkNo,
        tag: Tag,
    ) -> Tag {
        let own = self.engine.next_tag();
        let subscription =
            self.consumer(consumer_no.0.0, consumer_no.1).ok().and_then(|one| one.subscription);
        if let Ok(session) = self.session(consumer_no.0) {
            let last_seen = session.holders.entry(link).or_insert(tag);
            *last_seen = tag.max(*last_seen);
            session
                .remote_tags
                .insert(own, RemoteTag { link, tag, consumer: consumer_no.1, subscription });
        }
        own
    }

    /// The session no longer holds these. One that it never held is left for the engine to refuse.
    pub(super) fn split_tags(&mut self, session: SessionNo, tags: &[Tag]) -> Result<Split> {
        let (session, mut split) = (self.session(session)?, Split::default());
        for own in tags {
            match session.remote_tags.remove(own) {
                Some(RemoteTag { link, tag, .. }) => {
                    split.remote_tags.entry(link).or_default().push(tag)
                }
                None => split.own.push(*own),
            }
        }
        Ok(split)
    }

    pub(super) fn settle(
        &mut self,
        session: SessionNo,
        tags: &[Tag],
        outcome: Outcome,
        lazy: bool,
    ) -> Result<Answer> {
        let link = self.connection(session.0)?.link;
        let Split { own, remote_tags } = self.split_tags(session, tags)?;
        let tags = own.into_iter().collect();
        let settle = Command::Settle { session: session.1, tags, outcome: outcome.clone(), lazy };
        let own = self.with_engine(|engine| engine.handle(link, settle));
        if remote_tags.is_empty() {
            return Ok(self.pass_on(own));
        }
        let request = |(link, tags)| {
            (link, Request::Settle { session, tags, outcome: outcome.clone(), lazy })
        };
        let requests = remote_tags.into_iter().map(request).collect();
        // A holder returns its transfers by itself when the link ends.
        if lazy || !matches!(outcome, Outcome::Acknowledge | Outcome::DeadLetter(_)) {
            return Ok(self.let_go(requests, own));
        }
        Ok(self.confirm_with_holders(requests, own))
    }

    pub(super) fn extend_deadline(
        &mut self,
        session: SessionNo,
        tag: Tag,
        from_now: Duration,
    ) -> Result<Answer> {
        let link = self.connection(session.0)?.link;
        Ok(match self.session(session)?.remote_tags.get(&tag) {
            Some(&RemoteTag { link, tag, .. }) => {
                let request = Request::ExtendDeadline { session, tag, from_now };
                self.confirm_with_holders(vec![(link, request)], Answer::Now(Ok(Reply::Done)))
            }
            None => {
                self.forward(link, Command::ExtendDeadline { session: session.1, tag, from_now })
            }
        })
    }

    fn confirm_with_holders(&mut self, requests: Vec<(LinkNo, Request)>, own: Answer) -> Answer {
        let (responder, pending) = Responder::pair();
        self.gather(requests, Patience::Full, |this, replies| {
            let failure = replies.into_iter().find_map(|(_, reply)| reply.err());
            let failure =
                failure.map(|error| if is_unanswered(&error) { holder_lost() } else { error });
            this.after(own, |this, own| this.respond(responder, failure.map_or(own, Err)));
        });
        Answer::Later(pending)
    }
}
