//! What a release wrote to disk, every later one must understand. The fixtures are of version 1,
//! except those in `version-2/`.
//!
//! Nothing in `fixtures/` is ever written again: a failure here means that real stores would not
//! open. `JMS_WRITE_FIXTURES=DIRECTORY` makes these tests keep
//! what their generators write today, as a start for the fixtures of a later version.
//!
//! A backup is a store, and a bridge's ledger is records in one.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "tests fail loudly")]

mod bridge;
mod messages;
mod peers;
mod soap;
mod store;
mod support;
