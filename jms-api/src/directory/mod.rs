//! Factories and destinations, named in a file: Rust's JNDI.
//!
//! ```toml
//! strict = true
//!
//! [factories.main]
//! url = "file:data"
//!
//! [destinations.orders]
//! name = "queue:shop.orders"
//! max-deliveries = 5
//! ```
//!
//! ```no_run
//! use jms_api::directory::Directory;
//! use jms_api::prelude::*;
//!
//! # #[tokio::main] async fn main() -> jms_api::Result<()> {
//! let directory = Directory::load("jms.toml").await?;
//! let connection = directory.connect("main").await?;
//! let session = connection.create_session(AckMode::Auto).await?;
//! let orders = session.create_producer(&directory.destination("orders")?).await?;
//! orders.send(Message::text("2 teas")).await?;
//! connection.close().await
//! # }
//! ```
//!
//! The environment overrides the file, as in `JMS__FACTORIES__MAIN__URL=file:/var/lib/shop`.

mod destinations;
mod document;
mod environment;
mod factories;
mod loader;
mod parameters;
mod setting;
mod strict;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use jms_core::backend::{ProviderUrl, open_factory};
use jms_core::{
    Connection, ConnectionFactory, ConnectionOptions, Destination, Error, ErrorKind, Policies,
    Result,
};

use self::destinations::Destinations;
use self::factories::Factory;
pub use self::loader::Loader;
use self::setting::{Origin, instead_of, shown};
use self::strict::{Listing, StrictFactory, StrictProvider};
use crate::Registry;

/// The factories and destinations of one file. It is cheap to clone, and holds nothing open.
#[derive(Clone)]
pub struct Directory(Arc<Contents>);

struct Contents {
    file: Origin,
    registry: Registry,
    factories: Vec<Factory>,
    default_factory: Option<String>,
    destinations: Arc<Destinations>,
    is_strict: bool,
}

impl Directory {
    /// Reads and checks a file, with the overrides in this process's environment. [`Loader`] takes
    /// other providers, or another environment.
    ///
    /// It fails with `InvalidConfiguration`, naming the line or the variable that is at fault.
    ///
    /// Cancel safety: it changes nothing.
    pub async fn load(path: impl AsRef<Path>) -> Result<Self> {
        Loader::new().load(path).await
    }

    /// The destination that is listed under this name. Any other text is read as `queue:NAME`,
    /// `topic:NAME` or a queue's name, which a strict directory refuses unless it lists that.
    pub fn destination(&self, name: &str) -> Result<Destination> {
        let destination = self.0.destinations.resolve(name)?;
        self.listing(&self.0.factories)
            .iter()
            .try_for_each(|listing| listing.check(&destination))?;
        Ok(destination)
    }

    /// Opens the factory of this name, with the destinations' policies. Each call opens another.
    ///
    /// It fails as [`factory`](crate::factory()) does, and with `InvalidConfiguration` for a name that
    /// is not listed or a policy that the provider cannot honour.
    ///
    /// Cancel safety: whatever was opened meanwhile is closed.
    pub async fn factory(&self, name: &str) -> Result<Arc<dyn ConnectionFactory>> {
        self.open(name, self.entry(name)?.url.parse()?).await
    }

    /// As [`factory`](Self::factory), as if its URL had `read-only=true`.
    pub async fn read_only_factory(&self, name: &str) -> Result<Arc<dyn ConnectionFactory>> {
        self.open(name, self.entry(name)?.url.parse::<ProviderUrl>()?.read_only()).await
    }

    async fn open(&self, name: &str, url: ProviderUrl) -> Result<Arc<dyn ConnectionFactory>> {
        let entry = self.entry(name)?;
        let provider = self.0.registry.provider_of(&url).map_err(|error| entry.explain(error))?;
        let (options, policies) = (ConnectionOptions::new(), self.policies(name)?);
        let opened = match self.listing(std::slice::from_ref(entry)) {
            None => open_factory(provider, url, &options, policies).await,
            Some(listing) => {
                let provider = StrictProvider { inner: provider, listing: listing.clone() };
                let opened = open_factory(&provider, url, &options, policies).await;
                opened.map(|inner| Arc::new(StrictFactory { inner, listing }) as _)
            }
        };
        opened.map_err(|error| entry.explain(error))
    }

    /// Opens a connection through the factory of this name, and starts it.
    ///
    /// Cancel safety: whatever was opened meanwhile is closed.
    pub async fn connect(&self, name: &str) -> Result<Arc<dyn Connection>> {
        self.factory(name).await?.connect().await
    }

    /// The name that `default-factory` gives, or else that of the only factory.
    pub fn default_factory(&self) -> Result<&str> {
        match (&self.0.default_factory, &self.0.factories[..]) {
            (Some(name), _) | (None, [Factory { name, .. }]) => Ok(name),
            (None, []) => Err(self.0.file.refuses(NO_FACTORY)),
            (None, _) => Err(self.0.file.refuses(format_args!(
                "there are several factories; pick one of {}, or set default-factory",
                self.factory_names().collect::<Vec<_>>().join(", ")
            ))),
        }
    }

    /// The factories' names, in the order of the file.
    pub fn factory_names(&self) -> impl Iterator<Item = &str> {
        self.0.factories.iter().map(|factory| factory.name.as_str())
    }

    /// A factory's whole URL, with its keys as parameters and its paths made absolute. It may hold
    /// a password.
    pub fn url(&self, factory: &str) -> Result<&str> {
        Ok(&self.entry(factory)?.url)
    }

    /// The policies that a factory's provider is given, beside its [URL](Self::url).
    pub fn policies(&self, factory: &str) -> Result<Policies> {
        self.entry(factory)?.policies(&self.0.destinations)
    }

    fn entry(&self, name: &str) -> Result<&Factory> {
        self.0.factories.iter().find(|factory| factory.name == name).ok_or_else(|| {
            if self.0.factories.is_empty() {
                return self.0.file.refuses(NO_FACTORY);
            }
            let remedy = instead_of(name, self.factory_names());
            self.0.file.refuses(format_args!("there is no factory {}; {remedy}", shown(name)))
        })
    }

    /// What holds these factories to the list, if the directory is strict.
    fn listing(&self, factories: &[Factory]) -> Option<Listing> {
        let dead_letter_queues = factories.iter().filter_map(Factory::dead_letter_queue);
        (self.0.is_strict)
            .then(|| Listing::new(&self.0.file, &self.0.destinations, dead_letter_queues))
    }
}

const NO_FACTORY: &str = "there is no factory; add a table [factories.NAME] with a url";

fn invalid(description: String) -> Error {
    Error::new(ErrorKind::InvalidConfiguration, description)
}

// No URLs: they may hold passwords.
impl fmt::Debug for Directory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Directory")
            .field("factories", &self.factory_names().collect::<Vec<_>>())
            .field("destinations", &self.0.destinations.names().collect::<Vec<_>>())
            .field("strict", &self.0.is_strict)
            .finish_non_exhaustive()
    }
}
