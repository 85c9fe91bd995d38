//! The waits between attempts at something that keeps failing.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

const FIRST_WAIT: Duration = Duration::from_millis(20);

/// Waits that double. Each is cut by up to half at random, so that those whom one outage has cut
/// off do not all return at once.
#[derive(Debug)]
pub struct Backoff {
    waits: ExponentialBackoff,
    begins_at_once: bool,
}

impl Backoff {
    /// From `first` up to `longest`.
    pub fn between(first: Duration, longest: Duration) -> Self {
        let builder =
            ExponentialBuilder::new().with_min_delay(first / 2).with_max_delay(longest / 2);
        Self { waits: builder.with_jitter().without_max_times().build(), begins_at_once: false }
    }

    /// From a few milliseconds up to `longest`.
    pub fn up_to(longest: Duration) -> Self {
        Self::between(FIRST_WAIT, longest.max(FIRST_WAIT))
    }

    /// The same after a first retry with no wait, for a kept connection that may just have closed.
    pub fn at_once_then_up_to(longest: Duration) -> Self {
        Self { begins_at_once: true, ..Self::up_to(longest) }
    }

    /// The next wait, in whole milliseconds.
    pub fn next_wait(&mut self) -> Duration {
        if std::mem::take(&mut self.begins_at_once) {
            return Duration::ZERO;
        }
        Duration::from_millis(crate::runtime::millis_after(
            0,
            self.waits.next().unwrap_or_default(),
        ))
    }

    /// Sleeps for the next wait.
    pub async fn wait(&mut self) {
        let wait = self.next_wait();
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_double_and_stay_within_the_longest() {
        let mut backoff = Backoff::between(Duration::from_secs(2), Duration::from_secs(8));
        for most in [2000, 4000, 8000, 8000, 8000] {
            assert!((most / 2..=most).contains(&backoff.next_wait().as_millis()));
        }
    }
}
