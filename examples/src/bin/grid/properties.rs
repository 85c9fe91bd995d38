//! By resource properties, a task is state. It is listed in the service's property `multiply` or
//! `divide` until some worker sets `answer`, so a worker that is killed takes nothing with it.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Context, Result};
use jms_api::async_trait;
use jms_api::soap::{Client, Endpoint, PropertyChange, Resource, Xml};
use jms_examples::{Stop, Watch};

use crate::board::{Board, Job};
use crate::soap::{self, element, name};
use crate::work::{Operation, Outcome, Task, Workers};
use crate::{Settings, Worker};

/// A resource's properties have 64 KiB in all, so later tasks wait their turn.
const MOST_LISTED: usize = 100;

#[async_trait]
impl Workers for Board {
    async fn ask(&self, task: Task) -> Result<Outcome> {
        self.post(task).outcome().await
    }
}

pub(crate) async fn service(settings: &Settings, stop: &Stop) -> Result<()> {
    let board = Arc::new(Board::new());
    let host = soap::host(settings, board.clone()).await?;
    let empty = [element("multiply", "[]")?, element("divide", "[]")?, element("answer", "")?];
    let resource = host.server.service_resource(soap::SERVICE, empty.into()).await?;
    let answers = Watch::start(resource.endpoint(), name("answer")?).await?;
    eprintln!("ready at {}", host.url);
    host.run(stop.or(async {
        tokio::try_join!(list_jobs(&board, &resource), take_answers(&board, answers)).map(drop)
    }))
    .await
}

async fn list_jobs(board: &Board, resource: &Resource) -> Result<()> {
    let mut changes = board.changes();
    loop {
        for operation in Operation::ALL {
            let jobs = serde_json::to_string(&board.oldest(operation, MOST_LISTED))?;
            let list = element(operation.name(), jobs)?;
            if resource.get(&list.name())?.first() != Some(&list) {
                resource.set(list).await?;
            }
        }
        changes.changed().await?;
    }
}

/// One answer overwrites another in the property, but each change is notified.
async fn take_answers(board: &Board, mut answers: Watch) -> Result<()> {
    loop {
        for text in answers.next().await?.iter().map(Xml::text).filter(|text| !text.is_empty()) {
            match serde_json::from_str(&text) {
                Ok(answer) => board.settle(answer),
                Err(error) => eprintln!("skipped an answer: {error}"),
            }
        }
    }
}

pub(crate) async fn worker(settings: &Settings, worker: Worker, stop: &Stop) -> Result<()> {
    let service = soap::endpoint(settings);
    let lists = Watch::start(&service, name(worker.operation.name())?).await;
    let mut lists = lists.context("cannot subscribe; start the service first, in this style")?;
    eprintln!("ready");
    let outcome = stop.or(work(&service, &mut lists, &worker)).await;
    lists.close().await;
    outcome
}

async fn work(service: &Endpoint, lists: &mut Watch, worker: &Worker) -> Result<()> {
    let (client, mut done) = (Client::new(), HashSet::new());
    loop {
        // The first list is the property as it stands, with whatever a killed worker has left.
        let list: String = lists.next().await?.iter().map(Xml::text).collect();
        let jobs: Vec<Job> = serde_json::from_str(&list).context("the list cannot be read")?;
        for job in jobs.iter().filter(|job| !done.contains(&job.id)) {
            let answer =
                element("answer", serde_json::to_string(&job.answer(worker.delay).await)?)?;
            client.set_properties(service, &[PropertyChange::Update(vec![answer])]).await?;
        }
        done = jobs.iter().map(|job| job.id).collect();
    }
}
