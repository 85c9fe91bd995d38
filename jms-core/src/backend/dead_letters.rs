//! What a dead letter looks like, whichever provider makes it.

use crate::property_names::{
    DEAD_LETTER_CLIENT_ID, DEAD_LETTER_DELIVERIES, DEAD_LETTER_ORIGIN, DEAD_LETTER_REASON,
    DEAD_LETTER_SUBSCRIPTION,
};
use crate::{Destination, Envelope, PropertyValue};

/// The message as it goes to `queue`, or else to its destination's own dead-letter queue. It keeps
/// its id, loses its time to live, and says why it is there. `subscription` is the name and the
/// client id of a named one.
pub fn dead_letter(
    original: &Envelope,
    queue: Option<&Destination>,
    reason: &str,
    subscription: Option<(&str, Option<&str>)>,
    deliveries: u32,
) -> Envelope {
    let (mut headers, mut message) = (original.headers().clone(), original.message().clone());
    let properties: [(_, Option<PropertyValue>); 5] = [
        (DEAD_LETTER_REASON, Some(reason.into())),
        (DEAD_LETTER_ORIGIN, Some(headers.destination.to_string().into())),
        (DEAD_LETTER_SUBSCRIPTION, subscription.map(|(name, _)| name.into())),
        (DEAD_LETTER_CLIENT_ID, subscription.and_then(|(_, id)| id).map(Into::into)),
        (DEAD_LETTER_DELIVERIES, Some(i32::try_from(deliveries).unwrap_or(i32::MAX).into())),
    ];
    for (name, value) in properties {
        message.remove_property(name);
        value.into_iter().for_each(|value| message.stamp(name, value));
    }
    headers.destination = queue.cloned().unwrap_or_else(|| headers.destination.dead_letter_queue());
    headers.expiration = 0;
    Envelope::new(headers, message)
}
