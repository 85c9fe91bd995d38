//! Dropping a call at each of its await points.

use futures::future::join;

use super::closing::{Family, PARENTS, Parent};
use super::kit::*;
use super::transactions::Mover;

pub(super) fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(a_receive_passes_its_turn_on, "DEC-5 DEC-10 PIT-1"),
        case!(a_batch_or_a_body_is_never_lost, "DEC-5 PIT-1"),
        case!(a_stream_loses_nothing, "DEC-5 FLT-5"),
        case!(timeouts_that_race_with_sends_lose_nothing, "DEC-5 PIT-1 ORD-1"),
        case!(a_send_happens_once_or_not_at_all, "REL-3 FLT-6"),
        case!(a_commit_is_whole_and_ends_its_own_transaction, "TX-3 PIT-23", Transactions),
        case!(guarded_work_is_whole_or_undone, "FLT-1", Transactions),
        case!(a_browser_skips_nothing, "QUE-4", Browsing),
        case!(a_half_made_consumer_is_closed, "DUR-3 DEC-6", DurableSubscriptions),
        case!(a_half_made_connection_frees_its_client_id, "CID-3 DEC-6"),
    ];
    let rules = "DEC-5 DEC-7 PIT-1";
    cases.extend(each!(a_receive_consumes_nothing, rules, pairs(&ALL_MODES, &DELIVERY_MODES)));
    cases.extend(each!(settling_takes_effect_once_polled, "ACK-7 DEC-4", [Client, Individual]));
    cases.extend(each!(giving_back_takes_effect_once_polled, "ACK-9 TX-4", [Client, Transacted]));
    cases.extend(each!(the_next_close_finishes_the_job, "CON-8 SES-5", PARENTS));
    cases
}

async fn a_receive_consumes_nothing(
    env: Env,
    (mode, delivery): (AckMode, DeliveryMode),
) -> Checked {
    let queue = env.queue("q")?;
    let (mut session, mut consumer) = env.consumer(mode, &queue).await?;
    let producer = env.producer(SendOptions::new().to(&queue).delivery_mode(delivery)).await?;
    for point in AWAIT_POINTS {
        // The messages come before the receive, and then while it waits.
        for sent_first in [true, false] {
            let mut receive = consumer.receive();
            ensure!(sent_first || poll!(&mut receive).is_pending(), "an empty queue delivered");
            send_all(&producer, "a b").await?;
            let mut received = Vec::new();
            match env.wait(cancel_at(point, receive)).await? {
                Some(ended) => received.push(ended?.present("a")?),
                None => received.push(env.next(&mut consumer).await?),
            }
            check_seen(&received[0], "a")?;
            received.extend(env.expect_only(&mut consumer, "b").await?);
            settle(&mut *session, received).await?;
        }
    }
    Ok(())
}

async fn a_receive_passes_its_turn_on(env: Env) -> Checked {
    let queue = env.queue("q")?;
    let (_one, mut quitter) = env.consumer(Auto, &queue).await?;
    let (_two, mut stayer) = env.consumer(Auto, &queue).await?;
    let (mut quitting, mut staying) = (quitter.receive(), stayer.receive());
    ensure!(
        poll!(&mut quitting).is_pending() && poll!(&mut staying).is_pending(),
        "nothing was sent"
    );
    env.send(&queue, "a").await?;
    drop(quitting);
    check_seen(env.wait(staying).await??.present("a")?.message(), "a")
}

async fn a_batch_or_a_body_is_never_lost(env: Env) -> Checked {
    let queue = env.queue("q")?;
    let (_session, mut consumer) = env.consumer(Auto, &queue).await?;
    let producer = env.producer(SendOptions::new().to(&queue)).await?;
    for point in AWAIT_POINTS {
        let batch = cancel_at(point, consumer.receive_batch(5, AN_HOUR));
        let (batch, sent) = env.wait(join(batch, send_all(&producer, "a b c"))).await?;
        sent?;
        let taken = batch.transpose()?.flatten().map_or(0, |batch| batch.len());
        env.expect_only(&mut consumer, &["a", "b", "c"][taken..].join(" ")).await?;

        let body = cancel_at(point, consumer.receive_body::<String>());
        let (body, sent) = env.wait(join(body, send_all(&producer, "d"))).await?;
        sent?;
        env.expect_only(&mut consumer, if body.transpose()?.is_some() { "" } else { "d" }).await?;
    }
    Ok(())
}

async fn a_stream_loses_nothing(env: Env) -> Checked {
    let queue = env.queue("q")?;
    let mut stream = env.consumer(Individual, &queue).await?.1.into_stream()?;
    let producer = env.producer(SendOptions::new().to(&queue)).await?;
    for point in AWAIT_POINTS {
        let next = cancel_at(point, stream.try_next());
        let (next, sent) = env.wait(join(next, send_all(&producer, "a"))).await?;
        sent?;
        let delivery = match next {
            Some(ended) => ended?.present("a")?,
            None => env.wait(stream.try_next()).await??.present("a")?,
        };
        check_seen(&delivery, "a")?;
        delivery.ack().await?;
    }
    Ok(())
}

async fn timeouts_that_race_with_sends_lose_nothing(env: Env) -> Checked {
    let queue = env.queue("q")?;
    let (_session, mut consumer) = env.consumer(Auto, &queue).await?;
    let producer = env.producer(SendOptions::new().to(&queue).non_persistent()).await?;
    for number in 0..60 {
        let text = number.to_string();
        let send = async {
            tokio::time::sleep(Duration::from_millis(number % 3)).await;
            producer.send(Message::text(&text)).await
        };
        let (timed, sent) = join(consumer.receive_timeout(Duration::from_millis(1)), send).await;
        sent?;
        match timed? {
            Received::Message(delivery) => check_seen(&delivery, &text)?,
            _ => drop(env.expect(&mut consumer, &text).await?),
        }
    }
    Ok(())
}

async fn a_send_happens_once_or_not_at_all(env: Env) -> Checked {
    let queue = env.queue("q")?;
    let (session, mut consumer) = env.consumer(Auto, &queue).await?;
    let producer = session.create_producer(&queue).await?;
    for point in AWAIT_POINTS {
        let plain = cancel_at(point, producer.send(Message::text("plain"))).await.transpose()?;
        let started = cancel_at(point, producer.start_send(Message::text("piped"))).await;
        let is_started = started.transpose()?.is_some();
        send_all(&producer, "end").await?;
        let found = env.until_end(&mut consumer).await?;
        let may_be_sent = point > 0 && found.first().is_some_and(|text| text == "plain");
        let plain = (plain.is_some() || may_be_sent).then_some("plain");
        let expected: Vec<_> = plain.into_iter().chain(is_started.then_some("piped")).collect();
        ensure_eq!(found, expected);
    }
    Ok(())
}

async fn settling_takes_effect_once_polled(env: Env, mode: AckMode) -> Checked {
    for point in AWAIT_POINTS {
        let queue = env.queue_of("a").await?;
        let (mut session, mut consumer) = env.consumer(mode, &queue).await?;
        let received = env.expect(&mut consumer, "a").await?;
        cancel_at(point, settle(&mut *session, received)).await.transpose()?;
        session.close().await?;
        env.expect_left(queue, if point == 0 { "a#2" } else { "" }).await?;
    }
    Ok(())
}

async fn giving_back_takes_effect_once_polled(env: Env, mode: AckMode) -> Checked {
    let (mut session, mut consumer) = env.consumer(mode, env.queue("q")?).await?;
    for point in AWAIT_POINTS {
        env.queue_of("a").await?;
        env.expect(&mut consumer, "a").await?;
        cancel_at(point, give_back(&mut *session)).await.transpose()?;
        let again = env.expect_only(&mut consumer, if point == 0 { "" } else { "a#2" }).await?;
        settle(&mut *session, again).await?;
    }
    Ok(())
}

/// Checks that `a` has either become `x` and `y`, or is back.
async fn check_moved_or_not(env: &Env, mut mover: Mover, committed: Option<bool>) -> Checked {
    send_all(&mover.producer, "discarded").await?;
    mover.session.rollback().await?;
    send_all(&mover.producer, "end").await?;
    mover.session.commit().await?;
    let (session, mut output) = env.consumer(Auto, &mover.to).await?;
    let sent = env.until_end(&mut output).await?.join(" ");
    session.close().await?;
    let moved = committed.unwrap_or(!sent.is_empty());
    ensure_eq!(sent, if moved { "x y" } else { "" });
    mover.leaves(env, if moved { "" } else { "a?" }, "").await?;
    Ok(env.close_connections().await?)
}

async fn a_commit_is_whole_and_ends_its_own_transaction(env: Env) -> Checked {
    for point in AWAIT_POINTS {
        let mut mover = Mover::of(&env, "a").await?;
        mover.work(&env, "a", "x y").await?;
        let ended = cancel_at(point, mover.session.commit()).await.transpose()?;
        let committed = if point == 0 { Some(false) } else { ended.map(|()| true) };
        check_moved_or_not(&env, mover, committed).await?;
    }
    Ok(())
}

async fn guarded_work_is_whole_or_undone(env: Env) -> Checked {
    for point in 0..2 * AWAIT_POINTS.end {
        let mut mover = Mover::of(&env, "a").await?;
        let work = async {
            let mut tx = mover.session.transaction();
            tx.receive(&mut mover.consumer).await?;
            for text in ["x", "y"] {
                tokio::task::yield_now().await;
                tx.send(&mover.producer, Message::text(text)).await?;
            }
            tx.commit().await
        };
        let ended = env.wait(cancel_at(point, work)).await?.transpose()?;
        // What would take in abandoned work, if the guard had left any.
        mover.session.commit().await?;
        check_moved_or_not(&env, mover, ended.map(|()| true)).await?;
    }
    Ok(())
}

async fn a_browser_skips_nothing(env: Env) -> Checked {
    let (session, queue) = (env.session(Auto).await?, env.queue_of("a b").await?);
    for point in AWAIT_POINTS {
        let mut browser = session.create_browser(&queue).await?;
        let first = cancel_at(point, browser.next()).await.transpose()?;
        env.expect_browsed(browser, if first.is_some() { "b" } else { "a b" }).await?;
    }
    Ok(())
}

async fn a_half_made_consumer_is_closed(env: Env) -> Checked {
    let (source, connection) = (Holder::Durable.source(&env)?, env.connect_as("client").await?);
    for point in AWAIT_POINTS {
        cancel_at(point, connection.create_session(Auto)).await.transpose()?;
        let session = connection.create_session(Auto).await?;
        cancel_at(point, session.create_consumer(source.clone())).await.transpose()?;
        let mut consumer = session.create_consumer(source.clone()).await?;
        cancel_at(point, consumer.close()).await.transpose()?;
    }
    Ok(())
}

async fn a_half_made_connection_frees_its_client_id(env: Env) -> Checked {
    let factory = env.factory();
    for point in AWAIT_POINTS {
        let options = ConnectionOptions::new().client_id(env.client_id(&point.to_string()));
        drop(cancel_at(point, factory.create_connection_with(options.clone())).await.transpose()?);
        // Dropping does not wait, so a remote provider learns of it a little later.
        let connect = async {
            loop {
                match env.connect_with(options.clone()).await {
                    Err(taken) if taken.kind() == InvalidClientId => tokio::task::yield_now().await,
                    other => return other,
                }
            }
        };
        env.wait(connect).await??;
    }
    Ok(())
}

async fn the_next_close_finishes_the_job(env: Env, parent: Parent) -> Checked {
    for point in AWAIT_POINTS {
        let (queue, family) = (env.queue_of("a").await?, Family::open(&env, Client).await?);
        let mut consumer = family.session.create_consumer((&queue).into()).await?;
        env.expect(&mut consumer, "a").await?;
        let producer = family.session.create_producer(&queue).await?;
        let sent = producer.start_send(Message::text("b")).await?;
        cancel_at(point, parent.close(&family)).await.transpose()?;
        env.wait(parent.close(&family)).await??;
        env.wait(sent).await??;
        env.expect_left(queue, "a#2 b").await?;
    }
    Ok(())
}
