//! Artemis holds back whatever a consumer returns for the address's `redelivery-delay`, even a
//! message that was only fetched. The broker of these tests sets an hour for `patient.#`.

use std::sync::Arc;
use std::time::Duration;

use jms_api::DestinationKind::Queue;
use jms_api::prelude::*;
use tokio::time::sleep;

use crate::brokers::Broker;
use crate::hardships::{RUN_UP, expect, numbered};
use crate::{Result, fresh, next};

const MESSAGES: usize = 2000;

async fn filled() -> Result<(Arc<dyn Connection>, Destination)> {
    let queue = Destination::queue(format!("patient.{}", fresh(Queue)?.name()))?;
    let connection = jms_api::connect(&Broker::artemis()?.url()).await?;
    let mut session = connection.create_session(AckMode::Transacted).await?;
    let producer = session.create_producer(&queue).await?;
    for number in 0..MESSAGES {
        producer.send(numbered(number, 1)?).await?;
    }
    session.commit().await?;
    Ok((connection, queue))
}

pub(crate) async fn artemis_keeps_the_order_across_a_pause_and_a_close() -> Result {
    for mode in [AckMode::DupsOk, AckMode::Client] {
        let (connection, queue) = filled().await?;
        let mut session = connection.create_session(mode).await?;
        let mut consumer = session.create_consumer((&queue).into()).await?;
        for number in 0..MESSAGES {
            expect(&mut consumer, number).await?;
            if number == RUN_UP {
                sleep(Duration::from_millis(400)).await;
            } else if number == 3 * RUN_UP {
                if mode == AckMode::Client {
                    session.acknowledge().await?;
                }
                consumer.close().await?;
                consumer = session.create_consumer((&queue).into()).await?;
            }
        }
        connection.close().await?;
    }
    Ok(())
}

pub(crate) async fn artemis_delays_only_the_message_that_failed() -> Result {
    let (connection, queue) = filled().await?;
    let session = connection.create_session(AckMode::Individual).await?;
    let mut consumer = session.create_consumer(queue.into()).await?;
    for number in 0..3 * RUN_UP {
        let delivery = next(&mut consumer).await?;
        assert_eq!(delivery.property::<i64>("number")?, Some(number as i64));
        if number == RUN_UP { delivery.retry().await? } else { delivery.ack().await? }
    }
    Ok(connection.close().await?)
}
