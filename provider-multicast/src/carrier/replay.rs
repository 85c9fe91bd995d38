//! Recognises a sender's datagram that has been here before.

/// The two sockets reorder against each other by as much as one of them can buffer.
const WORDS: u64 = 128;
const BITS: u64 = u64::BITS as u64;

/// A ring of bits, one for each of the latest counters. Anything older counts as seen.
pub(super) struct ReplayWindow {
    highest_word: u64,
    words: [u64; WORDS as usize],
}

impl Default for ReplayWindow {
    fn default() -> Self {
        Self { highest_word: 0, words: [0; WORDS as usize] }
    }
}

impl ReplayWindow {
    /// Notes the counter, and says whether it is new.
    pub(super) fn admit(&mut self, counter: u64) -> bool {
        let (word, bit) = (counter / BITS, 1 << (counter % BITS));
        if word + WORDS <= self.highest_word {
            return false;
        }
        for entered in (self.highest_word + 1..=word).take(WORDS as usize) {
            self.words[(entered % WORDS) as usize] = 0;
        }
        self.highest_word = self.highest_word.max(word);
        let slot = &mut self.words[(word % WORDS) as usize];
        let is_new = *slot & bit == 0;
        *slot |= bit;
        is_new
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    proptest::proptest! {
        #[test]
        fn a_counter_is_admitted_once_unless_it_is_too_old(
            counters in proptest::collection::vec(0..30_000_u64, 1..300),
        ) {
            let (mut window, mut seen) = (ReplayWindow::default(), BTreeSet::new());
            for counter in counters.iter().chain(&counters).copied() {
                let age = seen.last().map_or(0, |highest: &u64| highest.saturating_sub(counter));
                let (is_new, is_admitted) = (seen.insert(counter), window.admit(counter));
                assert!(is_new || !is_admitted);
                assert!(is_admitted || !is_new || age > (WORDS - 1) * BITS);
            }
            assert!(window.admit(u64::MAX) && !window.admit(u64::MAX) && !window.admit(1));
        }
    }
}
