//! Waiting until a listener has nothing left to do.

use std::pin::pin;

use super::kit::*;

pub(super) fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(a_delayed_message_does_not_count, "IDLE-1", DeliveryDelay),
        case!(a_retry_counts, "IDLE-1"),
        case!(a_closed_listener_is_not_waited_for, "IDLE-1"),
    ];
    let places = pairs(&[Holder::Queue, Holder::Plain], &DELIVERY_MODES);
    cases.extend(each!(it_waits_for_every_message, "IDLE-1", places));
    cases.into_iter().map(|case| case.needing(IdleWaiting)).collect()
}

async fn check_still_waits(idle: impl Future<Output = Result<()>>) -> Checked {
    let waited = tokio::time::timeout(A_MOMENT, idle).await;
    ensure!(waited.is_err(), "a listener with work to do was idle: {waited:?}");
    Ok(())
}

async fn it_waits_for_every_message(env: Env, (holder, mode): (Holder, DeliveryMode)) -> Checked {
    let source = holder.source(&env)?;
    let (_session, consumer) = env.consumer(Auto, source.clone()).await?;
    let (listening, mut calls) = Calls::of(&env, consumer)?;
    env.wait(listening.idle()).await??;
    env.send_with(SendOptions::new().to(source.destination()).delivery_mode(mode), "a b").await?;
    let mut idle = pin!(listening.idle());
    for text in ["a", "b"] {
        let call = calls.next(text).await?;
        check_still_waits(&mut idle).await?;
        call.succeed();
    }
    Ok(env.wait(idle).await??)
}

async fn a_delayed_message_does_not_count(env: Env) -> Checked {
    let topic = env.topic("t")?;
    let (_session, consumer) = env.consumer(Auto, &topic).await?;
    let (listening, _calls) = Calls::of(&env, consumer)?;
    env.send_with(SendOptions::new().to(&topic).delivery_delay(AN_HOUR), "later").await?;
    Ok(env.wait(listening.idle()).await??)
}

async fn a_retry_counts(env: Env) -> Checked {
    let (_session, consumer) = env.consumer(Auto, env.queue_of("a").await?).await?;
    let (listening, mut calls) = Calls::of(&env, consumer)?;
    let mut idle = pin!(listening.idle());
    calls.next("a").await?.fail().await?;
    check_still_waits(&mut idle).await?;
    calls.next("a#2").await?.succeed();
    Ok(env.wait(idle).await??)
}

async fn a_closed_listener_is_not_waited_for(env: Env) -> Checked {
    let (session, consumer) = env.consumer(Auto, env.queue("q")?).await?;
    let (listening, _calls) = Calls::of(&env, consumer)?;
    session.close().await?;
    env.wait(listening.idle()).await?.refused(IllegalState).map(drop)
}
