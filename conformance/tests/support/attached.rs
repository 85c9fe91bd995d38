//! A store that `file:` reaches through its owner's socket, by a relay that can be cut.
//!
//! Within a process, all who open one directory share it without the socket. So the client opens
//! another, which is locked and empty, and whose socket leads to the owner's.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use futures::StreamExt;
use jms_core::backend::{Backend, EventSink, Hello, Provider, Transport};
use jms_core::{Events, Metadata, Policies, Result, async_trait};
use jms_provider_mem::{MemProvider, directory_of, file_url};
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::io::{AsyncWriteExt, copy, copy_bidirectional, sink};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::storage;

const SOCKET: &str = ".socket";

pub(super) struct Attached {
    owner: Arc<dyn Backend>,
    client: Arc<dyn Backend>,
    /// While it is set, clients are turned away, which makes them stop reconnecting.
    is_cut: watch::Sender<bool>,
    streams: Arc<Mutex<JoinSet<io::Result<()>>>>,
    /// Each ends with its connection.
    events: Mutex<Vec<Events>>,
    _accepting: JoinSet<()>,
    _front: (File, TempDir),
}

/// After a cut, it returns once the owner has closed its end too.
async fn pass_on(
    mut client: UnixStream,
    socket: PathBuf,
    mut is_cut: watch::Receiver<bool>,
) -> io::Result<()> {
    if *is_cut.borrow() {
        client.write_all(b"no owner is here").await?;
        return copy(&mut client, &mut sink()).await.map(drop);
    }
    let mut owner = UnixStream::connect(socket).await?;
    tokio::select! {
        biased;
        _ = is_cut.wait_for(|is_cut| *is_cut) => {}
        _ = copy_bidirectional(&mut client, &mut owner) => {}
    }
    drop(client);
    owner.shutdown().await?;
    copy(&mut owner, &mut sink()).await.map(drop)
}

impl Attached {
    pub(super) async fn new(owner: Arc<dyn Backend>, url: &str) -> Result<Self> {
        let socket = directory_of(&url.parse()?)?.unwrap_or_default().join(SOCKET);
        let front = TempDir::new().map_err(storage)?;
        let lock = File::create(front.path().join("lock")).map_err(storage)?;
        lock.lock().map_err(storage)?;
        let listener = UnixListener::bind(front.path().join(SOCKET)).map_err(storage)?;

        let (is_cut, cuts) = watch::channel(false);
        let (streams, mut accepting) = (Arc::new(Mutex::new(JoinSet::new())), JoinSet::new());
        let relayed = streams.clone();
        accepting.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                relayed.lock().spawn(pass_on(client, socket.clone(), cuts.clone()));
            }
        });
        let client = MemProvider::new().open(file_url(&front).parse()?, Policies::new()).await?;
        let (events, _accepting, _front) = (Mutex::default(), accepting, (lock, front));
        Ok(Self { owner, client, is_cut, streams, events, _accepting, _front })
    }

    async fn sever(&self) {
        self.is_cut.send_replace(true);
        let (streams, events) =
            (std::mem::take(&mut *self.streams.lock()), std::mem::take(&mut *self.events.lock()));
        streams.join_all().await;
        for events in events {
            events.count().await;
        }
    }
}

#[async_trait]
impl Backend for Attached {
    async fn connect(
        &self,
        hello: Hello,
        events: EventSink,
    ) -> Result<(Arc<dyn Transport>, Metadata)> {
        let watched = events.subscribe();
        let (link, metadata) = self.client.connect(hello, events).await?;
        assert!(!link.is_in_process(), "the guest has a store of its own");
        self.events.lock().push(watched);
        Ok((link, metadata))
    }

    async fn close(&self) -> Result<()> {
        self.client.close().await
    }
}

#[async_trait]
impl super::Cut for Attached {
    async fn cut(&self) -> Result<()> {
        self.sever().await;
        self.is_cut.send_replace(false);
        Ok(())
    }

    async fn stop(&self) -> Result<()> {
        self.sever().await;
        self.owner.close().await
    }
}
