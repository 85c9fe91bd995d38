//! Topics, wildcards, and the subscriptions that end with their consumers.

use super::kit::*;

pub(super) fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(each_subscription_gets_its_own_copy, "SUB-1"),
        case!(a_subscription_gets_exactly_what_follows_it, "SUB-1 SUB-2 SUB-3"),
        case!(no_local_leaves_out_the_whole_connection, "SUB-4", NoLocal),
        case!(wildcards_match_whole_levels, "DEC-15 HDR-4", Wildcards),
        case!(wildcards_never_match_a_temporary_topic, "DEC-15", Wildcards, TemporaryDestinations),
        case!(
            a_shared_one_lives_until_its_last_consumer_closes,
            "SHR-1 SHR-2",
            SharedSubscriptions
        ),
        case!(
            a_shared_one_is_apart_from_a_durable_one,
            "SHR-4",
            SharedSubscriptions,
            DurableSubscriptions
        ),
    ];
    let shared = [Holder::Shared, Holder::SharedDurable];
    cases.extend(each!(a_name_belongs_to_its_client_id, "SHR-1 DUR-6", shared));
    cases.extend(each!(joining_needs_the_same_terms, "SHR-3 DUR-7", shared, TopicSelectors));
    let named = [Holder::Shared, Holder::Durable, Holder::SharedDurable];
    cases.extend(each!(a_long_name_is_accepted, "SUB-5", named));
    cases
}

async fn each_subscription_gets_its_own_copy(env: Env) -> Checked {
    let topic = env.topic("t")?;
    let (session, mut first) = env.consumer(Auto, &topic).await?;
    let mut second = session.create_consumer((&topic).into()).await?;
    let (mut other, mut third) = env.consumer(Client, &topic).await?;
    env.send(&topic, "a b").await?;
    env.expect_only(&mut third, "a b").await?;
    env.expect_only(&mut first, "a b").await?;
    other.recover().await?;
    env.expect_only(&mut second, "a b").await?;
    env.expect_only(&mut third, "a#2 b#2").await.map(drop)
}

async fn a_subscription_gets_exactly_what_follows_it(env: Env) -> Checked {
    let (session, topic) = (env.session(Auto).await?, env.topic("t")?);
    let producer = env.producer(SendOptions::new().to(&topic)).await?;
    for _ in 0..10 {
        producer.send(Message::text("before")).await?;
        let mut consumer = session.create_consumer((&topic).into()).await?;
        send_all(&producer, "after unread").await?;
        env.expect(&mut consumer, "after").await?;
        consumer.close().await?;
    }
    Ok(())
}

async fn no_local_leaves_out_the_whole_connection(env: Env) -> Checked {
    let (connection, topic) = (env.connect().await?, env.topic("t")?);
    let session = connection.create_session(Auto).await?;
    let no_local = Source::subscription(&topic, Subscription::Plain { no_local: true });
    let mut choosy = session.create_consumer(no_local).await?;
    let mut plain = session.create_consumer((&topic).into()).await?;
    send_all(&session.create_producer(&topic).await?, "own").await?;
    send_all(&connection.create_session(Auto).await?.create_producer(&topic).await?, "sibling")
        .await?;
    env.send(&topic, "foreign").await?;
    env.expect_only(&mut choosy, "foreign").await?;
    env.expect_only(&mut plain, "own sibling foreign").await.map(drop)
}

async fn wildcards_match_whole_levels(env: Env) -> Checked {
    let (session, mut consumers) = (env.session(Auto).await?, Vec::new());
    for (pattern, matches) in [
        ("a", "a"),
        ("*", "a ab a*"),
        ("a.*", "a.b"),
        ("*.b", "a.b x.b"),
        ("a.>", "a.b a.b.c"),
        ("*.*.>", "a.b.c"),
        ("a*", "a*"),
    ] {
        consumers.push((session.create_consumer(env.topic(pattern)?.into()).await?, matches));
    }
    let producer = session.create_producer_with(SendOptions::new()).await?;
    for name in ["a", "ab", "a*", "a.b", "x.b", "a.b.c"] {
        producer.send_to(&env.topic(name)?, Message::text(name)).await?;
    }
    producer.send_to(&env.queue("a.q")?, Message::text("a queue's")).await?;
    for (mut consumer, matches) in consumers {
        // Order is not promised across topics.
        let mut found = Vec::new();
        while let Received::Message(message) = consumer.try_receive().await? {
            ensure_eq!(message.destination(), &env.topic(message.text()?)?);
            found.push(message.text()?.to_owned());
        }
        let mut expected: Vec<_> = matches.split(' ').collect();
        expected.sort_unstable();
        found.sort_unstable();
        ensure_eq!(found, expected);
    }
    Ok(())
}

async fn wildcards_never_match_a_temporary_topic(env: Env) -> Checked {
    let session = env.session(Auto).await?;
    let temporary = session.create_temporary_topic().await?;
    // The narrowest pattern that its name fits. It may see copies of other traffic.
    let pattern = vec!["*"; temporary.name().split('.').count()].join(".");
    let mut consumer = session.create_consumer(Source::topic(pattern)?).await?;
    let sent = env.send_message(&temporary, Message::empty()).await?;
    while let Received::Message(message) = consumer.try_receive().await? {
        ensure!(*message.message_id() != sent.message_id, "a wildcard matched {temporary}");
        if message.headers().timestamp > sent.timestamp {
            break;
        }
    }
    Ok(())
}

async fn a_shared_one_lives_until_its_last_consumer_closes(env: Env) -> Checked {
    let source = Holder::Shared.source(&env)?;
    let (_one, mut first) = env.consumer(Auto, source.clone()).await?;
    env.send(source.destination(), "a b c").await?;
    let (_two, mut second) = env.consumer(Auto, source.clone()).await?;
    env.expect(&mut first, "a").await?;
    first.close().await?;
    env.expect(&mut second, "b").await?;
    second.close().await?;
    env.expect_left(source, "").await
}

async fn a_shared_one_is_apart_from_a_durable_one(env: Env) -> Checked {
    let source = Holder::Shared.source(&env)?;
    let (session, mut shared) = env.subscriber(Auto, &source).await?;
    let mut durable = session.create_consumer(Holder::Durable.source(&env)?).await?;
    env.send(source.destination(), "a").await?;
    env.expect_only(&mut durable, "a").await?;
    durable.close().await?;
    session.unsubscribe(&env.subscription_name("s")).await?;
    env.expect_only(&mut shared, "a").await.map(drop)
}

async fn a_name_belongs_to_its_client_id(env: Env, holder: Holder) -> Checked {
    let (source, mut consumers) = (holder.source(&env)?, Vec::new());
    for connection in
        [env.connect().await?, env.connect_as("one").await?, env.connect_as("two").await?]
    {
        consumers
            .push(connection.create_session(Auto).await?.create_consumer(source.clone()).await?);
    }
    env.send(source.destination(), "a").await?;
    for consumer in &mut consumers {
        env.expect_only(consumer, "a").await?;
    }
    Ok(())
}

fn subscription(holder: Holder, name: String) -> Subscription {
    match holder {
        Holder::Shared => Subscription::Shared { name },
        Holder::SharedDurable => Subscription::SharedDurable { name },
        _ => Subscription::Durable { name, no_local: false },
    }
}

async fn joining_needs_the_same_terms(env: Env, holder: Holder) -> Checked {
    let source = holder.source(&env)?;
    let (_session, mut consumer) = env.consumer(Auto, source.clone()).await?;
    env.send(source.destination(), "a").await?;
    let moved = Source::subscription(
        &env.topic("other")?,
        subscription(holder, env.subscription_name("s")),
    );
    for changed in [moved, source.selector("n = 1")] {
        env.consumer(Auto, changed).await.refused(IllegalState)?;
    }
    env.expect_only(&mut consumer, "a").await.map(drop)
}

async fn a_long_name_is_accepted(env: Env, holder: Holder) -> Checked {
    let label: String = "Az09_.-".chars().cycle().take(128 - env.name("").len()).collect();
    let source =
        Source::subscription(&env.topic("t")?, subscription(holder, env.subscription_name(&label)));
    let (_session, mut consumer) = env.subscriber(Auto, &source).await?;
    env.send(source.destination(), "a").await?;
    env.expect_only(&mut consumer, "a").await.map(drop)
}
