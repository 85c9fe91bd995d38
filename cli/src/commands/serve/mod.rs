//! `jms serve`, which puts the provider behind web services.

mod limits;
mod recorder;

use std::path::PathBuf;

use clap::Args;
use jms_api::soap::{Listener, Server, ServerOptions};
use jms_net::admission::users_in;
use jms_net::files::NamedFile;

use self::limits::Limits;
use crate::diagnostics;
use crate::failure::{Failure, Result};
use crate::interrupt::Interrupt;
use crate::output::{Output, Unwritten};
use crate::provider::{Provider, opening_failure};

#[derive(Args)]
pub(crate) struct Arguments {
    /// Where to listen; port 0 takes any free one
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:8080")]
    listen: String,
    /// The URL that clients know the server by, which references begin with [default: the URL that each request came to]
    #[arg(long, value_name = "URL")]
    public_url: Option<String>,
    /// A file with a line NAME:PASSWORD for each user, whom requests must then name
    #[arg(long, value_name = "FILE")]
    users: Option<PathBuf>,
    /// Admit anyone who can connect [default: only this system user, over loopback]
    #[arg(long, conflicts_with = "users")]
    no_auth: bool,
    /// Serve TLS with this certificate chain, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// An IP address or network that callbacks may go to, beside loopback; repeat it for more
    #[arg(long, value_name = "NETWORK", value_delimiter = ',')]
    allow_callback: Vec<String>,
    /// Trust only these certificates, as PEM, for callbacks over TLS
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// Keep the server's records here, for a provider that has no keyed records
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// The name of the server's records, for several servers on one store [default: default]
    #[arg(long)]
    name: Option<String>,
    #[command(flatten)]
    limits: Limits,
}

pub(super) async fn run(
    arguments: Arguments,
    provider: &Provider,
    interrupt: &Interrupt,
) -> Result<()> {
    let mut options = arguments.limits.apply(ServerOptions::new());
    options = arguments.name.into_iter().fold(options, ServerOptions::name);
    options = arguments.public_url.into_iter().fold(options, ServerOptions::public_url);
    options =
        arguments.allow_callback.iter().try_fold(options, |all, one| all.allow_callback(one))?;
    if let Some(path) = &arguments.users {
        let users = users_in(&NamedFile::new("users file", path))?;
        options = users.into_iter().fold(options, |all, (name, word)| all.user(name, word));
    }
    if let Some(path) = &arguments.ca_file {
        let file = NamedFile::new("ca-file", path);
        options = options.trust(file.read()?).map_err(|error| file.error(error))?;
    }
    if arguments.no_auth {
        options = options.without_authentication();
    }
    let mut listener = Listener::bind(&arguments.listen).await?;
    if let (Some(certificates), Some(key)) = (&arguments.tls_cert, &arguments.tls_key) {
        let (certificates, key) =
            (NamedFile::new("tls-cert", certificates), NamedFile::new("tls-key", key));
        listener = (listener.tls(certificates.read()?, key.read()?)).map_err(|error| {
            Failure::bad_input(error).at(format_args!("{certificates} and {key}"))
        })?;
    }
    options.check(&listener)?;
    options = recorder::install(options)?;
    // Each callback under way and each client takes a descriptor, and the usual limit is 1,024.
    _ = rlimit::increase_nofile_limit(u64::MAX);

    let state = match &arguments.state_dir {
        Some(directory) => {
            Some(jms_api::factory(&jms_api::file_url(directory)).await.map_err(opening_failure)?)
        }
        None => None,
    };
    let options = state.iter().cloned().fold(options, ServerOptions::state);
    let serve = async |factory: &std::sync::Arc<_>| {
        let starting = Server::start(std::sync::Arc::clone(factory), options);
        let server = interrupt.or_give_up(starting).await??;
        let served = serve(&server, listener, interrupt).await;
        served.and(server.close().await.map_err(Failure::failed))
    };
    let served = provider.with_factory(serve).await;
    match state {
        Some(state) => served.and(state.close().await.map_err(Failure::failed)),
        None => served,
    }
}

async fn serve(server: &Server, listener: Listener, interrupt: &Interrupt) -> Result<()> {
    let mut output = Output::new(interrupt);
    output.line(listener.url());
    server.listen(listener)?;
    // The server's job is to stay up, whether or not anyone reads this.
    if !matches!(output.flush().await, Err(Unwritten::Interrupted)) {
        diagnostics::say("ready");
    }
    interrupt
        .unless_requested(server.failed())
        .await
        .map_or(Ok(()), |cause| Err(Failure::failed(cause)))
}
