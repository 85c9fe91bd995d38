//! A server with a service of its own, whose resources notify.

use std::sync::Arc;

use jms_api::async_trait;
use jms_api::soap::{Call, Fault, Listener, QName, Server, ServerOptions, Service, Xml};
use jms_api::{Connection, ConnectionFactory, ConnectionOptions};

use crate::support::{EXAMPLE, Outcome, element, name};

struct Meters;

#[async_trait]
impl Service for Meters {
    /// Any request makes a meter.
    async fn call(&self, call: Call) -> Result<Option<Xml>, Fault> {
        let meter = call.create_resource(vec![element("Reading", "0")?]).await?;
        Ok(Some(meter.endpoint().to_xml(&name("Meter")?)))
    }

    fn is_writable(&self, property: &QName) -> bool {
        property.namespace() == EXAMPLE
    }
}

/// Holds the server's records, behind a connection that can be taken away.
#[derive(Debug)]
struct OneConnection(Arc<dyn Connection>);

#[jms_api::async_trait]
impl ConnectionFactory for OneConnection {
    async fn create_connection_with(
        &self,
        _: ConnectionOptions,
    ) -> jms_api::Result<Arc<dyn Connection>> {
        Ok(self.0.clone())
    }

    async fn close(&self) -> jms_api::Result<()> {
        self.0.close().await
    }
}

/// Prints the server's URL, and serves until it is killed, even if its provider is lost.
pub(crate) async fn serve(provider: &str) -> Outcome {
    let is_remote = provider.starts_with("soap:");
    let (provider, listener) =
        (jms_api::factory(provider).await?, Listener::bind("127.0.0.1:0").await?);
    let url = listener.url();
    let (mut options, mut state) = (ServerOptions::new().service("meters", Meters), None);
    if is_remote {
        let connection = state.insert(jms_api::connect("mem://").await?);
        options = options.state(Arc::new(OneConnection(connection.clone())));
    }
    let server = Server::start(provider, options).await?;
    server.listen(listener)?;
    println!("{url}\nready");
    server.failed().await;
    // The records go with it, so that every change fails.
    if let Some(connection) = state {
        connection.close().await?;
    }
    println!("lost");
    std::future::pending().await
}
