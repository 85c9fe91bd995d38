//! The programs that the timed workloads stand for.

use jms_api::{AckMode, DeliveryMode};

pub(super) const TRANSACTION_SIZE: u64 = 100;

#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub(super) is_topic: bool,
    pub(super) delivery_mode: DeliveryMode,
    pub(super) decoration: Decoration,
    pub(super) producers: u8,
    pub(super) sending: Sending,
    /// Of a container, these are its workers.
    pub(super) consumers: u64,
    pub(super) consuming: Consuming,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Decoration {
    Nothing,
    TimeToLive,
    Group,
    /// The property `k`, which one subscriber selects with `=`.
    Key,
    /// The same, selected with `>=` and `<`.
    KeyInRange,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sending {
    OneByOne,
    InTransactions,
    /// So many a second, whatever the consumers do.
    AtRate(u32),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Consuming {
    Receive(AckMode),
    Listener(AckMode),
    Container,
    /// A container whose handler sends each message on.
    Relay,
    Batch,
}

impl Shape {
    pub(super) const QUEUE: Self = Self {
        is_topic: false,
        delivery_mode: DeliveryMode::NonPersistent,
        decoration: Decoration::Nothing,
        producers: 1,
        sending: Sending::OneByOne,
        consumers: 1,
        consuming: Consuming::Receive(AckMode::Auto),
    };

    /// A producer that waited for each sync would hide what the consumers can do.
    pub(super) fn persistent(self) -> Self {
        let is_paced = matches!(self.sending, Sending::AtRate(_));
        let sending = if is_paced { self.sending } else { Sending::InTransactions };
        Self { delivery_mode: DeliveryMode::Persistent, sending, ..self }
    }

    pub(super) fn is_keyed(self) -> bool {
        matches!(self.decoration, Decoration::Key | Decoration::KeyInRange)
    }
}
