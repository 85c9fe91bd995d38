//! What crosses the socket. `docs/sharing.md` describes it.
//!
//! A change to it, or to the handover's file, needs a new version.

use std::io;
use std::time::Duration;

use jms_core::Error;
use jms_core::backend::remote::{Frame, Response};
use jms_engine::Syncing;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};

const OLDEST_VERSION: u32 = 2;
pub(super) const NEWEST_VERSION: u32 = 2;

pub(super) const MOST_GREETING_BYTES: u32 = 64 << 10;
/// Four times the largest transaction that a connection can be allowed.
pub(super) const MOST_FRAME_BYTES: u32 = 2 << 30;
/// A buffer that a large frame has grown is cut back to this.
const KEPT_BYTES: usize = 64 << 10;
const LENGTH_BYTES: usize = 4;

/// Each end's first words. No version may change these fields.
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

/// What a guest needs of the owner. It follows the introductions.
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
    let reader = Reader { half: BufReader::new(reading), buffer: Vec::new() };
    (reader, Writer { half: writing, buffer: Vec::new() })
}

fn malformed(cause: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.to_string())
}

fn too_long(length: usize, most: u32) -> io::Error {
    malformed(format_args!("a frame has {length} bytes, and the most is {most}"))
}

pub(super) struct Reader {
    half: BufReader<OwnedReadHalf>,
    buffer: Vec<u8>,
}

impl Reader {
    /// Fails with `InvalidData` for what is not a `T`. It is not cancel safe.
    pub(super) async fn read<T: DeserializeOwned>(&mut self, most_bytes: u32) -> io::Result<T> {
        let length = self.half.read_u32_le().await?;
        if length > most_bytes {
            return Err(too_long(length as usize, most_bytes));
        }
        // The buffer grows with what arrives, and not with what is claimed.
        let read = (&mut self.half).take(length.into()).read_to_end(&mut self.buffer).await?;
        if read < length as usize {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let value = rmp_serde::from_slice(&self.buffer).map_err(malformed);
        recycle(&mut self.buffer);
        value
    }
}

pub(super) struct Writer {
    half: OwnedWriteHalf,
    buffer: Vec<u8>,
}

impl Writer {
    /// It is not cancel safe.
    pub(super) async fn write(&mut self, value: impl Serialize) -> io::Result<()> {
        self.buffer.clear();
        self.buffer.extend([0; LENGTH_BYTES]);
        rmp_serde::encode::write_named(&mut self.buffer, &value).map_err(malformed)?;
        drop(value);
        let length = self.buffer.len() - LENGTH_BYTES;
        let fitting = u32::try_from(length).ok().filter(|length| *length <= MOST_FRAME_BYTES);
        let length = fitting.ok_or_else(|| too_long(length, MOST_FRAME_BYTES))?;
        self.buffer[..LENGTH_BYTES].copy_from_slice(&length.to_le_bytes());
        let written = self.half.write_all(&self.buffer).await;
        recycle(&mut self.buffer);
        written
    }
}

fn recycle(buffer: &mut Vec<u8>) {
    buffer.clear();
    buffer.shrink_to(KEPT_BYTES);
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
