//! How links, sessions and the connection begin and end. Each of these waits for the provider, so a
//! client's next frame finds it done.

use std::ops::ControlFlow;
use std::time::Duration;

use fe2o3_amqp_types::definitions::{Role, SenderSettleMode};
use fe2o3_amqp_types::messaging::{DistributionMode, Source, TargetArchetype};
use fe2o3_amqp_types::performatives::Attach;
use jms_core::backend::{self, Browse, Command, ConsumerId, Reply, SessionId};
use jms_core::internal::random_bytes;
use jms_core::{Capability, Destination, DestinationKind, Error, ErrorKind, Result};
use jms_net::admission::Right;
use tokio::time::timeout;

use super::addresses::{Filters, destination_at, kind_by, unsupported};
use super::connection::Connection;
use super::consuming::Consumer;
use super::is_fatal;
use super::producing::{Producer, Target};
use crate::protocol::{LinkId, Request};

/// How long the end of a link waits for the outcomes of its sends. The whole connection waits with it.
const PATIENCE_FOR_SENDS: Duration = Duration::from_secs(1);

/// Tells a refusal, which the client is told, from a failure of the connection.
fn refusal<T>(outcome: Result<T>) -> Result<Option<Error>> {
    match outcome {
        Err(error) if is_fatal(&error) => Err(error),
        outcome => Ok(outcome.err()),
    }
}

impl Connection<'_> {
    pub(super) async fn restructure(&mut self, request: Request) -> Result<ControlFlow<()>> {
        match request {
            Request::Attach { channel, link, mut attach } => {
                let attached = if attach.role == Role::Sender {
                    self.attach_sender(channel, link, &mut attach).await
                } else {
                    self.attach_receiver(channel, link, &mut attach).await
                };
                match refusal(attached)? {
                    None => self.endpoint.accept(link, attach),
                    Some(error) => {
                        self.end_link(link, false).await?;
                        self.endpoint.refuse(link, attach, &error);
                    }
                }
                self.top_up(link);
            }
            Request::Detach { link, closes } => {
                self.await_sends(&[link]).await?;
                let error = self.end_link(link, closes).await?;
                self.endpoint.confirm_detach(link, closes, error.as_ref());
            }
            Request::End { channel } => {
                self.await_sends(&self.endpoint.links_on(channel)).await?;
                let error = self.end_session(channel).await?;
                self.endpoint.confirm_end(channel, error.as_ref());
            }
            Request::Close => {
                // A send that waits for room would otherwise be withdrawn.
                while self.pending_bytes > 0 {
                    self.await_reply().await?;
                }
                for channel in self.sessions.keys().copied().collect::<Vec<_>>() {
                    self.end_session(channel).await?;
                }
                return Ok(ControlFlow::Break(()));
            }
            Request::Outcome { channel, held, disposition } => {
                self.on_outcome(channel, held, disposition)?
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    async fn session_on(&mut self, channel: u16) -> Result<SessionId> {
        if let Some(session) = self.sessions.get(&channel) {
            return Ok(*session);
        }
        let session = SessionId(self.next_number());
        self.transport.call(Command::OpenSession { session }).await?;
        self.sessions.insert(channel, session);
        Ok(session)
    }

    /// The destination of a terminus. A dynamic one is made here, and gets its address.
    async fn node(
        &mut self,
        link: LinkId,
        address: &mut Option<String>,
        is_dynamic: bool,
        kind: Option<DestinationKind>,
    ) -> Result<Option<Destination>> {
        if !is_dynamic {
            let address = address.as_deref().filter(|address| !address.is_empty());
            return address.map(|address| destination_at(address, kind)).transpose();
        }
        self.require(Capability::TemporaryDestinations)?;
        let kind = match kind {
            Some(DestinationKind::Topic | DestinationKind::TemporaryTopic) => {
                DestinationKind::TemporaryTopic
            }
            _ => DestinationKind::TemporaryQueue,
        };
        let asked = Destination::new(kind, hex::encode(random_bytes::<16>()?))?;
        let made = match self
            .transport
            .call(Command::CreateTemporary { destination: asked.clone() })
            .await?
        {
            Reply::Created(renamed) => renamed,
            _ => asked,
        };
        *address = Some(made.to_string());
        self.temporaries.insert(link, made.clone());
        Ok(Some(made))
    }

    async fn attach_sender(
        &mut self,
        channel: u16,
        link: LinkId,
        attach: &mut Attach,
    ) -> Result<()> {
        let target = match attach
            .target
            .get_or_insert_with(|| Box::new(TargetArchetype::Target(Default::default())))
            .as_mut()
        {
            TargetArchetype::Coordinator(_) => {
                self.require(Capability::Transactions).map(|()| Target::Coordinator)?
            }
            TargetArchetype::Target(target) => {
                let kind = kind_by(target.capabilities.as_ref());
                Target::Messages(self.node(link, &mut target.address, target.dynamic, kind).await?)
            }
        };
        if let Target::Messages(Some(destination)) = &target {
            self.account.permit(Right::Send, destination)?;
        }
        self.is_transacted |= matches!(target, Target::Coordinator);
        let session = self.session_on(channel).await?;
        self.producers.insert(link, Producer::new(session, target));
        Ok(())
    }

    async fn attach_receiver(
        &mut self,
        channel: u16,
        link: LinkId,
        attach: &mut Attach,
    ) -> Result<()> {
        let Some(source) = attach.source.as_deref_mut() else {
            // Whether the subscription exists is told when the link is closed.
            self.unsubscribers.insert(link, self.identity.subscription_name(&attach.name, false)?);
            attach.source = Some(Box::new(Source::default()));
            return Ok(());
        };
        let Filters { selector, no_local, start } = Filters::of(source, &self.core.limits)?;
        let kind = kind_by(source.capabilities.as_ref());
        let destination = self.node(link, &mut source.address, source.dynamic, kind).await?;
        let destination = destination.ok_or_else(|| {
            Error::new(ErrorKind::InvalidDestination, "the source has no address; give one")
        })?;
        if destination.is_queue() && source.distribution_mode == Some(DistributionMode::Copy) {
            if start.is_some() {
                return Err(unsupported(
                    "a browser starts at the head of its queue; leave the offset out",
                ));
            }
            let mut browse = Browse::new(destination);
            browse.selector = selector;
            return self
                .begin_browsing(link, browse, attach.snd_settle_mode != SenderSettleMode::Unsettled)
                .await;
        }
        let (session, id) = (self.session_on(channel).await?, ConsumerId(self.next_number()));
        let mut request = backend::Attach::new(session, id, destination);
        if request.destination.is_topic() {
            request.subscription =
                Some(self.identity.subscription(&attach.name, source, no_local)?);
        }
        (request.selector, request.start) = (selector, start);
        let consumer = Consumer::new(&request, attach.snd_settle_mode == SenderSettleMode::Settled);
        if let Err(error) = self.transport.call(Command::Attach(Box::new(request))).await {
            // The id counts as in use until then.
            self.transport.call(Command::Detach { consumer: id });
            return Err(error);
        }
        self.consumers.insert(link, consumer);
        Ok(())
    }

    async fn await_sends(&mut self, links: &[LinkId]) -> Result<()> {
        let waiting = async {
            for link in links {
                while self.producers.get(link).is_some_and(Producer::has_pending) {
                    self.await_reply().await?;
                }
            }
            Ok(())
        };
        timeout(PATIENCE_FOR_SENDS, waiting).await.unwrap_or(Ok(()))
    }

    /// Gives why the client cannot have what it asks for by closing the link.
    async fn end_link(&mut self, link: LinkId, closes: bool) -> Result<Option<Error>> {
        self.tell_accepted();
        let mut error = self.detach_producer(link);
        self.browsers.remove(&link);
        self.roll_back_all_of(link)?;
        if let Some((detached, subscription)) = self.end_consumer(link)? {
            refusal(detached.await)?;
            if let Some(name) = subscription.filter(|_| closes) {
                // Other consumers of a shared subscription keep it.
                refusal(self.transport.call(Command::Unsubscribe { name }).await)?;
            }
        }
        if let Some(name) = self.unsubscribers.remove(&link).filter(|_| closes) {
            error = refusal(self.transport.call(Command::Unsubscribe { name }).await)?;
        }
        if let Some(destination) = self.temporaries.remove(&link) {
            error = refusal(self.transport.call(Command::DeleteTemporary { destination }).await)?;
        }
        Ok(error)
    }

    /// Gives what to tell the client of sends that still wait.
    async fn end_session(&mut self, channel: u16) -> Result<Option<Error>> {
        let mut unfinished = None;
        for link in self.endpoint.links_on(channel) {
            let error = self.end_link(link, false).await?;
            unfinished = unfinished.or(error.filter(|one| one.kind() == ErrorKind::OutcomeUnknown));
        }
        if let Some(session) = self.sessions.remove(&channel).filter(|one| !self.has_sends_in(*one))
        {
            refusal(self.transport.call(Command::CloseSession { session }).await)?;
        }
        Ok(unfinished)
    }
}
