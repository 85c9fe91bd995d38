//! Drives an engine and its journal by hand, with a clock that moves only when told to.

#![allow(dead_code, reason = "the repair tests, the format fixture and the fuzzer each use a part")]

use std::sync::mpsc;

use jms_core::backend::*;
use jms_core::{Envelope, Headers, Message, MessageId, Result, Subscription};
use jms_engine::disk::Disk;
use jms_engine::journal::Options;
use jms_engine::{ConnectionId, Engine, EngineAccess, JournalWriter, Now, Settings};

const SESSION: SessionId = SessionId(1);

struct Clocked(Engine, Now);

impl EngineAccess for Clocked {
    fn step<T>(&mut self, act: impl FnOnce(&mut Engine) -> T) -> T {
        let (outcome, replies) = self.0.step(self.1, act);
        replies.send();
        outcome
    }
}

/// An open store, and one session on it.
pub(crate) struct Store {
    writer: JournalWriter,
    engine: Clocked,
    connection: ConnectionId,
    last_id: u64,
}

impl Store {
    pub(crate) fn open_at(disk: Box<dyn Disk>, options: Options, wall: u64) -> Result<Self> {
        Self::open_with(disk, options, Settings::default(), wall)
    }

    pub(crate) fn open_with(
        disk: Box<dyn Disk>,
        options: Options,
        settings: Settings,
        wall: u64,
    ) -> Result<Self> {
        let now = Now { wall, steady: 0 };
        let (writer, engine) = JournalWriter::open(disk, options, settings, [7; 16], now)?;
        let mut engine = Clocked(engine, now);
        let connection =
            engine.step(|engine| engine.connect(Hello::default(), EventSink::default()))?;
        let mut store = Self { writer, engine, connection, last_id: 0 };
        store.call(Command::OpenSession { session: SESSION });
        Ok(store)
    }

    /// Leaves the connection so far open, and goes on with one that has this client id.
    pub(crate) fn connect_as(&mut self, client_id: &str) {
        let mut hello = Hello::default();
        hello.client_id = Some(client_id.to_owned());
        self.connection =
            self.engine.step(|engine| engine.connect(hello, EventSink::default())).unwrap();
        self.call(Command::OpenSession { session: SESSION });
    }

    /// Lets the journal writer work only when it has asked to, as the driver does.
    pub(crate) fn pass_time(&mut self, millis: u64) -> Result<()> {
        let end = self.engine.1.steady + millis;
        loop {
            let due = self.engine.0.journal_due().into_iter().chain(self.writer.due()).min();
            let Some(due) = due.filter(|due| *due <= end) else { break };
            self.engine.1.steady = self.engine.1.steady.max(due);
            self.writer.work(&mut self.engine)?;
        }
        self.engine.1.steady = end;
        Ok(())
    }

    pub(crate) fn close(mut self) {
        self.writer.close(&mut self.engine).unwrap();
    }

    pub(crate) fn call(&mut self, command: Command) -> Reply {
        self.try_call(command).unwrap()
    }

    pub(crate) fn try_call(&mut self, command: Command) -> Result<Reply> {
        let (sender, replies) = mpsc::sync_channel(1);
        let answer = self.engine.step(|engine| engine.handle(self.connection, command));
        answer.on_reply(move |reply| sender.send(reply).unwrap());
        let reply = (0..200).find_map(|round| {
            // Only a command that waits for a timer gets this far.
            self.engine.1.steady += u64::from(round >= 100);
            match self.writer.work(&mut self.engine) {
                Ok(()) => replies.try_recv().ok(),
                Err(error) => Some(Err(error)),
            }
        });
        reply.expect("an answer")
    }

    fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    pub(crate) fn outgoing(&mut self, to: &str, text: &str) -> Outgoing {
        let id = MessageId::from_parts([0; 16], self.next_id());
        Envelope::new(Headers::new(id, to.parse().unwrap(), 1000), Message::text(text)).into()
    }

    pub(crate) fn submit(&mut self, outgoing: Outgoing) -> Reply {
        self.try_submit(outgoing).unwrap()
    }

    fn try_submit(&mut self, outgoing: Outgoing) -> Result<Reply> {
        let operation = OperationId(self.next_id());
        self.try_call(Command::Send { session: SESSION, operation, outgoing })
    }

    pub(crate) fn try_send(&mut self, to: &str, text: &str) -> Result<Reply> {
        let outgoing = self.outgoing(to, text);
        self.try_submit(outgoing)
    }

    pub(crate) fn send(&mut self, to: &str, texts: &[&str]) {
        for text in texts {
            let outgoing = self.outgoing(to, text);
            self.submit(outgoing);
        }
    }

    pub(crate) fn commit(&mut self, fill: impl FnOnce(&mut Self, &mut Commit)) {
        let mut commit = Commit::new(SESSION, OperationId(self.next_id()));
        fill(self, &mut commit);
        self.call(Command::Commit(Box::new(commit)));
    }

    /// Adds a consumer, which `describe` can change first.
    pub(crate) fn attach(&mut self, to: &str, describe: impl FnOnce(&mut Attach)) -> ConsumerId {
        let consumer = ConsumerId(self.next_id());
        let mut attach = Attach::new(SESSION, consumer, to.parse().unwrap());
        describe(&mut attach);
        self.call(Command::Attach(Box::new(attach)));
        consumer
    }

    /// Takes from a queue, or from the shared durable subscription `audit` to a topic, and keeps
    /// no consumer.
    pub(crate) fn take(&mut self, from: &str, most: usize) -> Vec<Transfer> {
        let audit = Subscription::SharedDurable { name: "audit".into() };
        let consumer = self.attach(from, |attach| {
            attach.subscription = attach.subscription.take().and(Some(audit))
        });
        let mut offers = Vec::new();
        while offers.len() < most {
            match self.call(Command::Fetch(Fetch::new(consumer, (most - offers.len()) as u32))) {
                Reply::Fetched(taken) if taken.is_empty() => break,
                Reply::Fetched(taken) => offers.extend(taken.into_items()),
                _ => {}
            }
        }
        self.call(Command::Detach { consumer });
        offers
    }

    pub(crate) fn settle(&mut self, from: &str, most: usize, outcome: Outcome) {
        let tags = self.take(from, most).iter().map(|offer| offer.tag).collect();
        self.call(Command::Settle { session: SESSION, tags, outcome, lazy: false });
    }

    /// Takes everything, as texts with a `!` for each earlier delivery that they count.
    pub(crate) fn drain(&mut self, from: &str) -> Vec<String> {
        let marked = |offer: &Transfer| {
            let text = offer.envelope.message().body().text().unwrap();
            format!("{text}{}", "!".repeat(offer.delivery_count as usize - 1))
        };
        self.take(from, 10_000).iter().map(marked).collect()
    }
}
