//! What becomes of a message, and of what its handler sent.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use jms_api::container::{Container, Context, HandlerResult};
use jms_api::prelude::*;
use jms_api::{Capability, ErrorKind, ReceivedMessage};
use tokio::sync::{Barrier, mpsc};

use super::support::{Broker, Log, queue, soon};

/// Sends, and then fails, panics and succeeds in turn.
async fn third_time_lucky(message: ReceivedMessage, context: Context) -> HandlerResult {
    context.send(&queue("out"), Message::text(message.delivery_count().to_string())).await?;
    match message.delivery_count() {
        1 => Err("not yet".into()),
        2 => panic!("nor now"),
        _ => Ok(()),
    }
}

#[tokio::test]
async fn sends_commit_with_the_receive_and_a_failure_or_panic_redelivers() {
    let broker = Broker::new().await;
    broker.fill("in", ["a"]).await;
    let container = broker.container().start(third_time_lucky).await.unwrap();
    assert_eq!(broker.texts("out", 1).await, ["3"]);
    container.shutdown().await.unwrap();
    assert_eq!((broker.depth("in").await, broker.depth("out").await), (0, 0));
}

#[tokio::test]
async fn without_a_transaction_sends_leave_at_once_and_the_acknowledgement_follows() {
    use AckMode::*;
    for mode in [Transacted, Auto, DupsOk, Client, Individual] {
        let broker = Broker::lacking(&[Capability::Transactions]).await;
        broker.fill("in", ["a"]).await;
        let container = broker.container().ack_mode(mode).start(third_time_lucky).await.unwrap();
        assert_eq!(broker.texts("out", 3).await, ["1", "2", "3"], "{mode:?}");
        container.shutdown().await.unwrap();
        for name in ["in", "out", "DLQ.in"] {
            assert_eq!(broker.depth(name).await, 0, "{name} in {mode:?}");
        }
    }
}

#[tokio::test]
async fn a_message_that_always_fails_is_dead_lettered_and_the_next_is_handled() {
    let (broker, log) = (Broker::new().await, Log::default());
    broker.fill("in", ["bad", "good"]).await;
    let seen = log.clone();
    let _container = (broker.container().start(|message, _| async move {
        seen.add(message.text()?);
        if message.text()? == "bad" { Err("no".into()) } else { Ok(()) }
    }))
    .await
    .unwrap();
    assert_eq!(log.wait_for(5).await, ["bad", "bad", "bad", "bad", "good"]);
    assert_eq!(broker.texts("DLQ.in", 1).await, ["bad"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_pool_is_full_and_no_fuller_and_handles_each_message_once() {
    let shared = Source::shared("news", "readers").unwrap();
    for (source, to) in [(queue("in").into(), "in"), (shared, "topic:news")] {
        let broker = Broker::new().await;
        let (all_busy, running) = (Arc::new(Barrier::new(3)), Arc::new(AtomicUsize::new(0)));
        let most = Arc::new(AtomicUsize::new(0));
        let most_seen = most.clone();
        let container = Container::builder(broker.factory(), source)
            .concurrency(3)
            .start(|message, context| async move {
                most_seen.fetch_max(running.fetch_add(1, SeqCst) + 1, SeqCst);
                all_busy.wait().await;
                context.send(&queue("out"), message.to_message()).await?;
                running.fetch_sub(1, SeqCst);
                Ok(())
            })
            .await
            .unwrap();
        broker.fill(to, 10..40).await;
        let mut texts = broker.texts("out", 30).await;
        texts.sort();
        assert_eq!(texts, (10..40).map(|n| n.to_string()).collect::<Vec<_>>());
        container.shutdown().await.unwrap();
        assert_eq!((most.load(SeqCst), broker.depth("out").await), (3, 0));
    }
}

#[tokio::test]
async fn a_selector_leaves_other_messages_alone() {
    let (broker, log) = (Broker::new().await, Log::default());
    for region in ["us", "eu"] {
        broker.send("in", Message::text(region).with_property("region", region).unwrap()).await;
    }
    let (source, seen) = (Source::from(queue("in")).selector("region = 'eu'"), log.clone());
    let container = Container::builder(broker.factory(), source)
        .start(|message, _| async move {
            seen.add(message.text()?);
            Ok(())
        })
        .await
        .unwrap();
    assert_eq!(log.wait_for(1).await, ["eu"]);
    container.shutdown().await.unwrap();
    assert_eq!(broker.texts("in", 1).await, ["us"]);
}

#[tokio::test]
async fn records_change_with_the_message_or_not_at_all() {
    let broker = Broker::new().await;
    broker.fill("in", ["a", "b"]).await;
    let source = Source::from(queue("in")).processing_deadline(Duration::from_secs(600));
    let _container = Container::builder(broker.factory(), source)
        .start(|message, context| async move {
            context.extend_deadline(Duration::from_secs(900)).await?;
            let known = context.records("seen/").await?.into_iter().map(|(key, _)| key);
            context.send(&queue("out"), Message::text(known.collect::<String>())).await?;
            let key = format!("seen/{}{}", message.text()?, message.delivery_count());
            context.put_record(&key, "")?;
            if message.is_redelivered() { Ok(()) } else { Err("once more".into()) }
        })
        .await
        .unwrap();
    assert_eq!(broker.texts("out", 2).await, ["", "seen/a2"]);
}

#[tokio::test]
async fn a_context_that_outlives_its_call_is_refused() {
    let broker = Broker::new().await;
    broker.fill("in", ["a"]).await;
    let (keep, mut kept) = mpsc::channel(1);
    let container = (broker.container().ack_mode(AckMode::Auto))
        .start(|_, context| async move { Ok(keep.send(context).await?) })
        .await
        .unwrap();
    let context = soon(kept.recv()).await.unwrap();
    container.shutdown().await.unwrap();
    let error = context.send(&queue("out"), Message::empty()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::IllegalState);
    assert!(error.to_string().contains("handler has returned"), "{error}");
}
