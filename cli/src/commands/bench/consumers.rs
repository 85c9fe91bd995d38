//! The consumers of a timed workload, written as the manual shows them.

use std::sync::Arc;
use std::time::Duration;

use jms_api::container::Container;
use jms_api::{
    AckMode, Consumer, Delivery, Destination, ListenOptions, ListenerContext, ListenerResult,
    Listening, MessageListener, SendOptions, Session, Source, async_trait,
};
use tokio::task::JoinSet;

use super::Bench;
use super::shape::{Consuming, Decoration, Shape, TRANSACTION_SIZE};
use super::tally::Tally;
use crate::failure::Result;

const LINGER: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct Consumers {
    sessions: Vec<Box<dyn Session>>,
    loops: JoinSet<()>,
    listeners: Vec<Listening>,
    container: Option<Container>,
}

impl Consumers {
    pub(super) async fn start(
        bench: &Bench<'_>,
        shape: Shape,
        destination: &Destination,
        tally: &Arc<Tally>,
    ) -> Result<Self> {
        let mut all = Self::default();
        let (Consuming::Receive(mode) | Consuming::Listener(mode)) = shape.consuming else {
            all.container = Some(contain(bench, shape, destination, tally.clone()).await?);
            return Ok(all);
        };
        for index in 0..shape.consumers as usize {
            // The many subscribers with selectors share one session.
            if index == 0 || !shape.is_keyed() {
                all.sessions.push(bench.connection.create_session(mode).await?);
            }
            let source = Source::from(destination);
            let source = match shape.decoration {
                Decoration::Key => source.selector(format!("k = {index}")),
                Decoration::KeyInRange => {
                    source.selector(format!("k >= {index} AND k < {}", index + 1))
                }
                _ => source,
            };
            let consumer = all.sessions[all.sessions.len() - 1].create_consumer(source).await?;
            let counter = Counter { index, mode, tally: tally.clone() };
            if shape.consuming == Consuming::Receive(mode) {
                all.loops.spawn(async move { counter.tally.note(counter.receive(consumer).await) });
            } else {
                let (options, commits) = (ListenOptions::new(), mode == AckMode::Transacted);
                let options = if commits { options.manual_commit() } else { options };
                all.listeners.push(consumer.listen_with(Box::new(counter), options)?);
            }
        }
        Ok(all)
    }

    pub(super) async fn close(mut self) -> Result<()> {
        if let Some(container) = self.container {
            container.shutdown().await?;
        }
        for listener in self.listeners {
            listener.close().await?;
        }
        self.loops.shutdown().await;
        for session in self.sessions {
            session.close().await?;
        }
        Ok(())
    }
}

async fn contain(
    bench: &Bench<'_>,
    shape: Shape,
    queue: &Destination,
    tally: Arc<Tally>,
) -> Result<Container> {
    let builder = Container::builder(bench.factory.clone(), Source::from(queue))
        .concurrency(shape.consumers as usize);
    if shape.consuming == Consuming::Batch {
        let batches =
            builder.start_batch(TRANSACTION_SIZE as usize, LINGER, |batch, _| async move {
                batch.iter().for_each(|message| _ = tally.count(0, message));
                Ok(())
            });
        return Ok(batches.await?);
    }
    let onward = SendOptions::new().to(&bench.topic()?).delivery_mode(shape.delivery_mode);
    let onward = (shape.consuming == Consuming::Relay).then_some(onward);
    let singles = builder.start(|message, context| async move {
        if let Some(options) = onward {
            context.send_with(message.to_message(), options).await?;
        }
        tally.count(0, &message);
        Ok(())
    });
    Ok(singles.await?)
}

struct Counter {
    index: usize,
    mode: AckMode,
    tally: Arc<Tally>,
}

impl Counter {
    async fn receive(&self, mut consumer: Box<dyn Consumer>) -> Result<()> {
        while let Some(delivery) = consumer.receive().await? {
            if self.mode == AckMode::Individual {
                let message = delivery.message().clone();
                delivery.ack().await?;
                self.tally.count(self.index, &message);
            } else {
                self.tally.count(self.index, &delivery);
            }
        }
        Ok(())
    }
}

#[async_trait]
impl MessageListener for Counter {
    async fn on_message(&mut self, delivery: Delivery, session: ListenerContext) -> ListenerResult {
        let count = self.tally.count(self.index, &delivery);
        if self.mode == AckMode::Transacted && count.is_multiple_of(TRANSACTION_SIZE) {
            session.commit().await?;
        }
        Ok(())
    }
}
