//! The receiving end of the reliable protocols, for the server and for a notification consumer.

mod destination;
mod state;

pub(crate) use destination::Context;
pub(crate) use state::{SequenceStore, Sequences};
