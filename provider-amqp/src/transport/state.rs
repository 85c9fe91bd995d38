//! What a connection's callers and tasks share, and the ways to act on it and to wait for it.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use fe2o3_amqp_types::messaging::DeliveryState;
use fe2o3_amqp_types::performatives::{Attach, Open};
use futures::channel::oneshot;
use jms_core::backend::{
    Answer, ConsumerId, EventSink, Hello, OperationId, Reply, Responder, SessionId, Tag,
};
use jms_core::{ConnectionEvent, Destination, Error, Result};
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use tokio::runtime::Handle;
use tokio::sync::Notify;

use super::batches::{Batches, Doubts};
use super::consumer::Consumer;
use super::memory::Unconfirmed;
use super::settling::Held;
use super::structure::Temporaries;
use super::transactions::Transactions;
use super::{gone, random};
use crate::options::Options;
use crate::protocol::{Confirm, Endpoint, LinkId, Outbound, Phase, lost};
use crate::transport::brokers::{Broker, Management};

/// A broker that sends heartbeats and yet leaves a request unanswered this long is given up.
pub(super) const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// What stays the same when a connection is restored.
#[derive(Clone)]
pub(crate) struct Identity {
    pub(crate) client_id: Option<String>,
    pub(crate) container: String,
    pub(crate) prefetch: Option<u32>,
    /// Makes the connection's sends differ from every other's.
    pub(super) prefix: String,
    pub(super) legacy: Arc<Legacy>,
}

/// What one link of a connection leaves for the next.
#[derive(Default)]
pub(crate) struct Legacy {
    doubts: Arc<Doubts>,
    /// A consumer that the broker refused by ending the link. If the break is noticed first, the
    /// next link is asked for it again.
    pub(super) refusal: Mutex<Option<(ConsumerId, Error)>>,
}

impl Identity {
    pub(super) fn of(hello: &Hello, legacy: Arc<Legacy>) -> Result<Self> {
        // The key itself is secret.
        let digest = ring::digest::digest(
            &ring::digest::SHA256,
            &hello.key.map_or_else(random, Ok)?.to_le_bytes(),
        );
        let prefix = hex::encode_upper(&digest.as_ref()[..12]);
        let container = hello.client_id.clone().unwrap_or_else(|| format!("jms-api-{prefix}"));
        Ok(Self {
            client_id: hello.client_id.clone(),
            container,
            prefetch: hello.prefetch,
            prefix,
            legacy,
        })
    }
}

pub(crate) struct Shared {
    pub(crate) broker: Broker,
    pub(crate) identity: Identity,
    pub(crate) options: Arc<Options>,
    pub(crate) management: tokio::sync::Mutex<Option<Management>>,
    pub(super) runtime: Handle,
    pub(super) transactions: Transactions,
    pub(super) batches: Batches,
    pub(super) has_output: Notify,
    pub(super) has_timers: Notify,
    changed: Notify,
    state: Mutex<State>,
}

pub(crate) struct State {
    pub(crate) endpoint: Endpoint,
    pub(super) shared: Weak<Shared>,
    pub(super) broker: Broker,
    pub(super) options: Arc<Options>,
    pub(super) container: String,
    /// Present while a failure is news to the application.
    pub(super) events: Option<EventSink>,
    pub(super) is_closing: bool,
    pub(crate) has_claimed_client_id: bool,
    pub(super) sessions: FxHashMap<SessionId, Session>,
    pub(super) attaching: FxHashMap<ConsumerId, SessionId>,
    pub(super) open_consumers: FxHashMap<ConsumerId, LinkId>,
    /// One that is closed stays while it holds messages, which detaching would return.
    pub(super) consumers: FxHashMap<LinkId, Consumer>,
    /// The consumers that wait for a time.
    pub(super) timed: FxHashSet<LinkId>,
    pub(super) held: BTreeMap<Tag, Held>,
    pub(super) last_tag: u64,
    /// Each with the count of sends at which it was last used.
    pub(super) senders: FxHashMap<Destination, (LinkId, u64)>,
    pub(super) sends: u64,
    /// Links that are forgotten once they have ended.
    pub(super) retired: FxHashSet<LinkId>,
    /// Queues that the broker may be deleting, since their consumer has gone.
    pub(super) departed: Vec<String>,
    pub(super) browsers: BTreeMap<u64, LinkId>,
    pub(super) temporaries: Temporaries,
    /// Counts what barriers are wanted for, to tell which of that one covers.
    pub(super) settlements: u64,
    pub(super) unconfirmed: Unconfirmed,
    /// Commits and dead letters that are under way.
    pub(super) unfinished: FxHashMap<SessionId, usize>,
}

#[derive(Default)]
pub(super) struct Session {
    pub(super) last_transaction: Option<OperationId>,
    /// The latest transaction whose commit is to wait for room no longer.
    pub(super) withdrawn: Option<OperationId>,
    /// Ends with its latest commit.
    pub(super) committing: Option<oneshot::Receiver<()>>,
}

pub(super) fn wall_clock() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as u64)
}

impl Shared {
    pub(super) fn new(
        broker: Broker,
        remote: &Open,
        identity: Identity,
        options: Arc<Options>,
        runtime: Handle,
    ) -> Arc<Self> {
        Arc::new_cyclic(|shared| {
            let state = State {
                endpoint: Endpoint::new(remote, broker == Broker::RabbitMq),
                shared: shared.clone(),
                broker,
                options: options.clone(),
                container: identity.container.clone(),
                events: None,
                is_closing: false,
                has_claimed_client_id: false,
                sessions: Default::default(),
                attaching: Default::default(),
                open_consumers: Default::default(),
                consumers: Default::default(),
                timed: Default::default(),
                held: Default::default(),
                last_tag: 0,
                senders: Default::default(),
                sends: 0,
                retired: Default::default(),
                departed: Vec::new(),
                browsers: Default::default(),
                temporaries: Default::default(),
                settlements: 0,
                unconfirmed: Default::default(),
                unfinished: Default::default(),
            };
            let (management, transactions, has_output, has_timers, changed) = Default::default();
            let state = Mutex::new(state);
            Self {
                broker,
                batches: Batches::new(identity.legacy.doubts.clone()),
                identity,
                options,
                management,
                runtime,
                transactions,
                has_output,
                has_timers,
                changed,
                state,
            }
        })
    }

    /// Runs `act` under the lock, and then whatever has become due.
    pub(crate) fn with<T>(&self, act: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let had_timers = !state.timed.is_empty();
        let outcome = act(&mut state);
        state.advance_all();
        let (has_timers, failure) = (!state.timed.is_empty(), state.endpoint.check_open().err());
        let has_output = !state.endpoint.output.is_empty() || failure.is_some();
        let news = failure.and_then(|error| Some((state.events.take()?, error)));
        let effects = std::mem::take(&mut state.endpoint.effects);
        drop(state);
        if has_output {
            self.has_output.notify_one();
        }
        if has_timers && !had_timers {
            self.has_timers.notify_one();
        }
        self.changed.notify_waiters();
        news.into_iter().for_each(|(events, error)| events.publish(ConnectionEvent::Lost(error)));
        effects.into_iter().for_each(|effect| effect());
        outcome
    }

    pub(super) fn if_open<T>(&self, act: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        self.with(|state| {
            if state.is_closing {
                Err(gone("connection"))
            } else {
                state.endpoint.check_open().and_then(|()| act(state))
            }
        })
    }

    /// Waits until `look` finds something, or the connection has ended.
    pub(crate) async fn until<T>(&self, look: impl FnMut(&State) -> Option<T>) -> Result<T> {
        self.in_time(self.patiently_until(look)).await
    }

    /// For what has deadlines of its own.
    pub(super) async fn patiently_until<T>(
        &self,
        mut look: impl FnMut(&State) -> Option<T>,
    ) -> Result<T> {
        loop {
            let changed = self.changed.notified();
            {
                let state = self.state.lock();
                match look(&state) {
                    Some(found) => return Ok(found),
                    None => state.endpoint.check_open()?,
                }
            }
            changed.await;
        }
    }

    async fn in_time<T>(&self, waiting: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::time::timeout(LONGEST_WAIT, waiting).await.unwrap_or_else(|_| {
            let error = lost(format!("the broker left a request unanswered for {LONGEST_WAIT:?}"));
            self.with(|state| state.endpoint.fail(error.clone()));
            Err(error)
        })
    }

    /// Gives the link, and the broker's side of it.
    pub(crate) async fn attach(
        &self,
        attach: impl FnOnce(LinkId) -> Attach,
    ) -> Result<(LinkId, Box<Attach>)> {
        let id = self.with(|state| {
            let id = state.endpoint.reserve();
            state.endpoint.attach(id, attach(id));
            id
        });
        let answer = self.until(|state| match &state.endpoint.link(id)?.phase {
            Phase::Attached(remote) => Some(Ok((id, remote.clone()))),
            Phase::Ended(error) => error.clone().map(Err),
            _ => None,
        });
        answer.await?.inspect_err(|_| self.with(|state| state.endpoint.forget(id)))
    }

    pub(crate) async fn detach(&self, id: LinkId, closes: bool) -> Result<()> {
        self.with(|state| state.endpoint.detach(id, closes));
        let ended = self.until(|state| match state.endpoint.link(id).map(|link| &link.phase) {
            Some(Phase::Ended(error)) => Some(error.clone()),
            Some(_) => None,
            None => Some(None),
        });
        let refusal = ended.await?;
        self.with(|state| state.endpoint.forget(id));
        refusal.map_or(Ok(()), Err)
    }

    /// Sends the provider's own message, and gives its outcome.
    pub(crate) async fn transfer(
        &self,
        link: LinkId,
        payload: Vec<u8>,
        is_settled: bool,
    ) -> Result<DeliveryState> {
        let (confirm, outcome) = outcome_channel();
        let outbound = Outbound { is_settled, ..Outbound::new(payload, confirm) };
        self.with(|state| state.endpoint.send(link, outbound));
        self.in_time(outcome).await
    }
}

pub(super) fn outcome_channel() -> (Confirm, impl Future<Output = Result<DeliveryState>>) {
    let (sender, receiver) = oneshot::channel();
    (Box::new(|outcome| drop(sender.send(outcome))), async { receiver.await.map_err(lost)? })
}

impl State {
    pub(super) fn respond(&mut self, responder: Responder, reply: Result<Reply>) {
        self.endpoint.effects.push(Box::new(|| responder.respond(reply)));
    }

    /// Starts a task once the lock is free.
    pub(super) fn spawn<Fut>(&mut self, work: impl FnOnce(Arc<Shared>) -> Fut + Send + 'static)
    where
        Fut: Future<Output = ()> + Send + 'static,
    {
        let shared = self.shared.upgrade();
        let start = |shared: Arc<Shared>| drop(shared.runtime.clone().spawn(work(shared)));
        self.endpoint.effects.push(Box::new(|| shared.map_or((), start)));
    }

    pub(super) fn answer_later<Fut>(
        &mut self,
        work: impl FnOnce(Arc<Shared>) -> Fut + Send + 'static,
    ) -> Answer
    where
        Fut: Future<Output = Result<Reply>> + Send + 'static,
    {
        let (responder, pending) = Responder::pair();
        self.spawn(async |shared| responder.respond(work(shared).await));
        Answer::Later(pending)
    }

    /// Detaches a link that nobody needs to hear of again.
    pub(super) fn retire(&mut self, id: LinkId) {
        self.retired.insert(id);
        self.endpoint.stirred.push(id);
    }

    fn advance_all(&mut self) {
        loop {
            if let Some(link) = self.endpoint.stirred.pop() {
                self.advance(link);
            } else if let Some(revoked) = self.endpoint.revoked.pop() {
                self.revoke(&revoked);
            } else {
                break;
            }
        }
        if self.endpoint.failure.is_some() {
            self.unconfirmed.remember();
        }
    }

    fn advance(&mut self, id: LinkId) {
        if self.consumers.contains_key(&id) {
            self.advance_consumer(id);
        } else if self.retired.contains(&id) {
            self.endpoint.abandon(id);
            if self.endpoint.link(id).is_none_or(|link| link.has_ended()) {
                self.retired.remove(&id);
                self.endpoint.forget(id);
            }
        }
    }
}
