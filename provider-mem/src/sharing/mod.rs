//! Several processes on one directory.
//!
//! Whoever holds the directory's lock is its *owner*: it runs the broker, and serves a socket in the
//! directory. The others are its *guests*. When a guest's socket ends it looks for the owner again,
//! and takes the lock itself if it can. Only the lock decides who writes.

mod attach;
mod claims;
mod guest;
mod host;
mod site;
mod socket;
mod store;
mod terms;
mod wire;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use jms_core::backend::{Backend, Backups, EventSink, Hello, Link};
use jms_core::{Metadata, Result, async_trait};
use jms_engine::maintenance::StoreBackups;
use jms_engine::{OpenStores, Settings};
use parking_lot::Mutex;

use self::store::Store;
use crate::brokers::check_compatible;
use crate::factory_closed;

static STORES: OpenStores<Store> = OpenStores::new();

pub(crate) async fn open(path: PathBuf, settings: Settings) -> Result<Arc<dyn Backend>> {
    let (described, wanted) = (path.display().to_string(), settings.clone());
    let backups = Arc::new(StoreBackups::new(&path));
    let open = |directory: &Path| Store::open_blocking(directory, settings);
    let store = STORES.get_or_open(path, open).await?;
    check_compatible(store.settings(), &wanted, described)?;
    store.reach().await?;
    Ok(Arc::new(Directory { store: Mutex::new(Some(store)), backups }))
}

struct Directory {
    store: Mutex<Option<Arc<Store>>>,
    backups: Arc<StoreBackups>,
}

#[async_trait]
impl Backend for Directory {
    async fn connect(&self, hello: Hello, events: EventSink) -> Result<(Arc<dyn Link>, Metadata)> {
        let store = self.store.lock().clone().ok_or_else(factory_closed)?;
        store.connect(hello, events).await
    }

    fn backups(&self) -> Option<Arc<dyn Backups>> {
        Some(self.backups.clone())
    }

    async fn close(&self) -> Result<()> {
        let Some(exit) = self.store.lock().take().and_then(Store::release) else { return Ok(()) };
        exit.answer().await.map(drop)
    }
}
