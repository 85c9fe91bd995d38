//! Failed messages that a consumer keeps from the broker until their retries are due, and what
//! waits behind them.

use tokio::time::Instant;

use super::memory::Key;
use crate::protocol::DeliveryId;

/// With this many set aside, a consumer looks no further for messages of other groups.
const MOST_SET_ASIDE: usize = 1 << 14;

/// What must not pass a message that is backing off.
#[derive(PartialEq)]
pub(super) enum Behind {
    Nothing,
    Group(String),
    /// Every message, while the consumer has no rival.
    Everything,
}

pub(super) struct Backoff {
    pub(super) delivery: DeliveryId,
    pub(super) key: Key,
    pub(super) until: Instant,
    /// Whether the broker is still to be told of the failure.
    pub(super) has_failed: bool,
    pub(super) behind: Behind,
    /// The later messages of its group that have been fetched. They go back with it.
    pub(super) set_aside: Vec<DeliveryId>,
}

#[derive(Default)]
pub(super) struct Backoffs(Vec<Backoff>);

impl Backoffs {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn add(&mut self, backoff: Backoff) {
        self.0.push(backoff);
    }

    /// Gives whether the message has to wait for one of its group.
    pub(super) fn set_aside(&mut self, delivery: DeliveryId, group: Option<&str>) -> bool {
        let Some(group) = group else { return false };
        let is_ahead =
            |one: &&mut Backoff| matches!(&one.behind, Behind::Group(own) if own == group);
        self.0.iter_mut().find(is_ahead).map(|one| one.set_aside.push(delivery)).is_some()
    }

    pub(super) fn hold_up_a_lone_consumer(&self) -> bool {
        self.0.iter().any(|one| one.behind == Behind::Everything)
    }

    pub(super) fn are_full(&self) -> bool {
        self.0.iter().map(|one| one.set_aside.len()).sum::<usize>() >= MOST_SET_ASIDE
    }

    /// Takes some out. One whose time is not over goes on where this process next gets the message.
    pub(super) fn end(&mut self, is_meant: impl Fn(&Backoff) -> bool) -> Vec<Backoff> {
        let ended: Vec<_> = self.0.extract_if(.., |one| is_meant(one)).collect();
        let early = ended.iter().filter(|one| one.until > Instant::now());
        early.for_each(|one| one.key.note_retry_at(one.until));
        ended
    }
}
