//! The listener container.

mod connections;
mod handling;
mod life_cycle;
mod rejecting;
pub(crate) mod support;
