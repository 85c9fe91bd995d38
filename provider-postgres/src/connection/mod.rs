//! One connection: a task that takes its commands in order.
//!
//! Sends, settlements and fetches that arrive together share one round trip and one commit. Any
//! other command waits for those before it, and then has its own.

mod attach;
mod batch;
mod claims;
mod consumers;
mod fetching;
mod replay;
mod search;
mod settling;
mod transport;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use jms_core::backend::refusals::{self, gone};
use jms_core::backend::{
    Command, ConsumerId, EventSink, Hello, Reply, Responder, ScheduleChange, SessionId, Transport,
};
use jms_core::{ConnectionEvent, Destination, Error, ErrorKind, Result};
use tokio::sync::mpsc::{UnboundedReceiver, WeakUnboundedSender, unbounded_channel};
use tokio::time::{Instant, sleep_until};
use uuid::Uuid;

use self::batch::Job;
use self::consumers::{Consumer, Queue};
use self::settling::{Deadlines, Session};
use self::transport::PostgresTransport;
use crate::admin;
use crate::database::{given, is_lost};
use crate::process::Process;
use crate::process::hub::{Bell, Call};
use crate::stored::{key_of, printable};

/// The most events that are taken in before their round trip.
const MOST_EVENTS: usize = 4096;

enum Event {
    Command(Command, Responder),
    Call(Call),
    /// A commit that ran in the application's own transaction has ended.
    Committed(Box<Job>, Result<()>),
    /// An operator has closed the connection.
    Evicted,
}

struct Connection {
    process: Arc<Process>,
    /// Its row. One that only looks has none.
    id: Option<i64>,
    client_id: Option<String>,
    /// What no-local subscriptions know it by.
    sender: Uuid,
    mailbox: WeakUnboundedSender<Event>,
    bell: Bell,
    sessions: HashMap<SessionId, Session>,
    consumers: HashMap<ConsumerId, Consumer>,
    queues: BTreeMap<Uuid, Queue>,
    temporaries: Vec<Destination>,
    /// What the next round trip does.
    jobs: VecDeque<Job>,
    /// Sends and commits that wait for room or for a key, and when they are next tried.
    parked: Vec<Job>,
    retry_parked: Option<Instant>,
    fetching: fetching::Agenda,
    ahead: claims::Ahead,
    deadlines: Deadlines,
    /// Consumers that have closed, and have now settled all that they held.
    finished: Vec<ConsumerId>,
    last_tag: u64,
}

/// `keepsake` is dropped when the connection ends.
pub(crate) async fn open(
    process: Arc<Process>,
    hello: &Hello,
    events: EventSink,
    keepsake: impl Send + 'static,
) -> Result<Arc<dyn Transport>> {
    if hello.resumes {
        return Err(gone("connection"));
    }
    let client_key = hello.client_id.as_deref().map(|id| key_of(&[id]));
    let id = if process.id.is_some() {
        Some(register(&process, hello, client_key).await?)
    } else {
        None
    };
    let own_key =
        || key_of(&["", &hello.key.unwrap_or(id.unwrap_or_default() as u128).to_string()]);
    let (sender, (mailbox, inbox)) = (client_key.unwrap_or_else(own_key), unbounded_channel());
    let weak = mailbox.downgrade();
    let connection = Connection {
        process: process.clone(),
        id,
        client_id: hello.client_id.clone(),
        sender,
        mailbox: weak.clone(),
        bell: Arc::new(move |call| drop(weak.upgrade().map(|open| open.send(Event::Call(call))))),
        sessions: HashMap::new(),
        consumers: HashMap::new(),
        queues: BTreeMap::new(),
        temporaries: Vec::new(),
        jobs: VecDeque::new(),
        parked: Vec::new(),
        retry_parked: None,
        fetching: fetching::Agenda::default(),
        ahead: claims::Ahead::default(),
        deadlines: Deadlines::default(),
        finished: Vec::new(),
        last_tag: 0,
    };
    tokio::spawn(connection.run(inbox, events, keepsake));
    Ok(Arc::new(PostgresTransport::new(mailbox, process, sender)))
}

async fn register(process: &Process, hello: &Hello, client_key: Option<Uuid>) -> Result<i64> {
    let program = printable(hello.process.as_deref().unwrap_or("a program"));
    let label = hello.client_id.as_ref().map_or(program.clone(), |id| format!("{program} as {id}"));
    let attempt = async || {
        process
            .database
            .value("SELECT jms.connect($1, $2, $3)", given![process.id, client_key, label])
            .await
    };
    if let Some(id) = attempt().await? {
        return Ok(id);
    }
    // Whoever has the client id may have died.
    process.reap(None).await?;
    attempt()
        .await?
        .ok_or_else(|| refusals::client_id_in_use(hello.client_id.as_deref().unwrap_or_default()))
}

impl Connection {
    async fn run(
        mut self,
        mut inbox: UnboundedReceiver<Event>,
        events: EventSink,
        keepsake: impl Send,
    ) {
        let process = self.process.clone();
        let (id, mailbox, mut evicted) =
            (self.id, self.mailbox.clone(), process.evicted.subscribe());
        let watching = async {
            drop(evicted.wait_for(|all| id.is_some_and(|id| all.contains(&id))).await);
            drop(mailbox.upgrade().map(|open| open.send(Event::Evicted)));
            process.ended().await
        };
        let ended = tokio::select! {
            ended = self.serve(&mut inbox, &events) => ended,
            cause = watching => Err(cause),
            cause = process.ended() => Err(cause),
        };
        inbox.close();
        self.queues.keys().for_each(|queue| process.hub.unwatch(*queue, &self.bell));
        match ended {
            Ok(closer) => {
                drop(keepsake);
                closer.into_iter().for_each(|closer| closer.respond(Ok(Reply::Done)));
            }
            Err(cause) => {
                // Only an eviction can be sure to return what the connection holds.
                let loss =
                    Error::new(ErrorKind::ConnectionLost, cause.to_string()).with_source(cause);
                process.end(loss.clone());
                events.publish(ConnectionEvent::Lost(loss));
            }
        }
    }

    /// Gives who asked for the close, unless the transport was only dropped.
    async fn serve(
        &mut self,
        inbox: &mut UnboundedReceiver<Event>,
        sink: &EventSink,
    ) -> Result<Option<Responder>> {
        let mut events = Vec::new();
        loop {
            let timers =
                [self.retry_parked, self.deadlines.next(), self.fetching.next(), self.ahead.next()];
            let next = timers.into_iter().flatten().min();
            tokio::select! {
                biased;
                count = inbox.recv_many(&mut events, MOST_EVENTS) => if count == 0 {
                    return self.close().await.map(|()| None);
                },
                () = std::future::ready(()), if self.fetching.is_due() || !self.jobs.is_empty() => {}
                () = async { sleep_until(next.unwrap_or_else(Instant::now)).await }, if next.is_some() => {}
            }
            self.take_back_what_is_overdue();
            for event in events.drain(..) {
                match event {
                    Event::Command(Command::Close, closer) => {
                        return self.close().await.map(|()| Some(closer));
                    }
                    Event::Command(command, responder) => self.accept(command, responder).await?,
                    Event::Evicted => {
                        sink.publish(ConnectionEvent::Lost(refusals::closed_by_an_operator()));
                        return self.close().await.map(|()| None);
                    }
                    Event::Call(call) => self.answer_call(call),
                    Event::Committed(job, outcome) => self.conclude_enlisted(*job, outcome),
                }
            }
            self.wake_on_time();
            self.release_ahead(|_, until| until <= Instant::now());
            self.flush().await?;
        }
    }

    /// An error ends the connection.
    async fn accept(&mut self, command: Command, responder: Responder) -> Result<()> {
        match command {
            Command::OpenSession { session } => {
                self.sessions.entry(session).or_default();
                responder.respond(Ok(Reply::Done));
            }
            Command::Send { session, operation, outgoing } => {
                self.accept_send(session, operation, outgoing, responder)
            }
            Command::Commit(commit) => self.accept_commit(*commit, responder),
            Command::Settle { session, tags, outcome, .. } => {
                self.accept_settlement(session, &tags, &outcome, responder)
            }
            Command::Fetch(fetch) => self.accept_fetch(fetch, responder),
            Command::StopFetching { consumer, unseen_from } => {
                self.stop_fetching(consumer, unseen_from, responder)
            }
            Command::ExtendDeadline { session, tag, from_now } => {
                responder.respond(self.extend_deadline(session, tag, from_now));
            }
            Command::Reschedule { change, dry_run: false } => {
                self.jobs.push_back(Job::rescheduling(*change, responder))
            }
            Command::AwaitIdle { consumer } => self.await_idle(consumer, responder),
            // It only asks whether a consumer may prefetch, so it need not wait its turn.
            Command::Lease { .. } => responder.respond(Err(unsupported())),
            other => {
                self.flush().await?;
                self.release_ahead(|_, _| true);
                self.flush().await?;
                let reply = self.carry_out(other).await;
                match reply {
                    Err(error) if is_lost(&error) => return Err(error),
                    reply => responder.respond(reply),
                }
            }
        }
        Ok(())
    }

    async fn carry_out(&mut self, command: Command) -> Result<Reply> {
        let process = &*self.process.clone();
        match command {
            Command::CloseSession { session } => self.close_session(session).await?,
            Command::Withdraw { session, operation } => {
                self.withdraw(|job| job.operation == Some((session, operation)));
                self.flush().await?;
            }
            Command::Attach(attach) => self.attach(*attach).await?,
            Command::Detach { consumer } => self.detach(&[consumer]).await?,
            Command::CreateTemporary { destination } => self.create_temporary(destination).await?,
            Command::DeleteTemporary { destination } => self.delete_temporary(&destination).await?,
            Command::Unsubscribe { name } => self.unsubscribe(&name).await?,
            Command::AwaitDisk => {}
            Command::Measure { consumer } => return self.measure(consumer).await,
            Command::Browse(browse) => return admin::browse(process, *browse).await,
            Command::ReadRecords { prefix, after } => {
                return admin::records(process, &prefix, after).await;
            }
            Command::ReadSchedules { after } => return admin::schedules(process, after).await,
            Command::Reschedule { change, .. } if matches!(*change, ScheduleChange::Put { .. }) => {
            }
            Command::Reschedule { change, .. } => return admin::would_find(process, &change).await,
            Command::Administer(request) => return admin::administer(process, *request).await,
            _ => return Err(unsupported()),
        }
        Ok(Reply::Done)
    }

    async fn close_session(&mut self, id: SessionId) -> Result<()> {
        self.withdraw(|job| job.operation.is_some_and(|(session, _)| session == id));
        self.return_all_of(id);
        let own = self.consumers.iter().filter(|(_, consumer)| consumer.session == id);
        let own: Vec<_> = own.map(|(id, _)| *id).collect();
        own.iter().for_each(|consumer| self.end_wait(*consumer));
        self.flush().await?;
        self.detach(&own).await
    }

    async fn close(&mut self) -> Result<()> {
        let all: Vec<_> = self.consumers.keys().copied().collect();
        all.into_iter().for_each(|consumer| self.end_wait(consumer));
        self.flush().await?;
        self.release_ahead(|_, _| true);
        self.withdraw(|_| true);
        self.flush().await?;
        if self.id.is_some() {
            let statement = "SELECT jms.disconnect($1), jms.commit_durably()";
            self.process.waking(statement, given![self.id]).await?;
            self.process.announce().await?;
        }
        Ok(())
    }
}

fn unsupported() -> Error {
    Error::new(ErrorKind::Unsupported, "the PostgreSQL provider does not offer this")
}
