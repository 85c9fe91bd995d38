//! Properties: their types, their names and their conversions.

use jms_core::property_names::*;

use super::kit::*;

pub(super) fn cases() -> Vec<Case> {
    vec![
        case!(every_type_keeps_its_value, "PROP-1 PROP-8"),
        case!(names_are_identifiers, "PROP-2 PROP-10"),
        case!(reads_widen_and_never_narrow, "PROP-3 PROP-4 PROP-6 PROP-7"),
        case!(a_string_reads_as_any_type, "PROP-5"),
        case!(clearing_a_copy_leaves_the_other_half, "PROP-9 BODY-7"),
        case!(optional_ones_are_set_only_on_request, "PROP-11 RED-1 DEC-14"),
        case!(transactions_are_labelled_on_request, "PROP-11 DEC-14", Transactions),
    ]
}

/// A message with a property of each type, at the edge of its range.
pub(super) fn with_every_type(mut message: Message) -> Result<Message> {
    let values: [(_, PropertyValue); 9] = [
        ("boolean", true.into()),
        ("byte", i8::MIN.into()),
        ("short", i16::MAX.into()),
        ("int", i32::MIN.into()),
        ("long", i64::MAX.into()),
        ("float", 1.5f32.into()),
        ("double", f64::MIN_POSITIVE.into()),
        ("string", " <a> & 'ü' 🦀\n".into()),
        ("empty", "".into()),
    ];
    values.into_iter().try_for_each(|(name, value)| message.set_property(name, value))?;
    Ok(message)
}

async fn every_type_keeps_its_value(env: Env) -> Checked {
    let sent = with_every_type(Message::empty().with_type("a header"))?;
    let received = env.round_trip(sent.clone()).await?;
    let mut listed: Vec<_> = received.properties().collect();
    listed.retain(|(name, _)| *name != DELIVERY_COUNT);
    listed.sort_by_key(|(name, _)| *name);
    let expected: Vec<_> = sent.properties().map(|(name, value)| (name, value.clone())).collect();
    ensure_eq!(listed, expected);
    Ok(())
}

async fn names_are_identifiers(env: Env) -> Checked {
    for name in ["", "1st", "a-b", "a b", "NULL", "like", "JMSType", "JMSXMine", DELIVERY_COUNT] {
        Message::empty().set_property(name, 1).refused(InvalidArgument)?;
    }
    let (names, mut sent) = (["name", "Name", "_", "$1", "größe"], Message::empty());
    names.iter().try_for_each(|name| sent.set_property(*name, *name))?;
    let received = env.round_trip(sent).await?;
    for name in names {
        ensure_eq!(received.property::<String>(name)?.as_deref(), Some(name));
    }
    Ok(())
}

/// The types that `read` can give, with a blank between each two. It fails in no other way.
macro_rules! readable_as {
    ($holder:ident.$read:ident($name:expr)) => {
        readable_as!($holder.$read($name): bool i8 i16 i32 i64 f32 f64 char Bytes String)
    };
    ($holder:ident.$read:ident($name:expr): $($target:ident)*) => {{
        let mut types = Vec::new();
        $(match $holder.$read::<$target>($name) {
            Ok(_) => types.push(stringify!($target)),
            failed => drop(failed.refused(MessageFormat)?),
        })*
        types.join(" ")
    }};
}
pub(super) use readable_as;

pub(super) const CONVERSIONS: [(&str, &str); 7] = [
    ("boolean", "bool String"),
    ("byte", "i8 i16 i32 i64 String"),
    ("short", "i16 i32 i64 String"),
    ("int", "i32 i64 String"),
    ("long", "i64 String"),
    ("float", "f32 f64 String"),
    ("double", "f64 String"),
];

async fn reads_widen_and_never_narrow(env: Env) -> Checked {
    let received = env.round_trip(with_every_type(Message::empty())?).await?;
    for (name, types) in CONVERSIONS {
        ensure_eq!(readable_as!(received.property(name)), types);
    }
    ensure_eq!(received.property::<i64>("byte")?, Some(-128));
    ensure_eq!(received.property::<f64>("float")?, Some(1.5));
    for (name, text) in [("boolean", "true"), ("short", "32767"), ("float", "1.5")] {
        ensure_eq!(received.property::<String>(name)?.as_deref(), Some(text));
    }
    ensure_eq!(received.property::<bool>("unset")?, None);
    ensure_eq!(received.property::<i32>("unset")?, None);
    Ok(())
}

async fn a_string_reads_as_any_type(env: Env) -> Checked {
    let sent = Message::empty().with_property("number", "300")?.with_property("word", "TrUe")?;
    let received = env.round_trip(sent).await?;
    ensure_eq!(received.property::<i16>("number")?, Some(300));
    ensure_eq!(received.property::<f32>("number")?, Some(300.0));
    ensure_eq!(received.property::<bool>("number")?, Some(false));
    ensure_eq!(received.property::<bool>("word")?, Some(true));
    received.property::<i8>("number").refused(NumberFormat)?;
    received.property::<f64>("word").refused(NumberFormat)?;
    Ok(())
}

async fn clearing_a_copy_leaves_the_other_half(env: Env) -> Checked {
    let received = env.round_trip(Message::text("a").with_property("n", 1)?).await?;
    let (mut no_properties, mut no_body) = (received.to_message(), received.to_message());
    no_properties.clear_properties();
    *no_body.body_mut() = Body::Empty;
    ensure_eq!(no_properties, Message::text("a"));
    ensure_eq!(no_body, Message::empty().with_property("n", 1)?);
    ensure_eq!((received.text()?, received.property("n")?), ("a", Some(1)));
    Ok(())
}

async fn optional_ones_are_set_only_on_request(env: Env) -> Checked {
    let plain = env.round_trip(Message::empty()).await?;
    ensure_eq!(plain.properties().collect::<Vec<_>>(), [(DELIVERY_COUNT, PropertyValue::Int(1))]);

    let options = ConnectionOptions::new().app_id("shop").user_id("ada").receive_timestamps(true);
    let session = env.connect_with(options).await?.create_session(Auto).await?;
    let queue = env.queue("q")?;
    send_all(&session.create_producer(&queue).await?, "a").await?;
    let before = now().cast_signed();
    let received = env.next(&mut session.create_consumer(queue.into()).await?).await?;
    ensure_eq!(received.property::<String>(APP_ID)?.as_deref(), Some("shop"));
    ensure_eq!(received.property::<String>(USER_ID)?.as_deref(), Some("ada"));
    let at: i64 = received.property(RCV_TIMESTAMP)?.present(RCV_TIMESTAMP)?;
    ensure!((before..=now().cast_signed()).contains(&at), "{at} is not the time of the receive");
    Ok(())
}

async fn transactions_are_labelled_on_request(env: Env) -> Checked {
    let connection = env.connect_with(ConnectionOptions::new().transaction_ids(true)).await?;
    let (mut session, queue) = (connection.create_session(Transacted).await?, env.queue("q")?);
    let producer = session.create_producer(&queue).await?;
    for list in ["a b", "c"] {
        send_all(&producer, list).await?;
        session.commit().await?;
    }
    let received = env.expect(&mut session.create_consumer(queue.into()).await?, "a b c").await?;
    let label = |at: usize, name| received[at].property::<String>(name)?.present(name);
    ensure_eq!(label(0, PRODUCER_TXID)?, label(1, PRODUCER_TXID)?);
    ensure!(label(1, PRODUCER_TXID)? != label(2, PRODUCER_TXID)?, "two transactions share an id");
    ensure_eq!(label(0, CONSUMER_TXID)?, label(2, CONSUMER_TXID)?);
    Ok(())
}
