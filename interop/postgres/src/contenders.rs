//! Sending and working, as each contender's manual shows it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use awa::{InsertOpts, JobArgs, JobResult, QueueConfig, QueueStorage, QueueStorageConfig};
use jms_api::prelude::*;
use serde::{Deserialize, Serialize};
use sqlx::PgPool;
use tokio_postgres::{Client, NoTls, Statement};

use crate::{Counter, QUEUE, Result, in_background};

fn body() -> String {
    "x".repeat(128)
}

#[derive(Serialize, Deserialize, JobArgs)]
struct Job {
    body: String,
}

pub async fn connect(url: &str) -> Result<Client> {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await?;
    tokio::spawn(connection);
    Ok(client)
}

pub enum Contender {
    Ours(Arc<dyn ConnectionFactory>, Arc<dyn Connection>),
    /// Prepared statements, with a connection for each task.
    Pgmq(String),
    Awa(PgPool),
}

pub enum Producer {
    Ours {
        single: Box<dyn jms_api::Producer>,
        session: Box<dyn Session>,
        batched: Box<dyn jms_api::Producer>,
    },
    Pgmq {
        client: Client,
        single: Statement,
        batched: Statement,
    },
    Awa(PgPool, Box<QueueStorage>),
}

impl Contender {
    pub async fn open(name: &str, url: &str, tasks: usize) -> Result<Self> {
        Ok(match name {
            "jms-api" => {
                let factory = jms_api::factory(url).await?;
                Self::Ours(factory.clone(), factory.connect().await?)
            }
            "pgmq" => {
                connect(url).await?.execute("SELECT pgmq.create($1)", &[&QUEUE]).await?;
                Self::Pgmq(url.into())
            }
            "Awa" => {
                let pool = sqlx::pool::PoolOptions::new()
                    .max_connections(10 + tasks as u32)
                    .connect(url)
                    .await?;
                awa::migrations::run(&pool).await?;
                // A worker's first start makes the queue's storage the active one.
                let client = awa_client(&pool, 1, &Counter::default())?;
                client.start().await?;
                client.shutdown(Duration::from_secs(5)).await;
                Self::Awa(pool)
            }
            other => return Err(format!("there is no contender {other}").into()),
        })
    }

    pub async fn producer(&self) -> Result<Producer> {
        Ok(match self {
            Self::Ours(_, connection) => {
                let (queue, session) = (
                    Destination::queue(QUEUE)?,
                    connection.create_session(AckMode::Transacted).await?,
                );
                let single =
                    connection.create_session(AckMode::Auto).await?.create_producer(&queue).await?;
                Producer::Ours { single, batched: session.create_producer(&queue).await?, session }
            }
            Self::Pgmq(url) => {
                let client = connect(url).await?;
                let single = client.prepare("SELECT pgmq.send($1, $2::text::jsonb)").await?;
                let batched =
                    client.prepare("SELECT pgmq.send_batch($1, $2::text[]::jsonb[])").await?;
                Producer::Pgmq { client, single, batched }
            }
            Self::Awa(pool) => Producer::Awa(
                pool.clone(),
                Box::new(QueueStorage::new(QueueStorageConfig::default())?),
            ),
        })
    }

    /// Starts workers that count their messages, for the rest of the program.
    pub async fn work(&self, workers: usize, batch: usize, done: &Counter) -> Result {
        let done = done.clone();
        match self {
            Self::Ours(factory, _) => {
                let builder =
                    Container::builder(factory.clone(), Source::queue(QUEUE)?).concurrency(workers);
                let count = move |messages: usize| {
                    done.fetch_add(messages as u64, Relaxed);
                    std::future::ready(Ok(()))
                };
                std::mem::forget(match batch {
                    1 => builder.start(move |_, _| count(1)).await?,
                    _ => {
                        builder
                            .start_batch(batch, Duration::ZERO, move |all, _| count(all.len()))
                            .await?
                    }
                });
            }
            Self::Pgmq(url) => {
                for _ in 0..workers {
                    in_background(work_pgmq(connect(url).await?, batch as i32, done.clone()));
                }
            }
            Self::Awa(pool) => {
                let client = awa_client(pool, workers * batch, &done)?;
                client.start().await?;
                std::mem::forget(client);
            }
        }
        Ok(())
    }
}

/// Awa claims as many jobs at a time as it has free workers.
fn awa_client(pool: &PgPool, workers: usize, done: &Counter) -> Result<awa::Client> {
    let (queue, done) =
        (QueueConfig { max_workers: workers as u32, ..QueueConfig::default() }, done.clone());
    let builder = awa::Client::builder(pool.clone()).queue(QUEUE, queue).register::<Job, _, _>(
        move |_, _| {
            done.fetch_add(1, Relaxed);
            std::future::ready(Ok(JobResult::Completed))
        },
    );
    Ok(builder.build()?)
}

async fn work_pgmq(client: Client, batch: i32, done: Counter) -> Result {
    let read = client.prepare("SELECT msg_id, message::text FROM pgmq.read($1, 30, $2)").await?;
    let delete_one = client.prepare("SELECT pgmq.delete($1, $2::bigint)").await?;
    let delete_all = client.prepare("SELECT pgmq.delete($1, $2::bigint[])").await?;
    loop {
        let ids: Vec<i64> =
            client.query(&read, &[&QUEUE, &batch]).await?.iter().map(|row| row.get(0)).collect();
        done.fetch_add(ids.len() as u64, Relaxed);
        match &ids[..] {
            [] => tokio::time::sleep(Duration::from_millis(1)).await,
            [id] => drop(client.query(&delete_one, &[&QUEUE, id]).await?),
            _ => drop(client.query(&delete_all, &[&QUEUE, &ids]).await?),
        }
    }
}

impl Producer {
    /// Sends this many messages in one commit.
    pub async fn send(&mut self, count: usize) -> Result {
        let json = || format!(r#"{{"body": "{}"}}"#, body());
        let options = || InsertOpts { queue: QUEUE.into(), ..InsertOpts::default() };
        match (self, count) {
            (Self::Ours { single, .. }, 1) => drop(single.send(Message::text(body())).await?),
            (Self::Ours { session, batched, .. }, _) => {
                for _ in 0..count {
                    batched.send(Message::text(body())).await?;
                }
                session.commit().await?;
            }
            (Self::Pgmq { client, single, .. }, 1) => {
                drop(client.query(&*single, &[&QUEUE, &json()]).await?)
            }
            (Self::Pgmq { client, batched, .. }, _) => {
                drop(client.query(&*batched, &[&QUEUE, &vec![json(); count]]).await?)
            }
            (Self::Awa(pool, _), 1) => {
                drop(awa::insert_with(&*pool, &Job { body: body() }, options()).await?)
            }
            (Self::Awa(pool, storage), _) => {
                let job = awa::model::insert::params_with(&Job { body: body() }, options())?;
                storage.enqueue_params_batch(pool, &vec![job; count]).await?;
            }
        }
        Ok(())
    }
}
