//! WS-Notification, through the library's own client and consumer.

use std::time::{Duration, SystemTime};

use jms_core::{MapBody, Message, Source};
use jms_provider_mem::MemProvider;
use jms_provider_soap::{
    Client, Edition, Endpoint, Notification, Payload, QName, Server, ServerOptions, SoapVersion,
    Subscribe, Topic, Xml,
};

use crate::support::*;

const STANDARD: &str = "http://docs.oasis-open.org/wsn/b-2";
const DRAFT: &str =
    "http://docs.oasis-open.org/wsn/2004/06/wsn-WS-BaseNotification-1.2-draft-01.xsd";
const LIFETIME: &str = "http://docs.oasis-open.org/wsrf/rl-2";

fn clients() -> [Client; 2] {
    [Client::new().soap_version(SoapVersion::V12), Client::new().edition(Edition::Draft)]
}

fn to(inbox: &Inbox) -> Subscribe {
    Subscribe::new(inbox.endpoint()).prefix("m", MARKET)
}

async fn publish(rig: &Rig, path: &str, texts: &str) {
    let notifications: Vec<_> = texts.split(' ').map(|text| note(path, text)).collect();
    Client::new().notify(&rig.broker(), &notifications).await.unwrap();
}

async fn property(resource: &Endpoint, namespace: &str, name: &str) -> Vec<Xml> {
    Client::new().property(resource, &QName::new(namespace, name).unwrap()).await.unwrap()
}

#[tokio::test]
async fn every_payload_reaches_a_subscriber_of_either_edition_from_a_publisher_of_either() {
    let rig = Rig::new().await;
    let element: Xml = r#"<q xmlns="urn:example:q" xmlns:x="urn:example:x" type="x:y">a&#13;<b xmlns=""/><!--c--></q>"#.parse().unwrap();
    let payloads = [
        element.into(),
        "<no>&markup;\r\n".into(),
        "\u{1}".into(),
        "".into(),
        Payload::Bytes(vec![0, 255]),
    ];
    for subscriber in clients() {
        let mut inbox = Inbox::new().await;
        let subscription = subscriber
            .subscribe(&rig.broker(), to(&inbox).topic(topic("stock/acme.com")))
            .await
            .unwrap();
        for (publisher, payload) in clients()
            .iter()
            .flat_map(|client| payloads.iter().map(move |payload| (client, payload)))
        {
            let mut sent = Notification::new(topic("stock/acme.com"), payload.clone());
            sent.producer = Some(
                Endpoint::new("urn:example:producer").with_parameter("<k>1</k>".parse().unwrap()),
            );
            publisher.notify(&rig.broker(), &[sent.clone()]).await.unwrap();
            let got = inbox.next().await;
            assert_eq!(
                (&got.payload, got.topic, got.producer),
                (payload, sent.topic, sent.producer)
            );
            assert_eq!(
                subscriber.current_message(&rig.broker(), &topic("stock/acme.com")).await.unwrap(),
                *payload
            );
        }
        subscriber.unsubscribe(&subscription).await.unwrap();
        assert_eq!(code(subscriber.pause(&subscription).await), "ResourceUnknownFault");
    }
}

#[tokio::test]
async fn soap_clients_and_rust_programs_meet_on_a_topic() {
    let (rig, mut inbox) = (Rig::new().await, Inbox::new().await);
    let mut program = rig.consumer(Source::topic("stock.*").unwrap()).await;
    Client::new().subscribe(&rig.broker(), to(&inbox).topics("m:stock/*")).await.unwrap();
    post(
        &rig.broker(),
        XML,
        envelope("", &format!("<n:Notify>{}</n:Notify>", holder("m:stock/a.b", "<m:q>a:b</m:q>"))),
    )
    .await;
    let message = next(&mut program).await;
    assert_eq!(message.destination().name(), "stock.a%2Eb");
    assert_eq!(
        message.property::<String>("WSN_Topic").unwrap().unwrap(),
        "{urn:example:market}stock/a.b"
    );
    assert_eq!(
        message.text().unwrap(),
        r#"<m:q xmlns:a="http://www.w3.org/2005/08/addressing" xmlns:m="urn:example:market">a:b</m:q>"#
    );
    inbox.next().await;

    let marked = |text: &str| Message::text(text).with_property("WSN_Payload", "xml").unwrap();
    let injection = "</w:Message></w:NotificationMessage><w:NotificationMessage>";
    for (message, payload) in [
        (Message::text("<a/>"), Payload::from("<a/>")),
        (marked("<?xml version='1.0'?><a/>"), Xml::parse("<a/>").unwrap().into()),
        (marked(injection), injection.into()),
    ] {
        rig.send("topic:stock.7 up", message).await;
        let got = inbox.next().await;
        assert_eq!((got.payload, got.topic), (payload, Some(topic("stock/_x0037__x0020_up"))));
    }
    rig.send("topic:stock.map", Message::map(MapBody::new().with("price", 3).unwrap())).await;
    let Payload::Xml(map) = inbox.next().await.payload else { panic!("a map is an element") };
    assert_eq!(
        (map.children()[0].attribute("name").unwrap(), map.text()),
        ("price".into(), "3".into())
    );
    assert!(Client::new().current_message(&rig.broker(), &topic("stock/map")).await.is_ok());
}

#[tokio::test]
async fn each_kind_of_filter_picks_its_messages() {
    let rig = Rig::new().await;
    type Ask = fn(Subscribe) -> Subscribe;
    let cases: [(Ask, &str); 8] = [
        (|all| all, "1 20 3 40 5 6 7"),
        (|all| all.topics("m:stock//.|m:bond/*/rate"), "1 20 40 7"),
        (|all| all.topic(topic("stock")), "1 7"),
        (|all| all.topics("m://*").topics("m:*"), "1 3 7"),
        (|all| all.message_content("/m:price > 10 or . = 'end'"), "20 40"),
        (|all| all.selector("urgent"), "7"),
        (
            |all| {
                all.producer_properties("*[local-name() = 'FixedTopicSet'] = 'false'")
                    .topic(topic("stock"))
            },
            "1 7",
        ),
        (|all| all.topic(topic("stock")).raw(), "1 7"),
    ];
    let mut inboxes = Vec::new();
    for (ask, _) in cases {
        inboxes.push(Inbox::new().await);
        Client::new().subscribe(&rig.broker(), ask(to(inboxes.last().unwrap()))).await.unwrap();
    }
    let price = |value| Xml::element(&QName::new(MARKET, "price").unwrap(), value).unwrap();
    let topics = [
        topic("stock"),
        topic("stock/a/b"),
        topic("stocks"),
        topic("bond/x/rate"),
        Topic::new("urn:example:other", "stock").unwrap(),
    ];
    let mut all: Vec<_> = topics
        .into_iter()
        .zip([1, 20, 3, 40, 5])
        .map(|(topic, value)| Notification::new(topic, price(value)))
        .collect();
    all.push(Notification::raw(price(6)));
    Client::new().notify(&rig.broker(), &all).await.unwrap();
    for text in ["7", "end"] {
        rig.send("topic:stock", Message::text(text).with_property("urgent", true).unwrap()).await;
    }
    for ((_, wanted), inbox) in cases.iter().zip(&mut inboxes) {
        assert_eq!(inbox.until_end().await, *wanted);
    }
}

#[tokio::test]
async fn a_notify_publishes_all_of_its_messages_or_none() {
    let rig = Rig::new().await;
    let mut everything = rig.every_topic().await;
    let error = Client::new()
        .notify(&rig.broker(), &[note("a", "1"), note(&"b".repeat(300), "2")])
        .await
        .unwrap_err();
    assert!(error.to_string().contains("max-name-size") && !error.is_retryable(), "{error}");
    publish(&rig, "a", "3 4").await;
    assert_eq!(waiting(&mut everything).await, "3 4");
}

#[tokio::test]
async fn a_failing_consumer_is_retried_under_one_id_across_a_restart_and_delays_no_other() {
    let (mut rig, mut dead, mut live) = (Rig::new().await, Inbox::new().await, Inbox::new().await);
    dead.refuses.send_replace(true);
    for inbox in [&dead, &live] {
        Client::new().subscribe(&rig.broker(), to(inbox)).await.unwrap();
    }
    publish(&rig, "a", "1 2 3 end").await;
    assert_eq!(live.until_end().await, "1 2 3");
    let id = soon(dead.refused.recv()).await.unwrap().message_id;
    for _ in 0..15 {
        assert_eq!(soon(dead.refused.recv()).await.unwrap().message_id, id);
    }
    rig.restart().await;
    dead.refuses.send_replace(false);
    let (first, second) = (dead.next().await, dead.next().await);
    assert!(id.is_some() && first.message_id == id && second.message_id != id);
    assert_eq!(dead.until_end().await, "3");
    publish(&rig, "a", "end").await;
    assert_eq!(live.until_end().await, "");
}

#[tokio::test]
async fn a_paused_subscription_keeps_its_messages_across_a_restart() {
    for client in clients() {
        let (mut rig, mut inbox, mut witness) =
            (Rig::new().await, Inbox::new().await, Inbox::new().await);
        let subscription = client.subscribe(&rig.broker(), to(&inbox)).await.unwrap();
        client.subscribe(&rig.broker(), to(&witness)).await.unwrap();
        client.pause(&subscription).await.unwrap();
        inbox.refuses.send_replace(true);
        publish(&rig, "a", "1").await;
        rig.restart().await;
        publish(&rig, "a", "2 end").await;
        witness.until_end().await;
        assert!(inbox.refused.is_empty());
        inbox.refuses.send_replace(false);
        Client::new().resume(&subscription).await.unwrap();
        assert_eq!(inbox.until_end().await, "1 2");
    }
}

#[tokio::test]
async fn a_subscription_ends_at_its_time_and_leaves_nothing_behind() {
    let (rig, inbox, client) = (
        Rig::with(ServerOptions::new(), "max-messages=1&send-timeout=60s").await,
        Inbox::new().await,
        Client::new(),
    );
    let later = SystemTime::UNIX_EPOCH + Duration::from_secs(4_000_000_000);
    let past =
        client.subscribe(&rig.broker(), to(&inbox).termination_time(SystemTime::UNIX_EPOCH)).await;
    assert_eq!(code(past), "UnacceptableInitialTerminationTimeFault");
    let subscription = client
        .subscribe(&rig.broker(), to(&inbox).lifetime(Duration::from_secs(3600)))
        .await
        .unwrap();
    for client in clients() {
        assert_eq!(client.renew(&subscription, Some(later)).await.unwrap(), Some(later));
        assert_eq!(
            property(&subscription, LIFETIME, "TerminationTime").await[0].text(),
            "2096-10-02T07:06:40Z"
        );
        assert_eq!(client.renew(&subscription, None).await.unwrap(), None);
    }
    assert_eq!(
        code(client.renew(&subscription, Some(SystemTime::UNIX_EPOCH)).await),
        "UnacceptableTerminationTimeFault"
    );
    client.set_termination_time(&subscription, Some(SystemTime::now())).await.unwrap();
    assert_eq!(code(client.resume(&subscription).await), "ResourceUnknownFault");
    let session = rig.direct().await.create_session(jms_core::AckMode::Auto).await.unwrap();
    until(async || session.records("soap/default/resource/").await.unwrap().is_empty()).await;
    // The second would wait if the durable subscription were still there.
    publish(&rig, "a", "1").await;
    publish(&rig, "a", "2").await;
}

#[tokio::test]
async fn a_subscription_at_its_cap_is_dead_lettered_and_ended_and_publishers_go_on() {
    for (options, parameters, reason) in [
        (ServerOptions::new().max_backlog_bytes(1000), "", "max-backlog-size"),
        (ServerOptions::new(), "max-messages=3&send-timeout=60s", "bound of the provider"),
    ] {
        let (mut rig, dead) = (Rig::with(options, parameters).await, Inbox::new().await);
        dead.refuses.send_replace(true);
        let subscription = Client::new().subscribe(&rig.broker(), to(&dead)).await.unwrap();
        for number in 0..10 {
            publish(&rig, "a", &number.to_string()).await;
        }
        until(async || Client::new().resume(&subscription).await.is_err()).await;
        rig.restart().await;
        let mut dead_letters = rig.consumer(jms_core::Source::queue("DLQ.a").unwrap()).await;
        let kept = waiting(&mut dead_letters).await;
        assert!(kept.starts_with("0 1 2"), "{kept}");
        let error = Client::new().resume(&subscription).await.unwrap_err();
        assert!(
            error.code() == Some("ResourceUnknownFault") && error.to_string().contains(reason),
            "{error}"
        );
    }
}

#[tokio::test]
async fn a_pull_point_keeps_messages_until_they_are_taken() {
    let (mut rig, client) = (Rig::new().await, Client::new());
    let pull_point = client.create_pull_point(&rig.broker()).await.unwrap();
    let texts = |all: Vec<Notification>| {
        all.iter().map(|one| one.payload.text().unwrap()).collect::<Vec<_>>().join(" ")
    };
    client.notify(&pull_point, &[note("a", "1"), note("a", "2"), note("a", "3")]).await.unwrap();
    let subscription =
        client.subscribe(&rig.broker(), Subscribe::new(pull_point.clone())).await.unwrap();
    rig.restart().await;
    assert_eq!(texts(client.pull(&pull_point, 0).await.unwrap()), "");
    assert_eq!(texts(client.pull(&pull_point, 1).await.unwrap()), "1");
    let asked = envelope("<a:MessageID>urn:example:1</a:MessageID>", "<n:GetMessages/>");
    for _ in 0..2 {
        assert_eq!(post(&pull_point, XML, asked.clone()).await.body().children().len(), 2);
    }
    publish(&rig, "b/c", "4").await;
    until(async || match &client.pull(&pull_point, 9).await.unwrap()[..] {
        [] => false,
        [only] => {
            only.topic == Some(topic("b/c")) && only.subscription == Some(subscription.clone())
        }
        more => panic!("{more:?}"),
    })
    .await;
    client.destroy_pull_point(&pull_point).await.unwrap();
    assert_eq!(code(client.notify(&pull_point, &[note("a", "5")]).await), "ResourceUnknownFault");
    assert_eq!(code(client.pause(&subscription).await), "ResourceUnknownFault");
}

#[tokio::test]
async fn a_full_pull_point_refuses_more() {
    let (rig, client) =
        (Rig::with(ServerOptions::new().max_backlog_bytes(1), "").await, Client::new());
    let pull_point = client.create_pull_point(&rig.broker()).await.unwrap();
    client.notify(&pull_point, &[note("a", "1")]).await.unwrap();
    assert!(client.notify(&pull_point, &[note("a", "2")]).await.unwrap_err().is_retryable());
    assert_eq!(client.pull(&pull_point, 9).await.unwrap().len(), 1);
    client.notify(&pull_point, &[note("a", "2")]).await.unwrap();
}

#[tokio::test]
async fn the_broker_and_its_resources_show_their_properties() {
    let (rig, inbox, client) = (Rig::new().await, Inbox::new().await, Client::new());
    let request =
        to(&inbox).topics("m:a/*").message_content("1 < 2").producer_properties("true()").raw();
    let subscription = client.subscribe(&rig.broker(), request).await.unwrap();
    for (namespace, name, text) in [
        (DRAFT, "TopicExpression", "m:a/*"),
        (DRAFT, "UseNotify", "false"),
        (DRAFT, "Selector", "1 < 2"),
        (DRAFT, "Precondition", "true()"),
        (DRAFT, "ConsumerReference", inbox.endpoint().address()),
        (STANDARD, "Filter", "m:a/*true()1 < 2"),
        (STANDARD, "SubscriptionPolicy", ""),
    ] {
        assert_eq!(property(&subscription, namespace, name).await[0].text(), text);
    }
    let times = [(LIFETIME, "CurrentTime"), (STANDARD, "CreationTime")]
        .map(|(namespace, name)| QName::new(namespace, name).unwrap());
    assert!(
        client
            .properties(&subscription, &times)
            .await
            .unwrap()
            .iter()
            .all(|time| time.text().ends_with('Z'))
    );
    assert_eq!(
        code(client.property(&subscription, &QName::new(MARKET, "x").unwrap()).await),
        "InvalidResourcePropertyQNameFault"
    );

    publish(&rig, "stock/acme", "1").await;
    let registration =
        client.register_publisher(&rig.broker(), &[topic("bond")], None).await.unwrap();
    let texts = |all: Vec<Xml>| all.iter().map(Xml::text).collect::<Vec<_>>();
    assert_eq!(
        texts(property(&rig.broker(), STANDARD, "TopicExpression").await),
        ["t0:bond", "t0:stock/acme"]
    );
    assert_eq!(texts(property(&rig.broker(), DRAFT, "FixedTopicSet").await), ["false"]);
    assert_eq!(property(&rig.broker(), STANDARD, "TopicExpressionDialect").await.len(), 3);
    let set =
        property(&rig.broker(), "http://docs.oasis-open.org/wsn/t-1", "TopicSet").await.remove(0);
    assert!(
        set.child("stock").unwrap().child("acme").unwrap().as_str().contains(r#"topic="true""#)
    );
    client.destroy_registration(&registration).await.unwrap();
    assert_eq!(texts(property(&rig.broker(), DRAFT, "Topic").await), ["t0:stock/acme"]);
    assert_eq!(
        code(client.current_message(&rig.broker(), &topic("bond")).await),
        "NoCurrentMessageOnTopicFault"
    );
}

#[tokio::test]
async fn two_servers_share_a_store_only_under_different_names() {
    let rig = Rig::new().await;
    let error = Server::start(rig.factory.clone(), ServerOptions::new()).await.unwrap_err();
    assert!(error.to_string().contains("another name"), "{error}");
    Server::start(rig.factory.clone(), ServerOptions::new().name("second")).await.unwrap();
}

#[tokio::test]
async fn with_its_records_elsewhere_a_server_works_but_refuses_reliable_messaging() {
    let state = open(&MemProvider::new(), "mem://").await.unwrap();
    let (mut rig, mut inbox) =
        (Rig::with(ServerOptions::new().state(state), "").await, Inbox::new().await);
    Client::new().subscribe(&rig.broker(), to(&inbox)).await.unwrap();
    rig.restart().await;
    publish(&rig, "a", "1 end").await;
    assert_eq!(inbox.until_end().await, "1");
    let session = rig.direct().await.create_session(jms_core::AckMode::Auto).await.unwrap();
    assert_eq!(session.records("").await.unwrap(), []);
    let create = include_str!("../samples/12-gsoap-rm-create-sequence.xml");
    post(&rig.broker(), "application/soap+xml", create).await.is_fault(400, "keyed records");
}

#[tokio::test]
async fn a_reliable_subscription_puts_a_message_that_comes_again_into_a_pull_point_once() {
    let (rig, client) = (Rig::new().await, Client::new());
    let pull_point = client.create_pull_point(&rig.broker()).await.unwrap();
    let request = Subscribe::new(pull_point.clone())
        .reliable(jms_provider_soap::Reliability::ReliableMessaging);
    client.subscribe(&rig.broker(), request).await.unwrap();
    let session = rig.direct().await.create_session(jms_core::AckMode::Auto).await.unwrap();
    let producer = session.create_producer(&"topic:a".parse().unwrap()).await.unwrap();
    let first = producer.send(Message::text("1")).await.unwrap();
    producer
        .send_with(Message::text("1"), jms_core::SendOptions::new().forward(&first))
        .await
        .unwrap();
    producer.send(Message::text("end")).await.unwrap();
    let mut pulled = Vec::new();
    until(async || {
        pulled
            .extend(client.pull(&pull_point, 9).await.unwrap().into_iter().map(|one| one.payload));
        pulled.last() == Some(&"end".into())
    })
    .await;
    assert_eq!(pulled, ["1".into(), "end".into()]);
}

#[tokio::test]
async fn a_pull_point_gives_messages_whose_acknowledgement_is_in_doubt() {
    let (mut rig, client) = (Rig::new().await, Client::new());
    let remote = open(&jms_provider_soap::SoapProvider::new(), &rig.soap_url()).await.unwrap();
    let state = open(&MemProvider::new(), "mem://").await.unwrap();
    let (front, socket) =
        (Server::start(remote, ServerOptions::new().state(state)).await.unwrap(), listener().await);
    let broker = Endpoint::new(format!("{}/broker", socket.url()));
    front.listen(socket).unwrap();
    let pull_point = client.create_pull_point(&broker).await.unwrap();
    let wanted: std::collections::BTreeSet<_> = (0..200).map(|number| number.to_string()).collect();
    client
        .notify(&pull_point, &wanted.iter().map(|text| note("a", text)).collect::<Vec<_>>())
        .await
        .unwrap();
    let (mut pulled, mut restarts) = (std::collections::BTreeSet::new(), 0);
    while pulled.len() < wanted.len() {
        let pulling = client.pull(&pull_point, 10);
        let restarting = async {
            tokio::time::sleep(Duration::from_micros(restarts * 200)).await;
            rig.restart().await;
        };
        let batch = tokio::join!(pulling, restarting).0.unwrap();
        assert!(!batch.is_empty(), "{} were lost", wanted.len() - pulled.len());
        pulled.extend(batch.iter().map(|one| one.payload.text().unwrap()));
        restarts = (restarts + 1) % 20;
    }
    assert_eq!(pulled, wanted);
}
