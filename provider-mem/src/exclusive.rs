//! A directory that one process at a time can open, on systems that have no Unix sockets.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use jms_core::backend::{Backend, Backups, EventSink, Hello, Link};
use jms_core::{Metadata, Result, async_trait};
use jms_engine::maintenance::StoreBackups;
use jms_engine::{Broker, OpenStores, Settings, Shareable};
use parking_lot::Mutex;

use crate::brokers::check_compatible;
use crate::{factory_closed, metadata};

static DIRECTORIES: OpenStores<Broker> = OpenStores::new();

pub(crate) async fn open(path: PathBuf, settings: Settings) -> Result<Arc<dyn Backend>> {
    let path = std::path::absolute(&path).unwrap_or(path);
    let broker = Mutex::new(Some(broker_of(&path, &settings).await?));
    Ok(Arc::new(Directory { path, settings, broker }))
}

async fn broker_of(path: &Path, wanted: &Settings) -> Result<Arc<Broker>> {
    let settings = wanted.clone();
    let open = |directory: &Path| Broker::open_blocking(directory, settings);
    let broker = DIRECTORIES.get_or_open(path.to_owned(), open).await?;
    check_compatible(broker.settings(), wanted, path.display())?;
    Ok(broker)
}

struct Directory {
    path: PathBuf,
    settings: Settings,
    broker: Mutex<Option<Arc<Broker>>>,
}

#[async_trait]
impl Backend for Directory {
    async fn connect(&self, hello: Hello, events: EventSink) -> Result<(Arc<dyn Link>, Metadata)> {
        let mut broker = self.broker.lock().clone().ok_or_else(factory_closed)?;
        if !broker.is_healthy() {
            broker = broker_of(&self.path, &self.settings).await?;
            *self.broker.lock().as_mut().ok_or_else(factory_closed)? = broker.clone();
        }
        Ok((broker.connect(hello, events)?, metadata(true)))
    }

    fn backups(&self) -> Option<Arc<dyn Backups>> {
        Some(Arc::new(StoreBackups::new(&self.path)))
    }

    async fn close(&self) -> Result<()> {
        let Some(broker) = self.broker.lock().take() else { return Ok(()) };
        broker.release().await.map(drop)
    }
}
