//! Requests in the shapes of real stacks. `samples/index.tsv` gives what each should come to.

use jms_provider_soap::{Client, Endpoint, Notification, Payload, Topic, Xml};

use crate::support::*;

pub(crate) struct Sample {
    pub(crate) content_type: &'static str,
    pub(crate) bytes: Vec<u8>,
    action: &'static str,
}

impl Sample {
    pub(crate) fn new(number: &str) -> Self {
        let mut rows = include_str!("../samples/index.tsv")
            .lines()
            .map(|row| row.split('\t').collect::<Vec<_>>());
        let row = rows.find(|row| row[0].starts_with(number)).unwrap();
        let bytes =
            std::fs::read(format!("{}/tests/samples/{}", env!("CARGO_MANIFEST_DIR"), row[0]))
                .unwrap();
        Self { content_type: row[1], bytes, action: row[3] }
    }

    pub(crate) fn with(self, old: &str, new: &str) -> Self {
        let text = String::from_utf8(self.bytes).unwrap();
        assert!(text.contains(old), "no {old} in {text}");
        Self { bytes: text.replace(old, new).into(), ..self }
    }

    pub(crate) fn calling(self, consumer: &Endpoint) -> Self {
        self.with("http://127.0.0.1:9/consumer", consumer.address())
    }

    pub(crate) async fn to(&self, endpoint: &Endpoint) -> Answer {
        let headers = [("content-type", self.content_type), ("soapaction", self.action)];
        request(
            "POST",
            endpoint.address(),
            &headers[..if self.action == "-" { 1 } else { 2 }],
            self.bytes.clone(),
        )
        .await
    }

    async fn gives(&self, endpoint: &Endpoint, response: &str) -> Answer {
        let answer = self.to(endpoint).await;
        assert_eq!(
            (answer.status, answer.body().name().local()),
            (200, response),
            "{}",
            answer.text
        );
        answer
    }
}

/// A consumer that shows each envelope as it came.
async fn wiretap() -> (Endpoint, tokio::sync::mpsc::UnboundedReceiver<Xml>) {
    let (seen, envelopes) = tokio::sync::mpsc::unbounded_channel();
    let socket = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = Endpoint::new(format!("http://{}/", socket.local_addr().unwrap()));
    let keep = async move |body: String| _ = seen.send(body.parse().unwrap());
    tokio::spawn(axum::serve(socket, axum::Router::new().fallback(keep)).into_future());
    (endpoint, envelopes)
}

#[tokio::test]
async fn subscriptions_of_cxf_and_zeep() {
    let (rig, mut cxf, mut zeep) = (Rig::new().await, Inbox::new().await, Inbox::new().await);
    Sample::new("01").calling(&cxf.endpoint()).gives(&rig.broker(), "SubscribeResponse").await;
    Sample::new("14").calling(&zeep.endpoint()).gives(&rig.broker(), "SubscribeResponse").await;
    let orders =
        |namespace, text| Notification::new(Topic::new(namespace, "orders").unwrap(), text);
    let all = [
        orders("http://www.w3.org/2005/08/addressing", "other"),
        orders("", "own"),
        orders("", "end"),
    ];
    Client::new().notify(&rig.broker(), &all).await.unwrap();
    assert_eq!([cxf.until_end().await, zeep.until_end().await], ["own", "other own"]);
}

#[tokio::test]
async fn the_requests_of_globus() {
    let (rig, (consumer, mut envelopes)) = (Rig::new().await, wiretap().await);
    let answer =
        Sample::new("05").calling(&consumer).gives(&rig.broker(), "SubscribeResponse").await;
    assert!(
        answer.body().name().namespace().contains("2004/06")
            && answer.text.contains("2004/03/addressing")
    );
    assert!(answer.text.contains("RelatesTo>uuid:00000000-0000-4000-8000-000000000005<"));
    assert_eq!(Sample::new("06").to(&rig.broker()).await.status, 202);
    let callback = soon(envelopes.recv()).await.unwrap();
    assert_eq!(callback.child("Header").unwrap().child("ConsumerKey").unwrap().text(), "c-41");
    let message = callback.child("Body").unwrap().child("Notify").unwrap().children()[0]
        .child("Message")
        .unwrap();
    assert_eq!((message.text(), message.children()), ("count is 3".into(), vec![]));

    let set = Sample::new("07").gives(&answer.reference(), "SetTerminationTimeResponse").await;
    assert!(set.body().child("NewTerminationTime").unwrap().as_str().contains(r#"nil="true""#));
    Client::new().destroy(&answer.reference()).await.unwrap();
    for gone in [answer.reference(), rig.broker()] {
        let fault = Sample::new("07").to(&gone).await;
        fault.is_fault(500, "ResourceUnknownFault");
        assert!(
            fault.body().child("detail").unwrap().children()[0]
                .name()
                .namespace()
                .contains("WS-ResourceLifetime-1.2-draft")
        );
    }
}

#[tokio::test]
async fn a_full_expression_with_xpath_and_raw_delivery_and_its_renewal() {
    let (rig, (consumer, mut envelopes)) = (Rig::new().await, wiretap().await);
    let answer =
        Sample::new("18").calling(&consumer).gives(&rig.broker(), "SubscribeResponse").await;
    assert!(answer.body().child("TerminationTime").unwrap().as_str().contains(r#"nil="true""#));
    let quotes = [
        ("m:stock", 11),
        ("m:stock/a", 10),
        ("m:bond/rate", 12),
        ("m:stock/a/b", 13),
        ("m:bond/x/rate", 14),
    ];
    let holders = quotes.map(|(topic, price)| {
        holder(topic, &format!("<m:quote><m:price>{price}</m:price></m:quote>"))
    });
    post(&rig.broker(), XML, envelope("", &format!("<n:Notify>{}</n:Notify>", holders.concat())))
        .await;
    for price in ["11", "13", "14"] {
        assert_eq!(
            soon(envelopes.recv())
                .await
                .unwrap()
                .child("Body")
                .unwrap()
                .child("quote")
                .unwrap()
                .text(),
            price
        );
    }
    let renewed = Sample::new("10").gives(&answer.reference(), "RenewResponse").await;
    assert_eq!(
        renewed.body().child("TerminationTime").unwrap().text(),
        "2099-06-01T10:00:00.1234567Z"
    );
    Sample::new("10").to(&rig.broker()).await.is_fault(400, "ResourceUnknownFault");
}

#[tokio::test]
async fn a_pull_point_and_a_registration() {
    let (rig, client) = (Rig::new().await, Client::new());
    let pull_point =
        Sample::new("03").gives(&rig.broker(), "CreatePullPointResponse").await.reference();
    client.notify(&pull_point, &vec![note("a", "1"); 4]).await.unwrap();
    for count in [3, 1, 0] {
        assert_eq!(
            Sample::new("15")
                .gives(&pull_point, "GetMessagesResponse")
                .await
                .body()
                .children()
                .len(),
            count
        );
    }
    Sample::new("15").to(&rig.broker()).await.is_fault(500, "ResourceUnknownFault");

    let registration =
        Sample::new("04").gives(&rig.broker(), "RegisterPublisherResponse").await.reference();
    let names = ["Topic", "Demand"]
        .map(|local| format!("{{http://docs.oasis-open.org/wsn/br-2}}{local}").parse().unwrap());
    let properties = client.properties(&registration, &names).await.unwrap();
    assert!(properties[0].as_str().contains(r#"xmlns:ns7="urn:example:market""#));
    assert_eq!(properties.iter().map(Xml::text).collect::<Vec<_>>(), ["ns7:stock", "false"]);
}

#[tokio::test]
async fn text_in_other_encodings() {
    let rig = Rig::new().await;
    for (number, text) in [("19", "a < b && c ]]> €"), ("21", "café Müller £5")] {
        assert_eq!(Sample::new(number).to(&rig.broker()).await.status, 202);
        let payload = Client::new().current_message(&rig.broker(), &topic("news")).await.unwrap();
        assert!(matches!(&payload, Payload::Xml(element) if element.text() == text), "{payload:?}");
    }
}

#[tokio::test]
async fn reliable_messages_are_delivered_once_however_often_they_are_sent() {
    let mut rig = Rig::new().await;
    let created = Sample::new("12").gives(&rig.broker(), "CreateSequenceResponse").await;
    Sample::new("13").to(&rig.broker()).await.is_fault(400, "UnknownSequence");
    let id = created.body().child("Identifier").unwrap().text();
    let gsoap = Sample::new("13").with("urn:uuid:00000000-0000-4000-8000-000000000113", &id);
    for published in [2, 0] {
        let everything = rig.every_topic().await;
        for (sample, acknowledgement) in [
            (&gsoap, r#"Upper="1" Lower="1""#),
            (&Sample::new("23"), r#"ReplyRange from="0" to="0""#),
        ] {
            for _ in 0..2 {
                let answer = sample.to(&rig.broker()).await;
                assert!(
                    answer.status == 200
                        && answer.text.contains(acknowledgement)
                        && answer.text.contains("<s:Body/>"),
                    "{}",
                    answer.text
                );
            }
        }
        assert_eq!(everything.backlog().await.unwrap().messages, published);
        drop(everything);
        rig.restart().await;
    }
}

#[tokio::test]
async fn the_faulty_and_the_onvif_ones_get_a_fault_and_publish_nothing() {
    let rig = Rig::new().await;
    let mut everything = rig.every_topic().await;
    for (number, status, mention) in [
        ("16", 400, "ActionNotSupported"),
        ("17", 400, "ActionNotSupported"),
        ("25", 500, "TopicExpressionDialectUnknownFault"),
        ("26", 400, "InvalidTopicExpressionFault"),
        ("28", 500, "s:VersionMismatch"),
        ("29", 500, "DTD"),
        ("30", 400, "prefix 'wsa'"),
    ] {
        Sample::new(number).to(&rig.broker()).await.is_fault(status, mention);
    }
    assert_eq!(waiting(&mut everything).await, "");
}
