//! A bridge between an embedded store and each broker.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use jms_api::DestinationKind::Queue;
use jms_api::bridge::{Bridge, Forwarding};
use jms_api::prelude::*;
use jms_api::{ErrorKind, MessageId};

use crate::brokers::{Broker, Cluster, url_of};
use crate::relay::Relay;
use crate::{PATIENCE, Result, fresh, next};

const MESSAGES: usize = 2000;

pub(crate) async fn artemis_is_a_target_and_a_source() -> Result {
    there_and_back(&Broker::artemis()?.url()).await
}

pub(crate) async fn rabbitmq_is_a_target_and_a_source() -> Result {
    there_and_back(&Cluster::whole()?.nodes[0].url()).await
}

async fn there_and_back(url: &str) -> Result {
    let (local, remote) = (jms_api::factory("mem://").await?, jms_api::factory(url).await?);
    let (outbox, far, inbox) = (fresh(Queue)?, fresh(Queue)?, fresh(Queue)?);
    let ids = send(&*local, &outbox, 0..MESSAGES).await?;
    let bridges = [start(&local, &outbox, &remote, &far)?, start(&remote, &far, &local, &inbox)?];

    let mut arrivals = Arrivals::at(&*local, &inbox).await?;
    for (number, id) in ids.into_iter().enumerate() {
        assert_eq!(arrivals.next().await?, (number, id));
    }
    for bridge in bridges {
        let counters = bridge.shutdown().await?;
        assert_eq!((counters.forwarded, counters.retries), (MESSAGES as u64, 0));
    }
    Ok(())
}

/// The broker's answers stop in mid-stream, and then the connection breaks.
pub(crate) async fn artemis_gets_everything_across_a_break() -> Result {
    let broker = Broker::artemis()?;
    let relay = Relay::to(broker.port).await?;
    let local = jms_api::factory("mem://").await?;
    let relayed = jms_api::factory(&url_of([relay.port])).await?;
    let (outbox, far) = (fresh(Queue)?, fresh(Queue)?);
    let bridge = start(&local, &outbox, &relayed, &far)?;
    let mut arrivals = Arrivals::at(&*jms_api::factory(&broker.url()).await?, &far).await?;

    let mut ids = send(&*local, &outbox, 0..1).await?;
    assert_eq!(arrivals.next().await?.0, 0);
    relay.deafen();
    ids.extend(send(&*local, &outbox, 1..MESSAGES).await?);
    relay.cut();

    // A batch may come again, but no message is passed over.
    let mut due = 1;
    while due < MESSAGES {
        let (number, id) = arrivals.next().await?;
        assert!(number <= due, "{number} came before {due}");
        assert_eq!(id, ids[number]);
        due += usize::from(number == due);
    }
    assert_eq!(bridge.shutdown().await?.dead_lettered, 0);
    Ok(())
}

pub(crate) async fn artemis_ends_a_bridge_that_has_a_wrong_password() -> Result {
    let url = format!("amqp://jms:wrong@127.0.0.1:{}", Broker::artemis()?.port);
    let (local, remote) = (jms_api::factory("mem://").await?, jms_api::factory(&url).await?);
    let outbox = fresh(Queue)?;
    let ids = send(&*local, &outbox, 0..1).await?;
    let bridge = start(&local, &outbox, &remote, &fresh(Queue)?)?;
    let outcome = tokio::time::timeout(PATIENCE, bridge.finished()).await?;
    assert_eq!(outcome.map_err(|error| error.kind()), Err(ErrorKind::Security));
    assert_eq!(Arrivals::at(&*local, &outbox).await?.next().await?.1, ids[0]);
    Ok(())
}

fn start(
    from: &Arc<dyn ConnectionFactory>,
    source: &Destination,
    to: &Arc<dyn ConnectionFactory>,
    target: &Destination,
) -> Result<Forwarding> {
    let wait = Duration::from_millis(10);
    let bridge = Bridge::new(from.clone(), source.into(), to.clone(), target.clone());
    Ok(bridge.batch_size(100).backoff(wait, wait).start()?)
}

async fn send(
    factory: &dyn ConnectionFactory,
    queue: &Destination,
    numbers: Range<usize>,
) -> Result<Vec<MessageId>> {
    let connection = factory.create_connection().await?;
    let producer = connection.create_session(AckMode::Auto).await?.create_producer(queue).await?;
    let mut ids = Vec::new();
    for number in numbers {
        ids.push(producer.send(Message::text(number.to_string())).await?.message_id.clone());
    }
    Ok(ids)
}

struct Arrivals(Box<dyn Consumer>);

impl Arrivals {
    async fn at(factory: &dyn ConnectionFactory, queue: &Destination) -> Result<Self> {
        let connection = factory.create_connection().await?;
        connection.start().await?;
        let session = connection.create_session(AckMode::DupsOk).await?;
        Ok(Self(session.create_consumer(queue.into()).await?))
    }

    async fn next(&mut self) -> Result<(usize, MessageId)> {
        let delivery = next(&mut *self.0).await?;
        Ok((delivery.text()?.parse()?, delivery.message_id().clone()))
    }
}
