//! Rust beside a Jakarta Messaging program on Qpid JMS, through Artemis.

use std::sync::Arc;

use futures::future::try_join_all;
use jms_api::DestinationKind::{Queue, Topic};
use jms_api::container::Container;
use jms_api::prelude::*;
use jms_api::request::Requestor;
use jms_api::{Headers, ReceivedMessage, Subscription};

use crate::brokers::Broker;
use crate::partner::Partner;
use crate::specimens::{self, Specimen};
use crate::{Result, fresh, next};

/// Each selects the wanted specimen, and not the decoy.
const PROPERTY_SELECTORS: [&str; 10] = [
    "aBoolean",
    "aByte = -128",
    "aShort BETWEEN -32768 AND -32767",
    "anInt < 0",
    "aLong = 9223372036854775807",
    "aFloat * 2 = 3",
    "aDouble < -1e300",
    "aString LIKE 'th_'",
    "aString IN ('thé', 'café') AND absent IS NULL",
    "JMSXGroupID = 'table 7'",
];
const HEADER_SELECTORS: [&str; 4] = [
    "JMSType = 'order'",
    "JMSCorrelationID LIKE 'chosen%'",
    "JMSPriority = 7",
    "JMSDeliveryMode = 'PERSISTENT'",
];

struct Sides {
    java: Partner,
    connection: Arc<dyn Connection>,
    session: Box<dyn Session>,
}

impl Sides {
    async fn new() -> Result<Self> {
        Self::with_options("", "").await
    }

    async fn with_options(java: &str, rust: &str) -> Result<Self> {
        let broker = Broker::artemis()?;
        let java = Partner::start(&broker, java)?;
        let connection = jms_api::connect(&(broker.url() + rust)).await?;
        let session = connection.create_session(AckMode::Auto).await?;
        Ok(Self { java, connection, session })
    }

    /// Gives the headers that the send assigned.
    async fn rust_sends(&self, to: &Destination, specimen: &Specimen) -> Result<String> {
        let producer = self.session.create_producer_with(specimen.options().to(to)).await?;
        let receipt = producer.send(specimen.message.clone()).await?;
        specimen.check(&receipt);
        producer.close().await?;
        Ok(as_java_prints(&receipt))
    }

    fn java_sends(&mut self, to: &Destination, specimen: &Specimen) -> Result<String> {
        self.java.ask(&["send", &as_java_reads(to), specimen.name])
    }

    async fn close(self) -> Result {
        Ok(self.connection.close().await?)
    }
}

fn as_java_reads(destination: &Destination) -> String {
    format!("{}:{}", if destination.is_queue() { "queue" } else { "topic" }, destination.name())
}

fn as_java_prints(headers: &Headers) -> String {
    let Headers {
        message_id, delivery_mode, priority, timestamp, expiration, delivery_time, ..
    } = headers;
    let to = as_java_reads(&headers.destination);
    format!("{message_id} {to} {delivery_mode} {priority} {timestamp} {expiration} {delivery_time}")
}

/// Gives the headers that the send assigned.
async fn rust_expects(consumer: &mut dyn Consumer, specimen: &Specimen) -> Result<String> {
    let (delivery, name) = (next(consumer).await?, specimen.name);
    assert_eq!(delivery.to_message(), specimen.message, "{name}");
    assert_eq!((delivery.is_redelivered(), delivery.delivery_count()), (false, 1), "{name}");
    specimen.check(delivery.headers());
    Ok(as_java_prints(delivery.headers()))
}

pub(crate) async fn every_message_reaches_java() -> Result {
    let mut sides = Sides::new().await?;
    for destination in [fresh(Queue)?, fresh(Topic)?] {
        sides.java.ask(&["consume", &as_java_reads(&destination), ""])?;
        for specimen in specimens::all()? {
            let sent = sides.rust_sends(&destination, &specimen).await?;
            assert_eq!(sides.java.ask(&["expect", specimen.name])?, sent, "{}", specimen.name);
        }
    }
    sides.close().await
}

pub(crate) async fn every_message_reaches_rust() -> Result {
    let mut sides = Sides::new().await?;
    for destination in [fresh(Queue)?, fresh(Topic)?] {
        let mut consumer = sides.session.create_consumer((&destination).into()).await?;
        for specimen in specimens::all()? {
            let sent = sides.java_sends(&destination, &specimen)?;
            assert_eq!(rust_expects(&mut consumer, &specimen).await?, sent, "{}", specimen.name);
        }
    }
    sides.close().await
}

/// Artemis would drop the copy if it carried what the first send is recognised by.
pub(crate) async fn java_sends_on_what_rust_sent() -> Result {
    let (mut sides, queue) =
        (Sides::with_options("jms.prefetchPolicy.all=0", "").await?, fresh(Queue)?);
    let producer = sides.session.create_producer(&queue).await?;
    producer.send(Message::text("again")).await?;
    sides.java.ask(&["consume", &as_java_reads(&queue), ""])?;
    sides.java.ask(&["pass-on", &as_java_reads(&queue)])?;
    producer.send(Message::text("last")).await?;
    assert_eq!(sides.java.ask(&["take"])?, "again");
    sides.close().await
}

pub(crate) async fn rust_sends_on_a_property_that_is_null() -> Result {
    let (mut sides, first, second) = (Sides::new().await?, fresh(Queue)?, fresh(Queue)?);
    sides.java.ask(&["send", &as_java_reads(&first), "null-property"])?;
    let message = next(&mut sides.session.create_consumer(first.into()).await?).await?.to_message();
    assert_eq!(message.property_value("aNull"), None);
    sides.session.create_producer(&second).await?.send(message).await?;
    sides.java.ask(&["consume", &as_java_reads(&second), ""])?;
    sides.java.ask(&["expect", "null-property"])?;
    sides.close().await
}

/// Java tells the broker that it is no-local, which Rust would judge by itself.
pub(crate) async fn rust_keeps_the_subscription_that_java_made() -> Result {
    let (broker, topic) = (Broker::artemis()?, fresh(Topic)?);
    let id = topic.name();
    let mut java = Partner::start(&broker, &format!("jms.clientID={id}"))?;
    java.ask(&["subscribe-no-local", id, "aBoolean = TRUE"])?;
    java.finish()?;
    let sender = jms_api::connect(&broker.url()).await?;
    let producer = sender.create_session(AckMode::Auto).await?.create_producer(&topic).await?;
    producer.send(Message::text("kept").with_property("aBoolean", true)?).await?;
    sender.close().await?;

    let connection = jms_api::connect(&format!("{}?client-id={id}", broker.url())).await?;
    let session = connection.create_session(AckMode::Auto).await?;
    let subscription = Subscription::Durable { name: id.into(), no_local: true };
    let source = Source::subscription(&topic, subscription).selector("aBoolean=TRUE");
    assert_eq!(next(&mut session.create_consumer(source).await?).await?.text()?, "kept");
    Ok(connection.close().await?)
}

pub(crate) async fn java_selects_what_rust_sends() -> Result {
    let (mut sides, wanted) = (Sides::new().await?, specimens::wanted()?);
    let on_queues = PROPERTY_SELECTORS.iter().chain(&HEADER_SELECTORS).map(|one| (Queue, one));
    // On a topic, Artemis matches no header for Qpid JMS, whoever the sender is.
    for (kind, selector) in on_queues.chain(PROPERTY_SELECTORS.iter().map(|one| (Topic, one))) {
        let destination = fresh(kind)?;
        sides.java.ask(&["consume", &as_java_reads(&destination), selector])?;
        sides.rust_sends(&destination, &specimens::decoy()?).await?;
        let sent = sides.rust_sends(&destination, &wanted).await?;
        let received = sides.java.ask(&["expect", wanted.name]);
        assert_eq!(received.map_err(|error| format!("{kind:?}, {selector}: {error}"))?, sent);
    }
    sides.close().await
}

pub(crate) async fn rust_selects_what_java_sends() -> Result {
    let (mut sides, wanted) = (Sides::new().await?, specimens::wanted()?);
    for kind in [Queue, Topic] {
        for selector in PROPERTY_SELECTORS.into_iter().chain(HEADER_SELECTORS) {
            let destination = fresh(kind)?;
            let source = Source::from(&destination).selector(selector);
            let mut consumer = sides.session.create_consumer(source).await?;
            sides.java_sends(&destination, &specimens::decoy()?)?;
            let sent = sides.java_sends(&destination, &wanted)?;
            let received = rust_expects(&mut consumer, &wanted).await;
            assert_eq!(received.map_err(|error| format!("{kind:?}, {selector}: {error}"))?, sent);
        }
    }
    sides.close().await
}

/// A responder correlates by either id, and Java's message ids need not be strings on the wire.
pub(crate) async fn requests_are_answered_both_ways() -> Result {
    let ids = "jms.messageIDPolicy.messageIDType=UUID";
    let mut sides = Sides::with_options(ids, "").await?;
    for correlation in ["correlation-id", "message-id"] {
        let queue = fresh(Queue)?;
        sides.java.ask(&["respond", queue.name(), correlation])?;
        let requestor = Requestor::new(&*sides.connection, &queue).await?;
        let requests = (0..20).map(|n| requestor.request(Message::text(format!("tea {n}"))));
        for (n, reply) in try_join_all(requests).await?.iter().enumerate() {
            assert_eq!(reply.text()?, format!("TEA {n}"));
        }
        requestor.close().await?;
    }

    let (queue, factory) = (fresh(Queue)?, jms_api::factory(&Broker::artemis()?.url()).await?);
    let shout =
        async |request: ReceivedMessage, _| Ok(Message::text(request.text()?.to_uppercase()));
    let responder = Container::builder(factory, &queue).respond(shout).await?;
    for correlation_id in ["", "chosen by Java"] {
        let reply = sides.java.ask(&["request", &as_java_reads(&queue), "tea", correlation_id])?;
        assert_eq!(reply, "TEA");
    }
    responder.shutdown().await?;
    sides.close().await
}

pub(crate) async fn both_read_one_shared_durable_subscription() -> Result {
    // Or whoever came first would be sent the whole backlog.
    let mut sides = Sides::with_options("jms.prefetchPolicy.all=0", "?prefetch=1").await?;
    for java_subscribes in [true, false] {
        let topic = fresh(Topic)?;
        let name = format!("readers of {}", topic.name());
        let (source, share) =
            (Source::shared_durable(topic.name(), &name)?, ["share", topic.name(), &name]);
        if java_subscribes {
            sides.java.ask(&share)?;
            sides.java.ask(&["close"])?;
        } else {
            sides.session.create_consumer(source.clone()).await?.close().await?;
        }
        let producer = sides.session.create_producer(&topic).await?;
        for n in 0..30 {
            producer.send(Message::text(n.to_string())).await?;
        }

        sides.java.ask(&share)?;
        let mut consumer = sides.session.create_consumer(source).await?;
        let mut read: Vec<u32> = Vec::new();
        for turn in 0..20 {
            if turn < 10 {
                read.push(sides.java.ask(&["take"])?.parse()?);
            }
            read.push(next(&mut consumer).await?.text()?.parse()?);
        }
        read.sort_unstable();
        assert_eq!(read, Vec::from_iter(0..30));

        sides.java.ask(&["close"])?;
        consumer.close().await?;
        if java_subscribes {
            sides.session.unsubscribe(&name).await?;
        } else {
            sides.java.ask(&["unsubscribe", &name])?;
        }
    }
    sides.close().await
}
