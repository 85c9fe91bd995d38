//! `soap://` through lost replies, outages and restarts.

use std::time::Duration;

use futures::StreamExt;
use jms_core::{
    AckMode, Connection, ConnectionEvent, ConsumerExt, Destination, ErrorKind, Events, Message,
    SendOptions, Source,
};
use jms_provider_soap::ServerOptions;

use crate::relay::{Mode, Relay};
use crate::support::*;

fn queue(name: &str) -> Destination {
    Destination::queue(name).unwrap()
}

async fn interrupted(events: &mut Events) {
    let event = soon(events.next()).await;
    assert!(matches!(event, Some(ConnectionEvent::Interrupted(_))), "{event:?}");
}

async fn restored(events: &mut Events) {
    let event = soon(events.next()).await;
    assert!(matches!(event, Some(ConnectionEvent::Restored)), "{event:?}");
}

async fn restart(rig: &mut Rig, connection: &dyn Connection) {
    let mut events = connection.events();
    rig.restart().await;
    interrupted(&mut events).await;
    restored(&mut events).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn lost_requests_and_replies_repeat_and_lose_nothing() {
    let rig = Rig::new().await;
    let relay = Relay::to(rig.address()).await;
    let connection = connect(&relay.url("")).await.unwrap();
    let session = connection.create_session(AckMode::Auto).await.unwrap();
    let producer = session.create_producer(&queue("q")).await.unwrap();
    let mut consumer = session.create_consumer(queue("q").into()).await.unwrap();
    relay.set(Mode::Lossy(20));
    for number in 0..300 {
        let options =
            if number % 2 == 0 { SendOptions::new() } else { SendOptions::new().non_persistent() };
        producer.send_with(Message::text(number.to_string()), options).await.unwrap();
        let delivery = next(&mut consumer).await;
        assert_eq!(
            (delivery.text().unwrap(), delivery.delivery_count()),
            (&*number.to_string(), 1)
        );
    }
    assert_eq!(waiting(&mut consumer).await, "");
    assert!(relay.losses() > 20);
}

#[tokio::test]
async fn a_send_whose_reply_a_restart_takes_arrives_once_or_says_that_it_cannot_tell() {
    let mut rig = Rig::new().await;
    let relay = Relay::to(rig.address()).await;
    let connection = connect(&relay.url("")).await.unwrap();
    let producer = connection
        .create_session(AckMode::Auto)
        .await
        .unwrap()
        .create_producer(&queue("q"))
        .await
        .unwrap();
    let mut events = connection.events();
    relay.set(Mode::Deaf);
    let stored = producer.start_send(Message::text("stored")).await.unwrap();
    let fleeting = producer
        .start_send_with(Message::text("fleeting"), SendOptions::new().non_persistent())
        .await
        .unwrap();
    let look = rig.consumer(queue("q").into()).await;
    until(async || look.backlog().await.unwrap().messages == 2).await;
    drop(look);

    relay.set(Mode::Down);
    rig.restart().await;
    interrupted(&mut events).await;
    let meanwhile = producer.start_send(Message::text("meanwhile")).await.unwrap();
    relay.set(Mode::Clear);
    assert!(!soon(stored).await.unwrap().is_duplicate());
    assert_eq!(fleeting.await.unwrap_err().kind(), ErrorKind::OutcomeUnknown);
    meanwhile.await.unwrap();
    assert_eq!(waiting(&mut rig.consumer(queue("q").into()).await).await, "stored meanwhile");
}

#[tokio::test(flavor = "multi_thread")]
async fn pipelined_sends_and_a_listener_go_through_many_restarts() {
    const COUNT: usize = 5000;
    let mut rig = Rig::new().await;
    let connection = connect(&format!("{}?send-window=20KB", rig.soap_url())).await.unwrap();
    let (seen, mut arrivals) = tokio::sync::mpsc::unbounded_channel();
    let consumer = connection
        .create_session(AckMode::DupsOk)
        .await
        .unwrap()
        .create_consumer(queue("q").into())
        .await
        .unwrap();
    let listening = consumer.listen(move |delivery, _| {
        _ = seen
            .send((delivery.text().unwrap().parse::<usize>().unwrap(), delivery.is_redelivered()));
        async { Ok(()) }
    });
    let producer = connection
        .create_session(AckMode::Auto)
        .await
        .unwrap()
        .create_producer(&queue("q"))
        .await
        .unwrap();
    let sending = async {
        for number in 0..COUNT {
            drop(producer.start_send(Message::text(number.to_string())).await.unwrap());
            if number % 1000 == 500 {
                rig.restart().await;
            }
        }
        producer.flush().await.unwrap();
    };
    let receiving = async {
        let mut wanted = 0;
        while wanted < COUNT {
            let (number, is_flagged) = arrivals.recv().await.unwrap();
            assert!(
                number == wanted || (number < wanted && is_flagged),
                "{number} came for {wanted}"
            );
            wanted = wanted.max(number + 1);
        }
    };
    soon(async { tokio::join!(sending, receiving) }).await;
    listening.unwrap().close().await.unwrap();
}

#[tokio::test]
async fn consumers_and_temporary_destinations_resume() {
    let mut rig = Rig::new().await;
    let connection = connect(&format!("{}?client-id=c", rig.soap_url())).await.unwrap();
    let session = connection.create_session(AckMode::Auto).await.unwrap();
    let temporary = session.create_temporary_queue().await.unwrap();
    let selective = Source::topic("t").unwrap().selector("wanted");
    let mut consumers = Vec::new();
    for source in
        [queue("q").into(), (&temporary).into(), Source::durable("t", "d").unwrap(), selective]
    {
        consumers.push(session.create_consumer(source).await.unwrap());
    }
    drop(session.create_consumer(queue("q").into()).await.unwrap());
    let waits = tokio::spawn(futures::future::join_all(
        consumers.into_iter().map(async |mut one| next(&mut one).await.text().unwrap().to_owned()),
    ));
    restart(&mut rig, &*connection).await;
    rig.send("q", Message::text("queue")).await;
    rig.send(&temporary.to_string(), Message::text("temporary")).await;
    rig.send("topic:t", Message::text("any")).await;
    rig.send("topic:t", Message::text("chosen").with_property("wanted", true).unwrap()).await;
    assert_eq!(waits.await.unwrap(), ["queue", "temporary", "any", "chosen"]);
}

#[tokio::test]
async fn an_open_transaction_rolls_back_and_the_next_one_commits() {
    let mut rig = Rig::new().await;
    rig.send("in", Message::text("order")).await;
    let connection = connect(&rig.soap_url()).await.unwrap();
    let mut session = connection.create_session(AckMode::Transacted).await.unwrap();
    let (mut input, output) = (
        session.create_consumer(queue("in").into()).await.unwrap(),
        session.create_producer(&queue("out")).await.unwrap(),
    );

    output.send(Message::text("only sent")).await.unwrap();
    restart(&mut rig, &*connection).await;
    let error = session.commit().await.unwrap_err();
    assert_eq!((error.kind(), error.is_retryable()), (ErrorKind::TransactionRolledBack, true));

    next(&mut input).await;
    restart(&mut rig, &*connection).await;
    assert!(next(&mut input).await.is_redelivered());
    output.send(Message::text("after a stale receive")).await.unwrap();
    assert_eq!(session.commit().await.unwrap_err().kind(), ErrorKind::TransactionRolledBack);

    assert_eq!(next(&mut input).await.text().unwrap(), "order");
    output.send(Message::text("billed")).await.unwrap();
    session.commit().await.unwrap();
    assert_eq!(waiting(&mut input).await, "");
    assert_eq!(waiting(&mut rig.consumer(queue("out").into()).await).await, "billed");
}

#[tokio::test]
async fn a_commit_that_was_under_way_is_not_repeated() {
    let mut rig = Rig::new().await;
    let relay = Relay::to(rig.address()).await;
    let mut session =
        connect(&relay.url("")).await.unwrap().create_session(AckMode::Transacted).await.unwrap();
    session.create_producer(&queue("q")).await.unwrap().send(Message::text("once")).await.unwrap();
    relay.set(Mode::Deaf);
    let restarting = async {
        let look = rig.consumer(queue("q").into()).await;
        until(async || look.backlog().await.unwrap().messages == 1).await;
        drop(look);
        relay.set(Mode::Down);
        rig.restart().await;
        relay.set(Mode::Clear);
    };
    assert_eq!(
        tokio::join!(session.commit(), restarting).0.unwrap_err().kind(),
        ErrorKind::OutcomeUnknown
    );
    session.commit().await.unwrap();
    assert_eq!(waiting(&mut rig.consumer(queue("q").into()).await).await, "once");
}

#[tokio::test]
async fn an_old_delivery_cannot_acknowledge_a_new_one() {
    let mut rig = Rig::new().await;
    rig.send("q", Message::text("a")).await;
    let connection = connect(&rig.soap_url()).await.unwrap();
    let mut consumer = connection
        .create_session(AckMode::Individual)
        .await
        .unwrap()
        .create_consumer(queue("q").into())
        .await
        .unwrap();
    let old = next(&mut consumer).await;
    restart(&mut rig, &*connection).await;
    let new = next(&mut consumer).await;
    assert_eq!(old.ack().await.unwrap_err().kind(), ErrorKind::Interrupted);
    assert_eq!(consumer.backlog().await.unwrap().messages, 1);
    new.ack().await.unwrap();
    assert_eq!(consumer.backlog().await.unwrap().messages, 0);
}

#[tokio::test]
async fn a_client_that_returns_from_a_partition_replaces_its_old_connection() {
    let rig = Rig::with(ServerOptions::new().lease(Duration::from_secs(3600)), "").await;
    let relay = Relay::to(rig.address()).await;
    let connection = connect(&relay.url("client-id=c")).await.unwrap();
    let mut consumer = connection
        .create_session(AckMode::Client)
        .await
        .unwrap()
        .create_consumer(queue("q").into())
        .await
        .unwrap();
    rig.send("q", Message::text("a")).await;
    rig.send("q", Message::text("b")).await;
    next(&mut consumer).await;
    let mut events = connection.events();
    relay.set(Mode::Partitioned);
    interrupted(&mut events).await;
    relay.set(Mode::Clear);
    assert_eq!(waiting(&mut consumer).await, "a b");
}

#[tokio::test]
async fn a_client_that_vanishes_gives_back_its_messages_and_its_id() {
    for (mode, lease) in [(Mode::Partitioned, 3), (Mode::Down, 20)] {
        let rig = Rig::with(ServerOptions::new().lease(Duration::from_secs(lease)), "").await;
        let relay = Relay::to(rig.address()).await;
        let connection = connect(&relay.url("client-id=c&reconnect-timeout=0s")).await.unwrap();
        let mut consumer = connection
            .create_session(AckMode::Client)
            .await
            .unwrap()
            .create_consumer(queue("q").into())
            .await
            .unwrap();
        rig.send("q", Message::text("held")).await;
        next(&mut consumer).await;
        relay.set(mode);
        assert!(next(&mut rig.consumer(queue("q").into()).await).await.is_redelivered());
        connect(&format!("{}?client-id=c", rig.soap_url())).await.unwrap();
    }
}

#[tokio::test]
async fn a_client_that_dies_between_two_polls_does_not_keep_its_whole_lease() {
    const LEASE: Duration = Duration::from_secs(40);
    let rig = Rig::with(ServerOptions::new().lease(LEASE), "").await;
    let relay = Relay::to(rig.address()).await;
    let connection = connect(&relay.url("reconnect-timeout=0s")).await.unwrap();
    let session = connection.create_session(AckMode::Client).await.unwrap();
    let mut consumer = session.create_consumer(queue("q").into()).await.unwrap();
    // Delayed, so that a poll carries it.
    let delayed = SendOptions::new().delivery_delay(Duration::from_millis(200));
    let producer = session.create_producer(&queue("q")).await.unwrap();
    relay.set(Mode::DownAfter("last words"));
    producer.send_with(Message::text("last words"), delayed).await.unwrap();
    let _held = soon(consumer.receive()).await;

    let mut successor = rig.consumer(queue("q").into()).await;
    let again = tokio::time::timeout(LEASE * 9 / 10, next(&mut successor)).await;
    assert!(again.expect("the message was not given back").is_redelivered());
}

#[tokio::test]
async fn a_connection_that_cannot_be_restored_in_time_is_lost() {
    let rig = Rig::new().await;
    let relay = Relay::to(rig.address()).await;
    let connection = connect(&relay.url("reconnect-timeout=100ms")).await.unwrap();
    let mut consumer = connection
        .create_session(AckMode::Auto)
        .await
        .unwrap()
        .create_consumer(queue("q").into())
        .await
        .unwrap();
    let events = connection.events();
    relay.set(Mode::Down);
    let error = soon(consumer.receive()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ConnectionLost);
    assert!(error.to_string().contains("reconnect-timeout"), "{error}");
    let events: Vec<_> = soon(events.collect()).await;
    assert!(
        matches!(events[..], [ConnectionEvent::Interrupted(_), ConnectionEvent::Lost(_)]),
        "{events:?}"
    );
    connection.close().await.unwrap();
}

#[tokio::test]
async fn during_an_outage_calls_can_time_out_and_be_cancelled_and_close_does_not_wait() {
    let rig = Rig::new().await;
    let relay = Relay::to(rig.address()).await;
    let connection = connect(&relay.url("reconnect-timeout=1h")).await.unwrap();
    let session = connection.create_session(AckMode::Auto).await.unwrap();
    let (mut consumer, producer) = (
        session.create_consumer(queue("q").into()).await.unwrap(),
        session.create_producer(&queue("q")).await.unwrap(),
    );
    let mut events = connection.events();
    relay.set(Mode::Down);
    interrupted(&mut events).await;
    assert!(
        consumer
            .receive_timeout(Duration::from_millis(10))
            .await
            .unwrap()
            .into_delivery()
            .is_none()
    );
    assert!(
        tokio::time::timeout(Duration::from_millis(10), producer.send(Message::text("cancelled")))
            .await
            .is_err()
    );
    relay.set(Mode::Clear);
    restored(&mut events).await;
    producer.send(Message::text("sent")).await.unwrap();
    assert_eq!(waiting(&mut consumer).await, "sent");

    relay.set(Mode::Down);
    interrupted(&mut events).await;
    let (received, closed) =
        soon(async { tokio::join!(consumer.receive(), connection.close()) }).await;
    assert!(received.unwrap().is_none() && closed.is_ok());
}
