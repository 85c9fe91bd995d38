//! A message as providers carry it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Headers, Message};

/// A sent message: what the application built and the headers that the send assigned.
///
/// It cannot change, and clones share one allocation, so every subscription and every redelivery
/// sees the same content without a copy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Envelope(Arc<Contents>);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Contents {
    headers: Headers,
    message: Message,
}

impl Envelope {
    /// Joins a message to its headers.
    pub fn new(headers: Headers, message: Message) -> Self {
        Self(Arc::new(Contents { headers, message }))
    }

    /// The headers that the send assigned.
    pub fn headers(&self) -> &Headers {
        &self.0.headers
    }

    /// What the application built.
    pub fn message(&self) -> &Message {
        &self.0.message
    }

    /// Roughly the memory that the message takes, for budgets.
    pub fn footprint(&self) -> usize {
        /// The allocation itself, and its place in a queue.
        const FIXED_BYTES: usize = 256;
        /// The vector slot and the allocation of the name.
        const PROPERTY_BYTES: usize = 64;
        let message = self.message();
        FIXED_BYTES + PROPERTY_BYTES * message.properties().len() + message.size()
    }
}
