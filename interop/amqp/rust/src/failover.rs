//! A broker gets SIGKILL while persistent messages flow. The program does nothing about it.

use std::collections::VecDeque;

use futures::{FutureExt, StreamExt};
use jms_api::DestinationKind::Queue;
use jms_api::prelude::*;
use jms_api::{ConnectionEvent, ErrorKind, MessageId};
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::brokers::{Broker, Cluster, url_of};
use crate::relay::{Lost, Relay};
use crate::{PATIENCE, Result, fresh, next};

const MESSAGES: usize = 100_000;
const MOST_UNCONFIRMED: usize = 1000;
const KILL_AT: usize = MESSAGES * 3 / 10;
/// The rest wait for the kill, however slow that is.
const MOST_BEFORE_THE_KILL: usize = MESSAGES * 9 / 10;

#[derive(Clone, Copy, PartialEq)]
enum Kill {
    Later,
    Due,
    Done,
}

/// What the consumer saw, besides every message under the id that its send gave.
#[derive(Debug, Default)]
struct Seen {
    repeats: usize,
    /// How often a message's number was no higher than the last one's.
    steps_back: usize,
    reconnections: usize,
}

pub(crate) async fn artemis_is_killed_and_restarted() -> Result {
    let broker = Broker::artemis()?;
    let url = broker.url();
    let seen =
        flow(&url, &fresh(Queue)?, move || broker.kill().and_then(|()| broker.start())).await?;
    assert!(seen.reconnections > 0 && seen.repeats > 0, "{seen:?}");
    // One is to what was not acknowledged. A message that was stored twice would make another.
    assert_eq!(seen.steps_back, 1, "{seen:?}");
    Ok(())
}

pub(crate) async fn rabbitmq_loses_the_leader_that_we_are_connected_to() -> Result {
    let seen = kill_the_leader(0).await?;
    assert!(seen.reconnections > 0 && seen.repeats > 0, "{seen:?}");
    Ok(())
}

pub(crate) async fn rabbitmq_loses_the_leader_behind_another_node() -> Result {
    kill_the_leader(1).await.map(drop)
}

/// The URL lists all three nodes, with the leader at `position`.
async fn kill_the_leader(position: usize) -> Result<Seen> {
    let (cluster, queue) = (Cluster::whole()?, fresh(Queue)?);
    let mut ports = cluster.nodes.each_ref().map(|node| node.port);
    let declaring = jms_api::connect(&url_of(ports)).await?;
    declaring.create_session(AckMode::Auto).await?.create_consumer((&queue).into()).await?;
    declaring.close().await?;

    let leader = cluster.leader_of(&queue)?;
    ports.swap(position, leader);
    let victim = cluster.nodes[leader].clone();
    let seen = flow(&url_of(ports), &queue, move || victim.kill()).await?;
    assert_ne!(cluster.leader_of(&queue)?, leader);
    Ok(seen)
}

async fn flow(
    url: &str,
    queue: &Destination,
    kill: impl FnOnce() -> Result + Send + 'static,
) -> Result<Seen> {
    let connection = jms_api::connect(url).await?;
    let mut events = connection.events();
    let producer = connection.create_session(AckMode::Auto).await?.create_producer(queue).await?;
    let session = connection.create_session(AckMode::Client).await?;
    let stage = watch::Sender::new(Kill::Later);
    let (sent, (received, mut seen)) =
        tokio::try_join!(produce(&producer, &stage), consume(session, queue, &stage, kill))?;

    let differing = sent.iter().zip(&received).position(|(one, other)| Some(one) != other.as_ref());
    assert_eq!(differing, None, "this message came under another id");
    while let Some(Some(event)) = events.next().now_or_never() {
        seen.reconnections += usize::from(matches!(event, ConnectionEvent::Restored));
    }
    connection.close().await?;
    print!("{seen:?} ");
    Ok(seen)
}

fn numbered(number: usize) -> Message {
    Message::text(format!("{number:0128}"))
}

/// Every send must be confirmed. Gives their ids.
async fn produce(producer: &dyn Producer, stage: &watch::Sender<Kill>) -> Result<Vec<MessageId>> {
    let (mut ids, mut unconfirmed) = (Vec::new(), VecDeque::new());
    for number in 0..MESSAGES {
        match number {
            KILL_AT => drop(stage.send_replace(Kill::Due)),
            MOST_BEFORE_THE_KILL => drop(stage.subscribe().wait_for(|s| *s == Kill::Done).await?),
            _ => {}
        }
        unconfirmed.push_back(producer.start_send(numbered(number)).await?);
        let room = if number + 1 == MESSAGES { 0 } else { MOST_UNCONFIRMED };
        for completion in unconfirmed.drain(..unconfirmed.len().saturating_sub(room)) {
            ids.push(completion.await?.message_id.clone());
        }
    }
    // It is stored after every copy of the others.
    producer.send(Message::empty()).await?;
    Ok(ids)
}

/// Kills the broker while it holds a batch, so that some messages must come again.
async fn consume(
    mut session: Box<dyn Session>,
    queue: &Destination,
    stage: &watch::Sender<Kill>,
    kill: impl FnOnce() -> Result + Send + 'static,
) -> Result<(Vec<Option<MessageId>>, Seen)> {
    let mut consumer = session.create_consumer(queue.into()).await?;
    let (mut ids, mut seen, mut kill) = (vec![None; MESSAGES], Seen::default(), Some(kill));
    let (mut missing, mut last, mut has_ended) = (MESSAGES, None, false);
    while missing > 0 || !has_ended {
        let batch = consumer.receive_batch(500, PATIENCE).await?.unwrap_or_default();
        if batch.is_empty() {
            let first = ids.iter().position(Option::is_none);
            return Err(format!("{missing} messages did not come, from {first:?}; {seen:?}").into());
        }
        for delivery in &batch {
            let Ok(text) = delivery.text() else {
                has_ended = true;
                continue;
            };
            let number: usize = text.parse()?;
            seen.steps_back += usize::from(last.replace(number) >= Some(number));
            assert!(kill.is_none() || seen.steps_back == 0, "{number} came late, before the kill");
            match ids[number].replace(delivery.message_id().clone()) {
                None => missing -= 1,
                Some(id) if id != *delivery.message_id() => {
                    return Err("a repeat has a new id".into());
                }
                Some(_) => seen.repeats += 1,
            }
        }
        if let Some(kill) = kill.take_if(|_| *stage.borrow() == Kill::Due) {
            spawn_blocking(kill).await??;
            stage.send_replace(Kill::Done);
        }
        match session.acknowledge().await {
            // What it covered comes again.
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            outcome => outcome?,
        }
    }
    Ok((ids, seen))
}

/// Here the broker is known to have stored some of what is resent, since only its answer is lost.
pub(crate) async fn artemis_stores_a_resent_message_once() -> Result {
    resend(Lost::Answer, async |broker, _, queue| {
        until_stored(broker, queue).await?;
        broker.kill().and_then(|()| broker.start())
    })
    .await?;
    resend(Lost::Answer, async |broker, relay, queue| {
        until_stored(broker, queue).await.map(|()| relay.cut())
    })
    .await
}

pub(crate) async fn artemis_stores_a_message_whose_commit_was_lost() -> Result {
    resend(Lost::Request, async |_, _, _| Ok(())).await
}

/// Until the queue has the confirmed message, and one more.
async fn until_stored(broker: &Broker, queue: &Destination) -> Result {
    let witness = jms_api::connect(&broker.url()).await?;
    let holding = witness.create_session(AckMode::Client).await?;
    let mut holder = holding.create_consumer(queue.into()).await?;
    next(&mut holder).await?;
    next(&mut holder).await?;
    Ok(witness.close().await?)
}

async fn resend(
    lost: Lost,
    interrupt: impl AsyncFnOnce(&Broker, &Relay, &Destination) -> Result,
) -> Result {
    const UNCONFIRMED: usize = 100;

    let (broker, queue) = (Broker::artemis()?, fresh(Queue)?);
    let relay = Relay::to(broker.port).await?;
    let connection = jms_api::connect(&url_of([relay.port])).await?;
    let session = connection.create_session(AckMode::Auto).await?;
    let producer = session.create_producer(&queue).await?;
    let mut sent = vec![producer.send(numbered(0)).await?];
    relay.lose_of_next_commit(lost);
    let mut completions = Vec::new();
    for number in 1..=UNCONFIRMED {
        completions.push(producer.start_send(numbered(number)).await?);
    }
    interrupt(&broker, &relay, &queue).await?;

    for completion in completions {
        sent.push(timeout(PATIENCE, completion).await??);
    }
    sent.push(producer.send(numbered(UNCONFIRMED + 1)).await?);
    let mut consumer = session.create_consumer(queue.into()).await?;
    for (number, receipt) in sent.iter().enumerate() {
        let delivery = next(&mut consumer).await?;
        assert_eq!(
            (delivery.text()?.parse()?, delivery.message_id()),
            (number, &receipt.message_id)
        );
    }
    Ok(connection.close().await?)
}
