//! The end of a remote transport that the session layer calls.

use std::fmt::Display;
use std::sync::Arc;

use futures::{Sink, Stream};
use tokio::sync::oneshot;

use super::calls::{Inbox, transport_after};
use super::pump::{self, Reader, lost};
use super::{Frame, Liveness, Request, Response};
use crate::runtime::{current_runtime, random_bytes};
use crate::seam::reconnect::is_notice_of_move;
use crate::seam::{EventSink, Hello, Transport};
use crate::{ConnectionEvent, Metadata, Result};

type Welcome = Option<oneshot::Sender<Result<Metadata>>>;

/// Opens a transport to a [`serve`](super::serve) at the other end of `sink` and `stream`. This is all
/// that a remote [`Backend::connect`](crate::backend::Backend::connect) has to do. If it
/// fails, it has published nothing, so `events` can serve another attempt.
///
/// `stream` gives frames, or results. An error of the kind `ConnectionLost` breaks the transport, and is
/// what its calls fail with.
pub async fn connect(
    sink: impl Sink<Frame<Request>, Error: Display> + Unpin + Send + 'static,
    stream: impl Stream<Item: Into<Result<Frame<Response>>>> + Unpin + Send + 'static,
    hello: Hello,
    events: EventSink,
    liveness: Liveness,
) -> Result<(Arc<dyn Transport>, Metadata)> {
    let (runtime, epoch) = (current_runtime()?, u64::from_le_bytes(random_bytes()?));
    let (transport, mut outbox, inbox) = transport_after(Some(Request::Hello(hello)), events);
    let (welcome, welcomed) = oneshot::channel();
    runtime.spawn(async move {
        let (reader, mut welcome) = (Reader::new(stream, Some(epoch), liveness), Some(welcome));
        let ended = tokio::select! {
            ended = pump::write(sink, &mut outbox.0, epoch, liveness, |_, _| {}) => ended,
            ended = read(reader, &inbox, &mut welcome) => ended,
        };
        if let Err(cause) = ended {
            inbox.end(cause.clone());
            announce(&mut welcome, Err(cause));
        }
    });
    Ok((transport, welcomed.await.map_err(lost)??))
}

async fn read(
    mut reader: Reader<impl Stream<Item: Into<Result<Frame<Response>>>> + Unpin>,
    inbox: &Inbox,
    welcome: &mut Welcome,
) -> Result<()> {
    loop {
        for response in reader.next().await? {
            match response {
                Response::Welcome(outcome) => {
                    if outcome.is_ok() {
                        inbox.note_welcome();
                    }
                    announce(welcome, outcome);
                }
                Response::Reply { id, reply } => {
                    if !inbox.reply(id, reply) {
                        return Err(lost("a reply matches no call"));
                    }
                }
                // It comes after the last reply, so it is what the other calls are answered with.
                Response::Event(ConnectionEvent::Lost(notice)) if is_notice_of_move(&notice) => {
                    return Err(notice);
                }
                Response::Event(event) => inbox.publish(event),
            }
        }
    }
}

fn announce(welcome: &mut Welcome, outcome: Result<Metadata>) {
    if let Some(welcome) = welcome.take() {
        // An error only means that the caller gave up.
        let _ = welcome.send(outcome);
    }
}
