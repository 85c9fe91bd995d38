//! The lanes in order and by topic, and the memory that they take beside their messages.

use std::collections::BTreeSet;

use jms_core::Destination;

use super::ids::LaneId;
use super::lane::Lane;

/// A lane with one message, its marks, and its places in the engine's tables.
const LANE_BYTES: usize = 1536;
/// A selector's tree and its keys in a topic's index, for each byte of its text.
const SELECTOR_BYTES: usize = 24;
/// However small the bound on memory is, there is room for a few thousand lanes.
const LEAST_BOUND: u64 = 8 << 20;

#[derive(Default)]
pub(super) struct Roster {
    all: BTreeSet<LaneId>,
    subscriptions: BTreeSet<(Destination, LaneId)>,
    bytes: u64,
}

fn footprint(lane: &Lane) -> u64 {
    let subscriber = lane.subscriber.as_deref().map_or(0, |one| {
        let names = [one.client_id.as_deref(), one.kind.name()];
        let selector = one.selector.as_ref().map_or(0, |selector| selector.as_str().len());
        2 * names.into_iter().flatten().map(str::len).sum::<usize>() + SELECTOR_BYTES * selector
    });
    (LANE_BYTES + lane.destination.name().len() + subscriber) as u64
}

impl Roster {
    pub(super) fn add(&mut self, id: LaneId, lane: &Lane) {
        self.all.insert(id);
        if lane.destination.is_topic() {
            self.subscriptions.insert((lane.destination.clone(), id));
        }
        self.bytes += footprint(lane);
    }

    pub(super) fn remove(&mut self, id: LaneId, lane: &Lane) {
        self.all.remove(&id);
        if lane.destination.is_topic() {
            self.subscriptions.remove(&(lane.destination.clone(), id));
        }
        self.bytes -= footprint(lane);
    }

    /// The lanes from this one on, oldest first.
    pub(super) fn from(&self, first: LaneId) -> impl Iterator<Item = LaneId> + Clone {
        self.all.range(first..).copied()
    }

    /// The subscriptions to exactly this topic or pattern, oldest first.
    pub(super) fn subscriptions_to(&self, topic: &Destination) -> impl Iterator<Item = LaneId> {
        let all = (topic.clone(), LaneId(0))..=(topic.clone(), LaneId(u64::MAX));
        self.subscriptions.range(all).map(|(_, id)| *id)
    }

    /// The lanes have the bound on memory to themselves. If they shared it with the messages, they
    /// could leave no room for any.
    pub(super) fn is_over(&self, bound: u64) -> bool {
        self.bytes > bound.max(LEAST_BOUND)
    }
}
