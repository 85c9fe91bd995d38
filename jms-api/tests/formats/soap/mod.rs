//! The store of a SOAP server, with its records and its subscriptions' messages.

mod generator;
mod outside;

use std::collections::{BTreeMap, BTreeSet};
use std::net::TcpListener;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use jms_api::prelude::*;
use jms_api::soap::pfjm::{Factory, Publisher};
use jms_api::soap::{
    Call, Client, Endpoint, Fault, Listener, Notification, QName, Reliability, Server,
    ServerOptions, Service, Topic, Xml,
};
use jms_api::{Body, Result, async_trait, file_url};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::outside::{Outside, SEQUENCE};
use crate::support::{FAR_FUTURE, copy_of, edit_records, offer, soon, until, variants_in};

const MARKET: &str = "urn:example:market";

/// What the clients knew when the fixture was written.
#[derive(Serialize, Deserialize)]
struct Addresses {
    server: String,
    outside: String,
    resources: BTreeMap<String, String>,
}

struct Counters;

#[async_trait]
impl Service for Counters {
    async fn call(&self, call: Call) -> Result<Option<Xml>, Fault> {
        Err(call.unsupported())
    }
}

struct Running {
    server: Server,
    factory: Arc<dyn ConnectionFactory>,
    url: String,
}

impl Running {
    async fn start(store: &Path, socket: &TcpListener, options: ServerOptions) -> Result<Self> {
        let factory = jms_api::factory(&file_url(store)).await?;
        let server = Server::start(factory.clone(), options.service("counters", Counters)).await?;
        server.listen(Listener::from_std(socket.try_clone().unwrap())?)?;
        Ok(Self { server, factory, url: url_of(socket) })
    }

    fn broker(&self) -> Endpoint {
        Endpoint::new(format!("{}/broker", self.url))
    }

    async fn close(self) -> Result<()> {
        self.server.close().await?;
        self.factory.close().await
    }
}

fn url_of(socket: &TcpListener) -> String {
    format!("http://{}", socket.local_addr().unwrap())
}

fn far_future() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(FAR_FUTURE)
}

fn name(local: &str) -> QName {
    QName::new(MARKET, local).unwrap()
}

fn termination_time() -> QName {
    QName::new("http://docs.oasis-open.org/wsrf/rl-2", "TerminationTime").unwrap()
}

fn value(local: &str, text: &str) -> Xml {
    Xml::element(&name(local), text).unwrap()
}

fn topic(path: &str) -> Topic {
    Topic::new(MARKET, path).unwrap()
}

fn note(path: &str, text: &str) -> Notification {
    Notification::new(topic(path), text)
}

/// A client sends a reference's parameters as headers.
fn in_sequence(to: &Endpoint, id: &str, number: u64) -> Endpoint {
    let (address, rm) = (to.address(), Reliability::ReliableMessaging.namespace());
    let reference = format!(
        "<To xmlns='http://www.w3.org/2005/08/addressing'><Address>{address}</Address>\
         <ReferenceParameters><Sequence xmlns='{rm}'><Identifier>{id}</Identifier>\
         <MessageNumber>{number}</MessageNumber></Sequence></ReferenceParameters></To>"
    );
    Endpoint::from_xml(&reference.parse().unwrap()).unwrap()
}

/// How a reliable subscription's numbers name the consumer that they were given for.
fn consumer_hash(origin: &str) -> String {
    let mut hash = ring::digest::Context::new(&ring::digest::SHA256);
    for part in [&format!("{origin}/reliable"), Reliability::ReliableMessaging.namespace()] {
        hash.update(&(part.len() as u64).to_be_bytes());
        hash.update(part.as_bytes());
    }
    hash.finish().as_ref()[16..].iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The server of a fixture, after its records have been pointed at ports that the test owns.
struct Reopened {
    running: Running,
    outside: Outside,
    client: Client,
    resources: BTreeMap<String, String>,
}

impl Reopened {
    async fn start(directory: &Path) -> Result<Self> {
        let text = std::fs::read_to_string(directory.join("addresses.json")).unwrap();
        let old: Addresses = serde_json::from_str(&text).unwrap();
        let (socket, outside) = (TcpListener::bind("127.0.0.1:0").unwrap(), Outside::start().await);
        // In two steps, since one's new port can be the other's old one.
        let moved = |text: &str| {
            (text.replace(&old.server, "\0").replace(&old.outside, &outside.url))
                .replace('\0', &url_of(&socket))
                .replace(&consumer_hash(&old.outside), &consumer_hash(&outside.url))
        };
        let store = directory.join("store");
        edit_records(&store, |_, record| *record = moved(record)).await?;
        let resources = old.resources.iter().map(|(key, at)| (key.clone(), moved(at))).collect();
        let running = Running::start(&store, &socket, ServerOptions::new()).await?;
        Ok(Self { running, outside, client: Client::new(), resources })
    }

    fn resource(&self, name: &str) -> Endpoint {
        Endpoint::new(&self.resources[name])
    }

    async fn assert_subscriptions(&self) -> Result<()> {
        let (client, outside) = (&self.client, &self.outside);
        let repeated = outside.hears("/reliable", "in doubt").await;
        assert!(repeated.contains(SEQUENCE) && repeated.contains("Number>2<"), "{repeated}");
        assert_eq!(outside.heard_at("/reliable")[0], repeated);

        let filtered = self.resource("filtered");
        let ends = client.property(&filtered, &termination_time()).await?;
        assert_eq!(ends[0].text(), "3000-01-01T00:00:00Z");
        assert!(outside.heard_at("/filtered").is_empty());
        client.resume(&filtered).await?;
        let first = outside.hears("/filtered", "price").await;
        assert!(first.contains(">20<") && first.contains(":stock/acme<"), "{first}");

        let ended = client.resume(&self.resource("ended")).await.unwrap_err();
        assert!(ended.to_string().contains("backlog"), "{ended}");

        client.notify(&self.running.broker(), &[note("pulled", "by each")]).await?;
        let mut pulled = Vec::new();
        until(async || {
            let more = client.pull(&self.resource("pull point"), 9).await.unwrap();
            pulled.extend(more.iter().map(|one| one.payload.text().unwrap()));
            pulled.len() >= 3
        })
        .await;
        assert_eq!(pulled, ["waiting", "by each", "by each"]);
        Ok(())
    }

    async fn assert_application(&self) -> Result<()> {
        let own = Endpoint::new(format!("{}/services/counters", self.running.url));
        for (resource, number) in [(own, "7"), (self.resource("counter"), "4242")] {
            assert_eq!(self.client.property(&resource, &name("Value")).await?[0].text(), number);
        }
        let first = self.outside.hears("/draft", "ValueChangeNotification").await;
        let is_soap_12 = first.contains("2003/05/soap-envelope");
        assert!(first.contains(">4242<") && is_soap_12 && !first.contains(":Notify "), "{first}");
        Ok(())
    }

    async fn assert_registration(&self, everything: &mut dyn Consumer) -> Result<()> {
        self.outside.hears("/subscription", "PauseSubscription").await;
        self.client.notify(&self.resource("demand"), &[note("demanded", "supplied")]).await?;
        assert!(next(everything).await?.text()?.contains("supplied"));
        assert!(self.outside.heard_at("/publisher").is_empty());
        self.client.destroy_registration(&self.resource("registration")).await
    }

    async fn assert_sequence(&self, everything: &mut dyn Consumer) -> Result<()> {
        for (number, text) in [(1, "a repeat"), (2, "second")] {
            let to = in_sequence(&self.running.broker(), &self.resources["sequence"], number);
            self.client.notify(&to, &[note("ordered", text)]).await?;
        }
        assert_eq!(next(everything).await?.text()?, "second");
        let third = next(everything).await?;
        assert_eq!(third.text()?, "third");
        assert!(third.property::<String>("WSN_Producer")?.unwrap().contains("/producer"));
        assert_eq!(next(everything).await?.body(), &Body::Bytes(vec![0, 255].into()));
        assert_eq!(Xml::parse(next(everything).await?.text()?)?.text(), "3");
        assert_eq!(next(everything).await?.text()?, "fourth");
        Ok(())
    }

    async fn assert_pfjm(&self) -> Result<()> {
        Publisher::at(self.client.clone(), self.resource("publisher")).publish("latest").await?;
        let factory = Factory::find(self.client.clone(), &self.running.url).await?;
        let away = factory.create_subscriber("news", "away").await?;
        assert!(away.is_resumed());
        away.subscribe(&self.outside.at("/returned")).await?;
        for path in ["/subscriber", "/returned"] {
            for text in [">missed<", ">fourth<", ">latest<"] {
                self.outside.hears(path, text).await;
            }
        }
        Ok(())
    }
}

async fn next(consumer: &mut dyn Consumer) -> Result<Delivery> {
    soon(consumer.receive()).await.map(Option::unwrap)
}

async fn assert_opens_whole(directory: &Path) -> Result<()> {
    let server = Reopened::start(directory).await?;
    server.assert_subscriptions().await?;
    server.assert_application().await?;

    let connection = server.running.factory.create_connection().await?;
    connection.start().await?;
    let session = connection.create_session(AckMode::Auto).await?;
    let mut everything = session.create_consumer(Source::topic(">")?).await?;
    server.assert_registration(&mut *everything).await?;
    server.assert_sequence(&mut *everything).await?;
    server.assert_pfjm().await?;
    connection.close().await?;
    server.running.close().await
}

/// The word after `soap/NAME/` of each record, and the kind of each resource.
async fn kinds_in(directory: &Path) -> Result<(BTreeSet<String>, BTreeSet<String>)> {
    let (mut records, mut resources) = (BTreeSet::new(), BTreeSet::new());
    for (key, record) in edit_records(&directory.join("store"), |_, _| {}).await? {
        records.insert(key.split('/').nth(2).unwrap().to_owned());
        match &serde_json::from_str::<Value>(&record).unwrap()["kind"] {
            Value::String(kind) => drop(resources.insert(kind.clone())),
            Value::Object(kind) => resources.extend(kind.keys().cloned()),
            _ => {}
        }
    }
    Ok((records, resources))
}

#[tokio::test]
async fn the_fixture_opens_whole() -> Result<()> {
    assert_opens_whole(copy_of("soap").path()).await
}

#[tokio::test]
async fn the_fixture_has_every_kind_of_record_and_resource() -> Result<()> {
    let copy = copy_of("soap");
    let (records, resources) = kinds_in(copy.path()).await?;
    assert_eq!(Vec::from_iter(records), ["held", "outbound", "resource", "sequence", "server"]);

    // A server that meets a kind which it does not know lists those that it does, and does not start.
    let store = copy.path().join("store");
    let unknown = |record: &str| record.replace(r#""kind":"#, r#""kind":"?","was":"#);
    edit_records(&store, |_, record| *record = unknown(record)).await?;
    let factory = jms_api::factory(&file_url(&store)).await?;
    let refusal = Server::start(factory, ServerOptions::new()).await.unwrap_err();
    assert_eq!(resources, variants_in(&refusal.to_string()));
    Ok(())
}

#[tokio::test]
async fn a_state_that_is_written_today_holds_the_same() -> Result<()> {
    let directory = tempfile::tempdir().unwrap();
    generator::write_state(directory.path()).await?;
    offer("soap", directory.path());
    assert_eq!(kinds_in(directory.path()).await?, kinds_in(copy_of("soap").path()).await?);
    assert_opens_whole(directory.path()).await
}
