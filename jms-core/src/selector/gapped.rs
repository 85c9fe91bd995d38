//! Searching for literal characters with `_` between them, by the Shift-And method.
//!
//! One bit stands for each beginning of the pattern, and is set while the text so far ends with
//! that beginning. So the text is read once, and 64 places of the pattern are tried at a time.

use std::collections::BTreeMap;

use smallvec::SmallVec;

const WORD_BITS: usize = u64::BITS as usize;
/// What it takes to read a character and look it up, in words of the pattern.
const LOOKUP_WORK: usize = 8;

#[derive(PartialEq)]
pub(super) struct Gapped {
    places: usize,
    /// The places that take any character.
    any: Vec<u64>,
    /// The places of each character, as the numbers and bits of the words that have any. Whole rows
    /// would take memory by the square of a pattern's length.
    literals: BTreeMap<char, Vec<(usize, u64)>>,
}

/// The beginnings of the pattern that the text so far ends with, less the last words if those are 0.
#[derive(Default)]
pub(super) struct Prefixes(SmallVec<[u64; 4]>);

impl Gapped {
    /// `None` is a place that takes any character.
    pub(super) fn new(pattern: impl Iterator<Item = Option<char>>) -> Self {
        let mut this = Self { places: 0, any: Vec::new(), literals: BTreeMap::new() };
        for (place, wanted) in pattern.enumerate() {
            let (word, bit) = (place / WORD_BITS, 1 << (place % WORD_BITS));
            this.places += 1;
            this.any.resize(word + 1, 0);
            match wanted.map(|c| this.literals.entry(c).or_default()) {
                None => this.any[word] |= bit,
                Some(words) => match words.last_mut() {
                    Some((last, bits)) if *last == word => *bits |= bit,
                    _ => words.push((word, bit)),
                },
            }
        }
        this
    }

    pub(super) fn work_per_char(&self) -> usize {
        LOOKUP_WORK + self.any.len()
    }

    /// Moves `text` past the earliest match, and says whether there is one. Gives `None` if `work`
    /// ran out first; calling again with the same `text` and `prefixes` then carries on.
    pub(super) fn find(
        &self,
        text: &mut &str,
        Prefixes(prefixes): &mut Prefixes,
        work: &mut usize,
    ) -> Option<bool> {
        let last = self.places.saturating_sub(1);
        let mut chars = text.chars();
        let outcome = loop {
            if *work == 0 {
                break None;
            }
            let Some(c) = chars.next() else { break Some(false) };
            *work = work.saturating_sub(LOOKUP_WORK + prefixes.len());
            if prefixes.len() < self.any.len() {
                prefixes.push(0);
            }
            let (mut own, mut carry) = (self.literals.get(&c).map_or(&[][..], Vec::as_slice), 1);
            for (word, (bits, any)) in prefixes.iter_mut().zip(&self.any).enumerate() {
                let mut allowed = *any;
                if let [(at, places), later @ ..] = own
                    && *at == word
                {
                    (allowed, own) = (allowed | places, later);
                }
                (*bits, carry) = ((*bits << 1 | carry) & allowed, *bits >> (WORD_BITS - 1));
            }
            if prefixes.get(last / WORD_BITS).is_some_and(|bits| bits >> (last % WORD_BITS) == 1) {
                prefixes.clear();
                break Some(true);
            }
            while prefixes.last() == Some(&0) {
                prefixes.pop();
            }
        };
        *text = chars.as_str();
        outcome
    }
}
