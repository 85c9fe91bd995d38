//! What an operator can see of topics, subscriptions and connections, and do to them.

use super::kit::*;

pub(super) fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(pages_follow_each_other, "ADM-6", QueueSelectors),
        case!(a_retained_topic_is_browsed, "ADM-6", Retention, SetPolicies, QueueSelectors),
        case!(a_subscription_is_swept_alone, "ADM-6", DurableSubscriptions, QueueSelectors),
        case!(places_tell_apart_messages_with_one_id, "ADM-6", Forwarding),
        case!(departures_are_counted, "ADM-1"),
        case!(a_full_queue_says_so, "ADM-1", SetPolicies),
        case!(a_retry_ends_a_backoff, "ADM-7", RedeliveryControl, Snoozing, DeliveryDelay),
        case!(a_schedule_is_run_beside_its_occurrences, "ADM-7", Schedules),
        case!(a_closed_connection_gives_back_what_it_held, "ADM-8"),
    ];
    cases.extend(each!(a_retry_lasts, "ADM-7", Ending::OF_THE_PROVIDER, RedeliveryControl));
    let needs = |case: Case| case.needing(Inspection).needing(Administration).needing(Browsing);
    cases.into_iter().map(needs).collect()
}

/// The texts of all that a browse shows, read in pages of at most `limit`.
async fn browsed(
    admin: &dyn Admin,
    of: &Destination,
    options: BrowseOptions,
    limit: u32,
) -> Checked<String> {
    let (mut texts, mut next) = (Vec::new(), Some(0));
    while let Some(from) = next {
        let page = admin.browse(of, options.clone(), from, limit).await?;
        ensure!(page.messages.len() <= limit as usize, "a page has {}", page.messages.len());
        for message in page.messages {
            texts.push(message.text()?.to_owned());
        }
        next = page.next;
    }
    Ok(texts.join(" "))
}

async fn send_numbered(env: &Env, to: &Destination, count: i32) -> Result<()> {
    let producer = env.producer(SendOptions::new().to(to)).await?;
    for n in 0..count {
        drop(producer.start_send(Message::text(n.to_string()).with_property("n", n)?).await?);
    }
    producer.close().await
}

/// Waits for an entry of the destination that passes the test.
async fn entry(
    env: &Env,
    admin: &dyn Admin,
    of: &Destination,
    test: impl Fn(&Stats) -> bool,
) -> Checked<Stats> {
    let looking = async {
        loop {
            let mut all = admin.stats().await?.into_iter();
            if let Some(found) = all.find(|one| one.destination == *of && test(one)) {
                return Ok(found);
            }
            tokio::time::sleep(A_MOMENT).await;
        }
    };
    env.wait(looking).await?
}

async fn places_tell_apart_messages_with_one_id(env: Env) -> Checked {
    let (admin, queue) = (env.connect().await?.admin(), env.queue("q")?);
    let producer = env.producer(SendOptions::new().to(&queue)).await?;
    let first = producer.send(Message::text("0")).await?;
    for n in 1..5 {
        producer
            .send_with(Message::text(n.to_string()), SendOptions::new().forward(&first))
            .await?;
    }
    let places = admin.browse(&queue, BrowseOptions::new(), 0, 5).await?.places;
    let [_, second, _, fourth, _] = places.try_into().ok().present("five places")?;
    let from_there = admin.browse(&queue, BrowseOptions::new(), fourth, 1).await?.messages;
    ensure_eq!(from_there.first().present("a message")?.text()?, "3");
    for (chosen, count) in [(vec![], 0), (vec![fourth, second], 2), (vec![second], 0)] {
        ensure_eq!(admin.purge(&queue, Selection::new().places(chosen)).await?.messages, count);
    }
    env.expect_left(&queue, "0 2 4").await
}

async fn pages_follow_each_other(env: Env) -> Checked {
    let (admin, queue) = (env.connect().await?.admin(), env.queue("q")?);
    send_numbered(&env, &queue, 30).await?;
    ensure_eq!(browsed(&*admin, &queue, BrowseOptions::new(), 7).await?, numbers(0..30));
    ensure_eq!(
        browsed(&*admin, &queue, BrowseOptions::new().selector("n > 26"), 2).await?,
        "27 28 29"
    );
    env.expect_left(&queue, &numbers(0..30)).await
}

async fn a_retained_topic_is_browsed(env: Env) -> Checked {
    let topic = env.topic("t")?;
    env.set_policy(&topic, DestinationPolicy::new().retain(AN_HOUR)).await?;
    let (admin, past) = (env.connect().await?.admin(), BrowseOptions::new().retained());
    ensure_eq!(browsed(&*admin, &topic, past.clone(), 10).await?, "");
    send_numbered(&env, &topic, 2500).await?;
    ensure_eq!(browsed(&*admin, &topic, past.clone(), 900).await?, numbers(0..2500));
    ensure_eq!(browsed(&*admin, &topic, past.selector("n = 3 OR n = 2499"), 1).await?, "3 2499");
    Ok(())
}

async fn a_subscription_is_swept_alone(env: Env) -> Checked {
    let (connection, topic, queue) = (env.connect_as("c").await?, env.topic("t")?, env.queue("q")?);
    let (admin, session) = (connection.admin(), connection.create_session(Auto).await?);
    let mut ids = Vec::new();
    for name in ["one", "other"].map(|label| env.subscription_name(label)) {
        session.create_consumer(Source::durable(topic.name(), &name)?).await?.close().await?;
        let is_it =
            |one: &Stats| one.subscription.as_ref().and_then(Subscription::name) == Some(&name);
        ids.push(entry(&env, &*admin, &topic, is_it).await?.subscription_id.present("an id")?);
    }
    send_numbered(&env, &topic, 4).await?;
    let of_first = || Selection::new().subscription(ids[0]);
    ensure_eq!(admin.purge(&topic, of_first().selector("n = 1")).await?.messages, 1);
    ensure_eq!(admin.move_messages(&topic, &queue, of_first().limit(2)).await?.messages, 2);
    for (id, left) in ids.iter().zip(["3", "0 1 2 3"]) {
        ensure_eq!(
            browsed(&*admin, &topic, BrowseOptions::new().subscription(*id), 3).await?,
            left
        );
    }
    // An id is of no use under another topic, for which a user may have other rights.
    let other = env.topic("other")?;
    admin.purge(&other, of_first()).await.refused(InvalidDestination)?;
    admin
        .browse(&other, BrowseOptions::new().subscription(ids[0]), 0, 1)
        .await
        .refused(InvalidDestination)?;
    env.expect_left(&queue, "0 2").await
}

async fn departures_are_counted(env: Env) -> Checked {
    let (admin, queue) = (env.connect().await?.admin(), env.queue_of("a b c").await?);
    let (_session, mut consumer) = env.consumer(Individual, &queue).await?;
    for text in ["a", "b"] {
        env.expect_one(&mut consumer, text).await?.ack().await?;
    }
    let stats = entry(&env, &*admin, &queue, |one| one.departed >= 2).await?;
    ensure_eq!((stats.departed, stats.depth), (2, 1));
    Ok(())
}

async fn a_full_queue_says_so(env: Env) -> Checked {
    let queue = env.queue("q")?;
    env.set_policy(&queue, DestinationPolicy::new().max_messages(2)).await?;
    let admin = env.connect().await?.admin();
    for is_full in [false, true] {
        env.send(&queue, "a").await?;
        ensure_eq!(entry(&env, &*admin, &queue, |_| true).await?.is_full, is_full);
    }
    Ok(())
}

async fn a_retry_ends_a_backoff(env: Env) -> Checked {
    let (admin, queue) = (env.connect().await?.admin(), env.queue_of("a b").await?);
    env.send_with(SendOptions::new().to(&queue).delivery_delay(AN_HOUR), "late").await?;
    let (_session, mut consumer) = env.consumer(Individual, &queue).await?;
    env.expect_one(&mut consumer, "a").await?.snooze(AN_HOUR).await?;
    env.expect_one(&mut consumer, "b").await?.retry_after(AN_HOUR).await?;
    ensure_eq!(admin.retry(&queue, Selection::new().dry_run()).await?.messages, 2);
    env.expect_only(&mut consumer, "").await?;
    for _ in 0..2 {
        ensure_eq!(admin.retry(&queue, Selection::new().limit(1)).await?.messages, 1);
    }
    for text in ["a#2", "b#2"] {
        env.expect_one(&mut consumer, text).await?.ack().await?;
    }
    ensure_eq!(admin.retry(&queue, Selection::new()).await?.messages, 0);
    ensure_eq!(admin.purge(&queue, Selection::new()).await?.messages, 1);
    Ok(())
}

async fn a_retry_lasts(env: Env, ending: Ending) -> Checked {
    let queue = env.queue_of("a").await?;
    let (session, mut consumer) = env.consumer(Individual, &queue).await?;
    env.expect_one(&mut consumer, "a").await?.retry_after(AN_HOUR).await?;
    session.close().await?;
    ensure_eq!(env.connect().await?.admin().retry(&queue, Selection::new()).await?.messages, 1);
    ending.happen(&env).await?;
    let (_session, mut consumer) = env.consumer(Auto, &queue).await?;
    ensure!(env.next(&mut consumer).await?.is_redelivered(), "it lost its count of attempts");
    Ok(())
}

async fn a_schedule_is_run_beside_its_occurrences(env: Env) -> Checked {
    let (connection, queue, name) = (env.connect().await?, env.queue("q")?, env.schedule_name("s"));
    let (admin, session) = (connection.admin(), connection.create_session(Auto).await?);
    ensure!(admin.run_schedule(&name).await?.is_none(), "it ran before it was put");
    session
        .put_schedule(Schedule::new(&name, Recurrence::every(AN_HOUR)?, &queue, Message::text("a")))
        .await?;
    let stored = async || {
        Ok::<_, Error>(session.schedules().await?.into_iter().find(|one| one.schedule.name == name))
    };
    let before = stored().await?;
    admin.run_schedule(&name).await?.present("a receipt")?;
    ensure_eq!(stored().await?, before);
    let (_session, mut consumer) = env.consumer(Auto, &queue).await?;
    let message = env.expect_one(&mut consumer, "a").await?;
    ensure_eq!(message.property(property_names::SCHEDULE)?, Some(name));
    Ok(())
}

async fn a_closed_connection_gives_back_what_it_held(env: Env) -> Checked {
    let (admin, queue) = (env.connect().await?.admin(), env.queue_of("a").await?);
    let stuck = env.connect_as("stuck").await?;
    let (mut events, session) = (stuck.events(), stuck.create_session(Individual).await?);
    let mut consumer = session.create_consumer((&queue).into()).await?;
    let held = env.next(&mut consumer).await?;
    let mut listed = admin.connections().await?.into_iter();
    let listed = listed
        .find(|one| one.holder.ends_with(&env.client_id("stuck")))
        .present("the connection")?;
    ensure_eq!((listed.consumers, listed.in_flight), (1, 1));

    ensure!(admin.close_connection(listed.id).await?, "it was not found");
    let told = env.wait(events.next()).await?;
    ensure!(
        matches!(told, Some(ConnectionEvent::Lost(_) | ConnectionEvent::Interrupted(_))),
        "{told:?}"
    );
    let (_session, mut other) = env.consumer(Auto, &queue).await?;
    env.expect_one(&mut other, "a#2").await?;
    ensure!(held.ack().await.is_err(), "a message was acknowledged twice");
    ensure!(!admin.close_connection(listed.id).await?, "it was closed twice");
    drop(stuck.close().await);
    Ok(())
}
