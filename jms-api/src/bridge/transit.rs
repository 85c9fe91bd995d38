//! The batch that is under way, which outlives a connection to the target.

use std::mem;

use jms_core::{Error, Result, Session};

use super::fault::{Fault, Side, lacks_room};
use super::in_flight::{InFlight, Stage};
use super::inlet::Inlet;
use super::numbering::{self, Numbering, Stream, Ticket};
use super::outlet::Outlet;
use super::running::Status;

#[derive(Default)]
pub(super) struct Transit {
    pub(super) batch: Vec<InFlight>,
    stream: Option<Stream>,
    /// Those of abandoned batches. They stand in for a numbering where neither side can keep one.
    abandoned: Vec<Ticket>,
    /// Records at the target, of messages that the source has let go of.
    spent_records: Vec<String>,
    /// Whether the source had no room to delete records. Acknowledging alone always works.
    source_is_full: bool,
}

impl Transit {
    /// Gives up the batch, which the source will deliver again.
    pub(super) fn abandon(&mut self) {
        self.abandoned.extend(self.batch.drain(..).filter_map(|in_flight| in_flight.ticket));
        numbering::take_useless(&mut self.abandoned);
        self.stream = None;
    }

    /// The numbering is best at the source, where a record goes in the same step as its message.
    pub(super) async fn number(
        &mut self,
        inlet: &mut Inlet,
        outlet: &mut Outlet,
        status: &Status,
    ) -> Result<(), Fault> {
        let stream = match &mut self.stream {
            Some(stream) => stream,
            absent => absent.insert(Stream::new().map_err(Fault::Final)?),
        };
        let (side, session): (_, &mut dyn Session) = match (&mut inlet.records, outlet.records()) {
            (Some(session), _) => (Side::Source, &mut **session),
            (None, Some(session)) => (Side::Target, session),
            (None, None) => {
                numbering::hand_back(&mut self.abandoned, &mut self.batch);
                stream.number(&mut self.batch);
                return Ok(());
            }
        };
        let mut numbering = Numbering { session, prefix: &inlet.numbering_prefix };
        let entered = numbering.enter(&mut self.batch, stream).await;
        // Only forwarding can make room there.
        if side == Side::Source && lacks_room(&entered) {
            status.warn("the source has no room for records, so a kill now may repeat a batch");
            stream.number(&mut self.batch);
            return Ok(());
        }
        entered.map_err(|error| side.failed(error))
    }

    pub(super) async fn settle(&mut self, inlet: &mut Inlet, status: &Status) -> Result<(), Fault> {
        let mut records = numbering::keys_of(&self.batch, &inlet.numbering_prefix);
        // They count as abandoned until the source has answered.
        let abandoned_before = self.abandoned.len();
        self.abandoned
            .extend(self.batch.iter_mut().filter_map(|in_flight| in_flight.ticket.take()));
        let (mut forwarded, mut dead_lettered, mut stuck) = (0, 0, None);
        for InFlight { delivery, stage, .. } in mem::take(&mut self.batch) {
            let Stage::Refused(refusal) = stage else {
                forwarded += 1;
                continue;
            };
            let id = delivery.message_id().clone();
            let reason = format!("the bridge's target refused it: {refusal}");
            let moved = inlet.dead_letter(delivery, reason).await;
            if moved.map_err(|error| Side::Source.failed(error))? {
                status.warn(format_args!(
                    "{id} is dead-lettered, since the target refused it: {refusal}"
                ));
                dead_lettered += 1;
            } else {
                let description = format!(
                    "the target refuses {id}, which is in a dead-letter queue already, and stays \
                     there; move it away, or leave it out with a selector: {refusal}"
                );
                stuck.get_or_insert(Error::new(refusal.kind(), description));
            }
        }
        let is_here = inlet.records.is_some();
        let at_the_source = if is_here { mem::take(&mut records) } else { Vec::new() };
        let deleted = if mem::take(&mut self.source_is_full) { &[][..] } else { &at_the_source };
        let acknowledged = inlet.acknowledge(deleted).await;
        self.source_is_full = lacks_room(&acknowledged);
        acknowledged.map_err(|error| Side::Source.failed(error))?;
        self.abandoned.truncate(abandoned_before);
        self.spent_records.extend(records);
        status.count(|counters| {
            counters.forwarded += forwarded;
            counters.dead_lettered += dead_lettered;
            counters.batches += 1;
        });
        stuck.map_or(Ok(()), |error| Err(Fault::Final(error)))
    }

    pub(super) async fn strike_spent_records(
        &mut self,
        inlet: &Inlet,
        outlet: &mut Outlet,
    ) -> Result<(), Fault> {
        if let Some(session) = outlet.records().filter(|_| !self.spent_records.is_empty()) {
            let mut numbering = Numbering { session, prefix: &inlet.numbering_prefix };
            numbering
                .strike(&self.spent_records)
                .await
                .map_err(|error| Side::Target.failed(error))?;
        }
        self.spent_records.clear();
        Ok(())
    }
}
