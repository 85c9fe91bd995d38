//! The provider that `--url` names, and connections to it.

use std::path::PathBuf;
use std::sync::Arc;

use clap::Args;
use jms_api::backend::ProviderUrl;
use jms_api::multicast::Peer;
use jms_api::{Connection, ConnectionFactory, ConnectionOptions, Error, ErrorKind, Limits};

use crate::failure::{Failure, Result};

pub(crate) const URL_VARIABLE: &str = "JMS_URL";

// No Debug: the URL may hold a password.
#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub(crate) struct Provider {
    /// The provider: file:PATH for a store in that directory, multicast://GROUP:PORT?dir=PATH for
    /// a peer among others, soap://HOST:PORT for a server, or mem:// to keep nothing
    #[arg(long, global = true, env = URL_VARIABLE, hide_env_values = true)]
    #[arg(default_value = "file:./jms-data")]
    url: String,

    /// The connection's client id [default: jms-NAME with --durable NAME, otherwise none]
    #[arg(long, global = true, value_name = "ID")]
    client_id: Option<String>,
}

impl Provider {
    /// The client id that the flag or the URL gives.
    pub(crate) fn client_id(&self) -> Result<Option<String>> {
        let in_url: Option<String> = self.url.parse::<ProviderUrl>()?.take("client-id")?;
        match (&self.client_id, in_url) {
            (Some(flag), Some(in_url)) if *flag != in_url => Err(Failure::bad_input(format!(
                "--client-id is {flag:?} and the URL's client-id is {in_url:?}; give only one"
            ))),
            (flag, in_url) => Ok(in_url.or_else(|| flag.clone())),
        }
    }

    /// The largest message that a connection will take, so that input can be bounded by it.
    pub(crate) fn max_message_bytes(&self) -> Result<usize> {
        let in_url = self.url.parse::<ProviderUrl>()?.take_size("max-message-size")?;
        Ok(in_url.unwrap_or(Limits::default().max_message_bytes))
    }

    /// The directory of the store, for commands that work on its files.
    pub(crate) fn directory(&self) -> Result<PathBuf> {
        let url = self.url.parse()?;
        (jms_provider_mem::directory_of(&url)?.or(jms_provider_multicast::directory_of(&url)?))
            .ok_or_else(|| Failure::bad_input("this URL names no directory; write --url file:PATH"))
    }

    /// The destination that an argument names.
    pub(crate) fn destination(&self, argument: &str) -> Result<jms_api::Destination> {
        Ok(argument.parse()?)
    }

    pub(crate) fn has_scheme(&self, scheme: &str) -> bool {
        self.url.parse::<ProviderUrl>().is_ok_and(|url| url.scheme() == scheme)
    }

    /// Runs `work` with the multicast peer open, and gives it back closed.
    pub(crate) async fn with_peer(
        &self,
        work: impl AsyncFnOnce(&Peer) -> Result<()>,
    ) -> Result<Peer> {
        let peer = Peer::open(&self.url).await.map_err(opening_failure)?;
        first_failure(work(&peer).await, peer.close().await).map(|()| peer)
    }

    /// Runs `work` with the provider open, and closes it whatever comes of that.
    pub(crate) async fn with_factory<T>(
        &self,
        work: impl AsyncFnOnce(&Arc<dyn ConnectionFactory>) -> Result<T>,
    ) -> Result<T> {
        let factory = jms_api::factory(&self.url).await.map_err(opening_failure)?;
        first_failure(work(&factory).await, factory.close().await)
    }

    /// As [`with_factory`](Self::with_factory), for work that needs one started connection.
    pub(crate) async fn with_connection<T>(
        &self,
        default_client_id: Option<String>,
        work: impl AsyncFnOnce(&dyn Connection) -> Result<T>,
    ) -> Result<T> {
        let client_id = self.client_id()?.or(default_client_id);
        self.with_factory(async |factory| connected(factory, client_id, work).await).await
    }
}

pub(crate) fn opening_failure(error: Error) -> Failure {
    match error.kind() {
        // The URL names a directory that will not do.
        ErrorKind::Storage | ErrorKind::StoreLocked => Failure::bad_input(error),
        _ => error.into(),
    }
}

/// Runs `work` on a started connection, and closes it whatever comes of that.
pub(crate) async fn connected<T>(
    factory: &Arc<dyn ConnectionFactory>,
    client_id: Option<String>,
    work: impl AsyncFnOnce(&dyn Connection) -> Result<T>,
) -> Result<T> {
    let options = client_id.into_iter().fold(ConnectionOptions::new(), |all, id| all.client_id(id));
    let connection = factory.create_connection_with(options).await?;
    let outcome = match connection.start().await {
        Ok(()) => work(&*connection).await,
        Err(error) => Err(error.into()),
    };
    first_failure(outcome, connection.close().await)
}

fn first_failure<T>(outcome: Result<T>, closed: jms_api::Result<()>) -> Result<T> {
    let value = outcome?;
    closed.map_err(|error| Failure::failed(error).at("while closing"))?;
    Ok(value)
}
