//! Cancelling delayed messages and changing schedules, at once or in the session's transaction.

use super::settlement::confirmed;
use super::shared::SessionCore;
use super::unsettled::OpenTransaction;
use crate::runtime::random_bytes;
use crate::seam::{Command, Outgoing, Reply, ScheduleChange};
use crate::{AckMode, Capability, Destination, Error, ErrorKind, Result, Schedule, StoredSchedule};

impl SessionCore {
    pub(crate) async fn cancel_delayed(
        &self,
        destination: &Destination,
        key: &str,
    ) -> Result<bool> {
        self.reschedule(ScheduleChange::Cancel {
            destination: destination.clone(),
            key: key.into(),
        })
        .await
    }

    pub(crate) async fn put_schedule(&self, schedule: Schedule) -> Result<()> {
        let (schedule, origin) = (Box::new(schedule), random_bytes()?);
        self.reschedule(ScheduleChange::Put { schedule, origin }).await.map(drop)
    }

    pub(crate) async fn remove_schedule(&self, name: &str) -> Result<bool> {
        self.reschedule(ScheduleChange::Remove { name: name.into() }).await
    }

    pub(crate) async fn schedules(&self) -> Result<Vec<StoredSchedule>> {
        self.check_open()?;
        self.connection.require(Capability::Schedules)?;
        let mut all: Vec<StoredSchedule> = Vec::new();
        loop {
            let after = all.last().map(|last| last.schedule.name.clone());
            match self.call(Command::ReadSchedules { after }).await? {
                Reply::Schedules(page) if page.is_empty() => return Ok(all),
                Reply::Schedules(page) => all.extend(page),
                _ => return Err(Reply::unexpected("a read of schedules")),
            }
        }
    }

    /// False if there was nothing to cancel or remove.
    async fn reschedule(&self, change: ScheduleChange) -> Result<bool> {
        if self.mode != AckMode::Transacted {
            self.check_open()?;
            self.connection.rules().check_schedule_change(&change)?;
            return self.ask_to_reschedule(&change, false).await;
        }
        self.check_in_control()?;
        let doom = |cause: &Error| self.unsettled.lock().transaction.doom(cause);
        let if_dropped = scopeguard::guard((), |()| {
            let cause = Error::new(ErrorKind::IllegalState, "one of its calls was cancelled");
            doom(&cause.with_retryable(true));
        });
        let added = self.add_to_transaction(change).await;
        scopeguard::ScopeGuard::into_inner(if_dropped);
        added.inspect_err(doom)
    }

    async fn add_to_transaction(&self, change: ScheduleChange) -> Result<bool> {
        self.connection.rules().check_schedule_change(&change)?;
        let is_stored = matches!(change, ScheduleChange::Put { .. })
            || self.ask_to_reschedule(&change, true).await?;
        let transaction = &mut self.unsettled.lock().transaction;
        let is_stored = is_stored && !transaction.rescheduled.contains(&change);
        let was_own = undo_own(transaction, &change);
        if is_stored || matches!(change, ScheduleChange::Put { .. }) {
            transaction.charge(|size| size.with_change(change.footprint()), &self.connection)?;
            transaction.rescheduled.push(change);
        }
        Ok(is_stored || was_own)
    }

    async fn ask_to_reschedule(&self, change: &ScheduleChange, dry_run: bool) -> Result<bool> {
        loop {
            let answer =
                self.call(Command::Reschedule { change: Box::new(change.clone()), dry_run });
            match if dry_run { answer.await } else { confirmed(answer).await }? {
                Reply::AskAgain => {}
                reply => return Ok(!matches!(reply, Reply::Absent)),
            }
        }
    }
}

/// Takes back what the transaction itself has sent or put under the name that `change` deletes, and
/// says whether there was any.
fn undo_own(transaction: &mut OpenTransaction, change: &ScheduleChange) -> bool {
    let OpenTransaction { sends, rescheduled, .. } = transaction;
    let before = sends.len() + rescheduled.len();
    match change {
        ScheduleChange::Cancel { destination, key } => {
            sends.retain(|Outgoing { envelope, replaces, .. }| {
                let headers = envelope.headers();
                !(*replaces
                    && headers.delivery_time > headers.timestamp
                    && headers.destination == *destination
                    && envelope.message().delay_key() == Some(key))
            });
        }
        ScheduleChange::Remove { name } => rescheduled.retain(
            |own| !matches!(own, ScheduleChange::Put { schedule, .. } if schedule.name == *name),
        ),
        ScheduleChange::Put { .. } => {}
    }
    sends.len() + rescheduled.len() < before
}
