//! Expiry and delivery delay. These wait for the clock, and hold however late it is read.

use super::kit::*;

pub(super) fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(
            both_run_from_the_send,
            "HDR-6 TTL-1 DLY-1 SEND-2",
            Transactions,
            TimeToLive,
            DeliveryDelay
        ),
        case!(a_browser_skips_what_has_expired, "TTL-2", TimeToLive, Browsing),
        case!(a_message_that_expires_while_held_never_returns, "TTL-2 ACK-9", TimeToLive),
        case!(a_message_can_expire_before_it_is_due, "TTL-2 DLY-2", TimeToLive, DeliveryDelay),
        case!(a_delay_holds_up_no_other_message, "DLY-2", DeliveryDelay),
        case!(
            a_browser_sees_nothing_early,
            "DLY-2",
            DeliveryDelay,
            Browsing,
            TemporaryDestinations
        ),
        case!(a_later_subscription_misses_a_delayed_message, "DLY-3", DeliveryDelay),
    ];
    let holders = [Holder::Queue, Holder::Plain, Holder::Durable];
    let places = pairs(&holders, &DELIVERY_MODES);
    cases.extend(each!(what_has_expired_is_not_delivered, "TTL-1 TTL-2", places, TimeToLive));
    cases.extend(each!(nothing_is_delivered_early, "DLY-1 DLY-2 PIT-25", holders, DeliveryDelay));
    let (rules, endings) = ("TTL-2 DLY-2 REL-1", Ending::OF_THE_PROVIDER);
    cases.extend(each!(both_outlive_the_provider, rules, endings, TimeToLive, DeliveryDelay));
    cases
}

fn living(lifetime: Duration) -> SendOptions {
    SendOptions::new().time_to_live(lifetime)
}

fn delayed(delay: Duration) -> SendOptions {
    SendOptions::new().delivery_delay(delay)
}

#[track_caller]
fn check_due(message: &ReceivedMessage) -> Checked {
    let early = message.headers().delivery_time.saturating_sub(now());
    ensure!(early == 0, "a message came {early} ms before its time");
    Ok(())
}

async fn both_run_from_the_send(env: Env) -> Checked {
    let queue = env.queue("q")?;
    let (mut session, mut consumer) = env.consumer(Transacted, &queue).await?;
    let options = living(AN_HOUR).delivery_delay(A_MOMENT).to(&queue);
    let producer = session.create_producer_with(options).await?;
    let before = now();
    let sent = producer.send(Message::text("a")).await?;
    ensure!((before..=now()).contains(&sent.timestamp), "{sent:?} was not stamped by the send");
    ensure_eq!(Duration::from_millis(sent.expiration - sent.timestamp), AN_HOUR);
    ensure_eq!(Duration::from_millis(sent.delivery_time - sent.timestamp), A_MOMENT);
    producer.send_with(Message::text("stale"), living(A_MOMENT)).await?;
    tokio::time::sleep(2 * A_MOMENT).await;
    session.commit().await?;
    let received =
        consumer.try_receive().await?.into_delivery().present("a message that is due")?;
    ensure_eq!(received.headers(), sent.headers());
    env.expect_only(&mut consumer, "").await.map(drop)
}

async fn what_has_expired_is_not_delivered(
    env: Env,
    (holder, mode): (Holder, DeliveryMode),
) -> Checked {
    let source = holder.source(&env)?;
    let (session, mut consumer) = env.subscriber(Auto, &source).await?;
    let is_inactive = holder == Holder::Durable && mode == DeliveryMode::Persistent;
    if is_inactive {
        consumer.close().await?;
    }
    let producer =
        env.producer(SendOptions::new().to(source.destination()).delivery_mode(mode)).await?;
    producer.send_with(Message::text("forever"), living(Duration::ZERO)).await?;
    let brief = producer.send_with(Message::text("brief"), living(A_MOMENT)).await?;
    producer.send_with(Message::text("long"), living(AN_HOUR)).await?;
    sleep_past(brief.expiration).await;
    if is_inactive {
        consumer = session.create_consumer(source).await?;
    }
    env.expect_only(&mut consumer, "forever long").await.map(drop)
}

async fn a_browser_skips_what_has_expired(env: Env) -> Checked {
    let (session, queue) = (env.session(Auto).await?, env.queue_of("a").await?);
    let brief = session
        .create_producer(&queue)
        .await?
        .send_with(Message::text("brief"), living(A_MOMENT))
        .await?;
    sleep_past(brief.expiration).await;
    env.expect_browsed(session.create_browser(&queue).await?, "a").await
}

async fn a_message_that_expires_while_held_never_returns(env: Env) -> Checked {
    let queue = env.queue("q")?;
    let (mut session, mut consumer) = env.consumer(Client, &queue).await?;
    let producer = session.create_producer(&queue).await?;
    // Longer each time, until the machine is quick enough to receive the message alive.
    let mut lifetime = A_MOMENT;
    let held = loop {
        let sent = producer.send_with(Message::text("brief"), living(lifetime)).await?;
        match consumer.try_receive().await?.into_delivery() {
            Some(held) => break held,
            None => lifetime *= 2,
        }
        ensure!(sent.is_expired_at(now()), "a message was dropped before its time");
    };
    sleep_past(held.headers().expiration).await;
    session.recover().await?;
    env.expect_only(&mut consumer, "").await.map(drop)
}

async fn a_message_can_expire_before_it_is_due(env: Env) -> Checked {
    let queue = env.queue("q")?;
    let producer = env.producer(delayed(2 * A_MOMENT).to(&queue)).await?;
    producer.send_with(Message::text("never"), living(A_MOMENT)).await?;
    producer.send(Message::text("sentinel")).await?;
    env.expect_left(queue, "sentinel").await
}

async fn nothing_is_delivered_early(env: Env, holder: Holder) -> Checked {
    let source = holder.source(&env)?;
    let (_session, mut consumer) = env.subscriber(Auto, &source).await?;
    env.send_with(delayed(3 * A_MOMENT).to(source.destination()), "a b c").await?;
    for expected in ["a", "b", "c"] {
        check_due(env.expect_one(&mut consumer, expected).await?.message())?;
    }
    Ok(())
}

async fn a_delay_holds_up_no_other_message(env: Env) -> Checked {
    let topic = env.topic("t")?;
    let (_session, mut consumer) = env.consumer(Auto, &topic).await?;
    let producer = env.producer(SendOptions::new().to(&topic)).await?;
    producer.send_with(Message::text("later"), delayed(AN_HOUR).non_persistent()).await?;
    producer.send_with(Message::text("soon"), delayed(A_MOMENT)).await?;
    env.expect_only(&mut consumer, "soon").await.map(drop)
}

async fn a_browser_sees_nothing_early(env: Env) -> Checked {
    let session = env.session(Auto).await?;
    let queue = session.create_temporary_queue().await?;
    env.send_with(delayed(AN_HOUR).to(&queue), "later").await?;
    env.send(&queue, "now").await?;
    env.expect_browsed(session.create_browser(&queue).await?, "now").await
}

async fn a_later_subscription_misses_a_delayed_message(env: Env) -> Checked {
    let topic = env.topic("t")?;
    let (session, mut early) = env.consumer(Auto, &topic).await?;
    env.send_with(delayed(3 * A_MOMENT).to(&topic), "a").await?;
    let mut late = session.create_consumer((&topic).into()).await?;
    env.expect(&mut early, "a").await?;
    env.send(&topic, "sentinel").await?;
    env.expect_only(&mut late, "sentinel").await.map(drop)
}

async fn both_outlive_the_provider(env: Env, ending: Ending) -> Checked {
    let queue = env.queue("q")?;
    let producer = env.producer(SendOptions::new().to(&queue)).await?;
    let brief = producer.send_with(Message::text("brief"), living(A_MOMENT)).await?;
    producer.send_with(Message::text("late"), delayed(6 * A_MOMENT)).await?;
    ending.happen(&env).await?;
    sleep_past(brief.expiration).await;
    let (_session, mut consumer) = env.consumer(Auto, queue).await?;
    check_due(&env.expect_only(&mut consumer, "late?").await?[0])
}
