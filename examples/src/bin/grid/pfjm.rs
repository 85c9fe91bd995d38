//! Over PFJM WS, a task is a message. It stays in the worker's durable subscription until the
//! callback has returned, so the server gives it to whoever takes a killed worker's place.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use jms_api::soap::pfjm::{self, Factory, Publisher, Subscriber};
use jms_api::soap::{Client, Fault, Listener, Notification, NotificationConsumer, QName};
use jms_api::{ErrorKind, async_trait};
use jms_examples::Stop;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::SetOnce;

use crate::board::{Answer, Board, Job};
use crate::work::{Operation, Outcome, Task, Workers};
use crate::{Settings, Worker, soap};

const REPORTS: &str = "grid.reports";

fn topic(operation: Operation) -> String {
    format!("grid.{}", operation.name())
}

/// A fault would bring the message again for ever, so one that cannot be read is skipped.
fn decode<T: DeserializeOwned>(notification: &Notification) -> Option<T> {
    let decoded = serde_json::from_str(&notification.payload.text().unwrap_or_default());
    decoded.inspect_err(|error| eprintln!("skipped a message: {error}")).ok()
}

/// What a worker tells the service.
#[derive(Serialize, Deserialize)]
enum Report {
    Answer(Answer),
    /// Its subscription is new, and so has missed the tasks that are open.
    Joined(Operation),
}

async fn publish(publisher: &Publisher, value: impl Serialize) -> Result<(), Fault> {
    let text = serde_json::to_string(&value).map_err(|error| Fault::receiver(error.to_string()))?;
    Ok(publisher.publish(&text).await.map(drop)?)
}

struct Topics {
    board: Board,
    /// For multiplying and for dividing. They can be made only once the server is up.
    publishers: SetOnce<[Publisher; 2]>,
}

impl Topics {
    async fn hand_out(&self, job: Job) -> Result<(), Fault> {
        publish(&self.publishers.wait().await[job.task.operation as usize], job).await
    }

    async fn hear(self: Arc<Self>, notification: Notification) -> Result<(), Fault> {
        match decode(&notification) {
            Some(Report::Answer(answer)) => self.board.settle(answer),
            Some(Report::Joined(operation)) => {
                for job in self.board.oldest(operation, usize::MAX) {
                    self.hand_out(job).await?;
                }
            }
            None => {}
        }
        Ok(())
    }
}

#[async_trait]
impl Workers for Topics {
    async fn ask(&self, task: Task) -> Result<Outcome> {
        let posted = self.board.post(task);
        self.hand_out(posted.job).await?;
        posted.outcome().await
    }
}

pub(crate) async fn service(settings: &Settings, stop: &Stop) -> Result<()> {
    let topics = Arc::new(Topics { board: Board::new(), publishers: SetOnce::new() });
    let host = soap::host(settings, topics.clone()).await?;
    let factory = Factory::find(Client::new(), &host.url).await?;

    let (listener, hearing) = (Listener::bind("127.0.0.1:0").await?, topics.clone());
    let consumer = NotificationConsumer::start(listener, move |one| hearing.clone().hear(one))?;
    factory.create_subscriber(REPORTS, "service").await?.subscribe(consumer.endpoint()).await?;

    let publishers = [
        factory.create_publisher(&topic(Operation::Multiply)).await?,
        factory.create_publisher(&topic(Operation::Divide)).await?,
    ];
    topics.publishers.set(publishers.clone())?;
    eprintln!("ready at {}", host.url);

    // A publisher is stored, so it is destroyed while the server is still up.
    let tidy = async {
        stop.requested().await;
        for publisher in publishers {
            publisher.destroy().await?;
        }
        Ok(())
    };
    host.run(tidy).await
}

pub(crate) async fn worker(settings: &Settings, worker: Worker, stop: &Stop) -> Result<()> {
    let (client, Worker { operation, delay, name }) = (Client::new(), worker);
    let factory = Factory::find(client.clone(), &format!("http://{}", settings.address)).await;
    let factory = factory.context("cannot reach the service; start it first")?;
    let reports = factory.create_publisher(REPORTS).await?;

    let publisher = reports.clone();
    let consumer = NotificationConsumer::start(Listener::bind("127.0.0.1:0").await?, move |one| {
        let publisher = publisher.clone();
        async move {
            let Some(job) = decode::<Job>(&one) else { return Ok(()) };
            // Returning acknowledges the task, by when its answer is safe.
            publish(&publisher, Report::Answer(job.answer(delay).await)).await
        }
    })?;
    let name = format!("{}-{name}", operation.name());
    let subscriber = factory.create_subscriber(&topic(operation), &name).await?;
    if !subscriber.is_resumed() {
        publish(&reports, Report::Joined(operation)).await?;
    }
    subscriber.subscribe(consumer.endpoint()).await?;
    eprintln!("ready");

    let outcome = stop.or(until_replaced(&client, &subscriber)).await;
    consumer.close().await;
    if let Err(error) = reports.destroy().await {
        eprintln!("could not destroy the publisher: {error}");
    }
    outcome
}

/// Other errors pass, since a service that restarts goes on with the callbacks.
async fn until_replaced(client: &Client, subscriber: &Subscriber) -> Result<()> {
    let property = QName::new(pfjm::NAMESPACE, "topic")?;
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let asked = client.property(subscriber.endpoint(), &property).await;
        if asked.is_err_and(|error| error.kind() == ErrorKind::InvalidDestination) {
            bail!("the service has dropped this worker; if another took its place, give a --name");
        }
    }
}
