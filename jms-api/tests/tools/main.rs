//! The tools that need only the traits.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "tests fail loudly")]

mod admin;
mod auto_traits;
mod bridge;
mod container;
mod directory;
mod paused_clock;
mod receiving;
mod reconnection;
mod replay;
mod request;
mod sharing;
mod telemetry;
