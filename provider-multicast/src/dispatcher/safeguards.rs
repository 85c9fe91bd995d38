//! What the simulation can take away, to show that its checks notice.

use super::Dispatcher;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Safeguard {
    /// A pin outlives the link to its coordinator.
    Pin,
    /// A home says that it has kept a message only once that is on disk.
    SyncBeforeKept,
    /// A home drops a message that it has had before.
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
