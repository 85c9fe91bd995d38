//! How a peer opens, lingers, says goodbye or fails, and what it is left holding.

use jms_core::backend::{Answer, Reply, Responder};
use jms_core::{Destination, Error, Result};
use jms_engine::hosting::QueueRole;

use super::neighbours::Parting;
use super::{Dispatcher, gone};
use crate::time::{MILLISECOND, SECOND};
use crate::wire::{Id, LinkNo, Notice};

/// How often an opening or a close looks at what it waits for.
const LOOK_INTERVAL: u64 = 5 * MILLISECOND;
/// How long the other peers have to answer a goodbye.
const FAREWELL: u64 = SECOND;

pub(super) enum Phase {
    Opening {
        since: u64,
        looks_at: u64,
        waiting: Vec<Responder>,
    },
    Open,
    /// Each message that reaches its owner moves the end of the wait.
    Lingering {
        until: u64,
        looks_at: u64,
        owed: u64,
    },
    /// `until` is set once the goodbyes have gone.
    Leaving {
        until: Option<u64>,
    },
    Closed,
}

impl Phase {
    pub(super) fn opening(now: u64) -> Self {
        Self::Opening { since: now, looks_at: now, waiting: Vec::new() }
    }

    pub(super) fn is_opening(&self) -> bool {
        matches!(self, Self::Opening { .. })
    }

    pub(super) fn is_closing(&self) -> bool {
        !matches!(self, Self::Opening { .. } | Self::Open)
    }

    pub(super) fn is_leaving(&self) -> bool {
        matches!(self, Self::Leaving { .. } | Self::Closed)
    }

    pub(super) fn due(&self, is_alone: bool) -> Option<u64> {
        match *self {
            Self::Opening { looks_at, .. } | Self::Lingering { looks_at, .. } => Some(looks_at),
            Self::Leaving { until } => until.map(|until| if is_alone { 0 } else { until }),
            Self::Open => None,
            Self::Closed => Some(0),
        }
    }
}

/// Messages that are at this peer, and that cannot reach their consumers unless it runs.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holding {
    /// The queue, or the topic or pattern of a subscription. What waits for a relay has none.
    pub destination: Option<Destination>,
    /// The name of the subscription, or of the relay.
    pub name: Option<String>,
    /// The store id of the one peer that they wait for, if there is one.
    pub waits_for: Option<String>,
    /// How many there are.
    pub messages: u64,
    /// Whether some are only in memory, and so end with this run.
    pub has_unstored: bool,
}

impl Dispatcher {
    pub(crate) fn check_running(&self) -> Result<()> {
        self.engine.check_healthy()?;
        if self.phase.is_closing() { Err(gone("peer")) } else { Ok(()) }
    }

    pub(crate) fn is_closed(&self) -> bool {
        matches!(self.phase, Phase::Closed)
    }

    /// Answers once the peers that are there have told this one all that they know.
    pub(crate) fn when_open(&mut self) -> Answer {
        let Phase::Opening { waiting, .. } = &mut self.phase else {
            return Answer::Now(self.check_running().map(|()| Reply::Done));
        };
        let (responder, pending) = Responder::pair();
        waiting.push(responder);
        Answer::Later(pending)
    }

    /// Begins to close. Every connection has been closed.
    pub(crate) fn close(&mut self) {
        if !self.phase.is_closing() {
            let (now, linger) = (self.now.steady, self.settings.linger);
            self.enter(
                Phase::Lingering { until: now + linger, looks_at: now, owed: u64::MAX },
                Err(gone("peer")),
            );
        }
    }

    /// Stops for good, with no goodbye.
    pub(crate) fn fail(&mut self, error: &Error) {
        self.with_engine(|engine| engine.fail(error));
        self.enter(Phase::Closed, Err(error.clone()));
        // Nothing that is queued may leave, since it could rest on a write that failed.
        self.serializer.take_batches();
        self.links().into_iter().for_each(|link| self.cut(link, Parting::Lost));
        self.wake_all_fetches();
        self.release_paced();
        self.mailbox.lock().extend(self.next_turn.drain(..).chain(self.intake.waiters.drain(..)));
    }

    /// As `fail`, but the other peers are not even told.
    #[cfg(feature = "simulation")]
    pub(crate) fn kill(&mut self) {
        self.fail(&Error::new(jms_core::ErrorKind::ConnectionLost, "the peer was killed"));
        self.cuts.clear();
    }

    fn enter(&mut self, phase: Phase, opened: Result<()>) {
        if let Phase::Opening { waiting, .. } = std::mem::replace(&mut self.phase, phase) {
            for responder in waiting {
                self.respond(responder, opened.clone().map(|()| Reply::Done));
            }
        }
    }

    pub(super) fn advance_phase(&mut self, has_discovered: bool) {
        let now = self.now.steady;
        match self.phase {
            Phase::Opening { since, ref mut looks_at, .. } => {
                *looks_at = now + LOOK_INTERVAL;
                if has_discovered && self.neighbours.values().all(|one| one.is_synced) {
                    match self.check_required() {
                        Ok(()) => self.enter(Phase::Open, Ok(())),
                        Err(error) if now >= since + self.settings.peer_timeout => {
                            self.fail(&error)
                        }
                        Err(_) => {}
                    }
                }
            }
            Phase::Lingering { until, owed: owed_before, .. } => {
                let owed: u64 = self.links().into_iter().map(|link| self.owed_to(link)).sum();
                let until = if owed < owed_before { now + self.settings.linger } else { until };
                if now < until && (owed > 0 || self.is_needed()) {
                    let owed = owed.min(owed_before);
                    self.phase = Phase::Lingering { until, looks_at: now + LOOK_INTERVAL, owed };
                } else {
                    self.say_goodbye();
                }
            }
            Phase::Leaving { until: Some(until) } if now >= until || self.neighbours.is_empty() => {
                self.links().into_iter().for_each(|link| self.cut(link, Parting::Left));
                self.phase = Phase::Closed;
            }
            Phase::Open | Phase::Leaving { .. } | Phase::Closed => {}
        }
    }

    fn owed_to(&self, link: LinkNo) -> u64 {
        let Some(neighbour) = self.neighbours.get(&link) else { return 0 };
        let lasting = self
            .registry
            .live
            .keys()
            .chain([&Id::UPLINK])
            .filter(|queue| self.is_forwarded_to(**queue, link));
        lasting
            .chain(neighbour.interests.keys())
            .map(|queue| self.engine.forwarding_depth(queue.0))
            .sum()
    }

    /// Whether a linked peer is in the middle of something with this one, or has a consumer that
    /// wants what is here.
    fn is_needed(&mut self) -> bool {
        let is_busy = |one: &super::Neighbour| {
            !one.is_synced || one.gauge.backlog > 0 || one.unanswered > 0 || !one.asked.is_empty()
        };
        let remotes: Vec<_> =
            self.neighbours.values().flat_map(|one| one.remotes.links()).collect();
        self.neighbours.values().any(is_busy)
            || (!self.neighbours.is_empty() && !self.intake.is_safe())
            || self.prepared().iter().any(|(coordinator, _)| self.link_to(*coordinator).is_some())
            || self.with_engine(|engine| remotes.into_iter().any(|link| engine.has_work_for(link)))
    }

    fn say_goodbye(&mut self) {
        self.phase = Phase::Leaving { until: None };
        let undelivered: Vec<_> =
            self.links().into_iter().map(|link| (link, self.owed_to(link) > 0)).collect();
        // A peer that is owed nothing drops its watermarks, so no crash may bring a message back.
        self.after_sync(|this, synced| {
            if synced.is_ok() {
                undelivered
                    .into_iter()
                    .for_each(|(link, owes)| this.notify(link, &Notice::Bye { owes }));
                this.phase = Phase::Leaving { until: Some(this.now.steady + FAREWELL) };
            }
        });
    }

    pub(crate) fn holdings(&self) -> Vec<Holding> {
        let queues = self.engine.queue_summaries().into_iter().filter(|queue| queue.messages > 0);
        let holding = |queue: jms_engine::hosting::QueueSummary| {
            let (key, role) = queue.hosted.map(|(key, role)| (Id(key), role)).unzip();
            let fed_to =
                |key| self.links().into_iter().find(|link| self.is_forwarded_to(key, *link));
            let owner = key
                .and_then(|key| self.lasting_owner_of(key).or_else(|| self.store_at(fed_to(key)?)));
            let has_arrived = role == Some(QueueRole::Local)
                && key.is_some_and(|key| self.intake.is_owner_of(key));
            (!has_arrived).then(|| Holding {
                destination: Some(queue.destination).filter(|_| role != Some(QueueRole::Uplink)),
                name: queue.name,
                waits_for: owner.map(|owner| owner.to_string()),
                messages: queue.messages,
                has_unstored: queue.has_unstored,
            })
        };
        queues.filter_map(holding).collect()
    }

    /// The stores whose transactions have frozen messages here.
    pub(crate) fn coordinators(&self) -> Vec<String> {
        let mut stores: Vec<_> =
            self.prepared().into_iter().map(|(store, _)| store.to_string()).collect();
        stores.dedup();
        stores
    }
}
