//! Several processes on one directory.
//!
//! Whoever holds the directory's lock is its *owner*: it runs the broker, and serves a socket in the
//! directory. The others are its *clients*. When a client's socket ends it looks for the owner again,
//! and takes the lock itself if it can. Only the lock decides who writes. An owner that closes leaves
//! what it had in memory in a file, and the clients resume their connections at the next.

mod attach;
mod handover;
mod host;
mod presence;
mod process;
mod site;
mod socket;
mod store;
mod wire;

use std::path::Path;
use std::sync::Arc;

use jms_core::backend::{Backend, Backups, EventSink, Hello, Transport};
use jms_core::{Metadata, Result, async_trait};
use jms_engine::OpenStores;
use jms_engine::maintenance::StoreBackups;
use parking_lot::Mutex;

use self::store::Store;
use crate::factory_closed;
use crate::opening::Opening;

static STORES: OpenStores<Store> = OpenStores::new();

pub(crate) async fn open(opening: Opening) -> Result<Arc<dyn Backend>> {
    let backups = Arc::new(StoreBackups::new(&opening.path));
    let store = if opening.is_read_only {
        // It has a hold of its own, so that it keeps no store open that this process owns.
        OpenStores::on_a_thread(|| Store::start(opening)).await?
    } else {
        let (path, syncing) = (opening.path.clone(), opening.settings.syncing());
        let open =
            move |path: &Path| Store::open_blocking(Opening { path: path.into(), ..opening });
        let store = STORES.get_or_open(path, open).await?;
        store.require(syncing);
        store.reach().await?;
        store
    };
    Ok(Arc::new(Directory { store: Mutex::new(Some(store)), backups }))
}

struct Directory {
    store: Mutex<Option<Arc<Store>>>,
    backups: Arc<StoreBackups>,
}

#[async_trait]
impl Backend for Directory {
    async fn connect(
        &self,
        hello: Hello,
        events: EventSink,
    ) -> Result<(Arc<dyn Transport>, Metadata)> {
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
