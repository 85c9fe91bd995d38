//! Real peers on loopback, in what the conformance suite cannot see through the messaging API.

#![allow(clippy::unwrap_used, clippy::panic, reason = "helpers of tests")]

mod absence;
mod opening;
mod relays;
mod streams;
mod support;
