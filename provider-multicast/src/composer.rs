//! Rejoins one link's blocks into frames.

use crate::wire::{Frame, LARGEST_FRAME_BYTES, LENGTH_BYTES, Malformed};

/// What is kept of a buffer that a large message has stretched.
const RESTING_BYTES: usize = 128 << 10;

#[derive(Debug, Default)]
pub(crate) struct Composer {
    /// Grows only by what has arrived, whatever length a frame claims.
    unfinished: Vec<u8>,
}

impl Composer {
    /// Takes the next block, and gives each frame that it completes. An error ends the link.
    #[inline]
    pub(crate) fn push(
        &mut self,
        block: &[u8],
        mut give: impl FnMut(Frame),
    ) -> Result<(), Malformed> {
        self.unfinished.extend_from_slice(block);
        let mut rest = &self.unfinished[..];
        while let Some((length, after)) = rest.split_first_chunk::<LENGTH_BYTES>() {
            let length = u32::from_le_bytes(*length) as usize;
            if length > LARGEST_FRAME_BYTES {
                return Err(Malformed);
            }
            let Some((frame, after)) = after.split_at_checked(length) else { break };
            give(Frame::read(frame)?);
            rest = after;
        }
        let used = self.unfinished.len() - rest.len();
        if used > 0 {
            self.unfinished.drain(..used);
            self.unfinished.shrink_to(RESTING_BYTES);
        }
        Ok(())
    }
}
