//! An operator's calls. A case works through one connection, since a brokerless peer manages only
//! what it holds.

use std::sync::Arc;

use super::kit::*;

pub(super) fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(stats_count_what_is_ready_delayed_and_held, "ADM-1", Administration, DeliveryDelay),
        case!(
            a_browser_names_who_holds_a_message,
            "ADM-1",
            Administration,
            Browsing,
            OperatorBrowsing
        ),
        case!(
            a_backoff_is_shown,
            "ADM-1",
            Administration,
            Browsing,
            OperatorBrowsing,
            RedeliveryControl
        ),
        case!(a_purge_takes_what_is_selected_and_unheld, "ADM-2", Administration, DeliveryDelay),
        case!(a_move_keeps_ids_and_order_over_many_steps, "ADM-2", Administration),
        case!(a_move_stops_at_a_full_target, "ADM-2", Administration, SetPolicies),
        case!(a_move_to_a_topic_leaves_what_nobody_takes, "ADM-2", Administration, TopicSelectors),
        case!(a_redrive_returns_each_to_its_queue, "ADM-3", Administration, RedeliveryControl),
        case!(
            a_redrive_skips_other_subscriptions,
            "ADM-3",
            Administration,
            RedeliveryControl,
            DurableSubscriptions
        ),
        case!(a_deletion_waits_for_consumers_to_go, "ADM-5", Administration),
        case!(senseless_requests_are_refused, "ADM-2", Administration, TemporaryDestinations),
    ];
    let paused = pairs(&[Holder::Queue, Holder::Plain, Holder::Durable], &DELIVERY_MODES);
    cases.extend(each!(a_pause_holds_delivery, "ADM-4", paused, Administration));
    cases.extend(each!(
        a_backoff_lasts,
        "ADM-1 DEC-8",
        Ending::OF_THE_PROVIDER,
        Administration,
        Browsing,
        OperatorBrowsing,
        RedeliveryControl
    ));
    cases.extend(each!(
        a_pause_and_a_move_last,
        "ADM-2 ADM-4",
        Ending::OF_THE_PROVIDER,
        Administration
    ));
    cases
}

struct Operator {
    connection: Arc<dyn Connection>,
    admin: Box<dyn Admin>,
    session: Box<dyn Session>,
}

impl Operator {
    async fn of(env: &Env) -> Result<Self> {
        let connection = env.connect_as("operator").await?;
        let session = connection.create_session(Individual).await?;
        Ok(Self { admin: connection.admin(), connection, session })
    }

    async fn send_with(&self, options: SendOptions, list: &str) -> Result<()> {
        send_all(&*self.session.create_producer_with(options).await?, list).await
    }

    async fn send(&self, to: &Destination, list: &str) -> Result<()> {
        self.send_with(SendOptions::new().to(to), list).await
    }

    async fn send_numbered(&self, to: &Destination, count: i32) -> Result<()> {
        let producer = self.session.create_producer(to).await?;
        for n in 0..count {
            drop(producer.start_send(Message::text(n.to_string()).with_property("n", n)?).await?);
        }
        producer.close().await
    }

    async fn consumer(&self, source: impl Into<Source>) -> Result<Box<dyn Consumer>> {
        self.connection.create_session(Auto).await?.create_consumer(source.into()).await
    }

    async fn stats_of(&self, destination: &Destination) -> Result<Option<Stats>> {
        Ok(self.admin.stats().await?.into_iter().find(|one| one.destination == *destination))
    }

    async fn depth(&self, destination: &Destination) -> Result<u64> {
        Ok(self.stats_of(destination).await?.map_or(0, |stats| stats.depth))
    }
}

fn counts(swept: Swept) -> (u64, u64, u64) {
    (swept.messages, swept.in_flight, swept.stranded)
}

async fn stats_count_what_is_ready_delayed_and_held(env: Env) -> Checked {
    let (operator, queue) = (Operator::of(&env).await?, env.queue("q")?);
    ensure_eq!(operator.stats_of(&queue).await?, None);
    operator.send_with(SendOptions::new().to(&queue).delivery_delay(AN_HOUR), "late").await?;
    ensure_eq!(operator.stats_of(&queue).await?.present("an entry")?.oldest_age, None);
    operator.send(&queue, "a b c").await?;
    let mut consumer = operator.session.create_consumer((&queue).into()).await?;
    let held = env.next(&mut consumer).await?;
    sleep_past(now() + A_MOMENT.as_millis() as u64).await;

    let stats = operator.stats_of(&queue).await?.present("an entry")?;
    ensure_eq!((stats.depth, stats.delayed, stats.in_flight), (4, 1, 1));
    ensure!(stats.bytes > 0 && stats.oldest_age >= Some(A_MOMENT / 2), "{stats:?}");
    let [holder] = &stats.consumers[..] else { return Err(Failure::new(format!("{stats:?}"))) };
    let process = format!("(pid {})", std::process::id());
    ensure!(holder.in_flight == 1 && holder.holder.contains(&process), "{holder:?}");
    held.ack().await?;
    ensure_eq!(counts(operator.admin.purge(&queue, Selection::new()).await?), (3, 0, 0));
    Ok(())
}

async fn a_browser_names_who_holds_a_message(env: Env) -> Checked {
    let (operator, queue) = (Operator::of(&env).await?, env.queue("q")?);
    operator.send(&queue, "held free").await?;
    let mut consumer = operator.session.create_consumer((&queue).into()).await?;
    let _held = env.next(&mut consumer).await?;
    let mut browser =
        operator.session.create_browser_with(&queue, BrowseOptions::new().operator_view()).await?;
    let holder = browser
        .next()
        .await?
        .present("a message")?
        .property::<String>("JMS_Holder")?
        .present("a holder")?;
    ensure!(holder.contains(&env.client_id("operator")), "{holder}");
    ensure_eq!(browser.next().await?.present("a message")?.property::<String>("JMS_Holder")?, None);
    Ok(())
}

/// Leaves the message `a` backing off for an hour, with `b` behind it.
async fn start_a_backoff(env: &Env, operator: &Operator, queue: &Destination) -> Checked {
    operator.send(queue, "a b").await?;
    let source = Source::from(queue).redelivery(RedeliveryPolicy::new().backoff(AN_HOUR, AN_HOUR));
    let mut consumer = operator.session.create_consumer(source).await?;
    env.expect_one(&mut consumer, "a").await?.fail("no stock").await?;
    env.expect_one(&mut consumer, "a#2").await?.fail("no card").await?;
    Ok(consumer.close().await?)
}

async fn check_and_end_the_backoff(env: &Env, operator: &Operator, queue: &Destination) -> Checked {
    let stats = operator.stats_of(queue).await?.present("an entry")?;
    ensure_eq!((stats.depth, stats.backing_off, stats.delayed), (2, 1, 0));
    ensure!(stats.next_attempt > Some(AN_HOUR / 2), "{stats:?}");
    ensure_eq!(stats.last_error.as_deref(), Some("no card"));

    let view = BrowseOptions::new().operator_view();
    let mut browser = operator.session.create_browser_with(queue, view).await?;
    let failed = browser.next().await?.present("a message")?;
    ensure_eq!(failed.property(property_names::STATE)?, Some(1));
    ensure_eq!(failed.property(property_names::LAST_ERROR)?, Some("no card".to_owned()));
    let next = failed.property::<i64>(property_names::NEXT_ATTEMPT)?.present("the next attempt")?;
    ensure!(
        u128::from(next.unsigned_abs()) > u128::from(now()) + AN_HOUR.as_millis() / 2,
        "{next}"
    );

    let mut consumer = operator.consumer(queue).await?;
    env.expect_only(&mut consumer, "").await?;
    operator.admin.purge(queue, Selection::new().limit(1)).await?;
    env.expect_only(&mut consumer, "b?").await.map(drop)
}

async fn a_backoff_is_shown(env: Env) -> Checked {
    let (operator, queue) = (Operator::of(&env).await?, env.queue("q")?);
    start_a_backoff(&env, &operator, &queue).await?;
    check_and_end_the_backoff(&env, &operator, &queue).await
}

async fn a_backoff_lasts(env: Env, ending: Ending) -> Checked {
    let (before, queue) = (Operator::of(&env).await?, env.queue("q")?);
    start_a_backoff(&env, &before, &queue).await?;
    ending.happen(&env).await?;
    check_and_end_the_backoff(&env, &Operator::of(&env).await?, &queue).await
}

async fn a_purge_takes_what_is_selected_and_unheld(env: Env) -> Checked {
    let (operator, queue) = (Operator::of(&env).await?, env.queue("q")?);
    operator.send_numbered(&queue, 8).await?;
    operator.send_with(SendOptions::new().to(&queue).delivery_delay(AN_HOUR), "late").await?;
    let mut consumer = operator.session.create_consumer((&queue).into()).await?;
    let held = env.next(&mut consumer).await?;
    let purge = async |selection| operator.admin.purge(&queue, selection).await.map(counts);

    ensure_eq!(purge(Selection::new().dry_run()).await?, (8, 1, 0));
    ensure_eq!(purge(Selection::new().limit(0)).await?, (0, 0, 0));
    ensure_eq!(purge(Selection::new().selector("n > 3").limit(2)).await?, (2, 0, 0));
    ensure_eq!(purge(Selection::new().selector("n IS NULL OR n < 2")).await?, (2, 1, 0));
    held.ack().await?;
    consumer.close().await?;
    env.expect_only(&mut operator.consumer(&queue).await?, "2 3 6 7").await?;
    ensure_eq!(operator.depth(&queue).await?, 0);
    Ok(())
}

async fn a_move_keeps_ids_and_order_over_many_steps(env: Env) -> Checked {
    const COUNT: i32 = 2500;
    let (operator, from, to) = (Operator::of(&env).await?, env.queue("from")?, env.queue("to")?);
    let sent = operator.session.create_producer(&from).await?.send(Message::text("first")).await?;
    operator.send_with(SendOptions::new().to(&from).non_persistent(), "second").await?;
    operator.send_numbered(&from, COUNT).await?;
    let progress = Progress::new();
    let moved = operator
        .admin
        .move_messages(&from, &to, Selection::new().progress(progress.clone()))
        .await?;
    let all = COUNT as u64 + 2;
    ensure_eq!((counts(moved), progress.done(), progress.total()), ((all, 0, 0), all, all));
    ensure_eq!(operator.depth(&from).await?, 0);

    let (mut consumer, mut arrived) = (operator.consumer(&to).await?, Vec::new());
    while (arrived.len() as u64) < all {
        let batch = consumer.receive_batch(1000, env.patience()).await?.present("a message")?;
        ensure!(!batch.is_empty(), "only {} arrived", arrived.len());
        arrived.extend(batch);
    }
    ensure_eq!((arrived[0].message_id(), arrived[0].destination()), (&sent.message_id, &to));
    let texts = arrived.iter().map(|one| one.text()).collect::<Result<Vec<_>>>()?;
    ensure_eq!(texts.join(" "), format!("first second {}", numbers(0..COUNT as usize)));
    Ok(())
}

async fn a_move_stops_at_a_full_target(env: Env) -> Checked {
    let (from, to) = (env.queue("from")?, env.queue("to")?);
    let lossy = DestinationPolicy::new().max_messages(2).overflow(Overflow::DropOldest);
    env.set_policies(Policies::new().with(&to.to_string(), lossy)?).await?;
    let operator = Operator::of(&env).await?;
    operator.send(&from, "a b c d").await?;
    let error = operator
        .admin
        .move_messages(&from, &to, Selection::new())
        .await
        .refused(ResourceAllocation)?;
    ensure!(error.to_string().contains("after 2 "), "{error}");
    env.expect_only(&mut operator.consumer(to).await?, "a b").await?;
    env.expect_only(&mut operator.consumer(from).await?, "c d").await.map(drop)
}

async fn a_move_to_a_topic_leaves_what_nobody_takes(env: Env) -> Checked {
    let (operator, queue, topic) = (Operator::of(&env).await?, env.queue("q")?, env.topic("t")?);
    operator.send_numbered(&queue, 4).await?;
    let mut subscriber = operator.consumer(Source::from(&topic).selector("n > 1")).await?;
    ensure_eq!(
        counts(operator.admin.move_messages(&queue, &topic, Selection::new()).await?),
        (2, 0, 2)
    );
    env.expect_only(&mut subscriber, "2 3").await?;
    env.expect_only(&mut operator.consumer(queue).await?, "0 1").await.map(drop)
}

async fn a_redrive_returns_each_to_its_queue(env: Env) -> Checked {
    let (operator, queue) = (Operator::of(&env).await?, env.queue("q")?);
    let dead_letters = queue.dead_letter_queue();
    operator.send(&queue, "poison").await?;
    let mut consumer = operator.session.create_consumer((&queue).into()).await?;
    env.next(&mut consumer).await?.retry().await?;
    env.next(&mut consumer).await?.dead_letter("bad").await?;
    operator.send(&dead_letters, "stray").await?;

    ensure_eq!(counts(operator.admin.redrive(&dead_letters, Selection::new()).await?), (1, 0, 1));
    let again = env.next(&mut consumer).await?;
    ensure_eq!((again.text()?, again.destination(), again.delivery_count()), ("poison", &queue, 1));
    ensure!(again.properties().all(|(name, _)| !name.starts_with("JMS_DeadLetter")), "{again:?}");
    again.ack().await?;
    env.expect_only(&mut operator.consumer(dead_letters).await?, "stray").await.map(drop)
}

async fn a_redrive_skips_other_subscriptions(env: Env) -> Checked {
    let (operator, topic) = (Operator::of(&env).await?, env.topic("t")?);
    let source = Holder::Durable.source(&env)?;
    let mut namesake = env
        .connect_as("other")
        .await?
        .create_session(Auto)
        .await?
        .create_consumer(source.clone())
        .await?;
    let mut failing = operator.session.create_consumer(source).await?;
    operator.send(&topic, "poison").await?;
    env.next(&mut failing).await?.dead_letter("bad").await?;

    ensure_eq!(
        counts(operator.admin.redrive(&topic.dead_letter_queue(), Selection::new()).await?),
        (1, 0, 0)
    );
    operator.send(&topic, "end").await?;
    env.expect(&mut namesake, "poison end").await?;
    ensure_eq!(env.next(&mut failing).await?.text()?, "poison");
    Ok(())
}

async fn a_pause_holds_delivery(env: Env, (holder, mode): (Holder, DeliveryMode)) -> Checked {
    let (operator, source) = (Operator::of(&env).await?, holder.source(&env)?);
    let destination = source.destination().clone();
    let options = SendOptions::new().to(&destination).delivery_mode(mode);
    let mut consumer = operator.consumer(source).await?;
    operator.send_with(options.clone(), "before waiting").await?;
    env.expect(&mut consumer, "before").await?;

    operator.admin.pause(&destination).await?;
    operator.admin.pause(&destination).await?;
    operator.send_with(options, "during").await?;
    ensure!(
        matches!(consumer.receive_timeout(A_MOMENT).await?, Received::TimedOut),
        "it was delivered"
    );
    let stats = operator.stats_of(&destination).await?.present("an entry")?;
    ensure_eq!((stats.is_paused, stats.depth), (true, 2));
    let resumed = async { Ok(operator.admin.resume(&destination).await?) };
    futures::try_join!(env.expect(&mut consumer, "waiting during"), resumed).map(drop)
}

async fn a_pause_and_a_move_last(env: Env, ending: Ending) -> Checked {
    let (operator, from, to) = (Operator::of(&env).await?, env.queue("from")?, env.queue("to")?);
    let (empty, resumed) = (env.queue("empty")?, env.queue("resumed")?);
    operator.send(&from, "a b c d").await?;
    for queue in [&from, &to, &empty, &resumed] {
        operator.admin.pause(queue).await?;
    }
    operator.admin.resume(&resumed).await?;
    operator.admin.purge(&from, Selection::new().limit(1)).await?;
    operator.admin.move_messages(&from, &to, Selection::new().limit(2)).await?;
    ending.happen(&env).await?;

    let operator = Operator::of(&env).await?;
    ensure_eq!(operator.stats_of(&resumed).await?, None);
    for (queue, left) in [(from, "d"), (to, "b c"), (empty, "")] {
        ensure!(
            operator.stats_of(&queue).await?.present("an entry")?.is_paused,
            "{queue} is not paused"
        );
        let mut consumer = operator.consumer(&queue).await?;
        env.expect_only(&mut consumer, "").await?;
        operator.admin.resume(&queue).await?;
        env.expect_only(&mut consumer, left).await?;
    }
    Ok(())
}

async fn a_deletion_waits_for_consumers_to_go(env: Env) -> Checked {
    let (operator, queue) = (Operator::of(&env).await?, env.queue("q")?);
    operator.send(&queue, "a b").await?;
    operator.admin.pause(&queue).await?;
    let mut consumer = operator.consumer(&queue).await?;
    operator.admin.delete(&queue, Progress::new()).await.refused(IllegalState)?;
    consumer.close().await?;
    ensure_eq!(operator.admin.delete(&queue, Progress::new()).await?, 2);
    ensure_eq!(operator.stats_of(&queue).await?, None);
    Ok(())
}

async fn senseless_requests_are_refused(env: Env) -> Checked {
    let (operator, queue) = (Operator::of(&env).await?, env.queue("q")?);
    let (admin, temporary) = (&operator.admin, operator.session.create_temporary_queue().await?);
    operator.send(&queue, "a").await?;
    for to in [&queue, &temporary, &env.topic("*")?] {
        admin.move_messages(&queue, to, Selection::new()).await.refused(InvalidDestination)?;
    }
    admin.purge(&env.topic("t")?, Selection::new()).await.refused(InvalidDestination)?;
    admin.pause(&temporary).await.refused(InvalidDestination)?;
    admin.purge(&queue, Selection::new().selector("n >")).await.refused(InvalidSelector)?;
    ensure_eq!(operator.depth(&queue).await?, 1);
    operator.connection.close().await?;
    admin.stats().await.refused(IllegalState).map(drop)
}
