//! The console's API, as an HTTP client on loopback uses it. Every answer is held to `openapi.json`.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod admission;
mod description;
mod messaging;
mod steering;
mod support;
mod watching;
