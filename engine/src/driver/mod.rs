//! Runs a state machine that has an engine in it, with real threads and a real disk.
//!
//! Callers run commands on their own threads, under one lock. The journal has a thread, so no runtime
//! thread waits for the disk, and a machine belongs to no one runtime.

mod callers;
mod exit;
mod shared;
mod sharing;
mod transport;

pub use self::exit::Exit;
pub use self::shared::{Alarm, Driver, Machine};
pub use self::sharing::{OpenStores, Shareable};
pub use self::transport::connect;
