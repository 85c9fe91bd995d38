//! Messages and how they are sent. The Java side builds each of these for itself, by the same name.

use std::time::Duration;

use jms_api::{
    Body, Bytes, DeliveryMode, Destination, Headers, MapBody, Message, ObjectBody, Priority,
    PropertyValue, SendOptions, StreamBody, Value,
};

use crate::Result;

/// What Java's serialization makes of the string `serialized`.
const JAVA_OBJECT: &[u8] = b"\xac\xed\x00\x05t\x00\x0aserialized";

pub(crate) struct Specimen {
    pub(crate) name: &'static str,
    pub(crate) message: Message,
    delivery_mode: DeliveryMode,
    priority: Priority,
    time_to_live: u64,
    delay: u64,
}

impl Specimen {
    fn new(name: &'static str, message: Message) -> Self {
        let (delivery_mode, priority) = (DeliveryMode::Persistent, Priority::DEFAULT);
        Self { name, message, delivery_mode, priority, time_to_live: 0, delay: 0 }
    }

    pub(crate) fn options(&self) -> SendOptions {
        SendOptions::new()
            .delivery_mode(self.delivery_mode)
            .priority(self.priority)
            .time_to_live(Duration::from_millis(self.time_to_live))
            .delivery_delay(Duration::from_millis(self.delay))
    }

    /// Checks the headers that the way of sending decides.
    pub(crate) fn check(&self, headers: &Headers) {
        let (name, sent) = (self.name, headers.timestamp);
        let expiration = if self.time_to_live == 0 { 0 } else { sent + self.time_to_live };
        assert_eq!(headers.delivery_mode, self.delivery_mode, "{name}");
        assert_eq!(headers.priority, self.priority, "{name}");
        assert_eq!(headers.expiration, expiration, "{name}");
        assert_eq!(headers.delivery_time, sent + self.delay, "{name}");
    }
}

pub(crate) fn all() -> Result<Vec<Specimen>> {
    let bytes = |length: usize| Message::bytes((0..length).map(|n| n as u8).collect::<Bytes>());
    let map = values().try_fold(MapBody::new(), |map, (name, value)| map.with(name, value))?;
    let object = ObjectBody::new("application/x-java-serialized-object", JAVA_OBJECT);
    let delayed = Specimen::new("delayed", Message::empty());
    Ok(vec![
        Specimen::new("empty", Message::empty()),
        Specimen::new("text", Message::text("tea, thé, 茶, 🍵 and \0")),
        Specimen::new("empty-text", Message::text("")),
        Specimen::new("null-text", Message::new(Body::Text(None))),
        Specimen::new("bytes", bytes(256)),
        Specimen::new("empty-bytes", bytes(0)),
        Specimen::new("large-bytes", bytes(1_000_000)),
        Specimen::new("map", Message::map(map)),
        Specimen::new("empty-map", Message::map(MapBody::new())),
        Specimen::new("stream", Message::stream(values().map(|(_, value)| value).collect())),
        Specimen::new("empty-stream", Message::stream(StreamBody::new())),
        Specimen::new("object", Message::new(Body::Object(object))),
        wanted()?,
        decoy()?,
        Specimen { priority: Priority::new(0)?, delay: 200, ..delayed },
    ])
}

/// One of each type that a property can have.
fn properties() -> [(&'static str, PropertyValue); 8] {
    [
        ("aBoolean", true.into()),
        ("aByte", i8::MIN.into()),
        ("aShort", i16::MIN.into()),
        ("anInt", i32::MIN.into()),
        ("aLong", i64::MAX.into()),
        ("aFloat", 1.5_f32.into()),
        ("aDouble", (-2.5e300).into()),
        ("aString", "thé".into()),
    ]
}

/// One of each type that a map or a stream can hold.
fn values() -> impl Iterator<Item = (&'static str, Value)> {
    let more = [
        ("aChar", Value::Char('茶')),
        ("someBytes", Value::Bytes(Bytes::from_static(&[0, 255]))),
        ("aNull", Value::Null),
    ];
    properties().into_iter().map(|(name, value)| (name, value.into())).chain(more)
}

pub(crate) fn wanted() -> Result<Specimen> {
    let mut message = Message::text("wanted")
        .with_group("table 7")
        .with_property("JMSXGroupSeq", 3)?
        .with_type("order")
        .with_correlation_id("chosen by the application")
        .with_reply_to(Destination::queue("replies")?);
    for (name, value) in properties() {
        message.set_property(name, value)?;
    }
    let plain = Specimen::new("wanted", message);
    Ok(Specimen { priority: Priority::new(7)?, time_to_live: 3_600_000, ..plain })
}

/// Differs from the wanted one in all that a selector can see, and would be delivered before it.
pub(crate) fn decoy() -> Result<Specimen> {
    let message = Message::text("decoy")
        .with_property("aBoolean", false)?
        .with_property("anInt", 0)?
        .with_property("aString", "")?
        .with_type("refund")
        .with_correlation_id("ID:AMQP_ULONG:42")
        .with_reply_to(Destination::topic("announcements")?);
    let (delivery_mode, priority) = (DeliveryMode::NonPersistent, Priority::HIGHEST);
    Ok(Specimen { delivery_mode, priority, ..Specimen::new("decoy", message) })
}
