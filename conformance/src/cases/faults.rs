//! A connection that breaks, also in the middle of a call.

use std::sync::Arc;

use super::kit::*;
use super::transactions::Mover;

pub(super) fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(a_waiting_receive_fails, "PIT-16 CON-12", Cut),
        case!(a_listener_ends_with_the_fault, "PIT-16", Cut),
        case!(the_open_transaction_is_doomed, "PIT-17 TX-6", Cut, Transactions),
        case!(deliveries_cannot_be_acknowledged, "PIT-3 PIT-7 PIT-17 SES-6", Cut),
        case!(a_send_fails_and_close_succeeds, "PIT-19 CON-9", Cut),
        case!(what_the_connection_owned_is_freed, "CID-3 TMP-3", Cut, TemporaryDestinations),
    ];
    let faults = [Ending::Cut, Ending::Crash];
    let rules = "PIT-24 PIT-19 ASY-1 ASY-2 REL-1 REL-3 DEC-1";
    cases.extend(each!(every_confirmed_send_is_there_once, rules, faults));
    let rules = "TX-3 TX-7 PIT-17 PIT-24";
    cases.extend(each!(an_interrupted_commit_is_whole_or_absent, rules, faults, Transactions));
    cases
}

/// Cuts, and waits until the connection has said so, once.
async fn cut_and_notice(env: &Env, connection: &Arc<dyn Connection>) -> Checked {
    let events = connection.events();
    env.cut().await?;
    let events: Vec<_> = env.wait(faults(events).collect()).await?;
    let is_lost = matches!(&events[..], [ConnectionEvent::Lost(e)] if e.kind() == ConnectionLost);
    ensure!(is_lost, "a broken connection published {events:?}");
    Ok(())
}

async fn a_waiting_receive_fails(env: Env) -> Checked {
    let connection = env.connect().await?;
    let session = connection.create_session(Auto).await?;
    let mut consumer = session.create_consumer(env.queue("q")?.into()).await?;
    let mut waiting = consumer.receive();
    ensure!(poll!(&mut waiting).is_pending(), "an empty queue delivered");
    cut_and_notice(&env, &connection).await?;
    let error = env.wait(waiting).await?.refused(ConnectionLost)?;
    ensure!(error.is_retryable(), "{error:?} says that a retry cannot help");
    consumer.try_receive().await.refused(ConnectionLost).map(drop)
}

async fn a_listener_ends_with_the_fault(env: Env) -> Checked {
    let (_session, consumer) = env.consumer(Auto, env.queue("q")?).await?;
    let (mut listening, _calls) = Calls::of(&env, consumer)?;
    env.cut().await?;
    env.wait(listening.finished()).await?.refused(ConnectionLost).map(drop)
}

async fn the_open_transaction_is_doomed(env: Env) -> Checked {
    let (queue, out, connection) =
        (env.queue_of("a").await?, env.queue("out")?, env.connect().await?);
    let mut session = connection.create_session(Transacted).await?;
    env.expect(&mut session.create_consumer((&queue).into()).await?, "a").await?;
    send_all(&session.create_producer(&out).await?, "lost").await?;
    cut_and_notice(&env, &connection).await?;
    session.commit().await.refused(TransactionRolledBack)?;
    env.expect_left(queue, "a#2").await?;
    env.expect_left(out, "").await
}

async fn deliveries_cannot_be_acknowledged(env: Env) -> Checked {
    let (queue, connection) = (env.queue_of("a b c").await?, env.connect().await?);
    let mut cumulative = connection.create_session(Client).await?;
    let single = connection.create_session(Individual).await?;
    env.expect(&mut cumulative.create_consumer((&queue).into()).await?, "a").await?;
    let held = env.expect_one(&mut single.create_consumer((&queue).into()).await?, "b").await?;
    cut_and_notice(&env, &connection).await?;
    env.wait(cumulative.acknowledge()).await?.refused(ConnectionLost)?;
    env.wait(held.ack()).await?.refused(ConnectionLost)?;
    env.expect_left(queue, "a#2 b#2 c").await
}

async fn a_send_fails_and_close_succeeds(env: Env) -> Checked {
    let (queue, connection) = (env.queue("q")?, env.connect().await?);
    let producer = connection.create_session(Auto).await?.create_producer(&queue).await?;
    cut_and_notice(&env, &connection).await?;
    for mode in DELIVERY_MODES {
        let options = SendOptions::new().delivery_mode(mode);
        producer.send_with(Message::text("lost"), options).await.refused(ConnectionLost)?;
    }
    connection.create_session(Auto).await.refused(ConnectionLost)?;
    env.wait(connection.close()).await??;
    env.expect_left(queue, "").await
}

async fn what_the_connection_owned_is_freed(env: Env) -> Checked {
    let session = env.connect_as("client").await?.create_session(Auto).await?;
    let temporary = session.create_temporary_queue().await?;
    env.cut().await?;
    env.connect_as("client").await?;
    env.send(&temporary, "a").await.refused(InvalidDestination).map(drop)
}

async fn every_confirmed_send_is_there_once(env: Env, fault: Ending) -> Checked {
    use futures::FutureExt;

    let (queue, mut completions) = (env.queue("q")?, Vec::new());
    let producer = env.producer(SendOptions::new().to(&queue)).await?;
    for number in 0..200 {
        completions.push(producer.start_send(Message::text(number.to_string())).await?);
    }
    let mut completions = completions.into_iter();
    completions.next().present("a completion")?.await?;
    let mut confirmed = 1;
    if fault == Ending::Crash {
        // Only what has ended by now: the fixture's old provider may go on confirming.
        let ended = completions.map_while(|completion| completion.now_or_never());
        confirmed += ended.collect::<Result<Vec<_>>>()?.len();
        env.crash().await?;
    } else {
        env.cut().await?;
        for (before, completion) in (1..).zip(completions) {
            match env.wait(completion).await? {
                Ok(_) => confirmed = before + 1,
                failed => drop(failed.refused(OutcomeUnknown)?),
            }
        }
    }
    env.send(&queue, "end").await?;
    let found = env.until_end(&mut env.consumer(DupsOk, queue).await?.1).await?;
    ensure!(found.len() >= confirmed, "{confirmed} were confirmed, and {} kept", found.len());
    ensure_eq!(found.join(" "), numbers(0..found.len()));
    Ok(())
}

async fn an_interrupted_commit_is_whole_or_absent(env: Env, fault: Ending) -> Checked {
    for head_start in 0..4 {
        let mut mover = Mover::of(&env, "a b").await?;
        mover.work(&env, "a? b?", "x y").await?;
        let mut commit = mover.session.commit();
        let mut answer = poll!(&mut commit);
        tokio::time::sleep(Duration::from_micros(500) * head_start).await;
        fault.happen(&env).await?;
        if answer.is_pending() && fault == Ending::Cut {
            answer = env.wait(commit).await?.into();
        }
        env.send(&mover.to, "end").await?;
        let (session, mut output) = env.consumer(Auto, &mover.to).await?;
        let sent = env.until_end(&mut output).await?.join(" ");
        session.close().await?;
        match answer {
            std::task::Poll::Ready(Ok(())) => ensure_eq!(sent, "x y"),
            std::task::Poll::Ready(Err(e)) if e.kind() == TransactionRolledBack => {
                ensure_eq!(sent, "")
            }
            std::task::Poll::Ready(failed) => drop(failed.refused(OutcomeUnknown)?),
            std::task::Poll::Pending => {}
        }
        ensure!(sent.is_empty() || sent == "x y", "half a transaction arrived: {sent}");
        env.expect_left(&mover.from, if sent.is_empty() { "a+ b+" } else { "" }).await?;
    }
    Ok(())
}
