//! A SOAP server inside the program.

use std::sync::Arc;

use anyhow::Result;
use jms_api::ConnectionFactory;
use jms_api::soap::{Listener, Server, ServerOptions};

/// A server, and the provider that it keeps its resources in.
#[derive(Debug)]
pub struct Host {
    /// The server, which is listening.
    pub server: Server,
    /// Its address, with the port that it got.
    pub url: String,
    provider: Arc<dyn ConnectionFactory>,
}

impl Host {
    /// Serves the provider at `url` on the address `listen`.
    pub async fn start(url: &str, listen: &str, options: ServerOptions) -> Result<Self> {
        let listener = Listener::bind(listen).await?;
        options.check(&listener)?;
        let provider = jms_api::factory(url).await?;
        let server = Server::start(provider.clone(), options).await?;
        let url = listener.url();
        server.listen(listener)?;
        Ok(Self { server, url, provider })
    }

    /// Serves until `work` ends or the provider is lost, and then closes.
    pub async fn run(self, work: impl Future<Output = Result<()>>) -> Result<()> {
        let outcome = tokio::select! {
            outcome = work => outcome,
            error = self.server.failed() => Err(error.into()),
        };
        let closed = self.server.close().await.and(self.provider.close().await);
        outcome.and(closed.map_err(Into::into))
    }
}
