//! The real time.

use std::time::{Duration, Instant, SystemTime};

use crate::Now;

/// Reading a clock is a large part of a send, so the wall clock is read only this often. It lags by
/// at most this, which can make a delivery or an expiry late but never early.
const WALL_REFRESH: Duration = Duration::from_micros(200);

pub(super) struct Clock {
    start: Instant,
    refresh_at: Instant,
    now: Now,
}

impl Clock {
    pub(super) fn new() -> Self {
        let start = Instant::now();
        Self { start, refresh_at: start, now: Now::default() }
    }

    pub(super) fn now(&mut self) -> Now {
        let instant = Instant::now();
        if instant >= self.refresh_at {
            let millis = |elapsed: Duration| u64::try_from(elapsed.as_millis()).unwrap_or(u64::MAX);
            let wall = millis(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
            self.now = Now { wall, steady: millis(instant - self.start) };
            // Never past the next millisecond, so that the steady time is exact.
            let next_tick = self.start + Duration::from_millis(self.now.steady + 1);
            self.refresh_at = next_tick.min(instant + WALL_REFRESH);
        }
        self.now
    }

    /// `None` for a time too far off to name.
    pub(super) fn instant_of(&self, steady: u64) -> Option<Instant> {
        self.start.checked_add(Duration::from_millis(steady))
    }
}
