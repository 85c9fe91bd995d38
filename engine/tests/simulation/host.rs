//! An engine with a fake clock and one connection.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, Receiver, Sender};

use jms_core::Result;
use jms_core::backend::{Command, EventSink, Hello, Reconnection, Reply};
use jms_engine::{ConnectionId, Engine, EngineAccess, JournalWriter, Now};

/// More steps than any honest round of the journal writer's takes at these sizes.
const MOST_STEPS_IN_A_ROUND: u32 = 100_000;

/// Pairs a reply with its command.
pub(crate) type Ticket = u64;

pub(crate) struct Host {
    engine: Engine,
    connection: ConnectionId,
    pub(crate) now: Now,
    last_number: u64,
    steps_in_round: u32,
    unanswered: BTreeMap<Ticket, Command>,
    /// What an engine has left for the next, at a handover.
    declined: BTreeMap<Ticket, Command>,
    outbox: Sender<(Ticket, Result<Reply>)>,
    inbox: Receiver<(Ticket, Result<Reply>)>,
}

fn connect(engine: &mut Engine, now: Now, resumes: bool) -> ConnectionId {
    let mut hello = Hello::default();
    (hello.client_id, hello.key, hello.resumes) = (Some("simulation".into()), Some(1), resumes);
    let (connection, replies) =
        engine.step(now, |engine| engine.connect(hello, EventSink::default()));
    replies.send();
    connection.unwrap()
}

impl Host {
    pub(crate) fn new(mut engine: Engine, now: Now) -> Self {
        let (connection, (outbox, inbox)) = (connect(&mut engine, now, false), mpsc::channel());
        let (last_number, steps_in_round, unanswered, declined) = Default::default();
        Self {
            engine,
            connection,
            now,
            last_number,
            steps_in_round,
            unanswered,
            declined,
            outbox,
            inbox,
        }
    }

    /// Goes on with an engine that has taken over from this one.
    pub(crate) fn resume(&mut self, mut engine: Engine, now: Now) {
        assert!(self.unanswered.is_empty(), "a handover left {:?}", self.unanswered);
        assert_eq!(connect(&mut engine, now, true), self.connection);
        (self.engine, self.now) = (engine, now);
    }

    pub(crate) fn connect_again(&mut self) {
        self.connection = connect(&mut self.engine, self.now, false);
    }

    /// False if there is none.
    pub(crate) fn repeat_a_declined_call(&mut self) -> bool {
        self.declined.pop_first().map(|(ticket, command)| self.call_as(ticket, command)).is_some()
    }

    /// For the ids of sessions, consumers and operations.
    pub(crate) fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    pub(crate) fn call(&mut self, command: Command) -> Ticket {
        let ticket = self.next_number();
        self.call_as(ticket, command)
    }

    fn call_as(&mut self, ticket: Ticket, command: Command) -> Ticket {
        let (outbox, connection) = (self.outbox.clone(), self.connection);
        self.unanswered.insert(ticket, command.clone());
        let (answer, replies) =
            self.engine.step(self.now, |engine| engine.handle(connection, command));
        self.engine.assert_invariants();
        // The answer comes first, since the other replies are its consequences.
        answer.on_reply(move |reply| drop(outbox.send((ticket, reply))));
        replies.send();
        ticket
    }

    pub(crate) fn next_reply(&mut self) -> Option<(Ticket, Result<Reply>)> {
        loop {
            let (ticket, reply) = self.inbox.try_recv().ok()?;
            let command = self.unanswered.remove(&ticket).expect("a command has one reply");
            match reply {
                Err(error) if error.code() == Reconnection::notice_of_move().code() => {
                    self.declined.insert(ticket, command);
                }
                reply => return Some((ticket, reply)),
            }
        }
    }

    /// Moves the clock, and steps the engine only if it has asked to be, as the driver does.
    pub(crate) fn pass_time(&mut self, millis: u64) {
        self.now = Now { wall: self.now.wall + millis, steady: self.now.steady + millis };
        if self.engine.next_timer().is_some_and(|due| due <= self.now.steady) {
            self.step(|_| ());
        }
    }

    pub(crate) fn is_healthy(&self) -> bool {
        self.engine.check_healthy().is_ok()
    }

    /// Whether the driver would wake the journal writer now. If so, a new round begins.
    pub(crate) fn wakes(&mut self, writer: &JournalWriter) -> bool {
        self.steps_in_round = 0;
        self.engine.journal_due().into_iter().chain(writer.due()).any(|due| due <= self.now.steady)
    }
}

impl EngineAccess for Host {
    fn step<T>(&mut self, act: impl FnOnce(&mut Engine) -> T) -> T {
        self.steps_in_round += 1;
        assert!(
            self.steps_in_round < MOST_STEPS_IN_A_ROUND,
            "a round of the journal writer never ends"
        );
        let (outcome, replies) = self.engine.step(self.now, act);
        replies.send();
        outcome
    }
}
