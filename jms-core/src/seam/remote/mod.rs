//! A [`Transport`](super::Transport) carried over any transport of serialisable frames.
//!
//! Each side numbers what it sends, and sends something at every heartbeat. So a frame that is
//! lost shows as a gap or as silence, and either one ends the transport: the commands that took effect
//! are always a prefix of those sent, each once. A repeated frame, or one from another epoch, is
//! ignored.
//!
//! A frame holds about a megabyte of messages, or one call or reply that is larger. The transport
//! encodes the frames, so it is the one to bound what it reads, and to check that both ends agree
//! on the encoding.

mod calls;
mod client;
mod pump;
mod server;
mod weight;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use calls::{Inbox, Outbox, transport};
pub use client::connect;
pub use server::serve;

use super::{Command, Hello, Reply};
use crate::{ConnectionEvent, Metadata, Result};

/// What crosses the transport: a batch of requests one way, and of responses the other.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Frame<T> {
    /// The connection that the frame belongs to. The client picks a new one for each.
    pub epoch: u64,
    /// The frame's place among those of its direction, from 0.
    pub number: u64,
    /// The contents; a heartbeat has none.
    pub items: Vec<T>,
}

/// For a transport that never has a reason to give for its end.
impl<T> From<Frame<T>> for Result<Frame<T>> {
    fn from(frame: Frame<T>) -> Self {
        Ok(frame)
    }
}

/// From the client.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum Request {
    /// Opens the transport. It comes first.
    Hello(Hello),
    /// A command, whose reply will carry the same id.
    Call { id: u64, command: Command },
}

/// From the server.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum Response {
    /// Accepts or refuses the transport. It comes first.
    Welcome(Result<Metadata>),
    /// The reply to the call with this id.
    Reply { id: u64, reply: Result<Reply> },
    /// Something that happened to the connection.
    Event(ConnectionEvent),
}

/// How soon a silent transport is given up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Liveness {
    heartbeat: Option<Duration>,
    timeout: Option<Duration>,
}

impl Liveness {
    /// Gives up after this much silence, and sends heartbeats four times as often.
    pub fn timeout(timeout: Duration) -> Self {
        Self { heartbeat: Some(timeout / 4), timeout: Some(timeout) }
    }

    /// Never gives up, and sends no heartbeats. It is for a transport that loses no frame, and that
    /// ends when the other side does.
    pub fn unlimited() -> Self {
        Self { heartbeat: None, timeout: None }
    }
}

/// Twenty seconds.
impl Default for Liveness {
    fn default() -> Self {
        Self::timeout(Duration::from_secs(20))
    }
}
