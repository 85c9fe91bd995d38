//! The listener container.

mod batches;
mod connections;
mod handling;
mod life_cycle;
mod rejecting;
pub(crate) mod support;
