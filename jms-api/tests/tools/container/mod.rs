//! The listener container.

mod batches;
mod connections;
mod handling;
mod idling;
mod life_cycle;
mod rejecting;
mod snoozing;
pub(crate) mod support;
