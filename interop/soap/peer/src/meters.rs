//! A server with a service of its own, whose resources notify.

use jms_api::async_trait;
use jms_api::soap::{Call, Fault, Listener, QName, Server, ServerOptions, Service, Xml};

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

/// Prints the server's URL, and serves until it is killed, even if its provider is lost.
pub(crate) async fn serve(provider: &str) -> Outcome {
    let (provider, listener) =
        (jms_api::factory(provider).await?, Listener::bind("127.0.0.1:0").await?);
    let url = listener.url();
    let server = Server::start(provider, ServerOptions::new().service("meters", Meters)).await?;
    server.listen(listener)?;
    println!("{url}\nready");
    server.failed().await;
    println!("lost");
    std::future::pending().await
}
