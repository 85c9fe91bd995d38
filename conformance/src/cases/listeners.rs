//! Listeners: when they are called, and what their results settle.

use std::pin::pin;
use std::sync::Arc;

use super::kit::*;

pub(super) fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(a_listener_can_be_removed, "LSN-1"),
        case!(dropping_the_guard_frees_the_session, "FLT-4 DEC-6"),
        case!(one_sessions_listeners_take_turns, "LSN-2 PIT-10"),
        case!(two_sessions_listeners_overlap, "LSN-2 DEC-10"),
        case!(a_failure_in_client_mode_waits_for_recover, "LSN-4"),
        case!(ok_commits_and_a_failure_rolls_back, "FLT-2 FLT-4 TX-3", Transactions),
        case!(manual_commit_rolls_nothing_back, "LSN-5", Transactions),
        case!(only_the_listener_ends_its_transaction, "FLT-1 FLT-2", Transactions),
        case!(a_listener_settles_individually, "DEC-3"),
        case!(a_listener_can_close_its_consumer, "LSN-7"),
        case!(a_closer_waits_for_the_call, "RCV-2"),
        case!(a_listener_cannot_wait_for_itself, "CON-10 SES-7 PIT-14"),
        case!(a_listener_can_ask_for_a_close, "CON-10 SES-7 PIT-14"),
    ];
    let rules = "LSN-3 LSN-6 ACK-1 ACK-2 RED-2 PIT-5";
    cases.extend(each!(a_failure_redelivers, rules, pairs(&[Auto, DupsOk], &DELIVERY_MODES)));
    cases
}

async fn listen(
    env: &Env,
    mode: AckMode,
    queue: &Destination,
) -> Result<(Box<dyn Session>, Listening, Calls)> {
    let (session, consumer) = env.consumer(mode, queue).await?;
    Calls::of(env, consumer).map(|(listening, calls)| (session, listening, calls))
}

async fn a_listener_can_be_removed(env: Env) -> Checked {
    let queue = env.queue_of("a b").await?;
    let (_session, listening, mut calls) = listen(&env, Auto, &queue).await?;
    calls.next("a").await?.succeed();
    calls.next("b").await?.succeed();
    let mut consumer = env.wait(listening.remove()).await??;
    env.send(&queue, "c").await?;
    env.expect_only(&mut consumer, "c").await.map(drop)
}

async fn dropping_the_guard_frees_the_session(env: Env) -> Checked {
    let (queue, connection) = (env.queue_of("a").await?, env.factory().create_connection().await?);
    connection.start().await?;
    let session = connection.create_session(Client).await?;
    let (listening, mut calls) = Calls::of(&env, session.create_consumer((&queue).into()).await?)?;
    drop((connection, session));
    calls.next("a").await?.succeed();
    drop(listening);
    env.expect_left(queue, "a#2").await
}

async fn one_sessions_listeners_take_turns(env: Env) -> Checked {
    let (first, second) = (env.queue_of("a").await?, env.queue("second")?);
    let (session, _one, mut first_calls) = listen(&env, Auto, &first).await?;
    let running = first_calls.next("a").await?;
    let (_two, mut second_calls) =
        Calls::of(&env, session.create_consumer((&second).into()).await?)?;
    for queue in [&first, &second] {
        env.send(queue, "untouched").await?;
        env.expect_left(queue, "untouched").await?;
    }
    env.send(&second, "b").await?;
    ensure!(second_calls.is_idle(), "two listeners of one session overlap");
    running.succeed();
    second_calls.next("b").await.map(drop)
}

async fn two_sessions_listeners_overlap(env: Env) -> Checked {
    let (queue, connection) = (env.queue_of("a b").await?, env.connect().await?);
    let mut running = Vec::new();
    for expected in ["a", "b"] {
        let session = connection.create_session(Auto).await?;
        let consumer = session.create_consumer((&queue).into()).await?;
        let (listening, mut calls) = Calls::of(&env, consumer)?;
        running.push((listening, calls.next(expected).await?));
    }
    Ok(())
}

async fn a_failure_redelivers(env: Env, (mode, delivery): (AckMode, DeliveryMode)) -> Checked {
    let (queue, connection) = (env.queue("q")?, env.connect().await?);
    env.send_with(SendOptions::new().to(&queue).delivery_mode(delivery), "a b c").await?;
    let (mut events, session) =
        (faults(connection.events()), connection.create_session(mode).await?);
    let (_listening, mut calls) = Calls::of(&env, session.create_consumer((&queue).into()).await?)?;
    calls.next("a").await?.succeed();
    calls.next("b").await?.fail().await?;
    calls.next("b#2").await?.succeed();
    calls.next("c").await?.panic().await?;
    calls.next("c#2").await?.succeed();
    for _ in 0..2 {
        let event = env.wait(events.next()).await?;
        let names_cause = matches!(&event, Some(ConnectionEvent::ListenerFailed(error))
            if error.to_string().contains("on purpose"));
        ensure!(names_cause, "the failure was reported as {event:?}");
    }
    connection.close().await?;
    env.expect_left(queue, "").await
}

async fn a_failure_in_client_mode_waits_for_recover(env: Env) -> Checked {
    let queue = env.queue_of("a b").await?;
    let (session, _listening, mut calls) = listen(&env, Client, &queue).await?;
    calls.next("a").await?.fail().await?;
    calls.next("b").await?.inside(async |context| context.recover().await).await??;
    calls.next("a#2").await?.succeed();
    calls.next("b#2").await?.inside(async |context| context.acknowledge().await).await??;
    session.close().await?;
    env.expect_left(queue, "").await
}

async fn ok_commits_and_a_failure_rolls_back(env: Env) -> Checked {
    let (queue, out) = (env.queue_of("a b").await?, env.queue("out")?);
    let (session, _listening, mut calls) = listen(&env, Transacted, &queue).await?;
    for (expected, sent) in [("a", "failed"), ("a#2", "x"), ("b", "panicked"), ("b#2", "y")] {
        let (call, to) = (calls.next(expected).await?, out.clone());
        call.inside(async move |context| context.send(&to, Message::text(sent)).await).await??;
        match sent {
            "failed" => call.fail().await?,
            "panicked" => call.panic().await?,
            _ => call.succeed(),
        }
    }
    session.close().await?;
    env.expect_left(queue, "").await?;
    env.expect_left(out, "x y").await
}

async fn manual_commit_rolls_nothing_back(env: Env) -> Checked {
    let queue = env.queue_of("a b c").await?;
    let (session, consumer) = env.consumer(Transacted, &queue).await?;
    let (_listening, mut calls) =
        Calls::with(&env, consumer, ListenOptions::new().manual_commit())?;
    calls.next("a").await?.fail().await?;
    calls.next("b").await?.inside(async |context| context.commit().await).await??;
    calls.next("c").await?.succeed();
    session.close().await?;
    env.expect_left(queue, "c#2").await
}

async fn only_the_listener_ends_its_transaction(env: Env) -> Checked {
    let queue = env.queue_of("a").await?;
    let (mut session, _listening, mut calls) = listen(&env, Transacted, &queue).await?;
    let call = calls.next("a").await?;
    session.commit().await.refused(IllegalState)?;
    session.rollback().await.refused(IllegalState)?;
    session.create_producer(&queue).await?.send(Message::empty()).await.refused(IllegalState)?;
    call.succeed();
    session.close().await?;
    env.expect_left(queue, "").await
}

async fn a_listener_settles_individually(env: Env) -> Checked {
    let queue = env.queue_of("a").await?;
    let (session, _listening, mut calls) = listen(&env, Individual, &queue).await?;
    drop(calls.next("a").await?.into_delivery());
    calls.next("a#2").await?.into_delivery().ack().await?;
    session.close().await?;
    env.expect_left(queue, "").await
}

async fn a_listener_can_close_its_consumer(env: Env) -> Checked {
    let queue = env.queue_of("a b c").await?;
    let (_session, mut listening, mut calls) = listen(&env, Auto, &queue).await?;
    calls.next("a").await?.inside(async |context| context.close_consumer()).await?;
    env.wait(listening.finished()).await??;

    let (_session, mut listening, mut calls) = listen(&env, Auto, &queue).await?;
    let (call, closer) = (calls.next("b").await?, listening.closer());
    env.wait(call.inside(async move |_| closer.close().await)).await???;
    call.succeed();
    env.wait(listening.finished()).await??;
    env.close_connections().await?;
    env.expect_left(queue, "c").await
}

async fn a_closer_waits_for_the_call(env: Env) -> Checked {
    let queue = env.queue_of("a b").await?;
    let (_session, listening, mut calls) = listen(&env, Auto, &queue).await?;
    let (call, closer) = (calls.next("a").await?, listening.closer());
    let mut closing = pin!(closer.close());
    ensure!(poll!(&mut closing).is_pending(), "close did not wait for the listener");
    env.expect_left(&queue, "b").await?;
    ensure!(poll!(&mut closing).is_pending(), "close did not wait for the listener");
    call.succeed();
    env.wait(closing).await??;
    env.close_connections().await?;
    env.expect_left(queue, "").await
}

async fn a_listener_cannot_wait_for_itself(env: Env) -> Checked {
    let (queue, connection) = (env.queue_of("a b").await?, env.connect().await?);
    let session = Arc::new(connection.create_session(Auto).await?);
    let (_listening, mut calls) = Calls::of(&env, session.create_consumer(queue.into()).await?)?;
    let call = calls.next("a").await?;
    let attempts = call.inside(async move |_| {
        [connection.stop().await, connection.close().await, session.close().await]
    });
    for attempt in env.wait(attempts).await?? {
        attempt.refused(IllegalState)?;
    }
    call.succeed();
    calls.next("b").await.map(drop)
}

async fn a_listener_can_ask_for_a_close(env: Env) -> Checked {
    let (queue, connection) = (env.queue_of("a b").await?, env.connect().await?);
    let (events, session) = (faults(connection.events()), connection.create_session(Auto).await?);
    let (_listening, mut calls) = Calls::of(&env, session.create_consumer((&queue).into()).await?)?;
    calls.next("a").await?.inside(async |context| context.request_close()).await??;
    ensure_eq!(env.wait(events.count()).await?, 0);
    connection.create_session(Auto).await.refused(IllegalState)?;
    env.expect_left(queue, "b").await
}
