//! What `/jms` carries, and what it refuses.

use axum::Router;
use jms_core::{
    AckMode, DeliveryMode, Destination, ErrorKind, MapBody, Message, Source, StreamBody, Value,
};
use jms_provider_soap::{Client, Endpoint, RequestLimits, ServerOptions, SoapProvider, pfjm};

use crate::support::*;

#[tokio::test]
async fn any_text_comes_through_unchanged_wherever_it_stands() {
    let rig = Rig::new().await;
    let connection = connect(&rig.soap_url()).await.unwrap();
    let mut session = connection.create_session(AckMode::Transacted).await.unwrap();
    let queue = Destination::queue("<q a=\"1\">&amp; 100%41 \u{FFFF}é").unwrap();
    let (producer, mut consumer) = (
        session.create_producer(&queue).await.unwrap(),
        session.create_consumer((&queue).into()).await.unwrap(),
    );
    let heavy = "<&>".repeat(100_000);
    let texts = [
        "<a b='\"'>&amp;]]></a>",
        "a\r\nb\rc\n\td&\r\n",
        " \n ",
        "\0\u{1}\u{1B}\u{7F}\u{85}\u{2028}",
        "\u{FEFF}\u{FFFE}\u{FFFD}😀",
        "%41%",
        &heavy,
    ];
    for text in texts {
        let map = MapBody::new().with(text, text).unwrap();
        let stream = text.chars().take(9).map(Value::Char).collect::<StreamBody>();
        for body in [Message::text(text), Message::map(map), Message::stream(stream)] {
            let message = body
                .with_correlation_id(text)
                .with_type(text)
                .with_reply_to(queue.clone())
                .with_property("p", text)
                .unwrap();
            producer.send(message.clone()).await.unwrap();
            session.commit().await.unwrap();
            assert!(next(&mut consumer).await.to_message() == message, "{:.40?}", text);
        }
        let key: String = text.chars().take(99).collect();
        session.put_record(&key, "v".into()).unwrap();
        session.commit().await.unwrap();
        assert_eq!(session.records(&key).await.unwrap()[0].0, key);
    }
}

#[tokio::test]
async fn a_transaction_may_be_larger_than_a_request_but_a_message_may_not() {
    let mut limits = RequestLimits::default();
    (limits.max_request_bytes, limits.max_nodes) = (8192, 200);
    let rig = Rig::with(ServerOptions::new().limits(limits), "").await;
    rig.send("in", Message::text("order")).await;
    let mut session =
        connect(&rig.soap_url()).await.unwrap().create_session(AckMode::Transacted).await.unwrap();
    let producer = session.create_producer(&"q".parse().unwrap()).await.unwrap();
    let mut input =
        session.create_consumer("in".parse::<Destination>().unwrap().into()).await.unwrap();
    for refused in [Message::bytes(vec![0; 8000]), Message::stream((0..100).collect())] {
        next(&mut input).await;
        producer.send(Message::text("lost")).await.unwrap();
        producer.send(refused).await.unwrap();
        let error = session.commit().await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::TransactionRolledBack
                && error.to_string().contains("max-request-size"),
            "{error:?}"
        );
    }
    for number in 0..500 {
        producer.send(Message::text(number.to_string())).await.unwrap();
    }
    session.commit().await.unwrap();
    let arrived =
        waiting(&mut rig.consumer("q".parse::<Destination>().unwrap().into()).await).await;
    assert_eq!(arrived, (0..500).map(|number| number.to_string()).collect::<Vec<_>>().join(" "));
}

#[tokio::test]
async fn the_servers_own_limits_hold_for_its_clients() {
    let rig = Rig::with(ServerOptions::new(), "max-message-size=100KB&max-name-size=64").await;
    let connection = connect(&rig.soap_url()).await.unwrap();
    let refusal = async |queue: &str, bytes| {
        send(&*connection, queue, Message::bytes(vec![0; bytes]))
            .await
            .err()
            .map(|error| error.kind())
    };
    assert_eq!(refusal("q", 200_000).await, Some(ErrorKind::LimitExceeded));
    assert_eq!(refusal(&"q".repeat(65), 1).await, Some(ErrorKind::InvalidDestination));
    assert_eq!(refusal("q", 100_000).await, None);
}

struct Raw(Endpoint, String);

impl Raw {
    async fn connect(rig: &Rig) -> Self {
        let link = Endpoint::new(format!("{}/jms", rig.url));
        let answer =
            post(&link, XML, envelope("", r#"<Connect xmlns="urn:jms-api:link:1"/>"#)).await;
        Self(link, answer.body().attribute("connection").unwrap())
    }

    async fn call(&self, number: u64, steps: &str) -> Answer {
        let call = format!(
            r#"<Call xmlns="urn:jms-api:link:1" connection="{}" number="{number}">{steps}</Call>"#,
            self.1
        );
        post(&self.0, XML, envelope("", &call)).await
    }
}

fn sending(id: u64, destination: &str) -> String {
    format!(
        r#"<Send id="{id}" session="1" operation="{id}"><Message id="ID:{id}" destination="{destination}" timestamp="0"><Text>{id}</Text></Message></Send>"#
    )
}

#[tokio::test]
async fn a_call_that_is_sent_again_takes_effect_once() {
    let rig = Rig::new().await;
    let raw = Raw::connect(&rig).await;
    let steps = format!(r#"<OpenSession id="1" session="1"/>{}"#, sending(2, "q"));
    let first = raw.call(1, &steps).await;
    assert_eq!(first.body().children().len(), 2);
    assert_eq!(raw.call(1, &steps).await.text, first.text);
    raw.call(3, &sending(3, "q")).await.is_fault(500, "neither the last nor the next");
    raw.call(2, &format!("{}<Nonsense id='5'/>", sending(4, "q"))).await.is_fault(500, "Nonsense");
    assert_eq!(
        waiting(&mut rig.consumer("q".parse::<Destination>().unwrap().into()).await).await,
        "2"
    );
    Raw(raw.0, "0".repeat(32)).call(1, "").await.is_fault(500, "ConnectionLost");
}

#[tokio::test]
async fn a_send_that_names_no_mode_is_persistent() {
    let (rig, client) = (Rig::new().await, Client::new());
    let named = |id, mode: &str| {
        sending(id, "q").replace(" timestamp", &format!(r#" persistent="{mode}" timestamp"#))
    };
    let steps = [
        r#"<OpenSession id="1" session="1"/>"#.to_owned(),
        sending(2, "q"),
        named(3, "false"),
        named(4, "true"),
        r#"<Add><Message id="ID:5" destination="q" timestamp="0"><Text>5</Text></Message></Add>"#
            .into(),
        r#"<Commit id="6" session="1" operation="6"/>"#.into(),
    ];
    Raw::connect(&rig).await.call(1, &steps.concat()).await;
    let mut everything = rig.every_topic().await;
    client.notify(&rig.broker(), &[note("a", "notify")]).await.unwrap();
    let factory = pfjm::Factory::find(client, &rig.url).await.unwrap();
    factory.create_publisher("a").await.unwrap().publish("publish").await.unwrap();
    for _ in 0..2 {
        assert_eq!(next(&mut everything).await.headers().delivery_mode, DeliveryMode::Persistent);
    }
    let mut queue = rig.consumer(Source::queue("q").unwrap()).await;
    for (text, is_persistent) in [("2", true), ("3", false), ("4", true), ("5", true)] {
        let message = next(&mut queue).await;
        let mode = message.headers().delivery_mode;
        assert_eq!(
            (message.text().unwrap(), mode == DeliveryMode::Persistent),
            (text, is_persistent)
        );
    }
}

#[tokio::test]
async fn all_connections_together_hold_a_bounded_amount() {
    let mut limits = RequestLimits::default();
    (limits.max_request_bytes, limits.max_buffered_bytes) = (65_536, 65_536);
    let rig = Rig::with(ServerOptions::new().limits(limits).lease(PATIENCE), "").await;
    let text = "x".repeat(60_000);
    let part = format!(
        r#"<Add><Message id="ID:1" destination="q" timestamp="0"><Text>{text}</Text></Message></Add>"#
    );
    let mut hoarders = Vec::new();
    for _ in 0..4 {
        let raw = Raw::connect(&rig).await;
        raw.call(1, &format!(r#"<OpenSession id="1" session="1"/>{part}"#)).await;
        hoarders.push(raw);
    }
    let connection = connect(&rig.soap_url()).await.unwrap();
    let error = send(&*connection, "q", Message::text(&*text)).await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::ResourceAllocation
            && error.to_string().contains("max-buffered-size"),
        "{error:?}"
    );
    // Any command but a commit drops the parts before it.
    hoarders[0].call(2, r#"<OpenSession id="2" session="2"/>"#).await;
    send(&*connection, "q", Message::text(&*text)).await.unwrap();
}

#[tokio::test]
async fn commands_that_no_session_layer_would_give_are_refused() {
    let rig = Rig::new().await;
    let raw = Raw::connect(&rig).await;
    raw.call(1, r#"<OpenSession id="1" session="1"/><Attach id="2" session="1" consumer="1" destination="q"/>"#).await;
    let wrong = [
        sending(9, "topic:a.*"),
        r#"<OpenSession id="9" session="1"/>"#.into(),
        r#"<Attach id="9" session="1" consumer="1" destination="q"/>"#.into(),
        r#"<Attach id="9" session="7" consumer="2" destination="q"/>"#.into(),
        r#"<Attach id="9" session="1" consumer="3" destination="q"><Subscription/></Attach>"#.into(),
        r#"<Attach id="9" session="1" consumer="4" destination="topic:t"><Subscription durable="1" name="d"/></Attach>"#.into(),
        r#"<Take id="9" consumer="8" max="1"/>"#.into(),
        r#"<Browse id="9" destination="topic:t" from="0"/>"#.into(),
        r#"<CreateTemporary id="9" destination="q"/>"#.into(),
        r#"<Put key=""/><Commit id="9" session="1" operation="20"/>"#.into(),
        r#"<Commit id="9" session="1" operation="21">5 5</Commit>"#.into(),
    ];
    for (number, step) in (2..).zip(wrong) {
        let replies = raw.call(number, &step).await.body().children();
        let own = replies.iter().find(|reply| reply.attribute("id").as_deref() == Some("9"));
        assert_eq!(
            own.map(|reply| reply.name().local().to_owned()).as_deref(),
            Some("Failed"),
            "{step}"
        );
    }
}

#[tokio::test]
async fn a_wrong_url_is_told_at_once_without_its_password() {
    for (url, mention) in [
        ("soap://", "HOST:PORT"),
        ("soap://u:se/cret@127.0.0.1:1", "percent-encoded"),
        ("soap://u:secret@127.0.0.1:99999", "HOST:PORT"),
        ("soap://u:secret@127.0.0.1:1?ca-file=x", "soaps://"),
        ("soap://u:secret@127.0.0.1:1?password-file=x", "no password"),
        ("soap://u:secret@127.0.0.1:1?retry=1", "reconnect-timeout"),
        ("soap://u:secret@127.0.0.1:1?max-deliveries=3", "the server's"),
        ("soap://u:se?cret=1@127.0.0.1:1", "%3F"),
        ("soap://u:1/cret@127.0.0.1:1", "percent-encoded"),
        ("soap://secret@127.0.0.1:1", "password-file"),
    ] {
        let error = open(&SoapProvider::new(), url).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidConfiguration, "{url}");
        assert!(
            error.to_string().contains(mention) && !error.to_string().contains("cret"),
            "{error}"
        );
    }
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let error = connect(&format!("soap://{}", socket.local_addr().unwrap())).await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::ConnectionLost && error.to_string().contains("cannot connect"),
        "{error:?}"
    );
}

#[tokio::test]
async fn a_url_that_leads_to_something_else_says_so() {
    let rig = Rig::new().await;
    let socket = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let other = format!("soap://{}", socket.local_addr().unwrap());
    tokio::spawn(axum::serve(socket, Router::new().fallback("welcome")).into_future());
    let broker = format!("{}/broker", rig.soap_url());
    for (url, mention) in [(other, "is not a jms server"), (broker, "leave the path out")] {
        let error = connect(&url).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidConfiguration, "{error}");
        assert!(error.to_string().contains(mention), "{error}");
    }
}

#[tokio::test]
async fn ends_of_different_revisions_say_which_one_to_upgrade() {
    let welcome = r#"<ConnectResponse xmlns="urn:jms-api:link:1" connection="c" provider="p"
        version="1" lease="20" maxRequestSize="9999" maxNodes="99"/>"#;
    let socket = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let older = format!("soap://{}", socket.local_addr().unwrap());
    tokio::spawn(axum::serve(socket, Router::new().fallback(envelope("", welcome))).into_future());
    let error = connect(&older).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported, "{error}");
    assert!(error.to_string().ends_with("revision 1; upgrade the server"), "{error}");

    let rig = Rig::new().await;
    for (revision, remedy) in [(1, "upgrade the client"), (3, "upgrade the server")] {
        let connect = format!(r#"<Connect xmlns="urn:jms-api:link:1" revision="{revision}"/>"#);
        let link = Endpoint::new(format!("{}/jms", rig.url));
        post(&link, XML, envelope("", &connect)).await.is_fault(500, remedy);
    }
}

#[tokio::test]
async fn the_router_works_nested_in_an_application() {
    let rig = Rig::new().await;
    let application =
        Router::new().route("/", axum::routing::get("mine")).nest("/ws", rig.server.router());
    let socket = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = socket.local_addr().unwrap();
    let application = application.into_make_service_with_connect_info::<std::net::SocketAddr>();
    tokio::spawn(axum::serve(socket, application).into_future());
    send(&*connect(&format!("soap://{address}/ws")).await.unwrap(), "q", Message::empty())
        .await
        .unwrap();

    let (client, base) = (Client::new(), format!("http://{address}/ws"));
    let pull_point =
        client.create_pull_point(&Endpoint::new(format!("{base}/broker"))).await.unwrap();
    assert!(pull_point.address().starts_with(&format!("{base}/pullpoints/")), "{pull_point:?}");
    assert_eq!(client.pull(&pull_point, 1).await.unwrap(), []);
    let wsdl = request("GET", &format!("{base}/factory?WSDL"), &[], "").await;
    assert!(wsdl.text.contains(&format!(r#"location="{base}/factory""#)));
    assert_eq!(request("GET", &format!("http://{address}/"), &[], "").await.text, "mine");
}

#[tokio::test]
async fn a_client_cannot_see_or_change_the_servers_own_records() {
    let rig = Rig::new().await;
    // More than a page of them.
    let mut direct = rig.direct().await.create_session(AckMode::Transacted).await.unwrap();
    (0..40).for_each(|n| {
        direct.put_record(&format!("soap/other/{n}"), vec![0; 60_000].into()).unwrap()
    });
    direct.commit().await.unwrap();

    let mut session =
        connect(&rig.soap_url()).await.unwrap().create_session(AckMode::Transacted).await.unwrap();
    ["a", "z"].iter().for_each(|key| session.put_record(key, "v".into()).unwrap());
    session.commit().await.unwrap();
    session.delete_record("soap/default/server").unwrap();
    assert!(session.commit().await.unwrap_err().to_string().contains("server's own"));
    let keys: Vec<_> = session.records("").await.unwrap().into_iter().map(|(key, _)| key).collect();
    assert_eq!(keys, ["a", "z"]);
    assert_eq!(session.records("soap/").await.unwrap(), []);
    assert_eq!(direct.records("soap/default/server").await.unwrap().len(), 1);
}

#[tokio::test]
async fn a_selector_beyond_the_servers_limits_fails_alone() {
    let rig = Rig::new().await;
    let connection = connect(&format!("{}?max-selector-depth=200", rig.soap_url())).await.unwrap();
    let session = connection.create_session(AckMode::Auto).await.unwrap();
    let deep =
        Source::queue("q").unwrap().selector(format!("{}a{}", "(".repeat(150), ")".repeat(150)));
    assert_eq!(
        soon(session.create_consumer(deep)).await.unwrap_err().kind(),
        ErrorKind::InvalidSelector
    );
}

#[tokio::test]
async fn a_large_message_crosses_a_link_that_takes_longer_than_the_lease() {
    let rig = Rig::with(ServerOptions::new().lease(std::time::Duration::from_secs(2)), "").await;
    rig.send("q", Message::bytes(vec![7; 2 << 20])).await;
    let relay = crate::relay::Relay::to(rig.address()).await;
    relay.set(crate::relay::Mode::Slow);
    let session =
        connect(&relay.url("")).await.unwrap().create_session(AckMode::Auto).await.unwrap();
    let mut consumer = session.create_consumer(Source::queue("q").unwrap()).await.unwrap();
    assert_eq!(next(&mut consumer).await.bytes().unwrap().len(), 2 << 20);
}
