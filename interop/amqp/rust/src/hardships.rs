//! What the conformance suite cannot provoke, since it comes of fetching ahead or of a broker's state.

use std::time::Duration;

use futures::future::try_join_all;
use jms_api::DestinationKind::{Queue, Topic};
use jms_api::ErrorKind;
use jms_api::prelude::*;
use tokio::time::{sleep, timeout};

use crate::brokers::{Broker, Cluster, url_of};
use crate::{PATIENCE, Result, fresh, next};

/// Enough quick receives for a consumer to fetch far ahead.
pub(crate) const RUN_UP: usize = 300;

pub(crate) fn numbered(number: usize, size: usize) -> Result<Message> {
    Ok(Message::bytes(vec![0; size]).with_property("number", number as i64)?)
}

pub(crate) async fn expect(consumer: &mut dyn Consumer, number: usize) -> Result {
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

pub(crate) async fn artemis_drops_only_the_repeat_of_an_id_that_the_application_gives() -> Result {
    let (connection, queue) = (jms_api::connect(&Broker::artemis()?.url()).await?, fresh(Queue)?);
    let session = connection.create_session(AckMode::Auto).await?;
    let (producer, mut completions) = (session.create_producer(&queue).await?, Vec::new());
    for number in 0..6 {
        let mut message = numbered(number, 1)?;
        if number % 2 == 0 {
            message.set_property("_AMQ_DUPL_ID", "the same")?;
        }
        completions.push(producer.start_send(message).await?);
    }
    try_join_all(completions).await?;
    let mut consumer = session.create_consumer(queue.into()).await?;
    for number in [0, 1, 3, 5] {
        expect(&mut consumer, number).await?;
    }
    Ok(connection.close().await?)
}

pub(crate) async fn artemis_takes_sends_from_a_user_who_may_send_no_marks() -> Result {
    let url = Broker::artemis()?.url().replace("//jms:", "//guest:");
    let (connection, queue) = (jms_api::connect(&url).await?, fresh(Queue)?);
    let session = connection.create_session(AckMode::Auto).await?;
    let marks = session.create_producer(&Destination::topic("jms-api.marks")?).await?;
    let refused = marks.send(Message::empty()).await;
    assert_eq!(refused.err().map(|error| error.kind()), Some(ErrorKind::Security));
    connection.close().await?;

    let connection = jms_api::connect(&url).await?;
    let session = connection.create_session(AckMode::Auto).await?;
    let producer = session.create_producer(&queue).await?;
    let mut consumer = session.create_consumer(queue.into()).await?;
    for number in 0..2 {
        producer.send(numbered(number, 1)?).await?;
        expect(&mut consumer, number).await?;
    }
    Ok(connection.close().await?)
}

/// Its only message is delayed, so to a consumer it looks empty.
pub(crate) async fn artemis_keeps_the_backlog_of_a_subscription_that_has_other_terms() -> Result {
    let (connection, topic) = (jms_api::connect(&Broker::artemis()?.url()).await?, fresh(Topic)?);
    let session = connection.create_session(AckMode::Auto).await?;
    let on = |topic: &Destination, name, selector| {
        Source::shared_durable(topic.name(), name).map(|source| source.selector(selector))
    };
    let name = topic.name();
    session.create_consumer(on(&topic, name, "number=1")?).await?.close().await?;
    let delayed = SendOptions::new().delivery_delay(Duration::from_secs(1));
    session.create_producer(&topic).await?.send_with(numbered(1, 1)?, delayed).await?;
    for other in [on(&topic, name, "number=2")?, on(&fresh(Topic)?, name, "number=1")?] {
        let refused = session.create_consumer(other).await;
        assert_eq!(refused.err().map(|error| error.kind()), Some(ErrorKind::IllegalState));
    }
    expect(&mut session.create_consumer(on(&topic, name, "number = 1")?).await?, 1).await?;
    Ok(connection.close().await?)
}

/// The queue behind the subscription has the messages that its selector refuses too.
pub(crate) async fn rabbitmq_dead_letters_the_backlog_of_a_replaced_subscription() -> Result {
    let connection = jms_api::connect(&Cluster::whole()?.nodes[0].url()).await?;
    let (session, topic) = (connection.create_session(AckMode::DupsOk).await?, fresh(Topic)?);
    let source = Source::shared_durable(topic.name(), topic.name())?;
    session.create_consumer(source.clone().selector("number>=20")).await?.close().await?;
    let (producer, mut completions) = (session.create_producer(&topic).await?, Vec::new());
    for number in 0..100 {
        completions.push(producer.start_send(numbered(number, 1)?).await?);
    }
    try_join_all(completions).await?;
    let mut same = session.create_consumer(source.clone().selector("number >= 20")).await?;
    expect(&mut same, 20).await?;
    same.close().await?;

    let mut replacement = session.create_consumer(source).await?;
    producer.send(numbered(100, 1)?).await?;
    expect(&mut replacement, 100).await?;
    let mut dead = session.create_consumer(topic.dead_letter_queue().into()).await?;
    for number in 21..100 {
        expect(&mut dead, number).await?;
    }
    assert!(dead.try_receive().await?.into_delivery().is_none());
    Ok(connection.close().await?)
}

/// A connection to another list of hosts is as unknown to a consumer as another process is.
pub(crate) async fn rabbitmq_passes_a_backoff_if_another_process_competes() -> Result {
    let ([node, ..], queue) = (Cluster::whole()?.nodes, fresh(Queue)?);
    let rival = jms_api::connect(&url_of([node.port; 2])).await?;
    let idle = rival.create_session(AckMode::Auto).await?;
    let _idle = idle.create_consumer((&queue).into()).await?;
    let connection = jms_api::connect(&node.url()).await?;
    let session = connection.create_session(AckMode::Individual).await?;
    let producer = session.create_producer(&queue).await?;
    for number in 0..2 {
        producer.send(numbered(number, 1)?).await?;
    }
    let mut consumer = session.create_consumer(queue.into()).await?;
    next(&mut consumer).await?.retry_after(Duration::from_secs(3600)).await?;
    expect(&mut consumer, 1).await?;
    rival.close().await?;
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
