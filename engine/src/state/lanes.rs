//! All the lanes, and each way to find one: by number, name, subscription, host's key or topic.

use std::collections::BTreeSet;

use jms_core::Destination;
use rustc_hash::FxHashMap;

use super::ids::{LaneId, LaneKey};
use super::invariant::Invariant;
use super::lane::{Lane, SubscriptionName};
use super::topics::Topics;
use crate::format::LaneRole;

/// A lane with one message, its marks, and its places in these tables.
const LANE_BYTES: usize = 1536;
/// A selector's tree and its keys in a topic's index, for each byte of its text.
const SELECTOR_BYTES: usize = 24;
/// However small the bound on memory is, there is room for a few thousand lanes.
const LEAST_BOUND: u64 = 8 << 20;

#[derive(Default)]
pub(crate) struct Lanes {
    by_id: FxHashMap<LaneId, Lane>,
    in_order: BTreeSet<LaneId>,
    by_topic: BTreeSet<(Destination, LaneId)>,
    by_name: FxHashMap<Destination, LaneId>,
    by_subscription: FxHashMap<SubscriptionName, LaneId>,
    by_key: FxHashMap<LaneKey, LaneId>,
    topics: Topics,
    /// The memory that they take beside their messages.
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

impl Lanes {
    pub(crate) fn len(&self) -> usize {
        self.by_id.len()
    }

    #[inline]
    pub(crate) fn get(&self, id: &LaneId) -> Option<&Lane> {
        self.by_id.get(id)
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, id: &LaneId) -> Option<&mut Lane> {
        self.by_id.get_mut(id)
    }

    pub(crate) fn values_mut(&mut self) -> impl Iterator<Item = &mut Lane> {
        self.by_id.values_mut()
    }

    /// The lanes from this one on, oldest first.
    pub(crate) fn iter_from(&self, first: LaneId) -> impl Iterator<Item = (LaneId, &Lane)> + Clone {
        self.in_order.range(first..).filter_map(|id| Some((*id, self.get(id).asserted()?)))
    }

    pub(crate) fn ids(&self) -> Vec<LaneId> {
        self.in_order.iter().copied().collect()
    }

    pub(crate) fn named(&self, name: &Destination) -> Option<LaneId> {
        self.by_name.get(name).copied()
    }

    pub(crate) fn subscription(&self, name: &SubscriptionName) -> Option<LaneId> {
        self.by_subscription.get(name).copied()
    }

    pub(crate) fn hosted(&self, key: LaneKey) -> Option<LaneId> {
        self.by_key.get(&key).copied()
    }

    pub(crate) fn topics(&self) -> &Topics {
        &self.topics
    }

    /// The one of this name, or those of the subscriptions to exactly this topic or pattern.
    pub(crate) fn of(&self, destination: &Destination) -> Vec<LaneId> {
        let range = (destination.clone(), LaneId(0))..=(destination.clone(), LaneId(u64::MAX));
        let subscriptions = self.by_topic.range(range).map(|(_, id)| *id);
        let all = self.named(destination).into_iter().chain(subscriptions);
        all.filter(|id| self.get(id).is_some_and(|lane| !lane.ended)).collect()
    }

    /// The lanes have the bound on memory to themselves. If they shared it with the messages, they
    /// could leave no room for any.
    pub(crate) fn is_over(&self, bound: u64) -> bool {
        self.bytes > bound.max(LEAST_BOUND)
    }

    /// Nothing is routed to one that has ended or been replaced.
    pub(crate) fn insert(&mut self, id: LaneId, lane: Lane) {
        self.by_key.extend(lane.hosted().map(|(key, _)| (key, id)));
        match lane.subscriber.as_ref().filter(|_| lane.destination.is_topic()) {
            _ if lane.ended || lane.replacement.is_some() => {}
            None => drop(self.by_name.insert(lane.destination.clone(), id)),
            Some(one) if matches!(one.hosted, Some((_, LaneRole::Uplink))) => {}
            Some(subscriber) => {
                self.topics.add(&lane.destination, id, subscriber.selector.as_ref());
                self.by_subscription.extend(subscriber.name().map(|name| (name, id)));
            }
        }
        self.by_topic.extend(lane.destination.is_topic().then(|| (lane.destination.clone(), id)));
        self.in_order.insert(id);
        self.bytes += footprint(&lane);
        self.by_id.insert(id, lane);
    }

    /// Frees the lane's names, and routes nothing more to it. Gives it unless it has ended.
    pub(crate) fn unlist(&mut self, id: LaneId) -> Option<&mut Lane> {
        let lane = self.by_id.get_mut(&id).filter(|lane| !lane.ended)?;
        lane.hosted().and_then(|(key, _)| self.by_key.remove(&key));
        match lane.subscriber.as_ref().filter(|_| lane.destination.is_topic()) {
            None => drop(self.by_name.remove(&lane.destination)),
            Some(_) if lane.replacement.is_some() => {}
            Some(subscriber) => {
                self.topics.remove(&lane.destination, id);
                subscriber.name().and_then(|name| self.by_subscription.remove(&name));
            }
        }
        Some(lane)
    }

    /// For a lane that has ended.
    pub(crate) fn remove(&mut self, id: LaneId) {
        let Some(lane) = self.by_id.remove(&id).filter(|lane| lane.ended).asserted() else {
            return;
        };
        self.in_order.remove(&id);
        self.bytes -= footprint(&lane);
        self.by_topic.remove(&(lane.destination, id));
    }
}
