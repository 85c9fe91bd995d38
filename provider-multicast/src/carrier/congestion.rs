//! How many blocks a link may have in flight, and how long an answer takes.
//!
//! Halving the window at every loss would leave a link that drops 5% at random with five blocks a
//! round trip. So only a round that loses more than an eighth is taken for congestion.

use super::inbound::STATUS_DELAY;
use crate::time::MILLISECOND;
use crate::wire::WIDEST_WINDOW;

const FIRST_WINDOW: usize = 32;
const NARROWEST_WINDOW: usize = 16;
/// A round has at least this many blocks, so that a few unlucky ones do not decide.
const SHORTEST_ROUND: usize = 64;
const FIRST_ROUND_TRIP: u64 = 10 * MILLISECOND;
const LONGEST_PROBE_WAIT: u64 = 250 * MILLISECOND;

pub(super) struct Congestion {
    pub(super) window: usize,
    has_been_congested: bool,
    arrived: usize,
    lost: usize,
}

impl Default for Congestion {
    fn default() -> Self {
        Self { window: FIRST_WINDOW, has_been_congested: false, arrived: 0, lost: 0 }
    }
}

impl Congestion {
    pub(super) fn note(&mut self, arrived: usize, lost: usize) {
        (self.arrived, self.lost) = (self.arrived + arrived, self.lost + lost);
        let judged = self.arrived + self.lost;
        if judged < self.window.max(SHORTEST_ROUND) {
            return;
        }
        let is_congested = self.lost * 8 > judged;
        self.has_been_congested |= is_congested;
        let window = match (is_congested, self.has_been_congested) {
            (true, _) => self.window / 2,
            (false, true) => self.window + self.window / 4,
            (false, false) => self.window * 2,
        };
        self.window = window.clamp(NARROWEST_WINDOW, WIDEST_WINDOW);
        (self.arrived, self.lost) = (0, 0);
    }
}

/// A smoothed round trip and its deviation, weighted as in TCP.
#[derive(Default)]
pub(super) struct RoundTrip(Option<(u64, u64)>);

impl RoundTrip {
    pub(super) fn note(&mut self, sample: u64) {
        let (mean, deviation) = self.0.unwrap_or((sample, sample / 2));
        self.0 = Some(((7 * mean + sample) / 8, (3 * deviation + mean.abs_diff(sample)) / 4));
    }

    /// How long a block can be under way without being late.
    pub(super) fn patience(&self) -> u64 {
        self.0.map_or(FIRST_ROUND_TRIP, |(mean, deviation)| mean + 2 * deviation)
    }

    /// How long to wait for a status, after this many probes that brought none.
    pub(super) fn probe_wait(&self, probes: u32) -> u64 {
        ((self.patience() + STATUS_DELAY) << probes.min(8)).min(LONGEST_PROBE_WAIT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn window_after_losing(percent: usize) -> usize {
        let mut congestion = Congestion::default();
        (0..200).for_each(|_| congestion.note(100 - percent, percent));
        congestion.window
    }

    #[test]
    fn light_loss_leaves_the_window_wide_and_heavy_loss_narrows_it() {
        assert_eq!([0, 5].map(window_after_losing), [WIDEST_WINDOW; 2]);
        assert_eq!(window_after_losing(20), NARROWEST_WINDOW);
    }
}
