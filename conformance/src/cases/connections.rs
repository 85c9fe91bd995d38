//! Starting and stopping a connection, its client id, and the life of its handles.

use std::pin::pin;

use super::kit::*;
use crate::harness::refusal;

pub(super) fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(tasks_share_a_factory_a_connection_and_a_producer, "CON-1 FLT-3"),
        case!(nothing_is_delivered_before_start, "CON-2 CON-5"),
        case!(stop_pauses_every_consumer, "CON-3 CON-5"),
        case!(a_receive_that_waits_through_stop_takes_nothing, "CON-3 DEC-7"),
        case!(stop_waits_for_a_listener, "CON-4 LSN-1"),
        case!(metadata_names_the_provider, "CON-11"),
        case!(each_capability_works_or_is_refused, "PIT-25 DEC-2"),
        case!(a_client_id_has_one_user, "CID-1 CID-3 ERR-1"),
        case!(an_error_that_a_call_returns_is_no_event, "CON-12"),
        case!(children_keep_their_parents_alive, "FLT-3"),
        case!(one_session_serves_many_destinations, "SES-2"),
        case!(a_queue_and_a_topic_can_share_a_name, "SES-2"),
    ];
    cases.extend(each!(a_session_reports_its_mode, "SES-1 DEC-3", ALL_MODES));
    let rules = "DEC-6 CON-8 SES-6";
    cases.extend(each!(dropping_every_handle_returns_what_was_held, rules, HOLDING_MODES));
    cases
}

async fn tasks_share_a_factory_a_connection_and_a_producer(env: Env) -> Checked {
    let (queue, connection) = (env.queue("q")?, env.connect().await?);
    let session = connection.create_session(Auto).await?;
    let producer = std::sync::Arc::new(session.create_producer(&queue).await?);
    let mut tasks = tokio::task::JoinSet::new();
    for _ in 0..4 {
        let shared = (env.factory(), connection.clone(), producer.clone(), queue.clone());
        tasks.spawn(async move {
            let (factory, connection, producer, queue) = shared;
            factory.create_connection().await?.close().await?;
            let own = connection.create_session(Auto).await?.create_producer(&queue).await?;
            own.send(Message::text("a")).await?;
            producer.send(Message::text("a")).await
        });
    }
    while let Some(sent) = tasks.join_next().await {
        sent??;
    }
    env.expect_left(queue, &"a ".repeat(8)).await
}

async fn nothing_is_delivered_before_start(env: Env) -> Checked {
    let connection = env.connect_stopped(ConnectionOptions::new()).await?;
    let (session, queue) = (connection.create_session(Auto).await?, env.queue("q")?);
    let mut consumer = session.create_consumer((&queue).into()).await?;
    send_all(&session.create_producer(&queue).await?, "a").await?;
    env.expect_only(&mut consumer, "").await?;
    let timed = env.wait(consumer.receive_timeout(A_MOMENT)).await??;
    ensure!(matches!(timed, Received::TimedOut), "a stopped connection gave {timed:?}");

    let mut waiting = consumer.receive();
    ensure!(poll!(&mut waiting).is_pending(), "a stopped connection delivered");
    connection.start().await?;
    check_seen(env.wait(waiting).await??.present("a")?.message(), "a")
}

async fn stop_pauses_every_consumer(env: Env) -> Checked {
    let (connection, mut consumers) = (env.connect().await?, Vec::new());
    let destinations = [env.queue("q")?, env.topic("t")?];
    for destination in &destinations {
        let session = connection.create_session(Auto).await?;
        consumers.push(session.create_consumer(destination.into()).await?);
    }
    connection.stop().await?;
    connection.stop().await?;
    for (destination, consumer) in destinations.iter().zip(&mut consumers) {
        env.send(destination, "a b").await?;
        let timed = env.wait(consumer.receive_timeout(A_MOMENT)).await??;
        ensure!(matches!(timed, Received::TimedOut), "a stopped connection gave {timed:?}");
    }
    connection.start().await?;
    connection.start().await?;
    for consumer in &mut consumers {
        env.expect_only(consumer, "a b").await?;
    }
    Ok(())
}

async fn a_receive_that_waits_through_stop_takes_nothing(env: Env) -> Checked {
    let (connection, queue) = (env.connect().await?, env.queue("q")?);
    let session = connection.create_session(Auto).await?;
    let mut consumer = session.create_consumer((&queue).into()).await?;
    let mut waiting = consumer.receive();
    ensure!(poll!(&mut waiting).is_pending(), "an empty queue delivered");
    connection.stop().await?;
    env.send(&queue, "a").await?;
    ensure!(poll!(&mut waiting).is_pending(), "a stopped connection delivered");
    env.expect_left(&queue, "a").await?;
    env.send(&queue, "b").await?;
    connection.start().await?;
    check_seen(env.wait(waiting).await??.present("b")?.message(), "b")
}

async fn stop_waits_for_a_listener(env: Env) -> Checked {
    let (queue, out) = (env.queue_of("a b c").await?, env.queue("out")?);
    let connection = env.connect_stopped(ConnectionOptions::new()).await?;
    let session = connection.create_session(Auto).await?;
    let (_listening, mut calls) = Calls::of(&env, session.create_consumer((&queue).into()).await?)?;
    let (_other, mut rival) = env.consumer(Auto, &queue).await?;
    env.expect(&mut rival, "a").await?;
    connection.start().await?;
    let call = calls.next("b").await?;

    let (mut stopping, to) = (pin!(connection.stop()), out.clone());
    ensure!(poll!(&mut stopping).is_pending(), "stop did not wait for the listener");
    call.inside(async move |context| context.send(&to, Message::text("late")).await).await??;
    ensure!(poll!(&mut stopping).is_pending(), "stop did not wait for the listener");
    call.succeed();
    env.wait(stopping).await??;
    env.expect_only(&mut rival, "c").await?;
    ensure!(calls.is_idle(), "the listener was called after stop");
    env.expect_left(out, "late").await
}

async fn metadata_names_the_provider(env: Env) -> Checked {
    let connection = env.connect().await?;
    let metadata = connection.metadata();
    ensure_eq!(metadata.jms_version(), "3.1");
    ensure!(!metadata.provider_name().is_empty(), "the provider has no name");
    ensure!(!metadata.provider_version().is_empty(), "the provider has no version");
    ensure_eq!(metadata.capabilities(), env.capabilities());
    let names = metadata.jmsx_property_names();
    ensure!(names.contains(&property_names::DELIVERY_COUNT), "{names:?} lacks the count");
    ensure_eq!(names.contains(&property_names::GROUP_ID), env.capabilities().has(MessageGroups));
    Ok(())
}

async fn each_capability_works_or_is_refused(env: Env) -> Checked {
    for &capability in Capability::ALL {
        if env.capabilities().has(capability) {
            refusal::make_use_of(&env, capability).await?;
        } else {
            refusal::check(&env, capability).await?;
        }
        env.close_connections().await?;
    }
    Ok(())
}

async fn a_client_id_has_one_user(env: Env) -> Checked {
    ensure_eq!(env.connect().await?.client_id(), None);
    let first = env.connect_as("client").await?;
    ensure_eq!(first.client_id(), Some(&*env.client_id("client")));
    for _ in 0..2 {
        let error = env.connect_as("client").await.refused(InvalidClientId)?;
        ensure!(!error.to_string().is_empty(), "the error has no description");
    }
    env.connect_with(ConnectionOptions::new().client_id("")).await.refused(InvalidClientId)?;
    first.create_session(Auto).await?;
    first.close().await?;
    env.connect_as("client").await?;
    Ok(())
}

async fn an_error_that_a_call_returns_is_no_event(env: Env) -> Checked {
    let connection = env.connect().await?;
    let events = connection.events();
    connection.create_session(Auto).await?.commit().await.refused(IllegalState)?;
    connection.close().await?;
    let published: Vec<_> = env.wait(faults(events).collect()).await?;
    ensure!(published.is_empty(), "an orderly connection published {published:?}");
    Ok(())
}

async fn children_keep_their_parents_alive(env: Env) -> Checked {
    let (queue, connection) = (env.queue("q")?, env.factory().create_connection().await?);
    connection.start().await?;
    let session = connection.create_session(Auto).await?;
    let producer = session.create_producer(&queue).await?;
    let mut consumer = session.create_consumer(queue.into()).await?;
    drop((connection, session));
    send_all(&producer, "a").await?;
    drop(producer);
    env.expect_only(&mut consumer, "a").await.map(drop)
}

async fn one_session_serves_many_destinations(env: Env) -> Checked {
    let (session, mut ends) = (env.session(Auto).await?, Vec::new());
    for label in ["a", "b", "c"] {
        for destination in [env.queue(label)?, env.topic(&label.repeat(2))?] {
            let consumer = session.create_consumer((&destination).into()).await?;
            ends.push((session.create_producer(&destination).await?, consumer));
        }
    }
    for (number, (producer, _)) in ends.iter().enumerate() {
        send_all(producer, &number.to_string()).await?;
    }
    for (number, (_, consumer)) in ends.iter_mut().enumerate() {
        env.expect_only(consumer, &number.to_string()).await?;
    }
    Ok(())
}

async fn a_session_reports_its_mode(env: Env, mode: AckMode) -> Checked {
    let queue = env.queue_of("a").await?;
    let (mut session, mut consumer) = env.consumer(mode, &queue).await?;
    ensure_eq!(session.ack_mode(), mode);
    let received = env.expect(&mut consumer, "a").await?;
    settle(&mut *session, received).await?;
    session.close().await?;
    env.expect_left(queue, "").await
}

async fn dropping_every_handle_returns_what_was_held(env: Env, mode: AckMode) -> Checked {
    let (queue, out) = (env.queue_of("a").await?, env.queue("out")?);
    {
        let connection = env.factory().create_connection().await?;
        connection.start().await?;
        let session = connection.create_session(mode).await?;
        send_all(&session.create_producer(&out).await?, "sent").await?;
        env.expect(&mut session.create_consumer((&queue).into()).await?, "a").await?;
    }
    env.expect_left(queue, "a#2").await?;
    env.expect_left(out, if mode == Transacted { "" } else { "sent" }).await
}

async fn a_queue_and_a_topic_can_share_a_name(env: Env) -> Checked {
    let (queue, topic) = (env.queue("same")?, env.topic("same")?);
    let (_session, mut subscriber) = env.consumer(Auto, &topic).await?;
    env.send(&queue, "queued").await?;
    env.send(&topic, "published").await?;
    env.expect_only(&mut subscriber, "published").await?;
    env.expect_left(queue, "queued").await
}
