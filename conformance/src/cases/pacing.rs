//! Limits on a queue's rate and on its messages in flight.

use std::time::Instant;

use super::groups::send_grouped;
use super::kit::*;

pub(super) fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(a_rate_holds_up_no_other_queue, "PACE-2"),
        case!(a_retry_counts_as_a_delivery, "PACE-2"),
        case!(a_batch_takes_no_more_than_may_be_in_flight, "PACE-3"),
        case!(groups_take_turns_and_keep_their_order, "PACE-4 DEC-13", MessageGroups),
    ];
    let places = pairs(&Holder::COMPETED_FOR, &DELIVERY_MODES);
    cases.extend(each!(a_rate_holds_across_consumers, "PACE-2", places.clone()));
    cases.extend(each!(the_limit_in_flight_holds_across_consumers, "PACE-3", places));
    cases.extend(each!(a_rate_outlives_the_provider, "PACE-2", Ending::OF_THE_PROVIDER));
    cases.into_iter().map(|case| case.needing(Pacing).needing(SetPolicies)).collect()
}

fn one_in(period: Duration) -> Result<DestinationPolicy> {
    Ok(DestinationPolicy::new().rate(Rate::new(1, period)?))
}

async fn a_rate_holds_across_consumers(
    env: Env,
    (holder, mode): (Holder, DeliveryMode),
) -> Checked {
    let source = holder.source(&env)?;
    env.set_policy(source.destination(), one_in(A_MOMENT)?).await?;
    let (_one, mut first) = env.consumer(Auto, source.clone()).await?;
    let (_two, mut second) = env.consumer(Auto, source.clone()).await?;
    let began = Instant::now();
    let options = SendOptions::new().to(source.destination()).delivery_mode(mode);
    env.send_with(options, &numbers(0..6)).await?;
    let take_three = async |consumer: &mut Box<dyn Consumer>| {
        let mut times = Vec::new();
        for _ in 0..3 {
            env.next(consumer).await?;
            times.push(began.elapsed());
        }
        Checked::Ok(times)
    };
    let (mut times, others) = futures::try_join!(take_three(&mut first), take_three(&mut second))?;
    times.extend(others);
    times.sort();
    for (number, time) in (0..).zip(times) {
        // A provider may count in whole milliseconds.
        let is_early = time + Duration::from_millis(1) < number * A_MOMENT;
        ensure!(!is_early, "delivery {number} came after {time:?}");
    }
    Ok(())
}

/// A queue that allows one delivery an hour, and a consumer that has had it.
async fn spent(env: &Env) -> Checked<(Destination, Box<dyn Consumer>, Delivery)> {
    env.set_policy(&env.queue("q")?, one_in(AN_HOUR)?).await?;
    let queue = env.queue_of("a b").await?;
    let (_session, mut consumer) = env.consumer(Individual, &queue).await?;
    let delivery = env.expect_one(&mut consumer, "a").await?;
    Ok((queue, consumer, delivery))
}

async fn a_rate_holds_up_no_other_queue(env: Env) -> Checked {
    let (queue, mut consumer, delivery) = spent(&env).await?;
    delivery.ack().await?;
    env.expect_only(&mut consumer, "").await?;
    env.expect_left(queue, "").await?;
    let other = env.queue("other")?;
    env.send(&other, "c d").await?;
    env.expect_left(other, "c d").await
}

async fn a_retry_counts_as_a_delivery(env: Env) -> Checked {
    let (_queue, mut consumer, delivery) = spent(&env).await?;
    delivery.retry().await?;
    let received = consumer.receive_timeout(5 * A_MOMENT).await?.into_delivery();
    ensure!(received.is_none(), "{received:?} came past the rate");
    Ok(())
}

async fn a_rate_outlives_the_provider(env: Env, ending: Ending) -> Checked {
    let (queue, _consumer, delivery) = spent(&env).await?;
    delivery.ack().await?;
    ending.happen(&env).await?;
    env.expect_left(queue, "").await
}

async fn the_limit_in_flight_holds_across_consumers(
    env: Env,
    (holder, mode): (Holder, DeliveryMode),
) -> Checked {
    let source = holder.source(&env)?;
    env.set_policy(source.destination(), DestinationPolicy::new().max_in_flight(2)).await?;
    let (one, mut first) = env.consumer(Individual, source.clone()).await?;
    let (_two, mut second) = env.consumer(Individual, source.clone()).await?;
    env.send_with(SendOptions::new().to(source.destination()).delivery_mode(mode), "a b c").await?;
    let a = env.expect_one(&mut first, "a").await?;
    let b = env.expect_one(&mut second, "b").await?;
    env.expect_only(&mut first, "").await?;
    env.expect_only(&mut second, "").await?;

    let (c, acknowledged) = futures::join!(env.expect_one(&mut first, "c"), b.ack());
    acknowledged?;
    let _held = (a, c?);
    one.close().await?;
    env.expect_only(&mut second, "a#2 c#2").await.map(drop)
}

async fn a_batch_takes_no_more_than_may_be_in_flight(env: Env) -> Checked {
    env.set_policy(&env.queue("q")?, DestinationPolicy::new().max_in_flight(3)).await?;
    let (mut session, mut consumer) = env.consumer(Client, env.queue_of("a b c d").await?).await?;
    let batch = consumer.receive_batch(10, env.patience()).await?.present("a batch")?;
    ensure_eq!(batch.len(), 3);
    session.acknowledge().await?;
    env.expect_only(&mut consumer, "d").await.map(drop)
}

async fn groups_take_turns_and_keep_their_order(env: Env) -> Checked {
    let queue = env.queue("q")?;
    env.set_policy(&queue, one_in(Duration::from_millis(2))?).await?;
    send_grouped(&env, &queue, "a1 a2 a3 a4 a5 a6 b1 b2 c1 c2").await?;
    let (_session, mut consumer) = env.consumer(Auto, &queue).await?;
    let mut order = Vec::new();
    for _ in 0..10 {
        order.push(env.next(&mut consumer).await?.text()?.to_owned());
    }
    for round in order.chunks_mut(3).take(2) {
        round.sort();
    }
    ensure_eq!(order.join(" "), "a1 b1 c1 a2 b2 c2 a3 a4 a5 a6");
    Ok(())
}
