//! Producers, their options, and pipelined sends.

use futures::FutureExt;

use super::closing::{Family, PARENTS, Parent};
use super::kit::*;

pub(super) fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(
            a_send_overrides_its_producers_options_once,
            "SEND-2 SEND-4 HDR-1 TTL-1",
            Capability::Priority,
            TimeToLive,
        ),
        case!(a_destination_is_named_exactly_once, "SEND-3"),
        case!(bad_destinations_are_refused, "ERR-3 ERR-5 ERR-1 DEC-15"),
        case!(a_completion_gives_the_headers, "ASY-1 HDR-3"),
        case!(plain_and_pipelined_sends_keep_one_order, "ASY-3 FLT-6"),
        case!(completions_end_in_the_order_of_the_sends, "ASY-4"),
        case!(closing_a_producer_waits_for_its_sends, "ASY-5"),
        case!(commit_and_rollback_cover_pipelined_sends, "ASY-5", Transactions),
    ];
    cases.extend(each!(a_finished_send_can_be_received_at_once, "SEND-5 PIT-9", DELIVERY_MODES));
    cases.extend(each!(close_waits_for_pipelined_sends, "ASY-5", PARENTS));
    cases
}

async fn a_send_overrides_its_producers_options_once(env: Env) -> Checked {
    Priority::new(10).refused(InvalidArgument)?;
    let queue = env.queue("q")?;
    let (_session, mut consumer) = env.consumer(Auto, &queue).await?;
    let defaults = SendOptions::new().non_persistent().priority(Priority::HIGHEST);
    let producer = env.producer(defaults.time_to_live(AN_HOUR).to(&queue)).await?;
    let once = SendOptions::new()
        .delivery_mode(DeliveryMode::Persistent)
        .priority(Priority::LOWEST)
        .time_to_live(Duration::ZERO);
    for (options, expected) in [
        (once, (DeliveryMode::Persistent, 0, 0)),
        (SendOptions::new(), (DeliveryMode::NonPersistent, 9, 3_600_000)),
    ] {
        let sent = producer.send_with(Message::empty(), options).await?;
        let lifetime = sent.expiration.saturating_sub(sent.timestamp);
        ensure_eq!((sent.delivery_mode, sent.priority.level(), lifetime), expected);
        ensure_eq!(env.next(&mut consumer).await?.headers(), sent.headers());
    }
    Ok(())
}

async fn a_destination_is_named_exactly_once(env: Env) -> Checked {
    let (own, other) = (env.queue("own")?, env.queue("other")?);
    let bound = env.producer(SendOptions::new().to(&own)).await?;
    let free = env.producer(SendOptions::new()).await?;
    ensure_eq!((bound.destination(), free.destination()), (Some(&own), None));
    bound.send_to(&other, Message::text("refused")).await.refused(InvalidDestination)?;
    free.send(Message::text("refused")).await.refused(InvalidDestination)?;
    free.send_to(&own, Message::text("a")).await?;
    free.send_to(&other, Message::text("b")).await?;
    env.expect_left(own, "a").await?;
    env.expect_left(other, "b").await
}

async fn bad_destinations_are_refused(env: Env) -> Checked {
    for name in ["", " padded", "a\u{0}b", "a..b", "a.>.b"] {
        Destination::topic(name).refused(InvalidDestination)?;
    }
    let (session, pattern) = (env.session(Auto).await?, env.topic("*")?);
    session.create_producer(&pattern).await.refused(InvalidDestination)?;
    let free = session.create_producer_with(SendOptions::new()).await?;
    let error = free.send_to(&pattern, Message::empty()).await.refused(InvalidDestination)?;
    ensure!(error.to_string().contains(pattern.name()), "{error:?} does not name the pattern");
    ensure!(!error.is_retryable(), "{error:?} claims that a retry can help");

    let on_a_queue =
        Source::subscription(&env.queue("q")?, Subscription::Plain { no_local: false });
    session.create_consumer(on_a_queue).await.refused(InvalidDestination).map(drop)
}

async fn a_finished_send_can_be_received_at_once(env: Env, mode: DeliveryMode) -> Checked {
    for destination in [env.queue("q")?, env.topic("t")?] {
        let (_session, mut consumer) = env.consumer(Auto, &destination).await?;
        let producer =
            env.producer(SendOptions::new().to(&destination).delivery_mode(mode)).await?;
        for text in (0..20).map(|number| number.to_string()) {
            producer.send(Message::text(&text)).await?;
            check_seen(
                consumer.try_receive().await?.into_delivery().present(&text)?.message(),
                &text,
            )?;
        }
    }
    Ok(())
}

async fn a_completion_gives_the_headers(env: Env) -> Checked {
    let queue = env.queue("q")?;
    let (_session, mut consumer) = env.consumer(Auto, &queue).await?;
    let producer = env.producer(SendOptions::new().to(&queue)).await?;
    let receipt = tokio::spawn(producer.start_send(Message::text("a")).await?).await??;
    let received = consumer.try_receive().await?.into_delivery().present("a")?;
    ensure_eq!(received.headers(), receipt.headers());
    Ok(())
}

async fn plain_and_pipelined_sends_keep_one_order(env: Env) -> Checked {
    let queue = env.queue("q")?;
    let (producer, mut completions) = (env.producer(SendOptions::new().to(&queue)).await?, vec![]);
    for number in 0..60 {
        let message = Message::text(number.to_string());
        match number % 7 {
            3 => drop(producer.send(message).await?),
            _ => completions.push(producer.start_send(message).await?),
        }
    }
    for completion in completions.into_iter().rev() {
        completion.await?;
    }
    env.expect_left(queue, &numbers(0..60)).await
}

async fn start_many(producer: &dyn Producer) -> Result<Vec<Completion>> {
    let mut completions = Vec::new();
    for number in 0..30 {
        completions.push(producer.start_send(Message::text(number.to_string())).await?);
    }
    Ok(completions)
}

#[track_caller]
fn check_ended(completions: Vec<Completion>) -> Checked {
    for completion in completions {
        completion.now_or_never().present("the end of an earlier send")??;
    }
    Ok(())
}

async fn completions_end_in_the_order_of_the_sends(env: Env) -> Checked {
    let producer = env.producer(SendOptions::new().to(&env.queue("q")?)).await?;
    let earlier = start_many(&producer).await?;
    // This one needs no disk, so it would finish first if it could.
    producer.start_send_with(Message::empty(), SendOptions::new().non_persistent()).await?.await?;
    check_ended(earlier)
}

async fn closing_a_producer_waits_for_its_sends(env: Env) -> Checked {
    let producer = env.producer(SendOptions::new().to(&env.queue("q")?)).await?;
    let completions = start_many(&producer).await?;
    producer.close().await?;
    check_ended(completions)
}

async fn close_waits_for_pipelined_sends(env: Env, parent: Parent) -> Checked {
    let (queue, family) = (env.queue("q")?, Family::open(&env, Auto).await?);
    let completions = start_many(&family.session.create_producer(&queue).await?).await?;
    parent.close(&family).await?;
    check_ended(completions)?;
    env.expect_left(queue, &numbers(0..30)).await
}

async fn commit_and_rollback_cover_pipelined_sends(env: Env) -> Checked {
    let (mut session, queue) = (env.session(Transacted).await?, env.queue("q")?);
    let producer = session.create_producer(&queue).await?;
    let discarded = start_many(&producer).await?;
    session.rollback().await?;
    check_ended(discarded)?;
    let kept = start_many(&producer).await?;
    session.commit().await?;
    check_ended(kept)?;
    env.expect_left(queue, &numbers(0..30)).await
}
