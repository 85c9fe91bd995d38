//! A broker as a state machine, its journal, and the driver that joins the two.
//!
//! Applications use this through `jms-api`. It is for providers that embed a broker.
//!
//! - [`Engine`] holds the queues and topics, and has no socket, clock, thread or disk.
//! - [`journal`] is a checksummed log on a [`disk`], which can be real or simulated.
//! - [`Keeper`] does the journal's blocking work for an engine.
//! - [`Broker`] runs both on threads, with the real clock and disk.
//! - [`hosting`] is for a provider that joins several engines.
//! - [`maintenance`] checks, copies and repairs a store.

mod broker;
pub mod disk;
mod driver;
mod format;
pub mod journal;
mod keeper;
pub mod maintenance;
mod parameters;
mod settings;
mod time;

pub use broker::{Engine, LinkId, Loan, Replies, Sent, hosting};
pub use driver::{Broker, Exit, OpenStores, Shareable};
pub use format::{read_content, read_message, write_content, write_message};
pub use keeper::{EngineAccess, Keeper};
pub use settings::{Settings, SyncMode};
pub use time::Now;
