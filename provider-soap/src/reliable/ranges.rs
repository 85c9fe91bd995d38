//! Sets of message numbers.

use serde::{Deserialize, Serialize};

/// The first and last number of each run, in order and with gaps between.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ranges(Vec<(u64, u64)>);

impl Ranges {
    pub(crate) fn runs(&self) -> &[(u64, u64)] {
        &self.0
    }

    pub(crate) fn contains(&self, number: u64) -> bool {
        self.0.iter().any(|(first, last)| (*first..=*last).contains(&number))
    }

    pub(crate) fn first(&self) -> Option<u64> {
        self.0.first().map(|(first, _)| *first)
    }

    /// The lowest number, from 1, that is not here.
    pub(crate) fn first_missing(&self) -> u64 {
        self.0
            .first()
            .filter(|(first, _)| *first == 1)
            .map_or(1, |(_, last)| last.saturating_add(1))
    }

    pub(crate) fn add(&mut self, number: u64) {
        *self = self.union(&Self(vec![(number, number)]));
    }

    pub(crate) fn remove_first(&mut self) {
        match self.0.first_mut() {
            Some((first, last)) if *first < *last => *first += 1,
            Some(_) => drop(self.0.remove(0)),
            None => {}
        }
    }

    pub(crate) fn union(&self, other: &Self) -> Self {
        let mut runs = [&self.0[..], &other.0].concat();
        runs.sort_unstable();
        runs.dedup_by(|(first, last), (_, end)| {
            let joins = *first <= end.saturating_add(1);
            if joins {
                *end = (*end).max(*last);
            }
            joins
        });
        Self(runs)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::Ranges;

    proptest! {
        #[test]
        fn ranges_agree_with_a_set(steps in proptest::collection::vec(0u64..20, 0..40)) {
            let (mut ranges, mut set) = (Ranges::default(), BTreeSet::new());
            for step in steps {
                if step == 0 {
                    ranges.remove_first();
                    set.pop_first();
                } else {
                    ranges.add(step);
                    set.insert(step);
                }
                prop_assert!((0..21).all(|number| ranges.contains(number) == set.contains(&number)));
                prop_assert!(ranges.runs().windows(2).all(|pair| pair[0].1 + 1 < pair[1].0));
                prop_assert_eq!(Some(ranges.first_missing()), (1..).find(|number| !set.contains(number)));
            }
        }
    }
}
