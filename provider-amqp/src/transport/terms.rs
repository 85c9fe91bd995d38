//! What a consumer reads.

use jms_core::{Destination, Selector, Subscription};

use crate::mapping::Read;

#[derive(Clone, PartialEq)]
pub(crate) struct Terms {
    pub(crate) destination: Destination,
    pub(crate) subscription: Option<Subscription>,
    pub(crate) selector: Option<Selector>,
}

impl Terms {
    pub(crate) fn is_no_local(&self) -> bool {
        self.subscription.as_ref().is_some_and(Subscription::is_no_local)
    }

    pub(crate) fn is_durable(&self) -> bool {
        self.subscription.as_ref().is_some_and(Subscription::is_durable)
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.subscription.as_ref().is_some_and(Subscription::is_shared)
    }

    pub(crate) fn name(&self) -> Option<&str> {
        self.subscription.as_ref()?.name()
    }

    /// The broker is not told all the terms. `container` is the consumer's own.
    pub(super) fn wants(&self, read: &Read, container: &str) -> bool {
        let is_own = self.is_no_local() && read.origin.as_deref() == Some(container);
        !is_own
            && !read.is_overheard
            && self.selector.as_ref().is_none_or(|selector| selector.matches(&read.envelope))
    }

    /// Whether no other consumer can get its messages.
    pub(super) fn is_unshared_subscription(&self) -> bool {
        self.subscription.is_some() && !self.is_shared()
    }
}
