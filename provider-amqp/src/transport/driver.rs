//! The task that joins a connection's state to its socket and its clock.

use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use jms_core::Result;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, sleep, timeout};

use super::Shared;
use crate::protocol::{frame, lost};
use crate::transport::brokers::Broker;
use crate::wire::Opening;

const READ_BYTES: usize = 64 << 10;
/// The precision of a consumer's timers.
const TICK: Duration = Duration::from_millis(5);
const IDLE_TICK: Duration = Duration::from_millis(250);
/// A buffer that one large message has grown is not kept.
const KEPT_BYTES: usize = 4 << 20;

/// A runtime that shuts down drops the task.
struct Ending(Arc<Shared>);

impl Drop for Ending {
    fn drop(&mut self) {
        self.0.with(|state| state.endpoint.fail(lost("its task has ended")));
    }
}

/// `patience` is the silence, in milliseconds, after which the broker gives us up.
pub(super) fn run(
    shared: Arc<Shared>,
    dialled: Opening,
    patience: Option<u32>,
) -> impl Future<Output = ()> {
    let ending = Ending(shared);
    let heartbeat = patience
        .filter(|millis| *millis > 0)
        .map(|millis| Duration::from_millis((millis / 2).into()).max(TICK));
    async move {
        let (shared, (reader, writer)) = (&ending.0, tokio::io::split(dialled.socket));
        let ended = tokio::select! {
            ended = read(shared, reader, dialled.input) => ended,
            ended = write(shared, writer, heartbeat) => ended,
            () = keep_time(shared) => Ok(()),
        };
        if let Err(cause) = ended {
            shared.with(|state| state.endpoint.fail(cause));
        }
    }
}

async fn read(
    shared: &Shared,
    mut socket: impl AsyncRead + Unpin,
    mut input: BytesMut,
) -> Result<()> {
    let limit = shared.options.idle_timeout;
    loop {
        shared.with(|state| {
            while let Some(frame) = frame::take(&mut input)? {
                state.endpoint.handle(&frame);
            }
            state.endpoint.check_open()
        })?;
        input.reserve(READ_BYTES);
        let read = timeout(limit, socket.read_buf(&mut input)).await;
        if read
            .map_err(|_| lost(format!("it was silent for the idle-timeout of {limit:?}")))?
            .map_err(lost)?
            == 0
        {
            return Err(lost("it hung up"));
        }
    }
}

async fn write(
    shared: &Shared,
    mut socket: impl AsyncWrite + Unpin,
    heartbeat: Option<Duration>,
) -> Result<()> {
    let mut bytes = Vec::new();
    loop {
        shared.with(|state| {
            state.endpoint.check_open().map(|()| state.endpoint.take_output(&mut bytes))
        })?;
        socket.write_all(&bytes).await.and(socket.flush().await).map_err(lost)?;
        bytes.clear();
        bytes.shrink_to(KEPT_BYTES);
        if timeout(heartbeat.unwrap_or(Duration::MAX), shared.has_output.notified()).await.is_err()
        {
            shared.with(|state| state.endpoint.heartbeat());
        }
    }
}

async fn keep_time(shared: &Shared) {
    let mut last_round = Instant::now();
    loop {
        let has_timers = shared.with(|state| {
            if last_round.elapsed() >= IDLE_TICK {
                last_round = Instant::now();
                state.time_out_sends(last_round);
                if state.broker == Broker::Artemis {
                    state.endpoint.repeat_stale_drains();
                }
            }
            state.endpoint.stirred.extend(&state.timed);
            !state.timed.is_empty()
        });
        if !has_timers {
            drop(timeout(IDLE_TICK, shared.has_timers.notified()).await);
        }
        sleep(TICK).await;
    }
}
