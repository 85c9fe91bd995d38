//! Delayed messages that can be replaced and cancelled.

use std::time::SystemTime;

use super::kit::*;

pub(super) fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(a_key_belongs_to_its_destination, "KEY-1"),
        case!(a_send_can_name_its_time, "KEY-1 DLY-2"),
        case!(a_copy_of_a_received_message_has_no_key, "KEY-1"),
        case!(a_move_keeps_a_key_and_leaves_a_message_whose_key_is_taken, "KEY-1", Administration),
        case!(a_race_with_the_clock_has_one_winner, "KEY-2"),
        case!(a_topic_gives_it_to_those_who_subscribe_until_it_is_due, "KEY-1"),
        case!(a_rollback_leaves_what_waits, "KEY-3", Transactions),
        case!(a_commit_replaces_and_cancels, "KEY-3", Transactions),
        case!(a_cancellation_that_comes_too_late_rolls_back, "KEY-3", Transactions),
    ];
    let holders = [Holder::Queue, Holder::Plain, Holder::Durable];
    let places = pairs(&holders, &DELIVERY_MODES);
    cases.extend(each!(a_later_send_replaces_an_earlier, "KEY-1", places.clone()));
    cases.extend(each!(a_cancellation_says_whether_it_was_in_time, "KEY-2", places));
    let endings = pairs(&[Holder::Queue, Holder::Durable], &Ending::OF_THE_PROVIDER);
    cases.extend(each!(keys_outlive_the_provider, "KEY-1 KEY-2 REL-1", endings));
    cases.into_iter().map(|case| case.needing(DelayKeys).needing(DeliveryDelay)).collect()
}

fn keyed(env: &Env, to: &Destination, key: &str, delay: Duration) -> SendOptions {
    SendOptions::new().to(to).delay_key(env.delay_key(to, key)).delivery_delay(delay)
}

/// Sends the text, and gives whether that replaced a message.
async fn send(producer: &dyn Producer, text: &str, options: SendOptions) -> Result<bool> {
    Ok(producer.send_with(Message::text(text), options).await?.has_replaced())
}

async fn a_later_send_replaces_an_earlier(
    env: Env,
    (holder, mode): (Holder, DeliveryMode),
) -> Checked {
    let source = holder.source(&env)?;
    let (session, mut consumer) = env.subscriber(Auto, &source).await?;
    let producer = env.producer(SendOptions::new().delivery_mode(mode)).await?;
    let under_the_key = |delay| keyed(&env, source.destination(), "k", delay);
    ensure_eq!(send(&producer, "first", under_the_key(AN_HOUR)).await?, false);
    ensure_eq!(send(&producer, "second", under_the_key(AN_HOUR)).await?, true);
    ensure_eq!(send(&producer, "third", under_the_key(A_MOMENT)).await?, true);
    env.expect_only(&mut consumer, "third").await?;
    ensure_eq!(session.cancel_delayed(source.destination(), "k").await?, false);

    ensure_eq!(send(&producer, "fourth", under_the_key(AN_HOUR)).await?, false);
    ensure_eq!(send(&producer, "now", under_the_key(Duration::ZERO)).await?, true);
    env.expect_only(&mut consumer, "now").await.map(drop)
}

async fn a_cancellation_says_whether_it_was_in_time(
    env: Env,
    (holder, mode): (Holder, DeliveryMode),
) -> Checked {
    let source = holder.source(&env)?;
    let to = source.destination();
    let (session, mut consumer) = env.subscriber(Auto, &source).await?;
    let producer = env.producer(SendOptions::new().delivery_mode(mode)).await?;
    ensure_eq!(session.cancel_delayed(to, "k").await?, false);
    send(&producer, "cancelled", keyed(&env, to, "k", AN_HOUR)).await?;
    ensure_eq!(session.cancel_delayed(to, "k").await?, true);
    ensure_eq!(session.cancel_delayed(to, "k").await?, false);

    let due = producer.send_with(Message::text("due"), keyed(&env, to, "k", A_MOMENT)).await?;
    ensure_eq!(due.has_replaced(), false);
    sleep_past(due.delivery_time).await;
    ensure_eq!(session.cancel_delayed(to, "k").await?, false);
    env.expect_only(&mut consumer, "due").await.map(drop)
}

async fn a_key_belongs_to_its_destination(env: Env) -> Checked {
    let places = [env.queue("a")?, env.queue("b")?, env.topic("a")?];
    let session = env.session(Auto).await?;
    let producer = session.create_producer_with(SendOptions::new()).await?;
    for to in &places {
        ensure_eq!(send(&producer, "one", keyed(&env, to, "k", AN_HOUR)).await?, false);
        ensure_eq!(send(&producer, "other", keyed(&env, to, "K", AN_HOUR)).await?, false);
    }
    for to in &places {
        ensure_eq!(session.cancel_delayed(to, "k").await?, true);
    }
    session.cancel_delayed(&places[0], "").await.refused(InvalidArgument).map(drop)
}

async fn a_send_can_name_its_time(env: Env) -> Checked {
    let queue = env.queue("q")?;
    let (session, mut consumer) = env.consumer(Auto, &queue).await?;
    let producer = session.create_producer(&queue).await?;
    let at = |millis| {
        let time = SystemTime::UNIX_EPOCH + Duration::from_millis(millis);
        SendOptions::new().delay_key(env.delay_key(&queue, "k")).deliver_at(time)
    };
    let later = now() + 3_600_000;
    ensure_eq!(producer.send_with(Message::text("later"), at(later)).await?.delivery_time, later);
    env.expect_only(&mut consumer, "").await?;
    ensure_eq!(send(&producer, "past", at(now() - 3_600_000)).await?, true);
    env.expect_only(&mut consumer, "past").await.map(drop)
}

async fn a_copy_of_a_received_message_has_no_key(env: Env) -> Checked {
    let queue = env.queue("q")?;
    let (session, mut consumer) = env.consumer(Auto, &queue).await?;
    let producer = session.create_producer_with(SendOptions::new()).await?;
    send(&producer, "a", keyed(&env, &queue, "k", A_MOMENT)).await?;
    let received = env.expect_one(&mut consumer, "a").await?.to_message();
    ensure_eq!(received.delay_key(), Some("k"));

    send(&producer, "waits", keyed(&env, &queue, "k", AN_HOUR)).await?;
    producer.send_to(&queue, received).await?;
    env.expect_only(&mut consumer, "a").await?;
    ensure_eq!(session.cancel_delayed(&queue, "k").await?, true);
    Ok(())
}

async fn a_race_with_the_clock_has_one_winner(env: Env) -> Checked {
    let queue = env.queue("q")?;
    let (session, mut consumer) = env.consumer(Auto, &queue).await?;
    let producer = session.create_producer_with(SendOptions::new()).await?;
    let mut too_late = Vec::new();
    for round in 0..40 {
        let (key, delay) = (round.to_string(), Duration::from_millis(1 + round % 4));
        send(&producer, &key, keyed(&env, &queue, &key, delay)).await?;
        tokio::time::sleep(Duration::from_millis(round % 3)).await;
        if !session.cancel_delayed(&queue, &key).await? {
            too_late.push(key);
        }
    }
    send(&producer, "end", keyed(&env, &queue, "end", A_MOMENT)).await?;
    ensure_eq!(env.until_end(&mut consumer).await?, too_late);
    Ok(())
}

async fn a_topic_gives_it_to_those_who_subscribe_until_it_is_due(env: Env) -> Checked {
    let topic = env.topic("t")?;
    let producer = env.producer(SendOptions::new()).await?;
    // Longer each time, until the machine is quick enough to subscribe first.
    let mut delay = A_MOMENT;
    loop {
        let sent = producer.send_with(Message::text("a"), keyed(&env, &topic, "k", delay)).await?;
        let (_session, mut consumer) = env.consumer(Auto, &topic).await?;
        if now() < sent.delivery_time {
            return env.expect(&mut consumer, "a").await.map(drop);
        }
        delay *= 2;
    }
}

/// A queue in which a message waits under each of the keys `a` and `b`, and a transaction that
/// replaces the first with one that is due and cancels the second.
async fn rescheduling(env: &Env) -> Checked<(Destination, Box<dyn Session>)> {
    let queue = env.queue("q")?;
    let outside = env.producer(SendOptions::new()).await?;
    for key in ["a", "b"] {
        send(&outside, key, keyed(env, &queue, key, AN_HOUR)).await?;
    }
    let session = env.session(Transacted).await?;
    let producer = session.create_producer_with(SendOptions::new()).await?;
    send(&producer, "new", keyed(env, &queue, "a", Duration::ZERO)).await?;
    ensure_eq!(session.cancel_delayed(&queue, "b").await?, true);
    ensure_eq!(session.cancel_delayed(&queue, "b").await?, false);
    send(&producer, "own", keyed(env, &queue, "c", AN_HOUR)).await?;
    ensure_eq!(session.cancel_delayed(&queue, "c").await?, true);
    Ok((queue, session))
}

/// Those of the keys `a`, `b` and `c` under which a message waited.
async fn cancel_all(env: &Env, destination: &Destination) -> Result<String> {
    let (session, mut found) = (env.session(Auto).await?, String::new());
    for key in ["a", "b", "c"] {
        if session.cancel_delayed(destination, key).await? {
            found.push_str(key);
        }
    }
    Ok(found)
}

async fn a_rollback_leaves_what_waits(env: Env) -> Checked {
    let (queue, mut session) = rescheduling(&env).await?;
    session.rollback().await?;
    ensure_eq!(cancel_all(&env, &queue).await?, "ab");
    env.expect_left(queue, "").await
}

async fn a_commit_replaces_and_cancels(env: Env) -> Checked {
    let (queue, mut session) = rescheduling(&env).await?;
    session.commit().await?;
    ensure_eq!(cancel_all(&env, &queue).await?, "");
    env.expect_left(queue, "new").await
}

async fn a_cancellation_that_comes_too_late_rolls_back(env: Env) -> Checked {
    let (queue, mut session) = rescheduling(&env).await?;
    let outside = env.producer(SendOptions::new()).await?;
    send(&outside, "due", keyed(&env, &queue, "b", Duration::ZERO)).await?;
    session.commit().await.refused(TransactionRolledBack)?;
    ensure_eq!(cancel_all(&env, &queue).await?, "a");
    env.expect_left(queue, "due").await
}

async fn keys_outlive_the_provider(env: Env, (holder, ending): (Holder, Ending)) -> Checked {
    let source = holder.source(&env)?;
    let to = source.destination();
    let (session, _consumer) = env.subscriber(Auto, &source).await?;
    let producer = env.producer(SendOptions::new()).await?;
    for key in ["a", "b", "c", "c"] {
        send(&producer, key, keyed(&env, to, key, AN_HOUR)).await?;
    }
    session.cancel_delayed(to, "b").await?;
    ending.happen(&env).await?;

    let producer = env.producer(SendOptions::new()).await?;
    ensure_eq!(send(&producer, "new", keyed(&env, to, "c", A_MOMENT)).await?, true);
    let (_session, mut consumer) = env.subscriber(Auto, &source).await?;
    env.expect_only(&mut consumer, "new?").await?;
    ensure_eq!(cancel_all(&env, to).await?, "a");
    Ok(())
}

async fn a_move_keeps_a_key_and_leaves_a_message_whose_key_is_taken(env: Env) -> Checked {
    let (from, to, session) = (env.queue("from")?, env.queue("to")?, env.session(Auto).await?);
    let producer = session.create_producer_with(SendOptions::new()).await?;
    let [taken, free] = ["taken", "free"].map(|key| env.delay_key(&to, key));
    for (queue, key) in [(&from, &taken), (&from, &free), (&to, &taken)] {
        let options = SendOptions::new().to(queue).delay_key(key).delivery_delay(AN_HOUR);
        producer.send_with(Message::empty(), options).await?;
    }
    let moved = env.connect().await?.admin().move_messages(&from, &to, Selection::new()).await?;
    ensure_eq!((moved.messages, moved.stranded), (1, 1));
    for (queue, key) in [(&from, &taken), (&to, &free), (&to, &taken)] {
        ensure!(session.cancel_delayed(queue, key).await?, "nothing waits under {key} in {queue}");
    }
    Ok(())
}
