//! Bounds on the number of connections, and on the memory that each takes.

use std::collections::BTreeMap;
use std::sync::Arc;

use jms_core::{Error, ErrorKind, Result};
use jms_net::listener::{Budget, Charge};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

/// Strangers have places of their own, and the oldest makes room for a new one. So a flood neither
/// ends a connection that is open, nor keeps out a client that logs in promptly.
#[derive(Clone)]
pub(super) struct Crowd(Arc<Mutex<Counts>>);

struct Counts {
    limit: usize,
    open: usize,
    newcomers: BTreeMap<u64, CancellationToken>,
    arrivals: u64,
}

/// A connection that is not yet open.
pub(super) struct Newcomer {
    crowd: Crowd,
    number: u64,
    eviction: CancellationToken,
}

/// An open connection's place, and its part of the server's memory.
pub(super) struct Seat {
    crowd: Crowd,
    budget: Budget,
    charge: Charge,
}

impl Crowd {
    pub(super) fn new(limit: usize) -> Self {
        Self(Arc::new(Mutex::new(Counts {
            limit,
            open: 0,
            newcomers: BTreeMap::new(),
            arrivals: 0,
        })))
    }

    pub(super) fn let_in(&self) -> Newcomer {
        let (counts, eviction) = (&mut *self.0.lock(), CancellationToken::new());
        if counts.newcomers.len() >= counts.limit {
            counts.newcomers.pop_first().into_iter().for_each(|(_, oldest)| oldest.cancel());
        }
        counts.arrivals += 1;
        counts.newcomers.insert(counts.arrivals, eviction.clone());
        Newcomer { crowd: self.clone(), number: counts.arrivals, eviction }
    }

    pub(super) fn seat(&self, budget: &Budget) -> Result<Seat> {
        let mut counts = self.0.lock();
        if counts.open >= counts.limit {
            let description = format!(
                "the server has its most connections, {}; try again, or raise max-connections",
                counts.limit
            );
            return Err(Error::new(ErrorKind::ResourceAllocation, description));
        }
        counts.open += 1;
        Ok(Seat { crowd: self.clone(), budget: budget.clone(), charge: budget.charge(0) })
    }
}

impl Newcomer {
    pub(super) async fn evicted(&self) {
        self.eviction.cancelled().await;
    }
}

impl Drop for Newcomer {
    fn drop(&mut self) {
        self.crowd.0.lock().newcomers.remove(&self.number);
    }
}

impl Seat {
    /// Notes what the connection holds now. It fails if that must not grow so.
    pub(super) fn hold(&mut self, bytes: usize) -> Result<()> {
        /// Charges change in steps, so that small messages touch nothing that is shared.
        const STEP: usize = 64 << 10;
        let (before, now) = (self.charge.bytes(), bytes / STEP * STEP);
        if now < before {
            drop(self.charge.split_off(before - now));
        } else if now > before {
            self.charge.add(now - before);
            if self.budget.is_exceeded() && now > self.budget.limit / self.crowd.0.lock().open {
                return Err(out_of_room(&self.budget));
            }
        }
        Ok(())
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.crowd.0.lock().open -= 1;
    }
}

pub(super) fn out_of_room(budget: &Budget) -> Error {
    let description = format!(
        "the server's connections hold more than its max-buffered-size of {} bytes; try again, or commit more often",
        budget.limit
    );
    Error::new(ErrorKind::ResourceAllocation, description)
}
