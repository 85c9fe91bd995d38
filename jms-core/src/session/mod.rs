//! The one implementation of the public traits, over any [`Link`](crate::backend::Link).
//!
//! Each public object is a thin handle on a shared core, and a child's core holds its parent's, so
//! children keep their parents alive. Locks are taken in the order consumer, then ledger. The link
//! is never called with the ledger or a pipeline locked, since replies can come on that thread.

mod admin;
mod browser;
mod connection;
mod consumer;
mod context;
mod credit;
mod delivery;
mod factory;
mod fetching;
mod handle;
mod ledger;
mod lifecycle;
mod listener;
mod pipeline;
mod prefetch;
mod producer;
mod read_only;
mod receive;
mod rules;
mod send;
mod settlement;
mod shared;
mod stream;
mod validation;

// The test of `prefetch` gives it a lock of its own under these names.
use parking_lot::{Mutex, MutexGuard};

pub use consumer::Closer;
pub use context::ListenerContext;
pub use delivery::Delivery;
pub use factory::{factory, open_factory};
pub use listener::Listening;
pub use receive::{ReceiveFuture, TimedReceiveFuture};
pub use send::{Completion, SendFuture, StartSend};
pub use stream::Deliveries;
