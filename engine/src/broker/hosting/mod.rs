//! What an engine offers a *host*: a provider that joins it to other engines.
//!
//! The host is the engine's only caller, and calls these methods inside [`Engine::step`].
//!
//! | Part | Lets the host |
//! |---|---|
//! | Hosted queues | name and end subscriptions by rules of its own |
//! | Forwarding queues | pass a queue's messages on, and free them once the other engine has kept them |
//! | Intake | put messages from another engine into queues |
//! | Serving | merge one consumer's messages from several engines |
//! | Prepared acknowledgements | freeze taken messages until another engine's transaction has ended |
//! | Notes | keep records of its own, in the same batch as what they describe |

mod forwarding;
mod intake;
mod prepared;
mod queues;
mod serving;

use jms_core::backend::{Answer, Commit, Reply};

pub use self::forwarding::ForwardingHead;
pub use self::intake::Route;
pub use self::queues::{HostedQueue, QueueSummary};
pub use self::serving::Fetched;
use super::Engine;
pub use super::browse::{Page, Progress};
pub use crate::format::QueueRole;
use crate::format::Record;
pub use crate::state::ids::QueueKey;
use crate::state::ids::{ConnectionId, HIGHEST_NUMBER};
pub use crate::state::operation::HostsPart;

impl Engine {
    /// Whether a host has left notes in this store.
    pub fn is_hosted(&self) -> bool {
        self.hosting.notes.bytes > 0
    }

    /// Whether the store has no queue and no keyed record.
    pub fn is_blank(&self) -> bool {
        self.queues.len() == 0 && self.keyed.bytes == 0
    }

    /// Sets or deletes a note. Keys that begin with `pin/` are the engine's.
    pub fn put_note(&mut self, key: &str, value: Option<&[u8]>) {
        if value.is_some() || self.hosting.notes.contains(key) {
            self.log.write(&Record::Note { key, value });
            self.hosting.notes.set(key, value, self.log.segment);
        }
    }

    /// A commit in which the host has a part.
    pub fn commit_with(
        &mut self,
        connection: ConnectionId,
        commit: Commit,
        part: HostsPart,
    ) -> Answer {
        let started =
            self.check_healthy().and_then(|()| self.commit(connection, commit, Some(part)));
        started.unwrap_or_else(|error| Answer::Now(Err(error)))
    }

    /// The notes whose keys begin with `prefix`, each with the rest of its key.
    pub fn notes<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a [u8])> {
        self.hosting.notes.with_prefix(prefix)
    }

    /// About the memory that all notes take. The host has to bound it.
    pub fn note_bytes(&self) -> u64 {
        self.hosting.notes.bytes
    }

    /// Answers once everything written so far is on disk.
    pub fn when_safe(&mut self) -> Answer {
        self.log.answer_when_safe(Ok(Reply::Done))
    }

    /// Numbers later messages above `floor`, and gives the last number used. A host that raises it
    /// by a clock can compare places in different engines.
    #[inline]
    pub fn number_above(&mut self, floor: u64) -> u64 {
        self.last_seq = self.last_seq.max(floor.min(HIGHEST_NUMBER / 2));
        self.last_seq
    }
}
