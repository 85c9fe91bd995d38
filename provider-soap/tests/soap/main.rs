//! Tests of real servers and clients, on loopback.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "tests fail loudly")]

mod admission;
mod bad_input;
mod broker;
mod busy;
mod demand;
mod failing_provider;
mod link;
mod pfjm;
mod reconnection;
mod relay;
mod resources;
mod samples;
mod security;
mod spellings;
mod support;
