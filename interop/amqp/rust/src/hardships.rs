//! What the conformance suite cannot provoke, since it comes of fetching ahead or of a broker's state.

use std::time::Duration;

use jms_api::DestinationKind::{Queue, Topic};
use jms_api::ErrorKind;
use jms_api::prelude::*;
use tokio::time::{sleep, timeout};

use crate::brokers::{Broker, Cluster};
use crate::{PATIENCE, Result, fresh, next};

/// Enough quick receives for a consumer to fetch far ahead.
const RUN_UP: usize = 300;

fn numbered(number: usize, size: usize) -> Result<Message> {
    Ok(Message::bytes(vec![0; size]).with_property("number", number as i64)?)
}

async fn expect(consumer: &mut dyn Consumer, number: usize) -> Result {
    assert_eq!(next(consumer).await?.property::<i64>("number")?, Some(number as i64));
    Ok(())
}

/// The credit that small messages have earned brings more large ones than a consumer keeps.
pub(crate) async fn artemis_keeps_the_order_when_messages_grow() -> Result {
    const LARGE: usize = 120;
    let (connection, queue) = (jms_api::connect(&Broker::artemis()?.url()).await?, fresh(Queue)?);
    let session = connection.create_session(AckMode::DupsOk).await?;
    let producer = session.create_producer(&queue).await?;
    for number in 0..RUN_UP + LARGE {
        let message = numbered(number, if number < RUN_UP { 1 } else { 1_000_000 })?;
        producer.send_with(message, SendOptions::new().non_persistent()).await?;
    }
    let mut consumer = session.create_consumer(queue.into()).await?;
    for number in 0..RUN_UP + LARGE {
        expect(&mut consumer, number).await?;
        if number >= RUN_UP {
            sleep(Duration::from_millis(40)).await;
        }
    }
    Ok(connection.close().await?)
}

pub(crate) async fn artemis_answers_sends_to_a_queue_that_is_deleted() -> Result {
    delete_under_sends(&Broker::artemis()?.url()).await
}

pub(crate) async fn rabbitmq_answers_sends_to_a_queue_that_is_deleted() -> Result {
    delete_under_sends(&Cluster::whole()?.nodes[0].url()).await
}

async fn delete_under_sends(url: &str) -> Result {
    let connection = jms_api::connect(&format!("{url}?reconnect-timeout=0s")).await?;
    let session = connection.create_session(AckMode::Auto).await?;
    for is_attached in [false, true] {
        let queue = session.create_temporary_queue().await?;
        let producer = session.create_producer(&queue).await?;
        if is_attached {
            producer.send(Message::empty()).await?;
        }
        let mut completions = Vec::new();
        for number in 0..1000 {
            completions.push(producer.start_send(numbered(number, 1)?).await?);
        }
        session.delete_temporary(&queue).await?;
        for completion in completions {
            let kind = timeout(PATIENCE, completion).await?.err().map(|error| error.kind());
            assert_ne!(kind, Some(ErrorKind::ConnectionLost));
        }
    }
    Ok(timeout(PATIENCE, connection.close()).await??)
}

pub(crate) async fn rabbitmq_spends_no_attempt_on_what_was_only_fetched() -> Result {
    let url = format!("{}?max-deliveries=1", Cluster::whole()?.nodes[0].url());
    let (connection, topic) = (jms_api::connect(&url).await?, fresh(Topic)?);
    let session = connection.create_session(AckMode::DupsOk).await?;
    let mut consumer = session.create_consumer(Source::shared(topic.name(), topic.name())?).await?;
    let producer = session.create_producer(&topic).await?;
    for number in 0..2 * RUN_UP {
        producer.send(numbered(number, 1)?).await?;
    }
    for number in 0..2 * RUN_UP {
        expect(&mut consumer, number).await?;
        if number == RUN_UP {
            // What was fetched ahead goes back meanwhile.
            sleep(Duration::from_secs(1)).await;
        }
    }
    Ok(connection.close().await?)
}

pub(crate) async fn rabbitmq_can_be_drained_during_an_alarm() -> Result {
    let (cluster, queue) = (Cluster::whole()?, fresh(Queue)?);
    let connection = jms_api::connect(&cluster.nodes[0].url()).await?;
    let producer = connection.create_session(AckMode::Auto).await?.create_producer(&queue).await?;
    producer.send(numbered(0, 1)?).await?;

    cluster.alarm("set")?;
    let during = async {
        let connection = jms_api::connect(&cluster.nodes[0].url()).await?;
        let session = connection.create_session(AckMode::Auto).await?;
        let refused = session.create_producer(&queue).await?.send(Message::empty()).await;
        expect(&mut session.create_consumer((&queue).into()).await?, 0).await?;
        connection.close().await?;
        Result::Ok(refused.err().map(|error| error.kind()))
    };
    let refusal = during.await;
    cluster.alarm("clear")?;
    assert_eq!(refusal?, Some(ErrorKind::ResourceAllocation));
    producer.send(Message::empty()).await?;
    Ok(connection.close().await?)
}
