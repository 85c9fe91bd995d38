//! One connection to a broker, as a [`Transport`].
//!
//! Sends, takes and settlements change the state under its lock, on the caller's thread. Commands
//! that take several round trips and change what exists go in order through one task.

mod arrivals;
mod backoffs;
mod batches;
pub(crate) mod brokers;
mod browsing;
mod consumer;
mod driver;
mod fetching;
mod memory;
mod pace;
mod producing;
mod purging;
mod returns;
mod search;
mod settling;
mod state;
mod structure;
mod terms;
#[cfg(test)]
mod tests;
mod transactions;

use std::sync::Arc;

use fe2o3_amqp_types::performatives::Open;
use jms_core::backend::{Answer, Command, EventSink, Hello, Outcome, Reply, Responder, Transport};
use jms_core::internal::current_runtime;
use jms_core::internal::random_bytes;
use jms_core::{Error, ErrorKind, Metadata, Result};
use tokio::sync::mpsc;

use self::state::{Identity, State};
pub(crate) use self::state::{Legacy, Shared};
pub(crate) use self::terms::Terms;
use crate::dial::Dialer;
use crate::options::Options;
use crate::transport::brokers::Broker;
use crate::tunnel;
use crate::wire::Opening;

const DONE: Answer = Answer::Now(Ok(Reply::Done));

pub(crate) fn illegal_state(description: impl Into<String>) -> Error {
    Error::new(ErrorKind::IllegalState, description.into())
}

fn gone(what: &str) -> Error {
    illegal_state(format!("the {what} is closed; create a new one"))
}

pub(crate) fn random() -> Result<u128> {
    Ok(u128::from_le_bytes(random_bytes()?))
}

pub(crate) async fn open(
    dialer: &Dialer,
    legacy: Arc<Legacy>,
    hello: Hello,
    events: EventSink,
) -> Result<(Arc<dyn Transport>, Metadata)> {
    let identity = Identity::of(&hello, legacy)?;
    let establish = |dialled, remote: Open| {
        let (options, events) = (dialer.options.clone(), events.clone());
        let (identity, hello) = (identity.clone(), hello.clone());
        async move {
            if tunnel::is_offered(&remote) {
                tunnel::connect(dialled, &remote, options, hello, events).await
            } else {
                establish(identity, options, events, dialled, remote).await
            }
        }
    };
    dialer.dial(&identity.container, establish).await
}

async fn establish(
    identity: Identity,
    options: Arc<Options>,
    events: EventSink,
    dialled: Opening,
    remote: Open,
) -> Result<(Arc<dyn Transport>, Metadata)> {
    let broker = Broker::of(&remote);
    let shared = Shared::new(broker, &remote, identity, options, current_runtime()?);
    let (queue, commands) = mpsc::unbounded_channel();
    // Made first, so that giving up closes the connection.
    let link = AmqpTransport { shared: shared.clone(), queue };
    shared.runtime.spawn(driver::run(shared.clone(), dialled, remote.idle_time_out));
    shared.runtime.spawn(structure::run(shared.clone(), commands));
    let begun = shared.until(|state| state.endpoint.is_begun().then_some(())).await;
    begun.map_err(|error| shared.with(|state| state.endpoint.failure.clone()).unwrap_or(error))?;
    broker.prepare(&shared).await?;
    shared.with(|state| state.events = Some(events));
    Ok((Arc::new(link), broker.metadata(&remote)))
}

struct AmqpTransport {
    shared: Arc<Shared>,
    /// Each entry is a call in progress, and the session layer bounds those.
    queue: mpsc::UnboundedSender<(Command, Responder)>,
}

impl Transport for AmqpTransport {
    fn call(&self, command: Command) -> Answer {
        self.try_call(command).unwrap_or_else(|error| Answer::Now(Err(error)))
    }
}

impl AmqpTransport {
    fn try_call(&self, command: Command) -> Result<Answer> {
        let shared = &self.shared;
        match command {
            Command::Send { session, operation, outgoing } => {
                shared.send(session, operation, &outgoing)
            }
            Command::Fetch(fetch) => shared.if_open(|state| {
                state.settle(&fetch.acknowledged, &Outcome::Acknowledge, true);
                state.fetch(fetch)
            }),
            Command::Settle { tags, outcome, lazy, .. } => {
                shared.if_open(|state| Ok(state.settle(&tags, &outcome, lazy)))
            }
            Command::Commit(commit) => shared.if_open(|state| state.commit(*commit)),
            Command::OpenSession { session } => shared.if_open(|state| {
                state.sessions.entry(session).or_default();
                Ok(DONE)
            }),
            Command::StopFetching { consumer, unseen_from } => shared.if_open(|state| {
                state.release_unseen(consumer, unseen_from);
                state.end_fetch(consumer);
                Ok(DONE)
            }),
            Command::Withdraw { session, operation } => shared.if_open(|state| {
                state.withdraw_operation(session, operation);
                Ok(DONE)
            }),
            Command::Browse(browse) => shared.if_open(|state| {
                Ok(state.answer_later(|shared| async move { shared.browse(*browse).await }))
            }),
            command => {
                shared.if_open(|state| state.begin(&command))?;
                let (responder, pending) = Responder::pair();
                drop(self.queue.send((command, responder)));
                Ok(Answer::Later(pending))
            }
        }
    }
}

impl State {
    /// The part of a queued command that later commands must see at once.
    fn begin(&mut self, command: &Command) -> Result<()> {
        match command {
            Command::Attach(attach) if !self.sessions.contains_key(&attach.session) => {
                return Err(gone("session"));
            }
            Command::Attach(attach) => drop(self.attaching.insert(attach.consumer, attach.session)),
            Command::Detach { consumer } => self.close_consumer(*consumer),
            Command::CloseSession { session } => self.close_session(*session),
            Command::Close => {
                self.sessions
                    .keys()
                    .copied()
                    .collect::<Vec<_>>()
                    .into_iter()
                    .for_each(|one| self.close_session(one));
                (self.is_closing, self.events) = (true, None);
            }
            Command::Unsubscribe { .. }
            | Command::CreateTemporary { .. }
            | Command::DeleteTemporary { .. } => {}
            _ => {
                return Err(Error::new(
                    ErrorKind::Unsupported,
                    "the AMQP provider does not offer this",
                ));
            }
        }
        Ok(())
    }
}

impl Drop for AmqpTransport {
    fn drop(&mut self) {
        self.call(Command::Close);
    }
}
