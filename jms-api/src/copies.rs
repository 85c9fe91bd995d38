//! Sending a message on, with as much of it as a provider can carry.

use std::time::Duration;

use jms_core::backend::DeadLetter;
use jms_core::internal::{epoch_millis, shortened_reason};
use jms_core::{
    Capabilities, Capability, Connection, Headers, Message, Priority, ReceivedMessage, SendOptions,
    Source, Subscription,
};

/// Options that keep as much of these headers as a provider can carry.
pub(crate) fn keeping(headers: &Headers, provider: Capabilities) -> SendOptions {
    let priority =
        if provider.has(Capability::Priority) { headers.priority } else { Priority::DEFAULT };
    let options = SendOptions::new().delivery_mode(headers.delivery_mode).priority(priority);
    let expires = headers.expiration != 0 && provider.has(Capability::TimeToLive);
    if provider.has(Capability::Forwarding) {
        let mut kept = headers.clone();
        if !expires {
            kept.expiration = 0;
        }
        // The delay has passed at the source, whatever this host's clock says.
        if !provider.has(Capability::DeliveryDelay) {
            kept.delivery_time = kept.timestamp;
        }
        return options.forward(&kept);
    }
    if !expires {
        return options;
    }
    // Zero would mean for ever.
    let left = headers.expiration.saturating_sub(epoch_millis()).max(1);
    options.time_to_live(Duration::from_millis(left))
}

/// The send that does what [`Delivery::dead_letter`](jms_core::Delivery::dead_letter) would, for a
/// provider that cannot be asked to.
pub(crate) fn dead_letter(
    original: &ReceivedMessage,
    reason: &str,
    source: &Source,
    connection: &dyn Connection,
) -> (Message, SendOptions) {
    let mut letter = DeadLetter::new(shortened_reason(reason), original.delivery_count());
    letter.subscription = source.subscription_kind().and_then(Subscription::name);
    letter.client_id = connection.client_id();
    let letter = letter.of(original.envelope());
    let options = keeping(letter.headers(), connection.metadata().capabilities());
    (letter.message().clone(), options.to(&letter.headers().destination))
}
