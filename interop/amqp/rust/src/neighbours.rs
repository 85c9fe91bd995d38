//! Rust on RabbitMQ, beside programs that know nothing of JMS and on queues that those have declared.

use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use jms_api::DestinationKind::Queue;
use jms_api::prelude::*;
use jms_api::{Body, ErrorKind, RedeliveryPolicy};

use crate::brokers::{Broker, Cluster};
use crate::hardships::numbered;
use crate::partner::Partner;
use crate::{Result, fresh, next};

const CLASSIC: &str = "x-queue-type=classic";
const QUORUM: &str = "x-queue-type=quorum";

struct Sides {
    broker: Broker,
    neighbour: Partner,
    connection: Arc<dyn Connection>,
    session: Box<dyn Session>,
}

impl Sides {
    async fn new(mode: AckMode) -> Result<Self> {
        let [broker, ..] = Cluster::whole()?.nodes;
        let connection = jms_api::connect(&broker.url()).await?;
        let session = connection.create_session(mode).await?;
        Ok(Self { neighbour: Partner::neighbour(&broker)?, broker, connection, session })
    }

    fn declare(&mut self, arguments: &[&str]) -> Result<Destination> {
        let queue = fresh(Queue)?;
        self.neighbour.ask(&[&["declare", queue.name()], arguments].concat())?;
        Ok(queue)
    }

    /// A queue, and the one to which the broker moves what it gives up on.
    fn declare_pair(&mut self, kind: &str) -> Result<(Destination, Destination)> {
        let dead = self.declare(&[kind])?;
        let key = format!("x-dead-letter-routing-key={}", dead.name());
        Ok((self.declare(&[kind, "x-dead-letter-exchange=", &key])?, dead))
    }

    fn publish(&mut self, to: &Destination, body: &[u8], settings: &[&str]) -> Result {
        self.neighbour.ask(&[&["publish", to.name(), &hex(body)], settings].concat()).map(drop)
    }

    /// Checks the body and the settings that are named, of the message that the neighbour gets.
    fn expect(&mut self, from: &Destination, body: &[u8], settings: &[&str]) -> Result {
        let answer = self.neighbour.ask(&["get", from.name()])?;
        let fields: Vec<_> = answer.split('\t').collect();
        assert_eq!(fields[0], hex(body), "{answer}");
        for setting in settings {
            assert!(fields.contains(setting), "{setting} is not in {answer}");
        }
        Ok(())
    }

    async fn send(&self, to: &Destination, message: Message) -> jms_api::Result<()> {
        self.session.create_producer(to).await?.send(message).await.map(drop)
    }

    async fn close(self) -> Result {
        Ok(self.connection.close().await?)
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub(crate) async fn rabbitmq_dead_letters_outlive_their_time_to_live() -> Result {
    let mut sides = Sides::new(AckMode::Auto).await?;
    for kind in [CLASSIC, QUORUM] {
        let (queue, dead) = sides.declare_pair(kind)?;
        let options = SendOptions::new().time_to_live(Duration::from_millis(50));
        sides
            .session
            .create_producer(&queue)
            .await?
            .send_with(Message::text("late"), options)
            .await?;
        let letter = next(&mut sides.session.create_consumer(dead.into()).await?).await?;
        assert_eq!((letter.text()?, letter.headers().expiration), ("late", 0));
    }
    sides.close().await
}

/// The message expires between the broker and the application, as one that is fetched ahead can.
pub(crate) async fn rabbitmq_dead_letters_what_expires_at_the_client() -> Result {
    let mut sides = Sides::new(AckMode::Auto).await?;
    let (queue, dead) = sides.declare_pair(QUORUM)?;
    let mut java = Partner::start(&sides.broker, "")?;
    java.ask(&["send-expired", &format!("queue:/queues/{}", queue.name()), "late"])?;
    sides.send(&queue, Message::text("timely")).await?;
    let mut consumer = sides.session.create_consumer(queue.into()).await?;
    assert_eq!(next(&mut consumer).await?.text()?, "timely");
    assert_eq!(next(&mut sides.session.create_consumer(dead.into()).await?).await?.text()?, "late");
    sides.close().await
}

pub(crate) async fn rabbitmq_replies_go_through_an_exchange() -> Result {
    let mut sides = Sides::new(AckMode::Auto).await?;
    let (requests, replies) = (sides.declare(&[CLASSIC])?, sides.declare(&[CLASSIC])?);
    let mut java = Partner::start(&sides.broker, "")?;
    let mut consumer = sides.session.create_consumer((&requests).into()).await?;
    let mut reply_to = async |address: String| {
        java.ask(&["ask", &format!("queue:/queues/{}", requests.name()), &address])?;
        Result::Ok(next(&mut consumer).await?.reply_to().ok_or("no reply-to")?.clone())
    };
    let key = replies.name();
    sides.neighbour.ask(&["bind", key, "amq.direct", key])?;
    let to = reply_to(format!("/exchanges/amq.direct/{key}")).await?;
    sides.send(&to, Message::bytes("reply")).await?;
    sides.expect(&replies, b"reply", &[])?;

    for nowhere in ["/exchanges/amq.direct/unbound", "/exchanges/absent/key"] {
        let refused = sides.send(&reply_to(nowhere.into()).await?, Message::empty()).await;
        assert_eq!(refused.err().map(|error| error.kind()), Some(ErrorKind::InvalidDestination));
    }
    sides.close().await
}

pub(crate) async fn rabbitmq_replies_create_no_queue() -> Result {
    let mut sides = Sides::new(AckMode::Auto).await?;
    let requests = sides.declare(&[CLASSIC])?;
    let mut consumer = sides.session.create_consumer((&requests).into()).await?;
    // The broker names a queue that is given no name.
    for name in [fresh(Queue)?.name(), ""] {
        let replies = Destination::queue(sides.neighbour.ask(&["declare", name, CLASSIC])?)?;
        sides.publish(&requests, b"", &[&format!("reply-to={}", replies.name())])?;
        let to = next(&mut consumer).await?.reply_to().ok_or("no reply-to")?.clone();
        sides.send(&to, Message::bytes("reply")).await?;
        sides.expect(&replies, b"reply", &[])?;

        sides.neighbour.ask(&["delete", replies.name()])?;
        let connection = jms_api::connect(&sides.broker.url()).await?;
        let session = connection.create_session(AckMode::Auto).await?;
        let refused = session.create_producer(&to).await?.send(Message::empty()).await;
        assert_eq!(refused.err().map(|error| error.kind()), Some(ErrorKind::InvalidDestination));
        assert_eq!(sides.neighbour.ask(&["exists", replies.name()])?, "false");
        connection.close().await?;
    }
    let refused = sides.send(&Destination::queue("amq.gen-gone")?, Message::empty()).await;
    assert_eq!(refused.err().map(|error| error.kind()), Some(ErrorKind::InvalidDestination));
    sides.close().await
}

/// Each delivery has a consumer of its own, as when a failure ends the session.
pub(crate) async fn rabbitmq_failures_on_a_classic_queue_are_counted() -> Result {
    let mut sides = Sides::new(AckMode::Individual).await?;
    let queue = sides.declare(&[CLASSIC])?;
    sides.publish(&queue, b"poison", &[])?;
    let source = Source::from(&queue).redelivery(RedeliveryPolicy::new().max_deliveries(3));
    for count in 1..=3 {
        let mut consumer = sides.session.create_consumer(source.clone()).await?;
        let delivery = next(&mut consumer).await?;
        assert_eq!((delivery.delivery_count(), delivery.is_redelivered()), (count, count > 1));
        delivery.retry().await?;
        consumer.close().await?;
    }
    sides.expect(&queue.dead_letter_queue(), b"poison", &["JMS_DeadLetterDeliveries=3"])?;
    sides.close().await
}

/// Such a queue drops a message that has been returned 20 times, even if it was only fetched.
pub(crate) async fn rabbitmq_drops_nothing_from_a_queue_with_its_default_limit() -> Result {
    const MESSAGES: usize = 250;
    let mut sides = Sides::new(AckMode::Individual).await?;
    let queue = sides.declare(&[QUORUM])?;
    let (producer, mut completions) = (sides.session.create_producer(&queue).await?, Vec::new());
    for number in 0..MESSAGES {
        completions.push(producer.start_send(numbered(number, 1)?).await?);
    }
    try_join_all(completions).await?;
    let mut consumer = sides.session.create_consumer(queue.into()).await?;
    // Holding what it gets, it is as quick as a consumer can be.
    let mut held = Vec::new();
    for number in 0..MESSAGES {
        let mut delivery = next(&mut consumer).await?;
        if (150..175).contains(&number) {
            delivery.retry_after(Duration::ZERO).await?;
            delivery = next(&mut consumer).await?;
        }
        assert_eq!(delivery.property::<i64>("number")?, Some(number as i64));
        held.push(delivery);
    }
    sides.close().await
}

pub(crate) async fn rabbitmq_neighbours_read_what_rust_sends() -> Result {
    let mut sides = Sides::new(AckMode::Auto).await?;
    let queue = sides.declare(&[CLASSIC])?;
    let order = Message::text("thé").with_type("order").with_property("JMSXAppID", "shop")?;
    sides.send(&queue, order).await?;
    let settings = ["content-type=text/plain; charset=utf-8", "type=order", "app-id=shop"];
    sides.expect(&queue, "thé".as_bytes(), &settings)?;
    sides.send(&queue, Message::empty()).await?;
    sides.expect(&queue, b"", &[])?;
    sides.close().await
}

pub(crate) async fn rabbitmq_neighbours_messages_go_on_as_they_came() -> Result {
    const LABELS: [&str; 4] = ["app-id=shop", "type=order", "x-trace-id=7", "order-id=8"];
    const JSON: &str = "content-type=application/json";
    let mut sides = Sides::new(AckMode::Individual).await?;
    let (queue, onward) = (sides.declare(&[CLASSIC])?, sides.declare(&[CLASSIC])?);
    let mut consumer = sides.session.create_consumer((&queue).into()).await?;
    let text = (&b"{}"[..], vec![JSON], Body::Text(Some("{}".into())));
    let packed = (&b"x^"[..], vec![JSON, "content-encoding=deflate"], Body::Bytes("x^".into()));
    for (bytes, mut settings, body) in [text, packed] {
        settings.extend(LABELS);
        sides.publish(&queue, bytes, &settings)?;
        let delivery = next(&mut consumer).await?;
        let message = delivery.to_message();
        assert_eq!((message.body(), message.group()), (&body, None));
        assert_eq!(message.message_type(), Some("order"));
        for (name, value) in [("JMSXAppID", "shop"), ("x_trace_id", "7"), ("order_id", "8")] {
            assert_eq!(message.property::<String>(name)?.as_deref(), Some(value));
        }
        sides.send(&onward, message).await?;
        sides.expect(&onward, bytes, &settings)?;
        delivery.dead_letter("no use").await?;
        sides.expect(&queue.dead_letter_queue(), bytes, &settings)?;
    }
    sides.close().await
}

pub(crate) async fn rabbitmq_neighbours_set_an_expiration_and_a_charset() -> Result {
    let mut sides = Sides::new(AckMode::Auto).await?;
    let queue = sides.declare(&[CLASSIC])?;
    let settings = ["expiration=3600000", "content-type=text/csv; charset=utf-16le"];
    sides.publish(&queue, b"t\0e\0a\0", &settings)?;
    let delivery = next(&mut sides.session.create_consumer((&queue).into()).await?).await?;
    assert_eq!((delivery.text()?, delivery.headers().expiration != 0), ("tea", true));
    sides.send(&queue, delivery.to_message()).await?;
    sides.expect(&queue, b"tea", &["content-type=text/csv; charset=utf-8"])?;
    sides.close().await
}
