//! Over plain JMS, a task is a request in a queue. Workers compete for it, and the provider gives
//! what a killed worker held to another.

use std::sync::Arc;

use anyhow::{Error, Result};
use jms_api::container::Container;
use jms_api::prelude::*;
use jms_api::request::Requestor;
use jms_api::{ErrorKind, async_trait};
use jms_examples::{Stop, drain};

use crate::work::{Operation, Outcome, Task, Workers, evaluate};
use crate::{Settings, Worker};

fn queue(name: &str) -> jms_api::Result<Destination> {
    Destination::queue(format!("grid.{name}"))
}

/// For multiplying and for dividing.
struct Queues([Requestor; 2]);

#[async_trait]
impl Workers for Queues {
    /// A reply goes to a temporary queue, which can lose it. Asking again is harmless.
    async fn ask(&self, task: Task) -> Result<Outcome> {
        use ErrorKind::{DeadlineExceeded, Interrupted};
        loop {
            match self.0[task.operation as usize].request_typed(&task).await {
                Err(error) if matches!(error.kind(), Interrupted | DeadlineExceeded) => {}
                outcome => return Ok(outcome?),
            }
        }
    }
}

pub(crate) async fn service(settings: &Settings, stop: &Stop) -> Result<()> {
    let (factory, limit) = (jms_api::factory(&settings.url).await?, settings.timeout);
    let connection = factory.connect().await?;
    let open = async |operation: Operation| {
        Requestor::builder(&queue(operation.name())?).timeout(limit / 2).open(&connection).await
    };
    let queues =
        Arc::new(Queues([open(Operation::Multiply).await?, open(Operation::Divide).await?]));
    let responder = Container::builder(factory.clone(), queue("expressions")?)
        .concurrency(16)
        .respond_typed(
            move |text: String, _| async move { Ok(evaluate(&text, &*queues, limit).await) },
        )
        .await?;
    eprintln!("ready");
    let drained = drain(responder, stop).await;
    Ok(drained.and(connection.close().await).and(factory.close().await)?)
}

pub(crate) async fn worker(settings: &Settings, worker: Worker, stop: &Stop) -> Result<()> {
    let factory = jms_api::factory(&settings.url).await?;
    let responder = Container::builder(factory.clone(), queue(worker.operation.name())?)
        .respond_typed(move |task: Task, context| async move {
            if context.message().is_redelivered() {
                eprintln!("taking over {task}");
            }
            Ok(task.work(worker.delay).await)
        })
        .await?;
    eprintln!("ready");
    Ok(drain(responder, stop).await.and(factory.close().await)?)
}

pub(crate) async fn eval(settings: &Settings, expression: &str, stop: &Stop) -> Result<i64> {
    let connection = jms_api::connect(&settings.url).await?;
    let asking = async {
        let requestor = Requestor::builder(&queue("expressions")?);
        let requestor = requestor.timeout(settings.client_timeout()).open(&connection).await?;
        loop {
            match requestor.request_typed::<Outcome>(expression).await {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                outcome => return outcome?.map_err(Error::msg),
            }
        }
    };
    let value = stop.unless(asking).await;
    connection.close().await?;
    value
}
