//! The end of a remote transport that carries out the commands.

use std::fmt::Display;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use futures::{Sink, Stream, StreamExt};
use tokio::sync::Notify;
use tokio::sync::mpsc::{self, UnboundedSender};

use super::pump::{self, Reader, lost};
use super::weight::Weight;
use super::{Frame, Liveness, Request, Response};
use crate::runtime::current_runtime;
use crate::seam::reconnect::is_notice_of_move;
use crate::seam::{Backend, Command, EventSink, Transport};
use crate::{ConnectionEvent, Error, Events, Result};

/// Far more than the windows of a client allow, so only one that ignores its replies gets here.
const MOST_UNSENT_RESPONSES: usize = 1 << 20;
/// With this much waiting for the client to read it, its next calls wait too.
const MOST_UNSENT_BYTES: usize = 16 << 20;

/// Serves one [`connect`](super::connect) from `backend`, until the client closes or the transport
/// breaks. Either way, and also if this future is dropped, the backend's transport is closed.
///
/// Limits are the client's to enforce, so serve only clients that you trust.
pub async fn serve(
    backend: &dyn Backend,
    sink: impl Sink<Frame<Response>, Error: Display> + Unpin,
    stream: impl Stream<Item = Frame<Request>> + Unpin,
    liveness: Liveness,
) -> Result<()> {
    current_runtime()?;
    let mut reader = Reader::new(stream, None, liveness);
    let mut first = reader.next::<Request>().await?.into_iter();
    let (Some(Request::Hello(hello)), Some(epoch)) = (first.next(), reader.epoch) else {
        return Err(lost("the client did not begin with a hello"));
    };
    let (responses, mut queue) = mpsc::unbounded_channel();
    let unsent = Arc::new(Unsent::default());
    let outbox = Outbox { responses, unsent: unsent.clone() };
    let write = pump::write(sink, &mut queue, epoch, liveness, |count, weight| {
        unsent.count.fetch_sub(count, Relaxed);
        unsent.bytes.fetch_sub(weight, Relaxed);
        unsent.shrunk.notify_one();
    });

    let events = EventSink::default();
    let published = events.subscribe();
    let connected = backend.connect(hello, events).await;
    outbox.reserve()?.fill(Response::Welcome(connected.clone().map(|(_, metadata)| metadata)));
    let Ok((transport, _)) = connected else {
        drop(outbox);
        return write.await;
    };
    let transport = CloseOnDrop(transport);
    let read = async move {
        let calls = carry_out(first.collect(), reader, &transport, &outbox);
        let notice = tokio::select! {
            closed = calls => closed.map(|()| None)?,
            notice = forward(published, &outbox) => Some(notice?),
        };
        while outbox.unsent.unanswered.load(SeqCst) > 0 {
            outbox.unsent.answered.notified().await;
        }
        // The client takes this to mean that no call without a reply was carried out.
        if let Some(notice) = notice.or_else(|| outbox.unsent.refusal.get().cloned()) {
            outbox.reserve()?.fill(Response::Event(ConnectionEvent::Lost(notice)));
        }
        Ok(())
    };
    tokio::try_join!(read, write).map(drop)
}

/// Returns once the client has asked to close.
async fn carry_out(
    mut requests: Vec<Request>,
    mut reader: Reader<impl Stream<Item = Frame<Request>> + Unpin>,
    transport: &CloseOnDrop,
    outbox: &Outbox,
) -> Result<()> {
    loop {
        for request in requests {
            let Request::Call { id, command } = request else {
                return Err(lost("the client sent a second hello"));
            };
            let closes = matches!(command, Command::Close);
            while outbox.unsent.bytes.load(Relaxed) >= MOST_UNSENT_BYTES {
                outbox.unsent.shrunk.notified().await;
            }
            let place = outbox.reserve()?;
            transport.0.call(command).on_reply(move |reply| match reply {
                Err(notice) if is_notice_of_move(&notice) => place.leave_empty(notice),
                reply => place.fill(Response::Reply { id, reply }),
            });
            if closes {
                return Ok(());
            }
        }
        requests = reader.next().await?;
    }
}

/// Passes events on. Returns only with a notice of move.
async fn forward(mut events: Events, outbox: &Outbox) -> Result<Error> {
    while let Some(event) = events.next().await {
        match event {
            ConnectionEvent::Lost(notice) if is_notice_of_move(&notice) => return Ok(notice),
            event => outbox.reserve()?.fill(Response::Event(event)),
        }
    }
    std::future::pending().await
}

#[derive(Default)]
struct Unsent {
    /// Counts the calls that have no reply yet too.
    count: AtomicUsize,
    bytes: AtomicUsize,
    shrunk: Notify,
    /// The places that are not yet filled.
    unanswered: AtomicUsize,
    answered: Notify,
    /// The notice of move with which the backend has declined a call, if it has.
    refusal: OnceLock<Error>,
}

#[derive(Clone)]
struct Outbox {
    responses: UnboundedSender<Response>,
    unsent: Arc<Unsent>,
}

struct Place(Outbox);

impl Outbox {
    fn reserve(&self) -> Result<Place> {
        if self.unsent.count.fetch_add(1, Relaxed) >= MOST_UNSENT_RESPONSES {
            return Err(lost("the client has too many calls in progress"));
        }
        self.unsent.unanswered.fetch_add(1, SeqCst);
        Ok(Place(self.clone()))
    }
}

impl Place {
    fn fill(self, response: Response) {
        self.0.unsent.bytes.fetch_add(response.weight(), Relaxed);
        // An error only means that the transport has ended, which the client finds out for itself.
        let _ = self.0.responses.send(response);
    }

    fn leave_empty(self, notice: Error) {
        self.0.unsent.count.fetch_sub(1, Relaxed);
        self.0.unsent.refusal.get_or_init(|| notice);
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        if self.0.unsent.unanswered.fetch_sub(1, SeqCst) == 1 {
            self.0.unsent.answered.notify_one();
        }
    }
}

struct CloseOnDrop(Arc<dyn Transport>);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.call(Command::Close);
    }
}
