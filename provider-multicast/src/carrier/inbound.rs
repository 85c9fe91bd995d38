//! The receiving half of a link: puts blocks in order, and says when a status is due.

use std::collections::VecDeque;

use crate::composer::Composer;
use crate::time::MILLISECOND;
use crate::wire::{Frame, Malformed, WIDEST_WINDOW};

/// How long blocks go unacknowledged when the sender has not asked.
pub(super) const STATUS_DELAY: u64 = 2 * MILLISECOND;
const BLOCKS_PER_STATUS: usize = WIDEST_WINDOW / 8;

#[derive(Default)]
pub(super) struct Inbound {
    /// The first block that has not come.
    pub(super) next: u64,
    /// From `next` on, the blocks that came early. It ends with one that did.
    early: VecDeque<Option<Box<[u8]>>>,
    composer: Composer,
    unreported: usize,
    pub(super) status_due: Option<u64>,
}

impl Inbound {
    /// Gives the frames that the block completes. False if it has come before.
    #[inline]
    pub(super) fn accept(
        &mut self,
        now: u64,
        (number, block): (u32, &[u8]),
        is_urgent: bool,
        mut give: impl FnMut(Frame),
    ) -> Result<bool, Malformed> {
        let offset = number.wrapping_sub(self.next as u32) as usize;
        let is_new = offset < WIDEST_WINDOW && !matches!(self.early.get(offset), Some(Some(_)));
        let opens_gap = offset > self.early.len();
        self.unreported += 1;
        let is_pressing = is_urgent || opens_gap || self.unreported >= BLOCKS_PER_STATUS;
        self.report_by(if is_pressing { now } else { now + STATUS_DELAY });
        if !is_new {
            return Ok(false);
        }
        if offset > 0 {
            self.early.resize(self.early.len().max(offset + 1), None);
            self.early[offset] = Some(block.into());
            return Ok(true);
        }
        self.composer.push(block, &mut give)?;
        self.early.pop_front();
        self.next += 1;
        while let Some(block) = self.early.front_mut().and_then(Option::take) {
            self.composer.push(&block, &mut give)?;
            self.early.pop_front();
            self.next += 1;
        }
        Ok(true)
    }

    pub(super) fn report_by(&mut self, time: u64) {
        self.status_due = Some(self.status_due.map_or(time, |due| due.min(time)));
    }

    /// The bits of a status, which this counts as sent.
    pub(super) fn report(&mut self) -> Vec<u8> {
        (self.unreported, self.status_due) = (0, None);
        let mut bits = vec![0; self.early.len().div_ceil(8)];
        for (offset, _) in self.early.iter().enumerate().filter(|(_, block)| block.is_some()) {
            bits[offset / 8] |= 1 << (offset % 8);
        }
        bits
    }
}
