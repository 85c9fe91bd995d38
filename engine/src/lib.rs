//! The broker and journal inside the `mem` and `multicast` providers of `jms-api`.
//!
//! **This crate is internal, and promises nothing.** Any release may change or remove any of its
//! items, which are public only for those providers, the `jms` command and their tests. Depend on
//! `jms-api`; a provider of your own stands on `jms_api::backend`. The files that the engine writes
//! are another matter: later releases read them.
//!
//! - `Engine` holds the queues and topics, and has no socket, clock, thread or disk.
//! - `journal` is a checksummed log on a `disk`, which can be real or simulated.
//! - `Keeper` does the journal's blocking work for an engine.
//! - `Viewer` reads a store for an engine that only shows it.
//! - `Broker` runs them on threads, with the real clock and disk.
//! - `hosting` is for a provider that joins several engines.
//! - `maintenance` checks, copies and repairs a store.

mod broker;
mod capabilities;
#[doc(hidden)]
pub mod disk;
mod driver;
mod format;
#[doc(hidden)]
pub mod journal;
mod keeper;
#[doc(hidden)]
pub mod maintenance;
mod settings;
mod time;
mod viewer;

#[doc(hidden)]
pub use self::{
    broker::{Engine, Handover, LinkId, Replies, hosting},
    capabilities::capabilities,
    driver::{Broker, Exit, OpenStores, Shareable},
    format::{read_content, read_message, write_content, write_message},
    keeper::{EngineAccess, Keeper},
    settings::{Settings, SyncMode, Syncing},
    time::Now,
};
