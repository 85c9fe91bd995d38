//! The PostgreSQL provider of `jms-api`, for `postgres://` URLs.
//!
//! Applications enable the `postgres` feature of `jms-api`, and do not depend on this crate. The
//! manual's page on PostgreSQL describes the URLs, the tables and how messages are claimed.

mod admin;
mod backend;
mod connection;
mod database;
mod joining;
mod process;
mod request;
mod retention;
mod schema;
mod stored;
mod target;
mod upkeep;

use std::sync::Arc;

use jms_core::backend::{Backend, Provider, ProviderUrl, Reconnection};
use jms_core::{Error, ErrorKind, Policies, Result, async_trait};

pub use self::joining::{PooledTransaction, ProducerExt, SqlPool, SqlTransaction};
#[doc(hidden)]
pub use self::joining::{check_pool, enlistment};
pub use self::schema::schema_sql;

/// Opens `postgres://` and `postgresql://` URLs.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct PostgresProvider;

impl PostgresProvider {
    /// The provider. It has no settings beside those of its URLs.
    pub fn new() -> Self {
        Self
    }
}

#[async_trait]
impl Provider for PostgresProvider {
    fn schemes(&self) -> &[&str] {
        &["postgres", "postgresql"]
    }

    async fn open(&self, mut url: ProviderUrl, policies: Policies) -> Result<Arc<dyn Backend>> {
        let reconnection = Reconnection::take_from(&mut url)?;
        let settings = url.take_store_settings(policies, true)?;
        settings.iter().try_for_each(admin::check_settings)?;
        let target = target::Target::take_from(&mut url, |name| std::env::var(name).ok())?;
        url.finish()?;
        Ok(reconnection.wrap(backend::open(target, settings).await?))
    }
}

fn invalid(description: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidConfiguration, description.into())
}
