//! The time, as the state machines are told it. Every time and wait here is in microseconds.

use std::time::Duration;

pub(crate) const MILLISECOND: u64 = 1000;
pub(crate) const SECOND: u64 = 1000 * MILLISECOND;

/// One moment on two clocks.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Moment {
    /// Since the Unix epoch.
    pub(crate) wall: u64,
    /// Since any start, and never backwards.
    pub(crate) steady: u64,
}

impl From<Moment> for jms_engine::Now {
    fn from(moment: Moment) -> Self {
        Self { wall: moment.wall / MILLISECOND, steady: moment.steady / MILLISECOND }
    }
}

/// Leaves room to add any two.
pub(crate) fn micros(duration: Duration) -> u64 {
    u64::try_from(duration.as_micros()).unwrap_or(u64::MAX).min(u64::MAX / 4)
}

pub(crate) fn earliest(times: impl IntoIterator<Item = Option<u64>>) -> Option<u64> {
    times.into_iter().flatten().min()
}
