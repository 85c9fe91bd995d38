//! One place to decide what a connection's commands may do.

use std::sync::Arc;

use async_trait::async_trait;

use super::{
    Administer, Answer, Attach, Backend, Backups, Browse, Command, Commit, EventSink, Hello,
    Outcome, Outgoing, RecordChange, ScheduleChange, Transport,
};
use crate::{Destination, Metadata, Result};

/// Something that a command would do. It is exhaustive, so a guard has to decide on each new kind.
#[derive(Clone, Copy, Debug)]
pub enum Action<'a> {
    /// Sends a message, alone or in a transaction.
    Send(&'a Outgoing),
    /// Commits a transaction. Each of its sends and changes is an action too.
    Commit(&'a Commit),
    /// Changes a keyed record.
    ChangeRecord(&'a RecordChange),
    /// Reads keyed records.
    ReadRecords,
    /// Cancels a delayed message, or changes a schedule.
    Reschedule(&'a ScheduleChange),
    /// Reads schedules.
    ReadSchedules,
    /// Starts a consumer.
    Receive(&'a Attach),
    /// Settles messages that it has received.
    Settle(&'a Outcome),
    /// Reads a queue.
    Browse(&'a Browse),
    /// Creates or deletes a temporary destination.
    ChangeTemporary(&'a Destination),
    /// Deletes the durable subscription of this name.
    Unsubscribe(&'a str),
    /// Makes an operator's request.
    Administer(&'a Administer),
}

/// Decides what connections may do; see [`guarded`].
pub trait Guard: Send + Sync + Sized + 'static {
    /// Admits a connection, and gives the guard of that one alone.
    fn admit(&self, hello: &mut Hello) -> Result<Self>;

    /// Fails if the action is not allowed at this provider.
    fn permit(&self, action: Action<'_>, provider: &Metadata) -> Result<()>;

    /// Hands on a command whose actions are all allowed.
    fn pass(&self, command: Command, to: &Arc<dyn Transport>) -> Answer {
        to.call(command)
    }
}

/// A backend that carries out only what `guard` permits. A commit that is refused is rolled back.
pub fn guarded(backend: Arc<dyn Backend>, guard: impl Guard) -> Arc<dyn Backend> {
    Arc::new(GuardedBackend { backend, guard })
}

fn check(command: &Command, permit: impl Fn(Action<'_>) -> Result<()>) -> Result<()> {
    match command {
        Command::Send { outgoing, .. } => permit(Action::Send(outgoing)),
        Command::Commit(commit) => {
            commit.sends.iter().map(Action::Send).try_for_each(&permit)?;
            commit.records.iter().map(Action::ChangeRecord).try_for_each(&permit)?;
            commit.rescheduled.iter().map(Action::Reschedule).try_for_each(&permit)?;
            permit(Action::Commit(commit))
        }
        Command::Reschedule { change, .. } => permit(Action::Reschedule(change)),
        Command::ReadSchedules { .. } => permit(Action::ReadSchedules),
        Command::ReadRecords { .. } => permit(Action::ReadRecords),
        Command::Attach(attach) => permit(Action::Receive(attach)),
        Command::Settle { outcome, .. } => permit(Action::Settle(outcome)),
        Command::Browse(browse) => permit(Action::Browse(browse)),
        Command::CreateTemporary { destination } | Command::DeleteTemporary { destination } => {
            permit(Action::ChangeTemporary(destination))
        }
        Command::Unsubscribe { name } => permit(Action::Unsubscribe(name)),
        Command::Administer(request) => permit(Action::Administer(request)),
        // These concern only what the connection has already been allowed.
        Command::OpenSession { .. }
        | Command::CloseSession { .. }
        | Command::Withdraw { .. }
        | Command::Detach { .. }
        | Command::Fetch(_)
        | Command::Lease { .. }
        | Command::StopFetching { .. }
        | Command::ExtendDeadline { .. }
        | Command::Measure { .. }
        | Command::AwaitIdle { .. }
        | Command::AwaitDisk
        | Command::Close => Ok(()),
    }
}

struct GuardedBackend<G> {
    backend: Arc<dyn Backend>,
    guard: G,
}

#[async_trait]
impl<G: Guard> Backend for GuardedBackend<G> {
    async fn connect(
        &self,
        mut hello: Hello,
        events: EventSink,
    ) -> Result<(Arc<dyn Transport>, Metadata)> {
        let guard = self.guard.admit(&mut hello)?;
        let (inner, provider) = self.backend.connect(hello, events).await?;
        Ok((Arc::new(Guarded { inner, provider: provider.clone(), guard }), provider))
    }

    fn backups(&self) -> Option<Arc<dyn Backups>> {
        self.backend.backups()
    }

    async fn close(&self) -> Result<()> {
        self.backend.close().await
    }
}

struct Guarded<G> {
    inner: Arc<dyn Transport>,
    provider: Metadata,
    guard: G,
}

impl<G: Guard> Transport for Guarded<G> {
    fn call(&self, command: Command) -> Answer {
        let Err(refusal) = check(&command, |action| self.guard.permit(action, &self.provider))
        else {
            return self.guard.pass(command, &self.inner);
        };
        if let Command::Commit(commit) = command {
            self.guard.pass(commit.into_rollback(), &self.inner);
        }
        Answer::Now(Err(refusal))
    }

    fn is_in_process(&self) -> bool {
        self.inner.is_in_process()
    }

    fn wall_clock(&self) -> u64 {
        self.inner.wall_clock()
    }

    fn interruptions(&self) -> u64 {
        self.inner.interruptions()
    }
}
