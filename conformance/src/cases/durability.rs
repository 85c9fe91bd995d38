//! Persistent or not, by durable or not, when connections close or the provider stops.

use super::kit::*;

pub(super) fn cases() -> Vec<Case> {
    let endings = [Ending::Close, Ending::Cut, Ending::Restart, Ending::Crash];
    let lasting = pairs(&Holder::LASTING, &endings);
    let passing = pairs(&pairs(&[Holder::Plain, Holder::Shared], &DELIVERY_MODES), &endings);
    let kept = "REL-1 DUR-1 DUR-6 SES-6 ACK-7 RED-3 ORD-1 DEC-1 DEC-4 DEC-7 PIT-19 PIT-22";
    let mut cases: Vec<_> = each!(persistent_messages_are_kept, kept, lasting.clone()).collect();
    cases.extend(each!(non_persistent_messages_are_never_doubled, "REL-2 DUR-1", lasting));
    cases.extend(each!(a_non_durable_subscription_keeps_nothing, "SUB-3 SHR-2", passing));
    cases
}

/// Leaves `a` acknowledged, `b` held, and `c` and `d` waiting. Then everything ends, and `end` is
/// sent while there is no consumer.
async fn interrupt(env: &Env, source: &Source, mode: DeliveryMode, ending: Ending) -> Checked {
    let options = SendOptions::new().to(source.destination()).delivery_mode(mode);
    let (mut session, mut consumer) = env.subscriber(Client, source).await?;
    let producer = env.producer(options).await?;
    send_all(&producer, "a b c").await?;
    env.expect(&mut consumer, "a").await?;
    session.acknowledge().await?;
    env.expect(&mut consumer, "b").await?;
    producer.send(Message::text("d")).await?;
    ending.happen(env).await?;
    Ok(env.send(source.destination(), "end").await?)
}

async fn persistent_messages_are_kept(env: Env, (holder, ending): (Holder, Ending)) -> Checked {
    let source = holder.source(&env)?;
    interrupt(&env, &source, DeliveryMode::Persistent, ending).await?;
    let expected = if ending == Ending::Crash { "b+ c? d? end?" } else { "b#2 c d end" };
    let (mut session, mut consumer) = env.subscriber(Client, &source).await?;
    env.expect_only(&mut consumer, expected).await?;
    session.acknowledge().await?;
    ending.happen(&env).await?;
    env.expect_only(&mut env.subscriber(Auto, &source).await?.1, "").await.map(drop)
}

async fn non_persistent_messages_are_never_doubled(
    env: Env,
    (holder, ending): (Holder, Ending),
) -> Checked {
    let source = holder.source(&env)?;
    interrupt(&env, &source, DeliveryMode::NonPersistent, ending).await?;
    let (_session, mut consumer) = env.subscriber(Auto, &source).await?;
    let mut left = env.until_end(&mut consumer).await?;
    // The sentinel is persistent, so these may come after it.
    while let Received::Message(late) = consumer.try_receive().await? {
        left.push(late.text()?.to_owned());
    }
    if holder == Holder::Queue && !Ending::OF_THE_PROVIDER.contains(&ending) {
        ensure_eq!(left, ["b", "c", "d"]);
    }
    let mut unacknowledged = ["b", "c", "d"].into_iter();
    let is_subsequence = left.iter().all(|text| unacknowledged.any(|sent| sent == text));
    ensure!(is_subsequence, "b, c and d were unacknowledged, and {left:?} came");
    Ok(())
}

async fn a_non_durable_subscription_keeps_nothing(
    env: Env,
    ((holder, mode), ending): ((Holder, DeliveryMode), Ending),
) -> Checked {
    let source = holder.source(&env)?;
    interrupt(&env, &source, mode, ending).await?;
    let (_session, mut consumer) = env.subscriber(Auto, &source).await?;
    env.send(source.destination(), "sentinel").await?;
    env.expect_only(&mut consumer, "sentinel").await.map(drop)
}
