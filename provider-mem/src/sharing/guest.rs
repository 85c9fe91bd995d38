//! A guest's link as the owner sees it, and how it is brought to a gentle end.
//!
//! First the guest gets no more messages, and a moment to settle those that it holds. Then it is
//! told to move: it stops calling and closes, so every call that it has made is answered.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use jms_core::backend::{
    Answer, Backend, Command, ConsumerId, EventSink, Hello, Link, Reconnection, Reply, Responder,
    SessionId, Tag,
};
use jms_core::{ConnectionEvent, Error, ErrorKind, Metadata, Result, async_trait};
use jms_engine::Broker;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep};

use super::site::link_to;
use crate::metadata;

/// For the application to settle its messages, and to take those that would be lost.
const TIME_TO_SETTLE: Duration = Duration::from_millis(250);
/// For the guest's own thread to answer the notice, which only a stopped process does not.
const TIME_TO_CLOSE: Duration = Duration::from_millis(750);
/// For sends that wait for room, as when the journal is growing.
const TIME_FOR_SENDS: Duration = Duration::from_millis(250);
/// For this process's disk to confirm the last calls.
const TIME_TO_ANSWER: Duration = Duration::from_secs(10);
const TICK: Duration = Duration::from_millis(1);

/// The backend behind one socket.
pub(super) struct Guest {
    broker: Arc<Broker>,
    visit: OnceLock<Arc<Visit>>,
    is_leaving: Arc<AtomicBool>,
}

struct Visit {
    link: Arc<dyn Link>,
    events: EventSink,
    is_leaving: Arc<AtomicBool>,
    holdings: Mutex<Holdings>,
    /// Sends and commits.
    unanswered: AtomicUsize,
    has_asked_to_close: AtomicBool,
    is_moving: AtomicBool,
}

#[derive(Default)]
struct Holdings {
    consumers: HashMap<ConsumerId, Consumer>,
    messages: HashMap<Tag, SessionId>,
}

#[derive(Clone, Copy)]
struct Consumer {
    session: SessionId,
    /// Whether what waits for it ends with the owner, even if it is persistent.
    is_fleeting: bool,
}

async fn wait_until(limit: Duration, is_done: impl Fn() -> bool) -> bool {
    let deadline = Instant::now() + limit;
    while !is_done() {
        if Instant::now() >= deadline {
            return false;
        }
        sleep(TICK).await;
    }
    true
}

impl Guest {
    pub(super) fn new(broker: &Arc<Broker>) -> Self {
        Self { broker: broker.clone(), visit: OnceLock::new(), is_leaving: Arc::default() }
    }

    /// Asks the guest to move. If this returns, the guest has had its time.
    pub(super) async fn see_off(&self) {
        self.is_leaving.store(true, SeqCst);
        wait_until(TIME_TO_SETTLE, || self.visit.get().is_some_and(|one| one.is_at_rest())).await;
        let Some(visit) = self.visit.get() else { return };
        let description = "the process that owns the store is handing it over";
        let notice = Error::new(ErrorKind::ConnectionLost, description);
        visit.events.publish(ConnectionEvent::Interrupted(Reconnection::notice_of_move(notice)));
        if wait_until(TIME_TO_CLOSE, || visit.has_asked_to_close.load(SeqCst)).await {
            sleep(TIME_TO_ANSWER).await;
        }
    }
}

#[async_trait]
impl Backend for Guest {
    async fn connect(&self, hello: Hello, events: EventSink) -> Result<(Arc<dyn Link>, Metadata)> {
        let link = link_to(&self.broker, hello, events.clone())?;
        let (holdings, unanswered, has_asked_to_close, is_moving) = Default::default();
        let is_leaving = self.is_leaving.clone();
        let visit =
            Visit { link, events, is_leaving, holdings, unanswered, has_asked_to_close, is_moving };
        let visit = self.visit.get_or_init(|| Arc::new(visit));
        Ok((Arc::new(GuestLink(visit.clone())), metadata(true)))
    }
}

impl Visit {
    fn is_at_rest(&self) -> bool {
        let holdings = self.holdings.lock();
        let mut fleeting = holdings.consumers.iter().filter(|(_, one)| one.is_fleeting);
        holdings.messages.is_empty()
            && !fleeting.any(|(&consumer, _)| {
                let measured = self.link.call(Command::Measure { consumer });
                matches!(measured, Answer::Now(Ok(Reply::Backlog(backlog))) if backlog.messages > 0)
            })
    }
}

impl Holdings {
    fn note(&mut self, command: &Command) {
        match command {
            Command::Attach(attach) => {
                let is_fleeting = attach.destination.is_temporary()
                    || attach.subscription.as_ref().is_some_and(|one| !one.is_durable());
                let consumer = Consumer { session: attach.session, is_fleeting };
                self.consumers.insert(attach.consumer, consumer);
            }
            Command::Detach { consumer } => drop(self.consumers.remove(consumer)),
            Command::CloseSession { session } => {
                self.consumers.retain(|_, consumer| consumer.session != *session);
                self.messages.retain(|_, holder| holder != session);
            }
            Command::Settle { tags, .. } => self.let_go(tags),
            Command::Commit(commit) => self.let_go(&commit.acknowledged),
            _ => {}
        }
    }

    fn let_go(&mut self, tags: &[Tag]) {
        tags.iter().for_each(|tag| _ = self.messages.remove(tag));
    }
}

struct GuestLink(Arc<Visit>);

impl Link for GuestLink {
    fn call(&self, command: Command) -> Answer {
        self.0.holdings.lock().note(&command);
        match command {
            Command::Take(take) => self.take(take.consumer, command),
            Command::Send { .. } | Command::Commit(_) => self.send(command),
            Command::Close => self.close(),
            _ => self.0.link.call(command),
        }
    }
}

impl GuestLink {
    fn take(&self, id: ConsumerId, command: Command) -> Answer {
        let consumer = self.0.holdings.lock().consumers.get(&id).copied();
        let Some(consumer) = consumer else { return self.0.link.call(command) };
        if self.0.is_leaving.load(SeqCst) && !consumer.is_fleeting {
            return later(async {
                sleep(TICK).await;
                Ok(Reply::AskAgain)
            });
        }
        let answer = self.0.link.call(command);
        // A broker gives messages at once or not at all.
        if let Answer::Now(Ok(Reply::Taken(offers))) = &answer {
            let held = offers.iter().filter_map(|offer| Some((offer.tag?, consumer.session)));
            self.0.holdings.lock().messages.extend(held);
        }
        answer
    }

    fn send(&self, command: Command) -> Answer {
        let pending = match self.0.link.call(command) {
            Answer::Later(pending) => pending,
            now => return now,
        };
        let ((responder, answer), visit) = (Responder::pair(), self.0.clone());
        visit.unanswered.fetch_add(1, SeqCst);
        pending.on_reply(move |reply| {
            visit.unanswered.fetch_sub(1, SeqCst);
            responder.respond(reply.map_err(|error| match error.kind() {
                ErrorKind::IllegalState if visit.is_moving.load(SeqCst) => still_waiting(),
                _ => error,
            }));
        });
        Answer::Later(answer)
    }

    fn close(&self) -> Answer {
        let visit = self.0.clone();
        if visit.has_asked_to_close.swap(true, SeqCst) {
            return Answer::Now(Ok(Reply::Done));
        }
        if !visit.is_leaving.load(SeqCst) {
            return visit.link.call(Command::Close);
        }
        later(async move {
            wait_until(TIME_FOR_SENDS, || visit.unanswered.load(SeqCst) == 0).await;
            visit.is_moving.store(true, SeqCst);
            visit.link.call(Command::Close).await
        })
    }
}

fn still_waiting() -> Error {
    let description = "the store changed its owner while the call waited for room; nothing was \
                       sent, so try again";
    Reconnection::notice_of_move(Error::new(ErrorKind::ResourceAllocation, description))
}

fn later(work: impl Future<Output = Result<Reply>> + Send + 'static) -> Answer {
    let (responder, pending) = Responder::pair();
    if let Ok(runtime) = Handle::try_current() {
        runtime.spawn(async { responder.respond(work.await) });
    }
    Answer::Later(pending)
}
