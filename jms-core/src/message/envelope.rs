//! A message as providers carry it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Body, Headers, Message};

const SMALL_BYTES: usize = 1024;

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
    fn from(Parts { headers, mut message }: Parts) -> Self {
        /// The allocation itself, and its place in a queue.
        const FIXED_BYTES: usize = 256;
        /// The vector slot and the allocation of the name.
        const PROPERTY_BYTES: usize = 64;
        let footprint = FIXED_BYTES + PROPERTY_BYTES * message.properties().len() + message.size();
        if footprint <= SMALL_BYTES {
            message.copy_bytes_body();
        }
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

    /// Whether this is the only handle to a small message that holds no buffer of its sender's, so
    /// that nobody can tell when it is freed.
    pub fn is_harmless_to_keep(&self) -> bool {
        Arc::strong_count(&self.0) == 1
            && self.footprint() <= SMALL_BYTES
            && match self.message().body() {
                Body::Empty | Body::Text(None) | Body::Bytes(_) => true,
                Body::Text(Some(text)) => text.capacity() <= SMALL_BYTES,
                Body::Map(_) | Body::Stream(_) | Body::Object(_) => false,
            }
    }

    /// Roughly the memory that the message takes, for budgets.
    pub fn footprint(&self) -> usize {
        self.0.footprint
    }
}
