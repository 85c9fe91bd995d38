//! The broker inside the `mem` and `multicast` providers of `jms-api`.
//!
//! **This crate is internal, and promises nothing.** Any release may change or remove any of its
//! items, which are public only for those providers, the `jms` command and their tests. Depend on
//! `jms-api`; a provider of your own stands on `jms_api::backend`. The files that the engine writes
//! are another matter: later releases read them.
//!
//! - `Engine` holds the queues and topics, and has no socket, clock, thread or disk.
//! - `JournalWriter` does the journal's blocking work for an engine.
//! - `Viewer` reads a store for an engine that only shows it.
//! - `driver` runs them on threads, with the real clock and disk, and `Broker` is an engine so run.
//! - `hosting` is for a provider that joins several engines.
//! - `maintenance` checks, copies and repairs a store.

mod broker;
mod capabilities;
#[doc(hidden)]
pub mod driver;
mod embedded;
mod format;
#[doc(hidden)]
pub mod maintenance;
mod settings;
mod state;
mod time;
mod viewer;
mod writer;

#[doc(hidden)]
pub use jms_journal::{self as journal, disk};

#[doc(hidden)]
pub use self::{
    broker::{Engine, Handover, Replies, hosting},
    capabilities::{capabilities, hosted_capabilities},
    driver::{Exit, OpenStores, Shareable},
    embedded::Broker,
    format::{read_content, read_message, write_content, write_message},
    settings::{Settings, SyncMode, Syncing},
    state::ids::ConnectionId,
    time::Now,
    writer::{EngineAccess, JournalWriter},
};
