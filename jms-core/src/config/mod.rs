//! Plain data that says what is wanted and what is offered.

mod ack_mode;
mod capabilities;
mod connection;
mod limits;
mod parameters;
mod policy;
mod rate;
mod recurrence;
mod schedule;
mod send;
mod source;
mod store;
mod url;

pub use ack_mode::AckMode;
pub use capabilities::{Capabilities, Capability};
pub use connection::ConnectionOptions;
pub use limits::Limits;
pub(crate) use limits::TransactionSize;
pub use policy::{DestinationPolicy, Overflow, Policies, RedeliveryPolicy};
pub use rate::Rate;
pub use recurrence::Recurrence;
pub use schedule::{CatchUp, Schedule, StoredSchedule};
pub(crate) use send::DeliveryTime;
pub use send::{Dedup, SendOptions};
pub use source::{Source, Start, Subscription};
pub use store::StoreSettings;
pub use url::{ProviderUrl, UnknownParameter};
