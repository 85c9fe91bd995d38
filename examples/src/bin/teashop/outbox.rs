//! Messages that are saved with the application's data in SQLite, and then sent.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::Result;
use jms_api::prelude::*;
use rusqlite::{Connection, Transaction, TransactionBehavior};

/// How long the relay may be down between a send and its row's deletion, and still repeat nothing.
const KEY_MEMORY: Duration = Duration::from_secs(7 * 24 * 60 * 60);
const PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(crate) struct Database(Arc<Mutex<Connection>>);

impl Database {
    pub(crate) async fn open(path: std::path::PathBuf) -> Result<Self> {
        let connection = tokio::task::spawn_blocking(|| Connection::open(path)).await??;
        let database = Self(Arc::new(Mutex::new(connection)));
        let table = "CREATE TABLE IF NOT EXISTS outbox (id INTEGER PRIMARY KEY AUTOINCREMENT,
            subject TEXT NOT NULL, body TEXT NOT NULL,
            dedup_key TEXT NOT NULL DEFAULT (hex(randomblob(16))))";
        database.transact(move |sql| Ok(sql.execute_batch(table)?)).await?;
        Ok(database)
    }

    /// Runs one SQL transaction, on a thread that may block.
    pub(crate) async fn transact<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Transaction) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let shared = self.0.clone();
        let run = move || {
            let mut connection = shared.lock().unwrap_or_else(PoisonError::into_inner);
            let sql = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let outcome = work(&sql)?;
            Ok(sql.commit().map(|()| outcome)?)
        };
        tokio::task::spawn_blocking(run).await?
    }
}

/// The message is sent if this transaction commits, and not otherwise.
pub(crate) fn add(sql: &Transaction, subject: &str, body: &str) -> Result<()> {
    sql.execute("INSERT INTO outbox (subject, body) VALUES (?1, ?2)", (subject, body))?;
    Ok(())
}

/// Sends the rows in order, for ever. A row is deleted only once its message is confirmed. After a
/// crash between the two it is sent again, and its key makes the store drop that repeat.
pub(crate) async fn relay(database: Database, producer: Box<dyn Producer>) -> Result<()> {
    loop {
        let rows = database.transact(oldest_rows).await?;
        let Some(&(last, ..)) = rows.last() else {
            tokio::time::sleep(PAUSE).await;
            continue;
        };
        for (_, subject, body, key) in rows {
            let message = Message::text(body).with_property("subject", subject)?;
            producer.send_with(message, SendOptions::new().dedup_key(key, KEY_MEMORY)).await?;
        }
        let delete = "DELETE FROM outbox WHERE id <= ?1";
        database.transact(move |sql| Ok(sql.execute(delete, [last])?)).await?;
    }
}

fn oldest_rows(sql: &Transaction) -> Result<Vec<(i64, String, String, String)>> {
    let mut query =
        sql.prepare("SELECT id, subject, body, dedup_key FROM outbox ORDER BY id LIMIT 100")?;
    let rows = query.query_map((), |row| row.try_into())?;
    Ok(rows.collect::<Result<_, _>>()?)
}
