//! Destinations that are full.

use std::sync::Arc;

use super::kit::*;
use super::redelivery::at_once;
use super::transactions::Mover;

pub(super) fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(bytes_in_memory_are_bounded, "DEC-11 ERR-6"),
        case!(a_backlog_shows_what_waits_and_when_it_is_full, "EXT-4", Backlogs),
        case!(policies_go_by_pattern, "DEC-11"),
        case!(a_waiting_send_holds_up_nothing_else, "DEC-11 PIT-21"),
        case!(a_cancelled_wait_sends_nothing, "DEC-11 PIT-21"),
        case!(close_ends_a_wait_for_room, "PIT-15 PIT-21"),
        case!(a_pipelined_failure_is_reported_once, "ASY-2"),
        case!(the_window_pushes_back, "FLT-6"),
        case!(a_commit_without_room_rolls_back, "DEC-11 TX-3 TX-6", Transactions),
        case!(a_cancelled_commit_never_lands_later, "PIT-23", Transactions),
        case!(a_slow_subscriber_can_lose_the_oldest, "DEC-11"),
        case!(a_slow_subscriber_can_be_disconnected, "DEC-11"),
        case!(dead_letters_follow_the_policy_past_any_bound, "DEC-8 DEC-11"),
    ];
    let places = pairs(&[Holder::Queue, Holder::Plain, Holder::Durable], &DELIVERY_MODES);
    cases.extend(each!(a_send_fails_when_no_room_comes, "DEC-11 ERR-6 PIT-21", places));
    cases.into_iter().map(|case| case.needing(SetPolicies)).collect()
}

fn waiting_for(messages: u64, timeout: Duration) -> DestinationPolicy {
    DestinationPolicy::new().max_messages(messages).send_timeout(timeout)
}

/// A queue that is full with the message `a`, and on which a send waits this long. A provider with
/// no server bounds what each sender holds, so this gives the connection that filled it.
async fn full_queue(env: &Env, timeout: Duration) -> Result<(Destination, Arc<dyn Connection>)> {
    let queue = env.queue("q")?;
    env.set_policy(&queue, waiting_for(1, timeout)).await?;
    let connection = env.connect().await?;
    send_all(&producer_on(&connection, &queue).await?, "a").await?;
    Ok((queue, connection))
}

async fn producer_on(
    connection: &Arc<dyn Connection>,
    queue: &Destination,
) -> Result<Box<dyn Producer>> {
    connection.create_session(Auto).await?.create_producer(queue).await
}

/// A mover whose output is full with the message `a`.
async fn blocked_mover(env: &Env, timeout: Duration) -> Result<Mover> {
    env.set_policy(&env.queue("out")?, waiting_for(1, timeout)).await?;
    let mut mover = Mover::of(env, "order").await?;
    send_all(&mover.producer, "a").await?;
    mover.session.commit().await.map(|()| mover)
}

async fn a_send_fails_when_no_room_comes(
    env: Env,
    (holder, mode): (Holder, DeliveryMode),
) -> Checked {
    let source = holder.source(&env)?;
    env.set_policy(source.destination(), waiting_for(2, A_MOMENT)).await?;
    let (mut session, mut consumer) = env.subscriber(Client, &source).await?;
    let options = SendOptions::new().to(source.destination()).delivery_mode(mode);
    let producer = session.create_producer_with(options).await?;
    send_all(&producer, "a b").await?;
    env.expect(&mut consumer, "a").await?;
    let error =
        env.wait(producer.send(Message::text("refused"))).await?.refused(ResourceAllocation)?;
    ensure!(error.is_retryable(), "{error:?} says that a retry cannot help");
    session.acknowledge().await?;
    send_all(&producer, "c").await?;
    env.expect_only(&mut consumer, "b c").await.map(drop)
}

async fn bytes_in_memory_are_bounded(env: Env) -> Checked {
    let queue = env.queue("q")?;
    env.set_policy(
        &queue,
        DestinationPolicy::new().max_memory_bytes(10_000).send_timeout(A_MOMENT),
    )
    .await?;
    let producer = env.producer(SendOptions::new().to(&queue).non_persistent()).await?;
    for size in [4_000, 8_000] {
        producer.send(Message::bytes(vec![0; size])).await?;
    }
    env.wait(producer.send(Message::empty())).await?.refused(ResourceAllocation).map(drop)
}

async fn policies_go_by_pattern(env: Env) -> Checked {
    let rule = |label| format!("queue:{}", env.name(label));
    let policies = Policies::new()
        .with(&rule("small.but"), waiting_for(2, A_MOMENT))?
        .with(&rule("small.*"), waiting_for(1, A_MOMENT))?;
    env.set_policies(policies).await?;
    for (label, room) in [("small.x", "a"), ("small.y", "a"), ("small.but", "a b")] {
        let producer = env.producer(SendOptions::new().to(&env.queue(label)?)).await?;
        send_all(&producer, room).await?;
        send_all(&producer, "refused").await.refused(ResourceAllocation)?;
    }
    Ok(env.send(&env.queue("large")?, "a b c").await?)
}

async fn a_waiting_send_holds_up_nothing_else(env: Env) -> Checked {
    let ((full, connection), other) = (full_queue(&env, AN_HOUR).await?, env.queue("other")?);
    let mut session = connection.create_session(Client).await?;
    let mut consumer = session.create_consumer((&full).into()).await?;
    let producer = session.create_producer(&full).await?;
    let mut second = producer.start_send(Message::text("b")).await?;
    let third = producer.start_send(Message::text("c")).await?;
    env.wait(session.create_producer(&other).await?.send(Message::empty())).await??;
    env.expect_only(&mut consumer, "a").await?;
    ensure!(poll!(&mut second).is_pending(), "a send to a full queue did not wait");
    env.wait(session.acknowledge()).await??;
    env.wait(second).await??;
    env.expect_only(&mut consumer, "b").await?;
    session.acknowledge().await?;
    env.wait(third).await??;
    env.expect_only(&mut consumer, "c").await.map(drop)
}

async fn a_cancelled_wait_sends_nothing(env: Env) -> Checked {
    let (full, connection) = full_queue(&env, AN_HOUR).await?;
    let (_session, mut consumer) = env.consumer(Auto, &full).await?;
    let producer = producer_on(&connection, &full).await?;
    let sent = cancel_at(1, producer.send(Message::text("cancelled"))).await;
    ensure!(sent.is_none(), "a send to a full queue did not wait");
    // Across a network, room could otherwise come before the provider has heard of the cancel.
    env.wait(producer.flush()).await??;
    env.expect_only(&mut consumer, "a").await?;
    env.wait(send_all(&producer, "b")).await??;
    env.expect_only(&mut consumer, "b").await.map(drop)
}

async fn close_ends_a_wait_for_room(env: Env) -> Checked {
    let (full, connection) = full_queue(&env, AN_HOUR).await?;
    let producer = producer_on(&connection, &full).await?;
    let mut waiting = producer.send(Message::text("refused"));
    ensure!(poll!(&mut waiting).is_pending(), "a send to a full queue did not wait");
    env.wait(connection.close()).await??;
    env.wait(waiting).await?.refused(IllegalState)?;
    env.expect_left(full, "a").await
}

async fn a_pipelined_failure_is_reported_once(env: Env) -> Checked {
    let (full, connection) = full_queue(&env, A_MOMENT).await?;
    let producer = producer_on(&connection, &full).await?;
    producer.start_send(Message::empty()).await?.await.refused(ResourceAllocation)?;
    producer.flush().await?;
    drop(producer.start_send(Message::empty()).await?);
    producer.flush().await.refused(ResourceAllocation)?;
    Ok(producer.close().await?)
}

async fn the_window_pushes_back(env: Env) -> Checked {
    let (full, mut limits) = (env.queue("q")?, Limits::default());
    env.set_policy(&full, waiting_for(1, AN_HOUR)).await?;
    limits.send_window_bytes = 1;
    let connection = env.connect_with(ConnectionOptions::new().limits(limits)).await?;
    let producer = producer_on(&connection, &full).await?;
    send_all(&producer, "a").await?;
    let first = producer.start_send(Message::text("b")).await?;
    let dropped = cancel_at(1, producer.start_send(Message::text("cancelled"))).await;
    ensure!(dropped.is_none(), "a send began although the window was full");
    let (_session, mut consumer) = env.consumer(Auto, &full).await?;
    let (second, received) =
        tokio::join!(producer.send(Message::text("c")), env.expect(&mut consumer, "a b c"));
    first.await?;
    second?;
    received.map(drop)
}

async fn a_commit_without_room_rolls_back(env: Env) -> Checked {
    let mut mover = blocked_mover(&env, A_MOMENT).await?;
    mover.work(&env, "order", "refused").await?;
    let error = env.wait(mover.session.commit()).await?.refused(TransactionRolledBack)?;
    ensure!(error.is_retryable(), "{error:?} says that a retry cannot help");
    mover.leaves(&env, "order#2", "a").await
}

async fn a_cancelled_commit_never_lands_later(env: Env) -> Checked {
    let mut mover = blocked_mover(&env, AN_HOUR).await?;
    mover.work(&env, "order", "stale").await?;
    ensure!(cancel_at(1, mover.session.commit()).await.is_none(), "the commit did not wait");
    mover.work(&env, "order#2", "fresh").await?;
    env.expect_left(&mover.to, "a").await?;
    env.wait(mover.session.commit()).await??;
    mover.leaves(&env, "", "fresh").await
}

/// A subscriber that has read nothing of `a b c d`, with room for two, beside one that kept up.
async fn overflow(env: &Env, policy: Overflow) -> Checked<Box<dyn Consumer>> {
    let topic = env.topic("t")?;
    env.set_policy(&topic, waiting_for(2, AN_HOUR).overflow(policy)).await?;
    let (_, slow) = env.consumer(Auto, &topic).await?;
    let (session, mut quick) = env.consumer(Auto, &topic).await?;
    let producer = session.create_producer(&topic).await?;
    for text in ["a", "b", "c", "d"] {
        env.wait(send_all(&producer, text)).await??;
        env.expect_only(&mut quick, text).await?;
    }
    env.catch_up().await?;
    Ok(slow)
}

async fn a_slow_subscriber_can_lose_the_oldest(env: Env) -> Checked {
    env.expect_only(&mut overflow(&env, Overflow::DropOldest).await?, "c d").await.map(drop)
}

async fn a_slow_subscriber_can_be_disconnected(env: Env) -> Checked {
    let mut slow = overflow(&env, Overflow::Disconnect).await?;
    slow.try_receive().await.refused(ResourceAllocation).map(drop)
}

async fn dead_letters_follow_the_policy_past_any_bound(env: Env) -> Checked {
    let (queue, morgue) = (env.queue("q")?, env.queue("morgue")?);
    let strict = DestinationPolicy::new().redelivery(at_once().max_deliveries(1));
    let policies = Policies::new()
        .with(&queue.to_string(), strict.dead_letter_queue(morgue.clone()))?
        .with(&morgue.to_string(), waiting_for(1, A_MOMENT))?;
    env.set_policies(policies).await?;
    env.send(&queue, "a b c").await?;
    let (mut session, mut consumer) = env.consumer(Client, &queue).await?;
    env.expect(&mut consumer, "a b c").await?;
    session.recover().await?;
    env.expect_only(&mut consumer, "").await?;
    env.expect_left(morgue, "a b c").await
}

async fn a_backlog_shows_what_waits_and_when_it_is_full(env: Env) -> Checked {
    let (queue, connection) = full_queue(&env, Duration::ZERO).await?;
    let mut session = connection.create_session(Client).await?;
    let mut consumer = session.create_consumer(queue.into()).await?;
    env.expect(&mut consumer, "a").await?;
    let held = consumer.backlog().await?;
    ensure!(held.messages == 1 && held.bytes > 0 && held.is_full, "a full queue has {held:?}");
    session.acknowledge().await?;
    ensure_eq!(consumer.backlog().await?, jms_core::Backlog::default());
    Ok(())
}
