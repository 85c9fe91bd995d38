//! What an engine keeps for a host that joins it to other engines.

use std::collections::BTreeMap;

use super::clients::Held;
use super::ids::{LaneId, LaneKey, Place};
use super::keyed::KeyedRecords;
use super::lane::Lane;

pub(crate) enum Pin {
    Held(Vec<Held>),
    /// From before a restart, so without a consumer.
    Restored(Vec<(LaneId, Place)>),
}

#[derive(Default)]
pub(crate) struct Hosting {
    /// The lane that takes every send to a lasting destination.
    pub(crate) uplink: Option<LaneId>,
    pub(crate) notes: KeyedRecords,
    pub(crate) evicted: Vec<LaneKey>,
    pub(crate) stirred: Vec<LaneKey>,
    pub(crate) pins: BTreeMap<String, Pin>,
}

impl Hosting {
    #[inline]
    pub(crate) fn notice_arrival(&mut self, lane: &mut Lane) {
        if lane.is_feed && !lane.is_stirred {
            lane.is_stirred = true;
            self.stirred.extend(lane.hosted().map(|(key, _)| key));
        }
    }
}
