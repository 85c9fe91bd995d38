//! The transactions of `sqlx`.

use jms_core::{Error, ErrorKind, Result, async_trait};
use sqlx::{PgPool, Postgres, Transaction};

use super::SqlPool;
use super::driver::{Call, Commits, Runs};
use crate::database::refusal;

fn explain(error: sqlx::Error) -> Error {
    let said =
        error.as_database_error().and_then(|said| Some(refusal(&said.code()?, said.message())));
    let unreachable =
        || Error::new(ErrorKind::ConnectionLost, format!("PostgreSQL cannot be reached: {error}"));
    said.unwrap_or_else(unreachable).with_source(error)
}

#[async_trait]
impl Runs for Transaction<'_, Postgres> {
    async fn run(&mut self, call: &Call) -> Result<Option<String>> {
        let query = sqlx::query_scalar(&call.statement).bind(&call.steps).bind(&call.messages);
        // Unnamed, so that a pooler does not mind it.
        query.persistent(false).fetch_one(&mut **self).await.map_err(explain)
    }
}

#[async_trait]
impl Commits for Transaction<'static, Postgres> {
    async fn commit(self: Box<Self>) -> Result<()> {
        Transaction::commit(*self).await.map_err(explain)
    }
}

#[async_trait]
impl SqlPool for PgPool {
    type Transaction = Transaction<'static, Postgres>;

    async fn begin_transaction(&self) -> Result<Self::Transaction> {
        self.begin().await.map_err(explain)
    }
}
