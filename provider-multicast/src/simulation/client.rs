//! A connection with one session, as a simulated application holds it.

use std::sync::Arc;
use std::task::Poll;

use futures::future::{Either, select};
use futures::{FutureExt, StreamExt};
use jms_core::backend::{
    Answer, Attach, Command, Commit, ConsumerId, EventSink, Few, Hello, Offer, OperationId,
    Outcome, Reply, SessionId, Tag, Take,
};
use jms_core::{
    ConnectionEvent, DeliveryMode, Destination, Envelope, Error, ErrorKind, Events,
    RedeliveryPolicy, Result, Subscription,
};
use jms_engine::{LinkId, Sent};

use super::world::World;
use crate::dispatcher::{Dispatcher, Tap};
use crate::time::MILLISECOND;
use crate::wire::ConnectionNo;

const SESSION: SessionId = SessionId(1);
const CONSUMER: ConsumerId = ConsumerId(1);

pub(super) struct Client {
    world: World,
    pub(super) host: usize,
    run: u64,
    connection: ConnectionNo,
    link: LinkId,
    tap: Arc<Tap>,
    events: Events,
    /// Whether it has been told of anything that excuses a missed message.
    has_lost_a_peer: bool,
    is_lost: bool,
}

fn host_is_down() -> Error {
    Error::new(ErrorKind::ConnectionLost, "the host is down")
}

/// Waits until the host's peer is open, and gives its run.
pub(super) async fn when_open(world: &World, host: usize) -> u64 {
    loop {
        let (opened, run) = {
            let state = &mut *world.get();
            (state.hosts[host].step(state.now, Dispatcher::when_open), state.hosts[host].run)
        };
        if let Some(opened) = opened
            && opened.await.is_ok()
        {
            return run;
        }
        world.sleep(20 * MILLISECOND).await;
    }
}

impl Client {
    pub(super) async fn connect(
        world: &World,
        host: usize,
        client_id: Option<&str>,
    ) -> Result<Self> {
        let run = when_open(world, host).await;
        let (mut hello, sink) = (Hello::default(), EventSink::default());
        hello.client_id = client_id.map(str::to_owned);
        let events = sink.subscribe();
        let (connection, link, claimed) = {
            let state = &mut *world.get();
            let host = Some(&mut state.hosts[host]).filter(|host| host.run == run);
            host.and_then(|host| host.step(state.now, |peer| peer.connect(hello, sink)))
                .ok_or_else(host_is_down)??
        };
        let client = Self {
            world: world.clone(),
            host,
            run,
            connection,
            link,
            tap: Arc::default(),
            events,
            has_lost_a_peer: false,
            is_lost: false,
        };
        match claimed.await.and(client.call(Command::OpenSession { session: SESSION }).await) {
            Ok(_) => Ok(client),
            Err(error) => {
                client.close().await;
                Err(error)
            }
        }
    }

    fn call(&self, command: Command) -> Answer {
        let state = &mut *self.world.get();
        let host = Some(&mut state.hosts[self.host]).filter(|host| host.run == self.run);
        let answer = host
            .and_then(|host| host.step(state.now, |peer| peer.command(self.connection, command)));
        answer.unwrap_or_else(|| Answer::Now(Err(host_is_down())))
    }

    fn read_events(&mut self) {
        while let Some(Some(event)) = self.events.next().now_or_never() {
            self.has_lost_a_peer |=
                !matches!(event, ConnectionEvent::PeerJoined(_) | ConnectionEvent::PeerLeft(_));
            self.is_lost |= matches!(event, ConnectionEvent::Lost(_));
        }
    }

    pub(super) fn has_lost_a_peer(&mut self) -> bool {
        self.read_events();
        self.has_lost_a_peer
    }

    pub(super) fn is_connected(&mut self) -> bool {
        self.read_events();
        !self.is_lost
    }

    /// False once its peer has begun to close, which a real peer does only with no connections.
    pub(super) fn is_alive(&mut self) -> bool {
        self.read_events();
        let state = self.world.get();
        let is_running = state.peer(self.host).is_some_and(|peer| peer.check_running().is_ok());
        !self.is_lost && is_running && state.hosts[self.host].run == self.run
    }

    fn with_peer<T>(&self, act: impl FnOnce(&mut Dispatcher, u64) -> T) -> Option<T> {
        let state = &mut *self.world.get();
        let host = Some(&mut state.hosts[self.host]).filter(|host| host.run == self.run)?;
        let wall = host.moment(state.now).wall;
        Some(act(&mut host.process.as_mut()?.dispatcher, wall))
    }

    /// Tries the shortcut first, as the session layer does.
    pub(super) fn send(&self, envelope: Envelope) -> Answer {
        let mut sent = Sent::default();
        if envelope.headers().delivery_mode == DeliveryMode::NonPersistent
            && let Some(Ok(_)) = self.with_peer(|peer, wall| {
                peer.try_send(self.link, SESSION, envelope.clone(), || wall, &mut sent)
            })
        {
            sent.wake();
            return Answer::Now(Ok(Reply::Done));
        }
        let operation = OperationId(self.world.next_number());
        self.call(Command::Send { session: SESSION, operation, outgoing: envelope.into() })
    }

    pub(super) async fn attach(
        &self,
        destination: &Destination,
        subscription: Option<Subscription>,
    ) -> Result<()> {
        let mut attach = Attach::new(SESSION, CONSUMER, destination.clone());
        attach.subscription = subscription;
        let brief = std::time::Duration::from_millis(2);
        attach.redelivery = Some(RedeliveryPolicy::new().unlimited().backoff(brief, brief));
        self.call(Command::Attach(Box::new(attach))).await.map(drop)
    }

    pub(super) async fn unsubscribe(&self, name: &str) -> Result<()> {
        self.call(Command::Unsubscribe { name: name.into() }).await.map(drop)
    }

    /// Gives up after `patience` as the session layer does, releasing what then still comes.
    pub(super) async fn take(&self, max: u32, patience: Option<u64>) -> Result<Vec<Offer>> {
        let mut timer = self.world.sleep(patience.unwrap_or(0));
        let mut take = Take::new(CONSUMER, max);
        take.wait = patience.is_some();
        loop {
            let mut asked = self.call(Command::Take(take)).into_future();
            let reply = match patience {
                None => asked.await?,
                Some(_) => match select(&mut asked, &mut timer).await {
                    Either::Left((reply, _)) => reply?,
                    Either::Right(_) => {
                        self.call(Command::StopTaking { consumer: CONSUMER });
                        if let Reply::Taken(offers) = asked.await? {
                            self.settle(&offers, Outcome::Release);
                        }
                        return Ok(Vec::new());
                    }
                },
            };
            if let Reply::Taken(offers) = reply {
                return Ok(offers.into_items().collect());
            }
        }
    }

    /// An auto-acknowledged receive by the shortcut. `None` if that declines or is given up on.
    pub(super) async fn take_by_shortcut(&self, patience: u64) -> Option<Offer> {
        let taking = std::future::poll_fn(|cx| {
            let open = |peer: &mut Dispatcher, _| {
                peer.open_tap_and_take(self.connection, CONSUMER, &self.tap, Some(cx.waker()))
            };
            self.tap
                .try_take(Some(cx.waker()))
                .or_else(|| self.with_peer(open))
                .unwrap_or(Poll::Ready(None))
        });
        match select(taking, self.world.sleep(patience)).await {
            Either::Left((envelope, _)) => Some(Offer::new(envelope?, None, 1)),
            Either::Right(_) => {
                self.call(Command::StopTaking { consumer: CONSUMER }).await.ok().and(None)
            }
        }
    }

    pub(super) fn settle(&self, offers: &[Offer], outcome: Outcome) -> Answer {
        let tags: Few<Tag> = offers.iter().filter_map(|offer| offer.tag).collect();
        let lazy = outcome != Outcome::Acknowledge;
        self.call(Command::Settle { session: SESSION, tags, outcome, lazy })
    }

    /// A commit that is `cancelled` is withdrawn at once, and may still take effect.
    pub(super) fn commit(&self, offers: &[Offer], sends: Vec<Envelope>, cancelled: bool) -> Answer {
        let operation = OperationId(self.world.next_number());
        let mut commit = Commit::new(SESSION, operation);
        commit.acknowledged = offers.iter().filter_map(|offer| offer.tag).collect();
        commit.sends = sends.into_iter().map(Into::into).collect();
        let answer = self.call(Command::Commit(Box::new(commit)));
        if cancelled {
            self.call(Command::Withdraw { session: SESSION, operation });
        }
        answer
    }

    pub(super) async fn close(self) {
        self.call(Command::Close).await.ok();
    }
}
