//! Messages, selectors, traits and the shared session layer of `jms-api`.
//!
//! Applications depend on `jms-api`, which re-exports all of this. Providers depend on this crate,
//! and implement the traits in [`backend`]. What `jms-api` says under "Stability" holds here too.

/// For types whose insides are of no use to a reader.
macro_rules! opaque_debug {
    ($($name:ident $(<$lifetime:lifetime>)?),*) => {$(
        impl std::fmt::Debug for $name $(<$lifetime>)? {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    )*};
}

mod api;
pub mod backend;
mod backoff;
mod config;
mod destination;
mod error;
mod identifier;
#[doc(hidden)]
pub mod json;
mod message;
mod passwords;
mod runtime;
mod seam;
mod selector;
mod session;
mod status;
mod telemetry;

/// The tests of the wakers put `loom` here.
use parking_lot as sync;

/// Shared among the crates of this workspace. Any release may change it.
#[doc(hidden)]
pub mod internal {
    pub use crate::backoff::Backoff;
    pub use crate::error::panic_text;
    pub use crate::passwords::{Passwords, without_passwords};
    pub use crate::runtime::{current_runtime, epoch_millis, millis_of, random_bytes, time_of};
    pub use crate::seam::dead_letters::{reason_at_the_limit, shortened_reason};
    pub use crate::selector::{Budget, Findings};
    pub use crate::session::joining::Joining;
}

pub use api::*;
/// For implementing [`MessageListener`] and the other traits.
pub use async_trait::async_trait;
pub use bytes::Bytes;
pub use config::{
    AckMode, Capabilities, Capability, CatchUp, ConnectionOptions, DestinationPolicy, Limits,
    Overflow, Policies, Rate, Recurrence, RedeliveryPolicy, Schedule, SendOptions, Source, Start,
    StoreSettings, StoredSchedule, Subscription,
};
pub use destination::{Destination, DestinationKind};
pub use error::{Error, ErrorKind, Result};
pub use message::*;
pub use selector::Selector;
pub use session::{
    Completion, Delivery, Receipt, ReceiveFuture, Received, SendFuture, SessionKey, StartSend,
    TimedReceiveFuture,
};
pub use status::*;
