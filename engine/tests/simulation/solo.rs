//! One client that waits for each reply, for scenarios that need no model of many.

use jms_core::Result;
use jms_core::backend::{Command, Reply, SessionId};
use jms_engine::disk::SimDisk;
use jms_engine::journal::Options;
use jms_engine::{Engine, EngineAccess, JournalWriter, Now, Settings};

use crate::host::Host;
use crate::journal_support::ENTROPY;

pub(crate) const SESSION: SessionId = SessionId(0);

/// What happens before each of the journal writer's steps.
pub(crate) type Meanwhile = Box<dyn FnMut(&mut Host)>;

pub(crate) struct Solo {
    pub(crate) host: Host,
    pub(crate) writer: JournalWriter,
    pub(crate) meanwhile: Meanwhile,
}

struct Interleaved<'a>(&'a mut Host, &'a mut Meanwhile);

impl EngineAccess for Interleaved<'_> {
    fn step<T>(&mut self, act: impl FnOnce(&mut Engine) -> T) -> T {
        self.1(self.0);
        self.0.step(act)
    }
}

impl Solo {
    pub(crate) fn open(
        disk: &SimDisk,
        options: Options,
        settings: Settings,
        now: Now,
    ) -> Result<Self> {
        let (writer, engine) =
            JournalWriter::open(Box::new(disk.clone()), options, settings, ENTROPY, now)?;
        let mut solo = Self { host: Host::new(engine, now), writer, meanwhile: Box::new(|_| ()) };
        solo.call(Command::OpenSession { session: SESSION }).map(|_| solo)
    }

    pub(crate) fn work(&mut self) -> Result<()> {
        self.host.pass_time(2);
        if !self.host.wakes(&self.writer) {
            return Ok(());
        }
        self.writer.work(&mut Interleaved(&mut self.host, &mut self.meanwhile))
    }

    pub(crate) fn call(&mut self, command: Command) -> Result<Reply> {
        let mut ticket = self.host.call(command.clone());
        for _ in 0..10_000 {
            match self.host.next_reply() {
                Some((other, _)) if other != ticket => {}
                Some((_, Ok(Reply::AskAgain))) => ticket = self.host.call(command.clone()),
                Some((_, reply)) => return reply,
                None => self.work()?,
            }
        }
        panic!("{command:?} is never answered");
    }
}
