//! Many messages and many tasks at once, with every message accounted for.

use tokio::task::JoinSet;

use super::kit::*;
use super::redelivery::at_once;

pub(super) fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(a_quick_consumer_keeps_order_through_pauses_and_failures, "ORD-1 ORD-2 PIT-7"),
        case!(a_quick_consumer_that_stops_leaves_the_rest_to_others, "PIT-6 PIT-7"),
        case!(many_subscribers_get_everything_in_order, "SUB-1 ORD-1"),
        case!(each_of_many_selectors_gets_its_own, "SUB-1 SEL-1", TopicSelectors),
        case!(consumers_that_come_and_go_lose_nothing, "QUE-2 SES-6 DEC-7", RedeliveryControl),
        case!(
            workers_that_roll_back_move_each_message_once,
            "TX-3 TX-4 QUE-2",
            Transactions,
            RedeliveryControl
        ),
    ];
    let rules = "QUE-2 ORD-2 REL-3 CON-1";
    cases.extend(each!(many_producers_and_consumers_share_a_queue, rules, DELIVERY_MODES));
    let endings = [Ending::Close, Ending::Restart, Ending::Crash];
    cases.extend(each!(a_deep_backlog_drains_in_order, "REL-1 ORD-1 PIT-24", endings));
    cases
}

fn number_of(message: &ReceivedMessage) -> Checked<usize> {
    Ok(message.text()?.parse()?)
}

/// Receives `count` numbers, in batches.
async fn receive_numbers(
    env: &Env,
    consumer: &mut dyn Consumer,
    count: usize,
) -> Checked<Vec<usize>> {
    let mut found = Vec::new();
    while found.len() < count {
        let batch = consumer.receive_batch(200, env.patience()).await?.unwrap_or_default();
        ensure!(!batch.is_empty(), "only {} of {count} messages came", found.len());
        for delivery in &batch {
            found.push(number_of(delivery)?);
        }
    }
    env.expect_only(consumer, "").await.map(|_| found)
}

#[track_caller]
fn check_counts_up(found: &[usize], count: usize) -> Checked {
    let wrong = found.iter().enumerate().find(|(place, number)| place != *number);
    ensure!(wrong.is_none(), "a message is lost, doubled or misplaced: (place, number) {wrong:?}");
    ensure_eq!(found.len(), count);
    Ok(())
}

async fn many_producers_and_consumers_share_a_queue(env: Env, mode: DeliveryMode) -> Checked {
    const TASKS: usize = 4;
    const EACH: usize = 500;
    let (queue, mut producers, mut consumers) = (env.queue("q")?, JoinSet::new(), JoinSet::new());
    let options = SendOptions::new().to(&queue).delivery_mode(mode);
    for task in 0..TASKS {
        let (sender, options) = (env.clone(), options.clone());
        producers.spawn(async move {
            sender.send_with(options, &numbers((task * EACH..).take(EACH))).await
        });
        let (env, (_, mut consumer)) = (env.clone(), env.consumer(DupsOk, &queue).await?);
        consumers.spawn(async move { env.until_end(&mut consumer).await });
    }
    producers.join_all().await.into_iter().collect::<Result<()>>()?;
    env.send_with(options, &"end ".repeat(TASKS)).await?;
    let mut all = Vec::new();
    for share in consumers.join_all().await {
        let mut last_of_each = [None; TASKS];
        for text in share? {
            let number: usize = text.parse()?;
            let before = last_of_each[number / EACH].replace(number);
            ensure!(before < Some(number), "{number} came after {before:?}");
            all.push(number);
        }
    }
    all.sort_unstable();
    check_counts_up(&all, TASKS * EACH)
}

async fn a_deep_backlog_drains_in_order(env: Env, ending: Ending) -> Checked {
    const DEPTH: usize = 5000;
    let queue = env.queue_of(&numbers(0..DEPTH)).await?;
    ending.happen(&env).await?;
    let (_session, mut consumer) = env.consumer(Auto, queue).await?;
    check_counts_up(&receive_numbers(&env, &mut consumer, DEPTH).await?, DEPTH)
}

async fn many_subscribers_get_everything_in_order(env: Env) -> Checked {
    const MESSAGES: usize = 500;
    let (topic, mut subscribers) = (env.topic("t")?, JoinSet::new());
    for _ in 0..10 {
        let (env, (_, mut consumer)) = (env.clone(), env.consumer(Auto, &topic).await?);
        subscribers.spawn(async move { receive_numbers(&env, &mut consumer, MESSAGES).await });
    }
    env.send(&topic, &numbers(0..MESSAGES)).await?;
    subscribers
        .join_all()
        .await
        .into_iter()
        .try_for_each(|found| check_counts_up(&found?, MESSAGES))
}

async fn each_of_many_selectors_gets_its_own(env: Env) -> Checked {
    let (session, topic, mut consumers) = (env.session(Auto).await?, env.topic("t")?, Vec::new());
    for key in 0..100 {
        consumers.push(
            session.create_consumer(Source::from(&topic).selector(format!("k = {key}"))).await?,
        );
    }
    let producer = session.create_producer(&topic).await?;
    for key in (0..100).rev() {
        drop(producer.start_send(Message::text(key.to_string()).with_property("k", key)?).await?);
    }
    producer.flush().await?;
    for (key, consumer) in consumers.iter_mut().enumerate() {
        env.expect_only(consumer, &key.to_string()).await?;
    }
    Ok(())
}

async fn consumers_that_come_and_go_lose_nothing(env: Env) -> Checked {
    const MESSAGES: usize = 300;
    let queue = env.queue_of(&numbers(0..MESSAGES)).await?;
    let (source, mut workers) =
        (Source::from(&queue).redelivery(at_once().unlimited()), JoinSet::new());
    for _ in 0..3 {
        workers.spawn(visit_until_empty(env.connect().await?, source.clone()));
    }
    let mut all = workers.join_all().await.into_iter().collect::<Checked<Vec<_>>>()?.concat();
    all.sort_unstable();
    check_counts_up(&all, MESSAGES)?;
    env.expect_left(queue, "").await
}

/// Each session acknowledges one batch, and closes with the next in its hands.
async fn visit_until_empty(
    connection: std::sync::Arc<dyn Connection>,
    source: Source,
) -> Checked<Vec<usize>> {
    let mut acknowledged = Vec::new();
    loop {
        let mut session = connection.create_session(Client).await?;
        let mut consumer = session.create_consumer(source.clone()).await?;
        let batch = consumer.receive_batch(9, Duration::ZERO).await?.unwrap_or_default();
        if batch.is_empty() {
            return Ok(acknowledged);
        }
        session.acknowledge().await?;
        for delivery in &batch {
            acknowledged.push(number_of(delivery)?);
        }
        consumer.receive_batch(4, Duration::ZERO).await?;
        session.close().await?;
    }
}

async fn workers_that_roll_back_move_each_message_once(env: Env) -> Checked {
    const MESSAGES: usize = 600;
    let (queue, out) = (env.queue_of(&numbers(0..MESSAGES)).await?, env.queue("out")?);
    let (source, mut workers) =
        (Source::from(&queue).redelivery(at_once().unlimited()), JoinSet::new());
    for _ in 0..3 {
        let (mut session, mut consumer) = env.consumer(Transacted, source.clone()).await?;
        let producer = session.create_producer(&out).await?;
        workers.spawn(async move {
            for round in 0.. {
                let mut tx = session.transaction();
                let batch =
                    tx.receive_batch(&mut consumer, 10, Duration::ZERO).await?.unwrap_or_default();
                if batch.is_empty() {
                    break;
                }
                for delivery in batch {
                    tx.send(&producer, delivery.to_message()).await?;
                }
                if round % 3 != 0 {
                    tx.commit().await?;
                }
            }
            Ok(())
        });
    }
    workers.join_all().await.into_iter().collect::<Result<()>>()?;
    let mut moved = receive_numbers(&env, &mut env.consumer(Auto, out).await?.1, MESSAGES).await?;
    moved.sort_unstable();
    check_counts_up(&moved, MESSAGES)?;
    env.expect_left(queue, "").await
}

/// A provider may fetch ahead for a quick consumer, which must not show.
async fn a_quick_consumer_keeps_order_through_pauses_and_failures(env: Env) -> Checked {
    let queue = env.queue_of(&numbers(0..300)).await?;
    let (mut session, mut consumer) = env.consumer(Client, &queue).await?;
    for start in (0..300).step_by(100) {
        env.expect(&mut consumer, &numbers(start..start + 98)).await?;
        session.acknowledge().await?;
        tokio::time::sleep(8 * A_MOMENT).await;
        let (next, last) = (start + 98, start + 99);
        env.expect(&mut consumer, &next.to_string()).await?;
        session.recover().await?;
        env.expect(&mut consumer, &format!("{next}#2 {last}")).await?;
    }
    Ok(session.acknowledge().await?)
}

async fn a_quick_consumer_that_stops_leaves_the_rest_to_others(env: Env) -> Checked {
    let queue = env.queue_of(&numbers(0..300)).await?;
    let (_stopped, mut quick) = env.consumer(DupsOk, &queue).await?;
    env.expect(&mut quick, &numbers(0..200)).await?;
    let (_session, mut other) = env.consumer(DupsOk, &queue).await?;
    let mut rest = Vec::new();
    for _ in 200..300 {
        let message = env.next(&mut other).await?;
        ensure!(!message.is_redelivered(), "{message:?} is flagged, though nobody saw it");
        rest.push(message.text()?.parse::<usize>()?);
    }
    rest.sort_unstable();
    ensure_eq!(rest, Vec::from_iter(200..300));
    Ok(())
}
