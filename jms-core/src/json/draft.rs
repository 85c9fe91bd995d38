//! A message as input describes it, before it is sent.

use crate::runtime::epoch_millis;
use crate::{DeliveryMode, Destination, Headers, Message, MessageId, Priority};

/// A message, and the headers that it asks for.
#[derive(Debug, Default)]
pub struct Draft {
    /// The message.
    pub message: Message,
    /// Those headers.
    pub headers: GivenHeaders,
}

impl From<Message> for Draft {
    fn from(message: Message) -> Self {
        Self { message, headers: GivenHeaders::default() }
    }
}

/// Those of the headers that a send assigns which the input gives.
#[derive(Debug, Default)]
#[allow(missing_docs, reason = "`Headers` describes them")]
pub struct GivenHeaders {
    pub delivery_mode: Option<DeliveryMode>,
    pub priority: Option<Priority>,
    pub message_id: Option<MessageId>,
    pub timestamp: Option<u64>,
    pub expiration: Option<u64>,
    pub delivery_time: Option<u64>,
}

impl GivenHeaders {
    /// Whether any is one that only forwarding can set.
    pub fn need_forwarding(&self) -> bool {
        self.message_id.is_some()
            || self.timestamp.or(self.expiration).or(self.delivery_time).is_some()
    }

    /// All the headers, with those that are not given as a send would assign them.
    pub fn complete(&self, spare_id: MessageId, destination: Destination) -> Headers {
        let id = self.message_id.clone().unwrap_or(spare_id);
        let mut headers =
            Headers::new(id, destination, self.timestamp.unwrap_or_else(epoch_millis));
        headers.delivery_mode = self.delivery_mode.unwrap_or_default();
        headers.priority = self.priority.unwrap_or_default();
        headers.expiration = self.expiration.unwrap_or(headers.expiration);
        headers.delivery_time = self.delivery_time.unwrap_or(headers.delivery_time);
        headers
    }
}
