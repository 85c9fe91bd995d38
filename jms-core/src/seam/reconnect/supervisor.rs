//! The task that watches a connection's inner transport, and makes the next.

use std::collections::HashMap;
use std::sync::Arc;

use futures::StreamExt;
use futures::future::join_all;
use tokio::time::timeout;

use super::Reconnection;
use super::transport::{Condition, Shared};
use crate::backoff::Backoff;
use crate::seam::{Answer, Backend, Command, ConsumerId, EventSink, Hello, Transport};
use crate::{ConnectionEvent, Error, ErrorKind, Events, Metadata, Result};

/// The consumers that earlier attempts were refused. A provider may end the connection for each, so
/// asking again would keep the others from being restored.
type Refusals = HashMap<ConsumerId, Error>;

fn consumer_of(command: &Command) -> Option<ConsumerId> {
    match command {
        Command::Attach(attach) => Some(attach.consumer),
        _ => None,
    }
}

/// A transport, which is closed when it is given up.
pub(super) struct Inner {
    pub(super) transport: Arc<dyn Transport>,
    events: Events,
    era: u64,
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.transport.call(Command::Close);
    }
}

pub(super) async fn connect(
    backend: &dyn Backend,
    hello: Hello,
    era: u64,
) -> Result<(Inner, Metadata)> {
    let sink = EventSink::default();
    let events = sink.subscribe();
    let (transport, metadata) = backend.connect(hello, sink).await?;
    Ok((Inner { transport, events, era }, metadata))
}

pub(super) struct Supervisor {
    pub(super) backend: Arc<dyn Backend>,
    pub(super) settings: Reconnection,
    pub(super) shared: Arc<Shared>,
    pub(super) hello: Hello,
    pub(super) events: EventSink,
}

impl Supervisor {
    pub(super) async fn run(mut self, mut inner: Inner) {
        let (shared, limit) = (self.shared.clone(), self.settings.timeout);
        while let Some(mut cause) = self.watch(inner).await {
            tracing::warn!(error = %cause, "the connection is interrupted; reconnecting");
            self.events.publish(ConnectionEvent::Interrupted(cause.clone()));
            let restored = tokio::select! {
                restored = timeout(limit, self.reconnect(&mut cause)) => restored,
                () = until_closed(&shared) => return,
            };
            inner = match restored {
                Ok(Some(inner)) => inner,
                Ok(None) => return self.give_up(format!("it cannot be restored: {cause}")),
                Err(_) => {
                    let limit = humantime::format_duration(limit);
                    return self.give_up(format!(
                        "it was not restored within the reconnect-timeout of {limit}: {cause}"
                    ));
                }
            };
            self.events.publish(ConnectionEvent::Restored);
        }
    }

    /// Passes events on and follows moves, until the transport breaks or is closed. Gives the cause of
    /// a break.
    async fn watch(&mut self, mut inner: Inner) -> Option<Error> {
        loop {
            match self.shared.condition() {
                Condition::Linked(_) => {}
                Condition::Moving => {
                    match self.follow_move().await {
                        Ok(next) => inner = next,
                        Err(error) => self.shared.note_failed_attempt(&error),
                    }
                    continue;
                }
                Condition::Interrupted(cause) => return Some(cause),
                Condition::Closed | Condition::Lost(_) => return None,
            }
            tokio::select! {
                Some(event) = inner.events.next() => match event {
                    ConnectionEvent::Lost(cause) => self.shared.end_era(inner.era, &cause),
                    other => self.events.publish(other),
                },
                () = self.shared.changed.notified() => {}
            }
        }
    }

    async fn follow_move(&mut self) -> Result<Inner> {
        self.hello.attempt += 1;
        let hello = Hello { resumes: true, ..self.hello.clone() };
        let (inner, _) = connect(&*self.backend, hello, self.shared.era()).await?;
        self.shared.resume(&inner.transport, Vec::new());
        Ok(inner)
    }

    /// Keeps the latest failure in `cause`, and gives nothing if trying again cannot help.
    async fn reconnect(&mut self, cause: &mut Error) -> Option<Inner> {
        let (mut backoff, mut refusals) =
            (Backoff::up_to(self.settings.longest_wait), Refusals::new());
        loop {
            backoff.wait().await;
            self.hello.attempt += 1;
            match self.restore(&mut refusals).await {
                Ok(inner) => return Some(inner),
                Err(error) => *cause = error,
            }
            self.shared.note_failed_attempt(cause);
            // The provider may not have noticed yet that the old transport is dead.
            if !cause.is_retryable() && cause.kind() != ErrorKind::InvalidClientId {
                return None;
            }
        }
    }

    async fn restore(&self, refusals: &mut Refusals) -> Result<Inner> {
        let (inner, _) = connect(&*self.backend, self.hello.clone(), self.shared.era()).await?;
        let commands = self.shared.restoration();
        let replies = commands.iter().map(|command| {
            let refusal = consumer_of(command).and_then(|consumer| refusals.get(&consumer));
            match refusal {
                Some(error) => Answer::Now(Err(error.clone())).into_future(),
                None => inner.transport.call(command.clone()).into_future(),
            }
        });
        let replies = join_all(replies.collect::<Vec<_>>()).await;
        let mut outcomes = Vec::new();
        for (command, reply) in commands.into_iter().zip(replies) {
            match reply {
                // A consumer that is refused fails alone.
                Err(error) if error.is_retryable() || !matches!(command, Command::Attach(_)) => {
                    return Err(error.with_retryable(true));
                }
                reply => {
                    refusals.extend(consumer_of(&command).zip(reply.as_ref().err().cloned()));
                    outcomes.push((command, reply.err()));
                }
            }
        }
        self.shared.resume(&inner.transport, outcomes);
        Ok(inner)
    }

    fn give_up(&self, why: String) {
        let description = format!("the connection was lost, and {why}");
        let error = Error::new(ErrorKind::ConnectionLost, description);
        if self.shared.lose(&error) {
            self.events.publish(ConnectionEvent::Lost(error));
        }
    }
}

/// A runtime that shuts down drops the task.
impl Drop for Supervisor {
    fn drop(&mut self) {
        self.give_up("its task has ended".into());
    }
}

async fn until_closed(shared: &Shared) {
    while !matches!(shared.condition(), Condition::Closed) {
        shared.changed.notified().await;
    }
}
