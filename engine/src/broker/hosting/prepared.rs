//! Taken messages that are frozen until a transaction in another engine has ended.
//!
//! A prepared acknowledgement outlives its session, deadlines, expiry and restarts. Without it, the other engine could
//! commit and crash, and the message would be delivered again although its effects stand.

use jms_core::Result;
use jms_core::backend::refusals::{deadline_exceeded, gone};
use jms_core::backend::{Outcome, SessionId, Tag};

use crate::broker::Engine;
use crate::state::backlog::Aside;
use crate::state::clients::Held;
use crate::state::hosting::Prepared;
use crate::state::ids::{ConnectionId, PRIORITIES, Place, QueueId, SessionRef};
use crate::state::invariant::Invariant;

const NOTE_PREFIX: &str = "pin/";

impl Engine {
    /// Freezes messages that a session holds, under a new name. If it does not hold them all, the
    /// rest are returned as failed.
    pub fn prepare(
        &mut self,
        connection: ConnectionId,
        session: SessionId,
        tags: &[Tag],
        name: &str,
    ) -> Result<()> {
        self.check_healthy()?;
        let id = SessionRef(connection, session);
        let session = self.sessions.get_mut(&id).ok_or_else(|| gone("session"))?;
        if !tags.iter().all(|tag| session.held.get(tag.0).is_some())
            || self.hosting.prepared.contains_key(name)
        {
            self.settle_all(id, tags, &Outcome::Retry);
            return Err(deadline_exceeded());
        }
        let held: Vec<Held> = tags.iter().filter_map(|tag| session.held.remove(tag.0)).collect();
        let stored = held.iter().filter(|one| self.target_in(one.queue, &one.envelope).stored);
        let note: Vec<u8> =
            stored.flat_map(|one| [one.queue.0, one.place.0]).flat_map(u64::to_le_bytes).collect();
        if !note.is_empty() {
            self.put_note(&format!("{NOTE_PREFIX}{name}"), Some(&note));
        }
        self.hosting.prepared.insert(name.to_owned(), Prepared::Held(held));
        Ok(())
    }

    /// The names of the prepared acknowledgements.
    pub fn prepared(&self) -> impl Iterator<Item = &str> {
        self.hosting.prepared.keys().map(String::as_str)
    }

    /// Consumes a prepared acknowledgement's messages if its transaction committed, and returns them as failed if not.
    pub fn resolve_prepared(&mut self, name: &str, committed: bool) {
        let outcome = if committed { Outcome::Acknowledge } else { Outcome::Retry };
        match self.hosting.prepared.remove(name) {
            Some(Prepared::Held(all)) => {
                all.into_iter().for_each(|one| self.settle_one(one, &outcome))
            }
            Some(Prepared::Restored(all)) => {
                all.into_iter()
                    .for_each(|(queue, place)| self.settle_restored(queue, place, committed));
            }
            None => {}
        }
        self.put_note(&format!("{NOTE_PREFIX}{name}"), None);
    }

    fn settle_restored(&mut self, id: QueueId, place: Place, committed: bool) {
        let Some(queue) = self.queues.get_mut(&id).asserted() else { return };
        let Some(Aside { entry, .. }) = queue.backlog.aside.remove(place.0).asserted() else {
            return;
        };
        if committed || queue.ended {
            return self.consume(id, &entry);
        }
        let deliveries = queue.backlog.count_failure(place);
        queue.backlog.record_deliveries(id, place, deliveries, &mut self.log);
        self.make_ready(id, entry);
    }

    pub(in crate::broker) fn restore_prepared(&mut self) {
        for (name, note) in self.hosting.notes.with_prefix(NOTE_PREFIX) {
            let numbers: Vec<u64> =
                note.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
            let mut prepared = Vec::new();
            for &[queue, place] in numbers.as_chunks().0 {
                let (id, place) = (QueueId(queue), Place(place));
                if place.rank() < PRIORITIES
                    && let Some(queue) = self.queues.get_mut(&id)
                    && let Some(entry) = queue.backlog.remove_unheld(place)
                {
                    queue.backlog.aside.insert(Aside { entry, held: true });
                    prepared.push((id, place));
                }
            }
            self.hosting.prepared.insert(name.to_owned(), Prepared::Restored(prepared));
        }
    }
}
