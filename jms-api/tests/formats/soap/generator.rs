//! How the server came to hold what it does.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;

use jms_api::Result;
use jms_api::soap::pfjm::{Factory, Publisher};
use jms_api::soap::{
    Client, Edition, Endpoint, Notification, Payload, Reliability, ServerOptions, SoapVersion,
    Subscribe, Xml,
};
use serde_json::Value;

use super::outside::Outside;
use super::{Addresses, MARKET, Running, far_future, in_sequence, name, note, topic, value};
use crate::support::{create_store, edit_journal, edit_records, until};

struct Writing<'a> {
    server: &'a Running,
    outside: &'a Outside,
    client: Client,
    resources: BTreeMap<String, String>,
}

pub(super) async fn write_state(directory: &Path) -> Result<()> {
    let (store, outside) = (directory.join("store"), Outside::start().await);
    create_store(&store, 5);
    let socket = std::net::TcpListener::bind("127.0.0.1:0").unwrap();

    let strict = Running::start(&store, &socket, ServerOptions::new().max_backlog_bytes(1)).await?;
    let ended = overflow_a_subscription(&strict, &outside).await?;
    strict.close().await?;

    let server = Running::start(&store, &socket, ServerOptions::new()).await?;
    let resources = BTreeMap::from([("ended".to_owned(), ended.address().to_owned())]);
    let mut writing =
        Writing { server: &server, outside: &outside, client: Client::new(), resources };
    writing.reliable_subscription().await?;
    writing.other_subscriptions().await?;
    writing.application().await?;
    writing.registration().await?;
    let publisher = writing.pfjm().await?;
    writing.inbound_sequence(&publisher).await?;
    let (resources, own) = (writing.resources, server.url.clone());
    server.close().await?;

    edit_records(&store, never_grow_old).await?;
    edit_journal(&store, |_| {});
    let addresses = Addresses { server: own, outside: outside.url, resources };
    let text = serde_json::to_string_pretty(&addresses).unwrap() + "\n";
    std::fs::write(directory.join("addresses.json"), text).unwrap();
    Ok(())
}

async fn overflow_a_subscription(server: &Running, outside: &Outside) -> Result<Endpoint> {
    let client = Client::new();
    let request = Subscribe::new(outside.at("/flooded")).topic(topic("flood"));
    let subscription = client.subscribe(&server.broker(), request).await?;
    client.pause(&subscription).await?;
    client.notify(&server.broker(), &[note("flood", "1"), note("flood", "2")]).await?;
    until(async || client.property(&subscription, &super::termination_time()).await.is_err()).await;
    Ok(subscription)
}

/// The server forgets an ended subscription, and an idle sequence, after a week.
fn never_grow_old(_: &str, record: &mut String) {
    let mut fields: Value = serde_json::from_str(record).unwrap();
    for pointer in ["/terminates", "/last_used", "/kind/registration/demands/0/renew_at"] {
        if let Some(Value::String(time)) = fields.pointer_mut(pointer) {
            *record = record.replace(&*time, "3000-01-01T00:00:00Z");
        }
    }
}

impl Writing<'_> {
    fn remember(&mut self, name: &str, endpoint: &Endpoint) {
        self.resources.insert(name.to_owned(), endpoint.address().to_owned());
    }

    async fn notify(&self, notification: Notification) -> Result<()> {
        self.client.notify(&self.server.broker(), &[notification]).await
    }

    /// Its second message has a number, and has not been acknowledged. No later one is taken.
    async fn reliable_subscription(&mut self) -> Result<()> {
        let request = Subscribe::new(self.outside.at("/reliable")).topic(topic("sure"));
        let request = request.reliable(Reliability::ReliableMessaging);
        self.client.subscribe(&self.server.broker(), request).await?;
        self.notify(note("sure", "acknowledged")).await?;
        self.outside.hears("/reliable", "acknowledged").await;
        self.outside.takes_notifications.store(false, SeqCst);
        self.notify(note("sure", "in doubt")).await?;
        self.outside.hears("/reliable", "in doubt").await;
        Ok(())
    }

    async fn other_subscriptions(&mut self) -> Result<()> {
        let broker = self.server.broker();
        let filtered = Subscribe::new(self.outside.at("/filtered"))
            .prefix("m", MARKET)
            .topics("m:stock//.")
            .message_content("/m:price > 10")
            .selector("JMSPriority = 4")
            .termination_time(far_future());
        let filtered = self.client.subscribe(&broker, filtered).await?;
        self.client.pause(&filtered).await?;
        self.remember("filtered", &filtered);
        for price in ["5", "20"] {
            self.notify(Notification::new(topic("stock/acme"), value("price", price))).await?;
        }

        let pull_point = self.client.create_pull_point(&broker).await?;
        self.client.notify(&pull_point, &[note("pulled", "waiting")]).await?;
        self.remember("pull point", &pull_point);
        for protocol in [Reliability::ReliableMessaging2005, Reliability::WsReliability] {
            let request = Subscribe::new(pull_point.clone()).topic(topic("pulled"));
            self.client.subscribe(&broker, request.reliable(protocol)).await?;
        }
        Ok(())
    }

    async fn application(&mut self) -> Result<()> {
        let server = &self.server.server;
        server.service_resource("counters", vec![value("Value", "7")]).await?;
        let counter = server.create_resource("counters", vec![value("Value", "0")]).await?;
        let request = Subscribe::new(self.outside.at("/draft"))
            .topic(name("Value").into())
            .prefix("m", MARKET)
            .producer_properties("m:Value > 10")
            .raw();
        let draft = Client::new().edition(Edition::Draft).soap_version(SoapVersion::V12);
        draft.subscribe(counter.endpoint(), request).await?;
        for number in ["3", "4242"] {
            counter.set(value("Value", number)).await?;
        }
        self.remember("counter", counter.endpoint());
        Ok(())
    }

    async fn registration(&mut self) -> Result<()> {
        let (broker, publisher) = (self.server.broker(), self.outside.at("/publisher"));
        let topics = [topic("demanded")];
        let registration =
            self.client.register_publisher(&broker, &topics, Some(&publisher)).await?;
        self.remember("registration", &registration);
        let asked = Xml::parse(&self.outside.hears("/publisher", "Subscribe").await)?;
        let asked = asked.child("Body").unwrap().children().remove(0);
        self.remember("demand", &Endpoint::from_xml(&asked.child("ConsumerReference").unwrap())?);
        self.outside.hears("/subscription", "PauseSubscription").await;
        Ok(())
    }

    async fn pfjm(&mut self) -> Result<Publisher> {
        let factory = Factory::find(self.client.clone(), &self.server.url).await?;
        let called = factory.create_subscriber("news", "called").await?;
        called.subscribe(&self.outside.at("/subscriber")).await?;
        factory.create_subscriber("news", "away").await?.destroy().await?;
        let publisher = factory.create_publisher("news").await?;
        publisher.publish("missed").await?;
        self.remember("publisher", publisher.endpoint());
        Ok(publisher)
    }

    /// Message 1 is delivered, and 3 and 4 wait for 2.
    async fn inbound_sequence(&mut self, publisher: &Publisher) -> Result<()> {
        let (broker, rm) = (self.server.broker(), Reliability::ReliableMessaging.namespace());
        let create = Xml::parse(&format!(
            "<CreateSequence xmlns='{rm}'><AcksTo><Address xmlns='http://www.w3.org/2005/08/addressing'>\
             http://www.w3.org/2005/08/addressing/anonymous</Address></AcksTo></CreateSequence>"
        ))?;
        let created = self.client.call(&broker, &format!("{rm}/CreateSequence"), create).await?;
        let id = created.unwrap().child("Identifier").unwrap().text();
        self.client.notify(&in_sequence(&broker, &id, 1), &[note("ordered", "first")]).await?;

        let mut early = [
            note("ordered", "third"),
            Notification::new(topic("ordered"), Payload::Bytes(vec![0, 255])),
            Notification::new(topic("ordered"), value("price", "3")),
        ];
        early[0].producer = Some(self.outside.at("/producer"));
        self.client.notify(&in_sequence(&broker, &id, 3), &early).await?;
        // It is not acknowledged with a message id, since it has none yet.
        let fourth = Publisher::at(self.client.clone(), in_sequence(publisher.endpoint(), &id, 4));
        drop(fourth.publish("fourth").await);
        self.resources.insert("sequence".into(), id);
        Ok(())
    }
}
