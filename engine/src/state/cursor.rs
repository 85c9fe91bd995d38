//! How far a consumer has looked, so that it examines each message of a queue once.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::backlog::Entry;
use super::ids::{PRIORITIES, Place};
use super::sorted::Sorted;

/// Bounds what a consumer that never receives can pile up. Past it, it looks at some again.
const MOST_BEHIND: usize = 1 << 16;

/// Stays empty for a consumer that has never passed a message over.
#[derive(Default)]
pub(crate) struct Cursor(Option<Box<Progress>>);

#[derive(Default)]
struct Progress {
    /// For each priority, the first place that has not been passed over.
    next: [Place; PRIORITIES],
    /// Places before those that were filled later, by a redelivery or a delayed message.
    behind: BTreeSet<Place>,
    /// For each priority, the first place that was passed over because another consumer owned it.
    first_foreign: [Option<Place>; PRIORITIES],
    /// The places that were passed over because they were backing off.
    backing_off: BTreeSet<Place>,
    /// Each group that waits for a message that is backing off, and the place of that message.
    /// `None` stands for the messages that have no group.
    stalled: FxHashMap<Option<Box<str>>, Place>,
    /// By that place, the group and those of its messages that have been passed over.
    stalls: FxHashMap<Place, (Option<Box<str>>, Vec<Place>)>,
}

impl Cursor {
    /// The first entry, in the order of delivery, that the consumer has not passed over.
    pub(crate) fn peek<'a>(&mut self, ready: &'a Sorted<Entry>) -> Option<&'a Entry> {
        let mut entry = ready.first()?;
        let Some(progress) = &mut self.0 else { return Some(entry) };
        loop {
            let rank = entry.place.rank();
            let next = progress.next[rank];
            if entry.place >= next {
                return Some(entry);
            }
            while let Some(&place) = progress.behind.range(Place::in_rank(rank, 0)..next).next() {
                if let Some(refilled) = ready.get(place.0) {
                    return Some(refilled);
                }
                progress.behind.remove(&place);
            }
            entry = ready.first_from(next.0)?;
        }
    }

    /// Passes over the entry that `peek` gave.
    pub(crate) fn pass(&mut self, place: Place) {
        let progress = self.0.get_or_insert_default();
        if !progress.behind.remove(&place) {
            progress.next[place.rank()] = Place(place.0 + 1);
        }
    }

    /// Passes over a message whose group another consumer owns.
    pub(crate) fn pass_foreign(&mut self, place: Place) {
        let first = &mut self.0.get_or_insert_default().first_foreign[place.rank()];
        *first = Some(first.map_or(place, |first| first.min(place)));
        self.pass(place);
    }

    /// Passes over a message that is backing off.
    pub(crate) fn pass_backoff(&mut self, place: Place) {
        self.0.get_or_insert_default().backing_off.insert(place);
        self.pass(place);
    }

    /// Passes over a message that is backing off. The later messages of its group wait for it.
    pub(crate) fn stall(&mut self, place: Place, group: Option<&str>) {
        let (progress, group) = (self.0.get_or_insert_default(), group.map(Box::from));
        let later = progress.stalled.insert(group.clone(), place);
        let mut passed = Vec::new();
        if let Some((later, (_, behind_it))) =
            later.and_then(|later| progress.stalls.remove_entry(&later))
        {
            passed = behind_it;
            passed.push(later);
        }
        progress.stalls.insert(place, (group, passed));
        self.pass_backoff(place);
    }

    /// Passes over a message if its group waits for an earlier one, and says whether it did.
    pub(crate) fn pass_if_stalled(&mut self, place: Place, group: Option<&str>) -> bool {
        let Some(progress) = self.0.as_mut().filter(|progress| !progress.stalled.is_empty()) else {
            return false;
        };
        let head = progress.stalled.get(&group.map(Box::from)).filter(|head| **head < place);
        let Some((_, passed)) = head.and_then(|head| progress.stalls.get_mut(head)) else {
            return false;
        };
        passed.push(place);
        self.pass(place);
        true
    }

    /// The message at this place has stopped backing off, or is gone.
    pub(crate) fn resume_from(&mut self, place: Place) {
        let Some(progress) = &mut self.0 else { return };
        progress.backing_off.remove(&place);
        let mut passed = Vec::new();
        if let Some((group, behind_it)) = progress.stalls.remove(&place) {
            progress.stalled.remove(&group);
            passed = behind_it;
        }
        passed.into_iter().chain([place]).for_each(|place| self.notice(place));
    }

    /// Goes back to the messages that are backing off, and those that wait for them.
    pub(crate) fn reconsider_backoffs(&mut self) {
        let Some(progress) = &mut self.0 else { return };
        std::mem::take(&mut progress.backing_off).into_iter().for_each(|one| self.resume_from(one));
    }

    /// Goes back to those too that another consumer owned.
    pub(crate) fn reconsider_groups(&mut self) {
        self.reconsider_backoffs();
        let Some(progress) = &mut self.0 else { return };
        for first in std::mem::take(&mut progress.first_foreign).into_iter().flatten() {
            progress.next[first.rank()] = progress.next[first.rank()].min(first);
            progress.behind.retain(|place| *place < progress.next[place.rank()]);
        }
    }

    /// Tells the cursor of an entry that did not go to the end of its priority.
    pub(crate) fn notice(&mut self, place: Place) {
        let Some(progress) = &mut self.0 else { return };
        if place < progress.next[place.rank()] {
            progress.behind.insert(place);
        }
        if progress.behind.len() > MOST_BEHIND {
            for place in std::mem::take(&mut progress.behind) {
                progress.next[place.rank()] = progress.next[place.rank()].min(place);
            }
        }
    }
}
