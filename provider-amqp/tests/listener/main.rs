//! The listener, as clients in other languages see it.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "a test fails by panicking"
)]

mod bounds;
mod client;
mod delivery;
mod messages;
mod permissions;
mod subscriptions;

use std::net::SocketAddr;
use std::sync::Arc;

use jms_core::backend::{Provider, open_factory};
use jms_core::{
    AckMode, Connection, ConnectionFactory, ConnectionOptions, Policies, Result, Session,
};
use jms_provider_amqp::{AmqpProvider, Listener, Server, ServerOptions};
use jms_provider_mem::MemProvider;

use self::client::Client;

struct Rig {
    factory: Arc<dyn ConnectionFactory>,
    server: Server,
    address: SocketAddr,
    connection: Arc<dyn Connection>,
    /// In the server's own process.
    session: Box<dyn Session>,
}

async fn open(provider: &dyn Provider, url: &str) -> Arc<dyn ConnectionFactory> {
    open_factory(provider, url.parse().unwrap(), &ConnectionOptions::new(), Policies::new())
        .await
        .unwrap()
}

impl Rig {
    async fn new() -> Self {
        Self::with("mem://", ServerOptions::new()).await
    }

    async fn with(url: &str, options: ServerOptions) -> Self {
        let (factory, listener) =
            (open(&MemProvider::new(), url).await, Listener::bind("127.0.0.1:0").await.unwrap());
        let (server, address) =
            (Server::start(factory.clone(), options).unwrap(), listener.local_addr());
        server.listen(listener).unwrap();
        let connection = factory.connect().await.unwrap();
        let session = connection.create_session(AckMode::Auto).await.unwrap();
        Self { factory, server, address, connection, session }
    }

    fn client(&self) -> Client {
        Client::connect(self.address)
    }

    /// Our own client.
    async fn connect_as(&self, user: &str) -> Result<Arc<dyn Connection>> {
        let url = format!("amqp://{user}:{user}-word@{}?reconnect-max-backoff=10ms", self.address);
        open(&AmqpProvider::new(), &url).await.connect().await
    }

    async fn close(self) {
        self.server.close().await;
        self.connection.close().await.unwrap();
        self.factory.close().await.unwrap();
    }
}
