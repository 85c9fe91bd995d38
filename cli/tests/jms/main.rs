//! Tests that run the real binary.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "tests fail loudly")]

mod bad_input;
mod bench;
mod bridge;
mod config;
mod conformance;
mod delays;
#[cfg(unix)]
mod exec;
mod inspection;
mod json;
#[cfg(unix)]
mod kills;
#[cfg(unix)]
mod listener;
mod maintenance;
#[cfg(unix)]
mod manual;
mod operations;
#[cfg(unix)]
mod peers;
#[cfg(target_os = "linux")]
mod pipes;
#[cfg(target_os = "linux")]
mod progress;
mod receive;
mod retention;
mod schedules;
mod selector;
mod send;
#[cfg(unix)]
mod serve;
#[cfg(unix)]
mod sharing;
#[cfg(unix)]
mod stopping;
mod stores;
mod subscriptions;
mod support;
#[cfg(unix)]
mod users;
