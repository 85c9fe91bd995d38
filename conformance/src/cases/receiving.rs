//! The ways to receive.

use super::kit::*;

pub(super) fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(a_receive_waits_for_good_for_a_time_or_not_at_all, "RCV-1 FLT-7 PIT-15"),
        case!(a_batch_takes_what_is_ready_up_to_its_size, "RCV-1"),
        case!(a_body_is_received_only_as_its_own_kind, "RCV-4"),
        case!(a_body_alone_cannot_be_acknowledged_singly, "RCV-4 DEC-3"),
    ];
    cases.extend(each!(a_body_of_the_wrong_kind_stays_next, "RCV-5", [Auto, DupsOk]));
    cases.extend(each!(a_body_of_the_wrong_kind_is_delivered, "RCV-5", [Client, Transacted]));
    cases
}

async fn a_receive_waits_for_good_for_a_time_or_not_at_all(env: Env) -> Checked {
    let queue = env.queue("q")?;
    let (_session, mut consumer) = env.consumer(Auto, &queue).await?;
    env.expect_only(&mut consumer, "").await?;
    let began = std::time::Instant::now();
    let timed = env.wait(consumer.receive_timeout(A_MOMENT)).await??;
    ensure!(matches!(timed, Received::TimedOut), "an empty queue gave {timed:?}");
    ensure!(began.elapsed() >= A_MOMENT, "the receive gave up early");

    let mut waiting = consumer.receive();
    ensure!(poll!(&mut waiting).is_pending(), "an empty queue delivered");
    env.send(&queue, "a").await?;
    check_seen(env.wait(waiting).await??.present("a")?.message(), "a")?;

    let mut waiting = consumer.receive_timeout(Duration::MAX);
    ensure!(poll!(&mut waiting).is_pending(), "an empty queue delivered");
    env.send(&queue, "b").await?;
    check_seen(env.wait(waiting).await??.into_delivery().present("b")?.message(), "b")
}

async fn a_batch_takes_what_is_ready_up_to_its_size(env: Env) -> Checked {
    let (_session, mut consumer) = env.consumer(Auto, env.queue_of("a b c d e").await?).await?;
    consumer.receive_batch(0, A_MOMENT).await.refused(InvalidArgument)?;
    let mut texts = String::new();
    while texts.len() < 5 {
        let batch = env.wait(consumer.receive_batch(3, AN_HOUR)).await??.present("a batch")?;
        ensure!((1..=3).contains(&batch.len()), "a batch of up to 3 has {}", batch.len());
        batch.iter().try_for_each(|one| one.text().map(|text| texts.push_str(text)))?;
    }
    ensure_eq!(texts, "abcde");
    ensure_eq!(consumer.receive_batch(3, A_MOMENT).await?.map(|batch| batch.len()), Some(0));
    Ok(())
}

async fn a_body_is_received_only_as_its_own_kind(env: Env) -> Checked {
    let (queue, map) = (env.queue_of("a").await?, MapBody::new().with("n", 1)?);
    let (session, mut consumer) = env.consumer(Client, &queue).await?;
    let producer = session.create_producer(&queue).await?;
    let typed = [Message::bytes("b"), Message::map(map.clone()), Message::object(&7)?];
    let untyped = [Message::stream(StreamBody::new().with("a")), Message::empty()];
    for message in typed.into_iter().chain(untyped).chain([Message::text("last")]) {
        producer.send(message).await?;
    }
    ensure_eq!(consumer.receive_body::<String>().await?.as_deref(), Some("a"));
    ensure_eq!(consumer.receive_body::<Bytes>().await?, Some("b".into()));
    ensure_eq!(consumer.receive_body::<MapBody>().await?, Some(map));
    ensure_eq!(consumer.receive_body::<Object<i32>>().await?, Some(Object(7)));
    consumer.receive_body::<String>().await.refused(MessageFormat)?;
    consumer.receive_body::<String>().await.refused(MessageFormat)?;
    let text = env.expect_one(&mut consumer, "last").await?;
    text.bytes().refused(MessageFormat)?;
    text.map().refused(MessageFormat)?;
    text.stream().refused(MessageFormat)?;
    text.object::<String>().refused(MessageFormat).map(drop)
}

async fn a_body_alone_cannot_be_acknowledged_singly(env: Env) -> Checked {
    let (_session, mut consumer) = env.consumer(Individual, env.queue_of("a").await?).await?;
    consumer.receive_body::<String>().await.refused(IllegalState)?;
    Ok(env.expect_one(&mut consumer, "a").await?.ack().await?)
}

async fn a_body_of_the_wrong_kind_stays_next(env: Env, mode: AckMode) -> Checked {
    let queue = env.queue_of("a b").await?;
    let (session, mut consumer) = env.consumer(mode, &queue).await?;
    for _ in 0..3 {
        consumer.receive_body::<Bytes>().await.refused(MessageFormat)?;
    }
    env.expect(&mut consumer, "a").await?;
    ensure_eq!(consumer.receive_body::<String>().await?.as_deref(), Some("b"));
    session.close().await?;
    env.expect_left(queue, "").await
}

async fn a_body_of_the_wrong_kind_is_delivered(env: Env, mode: AckMode) -> Checked {
    let (mut session, mut consumer) = env.consumer(mode, env.queue_of("a b").await?).await?;
    consumer.receive_body::<Bytes>().await.refused(MessageFormat)?;
    env.expect_only(&mut consumer, "b").await?;
    give_back(&mut *session).await?;
    env.expect_only(&mut consumer, "a#2 b#2").await.map(drop)
}
