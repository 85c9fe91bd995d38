//! A message as input describes it, before it is sent.

use std::time::{SystemTime, UNIX_EPOCH};

use jms_api::{DeliveryMode, Destination, Headers, Message, MessageId, Priority};

#[derive(Default)]
pub(crate) struct Draft {
    pub(crate) message: Message,
    pub(crate) headers: GivenHeaders,
}

impl From<Message> for Draft {
    fn from(message: Message) -> Self {
        Self { message, headers: GivenHeaders::default() }
    }
}

/// Those of the headers that a send assigns which the input gives.
#[derive(Default)]
pub(crate) struct GivenHeaders {
    pub(crate) delivery_mode: Option<DeliveryMode>,
    pub(crate) priority: Option<Priority>,
    pub(crate) message_id: Option<MessageId>,
    pub(crate) timestamp: Option<u64>,
    pub(crate) expiration: Option<u64>,
    pub(crate) delivery_time: Option<u64>,
}

impl GivenHeaders {
    /// Whether any is one that only forwarding can set.
    pub(crate) fn need_forwarding(&self) -> bool {
        self.message_id.is_some()
            || self.timestamp.or(self.expiration).or(self.delivery_time).is_some()
    }

    /// All the headers, with those that are not given as a send would assign them.
    pub(crate) fn complete(&self, spare_id: MessageId, destination: Destination) -> Headers {
        let id = self.message_id.clone().unwrap_or(spare_id);
        let mut headers = Headers::new(id, destination, self.timestamp.unwrap_or_else(now));
        headers.delivery_mode = self.delivery_mode.unwrap_or_default();
        headers.priority = self.priority.unwrap_or_default();
        headers.expiration = self.expiration.unwrap_or(headers.expiration);
        headers.delivery_time = self.delivery_time.unwrap_or(headers.delivery_time);
        headers
    }
}

/// In milliseconds since 1970.
pub(crate) fn now() -> u64 {
    let elapsed = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    elapsed.as_millis().try_into().unwrap_or(u64::MAX)
}
