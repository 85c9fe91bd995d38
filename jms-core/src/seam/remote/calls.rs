//! A transport whose commands are carried elsewhere, and whose replies come back by id.

use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::sync::mpsc;

use super::Request;
use super::pump::lost;
use crate::seam::{Answer, Command, EventSink, Reply, Responder, Transport};
use crate::{ConnectionEvent, Error, Result};

/// A transport for a transport that has its own framing. The transport takes commands from the
/// [`Outbox`] in order, and gives their replies to the [`Inbox`].
pub fn transport(events: EventSink) -> (Arc<dyn Transport>, Outbox, Inbox) {
    transport_after(None, events)
}

pub(super) fn transport_after(
    first: Option<Request>,
    events: EventSink,
) -> (Arc<dyn Transport>, Outbox, Inbox) {
    // Every queued request is a call in progress, and the session layer's windows bound those.
    let (requests, queue) = mpsc::unbounded_channel();
    let calls = Arc::new(Mutex::new(Calls { is_open: first.is_none(), ..Calls::default() }));
    first.into_iter().for_each(|request| _ = requests.send(request));
    let inbox = Inbox { calls: calls.clone(), events, cause: None };
    (Arc::new(RemoteTransport { requests, calls }), Outbox(queue), inbox)
}

#[derive(Default)]
struct Calls {
    next_id: u64,
    waiting: FxHashMap<u64, Responder>,
    /// From the welcome to the close, a break is an event.
    is_open: bool,
    broken: Option<Error>,
}

struct RemoteTransport {
    requests: mpsc::UnboundedSender<Request>,
    calls: Arc<Mutex<Calls>>,
}

impl Transport for RemoteTransport {
    fn call(&self, command: Command) -> Answer {
        let mut calls = self.calls.lock();
        if let Some(cause) = &calls.broken {
            return Answer::Now(Err(cause.clone()));
        }
        calls.is_open &= !matches!(command, Command::Close);
        calls.next_id += 1;
        let id = calls.next_id;
        if let Err(closed) = self.requests.send(Request::Call { id, command }) {
            return Answer::Now(Err(lost(closed)));
        }
        let (responder, pending) = Responder::pair();
        calls.waiting.insert(id, responder);
        Answer::Later(pending)
    }
}

/// The commands of a [`transport`], each with its id.
pub struct Outbox(pub(super) mpsc::UnboundedReceiver<Request>);

fn call(request: Request) -> Option<(u64, Command)> {
    match request {
        Request::Call { id, command } => Some((id, command)),
        Request::Hello(_) => None,
    }
}

impl Outbox {
    /// The next command, or nothing once the transport is dropped. It is cancel safe.
    pub async fn next(&mut self) -> Option<(u64, Command)> {
        call(self.0.recv().await?)
    }

    /// The next command, if one is waiting.
    pub fn try_next(&mut self) -> Option<(u64, Command)> {
        call(self.0.try_recv().ok()?)
    }
}

/// Where the replies of a [`transport`] go. Dropping it breaks the transport and fails every waiting call,
/// which also covers a runtime that shuts down.
pub struct Inbox {
    calls: Arc<Mutex<Calls>>,
    events: EventSink,
    cause: Option<Error>,
}

impl Inbox {
    /// Answers a call, and returns whether it was waiting.
    pub fn reply(&self, id: u64, reply: Result<Reply>) -> bool {
        let responder = self.calls.lock().waiting.remove(&id);
        responder.map(|responder| responder.respond(reply)).is_some()
    }

    pub(super) fn note_welcome(&self) {
        self.calls.lock().is_open = true;
    }

    /// Passes on an event of the connection.
    pub fn publish(&self, event: ConnectionEvent) {
        self.events.publish(event);
    }

    /// Breaks the transport. The cause is of the kind `ConnectionLost`.
    pub fn end(mut self, cause: Error) {
        self.cause = Some(cause);
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        let cause = self.cause.take().unwrap_or_else(|| lost("its task has ended"));
        let (waiting, is_open) = {
            let mut calls = self.calls.lock();
            calls.broken = Some(cause.clone());
            (std::mem::take(&mut calls.waiting), calls.is_open)
        };
        if is_open {
            self.events.publish(ConnectionEvent::Lost(cause.clone()));
        }
        for responder in waiting.into_values() {
            responder.respond(Err(cause.clone()));
        }
    }
}

opaque_debug!(Outbox, Inbox);
