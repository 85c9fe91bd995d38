//! Messages, as the AMQP JMS mapping writes them and as Qpid JMS reads them.

mod ids;
mod original;
mod properties;
mod read;
#[cfg(test)]
mod tests;
mod text;
mod values;
mod write;

use jms_core::{Destination, DestinationKind, Result};

pub(crate) use self::read::{Read, data_of, is_first, lasting_id, read, read_reply};
#[cfg(feature = "server")]
pub(crate) use self::read::{Sent, read_sent, value_of};
pub(crate) use self::values::to_property;
pub(crate) use self::write::{Extras, as_data, has_duplicate_id, mark, section, write};

use crate::protocol::shape;

/// The descriptors of a message's sections.
pub(crate) mod sections {
    pub(crate) const HEADER: u8 = 0x70;
    pub(crate) const ANNOTATIONS: u8 = 0x72;
    pub(crate) const PROPERTIES: u8 = 0x73;
    pub(crate) const APPLICATION_PROPERTIES: u8 = 0x74;
    pub(crate) const DATA: u8 = 0x75;
    pub(crate) const SEQUENCE: u8 = 0x76;
    pub(crate) const VALUE: u8 = 0x77;
    pub(crate) const FOOTER: u8 = 0x78;
}

/// The places of some fields in the section of properties.
mod places {
    pub(super) const USER: usize = 1;
    pub(super) const REPLY_TO: usize = 4;
    pub(super) const EXPIRY: usize = 8;
}

const KIND_OF_BODY: &str = "x-opt-jms-msg-type";
const KIND_OF_DESTINATION: &str = "x-opt-jms-dest";
const KIND_OF_REPLY_TO: &str = "x-opt-jms-reply-to";
const DELIVERY_TIME: &str = "x-opt-delivery-time";
/// These three are for our listener: milliseconds to wait, a key to wait under, and a key to cancel.
const DELIVERY_DELAY: &str = "x-opt-delivery-delay";
const DELAY_KEY: &str = "x-opt-delay-key";
#[cfg(feature = "server")]
const DELAY_CANCEL: &str = "x-opt-delay-cancel";
/// A delivery time that had passed at the send. Artemis would put that message first, and a moment late.
const PAST_DELIVERY_TIME: &str = "x-opt-jms-api-was-due";
/// The container that sent a topic's message, for no-local subscriptions.
const ORIGIN: &str = "x-opt-jms-api-origin";
/// What Artemis recognises a repeat by.
const DUPLICATE_ID: &str = "_AMQ_DUPL_ID";
/// RabbitMQ's record of the times that it has dead-lettered a message.
const DEATHS: [&str; 2] = ["x-opt-deaths", "x-death"];
/// The `type` of AMQP 0-9-1.
const BASIC_TYPE: &str = "x-basic-type";

/// Properties for what a body's kind does not say.
const CONTENT_TYPE: &str = "JMS_AMQP_ContentType";
const CONTENT_ENCODING: &str = "JMS_AMQP_ContentEncoding";
const OCTETS: &str = "application/octet-stream";

/// The values of [`KIND_OF_BODY`].
mod kinds {
    pub(super) const EMPTY: i8 = 0;
    pub(super) const OBJECT: i8 = 1;
    pub(super) const MAP: i8 = 2;
    pub(super) const BYTES: i8 = 3;
    pub(super) const STREAM: i8 = 4;
    pub(super) const TEXT: i8 = 5;
}

/// In the order of their numbers in [`KIND_OF_DESTINATION`].
const DESTINATION_KINDS: [DestinationKind; 4] = [
    DestinationKind::Queue,
    DestinationKind::Topic,
    DestinationKind::TemporaryQueue,
    DestinationKind::TemporaryTopic,
];

/// The content type of an object whose bytes are AMQP body sections, for a body that JMS lacks.
const OPAQUE: &str = "application/vnd.amqp.sections";

/// Who is at the other end.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Party {
    Broker,
    /// It translates messages to and from AMQP 0-9-1.
    RabbitMq,
    /// A client of our listener.
    Client,
}

/// What the other end wants of a message.
pub(crate) trait Dialect {
    fn party(&self) -> Party;

    fn address_of(&self, destination: &Destination) -> Result<String>;

    /// `kind` is what the message says, if it does.
    fn destination_at(&self, address: &str, kind: Option<DestinationKind>) -> Option<Destination>;
}

/// A section's code, its value, and all its bytes.
type Section<'a> = (u8, &'a [u8], &'a [u8]);

/// The sections of a message, if it is well formed.
fn shape_of(mut payload: &[u8]) -> Option<Vec<Section<'_>>> {
    /// In the order of their codes.
    const NAMES: [&str; 9] = [
        "header:list",
        "delivery-annotations:map",
        "message-annotations:map",
        "properties:list",
        "application-properties:map",
        "data:binary",
        "amqp-sequence:list",
        "amqp-value:*",
        "footer:map",
    ];
    let mut all = Vec::with_capacity(NAMES.len());
    while !payload.is_empty() {
        let whole;
        (whole, payload) = shape::split_value(payload)?;
        let (descriptor, value) = shape::described(whole)?;
        let code = match descriptor {
            [0x53, code] | [0x80, 0, 0, 0, 0, 0, 0, 0, code] => *code,
            name => {
                let name = shape::symbol(name)?.strip_prefix(b"amqp:")?;
                sections::HEADER + NAMES.iter().position(|known| name == known.as_bytes())? as u8
            }
        };
        all.push((code, value, whole));
    }
    Some(all)
}
