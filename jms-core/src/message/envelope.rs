//! A message as providers carry it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Headers, Message};

/// A sent message: what the application built and the headers that the send assigned.
///
/// It cannot change, and clones share one allocation, so every subscription and every redelivery
/// sees the same content without a copy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Envelope(Arc<Contents>);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "Parts")]
struct Contents {
    #[serde(skip)]
    footprint: usize,
    headers: Headers,
    message: Message,
}

#[derive(Deserialize)]
struct Parts {
    headers: Headers,
    message: Message,
}

impl From<Parts> for Contents {
    #[inline]
    fn from(Parts { headers, message }: Parts) -> Self {
        /// The allocation itself, and its place in a queue.
        const FIXED_BYTES: usize = 256;
        /// The vector slot and the allocation of the name.
        const PROPERTY_BYTES: usize = 64;
        let footprint = FIXED_BYTES + PROPERTY_BYTES * message.properties().len() + message.size();
        Self { footprint, headers, message }
    }
}

impl Envelope {
    /// Joins a message to its headers.
    #[inline]
    pub fn new(headers: Headers, message: Message) -> Self {
        Self(Arc::new(Parts { headers, message }.into()))
    }

    /// The headers that the send assigned.
    pub fn headers(&self) -> &Headers {
        &self.0.headers
    }

    /// What the application built.
    pub fn message(&self) -> &Message {
        &self.0.message
    }

    /// Whether a clone exists.
    pub fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    /// Roughly the memory that the message takes, for budgets.
    pub fn footprint(&self) -> usize {
        self.0.footprint
    }
}
