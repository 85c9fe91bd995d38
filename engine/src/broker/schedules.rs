//! Storing schedules, and sending their messages. A message and its schedule's next time share a
//! batch, so each occurrence is sent once.

use jms_core::Result;
use jms_core::backend::refusals::cancelled_too_late;
use jms_core::backend::{Answer, Reply, ScheduleChange};

use super::Engine;
use crate::format::Record;
use crate::state::backlog::SCAN_LIMIT;
use crate::state::clients::ask_again_later;
use crate::state::operation::{Obstacle, Targets};
use crate::state::schedules::{Occurrence, Schedules, record_bytes_of};
use crate::state::selector_work::Subject;
use crate::time::millis;

/// A cron line can take a while to search.
const OCCURRENCES_PER_STEP: usize = SCAN_LIMIT / 16;

impl Engine {
    pub(super) fn reschedule(&mut self, change: &ScheduleChange, dry_run: bool) -> Result<Answer> {
        let changes = std::slice::from_ref(change);
        self.schedules.check_room(changes)?;
        let is_found = match change {
            ScheduleChange::Cancel { destination, key } => {
                self.delayed_under(destination, key).is_some()
            }
            ScheduleChange::Remove { name } => self.schedules.get(name).is_some(),
            ScheduleChange::Put { .. } => true,
        };
        if !dry_run {
            let bytes = Schedules::bytes_to_write(changes);
            if self.log.is_enabled() && !self.log.find_room(bytes, self.now.steady) {
                if self.log.was_just_full(self.now.steady) {
                    return Err(Obstacle::Journal.into_error());
                }
                return Ok(ask_again_later(&mut self.askers));
            }
            self.apply_schedule_change(change);
        } else if is_found {
            return Ok(Answer::Now(Ok(Reply::Done)));
        }
        Ok(self.log.answer_when_safe(Ok(if is_found { Reply::Done } else { Reply::Absent })))
    }

    /// For a commit. Adds the queues in which the changes make room to `freed`.
    pub(super) fn check_schedule_changes(
        &self,
        changes: &[ScheduleChange],
        freed: &mut Targets,
    ) -> Result<()> {
        for change in changes {
            let ScheduleChange::Cancel { destination, key } = change else { continue };
            let (target, _) = self
                .delayed_under(destination, key)
                .ok_or_else(|| cancelled_too_late(destination, key))?;
            freed.extend(Some(target).filter(|target| !freed.contains(target)));
        }
        self.schedules.check_room(changes)
    }

    pub(super) fn apply_schedule_change(&mut self, change: &ScheduleChange) {
        match change {
            ScheduleChange::Cancel { destination, key } => {
                self.cancel_delayed(destination, key);
            }
            ScheduleChange::Put { schedule, origin } => {
                self.schedules.put(schedule, *origin, self.now, &mut self.log)
            }
            ScheduleChange::Remove { name } => {
                if self.schedules.remove(name) {
                    self.log.write(&Record::Unscheduled { name });
                }
            }
        }
        self.update_calendar();
    }

    pub(super) fn send_occurrences(&mut self) {
        self.schedules.notice_jump(self.now);
        for _ in 0..OCCURRENCES_PER_STEP {
            let Some(name) = self.schedules.first_due(self.now.wall) else { return };
            match self.schedules.occurrence_of(&name, self.now.wall) {
                Some(Occurrence::Skip(last)) => self.schedules.advance(&name, last, &mut self.log),
                Some(Occurrence::Send(scheduled, envelope)) => {
                    let own_bytes =
                        self.schedules.get(&name).map_or(0, |one| record_bytes_of(&one.schedule));
                    let sent = if self.log.is_enabled()
                        && !self.log.find_room(3 * own_bytes, self.now.steady)
                    {
                        Err(Obstacle::Journal)
                    } else {
                        self.send_own(Subject::arriving(&envelope), envelope.clone(), &[])
                    };
                    match sent {
                        Ok(()) => self.schedules.advance(&name, scheduled, &mut self.log),
                        Err(obstacle) => {
                            let due = self.now.wall + millis(self.pause_for(&obstacle));
                            if let Some(planned) = self.schedules.look_again_at(&name, due) {
                                planned.evaluating = (obstacle == Obstacle::Selectors)
                                    .then_some((scheduled, envelope));
                            }
                        }
                    }
                }
                None => return,
            }
            self.log.end_step(self.now.steady);
        }
    }
}
