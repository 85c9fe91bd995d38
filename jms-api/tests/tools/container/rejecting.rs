//! Typed handlers, and messages that no retry can help.

use jms_api::container::{Container, Context, HandlerResult, reject};
use jms_api::prelude::*;
use jms_api::property_names::{DEAD_LETTER_ORIGIN, DEAD_LETTER_REASON, DEAD_LETTER_SUBSCRIPTION};
use jms_api::{Body, Capability, ConnectionOptions, MapBody, ObjectBody, Selection};
use serde::{Deserialize, Serialize};
use tokio::task::yield_now;

use super::support::{Broker, Log, queue, soon};

const LACKS: [&[Capability]; 4] = [
    &[],
    &[Capability::RedeliveryControl],
    &[Capability::Transactions],
    &[Capability::RedeliveryControl, Capability::Transactions, Capability::Forwarding],
];

#[derive(Serialize, Deserialize)]
struct Order {
    teas: u32,
}

async fn bill(order: Order, context: Context) -> HandlerResult {
    context.send(&queue("out"), Message::text(order.teas.to_string())).await?;
    Ok(())
}

fn text_of(message: &ReceivedMessage, property: &str) -> String {
    message.property(property).unwrap().unwrap()
}

#[tokio::test]
async fn a_typed_handler_takes_objects_and_json_in_text_or_bytes() {
    let broker = Broker::new().await;
    let _container = broker.container().start_typed(bill).await.unwrap();
    for message in [
        Message::object(&Order { teas: 1 }).unwrap(),
        Body::Object(ObjectBody::bincode(&Order { teas: 2 }).unwrap()).into(),
        Message::text(r#"{"teas": 3}"#),
        Message::bytes("\u{feff}{\"teas\": 4}\r\n"),
    ] {
        broker.send("in", message).await;
    }
    assert_eq!(broker.texts("out", 4).await, ["1", "2", "3", "4"]);
}

#[tokio::test]
async fn what_cannot_be_decoded_is_dead_lettered_at_once_with_the_reason() {
    for lacking in LACKS {
        let broker = Broker::lacking(lacking).await;
        let container = broker.container().start_typed(bill).await.unwrap();
        for (message, mention) in [
            (Message::text(r#"{"tea": 1}"#), "missing field `teas`"),
            (Message::text(format!(r#"{{"teas": "{}"}}"#, "é".repeat(5000))), "invalid type"),
            (Message::map(MapBody::new()), "map body"),
            (Body::Object(ObjectBody::new("text/csv", "1")).into(), "text/csv"),
        ] {
            let sent = broker.send("in", message.clone()).await;
            let letter = broker.next("DLQ.in").await;
            let reason = text_of(&letter, DEAD_LETTER_REASON);
            assert!(reason.contains(mention) && reason.contains("Order"), "{reason}");
            assert!(reason.len() <= 1024);
            assert_eq!(text_of(&letter, DEAD_LETTER_ORIGIN), "queue:in");
            assert_eq!(letter.property::<i32>("JMS_DeadLetterDeliveries").unwrap(), Some(1));
            assert_eq!(letter.body(), message.body());
            let keeps_id = !lacking.contains(&Capability::Forwarding);
            assert_eq!(*letter.message_id() == sent.message_id, keeps_id);
        }
        container.shutdown().await.unwrap();
        assert_eq!((broker.depth("in").await, broker.depth("DLQ.in").await), (0, 0), "{lacking:?}");
    }
}

#[tokio::test]
async fn a_rejection_runs_the_handler_once_and_discards_what_a_transaction_sent() {
    for lacking in LACKS {
        let (broker, log) = (Broker::lacking(lacking).await, Log::default());
        let (source, seen) = (Source::shared("news", "readers").unwrap(), log.clone());
        let container = Container::builder(broker.factory(), source)
            .concurrency(2)
            .start(|message, context| async move {
                seen.add(message.text()?);
                context.send(&queue("out"), Message::empty()).await?;
                Err(reject("it is old"))
            })
            .await
            .unwrap();
        broker.fill("topic:news", ["a"]).await;
        let letter = broker.next("DLQ.news").await;
        assert_eq!(text_of(&letter, DEAD_LETTER_REASON), "it is old");
        assert_eq!(text_of(&letter, DEAD_LETTER_SUBSCRIPTION), "readers");
        container.shutdown().await.unwrap();
        assert_eq!(log.entries(), ["a"], "{lacking:?}");
        let has_left = lacking.contains(&Capability::Transactions);
        assert_eq!(broker.depth("out").await, u64::from(has_left), "{lacking:?}");
    }
}

#[tokio::test]
async fn in_a_dead_letter_queue_a_bad_message_stays_and_lets_others_pass() {
    let broker = Broker::new().await;
    broker.fill("DLQ.in", ["rubbish", r#"{"teas": 1}"#]).await;
    let builder = Container::builder(broker.factory(), queue("DLQ.in"));
    let container = builder.start_typed(bill).await.unwrap();
    assert_eq!(broker.texts("out", 1).await, ["1"]);
    container.shutdown().await.unwrap();
    assert_eq!(broker.depth("DLQ.in").await, 1);
    assert_eq!(broker.texts("DLQ.in", 1).await, ["rubbish"]);
}

#[tokio::test(start_paused = true)]
async fn without_redelivery_control_it_stays_too_and_does_not_spin() {
    let (broker, log) = (Broker::lacking(&[Capability::RedeliveryControl]).await, Log::default());
    let sent = broker.send("DLQ.in", Message::text("rubbish")).await;
    let (began, seen) = (tokio::time::Instant::now(), log.clone());
    let container = Container::builder(broker.factory(), queue("DLQ.in"))
        .start(move |_, _| async move {
            seen.add(began.elapsed().as_secs());
            Err(reject("no"))
        })
        .await
        .unwrap();
    assert_eq!(log.wait_for(2).await[..2], ["0", "1"]);
    container.shutdown().await.unwrap();
    tokio::time::resume();
    assert_eq!(broker.depth("DLQ.in").await, 1);
    assert_eq!(*broker.next("DLQ.in").await.message_id(), sent.message_id);
}

#[tokio::test]
async fn a_dead_letter_made_at_the_limit_names_the_last_failure() {
    use AckMode::*;
    for mode in [Transacted, Auto, DupsOk, Client, Individual] {
        let broker = Broker::new().await;
        broker.fill("in", ["a"]).await;
        let container = (broker.container().ack_mode(mode))
            .start(|message, context| async move {
                context.send(&queue("out"), Message::empty()).await?;
                Err(format!("no price at attempt {}", message.delivery_count()).into())
            })
            .await
            .unwrap();
        assert_names_the_last_failure(&broker.next("DLQ.in").await);
        container.shutdown().await.unwrap();
        assert_nothing_else_is_left(&broker, mode).await;
    }
}

#[tokio::test]
async fn so_does_that_of_a_listener() {
    for mode in [AckMode::Transacted, AckMode::Auto, AckMode::DupsOk] {
        let broker = Broker::new().await;
        broker.fill("in", ["a"]).await;
        let connection = broker.factory().connect().await.unwrap();
        let session = connection.create_session(mode).await.unwrap();
        let consumer = session.create_consumer(queue("in").into()).await.unwrap();
        let _listening = consumer.listen(|delivery, context| async move {
            context.send(&queue("out"), Message::empty()).await?;
            Err(format!("no price at attempt {}", delivery.delivery_count()).into())
        });
        assert_names_the_last_failure(&broker.next("DLQ.in").await);
        connection.close().await.unwrap();
        assert_nothing_else_is_left(&broker, mode).await;
    }
}

fn assert_names_the_last_failure(letter: &ReceivedMessage) {
    let reason = text_of(letter, DEAD_LETTER_REASON);
    assert!(reason.contains("limit") && reason.ends_with("no price at attempt 4"), "{reason}");
    assert_eq!(text_of(letter, "JMS_DeadLetterDeliveries"), "4");
}

async fn assert_nothing_else_is_left(broker: &Broker, mode: AckMode) {
    let depths =
        [broker.depth("in").await, broker.depth("DLQ.in").await, broker.depth("out").await];
    assert_eq!(depths, [0, 0, if mode == AckMode::Transacted { 0 } else { 4 }], "{mode:?}");
}

#[tokio::test]
async fn a_dead_letter_that_the_container_makes_returns_to_its_own_subscription() {
    let broker = Broker::lacking(&[Capability::RedeliveryControl]).await;
    let source = Source::durable("news", "reader").unwrap();
    let builder = Container::builder(broker.factory(), source)
        .connection(ConnectionOptions::new().client_id("shop"));
    let container = builder.clone().start(|_, _| async { Err(reject("no")) }).await.unwrap();
    let rival = builder.start(|_, _| async { Ok(()) }).await.unwrap_err();
    assert!(rival.to_string().contains("an id of its own"), "{rival}");

    broker.fill("topic:news", ["a"]).await;
    let has_arrived = async {
        while broker.depth("DLQ.news").await == 0 {
            yield_now().await
        }
    };
    soon(has_arrived).await;
    container.shutdown().await.unwrap();
    let admin = broker.direct.admin();
    let redriven = admin.redrive(&queue("DLQ.news"), Selection::new()).await.unwrap();
    assert_eq!((redriven.messages, redriven.stranded), (1, 0));
}
