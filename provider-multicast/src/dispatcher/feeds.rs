//! The origin's side of pushing: passes each lane's messages to its home, as far as credit goes.
//!
//! Lanes whose next message is the same go together, in one frame, so that the carrier can put it
//! on the wire once. They wait for each other's credit up to the stall limit. A lane that falls
//! behind is served alone, from its own place, until it draws level.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use jms_engine::hosting::{FeedHead, LaneKey};

use super::Dispatcher;
use super::neighbours::Caller;
use crate::serializer::Audience;
use crate::time::earliest;
use crate::wire::{BatchWriter, Id, LinkNo, Notice};

/// What one turn may encode, since it holds the lock that sends and receives need.
const COST_PER_TURN: u64 = 1 << 20;

struct Feed {
    link: LinkNo,
    /// The cost of what has been sent on this link, and how high that may go.
    sent: u64,
    credit: u64,
    /// Since when it has had messages and no credit.
    dry_since: Option<u64>,
}

struct Flush {
    caller: Caller,
    /// The lanes that it still waits for, until they are past this message.
    lanes: Vec<Id>,
    last_seq: u64,
}

#[derive(Default)]
pub(super) struct Feeds {
    /// The lanes whose home is linked, and has given credit.
    flowing: BTreeMap<Id, Feed>,
    /// Those among them that may have messages.
    active: BTreeSet<Id>,
    flushes: Vec<Flush>,
    /// Between turns, it holds the sends that have gone past the engine.
    pub(super) writer: BatchWriter,
    waits_for_disk: bool,
    pub(super) due: Option<u64>,
}

impl Feeds {
    pub(super) fn is_any_flowing(&self) -> bool {
        !self.flowing.is_empty()
    }

    pub(super) fn is_flowing(&self, lane: Id) -> bool {
        self.flowing.contains_key(&lane)
    }

    pub(super) fn forget(&mut self, lane: Id) {
        self.flowing.remove(&lane);
        self.active.remove(&lane);
    }

    pub(super) fn lanes_to(&self, link: LinkNo) -> Vec<Id> {
        self.flowing.iter().filter(|(_, feed)| feed.link == link).map(|(lane, _)| *lane).collect()
    }

    pub(super) fn note_journal_round(&mut self) {
        if std::mem::take(&mut self.waits_for_disk) {
            self.due = Some(0);
        }
    }
}

/// A lane's next message, and whether that is in memory. The oldest comes first.
type Heads = BinaryHeap<Reverse<(u64, Id, bool)>>;

impl Dispatcher {
    /// The store that a lane's messages are owed to, unless that ends with a link.
    pub(super) fn lasting_home_of(&self, lane: Id) -> Option<Id> {
        match lane {
            Id::UPLINK => self.uplink.as_ref()?.keeper,
            lane => self.registry.live.get(&lane)?.home,
        }
    }

    pub(super) fn is_fed_to(&self, lane: Id, link: LinkNo) -> bool {
        self.neighbours.get(&link).is_some_and(|neighbour| {
            neighbour.interests.contains_key(&lane)
                || self.lasting_home_of(lane) == Some(neighbour.identity.store)
        })
    }

    pub(super) fn handle_kept(&mut self, link: LinkNo, lane: Id, seq: u64, credit: u64) {
        if !self.is_fed_to(lane, link) {
            return;
        }
        let feed = self.feeds.flowing.entry(lane).or_insert(Feed {
            link,
            sent: 0,
            credit: 0,
            dry_since: None,
        });
        feed.credit = feed.credit.max(credit);
        self.feeds.active.insert(lane);
        if seq > 0 {
            self.with_engine(|engine| engine.free_kept(lane.0, seq));
        }
    }

    pub(super) fn stop_feeds_to(&mut self, link: LinkNo) {
        for lane in self.feeds.lanes_to(link) {
            self.feeds.forget(lane);
            self.with_engine(|engine| engine.rewind_feed(lane.0));
        }
        self.feeds.flushes.retain(|flush| flush.caller.link != link);
    }

    pub(super) fn flush_feeds(&mut self, caller: Caller, lane: Option<Id>) {
        let lanes = lane.map_or_else(|| self.feeds.lanes_to(caller.link), |lane| vec![lane]);
        self.feeds.flushes.push(Flush { caller, lanes, last_seq: self.engine.number_above(0) });
    }

    pub(super) fn run_feeds(&mut self) {
        self.feeds.due = None;
        for lane in self.engine.take_evicted_feeds().into_iter().map(Id) {
            self.feeds.forget(lane);
            if let Some(link) = self.links().into_iter().find(|link| self.is_fed_to(lane, *link)) {
                self.notify(link, &Notice::Evicted { lane });
            }
        }
        let stirred = self.engine.take_stirred_feeds().into_iter().map(Id);
        self.feeds.active.extend(stirred.filter(|lane| self.feeds.flowing.contains_key(lane)));
        // A goodbye lets a home drop its watermarks, so nothing may follow the count of debts.
        if !self.feeds.active.is_empty() && !self.phase.is_leaving() {
            self.send_active_feeds();
        }
        if !self.feeds.flushes.is_empty() {
            self.answer_flushes();
        }
    }

    fn send_active_feeds(&mut self) {
        let mut heads = Heads::new();
        for lane in self.feeds.active.clone() {
            self.note_head(lane, &mut heads);
        }
        let (mut cost, mut level) = (0, Vec::new());
        while let Some(&Reverse((seq, ..))) = heads.peek() {
            if cost >= COST_PER_TURN {
                self.feeds.due = Some(0);
                break;
            }
            level.clear();
            let mut is_loaded = true;
            while let Some(Reverse((_, lane, is_ready))) =
                heads.peek().copied().filter(|head| head.0.0 == seq)
            {
                heads.pop();
                level.push(lane);
                is_loaded &= is_ready;
            }
            self.feeds.waits_for_disk |= !is_loaded;
            if is_loaded && self.keep_those_that_can_go(&mut level) {
                let below = heads.peek().map_or(u64::MAX, |head| head.0.0);
                cost += self.send_batch(&level, below);
                level.iter().for_each(|lane| self.note_head(*lane, &mut heads));
            }
        }
        if cost > 0 {
            // Sends that were waiting for room go in at the end of a step.
            self.with_engine(|_| ());
        }
    }

    fn note_head(&mut self, lane: Id, heads: &mut Heads) {
        // Large messages that cannot leave would only push each other out of the cache.
        let is_wanted = self.credit_of(&[lane]) > 0;
        match self.engine.feed_head(lane.0, is_wanted) {
            FeedHead::Ready(seq) => heads.push(Reverse((seq, lane, true))),
            FeedHead::Loading(seq) => heads.push(Reverse((seq, lane, false))),
            FeedHead::Empty => drop(self.feeds.active.remove(&lane)),
        }
    }

    /// Leaves out the lanes that have stalled. False if the rest must wait, or there are none.
    fn keep_those_that_can_go(&mut self, level: &mut Vec<Id>) -> bool {
        let (now, mut waits_until) = (self.now.steady, None);
        level.retain(|lane| {
            let Some(feed) = self.feeds.flowing.get_mut(lane) else { return false };
            let is_congested = self.neighbours.get(&feed.link).is_none_or(|one| one.is_congested());
            let is_dry = feed.sent >= feed.credit || is_congested;
            feed.dry_since = is_dry.then(|| feed.dry_since.unwrap_or(now));
            let stalls_at = feed.dry_since.map(|since| since + self.settings.stall_limit);
            waits_until = waits_until.max(stalls_at.filter(|time| *time > now));
            !is_dry
        });
        if !level.is_empty() {
            self.feeds.due = earliest([self.feeds.due, waits_until]);
        }
        !level.is_empty() && waits_until.is_none()
    }

    /// Gives the frame's cost.
    fn send_batch(&mut self, lanes: &[Id], below: u64) -> u64 {
        let (credit, keys) =
            (self.credit_of(lanes), lanes.iter().map(|lane| lane.0).collect::<Vec<LaneKey>>());
        let batch = &mut self.feeds.writer;
        self.engine.drain_feeds(&keys, below, |seq, envelope| {
            batch.push(seq, envelope);
            batch.cost() < credit && !batch.is_full()
        });
        self.finish_batch(lanes).max(1)
    }

    /// What may be sent to all of these lanes now.
    pub(super) fn credit_of(&self, lanes: &[Id]) -> u64 {
        let of_lane = |lane| {
            let feed = self.feeds.flowing.get(lane)?;
            let neighbour = self.neighbours.get(&feed.link).filter(|one| !one.is_congested());
            neighbour.map(|_| feed.credit.saturating_sub(feed.sent))
        };
        lanes.iter().map(|lane| of_lane(lane).unwrap_or(0)).min().unwrap_or(0)
    }

    /// Sends what the writer holds to these lanes, and gives its cost.
    pub(super) fn finish_batch(&mut self, lanes: &[Id]) -> u64 {
        let (cost, mut audience) = (self.feeds.writer.cost(), Audience::new());
        for lane in lanes {
            if let Some(feed) = self.feeds.flowing.get_mut(lane) {
                (feed.sent, feed.dry_since) = (feed.sent + cost, None);
                audience.push(feed.link);
            }
        }
        audience.sort_unstable();
        audience.dedup();
        let stream = self.serializer.stream_to(&audience);
        let before = stream.len();
        self.feeds.writer.finish(lanes, stream);
        let bytes = stream.len() - before;
        for link in &audience {
            self.neighbours.get_mut(link).into_iter().for_each(|one| one.gauge.backlog += bytes);
        }
        cost
    }

    fn answer_flushes(&mut self) {
        for mut flush in std::mem::take(&mut self.feeds.flushes) {
            flush.lanes.retain(|lane| {
                let feed =
                    self.feeds.flowing.get(lane).filter(|feed| feed.link == flush.caller.link);
                feed.is_some_and(|feed| feed.sent < feed.credit)
                    && match self.engine.feed_head(lane.0, false) {
                        FeedHead::Ready(seq) | FeedHead::Loading(seq) => seq <= flush.last_seq,
                        FeedHead::Empty => false,
                    }
            });
            if flush.lanes.is_empty() {
                self.answer_done(flush.caller, Ok(()));
            } else {
                self.feeds.flushes.push(flush);
            }
        }
    }
}
