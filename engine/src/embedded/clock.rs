//! The time: the system's, or that of a Tokio runtime whose clock a test has paused.

use std::time::{Duration, Instant};

use jms_core::internal::epoch_millis;
use tokio::runtime::Handle;

use crate::Now;

/// Reading a clock is a large part of a send, so the wall clock is read only this often. It lags by
/// at most this, which can make a delivery or an expiry late but never early.
const WALL_REFRESH: Duration = Duration::from_micros(200);

pub(super) struct Clock {
    start: Instant,
    /// The steady time at `start`.
    steady_at_start: u64,
    refresh_at: Instant,
    now: Now,
    paused: Option<PausedClock>,
}

/// The clock of a runtime, which moves only when its test lets it.
#[derive(Clone)]
pub(super) struct PausedClock {
    runtime: Handle,
    start: tokio::time::Instant,
    wall_at_start: u64,
}

fn whole_millis(elapsed: Duration) -> u64 {
    u64::try_from(elapsed.as_millis()).unwrap_or(u64::MAX)
}

impl PausedClock {
    /// The clock of the caller's runtime, if it stands still while the system's moves.
    pub(super) fn current() -> Option<Self> {
        let runtime = Handle::try_current().ok()?;
        let (start, real) = (tokio::time::Instant::now(), Instant::now());
        while Instant::now() == real {
            std::hint::spin_loop();
        }
        let is_paused = tokio::time::Instant::now() == start;
        is_paused.then(|| Self { runtime, start, wall_at_start: epoch_millis() })
    }

    pub(super) fn runtime(&self) -> &Handle {
        &self.runtime
    }

    fn now(&self) -> Now {
        let _inside = self.runtime.enter();
        let steady = whole_millis(self.start.elapsed());
        Now { wall: self.wall_at_start.saturating_add(steady), steady }
    }

    pub(super) async fn sleep_until(&self, steady: Option<u64>) {
        match steady.and_then(|steady| self.start.checked_add(Duration::from_millis(steady))) {
            Some(instant) => tokio::time::sleep_until(instant).await,
            None => std::future::pending().await,
        }
    }
}

impl Clock {
    pub(super) fn new() -> Self {
        let start = Instant::now();
        Self { start, steady_at_start: 0, refresh_at: start, now: Now::default(), paused: None }
    }

    pub(super) fn following(paused: Option<PausedClock>) -> Self {
        Self { paused, ..Self::new() }
    }

    pub(super) fn start(&self) -> Instant {
        self.start
    }

    pub(super) fn paused(&self) -> Option<PausedClock> {
        self.paused.clone()
    }

    /// Goes on in real time, from the last time that was read.
    pub(super) fn unpause(&mut self) {
        *self = Self { steady_at_start: self.now.steady, ..Self::new() };
    }

    pub(super) fn now(&mut self) -> Now {
        if let Some(paused) = &self.paused {
            self.now = paused.now();
            return self.now;
        }
        let instant = Instant::now();
        if instant >= self.refresh_at {
            let elapsed = whole_millis(instant - self.start);
            self.now = Now { wall: epoch_millis(), steady: self.steady_at_start + elapsed };
            // Never past the next millisecond, so that the steady time is exact.
            let next_tick = self.start + Duration::from_millis(elapsed + 1);
            self.refresh_at = next_tick.min(instant + WALL_REFRESH);
        }
        self.now
    }

    /// `None` for a time too far off to name.
    pub(super) fn instant_of(&self, steady: u64) -> Option<Instant> {
        self.start.checked_add(Duration::from_millis(steady.saturating_sub(self.steady_at_start)))
    }
}
