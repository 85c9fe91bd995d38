//! The names by which the engine's parts refer to each other.

use jms_core::Priority;
use jms_core::backend::{ConsumerId, SessionId};
use serde::{Deserialize, Serialize};

pub(crate) const PRIORITIES: usize = 10;

/// One connection to an engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ConnectionId(pub(crate) u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct SessionRef(pub(crate) ConnectionId, pub(crate) SessionId);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct ConsumerRef(pub(crate) ConnectionId, pub(crate) ConsumerId);

/// No two records in one journal mean different queues by one number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct QueueId(pub(crate) u64);

/// A message's place in a queue. It sorts in the order of delivery: by priority, then by sequence
/// number, which rises with each message that the engine accepts.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
pub(crate) struct Place(pub(crate) u64);

impl Place {
    const SEQ_BITS: u32 = 60;
    pub(crate) const LAST_SEQ: u64 = (1 << Self::SEQ_BITS) - 1;

    pub(crate) fn new(priority: Priority, seq: u64) -> Self {
        Self::in_rank(usize::from(Priority::HIGHEST.level() - priority.level()), seq)
    }

    pub(crate) fn in_rank(rank: usize, seq: u64) -> Self {
        Self(((rank as u64) << Self::SEQ_BITS) | seq)
    }

    /// 0 for the highest priority, and 9 for the lowest.
    pub(crate) fn rank(self) -> usize {
        (self.0 >> Self::SEQ_BITS) as usize
    }

    pub(crate) fn priority(self) -> u8 {
        Priority::HIGHEST.level() - self.rank() as u8
    }

    pub(crate) fn seq(self) -> u64 {
        self.0 & Self::LAST_SEQ
    }
}

/// No real store comes near this, and it leaves room to count on from whatever a record says.
pub(crate) const HIGHEST_NUMBER: u64 = Place::LAST_SEQ / 2;

/// The host's name for a queue.
pub type QueueKey = [u8; 16];
