//! Runs each example as a user would, with a process for each role.
#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "a test stops at its first failure"
)]

mod anywhere;
mod counter;
mod grid;
mod health;
mod manual;
mod mp3;
mod readme;
mod shop;
mod support;
mod teashop;
mod traffic;
