//! Attaching and detaching.

use fe2o3_amqp_types::definitions::{Handle, ReceiverSettleMode, Role, SenderSettleMode};
use fe2o3_amqp_types::messaging::{Source, Target, TargetArchetype};
use fe2o3_amqp_types::performatives::{Attach, Detach};
use jms_core::{Error, ErrorKind, Result};

use super::frame::{self, HEADER_BYTES};
use super::receiving::Inbox;
use super::sending::Outbox;
use super::{Endpoint, error_of, refusal_of, violation};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct LinkId(pub(crate) u64);

#[derive(Default)]
pub(crate) enum Phase {
    /// It takes sends, and has not been attached yet.
    #[default]
    Reserved,
    Attaching,
    Attached(Box<Attach>),
    Detaching,
    /// With an error, unless it was asked to and the broker agreed.
    Ended(Option<Error>),
}

/// It stays, even once it has ended, until its owner [forgets](Endpoint::forget) it.
#[derive(Default)]
pub(crate) struct Link {
    pub(crate) phase: Phase,
    pub(crate) inbox: Inbox,
    pub(super) outbox: Outbox,
    pub(super) is_sender: bool,
    pub(super) channel: u16,
    pub(super) handle: u32,
    pub(super) delivery_count: u32,
    pub(super) credit: u32,
    /// What it was attached with.
    pub(super) request: Option<Box<Attach>>,
    /// Whether it attaches again once it is detached.
    pub(super) is_renewing: bool,
}

impl Link {
    pub(crate) fn is_attached(&self) -> bool {
        matches!(self.phase, Phase::Attached(_))
    }

    pub(crate) fn has_ended(&self) -> bool {
        matches!(self.phase, Phase::Ended(_))
    }
}

pub(crate) fn sender(name: String, target: impl Into<TargetArchetype>) -> Attach {
    Attach {
        role: Role::Sender,
        snd_settle_mode: SenderSettleMode::Mixed,
        target: Some(Box::new(target.into())),
        initial_delivery_count: Some(0),
        ..receiver(name, Some(Source::default()))
    }
}

pub(crate) fn receiver(name: String, source: Option<Source>) -> Attach {
    Attach {
        name,
        handle: Handle(0),
        role: Role::Receiver,
        snd_settle_mode: SenderSettleMode::Unsettled,
        rcv_settle_mode: ReceiverSettleMode::First,
        source: source.map(Box::new),
        target: Some(Box::new(Target::default().into())),
        unsettled: None,
        incomplete_unsettled: false,
        initial_delivery_count: None,
        max_message_size: None,
        offered_capabilities: None,
        desired_capabilities: None,
        properties: None,
    }
}

/// Nothing else makes us give up a link that has sends.
fn deleted() -> Error {
    Error::new(ErrorKind::InvalidDestination, "the destination was deleted during the send")
}

impl Endpoint {
    pub(crate) fn reserve(&mut self) -> LinkId {
        self.last_link += 1;
        let phase =
            self.check_open().err().map_or(Phase::Reserved, |error| Phase::Ended(Some(error)));
        self.links.insert(LinkId(self.last_link), Link { phase, ..Link::default() });
        LinkId(self.last_link)
    }

    /// A number for a link's name, which no other on this connection has.
    pub(crate) fn next_link_number(&mut self) -> u64 {
        self.last_link += 1;
        self.last_link
    }

    pub(crate) fn link(&self, id: LinkId) -> Option<&Link> {
        self.links.get(&id)
    }

    pub(crate) fn link_mut(&mut self, id: LinkId) -> Option<&mut Link> {
        self.links.get_mut(&id)
    }

    /// The link then becomes attached, or ends.
    pub(crate) fn attach(&mut self, id: LinkId, attach: Attach) {
        if let Err(error) = self.try_attach(id, attach) {
            self.end_link(id, error);
        }
    }

    fn try_attach(&mut self, id: LinkId, mut attach: Attach) -> Result<()> {
        if !self.links.get(&id).is_some_and(|link| matches!(link.phase, Phase::Reserved)) {
            return Ok(());
        }
        let (channel, handle) = self
            .free_handle(self.is_rabbitmq && attach.snd_settle_mode == SenderSettleMode::Mixed)?;
        attach.handle = Handle(handle);
        if frame::encode(&attach)?.len() + HEADER_BYTES > self.largest_frame {
            let description =
                "the names and the selector do not fit in one of the broker's frames; shorten them";
            return Err(Error::new(ErrorKind::LimitExceeded, description));
        }
        self.sessions[usize::from(channel)].handles.insert(handle, id);
        self.write(channel, &attach);
        if let Some(link) = self.links.get_mut(&id) {
            (link.channel, link.handle, link.phase) = (channel, handle, Phase::Attaching);
            (link.is_sender, link.request) = (attach.role == Role::Sender, Some(Box::new(attach)));
        }
        Ok(())
    }

    fn free_handle(&mut self, is_for_sending: bool) -> Result<(u16, u32)> {
        for (channel, session) in self.sessions.iter().enumerate() {
            if session.is_for_sending == is_for_sending
                && session.handles.len() <= session.handle_max as usize
            {
                let gap = (0..).zip(session.handles.keys()).find(|(free, used)| free != *used);
                return Ok((
                    channel as u16,
                    gap.map_or(session.handles.len() as u32, |(free, _)| free),
                ));
            }
        }
        if self.sessions.len() > usize::from(self.channel_max) {
            let description = "the broker allows this connection no more consumers; use another";
            return Err(Error::new(ErrorKind::ResourceAllocation, description));
        }
        Ok((self.begin(is_for_sending), 0))
    }

    pub(super) fn on_attach(&mut self, channel: u16, attach: Attach) -> Result<()> {
        let session = &mut self.sessions[usize::from(channel)];
        let is_sender = attach.role == Role::Receiver;
        let is_answered = |id: &LinkId| {
            let link = self.links.get(id).filter(|link| matches!(link.phase, Phase::Attaching));
            let request = link.and_then(|link| link.request.as_ref());
            request.is_some_and(|own| own.role != attach.role && own.name == attach.name)
        };
        let id = session
            .handles
            .values()
            .rev()
            .copied()
            .find(is_answered)
            .ok_or_else(|| violation("it attached a link"))?;
        session.remote_handles.insert(attach.handle.0, id);
        // A refusal has no terminus, and its reason follows in a detach.
        let is_accepted = if is_sender { attach.target.is_some() } else { attach.source.is_some() };
        if let Some(link) = self.links.get_mut(&id).filter(|_| is_accepted) {
            if !is_sender {
                link.delivery_count = attach.initial_delivery_count.unwrap_or(0);
            }
            link.phase = Phase::Attached(Box::new(attach));
            self.stirred.push(id);
        }
        Ok(())
    }

    /// Closing a link deletes its durable subscription, and only detaching keeps it.
    pub(crate) fn detach(&mut self, id: LinkId, closes: bool) {
        if let Some(link) = self.links.get_mut(&id).filter(|link| link.is_attached()) {
            link.phase = Phase::Detaching;
            let (channel, handle) = (link.channel, Handle(link.handle));
            self.write_behind_transfers(channel, &Detach { handle, closed: closes, error: None });
        }
    }

    /// Detaches and attaches again, which returns all that is unsettled. Its source must outlive it.
    pub(crate) fn renew(&mut self, id: LinkId) {
        self.links.entry(id).and_modify(|link| link.is_renewing = link.is_attached());
        self.detach(id, false);
    }

    /// Ends a link in any phase but attaching.
    pub(crate) fn abandon(&mut self, id: LinkId) {
        match self.links.get(&id).map(|link| &link.phase) {
            Some(Phase::Reserved) => self.end_link(id, deleted()),
            _ => self.detach(id, true),
        }
    }

    pub(super) fn on_detach(&mut self, channel: u16, detach: &Detach) -> Result<()> {
        let session = &mut self.sessions[usize::from(channel)];
        let id = session
            .remote_handles
            .remove(&detach.handle.0)
            .ok_or_else(|| violation("it detached no link"))?;
        let Some(link) = self.links.get_mut(&id) else { return Ok(()) };
        session.handles.remove(&link.handle);
        let (handle, error) = (Handle(link.handle), detach.error.as_ref());
        if link.is_renewing
            && let Some(request) = link.request.take()
        {
            self.forget(id);
            self.links.insert(id, Link::default());
            self.attach(id, *request);
            return Ok(());
        }
        let error = match link.phase {
            Phase::Detaching => {
                link.phase = Phase::Ended(error.map(|error| refusal_of(Some(error))));
                self.fail_sends(id, &deleted());
                self.stirred.push(id);
                return Ok(());
            }
            Phase::Attaching => refusal_of(error),
            _ => error_of(error),
        };
        if error.kind() == ErrorKind::ConnectionLost {
            return Err(error);
        }
        self.write_behind_transfers(
            channel,
            &Detach { handle, closed: detach.closed, error: None },
        );
        self.end_link(id, error);
        Ok(())
    }

    /// RabbitMQ refuses some attaches by ending their session. Gives what ends the connection.
    pub(super) fn on_end(&mut self, channel: u16, error: Error) -> Error {
        let ids: Vec<_> = self.sessions[usize::from(channel)].handles.values().copied().collect();
        let attaching = |id: &LinkId| {
            self.links.get(id).is_some_and(|link| matches!(link.phase, Phase::Attaching))
        };
        if let Some(id) = ids.into_iter().filter(attaching).min() {
            self.end_link(id, error.clone());
        }
        error
    }

    pub(crate) fn end_link(&mut self, id: LinkId, error: Error) {
        if let Some(link) = self.links.get_mut(&id).filter(|link| !link.has_ended()) {
            link.phase = Phase::Ended(Some(error.clone()));
            self.fail_sends(id, &error);
            self.stirred.push(id);
        }
    }

    /// For a link that has ended.
    pub(crate) fn forget(&mut self, id: LinkId) {
        let partial = self.links.remove(&id).and_then(|link| link.inbox.partial);
        self.partial_bytes -= partial.map_or(0, |(_, bytes)| bytes.len());
    }
}
