//! Delayed messages that have keys, and those that a topic holds back itself.
//!
//! Such a topic's message is in one queue until it is due, so it can be cancelled in one place, and
//! it reaches the subscriptions and the topic's past at the time at which it counts as sent.

use std::time::Duration;

use jms_core::backend::Outgoing;
use jms_core::{Destination, Envelope, Headers};

use super::Engine;
use crate::format::Record;
use crate::state::backlog::SCAN_LIMIT;
use crate::state::clients::Asker;
use crate::state::delay_keys::Unpublished;
use crate::state::ids::{Place, QueueId};
use crate::state::operation::{Obstacle, Target};
use crate::state::selector_work::Subject;
use crate::state::timers::Timer;

const STEP_BYTES: usize = 1 << 20;
/// Between two steps, so that other commands get the lock.
pub(super) const PAUSE: Duration = Duration::from_millis(1);
const PAUSE_WHEN_FULL: Duration = Duration::from_millis(250);

impl Engine {
    #[inline]
    pub(super) fn is_delayed(&self, headers: &Headers) -> bool {
        headers.delivery_time > headers.timestamp.max(self.now.wall)
    }

    /// Where the message is that waits under this key.
    pub(super) fn delayed_under(
        &self,
        destination: &Destination,
        key: &str,
    ) -> Option<(Target, Place)> {
        let queue = self.queues.named(destination)?;
        let backlog = &self.queues.get(&queue)?.backlog;
        let place = backlog.delayed_under(key)?;
        let stored = match backlog.aside.get(place.0) {
            Some(aside) => aside.entry.is_stored(),
            None => backlog.keys.as_ref()?.unpublished.get(&place)?.is_stored,
        };
        Some((Target { queue, stored }, place))
    }

    /// The destination and the key of a send that replaces.
    pub(super) fn key_of(outgoing: &Outgoing) -> Option<(&Destination, &str)> {
        let envelope = Some(&outgoing.envelope).filter(|_| outgoing.replaces)?;
        Some((&envelope.headers().destination, envelope.message().delay_key()?))
    }

    /// False if no message waits under the key.
    pub(super) fn cancel_delayed(&mut self, destination: &Destination, key: &str) -> bool {
        let Some((Target { queue: id, .. }, place)) = self.delayed_under(destination, key) else {
            return false;
        };
        let Some(backlog) = self.queues.get_mut(&id).map(|queue| &mut queue.backlog) else {
            return false;
        };
        let keys = backlog.keys.get_or_insert_default();
        keys.remove(key);
        let Some(Unpublished { footprint, is_stored }) = keys.unpublished.remove(&place) else {
            self.discard(id, place);
            return true;
        };
        backlog.usage.subtract(footprint, is_stored);
        self.usage.subtract(footprint, is_stored);
        self.parked.notice_room(Some(destination));
        self.unused_queues.push(id);
        if is_stored {
            self.log.write(&Record::Consumed {
                queue: id.0,
                priority: place.priority(),
                seq: place.seq(),
            });
        }
        true
    }

    /// Has a topic's own queue pass its ready messages on, unless that is seen to already.
    pub(super) fn fan_out_soon(&mut self, id: QueueId) {
        if let Some(queue) = self.queues.get_mut(&id).filter(|queue| !queue.is_fanning_out) {
            queue.is_fanning_out = true;
            self.timers.steady.add(self.now.steady, Timer::FanOut(id));
        }
    }

    pub(super) fn fan_out(&mut self, id: QueueId) {
        let (mut count, mut bytes) = (0, 0);
        let pause = loop {
            let Some(queue) = self.queues.get_mut(&id).filter(|queue| !queue.ended) else { return };
            let Some(entry) = queue.backlog.ready.first() else {
                return queue.is_fanning_out = false;
            };
            if count >= SCAN_LIMIT || bytes >= STEP_BYTES {
                break PAUSE;
            }
            let (place, freed) = (entry.place, [Target { queue: id, stored: entry.is_stored() }]);
            let Some(envelope) = self.store.envelope_of(entry).cloned() else {
                self.store.read_ahead(queue.backlog.ready.iter_from(0));
                return self.askers.push(Asker::Topic(id));
            };
            (count, bytes) = (count + 1, bytes + envelope.footprint());
            if !envelope.headers().is_expired_at(self.now.wall)
                && let Err(obstacle) =
                    self.send_own(Subject::Accepted(place.seq()), envelope, &freed)
            {
                break self.pause_for(&obstacle);
            }
            self.discard(id, place);
            self.log.end_step(self.now.steady);
        };
        self.timers.steady.add(self.now.steady_after(pause), Timer::FanOut(id));
    }

    /// Sends a message that is due and has no client, if nothing is in its way.
    pub(super) fn send_own(
        &mut self,
        subject: Subject,
        envelope: Envelope,
        freed: &[Target],
    ) -> Result<(), Obstacle> {
        let route = self.route_due(subject, &envelope).ok_or(Obstacle::Selectors)?;
        self.unused_queues.extend(route.targets.iter().map(|target| target.queue));
        if let Some(obstacle) = self.obstacle_on(&route, &envelope, freed) {
            return Err(obstacle);
        }
        if self.log.is_enabled()
            && !self.log.find_room(route.journal_bytes(&envelope), self.now.steady)
        {
            return Err(Obstacle::Journal);
        }
        self.selector_work.forget(subject);
        self.insert_in_order(envelope, route);
        Ok(())
    }

    /// How long to leave such a message before it is tried again.
    pub(super) fn pause_for(&mut self, obstacle: &Obstacle) -> Duration {
        self.ask_for_room_in(obstacle);
        match obstacle {
            Obstacle::Selectors => PAUSE,
            Obstacle::Journal if !self.log.was_just_full(self.now.steady) => PAUSE,
            _ => PAUSE_WHEN_FULL,
        }
    }
}
