//! Acknowledgement modes, transactions, prefetch, stop and close, over any
//! [`Link`](crate::backend::Link).
//!
//! A child's core holds its parent's, so children keep their parents alive. Locks are taken in the
//! order consumer, then ledger. The link is never called with the ledger or a pipeline locked, since
//! replies can come on that thread.

pub(crate) mod connection;
mod credit;
mod delivery;
pub(crate) mod fetching;
mod ledger;
pub(crate) mod lifecycle;
mod pipeline;
mod prefetch;
pub(crate) mod producer;
pub(crate) mod read_only;
pub(crate) mod receive;
mod rules;
pub(crate) mod send;
pub(crate) mod settlement;
pub(crate) mod shared;
pub(crate) mod validation;

pub use delivery::Delivery;
pub use receive::{ReceiveFuture, Received, TimedReceiveFuture};
pub use send::{Completion, Receipt, SendFuture, StartSend};
pub use shared::SessionKey;
