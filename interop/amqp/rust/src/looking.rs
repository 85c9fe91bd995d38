//! Looking without waiting finds all that is there, though Artemis can say too early that a queue
//! is empty. That takes a busy broker, so several connections look at once.

use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use jms_api::DestinationKind::Queue;
use jms_api::prelude::*;
use tokio::time::sleep;

use crate::brokers::Broker;
use crate::{Result, fresh};

const CONNECTIONS: usize = 8;
const MESSAGES: i64 = 400;

async fn connect() -> Result<Arc<dyn Connection>> {
    Ok(jms_api::connect(&format!("{}?prefetch=0", Broker::artemis()?.url())).await?)
}

/// Sends numbered messages in one transaction, and commits once they are due.
async fn fill(connection: &dyn Connection, count: i64, delay: Duration) -> Result<Destination> {
    let (mut session, queue) =
        (connection.create_session(AckMode::Transacted).await?, fresh(Queue)?);
    let producer = session.create_producer(&queue).await?;
    for number in 0..count {
        let delay = if number % 2 == 0 { Duration::ZERO } else { delay };
        let message = Message::empty().with_property("number", number)?;
        producer.send_with(message, SendOptions::new().delivery_delay(delay)).await?;
    }
    sleep(2 * delay).await;
    session.commit().await?;
    Ok(queue)
}

async fn poll(count: i64, delay: Duration) -> Result {
    let connection = connect().await?;
    let queue = fill(&*connection, count, delay).await?;
    let session = connection.create_session(AckMode::Client).await?;
    let mut consumer = session.create_consumer(queue.into()).await?;
    for number in 0..count {
        let found = consumer.try_receive().await?.into_delivery();
        let found = found.ok_or_else(|| format!("message {number} was not found"))?;
        assert_eq!(found.property::<i64>("number")?, Some(number));
    }
    assert!(consumer.try_receive().await?.into_delivery().is_none());
    Ok(connection.close().await?)
}

/// The browser's first pages are full, and its last is not.
async fn browse() -> Result {
    const WAITING: i64 = 21;
    let connection = connect().await?;
    let queue = fill(&*connection, WAITING, Duration::ZERO).await?;
    let session = connection.create_session(AckMode::Auto).await?;
    for _ in 0..MESSAGES / 10 {
        let (mut browser, mut seen) = (session.create_browser(&queue).await?, 0);
        while browser.next().await?.is_some() {
            seen += 1;
        }
        assert_eq!(seen, WAITING);
    }
    Ok(connection.close().await?)
}

async fn at_once<F: Future<Output = Result> + Send + 'static>(look: impl Fn() -> F) -> Result {
    let lookers = (0..CONNECTIONS).map(|_| tokio::spawn(look()));
    try_join_all(lookers).await?.into_iter().collect()
}

pub(crate) async fn artemis_shows_every_message_to_a_poll() -> Result {
    at_once(|| poll(MESSAGES, Duration::ZERO)).await
}

pub(crate) async fn artemis_shows_every_message_to_a_browser() -> Result {
    at_once(browse).await
}

pub(crate) async fn artemis_keeps_what_is_due_already_in_its_place() -> Result {
    poll(20, Duration::from_millis(10)).await
}
