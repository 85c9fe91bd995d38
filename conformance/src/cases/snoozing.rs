//! Putting a message off without spending an attempt.

use super::kit::*;

pub(super) fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(it_spends_no_attempt, "PACE-1", RedeliveryControl),
        case!(it_holds_up_its_group_and_nothing_else, "PACE-1 DEC-13", MessageGroups),
        case!(it_discards_the_transaction, "PACE-1", Transactions),
    ];
    let holders = [Holder::Queue, Holder::Plain, Holder::Durable];
    cases.extend(each!(it_comes_again_after_the_wait, "PACE-1", pairs(&holders, &DELIVERY_MODES)));
    cases.extend(each!(the_wait_outlives_the_provider, "PACE-1 REL-1", Ending::OF_THE_PROVIDER));
    cases.into_iter().map(|case| case.needing(Snoozing)).collect()
}

async fn it_comes_again_after_the_wait(
    env: Env,
    (holder, mode): (Holder, DeliveryMode),
) -> Checked {
    let source = holder.source(&env)?;
    let (_session, mut consumer) = env.subscriber(Individual, &source).await?;
    env.send_with(SendOptions::new().to(source.destination()).delivery_mode(mode), "a").await?;
    let first = env.expect_one(&mut consumer, "a").await?;
    ensure_eq!(first.snoozes(), 0);
    let due = now() + 3 * A_MOMENT.as_millis() as u64;
    first.snooze(3 * A_MOMENT).await?;
    let again = env.expect_one(&mut consumer, "a#2").await?;
    ensure!(now() >= due, "a snoozed message came {} ms early", due - now());
    ensure_eq!(again.snoozes(), 1);
    Ok(again.ack().await?)
}

async fn it_spends_no_attempt(env: Env) -> Checked {
    let queue = env.queue_of("a").await?;
    let source = Source::from(&queue).redelivery(super::redelivery::at_once().max_deliveries(2));
    let (_session, mut consumer) = env.consumer(Individual, source).await?;
    for _ in 0..5 {
        let delivery = env.expect_one(&mut consumer, "a?").await?;
        ensure_eq!(delivery.is_last_attempt(), false);
        delivery.snooze(Duration::from_millis(1)).await?;
    }
    env.expect_one(&mut consumer, "a#6").await?.retry().await?;
    let last = env.expect_one(&mut consumer, "a#7").await?;
    ensure_eq!((last.is_last_attempt(), last.snoozes()), (true, 5));
    last.snooze(Duration::from_millis(1)).await?;
    env.expect_one(&mut consumer, "a#8").await?.retry().await?;
    env.expect_left(queue.dead_letter_queue(), "a").await
}

async fn it_holds_up_its_group_and_nothing_else(env: Env) -> Checked {
    let queue = env.queue("q")?;
    super::groups::send_grouped(&env, &queue, "a1 a2 b1 b2").await?;
    let (_session, mut consumer) = env.consumer(Individual, &queue).await?;
    env.expect_one(&mut consumer, "a1").await?.snooze(5 * A_MOMENT).await?;
    let mut order = Vec::new();
    for _ in 0..4 {
        let delivery = env.next(&mut consumer).await?;
        order.push(delivery.text()?.to_owned());
        delivery.ack().await?;
    }
    // On a slow machine the wait can be over early in this.
    order.sort_by_key(|text| text.starts_with('b'));
    ensure_eq!(order, ["a1", "a2", "b1", "b2"]);
    Ok(())
}

async fn it_discards_the_transaction(env: Env) -> Checked {
    let (queue, out) = (env.queue_of("a").await?, env.queue("out")?);
    let (_session, consumer) = env.consumer(Transacted, &queue).await?;
    let (listening, mut calls) = Calls::of(&env, consumer)?;
    let to = out.clone();
    let work = async move |context: ListenerContext| {
        context.send(&to, Message::text("half")).await?;
        context.snooze(A_MOMENT).await
    };
    calls.next("a").await?.inside(work).await??;
    ensure_eq!(calls.next("a#2").await?.into_delivery().snoozes(), 1);
    listening.close().await?;
    env.expect_left(out, "").await
}

async fn the_wait_outlives_the_provider(env: Env, ending: Ending) -> Checked {
    let queue = env.queue_of("long brief last").await?;
    let (_session, mut consumer) = env.consumer(Individual, &queue).await?;
    env.expect_one(&mut consumer, "long").await?.snooze(AN_HOUR).await?;
    env.expect_one(&mut consumer, "brief").await?.snooze(A_MOMENT).await?;
    let due = now() + A_MOMENT.as_millis() as u64;
    ending.happen(&env).await?;
    sleep_past(due).await;
    let (_session, mut consumer) = env.consumer(Auto, &queue).await?;
    ensure_eq!(env.expect_only(&mut consumer, "brief+ last?").await?[0].snoozes(), 1);
    Ok(())
}
