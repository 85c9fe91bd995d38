//! What the simulation can take away, to show that its checks notice.

use super::Dispatcher;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Safeguard {
    /// A prepared acknowledgement outlives the link to its coordinator.
    Prepare,
    /// An owner says that it has kept a message only once that is on disk.
    SyncBeforeKept,
    /// An owner drops a message that it has had before.
    Watermark,
    /// A subscription is made only once every linked peer knows of it.
    Barrier,
}

impl Dispatcher {
    #[cfg(test)]
    pub(super) fn has(&self, safeguard: Safeguard) -> bool {
        self.removed != Some(safeguard)
    }

    #[cfg(not(test))]
    pub(super) fn has(&self, _: Safeguard) -> bool {
        true
    }
}

/// What the simulation looks at.
#[cfg(test)]
impl Dispatcher {
    pub(crate) fn has_link_to(&self, store: crate::wire::Id) -> bool {
        self.link_to(store).is_some()
    }

    pub(crate) fn subscription_names(&self) -> Vec<String> {
        let mut names: Vec<_> =
            self.registry.live.values().map(|one| one.terms.name.clone()).collect();
        names.sort();
        names.dedup();
        names
    }

    pub(crate) fn unconfirmed_commits(&self) -> usize {
        self.engine.notes(super::transactions::COMMITTED).count()
    }
}
