//! What an engine keeps for a host that joins it to other engines.

use std::collections::BTreeMap;

use super::clients::Held;
use super::ids::{Place, QueueId, QueueKey};
use super::keyed::KeyedRecords;
use super::queue::Queue;

pub(crate) enum Prepared {
    Held(Vec<Held>),
    /// From before a restart, so without a consumer.
    Restored(Vec<(QueueId, Place)>),
}

#[derive(Default)]
pub(crate) struct Hosting {
    /// The queue that takes every send to a lasting destination.
    pub(crate) uplink: Option<QueueId>,
    pub(crate) notes: KeyedRecords,
    pub(crate) evicted: Vec<QueueKey>,
    pub(crate) stirred: Vec<QueueKey>,
    pub(crate) prepared: BTreeMap<String, Prepared>,
}

impl Hosting {
    #[inline]
    pub(crate) fn notice_arrival(&mut self, queue: &mut Queue) {
        if queue.is_forwarding && !queue.is_stirred {
            queue.is_stirred = true;
            self.stirred.extend(queue.hosted().map(|(key, _)| key));
        }
    }
}
