//! How full queues are.
//!
//! A shared counter would make all senders wait for each other. So a process counts a queue now and
//! then, and adds what it sends itself. Several processes can overdraw a bound between their counts,
//! but only a new count refuses a send.

use std::collections::HashMap;
use std::time::Duration;

use jms_core::backend::Credit;
use jms_core::{DestinationPolicy, Result};
use parking_lot::Mutex;
use tokio::time::Instant;
use uuid::Uuid;

use super::Process;
use crate::database::{Columns, given};

const MOST_QUEUES: usize = 65_536;
const SHORTEST_TRUST: Duration = Duration::from_secs(1);
/// Counting takes no more than one part in this many of the time.
pub(crate) const COUNTING_SHARE: u32 = 20;

#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    pub(crate) messages: u64,
    pub(crate) volatile_bytes: u64,
    pub(crate) stored_bytes: u64,
}

impl Usage {
    /// The name of a bound that keeps another message out.
    pub(crate) fn reached(
        self,
        policy: &DestinationPolicy,
        is_volatile: bool,
    ) -> Option<&'static str> {
        let of_bytes = match is_volatile {
            true => (self.volatile_bytes, Some(policy.max_memory_bytes), "max-memory-size"),
            false => (self.stored_bytes, policy.max_stored_bytes, "max-stored-size"),
        };
        let bounds = [(self.messages, policy.max_messages, "max-messages"), of_bytes];
        bounds
            .into_iter()
            .find(|(used, bound, _)| bound.is_some_and(|bound| *used >= bound))
            .map(|one| one.2)
    }

    /// For non-persistent messages.
    pub(crate) fn room(self, policy: &DestinationPolicy) -> Credit {
        let left = |bound: u64, used| u32::try_from(bound.saturating_sub(used)).unwrap_or(u32::MAX);
        Credit {
            messages: left(policy.max_messages.unwrap_or(u64::MAX), self.messages),
            bytes: left(policy.max_memory_bytes, self.volatile_bytes),
        }
    }
}

/// Each queue's usage, and until when that is trusted.
#[derive(Default)]
pub(crate) struct Bounds(Mutex<HashMap<Uuid, (Usage, Instant)>>);

impl Bounds {
    pub(crate) fn estimate(&self, queue: Uuid) -> Option<Usage> {
        self.0
            .lock()
            .get(&queue)
            .filter(|(_, until)| Instant::now() < *until)
            .map(|(usage, _)| *usage)
    }

    pub(crate) fn add(&self, queue: Uuid, bytes: usize, is_volatile: bool) {
        if let Some((usage, _)) = self.0.lock().get_mut(&queue) {
            usage.messages += 1;
            *(if is_volatile { &mut usage.volatile_bytes } else { &mut usage.stored_bytes }) +=
                bytes as u64;
        }
    }
}

impl Process {
    pub(crate) async fn count(&self, queue: Uuid) -> Result<Usage> {
        let statement = "SELECT count(*) AS messages, \
                coalesce(sum(size) FILTER (WHERE is_volatile), 0) AS volatile, \
                coalesce(sum(size) FILTER (WHERE NOT is_volatile), 0) AS stored \
            FROM jms.entries WHERE queue = $1 \
                AND (expires IS NULL OR state = 3 OR expires > (SELECT jms.clock()))";
        let began = Instant::now();
        let row = self.database.row(statement, given![queue]).await?;
        let read = |name| row.read::<i64>(name).map(i64::unsigned_abs);
        let usage = Usage {
            messages: read("messages")?,
            volatile_bytes: read("volatile")?,
            stored_bytes: read("stored")?,
        };
        let mut known = self.bounds.0.lock();
        if known.len() >= MOST_QUEUES {
            known.clear();
        }
        known.insert(queue, (usage, began + SHORTEST_TRUST.max(began.elapsed() * COUNTING_SHARE)));
        Ok(usage)
    }
}
