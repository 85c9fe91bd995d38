//! A directory that one process at a time can open, on systems that have no Unix sockets.

use std::path::Path;
use std::sync::Arc;

use jms_core::backend::{Backend, Backups, EventSink, Hello, Transport};
use jms_core::{Metadata, Result, async_trait};
use jms_engine::disk::FsDisk;
use jms_engine::maintenance::StoreBackups;
use jms_engine::{Broker, OpenStores, Shareable};
use parking_lot::Mutex;

use crate::opening::Opening;
use crate::{factory_closed, metadata};

static DIRECTORIES: OpenStores<Broker> = OpenStores::new();

pub(crate) async fn open(opening: Opening) -> Result<Arc<dyn Backend>> {
    let broker = Mutex::new(Some(broker_of(&opening).await?));
    Ok(Arc::new(Directory { opening, broker }))
}

async fn broker_of(opening: &Opening) -> Result<Arc<Broker>> {
    if opening.is_read_only {
        let disk = FsDisk::new(&opening.path);
        return OpenStores::on_a_thread(|| Broker::view_blocking(disk, None)).await;
    }
    let settings = opening.settings.clone();
    let open = |directory: &Path| Broker::open_blocking(directory, settings);
    let broker = DIRECTORIES.get_or_open(opening.path.clone(), open).await?;
    broker.set_syncing(broker.syncing().min(opening.settings.syncing()));
    Ok(broker)
}

struct Directory {
    opening: Opening,
    broker: Mutex<Option<Arc<Broker>>>,
}

#[async_trait]
impl Backend for Directory {
    async fn connect(
        &self,
        hello: Hello,
        events: EventSink,
    ) -> Result<(Arc<dyn Transport>, Metadata)> {
        let mut broker = self.broker.lock().clone().ok_or_else(factory_closed)?;
        if self.opening.is_read_only || !broker.is_healthy() {
            broker = broker_of(&self.opening).await?;
            *self.broker.lock().as_mut().ok_or_else(factory_closed)? = broker.clone();
        }
        Ok((broker.connect(hello, events)?, metadata(true)))
    }

    fn backups(&self) -> Option<Arc<dyn Backups>> {
        Some(Arc::new(StoreBackups::new(&self.opening.path)))
    }

    async fn close(&self) -> Result<()> {
        let Some(broker) = self.broker.lock().take() else { return Ok(()) };
        broker.release().await.map(drop)
    }
}
