//! What the journal's records say: version 1 of the payload format.
//!
//! These types mirror the public ones on purpose, so that neither can change the other. Variants
//! and fields are numbered by position: append, and never reorder.

mod codec;
mod message;
mod record;

pub(crate) use message::{read_message, write_message};
pub(crate) use record::{MessageRecord, Placement, Record, SubscriptionRecord};

#[cfg(test)]
mod tests;
