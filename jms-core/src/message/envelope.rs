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

impl Contents {
    #[inline]
    fn new(headers: Headers, message: Message) -> Self {
        /// The allocation itself, and its place in a queue.
        const FIXED_BYTES: usize = 256;
        /// The vector slot and the allocation of the name.
        const PROPERTY_BYTES: usize = 64;

        let footprint = FIXED_BYTES + PROPERTY_BYTES * message.properties().len() + message.size();
        Self { footprint, headers, message }
    }
}

impl From<Parts> for Contents {
    #[inline]
    fn from(Parts { headers, message }: Parts) -> Self {
        let mut contents = Self::new(headers, message);
        if contents.footprint <= SMALL_BYTES {
            contents.message.copy_bytes_body();
        }
        contents
    }
}

impl Envelope {
    /// Joins a message to its headers.
    #[inline]
    pub fn new(headers: Headers, message: Message) -> Self {
        Self(Arc::new(Parts { headers, message }.into()))
    }

    /// As [`new`](Self::new), for a message whose body shares no buffer, such as one just decoded.
    /// `new` copies a small bytes body, in case it is a corner of something large.
    #[inline]
    pub fn decoded(headers: Headers, message: Message) -> Self {
        Self(Arc::new(Contents::new(headers, message)))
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
    #[doc(hidden)]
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
