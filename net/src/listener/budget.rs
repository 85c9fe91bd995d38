//! Memory that many requests or connections share.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// A bound on bytes. Clones are the same.
#[derive(Clone, Debug)]
pub struct Budget {
    /// The bound.
    pub limit: usize,
    used: Arc<AtomicUsize>,
}

/// Bytes that count against a budget until this is dropped.
#[derive(Debug)]
pub struct Charge {
    budget: Budget,
    bytes: usize,
}

impl Budget {
    /// One of which nothing is used.
    pub fn new(limit: usize) -> Self {
        Self { limit, used: Arc::default() }
    }

    /// The sum of all charges.
    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// Whether that is over the limit.
    pub fn is_exceeded(&self) -> bool {
        self.used() > self.limit
    }

    /// It never fails. The caller decides what to refuse once the budget is exceeded.
    pub fn charge(&self, bytes: usize) -> Charge {
        let mut charge = Charge { budget: self.clone(), bytes: 0 };
        charge.add(bytes);
        charge
    }
}

impl Charge {
    /// How many there are.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Charges more.
    pub fn add(&mut self, bytes: usize) {
        self.bytes += bytes;
        self.budget.used.fetch_add(bytes, Relaxed);
    }

    /// Moves some of the bytes to a charge of their own.
    pub fn split_off(&mut self, bytes: usize) -> Self {
        self.bytes -= bytes;
        Self { budget: self.budget.clone(), bytes }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(self.bytes, Relaxed);
    }
}
