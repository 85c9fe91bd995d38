//! A lane's ready messages, lent to its only consumer, which takes them without the engine's lock.

use std::collections::VecDeque;
use std::mem;
use std::task::{Poll, Waker};

use jms_core::Envelope;
use parking_lot::Mutex;

use crate::broker::backlog::{Entry, Usage};
use crate::broker::sorted::Sorted;

const MOST_SPENT: usize = 512;

/// One consumer's place for a loan. It is empty except between a lending and the next step.
#[derive(Default)]
pub struct Loan(pub(super) Mutex<Option<Lent>>);

pub(super) struct Lent {
    pub(super) ready: Sorted<Entry>,
    pub(super) waker: Option<Waker>,
    /// What has been taken, and is still in the engine's accounts.
    pub(super) taken: Usage,
    /// Delivered messages, for the next sends to free. An allocator is several times quicker when
    /// the thread that allocates also frees, one block at a time.
    spent: VecDeque<Envelope>,
}

impl Loan {
    /// `None` if nothing is lent.
    pub(in crate::broker) fn is_used_up(&self) -> Option<bool> {
        self.0.lock().as_ref().map(|lent| lent.ready.first().is_none())
    }

    /// As [`TakeShortcut::try_take`](jms_core::backend::TakeShortcut::try_take), or `None` if
    /// nothing is lent.
    #[inline]
    pub fn try_take(&self, waker: Option<&Waker>) -> Option<Poll<Option<Envelope>>> {
        self.0.lock().as_mut().map(|lent| lent.try_take(waker))
    }
}

impl std::fmt::Debug for Loan {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Loan").finish_non_exhaustive()
    }
}

/// Whether taking it needs neither the time nor the engine.
pub(super) fn is_plain(entry: &Entry) -> bool {
    entry.group == 0 && entry.in_memory.as_ref().is_some_and(|one| one.headers().expiration == 0)
}

impl Lent {
    pub(super) fn new(ready: Sorted<Entry>) -> Self {
        Self { ready, waker: None, taken: Usage::default(), spent: VecDeque::new() }
    }

    #[inline]
    pub(super) fn try_take(&mut self, waker: Option<&Waker>) -> Poll<Option<Envelope>> {
        let Some(first) = self.ready.first() else {
            self.waker = waker.cloned();
            return if waker.is_some() { Poll::Pending } else { Poll::Ready(None) };
        };
        let Some(entry) = is_plain(first).then(|| self.ready.pop_first()).flatten() else {
            return Poll::Ready(None);
        };
        self.taken.add(entry.footprint, false);
        if let Some(envelope) = &entry.in_memory
            && self.spent.len() < MOST_SPENT
            && envelope.is_harmless_to_keep()
        {
            self.spent.push_back(envelope.clone());
        }
        Poll::Ready(entry.in_memory)
    }

    /// Leaves the newest, which may still be in its receiver's hands.
    pub(super) fn take_oldest_spent(&mut self) -> Option<Envelope> {
        if self.spent.len() > 1 { self.spent.pop_front() } else { None }
    }

    pub(super) fn credit(&mut self, accounts: [&mut Usage; 2]) {
        let taken = mem::take(&mut self.taken);
        for usage in accounts {
            usage.messages -= taken.messages;
            usage.memory_bytes -= taken.memory_bytes;
        }
    }
}
