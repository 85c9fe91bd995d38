//! The end of a remote link that the session layer calls.

use std::fmt::Display;
use std::sync::Arc;

use futures::{Sink, Stream};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::sync::{mpsc, oneshot};

use super::pump::{self, Reader, lost};
use super::{Frame, Liveness, Request, Response};
use crate::backend::{Answer, Command, EventSink, Hello, Link, Responder};
use crate::runtime::{current_runtime, random_bytes};
use crate::{ConnectionEvent, Error, Metadata, Result};

/// Opens a link to a [`serve`](super::serve) at the other end of `sink` and `stream`. This is all
/// that a remote [`Backend::connect`](crate::backend::Backend::connect) has to do.
pub async fn connect(
    sink: impl Sink<Frame<Request>, Error: Display> + Unpin + Send + 'static,
    stream: impl Stream<Item = Frame<Response>> + Unpin + Send + 'static,
    hello: Hello,
    events: EventSink,
    liveness: Liveness,
) -> Result<(Arc<dyn Link>, Metadata)> {
    let epoch = u64::from_le_bytes(random_bytes()?);
    // Every queued request is a call in progress, and the session layer's windows bound those.
    let (requests, mut queue) = mpsc::unbounded_channel();
    let (welcome, welcomed) = oneshot::channel();
    let calls = Arc::new(Mutex::new(Calls::default()));
    let mut inbox = Inbox { calls: calls.clone(), events, welcome: Some(welcome), cause: None };
    requests.send(Request::Hello(hello)).map_err(lost)?;

    current_runtime()?.spawn(async move {
        let reader = Reader::new(stream, Some(epoch), liveness);
        let ended = tokio::select! {
            ended = pump::write(sink, &mut queue, epoch, liveness, |_| {}) => ended,
            ended = inbox.read(reader) => ended,
        };
        inbox.cause = ended.err();
        drop(inbox);
    });
    let metadata = welcomed.await.map_err(lost)??;
    Ok((Arc::new(RemoteLink { requests, calls }), metadata))
}

#[derive(Default)]
struct Calls {
    next_id: u64,
    waiting: FxHashMap<u64, Responder>,
    closing: bool,
    broken: Option<Error>,
}

struct RemoteLink {
    requests: mpsc::UnboundedSender<Request>,
    calls: Arc<Mutex<Calls>>,
}

impl Link for RemoteLink {
    fn call(&self, command: Command) -> Answer {
        let mut calls = self.calls.lock();
        if let Some(cause) = &calls.broken {
            return Answer::Now(Err(cause.clone()));
        }
        calls.closing |= matches!(command, Command::Close);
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

/// Fails every waiting call when dropped, which also covers a runtime that shuts down.
struct Inbox {
    calls: Arc<Mutex<Calls>>,
    events: EventSink,
    welcome: Option<oneshot::Sender<Result<Metadata>>>,
    cause: Option<Error>,
}

impl Inbox {
    async fn read(
        &mut self,
        mut reader: Reader<impl Stream<Item = Frame<Response>> + Unpin>,
    ) -> Result<()> {
        loop {
            for response in reader.next().await? {
                match response {
                    Response::Welcome(outcome) => self.announce(outcome),
                    Response::Reply { id, reply } => {
                        let responder = self.calls.lock().waiting.remove(&id);
                        responder.ok_or_else(|| lost("a reply matches no call"))?.respond(reply);
                    }
                    Response::Event(event) => self.events.publish(event),
                }
            }
        }
    }

    fn announce(&mut self, outcome: Result<Metadata>) {
        if let Some(welcome) = self.welcome.take() {
            // An error only means that the caller gave up.
            let _ = welcome.send(outcome);
        }
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        let cause = self.cause.take().unwrap_or_else(|| lost("its task has ended"));
        let (waiting, closing) = {
            let mut calls = self.calls.lock();
            calls.broken = Some(cause.clone());
            (std::mem::take(&mut calls.waiting), calls.closing)
        };
        if !closing {
            self.events.publish(ConnectionEvent::Lost(cause.clone()));
        }
        for responder in waiting.into_values() {
            responder.respond(Err(cause.clone()));
        }
        self.announce(Err(cause));
    }
}
