//! What the journal's records say.
//!
//! These types mirror the public ones on purpose, so that neither can change the other. Variants
//! and fields are numbered by position: append, and never reorder.

mod codec;
mod message;
mod record;
mod retained;
mod schedule;

pub use message::{read_content, read_message, write_content, write_message};
pub(crate) use record::{HostedRecord, MessageRecord, Placement, Record, SubscriptionRecord};
pub(crate) use retained::{Arrival, Chunk, ChunkContents, Position};
pub(crate) use schedule::ScheduleRecord;

#[cfg(test)]
mod tests;
pub use self::record::QueueRole;
