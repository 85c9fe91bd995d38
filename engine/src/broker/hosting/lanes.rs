//! Lanes that the host names and ends.

use jms_core::backend::Attach;
use jms_core::{Destination, Result, Selector, Subscription};

use crate::broker::Engine;
use crate::format::LaneRole;
use crate::state::errors::{in_use, too_slow, unsubscribed};
use crate::state::ids::{LaneId, LaneKey, LinkId};
use crate::state::lane::{Lane, Subscriber};

/// A subscription, or a temporary queue, that lasts until the host closes it.
#[derive(Clone, Debug)]
pub struct HostedLane {
    /// Its name.
    pub key: LaneKey,
    /// What becomes of its messages.
    pub role: LaneRole,
    /// A topic, a pattern or a temporary queue.
    pub destination: Destination,
    /// A durable kind is journalled. A temporary queue is plain.
    pub kind: Subscription,
    /// The client whose sends a durable no-local subscription leaves out.
    pub client_id: Option<String>,
    /// The link whose sends a plain no-local subscription leaves out.
    pub link: Option<LinkId>,
    /// Which messages it takes.
    pub selector: Option<Selector>,
}

/// What a lane holds.
#[derive(Clone, Debug)]
pub struct LaneSummary {
    /// The queue, topic or pattern.
    pub destination: Destination,
    /// A subscription's name.
    pub name: Option<String>,
    /// Present for a hosted lane.
    pub hosted: Option<(LaneKey, LaneRole)>,
    /// Its messages, in any state.
    pub messages: u64,
    /// Whether some are only in memory.
    pub has_unstored: bool,
}

impl Engine {
    /// Makes a lane, unless one has its key.
    pub fn open_lane(&mut self, lane: HostedLane) {
        let HostedLane { key, role, destination, kind, client_id, link, selector } = lane;
        if self.has_lane(key) || self.lanes.named(&destination).is_some() {
            return;
        }
        let (id, is_durable) = (LaneId(self.next_number()), kind.is_durable());
        let subscriber = Subscriber { kind, client_id, selector, link, hosted: Some((key, role)) };
        self.add_lane(id, Lane::new(destination, Some(subscriber), &self.settings.policies));
        if is_durable && self.log.is_enabled() {
            self.define_lane(id);
        }
    }

    /// Deletes a lane and its backlog. Consumers that it still has get an error.
    pub fn close_lane(&mut self, key: LaneKey) {
        if let Some(id) = self.lanes.hosted(key) {
            self.end_lane(id);
        }
    }

    /// Ends a non-durable lane that has missed messages, as its own overflow would.
    pub fn evict_lane(&mut self, key: LaneKey) {
        if self.hosted_lane(key).is_some_and(Lane::can_be_disconnected) {
            self.close_lane(key);
        }
    }

    /// Whether a lane has this key.
    pub fn has_lane(&self, key: LaneKey) -> bool {
        self.lanes.hosted(key).is_some()
    }

    /// Whether the lane has a consumer that is open, or that still holds a message.
    pub fn is_lane_in_use(&self, key: LaneKey) -> bool {
        self.hosted_lane(key).is_some_and(|lane| !lane.consumers.is_empty())
    }

    /// Routes every later send to this lane alone, unless its destination is temporary.
    pub fn send_all_to(&mut self, key: LaneKey) {
        self.hosting.uplink = self.lanes.hosted(key);
    }

    /// Starts a consumer of a hosted lane. The lane has selected its messages already.
    pub fn attach_to(&mut self, link: LinkId, mut attach: Attach, key: LaneKey) -> Result<()> {
        self.check_healthy()?;
        self.check_new_consumer(link, &attach)?;
        let is_durable = attach.subscription.as_ref().is_some_and(Subscription::is_durable);
        let missing = if is_durable { unsubscribed } else { too_slow };
        let id = self.lanes.hosted(key).ok_or_else(missing)?;
        let lane = self.lanes.get(&id).filter(|lane| !lane.is_feed).ok_or_else(missing)?;
        if lane.open_consumers > 0 && lane.subscriber.iter().any(|one| !one.kind.is_shared()) {
            let description = "the subscription has a consumer already; close it, or share it";
            return Err(in_use(description.into()));
        }
        attach.selector = None;
        self.add_consumer(link, attach, id)
    }

    /// Every lane that has messages or is hosted, oldest first.
    pub fn lane_summaries(&self) -> Vec<LaneSummary> {
        let lanes = self.lanes.iter_from(LaneId(0)).map(|(_, lane)| lane);
        let summary = |lane: &Lane| LaneSummary {
            destination: lane.destination.clone(),
            name: lane.subscriber.as_ref().and_then(|one| one.kind.name()).map(str::to_owned),
            hosted: lane.hosted(),
            messages: lane.backlog.usage.messages,
            has_unstored: lane.backlog.usage.memory_bytes > 0,
        };
        let all = lanes.filter(|lane| !lane.ended).map(summary);
        all.filter(|one| one.messages > 0 || one.hosted.is_some()).collect()
    }

    pub(super) fn hosted_lane(&self, key: LaneKey) -> Option<&Lane> {
        self.lanes.get(&self.lanes.hosted(key)?)
    }
}
