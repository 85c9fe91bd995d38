//! How far a consumer may fetch ahead.
//!
//! It asks for messages one by one until it has shown that it is quick. Then it fetches what it
//! would get through in a moment, and gives that back as soon as it pauses. So a slow consumer
//! never sits on messages that another could have.

use std::time::Duration;

use tokio::time::Instant;

const MOMENT: Duration = Duration::from_millis(50);
/// Longer than a slow commit, since giving back is costly.
const PAUSE: Duration = Duration::from_millis(250);
/// Messages that come one by one before any is fetched ahead.
const PROOF: u32 = 32;
const MOST_BYTES: usize = 4 << 20;

#[derive(Default)]
pub(super) struct Pace {
    /// Messages since the last pause.
    streak: u32,
    /// A running mean of the time that the application spends on one.
    per_message: Duration,
    largest_bytes: usize,
    /// When it was last given messages, and how many.
    given: Option<(Instant, u32)>,
}

impl Pace {
    pub(super) fn note_fetch(&mut self, now: Instant) {
        let Some((at, count)) = self.given.take() else { return };
        if now - at >= PAUSE {
            *self = Self::default();
        } else {
            self.per_message = (self.per_message * 15 + (now - at) / count.max(1)) / 16;
        }
    }

    pub(super) fn note_given(&mut self, now: Instant, count: usize) {
        self.streak = self.streak.saturating_add(count as u32);
        self.given = Some((now, count as u32));
    }

    /// A message that the application did not want cost it no time.
    pub(super) fn note_skipped(&mut self) {
        self.streak = self.streak.saturating_add(1);
    }

    pub(super) fn note_size(&mut self, bytes: usize) {
        self.largest_bytes = self.largest_bytes.max(bytes);
    }

    pub(super) fn has_paused(&self, now: Instant) -> bool {
        self.given.is_none_or(|(at, _)| now - at >= PAUSE)
    }

    pub(super) fn window(&self, most: u32) -> u32 {
        let by_time = MOMENT.as_nanos() / self.per_message.as_nanos().max(1);
        let by_size = MOST_BYTES / self.largest_bytes.max(1);
        by_time.min(by_size as u128).min(self.streak.saturating_sub(PROOF).min(most).into()) as u32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn window_after(messages: u32, each: Duration, bytes: usize) -> u32 {
        let (mut pace, mut now) = (Pace::default(), Instant::now());
        for _ in 0..messages {
            pace.note_size(bytes);
            pace.note_given(now, 1);
            now += each;
            pace.note_fetch(now);
        }
        pace.window(1000)
    }

    #[test]
    fn only_a_quick_consumer_of_small_messages_fetches_far_ahead() {
        let (quick, small) = (Duration::from_micros(5), 100);
        assert_eq!(window_after(PROOF, quick, small), 0);
        assert_eq!(window_after(5000, quick, small), 1000);
        assert_eq!(window_after(5000, quick, 1 << 20), 4);
        assert_eq!(window_after(5000, MOMENT / 5, small), 5);
        assert_eq!(window_after(5000, 2 * MOMENT, small), 0);
    }
}
