//! What a bridge forwards, and what it refuses.

mod failures;
mod rig;

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jms_api::Capability::*;
use jms_api::backend::{Command, Dedup};
use jms_api::prelude::*;
use jms_api::property_names::{DEAD_LETTER_ORIGIN, DEAD_LETTER_REASON};
use jms_api::{Capability, ErrorKind, MapBody};

use self::rig::{Broker, Verdict, Wire, bridge, route, run, until};

const HOUR: Duration = Duration::from_secs(3600);

async fn pair() -> (Broker, Broker) {
    (Broker::new("").await, Broker::new("").await)
}

fn urgent() -> SendOptions {
    SendOptions::new().priority(jms_api::Priority::HIGHEST)
}

#[tokio::test]
async fn a_message_arrives_as_it_was_sent() {
    let (local, remote) = (Broker::new("app-id=shop").await, Broker::new("app-id=other").await);
    let labelled = Message::text("a").with_property("qty", 3).unwrap().with_group("g");
    let reply_to = Destination::queue("replies").unwrap();
    for (message, options) in [
        (labelled.with_type("order").with_correlation_id("c").with_reply_to(reply_to), urgent()),
        (Message::bytes(vec![0, 255]), SendOptions::new().time_to_live(HOUR)),
        (Message::map(MapBody::new()), SendOptions::new().non_persistent()),
        (Message::object(&[1, 2]).unwrap(), SendOptions::new()),
        (Message::empty(), SendOptions::new()),
    ] {
        local.send("in", message, options).await;
    }
    let mut browser = local.session().await.create_browser(&"in".parse().unwrap()).await.unwrap();
    let mut sent = Vec::new();
    while let Some(message) = browser.next().await.unwrap() {
        sent.push(message);
    }

    assert_eq!(run(bridge(&local.factory, &remote.factory)).await.unwrap().forwarded, 5);
    let arrived = remote.drain("out").await;
    assert_eq!(arrived.len(), 5);
    for (sent, arrived) in sent.iter().zip(arrived) {
        let mut headers = sent.headers().clone();
        headers.destination = Destination::queue("out").unwrap();
        assert_eq!((arrived.headers(), arrived.to_message()), (&headers, sent.to_message()));
    }
    assert!(local.drain("in").await.is_empty());
}

#[tokio::test]
async fn a_plainer_target_gets_as_much_as_it_can_carry() {
    use Capability::Priority;

    for lacks in [&[Forwarding][..], &[Priority, TimeToLive], &[Forwarding, Priority, TimeToLive]] {
        let (local, remote) = pair().await;
        let options = urgent().time_to_live(HOUR).non_persistent();
        let sent = local.send("in", Message::text("a"), options).await;
        run(bridge(&local.factory, &remote.lacking(lacks))).await.unwrap();

        let [arrived] = &remote.drain("out").await[..] else { panic!("not one message") };
        let arrived = arrived.headers();
        assert_eq!(arrived.message_id != sent.message_id, lacks.contains(&Forwarding));
        assert_eq!(arrived.priority.level(), if lacks.contains(&Priority) { 4 } else { 9 });
        assert_eq!(arrived.expiration >= sent.expiration, !lacks.contains(&TimeToLive));
        assert_eq!(arrived.expiration == 0, lacks.contains(&TimeToLive));
        assert_eq!(arrived.delivery_mode, DeliveryMode::NonPersistent);
    }
}

#[tokio::test]
async fn many_messages_share_a_commit_and_one_stream_of_numbers() {
    let (local, remote) = pair().await;
    local.send_texts("in", 0..2000).await;
    let commits = Arc::new(Mutex::new(Vec::new()));
    let seen = commits.clone();
    let wire = Wire::new(move |command| {
        assert!(!matches!(command, Command::Send { .. }));
        if let Command::Commit(commit) = command {
            seen.lock().unwrap().push(commit.sends.clone());
        }
        Verdict::Pass
    });
    let counters = run(bridge(&local.factory, &remote.through(&wire, &[]))).await.unwrap();
    assert_eq!((counters.forwarded, counters.batches, counters.retries), (2000, 4, 0));
    assert!(remote.drain_texts("out").await.into_iter().eq((0..2000).map(|n| n.to_string())));
    assert_eq!(local.record_count().await, 0);

    // Numbers with no gaps take the target the same memory however many there are.
    let (commits, mut streams) = (commits.lock().unwrap(), HashSet::new());
    assert_eq!(commits.len(), 4);
    for (expected, send) in (1..).zip(commits.iter().flatten()) {
        let Some(Dedup::Sequence { stream, number }) = send.dedup.as_deref() else { panic!() };
        assert_eq!(*number, expected);
        streams.insert(stream);
    }
    assert_eq!(streams.len(), 1);
}

#[tokio::test]
async fn a_message_that_is_put_in_again_is_forwarded_again() {
    for lacks in [&[][..], &[KeyedRecords]] {
        let (local, remote) = pair().await;
        let headers = local.send("in", Message::text("a"), SendOptions::new()).await;
        for _ in 0..2 {
            run(bridge(&local.lacking(lacks), &remote.factory)).await.unwrap();
            assert_eq!(remote.drain_texts("out").await, ["a"]);
            local.send("in", Message::text("a"), SendOptions::new().forward(&headers)).await;
            // Flagged, as whatever is near the head of a queue is after a crash.
            let connection = local.factory.create_connection().await.unwrap();
            connection.start().await.unwrap();
            let session = connection.create_session(AckMode::Client).await.unwrap();
            let mut consumer = session.create_consumer(Source::queue("in").unwrap()).await.unwrap();
            consumer.receive().await.unwrap().unwrap().retry().await.unwrap();
        }
    }
}

#[tokio::test]
async fn a_subscription_collects_what_it_selects_while_the_target_is_down() {
    let (local, remote) = pair().await;
    let wire = Wire::new(|_| Verdict::Pass);
    wire.set_down(true);
    let source = Source::durable("prices.>", "relay").unwrap().selector("JMSPriority = 9");
    let relay = route(&local.factory, source, &remote.through(&wire, &[]), "out").client_id("me");
    let running = relay.clone().start().unwrap();
    running.ready().await.unwrap();
    local.send("topic:prices.gold", Message::text("while down"), urgent()).await;
    local.send_texts("topic:prices.gold", ["unselected"]).await;
    assert_eq!(running.shutdown().await.unwrap().forwarded, 0);
    local.send("topic:prices.tin", Message::text("while stopped"), urgent()).await;

    wire.set_down(false);
    run(relay).await.unwrap();
    assert_eq!(remote.drain_texts("out").await, ["while down", "while stopped"]);
}

#[tokio::test]
async fn what_the_target_refuses_is_dead_lettered_and_the_rest_passes() {
    let source_lacks = [&[][..], &[RedeliveryControl], &[RedeliveryControl, Transactions]];
    let target_lacks = [&[MessageGroups][..], &[MessageGroups, Transactions]];
    for (here, there) in source_lacks.iter().flat_map(|here| target_lacks.map(|one| (here, one))) {
        let (local, remote) = (Broker::new("").await, Broker::new("max-message-size=100").await);
        local.send_texts("in", ["a", &"x".repeat(20_000), "b"]).await;
        let grouped =
            local.send("in", Message::text("g").with_group("g"), SendOptions::new()).await;
        local.send_texts("in", ["c"]).await;

        let counters = run(bridge(&local.lacking(here), &remote.lacking(there))).await.unwrap();
        assert_eq!((counters.forwarded, counters.dead_lettered), (3, 2));
        assert_eq!(remote.drain_texts("out").await, ["a", "b", "c"]);
        assert!(local.drain("in").await.is_empty());
        let dead = local.drain("DLQ.in").await;
        assert_eq!(
            (dead[0].text().unwrap().len(), dead[1].message_id()),
            (20_000, &grouped.message_id)
        );
        for (message, cause) in dead.iter().zip(["max-message-size", "message groups"]) {
            let property = |name| message.property::<String>(name).unwrap().unwrap();
            assert!(property(DEAD_LETTER_REASON).contains(cause));
            assert_eq!(property(DEAD_LETTER_ORIGIN), "queue:in");
        }
    }
}

#[tokio::test]
async fn a_batch_that_is_too_large_for_one_transaction_is_no_fault_of_its_messages() {
    let (local, remote) = (Broker::new("").await, Broker::new("max-transaction-size=600").await);
    local.send_texts("in", 0..5).await;
    assert_eq!(run(bridge(&local.factory, &remote.factory)).await.unwrap().dead_lettered, 0);
    assert_eq!(remote.drain_texts("out").await, ["0", "1", "2", "3", "4"]);
}

#[tokio::test]
async fn a_refused_dead_letter_stops_the_bridge_and_stays() {
    for lacks in [&[][..], &[RedeliveryControl]] {
        let (local, remote) = (Broker::new("").await, Broker::new("max-message-size=4").await);
        local.send_texts("DLQ.in", ["a"]).await;
        let large = local.send("DLQ.in", Message::text("large"), SendOptions::new()).await;
        let source = Source::queue("DLQ.in").unwrap();
        let error = run(route(&local.lacking(lacks), source, &remote.factory, "out")).await;
        assert!(error.unwrap_err().to_string().contains(&large.message_id.to_string()));
        assert_eq!(remote.drain_texts("out").await, ["a"]);
        assert_eq!(local.drain_texts("DLQ.in").await, ["large"]);
    }
}

#[tokio::test]
async fn a_bridge_that_would_feed_itself_is_refused() {
    let (local, remote) = pair().await;
    local.send_texts("q", ["a"]).await;
    let another_way_in = local.lacking(&[]);
    for (source, target) in [
        (Source::queue("q").unwrap(), "q"),
        (Source::shared_durable("a.>", "all").unwrap(), "topic:a.b"),
    ] {
        for to in [&local.factory, &another_way_in] {
            let error = run(route(&local.factory, source.clone(), to, target)).await.unwrap_err();
            assert!(error.to_string().contains("feed its own source"), "{error}");
        }
    }
    let queue = |name| Source::queue(name).unwrap();
    run(route(&local.factory, queue("q"), &local.factory, "next")).await.unwrap();
    run(route(&local.factory, queue("next"), &remote.factory, "next")).await.unwrap();
    assert_eq!(remote.drain_texts("next").await, ["a"]);
}

#[tokio::test]
async fn what_can_never_work_ends_the_bridge_with_its_cause() {
    let (local, remote) = pair().await;
    let (from, to) = (&local.factory, &remote.factory);
    let closed = jms_api::factory("mem://").await.unwrap();
    closed.close().await.unwrap();
    let queue = Source::queue("in").unwrap();
    for (bridge, kind) in [
        (bridge(from, to).batch_size(0), ErrorKind::InvalidConfiguration),
        (bridge(from, to).batch_size(1025), ErrorKind::InvalidConfiguration),
        (bridge(from, to).backoff(Duration::ZERO, HOUR), ErrorKind::InvalidConfiguration),
        (bridge(from, to).client_id(""), ErrorKind::InvalidClientId),
        (bridge(from, &closed), ErrorKind::IllegalState),
        (bridge(&closed, to), ErrorKind::IllegalState),
        (route(from, Source::topic("t").unwrap(), to, "out"), ErrorKind::InvalidDestination),
        (route(from, Source::durable("t", "d").unwrap(), to, "out"), ErrorKind::IllegalState),
        (route(from, queue.clone(), to, "topic:a.*"), ErrorKind::InvalidDestination),
        (route(from, queue.selector("a ="), to, "out"), ErrorKind::InvalidSelector),
    ] {
        assert_eq!(run(bridge).await.unwrap_err().kind(), kind);
    }
}

#[tokio::test]
async fn a_second_bridge_stands_by_until_the_first_is_dropped() {
    let (local, remote) = pair().await;
    let first = bridge(&local.factory, &remote.factory).start().unwrap();
    first.ready().await.unwrap();
    let second = bridge(&local.factory, &remote.factory).start().unwrap();
    until(|| second.fault().is_some_and(|fault| fault.kind() == ErrorKind::InvalidClientId)).await;
    drop(first);
    second.ready().await.unwrap();
    local.send_texts("in", ["a"]).await;
    until(|| second.counters().forwarded == 1).await;
    assert!(second.fault().is_none());
}

#[tokio::test]
async fn a_factory_keeps_its_own_client_id() {
    let (named, remote) = (jms_api::factory("mem://?client-id=me").await.unwrap(), pair().await.1);
    assert_eq!(run(bridge(&named, &remote.factory)).await.unwrap().retries, 0);
}
