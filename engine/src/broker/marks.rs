//! What the journal is told about deliveries, so that no repeat after a crash goes unflagged.
//!
//! A sync for each hand-over would halve the speed. Instead a mark runs ahead of the consumers,
//! riding on other syncs, and recovery flags whatever lies under it. Only those messages have each
//! later hand-over counted on disk first, so one that kills its process is dead-lettered in the end.

use super::Engine;
use super::backlog::Mark;
use super::ids::{LaneId, PRIORITIES, Place};
use super::log::{Effect, Log};
use crate::format::Record;

/// The most undelivered messages of a priority that a mark covers, unless a selector skips some.
const LEAD: usize = 1024;

impl Engine {
    /// Covers a new message in its own batch if a consumer will soon want it, to save a second sync.
    pub(super) fn mark_arrival(&mut self, id: LaneId, place: Place) {
        let Some(lane) = self.lanes.get_mut(&id) else { return };
        if lane.open_consumers > 0 && lane.backlog.usage.messages <= LEAD as u64 / 2 {
            let mark = lane.backlog.mark_of(place);
            if place.seq() > mark.ahead {
                advance(mark, id, Place(place.0 + LEAD as u64 / 2), &mut self.log);
            }
        }
    }

    /// Whether the journal knows that this ready entry may be delivered. If not, it is told.
    pub(super) fn is_marked(&mut self, id: LaneId, place: Place) -> bool {
        let Some(lane) = self.lanes.get_mut(&id) else { return false };
        let mark = *lane.backlog.mark_of(place);
        if place.seq() > mark.ahead || mark.taken >= LEAD / 2 {
            let following = lane.backlog.ready.iter_from(place.0).map(|entry| entry.place);
            let (count, last) = following
                .take_while(|next| next.rank() == place.rank())
                .take(LEAD)
                .fold((0, place), |(count, _), next| (count + 1, next));
            // Sequence numbers are unique, so this many more of them cover no more messages.
            let up_to = Place(last.0 + (LEAD - count) as u64);
            advance(lane.backlog.mark_of(place), id, up_to, &mut self.log);
        }
        let is_marked = place.seq() <= mark.safe;
        if is_marked {
            lane.backlog.mark_of(place).taken += 1;
        } else {
            self.log.hurry();
        }
        is_marked
    }

    /// Whether the journal has counted the next hand-over of this suspect entry. If not, it counts
    /// it, and those of the next suspects too, up to `batch` in all.
    pub(super) fn is_counted(&mut self, id: LaneId, place: Place, batch: usize) -> bool {
        let Some(backlog) = self.lanes.get(&id).map(|lane| &lane.backlog) else { return false };
        let history = backlog.history_of(place);
        if history.recorded > history.deliveries && history.recorded_in <= self.log.safe {
            return true;
        }
        let following = backlog.ready.iter_from(place.0).take(batch);
        let counts: Vec<_> = following
            .take_while(|entry| backlog.is_suspect(entry))
            .map(|entry| {
                (entry.place, backlog.history_of(entry.place).deliveries.saturating_add(1))
            })
            .collect();
        counts.into_iter().for_each(|(place, count)| self.record_deliveries(id, place, count));
        self.log.hurry();
        false
    }

    pub(super) fn record_deliveries(&mut self, id: LaneId, place: Place, count: u32) {
        let Some(lane) = self.lanes.get_mut(&id) else { return };
        let history = lane.backlog.history.entry(place).or_default();
        if history.recorded != count {
            (history.recorded, history.recorded_in) = (count, self.log.open_batch());
            self.log.write(&deliveries_record(id, place, count));
        }
    }

    /// Flags a held message, in a way that outlasts a clean close. False if it was in doubt already.
    pub(super) fn cast_doubt_on(&mut self, id: LaneId, place: Place) -> bool {
        let Some(backlog) = self.lanes.get_mut(&id).map(|lane| &mut lane.backlog) else {
            return false;
        };
        let Some(entry) = backlog.aside.get(place.0).map(|aside| &aside.entry) else {
            return false;
        };
        if backlog.is_suspect(entry) || backlog.history_of(place).is_in_doubt {
            return false;
        }
        if entry.is_stored() {
            self.log.write(&doubt_record(id, place));
        }
        backlog.history.entry(place).or_default().is_in_doubt = true;
        true
    }

    /// For a clean close, when every delivery is accounted for.
    pub(super) fn retract_marks(&mut self) {
        for id in self.lane_ids() {
            let Some(lane) = self.lanes.get_mut(&id) else { continue };
            for (rank, mark) in
                lane.backlog.marks.iter_mut().flat_map(|all| all.iter_mut().enumerate())
            {
                if mark.ahead > 0 {
                    *mark = Mark { suspect: mark.suspect, ..Mark::default() };
                    self.log.write(&mark_record(id, rank, mark));
                }
            }
            let counted_ahead =
                lane.backlog.history.iter().filter(|(_, one)| one.recorded > one.deliveries);
            let mut counts: Vec<_> =
                counted_ahead.map(|(place, one)| (*place, one.deliveries)).collect();
            counts.sort_unstable();
            counts.into_iter().for_each(|(place, count)| self.record_deliveries(id, place, count));
        }
    }
}

fn advance(mark: &mut Mark, lane: LaneId, up_to: Place, log: &mut Log) {
    mark.taken = 0;
    if up_to.seq() > mark.ahead {
        mark.ahead = up_to.seq();
        log.write(&mark_record(lane, up_to.rank(), mark));
        log.eventually(Effect::Mark { lane, up_to });
    }
}

pub(super) fn write_marks(lane: LaneId, marks: &[Mark; PRIORITIES], log: &mut Log) {
    for (rank, mark) in
        marks.iter().enumerate().filter(|(_, mark)| mark.suspect.max(mark.ahead) > 0)
    {
        log.write(&mark_record(lane, rank, mark));
    }
}

fn mark_record(lane: LaneId, rank: usize, mark: &Mark) -> Record<'static> {
    let priority = Place::in_rank(rank, 0).priority();
    Record::Mark { lane: lane.0, priority, suspect: mark.suspect, ahead: mark.ahead }
}

pub(super) fn doubt_record(lane: LaneId, place: Place) -> Record<'static> {
    Record::InDoubt { lane: lane.0, priority: place.priority(), seq: place.seq() }
}

pub(super) fn deliveries_record(lane: LaneId, place: Place, count: u32) -> Record<'static> {
    Record::Deliveries { lane: lane.0, priority: place.priority(), seq: place.seq(), count }
}
