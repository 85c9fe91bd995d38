//! URLs, keys, directories and required peers.

use std::net::UdpSocket;

use jms_core::backend::{Provider, open_factory};
use jms_core::{
    AckMode, ConnectionOptions, Destination, Error, ErrorKind, Message, Policies, Source,
};
use jms_provider_mem::{MemProvider, file_url};
use jms_provider_multicast::Peer;

use crate::support::{Group, expect, until};

#[track_caller]
fn assert_refused<T>(outcome: Result<T, Error>, kind: ErrorKind, mention: &str) {
    let error = outcome.err().unwrap_or_else(|| panic!("no error mentions {mention}"));
    assert!(error.kind() == kind && error.to_string().contains(mention), "{mention}: {error:?}");
}

#[tokio::test]
async fn a_url_that_cannot_work_says_why_and_makes_no_directory() {
    let group = Group::new();
    std::fs::write(group.path("short"), "too short\n").unwrap();
    std::fs::write(group.path("long"), [b'k'; 5000]).unwrap();
    let key = |name| format!("key-file={}", group.path(name).display());
    for (parameters, mention) in [
        ("interface=192.0.2.1", "key-file"),
        ("listen=192.0.2.1:7401&group=off", "key-file"),
        ("listen=0.0.0.0:7401&group=off", "key-file"),
        ("listen=0.0.0.0:7401&group=false&offload=true", "key-file"),
        ("listen=0.0.0.0:7401", "interface=IP"),
        ("peers=192.0.2.1:7401", "loopback"),
        ("interface=127.0.0.1&listen=127.0.0.2:7401", "different addresses"),
        ("interface=lo", "IPv4"),
        ("interface=239.1.1.1", "IPv4"),
        ("peers=localhost:7401", "IPv4"),
        ("peers=127.0.0.1:0", "port"),
        ("group=no", "on or off"),
        ("require=a,,b", "a name is"),
        ("via=", "a name is"),
        ("peer-timeout=1ms", "raise it"),
        ("ttl=2", "no parameter"),
        (&key("missing"), "cannot be read"),
        (&key("short"), "16"),
        (&key("long"), "4096"),
    ] {
        assert_refused(
            Peer::open(&group.bare_url("a", parameters)).await,
            ErrorKind::InvalidConfiguration,
            mention,
        );
    }
    for (url, mention) in [
        ("multicast://239.1.1.1:7400", "dir=PATH"),
        ("multicast://239.1.1.1:7400?dir=~/data", "shell"),
        ("multicast://10.0.0.1:7400?dir=x", "group"),
        ("multicast://239.1.1.1?dir=x", "port"),
        ("multicast:?dir=x", "group"),
        ("file:x", "multicast://"),
    ] {
        assert_refused(Peer::open(url).await, ErrorKind::InvalidConfiguration, mention);
    }
    assert!(!group.path("a").exists());
}

#[tokio::test]
async fn enormous_waits_do_no_harm() {
    let (group, waits) = (Group::new(), "peer-timeout=500000000000years&linger=500000000000years");
    let first = group.join("first", waits).await;
    let second = group.join("second", &format!("{waits}&require=first")).await;
    let mut consumer = first.consumer(Source::topic("t").unwrap()).await;
    second.send("work", "a").await;
    let session = first.connection.create_session(AckMode::Client).await.unwrap();
    let patient = Source::queue("work").unwrap().processing_deadline(std::time::Duration::MAX);
    expect(&mut *session.create_consumer(patient).await.unwrap(), "a").await;
    second.send("topic:t", "a").await;
    { session }.acknowledge().await.unwrap();
    second.leave().await;
    expect(&mut *consumer, "a").await;
}

#[tokio::test]
async fn only_the_same_key_links_and_the_rest_is_counted() {
    let group = Group::new();
    let with_key = |name: &str, contents: &str| {
        std::fs::write(group.path(name), contents).unwrap();
        format!("key-file={}", group.path(name).display())
    };
    let first = group.join("first", &with_key("plain", "0123456789abcdef")).await;
    let stranger = group.join("stranger", &with_key("other", "0123456789abcdeF")).await;
    let _second = group
        .join("second", &(with_key("windows", "\u{feff}0123456789abcdef\r\n") + "&require=first"))
        .await;
    until(|| first.peer.counters().foreign > 0 && stranger.peer.counters().foreign > 0).await;
    assert_eq!(stranger.peer.peers(), []);

    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    for garbage in [&[][..], b"J", &[0; 1408], &[b'J'; 60_000]] {
        socket.send_to(garbage, first.peer.address()).unwrap();
    }
    until(|| first.peer.counters().malformed == 4).await;
}

#[tokio::test]
async fn a_required_peer_that_is_missing_fails_an_opening_and_a_subscription() {
    let group = Group::new();
    assert_refused(
        group.try_join("a", "require=hub&peer-timeout=1s").await,
        ErrorKind::PeerUnavailable,
        "\"hub\"",
    );
    let hub = group.join("hub", "require=hub").await;
    let member = group.join("a", "require=hub").await;
    hub.leave().await;
    until(|| member.peer.peers().is_empty()).await;
    let session = member.connection.create_session(AckMode::Auto).await.unwrap();
    for source in [Source::topic("t"), Source::durable("t", "s")] {
        assert_refused(
            session.create_consumer(source.unwrap()).await,
            ErrorKind::PeerUnavailable,
            "\"hub\"",
        );
    }
    assert_refused(session.unsubscribe("s").await, ErrorKind::InvalidDestination, "no durable");
}

#[tokio::test]
async fn one_directory_is_one_peer_with_one_set_of_settings() {
    let group = Group::new();
    let (first, second) = (
        Peer::open(&group.url("a", "")).await.unwrap(),
        Peer::open(&group.url("a", "")).await.unwrap(),
    );
    assert_eq!(first.address(), second.address());
    assert_refused(
        Peer::open(&group.url("a", "group=off")).await,
        ErrorKind::InvalidConfiguration,
        "other settings",
    );
    let taken = format!("listen={}", first.address());
    assert_refused(
        Peer::open(&group.url("b", &taken)).await,
        ErrorKind::InvalidConfiguration,
        "cannot listen",
    );
}

#[tokio::test]
async fn an_embedded_store_and_a_peer_refuse_each_others_directories() {
    let group = Group::new();
    group.join("peer", "").await.leave().await;
    let embedded = MemProvider::new()
        .open(file_url(group.path("peer")).parse().unwrap(), Policies::new())
        .await;
    assert_refused(embedded, ErrorKind::Storage, "multicast");

    let (url, options) = (file_url(group.path("store")).parse().unwrap(), ConnectionOptions::new());
    let factory = open_factory(&MemProvider::new(), url, &options, Policies::new()).await.unwrap();
    let connection = factory.create_connection().await.unwrap();
    let session = connection.create_session(AckMode::Auto).await.unwrap();
    session
        .create_producer(&Destination::queue("q").unwrap())
        .await
        .unwrap()
        .send(Message::empty())
        .await
        .unwrap();
    connection.close().await.and(factory.close().await).unwrap();
    assert_refused(Peer::open(&group.url("store", "")).await, ErrorKind::Storage, "embedded");
}

#[tokio::test]
async fn a_message_too_large_for_other_peers_is_refused_whatever_the_limit() {
    let group = Group::new();
    let member = group.join("a", "max-message-size=64MiB").await;
    let session = member.connection.create_session(AckMode::Auto).await.unwrap();
    let producer = session.create_producer(&Destination::queue("q").unwrap()).await.unwrap();
    assert_refused(
        producer.send(Message::bytes(vec![0; 17 << 20])).await,
        ErrorKind::LimitExceeded,
        "16 MiB",
    );
}
