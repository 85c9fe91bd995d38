//! One peer's engine, joined to those of the others. It has no socket, clock, thread or disk.
//!
//! One peer decides the fate of each copy of a message, so nothing is elected.
//!
//! | A message for | is held by | and reaches its consumer by |
//! |---|---|---|
//! | an unshared subscription, or a temporary queue | its origin, then the subscriber's *owner* | `forwarding` and `intake` |
//! | a queue, or a shared subscription | its origin alone | `serving` and `fetching` |
//!
//! Whatever has to wait is a continuation, which runs from the mailbox and never inside another.

mod browsing;
mod bypass;
mod connections;
mod consumers;
mod fetching;
mod forwarding;
mod intake;
mod interests;
mod leases;
mod lifecycle;
mod neighbours;
mod registry;
mod requests;
mod safeguards;
mod serving;
mod settlement;
mod subscribing;
mod transactions;
mod uplink;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use jms_core::backend::{Answer, EventSink, Hello, Reply, Responder};
use jms_core::{Error, ErrorKind, Result};
use jms_engine::{ConnectionId, Engine, Replies};
use parking_lot::Mutex;

pub use self::lifecycle::Holding;
use self::lifecycle::Phase;
use self::neighbours::Neighbour;
pub(crate) use self::safeguards::Safeguard;
use crate::carrier::{Arrival, Orders, Report};
use crate::serializer::Serializer;
use crate::time::{MILLISECOND, Moment, earliest};
use crate::wire::{ConnectionNo, Id, Identity, LinkNo, TransactionId};

/// Messages are numbered by the wall clock, so that those of different peers can be merged by age.
const NUMBERS_PER_MICROSECOND: u64 = 16;
/// Notes have no version of their own. One of an unknown key is ignored, so add a key for anything
/// new, or raise the store's version if an older release must not open it.
const RUN_NOTE: &str = "run";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PeerSettings {
    pub(crate) name: Option<String>,
    pub(crate) required: Vec<String>,
    pub(crate) via: Option<String>,
    pub(crate) peer_timeout: u64,
    pub(crate) stall_limit: u64,
    pub(crate) linger: u64,
}

type Job = Box<dyn FnOnce(&mut Dispatcher) + Send>;

pub(crate) struct Dispatcher {
    engine: Engine,
    now: Moment,
    me: Identity,
    settings: PeerSettings,
    phase: Phase,
    /// Owns what other peers bring here: their temporary destinations and their messages.
    own_connection: ConnectionId,
    entropy: u128,
    last_number: u64,

    neighbours: BTreeMap<LinkNo, Neighbour>,
    connections: BTreeMap<ConnectionNo, connections::Connection>,
    gathers: BTreeMap<u64, requests::Gather>,
    registry: registry::Registry,
    interests: interests::Interests,
    forwarding: forwarding::Forwarders,
    bypass: bypass::Bypass,
    intake: intake::Intake,
    uplink: Option<uplink::Uplink>,
    /// Transactions whose outcome is not yet decided, or not yet on disk.
    undecided: BTreeSet<TransactionId>,
    #[cfg(test)]
    pub(crate) removed: Option<Safeguard>,

    mailbox: Arc<Mutex<VecDeque<Job>>>,
    /// Work that has had its share of the lock.
    next_turn: Vec<Job>,
    serializer: Serializer,
    /// Whether the serializer holds something that should leave at once.
    has_notices: bool,
    cuts: Vec<LinkNo>,
    replies: Replies,
}

impl Dispatcher {
    /// Begins a new run. Nothing may be sent until the journal has been written.
    pub(crate) fn open(
        mut engine: Engine,
        store: Id,
        settings: PeerSettings,
        entropy: [u8; 16],
        now: Moment,
    ) -> Result<Self> {
        let (begun, replies) = engine.step(now.into(), |engine| {
            let own_connection = engine.connect(Hello::default(), EventSink::default())?;
            Ok::<_, Error>((own_connection, begin_run(engine, now)?))
        });
        replies.send();
        let (own_connection, run) = begun?;
        let mut dispatcher = Self {
            engine,
            now,
            me: Identity { store, run, name: settings.name.clone() },
            settings,
            phase: Phase::opening(now.steady),
            own_connection,
            entropy: u128::from_le_bytes(entropy),
            last_number: run,
            neighbours: BTreeMap::new(),
            connections: BTreeMap::new(),
            gathers: BTreeMap::new(),
            registry: registry::Registry::default(),
            interests: interests::Interests::default(),
            forwarding: forwarding::Forwarders::default(),
            bypass: bypass::Bypass::default(),
            intake: intake::Intake::default(),
            uplink: None,
            undecided: BTreeSet::new(),
            #[cfg(test)]
            removed: None,
            mailbox: Arc::default(),
            next_turn: Vec::new(),
            serializer: Serializer::default(),
            has_notices: false,
            cuts: Vec::new(),
            replies: Replies::default(),
        };
        dispatcher.restore_intake()?;
        dispatcher.restore_registry()?;
        dispatcher.restore_uplink()?;
        dispatcher.after_sync(|_, _| ());
        Ok(dispatcher)
    }

    pub(crate) fn identity(&self) -> &Identity {
        &self.me
    }

    /// Tells the dispatcher the time, runs `act`, and gives what became due. Every use of it goes
    /// through here.
    pub(crate) fn step<T>(
        &mut self,
        now: Moment,
        act: impl FnOnce(&mut Self) -> T,
    ) -> (T, Replies) {
        self.now = now;
        self.number_by_the_clock(now.wall);
        let outcome = act(self);
        self.run_mailbox();
        (outcome, std::mem::take(&mut self.replies))
    }

    fn number_by_the_clock(&mut self, wall: u64) {
        self.engine.number_above(wall.saturating_mul(NUMBERS_PER_MICROSECOND));
    }

    /// Takes what the carrier has, does what is due, and gives what the carrier is to send.
    pub(crate) fn turn(&mut self, report: Report) -> Orders {
        self.begin_turn_of_bypass();
        if self.engine.next_timer().is_some_and(|due| due <= self.now.steady / MILLISECOND) {
            self.with_engine(|_| ());
        }
        self.mailbox.lock().extend(std::mem::take(&mut self.next_turn));
        for arrival in report.arrivals {
            match arrival {
                Arrival::Linked(link, identity) => self.linked(link, identity),
                Arrival::Frame(link, frame) => self.handle_frame(link, frame),
                Arrival::Unlinked(link) => self.unlinked(link, neighbours::Parting::Lost),
            }
            self.run_mailbox();
        }
        for (link, gauge) in report.gauges {
            self.note_gauge(link, gauge);
        }
        self.give_up_on_the_silent();
        self.run_intake();
        self.run_mailbox();
        self.run_forwarding_queues();
        self.release_paced();
        self.advance_phase(report.has_discovered);
        self.run_mailbox();
        self.has_notices = false;
        Orders {
            batches: self.serializer.take_batches(),
            cuts: std::mem::take(&mut self.cuts),
            is_leaving: self.phase.is_leaving(),
        }
    }

    /// The steady time by which a turn is due, whatever the carrier has.
    pub(crate) fn next_turn_due(&self) -> Option<u64> {
        let has_work = !(self.cuts.is_empty() && self.next_turn.is_empty()) || self.has_notices;
        if has_work || self.engine.has_news_of_forwarding_queues() {
            return Some(0);
        }
        earliest([
            self.bypass_due(),
            self.next_paced(),
            self.engine.next_timer().map(|due| due.saturating_mul(MILLISECOND)),
            self.next_silence(),
            self.forwarding.due,
            self.intake.due,
            self.phase.due(self.neighbours.is_empty()),
        ])
    }

    pub(crate) fn engine(&self) -> &Engine {
        &self.engine
    }

    /// The journal has done a round of work, which may be what messages were waiting for.
    pub(crate) fn note_journal_round(&mut self) {
        self.forwarding.note_journal_round();
        self.intake.note_journal_round();
        if let Err(error) = self.engine.check_healthy() {
            self.fail(&error);
        }
    }

    pub(crate) fn with_engine<T>(&mut self, act: impl FnOnce(&mut Engine) -> T) -> T {
        let (outcome, replies) = self.engine.step(self.now.into(), act);
        // Each answer only puts a continuation into the mailbox.
        replies.send();
        outcome
    }

    fn run_mailbox(&mut self) {
        loop {
            let Some(job) = self.mailbox.lock().pop_front() else { return };
            job(self);
        }
    }

    fn soon(&self, job: impl FnOnce(&mut Self) + Send + 'static) {
        self.mailbox.lock().push_back(Box::new(job));
    }

    /// Goes on with one of the engine's answers.
    fn after(&self, answer: Answer, then: impl FnOnce(&mut Self, Result<Reply>) + Send + 'static) {
        let mailbox = self.mailbox.clone();
        answer.on_reply(move |reply| mailbox.lock().push_back(Box::new(|this| then(this, reply))));
    }

    /// Goes on once everything written so far is on disk, or can never be.
    fn after_sync(&mut self, then: impl FnOnce(&mut Self, Result<Reply>) + Send + 'static) {
        let answer = self.with_engine(|engine| match engine.check_healthy() {
            Ok(()) => engine.when_safe(),
            Err(error) => Answer::Now(Err(error)),
        });
        self.after(answer, then);
    }

    /// Passes one of the engine's answers to the application, outside the lock.
    fn pass_on(&self, answer: Answer) -> Answer {
        if matches!(answer, Answer::Now(_)) {
            return answer;
        }
        let (responder, pending) = Responder::pair();
        self.after(answer, |this, reply| this.respond(responder, reply));
        Answer::Later(pending)
    }

    fn respond(&mut self, responder: Responder, reply: Result<Reply>) {
        self.replies.push(responder, reply);
    }

    fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    fn new_id(&mut self) -> Id {
        let number = u128::from(self.next_number());
        Id(self.entropy.wrapping_add(number).to_be_bytes())
    }
}

/// Gives a number above every one that this store has used, for a run or for a message.
fn begin_run(engine: &mut Engine, now: Moment) -> Result<u64> {
    if !engine.is_hosted() && !engine.is_blank() {
        let description = "the directory holds an embedded store; give the peer one of its own";
        return Err(Error::new(ErrorKind::Storage, description));
    }
    let noted = engine.notes(RUN_NOTE).next().map(|(_, note)| read_note(note)).transpose()?;
    let floor = now.wall.saturating_mul(NUMBERS_PER_MICROSECOND).max(noted.unwrap_or(0));
    let run = engine.number_above(floor) + 1;
    engine.number_above(run);
    engine.put_note(RUN_NOTE, Some(&crate::wire::to_bytes(&run)));
    Ok(run)
}

fn read_note<T: serde::de::DeserializeOwned>(note: &[u8]) -> Result<T> {
    crate::wire::from_bytes(note).map_err(damaged_note)
}

fn damaged_note(_: crate::wire::Malformed) -> Error {
    let description =
        "a record of the peer's cannot be understood; a later version may have written it";
    Error::new(ErrorKind::StoreDamaged, description)
}

fn unavailable(description: impl Into<std::borrow::Cow<'static, str>>) -> Error {
    Error::new(ErrorKind::PeerUnavailable, description)
}

fn gone(what: &str) -> Error {
    Error::new(ErrorKind::IllegalState, format!("the {what} is closed; create a new one"))
}
