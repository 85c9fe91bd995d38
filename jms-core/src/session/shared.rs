//! What a session's handle, producers, consumers and deliveries share, and how it ends.

use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use futures::future::join_all;
use parking_lot::Mutex;

use super::connection::ConnectionCore;
use super::fetching::ConsumerCore;
use super::lifecycle::{Children, Lifecycle, Phase, closed, illegal_state, released};
use super::pipeline::Pipeline;
use super::prefetch::{Caller, PrefetchBuffer};
use super::unsettled::Unsettled;
use crate::runtime::random_bytes;
use crate::seam::{Answer, Command, OperationId, SessionId};
use crate::telemetry::{self, Kind, Operation, SessionMeter, Subject};
use crate::{AckMode, Destination, ReceivedMessage, Result, Source, Subscription};

pub(crate) type Buffer = PrefetchBuffer<SessionCore>;

tokio::task_local! {
    /// The addresses of the session whose listener this task is running, and of its connection.
    pub(crate) static LISTENING_SESSION: (usize, usize);
}

pub(crate) fn is_inside_listener_of(connection: &ConnectionCore) -> bool {
    LISTENING_SESSION.try_with(|(_, own)| *own == ptr::from_ref(connection).addr()) == Ok(true)
}

fn is_inside_listener_of_session(session: &SessionCore) -> bool {
    LISTENING_SESSION.try_with(|mark| *mark == session.listener_mark()) == Ok(true)
}

/// Tells one session from every other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SessionKey(pub(crate) [u8; 16]);

pub(crate) struct SessionCore {
    pub(crate) connection: Arc<ConnectionCore>,
    pub(crate) id: SessionId,
    /// Random, and the first half of each of the session's message ids.
    pub(crate) key: SessionKey,
    pub(crate) mode: AckMode,
    pub(crate) unsettled: Arc<Mutex<Unsettled>>,
    pub(crate) consumers: Children<ConsumerCore>,
    pub(crate) pipelines: Children<Pipeline>,
    /// Carries commits, and what listeners send through their context.
    pub(crate) own_pipeline: Arc<Pipeline>,
    /// Held by a listener from before it takes a message until that is settled.
    turn: tokio::sync::Mutex<()>,
    /// How many wait for that.
    turn_wanted: AtomicUsize,
    pub(crate) listeners: AtomicUsize,
    meter: SessionMeter,
    life: Lifecycle,
    last_operation: AtomicU64,
}

impl SessionCore {
    pub(crate) async fn open(connection: &Arc<ConnectionCore>, mode: AckMode) -> Result<Arc<Self>> {
        let pipelines = Children::default();
        let session = connection.sessions.adopt(Self {
            connection: connection.clone(),
            id: SessionId(connection.next_id()),
            key: SessionKey(random_bytes()?),
            mode,
            unsettled: Arc::new(Mutex::new(Unsettled::default())),
            consumers: Children::default(),
            own_pipeline: pipelines.adopt(Pipeline::default()),
            pipelines,
            turn: tokio::sync::Mutex::default(),
            turn_wanted: AtomicUsize::new(0),
            listeners: AtomicUsize::new(0),
            meter: SessionMeter::open(),
            life: Lifecycle::default(),
            last_operation: AtomicU64::new(0),
        });
        session.call(Command::OpenSession { session: session.id }).await?;
        Ok(session)
    }

    pub(crate) fn call(&self, command: Command) -> Answer {
        self.connection.transport.call(command)
    }

    pub(crate) fn next_operation(&self) -> OperationId {
        OperationId(self.last_operation.fetch_add(1, Ordering::Relaxed) + 1)
    }

    pub(crate) fn phase(&self) -> Phase {
        self.life.phase().max(self.connection.life.phase())
    }

    #[inline]
    pub(crate) fn check_open(&self) -> Result<()> {
        if self.connection.life.phase() == Phase::Closed {
            Err(closed("connection"))
        } else if self.life.phase() == Phase::Closed {
            Err(closed("session"))
        } else {
            Ok(())
        }
    }

    /// Where the session settles everything at once, outside work would be committed, acknowledged
    /// or rolled back by a listener that knows nothing of it.
    pub(crate) fn check_not_owned_by_listeners(&self) -> Result<()> {
        if matches!(self.mode, AckMode::Client | AckMode::Transacted)
            && self.listeners.load(Ordering::SeqCst) > 0
            && !is_inside_listener_of_session(self)
        {
            return Err(illegal_state(
                "this session's listeners decide what it acknowledges; do this inside a listener, \
                 or on another session",
            ));
        }
        Ok(())
    }

    pub(crate) fn listener_mark(&self) -> (usize, usize) {
        (ptr::from_ref(self).addr(), Arc::as_ptr(&self.connection).addr())
    }

    pub(crate) fn interrupt_consumers(&self) {
        self.consumers.alive().iter().for_each(|consumer| consumer.interrupt());
    }

    pub(crate) async fn wait_for_listener(&self) {
        drop(self.take_turn().await);
    }

    pub(crate) async fn take_turn(&self) -> tokio::sync::MutexGuard<'_, ()> {
        self.turn_wanted.fetch_add(1, Ordering::SeqCst);
        let _waiting =
            scopeguard::guard((), |()| _ = self.turn_wanted.fetch_sub(1, Ordering::SeqCst));
        self.turn.lock().await
    }

    pub(crate) fn is_turn_wanted(&self) -> bool {
        self.turn_wanted.load(Ordering::SeqCst) > 0
    }

    pub(crate) async fn close(&self) -> Result<()> {
        if self.listeners.load(Ordering::SeqCst) > 0 && is_inside_listener_of(&self.connection) {
            return Err(illegal_state(
                "a listener cannot close a session that has listeners, which could wait for it; \
                 call ListenerContext::request_close, or do it from another task",
            ));
        }
        self.life.advance_to(Phase::Closing);
        self.interrupt_consumers();
        self.wait_for_listener().await;
        self.finish_closing().await
    }

    /// Every step can be repeated, so a close that was cancelled is finished by the next.
    pub(crate) async fn finish_closing(&self) -> Result<()> {
        self.life.advance_to(Phase::Closed);
        let consumers = self.consumers.alive();
        consumers.iter().for_each(|consumer| consumer.interrupt());
        join_all(consumers.iter().map(|consumer| consumer.call_in_turn(None).into_future())).await;

        let pipelines = self.pipelines.alive();
        join_all(pipelines.iter().map(|pipeline| pipeline.drain(self))).await;
        let session_closed = released(self.call(Command::CloseSession { session: self.id }).await);

        let (transaction, unreported) = self.unsettled.lock().close();
        transaction.discard();
        let unreported = unreported.or_else(|| pipelines.iter().find_map(|one| one.take_failure()));
        unreported.map_or(session_closed, Err)
    }
}

impl SessionCore {
    /// Whether a subscriber or a recorder may want to see the session's operations.
    #[inline]
    pub(crate) fn is_observed(&self) -> bool {
        telemetry::is_wanted(&self.meter)
    }

    pub(crate) fn subject<'a>(&'a self, destination: Option<&'a Destination>) -> Subject<'a> {
        let client_id = self.connection.options.client_id.as_deref();
        Subject { destination, subscription: None, client_id, is_metered: self.meter.is_live() }
    }

    pub(crate) fn subject_reading<'a>(&'a self, source: &'a Source) -> Subject<'a> {
        let subscription = source.subscription.as_ref().and_then(Subscription::name);
        Subject { subscription, ..self.subject(Some(&source.destination)) }
    }

    /// Runs a settlement, of one message or of all that the session holds.
    pub(crate) async fn observe_settling(
        &self,
        name: &'static str,
        message: Option<&ReceivedMessage>,
        settling: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let subject = || self.subject(message.map(ReceivedMessage::destination));
        let begun = self.is_observed().then(|| Operation::begin(Kind::Settle(name), subject()));
        let Some(operation) = begun.flatten() else { return settling.await };
        message.inspect(|message| operation.note_id(message.message_id()));
        let settled = Box::pin(operation.around(settling)).await;
        operation.end_with(&settled);
        settled
    }
}

impl Caller for SessionCore {
    fn id(&self) -> SessionId {
        self.id
    }

    fn call(&self, command: Command) -> Answer {
        Self::call(self, command)
    }
}

impl Drop for SessionCore {
    fn drop(&mut self) {
        self.call(Command::CloseSession { session: self.id });
    }
}
