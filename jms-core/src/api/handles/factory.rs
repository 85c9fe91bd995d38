//! The connection factory over a backend.

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;

use super::connection::ConnectionHandle;
use crate::seam::{Backend, Provider, ProviderUrl, guarded};
use crate::session::connection::ConnectionCore;
use crate::session::lifecycle::closed;
use crate::session::read_only::ReadOnly;
use crate::session::validation::Validation;
use crate::{Connection, ConnectionFactory, ConnectionOptions, Policies, Result};

/// The whole API over `backend`. Each connection gets `options`, unless it asks for others.
pub fn factory(
    backend: Arc<dyn Backend>,
    options: ConnectionOptions,
) -> Arc<dyn ConnectionFactory> {
    Arc::new(Factory { backend: Mutex::new(Some(backend)), options })
}

/// Has `provider` open `url`, and gives the whole API over it. The URL's parameters win over
/// `options`.
pub async fn open_factory(
    provider: &dyn Provider,
    mut url: ProviderUrl,
    options: &ConnectionOptions,
    policies: Policies,
) -> Result<Arc<dyn ConnectionFactory>> {
    let options = url.take_connection_options(options)?;
    let is_read_only = url.take_read_only()?;
    let backend = provider.open(url, policies).await?;
    Ok(factory(if is_read_only { guarded(backend, ReadOnly) } else { backend }, options))
}

struct Factory {
    backend: Mutex<Option<Arc<dyn Backend>>>,
    options: ConnectionOptions,
}

#[async_trait]
impl ConnectionFactory for Factory {
    async fn create_connection_with(
        &self,
        options: ConnectionOptions,
    ) -> Result<Arc<dyn Connection>> {
        let backend = self.backend.lock().clone().ok_or_else(|| closed("connection factory"))?;
        let core = ConnectionCore::open(&*backend, options.over(&self.options)?).await?;
        Ok(Arc::new(ConnectionHandle(core)))
    }

    fn backend(&self) -> Option<Arc<dyn Backend>> {
        Some(guarded(self.backend.lock().clone()?, Validation::new(self.limits())))
    }

    fn limits(&self) -> crate::Limits {
        self.options.limits.clone().unwrap_or_default()
    }

    async fn close(&self) -> Result<()> {
        let backend = self.backend.lock().take();
        match backend {
            Some(backend) => backend.close().await,
            None => Ok(()),
        }
    }
}

opaque_debug!(Factory);
