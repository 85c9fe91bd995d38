//! Peers that leave, are lost, return, or never do.

use jms_core::{AckMode, Destination, ErrorKind, Message, Source};
use jms_engine::maintenance;

use crate::support::{Group, PATIENCE, expect, next, until};

fn audit() -> Source {
    Source::durable("news", "audit").unwrap()
}

#[tokio::test]
async fn arrivals_departures_and_losses_are_events() {
    let group = Group::new();
    let watcher = group.join("watcher", "").await;
    let mut events = watcher.connection.events();
    let remote = group.join("guest", "require=watcher").await;
    assert_eq!(next(&mut events).await, "joined guest");
    assert_eq!(watcher.peer.peers(), [remote.peer.info().clone()]);
    let (remote, _) = remote.leave().await;
    assert_eq!(next(&mut events).await, "left guest");

    let again = group.join("guest", "require=watcher").await;
    assert_eq!(
        (next(&mut events).await.as_str(), again.peer.info()),
        ("joined guest", remote.info())
    );
    again.peer.kill().await;
    let _third = group.join("guest", "require=watcher").await;
    assert_eq!([next(&mut events).await, next(&mut events).await], ["lost guest", "joined guest"]);
}

#[tokio::test]
async fn a_durable_subscriber_gets_what_it_missed_from_a_publisher_that_was_told_by_a_third() {
    let group = Group::new();
    let witness = group.join("witness", "").await;
    let subscriber = group.join("subscriber", "require=witness").await;
    subscriber.consumer(audit()).await;
    let (subscriber, _) = subscriber.leave().await;

    let publisher = group.join("publisher", "require=witness").await;
    publisher.send("topic:news", "a b c").await;
    let (publisher, left) = publisher.leave().await;
    assert_eq!(
        (left, publisher.holdings()[0].waits_for.as_deref()),
        (3, Some(subscriber.info().store_id()))
    );
    witness.leave().await;

    let subscriber = group.join("subscriber", "").await;
    let mut consumer = subscriber.consumer(audit()).await;
    let publisher = group.join("publisher", "require=subscriber").await;
    assert_eq!(publisher.leave().await.1, 0);
    expect(&mut *consumer, "a b c").await;
}

#[tokio::test]
async fn a_subscription_whose_owner_is_away_can_be_deleted_but_not_resumed() {
    let group = Group::new();
    let other = group.join("other", "").await;
    let owner = group.join("home", "require=other").await;
    owner.consumer(audit()).await;
    owner.leave().await;
    other.leave().await;

    let url = group.url("other", "").replace("client-id=other", "client-id=home");
    let (provider, options) =
        (jms_provider_multicast::MulticastProvider::new(), jms_core::ConnectionOptions::new());
    let factory = jms_core::backend::open_factory(
        &provider,
        url.parse().unwrap(),
        &options,
        Default::default(),
    );
    let connection = factory.await.unwrap().create_connection().await.unwrap();
    let session = connection.create_session(AckMode::Auto).await.unwrap();
    let error = session.create_consumer(audit()).await.unwrap_err();
    assert!(error.kind() == ErrorKind::PeerUnavailable && error.is_retryable(), "{error:?}");
    session.unsubscribe("audit").await.unwrap();
    session.create_consumer(audit()).await.unwrap();
}

#[tokio::test]
async fn forgetting_a_store_frees_what_was_held_for_it_and_bars_it() {
    let group = Group::new();
    let publisher = group.join("publisher", "").await;
    let gone = group.join("gone", "require=publisher").await;
    gone.consumer(audit()).await;
    let (own, store) = (publisher.peer.info().store_id(), gone.peer.info().store_id().to_owned());
    for (id, kind) in [
        (own, ErrorKind::IllegalState),
        (&store, ErrorKind::IllegalState),
        ("gone", ErrorKind::InvalidArgument),
    ] {
        assert_eq!(publisher.peer.forget(id).await.unwrap_err().kind(), kind);
    }
    gone.leave().await;
    until(|| publisher.peer.peers().is_empty()).await;
    publisher.send("topic:news", "a").await;
    assert_eq!(publisher.peer.holdings().len(), 1);

    publisher.peer.forget(&store).await.unwrap();
    publisher.send("topic:news", "b").await;
    assert_eq!(publisher.leave().await.1, 0);
    let _publisher = group.join("publisher", "").await;
    let error = group.try_join("gone", "require=publisher").await.err().unwrap();
    assert!(
        error.kind() == ErrorKind::Security && error.to_string().contains("forget"),
        "{error:?}"
    );
    group.join("gone", "group=off").await.leave().await;
}

#[tokio::test]
async fn a_lost_holder_fails_an_acknowledgement_and_a_commit_but_not_the_session() {
    let (group, queue) = (Group::new(), Destination::queue("work").unwrap());
    let reader = group.join("reader", "").await;
    for mode in [AckMode::Client, AckMode::Transacted] {
        let holder = group.join("holder", "require=reader").await;
        holder.send("work", "a").await;
        let mut session = reader.connection.create_session(mode).await.unwrap();
        let mut consumer = session.create_consumer((&queue).into()).await.unwrap();
        expect(&mut *consumer, "a?").await;
        holder.peer.kill().await;
        let holder = group.join("holder", "require=reader").await;

        if mode == AckMode::Client {
            assert_eq!(session.acknowledge().await.unwrap_err().kind(), ErrorKind::PeerUnavailable);
            expect(&mut *consumer, "a+").await;
            session.acknowledge().await.unwrap();
        } else {
            session
                .create_producer(&queue)
                .await
                .unwrap()
                .send(Message::text("undone"))
                .await
                .unwrap();
            let error = session.commit().await.unwrap_err();
            assert!(
                error.kind() == ErrorKind::TransactionRolledBack && error.is_retryable(),
                "{error:?}"
            );
            expect(&mut *consumer, "a+").await;
            session.commit().await.unwrap();
        }
        expect(&mut *consumer, "").await;
        assert_eq!(holder.leave().await.1, 0);
    }
}

#[tokio::test]
async fn a_sender_lingers_for_a_consumer_that_is_busy() {
    let group = Group::new();
    let reader = group.join("reader", "").await;
    let mut consumer = reader.consumer(Source::queue("work").unwrap()).await;
    let sender = group.join("sender", "require=reader&linger=60s").await;
    sender.send("work", "a b c").await;
    let leaving = tokio::spawn(sender.leave());
    tokio::time::sleep(PATIENCE / 600).await;
    expect(&mut *consumer, "a b c").await;
    assert_eq!(leaving.await.unwrap().1, 0);
}

#[tokio::test]
async fn a_repaired_directory_is_the_same_peer_and_still_owes_what_it_did() {
    let group = Group::new();
    let publisher = group.join("publisher", "").await;
    let subscriber = group.join("subscriber", "require=publisher").await;
    let mut consumer = subscriber.consumer(audit()).await;
    publisher.send("topic:news", "a").await;
    expect(&mut *consumer, "a").await;
    subscriber.leave().await;
    publisher.send("topic:news", "b").await;
    let (before, _) = publisher.leave().await;

    std::fs::write(group.path("publisher").join("store"), "damaged").unwrap();
    assert!(maintenance::repair(&group.path("publisher")).unwrap().is_some());
    let publisher = group.join("publisher", "").await;
    assert_eq!(publisher.peer.info(), before.info());
    publisher.send("topic:news", "c").await;
    let subscriber = group.join("subscriber", "require=publisher").await;
    expect(&mut *subscriber.consumer(audit()).await, "b c").await;
}
