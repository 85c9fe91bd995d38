//! Requestors and responders.

use std::time::Duration;

use futures::future::{join, join_all};
use jms_api::container::{Context, HandlerResult};
use jms_api::prelude::*;
use jms_api::property_names::DEAD_LETTER_REASON;
use jms_api::request::Requestor;
use jms_api::{Capability, ErrorKind, ReceivedMessage, Result};
use tokio::task::JoinHandle;

use crate::container::support::{Broker, Log, queue, soon, started, until};

async fn shout(request: ReceivedMessage, _: Context) -> HandlerResult<Message> {
    Ok(Message::text(request.text()?.to_uppercase()))
}

async fn ask(requestor: &Requestor, text: impl ToString) -> Result<String> {
    Ok(requestor.request(Message::text(text.to_string())).await?.text()?.to_owned())
}

fn ask_aside(requestor: &Requestor, text: &'static str) -> JoinHandle<Result<String>> {
    let requestor = requestor.clone();
    tokio::spawn(async move { ask(&requestor, text).await })
}

/// Plays a responder that is not ours.
async fn answer(broker: &Broker, request: &ReceivedMessage, correlation: &str, text: &str) {
    let reply = Message::text(text).with_correlation_id(correlation);
    broker.send(&request.reply_to().unwrap().to_string(), reply).await;
}

async fn echo(broker: &Broker, request: &ReceivedMessage) {
    answer(broker, request, request.correlation_id().unwrap(), request.text().unwrap()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn tasks_share_a_requestor_and_each_gets_its_own_reply() {
    use Capability::*;
    for lacking in [&[][..], &[Transactions, RedeliveryControl, TimeToLive]] {
        let broker = Broker::lacking(lacking).await;
        let double = |n: u32, _| async move { Ok(n * 2) };
        let _responder = broker.container().concurrency(4).respond_typed(double).await.unwrap();
        let connection = started(&*broker.factory()).await;
        let builder = Requestor::builder(&queue("in")).max_in_flight(16);
        let requestor = builder.open(&*connection).await.unwrap();
        let tasks = (0..100).map(|n| {
            let requestor = requestor.clone();
            tokio::spawn(async move { requestor.request_typed::<u32>(&n).await.unwrap() })
        });
        let replies: Vec<u32> = join_all(tasks).await.into_iter().map(Result::unwrap).collect();
        assert_eq!(replies, (0..100).map(|n| n * 2).collect::<Vec<_>>());
        let error = requestor.request_typed::<String>(&1).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::MessageFormat);
    }
}

#[tokio::test]
async fn replies_match_in_any_order_and_by_either_convention() {
    let broker = Broker::new().await;
    let requestor = Requestor::new(&*broker.direct, &queue("in")).await.unwrap();
    let responder = async {
        let (first, second) = (broker.next("in").await, broker.next("in").await);
        for stray in ["", "nobody's", "ID:nobody's"] {
            answer(&broker, &first, stray, "stray").await;
        }
        answer(&broker, &second, &second.message_id().to_string(), "by message id").await;
        answer(&broker, &first, first.correlation_id().unwrap(), "by correlation id").await;
    };
    let ((first, second), ()) = join(join(ask(&requestor, 1), ask(&requestor, 2)), responder).await;
    assert_eq!([first.unwrap(), second.unwrap()], ["by correlation id", "by message id"]);
}

#[tokio::test(start_paused = true)]
async fn a_reply_by_message_id_may_overtake_the_confirmation_of_its_request() {
    let broker = Broker::new().await;
    let requestor =
        Requestor::new(&*started(&*broker.factory()).await, &queue("in")).await.unwrap();
    let mut asking = Box::pin(ask(&requestor, "a"));
    assert!(futures::poll!(&mut asking).is_pending());
    let request = broker.next("in").await;
    answer(&broker, &request, &request.message_id().to_string(), "early").await;
    // On a paused clock, this lasts until nothing else can run.
    tokio::time::sleep(Duration::from_millis(1)).await;
    assert_eq!(asking.await.unwrap(), "early");
}

#[tokio::test(start_paused = true)]
async fn requests_are_bounded_and_one_that_is_cancelled_frees_its_place() {
    let broker = Broker::new().await;
    let builder = Requestor::builder(&queue("in")).max_in_flight(1);
    let requestor = builder.open(&*broker.direct).await.unwrap();
    let (first, second) = (ask_aside(&requestor, "a"), ask_aside(&requestor, "b"));
    tokio::time::sleep(Duration::from_millis(1)).await;
    assert_eq!(broker.depth("in").await, 1);
    first.abort();
    for _ in 0..2 {
        echo(&broker, &broker.next("in").await).await;
    }
    assert_eq!(second.await.unwrap().unwrap(), "b");
}

#[tokio::test(start_paused = true)]
async fn a_request_times_out_and_its_late_reply_is_dropped() {
    let broker = Broker::new().await;
    let builder = Requestor::builder(&queue("in")).timeout(Duration::from_secs(600));
    let requestor = builder.clone().open(&*broker.direct).await.unwrap();
    let (asked, late) = tokio::join!(ask(&requestor, "late"), broker.next("in"));
    let error = asked.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::DeadlineExceeded);
    assert!(error.to_string().contains("queue:in within 10m"), "{error}");

    assert_eq!(late.headers().expiration - late.headers().timestamp, 600_000);
    let next = ask_aside(&requestor, "next");
    echo(&broker, &late).await;
    echo(&broker, &broker.next("in").await).await;
    assert_eq!(next.await.unwrap().unwrap(), "next");

    let lasting = builder.expire_requests(false).open(&*broker.direct).await.unwrap();
    let error = lasting.request_within(Message::empty(), Duration::from_secs(1)).await.unwrap_err();
    assert!(error.to_string().contains("within 1s"), "{error}");
    assert_eq!(broker.next("in").await.headers().expiration, 0);
}

#[tokio::test]
async fn a_requestor_takes_any_session_but_a_transacted_one() {
    let broker = Broker::lacking(&[Capability::TimeToLive]).await;
    let _responder = broker.container().respond(shout).await.unwrap();
    let connection = started(&*broker.factory()).await;
    let open = async |mode| {
        let session = connection.create_session(mode).await.unwrap();
        Requestor::builder(&queue("in")).open_on(session).await
    };
    for mode in [AckMode::Auto, AckMode::DupsOk, AckMode::Client, AckMode::Individual] {
        let requestor = open(mode).await.unwrap();
        assert_eq!(
            [ask(&requestor, "a").await.unwrap(), ask(&requestor, "b").await.unwrap()],
            ["A", "B"]
        );
        requestor.close().await.unwrap();
    }
    let error = open(AckMode::Transacted).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::IllegalState);
    assert!(error.to_string().contains("transacted"), "{error}");
}

#[tokio::test]
async fn bad_settings_are_refused() {
    let (broker, builder) = (Broker::new().await, Requestor::builder(&queue("in")));
    for (builder, kind) in [
        (builder.clone().timeout(Duration::ZERO), ErrorKind::InvalidConfiguration),
        (builder.clone().max_in_flight(0), ErrorKind::InvalidConfiguration),
        (builder.max_in_flight(usize::MAX), ErrorKind::InvalidConfiguration),
        (Requestor::builder(&"topic:a.*".parse().unwrap()), ErrorKind::InvalidDestination),
    ] {
        assert_eq!(builder.open(&*broker.direct).await.unwrap_err().kind(), kind);
    }
}

#[tokio::test]
async fn requests_fail_at_once_when_the_connection_is_lost_or_closed() {
    for kind in [ErrorKind::ConnectionLost, ErrorKind::IllegalState] {
        let broker = Broker::new().await;
        let connection = started(&*broker.factory()).await;
        let builder = Requestor::builder(&queue("in")).timeout(Duration::MAX);
        let requestor = builder.open(&*connection).await.unwrap();
        let waiting = ask_aside(&requestor, "a");
        broker.next("in").await;
        // A round trip, behind the confirmation of the request.
        connection.create_session(AckMode::Auto).await.unwrap();
        match kind {
            ErrorKind::ConnectionLost => broker.go_down(kind),
            _ => connection.close().await.unwrap(),
        }
        let error = soon(waiting).await.unwrap().unwrap_err();
        assert_eq!((error.kind(), error.is_retryable()), (kind, false), "{error}");
        assert_eq!(soon(ask(&requestor, "b")).await.unwrap_err().kind(), kind);
    }
}

#[tokio::test]
async fn an_interruption_fails_what_is_in_flight_and_later_requests_work() {
    let broker = Broker::new().await;
    let connection = started(&*broker.restoring_factory()).await;
    let builder = Requestor::builder(&queue("in")).timeout(Duration::MAX);
    let requestor = builder.open(&*connection).await.unwrap();
    let waiting = ask_aside(&requestor, "a");
    broker.next("in").await;
    connection.create_session(AckMode::Auto).await.unwrap();
    broker.go_down(ErrorKind::ConnectionLost);
    assert_eq!(soon(waiting).await.unwrap().unwrap_err().kind(), ErrorKind::Interrupted);

    let later = ask_aside(&requestor, "b");
    broker.come_up();
    let _responder = broker.container().respond(shout).await.unwrap();
    assert_eq!(soon(later).await.unwrap().unwrap(), "B");
}

#[tokio::test]
async fn closing_fails_what_is_in_flight_and_deletes_the_reply_queue() {
    let broker = Broker::new().await;
    let requestor = Requestor::new(&*broker.direct, &queue("in")).await.unwrap();
    let waiting = ask_aside(&requestor, "a");
    let request = broker.next("in").await;
    requestor.close().await.unwrap();
    requestor.close().await.unwrap();
    assert_eq!(waiting.await.unwrap().unwrap_err().kind(), ErrorKind::IllegalState);
    let session = broker.direct.create_session(AckMode::Auto).await.unwrap();
    let producer = session.create_producer(request.reply_to().unwrap()).await.unwrap();
    let error = producer.send(Message::empty()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidDestination);
}

#[tokio::test]
async fn a_responder_follows_the_conventions_of_other_requestors() {
    let broker = Broker::new().await;
    let double = |n: u32, _| async move { Ok(n * 2) };
    let _responder = broker.container().respond_typed(double).await.unwrap();
    let request = Message::text("21").with_reply_to(queue("replies"));

    let sent = broker.send("in", request.clone()).await;
    let reply = broker.next("replies").await;
    assert_eq!(reply.correlation_id().unwrap(), sent.message_id.to_string());
    assert_eq!(reply.text().unwrap(), "42");

    broker.send("in", request.with_correlation_id("mine")).await;
    assert_eq!(broker.next("replies").await.correlation_id(), Some("mine"));
}

#[tokio::test]
async fn a_request_that_cannot_be_answered_is_dead_lettered_with_the_reason() {
    for lacking in [&[][..], &[Capability::RedeliveryControl], &[Capability::Transactions]] {
        let broker = Broker::lacking(lacking).await;
        let _responder = broker.container().respond(shout).await.unwrap();
        let to_pattern = Message::text("a").with_reply_to("topic:a.*".parse().unwrap());
        for (request, mention) in [(Message::text("a"), "no JMSReplyTo"), (to_pattern, "pattern")] {
            broker.send("in", request).await;
            let reason = broker.next("DLQ.in").await.property::<String>(DEAD_LETTER_REASON);
            assert!(reason.clone().unwrap().unwrap().contains(mention), "{reason:?}");
        }
    }
}

#[tokio::test]
async fn a_requestor_that_has_gone_holds_up_nobody_and_its_requests_are_carried_out() {
    for (lacking, calls) in [(&[][..], "aabcd"), (&[Capability::Transactions], "abcd")] {
        let (broker, log) = (Broker::lacking(lacking).await, Log::default());
        let session = broker.direct.create_session(AckMode::Auto).await.unwrap();
        let gone = session.create_temporary_queue().await.unwrap();
        session.delete_temporary(&gone).await.unwrap();
        for text in ["a", "b", "c"] {
            broker.send("in", Message::text(text).with_reply_to(gone.clone())).await;
        }
        let seen = log.clone();
        let responder = (broker.container().respond(|request, context| async move {
            seen.add(request.text()?);
            context.send(&queue("out"), request.to_message()).await?;
            shout(request, context).await
        }))
        .await
        .unwrap();
        let requestor = Requestor::new(&*broker.direct, &queue("in")).await.unwrap();
        assert_eq!(ask(&requestor, "d").await.unwrap(), "D");
        responder.shutdown().await.unwrap();
        assert_eq!(log.entries().concat(), calls);
        assert_eq!(broker.texts("out", 4).await, ["a", "b", "c", "d"]);
        for name in ["in", "out", "DLQ.in"] {
            assert_eq!(broker.depth(name).await, 0, "{name}");
        }
    }
}

#[tokio::test]
async fn a_responder_that_is_cut_off_midway_still_answers() {
    let (broker, log) = (Broker::new().await, Log::default());
    let (cutter, seen) = (broker.clone(), log.clone());
    let _responder = (broker.container().respond(|request, context| async move {
        seen.add(request.delivery_count());
        if !request.is_redelivered() {
            cutter.go_down(ErrorKind::ConnectionLost);
        }
        shout(request, context).await
    }))
    .await
    .unwrap();
    let requestor = Requestor::new(&*broker.direct, &queue("in")).await.unwrap();
    let waiting = ask_aside(&requestor, "a");
    until(|| broker.refusals() > 0).await;
    broker.come_up();
    assert_eq!(waiting.await.unwrap().unwrap(), "A");
    assert_eq!(log.entries(), ["1", "2"]);
}

#[tokio::test]
async fn a_reply_commits_with_its_request_on_a_late_delivery_too() {
    let broker = Broker::new().await;
    let session = broker.direct.create_session(AckMode::Auto).await.unwrap();
    let replies = session.create_temporary_queue().await.unwrap();
    let mut requestor = session.create_consumer((&replies).into()).await.unwrap();
    let responder = (broker.container().respond(|request, context| async move {
        if request.delivery_count() < 3 {
            return Err("not yet".into());
        }
        shout(request, context).await
    }))
    .await
    .unwrap();
    broker.go_down_after_a_commit();
    broker.send("in", Message::text("a").with_reply_to(replies)).await;
    assert_eq!(soon(requestor.receive()).await.unwrap().unwrap().text().unwrap(), "A");
    drop(responder);
    assert!(requestor.try_receive().await.unwrap().into_delivery().is_none());
}

#[tokio::test]
async fn a_late_request_whose_requestor_has_gone_is_carried_out_by_a_responder_that_is_new_to_it() {
    let broker = Broker::new().await;
    let session = broker.direct.create_session(AckMode::Individual).await.unwrap();
    let gone = session.create_temporary_queue().await.unwrap();
    session.delete_temporary(&gone).await.unwrap();
    broker.send("in", Message::text("a").with_reply_to(gone)).await;
    let mut other = session.create_consumer(queue("in").into()).await.unwrap();
    for _ in 0..3 {
        soon(other.receive()).await.unwrap().unwrap().retry().await.unwrap();
    }
    let responder = broker.container().respond(|request, context| async move {
        context.send(&queue("out"), request.to_message()).await?;
        shout(request, context).await
    });
    let _responder = responder.await.unwrap();
    assert_eq!(broker.texts("out", 1).await, ["a"]);
}
