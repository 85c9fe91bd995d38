//! A case's way to the broker, through a relay that can be cut.

use std::cell::RefCell;
use std::sync::{Arc, Weak};

use jms_conformance::{Fixture, Hook};
use jms_core::backend::open_factory;
use jms_core::{ConnectionFactory, ConnectionOptions, Policies, Result, async_trait};
use jms_provider_amqp::AmqpProvider;
use parking_lot::Mutex;
use tokio::io::{AsyncWriteExt, copy, copy_bidirectional, sink};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, watch};
use tokio::task::JoinSet;

use crate::broker::{Broker, Ending};

type Turn = Mutex<Option<OwnedSemaphorePermit>>;

thread_local! {
    /// Of the first fixture of the case on this thread. A case that makes more only waits for them.
    static FIRST_TURN: RefCell<Weak<Turn>> = RefCell::default();
}

pub(crate) struct Relayed {
    broker: Arc<Broker>,
    turn: Arc<Turn>,
    url: String,
    /// Each relayed stream has a receiver, until the broker has closed its end.
    cuts: watch::Sender<()>,
    _accepting: JoinSet<()>,
}

async fn pass_on(
    mut client: TcpStream,
    port: u16,
    mut cuts: watch::Receiver<()>,
) -> std::io::Result<()> {
    let mut broker = TcpStream::connect(("127.0.0.1", port)).await?;
    client.set_nodelay(true).and(broker.set_nodelay(true))?;
    tokio::select! {
        _ = copy_bidirectional(&mut client, &mut broker) => return Ok(()),
        _ = cuts.changed() => {}
    }
    for mut end in [client, broker] {
        if end.shutdown().await.is_ok() {
            drop(copy(&mut end, &mut sink()).await);
        }
    }
    Ok(())
}

impl Relayed {
    pub(crate) async fn to(broker: Arc<Broker>) -> Result<Self> {
        let turn = Arc::new(Turn::default());
        FIRST_TURN.with_borrow_mut(|first| match first.upgrade() {
            Some(first) => *first.lock() = None,
            None => *first = Arc::downgrade(&turn),
        });
        let (permit, listener) =
            (broker.turn().await, TcpListener::bind("127.0.0.1:0").await.unwrap());
        *turn.lock() = Some(permit);
        let parameters = std::env::var("JMS_PARAMETERS").unwrap_or_default();
        let url = format!(
            "amqp://jms:secret@{}?reconnect-timeout=0s&{parameters}",
            listener.local_addr().unwrap()
        );
        let (cuts, mut accepting) = (watch::Sender::new(()), JoinSet::new());
        let (port, source) = (broker.port, cuts.clone());
        accepting.spawn(async move {
            let mut streams = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                streams.spawn(pass_on(client, port, source.subscribe()));
            }
        });
        Ok(Self { broker, turn, url, cuts, _accepting: accepting })
    }

    async fn await_restart(&self, ending: Ending) -> Result<()> {
        *self.turn.lock() = None;
        self.broker.restart(ending).await;
        let permit = self.broker.turn().await;
        *self.turn.lock() = Some(permit);
        Ok(())
    }
}

#[async_trait]
impl Fixture for Relayed {
    async fn factory(&mut self) -> Result<Arc<dyn ConnectionFactory>> {
        open_factory(
            &AmqpProvider::new(),
            self.url.parse()?,
            &ConnectionOptions::new(),
            Policies::new(),
        )
        .await
    }

    fn hooks(&self) -> Vec<Hook> {
        vec![Hook::Restart, Hook::Crash, Hook::Cut]
    }

    async fn restart(&mut self) -> Result<()> {
        self.await_restart(Ending::Stop).await
    }

    async fn crash(&mut self) -> Result<()> {
        self.await_restart(Ending::Kill).await
    }

    async fn cut(&mut self) -> Result<()> {
        self.cuts.send_replace(());
        self.cuts.closed().await;
        Ok(())
    }
}
