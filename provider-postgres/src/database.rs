//! A few connections to the database, and what its errors mean.
//!
//! Every statement is a transaction of its own. Behind a pooler it leaves nothing in its session, so
//! any server connection can take the next.

use std::error::Error as _;

use deadpool_postgres::{Connect, Manager, ManagerConfig, Object, Pool, PoolError};
use futures::future::BoxFuture;
use jms_core::{Error, ErrorKind, Result};
use jms_net::tls::certificate_refusal;
use tokio::task::JoinHandle;
use tokio_postgres::error::{DbError, Severity};
use tokio_postgres::types::{FromSql, ToSql, Type};
use tokio_postgres::{Client, Config, Row};
use uuid::Uuid;

use crate::invalid;
use crate::schema::Schema;
use crate::target::{Endpoint, Target};

/// The SQLSTATE of a statement that has to be built again from what is there now.
const OUTDATED: &str = "JM001";
const TOO_MANY_CONNECTIONS: &str = "53300";
/// Which of two clients asks in each probe. The order is irregular, so that no pooler's own matches it.
const PROBES: [usize; 12] = [0, 1, 1, 0, 0, 0, 1, 0, 1, 1, 1, 0];

/// A value with its type, which spares the server a round trip to prepare the statement.
pub(crate) trait Parameter: ToSql + Sync {
    const TYPE: Type;
}

macro_rules! parameters {
    ($($rust:ty => $sql:ident),*) => {$(
        impl Parameter for $rust {
            const TYPE: Type = Type::$sql;
        }
    )*};
}

parameters! {
    bool => BOOL, i16 => INT2, i32 => INT4, i64 => INT8, Uuid => UUID, String => TEXT, &str => TEXT,
    &[u8] => BYTEA, Vec<i64> => INT8_ARRAY, Vec<Uuid> => UUID_ARRAY, Vec<String> => TEXT_ARRAY
}

impl<T: Parameter> Parameter for Option<T> {
    const TYPE: Type = T::TYPE;
}

pub(crate) type Typed<'a> = (&'a (dyn ToSql + Sync), Type);

pub(crate) fn typed<T: Parameter>(value: &T) -> Typed<'_> {
    (value, T::TYPE)
}

/// The parameters of a statement.
macro_rules! given {
    ($($value:expr),* $(,)?) => { &[$($crate::database::typed(&$value)),*] };
}
pub(crate) use given;

pub(crate) fn unreadable(cause: impl std::fmt::Display) -> Error {
    let description = format!("the store's tables are not as this release made them: {cause}");
    Error::new(ErrorKind::StoreDamaged, description)
}

pub(crate) trait Columns {
    fn read<'a, T: FromSql<'a>>(&'a self, name: &str) -> Result<T>;
}

impl Columns for Row {
    fn read<'a, T: FromSql<'a>>(&'a self, name: &str) -> Result<T> {
        self.try_get(name).map_err(unreadable)
    }
}

pub(crate) fn is_outdated(error: &Error) -> bool {
    // The others are a deadlock and a failure to serialise.
    matches!(error.code(), Some(OUTDATED | "40P01" | "40001"))
}

pub(crate) fn is_locked_out(error: &Error) -> bool {
    error.code() == Some("55P03")
}

pub(crate) fn is_lost(error: &Error) -> bool {
    error.kind() == ErrorKind::ConnectionLost
}

/// The error for a statement that the server has refused with this SQLSTATE.
pub(crate) fn refusal(code: &str, message: &str) -> Error {
    let kind = match code {
        OUTDATED | "JM004" => ErrorKind::TransactionRolledBack,
        "JM003" => ErrorKind::InvalidDestination,
        // A server that has become a standby is as good as gone.
        "JM002" | "25006" | "25P03" | TOO_MANY_CONNECTIONS => ErrorKind::ConnectionLost,
        "42501" => ErrorKind::Security,
        "3D000" => ErrorKind::InvalidConfiguration,
        _ if code.starts_with("57P") => ErrorKind::ConnectionLost,
        _ => match code.get(..2).unwrap_or_default() {
            "08" => ErrorKind::ConnectionLost,
            "28" => ErrorKind::Security,
            "40" => ErrorKind::TransactionRolledBack,
            "53" | "55" | "57" => ErrorKind::ResourceAllocation,
            "54" => ErrorKind::LimitExceeded,
            _ => ErrorKind::Storage,
        },
    };
    let speaker = if code.starts_with("JM") { "" } else { "PostgreSQL says: " };
    Error::new(kind, format!("{speaker}{message}")).with_code(code)
}

pub(crate) fn explain(error: tokio_postgres::Error) -> Error {
    let is_fatal = |said: &DbError| said.parsed_severity() != Some(Severity::Error);
    let cause = error.source();
    let of_tls =
        cause.and_then(|cause| cause.downcast_ref::<std::io::Error>()?.get_ref()?.downcast_ref());
    if let Some(refused) = of_tls.and_then(certificate_refusal) {
        return Error::new(refused.kind(), refused.to_string().replace("ca-file", "sslrootcert"));
    }
    let known = error
        .as_db_error()
        .map(|said| (refusal(said.code().code(), said.message()), is_fatal(said)));
    let explained = match known {
        Some((refused, false)) => refused,
        Some((refused, true))
            if matches!(
                refused.kind(),
                ErrorKind::Security | ErrorKind::InvalidConfiguration | ErrorKind::ConnectionLost
            ) =>
        {
            refused
        }
        _ => {
            let cause = cause.map_or(error.to_string(), |cause| format!("{error}: {cause}"));
            if cause.contains("password missing") {
                let description =
                    "the server wants a password; give it in the URL, PGPASSWORD or ~/.pgpass";
                return Error::new(ErrorKind::Security, description);
            }
            Error::new(ErrorKind::ConnectionLost, format!("PostgreSQL cannot be reached: {cause}"))
        }
    };
    explained.with_source(error)
}

struct Connector {
    endpoint: Endpoint,
    /// Whether the session has to be taken out of a stricter level of isolation.
    relaxes: bool,
}

impl Connect for Connector {
    fn connect(
        &self,
        _: &Config,
    ) -> BoxFuture<'_, Result<(Client, JoinHandle<()>), tokio_postgres::Error>> {
        Box::pin(async {
            let (client, connection) = self.endpoint.connect().await?;
            // The client sees the same failure.
            let task = tokio::spawn(async { drop(connection.await) });
            if self.relaxes {
                client.batch_execute(READ_COMMITTED).await?;
            }
            Ok((client, task))
        })
    }
}

pub(crate) const READ_COMMITTED: &str = "SET default_transaction_isolation = 'read committed'";

/// A pooler gives two clients that take turns the same server process, or changes one's.
async fn is_pooler(clients: [&Client; 2]) -> Result<bool> {
    let mut servers = Vec::new();
    for asker in PROBES {
        let row = clients[asker].query_typed_one("SELECT pg_backend_pid() AS pid", &[]).await;
        servers.push(row.map_err(explain)?.read::<i32>("pid")?);
    }
    let is_steady = PROBES.iter().zip(&servers).all(|(asker, server)| *server == servers[*asker]);
    Ok(!is_steady || servers[0] == servers[1])
}

pub(crate) struct Database {
    pool: Pool,
    pub(crate) schema: Schema,
    pub(crate) is_behind_pooler: bool,
}

impl Database {
    /// Checks the server, and installs the schema if that is missing.
    pub(crate) async fn open(target: &Target) -> Result<Self> {
        let mut connector = Connector { endpoint: target.endpoint(false).await?, relaxes: false };
        // The pool wants one, and the connector has its own.
        let config = Config::new();
        let ((first, _), (second, _)) =
            futures::try_join!(connector.connect(&config), connector.connect(&config))
                .map_err(explain)?;
        let is_behind_pooler = is_pooler([&first, &second]).await?;
        let question = "SELECT current_setting('server_version_num')::integer AS version, \
                        current_setting('server_encoding') AS encoding, \
                        current_setting('default_transaction_isolation') AS isolation";
        let server = first.query_typed_one(question, &[]).await.map_err(explain)?;
        connector.relaxes = server.read::<&str>("isolation")? != "read committed";
        if server.read::<i32>("version")? < 130_000 {
            return Err(invalid("the server is older than PostgreSQL 13; upgrade it"));
        } else if server.read::<&str>("encoding")? != "UTF8" {
            return Err(invalid(
                "the database cannot hold all text; use one whose encoding is UTF8",
            ));
        } else if connector.relaxes && is_behind_pooler {
            return Err(invalid(format!(
                "behind a pooler, transactions must be read committed by default; run ALTER ROLE … \
                 {READ_COMMITTED} for this role"
            )));
        }
        target.schema.install(&first, !target.is_read_only, explain).await?;
        let manager = Manager::from_connect(config, connector, ManagerConfig::default());
        let pool = Pool::builder(manager).max_size(target.pool_size).build();
        let pool = pool.map_err(|error| invalid(error.to_string()))?;
        Ok(Self { pool, schema: target.schema.clone(), is_behind_pooler })
    }

    /// If the server has no room for another, the pool makes do with those that it has.
    async fn connection(&self) -> Result<Object> {
        loop {
            let cause = match self.pool.get().await {
                Ok(client) => return Ok(client),
                Err(PoolError::Backend(error)) => explain(error),
                Err(other) => Error::new(ErrorKind::Other, other.to_string()),
            };
            if cause.code() != Some(TOO_MANY_CONNECTIONS) || self.pool.status().size == 0 {
                return Err(
                    Error::new(ErrorKind::ConnectionLost, cause.to_string()).with_source(cause)
                );
            }
            self.pool.resize(self.pool.status().size);
        }
    }

    /// Runs a statement in which `jms.` stands for the schema.
    pub(crate) async fn query(
        &self,
        statement: &str,
        parameters: &[Typed<'_>],
    ) -> Result<Vec<Row>> {
        let client = self.connection().await?;
        let statement = self.schema.sql(statement);
        if self.is_behind_pooler {
            return client.query_typed(&statement, parameters).await.map_err(explain);
        }
        let (values, types): (Vec<_>, Vec<_>) = parameters.iter().cloned().unzip();
        let prepared = client.prepare_typed_cached(&statement, &types).await.map_err(explain)?;
        client.query(&prepared, &values).await.map_err(explain)
    }

    pub(crate) async fn row(&self, statement: &str, parameters: &[Typed<'_>]) -> Result<Row> {
        self.query(statement, parameters).await?.pop().ok_or_else(|| unreadable("a row is missing"))
    }

    /// The first column of a statement's one row.
    pub(crate) async fn value<T: for<'a> FromSql<'a>>(
        &self,
        statement: &str,
        parameters: &[Typed<'_>],
    ) -> Result<T> {
        self.row(statement, parameters).await?.try_get(0).map_err(unreadable)
    }

    pub(crate) fn close(&self) {
        self.pool.close();
    }
}
