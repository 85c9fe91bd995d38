//! Servers that crash or fail over, and processes that fall silent.

use std::time::Duration;

use futures::StreamExt;
use jms_api::container::HandlerResult;
use jms_api::prelude::*;
use jms_api::{ConnectionEvent, ErrorKind};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::block_in_place;
use tokio_util::sync::CancellationToken;

use crate::servers::{Pooler, connect};
use crate::{App, count, next, ready, until_there_are};

/// A way to the server that passes nothing more, and closes nothing, once it is cancelled.
async fn network_to(port: u16) -> HandlerResult<(u16, CancellationToken)> {
    let (listener, silence) = (TcpListener::bind("127.0.0.1:0").await?, CancellationToken::new());
    let (own_port, own) = (listener.local_addr()?.port(), silence.clone());
    tokio::spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await
            && let Ok(mut far) = TcpStream::connect(("127.0.0.1", port)).await
        {
            let silence = own.clone();
            tokio::spawn(async move {
                if silence
                    .run_until_cancelled(tokio::io::copy_bidirectional(&mut near, &mut far))
                    .await
                    .is_none()
                {
                    std::future::pending::<()>().await;
                }
            });
        }
    });
    Ok((own_port, silence))
}

/// Sends numbers through `fault`, and checks that each arrives once and in order.
async fn check_a_stream_survives(url: &str, fault: impl FnOnce()) -> HandlerResult {
    const MESSAGES: usize = 3000;
    let app = App::at(url, AckMode::DupsOk).await?;
    let (producer, (halfway, is_halfway)) =
        (app.producer("orders").await?, tokio::sync::oneshot::channel());
    let sending = tokio::spawn(async move {
        let mut halfway = Some(halfway);
        for number in 0..MESSAGES {
            let completion = producer.start_send(Message::text(number.to_string())).await?;
            if number % 10 == 0 {
                completion.await?;
            }
            halfway.take_if(|_| number == 100).map(|halfway| halfway.send(()));
        }
        producer.close().await
    });
    is_halfway.await?;
    block_in_place(fault);
    sending.await??;
    let (mut consumer, mut found) = (app.consumer("orders").await?, Vec::new());
    while let Some(batch) =
        consumer.receive_batch(1000, Duration::ZERO).await?.filter(|batch| !batch.is_empty())
    {
        found.extend(
            batch.iter().map(|one| one.text().map(str::to_owned)).collect::<Result<Vec<_>, _>>()?,
        );
    }
    assert_eq!(found, Vec::from_iter((0..MESSAGES).map(|number| number.to_string())));
    Ok(())
}

with_a_server! {
    async fn a_failover_to_a_synchronous_standby_loses_and_doubles_nothing(server) {
        let standby = server.with_synchronous_standby();
        let url = format!("postgres://app@127.0.0.1:{},127.0.0.1:{}/shop", standby.port, server.port);
        check_a_stream_survives(&url, || {
            server.stop("immediate");
            standby.promote();
        }).await?;
    }

    async fn nor_do_crashes_and_cuts(server) {
        let pooler = Pooler::before(&server);
        for url in [server.url() + "?schema=direct", pooler.url() + "?schema=pooled"] {
            check_a_stream_survives(&url, || (0..5).for_each(|_| server.cut())).await?;
        }
        check_a_stream_survives(&server.url(), || {
            server.stop("immediate");
            server.up();
        }).await?;
    }

    async fn a_send_whose_answer_was_lost_arrives_once(server) {
        let (app, mut client) = (App::at(&server.url(), AckMode::Auto).await?, connect(&server.url()).await);
        let (watcher, producer) = (connect(&server.url()).await, app.producer("orders").await?);
        let blocking = client.transaction().await?;
        blocking.batch_execute("LOCK jms.seen").await?;
        let mut completions = Vec::new();
        for text in ["a", "b", "c"] {
            completions.push(producer.start_send(Message::text(text)).await?);
        }
        until_there_are(&watcher, 1, "pg_stat_activity WHERE wait_event = 'relation' AND query LIKE '%exchange%'").await?;
        // The process ends with its listener, and the statement that it has given up on then commits.
        let mut events = app.connection.events();
        watcher.batch_execute("SELECT pg_terminate_backend(pid) FROM pg_locks WHERE classid = jms.lock_of(2)::oid AND mode = 'ExclusiveLock'").await?;
        assert!(matches!(events.next().await, Some(ConnectionEvent::Interrupted(_))));
        blocking.commit().await?;
        futures::future::try_join_all(completions).await?;
        assert_eq!(ready(&mut app.consumer("orders").await?).await?, "a b c");
    }

    async fn a_silent_consumer_loses_its_messages_and_learns_of_it(server) {
        let ((port, silence), app) = (network_to(server.port).await?, App::at(&server.url(), AckMode::Auto).await?);
        let silent = App::at(&format!("postgres://app@127.0.0.1:{port}/shop?lease=2s&client-id=billing"), AckMode::Individual).await?;
        app.send("orders", "a").await?;
        let (held, mut events) = (next(&mut silent.consumer("orders").await?).await?, silent.connection.events());
        silence.cancel();
        assert_eq!(next(&mut app.consumer("orders").await?).await?.delivery_count(), 2);
        assert!(matches!(events.next().await, Some(ConnectionEvent::Interrupted(_))));
        assert_eq!(held.ack().await.unwrap_err().kind(), ErrorKind::Interrupted);
        jms_api::connect(&(server.url() + "?client-id=billing")).await?;
    }

    async fn so_does_one_that_falls_silent_in_the_middle_of_a_large_claim(server) {
        let ((port, silence), app) = (network_to(server.port).await?, App::at(&server.url(), AckMode::Auto).await?);
        let (holder, watcher) = (connect(&server.url()).await, connect(&server.url()).await);
        holder.batch_execute("SELECT jms.send('orders', repeat('x', 60000)) FROM generate_series(1, 900)").await?;
        let silent = App::at(&format!("postgres://app@127.0.0.1:{port}/shop?lease=3s"), AckMode::Individual).await?;
        let mut consumer = silent.consumer("orders").await?;
        holder.batch_execute("BEGIN; LOCK jms.pauses").await?;
        tokio::spawn(async move { consumer.receive_batch(900, crate::PATIENCE).await });
        until_there_are(&watcher, 1, "pg_locks WHERE relation = 'jms.pauses'::regclass AND NOT granted").await?;
        silence.cancel();
        holder.batch_execute("COMMIT").await?;
        until_there_are(&watcher, 1, "jms.processes").await?;
        next(&mut app.consumer("orders").await?).await?;
    }

    async fn a_consumer_that_blocks_its_whole_runtime_keeps_its_messages(server) {
        let (url, app) = (server.url() + "?lease=3s", App::at(&server.url(), AckMode::Auto).await?);
        app.send("orders", "a").await?;
        let (holds, is_holding) = tokio::sync::oneshot::channel();
        let slow = std::thread::spawn(move || {
            tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
                let held = next(&mut App::at(&url, AckMode::Individual).await?.consumer("orders").await?).await?;
                holds.send(()).map_err(|()| "the test has ended")?;
                std::thread::sleep(Duration::from_secs(7));
                HandlerResult::Ok(held.ack().await?)
            })
        });
        is_holding.await?;
        let mut rival = app.consumer("orders").await?;
        block_in_place(|| slow.join()).map_err(|_| "it panicked")??;
        assert_eq!(ready(&mut rival).await?, "");
    }

    async fn a_waiting_consumer_is_woken_by_notices_also_after_an_outage(server) {
        let (pooler, client) = (Pooler::before(&server), connect(&server.url().replace("app@", "postgres@")).await);
        let urls = [server.url(), format!("{}?listen=127.0.0.1:{}", pooler.url(), server.port)];
        let (sender, receiver) = (App::at(&urls[0], AckMode::Auto).await?, App::at(&urls[1], AckMode::Auto).await?);
        // With no poll that finds anything, only a notice can wake it.
        client.batch_execute("ALTER FUNCTION jms.look RENAME TO unused; \
            CREATE FUNCTION jms.look(uuid[], bigint[]) RETURNS SETOF integer LANGUAGE sql AS 'SELECT 1 LIMIT 0'").await?;
        let mut consumer = receiver.consumer("orders").await?;
        for is_from_sql in [false, true, false] {
            let sending = async {
                tokio::time::sleep(Duration::from_millis(300)).await;
                match is_from_sql {
                    true => Ok(client.batch_execute("SELECT jms.send('orders', 'a')").await?),
                    false => Ok(sender.send("orders", "a").await?),
                }
            };
            tokio::try_join!(next(&mut consumer), sending)?;
            until_there_are(&client, 0, "jms.entries").await?;
            let events = [&sender, &receiver].map(|app| app.connection.events());
            block_in_place(|| server.cut());
            for events in events {
                events.any(|event| std::future::ready(matches!(event, ConnectionEvent::Restored))).await;
            }
        }
    }

    async fn what_has_ended_or_expired_leaves_no_rows(server) {
        let (app, client) = (App::at(&server.url(), AckMode::Auto).await?, connect(&server.url()).await);
        let (mut subscriber, brief) = (app.consumer("topic:news").await?, Duration::from_millis(1));
        app.send("topic:news", "a b c").await?;
        app.send(&app.session.create_temporary_queue().await?.to_string(), "d").await?;
        app.producer("orders").await?.send_with(Message::empty(), SendOptions::new().time_to_live(brief).dedup_key("k", brief)).await?;
        subscriber.close().await?;
        app.connection.close().await?;
        let _keeper = jms_api::factory(&server.url()).await?;
        for rows in ["jms.entries", "jms.subscriptions", "jms.seen WHERE last = 0"] {
            until_there_are(&client, 0, rows).await?;
        }
        assert_eq!(count(&client, "jms.consumers FULL JOIN jms.temporaries ON true FULL JOIN jms.connections ON true").await?, 0);
    }
}
