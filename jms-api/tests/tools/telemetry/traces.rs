//! `traceparent`, from a sender to a handler and on.

use jms_api::container::{Context, HandlerResult};
use jms_api::prelude::*;
use jms_api::property_names::{TRACEPARENT, TRACESTATE};
use jms_api::{PropertyValue, ReceivedMessage};
use opentelemetry::trace::SpanId;
use opentelemetry_sdk::trace::SpanData;
use tracing::Instrument;

use super::{Exported, subscribe};
use crate::container::support::{Broker, queue};

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const SPAN: &str = "b7ad6b7169203331";

async fn pass_on(_: ReceivedMessage, context: Context) -> HandlerResult {
    Ok(context.send(&queue("out"), Message::empty()).await.map(drop)?)
}

fn carrying(traceparent: impl Into<PropertyValue>) -> Message {
    let message = Message::empty().with_property(TRACESTATE, "vendor=1").unwrap();
    message.with_property(TRACEPARENT, traceparent).unwrap()
}

fn context_in(message: &ReceivedMessage) -> [Option<String>; 2] {
    [TRACEPARENT, TRACESTATE].map(|name| message.property(name).unwrap())
}

fn traceparent_of(span: &SpanData) -> String {
    format!("00-{}-{}-01", span.span_context.trace_id(), span.span_context.span_id())
}

#[tokio::test]
async fn a_trace_goes_from_sender_to_handler_to_what_the_handler_sends() {
    let (spans, _guard) = Exported::begin();
    let broker = Broker::new().await;
    let _container = broker.container().start(pass_on).await.unwrap();
    broker.fill("in", ["a"]).instrument(tracing::info_span!("checkout")).await;
    let passed_on = broker.next("out").await;

    for (parent, child) in [
        ("checkout", "send in"),
        ("send in", "process in"),
        ("process in", "send out"),
        ("process in", "commit"),
    ] {
        let ([parent], [child]) = (spans.named(parent).await, spans.named(child).await);
        assert_eq!(child.parent_span_id, parent.span_context.span_id(), "{}", child.name);
        assert_eq!(child.span_context.trace_id(), parent.span_context.trace_id());
    }
    let [send] = spans.named("send out").await;
    assert_eq!(context_in(&passed_on), [Some(traceparent_of(&send)), None]);
}

#[tokio::test]
async fn a_foreign_context_is_continued_with_its_state_and_its_sampling() {
    let (spans, _guard) = Exported::begin();
    let broker = Broker::new().await;
    let _container = broker.container().start(pass_on).await.unwrap();
    for (version, flags, rest) in [("00", "01", ""), ("00", "00", ""), ("01", "01", "-more")] {
        broker.send("in", carrying(format!("{version}-{TRACE}-{SPAN}-{flags}{rest}"))).await;
        let [parent, state] = context_in(&broker.next("out").await).map(Option::unwrap);
        assert!(parent.starts_with(&format!("00-{TRACE}-")) && !parent.contains(SPAN), "{parent}");
        assert!(parent.ends_with(flags), "{parent}");
        assert_eq!(state, "vendor=1");
    }
    for sampled in spans.named::<2>("process in").await {
        assert_eq!(sampled.parent_span_id.to_string(), SPAN);
    }
}

#[tokio::test]
async fn a_malformed_traceparent_is_ignored() {
    let broker = Broker::new().await;
    let malformed: [PropertyValue; 11] = [
        7.into(),
        "".into(),
        "é-é-é-é".into(),
        format!("00-{TRACE}-{SPAN}").into(),
        format!("00-{TRACE}-{SPAN}-01-more").into(),
        format!("ff-{TRACE}-{SPAN}-01").into(),
        format!("00-{TRACE}-{SPAN}-+1").into(),
        format!("00-{TRACE}0-{SPAN}-01").into(),
        format!("00-{}-{SPAN}-01", TRACE.to_uppercase()).into(),
        format!("00-{:032}-{SPAN}-01", 0).into(),
        format!("00-{TRACE}-{:016}-01", 0).into(),
    ];
    for value in malformed {
        broker.send("in", carrying(value)).await;
    }
    let (spans, _guard) = Exported::begin();
    let _container = broker.container().start(pass_on).await.unwrap();
    for process in spans.named::<11>("process in").await {
        assert_eq!(process.parent_span_id, SpanId::INVALID);
        assert_eq!(super::attribute(&process, "traceparent"), None);
    }
    assert_eq!(broker.depth("out").await, 11);

    broker.send("other", carrying("rubbish")).await;
    let [send] = spans.named("send other").await;
    assert_eq!(context_in(&broker.next("other").await), [Some(traceparent_of(&send)), None]);
}

#[tokio::test]
async fn where_spans_have_no_ids_the_context_passes_through_unchanged() {
    let _guard = subscribe(tracing_subscriber::registry());
    let broker = Broker::new().await;
    let _container = broker.container().start(pass_on).await.unwrap();
    let traceparent = format!("00-{TRACE}-{SPAN}-01");
    broker.send("in", carrying(traceparent.clone())).await;
    assert_eq!(context_in(&broker.next("out").await), [Some(traceparent), Some("vendor=1".into())]);
    broker.fill("in", ["untraced"]).await;
    assert_eq!(context_in(&broker.next("out").await), [None, None]);
}

#[tokio::test]
async fn a_message_that_is_full_or_forwarded_goes_as_it_is() {
    let (_spans, _guard) = Exported::begin();
    let connection =
        jms_api::connect("mem://?max-message-size=100&max-properties=1").await.unwrap();
    let session = connection.create_session(AckMode::Auto).await.unwrap();
    let producer = session.create_producer(&queue("in")).await.unwrap();
    let mut consumer = session.create_consumer(queue("in").into()).await.unwrap();
    let mut round_trip = async |message: Message, options| {
        producer.send_with(message.clone(), options).await.unwrap();
        let delivery = consumer.receive().await.unwrap().unwrap();
        (delivery.to_message() == message, delivery.headers().clone())
    };
    let (is_unchanged, headers) = round_trip(Message::empty(), SendOptions::new()).await;
    assert!(!is_unchanged);
    assert!(round_trip(Message::empty(), SendOptions::new().forward(&headers)).await.0);
    assert!(round_trip(Message::text("x".repeat(99)), SendOptions::new()).await.0);
    assert!(
        round_trip(Message::empty().with_property("a", 1).unwrap(), SendOptions::new()).await.0
    );
}
