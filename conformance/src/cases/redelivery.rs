//! Messages that keep failing, and handlers that never finish.

use std::time::Instant;

use jms_core::property_names::*;

use super::kit::*;

pub(super) fn cases() -> Vec<Case> {
    let control = |case: Case| case.needing(RedeliveryControl);
    let mut cases = vec![
        case!(the_default_limit_is_ten_deliveries, "DEC-8 PIT-11"),
        case!(a_consumer_can_have_no_limit, "DEC-8"),
        case!(later_retries_back_off_in_order, "DEC-8 PIT-11 PIT-12"),
        case!(others_pass_a_retry_if_the_policy_says_so, "DEC-8 PIT-12"),
        case!(competing_consumers_pass_a_retry, "DEC-8 PIT-12", SharedSubscriptions),
        case!(a_consumer_of_other_messages_does_not_compete, "PIT-12", QueueSelectors),
        case!(a_dead_letter_quotes_the_last_error, "DEC-8"),
        case!(retry_after_sets_the_wait, "DEC-3"),
        case!(a_dead_letter_loses_its_expiry, "DEC-3 DEC-8", TimeToLive),
        case!(a_dead_letter_is_never_dead_lettered, "DEC-8"),
        case!(others_pass_a_retry_in_a_dead_letter_queue, "DEC-8 PIT-12"),
        case!(a_last_attempt_is_alone_in_its_transaction, "DEC-8", Transactions),
        case!(a_failing_listener_gives_up_at_the_limit, "LSN-3 PIT-11"),
        case!(only_what_was_handed_over_is_counted, "DEC-7 PIT-7"),
    ];
    let holders = [Holder::Queue, Holder::Plain, Holder::Durable];
    cases.extend(each!(a_dead_letter_tells_its_story, "DEC-8 PIT-7 PIT-11", holders));
    let deadlines = [
        case!(a_message_held_too_long_comes_again, "DEC-9", ProcessingDeadlines),
        case!(a_deadline_runs_from_the_hand_over, "DEC-9 PIT-13", ProcessingDeadlines),
        case!(a_deadline_can_be_moved, "DEC-9 PIT-13", ProcessingDeadlines),
        case!(a_missed_deadline_fails_the_commit, "DEC-9 TX-6", ProcessingDeadlines, Transactions),
    ];
    cases.into_iter().map(control).chain(deadlines).collect()
}

pub(super) fn at_once() -> RedeliveryPolicy {
    RedeliveryPolicy::new().backoff(Duration::ZERO, Duration::ZERO)
}

/// Fails the message `a` this many times.
async fn fail_repeatedly(env: &Env, consumer: &mut dyn Consumer, times: u32) -> Checked {
    for count in 1..=times {
        env.expect_one(consumer, &format!("a#{count}")).await?.retry().await?;
    }
    Ok(())
}

async fn the_default_limit_is_ten_deliveries(env: Env) -> Checked {
    let queue = env.queue_of("a b").await?;
    let (_session, mut consumer) = env.consumer(Client, &queue).await?;
    for count in 1..=10 {
        let delivery = env.expect_one(&mut consumer, &format!("a#{count}")).await?;
        delivery.retry_after(Duration::ZERO).await?;
    }
    env.expect_only(&mut consumer, "b").await?;
    env.expect_left(queue.dead_letter_queue(), "a").await
}

async fn a_consumer_can_have_no_limit(env: Env) -> Checked {
    let source = Source::from(env.queue_of("a").await?).redelivery(at_once().unlimited());
    let (_session, mut consumer) = env.consumer(Individual, source).await?;
    fail_repeatedly(&env, &mut consumer, 12).await?;
    Ok(env.expect_one(&mut consumer, "a#13").await?.ack().await?)
}

async fn a_dead_letter_tells_its_story(env: Env, holder: Holder) -> Checked {
    let source = holder.source(&env)?.redelivery(at_once().max_deliveries(3));
    let (session, mut consumer) = env.subscriber(Client, &source).await?;
    let origin = source.destination();
    let sent = env.send_message(origin, Message::text("a").with_property("n", 1)?).await?;
    fail_repeatedly(&env, &mut consumer, 3).await?;
    env.expect_only(&mut consumer, "").await?;

    let mut dead = session.create_consumer(origin.dead_letter_queue().into()).await?;
    let letter = env.expect_one(&mut dead, "a").await?;
    ensure_eq!((letter.message_id(), letter.property("n")?), (&sent.message_id, Some(1)));
    letter.property::<String>(DEAD_LETTER_REASON)?.present("the reason")?;
    ensure_eq!(letter.property(DEAD_LETTER_ORIGIN)?, Some(origin.to_string()));
    ensure_eq!(letter.property(DEAD_LETTER_DELIVERIES)?, Some(3));
    let subscription = (holder == Holder::Durable).then(|| env.subscription_name("s"));
    ensure_eq!(letter.property(DEAD_LETTER_SUBSCRIPTION)?, subscription);
    Ok(())
}

/// Deadlines and waits may be kept in whole milliseconds.
#[track_caller]
fn check_waited(since: Instant, wait: Duration) -> Checked {
    let waited = since.elapsed();
    ensure!(waited + Duration::from_millis(1) >= wait, "it came after {waited:?}, not {wait:?}");
    Ok(())
}

async fn later_retries_back_off_in_order(env: Env) -> Checked {
    let policy = RedeliveryPolicy::new().backoff(A_MOMENT, AN_HOUR);
    let source = Source::from(env.queue_of("a b").await?).redelivery(policy);
    let (_session, mut consumer) = env.consumer(Client, source).await?;
    env.expect_one(&mut consumer, "a").await?.retry().await?;
    let mut delivery = consumer.try_receive().await?.into_delivery().present("the first retry")?;
    for (expected, wait) in [("a#3", A_MOMENT), ("a#4", 2 * A_MOMENT)] {
        let failed = Instant::now();
        delivery.retry().await?;
        delivery = env.expect_one(&mut consumer, expected).await?;
        check_waited(failed, wait)?;
    }
    env.expect_only(&mut consumer, "b").await.map(drop)
}

async fn others_pass_a_retry_if_the_policy_says_so(env: Env) -> Checked {
    // On a subscription, which takes the waiting message with it when it ends.
    let policy = RedeliveryPolicy::new().backoff(AN_HOUR, AN_HOUR).keep_order(false);
    let source = Holder::Plain.source(&env)?.redelivery(policy);
    let (_session, mut consumer) = env.subscriber(Client, &source).await?;
    env.send(source.destination(), "a b").await?;
    fail_repeatedly(&env, &mut consumer, 2).await?;
    env.expect_only(&mut consumer, "b").await.map(drop)
}

async fn competing_consumers_pass_a_retry(env: Env) -> Checked {
    let source = Holder::Shared.source(&env)?;
    let (_one, mut first) = env.consumer(Individual, source.clone()).await?;
    let (_two, mut second) = env.consumer(Individual, source.clone()).await?;
    env.send(source.destination(), "a b c").await?;
    env.expect_one(&mut first, "a").await?.retry_after(AN_HOUR).await?;
    env.expect_one(&mut first, "b").await?.ack().await?;
    env.expect_only(&mut second, "c").await.map(drop)
}

async fn a_consumer_of_other_messages_does_not_compete(env: Env) -> Checked {
    let queue = env.queue_of("a b").await?;
    let _other = env.consumer(Auto, Source::from(&queue).selector("n = 1")).await?;
    let (_session, mut consumer) = env.consumer(Client, &queue).await?;
    env.expect_one(&mut consumer, "a").await?.retry_after(A_MOMENT).await?;
    env.expect_only(&mut consumer, "a#2 b").await.map(drop)
}

async fn a_dead_letter_quotes_the_last_error(env: Env) -> Checked {
    let queue = env.queue_of("a").await?;
    let source = Source::from(&queue).redelivery(at_once().max_deliveries(2));
    let (session, mut consumer) = env.consumer(Individual, source).await?;
    env.expect_one(&mut consumer, "a").await?.fail("no stock").await?;
    env.expect_one(&mut consumer, "a#2").await?.fail("no card").await?;
    let mut dead = session.create_consumer(queue.dead_letter_queue().into()).await?;
    let letter = env.expect_one(&mut dead, "a").await?;
    let reason = letter.property::<String>(DEAD_LETTER_REASON)?.present("the reason")?;
    ensure!(reason.contains("no card"), "{reason}");
    Ok(())
}

async fn retry_after_sets_the_wait(env: Env) -> Checked {
    let (_session, mut consumer) = env.consumer(Individual, env.queue_of("a").await?).await?;
    let (delivery, failed) = (env.expect_one(&mut consumer, "a").await?, Instant::now());
    delivery.retry_after(A_MOMENT).await?;
    env.expect_one(&mut consumer, "a#2").await?.ack().await?;
    check_waited(failed, A_MOMENT)
}

async fn a_dead_letter_loses_its_expiry(env: Env) -> Checked {
    let queue = env.queue("q")?;
    env.send_with(SendOptions::new().to(&queue).time_to_live(AN_HOUR), "a").await?;
    let (session, mut consumer) = env.consumer(Individual, &queue).await?;
    env.expect_one(&mut consumer, "a").await?.dead_letter("no such customer").await?;
    let mut dead = session.create_consumer(queue.dead_letter_queue().into()).await?;
    let letter = dead.try_receive().await?.into_delivery().present("the dead letter")?;
    ensure_eq!(letter.headers().expiration, 0);
    ensure_eq!(letter.property(DEAD_LETTER_REASON)?, Some("no such customer".to_owned()));
    env.expect_only(&mut consumer, "").await.map(drop)
}

async fn a_dead_letter_is_never_dead_lettered(env: Env) -> Checked {
    let dead = env.queue("q")?.dead_letter_queue();
    env.send(&dead, "a").await?;
    let source = Source::from(dead).redelivery(at_once().max_deliveries(2));
    let (_session, mut consumer) = env.consumer(Individual, source).await?;
    fail_repeatedly(&env, &mut consumer, 4).await?;
    env.expect_one(&mut consumer, "a#5").await?.dead_letter("again").await.refused(IllegalState)?;
    Ok(env.expect_one(&mut consumer, "a+").await?.ack().await?)
}

async fn others_pass_a_retry_in_a_dead_letter_queue(env: Env) -> Checked {
    let dead = env.queue("q")?.dead_letter_queue();
    env.send(&dead, "a b").await?;
    let (_session, mut consumer) = env.consumer(Individual, dead).await?;
    // Soon a backoff is longer than the next receive takes.
    for _ in 0..10 {
        let next = env.next(&mut consumer).await?;
        if next.text()? == "b" {
            next.ack().await?;
            return Ok(env.expect_one(&mut consumer, "a+").await?.ack().await?);
        }
        next.retry().await?;
    }
    Ok(env.expect_one(&mut consumer, "b").await?.ack().await?)
}

async fn a_last_attempt_is_alone_in_its_transaction(env: Env) -> Checked {
    let queue = env.queue_of("good poison later").await?;
    let source = Source::from(&queue).redelivery(at_once().max_deliveries(2));
    let (mut session, mut consumer) = env.consumer(Transacted, source).await?;
    env.expect(&mut consumer, "good poison").await?;
    session.rollback().await?;
    env.expect_only(&mut consumer, "good#2").await?;
    session.commit().await?;
    let batch = consumer.receive_batch(10, env.patience()).await?.present("a batch")?;
    ensure_eq!(batch.len(), 1);
    check_seen(&batch[0], "poison#2")?;
    env.expect_only(&mut consumer, "").await?;
    session.rollback().await?;
    env.expect_only(&mut consumer, "later").await?;
    env.expect_left(queue.dead_letter_queue(), "poison").await
}

async fn a_failing_listener_gives_up_at_the_limit(env: Env) -> Checked {
    let queue = env.queue_of("a b").await?;
    let source = Source::from(&queue).redelivery(at_once().max_deliveries(2));
    let (_listening, mut calls) = Calls::of(&env, env.consumer(Auto, source).await?.1)?;
    calls.next("a").await?.fail().await?;
    calls.next("a#2").await?.fail().await?;
    calls.next("b").await?.succeed();
    env.expect_left(queue.dead_letter_queue(), "a").await
}

async fn only_what_was_handed_over_is_counted(env: Env) -> Checked {
    let queue = env.queue_of("a b c d").await?;
    for expected in ["a", "b", "c"] {
        let source = Source::from(&queue).redelivery(at_once().max_deliveries(1));
        let (session, mut consumer) = env.consumer(Client, source).await?;
        env.expect(&mut consumer, expected).await?;
        session.close().await?;
    }
    env.expect_left(&queue, "d").await?;
    env.expect_left(queue.dead_letter_queue(), "a b c").await
}

async fn a_message_held_too_long_comes_again(env: Env) -> Checked {
    let queue = env.queue_of("a").await?;
    let source = Source::from(&queue).processing_deadline(A_MOMENT);
    let (_session, mut consumer) = env.consumer(Individual, source).await?;
    let stuck = env.expect_one(&mut consumer, "a").await?;
    env.expect_left(queue, "a#2").await?;
    stuck.extend_deadline(AN_HOUR).await.refused(DeadlineExceeded)?;
    stuck.ack().await.refused(DeadlineExceeded).map(drop)
}

async fn a_deadline_runs_from_the_hand_over(env: Env) -> Checked {
    let queue = env.queue_of("a").await?;
    let source = Source::from(&queue).processing_deadline(2 * A_MOMENT);
    let (_session, mut consumer) = env.consumer(Individual, source).await?;
    tokio::time::sleep(2 * A_MOMENT).await;
    let (_other, mut rival) = env.consumer(Auto, queue).await?;
    let asked = Instant::now();
    let _stuck = env.expect_one(&mut consumer, "a").await?;
    env.expect(&mut rival, "a#2").await?;
    check_waited(asked, 2 * A_MOMENT)
}

async fn a_deadline_can_be_moved(env: Env) -> Checked {
    let queue = env.queue_of("a b").await?;
    let source = Source::from(&queue).processing_deadline(AN_HOUR);
    let (_session, mut consumer) = env.consumer(Individual, source).await?;
    let renewed = env.expect_one(&mut consumer, "a").await?;
    let lapsing = env.expect_one(&mut consumer, "b").await?;
    let began = Instant::now();
    renewed.extend_deadline(2 * A_MOMENT).await?;
    let renewal = renewed.extend_deadline(AN_HOUR).await;
    if renewal.is_err() {
        // Right only on a machine so slow that the first deadline had passed.
        renewal.refused(DeadlineExceeded)?;
        return check_waited(began, 2 * A_MOMENT);
    }
    lapsing.extend_deadline(3 * A_MOMENT).await?;
    env.expect_left(queue, "b#2").await?;
    Ok(renewed.ack().await?)
}

async fn a_missed_deadline_fails_the_commit(env: Env) -> Checked {
    let (queue, out) = (env.queue_of("a").await?, env.queue("out")?);
    let source = Source::from(&queue).processing_deadline(A_MOMENT);
    let (mut session, mut consumer) = env.consumer(Transacted, source).await?;
    env.expect(&mut consumer, "a").await?;
    send_all(&session.create_producer(&out).await?, "result").await?;
    env.expect_left(queue, "a#2").await?;
    session.commit().await.refused(TransactionRolledBack)?;
    env.expect_left(out, "").await
}
