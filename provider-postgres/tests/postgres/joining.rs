//! Sends and handlers in the application's own transactions.

use std::sync::Arc;
use std::time::Duration;

use jms_api::ErrorKind;
use jms_api::container::{Context, HandlerResult};
use jms_api::postgres::{PooledTransaction, ProducerExt};
use jms_api::prelude::*;
use sqlx::PgPool;
use tokio::sync::{Semaphore, mpsc};

use crate::servers::{Pooler, connect};
use crate::{App, count, next, ready, until_there_are};

fn deadpool(url: &str) -> HandlerResult<deadpool_postgres::Pool> {
    let manager = deadpool_postgres::Manager::new(url.parse()?, tokio_postgres::NoTls);
    Ok(deadpool_postgres::Pool::builder(manager).build()?)
}

/// Books the message and sends a receipt. The first delivery of each `bad` message then fails.
async fn book(
    message: ReceivedMessage,
    context: Context,
    transaction: PooledTransaction,
) -> HandlerResult<PooledTransaction> {
    let (text, kind) = (message.text()?, tokio_postgres::types::Type::TEXT);
    transaction.query_typed("INSERT INTO books VALUES ($1)", &[(&text, kind)]).await?;
    context.send(&Destination::topic("receipts")?, Message::text(text)).await?;
    match (text, message.is_redelivered()) {
        ("bad-handler", false) => return Err("on purpose".into()),
        ("bad-statement", false) => drop(transaction.batch_execute("SELECT 1 / 0").await),
        ("bad-commit", false) => {
            transaction.batch_execute("INSERT INTO books VALUES ('bad-commit')").await?
        }
        _ => {}
    }
    Ok(transaction)
}

async fn check_the_books(url: &str) -> HandlerResult {
    let (app, client) = (App::at(url, AckMode::Auto).await?, connect(url).await);
    client
        .batch_execute("CREATE TABLE books (entry text UNIQUE DEFERRABLE INITIALLY DEFERRED)")
        .await?;
    let mut receipts = app.consumer("topic:receipts").await?;
    let texts = "first bad-handler bad-statement bad-commit last";
    app.send("orders", texts).await?;
    let builder = Container::builder(jms_api::factory(url).await?, Source::queue("orders")?);
    let container = builder.start_in_transaction(deadpool(url)?, book).await?;
    for text in texts.split(' ') {
        assert_eq!(next(&mut receipts).await?.text()?, text);
    }
    container.shutdown().await?;
    assert_eq!((count(&client, "books").await?, ready(&mut receipts).await?), (5, String::new()));
    assert_eq!(ready(&mut app.consumer("orders").await?).await?, "");
    Ok(())
}

with_a_server! {
    async fn a_send_commits_and_rolls_back_with_its_transaction(server) {
        let (app, pool) = (App::at(&server.url(), AckMode::Auto).await?, PgPool::connect(&server.url()).await?);
        let mut client = connect(&server.url()).await;
        for destination in ["queue:orders", "topic:orders"] {
            let (producer, mut consumer) = (app.producer(destination).await?, app.consumer(destination).await?);
            for text in ["undone", "kept"] {
                let (mut one, mut other) = (pool.begin().await?, client.transaction().await?);
                producer.send_in(&mut one, Message::text(format!("{text} by sqlx"))).await?;
                producer.send_in(&mut other, Message::text(format!("{text} by tokio"))).await?;
                assert_eq!(ready(&mut consumer).await?, "");
                if text == "kept" {
                    one.commit().await?;
                    other.commit().await?;
                }
            }
            assert_eq!(next(&mut consumer).await?.text()?, "kept by sqlx");
            assert_eq!(next(&mut consumer).await?.text()?, "kept by tokio");
            assert_eq!(ready(&mut consumer).await?, "");
        }
    }

    async fn a_joined_send_has_its_keys(server) {
        let (app, mut client) = (App::at(&server.url(), AckMode::Auto).await?, connect(&server.url()).await);
        let (producer, hour) = (app.producer("orders").await?, Duration::from_secs(3600));
        let mut transaction = client.transaction().await?;
        for is_second in [false, true] {
            let (once, later) = (SendOptions::new().dedup_key("k", hour), SendOptions::new().delay_key("k").delivery_delay(hour));
            assert_eq!(producer.send_with_in(&mut transaction, Message::text("once"), once).await?.is_duplicate(), is_second);
            assert_eq!(producer.send_with_in(&mut transaction, Message::text("later"), later).await?.has_replaced(), is_second);
        }
        transaction.commit().await?;
        assert_eq!(ready(&mut app.consumer("orders").await?).await?, "once");
        assert!(app.session.cancel_delayed(&"orders".parse()?, "k").await?);
    }

    async fn a_key_that_an_open_transaction_holds_keeps_only_its_own_calls_waiting(server) {
        let (app, mut client) = (App::at(&server.url(), AckMode::Auto).await?, connect(&server.url()).await);
        let (producer, hour) = (app.producer("topic:orders").await?, Duration::from_secs(3600));
        let (once, later) = (SendOptions::new().dedup_key("k", hour), SendOptions::new().delay_key("k").delivery_delay(hour));
        let (mut consumer, reminders) = (app.consumer("topic:orders").await?, app.producer("reminders").await?);
        reminders.send_with(Message::empty(), later.clone()).await?;
        let mut open = client.transaction().await?;
        producer.send_with_in(&mut open, Message::text("joined"), once.clone()).await?;
        reminders.send_with_in(&mut open, Message::empty(), later).await?;

        let repeat = producer.start_send_with(Message::text("repeat"), once).await?;
        let behind = producer.start_send(Message::text("behind")).await?;
        let (other, queue) = (app.connection.create_session(AckMode::Auto).await?, "reminders".parse()?);
        let meanwhile = async {
            other.create_producer(&"topic:orders".parse()?).await?.send(Message::text("free")).await?;
            App::at(&server.url(), AckMode::Auto).await?.consumer("topic:news").await?;
            assert_eq!(ready(&mut consumer).await?, "free");
            HandlerResult::Ok(open.commit().await?)
        };
        let both = async { tokio::join!(biased; other.cancel_delayed(&queue, "k"), meanwhile) };
        let (cancelled, committed) = tokio::time::timeout(crate::PATIENCE, both).await?;
        committed?;
        assert!(cancelled? && repeat.await?.is_duplicate() && !behind.await?.is_duplicate());
    }

    async fn a_later_send_does_not_overtake_a_cancellation_that_waits_for_its_key(server) {
        let (app, mut client) = (App::at(&server.url(), AckMode::Auto).await?, connect(&server.url()).await);
        let later = SendOptions::new().delay_key("k").delivery_delay(Duration::from_secs(3600));
        let (producer, queue) = (app.producer("reminders").await?, "reminders".parse()?);
        producer.send_with(Message::text("old"), later.clone()).await?;
        let mut open = client.transaction().await?;
        producer.send_with_in(&mut open, Message::text("joined"), later.clone()).await?;
        let meanwhile = async {
            app.send("elsewhere", "behind-the-first-try").await?;
            open.commit().await?;
            HandlerResult::Ok(producer.send_with(Message::text("new"), later).await?)
        };
        let (cancelled, sent) = tokio::join!(biased; app.session.cancel_delayed(&queue, "k"), meanwhile);
        assert!(cancelled? && !sent?.has_replaced());
        assert_eq!(count(&client, "jms.entries WHERE message LIKE '%\"new\"%'").await?, 1);
    }

    async fn a_container_whose_pool_has_closed_shuts_down_and_spends_no_attempt(server) {
        let (app, pool) = (App::at(&server.url(), AckMode::Auto).await?, deadpool(&server.url())?);
        let builder = Container::builder(jms_api::factory(&server.url()).await?, Source::queue("orders")?);
        let container = builder.start_in_transaction(pool.clone(), |_, _, transaction| async { Ok(transaction) }).await?;
        pool.close();
        app.send("orders", "a").await?;
        let client = connect(&server.url()).await;
        crate::until_there_are(&client, 1, "jms.entries WHERE state = 3").await?;
        tokio::time::timeout(crate::PATIENCE, container.shutdown()).await??;
        assert_eq!(count(&client, "jms.entries WHERE failures = 0 AND state = 0").await?, 1);
    }

    async fn a_transaction_that_commits_late_is_never_skipped(server) {
        let (app, mut client) = (App::at(&server.url(), AckMode::Auto).await?, connect(&server.url()).await);
        let mut consumers = [app.consumer("plain").await?, app.session.consumer(Source::queue("picky")?.selector("JMSPriority = 4")).await?];
        let mut slow = client.transaction().await?;
        for queue in ["plain", "picky"] {
            app.producer(queue).await?.send_in(&mut slow, Message::text("late")).await?;
        }
        // Long enough for the floors and the cursors to be raised several times.
        for _ in 0..15 {
            for (queue, consumer) in ["plain", "picky"].into_iter().zip(&mut consumers) {
                app.send(queue, "prompt").await?;
                assert_eq!(ready(consumer).await?, "prompt");
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        slow.commit().await?;
        for consumer in &mut consumers {
            assert_eq!(ready(consumer).await?, "late");
        }
    }

    async fn a_handlers_sql_and_sends_happen_once_however_it_fails(server) {
        check_the_books(&server.url()).await?;
    }

    async fn that_holds_behind_a_pooler(server) {
        check_the_books(&Pooler::before(&server).url()).await?;
    }

    async fn a_handler_that_has_lost_its_claim_cannot_commit(server) {
        let (app, client) = (App::at(&server.url(), AckMode::Auto).await?, connect(&server.url()).await);
        client.batch_execute("CREATE TABLE books (delivery integer)").await?;
        app.send("orders", "a").await?;
        let (gate, (has_begun, mut begun)) = (Arc::new(Semaphore::new(0)), mpsc::unbounded_channel());
        let (own_gate, pool) = (gate.clone(), PgPool::connect(&server.url()).await?);
        let builder = Container::builder(jms_api::factory(&format!("{}?lease=1h", server.url())).await?, Source::queue("orders")?);
        let container = builder.start_in_transaction(pool, move |message, _, mut transaction| async move {
            sqlx::query("INSERT INTO books VALUES ($1)").bind(message.delivery_count() as i32).execute(&mut *transaction).await?;
            has_begun.send(())?;
            own_gate.acquire().await?.forget();
            Ok(transaction)
        }).await?;
        begun.recv().await;
        // As if it had been frozen for the whole of its lease, of which it knows nothing yet.
        client.batch_execute("SELECT jms.reap(max(id)) FROM jms.processes").await?;
        let mut rival = app.consumer("orders").await?;
        assert_eq!(next(&mut rival).await?.delivery_count(), 2);
        gate.add_permits(1);
        container.shutdown().await?;
        assert_eq!(count(&client, "books").await?, 0);
    }

    async fn another_database_or_provider_is_refused(server) {
        server.psql(&["CREATE DATABASE other OWNER app"]);
        let (url, other) = (server.url(), server.url().replace("shop", "other"));
        let (_elsewhere, mut client) = (App::at(&other, AckMode::Auto).await?, connect(&other).await);
        for (url, kinds) in [
            (url.as_str(), [ErrorKind::TransactionRolledBack, ErrorKind::InvalidConfiguration]),
            ("mem://", [ErrorKind::Unsupported; 2]),
        ] {
            let producer = App::at(url, AckMode::Auto).await?.producer("orders").await?;
            let sent = producer.send_in(&mut client.transaction().await?, Message::empty()).await;
            let builder = Container::builder(jms_api::factory(url).await?, Source::queue("orders")?);
            let started = builder.start_in_transaction(deadpool(&other)?, book).await;
            assert_eq!([sent.unwrap_err().kind(), started.unwrap_err().kind()], kinds);
        }
        assert_eq!(count(&client, "jms.entries").await?, 0);
    }

    async fn the_bridge_makes_it_an_outbox(server) {
        let (source, target) = (jms_api::factory(&server.url()).await?, jms_api::factory("mem://").await?);
        let (client, session) = (connect(&server.url()).await, target.connect().await?.create_session(AckMode::Auto).await?);
        let outbox = Destination::queue("outbox")?;
        let bridge = jms_api::bridge::Bridge::new(source, Source::from(&outbox), target, outbox.clone()).start()?;
        client.batch_execute("BEGIN; SELECT jms.send('outbox', 'undone'); ROLLBACK; SELECT jms.send('outbox', 'kept')").await?;
        assert_eq!(next(&mut session.consumer(outbox).await?).await?.text()?, "kept");
        until_there_are(&client, 0, "jms.entries").await?;
        bridge.shutdown().await?;
    }
}
