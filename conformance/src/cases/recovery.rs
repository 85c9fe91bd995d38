//! What else must be true once the provider has restarted or crashed.

use super::kit::*;
use super::ordering::send_every_priority;
use super::redelivery::at_once;
use super::transactions::Mover;

pub(super) fn cases() -> Vec<Case> {
    let crash = |case| Ending::Crash.with_needs(case);
    let mut cases = vec![
        crash(case!(auto_mode_repeats_only_the_last_message, "ACK-2 DEC-4")),
        crash(case!(dups_ok_repeats_but_never_loses, "ACK-4 DEC-4")),
        crash(case!(a_running_listeners_message_comes_again, "ACK-1 ACK-2 PIT-5")),
        crash(case!(a_crash_spends_no_attempt, "DEC-7 PIT-7", RedeliveryControl)),
        crash(case!(a_message_that_kills_is_dead_lettered, "DEC-7", RedeliveryControl)),
    ];
    let endings = Ending::OF_THE_PROVIDER;
    let settling = pairs(&HOLDING_MODES, &endings);
    cases.extend(each!(what_was_settled_stays_so, "ACK-7 DEC-4", settling));
    cases.extend(each!(only_committed_work_remains, "TX-2 TX-3 REL-1", endings, Transactions));
    cases.extend(each!(priorities_still_hold, "ORD-1 DEC-12", endings, Capability::Priority));
    cases.extend(each!(the_count_goes_on, "RED-3 PIT-11", endings));
    cases.extend(each!(ids_stay_unique, "HDR-5", endings));
    cases.extend(each!(a_dead_letter_is_in_one_place, "DEC-8", endings, RedeliveryControl));
    let durable = DurableSubscriptions;
    cases.extend(each!(each_subscription_keeps_its_own_copy, "SUB-1 DUR-1", endings, durable));
    cases.extend(each!(an_unsubscribe_is_for_good, "DUR-9", endings, durable));
    let rules = "DUR-1 DUR-5";
    cases.extend(each!(
        a_subscription_keeps_its_filters,
        rules,
        endings,
        durable,
        TopicSelectors,
        NoLocal
    ));
    cases.extend(each!(temporary_queues_are_gone, "TMP-3", endings, TemporaryDestinations));
    cases
}

async fn auto_mode_repeats_only_the_last_message(env: Env) -> Checked {
    let queue = env.queue_of("a b c d end").await?;
    let (_session, mut consumer) = env.consumer(Auto, &queue).await?;
    env.expect(&mut consumer, "a b c").await?;
    env.crash().await?;
    let (_session, mut consumer) = env.consumer(Auto, queue).await?;
    let mut first = env.next(&mut consumer).await?;
    if first.text()? == "c" {
        check_seen(&first, "c+")?;
        first = env.next(&mut consumer).await?;
    }
    check_seen(&first, "d?")?;
    env.expect_only(&mut consumer, "end?").await.map(drop)
}

async fn dups_ok_repeats_but_never_loses(env: Env) -> Checked {
    let queue = env.queue_of("a b c d").await?;
    let (_session, mut consumer) = env.consumer(DupsOk, &queue).await?;
    env.expect(&mut consumer, "a b c").await?;
    env.crash().await?;
    let (_session, mut consumer) = env.consumer(Auto, queue).await?;
    loop {
        let delivery = env.next(&mut consumer).await?;
        if delivery.text()? == "d" {
            return env.expect_only(&mut consumer, "").await.map(drop);
        }
        ensure!(delivery.is_redelivered(), "{delivery:?} came again unflagged");
    }
}

async fn a_running_listeners_message_comes_again(env: Env) -> Checked {
    let queue = env.queue_of("a b c").await?;
    // Not the suite's to close, since that would wait for the call.
    let connection = env.factory().create_connection().await?;
    connection.start().await?;
    let consumer = connection.create_session(Auto).await?.create_consumer((&queue).into()).await?;
    let (_listening, mut calls) = Calls::of(&env, consumer)?;
    calls.next("a").await?.succeed();
    let _running = calls.next("b").await?;
    env.crash().await?;
    env.expect_left(queue, "b+ c?").await
}

async fn a_crash_spends_no_attempt(env: Env) -> Checked {
    let source = Source::from(env.queue_of("a b c").await?).redelivery(at_once().max_deliveries(1));
    let (_session, mut consumer) = env.consumer(Client, source.clone()).await?;
    env.expect(&mut consumer, "a").await?;
    env.crash().await?;
    env.expect_left(source, "a+ b? c?").await
}

async fn a_message_that_kills_is_dead_lettered(env: Env) -> Checked {
    let queue = env.queue_of("killer innocent").await?;
    let source = Source::from(&queue).redelivery(at_once().max_deliveries(2));
    // The first crash is not counted.
    for expected in ["killer", "killer+", "killer+"] {
        let (_session, mut consumer) = env.consumer(Client, source.clone()).await?;
        env.expect(&mut consumer, expected).await?;
        env.crash().await?;
    }
    env.expect_left(source, "innocent?").await?;
    env.expect_left(queue.dead_letter_queue(), "killer").await
}

async fn what_was_settled_stays_so(env: Env, (mode, ending): (AckMode, Ending)) -> Checked {
    let queue = env.queue_of("a b c").await?;
    let (mut session, mut consumer) = env.consumer(mode, &queue).await?;
    let received = env.expect(&mut consumer, "a b").await?;
    settle(&mut *session, received).await?;
    ending.happen(&env).await?;
    env.expect_left(queue, "c?").await
}

async fn only_committed_work_remains(env: Env, ending: Ending) -> Checked {
    let mut mover = Mover::of(&env, "a b c").await?;
    mover.work(&env, "a", "x y").await?;
    mover.session.commit().await?;
    mover.work(&env, "b", "open").await?;
    ending.happen(&env).await?;
    env.expect_left(&mover.from, "b+ c?").await?;
    env.expect_left(&mover.to, "x? y?").await
}

async fn priorities_still_hold(env: Env, ending: Ending) -> Checked {
    let queue = env.queue("q")?;
    let order = send_every_priority(&env, &queue).await?;
    ending.happen(&env).await?;
    env.send(&queue, "4c").await?;
    env.expect_left(queue, &(order.join("? ") + "?").replace("4b?", "4b? 4c?")).await
}

async fn the_count_goes_on(env: Env, ending: Ending) -> Checked {
    let queue = env.queue_of("a").await?;
    let (_session, mut consumer) = env.consumer(Client, &queue).await?;
    env.expect_one(&mut consumer, "a").await?.retry().await?;
    env.expect_one(&mut consumer, "a#2").await?.retry().await?;
    ending.happen(&env).await?;
    let count = env.next(&mut env.consumer(Auto, queue).await?.1).await?.delivery_count();
    let right = if ending == Ending::Crash { 3..=u32::MAX } else { 3..=3 };
    ensure!(right.contains(&count), "the third delivery has the count {count}");
    Ok(())
}

async fn ids_stay_unique(env: Env, ending: Ending) -> Checked {
    let queue = env.queue("q")?;
    let before = env.send_message(&queue, Message::empty()).await?;
    ending.happen(&env).await?;
    let after = env.send_message(&queue, Message::empty()).await?;
    ensure!(before.message_id != after.message_id, "{} was used twice", after.message_id);
    Ok(())
}

async fn a_dead_letter_is_in_one_place(env: Env, ending: Ending) -> Checked {
    let queue = env.queue_of("a").await?;
    let (_session, mut consumer) = env.consumer(Individual, &queue).await?;
    env.expect_one(&mut consumer, "a").await?.dead_letter("bad").await?;
    ending.happen(&env).await?;
    env.expect_left(&queue, "").await?;
    env.expect_left(queue.dead_letter_queue(), "a?").await
}

async fn each_subscription_keeps_its_own_copy(env: Env, ending: Ending) -> Checked {
    let topic = env.topic("t")?;
    let source = |name| Source::durable(topic.name(), env.subscription_name(name));
    let (mut session, mut ahead) = env.subscriber(Client, &source("ahead")?).await?;
    session.create_consumer(source("behind")?).await?.close().await?;
    env.send(&topic, "a b").await?;
    env.expect(&mut ahead, "a").await?;
    session.acknowledge().await?;
    ending.happen(&env).await?;
    let (session, mut ahead) = env.subscriber(Auto, &source("ahead")?).await?;
    env.expect_only(&mut ahead, "b?").await?;
    env.expect_only(&mut session.create_consumer(source("behind")?).await?, "a? b?").await.map(drop)
}

async fn an_unsubscribe_is_for_good(env: Env, ending: Ending) -> Checked {
    let (source, name) = (Holder::Durable.source(&env)?, env.subscription_name("s"));
    let (session, mut consumer) = env.subscriber(Auto, &source).await?;
    consumer.close().await?;
    env.send(source.destination(), "a").await?;
    session.unsubscribe(&name).await?;
    ending.happen(&env).await?;
    let session = env.connect_as("client").await?.create_session(Auto).await?;
    session.unsubscribe(&name).await.refused(InvalidDestination)?;
    env.expect_only(&mut session.create_consumer(source).await?, "").await.map(drop)
}

async fn a_subscription_keeps_its_filters(env: Env, ending: Ending) -> Checked {
    let (topic, name) = (env.topic("t")?, env.subscription_name("s"));
    let source = Source::subscription(&topic, Subscription::Durable { name, no_local: true })
        .selector("JMSType = 'wanted'");
    let _open = env.subscriber(Auto, &source).await?;
    ending.happen(&env).await?;
    let session = env.connect_as("client").await?.create_session(Auto).await?;
    session.create_producer(&topic).await?.send(Message::text("own").with_type("wanted")).await?;
    env.send(&topic, "unwanted").await?;
    env.send_message(&topic, Message::text("a").with_type("wanted")).await?;
    env.expect_only(&mut session.create_consumer(source).await?, "a").await.map(drop)
}

async fn temporary_queues_are_gone(env: Env, ending: Ending) -> Checked {
    let queue = env.session(Auto).await?.create_temporary_queue().await?;
    env.send(&queue, "a").await?;
    ending.happen(&env).await?;
    env.send(&queue, "b").await.refused(InvalidDestination).map(drop)
}
