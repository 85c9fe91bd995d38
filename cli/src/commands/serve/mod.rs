//! `jms serve`, which puts the provider behind a console, web services and an AMQP listener.

mod limits;
mod recorder;
mod reloading;

use std::path::PathBuf;
use std::sync::Arc;

use clap::Args;
use futures::future::OptionFuture;
use jms_api::amqp;
use jms_api::console::{Console, ConsoleOptions};
use jms_api::soap::{Admission, Listener, Server, ServerOptions};
use jms_net::files::NamedFile;

use self::limits::Limits;
use crate::diagnostics;
use crate::failure::{Failure, Result};
use crate::interrupt::Interrupt;
use crate::output::{Output, Unwritten};
use crate::provider::{Provider, opening_failure};

#[derive(Args)]
pub(crate) struct Arguments {
    /// Where to listen for HTTP; port 0 takes any free one [default: 127.0.0.1:8080, unless --amqp is given]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
    /// Where to listen for AMQP 1.0, such as 127.0.0.1:5672
    #[arg(long, value_name = "HOST:PORT")]
    amqp: Option<String>,
    /// The URL that clients know the server by, which references begin with [default: the URL that each request came to]
    #[arg(long, value_name = "URL")]
    public_url: Option<String>,
    /// A file of users, as `jms user add` writes it, whom clients must then name
    #[arg(long, value_name = "FILE")]
    users: Option<PathBuf>,
    /// A TOML file of what each user may do; all else is denied
    #[arg(long, value_name = "FILE", requires = "users")]
    permissions: Option<PathBuf>,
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

impl Arguments {
    async fn admission(&self) -> Result<Admission> {
        Ok(match &self.users {
            Some(users) => Admission::from_files(users, self.permissions.as_deref()).await?,
            None if self.no_auth => Admission::anyone(),
            None => Admission::default(),
        })
    }

    async fn bind(&self, address: Option<&str>) -> Result<Option<Listener>> {
        let Some(address) = address else { return Ok(None) };
        let listener = Listener::bind(address).await?;
        let (Some(certificates), Some(key)) = (&self.tls_cert, &self.tls_key) else {
            return Ok(Some(listener));
        };
        let (certificates, key) =
            (NamedFile::new("tls-cert", certificates), NamedFile::new("tls-key", key));
        (listener.tls(certificates.read()?, key.read()?).map(Some))
            .map_err(|error| Failure::bad_input(error).at(format_args!("{certificates} and {key}")))
    }

    fn http_options(&self, admission: Admission) -> Result<ServerOptions> {
        let mut options = self.limits.for_http(ServerOptions::new().admission(admission));
        options = self.name.iter().fold(options, ServerOptions::name);
        options = self.public_url.iter().fold(options, ServerOptions::public_url);
        options =
            self.allow_callback.iter().try_fold(options, |all, one| all.allow_callback(one))?;
        if let Some(path) = &self.ca_file {
            let file = NamedFile::new("ca-file", path);
            options = options.trust(file.read()?).map_err(|error| file.error(error))?;
        }
        Ok(options)
    }
}

pub(super) async fn run(
    arguments: Arguments,
    provider: &Provider,
    interrupt: &Interrupt,
) -> Result<()> {
    let admission = arguments.admission().await?;
    let mut options = arguments.http_options(admission.clone())?;
    let amqp_options =
        arguments.limits.for_amqp(amqp::ServerOptions::new().admission(admission.clone()));
    let console_options = ConsoleOptions::new().admission(admission.clone());
    let console_options =
        arguments.public_url.iter().fold(console_options, ConsoleOptions::public_url);
    let usual = arguments.amqp.is_none().then_some("127.0.0.1:8080");
    let http = arguments.bind(arguments.listen.as_deref().or(usual)).await?;
    let amqp = arguments.bind(arguments.amqp.as_deref()).await?;
    amqp.iter().try_for_each(|listener| amqp_options.check(listener))?;
    if let Some(listener) = &http {
        options.check(listener)?;
        options = recorder::install(options)?;
    }
    // Each callback under way and each client takes a descriptor, and the usual limit is 1,024.
    _ = rlimit::increase_nofile_limit(u64::MAX);
    reloading::on_hang_up(admission)?;

    let state = match &arguments.state_dir {
        Some(directory) => {
            Some(jms_api::factory(&jms_api::file_url(directory)).await.map_err(opening_failure)?)
        }
        None => None,
    };
    let options = state.iter().cloned().fold(options, ServerOptions::state);
    let serve = async |factory: &Arc<_>| {
        let mut servers = Servers::default();
        let served = async {
            if let Some(listener) = http {
                let server =
                    interrupt.or_give_up(Server::start(Arc::clone(factory), options)).await??;
                servers.urls.push(listener.url());
                let server = servers.http.insert(server);
                let console =
                    servers.console.insert(Console::start(Arc::clone(factory), console_options)?);
                server.listen_with(listener, console.router())?;
            }
            if let Some(listener) = amqp {
                servers.urls.push(listener.url_for("amqp"));
                servers
                    .amqp
                    .insert(amqp::Server::start(Arc::clone(factory), amqp_options)?)
                    .listen(listener)?;
            }
            servers.run(interrupt).await
        };
        served.await.and(servers.close().await)
    };
    let served = provider.with_factory(serve).await;
    match state {
        Some(state) => served.and(state.close().await.map_err(Failure::failed)),
        None => served,
    }
}

#[derive(Default)]
struct Servers {
    http: Option<Server>,
    console: Option<Console>,
    amqp: Option<amqp::Server>,
    urls: Vec<String>,
}

impl Servers {
    async fn run(&self, interrupt: &Interrupt) -> Result<()> {
        let mut output = Output::new(interrupt);
        self.urls.iter().for_each(|url| output.line(url));
        // The server's job is to stay up, whether or not anyone reads this.
        if !matches!(output.flush().await, Err(Unwritten::Interrupted)) {
            diagnostics::say("ready");
        }
        let failed = async {
            match &self.http {
                Some(server) => server.failed().await,
                None => std::future::pending().await,
            }
        };
        interrupt.unless_requested(failed).await.map_or(Ok(()), |cause| Err(Failure::failed(cause)))
    }

    async fn close(self) -> Result<()> {
        OptionFuture::from(self.amqp.map(amqp::Server::close)).await;
        OptionFuture::from(self.console.as_ref().map(Console::close)).await;
        OptionFuture::from(self.http.as_ref().map(Server::close))
            .await
            .unwrap_or(Ok(()))
            .map_err(Failure::failed)
    }
}
