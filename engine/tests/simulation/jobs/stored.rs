//! What the store may hold. A call with no reply leaves two possibilities, and later replies rule
//! some out.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::ops::RangeInclusive;

/// A destination, and a key in it.
pub(super) type Key = (&'static str, u64);

#[derive(Clone, Debug)]
pub(super) enum Change {
    SendKeyed {
        key: Key,
        number: u64,
        due: u64,
    },
    Cancel(Key),
    Publish(u64),
    /// Of the schedule that never fires.
    PutSchedule(u64),
    RemoveSchedule,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Stored {
    /// The number of the last message under each key, and when it is due.
    keyed: BTreeMap<Key, (u64, u64)>,
    /// The keyed messages that are delivered, unless they are replaced or cancelled first.
    pub(super) to_deliver: BTreeSet<u64>,
    pub(super) past: Vec<u64>,
    pub(super) schedule: Option<u64>,
}

impl Stored {
    pub(super) fn waits(&self, key: Key, now: u64) -> bool {
        self.keyed.get(&key).is_some_and(|(_, due)| *due > now)
    }

    fn apply(&mut self, change: &Change, now: u64) {
        match *change {
            Change::SendKeyed { key, number, due } => {
                self.apply(&Change::Cancel(key), now);
                self.keyed.insert(key, (number, due));
                self.to_deliver.insert(number);
            }
            Change::Cancel(key) => {
                if let Some((number, _)) = self.keyed.remove(&key).filter(|(_, due)| *due > now) {
                    self.to_deliver.remove(&number);
                }
            }
            Change::Publish(number) => self.past.push(number),
            Change::PutSchedule(number) => self.schedule = Some(number),
            Change::RemoveSchedule => self.schedule = None,
        }
    }
}

#[derive(Debug)]
pub(super) struct Possibilities(BTreeSet<Stored>);

impl Default for Possibilities {
    fn default() -> Self {
        Self([Stored::default()].into())
    }
}

impl Possibilities {
    pub(super) fn are_several(&self) -> bool {
        self.0.len() > 1
    }

    /// The changes happen together, at some time during the call for which `fits` holds. Unless they
    /// are confirmed, they may also not happen at all.
    #[track_caller]
    pub(super) fn apply(
        &mut self,
        changes: &[Change],
        call: RangeInclusive<u64>,
        is_confirmed: bool,
        fits: impl Fn(&Stored, u64) -> bool,
    ) {
        let before = std::mem::take(&mut self.0);
        for stored in &before {
            for now in call.clone().filter(|now| fits(stored, *now)) {
                let mut after = stored.clone();
                changes.iter().for_each(|change| after.apply(change, now));
                self.0.insert(after);
            }
        }
        self.0.extend(before.iter().filter(|_| !is_confirmed).cloned());
        assert!(!self.0.is_empty(), "the reply fits none of {before:?}");
    }

    /// Keeps those in which `part` is what the store has shown.
    #[track_caller]
    pub(super) fn observe<T: Debug + PartialEq>(&mut self, shown: T, part: impl Fn(&Stored) -> T) {
        let possible: Vec<_> = self.0.iter().map(&part).collect();
        assert!(
            possible.contains(&shown),
            "the store shows {shown:?}, and not one of {possible:?}"
        );
        self.0.retain(|stored| part(stored) == shown);
    }
}
