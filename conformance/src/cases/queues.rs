//! Queues, their competing consumers, and browsers.

use super::kit::*;

pub(super) fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(a_held_message_goes_to_nobody_else, "QUE-2 PIT-13"),
        case!(each_waiting_consumer_is_served, "QUE-2 DEC-10"),
        case!(a_message_wakes_the_consumer_that_wants_it, "QUE-3", QueueSelectors),
        case!(a_match_is_found_at_any_depth, "QUE-3 PIT-8", QueueSelectors),
        case!(a_browser_consumes_nothing, "QUE-4", Browsing),
        case!(a_browser_can_select, "QUE-4", Browsing, QueueSelectors),
        case!(a_browser_reads_a_deep_queue, "QUE-4", Browsing),
        case!(a_topic_cannot_be_browsed, "ERR-5", Browsing),
        case!(
            an_operator_sees_where_each_message_stands,
            "DEC-14",
            Browsing,
            OperatorBrowsing,
            DeliveryDelay,
            TemporaryDestinations
        ),
    ];
    cases.extend(each!(a_queue_holds_messages_without_a_consumer, "QUE-1 DEC-2", DELIVERY_MODES));
    cases.extend(each!(an_idle_consumer_hoards_nothing, "DEC-10 PIT-6", Holder::COMPETED_FOR));
    cases
}

async fn a_queue_holds_messages_without_a_consumer(env: Env, mode: DeliveryMode) -> Checked {
    let queue = env.queue("q")?;
    env.send_with(SendOptions::new().to(&queue).delivery_mode(mode), "a b").await?;
    env.close_connections().await?;
    env.expect_left(queue, "a b").await
}

async fn a_held_message_goes_to_nobody_else(env: Env) -> Checked {
    let queue = env.queue_of("a b").await?;
    let (session, mut consumer) = env.consumer(Client, &queue).await?;
    env.expect(&mut consumer, "a").await?;
    env.expect_left(&queue, "b").await?;
    session.close().await?;
    env.expect_left(queue, "a#2").await
}

async fn an_idle_consumer_hoards_nothing(env: Env, holder: Holder) -> Checked {
    let source = holder.source(&env)?;
    let (_one, mut slow) = env.consumer(Auto, source.clone()).await?;
    env.send(source.destination(), &numbers(0..20)).await?;
    env.expect(&mut slow, "0").await?;
    env.expect_left(source, &numbers(1..20)).await
}

async fn each_waiting_consumer_is_served(env: Env) -> Checked {
    let (queue, mut consumers) = (env.queue("q")?, Vec::new());
    for _ in 0..4 {
        consumers.push(env.consumer(Auto, &queue).await?.1);
    }
    let mut waiting = futures::future::try_join_all(consumers.iter_mut().map(Consumer::receive));
    ensure!(poll!(&mut waiting).is_pending(), "an empty queue delivered");
    env.send(&queue, "a b c d").await?;
    let served = env.wait(waiting).await??;
    let mut texts = served.iter().flatten().map(|one| one.text()).collect::<Result<Vec<_>>>()?;
    texts.sort_unstable();
    ensure_eq!(texts, ["a", "b", "c", "d"]);
    Ok(())
}

async fn a_message_wakes_the_consumer_that_wants_it(env: Env) -> Checked {
    let queue = env.queue("q")?;
    let wanting = |kind| Source::from(&queue).selector(format!("JMSType = '{kind}'"));
    let (_one, mut first) = env.consumer(Auto, wanting("x")).await?;
    let (_two, mut second) = env.consumer(Auto, wanting("y")).await?;
    let (mut for_x, mut for_y) = (first.receive(), second.receive());
    ensure!(poll!(&mut for_x).is_pending() && poll!(&mut for_y).is_pending(), "nothing was sent");
    env.send(&queue, "unwanted").await?;
    for (kind, waiting) in [("y", for_y), ("x", for_x)] {
        env.send_message(&queue, Message::text(kind).with_type(kind)).await?;
        check_seen(env.wait(waiting).await??.present(kind)?.message(), kind)?;
    }
    env.expect_left(&queue, "unwanted").await
}

async fn a_match_is_found_at_any_depth(env: Env) -> Checked {
    let queue = env.queue_of(&numbers(0..5000)).await?;
    let (_session, mut consumer) =
        env.consumer(Auto, Source::from(&queue).selector("JMSType = 'rare'")).await?;
    for text in ["a", "b"] {
        env.send_message(&queue, Message::text(text).with_type("rare")).await?;
        check_seen(consumer.try_receive().await?.into_delivery().present(text)?.message(), text)?;
    }
    env.expect(&mut env.consumer(Auto, &queue).await?.1, "0 1").await.map(drop)
}

async fn a_browser_consumes_nothing(env: Env) -> Checked {
    let queue = env.queue_of("a b c").await?;
    let stopped = env.connect_stopped(ConnectionOptions::new()).await?;
    let session = stopped.create_session(Auto).await?;
    for _ in 0..2 {
        env.expect_browsed(session.create_browser(&queue).await?, "a b c").await?;
    }
    env.expect_left(&queue, "a b c").await?;
    env.expect_browsed(session.create_browser(&queue).await?, "").await
}

async fn a_browser_can_select(env: Env) -> Checked {
    let queue = env.queue_of("a").await?;
    env.send_message(&queue, Message::text("b").with_property("n", 1)?).await?;
    let (session, options) = (env.session(Auto).await?, BrowseOptions::new().selector("n = 1"));
    env.expect_browsed(session.create_browser_with(&queue, options).await?, "b").await
}

async fn a_browser_reads_a_deep_queue(env: Env) -> Checked {
    let list = numbers(0..2500);
    let queue = env.queue_of(&list).await?;
    env.expect_browsed(env.session(Auto).await?.create_browser(&queue).await?, &list).await
}

async fn a_topic_cannot_be_browsed(env: Env) -> Checked {
    let session = env.session(Auto).await?;
    session.create_browser(&env.topic("t")?).await.refused(InvalidDestination).map(drop)
}

async fn an_operator_sees_where_each_message_stands(env: Env) -> Checked {
    let session = env.session(Client).await?;
    let queue = session.create_temporary_queue().await?;
    env.send(&queue, "held ready").await?;
    env.send_with(SendOptions::new().to(&queue).delivery_delay(AN_HOUR), "waiting").await?;
    env.expect(&mut session.create_consumer((&queue).into()).await?, "held").await?;
    env.expect_browsed(session.create_browser(&queue).await?, "ready").await?;

    let as_operator = BrowseOptions::new().operator_view();
    let mut browser = session.create_browser_with(&queue, as_operator).await?;
    let mut states = Vec::new();
    while let Some(message) = browser.next().await? {
        let state: i32 = message.property(property_names::STATE)?.present("the state")?;
        states.push(format!("{}={state}", message.text()?));
    }
    states.sort_unstable();
    ensure_eq!(states, ["held=4", "ready=2", "waiting=1"]);
    Ok(())
}
