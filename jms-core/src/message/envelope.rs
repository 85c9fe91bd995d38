//! A message as providers carry it.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Headers, Message, memory};

/// A sent message: what the application built and the headers that the send assigned.
///
/// It cannot change, and clones share one allocation, so every subscription and every redelivery
/// sees the same content without a copy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Envelope(Arc<Contents>);

#[derive(Debug, Serialize, Deserialize)]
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
    #[inline(always)]
    fn new(headers: Headers, mut message: Message, trim_bytes: impl Fn(&mut Bytes)) -> Self {
        message.trim(trim_bytes);
        Self { footprint: memory::footprint(&headers, &message), headers, message }
    }
}

/// Equal messages can take unequal room.
impl PartialEq for Contents {
    fn eq(&self, other: &Self) -> bool {
        self.headers == other.headers && self.message == other.message
    }
}

impl From<Parts> for Contents {
    #[inline]
    fn from(Parts { headers, message }: Parts) -> Self {
        Self::new(headers, message, memory::trim_bytes)
    }
}

impl Envelope {
    /// Joins a message to its headers.
    #[inline(always)]
    pub fn new(headers: Headers, message: Message) -> Self {
        Self(Arc::new(Contents::new(headers, message, memory::trim_bytes)))
    }

    /// As [`new`](Self::new), for a message whose body shares no buffer, such as one just decoded.
    /// `new` copies bytes that have another owner, in case they are a corner of something large.
    #[inline]
    pub fn decoded(headers: Headers, message: Message) -> Self {
        Self(Arc::new(Contents::new(headers, message, |_| ())))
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
        self.0.footprint
    }

    /// What the message counts for against a bound on what is stored.
    #[doc(hidden)]
    pub fn stored_size(&self) -> usize {
        memory::stored_size(self.headers(), self.message())
    }
}
