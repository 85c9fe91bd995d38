//! The order of delivery, under everything that could upset it.

use super::kit::*;

pub(super) fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(each_of_two_sessions_keeps_its_order, "ORD-1"),
        case!(transactions_keep_the_order_of_their_sends, "ORD-2", Transactions),
        case!(a_selective_consumer_sees_its_share_in_order, "ORD-2 QUE-3", QueueSelectors),
        case!(a_later_high_priority_overtakes_a_recovery, "ACK-9 DEC-12", Capability::Priority),
        case!(deliveries_returned_in_any_order_come_back_sorted, "ORD-2 ACK-9"),
        case!(a_rollback_reaches_a_waiting_receive_in_order, "ORD-2 TX-4", Transactions),
    ];
    let places = pairs(&[Holder::Queue, Holder::Plain, Holder::Durable], &DELIVERY_MODES);
    cases.extend(each!(one_sessions_producers_share_an_order, "ORD-1 REL-3", places));
    let (holders, priority) = ([Holder::Queue, Holder::Plain], Capability::Priority);
    cases.extend(each!(ten_priorities_are_strict, "ORD-1 ORD-4 DEC-12", holders, priority));
    let rewinding = pairs(&[Holder::Queue, Holder::Durable], &[Client, Transacted]);
    cases.extend(each!(what_is_given_back_keeps_its_place, "ORD-2 ACK-9 TX-4", rewinding));
    let rules = "ORD-2 QUE-2 SHR-1 DUR-6 REL-3";
    cases.extend(each!(competing_consumers_get_ordered_shares, rules, Holder::COMPETED_FOR));
    cases
}

async fn one_sessions_producers_share_an_order(
    env: Env,
    (holder, mode): (Holder, DeliveryMode),
) -> Checked {
    let source = holder.source(&env)?;
    let (_subscriber, mut consumer) = env.subscriber(DupsOk, &source).await?;
    let session = env.session(Auto).await?;
    let options = SendOptions::new().to(source.destination()).delivery_mode(mode);
    let open = || session.create_producer_with(options.clone());
    let producers = [open().await?, open().await?, open().await?];
    for (number, producer) in (0..90).zip(producers.iter().cycle()) {
        drop(producer.start_send(Message::text(number.to_string())).await?);
    }
    session.close().await?;
    env.expect_only(&mut consumer, &numbers(0..90)).await.map(drop)
}

async fn each_of_two_sessions_keeps_its_order(env: Env) -> Checked {
    let (queue, even, odd) =
        (env.queue("q")?, numbers((0..80).step_by(2)), numbers((1..80).step_by(2)));
    tokio::try_join!(env.send(&queue, &even), env.send(&queue, &odd))?;
    env.send(&queue, "end").await?;
    let texts = env.until_end(&mut env.consumer(DupsOk, queue).await?.1).await?;
    let (evens, odds): (Vec<_>, Vec<_>) =
        texts.into_iter().partition(|text| text.ends_with(['0', '2', '4', '6', '8']));
    ensure_eq!((evens.join(" "), odds.join(" ")), (even, odd));
    Ok(())
}

async fn transactions_keep_the_order_of_their_sends(env: Env) -> Checked {
    let (mut session, queue) = (env.session(Transacted).await?, env.queue("q")?);
    let producers =
        [session.create_producer(&queue).await?, session.create_producer(&queue).await?];
    for batch in 0..4 {
        for (number, producer) in (batch * 10..).take(10).zip(producers.iter().cycle()) {
            producer.send(Message::text(number.to_string())).await?;
        }
        if batch == 1 { session.rollback().await? } else { session.commit().await? }
    }
    env.expect_left(queue, &numbers((0..10).chain(20..40))).await
}

async fn a_selective_consumer_sees_its_share_in_order(env: Env) -> Checked {
    let queue = env.queue("q")?;
    let producer = env.producer(SendOptions::new().to(&queue)).await?;
    for number in 0..12 {
        producer.send(Message::text(number.to_string()).with_property("rest", number % 3)?).await?;
    }
    let (mut session, mut ones) =
        env.consumer(Client, Source::from(&queue).selector("rest = 1")).await?;
    env.expect(&mut ones, "1 4").await?;
    env.expect_left(Source::from(&queue).selector("rest = 0"), "0 3 6 9").await?;
    session.recover().await?;
    env.expect_only(&mut ones, "1#2 4#2 7 10").await?;
    env.expect_left(queue, "2 5 8 11").await
}

/// Sends two messages at each priority, jumbled, and gives the list in the order of delivery.
pub(super) async fn send_every_priority(env: &Env, to: &Destination) -> Result<Vec<String>> {
    let producer = env.producer(SendOptions::new().to(to)).await?;
    for round in ["a", "b"] {
        for level in [4, 9, 0, 5, 3, 8, 1, 6, 2, 7] {
            let options = SendOptions::new().priority(Priority::new(level)?);
            drop(
                producer.start_send_with(Message::text(format!("{level}{round}")), options).await?,
            );
        }
    }
    producer.flush().await?;
    Ok((0..10).rev().flat_map(|level| [format!("{level}a"), format!("{level}b")]).collect())
}

async fn ten_priorities_are_strict(env: Env, holder: Holder) -> Checked {
    let source = holder.source(&env)?;
    let (mut session, mut consumer) = env.subscriber(Client, &source).await?;
    let order = send_every_priority(&env, source.destination()).await?;
    env.catch_up().await?;
    env.expect_only(&mut consumer, &order.join(" ")).await?;
    session.recover().await?;
    env.expect_only(&mut consumer, &(order.join("#2 ") + "#2")).await.map(drop)
}

async fn a_later_high_priority_overtakes_a_recovery(env: Env) -> Checked {
    let queue = env.queue_of("a b c").await?;
    let (mut session, mut consumer) = env.consumer(Client, &queue).await?;
    env.expect(&mut consumer, "a b").await?;
    env.send_with(SendOptions::new().to(&queue).priority(Priority::HIGHEST), "urgent").await?;
    session.recover().await?;
    env.expect_only(&mut consumer, "urgent a#2 b#2 c").await.map(drop)
}

async fn what_is_given_back_keeps_its_place(
    env: Env,
    (holder, mode): (Holder, AckMode),
) -> Checked {
    let source = holder.source(&env)?;
    let (mut session, mut consumer) = env.subscriber(mode, &source).await?;
    env.send(source.destination(), "a b c d").await?;
    env.expect(&mut consumer, "a b c").await?;
    env.send(source.destination(), "e").await?;
    give_back(&mut *session).await?;
    let first = env.expect(&mut consumer, "a#2").await?;
    settle(&mut *session, first).await?;
    env.expect(&mut consumer, "b#2").await?;
    give_back(&mut *session).await?;
    env.expect_only(&mut consumer, "b#3 c#2 d e").await.map(drop)
}

async fn deliveries_returned_in_any_order_come_back_sorted(env: Env) -> Checked {
    let queue = env.queue_of("a b c d e").await?;
    let (_session, mut consumer) = env.consumer(Individual, &queue).await?;
    let mut held = env.expect(&mut consumer, "a b c d").await?;
    for place in [2, 0, 1, 0] {
        held.remove(place).retry().await?;
    }
    env.expect_left(queue, "a#2 b#2 c#2 d#2 e").await
}

async fn a_rollback_reaches_a_waiting_receive_in_order(env: Env) -> Checked {
    let queue = env.queue_of("a b").await?;
    let (mut session, mut consumer) = env.consumer(Transacted, &queue).await?;
    env.expect(&mut consumer, "a b").await?;
    let mut waiting = consumer.receive();
    ensure!(poll!(&mut waiting).is_pending(), "an empty queue delivered");
    env.send(&queue, "c").await?;
    session.rollback().await?;
    check_seen(env.wait(waiting).await??.present("a")?.message(), "a#2")?;
    env.expect_only(&mut consumer, "b#2 c").await.map(drop)
}

async fn competing_consumers_get_ordered_shares(env: Env, holder: Holder) -> Checked {
    const MESSAGES: usize = 300;
    let (source, mut workers) = (holder.source(&env)?, tokio::task::JoinSet::new());
    for _ in 0..3 {
        let (env, (session, mut consumer)) =
            (env.clone(), env.consumer(DupsOk, source.clone()).await?);
        workers.spawn(async move {
            let share = env.until_end(&mut consumer).await?;
            session.close().await?;
            Ok::<_, Failure>(
                share.iter().map(|text| text.parse()).collect::<Result<Vec<usize>, _>>()?,
            )
        });
    }
    env.send(source.destination(), &(numbers(0..MESSAGES) + " end end end")).await?;
    let mut all = Vec::new();
    while let Some(share) = workers.join_next().await {
        let share = share??;
        ensure!(share.is_sorted(), "a consumer got {share:?}");
        all.extend(share);
    }
    all.sort_unstable();
    ensure_eq!(all, (0..MESSAGES).collect::<Vec<_>>());
    Ok(())
}
