//! What a dead letter looks like, whichever provider makes it.

use std::fmt::Display;

use crate::property_names::{
    DEAD_LETTER_CLIENT_ID, DEAD_LETTER_DELIVERIES, DEAD_LETTER_ORIGIN, DEAD_LETTER_REASON,
    DEAD_LETTER_SUBSCRIPTION,
};
use crate::{Destination, Envelope, PropertyValue};

/// Longer reasons are cut, so that a dead letter cannot outgrow the message limit by much.
pub(crate) const LONGEST_REASON_BYTES: usize = 1024;

const PROPERTIES: [&str; 5] = [
    DEAD_LETTER_REASON,
    DEAD_LETTER_ORIGIN,
    DEAD_LETTER_SUBSCRIPTION,
    DEAD_LETTER_CLIENT_ID,
    DEAD_LETTER_DELIVERIES,
];

/// Why a message is given up on, and where it goes. Every provider makes its dead letters with
/// this, so that they look alike and can be redriven.
///
/// ```
/// use jms_core::backend::DeadLetter;
/// use jms_core::{Destination, Envelope, Headers, Message, MessageId};
///
/// let headers = Headers::new(MessageId::from_parts([0; 16], 1), Destination::queue("orders")?, 0);
/// let order = Envelope::new(headers, Message::text("2 teas"));
///
/// let letter = DeadLetter::new(DeadLetter::AT_THE_LIMIT, 10).of(&order);
/// assert_eq!(letter.headers().destination, Destination::queue("DLQ.orders")?);
/// # Ok::<(), jms_core::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeadLetter<'a> {
    /// Why it is given up on.
    pub reason: &'a str,
    /// How many times it has been delivered.
    pub deliveries: u32,
    /// Where it goes, if not to its destination's own dead-letter queue.
    pub queue: Option<&'a Destination>,
    /// The name of the subscription that gives up on it, if that has one.
    pub subscription: Option<&'a str>,
    /// The client id that such a subscription belongs to.
    pub client_id: Option<&'a str>,
}

impl<'a> DeadLetter<'a> {
    /// The reason for a message that has had all its deliveries.
    pub const AT_THE_LIMIT: &'static str = "it reached its delivery limit";
    /// The reason for the backlog of a durable subscription that was opened on other terms.
    pub const REPLACED: &'static str = "its subscription was replaced by one on other terms";

    /// From a queue or an unnamed subscription, to the destination's own dead-letter queue.
    pub fn new(reason: &'a str, deliveries: u32) -> Self {
        Self { reason, deliveries, queue: None, subscription: None, client_id: None }
    }

    /// The dead letter of a message. It keeps its id, loses its time to live, and says why it is
    /// there.
    pub fn of(&self, original: &Envelope) -> Envelope {
        let (mut headers, mut message) = (original.headers().clone(), original.message().clone());
        let deliveries = i32::try_from(self.deliveries).unwrap_or(i32::MAX);
        let values: [Option<PropertyValue>; 5] = [
            Some(self.reason.into()),
            Some(headers.destination.to_string().into()),
            self.subscription.map(Into::into),
            self.subscription.and(self.client_id).map(Into::into),
            Some(deliveries.into()),
        ];
        for (name, value) in PROPERTIES.into_iter().zip(values) {
            message.remove_property(name);
            value.into_iter().for_each(|value| message.stamp(name, value));
        }
        headers.destination =
            self.queue.cloned().unwrap_or_else(|| headers.destination.dead_letter_queue());
        headers.expiration = 0;
        Envelope::new(headers, message)
    }

    /// The message as it was sent, unless the dead letter names no destination that it could go back
    /// to.
    pub fn original_of(letter: &Envelope) -> Option<Envelope> {
        let origin: Destination = text_of(letter, DEAD_LETTER_ORIGIN)?.parse().ok()?;
        if origin.is_temporary() || origin.is_wildcard() {
            return None;
        }
        let (mut headers, mut message) = (letter.headers().clone(), letter.message().clone());
        PROPERTIES.into_iter().for_each(|name| drop(message.remove_property(name)));
        headers.destination = origin;
        Some(Envelope::decoded(headers, message))
    }

    /// The name and the client id of the subscription that gave up on a message.
    pub fn subscription_of(letter: &Envelope) -> Option<(String, Option<String>)> {
        Some((text_of(letter, DEAD_LETTER_SUBSCRIPTION)?, text_of(letter, DEAD_LETTER_CLIENT_ID)))
    }
}

fn text_of(envelope: &Envelope, property: &str) -> Option<String> {
    envelope.message().property(property).ok().flatten()
}

/// As much of a reason as a dead letter carries.
pub fn shortened_reason(reason: &str) -> &str {
    (0..=LONGEST_REASON_BYTES).rev().find_map(|end| reason.get(..end)).unwrap_or_default()
}

/// The reason for a message whose last attempt has failed in this way.
pub fn reason_at_the_limit(failure: impl Display) -> String {
    let reason = format!("{}; the last failure: {failure}", DeadLetter::AT_THE_LIMIT);
    shortened_reason(&reason).to_owned()
}
