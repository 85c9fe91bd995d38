//! A handler whose SQL commits together with its message.

use std::time::Duration;

use jms_core::internal::Backoff;
use jms_core::{AckMode, Error, ErrorKind, ReceivedMessage, Result, SendOptions};
use jms_provider_postgres::{SqlPool, enlistment};

use super::{Container, ContainerBuilder, Context, HandlerResult, snooze};

/// Between two tries to begin a transaction. A shutdown can have to wait this long.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

impl ContainerBuilder {
    /// Starts the container with a handler that is given an SQL transaction from `pool`, and gives it
    /// back. Its SQL, its sends and its message's acknowledgement then commit together or not at all,
    /// so its effects on the database happen exactly once.
    ///
    /// The pool has to be of the factory's database, and needs a connection for each worker. A
    /// worker waits for as long as the pool gives none, or until a shutdown. Its message spends no attempt on
    /// that, unless it has a processing deadline which runs out.
    ///
    /// It fails with `Unsupported` unless the factory is a `postgres://` one, and with
    /// `InvalidConfiguration` in any mode but `Transacted`.
    pub async fn start_in_transaction<P, F, Fut>(self, pool: P, handler: F) -> Result<Container>
    where
        P: SqlPool,
        F: FnOnce(ReceivedMessage, Context, P::Transaction) -> Fut + Clone + Send + 'static,
        Fut: Future<Output = HandlerResult<P::Transaction>> + Send,
    {
        if self.ack_mode != AckMode::Transacted {
            let description =
                "a handler's SQL transaction needs AckMode::Transacted; leave ack_mode out";
            return Err(Error::new(ErrorKind::InvalidConfiguration, description));
        }
        self.check_database(&pool).await?;
        let longest = self.max_backoff.min(LONGEST_PAUSE);
        self.start(move |message, context| async move {
            let mut backoff = Backoff::up_to(longest);
            let transaction = loop {
                match pool.begin_transaction().await {
                    Ok(transaction) => break transaction,
                    Err(error) => tracing::warn!(%error, "no SQL transaction can be begun yet"),
                }
                if context.session_for_effect()?.is_closing() {
                    return Err(snooze(Duration::ZERO));
                }
                backoff.wait().await;
            };
            let transaction = handler(message, context.clone(), transaction).await?;
            Ok(context.session_for_effect()?.enlist(enlistment(transaction)?)?)
        })
        .await
    }

    /// A wrong provider or database would otherwise fail every message, until it is dead-lettered.
    async fn check_database(&self, pool: &impl SqlPool) -> Result<()> {
        let connection = self.factory.create_connection_with(self.connection.clone()).await?;
        let checking = async {
            let session = connection.create_session(AckMode::Auto).await?;
            let producer = session.create_producer_with(SendOptions::new()).await?;
            jms_provider_postgres::check_pool(&*producer, pool).await
        };
        checking.await.and(connection.close().await)
    }
}
