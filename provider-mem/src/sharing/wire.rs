//! What crosses the socket. `docs/sharing.md` describes it.
//!
//! A change to it, or to the handover's file, needs a new version.

use std::io;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures::{SinkExt, StreamExt};
use jms_core::Error;
use jms_core::backend::remote::{Frame, Response};
use jms_engine::Syncing;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio_util::codec::{FramedRead, FramedWrite, LengthDelimitedCodec};

const OLDEST_VERSION: u32 = 2;
pub(super) const NEWEST_VERSION: u32 = 2;

pub(super) const MOST_GREETING_BYTES: usize = 64 << 10;
/// Four times the largest transaction that a connection can be allowed.
pub(super) const MOST_FRAME_BYTES: usize = 2 << 30;
/// A buffer that a larger frame has grown is not kept.
const KEPT_BYTES: usize = 2 << 20;

/// Each end's first words. They are MessagePack with names, and no version may change these fields.
/// What follows is postcard.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Introduction {
    oldest_version: u32,
    newest_version: u32,
    release: String,
    pub(super) process: u32,
}

impl Introduction {
    pub(super) fn own() -> Self {
        Self {
            oldest_version: OLDEST_VERSION,
            newest_version: NEWEST_VERSION,
            release: env!("CARGO_PKG_VERSION").into(),
            process: std::process::id(),
        }
    }

    pub(super) fn shares_a_version_with(&self, other: &Self) -> bool {
        self.oldest_version <= other.newest_version && other.oldest_version <= self.newest_version
    }
}

impl std::fmt::Display for Introduction {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { oldest_version: oldest, newest_version: newest, release, .. } = self;
        write!(f, "release {}, with wire version {oldest}", release.escape_debug())?;
        if newest > oldest { write!(f, " to {newest}") } else { Ok(()) }
    }
}

/// What a client needs of the owner. It follows the introductions.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Needs {
    /// The weakest syncing that it accepts.
    pub(super) syncing: Syncing,
    /// How often the owner is to show that it is running.
    pub(super) heartbeat: Duration,
}

/// What an owner sends after the introductions.
#[derive(Serialize, Deserialize)]
pub(super) enum FromOwner {
    Heartbeat,
    Admitted,
    Refused(Error),
    Frame(Frame<Response>),
}

pub(super) fn split(stream: UnixStream) -> (Reader, Writer) {
    let (reading, writing) = stream.into_split();
    let mut codec = LengthDelimitedCodec::builder();
    codec.little_endian().max_frame_length(MOST_FRAME_BYTES);
    let reader = Reader { frames: codec.new_read(reading), is_introduced: false };
    (reader, Writer { frames: codec.new_write(writing), is_introduced: false })
}

fn malformed(cause: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.to_string())
}

pub(super) struct Reader {
    frames: FramedRead<OwnedReadHalf, LengthDelimitedCodec>,
    is_introduced: bool,
}

impl Reader {
    /// Fails with `InvalidData` for what is not a `T`.
    pub(super) async fn read<T: DeserializeOwned>(&mut self, most_bytes: usize) -> io::Result<T> {
        self.frames.decoder_mut().set_max_frame_length(most_bytes);
        let frame = self.frames.next().await.ok_or(io::ErrorKind::UnexpectedEof)??;
        if frame.len() > KEPT_BYTES {
            *self.frames.read_buffer_mut() = BytesMut::from(&**self.frames.read_buffer());
        }
        if std::mem::replace(&mut self.is_introduced, true) {
            postcard::from_bytes(&frame).map_err(malformed)
        } else {
            rmp_serde::from_slice(&frame).map_err(malformed)
        }
    }
}

pub(super) struct Writer {
    frames: FramedWrite<OwnedWriteHalf, LengthDelimitedCodec>,
    is_introduced: bool,
}

impl Writer {
    pub(super) async fn write(&mut self, value: impl Serialize) -> io::Result<()> {
        let frame = if std::mem::replace(&mut self.is_introduced, true) {
            postcard::to_stdvec(&value).map_err(malformed)?
        } else {
            rmp_serde::to_vec_named(&value).map_err(malformed)?
        };
        drop(value);
        let is_large = frame.len() > KEPT_BYTES;
        self.frames.send(Bytes::from(frame)).await?;
        if is_large {
            *self.frames.write_buffer_mut() = BytesMut::new();
        }
        Ok(())
    }
}

/// Gives what was read, or nothing at the end of the socket.
pub(super) fn unless_ended<T>(read: io::Result<T>) -> Option<T> {
    read.inspect_err(|error| {
        if error.kind() == io::ErrorKind::InvalidData {
            tracing::warn!(%error, "another process on the store sent what this one cannot read");
        }
    })
    .ok()
}
