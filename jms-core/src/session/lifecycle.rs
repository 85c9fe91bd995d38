//! Opening and closing, as connections and sessions share it.

use std::sync::atomic::{AtomicU8, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::seam::Reply;
use crate::{Error, ErrorKind, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    Open,
    /// Nothing more is delivered, but listeners that are running can still use everything.
    Closing,
    Closed,
}

/// A phase that only moves forward.
#[derive(Default)]
pub(crate) struct Lifecycle(AtomicU8);

impl Lifecycle {
    pub(crate) fn phase(&self) -> Phase {
        match self.0.load(SeqCst) {
            0 => Phase::Open,
            1 => Phase::Closing,
            _ => Phase::Closed,
        }
    }

    pub(crate) fn advance_to(&self, phase: Phase) {
        self.0.fetch_max(phase as u8, SeqCst);
    }
}

pub(crate) fn illegal_state(description: &'static str) -> Error {
    Error::new(ErrorKind::IllegalState, description)
}

#[cold]
pub(crate) fn closed(what: &str) -> Error {
    Error::new(ErrorKind::IllegalState, format!("the {what} is closed; create a new one"))
}

/// The outcome of a command that only lets go of something, which a broken or closed transport has
/// already done.
pub(crate) fn released(reply: Result<Reply>) -> Result<()> {
    match reply {
        Err(error)
            if !matches!(error.kind(), ErrorKind::ConnectionLost | ErrorKind::IllegalState) =>
        {
            Err(error)
        }
        _ => Ok(()),
    }
}

/// What a parent must reach when it closes, without keeping it alive.
pub(crate) struct Children<T>(Mutex<Vec<Weak<T>>>);

impl<T> Default for Children<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Children<T> {
    pub(crate) fn adopt(&self, child: T) -> Arc<T> {
        let child = Arc::new(child);
        let mut children = self.0.lock();
        if children.len() == children.capacity() {
            children.retain(|child| child.strong_count() > 0);
            // Room for as many again, so that pruning stays a constant cost per child.
            let alive = children.len();
            children.reserve(alive);
        }
        children.push(Arc::downgrade(&child));
        child
    }

    pub(crate) fn alive(&self) -> Vec<Arc<T>> {
        self.0.lock().iter().filter_map(Weak::upgrade).collect()
    }
}
