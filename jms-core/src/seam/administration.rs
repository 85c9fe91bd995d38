//! What the session layer asks of a provider for an operator.

use std::collections::BTreeSet;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::{Destination, Progress, Result, Selector, StoreSettings, Swept};

/// The body of a [`Command::Administer`](super::Command::Administer).
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum Administer {
    /// Describes some queues and subscriptions, from 0 or from where the page before said.
    /// Replies `Stats` or `AskAgain`.
    Stats { from: u64 },
    /// Holds or releases delivery. Replies once that is safe.
    SetPaused { destination: Destination, is_paused: bool },
    /// Does one step, atomically. Replies `Swept` once that is safe, or `AskAgain`.
    BulkOperation(BulkOperation),
    /// Replies `Settings`.
    Settings,
    /// Replaces the store's settings, for a program that has opened it with its own. Replies once
    /// that is safe.
    SetSettings(StoreSettings),
    /// Replies `Connections`, with some of those whose ids are higher. None means the end.
    Connections { after: u64 },
    /// Ends a connection as if its client had died, and tells it that it is
    /// [lost](crate::ConnectionEvent::Lost). Replies `Done` or `Absent`.
    CloseConnection { id: u64 },
    /// Replies `DiskUsage`.
    DiskUsage,
}

impl Administer {
    /// The destinations that it names.
    pub fn destinations(&self) -> impl Iterator<Item = &Destination> {
        let named = match self {
            Self::Stats { .. } | Self::Settings | Self::SetSettings(_) => [None, None],
            Self::Connections { .. } | Self::CloseConnection { .. } | Self::DiskUsage => {
                [None, None]
            }
            Self::SetPaused { destination, .. } => [Some(destination), None],
            Self::BulkOperation(BulkOperation {
                source, action: BulkAction::MoveTo(to), ..
            }) => [Some(source), Some(to)],
            Self::BulkOperation(bulk) => [Some(&bulk.source), None],
        };
        named.into_iter().flatten()
    }

    /// Whether it changes nothing.
    pub(crate) fn only_looks(&self) -> bool {
        match self {
            Self::Stats { .. } | Self::Settings | Self::Connections { .. } | Self::DiskUsage => {
                true
            }
            Self::BulkOperation(bulk) => bulk.dry_run,
            Self::SetPaused { .. } | Self::SetSettings(_) | Self::CloseConnection { .. } => false,
        }
    }
}

/// One step through a queue's messages.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct BulkOperation {
    /// A lasting queue. It is a topic for a deletion, or with a `subscription`.
    pub source: Destination,
    /// The [subscription](crate::Stats::subscription_id) whose messages are meant.
    pub subscription: Option<u64>,
    /// What becomes of the messages.
    pub action: BulkAction,
    /// Which messages are meant; `None` is all.
    pub selector: Option<Selector>,
    /// Only the messages at these [places](super::Browsed::place) are meant.
    pub places: Option<BTreeSet<u64>>,
    /// The most messages to touch.
    pub limit: u64,
    /// Whether to count them and change nothing.
    pub dry_run: bool,
    /// What the step before said, if there was one.
    pub from: Option<BulkCursor>,
}

impl BulkOperation {
    /// The first step through all of a queue's messages.
    pub fn new(source: Destination, action: BulkAction) -> Self {
        Self {
            source,
            subscription: None,
            action,
            selector: None,
            places: None,
            limit: u64::MAX,
            dry_run: false,
            from: None,
        }
    }

    /// The first place from this one on at which a message may be meant.
    pub fn next_place(&self, from: u64) -> Option<u64> {
        self.places.as_ref().map_or(Some(from), |all| all.range(from..).next().copied())
    }
}

/// What a [`BulkOperation`] does, as the [`Admin`](crate::Admin) method of that name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the methods describe them")]
pub enum BulkAction {
    Purge,
    MoveTo(Destination),
    Redrive,
    Delete,
    Retry,
}

/// Where a bulk operation goes on. Only the provider understands the numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BulkCursor {
    /// The next message.
    pub place: u64,
    /// The last message that had arrived when the bulk operation began.
    pub newest: u64,
}

/// What one step of a bulk operation did.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct BulkStep {
    /// What came of the selected messages.
    pub swept: Swept,
    /// The messages that it looked at.
    pub examined: u64,
    /// The messages that there were as it began.
    pub depth: u64,
    /// Where the next step starts, if there is one.
    pub next: Option<BulkCursor>,
}

/// Copies a store on this machine. It does not keep the store open.
pub trait Backups: Send + Sync {
    /// Does what [`Admin::backup`](crate::Admin::backup) says. It may block.
    fn back_up(&self, directory: &Path, progress: &Progress) -> Result<u64>;
}
