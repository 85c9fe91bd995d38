//! Sends and commits that are part of the application's own SQL transaction.
//!
//! They know nothing that the process knows, so they pass bounds by, and a topic's message is left
//! for any process to route once it has committed.

#[cfg(feature = "sqlx")]
mod with_sqlx;
mod with_tokio_postgres;

use std::sync::Arc;

use jms_core::backend::Opaque;
use jms_core::internal::{Joining, current_runtime};
use jms_core::{Error, ErrorKind, Message, Producer, Receipt, Result, SendOptions, async_trait};
use parking_lot::Mutex;
use serde_json::json;
use tokio::runtime::Handle;
use uuid::Uuid;

use self::driver::{Call, Commits, Runs};
pub use self::with_tokio_postgres::PooledTransaction;
use crate::database::is_lost;
use crate::process::Process;
use crate::request::{Request, Route, reply_to};
use crate::schema::Schema;

mod driver {
    use jms_core::{Result, async_trait};

    /// A statement with two parameters, which gives the outcome of its last step that has one.
    #[derive(Debug)]
    pub struct Call {
        pub(super) statement: String,
        pub(super) steps: String,
        pub(super) messages: Vec<String>,
    }

    #[async_trait]
    pub trait Runs: Send {
        async fn run(&mut self, call: &Call) -> Result<Option<String>>;
    }

    #[async_trait]
    pub trait Commits: Runs + 'static {
        async fn commit(self: Box<Self>) -> Result<()>;
    }
}

/// An open transaction that a send can join: a `sqlx::Transaction` on PostgreSQL, a `Transaction` of
/// `tokio_postgres` or of `deadpool_postgres`, or a [`PooledTransaction`].
pub trait SqlTransaction: Runs {}

impl<T: Runs> SqlTransaction for T {}

/// A pool from which a container begins its handler's transactions: a `sqlx::PgPool`, or a
/// `deadpool_postgres::Pool`.
#[async_trait]
pub trait SqlPool: Clone + Send + Sync + 'static {
    /// What the handler is given.
    type Transaction: Commits;

    /// Begins a transaction.
    async fn begin_transaction(&self) -> Result<Self::Transaction>;
}

/// What a connection's joined sends need to know.
pub(crate) struct Store {
    id: Uuid,
    schema: Schema,
    sender: Uuid,
}

impl Store {
    pub(crate) fn of(process: &Process, sender: Uuid) -> Self {
        Self { id: process.store, schema: process.database.schema.clone(), sender }
    }

    fn behind(producer: Joining<'_>) -> Result<Arc<Self>> {
        let foreign =
            |_| Error::new(ErrorKind::Unsupported, "the producer's database is not PostgreSQL");
        producer.database()?.downcast().map_err(foreign)
    }

    /// A request that fails in any other store.
    pub(crate) fn request(&self, commits_next: bool) -> Request {
        let mut request = Request::default();
        request.add(json!({"do": "join", "store": self.id, "commits_next": commits_next}));
        request
    }

    fn call(&self, request: &Request) -> Result<Call> {
        let statement = self
            .schema
            .sql("SELECT max(outcome) FROM jms.exchange(NULL, NULL, $1::text::jsonb, $2)");
        Ok(Call { statement, steps: request.steps()?, messages: request.messages.clone() })
    }
}

/// Sends in the application's own SQL transaction.
#[async_trait]
pub trait ProducerExt: Producer {
    /// Sends a message that exists only if `transaction` commits. The transaction has to be in the
    /// database of the producer's connection. The producer's session has no part in it, whatever its
    /// mode.
    ///
    /// It fails as [`Producer::send`] does, and with `Unsupported` if the connection is not a
    /// `postgres://` one. It never waits for room. An error from the database aborts the transaction.
    ///
    /// Cancel safety: if it is dropped, the message may be in the transaction; roll that back.
    async fn send_in<T: SqlTransaction>(
        &self,
        transaction: &mut T,
        message: Message,
    ) -> Result<Receipt> {
        self.send_with_in(transaction, message, SendOptions::new()).await
    }

    /// As [`send_in`](Self::send_in), with settings for this message alone.
    async fn send_with_in<T: SqlTransaction>(
        &self,
        transaction: &mut T,
        message: Message,
        options: SendOptions,
    ) -> Result<Receipt> {
        let store = Store::behind(self.joining())?;
        let outgoing = self.joining().prepare(message, options)?;
        let (headers, mut request) = (outgoing.envelope.headers().clone(), store.request(false));
        request.send(&outgoing, &Route::direct(&headers.destination), Some(store.sender))?;
        for queue in std::mem::take(&mut request.wakes) {
            request.add(json!({"do": "wake", "queue": queue}));
        }
        let outcome = transaction.run(&store.call(&request)?).await?;
        Ok(Joining::receipt(headers, &reply_to(outcome.as_deref())))
    }
}

impl<P: Producer + ?Sized> ProducerExt for P {}

/// Fails unless the pool's transactions are in the producer's store.
pub async fn check_pool(producer: &dyn Producer, pool: &impl SqlPool) -> Result<()> {
    let store = Store::behind(producer.joining())?;
    let call = store.call(&store.request(false))?;
    pool.begin_transaction().await?.run(&call).await.map(drop).map_err(|cause| {
        crate::invalid(format!("the pool cannot reach the connection's store: {cause}"))
            .with_source(cause)
    })
}

/// A handler's transaction, between the handler's end and its session's commit. Dropping it rolls it
/// back.
pub(crate) struct Enlisted {
    transaction: Mutex<Option<Box<dyn Commits>>>,
    /// The application's, which its driver belongs to.
    runtime: Handle,
}

/// What a session [enlists](jms_core::ListenerContext::enlist).
pub fn enlistment(transaction: impl Commits) -> Result<Opaque> {
    Ok(Arc::new(Enlisted {
        transaction: Mutex::new(Some(Box::new(transaction))),
        runtime: current_runtime()?,
    }))
}

impl Enlisted {
    /// No error is `ConnectionLost`, since the provider's own connection is not concerned.
    pub(crate) async fn commit(&self, store: &Store, request: &Request) -> Result<()> {
        let failed = |kind, what: &str, cause: Error| {
            Error::new(kind, format!("{what}: {cause}")).with_source(cause)
        };
        let undone = move |cause| {
            failed(ErrorKind::TransactionRolledBack, "the SQL transaction was rolled back", cause)
        };
        let unknown = move |cause| {
            failed(ErrorKind::OutcomeUnknown, "the SQL transaction may have committed", cause)
        };
        let call = store.call(request)?;
        let mut transaction = self
            .transaction
            .lock()
            .take()
            .ok_or_else(|| jms_core::backend::refusals::gone("transaction"))?;
        let committing = self.runtime.spawn(async move {
            transaction.run(&call).await.map_err(undone)?;
            transaction
                .commit()
                .await
                .map_err(|cause| if is_lost(&cause) { unknown(cause) } else { undone(cause) })
        });
        committing
            .await
            .map_err(|cause| unknown(Error::new(ErrorKind::Other, cause.to_string())))?
    }
}

impl Drop for Enlisted {
    fn drop(&mut self) {
        // A driver may spawn a task to roll back.
        let _inside = self.runtime.enter();
        self.transaction.get_mut().take();
    }
}
