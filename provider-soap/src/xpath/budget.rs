//! The count of work left. Work is paid for before it is done.

use std::cell::Cell;

use super::OverBudget;

const COPIED_BYTES_PER_UNIT: usize = 32;
const SCANNED_BYTES_PER_UNIT: usize = 8;

pub(super) type Metered<T> = Result<T, OverBudget>;

pub(super) struct Budget {
    left: Cell<u64>,
}

impl Budget {
    pub(super) fn new(units: u64) -> Self {
        Self { left: Cell::new(units) }
    }

    pub(super) fn charge(&self, units: usize) -> Metered<()> {
        self.left.set(self.left.get().checked_sub(units as u64).ok_or(OverBudget)?);
        Ok(())
    }

    /// For text that is copied or compared as a block.
    pub(super) fn charge_copy(&self, text: &str) -> Metered<()> {
        self.charge(text.len() / COPIED_BYTES_PER_UNIT)
    }

    /// For text that is searched, hashed or read a character at a time.
    pub(super) fn charge_scan(&self, text: &str) -> Metered<()> {
        self.charge(text.len().div_ceil(SCANNED_BYTES_PER_UNIT))
    }

    pub(super) fn equal(&self, left: &str, right: &str) -> Metered<bool> {
        if left.len() != right.len() {
            return Ok(false);
        }
        self.charge_copy(left)?;
        // `memcmp` can take a slow path on the dangling pointer of an empty string.
        Ok(left.is_empty() || left == right)
    }

    pub(super) fn append(&self, text: &mut String, more: &str) -> Metered<()> {
        self.charge(1)?;
        self.charge_copy(more)?;
        text.push_str(more);
        Ok(())
    }

    #[cfg(test)]
    pub(super) fn left(&self) -> u64 {
        self.left.get()
    }
}
