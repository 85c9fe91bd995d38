//! Topics that keep their messages, and subscriptions that begin in the past.

use std::time::SystemTime;

use super::kit::*;

const SUBSCRIPTIONS: [Holder; 4] =
    [Holder::Plain, Holder::Shared, Holder::Durable, Holder::SharedDurable];

pub(super) fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(a_subscription_without_a_start_gets_only_what_is_new, "RET-2"),
        case!(a_subscription_can_begin_at_a_time, "RET-2"),
        case!(a_subscription_can_begin_after_a_message, "RET-2"),
        case!(a_selector_applies_to_the_past, "RET-2", TopicSelectors),
        case!(a_pattern_gets_the_past_of_each_topic, "RET-2", Wildcards),
        case!(a_start_needs_a_retained_topic, "RET-2"),
        case!(the_past_keeps_its_order_across_priorities, "RET-2", Capability::Priority),
        case!(a_pause_does_not_reorder_the_past, "RET-2", Capability::Priority, Administration),
        case!(
            a_subscription_that_replays_is_not_purged_in_part,
            "RET-2 ADM-6",
            Inspection,
            Administration,
            DurableSubscriptions
        ),
        case!(what_is_too_old_is_gone, "RET-1"),
        case!(a_size_keeps_the_newest, "RET-1"),
        case!(what_has_expired_is_not_replayed, "RET-1 TTL-2", TimeToLive),
        case!(a_delayed_message_joins_the_past_when_due, "RET-1 DLY-2", DeliveryDelay),
        case!(only_what_is_committed_is_retained, "RET-1 TX-3", Transactions),
        case!(last_gives_the_newest_of_each_key, "RET-3"),
        case!(last_without_a_key_gives_the_newest_message, "RET-3"),
    ];
    let places = pairs(&SUBSCRIPTIONS, &DELIVERY_MODES);
    cases.extend(each!(the_past_passes_into_the_present, "RET-1 RET-2", places));
    let endings = Ending::OF_THE_PROVIDER;
    cases.extend(each!(the_past_outlives_the_provider, "RET-1 REL-1", endings));
    let ways = pairs(&endings, &DELIVERY_MODES);
    cases.extend(each!(a_replay_goes_on_where_it_was, "RET-2", ways, DurableSubscriptions));
    cases.into_iter().map(|case| case.needing(Retention).needing(SetPolicies)).collect()
}

fn for_an_hour() -> DestinationPolicy {
    DestinationPolicy::new().retain(AN_HOUR)
}

/// A topic with this policy, which has been sent the list.
async fn retained(env: &Env, policy: DestinationPolicy, list: &str) -> Result<Destination> {
    let topic = env.topic("t")?;
    env.set_policy(&topic, policy).await?;
    env.send(&topic, list).await.map(|()| topic)
}

fn from(topic: &Destination, start: Start) -> Source {
    Source::from(topic).start(start)
}

async fn the_past_passes_into_the_present(
    env: Env,
    (holder, mode): (Holder, DeliveryMode),
) -> Checked {
    let topic = retained(&env, for_an_hour(), "").await?;
    let producer = env.producer(SendOptions::new().to(&topic).delivery_mode(mode)).await?;
    send_all(&producer, &numbers(0..1500)).await?;
    let live = async {
        for first in (1500..3000).step_by(50) {
            send_all(&producer, &numbers(first..first + 50)).await?;
        }
        Ok(())
    };
    let reading = async {
        let source = holder.source(&env)?.start(Start::Beginning);
        let (_session, mut consumer) = env.subscriber(DupsOk, &source).await?;
        env.expect_only(&mut consumer, &numbers(0..3000)).await
    };
    futures::try_join!(live, reading).map(drop)
}

async fn a_subscription_without_a_start_gets_only_what_is_new(env: Env) -> Checked {
    let topic = retained(&env, for_an_hour(), "a").await?;
    let (_session, mut consumer) = env.consumer(Auto, &topic).await?;
    env.send(&topic, "b").await?;
    env.expect_only(&mut consumer, "b").await?;
    env.expect_left(from(&topic, Start::Beginning), "a b").await?;
    env.expect_left(from(&topic, Start::Beginning), "a b").await
}

async fn a_subscription_can_begin_at_a_time(env: Env) -> Checked {
    let topic = retained(&env, for_an_hour(), "a b").await?;
    sleep_past(now() + 1).await;
    let between = SystemTime::now();
    sleep_past(now() + 1).await;
    env.send(&topic, "c d").await?;
    env.expect_left(from(&topic, Start::Time(between)), "c d").await?;
    env.expect_left(from(&topic, Start::Time(between - AN_HOUR)), "a b c d").await?;
    sleep_past(now() + 1).await;
    env.expect_left(from(&topic, Start::Time(SystemTime::now())), "").await
}

async fn a_subscription_can_begin_after_a_message(env: Env) -> Checked {
    let topic = retained(&env, for_an_hour(), "a").await?;
    let after = |sent: Receipt| from(&topic, Start::After(sent.message_id.clone()));
    let middle = env.send_message(&topic, Message::text("b")).await?;
    let last = env.send_message(&topic, Message::text("c")).await?;
    env.expect_left(after(middle), "c").await?;
    env.expect_left(after(last), "").await?;
    let elsewhere = env.send_message(&env.queue("q")?, Message::empty()).await?;
    env.consumer(Auto, after(elsewhere)).await.refused(InvalidArgument).map(drop)
}

/// Each word's first letter is its `key`, but for a `-`.
async fn send_keyed(env: &Env, topic: &Destination, list: &str) -> Result<()> {
    let producer = env.producer(SendOptions::new().to(topic)).await?;
    for text in list.split_whitespace() {
        let message = Message::text(text);
        let key = Some(&text[..1]).filter(|key| *key != "-");
        producer
            .send(key.map_or(Ok(message.clone()), |key| message.with_property("key", key))?)
            .await?;
    }
    Ok(())
}

async fn a_selector_applies_to_the_past(env: Env) -> Checked {
    let topic = retained(&env, for_an_hour(), "").await?;
    send_keyed(&env, &topic, "a1 b1 a2 b2").await?;
    let source = from(&topic, Start::Beginning).selector("key = 'b'");
    let (_session, mut consumer) = env.consumer(Auto, source).await?;
    send_keyed(&env, &topic, "a3 b3").await?;
    env.expect_only(&mut consumer, "b1 b2 b3").await.map(drop)
}

async fn a_pattern_gets_the_past_of_each_topic(env: Env) -> Checked {
    let (pattern, one, two) = (env.topic("*")?, env.topic("one")?, env.topic("two")?);
    env.set_policy(&pattern, for_an_hour()).await?;
    for (topic, list) in [(&one, "a"), (&two, "b"), (&one, "c")] {
        env.send(topic, list).await?;
    }
    let (_session, mut consumer) = env.consumer(Auto, from(&pattern, Start::Beginning)).await?;
    env.send(&two, "d").await?;
    env.expect_only(&mut consumer, "a b c d").await.map(drop)
}

async fn a_start_needs_a_retained_topic(env: Env) -> Checked {
    retained(&env, for_an_hour(), "a").await?;
    for other in [env.topic("other")?, env.queue("t")?] {
        env.consumer(Auto, from(&other, Start::Beginning)).await.refused(InvalidDestination)?;
    }
    Ok(())
}

/// A topic whose past is `a b c`, with other priorities than would give that order.
async fn of_mixed_priorities(env: &Env) -> Result<Destination> {
    let topic = retained(env, for_an_hour(), "").await?;
    for (text, level) in [("a", 1), ("b", 9), ("c", 4)] {
        env.send_with(SendOptions::new().to(&topic).priority(Priority::new(level)?), text).await?;
    }
    Ok(topic)
}

async fn the_past_keeps_its_order_across_priorities(env: Env) -> Checked {
    env.expect_left(from(&of_mixed_priorities(&env).await?, Start::Beginning), "a b c").await
}

async fn a_pause_does_not_reorder_the_past(env: Env) -> Checked {
    let (topic, admin) = (of_mixed_priorities(&env).await?, env.connect().await?.admin());
    admin.pause(&topic).await?;
    let (_session, mut consumer) = env.consumer(Auto, from(&topic, Start::Beginning)).await?;
    env.expect_only(&mut consumer, "").await?;
    env.expect_only(&mut consumer, "").await?;
    admin.resume(&topic).await?;
    env.expect_only(&mut consumer, "a b c").await.map(drop)
}

async fn a_subscription_that_replays_is_not_purged_in_part(env: Env) -> Checked {
    let (topic, admin) =
        (retained(&env, for_an_hour(), "a b").await?, env.connect().await?.admin());
    let source = Holder::Durable.source(&env)?.start(Start::Beginning);
    let (_session, mut consumer) = env.subscriber(Auto, &source).await?;
    let own = admin.stats().await?.into_iter().filter(|one| one.destination == topic);
    let id = own.filter_map(|one| one.subscription_id).next().present("the subscription")?;
    let refusal = admin.purge(&topic, Selection::new().subscription(id)).await.err();
    ensure_eq!(refusal.map(|error| error.kind()), Some(ErrorKind::IllegalState));
    env.expect_only(&mut consumer, "a b").await.map(drop)
}

async fn what_is_too_old_is_gone(env: Env) -> Checked {
    let topic = retained(&env, DestinationPolicy::new().retain(A_MOMENT), "a b").await?;
    tokio::time::sleep(2 * A_MOMENT).await;
    let connection = env.connect().await?;
    if connection.metadata().capabilities().has(Inspection) {
        let past = connection.admin().browse(&topic, BrowseOptions::new().retained(), 0, 9).await?;
        ensure!(past.messages.is_empty(), "a browse shows {past:?}");
    }
    let (_session, mut consumer) = env.consumer(Auto, from(&topic, Start::Beginning)).await?;
    env.send(&topic, "c").await?;
    env.expect_only(&mut consumer, "c").await.map(drop)
}

async fn a_size_keeps_the_newest(env: Env) -> Checked {
    const MESSAGES: usize = 256;
    let topic = retained(&env, DestinationPolicy::new().retain_bytes(1 << 20), "").await?;
    let producer = env.producer(SendOptions::new().to(&topic)).await?;
    for number in 0..MESSAGES {
        let padding = "x".repeat(64 << 10);
        producer.send(Message::text(number.to_string()).with_property("padding", padding)?).await?;
    }
    let (_session, mut consumer) = env.consumer(Auto, from(&topic, Start::Beginning)).await?;
    let oldest: usize = env.next(&mut consumer).await?.text()?.parse()?;
    let kept = MESSAGES - oldest;
    ensure!((15..MESSAGES / 2).contains(&kept), "1 MiB is {kept} messages of 64 KiB");
    env.expect_only(&mut consumer, &numbers(oldest + 1..MESSAGES)).await.map(drop)
}

async fn what_has_expired_is_not_replayed(env: Env) -> Checked {
    let topic = retained(&env, for_an_hour(), "a").await?;
    env.send_with(SendOptions::new().to(&topic).time_to_live(A_MOMENT), "brief").await?;
    env.send(&topic, "b").await?;
    tokio::time::sleep(2 * A_MOMENT).await;
    env.expect_left(from(&topic, Start::Beginning), "a b").await
}

async fn a_delayed_message_joins_the_past_when_due(env: Env) -> Checked {
    let topic = retained(&env, for_an_hour(), "a").await?;
    let (_session, mut consumer) = env.consumer(Auto, &topic).await?;
    env.send_with(SendOptions::new().to(&topic).delivery_delay(AN_HOUR), "later").await?;
    env.send_with(SendOptions::new().to(&topic).delivery_delay(A_MOMENT), "soon").await?;
    env.expect_only(&mut consumer, "soon").await?;
    env.expect_left(from(&topic, Start::Beginning), "a soon").await
}

async fn only_what_is_committed_is_retained(env: Env) -> Checked {
    let topic = retained(&env, for_an_hour(), "a").await?;
    let mut session = env.session(Transacted).await?;
    let producer = session.create_producer(&topic).await?;
    send_all(&producer, "undone").await?;
    session.rollback().await?;
    send_all(&producer, "c d").await?;
    env.send(&topic, "b").await?;
    env.expect_left(from(&topic, Start::Beginning), "a b").await?;
    session.commit().await?;
    env.expect_left(from(&topic, Start::Beginning), "a b c d").await
}

async fn last_gives_the_newest_of_each_key(env: Env) -> Checked {
    let topic = retained(&env, for_an_hour().last_value_key("key"), "").await?;
    send_keyed(&env, &topic, "a1 b1 c1 a2 b2 a3").await?;
    let (_session, mut consumer) = env.consumer(Auto, from(&topic, Start::Last)).await?;
    send_keyed(&env, &topic, "c2 c3 -1").await?;
    env.expect_only(&mut consumer, "c1 b2 a3 c2 c3 -1").await.map(drop)
}

async fn last_without_a_key_gives_the_newest_message(env: Env) -> Checked {
    let topic = retained(&env, for_an_hour(), "").await?;
    env.expect_left(from(&topic, Start::Last), "").await?;
    env.send(&topic, "a b c").await?;
    env.expect_left(from(&topic, Start::Last), "c").await
}

async fn the_past_outlives_the_provider(env: Env, ending: Ending) -> Checked {
    let topic = retained(&env, for_an_hour(), "a b").await?;
    ending.happen(&env).await?;
    env.send(&topic, "c").await?;
    ending.happen(&env).await?;
    env.expect_left(from(&topic, Start::Beginning), "a? b? c?").await
}

async fn a_replay_goes_on_where_it_was(
    env: Env,
    (ending, mode): (Ending, DeliveryMode),
) -> Checked {
    let topic = retained(&env, for_an_hour(), "").await?;
    env.send_with(SendOptions::new().to(&topic).delivery_mode(mode), &numbers(0..5000)).await?;
    let source = Holder::Durable.source(&env)?.start(Start::Beginning);
    let (mut session, mut consumer) = env.subscriber(Client, &source).await?;
    env.expect(&mut consumer, &numbers(0..10)).await?;
    session.acknowledge().await?;
    env.send(source.destination(), "5000").await?;
    ending.happen(&env).await?;

    env.send(source.destination(), "end").await?;
    let (_session, mut consumer) = env.subscriber(DupsOk, &source).await?;
    ensure_eq!(env.until_end(&mut consumer).await?.join(" "), numbers(10..5001));
    env.expect_only(&mut consumer, "").await.map(drop)
}
