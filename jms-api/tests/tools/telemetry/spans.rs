//! The names, kinds and attributes of spans.

use std::time::Duration;

use futures::StreamExt;
use jms_api::prelude::*;
use opentelemetry::trace::{SpanKind, Status};
use tracing::Instrument;

use super::{Exported, attribute};
use crate::container::support::{Broker, queue};

#[tokio::test]
async fn spans_follow_the_conventions_for_messaging() {
    let (spans, _guard) = Exported::begin();
    let connection = jms_api::connect("mem://?client-id=billing").await.unwrap();
    let session = connection.create_session(AckMode::Individual).await.unwrap();
    let source = Source::durable("news", "mine").unwrap();
    let producer = session.create_producer(source.destination()).await.unwrap();
    let mut consumer = session.create_consumer(source).await.unwrap();
    let sent = producer.send(Message::empty().with_correlation_id("chat")).await.unwrap();
    let delivery = consumer.receive().await.unwrap().unwrap();
    delivery.message().clone().traced(delivery.ack()).await.unwrap();

    for (name, operation_type, kind) in [
        ("send", "send", SpanKind::Producer),
        ("receive", "receive", SpanKind::Client),
        ("process", "process", SpanKind::Consumer),
        ("ack", "settle", SpanKind::Client),
    ] {
        let [span] = spans.named(&format!("{name} news")).await;
        let has = |key, value: &str| assert_eq!(attribute(&span, key).unwrap(), value, "{name}");
        assert_eq!((&span.span_kind, &span.status), (&kind, &Status::Unset));
        has("messaging.system", "jms");
        has("messaging.operation.name", name);
        has("messaging.operation.type", operation_type);
        has("messaging.destination.name", "news");
        has("messaging.message.id", &sent.message_id.to_string());
        assert_eq!(attribute(&span, "error.type"), None);
        if name == "receive" {
            has("messaging.client.id", "billing");
            has("messaging.destination.subscription.name", "mine");
            has("messaging.message.conversation_id", "chat");
        }
    }
}

#[tokio::test]
async fn every_way_to_receive_has_a_span_that_links_to_the_send() {
    let (spans, _guard) = Exported::begin();
    let broker = Broker::new().await;
    broker.fill("in", 0..5).await;
    let mut consumer = broker.consumer("in").await;
    consumer.try_receive().await.unwrap().into_delivery().unwrap();
    consumer.receive_body::<String>().await.unwrap().unwrap();
    consumer.receive_batch(2, Duration::ZERO).await.unwrap().unwrap();
    let session = broker.direct.create_session(AckMode::Individual).await.unwrap();
    let consumer = session.create_consumer(queue("in").into()).await.unwrap();
    consumer.into_stream().unwrap().next().await.unwrap().unwrap();

    let (sends, receives) =
        (spans.named::<5>("send in").await, spans.named::<4>("receive in").await);
    let links = receives.iter().flat_map(|span| span.links.iter());
    let linked: Vec<_> = links.map(|link| link.span_context.span_id()).collect();
    assert_eq!(linked, sends.map(|span| span.span_context.span_id()));
    assert_eq!(attribute(&receives[2], "messaging.batch.message_count").unwrap(), "2");
}

#[tokio::test]
async fn failures_have_a_type_and_temporary_destinations_no_name() {
    let (spans, _guard) = Exported::begin();
    let broker = Broker::new().await;
    let mut session = broker.direct.create_session(AckMode::Transacted).await.unwrap();
    let temporary = session.create_temporary_queue().await.unwrap();
    drop(session.create_producer(&temporary).await.unwrap().send(Message::empty()));
    session.commit().await.unwrap_err();

    let ([send], [commit]) = (spans.named("send").await, spans.named("commit").await);
    assert_eq!(attribute(&send, "messaging.destination.temporary").unwrap(), "true");
    assert_eq!(attribute(&send, "error.type").unwrap(), "cancelled");
    assert_eq!(attribute(&commit, "error.type").unwrap(), "TransactionRolledBack");
    assert!(
        matches!(commit.status, Status::Error { description } if description.contains("cancelled"))
    );

    broker.fill("in", ["a"]).await;
    let _listening = broker.consumer("in").await.listen(|delivery, _| async move {
        match delivery.delivery_count() {
            1 => Err("mine".into()),
            2 => Ok(delivery.bytes().map(drop)?),
            3 => panic!("as planned"),
            _ => Ok(()),
        }
    });
    let types = spans.named::<4>("process in").await.map(|span| attribute(&span, "error.type"));
    let expected = [Some("_OTHER"), Some("MessageFormat"), Some("panic"), None];
    assert_eq!(types.each_ref().map(Option::as_deref), expected);
}

#[tokio::test]
async fn a_pipelined_send_has_its_outcome_though_nobody_awaits_it() {
    let (spans, _guard) = Exported::begin();
    let connection = jms_api::connect("mem://?max-messages=1&send-timeout=1ms").await.unwrap();
    let session = connection.create_session(AckMode::Auto).await.unwrap();
    let producer = session.create_producer(&queue("in")).await.unwrap();
    let sent = producer.start_send(Message::empty()).await.unwrap().await.unwrap();
    drop(producer.start_send(Message::empty()).await.unwrap());
    producer.flush().await.unwrap_err();

    let [first, second] = spans.named("send in").await;
    assert_eq!(attribute(&first, "messaging.message.id").unwrap(), sent.message_id.to_string());
    assert_eq!(attribute(&second, "error.type").unwrap(), "ResourceAllocation");
}

#[tokio::test]
async fn sends_that_are_never_committed_are_warned_of_once() {
    let (spans, _guard) = Exported::begin();
    let connection = jms_api::connect("mem://").await.unwrap();
    for (ending, warnings) in [("close", 1), ("drop", 1), ("commit", 0), ("rollback", 0)] {
        let mut session = connection.create_session(AckMode::Transacted).await.unwrap();
        session.create_producer(&queue("q")).await.unwrap().send(Message::empty()).await.unwrap();
        let end = async move {
            match ending {
                "close" => session.close().await.unwrap(),
                "commit" => session.commit().await.unwrap(),
                "rollback" => session.rollback().await.unwrap(),
                _ => {}
            }
        };
        end.instrument(tracing::info_span!("ending", otel.name = format!("by {ending}"))).await;
        let [span] = spans.named(&format!("by {ending}")).await;
        let warned = span.events.iter().filter(|event| event.name.contains("without a commit"));
        assert_eq!(warned.count(), warnings, "{ending}");
    }
}
