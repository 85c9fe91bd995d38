//! A case's way to the broker, through a relay that can be cut.

use std::sync::Arc;
use std::thread::ThreadId;

use jms_conformance::{Fixture, Hook};
use jms_core::backend::open_factory;
use jms_core::{ConnectionFactory, ConnectionOptions, Policies, Result, async_trait};
use jms_provider_amqp::AmqpProvider;
use tokio::io::{AsyncWriteExt, copy, copy_bidirectional, sink};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::broker::{Broker, Ending};

pub(crate) struct Relayed {
    broker: Arc<Broker>,
    case: ThreadId,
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
        let (case, listener) = (broker.enter(), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let url =
            format!("amqp://jms:secret@{}?reconnect-timeout=0s", listener.local_addr().unwrap());
        let (cuts, mut accepting) = (watch::Sender::new(()), JoinSet::new());
        let (port, source) = (broker.port, cuts.clone());
        accepting.spawn(async move {
            let mut streams = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                streams.spawn(pass_on(client, port, source.subscribe()));
            }
        });
        Ok(Self { broker, case, url, cuts, _accepting: accepting })
    }
}

impl Drop for Relayed {
    fn drop(&mut self) {
        self.broker.leave(self.case);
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
        self.broker.restart(self.case, Ending::Stop);
        Ok(())
    }

    async fn crash(&mut self) -> Result<()> {
        self.broker.restart(self.case, Ending::Kill);
        Ok(())
    }

    async fn cut(&mut self) -> Result<()> {
        self.cuts.send_replace(());
        self.cuts.closed().await;
        Ok(())
    }
}
