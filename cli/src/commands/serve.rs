//! `jms serve`, which puts the provider behind web services.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use jms_api::soap::{Listener, RequestLimits, Server, ServerOptions};

use crate::failure::{Failure, Result};
use crate::interrupt::Interrupt;
use crate::output::{Output, Unwritten};
use crate::provider::{Provider, opening_failure};
use crate::{diagnostics, options};

const LONGEST_FILE_BYTES: u64 = 16 << 20;

#[derive(Args)]
pub(crate) struct Arguments {
    /// Where to listen; port 0 takes any free one
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:8080")]
    listen: String,
    /// What references begin with [default: the URL that each request came to]
    #[arg(long, value_name = "URL")]
    public_url: Option<String>,
    /// A file with a line NAME:PASSWORD for each user, whom requests must then name
    #[arg(long, value_name = "FILE")]
    users: Option<PathBuf>,
    /// Listen off loopback without --users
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

#[derive(Args)]
#[command(next_help_heading = "Limits")]
struct Limits {
    /// One request's body [default: 24MiB]
    #[arg(long, value_name = "SIZE", value_parser = options::size)]
    max_request_size: Option<usize>,
    /// The nesting of a request's elements [default: 128]
    #[arg(long, value_name = "N")]
    max_depth: Option<usize>,
    /// A request's elements, attributes and texts [default: 500000]
    #[arg(long, value_name = "N")]
    max_nodes: Option<usize>,
    /// Requests under way, and connections [default: 16384]
    #[arg(long, value_name = "N")]
    max_open_requests: Option<usize>,
    /// The bodies of all requests under way [default: 256MiB, or one request's]
    #[arg(long, value_name = "SIZE", value_parser = options::size)]
    max_buffered_size: Option<usize>,
    /// The longest silence in or between requests [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = options::duration)]
    read_timeout: Option<Duration>,
    /// One client's resources, connections and sequences [default: 10000]
    #[arg(long, value_name = "N")]
    max_resources: Option<usize>,
    /// The backlog at which a subscription is ended and a pull point is full [default: 1GiB]
    #[arg(long, value_name = "SIZE", value_parser = options::size)]
    max_backlog_size: Option<usize>,
    /// The longest wait between attempts at a callback [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = options::duration)]
    max_backoff: Option<Duration>,
    /// How long a silent soap:// client keeps its connection [default: 20s]
    #[arg(long, value_name = "DURATION", value_parser = options::duration)]
    lease: Option<Duration>,
}

impl Limits {
    fn apply(self, options: ServerOptions) -> ServerOptions {
        let mut limits = RequestLimits::default();
        limits.max_request_bytes = self.max_request_size.unwrap_or(limits.max_request_bytes);
        let buffered = limits.max_buffered_bytes.max(limits.max_request_bytes);
        limits.max_buffered_bytes = self.max_buffered_size.unwrap_or(buffered);
        limits.max_depth = self.max_depth.unwrap_or(limits.max_depth);
        limits.max_nodes = self.max_nodes.unwrap_or(limits.max_nodes);
        limits.max_open_requests = self.max_open_requests.unwrap_or(limits.max_open_requests);
        limits.read_timeout = self.read_timeout.unwrap_or(limits.read_timeout);
        let options = self
            .max_resources
            .into_iter()
            .fold(options.limits(limits), ServerOptions::max_resources);
        let options = self
            .max_backlog_size
            .into_iter()
            .fold(options, |all, bytes| all.max_backlog_bytes(bytes as u64));
        let options = self.max_backoff.into_iter().fold(options, ServerOptions::max_backoff);
        self.lease.into_iter().fold(options, ServerOptions::lease)
    }
}

fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path)
        .and_then(|file| file.take(LONGEST_FILE_BYTES).read_to_end(&mut bytes));
    read.map_err(|error| Failure::bad_input(error).at(path.display()))?;
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) if !text.contains('\0') => Ok(text.into_owned()),
        _ => Err(Failure::bad_input("this is not text; save it as UTF-8").at(path.display())),
    }
}

/// Errors give a line's number, and never its text.
fn with_users(mut options: ServerOptions, path: &Path) -> Result<ServerOptions> {
    let (text, mut names) =
        (read_text(path)?.replace("\r\n", "\n"), std::collections::HashSet::new());
    for (index, line) in text.split(['\n', '\r']).map(str::trim).enumerate() {
        let refuse = |problem| {
            Failure::bad_input(problem).at(format_args!("{}, line {}", path.display(), index + 1))
        };
        match line.split_once(':').map(|(name, password)| (name.trim(), password.trim())) {
            _ if line.is_empty() || line.starts_with('#') => {}
            None | Some(("", _) | (_, "")) => return Err(refuse("write NAME:PASSWORD")),
            Some((name, _)) if !names.insert(name) => {
                return Err(refuse("this user is on an earlier line too"));
            }
            Some((name, password)) => options = options.user(name, password),
        }
    }
    if names.is_empty() {
        return Err(
            Failure::bad_input("it has no user; write a line NAME:PASSWORD").at(path.display())
        );
    }
    Ok(options)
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
        arguments.allow_callback.iter().try_fold(options, |all, one| all.allow_callbacks(one))?;
    if let Some(path) = &arguments.users {
        options = with_users(options, path)?;
    }
    if let Some(path) = &arguments.ca_file {
        options = options
            .trust(read_text(path)?)
            .map_err(|error| Failure::from(error).at(path.display()))?;
    }
    if arguments.no_auth {
        options = options.without_authentication();
    }
    let mut listener = Listener::bind(&arguments.listen).await?;
    if let (Some(certificates), Some(key)) = (&arguments.tls_cert, &arguments.tls_key) {
        listener = listener.tls(read_text(certificates)?, read_text(key)?)?;
    }
    options.check(&listener)?;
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
        let server = Server::start(std::sync::Arc::clone(factory), options).await?;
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
