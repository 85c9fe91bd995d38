//! The time, as the engine is told it.

use std::time::Duration;

/// One moment on two clocks, in milliseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Now {
    /// Since the Unix epoch. Expiry and delivery times use it, as they outlive the process.
    pub wall: u64,
    /// Since any start, and never backwards. Waits use it, so that setting the clock does not
    /// stretch or cut them.
    pub steady: u64,
}

impl Now {
    /// The first steady time by which `wait` has surely passed, given that `steady` rounds down.
    pub(crate) fn steady_after(self, wait: Duration) -> u64 {
        self.steady.saturating_add(millis(wait)).saturating_add(u64::from(!wait.is_zero()))
    }
}

pub(crate) fn millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos().div_ceil(1_000_000)).unwrap_or(u64::MAX)
}
