//! Acknowledging and recovering, in each mode.

use super::kit::*;

pub(super) fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(client_mode_acknowledges_the_whole_session, "ACK-3 ACK-7 PIT-4"),
        case!(client_mode_refuses_to_acknowledge_one_message, "ACK-3 PIT-4"),
        case!(acknowledging_in_a_transaction_does_nothing, "ACK-5 ACK-10", Transactions),
        case!(individual_mode_settles_in_any_order_from_any_task, "DEC-3 PIT-2 PIT-4"),
        case!(a_dropped_delivery_comes_again, "FLT-5 RED-2"),
        case!(a_recovered_delivery_cannot_be_acknowledged, "PIT-3 ACK-9"),
        case!(an_aborted_pool_loses_nothing, "FLT-5"),
    ];
    let automatic = pairs(&[Auto, DupsOk], &DELIVERY_MODES);
    cases.extend(each!(a_receive_acknowledges, "ACK-1 ACK-4 ACK-5 ACK-7", automatic));
    let holders = [Holder::Queue, Holder::Plain, Holder::Shared, Holder::Durable];
    let rules = "ACK-9 ACK-11 RED-1 RED-2 RED-3";
    cases.extend(each!(recover_restarts_from_the_oldest, rules, holders));
    let others = [Auto, Client, DupsOk, Transacted];
    cases.extend(each!(a_stream_needs_individual_mode, "FLT-5", others));
    cases
}

async fn a_receive_acknowledges(env: Env, (mode, delivery): (AckMode, DeliveryMode)) -> Checked {
    let queue = env.queue("q")?;
    env.send_with(SendOptions::new().to(&queue).delivery_mode(delivery), "a b c d").await?;
    let (mut session, mut consumer) = env.consumer(mode, &queue).await?;
    env.expect_one(&mut consumer, "a").await?.ack().await?;
    session.acknowledge().await?;
    env.expect(&mut consumer, "b").await?;
    session.recover().await?;
    env.expect(&mut consumer, "c").await?;
    session.close().await?;
    env.expect_left(queue, "d").await
}

async fn client_mode_acknowledges_the_whole_session(env: Env) -> Checked {
    let (first, second) = (env.queue_of("a b c d").await?, env.queue("second")?);
    env.send(&second, "x y").await?;
    let connection = env.connect().await?;
    let mut session = connection.create_session(Client).await?;
    let bystander = connection.create_session(Client).await?;
    let mut consumer = session.create_consumer((&first).into()).await?;
    env.expect(&mut consumer, "a b").await?;
    env.expect(&mut session.create_consumer((&second).into()).await?, "x").await?;
    env.expect(&mut bystander.create_consumer((&second).into()).await?, "y").await?;
    session.acknowledge().await?;
    env.expect(&mut consumer, "c").await?;
    connection.close().await?;
    env.expect_left(first, "c#2 d").await?;
    env.expect_left(second, "y#2").await
}

async fn client_mode_refuses_to_acknowledge_one_message(env: Env) -> Checked {
    let queue = env.queue_of("a").await?;
    let (session, mut consumer) = env.consumer(Client, &queue).await?;
    env.expect_one(&mut consumer, "a").await?.ack().await.refused(IllegalState)?;
    session.close().await?;
    env.expect_left(queue, "a#2").await
}

async fn acknowledging_in_a_transaction_does_nothing(env: Env) -> Checked {
    let (mut session, mut consumer) = env.consumer(Transacted, env.queue_of("a").await?).await?;
    env.expect_one(&mut consumer, "a").await?.ack().await?;
    session.acknowledge().await?;
    session.recover().await.refused(IllegalState)?;
    env.expect_only(&mut consumer, "").await?;
    session.rollback().await?;
    env.expect_only(&mut consumer, "a#2").await.map(drop)
}

async fn recover_restarts_from_the_oldest(env: Env, holder: Holder) -> Checked {
    let source = holder.source(&env)?;
    let (mut session, mut consumer) = env.subscriber(Client, &source).await?;
    env.send(source.destination(), "a b c d").await?;
    env.expect(&mut consumer, "a").await?;
    session.acknowledge().await?;
    env.expect(&mut consumer, "b c").await?;
    session.recover().await?;
    env.expect(&mut consumer, "b#2").await?;
    session.recover().await?;
    let again = env.expect_only(&mut consumer, "b#3 c#2 d").await?;
    let count = again[0].property::<PropertyValue>(property_names::DELIVERY_COUNT)?;
    ensure_eq!(count, Some(PropertyValue::Int(3)));
    session.acknowledge().await?;
    session.recover().await?;
    env.expect_only(&mut consumer, "").await.map(drop)
}

async fn individual_mode_settles_in_any_order_from_any_task(env: Env) -> Checked {
    let queue = env.queue_of("a b c").await?;
    let (mut session, mut consumer) = env.consumer(Individual, &queue).await?;
    let a = env.expect_one(&mut consumer, "a").await?;
    let _b = env.expect_one(&mut consumer, "b").await?;
    let c = env.expect_one(&mut consumer, "c").await?;
    session.acknowledge().await.refused(IllegalState)?;
    let mut waiting = consumer.receive();
    ensure!(poll!(&mut waiting).is_pending(), "an empty queue delivered");
    env.wait(tokio::spawn(c.ack())).await???;
    env.wait(tokio::spawn(a.ack())).await???;
    session.close().await?;
    env.expect_left(queue, "b#2").await
}

async fn a_dropped_delivery_comes_again(env: Env) -> Checked {
    let (_session, mut consumer) = env.consumer(Individual, env.queue_of("a b").await?).await?;
    drop(env.expect_one(&mut consumer, "a").await?);
    env.expect_one(&mut consumer, "a#2").await?.ack().await?;
    env.expect_one(&mut consumer, "b").await?.retry().await?;
    env.expect_one(&mut consumer, "b#2").await?.ack().await?;
    env.expect_only(&mut consumer, "").await.map(drop)
}

async fn a_recovered_delivery_cannot_be_acknowledged(env: Env) -> Checked {
    let queue = env.queue_of("a").await?;
    let (mut session, mut consumer) = env.consumer(Individual, &queue).await?;
    let stale = env.expect_one(&mut consumer, "a").await?;
    session.recover().await?;
    let _current = env.expect_one(&mut consumer, "a#2").await?;
    env.wait(stale.ack()).await?.refused(IllegalState)?;
    session.close().await?;
    env.expect_left(queue, "a#3").await
}

async fn a_stream_needs_individual_mode(env: Env, mode: AckMode) -> Checked {
    let (_session, consumer) = env.consumer(mode, env.queue("q")?).await?;
    consumer.into_stream().refused(IllegalState).map(drop)
}

async fn an_aborted_pool_loses_nothing(env: Env) -> Checked {
    let queue = env.queue_of("a b c d e f").await?;
    let (session, consumer) = env.consumer(Individual, &queue).await?;
    let (started, mut starts) = tokio::sync::mpsc::channel(8);
    let pool = tokio::spawn(consumer.into_stream()?.try_for_each_concurrent(3, move |delivery| {
        let started = started.clone();
        async move {
            if delivery.text()? != "b" && started.send(()).await.is_ok() {
                std::future::pending::<()>().await;
            }
            delivery.ack().await
        }
    }));
    for _ in 0..3 {
        env.wait(starts.recv()).await?.present("a worker")?;
    }
    pool.abort();
    ensure!(pool.await.is_err(), "the pool ended by itself");
    let mut consumer = session.create_consumer(queue.into()).await?;
    env.expect_only(&mut consumer, "a#2 c#2 d#2 e f").await.map(drop)
}
