//! Message groups, and the consumers that own them.

use jms_core::{Envelope, Selector};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::backlog::Entry;
use super::ids::ConsumerRef;
use super::selector_work::SelectorWork;

/// Who has which message group. An owner keeps a group until it has closed and settled everything.
///
/// A message belongs to the first of its group's owners whose selector takes it, so one that no
/// owner wants is not stuck.
#[derive(Default)]
pub(crate) struct Groups(FxHashMap<u16, SmallVec<[Owner; 1]>>);

struct Owner {
    consumer: ConsumerRef,
    selector: Option<Selector>,
}

impl Groups {
    /// The hash is stored with each message, so it must never change.
    pub(crate) fn hash_of(envelope: &Envelope) -> u16 {
        let hash = |group: &str| (crc32fast::hash(group.as_bytes()) as u16).max(1);
        envelope.message().group().map_or(0, hash)
    }

    /// The outer `None` means that it takes more steps to tell.
    pub(crate) fn owner(
        &self,
        entry: &Entry,
        envelope: &Envelope,
        selector_work: &mut SelectorWork,
    ) -> Option<Option<ConsumerRef>> {
        if entry.group == 0 {
            return Some(None);
        }
        for owner in self.0.get(&entry.group).into_iter().flatten() {
            if selector_work.selects(owner.selector.as_ref(), entry.place.seq(), envelope)? {
                return Some(Some(owner.consumer));
            }
        }
        Some(None)
    }

    pub(crate) fn claim(&mut self, group: u16, consumer: ConsumerRef, selector: Option<&Selector>) {
        let owners = self.0.entry(group).or_default();
        if owners.iter().all(|owner| owner.consumer != consumer) {
            owners.push(Owner { consumer, selector: selector.cloned() });
        }
    }

    /// Each group with each of its owners, in the order of their claims.
    pub(crate) fn claims(&self) -> impl Iterator<Item = (u16, ConsumerRef)> {
        self.0
            .iter()
            .flat_map(|(group, owners)| owners.iter().map(|owner| (*group, owner.consumer)))
    }

    pub(crate) fn release_all_of(&mut self, consumer: ConsumerRef) {
        self.0.retain(|_, owners| {
            owners.retain(|owner| owner.consumer != consumer);
            !owners.is_empty()
        });
    }
}
