//! A connection's socket: the frames that open it, and then the traffic of an [`Endpoint`] that one
//! task owns.

use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::BytesMut;
use jms_core::Result;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, Sleep, sleep};

use crate::protocol::frame::{self, Frame, Kind};
use crate::protocol::{Endpoint, lost, violation};

pub(crate) const SASL_HEADER: [u8; 8] = *b"AMQP\x03\x01\x00\x00";
pub(crate) const AMQP_HEADER: [u8; 8] = *b"AMQP\x00\x01\x00\x00";

/// All that someone who is not yet admitted can make us keep.
const LARGEST_OPENING_FRAME: usize = 16 << 10;
/// The room for a read, which doubles while reads fill it. An idle connection keeps only the least.
const LEAST_READ_BYTES: usize = 1 << 10;
const MOST_READ_BYTES: usize = 256 << 10;
const SHORTEST_TICK: Duration = Duration::from_millis(25);

pub(crate) trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Socket for T {}

/// A socket, and what has been read from it but not yet used.
pub(crate) struct Opening {
    pub(crate) socket: Box<dyn Socket>,
    pub(crate) input: BytesMut,
}

impl Opening {
    pub(crate) fn new(socket: Box<dyn Socket>) -> Self {
        Self { socket, input: BytesMut::new() }
    }

    pub(crate) async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.socket.write_all(bytes).await.map_err(lost)?;
        self.socket.flush().await.map_err(lost)
    }

    pub(crate) async fn write_frame(
        &mut self,
        kind: Kind,
        body: &impl serde::Serialize,
    ) -> Result<()> {
        let mut bytes = Vec::new();
        frame::write(&mut bytes, kind, 0, &frame::encode(body)?, &[]);
        self.write(&bytes).await
    }

    async fn read_more(&mut self) -> Result<()> {
        self.input.reserve(LEAST_READ_BYTES);
        match self.socket.read_buf(&mut self.input).await.map_err(lost)? {
            0 => Err(lost(
                "the broker hung up; check that this port speaks AMQP 1.0, and whether it needs amqps://",
            )),
            _ => Ok(()),
        }
    }

    pub(crate) async fn read_header(&mut self) -> Result<BytesMut> {
        while self.input.len() < AMQP_HEADER.len() {
            self.read_more().await?;
        }
        Ok(self.input.split_to(AMQP_HEADER.len()))
    }

    pub(crate) async fn read_frame(&mut self) -> Result<Frame> {
        loop {
            match frame::take(&mut self.input)? {
                Some(frame) if frame.body.is_empty() => {}
                Some(frame) => return Ok(frame),
                None if self.input.len() > LARGEST_OPENING_FRAME => {
                    return Err(violation("a frame is too large for opening a connection"));
                }
                None => self.read_more().await?,
            }
        }
    }
}

/// The socket of an open connection, with its heartbeats.
pub(crate) struct Wire {
    socket: Box<dyn Socket>,
    input: BytesMut,
    read_bytes: usize,
    output: Vec<u8>,
    written: usize,
    is_flushed: bool,
    tick: Pin<Box<Sleep>>,
    period: Duration,
    patience: Duration,
    last_heard: Instant,
}

impl Wire {
    /// Each end gives the other up after some silence: we after `patience`, and it after `remote`
    /// milliseconds.
    pub(crate) fn new(opening: Opening, patience: Duration, remote: Option<u32>) -> Self {
        let remote =
            remote.filter(|millis| *millis > 0).map(|millis| Duration::from_millis(millis.into()));
        let period = (remote.unwrap_or(patience) / 2).min(patience / 4).max(SHORTEST_TICK);
        Self {
            socket: opening.socket,
            input: opening.input,
            read_bytes: LEAST_READ_BYTES,
            output: Vec::new(),
            written: 0,
            is_flushed: true,
            tick: Box::pin(sleep(period)),
            period,
            patience,
            last_heard: Instant::now(),
        }
    }

    pub(crate) fn next_frame(&mut self) -> Result<Option<Frame>> {
        frame::take(&mut self.input)
    }

    /// Whether [`next_frame`](Self::next_frame) has anything to say.
    #[cfg(feature = "server")]
    pub(crate) fn has_frame(&self) -> bool {
        self.input
            .first_chunk()
            .is_some_and(|size| self.input.len() >= (u32::from_be_bytes(*size) as usize).max(8))
    }

    /// The bytes that are still to be written.
    pub(crate) fn unwritten(&self, endpoint: &Endpoint) -> usize {
        self.output.len() - self.written + endpoint.output.len()
    }

    /// Writes the endpoint's output, and reads if it may. It returns when it has read something, has
    /// written all, or a heartbeat is due, and says whether it was the last. It is cancel safe.
    pub(crate) async fn exchange(
        &mut self,
        endpoint: &mut Endpoint,
        may_read: bool,
    ) -> Result<bool> {
        std::future::poll_fn(|cx| {
            let is_due = self.poll_tick(cx, endpoint, may_read)?.is_ready();
            let has_written = self.poll_write(cx, endpoint)?.is_ready();
            let has_read = may_read && self.poll_read(cx)?.is_ready();
            if is_due && !has_read && self.last_heard.elapsed() > self.patience {
                let silence =
                    lost(format!("it was silent for the idle-timeout of {:?}", self.patience));
                return Poll::Ready(Err(silence.with_code("amqp:resource-limit-exceeded")));
            }
            if is_due || has_written || has_read { Poll::Ready(Ok(is_due)) } else { Poll::Pending }
        })
        .await
    }

    fn poll_tick(
        &mut self,
        cx: &mut Context<'_>,
        endpoint: &mut Endpoint,
        may_read: bool,
    ) -> Poll<Result<()>> {
        std::task::ready!(self.tick.as_mut().poll(cx));
        let now = Instant::now();
        self.tick.as_mut().reset(now + self.period);
        if !may_read {
            self.last_heard = now;
        }
        if self.unwritten(endpoint) == 0 {
            (self.output, self.written, endpoint.output) = Default::default();
            endpoint.heartbeat();
        }
        if self.input.is_empty() {
            (self.input, self.read_bytes) = (BytesMut::new(), LEAST_READ_BYTES);
        }
        Poll::Ready(Ok(()))
    }

    /// Ready only when this has completed a write.
    fn poll_write(&mut self, cx: &mut Context<'_>, endpoint: &mut Endpoint) -> Poll<Result<()>> {
        while self.unwritten(endpoint) > 0 {
            if self.written == self.output.len() {
                self.output.clear();
                endpoint.take_output(&mut self.output);
                self.written = 0;
            }
            let rest = &self.output[self.written..];
            match std::task::ready!(Pin::new(&mut self.socket).poll_write(cx, rest))
                .map_err(unwritable)?
            {
                0 => return Poll::Ready(Err(lost("it hung up"))),
                count => (self.written, self.is_flushed) = (self.written + count, false),
            }
        }
        if self.is_flushed {
            return Poll::Pending;
        }
        std::task::ready!(Pin::new(&mut self.socket).poll_flush(cx)).map_err(unwritable)?;
        self.is_flushed = true;
        Poll::Ready(Ok(()))
    }

    fn poll_read(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        self.input.reserve(self.read_bytes);
        let count = std::task::ready!(pin!(self.socket.read_buf(&mut self.input)).poll(cx))
            .map_err(lost)?;
        if count >= self.read_bytes {
            self.read_bytes = (2 * self.read_bytes).min(MOST_READ_BYTES);
        }
        self.last_heard = Instant::now();
        Poll::Ready(if count == 0 { Err(lost("it hung up")) } else { Ok(()) })
    }

    /// Writes the last words, and waits a little for the other end to hang up. Closing a socket with
    /// unread input would reset it, and those words could be lost.
    pub(crate) async fn hang_up(mut self, endpoint: &mut Endpoint) {
        const LINGER: Duration = Duration::from_secs(2);
        let lingering = async {
            self.socket.write_all(&self.output[self.written..]).await?;
            self.socket.write_all(&endpoint.output).await?;
            self.socket.shutdown().await?;
            tokio::io::copy(&mut self.socket, &mut tokio::io::sink()).await
        };
        drop(tokio::time::timeout(LINGER, lingering).await);
    }
}

fn unwritable(error: std::io::Error) -> jms_core::Error {
    lost(if error.kind() == std::io::ErrorKind::TimedOut {
        "it does not read".to_owned()
    } else {
        error.to_string()
    })
}
