//! The transactions of `tokio-postgres`, and of its pool `deadpool-postgres`.

use std::ops::Deref;

use deadpool_postgres::{Object, Pool};
use jms_core::{Error, ErrorKind, Result, async_trait};
use tokio_postgres::{Client, Transaction};

use super::SqlPool;
use super::driver::{Call, Commits, Runs};
use crate::database::{explain, given};

async fn run(client: &Client, call: &Call) -> Result<Option<String>> {
    let row = client.query_typed_one(&call.statement, given![call.steps, call.messages]).await;
    row.and_then(|row| row.try_get(0)).map_err(explain)
}

#[async_trait]
impl Runs for Transaction<'_> {
    async fn run(&mut self, call: &Call) -> Result<Option<String>> {
        run(self.client(), call).await
    }
}

#[async_trait]
impl Runs for deadpool_postgres::Transaction<'_> {
    async fn run(&mut self, call: &Call) -> Result<Option<String>> {
        run(self.client(), call).await
    }
}

/// A connection of a `deadpool_postgres::Pool`, inside a transaction that a container has begun. It
/// dereferences to the `tokio_postgres::Client`. Dropping it rolls the transaction back.
#[derive(Debug)]
pub struct PooledTransaction {
    client: Object,
    is_open: bool,
}

impl Deref for PooledTransaction {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Drop for PooledTransaction {
    fn drop(&mut self) {
        if self.is_open {
            // The first poll puts the statement ahead of whatever the connection's next user sends.
            drop(futures::FutureExt::now_or_never(tokio::task::coop::unconstrained(
                self.client.batch_execute("ROLLBACK"),
            )));
        }
    }
}

#[async_trait]
impl Runs for PooledTransaction {
    async fn run(&mut self, call: &Call) -> Result<Option<String>> {
        run(self, call).await
    }
}

#[async_trait]
impl Commits for PooledTransaction {
    async fn commit(mut self: Box<Self>) -> Result<()> {
        self.client.batch_execute("COMMIT").await.map_err(explain)?;
        self.is_open = false;
        Ok(())
    }
}

#[async_trait]
impl SqlPool for Pool {
    type Transaction = PooledTransaction;

    async fn begin_transaction(&self) -> Result<PooledTransaction> {
        let client = self.get().await.map_err(|error| {
            Error::new(ErrorKind::ConnectionLost, format!("the pool gives no connection: {error}"))
                .with_source(error)
        })?;
        let transaction = PooledTransaction { client, is_open: true };
        transaction.batch_execute("BEGIN").await.map_err(explain)?;
        Ok(transaction)
    }
}
