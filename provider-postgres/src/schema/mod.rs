//! The schema that holds a store: its name, its SQL, and installing it.

use std::str::FromStr;

use jms_core::{Error, ErrorKind, Result};
use tokio_postgres::Client;
use tokio_postgres::types::Type;

use crate::invalid;

/// The script at each place takes a store from that format to the next. In them, `jms.` stands for
/// the schema. A script that has been released never changes.
const MIGRATIONS: [&str; 1] = [concat!(
    include_str!("tables.sql"),
    "\n",
    include_str!("basics.sql"),
    "\n",
    include_str!("sending.sql"),
    "\n",
    include_str!("receiving.sql"),
    "\n",
    include_str!("exchange.sql"),
    "\n",
    include_str!("clients.sql"),
    "\n",
    include_str!("upkeep.sql"),
)];

/// The name of a schema, which is safe to write in SQL.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Schema(String);

impl Default for Schema {
    fn default() -> Self {
        Self("jms".into())
    }
}

impl FromStr for Schema {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let is_plain = name.bytes().all(|one| matches!(one, b'a'..=b'z' | b'0'..=b'9' | b'_'));
        if !is_plain || !(1..=63).contains(&name.len()) || name.starts_with("pg_") {
            return Err(
                "expected up to 63 lower-case letters, digits and _, not beginning with pg_",
            );
        }
        Ok(Self(name.into()))
    }
}

/// The SQL that creates a store in a schema of this name, for a team that migrates by hand. Run it
/// in one transaction.
///
/// It fails with `InvalidConfiguration` for a name that the URL parameter `schema` would refuse.
pub fn schema_sql(schema: &str) -> Result<String> {
    let schema: Schema = schema
        .parse()
        .map_err(|problem| invalid(format!("the schema's name is wrong: {problem}")))?;
    Ok(schema.sql(&MIGRATIONS.concat()))
}

impl Schema {
    pub(crate) fn name(&self) -> &str {
        &self.0
    }

    /// The statement, with this schema in place of `jms`.
    pub(crate) fn sql(&self, statement: &str) -> String {
        statement.replace("jms.", &format!("\"{}\".", self.0))
    }

    /// 0 if there is no store.
    async fn format(&self, client: &Client) -> Result<usize, tokio_postgres::Error> {
        // The catalog is read as a table, since a session may have cached a name's absence.
        let question = "SELECT FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace \
                        WHERE nspname = $1 AND relname = 'store'";
        if client.query_typed(question, &[(&self.0, Type::TEXT)]).await?.is_empty() {
            return Ok(0);
        }
        let row = client.query_typed_one(&self.sql("SELECT format FROM jms.store"), &[]).await?;
        Ok(row.try_get::<_, i32>(0)?.unsigned_abs() as usize)
    }

    /// Brings the store to this release's format. Of processes that start at once, one does that and
    /// the others wait. After a failure the connection is of no more use.
    pub(crate) async fn install(
        &self,
        client: &Client,
        may_change: bool,
        explain: impl Fn(tokio_postgres::Error) -> Error,
    ) -> Result<()> {
        let mut format = self.format(client).await.map_err(&explain)?;
        if format < MIGRATIONS.len() && may_change {
            let migrating = async {
                let lock = "BEGIN ISOLATION LEVEL READ COMMITTED; \
                            SELECT pg_advisory_xact_lock(hashtext('jms.'), -1); \
                            SET LOCAL lock_timeout = '5s'";
                client.batch_execute(&self.sql(lock)).await?;
                let found = self.format(client).await?;
                let scripts = MIGRATIONS.get(found..).unwrap_or_default().concat();
                client.batch_execute(&self.sql(&(scripts + "COMMIT"))).await?;
                Ok(found.max(MIGRATIONS.len()))
            };
            format = migrating.await.map_err(|error| {
                let (cause, name) = (explain(error), &self.0);
                let description = format!(
                    "the schema {name} cannot be installed: {cause}; use a schema of its own, or \
                     have its owner run what `jms schema {name}` prints"
                );
                Error::new(cause.kind(), description).with_retryable(cause.is_retryable())
            })?;
        }
        let (name, known) = (&self.0, MIGRATIONS.len());
        let description = match format {
            _ if format == known => return Ok(()),
            0 => format!("the database has no store in the schema {name}; check both"),
            _ => format!(
                "the store in the schema {name} has the format {format}, and this release reads \
                 {known}; use the release that wrote it"
            ),
        };
        Err(Error::new(ErrorKind::Storage, description))
    }
}
