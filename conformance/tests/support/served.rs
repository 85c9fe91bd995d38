//! A backend behind a server, which `soap://` or `amqp://` reaches through a relay that can be cut.

use std::net::SocketAddr;
use std::sync::Arc;

use futures::StreamExt;
use jms_core::backend::{Backend, EventSink, Hello, Provider, Transport, factory};
use jms_core::{ConnectionOptions, Events, Metadata, Policies, Result, async_trait};
use jms_provider_amqp::{self as amqp, AmqpProvider};
use jms_provider_soap::{self as soap, Listener, SoapProvider};
use parking_lot::Mutex;
use tokio::io::{AsyncWriteExt, copy, copy_bidirectional, sink};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::storage;

enum Server {
    Soap(soap::Server),
    Amqp(amqp::Server),
}

pub(super) struct Served {
    scheme: &'static str,
    inner: Arc<dyn Backend>,
    client: Arc<dyn Backend>,
    server: Mutex<Option<Server>>,
    relay: Arc<Mutex<Relay>>,
    /// Each ends with its connection.
    events: Mutex<Vec<Events>>,
    _accepting: JoinSet<()>,
}

#[derive(Default)]
struct Relay {
    /// With none, clients are turned away, which makes them stop reconnecting.
    target: Option<SocketAddr>,
    streams: JoinSet<std::io::Result<()>>,
}

async fn pass_on(mut client: TcpStream, target: Option<SocketAddr>) -> std::io::Result<()> {
    let Some(target) = target else {
        let (mut reader, mut writer) = client.split();
        // A response that comes before the request would be taken for a broken connection.
        reader.peek(&mut [0]).await?;
        writer
            .write_all(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
            .await?;
        return copy(&mut reader, &mut sink()).await.map(drop);
    };
    let mut server = TcpStream::connect(target).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    copy_bidirectional(&mut client, &mut server).await.map(drop)
}

impl Served {
    pub(super) async fn new(inner: Arc<dyn Backend>, scheme: &'static str) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await.map_err(storage)?;
        let url = format!(
            "{scheme}://{}?reconnect-max-backoff=50ms",
            listener.local_addr().map_err(storage)?
        );
        let (relay, mut accepting) = (Arc::new(Mutex::new(Relay::default())), JoinSet::new());
        let shared = relay.clone();
        accepting.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let relay = &mut *shared.lock();
                relay.streams.spawn(pass_on(client, relay.target));
            }
        });
        let provider: &dyn Provider =
            if scheme == "soap" { &SoapProvider::new() } else { &AmqpProvider::new() };
        let client = provider.open(url.parse()?, Policies::new()).await?;
        let (server, events) = Default::default();
        let served = Self { scheme, inner, client, server, relay, events, _accepting: accepting };
        served.start().await.map(|()| served)
    }

    async fn start(&self) -> Result<()> {
        let factory = factory(self.inner.clone(), ConnectionOptions::new());
        let listener = Listener::bind("127.0.0.1:0").await?;
        self.relay.lock().target = Some(listener.local_addr());
        let server = if self.scheme == "soap" {
            let server = soap::Server::start(factory, soap::ServerOptions::new()).await?;
            server.listen(listener).map(|()| Server::Soap(server))?
        } else {
            let server = amqp::Server::start(factory, amqp::ServerOptions::new())?;
            server.listen(listener).map(|()| Server::Amqp(server))?
        };
        *self.server.lock() = Some(server);
        Ok(())
    }

    async fn sever(&self) -> Result<()> {
        let mut relay = std::mem::take(&mut *self.relay.lock());
        relay.streams.shutdown().await;
        let (server, events) =
            (self.server.lock().take(), std::mem::take(&mut *self.events.lock()));
        for events in events {
            events.count().await;
        }
        match server {
            Some(Server::Soap(server)) => server.close().await?,
            Some(Server::Amqp(server)) => server.close().await,
            None => {}
        }
        Ok(())
    }
}

#[async_trait]
impl Backend for Served {
    async fn connect(
        &self,
        hello: Hello,
        events: EventSink,
    ) -> Result<(Arc<dyn Transport>, Metadata)> {
        let watched = events.subscribe();
        self.client.connect(hello, events).await.inspect(|_| self.events.lock().push(watched))
    }
}

#[async_trait]
impl super::Cut for Served {
    async fn cut(&self) -> Result<()> {
        self.sever().await?;
        self.start().await
    }

    async fn stop(&self) -> Result<()> {
        self.sever().await?;
        self.inner.close().await
    }
}
