//! Choosing a provider by a URL's scheme.

use std::fmt;
use std::sync::Arc;

use jms_core::backend::{Provider, ProviderUrl, open_factory};
use jms_core::{
    Connection, ConnectionFactory, ConnectionOptions, Error, ErrorKind, Policies, Result,
};

/// The feature that brings each of our schemes, for the error when it is missing.
const FEATURES: [(&str, &str); 9] = [
    ("amqp", "amqp"),
    ("amqps", "amqp"),
    ("file", "mem"),
    ("mem", "mem"),
    ("multicast", "multicast"),
    ("postgres", "postgres"),
    ("postgresql", "postgres"),
    ("soap", "soap"),
    ("soaps", "soap"),
];

/// Settings of a factory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct FactoryOptions {
    connection: ConnectionOptions,
    policies: Policies,
}

impl FactoryOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets what each connection gets unless it asks for something else.
    pub fn connection(mut self, options: ConnectionOptions) -> Self {
        self.connection = options;
        self
    }

    /// Sets the bounds and retry rules of destinations.
    pub fn policies(mut self, policies: Policies) -> Self {
        self.policies = policies;
        self
    }
}

/// The providers that URLs can name: those that are compiled in, and any that you add. There is no
/// global list.
///
/// ```
/// # use jms_provider_mem::MemProvider as MyProvider;
/// # #[tokio::main] async fn main() -> jms_api::Result<()> {
/// # let url = "mem://";
/// let connection = jms_api::Registry::new().with(MyProvider::new()).connect(url).await?;
/// # connection.close().await }
/// ```
#[derive(Clone)]
pub struct Registry {
    providers: Vec<Arc<dyn Provider>>,
}

impl Registry {
    /// The providers that this crate's features have compiled in.
    pub fn new() -> Self {
        Self {
            providers: vec![
                #[cfg(feature = "amqp")]
                Arc::new(jms_provider_amqp::AmqpProvider::new()),
                #[cfg(feature = "mem")]
                Arc::new(jms_provider_mem::MemProvider::new()),
                #[cfg(feature = "multicast")]
                Arc::new(jms_provider_multicast::MulticastProvider::new()),
                #[cfg(feature = "postgres")]
                Arc::new(jms_provider_postgres::PostgresProvider::new()),
                #[cfg(feature = "soap")]
                Arc::new(jms_provider_soap::SoapProvider::new()),
            ],
        }
    }

    /// Adds a provider. It takes over any scheme that an earlier one has.
    #[must_use]
    pub fn with(mut self, provider: impl Provider + 'static) -> Self {
        self.providers.push(Arc::new(provider));
        self
    }

    /// As [`connect`](crate::connect), among this registry's providers.
    pub async fn connect(&self, url: &str) -> Result<Arc<dyn Connection>> {
        self.factory(url).await?.connect().await
    }

    /// As [`factory`](crate::factory()), among this registry's providers.
    pub async fn factory(&self, url: &str) -> Result<Arc<dyn ConnectionFactory>> {
        self.factory_with(url, FactoryOptions::new()).await
    }

    /// As [`factory_with`](crate::factory_with), among this registry's providers.
    pub async fn factory_with(
        &self,
        url: &str,
        options: FactoryOptions,
    ) -> Result<Arc<dyn ConnectionFactory>> {
        let url: ProviderUrl = url.parse()?;
        open_factory(self.provider_of(&url)?, url, &options.connection, options.policies).await
    }

    pub(crate) fn provider_of(&self, url: &ProviderUrl) -> Result<&dyn Provider> {
        let provider =
            self.providers.iter().rev().find(|one| one.schemes().contains(&url.scheme()));
        provider.map(Arc::as_ref).ok_or_else(|| self.no_provider_for(url.scheme()))
    }

    fn schemes(&self) -> Vec<&str> {
        self.providers.iter().flat_map(|provider| provider.schemes()).copied().collect()
    }

    fn no_provider_for(&self, scheme: &str) -> Error {
        let remedy = match FEATURES.iter().find(|(known, _)| *known == scheme) {
            Some((_, feature)) => format!("enable the `{feature}` feature of jms-api"),
            None if matches!(scheme, "http" | "https") => {
                "for the server of `jms serve`, write soap://HOST:PORT or soaps://HOST:PORT".into()
            }
            // What Java's clients of ActiveMQ are given.
            None if matches!(scheme, "tcp" | "ssl" | "failover") => {
                "for an ActiveMQ Artemis broker, write amqp://HOST:PORT or amqps://HOST:PORT".into()
            }
            None if self.providers.is_empty() => {
                "enable a feature of jms-api, such as `mem`".into()
            }
            None => format!("use one of {}:", self.schemes().join(":, ")),
        };
        Error::new(
            ErrorKind::InvalidConfiguration,
            format!("no provider opens {scheme}: URLs; {remedy}"),
        )
    }
}

impl Default for Registry {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Registry").field("schemes", &self.schemes()).finish()
    }
}
