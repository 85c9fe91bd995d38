//! A backend behind a stand-in for a network: every frame is serialised, and arrives late.

use std::sync::Arc;
use std::time::Duration;

use futures::{Sink, Stream, StreamExt, sink, stream};
use jms_core::backend::remote::{self, Liveness};
use jms_core::backend::{Backend, EventSink, Hello, Transport};
use jms_core::{Metadata, Result, async_trait};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

const FRAMES_IN_FLIGHT: usize = 64;
/// Most frames only wait for other tasks. A timer tick for each would make the suite slow.
const FRAMES_PER_PAUSE: usize = 4;
const PAUSE: Duration = Duration::from_micros(100);

pub(super) struct Wired {
    inner: Arc<dyn Backend>,
    servers: Mutex<JoinSet<Result<()>>>,
}

impl Wired {
    pub(super) fn new(inner: Arc<dyn Backend>) -> Self {
        Self { inner, servers: Mutex::default() }
    }
}

#[async_trait]
impl Backend for Wired {
    async fn connect(
        &self,
        hello: Hello,
        events: EventSink,
    ) -> Result<(Arc<dyn Transport>, Metadata)> {
        let ((to_server, from_client), (to_client, from_server)) = (wire(), wire());
        let (inner, liveness) = (self.inner.clone(), Liveness::default());
        let serving = async move { remote::serve(&*inner, to_client, from_client, liveness).await };
        self.servers.lock().spawn(serving);
        remote::connect(to_server, from_server, hello, events, liveness).await
    }

    async fn close(&self) -> Result<()> {
        self.inner.close().await
    }
}

#[async_trait]
impl super::Cut for Wired {
    /// A server that is dropped closes its link and both its wires.
    async fn cut(&self) -> Result<()> {
        let mut servers = std::mem::take(&mut *self.servers.lock());
        servers.shutdown().await;
        Ok(())
    }
}

fn wire<T: Serialize + DeserializeOwned + Send + 'static>()
-> (impl Sink<T, Error = String> + Unpin + Send, impl Stream<Item = T> + Unpin + Send) {
    let format = bincode::config::standard();
    let (sender, mut receiver) = mpsc::channel(FRAMES_IN_FLIGHT);
    let sending = sink::unfold(sender, move |sender, frame: T| async move {
        let bytes = bincode::serde::encode_to_vec(frame, format).map_err(|e| e.to_string())?;
        sender.send(bytes).await.map_err(|_| "the wire is cut".to_owned())?;
        Ok(sender)
    });
    let arriving = stream::poll_fn(move |cx| receiver.poll_recv(cx)).enumerate();
    let decoded = arriving.filter_map(move |(number, bytes)| async move {
        match number % FRAMES_PER_PAUSE {
            0 => tokio::time::sleep(PAUSE).await,
            _ => tokio::task::yield_now().await,
        }
        // A frame that does not decode is a gap, which ends the link.
        bincode::serde::decode_from_slice(&bytes, format).ok().map(|(frame, _)| frame)
    });
    (Box::pin(sending), Box::pin(decoded))
}
