//! A connection with one session, as a simulated application holds it.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures::future::{Either, select};
use futures::{FutureExt, StreamExt};
use jms_core::backend::{
    Answer, Attach, Command, Commit, ConsumerId, Credit, EventSink, Fetch, Few, Hello, OperationId,
    Outcome, Reply, SessionId, Tag, Transfer, Wait,
};
use jms_core::{
    ConnectionEvent, Destination, Envelope, Error, ErrorKind, Events, Priority, RedeliveryPolicy,
    Result, Subscription,
};

use super::world::World;
use crate::dispatcher::Dispatcher;
use crate::time::MILLISECOND;
use crate::wire::ConnectionNo;

const SESSION: SessionId = SessionId(1);
const CONSUMER: ConsumerId = ConsumerId(1);

pub(super) struct Client {
    world: World,
    pub(super) host: usize,
    run: u64,
    connection: ConnectionNo,
    buffer: RefCell<Buffer>,
    events: Events,
    /// Whether it has been told of anything that excuses a missed message.
    has_lost_a_peer: bool,
    is_lost: bool,
}

/// What the session layer's prefetch buffer keeps.
#[derive(Default)]
struct Buffer {
    messages: VecDeque<Transfer>,
    /// When the fetch that brought them began.
    asked_at: u64,
    unseen_from: u64,
    /// While it has a lease, whether that is recalled.
    lease: Option<Arc<AtomicBool>>,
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
        let (connection, claimed) = {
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
            buffer: RefCell::default(),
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

    pub(super) fn send(&self, envelope: Envelope) -> Answer {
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

    /// Has the later fetches bring messages of the usual priority ahead of their demand.
    pub(super) fn lease(&self) {
        if self.buffer.borrow().lease.is_none() {
            let is_recalled = self.buffer.borrow_mut().lease.insert(Arc::default()).clone();
            self.call(Command::Lease { consumer: CONSUMER, priority: Priority::DEFAULT })
                .on_reply(move |_| is_recalled.store(true, Relaxed));
        }
    }

    fn stop_fetching(&self) {
        let unseen_from = self.buffer.borrow().unseen_from;
        self.buffer.replace(Buffer { unseen_from, ..Buffer::default() });
        self.call(Command::StopFetching { consumer: CONSUMER, unseen_from: Tag(unseen_from) });
    }

    fn end_recalled_lease(&self) {
        if self.buffer.borrow().lease.as_ref().is_some_and(|is_recalled| is_recalled.load(Relaxed))
        {
            self.stop_fetching();
        }
    }

    /// Gives up after `patience`. Also gives the time at which the messages were asked for.
    pub(super) async fn receive(
        &self,
        max: u32,
        patience: Option<u64>,
    ) -> Result<(Vec<Transfer>, u64)> {
        self.end_recalled_lease();
        if self.buffer.borrow().messages.is_empty() {
            self.fill(max, patience).await?;
        } else {
            self.world.get().model.count("prefetched deliveries");
        }
        let buffer = &mut *self.buffer.borrow_mut();
        let seen: Vec<_> =
            buffer.messages.drain(..buffer.messages.len().min(max as usize)).collect();
        buffer.unseen_from = seen.last().map_or(buffer.unseen_from, |last| last.tag.0 + 1);
        Ok((seen, buffer.asked_at))
    }

    async fn fill(&self, demand: u32, patience: Option<u64>) -> Result<()> {
        let (mut timer, mut fetch) =
            (self.world.sleep(patience.unwrap_or(0)), Fetch::new(CONSUMER, demand));
        fetch.wait = patience.map_or(Wait::No, |_| Wait::ForNotice);
        let asked_at = self.world.now();
        loop {
            self.end_recalled_lease();
            self.buffer.borrow_mut().asked_at = asked_at;
            let messages = if self.buffer.borrow().lease.is_some() { 8 } else { 0 };
            fetch.credit = Credit { messages, bytes: u32::MAX };
            let asked = self.call(Command::Fetch(fetch.clone())).into_future();
            let reply = match patience {
                None => asked.await?,
                Some(_) => match select(asked, &mut timer).await {
                    Either::Left((reply, _)) => reply?,
                    Either::Right(_) => {
                        self.stop_fetching();
                        return Ok(());
                    }
                },
            };
            if let Reply::Fetched(transfers) = reply {
                self.buffer.borrow_mut().messages.extend(transfers.into_items());
                return Ok(());
            }
        }
    }

    pub(super) fn settle(&self, offers: &[Transfer], outcome: Outcome) -> Answer {
        let tags: Few<Tag> = offers.iter().map(|offer| offer.tag).collect();
        let lazy = outcome != Outcome::Acknowledge;
        let answer = self.call(Command::Settle { session: SESSION, tags, outcome, lazy });
        if lazy {
            self.stop_fetching();
        }
        answer
    }

    /// A commit that is `cancelled` is withdrawn at once, and may still take effect.
    pub(super) fn commit(
        &self,
        offers: &[Transfer],
        sends: Vec<Envelope>,
        cancelled: bool,
    ) -> Answer {
        let operation = OperationId(self.world.next_number());
        let mut commit = Commit::new(SESSION, operation);
        commit.acknowledged = offers.iter().map(|offer| offer.tag).collect();
        commit.sends = sends.into_iter().map(Into::into).collect();
        let answer = self.call(Command::Commit(Box::new(commit)));
        if cancelled {
            self.call(Command::Withdraw { session: SESSION, operation });
        }
        answer
    }

    pub(super) async fn close(self) {
        self.stop_fetching();
        self.call(Command::CloseSession { session: SESSION }).await.ok();
        self.call(Command::Close).await.ok();
    }
}
