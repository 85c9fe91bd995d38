//! The headers that a send assigns, and those that the application sets.

use std::collections::HashSet;

use super::kit::*;

pub(super) fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(a_resend_gets_new_headers, "HDR-2 BODY-11 RED-2"),
        case!(ids_never_repeat, "HDR-5"),
        case!(correlation_id_and_type_arrive_or_stay_absent, "HDR-8 HDR-9"),
        case!(reply_to_can_be_sent_to, "HDR-9"),
    ];
    let rules = "HDR-1 HDR-3 HDR-4 HDR-6 SEND-1 DEC-2";
    cases.extend(each!(the_consumer_sees_the_receipt, rules, [Holder::Queue, Holder::Plain]));
    cases
}

async fn the_consumer_sees_the_receipt(env: Env, holder: Holder) -> Checked {
    let source = holder.source(&env)?;
    let (session, mut consumer) = env.consumer(Auto, source.clone()).await?;
    let producer = session.create_producer(source.destination()).await?;
    let before = now();
    let receipt = producer.send(Message::text("a")).await?;
    let during = before..=now();
    ensure!(during.contains(&receipt.timestamp), "{receipt:?} was not stamped in {during:?}");
    ensure_eq!(&receipt.destination, source.destination());
    ensure_eq!(receipt.delivery_mode, DeliveryMode::Persistent);
    ensure_eq!((receipt.priority.level(), receipt.expiration), (4, 0));
    ensure_eq!(receipt.delivery_time, receipt.timestamp);
    ensure_eq!(env.expect_one(&mut consumer, "a").await?.headers(), receipt.headers());
    Ok(())
}

async fn a_resend_gets_new_headers(env: Env) -> Checked {
    let (first, second) = (env.queue("first")?, env.queue("second")?);
    env.send_with(SendOptions::new().to(&first).non_persistent(), "a").await?;
    let (mut session, mut consumer) = env.consumer(Client, &first).await?;
    env.expect(&mut consumer, "a").await?;
    session.recover().await?;
    let original = env.expect_one(&mut consumer, "a#2").await?;

    env.send_message(&second, original.to_message()).await?;
    let copy = env.expect_one(&mut session.create_consumer((&second).into()).await?, "a").await?;
    ensure!(copy.message_id() != original.message_id(), "the copy kept its id");
    ensure_eq!((copy.destination(), copy.delivery_mode()), (&second, DeliveryMode::Persistent));
    Ok(())
}

async fn ids_never_repeat(env: Env) -> Checked {
    let (topic, mut ids) = (env.topic("t")?, HashSet::new());
    let elsewhere = env.fresh().await?;
    let foreign = elsewhere.send_message(&topic, Message::empty()).await;
    elsewhere.finish().await?;
    ids.insert(foreign?.message_id.to_string());
    for _ in 0..3 {
        let connection = env.connect().await?;
        for _ in 0..3 {
            let producer = connection.create_session(Auto).await?.create_producer(&topic).await?;
            for _ in 0..5 {
                let id = producer.send(Message::empty()).await?.message_id.to_string();
                ensure!(id.starts_with("ID:") && ids.insert(id.clone()), "{id} is bad or used");
            }
        }
        connection.close().await?;
    }
    Ok(())
}

async fn correlation_id_and_type_arrive_or_stay_absent(env: Env) -> Checked {
    let bare = env.round_trip(Message::empty()).await?;
    ensure_eq!((bare.correlation_id(), bare.message_type(), bare.reply_to()), (None, None, None));
    for id in [bare.message_id().to_string(), "order 7 <&> ü".to_owned(), String::new()] {
        let seen = env.round_trip(Message::empty().with_correlation_id(&id).with_type(&id)).await?;
        ensure_eq!((seen.correlation_id(), seen.message_type()), (Some(&*id), Some(&*id)));
    }
    Ok(())
}

async fn reply_to_can_be_sent_to(env: Env) -> Checked {
    for replies in [env.queue("replies")?, env.topic("answers")?] {
        let (_session, mut consumer) = env.consumer(Auto, &replies).await?;
        let request = env.round_trip(Message::empty().with_reply_to(replies)).await?;
        env.send(request.reply_to().present("the reply-to")?, "answer").await?;
        env.expect_only(&mut consumer, "answer").await?;
    }
    Ok(())
}
