//! The server's end: what a client asks for, and the answers.
//!
//! The server answers each request before it hands over the next frame.

use std::collections::VecDeque;

use fe2o3_amqp_types::definitions::{self, Handle, Role};
use fe2o3_amqp_types::messaging::Rejected;
use fe2o3_amqp_types::performatives::{
    Attach, Begin, Close, Detach, Disposition, End, Flow, Open, Performative,
};
use jms_core::backend::Tag;
use jms_core::{Error, Result};

use super::errors::condition_of;
use super::sending::Fate;
use super::{Endpoint, Link, LinkId, Phase, Session, WINDOW, no_session, violation};

pub(crate) const MOST_SESSIONS: u16 = 4096;
const MOST_LINKS: usize = 65_536;
/// What an error's frame needs beside its description.
const ERROR_FRAME_BYTES: usize = 200;

/// A message that a client has been sent, and has not settled.
#[derive(Clone, Copy)]
pub(crate) struct Held {
    pub(crate) tag: Tag,
    pub(crate) expiration: u64,
    pub(crate) bytes: usize,
}

pub(crate) enum Request {
    /// Answer with [`Endpoint::accept`] or [`Endpoint::refuse`].
    Attach {
        channel: u16,
        link: LinkId,
        attach: Box<Attach>,
    },
    /// Answer with [`Endpoint::confirm_detach`].
    Detach {
        link: LinkId,
        closes: bool,
    },
    /// Answer with [`Endpoint::confirm_end`].
    End {
        channel: u16,
    },
    /// The client has decided. Unless it has settled too, answer with [`Endpoint::agree`].
    Outcome {
        channel: u16,
        held: Vec<(LinkId, Held)>,
        disposition: Disposition,
    },
    Close,
}

impl Endpoint {
    /// Answers the client's `open` with our own.
    pub(crate) fn serving(own: &Open, remote: &Open, largest_message: usize) -> Self {
        let mut endpoint =
            Self { requests: Some(VecDeque::new()), largest_message, ..Self::opposite(remote) };
        endpoint.write(0, own);
        endpoint
    }

    pub(crate) fn next_request(&mut self) -> Option<Request> {
        self.requests.as_mut()?.pop_front()
    }

    /// Gives back what both ends handle alike.
    pub(super) fn handle_as_server(
        &mut self,
        remote: u16,
        performative: Performative,
    ) -> Result<Option<Performative>> {
        if self.requests.is_none() {
            return Ok(Some(performative));
        }
        let own = self.channels.get(&remote).copied();
        let channel = || own.ok_or_else(no_session);
        let request = match performative {
            Performative::Begin(begin) => self.answer_begin(remote, &begin).map(|()| None)?,
            Performative::Attach(attach) => Some(self.note_attach(channel()?, attach)?),
            Performative::Detach(detach) => self.note_detach(channel()?, &detach)?,
            Performative::End(_) => Some(Request::End { channel: channel()? }),
            Performative::Close(_) => Some(Request::Close),
            Performative::Disposition(one) if one.role == Role::Receiver => {
                self.note_outcome(channel()?, one)
            }
            Performative::Disposition(_) => None,
            Performative::Flow(flow) if flow.echo => self.echo(channel()?, &flow).map(|()| None)?,
            other => return Ok(Some(other)),
        };
        self.requests.get_or_insert_default().extend(request);
        Ok(None)
    }

    fn answer_begin(&mut self, remote: u16, begin: &Begin) -> Result<()> {
        if remote >= MOST_SESSIONS
            || self.channels.contains_key(&remote)
            || begin.remote_channel.is_some()
        {
            return Err(violation("it began a session on a channel that is not free"));
        }
        let own = self.sessions.iter().position(|one| !one.is_begun).unwrap_or(self.sessions.len());
        self.sessions.resize_with(self.sessions.len().max(own + 1), Session::default);
        self.sessions[own] = Session {
            is_begun: true,
            next_incoming_id: begin.next_outgoing_id,
            incoming_window: WINDOW,
            remote_window: begin.incoming_window,
            ..Session::default()
        };
        self.channels.insert(remote, own as u16);
        self.write_begin(own as u16, Some(remote));
        Ok(())
    }

    /// Our handle is the client's, which is as free at this end as at that.
    fn note_attach(&mut self, channel: u16, attach: Attach) -> Result<Request> {
        let (link, handle) = (LinkId(self.next_link_number()), attach.handle.0);
        if self.links.len() >= MOST_LINKS {
            return Err(violation(format!("it attached more than {MOST_LINKS} links")));
        }
        let session = &mut self.sessions[usize::from(channel)];
        if session.remote_handles.insert(handle, link).is_some() {
            return Err(violation("it attached a link under a handle that is in use"));
        }
        session.handles.insert(handle, link);
        let is_sender = attach.role == Role::Receiver;
        let delivery_count = attach.initial_delivery_count.filter(|_| !is_sender).unwrap_or(0);
        let phase = Phase::Attaching;
        self.links.insert(
            link,
            Link { phase, is_sender, channel, handle, delivery_count, ..Link::default() },
        );
        Ok(Request::Attach { channel, link, attach: Box::new(attach) })
    }

    fn note_detach(&mut self, channel: u16, detach: &Detach) -> Result<Option<Request>> {
        let session = &mut self.sessions[usize::from(channel)];
        let link = session
            .remote_handles
            .remove(&detach.handle.0)
            .ok_or_else(|| violation("it detached no link"))?;
        session.handles.remove(&detach.handle.0);
        if self.links.get(&link).is_some_and(Link::is_attached) {
            return Ok(Some(Request::Detach { link, closes: detach.closed }));
        }
        self.forget(link);
        Ok(None)
    }

    fn note_outcome(&mut self, channel: u16, disposition: Disposition) -> Option<Request> {
        let decided = self.take_decided(channel, &disposition)?.into_iter();
        let held = decided.filter_map(|one| Some((one.link, held_by(one.fate)?))).collect();
        Some(Request::Outcome { channel, held, disposition })
    }

    fn echo(&mut self, channel: u16, flow: &Flow) -> Result<()> {
        self.on_flow(channel, flow)?;
        let handles = &self.sessions[usize::from(channel)].remote_handles;
        match flow.handle.as_ref().map(|handle| handles.get(&handle.0).copied()) {
            Some(Some(link)) if self.links.get(&link).is_some_and(Link::is_attached) => {
                self.write_link_flow(link, false, false);
            }
            Some(_) => {}
            None => {
                let flow = self.session_flow(channel);
                self.write(channel, &flow);
            }
        }
        Ok(())
    }

    /// `attach` is the client's, with the terminus at this end as it really is.
    pub(crate) fn accept(&mut self, id: LinkId, attach: Box<Attach>) {
        let Some(link) = self.links.get_mut(&id) else { return };
        let answer = Attach {
            role: if link.is_sender { Role::Sender } else { Role::Receiver },
            initial_delivery_count: link.is_sender.then_some(0),
            max_message_size: (!link.is_sender).then_some(self.largest_message as u64),
            offered_capabilities: None,
            unsettled: None,
            incomplete_unsettled: false,
            desired_capabilities: None,
            properties: None,
            ..Attach::clone(&attach)
        };
        link.phase = Phase::Attached(attach);
        let channel = link.channel;
        self.write_behind_transfers(channel, &answer);
    }

    pub(crate) fn refuse(&mut self, id: LinkId, mut attach: Box<Attach>, error: &Error) {
        if attach.role == Role::Receiver {
            attach.source = None;
        } else {
            attach.target = None;
        }
        self.accept(id, attach);
        self.expel(id, error);
    }

    /// Closes a link that the client wanted to keep.
    pub(crate) fn expel(&mut self, id: LinkId, error: &Error) {
        self.write_detach(id, true, Some(error));
    }

    pub(crate) fn confirm_detach(&mut self, id: LinkId, closes: bool, error: Option<&Error>) {
        self.write_detach(id, closes, error);
        self.forget(id);
    }

    fn write_detach(&mut self, id: LinkId, closed: bool, error: Option<&Error>) {
        let error = error.map(|error| self.condition(error));
        if let Some(link) = self.links.get_mut(&id).filter(|link| link.is_attached()) {
            link.phase = Phase::Detaching;
            let (channel, handle) = (link.channel, Handle(link.handle));
            self.write_behind_transfers(channel, &Detach { handle, closed, error });
        }
    }

    pub(crate) fn links_on(&self, channel: u16) -> Vec<LinkId> {
        self.sessions[usize::from(channel)].handles.values().copied().collect()
    }

    pub(crate) fn confirm_end(&mut self, channel: u16, error: Option<&Error>) {
        self.links_on(channel).into_iter().for_each(|link| self.forget(link));
        self.sessions[usize::from(channel)] = Session::default();
        self.channels.retain(|_, own| *own != channel);
        self.write(channel, &End { error: error.map(|error| self.condition(error)) });
    }

    pub(crate) fn write_close(&mut self, error: Option<&Error>) {
        self.write(0, &Close { error: error.map(|error| self.condition(error)) });
    }

    pub(crate) fn rejection(&self, error: &Error) -> Rejected {
        Rejected { error: Some(self.condition(error)) }
    }

    fn condition(&self, error: &Error) -> definitions::Error {
        condition_of(error, self.largest_frame - ERROR_FRAME_BYTES)
    }

    /// Whether frames of the link's session wait for the client's window.
    pub(crate) fn is_held_up(&self, id: LinkId) -> bool {
        self.links
            .get(&id)
            .is_some_and(|link| !self.sessions[usize::from(link.channel)].held_frames.is_empty())
    }

    /// The size of the frames that wait for the client's windows.
    pub(crate) fn held_frame_bytes(&self) -> usize {
        self.sessions.iter().map(|session| session.held_bytes).sum()
    }

    /// Sends on a link that has credit. With `held`, the outcome comes as a request.
    pub(crate) fn deliver(
        &mut self,
        id: LinkId,
        payload: &[u8],
        is_settled: bool,
        held: Option<Held>,
    ) {
        self.transfer(id, payload, None, is_settled, held.map(Fate::Held));
    }

    /// Tells the client that there is no more for its credit, if it waits for that.
    pub(crate) fn finish_drain(&mut self, id: LinkId) {
        if self.links.get_mut(&id).is_some_and(|link| std::mem::take(&mut link.outbox.is_draining))
        {
            self.give_up_credit(id);
        }
    }

    /// What the client has not settled on a link, of which nothing more is then heard.
    pub(crate) fn take_held(&mut self, id: LinkId) -> Vec<Held> {
        let Some(channel) = self.links.get(&id).map(|link| link.channel) else { return Vec::new() };
        self.take_unsettled(channel, id).filter_map(held_by).collect()
    }
}

impl Link {
    pub(crate) fn is_drained_by_client(&self) -> bool {
        self.outbox.is_draining
    }

    /// Whether the client takes a message of this size.
    pub(crate) fn takes(&self, bytes: usize) -> bool {
        let Phase::Attached(remote) = &self.phase else { return false };
        remote.max_message_size.is_none_or(|limit| limit == 0 || bytes as u64 <= limit)
    }
}

fn held_by(fate: Fate) -> Option<Held> {
    match fate {
        Fate::Held(held) => Some(held),
        Fate::Confirm(..) => None,
    }
}
