//! Keeps the journal in proportion to what is live.
//!
//! Only the oldest segment is ever removed, after its live records have been written again at the
//! end. So an acknowledgement never disappears while the message that it cancels is still there.

use jms_core::Result;

use super::{EngineAccess, JournalWriter};
use crate::journal::Journal;

/// What one round copies when the store is quiet. Writers wait no longer than that takes.
const STEP_BYTES: u64 = 1 << 20;

pub(super) struct Compaction {
    /// The oldest segment is being emptied, and its messages below this number are done.
    next_seq: Option<u64>,
    /// Whether to look at the next segment without waiting for traffic.
    look_again: bool,
    /// Segments from here on hold only compaction's own copies, so copying them again gains nothing.
    fence: u32,
    /// Bytes written for clients since the whole journal was last compacted.
    traffic: u64,
}

impl Compaction {
    pub(super) fn new(journal: &Journal) -> Self {
        let (fence, traffic) = (journal.active_segment(), journal.used_bytes());
        Self { next_seq: None, look_again: false, fence, traffic }
    }

    pub(super) fn is_under_way(&self) -> bool {
        self.next_seq.is_some() || self.look_again
    }

    pub(super) fn note_traffic(&mut self, journal: &Journal, bytes: u64) {
        if bytes > 0 {
            self.fence = journal.active_segment();
            self.traffic += bytes;
        }
    }
}

impl JournalWriter {
    /// Copies at least twice what clients have just written, so that it keeps up with them.
    pub(super) fn compact_a_little(
        &mut self,
        engine: &mut impl EngineAccess,
        written: u64,
    ) -> Result<()> {
        if self.is_running_out() {
            return self
                .compact_everything_if_garbage(engine, self.options.reserve_slack / 4)
                .map(drop);
        }
        self.compaction.look_again = false;
        if self.compaction.next_seq.is_none() {
            if !self.is_oldest_worth_removing(engine) {
                return Ok(());
            }
            let oldest = self.journal.oldest_segment();
            if engine.step(|engine| engine.has_messages_in(oldest)) {
                self.archive_before_compacting(engine);
                self.compaction.look_again = self.archiving.is_passing();
            }
        }
        if self.compaction.look_again {
            Ok(())
        } else {
            self.empty_oldest(engine, STEP_BYTES.max(2 * written))
        }
    }

    /// For when the disk is too full for a send. False if too little could be gained.
    pub(super) fn reclaim_for_sends(&mut self, engine: &mut impl EngineAccess) -> Result<bool> {
        self.compact_everything_if_garbage(engine, self.journal.used_bytes() / 8)
    }

    fn is_oldest_worth_removing(&self, engine: &mut impl EngineAccess) -> bool {
        let (oldest, segment_bytes) = (self.journal.oldest_segment(), self.options.segment_bytes);
        if oldest >= self.compaction.fence {
            return false;
        }
        let (live, has_messages) =
            engine.step(|engine| (engine.live_bytes(), engine.has_messages_in(oldest)));
        let is_nearly_free = !has_messages && live.state <= segment_bytes / 4;
        is_nearly_free
            || self.journal.used_bytes() > 2 * (live.messages + live.state + segment_bytes)
    }

    /// Whether acknowledgements are about to use the space that copying a segment needs.
    fn is_running_out(&self) -> bool {
        self.journal.spare().is_some_and(|spare| {
            let largest = self.journal.segments().map(|segment| segment.bytes).max();
            spare < largest.unwrap_or(0) + self.options.reserve_slack / 2
        })
    }

    /// On a full disk the garbage is at the end of the log, so everything has to move to free it.
    fn compact_everything_if_garbage(
        &mut self,
        engine: &mut impl EngineAccess,
        least: u64,
    ) -> Result<bool> {
        let live = engine.step(|engine| engine.live_bytes());
        let garbage = self.journal.used_bytes().saturating_sub(live.messages + live.state);
        if self.compaction.traffic == 0 || garbage <= least {
            self.compaction.look_again = false;
            self.compaction.next_seq = None;
            return Ok(false);
        }
        self.journal.roll()?;
        engine.step(|engine| self.report_room(engine));
        let first_kept = self.journal.active_segment();
        while self.journal.oldest_segment() < first_kept {
            self.empty_oldest(engine, STEP_BYTES)?;
        }
        // What clients consumed meanwhile has left new garbage behind.
        let left = engine.step(|engine| engine.live_bytes()).messages;
        let consumed = live.messages.saturating_sub(left);
        (self.compaction.traffic, self.compaction.fence) = (consumed, first_kept);
        Ok(true)
    }

    /// Copies some of the oldest segment's messages forward, and removes it once none is left.
    fn empty_oldest(&mut self, engine: &mut impl EngineAccess, most_bytes: u64) -> Result<()> {
        let oldest = self.journal.oldest_segment();
        let next_seq = self.compaction.next_seq.get_or_insert(0);
        let mut locations = engine.step(|engine| engine.messages_in(oldest, next_seq, most_bytes));
        locations.sort_unstable();
        if !locations.is_empty() {
            self.journal.read(&locations, &mut |_, payload| {
                engine.step(|engine| engine.carry_message_forward(payload))
            })?;
            self.write(engine, true)?;
        }
        if engine.step(|engine| engine.has_messages_in(oldest)) {
            return Ok(());
        }
        engine.step(|engine| engine.carry_state_forward(oldest));
        // Also writes the acknowledgements that emptied the segment. They may belong to
        // transactions, whose sends would be lost if the segment went first.
        self.write(engine, true)?;
        self.journal.retire_oldest()?;
        (self.compaction.next_seq, self.compaction.look_again) = (None, true);
        Ok(())
    }
}
