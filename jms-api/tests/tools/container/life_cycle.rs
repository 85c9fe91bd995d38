//! Starting, the hooks, and shutting down.

use std::sync::Arc;
use std::time::Duration;

use jms_api::container::{Container, Context, Handler, HandlerResult};
use jms_api::prelude::*;
use jms_api::{Capability, ConnectionOptions, ErrorKind, ReceivedMessage, async_trait};
use tokio::sync::Semaphore;

use super::support::{Broker, Log, queue, soon, until};

/// Logs its life. It panics at the first `panic`, and never ends `hang`.
pub(super) struct Bean {
    number: usize,
    log: Log,
    fails_to_create: bool,
}

/// Makes beans numbered from 1.
pub(super) fn beans(log: &Log, failing: &'static [usize]) -> impl FnMut() -> Bean + use<> {
    let (log, mut number) = (log.clone(), 0);
    move || {
        number += 1;
        Bean { number, log: log.clone(), fails_to_create: failing.contains(&number) }
    }
}

#[async_trait]
impl Handler for Bean {
    async fn create(&mut self) -> HandlerResult {
        if self.fails_to_create {
            return Err("the database is away".into());
        }
        self.log.add(format!("{} create", self.number));
        Ok(())
    }

    async fn handle(&mut self, message: ReceivedMessage, context: Context) -> HandlerResult {
        context.send(&queue("out"), message.to_message()).await?;
        self.log.add(format!("{} {}", self.number, message.text()?));
        match message.text()? {
            "panic" if !message.is_redelivered() => panic!("as asked"),
            "hang" => std::future::pending().await,
            _ => Ok(()),
        }
    }

    async fn remove(&mut self) {
        self.log.add(format!("{} remove", self.number));
    }
}

#[tokio::test]
async fn each_worker_has_one_handler_from_start_to_shutdown() {
    let (broker, log) = (Broker::new().await, Log::default());
    let container = broker.container().concurrency(2).start_with(beans(&log, &[])).await.unwrap();
    assert_eq!(log.entries(), ["1 create", "2 create"]);
    container.shutdown().await.unwrap();
    assert_eq!(log.entries()[2..], ["1 remove", "2 remove"]);
}

#[tokio::test]
async fn a_handler_that_panics_is_replaced_without_costing_a_delivery() {
    let (broker, log) = (Broker::new().await, Log::default());
    broker.fill("in", ["panic"]).await;
    let container = broker.container().start_with(beans(&log, &[2, 3, 4, 5])).await.unwrap();
    assert_eq!(broker.texts("out", 1).await, ["panic"]);
    container.shutdown().await.unwrap();
    assert_eq!(log.entries(), ["1 create", "1 panic", "6 create", "6 panic", "6 remove"]);
}

#[tokio::test]
async fn a_create_hook_that_fails_fails_the_start_before_any_delivery() {
    let (broker, log) = (Broker::new().await, Log::default());
    broker.fill("in", ["a"]).await;
    let error = broker.container().concurrency(2).start_with(beans(&log, &[2])).await.unwrap_err();
    assert!(error.to_string().contains("the database is away"), "{error}");
    assert_eq!(log.entries(), ["1 create", "1 remove"]);
    assert_eq!(broker.next("in").await.delivery_count(), 1);
}

#[tokio::test]
async fn a_bad_configuration_fails_the_start_and_names_its_cause() {
    use ErrorKind::*;
    let broker = Broker::lacking(&[Capability::SharedSubscriptions]).await;
    let session = broker.direct.create_session(AckMode::Auto).await.unwrap();
    let temporary = session.create_temporary_queue().await.unwrap();
    let (orders, news) = (Source::queue("in").unwrap(), Source::topic("news").unwrap());
    let durable = Source::durable("news", "mine").unwrap();
    for (source, workers, kind, mention) in [
        (orders.clone(), 0, InvalidConfiguration, "concurrency of 0"),
        (orders.clone(), usize::MAX, InvalidConfiguration, "out of range"),
        (news, 2, InvalidConfiguration, "Source::shared"),
        (durable.clone(), 2, InvalidConfiguration, "Source::shared_durable"),
        (temporary.into(), 1, InvalidConfiguration, "only the connection"),
        (durable, 1, IllegalState, "client id"),
        (orders.selector("region ="), 1, InvalidSelector, "column"),
        (Source::shared("news", "ours").unwrap(), 2, Unsupported, "shared subscriptions"),
    ] {
        let builder = Container::builder(broker.factory(), source).concurrency(workers);
        let error = builder.start(|_, _| async { Ok(()) }).await.unwrap_err();
        assert_eq!(error.kind(), kind, "{error}");
        assert!(error.to_string().contains(mention), "{error}");
    }
    broker.go_down(ConnectionLost);
    let error = broker.container().start(|_, _| async { Ok(()) }).await.unwrap_err();
    assert_eq!((error.kind(), broker.refusals()), (ConnectionLost, 1));
}

#[tokio::test]
async fn shutdown_lets_running_handlers_commit_and_takes_no_more() {
    let (broker, log) = (Broker::new().await, Log::default());
    broker.fill("in", ["a", "b", "c"]).await;
    let gate = Arc::new(Semaphore::new(0));
    let (seen, passage) = (log.clone(), gate.clone());
    let container = (broker.container().concurrency(2))
        .start(|message, context| async move {
            seen.add(message.text()?);
            drop(passage.acquire().await?);
            context.send(&queue("out"), message.to_message()).await?;
            Ok(())
        })
        .await
        .unwrap();
    log.wait_for(2).await;
    let mut shutdown = Box::pin(container.shutdown());
    assert!(futures::poll!(&mut shutdown).is_pending());
    gate.add_permits(2);
    soon(shutdown).await.unwrap();
    assert_eq!((broker.depth("out").await, log.entries().len()), (2, 2));
    let left = broker.next("in").await;
    assert_eq!((left.text().unwrap(), left.delivery_count()), ("c", 1));
}

#[tokio::test(start_paused = true)]
async fn a_bounded_shutdown_cancels_a_handler_that_hangs_and_loses_nothing() {
    for mode in [AckMode::Transacted, AckMode::Auto, AckMode::Client, AckMode::Individual] {
        let (broker, log) = (Broker::new().await, Log::default());
        broker.fill("in", ["hang"]).await;
        let container =
            broker.container().ack_mode(mode).start_with(beans(&log, &[])).await.unwrap();
        log.wait_for(2).await;
        let error = container.shutdown_within(Duration::from_secs(3)).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::DeadlineExceeded);
        assert!(error.to_string().contains("within 3s, so 1 of its handlers"), "{error}");
        assert_eq!(log.entries(), ["1 create", "1 hang", "1 remove"]);
        assert_eq!(broker.next("in").await.delivery_count(), 2, "{mode:?}");
        assert_eq!(broker.depth("out").await, u64::from(mode != AckMode::Transacted));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shutdown_with_no_time_at_all_touches_no_other_message() {
    let (broker, log) = (Broker::new().await, Log::default());
    broker.fill("in", ["hang", "next"]).await;
    let container = broker.container().start_with(beans(&log, &[])).await.unwrap();
    log.wait_for(2).await;
    container.shutdown_within(Duration::ZERO).await.unwrap_err();
    let mut counts = Vec::new();
    for _ in 0..2 {
        let message = broker.next("in").await;
        counts.push((message.text().unwrap().to_owned(), message.delivery_count()));
    }
    counts.sort();
    assert_eq!(counts, [("hang".into(), 2), ("next".into(), 1)]);
}

#[tokio::test]
async fn dropping_a_container_shuts_it_down_and_frees_its_client_id() {
    let (broker, log) = (Broker::new().await, Log::default());
    let builder = Container::builder(broker.factory(), Source::durable("news", "mine").unwrap())
        .connection(ConnectionOptions::new().client_id("reader"));
    drop(builder.clone().start_with(beans(&log, &[])).await.unwrap());
    until(|| log.entries() == ["1 create", "1 remove"]).await;
    broker.fill("topic:news", ["missed"]).await;
    let _again = builder.start_with(beans(&log, &[])).await.unwrap();
    assert_eq!(broker.texts("out", 1).await, ["missed"]);
}
