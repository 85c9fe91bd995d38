//! PFJM WS, through the typed client.

use std::time::SystemTime;

use jms_core::{ErrorKind, Source};
use jms_provider_multicast::MulticastProvider;
use jms_provider_soap::pfjm::{Factory, Publisher};
use jms_provider_soap::{Client, Reliability, Server, ServerOptions};
use tempfile::TempDir;

use crate::support::*;

async fn publish(publisher: &Publisher, texts: &str) {
    for text in texts.split(' ') {
        publisher.publish(text).await.unwrap();
    }
}

#[tokio::test]
async fn any_text_is_published_persistently_and_called_back() {
    let (rig, mut inbox) = (Rig::new().await, Inbox::new().await);
    let mut program = rig.consumer(Source::topic("news.eu").unwrap()).await;
    let factory = Factory::find(Client::new(), &rig.url).await.unwrap();
    factory
        .create_subscriber("news.*", "reader")
        .await
        .unwrap()
        .subscribe(&inbox.endpoint())
        .await
        .unwrap();
    let publisher = factory.create_publisher("news.eu").await.unwrap();
    for text in ["<a>&lt;\r\n ", "\u{7}", ""] {
        let id = publisher.publish(text).await.unwrap();
        let (message, callback) = (next(&mut program).await, inbox.next().await);
        assert_eq!((message.message_id(), message.text().unwrap()), (&id, text));
        assert_eq!(
            (callback.payload, callback.topic.unwrap().to_string()),
            (text.into(), "news/eu".into())
        );
    }
    assert_eq!(
        factory.create_publisher("news.*").await.unwrap_err().kind(),
        ErrorKind::InvalidArgument
    );
    assert!(Factory::find(Client::new(), &format!("{}/elsewhere", rig.url)).await.is_err());
}

#[tokio::test]
async fn a_subscription_outlives_its_subscribers_until_it_is_unsubscribed() {
    let (mut rig, mut inbox, client) = (Rig::new().await, Inbox::new().await, Client::new());
    let factory = Factory::find(client.clone(), &format!("{}/factory", rig.url)).await.unwrap();
    let publisher = factory.create_publisher("news").await.unwrap();
    let first = factory.create_subscriber("news", "reader").await.unwrap();
    assert!(!first.is_resumed());
    publish(&publisher, "1").await;
    first.destroy().await.unwrap();
    publish(&publisher, "2").await;
    let expiring = factory.create_subscriber("news", "reader").await.unwrap();
    client.set_termination_time(expiring.endpoint(), Some(SystemTime::now())).await.unwrap();
    assert_eq!(code(expiring.subscribe(&inbox.endpoint()).await), "ResourceUnknownFault");
    rig.restart().await;
    publish(&publisher, "3 end").await;

    let error = factory.create_subscriber("sport", "reader").await.unwrap_err();
    assert!(error.to_string().contains("unsubscribe it first"), "{error}");
    let replaced = factory.create_subscriber("news", "reader").await.unwrap();
    let last = factory.create_subscriber("news", "reader").await.unwrap();
    assert_eq!(code(replaced.unsubscribe().await), "ResourceUnknownFault");
    assert!(last.is_resumed());
    last.subscribe(&inbox.endpoint()).await.unwrap();
    assert_eq!(inbox.until_end().await, "1 2 3");

    last.unsubscribe().await.unwrap();
    publish(&publisher, "missed").await;
    let fresh = factory.create_subscriber("news", "reader").await.unwrap();
    assert!(!fresh.is_resumed());
    fresh.subscribe(&inbox.endpoint()).await.unwrap();
    publish(&publisher, "4 end").await;
    assert_eq!(inbox.until_end().await, "4");
    publisher.clone().destroy().await.unwrap();
    assert_eq!(code(publisher.publish("late").await), "ResourceUnknownFault");
}

#[tokio::test]
async fn our_consumer_takes_each_reliable_protocol_across_a_restart_of_the_server() {
    for protocol in [
        Reliability::ReliableMessaging,
        Reliability::ReliableMessaging2005,
        Reliability::WsReliability,
    ] {
        let (mut rig, mut inbox) = (Rig::new().await, Inbox::new().await);
        let factory = Factory::find(Client::new(), &rig.url).await.unwrap();
        let subscriber = factory.create_subscriber("news", "reader").await.unwrap();
        subscriber.subscribe_reliably(&inbox.endpoint(), protocol).await.unwrap();
        let publisher = factory.create_publisher("news").await.unwrap();
        publish(&publisher, "1 2 end").await;
        assert_eq!(inbox.until_end().await, "1 2");
        inbox.refuses.send_replace(true);
        publish(&publisher, "3 4 end").await;
        soon(inbox.refused.recv()).await;
        rig.restart().await;
        inbox.refuses.send_replace(false);
        assert_eq!(inbox.until_end().await, "3 4", "{protocol:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn two_servers_on_multicast_peers_join_a_publisher_to_a_subscriber() {
    let (root, mut inbox) = (TempDir::new().unwrap(), Inbox::new().await);
    let group = format!(
        "239.252.{}.{}:{}",
        fastrand::u8(..),
        fastrand::u8(..),
        fastrand::u16(20_000..21_000)
    );
    let key = root.path().join("key");
    std::fs::write(&key, "the key of this test").unwrap();
    let start = async |name: &str, more: &str| {
        let url = format!(
            "multicast://{group}?dir={}&key-file={}&name={name}&{more}",
            root.path().join(name).display(),
            key.display()
        );
        let peer = open(&MulticastProvider::new(), &url).await.unwrap();
        let (server, listener) =
            (Server::start(peer.clone(), ServerOptions::new()).await.unwrap(), listener().await);
        let url = listener.url();
        server.listen(listener).unwrap();
        (peer, server, Factory::find(Client::new(), &url).await.unwrap())
    };
    let (_peer, _server, publishers) = start("a", "").await;
    let (peer, server, subscribers) = start("b", "require=a").await;
    subscribers
        .create_subscriber("news", "reader")
        .await
        .unwrap()
        .subscribe(&inbox.endpoint())
        .await
        .unwrap();
    let publisher = publishers.create_publisher("news").await.unwrap();
    publish(&publisher, "1 2 end").await;
    assert_eq!(inbox.until_end().await, "1 2");

    server.close().await.and(peer.close().await).unwrap();
    publish(&publisher, "3 4 end").await;
    let _again = start("b", "require=a").await;
    assert_eq!(inbox.until_end().await, "3 4");
}
