//! The numbering and heartbeats that both ends share.

use std::fmt::Display;
use std::time::Duration;

use futures::{Sink, SinkExt, Stream, StreamExt};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::error::Elapsed;
use tokio::time::timeout;

use super::weight::{FRAME_BYTES, Weight};
use super::{Frame, Liveness};
use crate::{Error, ErrorKind, Result};

/// Enough to share a round trip among many small messages.
const ITEMS_PER_FRAME: usize = 256;

pub(super) fn lost(cause: impl Display) -> Error {
    let description = format!("the connection was lost ({cause}); connect again");
    Error::new(ErrorKind::ConnectionLost, description)
}

async fn within<T>(limit: Option<Duration>, work: impl Future<Output = T>) -> Result<T, Elapsed> {
    match limit {
        Some(limit) => timeout(limit, work).await,
        None => Ok(work.await),
    }
}

/// Sends what is queued until the queue closes, calling `sent` with the number of items in each
/// frame and their weight.
pub(super) async fn write<T: Weight>(
    mut sink: impl Sink<Frame<T>, Error: Display> + Unpin,
    queue: &mut UnboundedReceiver<T>,
    epoch: u64,
    liveness: Liveness,
    sent: impl Fn(usize, usize),
) -> Result<()> {
    for number in 0.. {
        let mut next = match within(liveness.heartbeat, queue.recv()).await {
            Ok(None) => break,
            Ok(first) => first,
            Err(_) => None,
        };
        let (mut items, mut weight) = (Vec::new(), 0);
        while let Some(item) = next.take() {
            weight += item.weight();
            items.push(item);
            if items.len() < ITEMS_PER_FRAME && weight < FRAME_BYTES {
                next = queue.try_recv().ok();
            }
        }
        let count = items.len();
        let sending = within(liveness.timeout, sink.send(Frame { epoch, number, items }));
        sending.await.map_err(|_| lost("the other end does not read"))?.map_err(lost)?;
        sent(count, weight);
    }
    within(liveness.timeout, sink.close()).await.map_err(lost)?.map_err(lost)
}

pub(super) struct Reader<S> {
    stream: S,
    pub(super) epoch: Option<u64>,
    expected: u64,
    liveness: Liveness,
}

impl<S> Reader<S> {
    /// With no epoch, it adopts that of the first frame.
    pub(super) fn new(stream: S, epoch: Option<u64>, liveness: Liveness) -> Self {
        Self { stream, epoch, expected: 0, liveness }
    }

    pub(super) async fn next<T>(&mut self) -> Result<Vec<T>>
    where
        S: Stream<Item: Into<Result<Frame<T>>>> + Unpin,
    {
        loop {
            let frame = within(self.liveness.timeout, self.stream.next())
                .await
                .map_err(|_| lost("the other end is silent"))?
                .ok_or_else(|| lost("the other end has gone"))?
                .into()?;
            if *self.epoch.get_or_insert(frame.epoch) != frame.epoch || frame.number < self.expected
            {
                continue;
            }
            if frame.number > self.expected {
                return Err(lost("a frame is missing"));
            }
            self.expected += 1;
            return Ok(frame.items);
        }
    }
}
