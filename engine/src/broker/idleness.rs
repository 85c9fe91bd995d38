//! Callers who wait until consumers, or the disk, have nothing left to do.

use jms_core::backend::refusals::gone;
use jms_core::backend::{Answer, Reply, Responder};
use jms_core::{Error, Result};

use super::Engine;
use crate::state::backlog::Failure;
use crate::state::clients::{Asker, Idler};
use crate::state::ids::ConsumerRef;
use crate::state::operation::Obstacle;

/// A caller that has given up does not say so. Past this many, the oldest is told to ask again.
const MOST_IDLERS: usize = 4096;

impl Engine {
    pub(super) fn await_idle(&mut self, idler: Idler) -> Answer {
        if self.idlers.len() >= MOST_IDLERS {
            let (_, oldest) = self.idlers.remove(0);
            self.reply(oldest, Ok(Reply::AskAgain));
        }
        let (responder, pending) = Responder::pair();
        self.idlers.push((idler, responder));
        Answer::Later(pending)
    }

    pub(super) fn answer_idlers(&mut self) {
        let mut last = None;
        for (idler, responder) in std::mem::take(&mut self.idlers) {
            let verdict = match last.take().filter(|(known, _)| *known == idler) {
                Some((_, verdict)) => verdict,
                None => match idler {
                    Idler::Consumer(id) => self.is_idle(id),
                    Idler::Disk => Ok(self.is_disk_idle()),
                },
            };
            match last.insert((idler, verdict)).1.clone() {
                Ok(false) => self.idlers.push((idler, responder)),
                verdict => self.reply(responder, verdict.map(|_| Reply::Done)),
            }
        }
    }

    /// For when the engine stops.
    pub(super) fn end_idlers(&mut self, error: &Error) {
        for (_, responder) in std::mem::take(&mut self.idlers) {
            self.reply(responder, Err(error.clone()));
        }
    }

    fn is_idle(&self, id: ConsumerRef) -> Result<bool> {
        let consumer = self.consumers.get(&id).filter(|consumer| !consumer.closed);
        let queue =
            consumer.and_then(|one| self.queues.get(&one.queue)).ok_or_else(|| gone("consumer"))?;
        let is_own = |other: &&ConsumerRef| other.0 == id.0;
        let own = || queue.consumers.iter().filter(is_own).filter_map(|id| self.consumers.get(id));
        let is_failed =
            |failure: &Failure| !failure.is_snooze && failure.not_before > self.now.steady;
        Ok(queue.waiting.iter().filter(is_own).count() == own().filter(|one| !one.closed).count()
            && own().all(|one| one.held == 0)
            && !queue.pace.iter().flat_map(|pace| &pace.line).any(|one| is_own(&one))
            && (queue.woken.is_none() && !queue.recheck_is_due
                || queue.backlog.ready.first().is_none())
            && !queue.backlog.has_unpublished()
            && !queue.backlog.failures.values().any(is_failed)
            && !self.timers.is_any_due(self.now)
            && !self.askers.iter().any(|asker| matches!(asker, Asker::Topic(_))))
    }

    fn is_disk_idle(&self) -> bool {
        let passing = [Obstacle::Journal, Obstacle::Selectors, Obstacle::Recall];
        !(self.log.is_awaited() || self.store.is_loading() || self.leases.has_deferred_commands())
            && self.readers.waiting.is_empty()
            && self.readers.seeks.is_empty()
            && passing.iter().all(|obstacle| self.parked.stopped_by(obstacle).is_empty())
    }
}
