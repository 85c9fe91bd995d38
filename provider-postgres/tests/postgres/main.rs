//! What is particular to PostgreSQL. Each test starts a server, so they run only with `--ignored`, as
//! `.ci/postgres.sh` runs them.

#![cfg(unix)]

/// Tests that are each given a server of their own.
macro_rules! with_a_server {
    ($(async fn $name:ident($server:ident) $body:block)*) => {$(
        #[tokio::test(flavor = "multi_thread", worker_threads = 4)]
        #[ignore = "it needs PostgreSQL; run .ci/postgres.sh"]
        async fn $name() -> jms_api::container::HandlerResult {
            let $server = crate::servers::Server::start();
            $body
            Ok(())
        }
    )*};
}

mod faults;
mod formats;
mod joining;
mod opening;
mod programs;
mod sending_from_sql;
#[path = "../servers/mod.rs"]
mod servers;
mod upkeep;

use std::sync::Arc;
use std::time::Duration;

use jms_api::prelude::*;
use tokio_postgres::Client;

/// Only a test that has failed waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

struct App {
    connection: Arc<dyn Connection>,
    session: Box<dyn Session>,
}

impl App {
    async fn at(url: &str, mode: AckMode) -> jms_api::Result<Self> {
        let connection = jms_api::connect(url).await?;
        Ok(Self { session: connection.create_session(mode).await?, connection })
    }

    async fn producer(&self, to: &str) -> jms_api::Result<Box<dyn Producer>> {
        self.session.create_producer(&to.parse()?).await
    }

    async fn send(&self, to: &str, texts: &str) -> jms_api::Result<()> {
        let producer = self.producer(to).await?;
        for text in texts.split(' ') {
            drop(producer.start_send(Message::text(text)).await?);
        }
        producer.close().await
    }

    async fn consumer(&self, from: &str) -> jms_api::Result<Box<dyn Consumer>> {
        self.session.consumer(from.parse::<Destination>()?).await
    }
}

async fn next(consumer: &mut Box<dyn Consumer>) -> jms_api::container::HandlerResult<Delivery> {
    Ok(consumer.receive_timeout(PATIENCE).await?.into_delivery().ok_or("no message came")?)
}

/// The texts that are ready now.
async fn ready(consumer: &mut Box<dyn Consumer>) -> jms_api::Result<String> {
    let mut texts = Vec::new();
    while let Some(message) = consumer.try_receive().await?.into_delivery() {
        texts.push(message.text()?.to_owned());
    }
    Ok(texts.join(" "))
}

async fn count(client: &Client, rows: &str) -> Result<i64, tokio_postgres::Error> {
    Ok(client.query_typed_one(&format!("SELECT count(*) FROM {rows}"), &[]).await?.get(0))
}

async fn until_there_are(
    client: &Client,
    wanted: i64,
    rows: &str,
) -> jms_api::container::HandlerResult {
    let waiting = async {
        while count(client, rows).await? != wanted {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    };
    tokio::time::timeout(PATIENCE, waiting)
        .await
        .map_err(|_| format!("{rows} never had {wanted} rows"))?
}
