//! A counter service in the style of WSRF: each counter is a resource, and its `Value` a topic.

use std::fmt::Display;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Parser;
use jms_api::soap::{
    Call, Client, Endpoint, Fault, Listener, NotificationConsumer, QName, ServerOptions, Service,
    Subscribe, Xml,
};
use jms_api::{Error, ErrorKind, async_trait};
use jms_examples::{Host, Stop};
use tokio::sync::mpsc;
use tokio::time::timeout;

const NAMESPACE: &str = "urn:example:counter";

/// Counters that notify their subscribers of each change.
#[derive(Parser)]
enum Role {
    /// Serves `createCounter`, and `add` at each counter.
    Service {
        /// The provider that keeps the counters.
        #[arg(long, env = "JMS_URL", hide_env_values = true, default_value = "file:./jms-data")]
        url: String,
        /// Port 0 takes any free one.
        #[arg(long, default_value = "127.0.0.1:8080")]
        listen: String,
    },
    /// Makes a counter, subscribes to it, adds to it, reads it and destroys it.
    Client {
        /// The address that the service printed.
        #[arg(default_value = "http://127.0.0.1:8080/services/counter")]
        service: String,
        /// What to add; it can be given several times.
        #[arg(long, default_value = "3", allow_negative_numbers = true)]
        add: Vec<i64>,
    },
}

#[tokio::main]
async fn main() -> ExitCode {
    jms_examples::exit_code(run().await)
}

async fn run() -> Result<()> {
    let (role, stop) = (Role::parse(), Stop::listen()?);
    match role {
        Role::Service { url, listen } => {
            let options = ServerOptions::new().name("counter").service("counter", Counters);
            let host = Host::start(&url, &listen, options).await?;
            eprintln!("ready at {}/services/counter", host.url);
            host.run(stop.or(std::future::pending())).await
        }
        Role::Client { service, add } => client(&Endpoint::new(service), &add, &stop).await,
    }
}

fn name(local: &str) -> jms_api::Result<QName> {
    QName::new(NAMESPACE, local)
}

fn element(local: &str, text: impl Display) -> jms_api::Result<Xml> {
    Xml::element(&name(local)?, text)
}

fn text(elements: &[Xml]) -> String {
    elements.iter().map(Xml::text).collect()
}

/// An `InvalidArgument` becomes a fault that blames the sender.
fn sum(value: &str, amount: &str) -> jms_api::Result<i64> {
    let invalid = |reason| Error::new(ErrorKind::InvalidArgument, reason);
    let number = |text: &str| {
        text.trim().parse::<i64>().map_err(|_| invalid(format!("{text:.40} is no 64-bit integer")))
    };
    let total = number(value)?.checked_add(number(amount)?);
    total.ok_or_else(|| invalid(format!("adding {amount} to {value} overflows")))
}

struct Counters;

#[async_trait]
impl Service for Counters {
    async fn call(&self, call: Call) -> Result<Option<Xml>, Fault> {
        let response = match (call.request().name().local(), call.resource()) {
            ("createCounter", None) => {
                let counter = call.create_resource(vec![element("Value", 0)?]).await?;
                let reference = counter.endpoint().to_xml(&name("counterReference")?);
                Xml::parent(&name("createCounterResponse")?, [reference])
            }
            ("add", Some(counter)) => {
                let amount = call.request().text();
                let add = move |old: &[Xml]| element("Value", sum(&text(old), &amount)?);
                element("addResponse", counter.update(&name("Value")?, add).await?.text())?
            }
            _ => return Err(call.unsupported()),
        };
        Ok(Some(response))
    }
}

async fn call(client: &Client, at: &Endpoint, operation: &str, text: impl Display) -> Result<Xml> {
    let (action, request) = (format!("{NAMESPACE}/{operation}"), element(operation, text)?);
    let response = client.call(at, &action, request).await;
    response.with_context(|| format!("{operation} failed"))?.context("the response is empty")
}

async fn client(service: &Endpoint, amounts: &[i64], stop: &Stop) -> Result<()> {
    let client = Client::new();
    let created = call(&client, service, "createCounter", "").await?;
    let counter = Endpoint::from_xml(&created.child("counterReference").context("no reference")?)?;
    println!("created {}", counter.address());

    let outcome = stop.unless(count(&client, &counter, amounts)).await;
    let destroyed = client.destroy(&counter).await.inspect(|()| println!("destroyed"));
    outcome.and(destroyed.context("cannot destroy the counter"))
}

async fn count(client: &Client, counter: &Endpoint, amounts: &[i64]) -> Result<()> {
    let (sender, mut notifications) = mpsc::channel(1);
    let consumer = NotificationConsumer::start(Listener::bind("127.0.0.1:0").await?, move |one| {
        let sender = sender.clone();
        async move { sender.send(one).await.map_err(|_| Fault::receiver("the client has ended")) }
    })?;
    let request = Subscribe::new(consumer.endpoint().clone()).topic(name("Value")?.into());
    let subscription = client.subscribe(counter, request).await?;

    for amount in amounts {
        call(client, counter, "add", amount).await?;
        let notified = timeout(Duration::from_secs(30), notifications.recv()).await;
        let change = notified.ok().flatten().and_then(|one| one.value_change());
        let change = change.context("no notification of the change came in 30 s")?;
        println!("notified: Value went from {} to {}", text(&change.old), text(&change.new));
    }
    println!("read: Value is {}", text(&client.property(counter, &name("Value")?).await?));
    Ok(client.unsubscribe(&subscription).await?)
}
