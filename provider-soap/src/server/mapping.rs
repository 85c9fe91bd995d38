//! A notification as a JMS message, and back.

use jms_core::{Destination, Message, PropertyValue, Result};

use crate::soap::Endpoint;
use crate::wsn::{NAMESPACE, Notification, Payload, Topic};
use crate::xml::{QName, Xml};

/// The exact topic, as [`Topic`] writes it. It is empty for a notification that has none.
pub(super) const TOPIC: &str = "WSN_Topic";
/// `xml` if the text body is an element.
const PAYLOAD: &str = "WSN_Payload";
const PRODUCER: &str = "WSN_Producer";
const SUBSCRIPTION: &str = "WSN_Subscription";
/// True on the notifications of an application's resource, which only its own subscribers get.
pub(super) const PRIVATE: &str = "WSN_Private";
/// The subscriptions whose precondition was false when a resource notified.
pub(super) const WITHHELD: &str = "WSN_Withheld";
/// The JMS topic of notifications that have none. No WS topic can have this name.
const UNTITLED: &str = "-";

pub(super) fn topic_destination(
    topic: Option<&Topic>,
    resource: Option<&str>,
) -> Result<Destination> {
    let name = topic.map_or(UNTITLED.into(), Topic::jms_name);
    Destination::topic(within(resource, &name))
}

/// A topic or pattern among those of a resource, or of the broker.
pub(super) fn within(resource: Option<&str>, name: &str) -> String {
    resource.map_or_else(|| name.to_owned(), |id| format!("wsrf.{}.{name}", mark_of(id)))
}

/// What stands for a resource with the provider, where others see it. Its id is its key.
pub(super) fn mark_of(id: &str) -> String {
    crate::support::hashed_id(&[id])
}

pub(super) fn to_message(notification: Notification) -> Result<Message> {
    let mut message = match notification.payload {
        Payload::Xml(element) => Message::text(element).with_property(PAYLOAD, "xml")?,
        Payload::Text(text) => Message::text(text),
        Payload::Bytes(bytes) => Message::bytes(bytes),
    };
    message.set_property(TOPIC, notification.topic.map(String::from).unwrap_or_default())?;
    for (name, endpoint) in
        [(PRODUCER, notification.producer), (SUBSCRIPTION, notification.subscription)]
    {
        if let Some(endpoint) = endpoint {
            message.set_property(
                name,
                String::from(endpoint.to_xml(&QName::known(NAMESPACE, "Reference"))),
            )?;
        }
    }
    Ok(message)
}

pub(super) fn text_property<'m>(message: &'m Message, name: &str) -> Option<&'m str> {
    match message.property_value(name)? {
        PropertyValue::String(text) => Some(text),
        _ => None,
    }
}

/// Anyone can set the properties, so a body is markup only if it parses.
pub(super) fn to_notification(message: &Message, topic: Option<Topic>) -> Notification {
    let element = (text_property(message, PAYLOAD) == Some("xml"))
        .then(|| Xml::try_from(message.body().text().ok()?.to_owned()).ok())
        .flatten();
    let endpoint = |name| Endpoint::from_xml(&text_property(message, name)?.parse().ok()?).ok();
    let mut notification =
        Notification::raw(element.map_or_else(|| Payload::of_body(message.body()), Payload::Xml));
    (notification.producer, notification.subscription) =
        (endpoint(PRODUCER), endpoint(SUBSCRIPTION));
    notification.topic = topic;
    notification
}
