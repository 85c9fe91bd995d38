//! A consumer's shortcut to whichever inner link there is.

use std::sync::Arc;
use std::task::{Poll, Waker};

use super::link::Shared;
use crate::Envelope;
use crate::backend::{ConsumerId, TakeShortcut};

pub(super) struct Following {
    shared: Arc<Shared>,
    consumer: ConsumerId,
    /// The era of the link that `inner` was asked of.
    era: Option<u64>,
    inner: Option<Box<dyn TakeShortcut>>,
}

impl Following {
    pub(super) fn new(shared: Arc<Shared>, consumer: ConsumerId) -> Self {
        Self { shared, consumer, era: None, inner: None }
    }
}

impl TakeShortcut for Following {
    fn try_take(&mut self, waker: Option<&Waker>) -> Poll<Option<Envelope>> {
        let Some((link, era)) = self.shared.idle_link() else { return Poll::Ready(None) };
        if self.era.replace(era) != Some(era) {
            self.inner = link.take_shortcut(self.consumer);
        }
        self.inner.as_mut().map_or(Poll::Ready(None), |inner| inner.try_take(waker))
    }
}
