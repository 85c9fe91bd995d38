//! What the first release wrote, to disk and to other processes, every later one must understand.
//!
//! Nothing in `fixtures/` is ever written again: a failure here means that real stores would not
//! open, or that two releases could not talk. `JMS_WRITE_FIXTURES=DIRECTORY` makes these tests keep
//! what their generators write today, as a start for the fixtures of a later version.
//!
//! A backup is a store, and a bridge's ledger is records in one. The multicast wire has its golden
//! bytes beside its code, in `provider-multicast/src/wire`.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "tests fail loudly")]

mod bridge;
mod messages;
mod peers;
mod soap;
mod store;
mod support;
mod wires;
