//! Acknowledgement modes, transactions, prefetch, stop and close, over any
//! [`Transport`](crate::backend::Transport).
//!
//! A child's core holds its parent's, so children keep their parents alive. Locks are taken in the
//! order consumer, then unsettled set. The transport is never called with the unsettled set or a pipeline locked, since
//! replies can come on that thread.

pub(crate) mod connection;
mod credit;
mod delivery;
pub(crate) mod fetching;
pub(crate) mod joining;
pub(crate) mod lifecycle;
mod pipeline;
mod prefetch;
pub(crate) mod producer;
pub(crate) mod read_only;
pub(crate) mod receive;
mod rules;
mod scheduling;
pub(crate) mod send;
pub(crate) mod settlement;
pub(crate) mod shared;
mod unsettled;
pub(crate) mod validation;

pub use delivery::Delivery;
pub use receive::{ReceiveFuture, Received, TimedReceiveFuture};
pub use send::{Completion, Receipt, SendFuture, StartSend};
pub use shared::SessionKey;
