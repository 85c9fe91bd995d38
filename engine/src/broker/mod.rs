//! The broker as a state machine, with no socket, clock, thread or disk.
//!
//! Commands and the time come in. Answers, journal records and the next deadline go out. The parts
//! in `state` keep the data. Each file here is one job that takes several of those parts.

mod admin;
mod admission;
mod attach;
#[cfg(feature = "simulation")]
mod audit;
mod backoff;
mod browse;
mod clients;
mod configuration;
mod delays;
mod dispatch;
mod handover;
pub mod hosting;
mod idleness;
mod leasing;
mod pacing;
mod parking;
mod persistence;
mod publish;
mod replacement;
mod replay;
mod retention;
mod rewind;
mod schedules;
mod settle;
mod timers;
mod waiting;

use jms_core::backend::{Answer, Command, Reconnection, Reply, Responder};
use jms_core::{Error, ErrorKind, Result, StoreSettings};
use rustc_hash::FxHashMap;

pub use self::handover::Handover;
pub(crate) use self::replay::Replay;
use crate::settings::Syncing;
use crate::state::clients::Idler;
use crate::state::ids::{ConnectionId, ConsumerRef, QueueId, SessionRef};
use crate::state::{self, timers::LONGEST_WALL_WAIT_MILLIS};
use crate::time::Now;

/// Queues, topics and their clients. The same commands at the same times give the same results.
#[derive(Default)]
pub struct Engine {
    settings: StoreSettings,
    settings_record: Option<state::log::SettingsRecord>,
    pub(crate) syncing: Syncing,
    now: Now,
    /// Numbers connections, queues and tags.
    last_number: u64,
    /// Numbers messages.
    last_seq: u64,
    /// What the journal and the archive take, as the writer last said.
    pub(crate) disk_bytes: u64,
    failure: Option<Error>,
    /// It carries out no more commands, and its clients wait for the next engine.
    is_stopping: bool,

    connections: state::connections::Connections,
    sessions: FxHashMap<SessionRef, state::clients::Session>,
    consumers: FxHashMap<ConsumerRef, state::clients::Consumer>,
    leases: state::lease::Leases,
    askers: Vec<state::clients::Asker>,
    idlers: Vec<(Idler, Responder)>,

    queues: state::queues::Queues,
    usage: state::backlog::Usage,
    parked: state::lines::Lines,
    selector_work: state::selector_work::SelectorWork,
    timers: state::timers::Timers,
    seen: state::dedup::Seen,
    keyed: state::keyed::KeyedRecords,
    /// Keyed by destination, with no values.
    pauses: state::keyed::KeyedRecords,
    meters: state::pace::Meters,
    schedules: state::schedules::Schedules,
    histories: state::history::Histories,
    readers: state::readers::Readers,
    hosting: state::hosting::Hosting,
    log: state::log::Log,
    store: state::store::Store,

    /// Kept between sends for its allocation.
    routes: Vec<state::operation::Route>,

    // What the current step leaves for its end.
    unused_queues: Vec<QueueId>,
    /// How many queues there were as the last step ended.
    queue_count: usize,
    /// Waiting fetches that may now find messages.
    woken: Vec<(state::clients::Waiter, ConsumerRef)>,
    replies: Replies,
}

/// Answers to earlier commands. They run callers' code, so send them with no lock held.
#[derive(Debug, Default)]
#[must_use]
pub struct Replies(Vec<(Responder, Result<Reply>)>);

impl Replies {
    /// Adds an answer.
    pub fn push(&mut self, responder: Responder, reply: Result<Reply>) {
        self.0.push((responder, reply));
    }

    /// Gives each answer to its caller, in order.
    #[inline]
    pub fn send(self) {
        self.0.into_iter().for_each(|(responder, reply)| responder.respond(reply));
    }
}

impl Engine {
    /// An engine with no journal. [`JournalWriter::open`](crate::JournalWriter::open) gives one that has.
    pub fn new(settings: StoreSettings) -> Self {
        let mut engine = Self { settings, ..Self::default() };
        engine.store.set_cache_bytes(engine.settings.cache_bytes);
        engine.histories.follow(&engine.settings.policies);
        engine
    }

    /// Tells the engine the time, runs `act`, and gives the answers that became due. Every use of
    /// the engine goes through here.
    #[inline(always)]
    pub fn step<T>(&mut self, now: Now, act: impl FnOnce(&mut Self) -> T) -> (T, Replies) {
        self.now = now;
        if self.timers.have_work(now) && !self.is_stopping {
            self.selector_work.begin_step(now.steady);
            self.fire_timers();
            self.finish_step();
        }
        self.selector_work.begin_step(now.steady);
        let outcome = act(self);
        self.finish_step();
        if !self.idlers.is_empty() {
            self.answer_idlers();
        }
        (outcome, std::mem::take(&mut self.replies))
    }

    #[inline]
    fn finish_step(&mut self) {
        self.log.end_step(self.now.steady);
        self.retry_for_room();
        while let Some(queue) = self.unused_queues.pop() {
            self.forget_queue_if_unused(queue);
        }
        let had = std::mem::replace(&mut self.queue_count, self.queues.len());
        if self.queue_count < had && self.is_any_waiting_for_a_queue() {
            self.parked.are_all_due = true;
            self.finish_step();
        }
        if !self.woken.is_empty() || self.leases.are_deferred_commands_due() {
            self.run_deferred_commands();
            self.serve_woken();
            self.finish_step();
        }
    }

    /// The steady time at which the engine needs a step even if nothing else happens.
    pub fn next_timer(&self) -> Option<u64> {
        if self.timers.is_empty() || self.is_stopping {
            None
        } else {
            self.timers.next(self.now, LONGEST_WALL_WAIT_MILLIS)
        }
    }

    /// As [`next_timer`](Self::next_timer), for a wall clock that moves only with the steady one.
    pub(crate) fn next_timer_unless_the_clock_is_set(&self) -> Option<u64> {
        self.timers.next(self.now, u64::MAX)
    }

    /// Carries out a connection's command, or starts to.
    pub fn handle(&mut self, connection: ConnectionId, command: Command) -> Answer {
        self.try_handle(connection, command).unwrap_or_else(|error| Answer::Now(Err(error)))
    }

    fn try_handle(&mut self, connection: ConnectionId, command: Command) -> Result<Answer> {
        if self.is_stopping {
            return Err(Reconnection::notice_of_move());
        }
        if !matches!(
            command,
            Command::Close | Command::CloseSession { .. } | Command::Detach { .. }
        ) {
            self.check_healthy()?;
            self.connections.check_not_evicted(connection)?;
        }
        if self.leases.is_any_open() && !self.recall_for(connection, &command) {
            return Ok(self.leases.defer(Some((connection, command))));
        }
        self.carry_out(connection, command)
    }

    fn carry_out(&mut self, connection: ConnectionId, command: Command) -> Result<Answer> {
        const DONE: Answer = Answer::Now(Ok(Reply::Done));
        Ok(match command {
            Command::Send { session, operation, outgoing } => {
                self.send(SessionRef(connection, session), operation, outgoing)?
            }
            Command::Fetch(fetch) => self.fetch(connection, fetch)?,
            Command::Lease { consumer, priority } => {
                self.lease(ConsumerRef(connection, consumer), priority)?
            }
            Command::Settle { session, tags, outcome, lazy } => {
                self.settle(SessionRef(connection, session), &tags, &outcome, lazy)?
            }
            Command::Commit(commit) => self.commit(connection, *commit, None)?,
            Command::Withdraw { session, operation } => {
                self.withdraw(SessionRef(connection, session), operation);
                DONE
            }
            Command::StopFetching { consumer, unseen_from } => {
                self.stop_fetching(ConsumerRef(connection, consumer), unseen_from);
                DONE
            }
            Command::ExtendDeadline { session, tag, from_now } => {
                Answer::Now(self.extend_deadline(SessionRef(connection, session), tag, from_now))
            }
            Command::Attach(attach) => self.attach_at(connection, *attach, None)?,
            Command::Detach { consumer } => {
                self.detach(ConsumerRef(connection, consumer));
                DONE
            }
            Command::Measure { consumer } => {
                Answer::Now(self.measure(ConsumerRef(connection, consumer)))
            }
            Command::Administer(request) => self.administer(*request)?,
            Command::Browse(browse) => self.browse(connection, &browse)?,
            Command::ReadRecords { prefix, after } => {
                // A reader must not act on a change that a crash could still undo.
                let page = self.keyed.page(&prefix, after.as_deref());
                self.log.answer_when_safe(Ok(Reply::Records(page)))
            }
            Command::Reschedule { change, dry_run } => self.reschedule(&change, dry_run)?,
            Command::ReadSchedules { after } => {
                let page = self.schedules.page(after.as_deref());
                self.log.answer_when_safe(Ok(Reply::Schedules(page)))
            }
            Command::AwaitIdle { consumer } => {
                self.await_idle(Idler::Consumer(ConsumerRef(connection, consumer)))
            }
            Command::AwaitDisk => self.await_idle(Idler::Disk),
            Command::CreateTemporary { destination } => {
                self.connections.create_temporary(connection, destination).map(|()| DONE)?
            }
            Command::DeleteTemporary { destination } => {
                self.delete_temporary(connection, &destination).map(|()| DONE)?
            }
            Command::Unsubscribe { name } => self.unsubscribe(connection, name)?,
            Command::OpenSession { session } => {
                Answer::Now(self.open_session(SessionRef(connection, session)))
            }
            Command::CloseSession { session } => {
                self.close_session(SessionRef(connection, session))
            }
            Command::Close => self.disconnect(connection),
            _ => {
                let description = "the engine does not know this command; upgrade jms-engine";
                return Err(Error::new(ErrorKind::Unsupported, description));
            }
        })
    }

    /// Fails once the journal has.
    pub fn check_healthy(&self) -> Result<()> {
        self.failure.as_ref().map_or(Ok(()), |failure| Err(failure.clone()))
    }

    fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    fn reply(&mut self, responder: Responder, reply: Result<Reply>) {
        self.replies.push(responder, reply);
    }

    /// For a command that was put off, and has now been carried out.
    fn pass_answer(&mut self, answer: Result<Answer>, responder: Responder) {
        match answer {
            Ok(Answer::Later(pending)) => pending.on_reply(|reply| responder.respond(reply)),
            Ok(Answer::Now(reply)) => self.reply(responder, reply),
            Err(error) => self.reply(responder, Err(error)),
        }
    }
}

impl std::fmt::Debug for Engine {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (queues, messages) = (self.queues.len(), self.usage.messages);
        f.debug_struct("Engine")
            .field("queues", &queues)
            .field("messages", &messages)
            .finish_non_exhaustive()
    }
}
