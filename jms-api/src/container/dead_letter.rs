//! Dead letters, for a provider that cannot be asked to make one.

use jms_core::property_names::{
    DEAD_LETTER_DELIVERIES, DEAD_LETTER_ORIGIN, DEAD_LETTER_REASON, DEAD_LETTER_SUBSCRIPTION,
};
use jms_core::{
    Capabilities, Capability, Message, ReceivedMessage, Result, SendOptions, Source, Subscription,
};

const LONGEST_REASON_BYTES: usize = 1024;

/// A reason can quote the message, which must not make the dead letter too large to send.
pub(super) fn shortened(reason: &str) -> &str {
    (0..=LONGEST_REASON_BYTES).rev().find_map(|end| reason.get(..end)).unwrap_or_default()
}

/// The send that does what [`Delivery::dead_letter`](jms_core::Delivery::dead_letter) would.
pub(super) fn dead_letter(
    original: &ReceivedMessage,
    reason: &str,
    source: &Source,
    offered: Capabilities,
) -> Result<(Message, SendOptions)> {
    let deliveries = i32::try_from(original.delivery_count()).unwrap_or(i32::MAX);
    let mut message = (original.to_message())
        .with_property(DEAD_LETTER_REASON, reason)?
        .with_property(DEAD_LETTER_ORIGIN, original.destination().to_string())?
        .with_property(DEAD_LETTER_DELIVERIES, deliveries)?;
    match source.subscription_kind().and_then(Subscription::name) {
        Some(name) => message.set_property(DEAD_LETTER_SUBSCRIPTION, name)?,
        None => drop(message.remove_property(DEAD_LETTER_SUBSCRIPTION)),
    }
    let mut options = SendOptions::new()
        .to(&original.destination().dead_letter_queue())
        .delivery_mode(original.delivery_mode())
        .time_to_live(std::time::Duration::ZERO);
    if offered.has(Capability::Priority) {
        options = options.priority(original.priority());
    }
    if offered.has(Capability::Forwarding) {
        options = options.forward(original.headers());
    }
    Ok((message, options))
}
