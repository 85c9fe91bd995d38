//! What the journal is told about deliveries, so that no repeat after a crash goes unflagged.
//!
//! A sync for each hand-over would halve the speed. Instead a mark runs ahead of the consumers,
//! riding on other syncs, and recovery flags whatever lies under it. Only those messages have each
//! later hand-over counted on disk first, so one that kills its process is dead-lettered in the end.

use super::backlog::{Backlog, Mark};
use super::ids::{Place, QueueId};
use super::invariant::Invariant;
use super::log::{Effect, Log};
use crate::format::Record;

/// The most undelivered messages of a priority that a mark covers, unless a selector skips some.
const LEAD: usize = 1024;

impl Backlog {
    /// Covers a new message in its own batch if a consumer will soon want it, to save a second sync.
    pub(crate) fn mark_arrival(&mut self, id: QueueId, place: Place, log: &mut Log) {
        if self.usage.messages <= LEAD as u64 / 2 && place.seq() > self.mark_of(place).ahead {
            advance(self.mark_of(place), id, Place(place.0 + LEAD as u64 / 2), log);
        }
    }

    /// Whether the journal knows that this ready entry may be delivered. If not, it is told.
    pub(crate) fn is_marked(&mut self, id: QueueId, place: Place, log: &mut Log) -> bool {
        let mark = *self.mark_of(place);
        if place.seq() > mark.ahead || mark.taken >= LEAD / 2 {
            let following = self.ready.iter_from(place.0).map(|entry| entry.place);
            let (count, last) = following
                .take_while(|next| next.rank() == place.rank())
                .take(LEAD)
                .fold((0, place), |(count, _), next| (count + 1, next));
            // Sequence numbers are unique, so this many more of them cover no more messages.
            advance(self.mark_of(place), id, Place(last.0 + (LEAD - count) as u64), log);
        }
        let is_marked = place.seq() <= mark.safe;
        if is_marked {
            self.mark_of(place).taken += 1;
        } else {
            log.hurry();
        }
        is_marked
    }

    /// Whether the journal has counted the next hand-over of this suspect entry. If not, it counts
    /// it, and those of the next suspects too, up to `batch` in all.
    pub(crate) fn is_counted(
        &mut self,
        id: QueueId,
        place: Place,
        batch: usize,
        log: &mut Log,
    ) -> bool {
        let history = self.history_of(place);
        if history.recorded > history.deliveries && history.recorded_in <= log.safe {
            return true;
        }
        let following = self.ready.iter_from(place.0).take(batch);
        let counts: Vec<_> = following
            .take_while(|entry| self.is_suspect(entry))
            .map(|entry| (entry.place, self.history_of(entry.place).deliveries.saturating_add(1)))
            .collect();
        counts.into_iter().for_each(|(place, count)| self.record_deliveries(id, place, count, log));
        log.hurry();
        false
    }

    pub(crate) fn record_deliveries(
        &mut self,
        id: QueueId,
        place: Place,
        count: u32,
        log: &mut Log,
    ) {
        let history = self.history.entry(place).or_default();
        if history.recorded != count {
            (history.recorded, history.recorded_in) = (count, log.open_batch());
            log.write(&deliveries_record(id, place, count));
        }
    }

    /// Flags a held message, in a way that outlasts a clean close. False if it was in doubt already.
    pub(crate) fn cast_doubt_on(&mut self, id: QueueId, place: Place, log: &mut Log) -> bool {
        let Some(aside) = self.aside.get(place.0).asserted() else { return false };
        if self.is_suspect(&aside.entry) || self.history_of(place).is_in_doubt {
            return false;
        }
        if aside.entry.is_stored() {
            log.write(&doubt_record(id, place));
        }
        self.history.entry(place).or_default().is_in_doubt = true;
        true
    }

    /// For a clean close, when every delivery is accounted for.
    pub(crate) fn retract_marks(&mut self, id: QueueId, log: &mut Log) {
        let marks = self.marks.iter_mut().flat_map(|all| all.iter_mut().enumerate());
        for (rank, mark) in marks.filter(|(_, mark)| mark.ahead > 0) {
            *mark = Mark { suspect: mark.suspect, ..Mark::default() };
            log.write(&mark_record(id, rank, mark));
        }
        let counted_ahead = self.history.iter().filter(|(_, one)| one.recorded > one.deliveries);
        let mut counts: Vec<_> =
            counted_ahead.map(|(place, one)| (*place, one.deliveries)).collect();
        counts.sort_unstable();
        counts.into_iter().for_each(|(place, count)| self.record_deliveries(id, place, count, log));
    }

    /// Writes the marks again, for compaction.
    pub(crate) fn write_marks(&self, id: QueueId, log: &mut Log) {
        let marks = self.marks.iter().flat_map(|all| all.iter().enumerate());
        for (rank, mark) in marks.filter(|(_, mark)| mark.suspect.max(mark.ahead) > 0) {
            log.write(&mark_record(id, rank, mark));
        }
    }

    /// Writes again what is known of a message's deliveries, for compaction.
    pub(crate) fn write_history(&self, id: QueueId, place: Place, log: &mut Log) {
        let history = self.history_of(place);
        if history.recorded > 0 {
            log.write(&deliveries_record(id, place, history.recorded));
        }
        if history.is_in_doubt {
            log.write(&doubt_record(id, place));
        }
        self.failures.get(&place).inspect(|failure| log.write(&failure.record(id, place)));
        self.write_snoozes(id, place, log);
    }

    /// It follows the record of the message's wait.
    pub(crate) fn write_snoozes(&self, QueueId(queue): QueueId, place: Place, log: &mut Log) {
        let (priority, seq, count) =
            (place.priority(), place.seq(), self.history_of(place).snoozes);
        if count > 0 {
            let is_latest = self.failures.get(&place).is_some_and(|failure| failure.is_snooze);
            log.write(&Record::Snoozed { queue, priority, seq, count, is_latest });
        }
    }
}

fn advance(mark: &mut Mark, queue: QueueId, up_to: Place, log: &mut Log) {
    mark.taken = 0;
    if up_to.seq() > mark.ahead {
        mark.ahead = up_to.seq();
        log.write(&mark_record(queue, up_to.rank(), mark));
        log.eventually(Effect::Mark { queue, up_to });
    }
}

fn mark_record(queue: QueueId, rank: usize, mark: &Mark) -> Record<'static> {
    let priority = Place::in_rank(rank, 0).priority();
    Record::Mark { queue: queue.0, priority, suspect: mark.suspect, ahead: mark.ahead }
}

fn doubt_record(queue: QueueId, place: Place) -> Record<'static> {
    Record::InDoubt { queue: queue.0, priority: place.priority(), seq: place.seq() }
}

fn deliveries_record(queue: QueueId, place: Place, count: u32) -> Record<'static> {
    Record::Deliveries { queue: queue.0, priority: place.priority(), seq: place.seq(), count }
}
