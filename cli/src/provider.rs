//! The provider that `--url` or `--config` names, and connections to it.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use clap::parser::ValueSource;
use clap::{ArgMatches, Args, ValueHint};
use jms_api::backend::ProviderUrl;
use jms_api::directory::{Directory, Loader};
use jms_api::multicast::Peer;
use jms_api::{
    AckMode, Connection, ConnectionFactory, ConnectionOptions, Destination, Error, ErrorKind,
    Limits, Policies, Session,
};
use jms_core::internal::without_passwords;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use tempfile::TempDir;

use crate::failure::{Failure, Result};
use crate::interrupt::Interrupt;

const URL_VARIABLE: &str = "JMS_URL";

// No Debug: the URL may hold a password.
#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub(crate) struct ProviderFlags {
    /// The provider: file:PATH for a store in that directory, multicast://GROUP:PORT?dir=PATH for
    /// a peer among others, soap://HOST:PORT for a server, amqp://USER:PASSWORD@HOST:PORT for a
    /// broker, postgres://USER:PASSWORD@HOST/DATABASE for a database, or mem:// to keep nothing
    #[arg(long, global = true, env = URL_VARIABLE, hide_env_values = true)]
    #[arg(default_value = "file:./jms-data")]
    url: String,

    /// A TOML file that names factories, and destinations with their policies
    #[arg(long, global = true, env = "JMS_CONFIG", hide_env_values = true)]
    #[arg(value_name = "FILE", value_hint = ValueHint::FilePath)]
    config: Option<OsString>,

    /// Which of that file's factories to use [default: its default-factory, or its only one]
    #[arg(long, global = true, value_name = "NAME")]
    factory: Option<String>,

    /// The connection's client id [default: jms-NAME with --durable NAME, otherwise none]
    #[arg(long, global = true, value_name = "ID")]
    client_id: Option<String>,
}

impl ProviderFlags {
    /// Loads the directory, if there is one. A flag wins over the environment, and that over the
    /// file.
    pub(crate) async fn resolve(
        self,
        matches: &ArgMatches,
        interrupt: Interrupt,
    ) -> Result<Provider> {
        let Self { url, config, factory, client_id } = self;
        let is_typed = matches.value_source("config") == Some(ValueSource::CommandLine);
        if is_typed && config.as_ref().is_some_and(|path| path.is_empty()) {
            return Err(Failure::bad_input(
                "--config is empty; name a file, or leave the flag out",
            ));
        }
        let Some(path) = config.filter(|path| !path.is_empty()) else {
            return match factory {
                None => {
                    Ok(Provider { named: Named::Url(url), client_id, interrupt, is_looking: false })
                }
                Some(_) => {
                    Err(Failure::bad_input("--factory picks from a file; add --config FILE"))
                }
            };
        };
        let instead = match (matches.value_source("url"), &factory) {
            (Some(ValueSource::CommandLine), Some(_)) => {
                return Err(Failure::bad_input(
                    "--url and --factory both name the provider; keep one",
                ));
            }
            (Some(ValueSource::CommandLine), None) => Some("--url"),
            (Some(ValueSource::EnvVariable), None) => Some(URL_VARIABLE),
            _ => None,
        };
        let loader = instead.iter().fold(Loader::new(), |loader, name| loader.factory(*name, &url));
        let (directory, factory) = (loader.load(path).await?, factory.or(instead.map(Into::into)));
        Ok(Provider {
            named: Named::Listed { directory, factory },
            client_id,
            interrupt,
            is_looking: false,
        })
    }
}

#[derive(Clone)]
pub(crate) struct Provider {
    named: Named,
    client_id: Option<String>,
    interrupt: Interrupt,
    /// Whether it is opened read-only.
    is_looking: bool,
}

#[derive(Clone)]
enum Named {
    Url(String),
    /// With no factory, it is the directory's default.
    Listed {
        directory: Directory,
        factory: Option<String>,
    },
}

/// A directory's factory, as far as the flags say which.
fn chosen<'a>(directory: &'a Directory, factory: &'a Option<String>) -> Result<&'a str> {
    match factory {
        Some(name) => Ok(name),
        None => directory.default_factory().map_err(|error| {
            Failure::from(error)
                .with_note("--factory NAME picks one, and --url URL stands in for one.")
        }),
    }
}

impl Provider {
    /// Another provider: a URL, or a factory in the same directory.
    pub(crate) fn other(&self, url_or_factory: String) -> Self {
        let named = match &self.named {
            Named::Listed { directory, .. } if !url_or_factory.contains(':') => {
                Named::Listed { directory: directory.clone(), factory: Some(url_or_factory) }
            }
            _ => Named::Url(url_or_factory),
        };
        Self { named, client_id: None, interrupt: self.interrupt.clone(), is_looking: false }
    }

    /// The same provider, for a command that only looks. It changes no setting, claims no client
    /// id, and keeps no `file:` store from a service.
    pub(crate) fn looking(&self) -> Self {
        Self { is_looking: true, ..self.clone() }
    }

    /// As that, for a look at what one store holds. A peer's directory is read, and no peer is run.
    pub(crate) fn looking_at_the_store(&self) -> Result<Self> {
        self.require_store()?;
        Ok(match self.has_scheme("multicast") {
            true => self.other(jms_api::file_url(self.directory()?)).looking(),
            false => self.looking(),
        })
    }

    /// It may hold a password.
    pub(crate) fn url(&self) -> Result<&str> {
        match &self.named {
            Named::Url(url) => Ok(url),
            Named::Listed { directory, factory } => Ok(directory.url(chosen(directory, factory)?)?),
        }
    }

    /// The outer failure is in the flags, and the inner one the provider's.
    pub(crate) async fn open(&self) -> Result<jms_api::Result<Arc<dyn ConnectionFactory>>> {
        Ok(match &self.named {
            Named::Url(url) if self.is_looking => {
                let (location, query) = url.split_once('?').unwrap_or((url, ""));
                let others = query.split('&').filter(|pair| !pair.starts_with("read-only="));
                let query: Vec<_> = others.chain(["read-only=true"]).collect();
                jms_api::factory(&format!("{location}?{}", query.join("&"))).await
            }
            Named::Url(url) => jms_api::factory(url).await,
            Named::Listed { directory, factory } if self.is_looking => {
                directory.read_only_factory(chosen(directory, factory)?).await
            }
            Named::Listed { directory, factory } => {
                directory.factory(chosen(directory, factory)?).await
            }
        })
    }

    /// The client id that the flag or the URL gives.
    pub(crate) fn client_id(&self) -> Result<Option<String>> {
        let in_url: Option<String> = self.url()?.parse::<ProviderUrl>()?.take("client-id")?;
        match (&self.client_id, in_url) {
            (Some(flag), Some(in_url)) if *flag != in_url => Err(Failure::bad_input(format!(
                "--client-id is {flag:?} and the URL's client-id is {in_url:?}; give only one"
            ))),
            (flag, in_url) => Ok(in_url.or_else(|| flag.clone())),
        }
    }

    /// The largest message that a connection will take, so that input can be bounded by it.
    pub(crate) fn max_message_bytes(&self) -> Result<usize> {
        let in_url = self.url()?.parse::<ProviderUrl>()?.take_size("max-message-size")?;
        Ok(in_url.unwrap_or(Limits::default().max_message_bytes))
    }

    /// The directory of the store, for commands that work on its files.
    pub(crate) fn directory(&self) -> Result<PathBuf> {
        let url = self.url()?.parse()?;
        (jms_provider_mem::directory_of(&url)?.or(jms_provider_multicast::directory_of(&url)?))
            .ok_or_else(|| Failure::bad_input("this URL names no directory; write --url file:PATH"))
    }

    /// Keeps a mistyped path from becoming a new, empty store.
    pub(crate) fn require_store(&self) -> Result<()> {
        let Ok(directory) = self.directory() else { return Ok(()) };
        let is_vacant = match std::fs::read_dir(&directory) {
            Ok(mut entries) => entries.next().is_none(),
            Err(error) => error.kind() == std::io::ErrorKind::NotFound,
        };
        if is_vacant {
            let path = directory.display();
            return Err(Failure::bad_input(format!("there is no store in {path}; check the path")));
        }
        Ok(())
    }

    /// For a look at what other multicast peers hold. It is a peer with a directory that is removed
    /// when it is dropped, and it leaves this one's name and port to the service that they belong to.
    pub(crate) fn visiting_peer(&self) -> Result<Option<(Self, TempDir)>> {
        if !self.has_scheme("multicast") {
            return Ok(None);
        }
        let directory = TempDir::new().map_err(|error| {
            Failure::failed(format!("cannot make a temporary directory for the peer: {error}"))
        })?;
        let path =
            percent_encode(directory.path().as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC);
        let (location, query) = self.url()?.split_once('?').unwrap_or_default();
        let is_own =
            |pair: &str| ["dir=", "name=", "listen="].iter().any(|key| pair.starts_with(key));
        let listen: Option<String> = self.url()?.parse::<ProviderUrl>()?.take("listen")?;
        let any_port =
            listen.map(|own| format!("listen={}:0", own.split(':').next().unwrap_or(&own)));
        let others: Vec<_> =
            query.split('&').filter(|pair| !is_own(pair)).chain(any_port.as_deref()).collect();
        let visitor = self.other(format!("{location}?dir={path}&{}", others.join("&"))).looking();
        Ok(Some((visitor, directory)))
    }

    /// The destination that an argument names.
    pub(crate) fn destination(&self, argument: &str) -> Result<Destination> {
        let destination: Destination = match &self.named {
            Named::Url(_) => argument.parse()?,
            Named::Listed { directory, .. } => directory.destination(argument)?,
        };
        // It would become a queue, and show its password wherever that is named.
        if destination.name() == argument
            && (argument.contains("://") || without_passwords(argument) != argument)
        {
            return Err(Failure::bad_input(
                "the destination looks like a URL; give a URL with --url, or write queue:NAME",
            ));
        }
        Ok(destination)
    }

    pub(crate) fn has_scheme(&self, scheme: &str) -> bool {
        self.url()
            .is_ok_and(|url| url.parse::<ProviderUrl>().is_ok_and(|url| url.scheme() == scheme))
    }

    /// Runs `work` with the multicast peer open, and gives it back closed.
    pub(crate) async fn with_peer(
        &self,
        work: impl AsyncFnOnce(&Peer) -> Result<()>,
    ) -> Result<Peer> {
        let policies = match &self.named {
            Named::Url(_) => Policies::new(),
            Named::Listed { directory, factory } => {
                directory.policies(chosen(directory, factory)?)?
            }
        };
        let opening = self.interrupt.or_give_up(Peer::open_with(self.url()?, policies));
        let peer = opening.await?.map_err(opening_failure)?;
        let outcome = self.interrupt.within_patience(work(&peer)).await;
        first_failure(outcome, self.interrupt.closed(peer.close()).await).map(|()| peer)
    }

    /// Runs `work` with the provider open, and closes it whatever comes of that.
    pub(crate) async fn with_factory<T>(
        &self,
        work: impl AsyncFnOnce(&Arc<dyn ConnectionFactory>) -> Result<T>,
    ) -> Result<T> {
        let factory = self.interrupt.or_give_up(self.open()).await??.map_err(opening_failure)?;
        let outcome = self.interrupt.within_patience(work(&factory)).await;
        first_failure(outcome, self.interrupt.closed(factory.close()).await)
    }

    /// As [`with_factory`](Self::with_factory), for work that needs one started connection.
    pub(crate) async fn with_connection<T>(
        &self,
        default_client_id: Option<String>,
        work: impl AsyncFnOnce(&dyn Connection) -> Result<T>,
    ) -> Result<T> {
        let client_id = self.client_id()?.or(default_client_id);
        self.with_factory(async |factory| self.connected(factory, client_id, work).await).await
    }

    /// As [`with_connection`](Self::with_connection), for calls on one session that a signal may cut
    /// short.
    pub(crate) async fn with_session<T>(
        &self,
        work: impl AsyncFnOnce(&dyn Session) -> jms_api::Result<T>,
    ) -> Result<T> {
        self.with_connection(None, async |connection| {
            let working = async { work(&*connection.create_session(AckMode::Auto).await?).await };
            Ok(self.interrupt.or_give_up(working).await??)
        })
        .await
    }

    /// Runs `work` on a started connection, and closes it whatever comes of that.
    pub(crate) async fn connected<T>(
        &self,
        factory: &Arc<dyn ConnectionFactory>,
        client_id: Option<String>,
        work: impl AsyncFnOnce(&dyn Connection) -> Result<T>,
    ) -> Result<T> {
        let options =
            client_id.into_iter().fold(ConnectionOptions::new(), |all, id| all.client_id(id));
        let connecting = self.interrupt.or_give_up(factory.create_connection_with(options));
        // A store that is only looked at is read as the connection is made.
        let failure = if self.is_looking { opening_failure } else { Failure::from };
        let connection = connecting.await?.map_err(failure)?;
        let outcome = match connection.start().await {
            Ok(()) => work(&*connection).await,
            Err(error) => Err(error.into()),
        };
        first_failure(outcome, self.interrupt.closed(connection.close()).await)
    }
}

pub(crate) fn opening_failure(error: Error) -> Failure {
    match error.kind() {
        // The URL names a directory that will not do.
        ErrorKind::Storage | ErrorKind::StoreLocked => Failure::bad_input(error),
        _ => error.into(),
    }
}

pub(crate) fn first_failure<T>(outcome: Result<T>, closed: jms_api::Result<()>) -> Result<T> {
    let value = outcome?;
    closed.map_err(|error| Failure::failed(error).at("while closing"))?;
    Ok(value)
}
