//! The six kinds of body.

use serde::{Deserialize, Serialize};

use super::kit::*;
use super::properties::{CONVERSIONS, readable_as, with_every_type};

pub(super) fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(map_entries_are_read_by_name, "BODY-3 BODY-5"),
        case!(stream_values_are_read_in_order, "BODY-4 BODY-6 BODY-8"),
        case!(objects_travel_as_json_or_bincode, "BODY-1 DEC-17"),
        case!(a_message_can_be_changed_and_sent_again, "BODY-9 REL-3"),
        case!(a_redelivery_has_the_original_content, "BODY-10"),
        case!(a_large_body_arrives_whole, "BODY-1"),
    ];
    let endings = [Ending::Close, Ending::Restart, Ending::Crash];
    cases.extend(each!(every_kind_arrives_as_sent, "BODY-1 BODY-2 ERR-4 HDR-1 PROP-1", endings));
    cases
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Order {
    item: String,
    sizes: Vec<u16>,
}

fn order() -> Order {
    Order { item: "tea".into(), sizes: vec![1, 500] }
}

fn map_of_every_type() -> Result<MapBody> {
    let mut map = MapBody::new().with("char", 'ß')?.with("bytes", vec![0, 255])?;
    for (name, value) in with_every_type(Message::empty())?.properties() {
        map.set(name, value.clone())?;
    }
    map.with("null", Value::Null)
}

async fn every_kind_arrives_as_sent(env: Env, ending: Ending) -> Checked {
    let map = map_of_every_type()?;
    let bodies = [
        Body::Empty,
        Body::Text(None),
        Body::Text(Some(String::new())),
        Body::Text(Some(" <a>\r\n\t]]> & 🦀 ".into())),
        Body::Bytes(Bytes::new()),
        Body::Bytes((0..=255).collect()),
        Body::Map(MapBody::new()),
        Body::Stream(StreamBody::new()),
        Body::Stream(map.iter().map(|(_, value)| value.clone()).collect()),
        Body::Map(map),
        Body::Object(ObjectBody::bincode(&order())?),
    ];
    let queue = env.queue("q")?;
    let (producer, mut sent) = (env.producer(SendOptions::new().to(&queue)).await?, Vec::new());
    for body in bodies {
        let message = Message::new(body).with_type("t").with_correlation_id("c");
        let message = with_every_type(message.with_reply_to(queue.clone()))?;
        sent.push(Envelope::new(producer.send(message.clone()).await?.headers().clone(), message));
    }
    ending.happen(&env).await?;
    let (_session, mut consumer) = env.consumer(Auto, queue).await?;
    for envelope in &sent {
        ensure_eq!(env.next(&mut consumer).await?.envelope(), envelope);
    }
    Ok(())
}

async fn map_entries_are_read_by_name(env: Env) -> Checked {
    let received = env.round_trip(Message::map(map_of_every_type()?)).await?;
    let map = received.map()?;
    let beyond_properties = [("char", "char String"), ("bytes", "Bytes")];
    for (name, types) in CONVERSIONS.into_iter().chain(beyond_properties) {
        ensure_eq!(readable_as!(map.get(name)), types);
    }
    map.get::<char>("string").refused(MessageFormat)?;
    ensure_eq!((map.get::<char>("null")?, map.get::<i32>("missing")?), (None, None));
    ensure_eq!((map.contains("null"), map.contains("missing")), (true, false));
    map.get::<i32>("").refused(InvalidArgument)?;
    MapBody::new().set("", 1).refused(InvalidArgument).map(drop)
}

async fn stream_values_are_read_in_order(env: Env) -> Checked {
    let stream = StreamBody::new().with(7i16).with("x").with(Value::Null);
    let received = env.round_trip(Message::stream(stream)).await?;
    for _ in 0..2 {
        let mut reader = received.stream()?;
        reader.read::<i8>().refused(MessageFormat)?;
        ensure_eq!(reader.read::<i64>()?, Some(7));
        reader.read::<i32>().refused(NumberFormat)?;
        ensure_eq!(reader.read::<String>()?.as_deref(), Some("x"));
        ensure_eq!(reader.read::<bool>()?, None);
        reader.read::<bool>().refused(MessageEof)?;
    }
    let mut bytes = env.round_trip(Message::bytes(vec![1, 2, 3])).await?.bytes()?.clone();
    ensure_eq!(bytes::Buf::try_get_u16(&mut bytes)?, 0x0102);
    bytes::Buf::try_get_u16(&mut bytes).map_err(Error::from).refused(MessageEof).map(drop)
}

async fn objects_travel_as_json_or_bincode(env: Env) -> Checked {
    let compact = Message::new(Body::Object(ObjectBody::bincode(&order())?));
    for (sent, content_type) in
        [(Message::object(&order())?, ObjectBody::JSON), (compact, ObjectBody::BINCODE)]
    {
        let received = env.round_trip(sent).await?;
        ensure_eq!(received.object::<Order>()?, order());
        let labelled =
            matches!(received.body(), Body::Object(o) if o.content_type() == content_type);
        ensure!(labelled, "{:?} is not {content_type}", received.body());
        received.object::<(f64, String)>().refused(MessageFormat)?;
    }
    Ok(())
}

async fn a_message_can_be_changed_and_sent_again(env: Env) -> Checked {
    let (queue, mut message) = (env.queue("q")?, Message::text("a"));
    let producer = env.producer(SendOptions::new().to(&queue)).await?;
    producer.send(message.clone()).await?;
    let unconfirmed = producer.start_send(message.clone()).await?;
    *message.body_mut() = Body::Text(Some("b".into()));
    producer.send(message).await?;
    unconfirmed.await?;
    env.expect_left(queue, "a a b").await
}

async fn a_redelivery_has_the_original_content(env: Env) -> Checked {
    let (mut session, mut consumer) = env.consumer(Client, env.queue_of("a").await?).await?;
    let first = env.expect_one(&mut consumer, "a").await?;
    first.to_message().set_property("changed", true)?;
    session.recover().await?;
    ensure_eq!(env.expect_one(&mut consumer, "a#2").await?.envelope(), first.envelope());
    Ok(())
}

async fn a_large_body_arrives_whole(env: Env) -> Checked {
    // A prime period shows a block that is out of place.
    let body = Bytes::from((0..251).collect::<Vec<u8>>().repeat(8000));
    let received = env.round_trip(Message::bytes(body.clone())).await?;
    ensure!(*received.bytes()? == body, "a body of {} bytes arrived changed", body.len());
    Ok(())
}
