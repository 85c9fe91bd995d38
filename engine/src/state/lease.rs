//! The consumers that may hold prefetched messages and unreported acknowledgements, and the
//! commands that wait until they have given those up.

use std::collections::BTreeMap;

use jms_core::backend::{Answer, Command, Credit, Responder};

use super::ids::{ConnectionId, ConsumerRef};

/// A consumer is prefetched as much as it gets through in this time.
const WINDOW_MILLIS: u64 = 50;

pub(crate) struct Lease {
    /// The consumer's call, which is answered to reach it. It has none while it reports.
    pub(crate) call: Option<Responder>,
    /// Of the messages that may be prefetched.
    pub(crate) rank: usize,
    /// The steady time at which it is recalled for being idle or, once it `is_recalled`, at which
    /// nothing waits for it any longer. A timer is set while it has one.
    pub(crate) deadline: Option<u64>,
    pub(crate) is_recalled: bool,
}

/// A command that must see every message in its true state. With none, it only wants to be told.
pub(crate) type Deferred = (Option<(ConnectionId, Command)>, Responder);

#[derive(Default)]
pub(crate) struct Leases {
    open: BTreeMap<ConsumerRef, Lease>,
    /// How many of those are recalled, and have not yet ended.
    recalled: usize,
    deferred: Vec<Deferred>,
}

impl Leases {
    pub(crate) fn is_any_open(&self) -> bool {
        !self.open.is_empty()
    }

    pub(crate) fn is_open(&self, id: ConsumerRef) -> bool {
        self.open.contains_key(&id)
    }

    pub(crate) fn holders(&self) -> Vec<ConsumerRef> {
        self.open.keys().copied().collect()
    }

    pub(crate) fn get_mut(&mut self, id: ConsumerRef) -> Option<&mut Lease> {
        self.open.get_mut(&id)
    }

    /// The rank of the messages that the consumer may be sent ahead now.
    pub(crate) fn rank_for(&self, id: ConsumerRef) -> Option<usize> {
        let lease = self.open.get(&id).filter(|lease| !lease.is_recalled);
        lease.filter(|_| self.deferred.is_empty()).map(|lease| lease.rank)
    }

    pub(crate) fn open(&mut self, id: ConsumerRef, rank: usize) -> &mut Lease {
        let new = Lease { call: None, rank, deadline: None, is_recalled: false };
        self.open.entry(id).or_insert(new)
    }

    /// Gives the lease, unless there is none or it is recalled already.
    pub(crate) fn recall(&mut self, id: ConsumerRef) -> Option<&mut Lease> {
        let lease = self.open.get_mut(&id).filter(|lease| !lease.is_recalled)?;
        lease.is_recalled = true;
        self.recalled += 1;
        Some(lease)
    }

    pub(crate) fn end(&mut self, id: ConsumerRef) -> Option<Lease> {
        let lease = self.open.remove(&id)?;
        self.recalled -= usize::from(lease.is_recalled);
        Some(lease)
    }

    pub(crate) fn defer(&mut self, command: Option<(ConnectionId, Command)>) -> Answer {
        let (responder, pending) = Responder::pair();
        self.deferred.push((command, responder));
        Answer::Later(pending)
    }

    pub(crate) fn has_deferred_commands(&self) -> bool {
        !self.deferred.is_empty()
    }

    pub(crate) fn are_deferred_commands_due(&self) -> bool {
        self.has_deferred_commands() && self.recalled == 0
    }

    pub(crate) fn take_deferred_commands(&mut self) -> Vec<Deferred> {
        std::mem::take(&mut self.deferred)
    }
}

/// How much of its credit a consumer has shown that it can use. A slow one holds nothing ahead.
#[derive(Clone, Copy, Default)]
pub(crate) struct Window {
    messages: u64,
    /// How many messages it was last given, and the steady time of that.
    given: Option<(u64, u64)>,
}

impl Window {
    pub(crate) fn note_given(&mut self, messages: usize, now: u64) {
        self.given = Some((messages as u64, now));
    }

    /// For a consumer that has come back for more.
    pub(crate) fn share_of(&mut self, credit: Credit, now: u64) -> Credit {
        if let Some((given, at)) = self.given.take() {
            let by_time = (given * WINDOW_MILLIS).checked_div(now - at).unwrap_or(u64::MAX);
            self.messages = self.messages.max(2 * given).min(by_time);
        }
        let messages = u32::try_from(self.messages).unwrap_or(u32::MAX).min(credit.messages);
        Credit { messages, ..credit }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The window of a consumer that spends so many microseconds on each message.
    fn settled_window(micros: u64) -> u32 {
        let (mut window, mut now, mut ahead) = (Window::default(), 0, 0);
        for _ in 0..50 {
            window.note_given(1 + ahead as usize, now / 1000);
            now += micros * u64::from(1 + ahead);
            ahead = window.share_of(Credit { messages: 1000, bytes: 1 }, now / 1000).messages;
        }
        ahead
    }

    #[test]
    fn only_a_quick_consumer_is_prefetched_much() {
        assert_eq!([1, 1000, 10_000, 100_000].map(settled_window), [1000, 50, 5, 0]);
    }
}
