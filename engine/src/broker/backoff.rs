//! Messages that have failed: how long each waits for its next attempt, and what waits with it.
//!
//! A message that is backing off keeps its place among the ready ones. What a consumer does when it
//! meets one is decided here.

use std::time::Duration;

use jms_core::Envelope;
use jms_core::backend::Outcome;
use rustc_hash::FxHashMap;

use super::Engine;
use crate::state::backlog::Failure;
use crate::state::clients::Consumer;
use crate::state::ids::{ConsumerRef, Place, QueueId};
use crate::state::invariant::Invariant;
use crate::state::queue::Queue;
use crate::state::selector_work::SelectorWork;
use crate::state::timers::Timer;
use crate::time::millis;

/// An outage can fail every message of a deep backlog, so each keeps only this much of its error.
const LONGEST_ERROR_BYTES: usize = 256;

/// What waits for a message that is backing off.
pub(super) enum Holdup {
    Nothing,
    /// The later messages of its group. Those with no group count as one.
    ItsGroup,
    Everything,
}

/// What waits for this message, as far as the consumer `id` is concerned. `None` if it takes more
/// steps to tell.
pub(super) fn holdup(
    id: ConsumerRef,
    consumers: &FxHashMap<ConsumerRef, Consumer>,
    queue: &Queue,
    place: Place,
    envelope: &Envelope,
    selector_work: &mut SelectorWork,
) -> Option<Holdup> {
    if envelope.message().group().is_some() {
        return Some(Holdup::ItsGroup);
    }
    let keeps_order = consumers.get(&id).is_some_and(|own| own.redelivery.keep_order)
        && queue.backlog.failures.get(&place).is_some_and(|failure| !failure.is_snooze);
    // A dead letter is retried for ever, so whatever waited for it would too.
    if !keeps_order || queue.takes_dead_letters {
        return Some(Holdup::Nothing);
    }
    let others = queue.consumers.iter().filter(|other| **other != id);
    for other in others.filter_map(|other| consumers.get(other)).filter(|one| !one.closed) {
        if selector_work.selects(other.selector.as_ref(), place.seq(), envelope)? {
            return Some(Holdup::Nothing);
        }
    }
    Some(if queue.backlog.has_groups { Holdup::ItsGroup } else { Holdup::Everything })
}

impl Engine {
    /// Makes a message that has just failed, or been snoozed, wait. The journal is told if it
    /// `is_stored`.
    pub(super) fn back_off(
        &mut self,
        id: QueueId,
        place: Place,
        is_stored: bool,
        wait: Duration,
        outcome: &Outcome,
    ) {
        let error = if let Outcome::Failed(error) = outcome { Some(error.as_str()) } else { None };
        let had_failed = self.forget_failure(id, place, is_stored);
        if wait.is_zero() && error.is_none() && !had_failed {
            return;
        }
        let error = error.map(|error| {
            let shortened = (0..=LONGEST_ERROR_BYTES).rev().find_map(|end| error.get(..end));
            shortened.unwrap_or_default().into()
        });
        let (not_before, wait) = (self.now.steady_after(wait), millis(wait));
        let (retry_at, is_snooze) =
            (self.now.wall.saturating_add(wait), matches!(outcome, Outcome::Snooze(_)));
        let failure = Failure { not_before, retry_at, wait, error, is_snooze };
        if is_stored {
            self.log.write(&failure.record(id, place));
        }
        self.remember_failure(id, place, is_stored, failure);
    }

    /// Has a message that is backing off wait no longer. It keeps its last error.
    pub(super) fn cut_backoff_short(&mut self, id: QueueId, place: Place, is_stored: bool) {
        let Some(failure) =
            self.queues.get_mut(&id).and_then(|queue| queue.backlog.failures.get_mut(&place))
        else {
            return;
        };
        (failure.not_before, failure.retry_at, failure.wait) = (self.now.steady, self.now.wall, 0);
        if is_stored {
            self.log.write(&failure.record(id, place));
        }
        self.end_backoff(id, place);
    }

    pub(super) fn remember_failure(
        &mut self,
        id: QueueId,
        place: Place,
        is_stored: bool,
        failure: Failure,
    ) {
        let Some(queue) = self.queues.get_mut(&id).asserted() else { return };
        if failure.not_before > self.now.steady {
            self.timers.steady.add(failure.not_before, Timer::Backoff(id, place));
        }
        if is_stored {
            self.store.failure_bytes += failure.record_bytes();
        }
        queue.backlog.failures.insert(place, failure);
    }

    /// False if the message had no failure to forget.
    pub(super) fn forget_failure(&mut self, id: QueueId, place: Place, is_stored: bool) -> bool {
        let backlog = self.queues.get_mut(&id).map(|queue| &mut queue.backlog);
        let Some(failure) = backlog.and_then(|backlog| backlog.failures.remove(&place)) else {
            return false;
        };
        if is_stored {
            self.store.failure_bytes -= failure.record_bytes();
        }
        self.end_backoff(id, place);
        true
    }

    /// Has the consumers look again at the message, and at whatever they left waiting for it.
    pub(super) fn end_backoff(&mut self, id: QueueId, place: Place) {
        for consumer in self.queues.get(&id).into_iter().flat_map(|queue| &queue.consumers) {
            if let Some(consumer) = self.consumers.get_mut(consumer) {
                consumer.cursor.resume_from(place);
            }
        }
        self.wake_all(id);
    }
}
